//! The arguments of the attention kernels, which the CPU shares. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::runtime::tensor_map::params::TensorMap;

/// Room for a CTA's mbarriers and work tiles, after its tiles of Q, K and V.
pub const CONTROL_BYTES: i32 = 1024;
pub const MAX_SPLITS: i32 = 64;
/// The splits that each warp of the split-KV merge takes, and the columns that each CTA does.
pub const MERGE_SPLITS_PER_WARP: i32 = 8;
pub const MERGE_COLS: i32 = 128;

pub const DECODE_THREADS: i32 = 128;
pub const DECODE_ROWS: i32 = 8;
pub const MMA_THREADS: i32 = 128;
/// A tile's rows, for heads of up to 64, 128 and 256, and with the rare options.
pub const MMA_BLOCK_M: [i32; 3] = [128, 128, 64];
pub const MMA_OPTIONS_BLOCK_M: i32 = 64;
pub const MMA_BLOCK_N: i32 = 64;
pub const SIMT_THREADS: i32 = 256;
pub const SIMT_ROWS: i32 = 32;
pub const SIMT_COLS: i32 = 128;
pub const COPY_THREADS: i32 = 256;
pub const WIDENED_TOKENS: i32 = 32;
pub const TRANSPOSED_KEYS: i32 = 128;
/// The consumer warpgroups, of 64 rows each, in the same way, and the keys in an n-block of 16-bit values.
pub const HOPPER_WARPGROUPS: [i32; 3] = [3, 2, 2];
pub const HOPPER_OPTIONS_WARPGROUPS: i32 = 2;
pub const HOPPER_BLOCK_N: [i32; 3] = [128, 128, 80];
pub const HOPPER_OPTIONS_BLOCK_N: [i32; 3] = [128, 128, 64];
/// All that Hopper gives a block.
pub const HOPPER_SHARED_BYTES: i32 = 227 * 1024;

/// A head's elements come in chunks of 16 bytes. Pitches count bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub base: *mut u8,
    /// Of the sequence, the head and the token, or of the page, the head and the slot. Packed sequences have a pitch of
    /// 0.
    pub pitches: [i64; 3],
    pub chunk_pitch: i64,
}

/// Where the sequences' queries or keys lie along the token axis, which has `total` places.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lengths {
    pub starts: *const i32,
    pub lengths: *const i32,
    pub total: i32,
    pub longest: i32,
}

/// `table` is NULL if the keys are not paged.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Paging {
    pub table: *const i32,
    pub stride: i64,
    pub last_page: i32,
    pub page_size: i32,
}

/// Strides count elements. U8 is a mask.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bias {
    pub base: *const u8,
    pub strides: [i64; 4],
    pub dtype: DType,
}

/// A tree mask: `words` words for each query, in the order of the sequences and their tokens. NULL and 0 for none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tree {
    pub bits: *const u32,
    pub words: i32,
}

/// A factor for each sequence and KV head, whose strides count floats. NULL is 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scale {
    pub at: *const f32,
    pub strides: [i64; 2],
}

/// An element is dropped if its random word is below `threshold`, and otherwise multiplied by `gain`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DropoutParams {
    /// The seed and the offset, unless they are stored.
    pub key: [u64; 2],
    pub stored_key: *const u64,
    pub threshold: u32,
    pub gain: f32,
}

/// An 8-bit float type, for rounding by f32 arithmetic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Minifloat {
    pub largest: f32,
    pub smallest_normal: f32,
    /// The bits of an f32's fraction that it lacks, and 2 to that power.
    pub lost_bits: i32,
    pub lost_range: f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attention {
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub out: Tensor,
    pub queries: Lengths,
    pub keys: Lengths,
    pub paging: Paging,
    pub sequences: i64,
    /// Query heads, and how many of them share a key head.
    pub heads: i32,
    pub group: i32,
    pub head_dim: i32,
    pub value_dim: i32,
    pub q_dtype: DType,
    pub kv_dtype: DType,
    pub out_dtype: DType,
    /// The keys that a query sees before and after its own position. Unlike the public window, these leave that out.
    pub window_left: i32,
    pub window_right: i32,
    /// Of local attention, or 0.
    pub chunk: i32,
    pub tree: Tree,
    pub scale: f32,
    pub softcap: f32,
    pub bias: Bias,
    pub slopes: *const f32,
    /// Of the sequence.
    pub slopes_stride: i64,
    pub symmetric_slopes: bool,
    pub sinks: *const f32,
    pub dropout: DropoutParams,
    /// The factors of the scores, and of the result.
    pub score_scales: [Scale; 3],
    pub value_scales: [Scale; 3],
    /// NULL is 1, for both.
    pub scale_s: *const f32,
    pub scale_o: *const f32,
    pub amax_s: *mut f32,
    pub amax_o: *mut f32,
    pub log_sum_exp: *mut f32,
    pub row_max: *mut f32,
    pub row_inverse_sum: *mut f32,
    /// The type of FP8 inputs and outputs, and whether the normalized probabilities are rounded to it.
    pub fp8: Minifloat,
    pub strict: bool,
}

/// How tokens divide into tiles of `rows` rows. With GQA packing a token has `pack` rows, one for each of that many
/// neighbouring heads.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub rows: i32,
    pub pack: i32,
    /// The groups of `pack` heads.
    pub head_groups: i32,
    /// Whether `tiles` counts those of all sequences, rather than each one's. Sequence s, which starts at row r, then
    /// has the tiles from `r / rows + s` on.
    pub varlen: bool,
    pub tiles: i64,
}

/// Split-KV: each split takes some of a tile's keys, and leaves its results in the workspace.
///
/// ```text
/// | outputs: [query, split, width] | statistics: [query, split, 2] |
/// ```
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Partials {
    pub splits: i32,
    /// Floats in a row of `outputs`: a multiple of 8.
    pub width: i32,
    /// For each query and split: the row max, and the row sum that is relative to it.
    pub statistics: *mut f32,
    pub outputs: *mut f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AttentionParams {
    pub attention: Attention,
    pub tiling: Tiling,
    pub partials: Partials,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HopperParams {
    /// Of q, k and v: `[sequence, head, token, head_dim]`, or for FP8's values `[tile, head_dim, key]`.
    pub maps: [TensorMap; 3],
    pub common: AttentionParams,
    /// A unit is a work tile, or if `paired` one from each end of a sequence, which evens out a causal mask. A CTA
    /// takes every `blocks`th.
    pub units: i64,
    pub blocks: i64,
    pub paired: bool,
    /// The length of the keys' maps.
    pub tma_keys: i32,
    /// The tiles of FP8's values.
    pub v_tiling: Tiling,
    /// Room for each CTA's promoted accumulators, where FP8 has none in shared memory.
    pub promoted: *mut f32,
}

/// A copy of q, k or v. It is not made if `blocks` is 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TensorCopy {
    pub to: Tensor,
    pub tiling: Tiling,
    pub blocks: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyParams {
    pub attention: Attention,
    pub copies: [TensorCopy; 3],
}
