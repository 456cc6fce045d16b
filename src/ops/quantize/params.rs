//! The quantize kernels' arguments. The build script writes the C++ copy.

pub const QUANTIZE_THREADS: i32 = 256;
/// The values that a thread takes at a time: the smallest block.
pub const QUANTIZE_PIECE: i32 = 16;
/// The pieces that a thread loads before it uses any.
pub const QUANTIZE_UNROLL: i32 = 2;
/// The absmax values in one partial sum of their mean.
pub const SUM_CHUNK: i32 = 4096;

/// The values to quantize. Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Source {
    pub values: *const u8,
    pub row_stride: i64,
    pub expert_stride: i64,
    pub experts: i64,
    pub rows: i64,
    pub cols: i64,
    /// Whether pieces can be loaded, and their codes stored, as aligned vectors.
    pub vectors: bool,
}

/// A buffer with a part for each expert, `pitch` bytes apart.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Parts {
    pub base: *mut u8,
    pub pitch: i64,
}

/// How a block's largest magnitude becomes its scale.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    Absmax,
    MxRoundedDown,
    MxRoundedUp,
    Nvfp4,
}

/// A 4-bit encoder as a table. `round(value * slope + intercept)` names one of 32 cells, none of which holds two
/// thresholds, so one comparison then picks between two codes. The last cell is NaN's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cells {
    pub slope: f32,
    pub intercept: f32,
    pub thresholds: [f32; 32],
    /// For each cell, the code at or below its threshold in the low nibble, and the code above it in the high one.
    pub codes: [u8; 32],
}

/// For formats whose blocks run over the flattened matrix.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BlocksParams {
    pub source: Source,
    pub data: Parts,
    pub scales: Parts,
    /// One f32: NVFP4's tensor scale, or with int8 an offset to subtract. May be NULL.
    pub scalar: Parts,
    pub code: *const f32,
    pub block_shift: i32,
    pub scaling: Scaling,
    pub cells: Cells,
}

/// For FP8. A group of `1 << group_shift` threads takes each tile.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TilesParams {
    pub source: Source,
    pub data: Parts,
    pub scales: Parts,
    pub tile_rows: i64,
    pub tile_cols: i64,
    pub group_shift: i32,
    /// A group's threads form rows of `1 << lane_shift`.
    pub lane_shift: i32,
    pub round_up: bool,
    pub e8m0_scales: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TensorScaleParams {
    pub source: Source,
    pub scale: Parts,
}

/// The mean of each expert's `count` f32 values, by way of an f64 sum for each chunk.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MeanParams {
    pub values: Parts,
    pub sums: Parts,
    pub mean: Parts,
    pub experts: i64,
    pub count: i64,
}
