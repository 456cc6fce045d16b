//! A checked GEMM, without its pointers.

use super::params::Grouping;
use crate::base::DType;
use crate::base::extent::ceil_div;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    /// With a list, these are upper bounds.
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub groups: i64,
    pub grouping: Grouping,
    /// Whether A or B is MN-major.
    pub transposed: bool,
    /// Whether TMA can describe A and B. A list's are looked at in the kernel.
    pub tma_compatible: bool,
    pub block_scaled: bool,
    pub f32_output: bool,
    /// Whether the epilogue only rounds to the operands' type, into rows of aligned vectors.
    pub only_rounds: bool,
    pub allow_tf32: bool,
    pub invariant: bool,
    /// The bytes of workspace from its first aligned address on.
    pub workspace: i64,
}

impl Problem {
    /// The rows that a group is likely to have: the mean, when only the GPU knows how they are divided.
    pub fn typical_rows(&self) -> i64 {
        if self.grouping == Grouping::Rows { ceil_div(self.m, self.groups.max(1)) } else { self.m }.max(1)
    }

    pub fn typical_k(&self) -> i64 {
        if self.grouping == Grouping::K { ceil_div(self.k, self.groups.max(1)) } else { self.k }
    }

    /// The tiles that there are likely to be, up to 2^32.
    pub fn typical_tiles(&self, rows: i64, cols: i64) -> i64 {
        let down = match self.grouping {
            // A group that fills a tile ends in one that is half full, on average.
            Grouping::Rows => self.groups.min(self.m).max(self.m / rows + self.groups.min(self.m) / 2),
            _ => ceil_div(self.m, rows).saturating_mul(self.groups),
        };
        down.saturating_mul(ceil_div(self.n, cols)).clamp(1, 1 << 32)
    }

    /// The most tiles that there can be. Each group, and the rows after the last, may end in a short one.
    pub fn max_tiles(&self, rows: i64, cols: i64) -> i64 {
        let down = match self.grouping {
            Grouping::Rows => self.m.min(self.groups + 1 + self.m / rows),
            _ => ceil_div(self.m, rows).saturating_mul(self.groups),
        };
        down.saturating_mul(ceil_div(self.n, cols))
    }

    /// Whether split-K is allowed. It changes the order of accumulation, and would round int8's exact sums.
    pub fn may_split(&self) -> bool {
        self.grouping == Grouping::Batch && !self.invariant && self.dtype != DType::I8
    }

    /// Whether the accumulators must be promoted. Tensor cores truncate as they add, which on terms of one sign loses
    /// about k / 12 parts in 2^24.
    pub fn needs_promotion(&self) -> bool {
        /// Beyond these the loss would show in the output.
        const MAX_K_FOR_F32: i64 = 1024;
        const MAX_K_FOR_16_BITS: i64 = 32768;
        self.dtype.size() > 1 && self.k > if self.f32_output { MAX_K_FOR_F32 } else { MAX_K_FOR_16_BITS }
    }

    /// The floats from one row of a split's partials to the next.
    pub fn partial_pitch(&self) -> i64 {
        4 * ceil_div(self.n, 4)
    }

    /// The workspace for one split of every matrix.
    pub fn partial_bytes(&self) -> i64 {
        [self.m, self.groups, self.partial_pitch()].into_iter().fold(4, i64::saturating_mul)
    }
}
