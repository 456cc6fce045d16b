//! Elementwise operations.
//!
//! The small steps between a model's matrix multiplications. docs/elementwise.md has examples.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::epilogue::{element, scalar};
use super::marshal::{Growing, reserved};
use super::typed::Of;
use crate::base::{Result, extent};
use crate::call::Call;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::elementwise::params::{CopyParams, ElementwiseParams, Operand};
use crate::ops::elementwise::{Cast, Elementwise, Fill, Gather, Scatter};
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
        let params = CopyParams {
            walk: Walk::of(self.rows, self.cols),
            from: Rows::new(self.table, self.table_stride),
            to: Rows::new(self.out, self.out_stride),
            indices: self.indices,
            table_rows: self.table_rows,
            ..CopyParams::NONE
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

/// For `mxp_scatter`: row `indices[i]` of `table`, if there is such a row, becomes row i of `x`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_scatter_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// If two are equal, each element of their row comes from one of them, and on a GPU not always the same one.
    pub indices: *const i32,
    pub table: *mut c_void,
    pub table_stride: i64,
    pub table_rows: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_scatter_args, oldest_size = 88);

/// Copies rows into a table by index. An index outside the table writes nothing. `table` may overlap nothing.
impl Arguments for mxp_scatter_args {
    type Operation = Scatter;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = CopyParams {
            walk: Walk::of(self.rows, self.cols),
            from: Rows::new(self.x, self.x_stride),
            to: Rows::new(self.table, self.table_stride),
            indices: self.indices,
            table_rows: self.table_rows,
            scatters: true,
            filler: 0,
        };
        Ok((Scatter(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// For `mxp_fill`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_fill_args {
    pub struct_size: usize,
    /// Any but e8m0.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub out: *mut c_void,
    pub out_stride: i64,
    /// A float type rounds it as `mxp_cast` does. Any other must hold it exactly.
    pub value: f64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_fill_args, oldest_size = 64);

/// Sets every element of some rows to one value.
impl Arguments for mxp_fill_args {
    type Operation = Fill;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let fill = Fill {
            dtype: DTYPES.parse("dtype", self.dtype)?,
            walk: Walk::of(self.rows, self.cols),
            out: Rows::new(self.out, self.out_stride),
            value: self.value,
        };
        Ok((fill, call(stream, self.solver)))
    }
}

/// For `mxp_elementwise`: `out = scale * activation(x) * factor + addend`, in f32, and rounded to out's type once.
///
/// Each operand is f32, f16 or bf16. An input's strides are a row's and a column's. Either may be 0, which broadcasts it
/// along that axis, and a column's is otherwise 1.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_elementwise_args {
    pub struct_size: usize,
    pub x_dtype: mxp_dtype,
    pub factor_dtype: mxp_dtype,
    pub addend_dtype: mxp_dtype,
    pub out_dtype: mxp_dtype,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_strides: [i64; 2],
    /// May be NULL.
    pub factor: *const c_void,
    pub factor_strides: [i64; 2],
    /// May be NULL.
    pub addend: *const c_void,
    pub addend_strides: [i64; 2],
    pub out: *mut c_void,
    pub out_stride: i64,
    pub activation: mxp_activation,
    pub scale: f32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_elementwise_args, oldest_size = 144);

/// Adds, multiplies, scales or activates, with broadcasting: `out = scale * activation(x) * factor + addend`. `out` may be
/// an input that is not broadcast and whose elements have the same size; it may overlap nothing else.
///
/// # Defaults
/// `scale` is 1.
impl Arguments for mxp_elementwise_args {
    type Operation = Elementwise;

    fn defaults() -> Self {
        Self { scale: 1.0, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let operand = |name, at: *const c_void, [stride, step]: [i64; 2], tag, is_used| {
            element("elementwise", name, tag, is_used).map(|dtype| Operand { rows: Rows::new(at, stride), step, dtype })
        };
        let Self { factor, addend, .. } = *self;
        let params = ElementwiseParams {
            rows: self.rows,
            cols: self.cols,
            x: operand("x_dtype", self.x, self.x_strides, self.x_dtype, true)?,
            factor: operand("factor_dtype", factor, self.factor_strides, self.factor_dtype, !factor.is_null())?,
            addend: operand("addend_dtype", addend, self.addend_strides, self.addend_dtype, !addend.is_null())?,
            out: operand("out_dtype", self.out, [self.out_stride, 1], self.out_dtype, true)?,
            activation: ACTIVATIONS.parse("activation", self.activation)?,
            scale: self.scale,
        };
        Ok((Elementwise(params), call(stream, self.solver)))
    }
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
