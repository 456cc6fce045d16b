//! The argument of the kernel that decodes nested scales. The build script writes the C++ copy.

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
