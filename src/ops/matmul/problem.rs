//! One launch's worth of a checked matmul: up to four weights that decode alike.

use super::params::MAX_PRODUCTS;
use crate::base::extent::ceil_div;
use crate::base::{DType, Format};
use crate::ops::solver::Verdict;
use crate::ops::weight::{Layout, Plane, Weight};

/// The part of the fused kernels that varies with the format; see `cuda/matmul/decoders.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Absmax,
    Nested,
    /// Either of those or MXFP4, where a scale covers only 32 aligned values.
    Fine,
    Mxfp4,
    Nvfp4,
    Fp8,
}

/// The fused kernels index a block's part of a weight with 32 bits.
const MAX_FUSED_COLS: i64 = 1 << 21;

impl Decoder {
    /// `anywhere` is for a kernel that takes the buffers at any address.
    pub fn of(weight: &Weight, anywhere: bool) -> Verdict<Self> {
        let (layout, aligned) = (&weight.layout, |plane, bytes| anywhere || weight.alignment(plane) >= bytes);
        let in_runs =
            |values| [layout.cols, layout.col_offset, layout.stored_cols].iter().all(|count| count % values == 0);
        match layout.format {
            Format::Dense | Format::Int8 => Err("it has no decoder for the weight's format"),
            _ if layout.cols == 0 || layout.stored_cols > MAX_FUSED_COLS => {
                Err("k is 0, or a stored row has over 2^21 values")
            }
            _ if !in_runs(32) => Err("k, weight.col_offset or weight.stored_cols is not a multiple of 32"),
            _ if !aligned(Plane::Data, 16) => Err("weight.data is not aligned to 16 bytes"),
            Format::Fp8Block if layout.rows_start_on(32) && layout.blocks_divide_by_shifts() => Ok(Self::Fp8),
            Format::Fp8Block => {
                Err("the FP8 tile is under 32 wide, or a side is neither a power of two nor the whole matrix's")
            }
            Format::Mxfp4 if in_runs(64) && aligned(Plane::Scales, 2) => Ok(Self::Mxfp4),
            Format::Nvfp4 if in_runs(64) && aligned(Plane::Scales, 4) => Ok(Self::Nvfp4),
            Format::Nvfp4 => Err("NVFP4's rows are not made of runs of 64 values whose scales are aligned to 4 bytes"),
            _ if !in_runs(64) || layout.blocksize < 64 => Ok(Self::Fine),
            _ if layout.is_nested() => Ok(Self::Nested),
            _ => Ok(Self::Absmax),
        }
    }

    pub fn values_per_byte(self) -> i64 {
        if self == Self::Fp8 { 1 } else { 2 }
    }
}

pub fn in_pieces(weight: &Weight) -> bool {
    let layout: &Layout = &weight.layout;
    let aligned = weight.alignment(Plane::Data) >= layout.data_elements(8);
    aligned && layout.rows_start_on(8) && layout.cols % 8 == 0 && layout.blocks_divide_by_shifts()
}

#[derive(Clone, Copy)]
pub struct Problem {
    pub dtype: DType,
    pub m: i64,
    pub k: i64,
    /// Each weight's rows, and 0 in unused places.
    pub n: [i64; MAX_PRODUCTS],
    /// How many experts share out the tokens, if `row_ends` is in use.
    pub experts: Option<i64>,
    pub dense: bool,
    /// Whether a dense weight is aligned to its elements, which a mapped one need not be.
    pub weight_in_elements: bool,
    pub x_in_vectors: bool,
    /// Whether the tensor copy engine can describe x and the weights: their pitches, and 32-bit coordinates.
    pub mappable: bool,
    /// Whether the weight is aligned as its decoder likes, which only an invariant call does without.
    pub weight_in_vectors: bool,
    pub decoder: Verdict<Decoder>,
    pub invariant: bool,
}

impl Problem {
    /// The most tokens that one weight is likely to meet: the mean, when only the GPU knows how they are shared out.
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
