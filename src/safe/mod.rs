//! The library in safe Rust, on slices and on cudarc's buffers.
//!
//! A [`Tensor`] or a [`TensorMut`] borrows a buffer and gives it a shape. Each operation is a builder that takes those,
//! checks their types and shapes against each other, and runs where they lie: on the CPU, or on their CUDA stream.
//!
//! ```
//! use mixprec::safe::{Encoding, Format, Matmul, Tensor, TensorMut, Weight};
//!
//! let (mut w, mut x, mut y) = ([0f32; 64], [0f32; 64], [0f32; 1]);
//! (w[0], w[1], x[1]) = (0.5, -2.0, 3.0);
//! let weight = Weight::quantize(Tensor::new(&w, &[1, 64])?, Encoding::new(Format::Nf4))?;
//! Matmul::new(Tensor::new(&x, &[64])?, &weight, TensorMut::new(&mut y, &[1])?).run()?;
//! assert_eq!(y, [-6.0]);
//! # Ok::<(), mixprec::safe::Error>(())
//! ```
//!
//! Optional operands and options are the builder's methods, named after the fields of the C struct:
//!
//! ```
//! use mixprec::safe::{RmsNorm, Status, Tensor, TensorMut};
//!
//! let (x, gain, mut y) = ([3f32, -3.0], [1f32, 2.0, 3.0], [0f32; 2]);
//! let mut normalize = |gain: &[f32]| {
//!     let norm = RmsNorm::new(Tensor::new(&x, &[2])?, TensorMut::new(&mut y, &[2])?);
//!     norm.weight(Tensor::new(gain, &[gain.len()])?).eps(1e-12).run()
//! };
//! assert_eq!(normalize(&gain).unwrap_err().status(), Status::InvalidArgument);
//! normalize(&gain[..2])?;
//! assert_eq!(y, [1.0, -2.0]);
//! # Ok::<(), mixprec::safe::Error>(())
//! ```

mod binder;
mod checkpoint;
mod error;
mod operations;
mod quantize;
mod stream;
mod tags;
mod tensor;
mod weight;

pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use operations::*;
pub use quantize::Encoding;
pub use stream::Stream;
pub use tags::*;
pub use tensor::{Element, Tensor, TensorMut};
pub use weight::Weight;

#[cfg(feature = "cuda")]
pub use cudarc;
pub use half::{bf16, f16};
