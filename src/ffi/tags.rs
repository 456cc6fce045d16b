//! Run-time tags, their names, and the built-in tables.

use super::boundary::{guard, optional_text, required};
use super::types::*;
use crate::base::codebook::{Codebook, DYNAMIC};
use crate::base::minifloat::E4M3;
use crate::base::{DType, Format, Result};
use crate::ops;
use std::ffi::{CStr, c_char};
use std::ptr;

/// The tags of one enumeration.
pub(super) struct Tags<T: 'static> {
    pub prefix: &'static str,
    pub values: &'static [(i32, T)],
}

impl<T: Copy + PartialEq> Tags<T> {
    fn find(&self, tag: i32) -> Option<T> {
        self.values.iter().find(|(known, _)| *known == tag).map(|(_, value)| *value)
    }

    pub fn parse(&self, name: &str, tag: i32) -> Result<T> {
        let prefix = self.prefix;
        self.find(tag)
            .ok_or_else(|| error!(InvalidArgument, "{name} is {tag}; it must be one of the {prefix} constants"))
    }

    /// 0 is unset.
    pub fn parse_optional(&self, name: &str, tag: i32) -> Result<Option<T>> {
        (tag != 0).then(|| self.parse(name, tag)).transpose()
    }

    pub fn tag(&self, value: Option<T>) -> i32 {
        self.values.iter().find(|(_, known)| Some(*known) == value).map_or(0, |(tag, _)| *tag)
    }
}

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

pub(super) static FORMATS: Tags<Format> = Tags {
    prefix: "MXP_FORMAT_",
    values: &[
        (MXP_FORMAT_DENSE, Format::Dense),
        (MXP_FORMAT_INT8, Format::Int8),
        (MXP_FORMAT_FP4, Format::Fp4),
        (MXP_FORMAT_NF4, Format::Nf4),
        (MXP_FORMAT_FP8_BLOCK, Format::Fp8Block),
        (MXP_FORMAT_MXFP4, Format::Mxfp4),
        (MXP_FORMAT_NVFP4, Format::Nvfp4),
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

/// A format's name, as in "nf4", or "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn mxp_format_name(format: mxp_format) -> *const c_char {
    FORMATS.find(format).map_or(c"unknown", Format::name).as_ptr()
}

/// Writes what each code of a format means to `values`, in host memory. `count` is 16 for the 4-bit formats and 256 for
/// the 8-bit ones. For int8 this is the default table, which nested absmax uses too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_format_table(format: mxp_format, values: *mut f32, count: i64) -> mxp_status {
    guard("mxp_format_table", || {
        let format = FORMATS.parse("format", format)?;
        let table: &[f32] = match (format, Codebook::of(format)) {
            (_, Some(codebook)) => &codebook.values,
            (Format::Int8, _) => &DYNAMIC,
            (Format::Fp8Block, _) => &E4M3,
            _ => return Err(error!(InvalidArgument, "format is {format}; it must be a quantized format")),
        };
        ensure!(count == table.len() as i64, InvalidArgument, "count is {count}; {format} has {} codes", table.len());
        required("values", values)?;
        ptr::copy_nonoverlapping(table.as_ptr().cast::<u8>(), values.cast(), size_of_val(table));
        Ok(())
    })
}

/// The name of an operation's solver number `index`, or NULL past the last. `operation` is its general form's name
/// without `mxp_`, as in "dequantize".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_solver_name(operation: *const c_char, index: i32) -> *const c_char {
    let name = match optional_text(operation).map(CStr::to_bytes) {
        Some(b"dequantize") => ops::dequantize::SOLVERS.name(index as usize),
        Some(b"quantize") => ops::quantize::SOLVERS.name(index as usize),
        Some(b"matmul") => ops::matmul::SOLVERS.name(index as usize),
        Some(b"gemm" | b"grouped_gemm") => ops::gemm::SOLVERS.name(index as usize),
        Some(b"causal_dot_product" | b"causal_dot_product_backward") => ops::causal::SOLVERS.name(index as usize),
        Some(b"attention") => ops::attention::SOLVERS.name(index as usize),
        Some(
            b"rms_norm"
            | b"layer_norm"
            | b"layer_norm_backward"
            | b"gate"
            | b"gather"
            | b"cast"
            | b"rope"
            | b"cache_write",
        )
        | Some(b"argmax" | b"route" | b"expert_sort" | b"combine" | b"adam" | b"grad_norm") => {
            ops::rows::SOLVERS.name(index as usize)
        }
        _ => None,
    };
    name.map_or(ptr::null(), CStr::as_ptr)
}
