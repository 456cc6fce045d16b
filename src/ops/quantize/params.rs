//! The quantize kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::format::params::EncoderParams;

pub const QUANTIZE_THREADS: i32 = 256;
/// The values that a thread takes at a time: the smallest block.
pub const QUANTIZE_CHUNK: i32 = 16;
/// The chunks that a thread loads before it uses any.
pub const QUANTIZE_UNROLL: i32 = 2;
/// The CTAs of a block encoder that an SM holds, for 16-bit and for f32 input.
pub const HALF_CTAS_PER_SM: i32 = 4;
pub const F32_CTAS_PER_SM: i32 = 3;
/// The most chunks of a tile or a group that a thread keeps in registers.
pub const HELD_CHUNKS: i32 = 4;
/// The rows whose groups are encoded together: those that share a word of 4-bit zero points.
pub const GROUP_STACK: i32 = 8;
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
    /// Whether chunks can be loaded, and their codes stored, as aligned vectors.
    pub vectors: bool,
}

/// A buffer with a part for each expert, `pitch` bytes apart.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PerExpert {
    pub base: *mut u8,
    pub pitch: i64,
}

/// For formats whose blocks run over the flattened matrix.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BlocksParams {
    pub source: Source,
    pub data: PerExpert,
    pub scales: PerExpert,
    /// One f32 each, or NULL. Only nested scales have an offset, which is subtracted from every value.
    pub tensor_scale: PerExpert,
    pub offset: PerExpert,
    /// More than 1 only for an encoder with a table or a tensor scale.
    pub spans_per_cta: i64,
    pub block_shift: i32,
    pub encoder: EncoderParams,
}

/// For formats whose blocks are tiles. A group of `1 << group_shift` threads takes each tile.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TilesParams {
    pub source: Source,
    pub data: PerExpert,
    pub scales: PerExpert,
    pub tile_rows: i64,
    pub tile_cols: i64,
    pub tiles_across: i64,
    pub group_shift: i32,
    /// A group's threads form rows of `1 << lane_shift`.
    pub lane_shift: i32,
    /// Whether the input is in vectors, of which a thread has at most `HELD_CHUNKS` chunks.
    pub in_registers: bool,
    pub encoder: EncoderParams,
}

/// For integers in groups along a row. `1 << group_shift` threads, at most a warp, take each group.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GroupsParams {
    pub source: Source,
    pub data: PerExpert,
    pub scales: PerExpert,
    /// NULL if the codes are symmetric.
    pub zeros: PerExpert,
    /// Between the rows of `data`.
    pub row_bytes: i64,
    /// At most a row.
    pub blocksize: i64,
    /// In a row.
    pub groups: i64,
    pub group_shift: i32,
    /// 4 or 8.
    pub bits: i32,
    pub scale_dtype: DType,
    /// Neither i8 nor i32 if the codes are symmetric.
    pub zero_dtype: DType,
    pub signed_bytes: bool,
}

/// Each expert's `scale` becomes its largest finite magnitude over `divisor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TensorScaleParams {
    pub source: Source,
    pub scale: PerExpert,
    pub divisor: f32,
}

/// The mean of each expert's `count` f32 values, by way of an f64 sum for each chunk.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MeanParams {
    pub values: PerExpert,
    pub sums: PerExpert,
    pub mean: PerExpert,
    pub experts: i64,
    pub count: i64,
}
