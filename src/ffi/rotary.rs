//! Rotary position embedding.
//!
//! RoPE of queries and keys, in place, from cos and sin that the caller computes, optionally after a QK-norm.
//! `mxp_cache_write` can apply both on the way to the cache instead.

use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::Growing;
use super::typed::Of;
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::Rows;
use crate::ops::rotary::params::Heads;
use crate::ops::rotary::{QkNorm, Rope, Rotary};
use std::ffi::{c_char, c_void};

/// For `mxp_rope`: turns each pair (a, b) of a head into `(a * cos - b * sin, b * cos + a * sin)`, in place.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rope_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Of cos and sin: x's, or f32.
    pub table_dtype: mxp_dtype,
    /// Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    pub interleaved: i32,
    /// Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
    /// transformers does.
    pub high_precision: i32,
    pub tokens: i64,
    pub head_dim: i64,
    /// How many of a head's elements are rotated, from `offset` on, or 0 for all of those.
    pub width: i64,
    /// `[tokens, heads, head_dim]`, with the strides of the token and the head.
    pub x: *mut c_void,
    pub x_strides: [i64; 2],
    pub heads: i64,
    /// A second such tensor, if `k_heads` is not 0.
    pub k: *mut c_void,
    pub k_strides: [i64; 2],
    pub k_heads: i64,
    /// Rows of `width / 2` values: one for each token, or with `positions` `table_rows` of them.
    pub cos: *const c_void,
    pub sin: *const c_void,
    pub table_stride: i64,
    pub table_rows: i64,
    /// NULL, or each token's row. Nothing is written for a token whose row the tables lack.
    pub positions: *const i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// The first element of a head that is rotated.
    pub offset: i64,
    /// NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it, and rounded.
    pub x_norm_weight: *const c_void,
    /// NULL, or the same for the heads of k, or for the keys of a cache write.
    pub k_norm_weight: *const c_void,
    /// How many of a head's first elements are normalized, or 0 for all. It is the weights' length.
    pub norm_width: i64,
    /// Of the weights: f32, or 0 for x's.
    pub norm_dtype: mxp_dtype,
    /// Added to the mean of the squares.
    pub norm_eps: f32,
    /// Added in f32 to the weights: 1 for Gemma's `1 + weight`.
    pub norm_weight_offset: f32,
    /// Non-zero negates sin. On a gradient, that is the rotation's backward pass.
    pub inverse: i32,
}
growing!(mxp_rope_args, oldest_size = 160);

/// Applies rotary position embedding to every head of one or two tensors, in place. They may not overlap each other or
/// the tables.
impl Arguments for mxp_rope_args {
    type Operation = Rotary;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let norm = QkNorm {
            weights: [self.x_norm_weight.cast(), self.k_norm_weight.cast()],
            dtype: DTYPES.parse_optional("norm_dtype", self.norm_dtype)?.unwrap_or(dtype),
            width: if self.norm_width == 0 { self.head_dim } else { self.norm_width },
            eps: self.norm_eps,
            weight_offset: self.norm_weight_offset,
        };
        let rope = Rope {
            table_dtype: DTYPES.parse("table_dtype", self.table_dtype)?,
            cos: Rows::new(self.cos, self.table_stride),
            sin: Rows::new(self.sin, self.table_stride),
            positions: self.positions,
            table_rows: self.table_rows,
            offset: self.offset,
            width: if self.width == 0 { self.head_dim.saturating_sub(self.offset) } else { self.width },
            interleaved: self.interleaved != 0,
            high_precision: self.high_precision != 0,
            inverse: self.inverse != 0,
            norm: norm.weights.iter().any(|weight| !weight.is_null()).then_some(norm),
        };
        let q = Heads::new(self.x, self.x_strides, self.heads);
        let k = Heads::new(self.k, self.k_strides, self.k_heads);
        let Self { tokens, head_dim, .. } = *self;
        Ok((
            Rotary { dtype, tokens, head_dim, value_dim: 0, q, k, v: Heads::NONE, rope: Some(rope), cache: None },
            call(stream, self.solver),
        ))
    }
}

/// RoPE in place on contiguous {T} `x[tokens, heads, head_dim]`, with half-split pairs. `cos` and `sin` are {T}
/// `[tokens, head_dim / 2]`.
///
/// # Exports
/// `mxp_rope_{T}` for T in rope
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn rope<const T: mxp_dtype>(
    x: *mut Of<T>,
    cos: *const Of<T>,
    sin: *const Of<T>,
    tokens: i64,
    heads: i64,
    head_dim: i64,
    high_precision: i32,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_rope_args {
        dtype: T,
        table_dtype: T,
        high_precision,
        tokens,
        head_dim,
        x,
        x_strides: [heads.saturating_mul(head_dim), head_dim],
        heads,
        cos,
        sin,
        table_stride: head_dim / 2,
        ..Growing::zeroed()
    };
    args.run(stream)
}
