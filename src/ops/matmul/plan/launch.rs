//! What the GPU's planners decide.

use crate::format::FusedDecoder;
use crate::ops::matmul::params::{GemvShape, MmaFusedShape, WgmmaShape};
use crate::ops::matmul::problem::{Problem, Rounding};
use crate::runtime::memory::Workspace;
use crate::runtime::{Block, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// `use_tma` loads the weight by TMA, and otherwise by `cp.async`. A dense weight has no decoder.
    Gemv {
        decoder: Option<FusedDecoder>,
        tokens: i64,
        shape: GemvShape,
        use_tma: bool,
    },
    Wgmma {
        decoder: FusedDecoder,
        tiling: Tiling,
        shape: WgmmaShape,
        use_tma: bool,
    },
    /// `Wgmma` through a transposed weight.
    Transposed {
        decoder: FusedDecoder,
        tiling: Tiling,
        shape: WgmmaShape,
    },
    MmaFused {
        decoder: FusedDecoder,
        tiling: Tiling,
        shape: MmaFusedShape,
    },
    Mma,
    SimtFew,
    SimtMany,
}

impl Kernel {
    pub fn is_fused(&self) -> bool {
        matches!(self, Self::Gemv { .. } | Self::Wgmma { .. } | Self::MmaFused { .. })
    }
}

/// A row of a k-tile; see `cuda/matmul/k_tile.cuh`.
#[derive(Clone, Copy)]
pub struct KTile {
    pub values: i64,
    pub bytes: i64,
}

impl KTile {
    pub fn of(decoder: Option<FusedDecoder>) -> Self {
        const DENSE: KTile = KTile { values: 64, bytes: 128 };
        decoder.map_or(DENSE, |decoder| Self { values: decoder.block_k(), bytes: decoder.k_tile_bytes() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitK {
    None,
    /// Among so many CTAs of a cluster.
    Cluster(i64),
    StreamK,
}

/// How a persistent kernel divides a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub rows: i64,
    /// The most that the compiled kernel takes, and the most in a tile.
    pub kernel_tokens: i64,
    pub tokens: i64,
    pub split: SplitK,
    pub ctas: i64,
}

impl Tiling {
    /// A CTA's accumulators, which go by 32 tokens.
    pub fn partial_floats(&self) -> i64 {
        self.rows * (self.tokens as u64).next_multiple_of(32) as i64
    }

    /// Stream-K's flags, which come first in its workspace.
    pub fn flag_bytes(ctas: i64) -> i64 {
        Workspace::padded(8 * ctas)
    }

    pub fn workspace_bytes(&self) -> i64 {
        if self.split == SplitK::StreamK {
            Self::flag_bytes(self.ctas) + 4 * self.ctas * self.partial_floats()
        } else {
            0
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    /// GEMM makes its own.
    Gemm,
    W8a8(Rounding),
    /// A block, or a cluster, takes `tile_rows` of a weight's rows at a time.
    Launch {
        kernel: Kernel,
        tile_rows: i64,
        grid: Grid,
    },
}

impl Plan {
    /// A block, or a cluster, for each tile.
    pub fn tiled_by(problem: &Problem, kernel: Kernel, tile_rows: i64, tokens: i64, block: Block) -> Self {
        let tiles = [problem.row_tiles(tile_rows) * i64::from(block.cluster), problem.token_tiles(tokens), 1];
        Self::Launch { kernel, tile_rows, grid: Grid { tiles, block } }
    }

    pub fn persistent(kernel: Kernel, tiling: Tiling, threads: i32, shared_bytes: i64) -> Self {
        let cluster = if let SplitK::Cluster(splits) = tiling.split { splits as u32 } else { 1 };
        let block = Block { threads: threads as u32, shared_bytes: shared_bytes as u32, cluster };
        Self::Launch { kernel, tile_rows: tiling.rows, grid: Grid { tiles: [tiling.ctas, 1, 1], block } }
    }
}
