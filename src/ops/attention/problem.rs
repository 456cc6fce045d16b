//! A checked attention call, without its pointers.

use crate::base::DType;
use crate::base::extent::ceil_div;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Strict,
    Fast,
}

/// The queries or the keys of all sequences.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    /// The most that there are in all, and in one sequence.
    pub all: i64,
    pub longest: i64,
    pub packed: bool,
}

impl Tokens {
    /// How far along the token axis they can lie.
    #[cfg(feature = "cuda")]
    pub fn places(&self) -> i64 {
        if self.packed { self.all } else { self.longest }
    }
}

/// How kernels can reach one of q, k, v and out.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Whether every head is whole, aligned vectors of 8 elements.
    pub in_vectors: bool,
    /// Only inputs can be.
    pub tma_compatible: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    pub kv_dtype: DType,
    /// For FP8 queries.
    pub mode: Option<Mode>,
    pub sequences: i64,
    pub kv_heads: i64,
    /// The query heads for each of those.
    pub group: i64,
    pub head_dim: i64,
    pub value_dim: i64,
    /// Whether each value is the first elements of its key.
    pub values_in_keys: bool,
    pub queries: Tokens,
    pub keys: Tokens,
    pub paged: bool,
    /// 0 if the keys are not paged.
    pub page_size: i64,
    /// Whether some lengths are in device memory.
    pub ragged: bool,
    /// The most keys that a query sees, and whether later queries see more than earlier ones.
    pub visible_keys: i64,
    pub triangular: bool,
    /// Whether there is a bias, ALiBi, soft-capping, dropout or a tree.
    pub has_options: bool,
    pub batch_invariant: bool,
    pub q: Access,
    pub k: Access,
    pub v: Access,
    pub out: Access,
    /// The bytes of workspace from its first aligned address on.
    pub workspace: i64,
}

impl Problem {
    pub fn heads(&self) -> i64 {
        self.kv_heads * self.group
    }

    pub fn is_strict(&self) -> bool {
        self.mode == Some(Mode::Strict)
    }

    /// Whether scores must be accumulated in f64 to keep strict mode's bound.
    pub fn needs_f64(&self) -> bool {
        self.is_strict() && self.head_dim > 256
    }

    /// The type in which 16-bit tensor cores multiply. f16 holds every FP8 value.
    pub fn half_type(&self) -> DType {
        if self.dtype == DType::BF16 { self.dtype } else { DType::F16 }
    }

    /// The queries of an average sequence.
    pub fn typical_queries(&self) -> i64 {
        ceil_div(self.queries.all, self.sequences.max(1)).min(self.queries.longest)
    }
}
