//! The gated delta rule.
//!
//! The linear-attention layer of hybrid models such as Qwen3-Next and Kimi Linear: a short causal convolution, and then
//! the rule. Both keep each sequence's state in a pool. docs/delta.md has the solvers and the accuracy.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, optional_value, read, reserved, write};
use super::status::mxp_status;
use super::tags::Tags;
use crate::base::Result;
use crate::call::Call;
use crate::call::activation::params::Activation;
use crate::ops::delta::params::{Batch, ConvParams, Decay, DecayActivation, Pool, RuleParams, Strided};
use crate::ops::delta::{Conv, Rule};
use std::ffi::{c_char, c_void};

/// The recurrent states of many sequences, one in each slot. A sequence starts from its slot and leaves its last state
/// there. An empty sequence writes nothing. No two sequences of a call may share a slot.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_state_pool {
    pub struct_size: usize,
    /// Each slot is contiguous. The operation gives its shape and type.
    pub states: *mut c_void,
    pub slots: i64,
    pub slot_stride: i64,
    /// Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of range is padding: its
    /// output is zeros, and it writes no state. NULL gives sequence s slot s.
    pub indices: *const i32,
    /// A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its slot is not read.
    /// NULL means that all have a state.
    pub has_state: *const u8,
    /// For speculative decoding: NULL, or a slot for each token, in the stream's memory, as `[batch, length]` or with
    /// `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot is negative or out of
    /// range, and to no other slot. One of them may be the slot that the sequence starts from.
    pub token_indices: *const i32,
}
growing!(mxp_state_pool, oldest_size = 56);

/// Sets an `mxp_state_pool`'s `struct_size` to `size`, which is `sizeof *pool`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_state_pool_init(pool: *mut mxp_state_pool, size: usize) -> mxp_status {
    guard("mxp_state_pool_init", || write("pool", pool, size, || Ok(Growing::zeroed())))
}

/// # Safety
/// As for [`read`].
unsafe fn pool(pool: *const mxp_state_pool) -> Result<Pool> {
    let given = !pool.is_null();
    let mxp_state_pool { states, slots, slot_stride, indices, has_state, token_indices, .. } =
        if given { read("args.pool", pool)? } else { Growing::zeroed() };
    Ok(Pool { states: states.cast(), slots, slot_stride, indices, has_state, token_indices, given })
}

/// How many log-decays a token has: one of the `MXP_STATE_DECAY_PER_` constants, or 0 for none.
pub type mxp_state_decay = i32;
/// One for each value head, as in Gated DeltaNet.
pub const MXP_STATE_DECAY_PER_HEAD: mxp_state_decay = 1;
/// `key_dim` for each value head, as in Kimi Delta Attention.
pub const MXP_STATE_DECAY_PER_CHANNEL: mxp_state_decay = 2;

static DECAYS: Tags<Decay> = Tags {
    prefix: "MXP_STATE_DECAY_PER_",
    values: &[
        (0, Decay::None),
        (MXP_STATE_DECAY_PER_HEAD, Decay::PerHead),
        (MXP_STATE_DECAY_PER_CHANNEL, Decay::PerChannel),
    ],
};

/// What makes a log-decay of an element x of `g`: one of the `MXP_DECAY_ACTIVATION_` constants, or 0 if x is one.
pub type mxp_decay_activation = i32;
/// `-exp(a_log) * softplus(x + dt_bias)`.
pub const MXP_DECAY_ACTIVATION_SOFTPLUS: mxp_decay_activation = 1;
/// `decay_bound * sigmoid(exp(a_log) * (x + dt_bias))`.
pub const MXP_DECAY_ACTIVATION_SIGMOID: mxp_decay_activation = 2;

static DECAY_ACTIVATIONS: Tags<DecayActivation> = Tags {
    prefix: "MXP_DECAY_ACTIVATION_",
    values: &[
        (0, DecayActivation::Identity),
        (MXP_DECAY_ACTIVATION_SOFTPLUS, DecayActivation::Softplus),
        (MXP_DECAY_ACTIVATION_SIGMOID, DecayActivation::Sigmoid),
    ],
};

/// For `mxp_gated_delta_rule`. Each value head has an f32 state S of `[key_dim, value_dim]`. Token by token,
/// `S = diag(exp(g)) * S`, `delta = beta * (v - S^T * k)`, `S += k * delta^T` and `out = scale * S^T * q`.
///
/// Each `_strides` holds those of the batch, the head and the token; a head's values are adjacent.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gated_delta_rule_args {
    pub struct_size: usize,
    /// Of q, k, v and the output: f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
    pub normalize_qk: i32,
    pub batch: i64,
    /// Each sequence's tokens, or with `cu_seqlens` those of all.
    pub length: i64,
    /// Of q and k. Value head h uses key head `h / (value_heads / key_heads)`.
    pub key_heads: i64,
    /// Of v, g, beta, the output and the state: a multiple of `key_heads`.
    pub value_heads: i64,
    /// The width of q and k, up to 256.
    pub key_dim: i64,
    /// The width of v and the output, up to 1024.
    pub value_dim: i64,
    pub q: *const c_void,
    pub q_strides: [i64; 3],
    pub k: *const c_void,
    pub k_strides: [i64; 3],
    pub v: *const c_void,
    pub v_strides: [i64; 3],
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// In host memory. NULL means `1 / sqrt(key_dim)`.
    pub scale: *const f32,
    /// The log-decays, which are at most 0, or what `decay_activation` makes them of. One below -30 counts as -30.
    pub g: *const c_void,
    pub g_strides: [i64; 3],
    /// f32, f16 or bf16. 0 means `dtype`.
    pub g_dtype: mxp_dtype,
    pub decay: mxp_state_decay,
    pub decay_activation: mxp_decay_activation,
    /// For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
    pub decay_bound: f32,
    /// For the activation: a value for each value head, in the stream's memory. NULL means zeros.
    pub a_log: *const f32,
    /// The same, but with one for each of a token's log-decays.
    pub dt_bias: *const f32,
    /// One for each value head of each token.
    pub beta: *const c_void,
    pub beta_strides: [i64; 3],
    /// f32, f16 or bf16. 0 means `dtype`.
    pub beta_dtype: mxp_dtype,
    /// Non-zero first applies the sigmoid to `beta`.
    pub beta_sigmoid: i32,
    /// Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
    pub no_delta: i32,
    /// Must be 0.
    pub reserved: i32,
    /// A slot is `[value_heads, key_dim, value_dim]` in f32. NULL starts from zeros, and keeps no state.
    pub pool: *const mxp_state_pool,
    /// NULL, or `batch + 1` rising values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
    /// `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
    pub cu_seqlens: *const i32,
    /// With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    pub max_length: i64,
    /// Scratch memory, which `mxp_gated_delta_rule_workspace` sizes. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_gated_delta_rule_args, oldest_size = 360);

/// The gated delta rule, for prefill and for decoding. Neither the output nor the pool may overlap anything.
///
/// # Defaults
/// `decay` is `MXP_STATE_DECAY_PER_HEAD`.
///
/// # Workspace
/// Gives the workspace that best serves this `mxp_gated_delta_rule`, and any with fewer sequences, tokens or heads.
/// With less, a GPU takes the tokens one at a time, which suits only decoding.
impl Arguments for mxp_gated_delta_rule_args {
    type Operation = Rule;

    fn defaults() -> Self {
        Self { decay: MXP_STATE_DECAY_PER_HEAD, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let g_dtype = DTYPES.parse_optional("g_dtype", self.g_dtype)?.unwrap_or(dtype);
        let beta_dtype = DTYPES.parse_optional("beta_dtype", self.beta_dtype)?.unwrap_or(dtype);
        let batch = Batch::new(self.batch, self.length, self.cu_seqlens, self.max_length)?;
        let params = RuleParams {
            batch,
            pool: pool(self.pool)?,
            key_heads: self.key_heads,
            value_heads: self.value_heads,
            key_dim: self.key_dim,
            value_dim: self.value_dim,
            q: Strided::new(self.q, dtype, self.q_strides, &batch),
            k: Strided::new(self.k, dtype, self.k_strides, &batch),
            v: Strided::new(self.v, dtype, self.v_strides, &batch),
            out: Strided::new(self.out, dtype, self.out_strides, &batch),
            g: Strided::new(self.g, g_dtype, self.g_strides, &batch),
            beta: Strided::new(self.beta, beta_dtype, self.beta_strides, &batch),
            a_log: self.a_log,
            dt_bias: self.dt_bias,
            decay: DECAYS.parse("decay", self.decay)?,
            decay_activation: DECAY_ACTIVATIONS.parse("decay_activation", self.decay_activation)?,
            decay_bound: self.decay_bound,
            scale: optional_value("scale", self.scale)?.unwrap_or((self.key_dim.max(1) as f64).sqrt().recip() as f32),
            normalize_qk: self.normalize_qk != 0,
            beta_sigmoid: self.beta_sigmoid != 0,
            has_delta: self.no_delta == 0,
        };
        Ok((Rule(params), call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// For `mxp_causal_conv1d`: `y[t, c] = activation(bias[c] + sum over j of weight[c, j] * x[t - width + 1 + j, c])`.
///
/// Each `_strides` holds those of the batch and the token; a token's channels are adjacent.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_causal_conv1d_args {
    pub struct_size: usize,
    /// Of every buffer and of the state: f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// 0 or `MXP_ACTIVATION_SILU`.
    pub activation: mxp_activation,
    pub batch: i64,
    /// Each sequence's tokens, or with `cu_seqlens` those of all.
    pub length: i64,
    pub channels: i64,
    /// From 1 to 4.
    pub width: i64,
    pub x: *const c_void,
    pub x_strides: [i64; 2],
    /// `[channels, width]`.
    pub weight: *const c_void,
    /// NULL, or `[channels]`.
    pub bias: *const c_void,
    pub y: *mut c_void,
    pub y_strides: [i64; 2],
    /// A slot is `[channels, width - 1]`: the last inputs, oldest first. NULL starts from zeros, and keeps no state.
    pub pool: *const mxp_state_pool,
    /// As for `mxp_gated_delta_rule`.
    pub cu_seqlens: *const i32,
    pub max_length: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_causal_conv1d_args, oldest_size = 144);

/// A short depthwise convolution over each channel's latest tokens, for prefill and for decoding. Neither `y` nor the
/// pool may overlap anything.
impl Arguments for mxp_causal_conv1d_args {
    type Operation = Conv;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let activation = ACTIVATIONS.parse("activation", self.activation)?;
        ensure!(
            matches!(activation, Activation::Identity | Activation::Silu),
            Unsupported,
            "activation is {}; it may be 0 or MXP_ACTIVATION_SILU",
            self.activation
        );
        let batch = Batch::new(self.batch, self.length, self.cu_seqlens, self.max_length)?;
        let strided = |base, [sequence, token]: [i64; 2]| Strided::new(base, dtype, [sequence, 0, token], &batch);
        let params = ConvParams {
            batch,
            pool: pool(self.pool)?,
            channels: self.channels,
            width: self.width,
            x: strided(self.x, self.x_strides),
            y: strided(self.y, self.y_strides),
            weight: self.weight.cast(),
            bias: self.bias.cast(),
            silu: activation == Activation::Silu,
        };
        Ok((Conv(params), call(stream, self.solver)))
    }
}
