//! The GEMM kernels' arguments and tile shapes. The build script writes the C++ copy.
//!
//! An operand's MN axis is M for A and N for B. A batch's matrices count as groups.

use crate::base::params::DType;
use crate::call::activation::params::Gating;
use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::runtime::tensor_map::params::TensorMap;

/// The K that one FP8 scale covers, and B's columns that share it.
pub const SCALE_BLOCK: i32 = 128;
/// A k-tile of the tensor-core kernels: this many bytes along K.
pub const K_TILE_BYTES: i32 = 128;
/// The shared memory in which a warp stages its accumulators for the epilogue.
pub const STAGING_BYTES: i32 = 4096;
/// The warps that hold a tile of `GEMM_ROWS`, in every kernel.
pub const GEMM_WARPS: i32 = 8;
pub const GEMM_ROWS: i32 = 128;
pub const WIDEST_COLS: i32 = 256;
/// In k-tiles. See `Problem::needs_promotion`.
pub const PROMOTION_INTERVAL: i32 = 16;
/// Room for a work tile and the tile scheduler's state.
pub const SCHEDULER_BYTES: i32 = 256;

/// One is read while the others load.
pub const MMA_MAX_STAGES: i32 = 3;

/// The persistent Hopper kernels have two consumer warpgroups and one of producers.
pub const HOPPER_THREADS: i32 = 384;
pub const HOPPER_MAX_STAGES: i32 = 12;
/// The work tiles that the tile scheduler can be ahead by, the current one included.
pub const HOPPER_SCHEDULER_STAGES: i32 = 2;
/// The work tiles, the mbarriers and each stage's FP8 scales, which come before the staging and the stages.
pub const HOPPER_CONTROL_BYTES: i32 = 3072;
/// The same for FP8's narrower tiles, which have more stages.
pub const HOPPER_LONG_CONTROL_BYTES: i32 = 8192;

/// The mbarriers, which come before the stages.
pub const ONE_WAVE_CONTROL_BYTES: i32 = 1024;
/// A width that only the one-wave kernel has, and only for 16-bit operands.
pub const ONE_WAVE_WIDEST_COLS: i32 = 160;
/// Floats after each row of a cluster's partial sums, against bank conflicts.
pub const PARTIAL_PADDING: i32 = 8;

/// A tile of the kernel with swapped operands has two halves of B's columns.
pub const SWAP_HALF_COLS: i32 = 128;
/// A CTA's rows come in these steps, up to as many as leave room for four stages.
pub const SWAP_ROW_STEP: i32 = 16;
pub const SWAP_MAX_ROWS: i32 = 160;
pub const SWAP_STAGES: i32 = 4;
pub const SWAP_STAGE_BYTES: i32 = (2 * SWAP_HALF_COLS + SWAP_MAX_ROWS) * K_TILE_BYTES;
/// A warpgroup's.
pub const SWAP_STAGING_BYTES: i32 = 8192;
pub const SWAP_CONTROL_BYTES: i32 = 256;

pub const SIMT_COLS: i32 = 128;

pub const REDUCE_THREADS: i32 = 128;
pub const REDUCE_ROWS: i32 = 16;
pub const REDUCE_COLS: i32 = 128;

/// What the groups divide.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Nothing: they are a batch.
    Batch,
    Rows,
    K,
    /// Nothing: each has its own sizes and buffers.
    List,
}

/// An 8-bit operand's scales. NULL means 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scales {
    pub at: *const f32,
    /// For each row of A, and each of B's columns or blocks of them.
    pub mn_stride: i64,
    pub k_stride: i64,
    pub group_stride: i64,
}

/// A or B. Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    pub base: *const u8,
    /// Along MN, or if `transposed` (MN-major) along K.
    pub stride: i64,
    pub group_stride: i64,
    pub transposed: bool,
    pub scales: Scales,
}

/// Arrays with an entry per group. All but the first four may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct List {
    /// m, n and k.
    pub sizes: *const i64,
    pub a: *const *const u8,
    pub b: *const *const u8,
    pub d: *const *mut u8,
    pub c: *const *const u8,
    pub bias: *const *const u8,
    pub a_scales: *const *const f32,
    pub b_scales: *const *const f32,
    /// Of a, b, c and d.
    pub strides: *const i64,
    /// The MN and K strides of A's scales, and then of B's.
    pub scale_strides: *const i64,
}

/// With a list, the sizes are upper bounds. n is the output's `cols`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gemm {
    pub a: Operand,
    pub b: Operand,
    pub m: i64,
    pub k: i64,
    pub dtype: DType,
    /// Whether each row of A and each column of B has one scale, which multiplies its finished sums.
    pub outer_scales: bool,
    pub grouping: Grouping,
    /// Its `rows` are those that the ends divide: m, or k.
    pub groups: Groups,
    pub list: List,
    pub epilogue: Epilogue,
    pub output: Output,
    pub c_group_stride: i64,
    pub y_group_stride: i64,
}

/// The shape of the work tiles. A cluster's CTAs take neighbouring tiles and multicast, or do split-K on one.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub rows: i32,
    pub cols: i32,
    /// 1 where a 2-CTA cluster lies along that axis, and otherwise 0.
    pub cluster_m_shift: i32,
    pub cluster_n_shift: i32,
    /// Split-K among the CTAs of a cluster, reduced through distributed shared memory.
    pub cluster_splits: i32,
    /// Split-K through the workspace, for a batch. Each split has its own matrix of the output.
    pub workspace_splits: i32,
    /// Each CTA's K under either kind of split-K.
    pub k_per_split: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemmParams {
    pub gemm: Gemm,
    pub tiling: Tiling,
    pub stages: i32,
    /// The k-tiles between promotions of the accumulators. The widest tiles have no registers to promote into.
    pub promotion_interval: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HopperParams {
    /// A's, B's and the output's. With a list, the first two are templates for the maps that each CTA makes.
    pub maps: [TensorMap; 3],
    pub common: GemmParams,
    /// With a list: NULL, or room for two maps for each scheduler stage of each CTA.
    pub group_maps: *mut TensorMap,
    /// The MN extent of a TMA box of A and of B.
    pub box_mn: [i32; 2],
    /// The MN extent that a stage loads. TMA is slow to zero-fill what lies outside an operand.
    pub load_mn: [i32; 2],
    /// For one row of tiles over one B: the k-tiles that each CTA prefetches into L2 as soon as it starts.
    pub prefetch_k_tiles: i32,
    /// For a single matrix without split-K: its clusters' tiles along each axis. Otherwise 0.
    pub row_tiles: i32,
    pub col_tiles: i32,
    /// A k-tile has `1 << block_k_shift` values.
    pub block_k_shift: i32,
    pub tma_loads: bool,
    /// Whether the maps of A and B can end a box at the end of a group's K; see `load_by_tma`.
    pub ragged_k: bool,
    pub tma_store: bool,
    /// Whether one tile is likely to meet each value of B.
    pub b_read_once: bool,
}

/// A CTA's share of a product that takes one wave, and its shared memory. Offsets count bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OneWaveShape {
    pub rows: i32,
    pub splits: i32,
    pub k_tiles: i32,
    pub k_tiles_per_split: i32,
    pub stages: i32,
    /// A stage's part for A, which has only the rows that there are.
    pub a_bytes: i32,
    pub scales_offset: i32,
    /// The floats from one row's scales to the next's.
    pub scale_pitch: i32,
    pub partials_offset: i32,
    /// The most rows that a CTA reduces.
    pub slots: i32,
}

/// What the first loads need lies together, since each line of arguments is a miss in the constant cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OneWaveParams {
    pub shape: OneWaveShape,
    /// What TMA brings to a stage.
    pub load_bytes: i32,
    /// 2^16 / splits, rounded up.
    pub reciprocal_splits: i32,
    /// Whether the whole batch has the same A, and the same B.
    pub is_shared: [bool; 2],
    pub b_read_once: bool,
    pub maps: [TensorMap; 2],
    pub gemm: Gemm,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SwapParams {
    pub a: TensorMap,
    /// That of each half of a tile: B's twice, or with a gate B's and the up weight's.
    pub b: [TensorMap; 2],
    pub groups: Groups,
    /// The most rows that a cluster takes.
    pub cluster_rows: u32,
    /// 1 with 2-CTA clusters, and otherwise 0.
    pub cluster_shift: i32,
    pub col_tiles: u32,
    pub n: i32,
    pub k: i32,
    /// Those of a TMA box of A.
    pub box_rows: i32,
    /// NULL, or the row of A that each of the product's is. One that is not below `a_row_count` is zeros.
    pub a_rows: *const i32,
    pub a_row_count: u32,
    /// In bytes.
    pub a_pitch: u32,
    pub a_base: *const u8,
    pub d: *mut u8,
    pub d_stride: i64,
    pub gating: Gating,
    pub is_gated: bool,
    /// Whether all groups have the same B.
    pub is_b_shared: bool,
    /// Whether one cluster is likely to meet each value of B.
    pub b_read_once: bool,
}

/// The split-K reduction and its epilogue. The partials are `[groups, splits, m, pitch]`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReduceParams {
    pub gemm: Gemm,
    pub partials: *const f32,
    pub pitch: i64,
    pub splits: i32,
}
