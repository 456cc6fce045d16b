//! Casts, row copies and elementwise arithmetic.

mod arithmetic;
mod cast;
#[cfg(feature = "cuda")]
mod compiled;
mod copy;
pub mod params;

pub use arithmetic::Elementwise;
pub use cast::Cast;
pub use copy::{Fill, Gather, Scatter};
