//! An attention call as it was given, and its checks.

use super::problem::{Access, Mode, Problem, Tokens};
use crate::base::extent::{self, Axis, check_counts};
use crate::base::{DType, Result};
use crate::call::{Buffer, kv_cache};
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::is_tma_compatible;
use std::ptr::{null, null_mut};

const MAX_HEAD_DIM: i64 = 2048;
/// Kernels count tokens and heads in 32 bits, and add two such counts.
pub const MAX_COUNT: i64 = (1 << 30) - 1024;
const DTYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::E4M3, DType::E5M2, DType::E4M3Fnuz];

#[derive(Clone, Copy)]
pub struct Strided<const N: usize = 3> {
    pub base: *const u8,
    pub strides: [i64; N],
}

impl<const N: usize> Strided<N> {
    pub fn new<T>(base: *const T, strides: [i64; N]) -> Self {
        Self { base: base.cast(), strides }
    }
}

/// The queries' or the keys' axis. With `starts`, `length` counts the tokens of all sequences.
#[derive(Clone, Copy)]
pub struct Sequences {
    pub length: i64,
    /// On lengths in device memory, or 0.
    pub bound: i64,
    pub starts: *const i32,
}

/// With this, the strides of k and v are those of the page, the head and the slot.
#[derive(Clone, Copy)]
pub struct Cache {
    pub dtype: DType,
    pub pages: i64,
    pub page_size: i64,
    pub k_chunk_stride: i64,
    pub scales: [*const f32; 2],
    pub table: *const i32,
    pub table_stride: i64,
    pub table_pages: i64,
}

#[derive(Clone, Copy)]
pub struct Dropout {
    pub probability: f32,
    /// The seed and the offset.
    pub key: [u64; 2],
    pub stored_key: *const u64,
}

/// A sliding window, in keys.
#[derive(Clone, Copy)]
pub struct Window {
    pub left: i64,
    pub right: i64,
}

/// `words` words for each query, or NULL and 0.
#[derive(Clone, Copy)]
pub struct TreeMask {
    pub bits: *const u32,
    pub words: i64,
}

impl TreeMask {
    fn check(self) -> Result<()> {
        let Self { bits, words } = self;
        check_counts(&[("tree_words", words)])?;
        ensure!(
            words > 0 || bits.is_null(),
            InvalidArgument,
            "tree_words is 0; with a tree_mask it must be at least 1"
        );
        ensure!(words <= MAX_COUNT / 32, Unsupported, "tree_words is {words}; it may be at most 2^25 - 32");
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Alibi {
    /// NULL for none.
    pub slopes: *const f32,
    pub batch_stride: i64,
    pub symmetric: bool,
}

/// Optional outputs, with a value for each query.
#[derive(Clone, Copy)]
pub struct Statistics {
    pub log_sum_exp: *mut f32,
    pub row_max: *mut f32,
    pub row_inverse_sum: *mut f32,
}

/// FP8's scalars. Any may be NULL.
#[derive(Clone, Copy)]
pub struct Fp8Scalars {
    pub descale_q: *const f32,
    pub descale_k: *const f32,
    pub descale_v: *const f32,
    pub descale_s: *const f32,
    pub scale_s: *const f32,
    pub scale_o: *const f32,
    pub amax_s: *mut f32,
    pub amax_o: *mut f32,
}

impl Fp8Scalars {
    /// From two arrays in the order of the fields. Either may be NULL.
    pub fn from_arrays(scales: *const f32, amax: *mut f32) -> Self {
        let scale = |i| if scales.is_null() { scales } else { scales.wrapping_add(i) };
        Self {
            descale_q: scale(0),
            descale_k: scale(1),
            descale_v: scale(2),
            descale_s: scale(3),
            scale_s: scale(4),
            scale_o: scale(5),
            amax_s: amax,
            amax_o: if amax.is_null() { amax } else { amax.wrapping_add(1) },
        }
    }

    fn named_scales(&self) -> [(&'static str, *const f32); 6] {
        [
            ("descale_q", self.descale_q),
            ("descale_k", self.descale_k),
            ("descale_v", self.descale_v),
            ("descale_s", self.descale_s),
            ("scale_s", self.scale_s),
            ("scale_o", self.scale_o),
        ]
    }

    fn named_amax(&self) -> [(&'static str, *const f32); 2] {
        [("amax_s", self.amax_s), ("amax_o", self.amax_o)]
    }
}

#[derive(Clone, Copy)]
pub struct AttentionOp {
    pub dtype: DType,
    pub out_dtype: DType,
    pub batch: i64,
    pub q_heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    pub value_dim: i64,
    pub queries: Sequences,
    pub keys: Sequences,
    pub kv_lengths: *const i32,
    pub q: Strided,
    pub k: Strided,
    pub v: Strided,
    pub out: Strided,
    pub statistics: Statistics,
    pub cache: Option<Cache>,
    pub scale: Option<f32>,
    pub causal: bool,
    /// Each side counts the query's own position, and 0 is no limit.
    pub window: Window,
    /// Of local attention, or 0.
    pub chunk: i64,
    pub tree: TreeMask,
    pub softcap: f32,
    pub bias: Option<(DType, Strided<4>)>,
    pub dropout: Dropout,
    pub alibi: Alibi,
    pub sinks: *const f32,
    pub mode: Option<Mode>,
    pub fp8: Fp8Scalars,
    /// Of the sequence and the KV head, in the descales of q, k and v.
    pub descale_strides: [[i64; 2]; 3],
    pub batch_invariant: bool,
}

/// One of q, k, v and out.
pub struct Operand {
    pub name: &'static str,
    pub base: *const u8,
    pub dtype: DType,
    /// A head's elements.
    pub dim: i64,
    /// The last is that of a key's chunks.
    pub axes: [Axis; 4],
}

impl AttentionOp {
    /// On contiguous `[batch, heads, length, head_dim]` buffers. The sizes are in the typed exports' order.
    pub fn plain<T>(dtype: DType, [q, k, v, out]: [*const T; 4], sizes: [i64; 6]) -> Self {
        let [batch, q_heads, kv_heads, q_length, kv_length, head_dim] = sizes;
        let contiguous = |base, heads: i64, length: i64| {
            let head_stride = length.saturating_mul(head_dim);
            Strided::new(base, [heads.saturating_mul(head_stride), head_stride, head_dim])
        };
        Self {
            dtype,
            out_dtype: dtype,
            batch,
            q_heads,
            kv_heads,
            head_dim,
            value_dim: head_dim,
            queries: Sequences { length: q_length, bound: 0, starts: null() },
            keys: Sequences { length: kv_length, bound: 0, starts: null() },
            kv_lengths: null(),
            q: contiguous(q, q_heads, q_length),
            k: contiguous(k, kv_heads, kv_length),
            v: contiguous(v, kv_heads, kv_length),
            out: contiguous(out, q_heads, q_length),
            statistics: Statistics { log_sum_exp: null_mut(), row_max: null_mut(), row_inverse_sum: null_mut() },
            cache: None,
            scale: None,
            causal: false,
            window: Window { left: 0, right: 0 },
            chunk: 0,
            tree: TreeMask { bits: null(), words: 0 },
            softcap: 0.0,
            bias: None,
            dropout: Dropout { probability: 0.0, key: Default::default(), stored_key: null() },
            alibi: Alibi { slopes: null(), batch_stride: 0, symmetric: false },
            sinks: null(),
            mode: None,
            fp8: Fp8Scalars::from_arrays(null(), null_mut()),
            descale_strides: [[0; 2]; 3],
            batch_invariant: false,
        }
    }

    fn check_types(&self) -> Result<()> {
        let dtype = self.dtype.among(DTYPES, "attention", "dtype")?;
        if dtype.size() == 1 {
            self.out_dtype.among(&[dtype, DType::F16, DType::BF16], "attention", "out_dtype")?;
            ensure!(self.mode.is_some(), InvalidArgument, "fp8_mode is 0; with {dtype} it must be strict or fast");
        } else {
            self.out_dtype.among(&[dtype], "attention", "out_dtype")?;
            let given = self.fp8.named_scales().into_iter().chain(self.fp8.named_amax()).find(|(_, at)| !at.is_null());
            if let Some(name) = given.map(|(name, _)| name).or(self.mode.map(|_| "fp8_mode")) {
                return Err(error!(InvalidArgument, "{name} is set; it is for FP8 alone, and dtype is {dtype}"));
            }
        }
        if let Some((bias, _)) = self.bias {
            bias.among(&[DType::F32, DType::F16, DType::BF16, DType::Bool], "attention", "bias_dtype")?;
        }
        let Some(cache) = self.cache else { return Ok(()) };
        let stored = [dtype, DType::E4M3, DType::E5M2];
        cache.dtype.among(&stored[..if dtype.size() == 1 { 1 } else { 3 }], "attention", "cache.dtype")?;
        Ok(())
    }

    fn check_numbers(&self) -> Result<()> {
        let Self { q_heads, kv_heads, head_dim, value_dim, queries, keys, softcap, .. } = *self;
        let narrow =
            [("q_heads", q_heads), ("kv_heads", kv_heads), ("q_length", queries.length), ("kv_length", keys.length)];
        check_counts(&narrow)?;
        check_counts(&[("batch", self.batch), ("head_dim", head_dim), ("max_q_length", queries.bound)])?;
        check_counts(&[
            ("max_kv_length", keys.bound),
            ("window_left", self.window.left),
            ("window_right", self.window.right),
            ("value_dim", value_dim),
            ("attention_chunk", self.chunk),
        ])?;
        for (name, count) in narrow {
            ensure!(count <= MAX_COUNT, Unsupported, "{name} is {count}; it may be at most 2^30 - 1024");
        }
        for (name, dim) in [("head_dim", head_dim), ("value_dim", value_dim)] {
            ensure!(dim <= MAX_HEAD_DIM, Unsupported, "{name} is {dim}; it may be at most {MAX_HEAD_DIM}");
        }
        ensure!(
            head_dim > 0 || value_dim == 0,
            InvalidArgument,
            "head_dim is 0; with a value_dim it must be at least 1"
        );
        let divides = q_heads == 0 || q_heads.checked_rem(kv_heads) == Some(0);
        ensure!(divides, InvalidArgument, "q_heads is {q_heads}; it must be a multiple of kv_heads, {kv_heads}");
        let scale = self.scale.unwrap_or(1.0);
        let dropout = self.dropout.probability;
        ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}; it must be finite");
        ensure!(
            softcap == 0.0 || softcap > 0.0 && softcap.is_normal(),
            InvalidArgument,
            "softcap is {softcap}; it must be 0, or positive and finite"
        );
        ensure!(
            (0.0..1.0).contains(&dropout),
            InvalidArgument,
            "dropout is {dropout}; it must be from 0 up to, not including, 1"
        );
        ensure!(
            dropout == 0.0 || !self.batch_invariant,
            InvalidArgument,
            "dropout is {dropout}; with batch_invariant it must be 0"
        );
        self.tree.check()?;
        self.cache.map_or(Ok(()), |Cache { dtype, pages, page_size, table_pages, k_chunk_stride, scales, .. }| {
            kv_cache::check(dtype, [pages, page_size, table_pages], head_dim, k_chunk_stride, scales)
        })
    }

    /// The places along the keys' axis.
    pub fn key_places(&self) -> i64 {
        self.cache.map_or(self.keys.length, |cache| cache.table_pages.saturating_mul(cache.page_size).min(MAX_COUNT))
    }

    fn tokens(&self, sequences: Sequences, places: i64, has_lengths: bool) -> Tokens {
        let packed = !sequences.starts.is_null();
        let longest = if sequences.bound > 0 && (packed || has_lengths) { places.min(sequences.bound) } else { places };
        Tokens { all: if packed { places } else { self.batch.saturating_mul(longest) }, longest, packed }
    }

    /// The keys that a query sees on each side of its own position, under the window and the causal mask.
    pub fn effective_window(&self, queries: Tokens, keys: Tokens) -> Window {
        let limit = |window: i64, most: i64| if window == 0 { most } else { most.min(window - 1) };
        Window {
            left: limit(self.window.left, keys.longest.max(queries.longest.min(32 * self.tree.words))),
            right: if self.causal { 0 } else { limit(self.window.right, queries.longest) },
        }
    }

    /// The most keys that a query sees. Those of a tree can share a position, and lie outside the window.
    fn visible_keys(&self, queries: Tokens, keys: Tokens) -> i64 {
        let window = self.effective_window(queries, keys);
        let positions = (window.left + window.right + 1).min(if self.chunk == 0 { MAX_COUNT } else { self.chunk });
        keys.longest.min(positions + queries.longest.min(32 * self.tree.words))
    }

    pub fn operands(&self) -> [Operand; 4] {
        let operand = |[name, stride_name]: [&'static str; 2], tensor: Strided, (dtype, dim), lengths: [i64; 3]| {
            let axis = |i: usize| match i {
                3 => Axis { stride_name: "k_chunk_stride", stride: 0, length: 1 },
                _ => Axis { stride_name, stride: tensor.strides[i], length: lengths[i] },
            };
            Operand { name, base: tensor.base, dtype, dim, axes: std::array::from_fn(axis) }
        };
        let tokens = |names, mut tensor: Strided, head, heads, Sequences { length, starts, .. }| {
            let batch = if starts.is_null() { self.batch } else { self.batch.min(1) };
            tensor.strides[0] *= i64::from(starts.is_null());
            operand(names, tensor, head, [batch, heads, length])
        };
        let [k, v] = match self.cache {
            None => [(["k", "k_strides"], self.k, self.head_dim), (["v", "v_strides"], self.v, self.value_dim)]
                .map(|(names, tensor, dim)| tokens(names, tensor, (self.dtype, dim), self.kv_heads, self.keys)),
            Some(Cache { dtype, pages, page_size, k_chunk_stride: stride, .. }) => {
                let lengths = [pages, self.kv_heads, page_size];
                let mut k = operand(["cache.k", "cache.k_strides"], self.k, (dtype, self.head_dim), lengths);
                if stride != 0 {
                    k.axes[3] = Axis { stride, length: self.head_dim * dtype.size() / 16, ..k.axes[3] };
                }
                [k, operand(["cache.v", "cache.v_strides"], self.v, (dtype, self.value_dim), lengths)]
            }
        };
        let q = tokens(["q", "q_strides"], self.q, (self.dtype, self.head_dim), self.q_heads, self.queries);
        [
            q,
            k,
            v,
            tokens(["out", "out_strides"], self.out, (self.out_dtype, self.value_dim), self.q_heads, self.queries),
        ]
    }

    /// Every buffer of the call.
    pub fn list_buffers(&self, problem: &Problem) -> impl Iterator<Item = Buffer> {
        let [q, k, v, out] = self.operands().map(|Operand { name, base, dtype, dim, axes }| {
            Buffer::new(name, base, dtype, dim / axes[3].length.max(1)).over(axes)
        });
        let floats = |name, at: *const f32, count| Buffer::new(name, at, DType::F32, count).optional();
        let integers = |name, at: *const i32, count| Buffer::new(name, at, DType::I32, count);
        let always = [
            out.written(),
            q,
            k,
            v,
            integers("cu_seqlens_q", self.queries.starts, self.batch + 1).optional(),
            integers("cu_seqlens_kv", self.keys.starts, self.batch + 1).optional(),
            integers("kv_lengths", self.kv_lengths, self.batch).optional_if(self.cache.is_none()),
            Buffer::new("tree_mask", self.tree.bits, DType::U32, self.tree.words).along(
                "tree_words",
                self.tree.words,
                problem.queries.all,
            ),
            floats("alibi_slopes", self.alibi.slopes, self.q_heads).along(
                "alibi_batch_stride",
                self.alibi.batch_stride,
                self.batch,
            ),
            floats("sinks", self.sinks, self.q_heads),
            Buffer::new("dropout_state", self.dropout.stored_key, DType::U64, 2).optional(),
        ];
        let Statistics { log_sum_exp, row_max, row_inverse_sum } = self.statistics;
        let statistics = [("log_sum_exp", log_sum_exp), ("row_max", row_max), ("row_inverse_sum", row_inverse_sum)];
        let statistics =
            statistics.map(move |(name, at)| floats(name, at, problem.queries.all * self.q_heads).side_output());
        let amax = self.fp8.named_amax().map(move |(name, at)| floats(name, at, 1).side_output());
        let mut scales = self.fp8.named_scales().map(move |(name, at)| floats(name, at, 1));
        let stride_names = ["descale_q_strides", "descale_k_strides", "descale_v_strides"];
        for ((scale, name), [sequence, head]) in scales.iter_mut().zip(stride_names).zip(self.descale_strides) {
            *scale = scale.along(name, sequence, self.batch).along(name, head, self.kv_heads);
        }
        let bias = self.bias.iter().map(|(dtype, bias)| {
            let lengths = [self.batch, self.q_heads, problem.queries.longest, problem.keys.longest];
            let axes: [_; 4] = std::array::from_fn(|i| Axis::new("bias_strides", bias.strides[i], lengths[i]));
            Buffer::new("bias", bias.base, *dtype, 1).over(axes)
        });
        let paging =
            self.cache.iter().flat_map(move |&Cache { table, table_stride, table_pages, scales: [k, v], .. }| {
                let table =
                    integers("block_table", table, table_pages).along("block_table_stride", table_stride, self.batch);
                [table, floats("k_scale", k, 1), floats("v_scale", v, 1)]
            });
        always.into_iter().chain(statistics).chain(amax).chain(scales).chain(bias).chain(paging)
    }

    /// Checks all but the buffers.
    pub fn checked(&self, workspace: Workspace) -> Result<Problem> {
        self.check_types()?;
        self.check_numbers()?;
        let queries = self.tokens(self.queries, self.queries.length, false);
        let has_lengths = !self.kv_lengths.is_null() || self.cache.is_some();
        let keys = self.tokens(self.keys, self.key_places(), has_lengths);
        // With room to spare, so that the planners' products of sizes cannot overflow.
        let per_token = self.q_heads.max(self.kv_heads).max(1) * self.head_dim.max(self.value_dim).max(8);
        let tokens = queries.all.max(keys.all).max(self.batch);
        extent::product("the tokens of all sequences x a token's values", tokens, per_token)?;
        let [q, k, v, out] = self.operands();
        let window = self.effective_window(queries, keys);
        let in_vectors = |Operand { base, dtype, dim, axes, .. }: &Operand| {
            dim % 8 == 0 && extent::alignment(base.addr(), dtype.size(), axes) >= (8 * dtype.size()).min(16)
        };
        let input = |operand: &Operand| {
            let Operand { base, dtype, dim, axes: axes @ [_, _, token, chunk], .. } = operand;
            let in_order = chunk.stride == 0 && (token.stride != 0 || token.length <= 1);
            let tma_compatible = in_order && is_tma_compatible(*base, dtype.size(), *dim, axes);
            Access { in_vectors: in_vectors(operand), tma_compatible }
        };
        let has_score_mod = self.softcap != 0.0 || self.bias.is_some() || !self.alibi.slopes.is_null();
        let same_places = v.base == k.base && v.axes.iter().zip(&k.axes).all(|(v, k)| v.stride == k.stride);
        Ok(Problem {
            dtype: self.dtype,
            kv_dtype: k.dtype,
            mode: self.mode,
            sequences: self.batch,
            kv_heads: self.kv_heads,
            group: self.q_heads / self.kv_heads.max(1),
            head_dim: self.head_dim,
            value_dim: self.value_dim,
            values_in_keys: same_places && self.value_dim <= self.head_dim,
            queries,
            keys,
            paged: self.cache.is_some(),
            page_size: self.cache.map_or(0, |cache| cache.page_size),
            ragged: queries.packed || keys.packed || has_lengths,
            visible_keys: self.visible_keys(queries, keys),
            triangular: window.right < queries.longest && window.left >= keys.longest / 2,
            has_options: has_score_mod || self.dropout.probability != 0.0 || self.tree.words > 0,
            batch_invariant: self.batch_invariant,
            q: input(&q),
            k: input(&k),
            v: input(&v),
            out: Access { in_vectors: in_vectors(&out), tma_compatible: false },
            workspace: workspace.usable_bytes(),
        })
    }
}
