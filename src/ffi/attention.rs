//! The general form of softmax attention.

use super::arguments::{self, Arguments, call};
use super::boundary::{guard, optional_value, read, reserved};
use super::tags::{DTYPES, Tags};
use super::types::*;
use crate::base::Result;
use crate::call::Call;
use crate::ops::attention::{AttentionOp, Cache, Dropout, Mode, Sequences, Strided};

static MODES: Tags<Mode> =
    Tags { prefix: "MXP_FP8_MODE_", values: &[(MXP_FP8_MODE_STRICT, Mode::Strict), (MXP_FP8_MODE_FAST, Mode::Fast)] };

/// Puts a cache's keys and values in the place of the request's own.
unsafe fn use_cache(request: &mut AttentionOp, args: &mxp_attention_args) -> Result<()> {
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

impl Arguments for mxp_attention_args {
    type Operation = AttentionOp;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let dtype = DTYPES.parse("dtype", self.dtype)?;
        let bias_dtype = (!self.bias.is_null()).then(|| DTYPES.parse("bias_dtype", self.bias_dtype)).transpose()?;
        let mut request = AttentionOp {
            dtype,
            out_dtype: DTYPES.parse_optional("out_dtype", self.out_dtype)?.unwrap_or(dtype),
            batch: self.batch,
            q_heads: self.q_heads,
            kv_heads: self.kv_heads,
            head_dim: self.head_dim,
            queries: Sequences { length: self.q_length, bound: self.max_q_length, starts: self.cu_seqlens_q },
            keys: Sequences { length: self.kv_length, bound: self.max_kv_length, starts: self.cu_seqlens_kv },
            kv_lengths: self.kv_lengths,
            q: Strided::new(self.q, self.q_strides),
            k: Strided::new(self.k, self.k_strides),
            v: Strided::new(self.v, self.v_strides),
            out: Strided::new(self.out, self.out_strides),
            statistics: [self.log_sum_exp, self.row_max, self.row_inverse_sum],
            cache: None,
            scale: optional_value("scale", self.scale)?,
            causal: self.causal != 0,
            window: [self.window_left, self.window_right],
            softcap: self.softcap,
            bias: bias_dtype.map(|dtype| (dtype, Strided::new(self.bias, self.bias_strides))),
            dropout: Dropout {
                probability: self.dropout,
                key: [self.dropout_seed, self.dropout_offset],
                stored_key: self.dropout_state,
            },
            slopes: self.alibi_slopes,
            sinks: self.sinks,
            mode: MODES.parse_optional("fp8_mode", self.fp8_mode)?,
            scales: [self.descale_q, self.descale_k, self.descale_v, self.descale_s, self.scale_s, self.scale_o],
            amax: [self.amax_s, self.amax_o],
        };
        if self.cache.is_null() {
            ensure!(self.block_table.is_null(), InvalidArgument, "block_table is not NULL; it needs a cache");
        } else {
            use_cache(&mut request, self)?;
        }
        Ok((request, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// Softmax attention, forward. No output may overlap anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention(args: *const mxp_attention_args, stream: mxp_stream) -> mxp_status {
    guard("mxp_attention", || read("args", args)?.run(stream))
}

/// Gives the workspace that serves this call and any smaller one best. It lets long contexts be split across blocks, and
/// holds the copies that Hopper's solvers make of FP8 and paged inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention_workspace(
    args: *const mxp_attention_args,
    stream: mxp_stream,
    bytes: *mut usize,
) -> mxp_status {
    guard("mxp_attention_workspace", || arguments::workspace_bytes(args, stream, bytes))
}
