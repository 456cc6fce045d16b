//! The elementwise kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::epilogue::params::Scalar;
use crate::call::rows::params::{Rows, Walk};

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
