//! The quantized matmul kernels' arguments and tile shapes. The build script writes the C++ copy.
//!
//! A token is a row of x and of y, and a row is one of the weight's.

use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::format::params::WeightParams;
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
/// ```text
/// | decoding tables | mbarriers | each warp's stages | each warp's partial accumulators |
/// 0                 TABLE_BYTES GEMV_PIPELINES_OFFSET
/// ```
pub const GEMV_PIPELINES_OFFSET: i32 = TABLE_BYTES + 1024;

pub const WGMMA_THREADS: i32 = 384;
/// A kernel for each decoder would repeat the large epilogue, and one for them all is slower to start.
pub const WGMMA_DECODERS_PER_KERNEL: i32 = 5;
pub const WGMMA_ROWS: i32 = 128;
/// Floats from one token's staged accumulators to the next, which spreads a fragment over the banks.
pub const WGMMA_STAGING_PITCH: i32 = WGMMA_ROWS + 4;
/// Each of the two pipelines has room for the full and empty barriers of this many stages.
pub const WGMMA_MAX_STAGES: i32 = 16;
pub const WGMMA_BARRIER_BYTES: i32 = 4 * WGMMA_MAX_STAGES * 8;

pub const MMA_THREADS: i32 = 128;
pub const MMA_TOKENS: i32 = 128;
pub const MMA_ROWS: i32 = 64;
pub const MMA_BLOCK_K: i32 = 64;
/// Two stages of x and of the decoded weight, and the codebook.
pub const MMA_SHARED_BYTES: i32 = 2 * (MMA_TOKENS + MMA_ROWS) * MMA_BLOCK_K * 2 + 1024;

pub const REORDER_THREADS: i32 = 512;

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
    pub groups: Groups,
    pub epilogue: Epilogue,
    pub products: [Product; MAX_PRODUCTS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemvShape {
    /// The row tiles that a CTA takes.
    pub tiles: i32,
    /// Split-K among the CTAs of a cluster: 1 or 2.
    pub cluster_splits: i32,
    /// The cluster has `1 << worker_shift` warps. K is `passes` k-tiles for each, and `tail_k_tiles` more.
    pub worker_shift: i32,
    pub passes: i32,
    pub tail_k_tiles: i32,
    /// The partial accumulators have room for `1 << pair_shift` pairs of tokens.
    pub pair_shift: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GemvParams {
    pub matmul: MatmulParams,
    pub shape: GemvShape,
}

/// ```text
/// | decoding tables | the weight's stages | x's stages | mbarriers |
/// 0                 TABLE_BYTES                        barriers_offset
/// ```
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WgmmaShape {
    /// Split-K among the CTAs of a cluster.
    pub cluster_splits: i32,
    /// The width of a code, and the k-tiles of K.
    pub bits: i32,
    pub k_tiles: i32,
    pub weight_stages: i32,
    pub x_stages: i32,
    pub barriers_offset: i32,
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
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct WgmmaParams {
    pub x_map: TensorMap,
    pub maps: WeightMaps,
    pub matmul: MatmulParams,
    pub shape: WgmmaShape,
    /// A `FusedDecoder`.
    pub decoder: i32,
    /// Without TMA, the buffers may be at any address.
    pub use_tma: bool,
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
