//! The arguments of the attention kernels, which the CPU shares. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::runtime::tensor_map::params::TensorMap;

/// Room for a CTA's mbarriers and work tiles, after its tiles of Q, K and V.
pub const CONTROL_BYTES: i32 = 1024;
pub const MAX_SPLITS: i32 = 64;
/// The M of `wgmma`, and so one consumer warpgroup's rows.
pub const WARPGROUP_ROWS: i32 = 64;

pub const SCHEDULE_THREADS: i32 = 512;
/// The kernel that makes a schedule holds all its sequences in shared memory.
pub const MAX_SCHEDULED_SEQUENCES: i32 = 2048;
pub const MERGE_THREADS: i32 = 256;
pub const MERGE_COLS: i32 = 128;
pub const MERGE_CTAS_PER_SM: i32 = 2;

/// As many as a multiprocessor has registers for.
pub const DECODE_MAX_WARPS: i32 = 8;
/// Widening FP8 takes time in which a warp loads nothing. So with heads of up to 128, Hopper keeps this many resident.
pub const DECODE_FP8_WARPS: i32 = 12;
/// The largest cluster that every Hopper GPU launches.
pub const DECODE_MAX_CLUSTER: i32 = 8;
pub const DECODE_ROWS: i32 = 8;
pub const MMA_THREADS: i32 = 128;
/// A tile's rows, for heads of up to 64, 128, 192 and 256, and with the rare options.
pub const MMA_BLOCK_M: [i32; 4] = [128, 128, 64, 64];
pub const MMA_OPTIONS_BLOCK_M: i32 = 64;
pub const MMA_BLOCK_N: i32 = 64;
pub const SIMT_THREADS: i32 = 256;
pub const SIMT_ROWS: i32 = 32;
pub const SIMT_COLS: i32 = 128;
pub const COPY_THREADS: i32 = 256;
pub const WIDENED_TOKENS: i32 = 32;
/// The consumer warpgroups, of 64 rows each, in the same way, and the keys in an n-block of 16-bit values.
pub const HOPPER_WARPGROUPS: [i32; 4] = [3, 2, 2, 2];
pub const HOPPER_OPTIONS_WARPGROUPS: i32 = 2;
pub const HOPPER_BLOCK_N: [i32; 4] = [128, 128, 128, 80];
pub const HOPPER_OPTIONS_BLOCK_N: [i32; 4] = [128, 128, 64, 64];
pub const HOPPER_FP8_BLOCK_N: i32 = 128;
/// The maps of K and V have an axis for the bits of a byte offset below this one, and one for the rest.
pub const HIGH_OFFSET_BITS: i32 = 34;
/// All that Hopper gives a block.
pub const HOPPER_SHARED_BYTES: i32 = 227 * 1024;

/// DeepSeek's keys, and their values: in prefill, and with the projections absorbed. The wide kernels take any heads up
/// to the latter.
pub const MLA_KEY_DIM: i32 = 192;
pub const MLA_VALUE_DIM: i32 = 128;
pub const WIDE_KEY_DIM: i32 = 576;
pub const WIDE_VALUE_DIM: i32 = 512;
pub const HOPPER_WIDE_BLOCK_N: i32 = 64;
pub const MMA_WIDE_THREADS: i32 = 256;
/// Both M and N.
pub const MMA_WIDE_BLOCK: i32 = 32;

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
    pub batch_invariant: bool,
}

/// How tokens divide into tiles of `rows` rows. With GQA packing a token has `pack` rows, one for each of that many
/// neighbouring heads, and `pack` is below 2^15.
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

/// Split-KV: each split takes some of a tile's keys, and leaves each query's results in a slot of the workspace. A
/// sequence's slots are `[head, token, split]`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Partials {
    /// Of every tile, where there is no schedule.
    pub splits: i32,
    /// Floats in a slot of `outputs`: a multiple of 8.
    pub width: i32,
    /// Each slot's row max, and the row sum that is relative to it.
    pub statistics: *mut f32,
    /// NULL where a cluster merges the splits itself.
    pub outputs: *mut f32,
}

/// Some of the tokens along an axis.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span {
    pub start: i32,
    pub length: i32,
}

/// A sequence's place in a schedule. A *work item* is one split of one tile.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scheduled {
    pub first_item: i32,
    /// Only the sequences that are split have these two.
    pub first_merge_tile: i32,
    pub first_slot: i32,
    pub splits: i32,
    pub sequence: i32,
    /// The head groups whose keys fit in L2 together.
    pub section: i32,
    pub queries: Span,
    pub keys: Span,
}

/// The order of the work, made on the GPU from the real lengths. Both are NULL where the host's plan gives the order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Schedule {
    /// The longest work items first. One more entry, after the last sequence's, has the totals.
    pub entries: *mut Scheduled,
    /// Counts the items that persistent CTAs have claimed after their first.
    pub claimed: *mut i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AttentionParams {
    pub attention: Attention,
    pub tiling: Tiling,
    pub partials: Partials,
    pub schedule: Schedule,
    /// The CTAs of a kernel in which each takes several tiles.
    pub blocks: i64,
    /// Whether a tile of keys also serves as its values.
    pub values_in_keys: bool,
}

/// What a schedule may do.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduleLimits {
    /// The CTAs that the GPU runs at once.
    pub resident: i32,
    pub min_keys_per_split: i32,
    pub slots: i32,
    /// The work items that splitting may add.
    pub extra_items: i32,
    /// The keys, with their values, that may be in use at once and still be found in L2.
    pub cached_keys: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScheduleParams {
    pub common: AttentionParams,
    pub limits: ScheduleLimits,
    pub merge_rows: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HopperParams {
    /// Of q, k and v. `cuda/attention/sm90_producer.cuh` has their axes.
    pub maps: [TensorMap; 3],
    pub common: AttentionParams,
    /// Without a schedule each CTA takes every `blocks`th unit. That is a work item, or if `paired` one from each end
    /// of a sequence, which evens out a causal mask.
    pub units: i64,
    pub paired: bool,
    /// The keys in one TMA load, which divide an n-block and a page. With 0 K and V are gathered by `cp.async`.
    pub box_keys: i32,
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
