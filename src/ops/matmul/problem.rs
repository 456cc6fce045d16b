//! One launch's worth of a checked matmul: up to four weights that decode alike.

use super::params::MAX_PRODUCTS;
use super::steps::Fused;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::format::{FusedDecoder, Layout, Plane, Weight};

/// See `Product::in_chunks`.
pub fn in_chunks(weight: &Weight) -> bool {
    let layout: &Layout = &weight.layout;
    let aligned = weight.alignment(Plane::Data) >= layout.chunk_alignment(8);
    aligned && layout.rows_start_on(8) && layout.cols % 8 == 0 && layout.blocks_divide_by_shifts()
}

/// How x is quantized for a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    pub dtype: DType,
    pub by_blocks: bool,
}

#[derive(Clone, Copy)]
pub struct Problem {
    pub dtype: DType,
    pub m: i64,
    pub k: i64,
    /// Each weight's rows, and 0 in unused places.
    pub n: [i64; MAX_PRODUCTS],
    /// How many experts divide the tokens, if `row_ends` is in use.
    pub experts: Option<i64>,
    pub dense: bool,
    /// Whether a dense weight is aligned to its elements, which a memory-mapped one need not be.
    pub weight_in_elements: bool,
    pub x_in_vectors: bool,
    /// Whether TMA can describe x and the weights: their pitches, and 32-bit coordinates.
    pub tma_compatible: bool,
    /// Whether the weight is aligned as its decoder likes, which only an invariant call does without.
    pub weight_in_vectors: bool,
    pub decoder: Verdict<FusedDecoder>,
    pub invariant: bool,
    pub quantize_x: bool,
    /// Whether a fused kernel first needs x's columns in the weight's order. The fields about x then describe that copy.
    pub reorders: bool,
    /// Set if x is quantized for an 8-bit GEMM.
    pub w8a8: Option<Rounding>,
    pub transposed: bool,
    /// The steps that the GEMV would do itself. After a norm or a gather, the fields about x hold for their output too.
    pub fusable: Fused,
    /// Whether a gate would take the first weight's product and the second's.
    pub gates_two: bool,
    /// The bytes of workspace that are left for stream-K.
    pub workspace: i64,
}

impl Problem {
    pub fn check_w8a8(&self) -> Verdict<Rounding> {
        self.w8a8.ok_or("quantize_x is not set, or the weight is not bytes with scales that GEMM takes")
    }

    pub fn check_gemm(&self) -> Verdict<()> {
        match self {
            Self { dense: false, transposed: false, .. } => Err("the weight is not dense"),
            Self { dense: true, weight_in_elements: false, .. } => Err("weight.data is not aligned to its elements"),
            _ => Ok(()),
        }
    }

    /// The most tokens that one weight is likely to meet: the mean, when only the GPU knows how they are divided.
    pub fn typical_tokens(&self) -> i64 {
        ceil_div(self.m, self.experts.unwrap_or(1)).max(1)
    }

    /// Experts' token counts vary, and one that overflows its tile decodes its weight twice, so this allows half more.
    pub fn padded_tokens(&self) -> i64 {
        self.typical_tokens() + self.experts.map_or(0, |_| self.typical_tokens() / 2)
    }

    /// The most experts that can have tokens.
    pub fn busy_experts(&self) -> i64 {
        self.experts.unwrap_or(1).min(self.m).max(1)
    }

    pub fn k_tiles(&self, decoder: FusedDecoder) -> i64 {
        ceil_div(self.k, decoder.block_k())
    }

    /// The tiles of tokens that there are likely to be.
    pub fn typical_token_tiles(&self, tokens: i64) -> i64 {
        ceil_div(self.typical_tokens(), tokens) * self.busy_experts()
    }

    /// The most tiles of tokens that there can be. Each expert, and the rows after the last, may end in a short one.
    pub fn token_tiles(&self, tokens: i64) -> i64 {
        let groups = self.experts.map_or(1, |experts| self.m.min(experts + 1));
        groups + (self.m - groups) / tokens
    }

    pub fn row_tiles(&self, rows: i64) -> i64 {
        self.n.iter().filter(|&&n| n > 0).map(|&n| ceil_div(n, rows)).sum()
    }
}
