//! The arguments of the kernels that choose and route. The build script writes the C++ copy.

use crate::call::rows::params::{Rows, Walk};

pub const SORT_THREADS: i32 = 512;
/// Below this largest logit, sigmoids that are to be renormalized are first divided by its exponential, since they could
/// all underflow.
pub const SHIFT_SIGMOID_BELOW: f32 = -16.0;

/// How chosen logits become weights.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scoring {
    /// They stay as they are, in their own type.
    Raw,
    Softmax,
    Sigmoid,
}

/// Each row's `k` largest, as `[rows, k]` indices and values. The values may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TopParams {
    pub walk: Walk,
    pub x: Rows,
    pub k: i64,
    pub indices: *mut i32,
    pub values: *mut u8,
    pub scoring: Scoring,
    pub renormalize: bool,
}

/// A pair is a token and one of its `k` choices. Any output may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SortParams {
    pub choices: *const i32,
    pub pairs: i64,
    pub k: i64,
    pub experts: i64,
    pub row_ends: *mut i32,
    pub row_pairs: *mut i32,
    pub row_tokens: *mut i32,
    pub pair_rows: *mut i32,
}

/// The walk is over `out`. `weights` may be NULL for ones.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CombineParams {
    pub walk: Walk,
    pub x: Rows,
    pub x_rows: i64,
    pub k: i64,
    pub pair_rows: *const i32,
    pub weights: *const f32,
    pub out: Rows,
}
