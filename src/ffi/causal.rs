//! The general forms of the causal dot product. `typed/decoder.rs.in` has their initializers and solver queries.

use super::boundary::{self, Growing, answer, guard, optional_text, optional_value, read};
use super::tags::DTYPES;
use super::types::*;
use crate::base::Result;
use crate::ops::causal::params::{Series, State};
use crate::ops::causal::{DEFAULT_EPS, Gradients, Request, width};
use crate::runtime::memory::Workspace;
use std::ffi::c_void;

fn state(matrices: *const c_void, sums: *const c_void) -> State {
    State { matrices: matrices.cast_mut().cast(), sums: sums.cast_mut().cast(), per_segment: false }
}

/// Packed sequences have no batch stride.
fn series(base: *const c_void, [batch, head, token]: [i64; 3], width: i32, starts: *const i32) -> Series {
    Series::new(base, [if starts.is_null() { batch } else { 0 }, head, token], width)
}

impl mxp_causal_dot_product_args {
    pub(super) fn defaults() -> Self {
        Self::zeroed()
    }

    pub(super) unsafe fn request<'a>(self) -> Result<Request<'a>> {
        let (keys, values, starts) =
            (width("key_dim", self.key_dim)?, width("value_dim", self.value_dim)?, self.cu_seqlens);
        Ok(Request {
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
            workspace: Workspace::new(self.workspace, self.workspace_bytes),
            solver: optional_text(self.solver),
        })
    }
}

impl mxp_causal_dot_product_backward_args {
    pub(super) fn defaults() -> Self {
        Self::zeroed()
    }

    pub(super) unsafe fn request<'a>(self) -> Result<Request<'a>> {
        let request @ Request { k, v, starts, .. } = read("args.forward", self.forward)?.request()?;
        let gradients = Gradients {
            out: series(self.grad_out, self.grad_out_strides, v.width, starts),
            q: series(self.grad_q, self.grad_q_strides, k.width, starts),
            k: series(self.grad_k, self.grad_k_strides, k.width, starts),
            v: series(self.grad_v, self.grad_v_strides, v.width, starts),
            state_in: state(self.grad_state_in, self.grad_sums_in),
            state_out: state(self.grad_state_out, self.grad_sums_out),
        };
        Ok(Request { gradients: Some(gradients), ..request })
    }
}

/// Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product", || read("args", args)?.request()?.run(boundary::stream(stream)))
}

/// Gives the workspace that serves this call and any smaller one best. It lets a few long sequences run in segments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_workspace(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let ask = || read("args", args)?.request()?.workspace_bytes(boundary::stream(stream));
    guard("mxp_causal_dot_product_workspace", || answer("bytes", bytes, ask))
}

/// The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product_backward", || read("args", args)?.request()?.run(boundary::stream(stream)))
}

/// Gives the workspace that serves this call best. The normalized form cannot do without a part of it: 8 bytes for each
/// token of each head, or 16 in f64, and 128 more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward_workspace(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let ask = || read("args", args)?.request()?.workspace_bytes(boundary::stream(stream));
    guard("mxp_causal_dot_product_backward_workspace", || answer("bytes", bytes, ask))
}
