//! Epilogues.
//!
//! The quantized matmul and GEMM end alike: they scale the accumulator by `alpha`, add `beta * c` and a bias, apply an
//! activation, and round once.

use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::optional_value;
use super::tags::Tags;
use crate::base::{DType, Result};
use crate::call::epilogue::params::{Activation, Scalar};

/// What is applied to each output last: one of the `MXP_ACTIVATION_` constants, or 0 for nothing.
pub type mxp_activation = i32;
/// ReLU: `max(x, 0)`.
pub const MXP_ACTIVATION_RELU: mxp_activation = 1;
/// GELU in its exact form, with erf.
pub const MXP_ACTIVATION_GELU: mxp_activation = 2;
/// GELU by its tanh approximation.
pub const MXP_ACTIVATION_GELU_TANH: mxp_activation = 3;
/// SiLU, or swish: `x * sigmoid(x)`.
pub const MXP_ACTIVATION_SILU: mxp_activation = 4;

pub(super) static ACTIVATIONS: Tags<Activation> = Tags {
    prefix: "MXP_ACTIVATION_",
    values: &[
        (0, Activation::Identity),
        (MXP_ACTIVATION_RELU, Activation::Relu),
        (MXP_ACTIVATION_GELU, Activation::Gelu),
        (MXP_ACTIVATION_GELU_TANH, Activation::GeluTanh),
        (MXP_ACTIVATION_SILU, Activation::Silu),
    ],
};

/// A buffer's type, which may be unset if the buffer is not `used`.
pub(super) fn element(operation: &str, name: &str, tag: mxp_dtype, used: bool) -> Result<DType> {
    match DTYPES.parse_optional(name, tag)? {
        None if !used => Ok(DType::F32),
        _ => DTYPES.parse(name, tag)?.among(DType::FLOATS, operation, name),
    }
}

/// Reads a scalar now, unless it is in the stream's memory.
///
/// # Safety
/// Unless it is in the stream's memory, `at` is NULL or readable.
pub(super) unsafe fn scalar(name: &str, at: *const f32, in_stream_memory: i32) -> Result<Scalar> {
    let value = if in_stream_memory == 0 { optional_value(name, at)? } else { None };
    Ok(value.map_or(Scalar { at, ..Scalar::ONE }, |value| Scalar { value, ..Scalar::ONE }))
}
