//! Epilogues.
//!
//! The quantized matmul and GEMM end alike: they scale the accumulator by `alpha`, add `beta * c` and a bias, apply an
//! activation, and round once.

use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::optional_value;
use crate::base::{DType, Result};
use crate::call::epilogue::params::Scalar;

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
