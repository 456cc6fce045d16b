//! Causal linear attention.
//!
//! The causal dot product of linear transformers, forward and backward, with a recurrent state that carries a sequence
//! from one call to the next. docs/causal.md has the solvers and the accuracy.

use super::arguments::{Arguments, call, call_on};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{optional_value, read, reserved};
use super::typed::{Of, dtype};
use crate::base::{DType, Result};
use crate::call::Call;
use crate::ops::causal::params::{Series, State};
use crate::ops::causal::{Causal, DEFAULT_EPS, Gradients, width};
use std::ffi::{c_char, c_void};
use std::ptr::null;

/// For `mxp_causal_dot_product`: token by token, `state += k * v^T` and then `out = state^T * q`, with no scaling.
///
/// Each `_strides` holds those of the batch, the head and the token; a token's values are adjacent. The state and the
/// sums are contiguous, in f32, or in f64 for f64.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_causal_dot_product_args {
    pub struct_size: usize,
    /// f32, f16, bf16 or f64.
    pub dtype: mxp_dtype,
    /// Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
    pub normalized: i32,
    pub batch: i64,
    pub heads: i64,
    /// Each sequence's tokens, or with `cu_seqlens` those of all.
    pub length: i64,
    /// The width of q and k, up to 1024.
    pub key_dim: i64,
    /// The width of v and the output, up to 1024.
    pub value_dim: i64,
    pub q: *const c_void,
    pub q_strides: [i64; 3],
    pub k: *const c_void,
    pub k_strides: [i64; 3],
    pub v: *const c_void,
    pub v_strides: [i64; 3],
    /// May be NULL if only the state is wanted.
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
    pub state_in: *const c_void,
    /// NULL, or the state after the last token. It may be `state_in`.
    pub state_out: *mut c_void,
    /// Likewise for the normalized form's `[batch, heads, key_dim]` sums.
    pub sums_in: *const c_void,
    pub sums_out: *mut c_void,
    /// NULL, or `batch + 1` values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
    /// `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
    pub cu_seqlens: *const i32,
    /// With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    pub max_length: i64,
    /// NULL, or a value for each sequence in the stream's memory. Its keys and values from there on count as zeros.
    pub key_lengths: *const i32,
    /// In host memory. NULL means 1e-6.
    pub eps: *const f64,
    /// Scratch memory, which `mxp_causal_dot_product_workspace` sizes. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// Of the output and its gradient. 0 means `dtype`; with f16 or bf16 it may also be f32.
    pub out_dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
}
growing!(mxp_causal_dot_product_args, oldest_size = 272);

fn state(matrices: *const c_void, sums: *const c_void) -> State {
    State { matrices: matrices.cast_mut().cast(), sums: sums.cast_mut().cast(), per_segment: false }
}

/// Packed sequences have no batch stride.
fn series(base: *const c_void, dtype: DType, [batch, head, token]: [i64; 3], width: i32, starts: *const i32) -> Series {
    Series::new(base, dtype, [if starts.is_null() { batch } else { 0 }, head, token], width)
}

/// Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
///
/// # Workspace
/// Gives the workspace that serves this `mxp_causal_dot_product` and any smaller one best. It lets a few long sequences
/// run in segments.
impl Arguments for mxp_causal_dot_product_args {
    type Operation = Causal;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let keys = width("key_dim", self.key_dim)?;
        let values = width("value_dim", self.value_dim)?;
        let starts = self.cu_seqlens;
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let out_dtype = DTYPES.parse_optional("out_dtype", self.out_dtype)?.unwrap_or(dtype);
        let causal = Causal {
            batch: self.batch,
            heads: self.heads,
            length: self.length,
            max_length: self.max_length,
            q: series(self.q, dtype, self.q_strides, keys, starts),
            k: series(self.k, dtype, self.k_strides, keys, starts),
            v: series(self.v, dtype, self.v_strides, values, starts),
            out: series(self.out, out_dtype, self.out_strides, values, starts),
            state_in: state(self.state_in, self.sums_in),
            state_out: state(self.state_out, self.sums_out),
            starts,
            key_lengths: self.key_lengths,
            normalized: self.normalized != 0,
            eps: optional_value("eps", self.eps)?.unwrap_or(DEFAULT_EPS),
            gradients: None,
        };
        Ok((causal, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous {T} `[batch, heads, length, dim]` buffers.
/// `workspace` may be NULL.
///
/// # Exports
/// `mxp_causal_dot_product_{T}` for T = f32 f16 bf16 f64
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn causal_dot_product<const T: mxp_dtype>(
    q: *const Of<T>,
    k: *const Of<T>,
    v: *const Of<T>,
    out: *mut Of<T>,
    batch: i64,
    heads: i64,
    length: i64,
    key_dim: i64,
    value_dim: i64,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let causal = Causal::plain(dtype::<T>(), [q, k, v, out], [batch, heads, length, key_dim, value_dim])?;
    call_on(stream).with_workspace(workspace, workspace_bytes).run(&causal)
}

/// For `mxp_causal_dot_product_backward`. Each gradient has the shape of its buffer, and by default its
/// type. One that is read may be NULL for zeros, and one that is written may be NULL if it is not wanted.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_causal_dot_product_backward_args {
    pub struct_size: usize,
    /// The inputs, the workspace and the solver. Its outputs are not used.
    pub forward: *const mxp_causal_dot_product_args,
    pub grad_out: *const c_void,
    pub grad_out_strides: [i64; 3],
    pub grad_state_out: *const c_void,
    pub grad_sums_out: *const c_void,
    pub grad_q: *mut c_void,
    pub grad_q_strides: [i64; 3],
    pub grad_k: *mut c_void,
    pub grad_k_strides: [i64; 3],
    pub grad_v: *mut c_void,
    pub grad_v_strides: [i64; 3],
    pub grad_state_in: *mut c_void,
    pub grad_sums_in: *mut c_void,
    /// Of the gradients of q, k and v. 0 means their type; with f16 or bf16 it may also be f32.
    pub grad_dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
}
growing!(mxp_causal_dot_product_backward_args, oldest_size = 176);

/// The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
///
/// # Workspace
/// Gives the workspace that serves `mxp_causal_dot_product_backward` best. The normalized form cannot do without a part
/// of it: 8 bytes for each token of each head, or 16 in f64, and 128 more.
impl Arguments for mxp_causal_dot_product_backward_args {
    type Operation = Causal;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        let (causal @ Causal { k, v, out, starts, .. }, _) = forward.parse(stream)?;
        reserved(self.reserved)?;
        let dtype = DTYPES.parse_optional("grad_dtype", self.grad_dtype)?.unwrap_or(k.dtype);
        let gradients = Gradients {
            out: series(self.grad_out, out.dtype, self.grad_out_strides, v.width, starts),
            q: series(self.grad_q, dtype, self.grad_q_strides, k.width, starts),
            k: series(self.grad_k, dtype, self.grad_k_strides, k.width, starts),
            v: series(self.grad_v, dtype, self.grad_v_strides, v.width, starts),
            state_in: state(self.grad_state_in, self.grad_sums_in),
            state_out: state(self.grad_state_out, self.grad_sums_out),
        };
        Ok((
            Causal { gradients: Some(gradients), ..causal },
            call(stream, forward.solver).with_workspace(forward.workspace, forward.workspace_bytes),
        ))
    }
}

/// The gradients of `mxp_causal_dot_product_{T}`, on contiguous {T} buffers. Any gradient may be NULL, as may
/// `workspace`.
///
/// # Exports
/// `mxp_causal_dot_product_backward_{T}` for T = f32 f16 bf16 f64
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn causal_dot_product_backward<const T: mxp_dtype>(
    q: *const Of<T>,
    k: *const Of<T>,
    v: *const Of<T>,
    grad_out: *const Of<T>,
    grad_q: *mut Of<T>,
    grad_k: *mut Of<T>,
    grad_v: *mut Of<T>,
    batch: i64,
    heads: i64,
    length: i64,
    key_dim: i64,
    value_dim: i64,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let forward = Causal::plain(dtype::<T>(), [q, k, v, null()], [batch, heads, length, key_dim, value_dim])?;
    let backward = forward.with_gradients(grad_out, [grad_q, grad_k, grad_v]);
    call_on(stream).with_workspace(workspace, workspace_bytes).run(&backward)
}
