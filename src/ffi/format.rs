//! Weight formats.
//!
//! A format says how a weight's codes and scales lie in memory, and what values they stand for.

use super::boundary::guard;
use super::marshal::required;
use super::status::mxp_status;
use crate::base::Result;
use crate::format::{self, Format};
use std::ffi::c_char;
use std::ptr;

// The build generates the constants from `src/format/registry.rs`.
/// How a weight is stored: one of the `MXP_FORMAT_` constants, or 0 for unset. docs/formats.md defines each.
pub type mxp_format = i32;

pub(super) fn parse_format(name: &str, tag: mxp_format) -> Result<&'static Format> {
    format::by_tag(tag)
        .ok_or_else(|| error!(InvalidArgument, "{name} is {tag}; it must be one of the MXP_FORMAT_ constants"))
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
