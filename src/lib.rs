//! Quantized and mixed-precision kernels for LLM engines, on NVIDIA GPUs and the CPU.
//!
//! [`safe`] has the operations on slices and cudarc's buffers. The items beside it are the C interface: each is also in
//! `include/mixprec.h`, whose opening comment gives the rules that all calls share. Those rules are each function's
//! safety contract.

// Kernel-side code is raw pointer arithmetic throughout. Each `unsafe fn` states one contract for its whole body.
#![allow(unsafe_op_in_unsafe_fn)]
// The planners describe GPU launches even where no GPU back end is built to read them.
#![cfg_attr(not(feature = "cuda"), allow(dead_code))]

// The layers, from the bottom up. Each imports only those before it; docs/architecture.md describes them.
#[macro_use]
mod base;

#[macro_use]
mod runtime;

mod format;

mod checkpoint;

mod call;

mod ops;

mod ffi;

#[cfg(feature = "mistralrs-fp8")]
mod mistralrs;

pub mod safe;

pub use ffi::*;

/// The text of `mixprec.h` for this build.
pub const HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/mixprec.h"));
