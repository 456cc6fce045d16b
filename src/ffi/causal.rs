//! The general forms of the causal dot product. `typed/decoder.rs.in` has their initializers and solver queries.

use super::arguments::{self, Arguments, call};
use super::boundary::{guard, optional_value, read};
use super::tags::DTYPES;
use super::types::*;
use crate::base::Result;
use crate::call::Call;
use crate::ops::causal::params::{Series, State};
use crate::ops::causal::{Causal, DEFAULT_EPS, Gradients, width};
use std::ffi::c_void;

fn state(matrices: *const c_void, sums: *const c_void) -> State {
    State { matrices: matrices.cast_mut().cast(), sums: sums.cast_mut().cast(), per_segment: false }
}

/// Packed sequences have no batch stride.
fn series(base: *const c_void, [batch, head, token]: [i64; 3], width: i32, starts: *const i32) -> Series {
    Series::new(base, [if starts.is_null() { batch } else { 0 }, head, token], width)
}

impl Arguments for mxp_causal_dot_product_args {
    type Operation = Causal;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let (keys, values, starts) =
            (width("key_dim", self.key_dim)?, width("value_dim", self.value_dim)?, self.cu_seqlens);
        let causal = Causal {
            dtype: DTYPES.parse("dtype", self.dtype)?,
            batch: self.batch,
            heads: self.heads,
            length: self.length,
            max_length: self.max_length,
            q: series(self.q, self.q_strides, keys, starts),
            k: series(self.k, self.k_strides, keys, starts),
            v: series(self.v, self.v_strides, values, starts),
            out: series(self.out, self.out_strides, values, starts),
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

impl Arguments for mxp_causal_dot_product_backward_args {
    type Operation = Causal;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        let (causal @ Causal { k, v, starts, .. }, _) = forward.parse(stream)?;
        let gradients = Gradients {
            out: series(self.grad_out, self.grad_out_strides, v.width, starts),
            q: series(self.grad_q, self.grad_q_strides, k.width, starts),
            k: series(self.grad_k, self.grad_k_strides, k.width, starts),
            v: series(self.grad_v, self.grad_v_strides, v.width, starts),
            state_in: state(self.grad_state_in, self.grad_sums_in),
            state_out: state(self.grad_state_out, self.grad_sums_out),
        };
        Ok((
            Causal { gradients: Some(gradients), ..causal },
            call(stream, forward.solver).with_workspace(forward.workspace, forward.workspace_bytes),
        ))
    }
}

/// Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product", || read("args", args)?.run(stream))
}

/// Gives the workspace that serves this call and any smaller one best. It lets a few long sequences run in segments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_workspace(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_causal_dot_product_workspace", || arguments::workspace_bytes(args, stream, bytes))
}

/// The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product_backward", || read("args", args)?.run(stream))
}

/// Gives the workspace that serves this call best. The normalized form cannot do without a part of it: 8 bytes for each
/// token of each head, or 16 in f64, and 128 more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward_workspace(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_causal_dot_product_backward_workspace", || arguments::workspace_bytes(args, stream, bytes))
}
