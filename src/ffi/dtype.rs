//! Element types.
//!
//! A general form takes its types as these tags, and a typed form has their names in its own. A buffer of a type that C
//! lacks, such as bf16, is a `void *`.

use super::tags::Tags;
use crate::base::DType;
use std::ffi::c_char;

/// An element type: one of the `MXP_DTYPE_` constants, or 0 for unset. Each operation says which it takes; some
/// only describe scales, or what a checkpoint holds.
pub type mxp_dtype = i32;
/// IEEE single precision: `float`.
pub const MXP_DTYPE_F32: mxp_dtype = 1;
/// IEEE half precision: 5 exponent bits and 10 mantissa bits.
pub const MXP_DTYPE_F16: mxp_dtype = 2;
/// bfloat16: 8 exponent bits and 7 mantissa bits.
pub const MXP_DTYPE_BF16: mxp_dtype = 3;
/// IEEE double precision: `double`.
pub const MXP_DTYPE_F64: mxp_dtype = 4;
/// FP8 with 4 exponent bits and 3 mantissa bits, up to 448, with no infinities: torch's `float8_e4m3fn`.
pub const MXP_DTYPE_E4M3: mxp_dtype = 5;
/// FP8 with 5 exponent bits and 2 mantissa bits, up to 57344: torch's `float8_e5m2`.
pub const MXP_DTYPE_E5M2: mxp_dtype = 6;
/// AMD's E4M3, up to 240, with no infinities or negative zero: torch's `float8_e4m3fnuz`.
pub const MXP_DTYPE_E4M3_FNUZ: mxp_dtype = 7;
/// A scale that is a power of two: byte e stands for `2^(e - 127)`.
pub const MXP_DTYPE_E8M0: mxp_dtype = 8;
/// An unsigned 8-bit integer: `uint8_t`.
pub const MXP_DTYPE_U8: mxp_dtype = 9;
/// A signed 8-bit integer: `int8_t`.
pub const MXP_DTYPE_I8: mxp_dtype = 10;
/// An unsigned 16-bit integer: `uint16_t`.
pub const MXP_DTYPE_U16: mxp_dtype = 11;
/// A signed 16-bit integer: `int16_t`.
pub const MXP_DTYPE_I16: mxp_dtype = 12;
/// An unsigned 32-bit integer: `uint32_t`.
pub const MXP_DTYPE_U32: mxp_dtype = 13;
/// A signed 32-bit integer: `int32_t`.
pub const MXP_DTYPE_I32: mxp_dtype = 14;
/// An unsigned 64-bit integer: `uint64_t`.
pub const MXP_DTYPE_U64: mxp_dtype = 15;
/// A signed 64-bit integer: `int64_t`.
pub const MXP_DTYPE_I64: mxp_dtype = 16;
/// A truth value in one byte, where 0 is false.
pub const MXP_DTYPE_BOOL: mxp_dtype = 17;

pub(super) static DTYPES: Tags<DType> = Tags {
    prefix: "MXP_DTYPE_",
    values: &[
        (MXP_DTYPE_F32, DType::F32),
        (MXP_DTYPE_F16, DType::F16),
        (MXP_DTYPE_BF16, DType::BF16),
        (MXP_DTYPE_F64, DType::F64),
        (MXP_DTYPE_E4M3, DType::E4M3),
        (MXP_DTYPE_E5M2, DType::E5M2),
        (MXP_DTYPE_E4M3_FNUZ, DType::E4M3Fnuz),
        (MXP_DTYPE_E8M0, DType::E8M0),
        (MXP_DTYPE_U8, DType::U8),
        (MXP_DTYPE_I8, DType::I8),
        (MXP_DTYPE_U16, DType::U16),
        (MXP_DTYPE_I16, DType::I16),
        (MXP_DTYPE_U32, DType::U32),
        (MXP_DTYPE_I32, DType::I32),
        (MXP_DTYPE_U64, DType::U64),
        (MXP_DTYPE_I64, DType::I64),
        (MXP_DTYPE_BOOL, DType::Bool),
    ],
};

/// A dtype's name, as in "bf16", or "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn mxp_dtype_name(dtype: mxp_dtype) -> *const c_char {
    DTYPES.find(dtype).map_or(c"unknown", DType::name).as_ptr()
}

/// A dtype's bytes per element, or 0 for an unknown one.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_dtype_size(dtype: mxp_dtype) -> usize {
    DTYPES.find(dtype).map_or(0, DType::size) as usize
}
