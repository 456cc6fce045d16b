//! One launch's worth of a checked matmul: up to four weights that decode alike.

use super::params::MAX_PRODUCTS;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::format::{FusedDecoder, Layout, Plane, Weight};

/// The fused kernels index a block's part of a weight with 32 bits.
const MAX_FUSED_COLS: i64 = 1 << 21;

/// The best of the format's decoders that can read this weight. `any_address` is for a kernel that needs no alignment.
pub fn fused_decoder(weight: &Weight, any_address: bool) -> Verdict<FusedDecoder> {
    let layout = &weight.layout;
    let aligned = |plane, bytes| any_address || weight.alignment(plane) >= bytes;
    let rows_in = |values| [layout.cols, layout.col_offset, layout.stored_cols].iter().all(|count| count % values == 0);
    let require = |holds: bool, reason| if holds { Ok(()) } else { Err(reason) };
    let check = |decoder| match decoder {
        FusedDecoder::Absmax | FusedDecoder::Nested => require(
            rows_in(64) && layout.blocksize >= 64 && layout.is_nested() == (decoder == FusedDecoder::Nested),
            "the rows or the blocks are not made of groups of 64 values",
        ),
        FusedDecoder::Per32 => Ok(()),
        FusedDecoder::Mx => require(
            rows_in(64) && aligned(Plane::Scales, 2),
            "the rows are not made of groups of 64 values whose scales are aligned to 2 bytes",
        ),
        FusedDecoder::Nv => require(
            rows_in(64) && aligned(Plane::Scales, 4),
            "the rows are not made of groups of 64 values whose scales are aligned to 4 bytes",
        ),
        FusedDecoder::Tiled => require(
            layout.rows_start_on(32) && layout.blocks_divide_by_shifts(),
            "the tile is under 32 wide, or a side is neither a power of two nor the whole matrix's",
        ),
    };
    let verdicts = layout.format.fused.iter().map(|&decoder| check(decoder).map(|()| decoder));
    let best = verdicts.reduce(Verdict::or).ok_or("it has no decoder for the weight's format")?;
    require(
        (1..=MAX_FUSED_COLS).contains(&layout.stored_cols) && layout.cols > 0,
        "k is 0, or a stored row has over 2^21 values",
    )?;
    require(rows_in(32), "k, weight.col_offset or weight.stored_cols is not a multiple of 32")?;
    require(aligned(Plane::Data, 16), "weight.data is not aligned to 16 bytes")?;
    best
}

/// See `Product::in_chunks`.
pub fn in_chunks(weight: &Weight) -> bool {
    let layout: &Layout = &weight.layout;
    let aligned = weight.alignment(Plane::Data) >= layout.chunk_alignment(8);
    aligned && layout.rows_start_on(8) && layout.cols % 8 == 0 && layout.blocks_divide_by_shifts()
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
}

impl Problem {
    /// The most tokens that one weight is likely to meet: the mean, when only the GPU knows how they are divided.
    pub fn typical_tokens(&self) -> i64 {
        ceil_div(self.m, self.experts.unwrap_or(1)).max(1)
    }

    /// The tiles of tokens that there are likely to be.
    pub fn typical_token_tiles(&self, tokens: i64) -> i64 {
        ceil_div(self.typical_tokens(), tokens) * self.experts.unwrap_or(1).min(self.m).max(1)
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
