//! The fields that the matrix products' general forms share.

use super::boundary::optional_value;
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::{DType, Result};
use crate::call::epilogue::params::{Activation, Scalar};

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
pub(super) unsafe fn scalar(name: &str, at: *const f32, in_stream_memory: i32) -> Result<Scalar> {
    let value = if in_stream_memory == 0 { optional_value(name, at)? } else { None };
    Ok(value.map_or(Scalar { at, ..Scalar::ONE }, |value| Scalar { value, ..Scalar::ONE }))
}
