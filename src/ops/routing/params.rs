//! The arguments of the kernels that choose and route. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::rows::params::{Rows, Walk};

pub const SORT_THREADS: i32 = 1024;
pub const COMBINE_THREADS: i32 = 128;
/// A block that routes and sorts has a warp for each token and a thread for each expert. Several blocks route
/// more tokens sooner, even with a second kernel to sort them.
pub const MAX_ROUTE_THREADS: i32 = 512;
/// A group takes a lane of a warp.
pub const MAX_GROUPS: i32 = 32;
/// Below this largest logit, sigmoids that are to be renormalized are first divided by its exponential, since they could
/// all underflow.
pub const SHIFT_SIGMOID_BELOW: f32 = -16.0;

/// How chosen logits become weights.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scoring {
    Softmax,
    Sigmoid,
}

/// `values` may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArgmaxParams {
    pub walk: Walk,
    pub x: Rows,
    pub indices: *mut i32,
    pub values: *mut u8,
}

/// A pair is a token and one of its `k` choices. Any output may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SortParams {
    /// Only routing writes them.
    pub choices: *mut i32,
    pub tokens: i64,
    pub k: i64,
    pub experts: i64,
    pub row_ends: *mut i32,
    pub row_pairs: *mut i32,
    pub row_tokens: *mut i32,
    pub pair_rows: *mut i32,
}

/// As `mxp_route_args`, with no 0 that stands for another number. `sort` has the sizes and the choices.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RouteParams {
    pub sort: SortParams,
    pub logits: Rows,
    pub selection_bias: *const f32,
    pub weights: *mut f32,
    pub groups: i64,
    pub top_groups: i64,
    pub group_terms: i32,
    pub scale: f32,
    pub dtype: DType,
    pub scoring: Scoring,
    pub renormalize: bool,
    /// Whether the kernel is one block, which also sorts.
    pub sorts: bool,
}

/// The walk has `out`'s shape. `weights` may be NULL for ones, and `addend` for zeros.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CombineParams {
    pub walk: Walk,
    pub x: Rows,
    pub x_rows: i64,
    pub k: i64,
    pub pair_rows: *const i32,
    pub weights: *const f32,
    pub addend: Rows,
    pub out: Rows,
}
