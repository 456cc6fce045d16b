//! The elementwise kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::params::{Rows, Walk};

/// gpt-oss's gate clamps its inputs to this, and steepens its sigmoid by that.
pub const GPT_OSS_LIMIT: f64 = 7.0;
pub const GPT_OSS_ALPHA: f64 = 1.702;

/// With `gpt_oss`, `gate` has the gate and up values in turn, and `up` is not used.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GateParams {
    pub walk: Walk,
    pub gate: Rows,
    pub up: Rows,
    pub out: Rows,
    pub gpt_oss: bool,
}

/// With `indices` NULL, row i comes from row i.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GatherParams {
    pub walk: Walk,
    pub table: Rows,
    pub table_rows: i64,
    pub indices: *const i32,
    pub out: Rows,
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
