//! The arguments of the kernels that decode nested scales and that repack. The build script writes the C++ copy.

use crate::format::params::WeightParams;

pub const UNNEST_THREADS: i32 = 256;

/// `out[expert, row, col]` gets the scale of block `start + row * pitch + col`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct UnnestParams {
    pub weight: WeightParams,
    pub start: i64,
    pub pitch: i64,
    pub rows: i64,
    pub cols: i64,
    pub out: *mut f32,
}

/// A block takes this many rows by this many words of codes, or as many scales.
pub const REPACK_ROWS: i32 = 32;
pub const REPACK_COLS: i32 = 8;
pub const REPACK_THREADS: i32 = REPACK_ROWS * REPACK_COLS;

/// `to` is the whole repacked weight for the view `from`, which has this many rows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RepackParams {
    pub from: WeightParams,
    pub to: WeightParams,
    pub rows: i64,
}
