//! Softmax attention.
//!
//! The forward pass, for prefill and decoding: grouped-query heads, packed sequences or a paged cache, masks, biases
//! and FP8. docs/attention.md has the solvers and the accuracy.

use super::arguments::{Arguments, call, call_on};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::kv_cache::{mxp_kv_cache, value_dim};
use super::marshal::{optional_value, read, reserved};
use super::status::mxp_status;
use super::tags::Tags;
use super::typed::{Of, dtype};
use crate::base::{DType, Result};
use crate::call::Call;
use crate::ops::attention::{
    Alibi, AttentionOp, Cache, Dropout, Fp8Scalars, Mode, Sequences, Statistics, Strided, TreeMask, Window,
};
use std::ffi::{c_char, c_void};

/// How FP8 attention treats the probabilities P: one of the `MXP_FP8_MODE_` constants.
pub type mxp_fp8_mode = i32;
/// Two passes over the keys. The normalized probabilities, times `scale_s`, are rounded to the inputs' type.
pub const MXP_FP8_MODE_STRICT: mxp_fp8_mode = 1;
/// One pass. The solver chooses how to scale and round the probabilities.
pub const MXP_FP8_MODE_FAST: mxp_fp8_mode = 2;

static MODES: Tags<Mode> =
    Tags { prefix: "MXP_FP8_MODE_", values: &[(MXP_FP8_MODE_STRICT, Mode::Strict), (MXP_FP8_MODE_FAST, Mode::Fast)] };

/// For `mxp_attention`: `out = softmax(scale * q * k^T + bias, masked) * v`. Query i of a sequence has the position
/// `i + its keys - its queries`, so the last query lines up with the last key. A query that sees no key gives zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_attention_args {
    pub struct_size: usize,
    /// Of q, k and v: f32, f16, bf16, e4m3, e5m2 or e4m3fnuz.
    pub dtype: mxp_dtype,
    /// 0 for the same. FP8 may also give f16 or bf16.
    pub out_dtype: mxp_dtype,
    pub batch: i64,
    /// A multiple of `kv_heads`. Query head h uses head `h / (q_heads / kv_heads)` of k and v.
    pub q_heads: i64,
    pub kv_heads: i64,
    /// Each sequence's tokens, or where they are packed, those of all sequences.
    pub q_length: i64,
    pub kv_length: i64,
    /// At most 2048.
    pub head_dim: i64,
    /// `[batch, heads, length, head_dim]`, with the strides of the batch, the head and the token.
    pub q: *const c_void,
    pub q_strides: [i64; 3],
    pub k: *const c_void,
    pub k_strides: [i64; 3],
    pub v: *const c_void,
    pub v_strides: [i64; 3],
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// NULL, or each query's log-sum-exp in natural units: contiguous `[batch, q_heads, q_length]`, or with packed
    /// queries `[q_heads, q_length]`.
    pub log_sum_exp: *mut f32,
    /// NULL, or in the same layout each query's largest score M, and `1 / sum(exp(score - M))`.
    pub row_max: *mut f32,
    pub row_inverse_sum: *mut f32,

    /// NULL, or `batch + 1` rising values: q and out are packed, their batch strides are not used, and sequence s has
    /// the tokens from `cu_seqlens_q[s]` up to `cu_seqlens_q[s + 1]`.
    pub cu_seqlens_q: *const i32,
    /// NULL, or `batch + 1` rising values that pack k and v in that way.
    pub cu_seqlens_kv: *const i32,
    /// NULL, or how many of its keys each sequence has in use. Required with a cache.
    pub kv_lengths: *const i32,
    /// 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to
    /// it.
    pub max_q_length: i64,
    pub max_kv_length: i64,
    /// NULL, or a paged cache to read instead of k and v. Those, `kv_length` and `cu_seqlens_kv` are then left unset.
    pub cache: *const mxp_kv_cache,
    /// `[batch, table_pages]`, as for `mxp_cache_write`. The keys of a page that the cache lacks are masked.
    pub block_table: *const i32,
    pub block_table_stride: i64,
    pub table_pages: i64,

    /// In host memory. NULL means `1 / sqrt(head_dim)`.
    pub scale: *const f32,
    /// If not 0, a query sees no key after its position.
    pub causal: i32,
    /// If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    pub softcap: f32,
    /// If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
    pub window_left: i64,
    pub window_right: i64,
    /// NULL, or `[batch, q_heads, queries, keys]` with these strides, where the last two are the most that a sequence
    /// can have.
    pub bias: *const c_void,
    pub bias_strides: [i64; 4],
    /// f32, f16 or bf16 to add to the scores, or bool for a mask in which 0 hides a key.
    pub bias_dtype: mxp_dtype,
    /// The probability, below 1, that a key is dropped for a query.
    pub dropout: f32,
    pub dropout_seed: u64,
    pub dropout_offset: u64,
    /// NULL, or a seed and an offset in the stream's memory, to use instead of those.
    pub dropout_state: *const u64,
    /// NULL, or for each query head a slope: a score gains `slope * (key's position - query's position)`.
    pub alibi_slopes: *const f32,
    /// NULL, or for each query head a score that joins the softmax and has no value.
    pub sinks: *const f32,

    /// Required for FP8. This and the next eight pointers are for FP8 alone.
    pub fp8_mode: mxp_fp8_mode,
    /// Must be 0.
    pub reserved: i32,
    /// In the stream's memory: one value each, unless the first three are given strides. NULL means 1.
    pub descale_q: *const f32,
    pub descale_k: *const f32,
    pub descale_v: *const f32,
    pub descale_s: *const f32,
    pub scale_s: *const f32,
    pub scale_o: *const f32,
    /// NULL, or set to the largest probability, before dropout and `scale_s`, and the largest magnitude of the output,
    /// before `scale_o`.
    pub amax_s: *mut f32,
    pub amax_o: *mut f32,

    /// Scratch memory, which `mxp_attention_workspace` sizes. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,

    /// The size of a head of v and of out, at most 2048, or 0 for `head_dim`. Where the values are the first elements
    /// of the keys, give v the pointer and the strides of k.
    pub value_dim: i64,
    /// NULL, or `tree_words` words for each query: contiguous `[batch, q_length, tree_words]`, or with packed queries
    /// `[q_length, tree_words]`. With P = keys - queries, a query sees the keys below P, and key `P + j` if bit `j % 32`
    /// of its word `j / 32` is set. That replaces `causal` and `window_right`, and the position of query i and of key
    /// `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits past a sequence's queries are ignored, and so is the
    /// mask of a sequence of more than `32 * tree_words` queries.
    pub tree_mask: *const u32,
    pub tree_words: i64,
    /// The strides of the sequence and the KV head in `descale_q`, `descale_k` and `descale_v`. 0 broadcasts.
    pub descale_q_strides: [i64; 2],
    pub descale_k_strides: [i64; 2],
    pub descale_v_strides: [i64; 2],
    /// If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
    /// and none if p is negative. The other masks still apply.
    pub attention_chunk: i64,
    /// The stride of the sequence in `alibi_slopes`. 0 broadcasts.
    pub alibi_batch_stride: i64,
    /// If not 0, a score gains `-slope * |key's position - query's position|` instead.
    pub alibi_symmetric: i32,
    /// If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
    /// or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
    /// can be no dropout.
    pub batch_invariant: i32,
}
growing!(mxp_attention_args, oldest_size = 504);

/// Puts a cache's keys and values in the place of the request's own.
///
/// # Safety
/// `args.cache` is as [`read`] needs it.
unsafe fn use_cache(request: &mut AttentionOp, args: &mxp_attention_args) -> Result<()> {
    let cache = read("args.cache", args.cache)?;
    reserved(cache.reserved)?;
    ensure!(
        args.k.is_null() && args.v.is_null() && args.cu_seqlens_kv.is_null() && args.kv_length == 0,
        InvalidArgument,
        "k, v, kv_length or cu_seqlens_kv is set; with a cache they must not be"
    );
    let given = [cache.heads, cache.head_dim];
    let needed = [args.kv_heads, args.head_dim];
    ensure!(given == needed, InvalidArgument, "cache's heads and head_dim are {given:?}; they must be {needed:?}");
    let (given, needed) = (value_dim(cache.value_dim, cache.head_dim), request.value_dim);
    ensure!(given == needed, InvalidArgument, "cache's value_dim is {given}; it must be {needed}");
    request.k = Strided::new(cache.k, cache.k_strides);
    request.v = Strided::new(cache.v, cache.v_strides);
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

/// Softmax attention, forward. No output may overlap anything.
///
/// # Workspace
/// Gives the workspace that serves this `mxp_attention` and any smaller one best. It holds the schedule of a ragged
/// batch, lets long contexts be split across blocks (split-KV), and holds the copies that Hopper's solvers make of some
/// FP8 and unaligned inputs. A cache is never copied.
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
            value_dim: value_dim(self.value_dim, self.head_dim),
            queries: Sequences { length: self.q_length, bound: self.max_q_length, starts: self.cu_seqlens_q },
            keys: Sequences { length: self.kv_length, bound: self.max_kv_length, starts: self.cu_seqlens_kv },
            kv_lengths: self.kv_lengths,
            q: Strided::new(self.q, self.q_strides),
            k: Strided::new(self.k, self.k_strides),
            v: Strided::new(self.v, self.v_strides),
            out: Strided::new(self.out, self.out_strides),
            statistics: Statistics {
                log_sum_exp: self.log_sum_exp,
                row_max: self.row_max,
                row_inverse_sum: self.row_inverse_sum,
            },
            cache: None,
            scale: optional_value("scale", self.scale)?,
            causal: self.causal != 0,
            window: Window { left: self.window_left, right: self.window_right },
            chunk: self.attention_chunk,
            tree: TreeMask { bits: self.tree_mask, words: self.tree_words },
            softcap: self.softcap,
            bias: bias_dtype.map(|dtype| (dtype, Strided::new(self.bias, self.bias_strides))),
            dropout: Dropout {
                probability: self.dropout,
                key: [self.dropout_seed, self.dropout_offset],
                stored_key: self.dropout_state,
            },
            alibi: Alibi {
                slopes: self.alibi_slopes,
                batch_stride: self.alibi_batch_stride,
                symmetric: self.alibi_symmetric != 0,
            },
            sinks: self.sinks,
            mode: MODES.parse_optional("fp8_mode", self.fp8_mode)?,
            fp8: Fp8Scalars {
                descale_q: self.descale_q,
                descale_k: self.descale_k,
                descale_v: self.descale_v,
                descale_s: self.descale_s,
                scale_s: self.scale_s,
                scale_o: self.scale_o,
                amax_s: self.amax_s,
                amax_o: self.amax_o,
            },
            descale_strides: [self.descale_q_strides, self.descale_k_strides, self.descale_v_strides],
            batch_invariant: self.batch_invariant != 0,
        };
        if self.cache.is_null() {
            ensure!(self.block_table.is_null(), InvalidArgument, "block_table is not NULL; it needs a cache");
        } else {
            use_cache(&mut request, self)?;
        }
        Ok((request, call(stream, self.solver).with_workspace(self.workspace, self.workspace_bytes)))
    }
}

/// Softmax attention on contiguous {T} `[batch, heads, length, head_dim]` buffers. `workspace` may be NULL.
///
/// # Exports
/// `mxp_attention_{T}` for T = f32 f16 bf16
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn attention<const T: mxp_dtype>(
    q: *const Of<T>,
    k: *const Of<T>,
    v: *const Of<T>,
    out: *mut Of<T>,
    batch: i64,
    q_heads: i64,
    kv_heads: i64,
    q_length: i64,
    kv_length: i64,
    head_dim: i64,
    scale: f32,
    causal: i32,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> Result<()> {
    let sizes = [batch, q_heads, kv_heads, q_length, kv_length, head_dim];
    let attention = AttentionOp {
        scale: Some(scale),
        causal: causal != 0,
        ..AttentionOp::plain(dtype::<T>(), [q, k, v, out], sizes)
    };
    call_on(stream).with_workspace(workspace, workspace_bytes).run(&attention)
}

/// Softmax attention on contiguous e4m3 `[batch, heads, length, head_dim]` buffers, in strict mode if `strict` is not 0
/// and otherwise in fast mode. `scales` is `{descale_q, descale_k, descale_v, descale_s, scale_s, scale_o}`, or NULL
/// for ones, and `amax` is `{amax_s, amax_o}` or NULL. Both are in the stream's memory. Hopper's kernels may need the
/// workspace that `mxp_attention_workspace` states.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_attention_e4m3(
    q: *const c_void,
    k: *const c_void,
    v: *const c_void,
    out: *mut c_void,
    scales: *const f32,
    amax: *mut f32,
    batch: i64,
    q_heads: i64,
    kv_heads: i64,
    q_length: i64,
    kv_length: i64,
    head_dim: i64,
    scale: f32,
    causal: i32,
    strict: i32,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_attention_e4m3", || {
        let sizes = [batch, q_heads, kv_heads, q_length, kv_length, head_dim];
        let attention = AttentionOp {
            scale: Some(scale),
            causal: causal != 0,
            mode: Some(if strict != 0 { Mode::Strict } else { Mode::Fast }),
            fp8: Fp8Scalars::from_arrays(scales, amax),
            ..AttentionOp::plain(DType::E4M3, [q, k, v, out], sizes)
        };
        call_on(stream).with_workspace(workspace, workspace_bytes).run(&attention)
    })
}
