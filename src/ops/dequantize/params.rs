//! The dequantize kernels' argument. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::format::params::WeightParams;

pub const DEQUANTIZE_THREADS: i32 = 256;
/// The chunks that a thread loads before it uses any.
pub const DEQUANTIZE_UNROLL: i32 = 4;
/// The rows that a thread takes of a transposed weight, and the side of a CTA's square of such patches.
pub const PATCH_ROWS: i32 = 8;
pub const PATCHES_PER_SIDE: i32 = 16;
/// With a group index: a patch's columns, whose scales must fit in registers, and the squares that a CTA takes.
pub const INDEXED_COLS: i32 = 4;
pub const INDEXED_TILES: i32 = 4;
pub const SORTED_MAX_THREADS: i32 = 512;
/// The codes, the scales, the zero points and the nested scales.
pub const LOOKAHEAD_PLANES: usize = 4;

/// What to decode. Contiguous rows are given as one long row.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub experts: i64,
    pub rows: i64,
    pub cols: i64,
}

/// A block's threads form rows of `1 << lane_shift` chunks. A thread's next chunk is a step away, in rows or in values.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tiling {
    pub lane_shift: i32,
    pub step_rows: i32,
    pub step_cols: i32,
    pub tile_rows: i32,
    pub tile_cols: i32,
}

/// Bytes that the CTAs read in their order, about `tile_bytes` each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PlaneRange {
    pub begin: *const u8,
    pub bytes: i64,
    pub tile_bytes: i64,
}

/// What CTAs prefetch for the one that starts `tiles` later.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub planes: [PlaneRange; LOOKAHEAD_PLANES],
    pub tiles: i64,
    /// The grid's.
    pub tiles_y: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DequantizeParams {
    pub weight: WeightParams,
    pub out: *mut u8,
    pub out_row_stride: i64,
    pub out_expert_stride: i64,
    /// NULL, or which of the weight's rows each of the shape's is.
    pub indices: *const i32,
    pub weight_rows: i64,
    pub shape: Shape,
    pub tiling: Tiling,
    pub out_dtype: DType,
    pub ahead: Lookahead,
}
