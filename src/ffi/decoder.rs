//! From the decoder operations' arguments to their requests. `typed/decoder.rs.in` has the exports.

use super::arguments::{Arguments, call};
use super::boundary::{Growing, read, reserved};
use super::epilogue::scalar;
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::{Rows, Walk};
use crate::ops::elementwise::params::{GateParams, GatherParams};
use crate::ops::elementwise::{Cast, Gate, Gather};
use crate::ops::norm::params::{LayerParams, RmsParams};
use crate::ops::norm::{LayerNorm, RmsNorm};
use crate::ops::rotary::params::{Heads, Pages, Placing};
use crate::ops::rotary::{Cache, Rope, Rotary};
use crate::ops::routing::params::{CombineParams, Scoring, SortParams, TopParams};
use crate::ops::routing::{Combine, Sort, Top};
use std::ptr::null_mut;

/// Whether it is gpt-oss's.
static GATES: Tags<bool> = Tags { prefix: "MXP_GATE_", values: &[(MXP_GATE_SILU, false), (MXP_GATE_GPT_OSS, true)] };

static SCORINGS: Tags<Scoring> = Tags {
    prefix: "MXP_SCORING_",
    values: &[(MXP_SCORING_SOFTMAX, Scoring::Softmax), (MXP_SCORING_SIGMOID, Scoring::Sigmoid)],
};

impl Arguments for mxp_rms_norm_args {
    type Operation = RmsNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = RmsParams {
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            residual: Rows::new(self.residual, self.residual_stride),
            y: Rows::new(self.y, self.y_stride),
            weight: self.weight.cast(),
            eps: self.eps,
        };
        Ok((RmsNorm(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

impl Arguments for mxp_layer_norm_args {
    type Operation = LayerNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let params = LayerParams {
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            y: Rows::new(self.y, self.y_stride),
            gamma: self.gamma.cast(),
            beta: self.beta.cast(),
            mean: self.mean.cast(),
            rstd: self.rstd.cast(),
            eps: self.eps,
            grad_x: Rows::NONE,
            grad_gamma: null_mut(),
            grad_beta: null_mut(),
        };
        let dtypes = [DTYPES.parse("x_dtype", self.x_dtype)?, DTYPES.parse("y_dtype", self.y_dtype)?];
        Ok((LayerNorm { dtypes, params, backward: false }, call(stream, self.solver)))
    }
}

impl mxp_layer_norm_backward_args {
    pub(super) fn after(&self, forward: LayerNorm) -> LayerNorm {
        let params = LayerParams {
            y: Rows::new(self.grad_y, self.grad_y_stride),
            grad_x: Rows::new(self.grad_x, self.grad_x_stride),
            grad_gamma: self.grad_gamma.cast(),
            grad_beta: self.grad_beta.cast(),
            ..forward.params
        };
        LayerNorm { params, backward: true, ..forward }
    }
}

impl Arguments for mxp_layer_norm_backward_args {
    type Operation = LayerNorm;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        Ok((self.after(forward.parse(stream)?.0), call(stream, forward.solver)))
    }
}

impl Arguments for mxp_gate_args {
    type Operation = Gate;

    fn defaults() -> Self {
        Self { kind: MXP_GATE_SILU, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let params = GateParams {
            walk: Walk::of(self.rows, self.cols),
            gate: Rows::new(self.gate, self.gate_stride),
            up: Rows::new(self.up, self.up_stride),
            out: Rows::new(self.out, self.out_stride),
            gpt_oss: GATES.parse("kind", self.kind)?,
        };
        Ok((Gate(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

impl Arguments for mxp_gather_args {
    type Operation = Gather;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let (table, out) = (Rows::new(self.table, self.table_stride), Rows::new(self.out, self.out_stride));
        let params = GatherParams {
            walk: Walk::of(self.rows, self.cols),
            table,
            table_rows: self.table_rows,
            indices: self.indices,
            out,
        };
        Ok((Gather(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

impl Arguments for mxp_cast_args {
    type Operation = Cast;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let cast = Cast {
            dtypes: [DTYPES.parse("x_dtype", self.x_dtype)?, DTYPES.parse("y_dtype", self.y_dtype)?],
            walk: Walk::of(self.rows, self.cols),
            x: Rows::new(self.x, self.x_stride),
            y: Rows::new(self.y, self.y_stride),
            scale: (!self.scale.is_null())
                .then(|| scalar("scale", self.scale, self.scalars_in_stream_memory))
                .transpose()?,
        };
        Ok((cast, call(stream, self.solver)))
    }
}

impl Arguments for mxp_rope_args {
    type Operation = Rotary;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let rope = Rope {
            table_dtype: DTYPES.parse("table_dtype", self.table_dtype)?,
            cos: Rows::new(self.cos, self.table_stride),
            sin: Rows::new(self.sin, self.table_stride),
            positions: self.positions,
            table_rows: self.table_rows,
            width: if self.width == 0 { self.head_dim } else { self.width },
            interleaved: self.interleaved != 0,
            high_precision: self.high_precision != 0,
        };
        let heads = [
            Heads::new(self.x, self.x_strides, self.heads),
            Heads::new(self.k, self.k_strides, self.k_heads),
            Heads::NONE,
        ];
        let (dtype, Self { tokens, head_dim, .. }) = (DTYPES.parse("dtype", self.dtype)?, *self);
        Ok((Rotary { dtype, tokens, head_dim, heads, rope: Some(rope), cache: None }, call(stream, self.solver)))
    }
}

impl Arguments for mxp_cache_write_args {
    type Operation = Rotary;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let stored = read("args.cache", self.cache)?;
        reserved(self.reserved).and(reserved(stored.reserved))?;
        let (mut q, mut rope) = (Heads::NONE, None);
        if !self.rope.is_null() {
            let args = read("args.rope", self.rope)?;
            let (given, needed) = (
                [args.dtype.into(), args.tokens, args.head_dim, args.k_heads],
                [self.dtype.into(), self.tokens, stored.head_dim, 0],
            );
            ensure!(
                given == needed,
                InvalidArgument,
                "rope's dtype, tokens, head_dim and k_heads are {given:?}; they must be {needed:?}"
            );
            let (rotation, _) = args.parse(stream)?;
            (q, rope) = (rotation.heads[0], rotation.rope);
        }
        let pages = |base: *mut _, [page, head, slot]: [i64; 3], chunk, scale| Pages {
            base: base as _,
            strides: [page, head, slot, chunk],
            scale,
        };
        let Self { slots, sequences, table_pages, cu_seqlens: starts, lengths, .. } = *self;
        let block_table = Rows::new(self.block_table, self.block_table_stride);
        let cache = Cache {
            dtype: DTYPES.parse("cache.dtype", stored.dtype)?,
            pages: [
                pages(stored.k, stored.k_strides, stored.k_chunk_stride, stored.k_scale),
                pages(stored.v, stored.v_strides, 0, stored.v_scale),
            ],
            placing: Placing {
                pages: stored.pages,
                page_size: stored.page_size,
                slots,
                block_table,
                table_pages,
                sequences,
                starts,
                lengths,
            },
        };
        let heads =
            [q, Heads::new(self.k, self.k_strides, stored.heads), Heads::new(self.v, self.v_strides, stored.heads)];
        let (dtype, tokens, head_dim) = (DTYPES.parse("dtype", self.dtype)?, self.tokens, stored.head_dim);
        Ok((Rotary { dtype, tokens, head_dim, heads, rope, cache: Some(cache) }, call(stream, self.solver)))
    }
}

impl Arguments for mxp_argmax_args {
    type Operation = Top;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let (walk, x) = (Walk::of(self.rows, self.cols), Rows::new(self.x, self.x_stride));
        let params = TopParams {
            walk,
            x,
            k: 1,
            indices: self.indices,
            values: self.values.cast(),
            scoring: Scoring::Raw,
            renormalize: false,
        };
        Ok((Top(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

impl Arguments for mxp_route_args {
    type Operation = Top;

    fn defaults() -> Self {
        Self { scoring: MXP_SCORING_SOFTMAX, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let params = TopParams {
            walk: Walk::of(self.tokens, self.experts),
            x: Rows::new(self.logits, self.logits_stride),
            k: self.k,
            indices: self.choices,
            values: self.weights.cast(),
            scoring: SCORINGS.parse("scoring", self.scoring)?,
            renormalize: self.renormalize != 0,
        };
        Ok((Top(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

impl Arguments for mxp_expert_sort_args {
    type Operation = Sort;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let Self { tokens, experts, k, choices, row_ends, row_pairs, row_tokens, pair_rows, .. } = *self;
        let params = SortParams { choices, pairs: 0, k, experts, row_ends, row_pairs, row_tokens, pair_rows };
        Ok((Sort { tokens, params }, call(stream, self.solver)))
    }
}

impl Arguments for mxp_combine_args {
    type Operation = Combine;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let Self { k, rows: x_rows, pair_rows, weights, .. } = *self;
        let (x, out) = (Rows::new(self.x, self.x_stride), Rows::new(self.out, self.out_stride));
        let params = CombineParams { walk: Walk::of(self.tokens, self.cols), x, x_rows, k, pair_rows, weights, out };
        Ok((Combine(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}
