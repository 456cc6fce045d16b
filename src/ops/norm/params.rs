//! The norm kernels' arguments. The build script writes the C++ copy.

use crate::call::rows::params::{Rows, Walk};

/// A block of the kernel for gamma's and beta's gradients takes this many vectors of every row.
pub const COLUMN_VECS: i32 = 4;
pub const COLUMN_THREADS: i32 = 256;

/// `residual` and `weight` may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RmsParams {
    pub walk: Walk,
    pub x: Rows,
    pub residual: Rows,
    pub y: Rows,
    pub weight: *const u8,
    pub eps: f64,
}

/// Forward, `y` and the statistics are written. Backward they are read, `y` is its gradient, and `beta` is not used.
/// All but `x` and `y` may be NULL, the statistics only forward.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LayerParams {
    pub walk: Walk,
    pub x: Rows,
    pub y: Rows,
    pub gamma: *const u8,
    pub beta: *const u8,
    pub mean: *mut u8,
    pub rstd: *mut u8,
    pub eps: f64,
    pub grad_x: Rows,
    pub grad_gamma: *mut u8,
    pub grad_beta: *mut u8,
}
