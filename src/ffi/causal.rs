//! The general forms of the causal dot product.

use super::boundary::{self, Growing, answer, guard, optional_text, optional_value, read, write};
use super::tags::DTYPES;
use super::types::*;
use crate::base::Result;
use crate::ops::causal::params::{Series, State};
use crate::ops::causal::{DEFAULT_EPS, Gradients, Request, width};
use crate::runtime::memory::Workspace;
use std::ffi::{c_char, c_void};

fn state(matrices: *const c_void, sums: *const c_void) -> State {
    State { matrices: matrices.cast_mut().cast(), sums: sums.cast_mut().cast(), per_segment: false }
}

/// Packed sequences have no batch stride.
fn series(base: *const c_void, [batch, head, token]: [i64; 3], width: i32, starts: *const i32) -> Series {
    Series::new(base, [if starts.is_null() { batch } else { 0 }, head, token], width)
}

unsafe fn forward<'a>(name: &str, args: *const mxp_causal_dot_product_args) -> Result<Request<'a>> {
    let args = read(name, args)?;
    let (keys, values, starts) =
        (width("key_dim", args.key_dim)?, width("value_dim", args.value_dim)?, args.cu_seqlens);
    Ok(Request {
        dtype: DTYPES.parse("dtype", args.dtype)?,
        batch: args.batch,
        heads: args.heads,
        length: args.length,
        max_length: args.max_length,
        q: series(args.q, args.q_strides, keys, starts),
        k: series(args.k, args.k_strides, keys, starts),
        v: series(args.v, args.v_strides, values, starts),
        out: series(args.out, args.out_strides, values, starts),
        state_in: state(args.state_in, args.sums_in),
        state_out: state(args.state_out, args.sums_out),
        starts,
        key_lengths: args.key_lengths,
        normalized: args.normalized != 0,
        eps: optional_value("eps", args.eps)?.unwrap_or(DEFAULT_EPS),
        gradients: None,
        workspace: Workspace::new(args.workspace, args.workspace_bytes),
        solver: optional_text(args.solver),
    })
}

unsafe fn backward<'a>(args: *const mxp_causal_dot_product_backward_args) -> Result<Request<'a>> {
    let args = read("args", args)?;
    let request @ Request { k, v, starts, .. } = forward("args.forward", args.forward)?;
    let gradients = Gradients {
        out: series(args.grad_out, args.grad_out_strides, v.width, starts),
        q: series(args.grad_q, args.grad_q_strides, k.width, starts),
        k: series(args.grad_k, args.grad_k_strides, k.width, starts),
        v: series(args.grad_v, args.grad_v_strides, v.width, starts),
        state_in: state(args.grad_state_in, args.grad_sums_in),
        state_out: state(args.grad_state_out, args.grad_sums_out),
    };
    Ok(Request { gradients: Some(gradients), ..request })
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_args_init(
    args: *mut mxp_causal_dot_product_args,
    size: usize,
) -> mxp_status {
    guard("mxp_causal_dot_product_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product", || forward("args", args)?.run(boundary::stream(stream)))
}

/// Gives the name of the solver that `mxp_causal_dot_product` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_solver(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    let ask = || Ok(forward("args", args)?.solver(boundary::stream(stream))?.as_ptr());
    guard("mxp_causal_dot_product_solver", || answer("name", name, ask))
}

/// Gives the workspace that serves this call and any smaller one best. It lets a few long sequences run in segments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_workspace(
    args: *const mxp_causal_dot_product_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let ask = || forward("args", args)?.workspace_bytes(boundary::stream(stream));
    guard("mxp_causal_dot_product_workspace", || answer("bytes", bytes, ask))
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward_args_init(
    args: *mut mxp_causal_dot_product_backward_args,
    size: usize,
) -> mxp_status {
    guard("mxp_causal_dot_product_backward_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_causal_dot_product_backward", || backward(args)?.run(boundary::stream(stream)))
}

/// Gives the name of the solver that `mxp_causal_dot_product_backward` would run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward_solver(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    let ask = || Ok(backward(args)?.solver(boundary::stream(stream))?.as_ptr());
    guard("mxp_causal_dot_product_backward_solver", || answer("name", name, ask))
}

/// Gives the workspace that serves this call best. The normalized form cannot do without a part of it: 8 bytes for each
/// token of each head, or 16 in f64, and 128 more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_causal_dot_product_backward_workspace(
    args: *const mxp_causal_dot_product_backward_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let ask = || backward(args)?.workspace_bytes(boundary::stream(stream));
    guard("mxp_causal_dot_product_backward_workspace", || answer("bytes", bytes, ask))
}
