//! A causal product as it was given.

use super::params::{Form, Series, State};
use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
use std::ptr::{null, null_mut};

pub const DEFAULT_EPS: f64 = 1e-6;
const MAX_DIM: i64 = 1024;

/// The gradient of each of a request's buffers of that name. Any may be NULL.
#[derive(Clone, Copy)]
pub struct Gradients {
    pub out: Series,
    pub q: Series,
    pub k: Series,
    pub v: Series,
    pub state_in: State,
    pub state_out: State,
}

/// With `starts`, the batch strides are 0 and `length` counts all the tokens.
#[derive(Clone, Copy)]
pub struct Causal {
    pub batch: i64,
    pub heads: i64,
    pub length: i64,
    /// A bound on each packed sequence's length, or 0.
    pub max_length: i64,
    pub q: Series,
    pub k: Series,
    pub v: Series,
    pub out: Series,
    pub state_in: State,
    pub state_out: State,
    pub starts: *const i32,
    pub key_lengths: *const i32,
    pub normalized: bool,
    pub eps: f64,
    /// With these, `out` and `state_out` are not used.
    pub gradients: Option<Gradients>,
}

/// Checks the width of a series.
pub fn width(name: &str, dim: i64) -> Result<i32> {
    ensure!(extent::count(name, dim)? <= MAX_DIM, Unsupported, "{name} is {dim}; it may be at most {MAX_DIM}");
    Ok(dim as i32)
}

impl Series {
    pub const NONE: Self =
        Self { base: null_mut(), strides: [0; 3], width: 0, dtype: DType::F32, form: Form::Plain, masked: false };

    pub fn new<T>(base: *const T, dtype: DType, strides: [i64; 3], width: i32) -> Self {
        Self { base: base.cast_mut().cast(), strides, width, dtype, ..Self::NONE }
    }

    /// With the same type and layout.
    pub fn at<T>(self, base: *const T) -> Self {
        Self::new(base, self.dtype, self.strides, self.width)
    }
}

impl State {
    pub const NONE: Self = Self { matrices: null_mut(), sums: null_mut(), per_segment: false };

    pub fn is_wanted(&self) -> bool {
        !(self.matrices.is_null() && self.sums.is_null())
    }
}

/// A series, with what the arguments call it.
pub(super) struct Named {
    pub name: &'static str,
    pub stride_name: &'static str,
    pub series: Series,
    pub written: bool,
}

impl Causal {
    /// The plain forward product of contiguous `[batch, heads, length, dim]` buffers.
    pub fn plain<T>(dtype: DType, [q, k, v, out]: [*const T; 4], sizes: [i64; 5]) -> Result<Self> {
        let [batch, heads, length, key_dim, value_dim] = sizes;
        let contiguous = |name, dim: i64| -> Result<Series> {
            let head_stride = length.saturating_mul(dim);
            Ok(Series::new(q, dtype, [heads.saturating_mul(head_stride), head_stride, dim], width(name, dim)?))
        };
        let keys = contiguous("key_dim", key_dim)?;
        let values = contiguous("value_dim", value_dim)?;
        Ok(Self {
            batch,
            heads,
            length,
            max_length: 0,
            q: keys.at(q),
            k: keys.at(k),
            v: values.at(v),
            out: values.at(out),
            state_in: State::NONE,
            state_out: State::NONE,
            starts: null(),
            key_lengths: null(),
            normalized: false,
            eps: DEFAULT_EPS,
            gradients: None,
        })
    }

    /// Its gradients, from that of the output and to those of q, k and v, all laid out as their buffers are.
    pub fn with_gradients<T>(self, out: *const T, [q, k, v]: [*mut T; 3]) -> Self {
        let state_in = State::NONE;
        let state_out = State::NONE;
        let gradients =
            Gradients { out: self.out.at(out), q: self.q.at(q), k: self.k.at(k), v: self.v.at(v), state_in, state_out };
        Self { gradients: Some(gradients), ..self }
    }

    /// The state that it writes.
    pub(super) fn last_state(&self) -> State {
        self.gradients.map_or(self.state_out, |gradients| gradients.state_in)
    }

    /// The inputs, and those of the other series that are given.
    pub(super) fn series(&self) -> impl Iterator<Item = Named> {
        let read = |name, stride_name, series| Named { name, stride_name, series, written: false };
        let written = |name, stride_name, series| Named { name, stride_name, series, written: true };
        let inputs = [read("q", "q_strides", self.q), read("k", "k_strides", self.k), read("v", "v_strides", self.v)];
        let gradients = self.gradients.iter().flat_map(move |g| {
            [
                read("grad_out", "grad_out_strides", g.out),
                written("grad_q", "grad_q_strides", g.q),
                written("grad_k", "grad_k_strides", g.k),
                written("grad_v", "grad_v_strides", g.v),
            ]
        });
        let others = gradients.chain(self.gradients.is_none().then(|| written("out", "out_strides", self.out)));
        inputs.into_iter().chain(others.filter(|named| !named.series.base.is_null()))
    }

    /// Each state, with the names of its matrices and its sums, and whether it is written.
    pub(super) fn states(&self) -> impl Iterator<Item = ([&'static str; 2], State, bool)> {
        let gradients = self.gradients.iter().flat_map(|g| {
            [
                (["grad_state_in", "grad_sums_in"], g.state_in, true),
                (["grad_state_out", "grad_sums_out"], g.state_out, false),
            ]
        });
        let output = self.gradients.is_none().then_some((["state_out", "sums_out"], self.state_out, true));
        [(["state_in", "sums_in"], self.state_in, false)].into_iter().chain(output).chain(gradients)
    }

    pub(super) fn axes(&self, &Named { stride_name, series, .. }: &Named) -> [Axis; 3] {
        let lengths = [if self.starts.is_null() { self.batch } else { self.batch.min(1) }, self.heads, self.length];
        std::array::from_fn(|i| Axis { stride_name, stride: series.strides[i], length: lengths[i] })
    }
}
