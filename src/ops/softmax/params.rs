//! The arguments of cross-entropy's and softmax's kernels. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::rows::params::{Rows, Walk};

/// What a masked score becomes, as in Megatron-LM and ColossalAI.
pub const MASKED_SCORE: f32 = -10000.0;

/// Under a soft-cap, the most vectors whose gradients a thread of cross-entropy has registers to keep.
pub const KEPT_VECTORS: i32 = 16;
/// Its shared memory before the vectors.
pub const EXCHANGE_BYTES: i32 = 1152;

/// As `mxp_cross_entropy_args`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CrossEntropyParams {
    pub rows: i64,
    pub vocab: i64,
    pub logits: Rows,
    pub labels: *const u8,
    pub ignore_index: i64,
    pub losses: *mut f32,
    /// For a mean, it has the divisor until the last kernel.
    pub loss: *mut f32,
    pub grad_logits: Rows,
    pub grad_loss: Rows,
    pub label_dtype: DType,
    pub label_smoothing: f32,
    pub soft_cap: f32,
    /// In the cluster that takes a row.
    pub blocks: i32,
    /// The vectors that each thread keeps in shared memory.
    pub held: i32,
    pub mean: bool,
}

/// The walk's rows are `[batch, heads, queries]`, and its columns the keys.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scores {
    pub walk: Walk,
    pub batch: i64,
    pub heads: i64,
    pub queries: i64,
    pub scale: f32,
    pub causal: bool,
}

/// `mask` may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SoftmaxParams {
    pub scores: Scores,
    pub x: Rows,
    pub y: Rows,
    pub mask: *const u8,
    pub mask_strides: [i64; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SoftmaxBackwardParams {
    pub scores: Scores,
    pub y: Rows,
    pub grad_y: Rows,
    pub grad_x: Rows,
}
