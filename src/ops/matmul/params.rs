//! The quantized matmul kernels' arguments and tile shapes. The build script writes the C++ copy.
//!
//! A token is a row of x and of y, and a row is one of the weight's.

use crate::base::params::DType;
use crate::call::activation::params::Gating;
use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::format::params::{Blocking, WeightParams};
use crate::runtime::tensor_map::params::TensorMap;

/// The most weights in one launch.
pub const MAX_PRODUCTS: usize = 4;

/// The fused kernels' decoding tables in shared memory: a copy of the byte table for each bank, and the nested code.
pub const TABLE_BYTES: i32 = 256 * 128 + 1024;

pub const GEMV_SM80_WARPS: i32 = 8;
pub const GEMV_SM90_WARPS: i32 = 16;
pub const GEMV_TILE_ROWS: i32 = 16;
/// The stages of each warp's pipeline, each with one k-tile of one row tile. More would queue ahead of the scales and x,
/// which are needed sooner.
pub const GEMV_STAGES: i32 = 2;
/// Enough to divide a tail's steps by a CTA's tiles exactly.
pub const GEMV_RECIPROCAL_SHIFT: i32 = 20;
/// ```text
/// | decoding tables | GemvControl | each warp's stages | each warp's partial accumulators |
/// 0                 TABLE_BYTES   GEMV_PIPELINES_OFFSET
/// ```
pub const GEMV_PIPELINES_OFFSET: i32 = TABLE_BYTES + 3072;

/// The fused kernels for many tokens. A kernel for each decoder would repeat the large epilogue, and one for them all is
/// slower to start.
pub const DECODERS_PER_KERNEL: i32 = 5;
/// Their threads that have accumulators.
pub const FUSED_THREADS: i32 = 256;
/// The values of K in a panel of x, whose rows are as long as the swizzle.
pub const STAGE_K: i32 = 64;
/// Room for a tile scheduler's answer.
pub const SEGMENT_BYTES: i32 = 128;
/// On Hopper, so many k-tiles are also prefetched into L2 while the previous kernel runs.
pub const FUSED_MIN_STAGES: i32 = 2;

pub const WGMMA_THREADS: i32 = FUSED_THREADS + 128;
pub const WGMMA_ROWS: i32 = 128;
/// The widest tile.
pub const WGMMA_WIDE_TOKENS: i32 = 256;
/// Up to this width a stage of x has two panels, which halves the waits of a mainloop that latency bounds.
pub const WGMMA_TWO_PANEL_TOKENS: i32 = 128;
/// The values of K in a pass of the mainloop, unless that is a whole k-tile.
pub const WGMMA_PASS_K: i32 = 2 * STAGE_K;
/// Setting up their mbarriers delays the start.
pub const WGMMA_MAX_STAGES: i32 = 8;
/// Room for the mbarriers and the segments.
pub const WGMMA_CONTROL_BYTES: i32 = 768;

/// Room for two k-tiles' scales after the transposed kernel's tables, if its codes are bytes.
pub const TRANSPOSED_SCALE_BYTES: i32 = 2048;

/// The values of K in a stage.
pub const MMA_FUSED_STAGE_K: i32 = 128;
/// With 128 the registers spill. It has a warp for each 32 rows; the other tiles have two, which split K.
pub const MMA_FUSED_WIDEST_TOKENS: i32 = 96;
pub const MMA_FUSED_MAX_STAGES: i32 = 3;

pub const MMA_THREADS: i32 = 128;
pub const MMA_TOKENS: i32 = 128;
pub const MMA_ROWS: i32 = 64;
pub const MMA_BLOCK_K: i32 = 64;
/// Two stages of x and of the decoded weight, and the codebook.
pub const MMA_SHARED_BYTES: i32 = 2 * (MMA_TOKENS + MMA_ROWS) * MMA_BLOCK_K * 2 + 1024;

pub const REORDER_THREADS: i32 = 512;

pub const W8A8_THREADS: i32 = 256;
/// The values of K, and the weight's rows, that share a block scale.
pub const W8A8_BLOCK: i32 = 128;
/// vLLM's floor on the scale of E4M3 activations, which keeps it invertible.
pub const W8A8_MIN_E4M3_SCALE: f32 = 1.0 / (448.0 * 512.0);

pub const SIMT_THREADS: i32 = 256;
/// The side of a tile of the kernel for many tokens.
pub const SIMT_TILE: i32 = 64;
/// The tokens that a warp takes in the kernel for few.
pub const SIMT_FEW_TOKENS: i32 = 4;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Product {
    pub weight: WeightParams,
    pub output: Output,
    /// The products' tiles of rows are numbered on from one to the next; this one's end here.
    pub end_tile: i64,
    /// Whether every 8 values of a row are aligned, lie in one block, and have that block found by shifts.
    pub in_chunks: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MatmulParams {
    pub x: *const u8,
    pub x_row_stride: i64,
    pub k: i64,
    /// Whether x's rows are aligned to 16 bytes.
    pub x_in_vectors: bool,
    pub x_dtype: DType,
    pub groups: Groups,
    pub epilogue: Epilogue,
    pub products: [Product; MAX_PRODUCTS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemvShape {
    /// The rows that a CTA takes, in whole tiles.
    pub rows: i32,
    /// Where each product's clusters start. Those that have none start past all.
    pub first_clusters: [u32; MAX_PRODUCTS],
    /// 1 where a 2-CTA cluster splits K, and otherwise 0.
    pub cluster_shift: i32,
    /// The warps of a CTA that share their rows: all, or with a gate on two weights half.
    pub peers: i32,
    /// The cluster has `1 << worker_shift` such warps.
    pub worker_shift: i32,
    /// Each one's steps in full passes.
    pub pass_steps: i32,
    /// The steps from `first_tail_k_tile` on are dealt out in so many lots, of so many steps each.
    pub tail_lots: u32,
    pub lot_steps: u32,
    pub first_tail_k_tile: i32,
    /// `1 << GEMV_RECIPROCAL_SHIFT` over the CTA's tiles, rounded up.
    pub reciprocal_tiles: u32,
    /// The partial accumulators have room for `1 << pair_shift` pairs of tokens.
    pub pair_shift: i32,
}

/// Where a gate's up values come from.
#[repr(i32)]
#[derive(Clone, Copy)]
pub enum UpRows {
    Absent,
    /// The second product.
    Apart,
    /// The odd rows.
    Interleaved,
}

/// What the GEMV does around its product.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemvSteps {
    /// NULL, or each token's row among x's `x_row_count`, which no negative index is below.
    pub x_rows: *const u32,
    pub x_row_count: u32,
    /// NULL for no norm.
    pub norm_weight: *const u8,
    pub norm_adds_one: bool,
    pub norm_eps: f32,
    pub reciprocal_k: f32,
    /// Without up values, the gate is just the epilogue's activation.
    pub up: UpRows,
    pub gating: Gating,
    /// Whether the epilogue has nothing to apply but alpha.
    pub only_scales: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemvParams {
    pub matmul: MatmulParams,
    pub shape: GemvShape,
    pub steps: GemvSteps,
}

/// Divides a number under 2^31 by one product (Granlund and Montgomery, 1994).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FastDivisor {
    pub value: u32,
    /// `2^(31 + shift) / value`, rounded up.
    pub magic: u32,
    pub shift: u32,
}

/// How the fused kernels for many tokens store y.
#[repr(i32)]
#[derive(Clone, Copy)]
pub enum Stores {
    /// The accumulators as they are, rounded to x's type, in aligned vectors.
    Plain,
    /// The same with a factor or a bias.
    Affine,
    General,
}

/// What `cuda/matmul/scheduler.cuh` deals out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Schedule {
    pub tile_rows: i32,
    /// The most in a tile.
    pub tile_tokens: u32,
    pub row_tiles: FastDivisor,
    /// With experts, the kernel counts them.
    pub token_tiles: u32,
    pub k_tiles: FastDivisor,
    pub ctas: FastDivisor,
    pub k_tile_values: i32,
    pub blocking: Blocking,
    /// Split-K among the CTAs of a cluster.
    pub cluster_splits: FastDivisor,
    /// Stream-K's workspace, or NULL: a flag and `partial_floats` for each CTA.
    pub flags: *mut u64,
    pub partials: *mut f32,
    pub partial_floats: u32,
    pub stores: Stores,
}

/// ```text
/// | decoding tables | the weight's stages | x's stages | mbarriers and segments |
/// 0                 table_bytes           x_offset     control_offset
/// ```
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WgmmaShape {
    /// The width of a code.
    pub bits: i32,
    pub table_bytes: i32,
    pub weight_stages: i32,
    pub weight_stage_bytes: i32,
    pub x_offset: i32,
    pub x_stages: i32,
    pub x_stage_bytes: i32,
    /// Each of a stage's panels has `STAGE_K` values of every token.
    pub x_panel_bytes: i32,
    /// The values of K in a pass of the mainloop, a power of two.
    pub pass_k: i32,
    pub control_offset: i32,
    pub x_box_tokens: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmaFusedShape {
    pub table_bytes: i32,
    pub stages: i32,
    pub stage_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MmaFusedParams {
    pub schedule: Schedule,
    pub shape: MmaFusedShape,
    /// A `FusedDecoder`.
    pub decoder: i32,
    pub matmul: MatmulParams,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct WeightMaps {
    pub weights: [TensorMap; MAX_PRODUCTS],
    /// Whether one tile of tokens is likely to meet each weight.
    pub read_once: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemvTmaParams {
    pub maps: WeightMaps,
    pub matmul: MatmulParams,
    pub shape: GemvShape,
    pub steps: GemvSteps,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct WgmmaParams {
    pub x_map: TensorMap,
    pub maps: WeightMaps,
    pub schedule: Schedule,
    pub shape: WgmmaShape,
    /// A `FusedDecoder`.
    pub decoder: i32,
    /// Without TMA, the buffers may be at any address.
    pub use_tma: bool,
    pub matmul: MatmulParams,
}

/// Puts x's columns in the order of a repacked weight's, as contiguous rows of `out`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReorderParams {
    pub x: *const u16,
    pub x_row_stride: i64,
    pub k: i64,
    pub groups: Groups,
    /// Each place's column, and the bytes between experts' lists.
    pub columns: *const u8,
    pub columns_pitch: i64,
    pub out: *mut u16,
    pub blocks_per_token: i32,
    /// Whether the launch has shared memory for a row of x.
    pub stages_x: bool,
}

/// Makes the operands of an 8-bit GEMM: x's codes and scales, and the weight's scales in f32.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct W8a8Params {
    pub x: *const u8,
    pub x_row_stride: i64,
    /// 0 if x has been quantized already.
    pub m: i64,
    pub k: i64,
    /// I8 or E4M3.
    pub dtype: DType,
    /// Whether scales are for blocks, and not for whole rows.
    pub by_blocks: bool,
    /// `[m, code_row_stride]`, aligned to 16 bytes.
    pub codes: *mut u8,
    pub code_row_stride: i64,
    /// `[m, k_blocks]`.
    pub x_scales: *mut f32,
    /// `[experts, row_blocks, k_blocks]`.
    pub weight_scales: *mut f32,
    pub experts: i64,
    pub row_blocks: i64,
    pub k_blocks: i64,
    pub weight: WeightParams,
}
