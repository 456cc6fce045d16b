//! Gathers and casts.
//!
//! The elementwise steps between a model's matrix multiplications. docs/decoder.md lists the types that each takes.

use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::epilogue::scalar;
use super::marshal::{Growing, reserved};
use super::typed::Of;
use crate::base::{Result, extent};
use crate::call::Call;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::elementwise::params::GatherParams;
use crate::ops::elementwise::{Cast, Gather};
use std::ffi::{c_char, c_void};

/// For `mxp_gather`: row i of `out` is row `indices[i]` of `table`, or zeros if there is no such row.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gather_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub table: *const c_void,
    pub table_stride: i64,
    pub table_rows: i64,
    pub indices: *const i32,
    pub out: *mut c_void,
    pub out_stride: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_gather_args, oldest_size = 88);

/// Copies a table's rows by index, as for embeddings or routed tokens. An index outside the table gives a row of zeros.
/// `out` may overlap nothing.
impl Arguments for mxp_gather_args {
    type Operation = Gather;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = GatherParams {
            walk: Walk::of(self.rows, self.cols),
            table: Rows::new(self.table, self.table_stride),
            table_rows: self.table_rows,
            indices: self.indices,
            out: Rows::new(self.out, self.out_stride),
        };
        Ok((Gather(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// Copies row `indices[i]` of a contiguous {T} table to row i of `out`, or zeros if the table has no such row.
///
/// # Exports
/// `mxp_gather_{T}` for T in gather
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn gather<const T: mxp_dtype>(
    table: *const Of<T>,
    indices: *const i32,
    out: *mut Of<T>,
    table_rows: i64,
    rows: i64,
    cols: i64,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_gather_args {
        dtype: T,
        rows,
        cols,
        table,
        table_stride: cols,
        table_rows,
        indices,
        out,
        out_stride: cols,
        ..Growing::zeroed()
    };
    args.run(stream)
}

/// For `mxp_cast`: `y = x * scale`, in f32, or in f64 if either is that, rounded to nearest even. The 8-bit types
/// saturate, and u8 takes NaN as 0. `y` may be `x` if its elements have the same size.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cast_args {
    pub struct_size: usize,
    pub x_dtype: mxp_dtype,
    pub y_dtype: mxp_dtype,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    pub y: *mut c_void,
    pub y_stride: i64,
    /// NULL means 1.
    pub scale: *const f32,
    /// Non-zero if `scale` points into the stream's memory. Otherwise it points into the host's, and is read at once.
    pub scalars_in_stream_memory: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_cast_args, oldest_size = 88);

/// Converts rows from one dtype to another, with an optional scale. `y` may be `x` if its elements have the same size;
/// it may overlap nothing else.
impl Arguments for mxp_cast_args {
    type Operation = Cast;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let cast = Cast {
            dtypes: [DTYPES.parse("x_dtype", self.x_dtype)?, DTYPES.parse("y_dtype", self.y_dtype)?],
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            y: Rows::new(self.y, self.y_stride),
            scale: (!self.scale.is_null())
                .then(|| scalar("scale", self.scale, self.scalars_in_stream_memory))
                .transpose()?,
        };
        Ok((cast, call(stream, self.solver)))
    }
}

/// Converts `n` adjacent {X} values to {Y}, as `mxp_cast` does with no scale.
///
/// # Exports
/// `mxp_cast_{X}_{Y}` for X Y in cast
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn cast<const X: mxp_dtype, const Y: mxp_dtype>(
    x: *const Of<X>,
    y: *mut Of<Y>,
    n: i64,
    stream: mxp_stream,
) -> Result<()> {
    extent::count("n", n)?;
    let args = mxp_cast_args { x_dtype: X, y_dtype: Y, rows: 1, cols: n, x, y, ..Growing::zeroed() };
    args.run(stream)
}
