//! The GEMM kernels' arguments and tile shapes. The build script writes the C++ copy.
//!
//! A line of an operand is a row of A or a column of B, and its depth runs along K. A batch's matrices count as groups.

use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::runtime::tensor_map::params::TensorMap;

/// The depth that one FP8 scale covers, and B's lines that share it.
pub const SCALE_BLOCK: i32 = 128;
/// The bytes of each line that the tensor-core kernels take in a step.
pub const K_TILE_BYTES: i32 = 128;
/// The shared memory through which a warp's sums leave.
pub const STAGING_BYTES: i32 = 4096;
/// The warps that multiply, in every kernel.
pub const GEMM_WARPS: i32 = 8;
pub const GEMM_ROWS: i32 = 128;
pub const WIDEST_COLS: i32 = 256;
/// See `Problem::needs_promotion`.
pub const PROMOTION_INTERVAL: i32 = 16;
/// Room for a tile's description.
pub const SCHEDULER_BYTES: i32 = 256;

pub const HOPPER_THREADS: i32 = 32 * GEMM_WARPS + 128;
pub const HOPPER_MAX_STAGES: i32 = 12;
/// The tiles that the scheduler can be ahead by, the current one included.
pub const HOPPER_SCHEDULER_STAGES: i32 = 2;
/// Shared memory holds the stages, the patches, these bytes of descriptions and barriers, and the stages' scales.
pub const HOPPER_CONTROL_BYTES: i32 = 896;
pub const HOPPER_SCALE_BYTES: i32 = 4 * (GEMM_ROWS + 2);

pub const SIMT_COLS: i32 = 128;

pub const REDUCE_THREADS: i32 = 128;
pub const REDUCE_ROWS: i32 = 16;
pub const REDUCE_COLS: i32 = 128;

/// What the groups share out.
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

/// FP8's scales. NULL means 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scales {
    pub at: *const f32,
    /// For each row of A, or each block of B's columns.
    pub mn_stride: i64,
    pub k_stride: i64,
    pub group_stride: i64,
}

/// A or B. Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    pub base: *const u8,
    /// From line to line, or if `transposed` along the depth.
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
    /// The line and depth strides of A's scales, and then of B's.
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
    pub element_size: i32,
    pub grouping: Grouping,
    /// Its `rows` are those that the ends share out: m, or k.
    pub groups: Groups,
    pub list: List,
    pub epilogue: Epilogue,
    pub output: Output,
    pub c_group_stride: i64,
    pub y_group_stride: i64,
}

/// How the work is cut up. A cluster's blocks take neighbouring tiles, or share out one tile's depth.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub rows: i32,
    pub cols: i32,
    /// 1 where two blocks take neighbouring tiles along that side, and otherwise 0.
    pub cluster_m_shift: i32,
    pub cluster_n_shift: i32,
    pub split: i32,
    /// A batch's depth may also be cut into parts, each of which has its own matrix of the output.
    pub parts: i32,
    /// The depth for each block, when it is split or cut.
    pub share: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemmParams {
    pub gemm: Gemm,
    pub tiling: Tiling,
    pub stages: i32,
    /// The steps that the tensor cores sum before f32 additions take over. The widest tiles have no room for that.
    pub promotion_interval: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HopperParams {
    /// A's, B's and the output's. With a list, the first two are patterns for the maps that each block makes.
    pub maps: [TensorMap; 3],
    pub common: GemmParams,
    /// With a list: NULL, or room for two maps for each of each block's works.
    pub group_maps: *mut TensorMap,
    /// The lines in a box of A's map and of B's.
    pub box_mn: [i32; 2],
    /// The lines that a step copies. The engine is slow to fill those that an operand lacks with zeros.
    pub load_mn: [i32; 2],
    /// For one row of tiles over one B: the steps that each block fetches into L2 as soon as it starts.
    pub prefetch_k_tiles: i32,
    pub tma_loads: bool,
    pub tma_store: bool,
    pub is_f16: bool,
    /// Whether one tile is likely to meet each value of B.
    pub b_read_once: bool,
}

/// Adds up the parts' f32 sums, which are `[groups, parts, m, pitch]`, and finishes them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReduceParams {
    pub gemm: Gemm,
    pub sums: *const f32,
    pub pitch: i64,
    pub parts: i32,
}
