//! The elementwise kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::activation::params::Activation;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::params::{Rows, Walk};

pub const ELEMENTWISE_THREADS: i32 = 256;
/// The adjacent values that a thread takes.
pub const ELEMENTWISE_VALUES: i32 = 8;

/// Row i of the walk goes with row `indices[i]` of the table, or with `indices` NULL row i.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyParams {
    pub walk: Walk,
    pub from: Rows,
    pub to: Rows,
    pub indices: *const i32,
    pub table_rows: i64,
    /// What a gather reads, over and over, where the table has no row.
    pub filler: u64,
    /// Whether the table is `to`, rather than `from`.
    pub scatters: bool,
}

/// Columns are `step` elements apart: 1, or 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    pub rows: Rows,
    pub step: i64,
    pub dtype: DType,
}

/// `out = scale * activation(x) * factor + addend`. The last two may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ElementwiseParams {
    pub rows: i64,
    pub cols: i64,
    pub x: Operand,
    pub factor: Operand,
    pub addend: Operand,
    pub out: Operand,
    pub activation: Activation,
    pub scale: f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CastParams {
    pub walk: Walk,
    pub x: Rows,
    pub y: Rows,
    pub from: DType,
    pub to: DType,
    pub scale: Scalar,
}
