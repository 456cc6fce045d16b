//! The general form of softmax attention. `types.rs` has `mxp_attention_args`.

use super::boundary::{self, Growing, answer, guard, optional_text, optional_value, read, reserved, write};
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::Result;
use crate::ops::attention::{Cache, Dropout, Mode, Request, Sequences, Strided};
use crate::runtime::memory::Workspace;
use std::ffi::c_char;

static MODES: Tags<Mode> =
    Tags { prefix: "MXP_FP8_MODE_", values: &[(MXP_FP8_MODE_STRICT, Mode::Strict), (MXP_FP8_MODE_FAST, Mode::Fast)] };

/// Puts a cache's keys and values in the place of the request's own.
unsafe fn use_cache(request: &mut Request, args: &mxp_attention_args) -> Result<()> {
    let cache = read("args.cache", args.cache)?;
    reserved(cache.reserved)?;
    ensure!(
        args.k.is_null() && args.v.is_null() && args.cu_seqlens_kv.is_null() && args.kv_length == 0,
        InvalidArgument,
        "k, v, kv_length or cu_seqlens_kv is set; with a cache they must not be"
    );
    let (given, needed) = ([cache.heads, cache.head_dim], [args.kv_heads, args.head_dim]);
    ensure!(given == needed, InvalidArgument, "cache's heads and head_dim are {given:?}; they must be {needed:?}");
    (request.k, request.v) = (Strided::new(cache.k, cache.k_strides), Strided::new(cache.v, cache.v_strides));
    request.cache = Some(Cache {
        dtype: DTYPES.parse("cache.dtype", cache.dtype)?,
        pages: cache.pages,
        page_size: cache.page_size,
        k_chunk_stride: cache.k_chunk_stride,
        scales: [cache.k_scale, cache.v_scale],
        table: args.block_table,
        table_stride: args.block_table_stride,
        table_pages: args.table_pages,
    });
    Ok(())
}

unsafe fn request<'a>(args: *const mxp_attention_args) -> Result<Request<'a>> {
    let args = read("args", args)?;
    reserved(args.reserved)?;
    let dtype = DTYPES.parse("dtype", args.dtype)?;
    let bias_dtype = (!args.bias.is_null()).then(|| DTYPES.parse("bias_dtype", args.bias_dtype)).transpose()?;
    let mut request = Request {
        dtype,
        out_dtype: DTYPES.parse_optional("out_dtype", args.out_dtype)?.unwrap_or(dtype),
        batch: args.batch,
        q_heads: args.q_heads,
        kv_heads: args.kv_heads,
        head_dim: args.head_dim,
        queries: Sequences { length: args.q_length, bound: args.max_q_length, starts: args.cu_seqlens_q },
        keys: Sequences { length: args.kv_length, bound: args.max_kv_length, starts: args.cu_seqlens_kv },
        kv_lengths: args.kv_lengths,
        q: Strided::new(args.q, args.q_strides),
        k: Strided::new(args.k, args.k_strides),
        v: Strided::new(args.v, args.v_strides),
        out: Strided::new(args.out, args.out_strides),
        statistics: [args.log_sum_exp, args.row_max, args.row_inverse_sum],
        cache: None,
        scale: optional_value("scale", args.scale)?,
        causal: args.causal != 0,
        window: [args.window_left, args.window_right],
        softcap: args.softcap,
        bias: bias_dtype.map(|dtype| (dtype, Strided::new(args.bias, args.bias_strides))),
        dropout: Dropout {
            probability: args.dropout,
            key: [args.dropout_seed, args.dropout_offset],
            stored_key: args.dropout_state,
        },
        slopes: args.alibi_slopes,
        sinks: args.sinks,
        mode: MODES.parse_optional("fp8_mode", args.fp8_mode)?,
        scales: [args.descale_q, args.descale_k, args.descale_v, args.descale_s, args.scale_s, args.scale_o],
        amax: [args.amax_s, args.amax_o],
        workspace: Workspace::new(args.workspace, args.workspace_bytes),
        solver: optional_text(args.solver),
    };
    if args.cache.is_null() {
        ensure!(args.block_table.is_null(), InvalidArgument, "block_table is not NULL; it needs a cache");
    } else {
        use_cache(&mut request, &args)?;
    }
    Ok(request)
}

/// Fills in the defaults. `size` is `sizeof *args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention_args_init(args: *mut mxp_attention_args, size: usize) -> mxp_status {
    guard("mxp_attention_args_init", || write("args", args, size, || Ok(Growing::zeroed())))
}

/// Softmax attention, forward. No output may overlap anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention(args: *const mxp_attention_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_attention", || request(args)?.run(boundary::stream(stream)))
}

/// Gives the name of the solver that `mxp_attention` would run. Data pointers may be NULL, which counts as aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention_solver(
    args: *const mxp_attention_args,
    stream: mxp_stream,
    name: *mut *const c_char,
) -> mxp_status {
    let ask = || Ok(request(args)?.solver(boundary::stream(stream))?.as_ptr());
    guard("mxp_attention_solver", || answer("name", name, ask))
}

/// Gives the workspace that serves this call and any smaller one best. It lets long contexts be split across blocks, and
/// holds the copies that Hopper's solvers make of FP8 and paged inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention_workspace(
    args: *const mxp_attention_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    let ask = || request(args)?.workspace_bytes(boundary::stream(stream));
    guard("mxp_attention_workspace", || answer("bytes", bytes, ask))
}
