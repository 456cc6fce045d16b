//! A checked causal product, without its pointers.

use crate::base::DType;
use crate::base::extent::ceil_div;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    pub sequences: i64,
    pub heads: i64,
    /// The tokens of all sequences, and the most that one can have.
    pub tokens: i64,
    pub longest: i64,
    pub key_dim: i64,
    pub value_dim: i64,
    pub normalized: bool,
    pub backward: bool,
    /// Whether the output or a gradient is f32 beside 16-bit inputs, and whether the output's gradient is.
    pub writes_f32: bool,
    pub reads_f32: bool,
    /// Whether the last state, or the gradient of the first, is wanted.
    pub keeps_state: bool,
    /// Whether every series and stride is aligned to 16 bytes.
    pub in_vectors: bool,
    /// Whether the sums are updated in place, so that one block must be the only one to use a head's.
    pub sums_in_place: bool,
    /// The bytes of workspace from its first aligned address on.
    pub workspace: i64,
}

impl Problem {
    pub fn real(&self) -> DType {
        self.dtype.real()
    }

    /// The heads of all sequences.
    pub fn all_heads(&self) -> i64 {
        self.sequences * self.heads
    }

    /// The bytes of q, k and v.
    pub fn input_bytes(&self) -> i64 {
        self.tokens * self.heads * (2 * self.key_dim + self.value_dim) * self.dtype.size()
    }

    /// What the normalized form's gradients cannot do without: a denominator and a product for each token of each head.
    pub fn statistics_bytes(&self) -> i64 {
        if self.normalized && self.backward { 2 * self.tokens * self.heads * self.real().size() } else { 0 }
    }

    /// The workspace for the states of one segment of every head: one going forward, and for the gradients one going
    /// back.
    pub fn segment_bytes(&self) -> i64 {
        let reals = self.key_dim * (self.value_dim + i64::from(self.normalized)) * (1 + i64::from(self.backward));
        self.all_heads().saturating_mul(reals * self.real().size())
    }

    /// The heads' worth of work that there is, if packed sequences are as uneven as they may be.
    pub fn full_heads(&self) -> i64 {
        ceil_div(self.tokens, self.longest.max(1)).max(1) * self.heads.max(1)
    }
}
