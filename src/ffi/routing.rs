//! Argmax and expert routing.
//!
//! A mixture-of-experts layer is `mxp_route`, `mxp_expert_sort`, `mxp_gather`, a grouped GEMM or quantized matmul, and
//! `mxp_combine`. The host reads nothing in between. docs/experts.md goes through it.

use super::arguments::{Arguments, call};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, reserved};
use super::status::mxp_status;
use super::tags::Tags;
use super::typed::Of;
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::routing::params::{ArgmaxParams, CombineParams, RouteParams, Scoring, SortParams};
use crate::ops::routing::{Argmax, Combine, Route, Sort};
use std::ffi::{c_char, c_void};

/// For `mxp_argmax`: each row's largest value and its index. Ties go to the lowest, and NaN is never chosen over a
/// number.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_argmax_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    pub indices: *mut i32,
    /// In x's type. May be NULL.
    pub values: *mut c_void,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_argmax_args, oldest_size = 72);

/// Finds each row's largest value and its index, as for greedy decoding. No output may overlap anything.
impl Arguments for mxp_argmax_args {
    type Operation = Argmax;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = ArgmaxParams {
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            indices: self.indices,
            values: self.values.cast(),
        };
        Ok((Argmax(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// Finds the largest value of each contiguous {T} row, and its index. `values` may be NULL.
///
/// # Exports
/// `mxp_argmax_{T}` for T in argmax
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn argmax<const T: mxp_dtype>(
    x: *const Of<T>,
    indices: *mut i32,
    values: *mut Of<T>,
    rows: i64,
    cols: i64,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_argmax_args { dtype: T, rows, cols, x, x_stride: cols, indices, values, ..Growing::zeroed() };
    args.run(stream)
}

/// How a router's logits become weights: one of the `MXP_SCORING_` constants.
pub type mxp_scoring = i32;
/// A softmax over all of a token's logits.
pub const MXP_SCORING_SOFTMAX: mxp_scoring = 1;
/// The sigmoid of each logit by itself.
pub const MXP_SCORING_SIGMOID: mxp_scoring = 2;

static SCORINGS: Tags<Scoring> = Tags {
    prefix: "MXP_SCORING_",
    values: &[(MXP_SCORING_SOFTMAX, Scoring::Softmax), (MXP_SCORING_SIGMOID, Scoring::Sigmoid)],
};

/// For `mxp_route`: each token's k best experts, best first. They rank by their logits, or with `selection_bias` by their
/// scores plus that. Ties go to the lowest index, and NaN comes last.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_route_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    pub scoring: mxp_scoring,
    /// Non-zero makes each token's weights add up to 1.
    pub renormalize: i32,
    /// Must be 0.
    pub reserved: i32,
    pub tokens: i64,
    pub experts: i64,
    pub k: i64,
    pub logits: *const c_void,
    pub logits_stride: i64,
    /// `[tokens, k]`: the experts.
    pub choices: *mut i32,
    /// `[tokens, k]`, or NULL.
    pub weights: *mut f32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// NULL, or for each expert what is added to its score for the choice. It never enters the weights.
    pub selection_bias: *const f32,
    /// 0, or the number of equal runs that the experts form, at most 32.
    pub groups: i64,
    /// The number of groups, the best ones, from which a token chooses. It is 0 if `groups` is.
    pub top_groups: i64,
    /// A group ranks by the sum of this many of its best biased scores: 2 as in DeepSeek-V3, or 1. 0 means 2.
    pub group_terms: i32,
    /// Multiplies the weights, last. 0 means 1.
    pub scale: f32,
    /// NULL, or as `mxp_expert_sort` would write it from `choices`.
    pub row_ends: *mut i32,
    /// NULL, or as `mxp_expert_sort` would write it.
    pub row_pairs: *mut i32,
    /// NULL, or as `mxp_expert_sort` would write it.
    pub row_tokens: *mut i32,
    /// NULL, or as `mxp_expert_sort` would write it.
    pub pair_rows: *mut i32,
}
growing!(mxp_route_args, oldest_size = 88);

/// Chooses each token's top k experts from a router's logits, and gives their weights. It can also sort the
/// choices by expert. No output may overlap anything.
///
/// # Defaults
/// `scoring` is `MXP_SCORING_SOFTMAX`.
impl Arguments for mxp_route_args {
    type Operation = Route;

    fn defaults() -> Self {
        Self { scoring: MXP_SCORING_SOFTMAX, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let Self { tokens, experts, k, choices, row_ends, row_pairs, row_tokens, pair_rows, .. } = *self;
        let params = RouteParams {
            sort: SortParams { choices, tokens, k, experts, row_ends, row_pairs, row_tokens, pair_rows },
            logits: Rows::new(self.logits, self.logits_stride),
            selection_bias: self.selection_bias,
            weights: self.weights,
            groups: self.groups,
            top_groups: self.top_groups,
            group_terms: if self.group_terms == 0 { 2 } else { self.group_terms },
            scale: if self.scale == 0.0 { 1.0 } else { self.scale },
            dtype: DTYPES.parse("dtype", self.dtype)?,
            scoring: SCORINGS.parse("scoring", self.scoring)?,
            renormalize: self.renormalize != 0,
            sorts: false,
        };
        Ok((Route(params), call(stream, self.solver)))
    }
}

/// Chooses each token's top `k` experts from contiguous {T} `logits[tokens, experts]`, with softmax weights.
///
/// # Exports
/// `mxp_route_{T}` for T in route
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn route<const T: mxp_dtype>(
    logits: *const Of<T>,
    choices: *mut i32,
    weights: *mut f32,
    tokens: i64,
    experts: i64,
    k: i64,
    renormalize: i32,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_route_args {
        dtype: T,
        renormalize,
        tokens,
        experts,
        k,
        logits,
        logits_stride: experts,
        choices,
        weights,
        ..Arguments::defaults()
    };
    args.run(stream)
}

/// For `mxp_expert_sort`: gives each pair of a token and a choice a row, in the order of the experts and then of the
/// pairs. Pairs whose expert does not exist come after the last end. Any output may be NULL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_expert_sort_args {
    pub struct_size: usize,
    pub tokens: i64,
    pub experts: i64,
    pub k: i64,
    /// `[tokens, k]`.
    pub choices: *const i32,
    /// For each expert: the end of its rows, as the grouped GEMM and the quantized matmul take them.
    pub row_ends: *mut i32,
    /// For each row: its pair, `token * k + choice`.
    pub row_pairs: *mut i32,
    /// For each row: its token, for `mxp_gather`, or -1 if it has no expert.
    pub row_tokens: *mut i32,
    /// For each pair: its row, for `mxp_combine`, or -1 if it has no expert.
    pub pair_rows: *mut i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_expert_sort_args, oldest_size = 80);

/// Sorts the tokens' choices by expert, so that each expert's rows are adjacent, and gives the maps between tokens and
/// rows. No output may overlap anything.
impl Arguments for mxp_expert_sort_args {
    type Operation = Sort;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let Self { tokens, experts, k, choices, row_ends, row_pairs, row_tokens, pair_rows, .. } = *self;
        let params =
            SortParams { choices: choices.cast_mut(), tokens, k, experts, row_ends, row_pairs, row_tokens, pair_rows };
        Ok((Sort(params), call(stream, self.solver)))
    }
}

/// Sorts i32 `choices[tokens, k]` by expert. The outputs are those of `mxp_expert_sort_args`, and any may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_expert_sort_i32(
    choices: *const i32,
    row_ends: *mut i32,
    row_tokens: *mut i32,
    pair_rows: *mut i32,
    tokens: i64,
    experts: i64,
    k: i64,
    stream: mxp_stream,
) -> mxp_status {
    let args =
        mxp_expert_sort_args { tokens, experts, k, choices, row_ends, row_tokens, pair_rows, ..Growing::zeroed() };
    guard("mxp_expert_sort_i32", || args.run(stream))
}

/// For `mxp_combine`: `out[t] = sum over j of weights[t, j] * x[pair_rows[t, j]]`, in f32 and in that order. A row that
/// x lacks is left out.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_combine_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub tokens: i64,
    pub k: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// x's.
    pub rows: i64,
    pub pair_rows: *const i32,
    /// NULL means ones.
    pub weights: *const f32,
    pub out: *mut c_void,
    pub out_stride: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// NULL, or a row for each token that is added to its sum before the rounding.
    pub addend: *const c_void,
    pub addend_stride: i64,
}
growing!(mxp_combine_args, oldest_size = 104);

/// Adds up the rows that each token's experts gave, each times its routing weight. `out` may be `addend`; it may overlap
/// nothing else.
impl Arguments for mxp_combine_args {
    type Operation = Combine;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = CombineParams {
            walk: Walk::of(self.tokens, self.cols),
            x: Rows::new(self.x, self.x_stride),
            x_rows: self.rows,
            k: self.k,
            pair_rows: self.pair_rows,
            weights: self.weights,
            addend: Rows::new(self.addend, self.addend_stride),
            out: Rows::new(self.out, self.out_stride),
        };
        Ok((Combine(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// Adds up each token's `k` weighted rows of contiguous {T} `x[tokens * k, cols]`, into `out[tokens, cols]`.
///
/// # Exports
/// `mxp_combine_{T}` for T in combine
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn combine<const T: mxp_dtype>(
    x: *const Of<T>,
    pair_rows: *const i32,
    weights: *const f32,
    out: *mut Of<T>,
    tokens: i64,
    k: i64,
    cols: i64,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_combine_args {
        dtype: T,
        tokens,
        k,
        cols,
        x,
        x_stride: cols,
        rows: tokens.saturating_mul(k),
        pair_rows,
        weights,
        out,
        out_stride: cols,
        ..Growing::zeroed()
    };
    args.run(stream)
}
