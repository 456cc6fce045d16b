//! Run-time tags, their names, and the built-in tables.

use super::arguments::Arguments;
use super::boundary::{guard, optional_text, required};
use super::types::*;
use crate::base::{DType, Result};
use crate::call::{Operation, Planner};
use crate::format::{self, Format};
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

pub(super) fn parse_format(name: &str, tag: mxp_format) -> Result<&'static Format> {
    format::by_tag(tag)
        .ok_or_else(|| error!(InvalidArgument, "{name} is {tag}; it must be one of the MXP_FORMAT_ constants"))
}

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
    format::by_tag(format).map_or(c"unknown", |format| format.name).as_ptr()
}

/// Writes what each code of a format means to `values`, in host memory. `count` is 16 for the 4-bit formats and 256 for
/// the 8-bit ones. For int8 this is the default table, which nested absmax uses too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_format_table(format: mxp_format, values: *mut f32, count: i64) -> mxp_status {
    guard("mxp_format_table", || {
        let format = parse_format("format", format)?;
        let table = format.table;
        ensure!(!format.is_dense(), InvalidArgument, "format is {format}; it must be a quantized format");
        ensure!(!table.is_empty(), Unsupported, "format is {format}, which has no table");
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
    fn name_of<Args: Arguments>(index: i32) -> Option<&'static CStr> {
        <Args::Operation as Operation>::Problem::SOLVERS.names().nth(index as usize)
    }
    let name = match optional_text(operation).map(CStr::to_bytes) {
        Some(b"dequantize") => name_of::<mxp_dequantize_args>(index),
        Some(b"quantize") => name_of::<mxp_quantize_args>(index),
        Some(b"matmul") => name_of::<mxp_matmul_args>(index),
        Some(b"gemm") => name_of::<mxp_gemm_args>(index),
        Some(b"grouped_gemm") => name_of::<mxp_grouped_gemm_args>(index),
        Some(b"causal_dot_product") => name_of::<mxp_causal_dot_product_args>(index),
        Some(b"causal_dot_product_backward") => name_of::<mxp_causal_dot_product_backward_args>(index),
        Some(b"attention") => name_of::<mxp_attention_args>(index),
        Some(b"rms_norm") => name_of::<mxp_rms_norm_args>(index),
        Some(b"layer_norm") => name_of::<mxp_layer_norm_args>(index),
        Some(b"layer_norm_backward") => name_of::<mxp_layer_norm_backward_args>(index),
        Some(b"gate") => name_of::<mxp_gate_args>(index),
        Some(b"gather") => name_of::<mxp_gather_args>(index),
        Some(b"cast") => name_of::<mxp_cast_args>(index),
        Some(b"rope") => name_of::<mxp_rope_args>(index),
        Some(b"cache_write") => name_of::<mxp_cache_write_args>(index),
        Some(b"argmax") => name_of::<mxp_argmax_args>(index),
        Some(b"route") => name_of::<mxp_route_args>(index),
        Some(b"expert_sort") => name_of::<mxp_expert_sort_args>(index),
        Some(b"combine") => name_of::<mxp_combine_args>(index),
        Some(b"adam") => name_of::<mxp_adam_args>(index),
        Some(b"grad_norm") => name_of::<mxp_grad_norm_args>(index),
        _ => None,
    };
    name.map_or(ptr::null(), CStr::as_ptr)
}
