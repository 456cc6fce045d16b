//! Random calls on sequences of tokens: the causal product, rotary embedding, the paged cache and attention.

use super::draw::{Draw, FLOATS, NUMBERS, blocks, times};
use mixprec::*;
use rand::Rng;
use std::ffi::c_void;

type Causal = mxp_causal_dot_product_args;

/// A `dtype` of 0 is the inputs'.
fn series(g: &mut Draw, a: &Causal, name: &'static str, dtype: mxp_dtype, width: i64) -> (*mut c_void, [i64; 3]) {
    g.tensor(
        name,
        if dtype == 0 { a.dtype } else { dtype },
        width,
        [if a.cu_seqlens.is_null() { a.batch } else { a.batch.min(1) }, a.heads, a.length],
    )
}

fn result_dtype(g: &mut Draw, a: &Causal) -> mxp_dtype {
    g.tag(&[0, 0, if a.dtype == MXP_DTYPE_F64 { a.dtype } else { MXP_DTYPE_F32 }])
}

/// Sometimes a state, and sometimes its sums.
fn state(g: &mut Draw, a: &Causal, names: [&'static str; 2]) -> (*mut c_void, *mut c_void) {
    let real = if a.dtype == MXP_DTYPE_F64 { a.dtype } else { MXP_DTYPE_F32 };
    let (rows, has_sums) = (times([a.batch, a.heads, a.key_dim]), a.normalized != 0 || g.is_wild());
    (
        g.maybe(|g| g.array(names[0], real, times([rows, a.value_dim]))),
        g.given(has_sums, |g| g.maybe(|g| g.array(names[1], real, rows))),
    )
}

fn causal_inputs(g: &mut Draw) -> Causal {
    let mut a: Causal = g.blank();
    (a.dtype, a.normalized, a.solver) = (g.tag(NUMBERS), g.flag(), g.solver());
    (a.batch, a.heads, a.length, a.key_dim, a.value_dim) =
        (g.count(3), g.count(3), g.count(600), g.width(128, 16), g.width(128, 16));
    // Each packed sequence costs a whole state's work, however small the buffers are.
    let few = times([a.batch, a.heads]) < 1 << 12;
    a.cu_seqlens = g.given(if few { 0.3 } else { 0.0 }, |g| g.ends("cu_seqlens", a.batch.saturating_add(1), a.length));
    a.out_dtype = result_dtype(g, &a);
    a.max_length = g.maybe(|g| g.count(600));
    a.key_lengths = g.given(0.3, |g| g.indices("key_lengths", a.batch, a.length));
    let eps = f64::from(g.float(1e-3));
    a.eps = g.maybe(|g| g.host(eps));
    (a.q, a.q_strides) = series(g, &a, "q", 0, a.key_dim);
    (a.k, a.k_strides) = series(g, &a, "k", 0, a.key_dim);
    (a.v, a.v_strides) = series(g, &a, "v", 0, a.value_dim);
    (a.state_in, a.sums_in) = state(g, &a, ["state_in", "sums_in"]);
    a
}

pub fn causal(g: &mut Draw) -> *mut Causal {
    let mut a = causal_inputs(g);
    (a.out, a.out_strides) = g.given(0.9, |g| series(g, &a, "out", a.out_dtype, a.value_dim));
    (a.state_out, a.sums_out) = state(g, &a, ["state_out", "sums_out"]);
    with_workspace!(g, a)
}

pub fn causal_backward(g: &mut Draw) -> *mut mxp_causal_dot_product_backward_args {
    let (a, mut b) = (causal_inputs(g), g.blank::<mxp_causal_dot_product_backward_args>());
    b.grad_dtype = result_dtype(g, &a);
    let mut gradient = |name, dtype, width| g.given(0.8, |g| series(g, &a, name, dtype, width));
    (b.grad_out, b.grad_out_strides) = gradient("grad_out", a.out_dtype, a.value_dim);
    (b.grad_q, b.grad_q_strides) = gradient("grad_q", b.grad_dtype, a.key_dim);
    (b.grad_k, b.grad_k_strides) = gradient("grad_k", b.grad_dtype, a.key_dim);
    (b.grad_v, b.grad_v_strides) = gradient("grad_v", b.grad_dtype, a.value_dim);
    (b.grad_state_in, b.grad_sums_in) = state(g, &a, ["grad_state_in", "grad_sums_in"]);
    (b.grad_state_out, b.grad_sums_out) = state(g, &a, ["grad_state_out", "grad_sums_out"]);
    b.forward = with_workspace!(g, a);
    g.host(b)
}

/// With no `k`.
fn rotation(g: &mut Draw, dtype: mxp_dtype, tokens: i64, head_dim: i64) -> mxp_rope_args {
    let mut a = mxp_rope_args { dtype, tokens, head_dim, heads: g.count(9), ..g.blank() };
    (a.table_dtype, a.interleaved, a.high_precision) = (g.tag(&[dtype, MXP_DTYPE_F32]), g.flag(), g.flag());
    (a.offset, a.inverse) = (g.given(0.3, |g| g.number(head_dim / 2)), g.flag());
    let rest = head_dim.saturating_sub(a.offset);
    let width = if rest % 2 == 0 && g.chance(0.6) { 0 } else { rest / 4 * 2 };
    (a.width, a.table_rows) = (g.number(width), g.count(100));
    (a.x, a.x_strides) = g.tensor("x", dtype, head_dim, [tokens, a.heads]);
    a.positions = g.maybe(|g| g.indices("positions", tokens, a.table_rows));
    let (rows, pairs) =
        (if a.positions.is_null() { tokens } else { a.table_rows }, if a.width == 0 { rest } else { a.width } / 2);
    (a.cos, a.table_stride) = g.rows("cos", a.table_dtype, rows, pairs);
    a.sin = g.covering("sin", a.table_dtype, pairs, &[(a.table_stride, rows)]);
    if g.chance(0.4) {
        (a.norm_dtype, a.norm_width) = (g.tag(&[dtype, MXP_DTYPE_F32]), g.maybe(|g| g.number(head_dim / 2)));
        (a.norm_eps, a.norm_weight_offset) = (g.float(1e-6), g.maybe(|g| g.float(1.0)));
        let stored = if a.norm_dtype == 0 { dtype } else { a.norm_dtype };
        let length = if a.norm_width == 0 { head_dim } else { a.norm_width };
        [a.x_norm_weight, a.k_norm_weight] =
            ["x_norm_weight", "k_norm_weight"].map(|name| g.given(0.8, |g| g.array(name, stored, length)));
    }
    a
}

pub fn rope(g: &mut Draw) -> *mut mxp_rope_args {
    let (dtype, tokens, head_dim) = (g.tag(FLOATS), g.count(60), g.width(256, 16));
    let mut a = rotation(g, dtype, tokens, head_dim);
    (a.k_heads, a.solver) = (g.maybe(|g| g.count(4)), g.solver());
    (a.k, a.k_strides) = g.given(a.k_heads != 0, |g| g.tensor("k", dtype, head_dim, [tokens, a.k_heads]));
    g.host(a)
}

/// What a `value_dim` field means.
fn size_of_values(value_dim: i64, head_dim: i64) -> i64 {
    if value_dim == 0 { head_dim } else { value_dim }
}

fn cache(g: &mut Draw, dtypes: &[mxp_dtype], [pages, page_size, heads, head_dim, value_dim]: [i64; 5]) -> mxp_kv_cache {
    let mut c = mxp_kv_cache { dtype: g.tag(dtypes), pages, page_size, heads, head_dim, value_dim, ..g.blank() };
    let chunk = 16 / mxp_dtype_size(c.dtype).max(1) as i64;
    if (head_dim % chunk == 0 || g.is_wild()) && g.chance(0.3) {
        let lengths = [pages, heads, page_size, blocks(head_dim, chunk)];
        let [page, head, slot, step] = g.strides(chunk, lengths);
        (c.k_strides, c.k_chunk_stride) = ([page, head, slot], step);
        let (run, chunks) = if step == 0 { (head_dim, 1) } else { (chunk, lengths[3]) };
        c.k = g.covering("cache.k", c.dtype, run, &[(page, pages), (head, heads), (slot, page_size), (step, chunks)]);
    } else {
        (c.k, c.k_strides) = g.tensor("cache.k", c.dtype, head_dim, [pages, heads, page_size]);
    }
    (c.v, c.v_strides) = g.tensor("cache.v", c.dtype, size_of_values(value_dim, head_dim), [pages, heads, page_size]);
    c
}

fn scaled_cache(g: &mut Draw, dtypes: &[mxp_dtype], shape: [i64; 5]) -> mxp_kv_cache {
    let mut c = cache(g, dtypes, shape);
    if mxp_dtype_size(c.dtype) <= 1 || g.is_wild() {
        [c.k_scale, c.v_scale] = ["k_scale", "v_scale"].map(|name| g.scalar(name, 1));
    }
    c
}

/// Pages, slots, heads, and the sizes of a key and of a value.
fn cache_shape(g: &mut Draw) -> [i64; 5] {
    [g.count(40), g.count(16), g.count(4), g.width(128, 16), g.given(0.3, |g| g.width(128, 16))]
}

/// A block table and its stride. Its entries are the cache's pages, backwards, and those beyond them are invalid.
fn block_table(g: &mut Draw, pages: i64, [sequences, table_pages]: [i64; 2]) -> (*const i32, i64) {
    let [stride] = g.strides(table_pages, [sequences]);
    let span = match times([sequences, table_pages]) {
        0 => 0,
        count if count < 0 || !(0..4096).contains(&stride) => -1,
        _ => times([sequences - 1, stride]).saturating_add(table_pages),
    };
    let page = |index: i64| index / stride.max(1) * table_pages + index % stride.max(1);
    (g.integers("block_table", span, |_, index| pages.saturating_sub(1 + page(index))), stride)
}

pub fn cache_write(g: &mut Draw) -> *mut mxp_cache_write_args {
    let mut a = mxp_cache_write_args { dtype: g.tag(FLOATS), tokens: g.count(24), solver: g.solver(), ..g.blank() };
    let shape @ [pages, page_size, heads, head_dim, value_dim] = cache_shape(g);
    let stored = scaled_cache(g, &[a.dtype, a.dtype, MXP_DTYPE_E4M3, MXP_DTYPE_E5M2], shape);
    a.cache = g.host(stored);
    (a.k, a.k_strides) = g.tensor("k", a.dtype, head_dim, [a.tokens, heads]);
    (a.v, a.v_strides) = g.tensor("v", a.dtype, size_of_values(value_dim, head_dim), [a.tokens, heads]);
    a.rope = g.maybe(|g| {
        let rope = rotation(g, a.dtype, a.tokens, head_dim);
        g.host(rope)
    });
    a.slots = g.maybe(|g| g.integers("slots", a.tokens, |g, token| 2 * token + g.rng.random_range(0..2)));
    if a.slots.is_null() {
        let packed = g.chance(0.5);
        (a.sequences, a.table_pages) = (if packed { g.count(4) } else { g.number(a.tokens) }, g.count(4));
        (a.block_table, a.block_table_stride) = block_table(g, pages, [a.sequences, a.table_pages]);
        a.cu_seqlens = g.given(packed, |g| g.ends("cu_seqlens", a.sequences.saturating_add(1), a.tokens));
        let bound = times([a.table_pages, page_size]);
        a.lengths = g.given(if packed { 0.5 } else { 1.0 }, |g| g.indices("lengths", a.sequences, bound));
    }
    g.host(a)
}

pub fn cache_copy(g: &mut Draw) -> *mut mxp_cache_copy_args {
    let mut a = mxp_cache_copy_args { sequences: g.count(9), copies: g.count(5), whole_pages: g.flag(), ..g.blank() };
    let shape = cache_shape(g);
    let stored = cache(g, &[NUMBERS, &[MXP_DTYPE_E4M3, MXP_DTYPE_U8]].concat(), shape);
    // Each sequence keeps to three places of its own.
    let copies = a.copies.max(1);
    [a.sources, a.destinations] = ["sources", "destinations"].map(|name| {
        g.integers(name, times([a.sequences, a.copies]), |g, copy| copy / copies * 3 + g.rng.random_range(0..3))
    });
    (a.cache, a.solver) = (g.host(stored), g.solver());
    g.host(a)
}

pub fn attention_merge(g: &mut Draw) -> *mut mxp_attention_merge_args {
    const F32: mxp_dtype = MXP_DTYPE_F32;
    let (dtype, value_dim) = (g.tag(FLOATS), g.width(256, 16));
    let all @ [parts, batch, heads, length] = [g.count(4), g.count(2), g.count(4), g.count(12)];
    let mut a =
        mxp_attention_merge_args { dtype, parts, batch, heads, length, value_dim, solver: g.solver(), ..g.blank() };
    (a.x, a.x_strides) = g.tensor("x", dtype, value_dim, all);
    (a.x_log_sum_exp, a.x_log_sum_exp_strides) = g.tensor("x_log_sum_exp", F32, 1, all);
    let rows = [batch, heads, length];
    if g.chance(0.5) {
        (a.other, a.other_strides) = g.tensor("other", dtype, value_dim, rows);
        (a.other_log_sum_exp, a.other_log_sum_exp_strides) = g.tensor("other_log_sum_exp", F32, 1, rows);
    }
    (a.out, a.out_strides) = g.tensor("out", dtype, value_dim, rows);
    (a.log_sum_exp, a.log_sum_exp_strides) = g.maybe(|g| g.tensor("log_sum_exp", F32, 1, rows));
    g.host(a)
}

type Attention = mxp_attention_args;

/// Gives it k and v, or a cache. Returns the most keys that a sequence can have.
fn keys(g: &mut Draw, a: &mut Attention) -> i64 {
    let paged = g.chance(0.35);
    let places = if paged {
        let (page_size, stored) = (g.width(64, 16), [a.dtype, a.dtype, MXP_DTYPE_E4M3, MXP_DTYPE_E5M2]);
        let shape = [g.count(30), page_size, a.kv_heads, a.head_dim, a.value_dim];
        let stored = scaled_cache(g, &stored[..if FLOATS.contains(&a.dtype) { 4 } else { 1 }], shape);
        (a.cache, a.table_pages) = (g.host(stored), g.count(16));
        (a.block_table, a.block_table_stride) = block_table(g, stored.pages, [a.batch, a.table_pages]);
        times([a.table_pages, page_size])
    } else {
        a.kv_length = g.count(900);
        a.cu_seqlens_kv = g.given(0.3, |g| g.ends("cu_seqlens_kv", a.batch.saturating_add(1), a.kv_length));
        let lengths = [if a.cu_seqlens_kv.is_null() { a.batch } else { a.batch.min(1) }, a.kv_heads, a.kv_length];
        (a.k, a.k_strides) = g.tensor("k", a.dtype, a.head_dim, lengths);
        (a.v, a.v_strides) = g.tensor("v", a.dtype, size_of_values(a.value_dim, a.head_dim), lengths);
        a.kv_length
    };
    a.kv_lengths =
        g.given(if paged { 1.0 } else { 0.3 }, |g| g.indices("kv_lengths", a.batch, places.saturating_add(1)));
    let bounded = a.max_kv_length > 0 && (paged || !a.cu_seqlens_kv.is_null() || !a.kv_lengths.is_null());
    if bounded { places.min(a.max_kv_length) } else { places }
}

pub fn scoring(g: &mut Draw, a: &mut Attention, queries: i64, keys: i64) {
    (a.softcap, a.dropout) = (g.maybe(|g| g.float(30.0)), g.maybe(|g| g.float(0.25)));
    (a.dropout_seed, a.dropout_offset) = g.rng.random();
    a.dropout_state = g.given(0.3, |g| g.array("dropout_state", MXP_DTYPE_U64, 2));
    a.sinks = g.maybe(|g| g.array("sinks", MXP_DTYPE_F32, a.q_heads));
    if g.chance(0.5) {
        (a.alibi_batch_stride, a.alibi_symmetric) = (g.maybe(|g| g.strides(a.q_heads, [a.batch])[0]), g.flag());
        a.alibi_slopes = g.covering("alibi_slopes", MXP_DTYPE_F32, a.q_heads, &[(a.alibi_batch_stride, a.batch)]);
    }
    if g.chance(0.4) {
        a.tree_words = g.count(3);
        let sequences = if a.cu_seqlens_q.is_null() { a.batch } else { a.batch.min(1) };
        a.tree_mask = g.array("tree_mask", MXP_DTYPE_U32, times([sequences, a.q_length, a.tree_words]));
    }
    if g.chance(0.5) {
        let lengths = [a.batch, a.q_heads, queries, keys];
        a.bias_dtype = g.tag(&[FLOATS, &[MXP_DTYPE_BOOL]].concat());
        a.bias_strides = g.strides(1, lengths).map(|stride| g.pick(&[0, stride, stride]));
        a.bias = g.covering("bias", a.bias_dtype, 1, &[0, 1, 2, 3].map(|i| (a.bias_strides[i], lengths[i])));
    }
}

pub fn attention(g: &mut Draw) -> *mut Attention {
    let dtype = g.tag(&[FLOATS, &FLOATS[1..], &[MXP_DTYPE_E4M3, MXP_DTYPE_E5M2, MXP_DTYPE_E4M3_FNUZ]].concat());
    let mut a =
        Attention { dtype, batch: g.count(3), kv_heads: g.count(2), causal: g.flag(), solver: g.solver(), ..g.blank() };
    let (group, most_queries, step) = (g.count(4), g.pick(&[1, 8, 260]), g.pick(&[8, 64]));
    (a.q_heads, a.q_length, a.head_dim) =
        (g.number(times([a.kv_heads, group])), g.count(most_queries), g.width(256, step));
    a.value_dim = g.given(0.3, |g| g.width(256, step));
    [a.max_q_length, a.max_kv_length, a.window_left, a.window_right, a.attention_chunk] =
        [(); 5].map(|()| g.given(0.25, |g| g.count(300)));
    a.cu_seqlens_q = g.given(0.3, |g| g.ends("cu_seqlens_q", a.batch.saturating_add(1), a.q_length));
    let (packed, keys) = (!a.cu_seqlens_q.is_null(), keys(g, &mut a));
    let (queries, scale) =
        (if packed && a.max_q_length > 0 { a.q_length.min(a.max_q_length) } else { a.q_length }, g.float(0.1));
    if g.chance(0.4) {
        scoring(g, &mut a, queries, keys);
    }
    a.batch_invariant = g.given(if a.dropout == 0.0 { 0.3 } else { 0.0 }, |g| g.flag());
    if !FLOATS.contains(&dtype) || g.is_wild() {
        (a.fp8_mode, a.out_dtype) =
            (g.tag(&[MXP_FP8_MODE_STRICT, MXP_FP8_MODE_FAST]), g.tag(&[0, 0, MXP_DTYPE_F16, MXP_DTYPE_BF16]));
        let lengths = [a.batch, a.kv_heads];
        let mut descale = |name| match g.chance(0.3) {
            true => g.tensor(name, MXP_DTYPE_F32, 1, lengths),
            false => (g.scalar(name, 1).cast_mut(), [0; 2]),
        };
        (a.descale_q, a.descale_q_strides) = descale("descale_q");
        (a.descale_k, a.descale_k_strides) = descale("descale_k");
        (a.descale_v, a.descale_v_strides) = descale("descale_v");
        [a.descale_s, a.scale_s, a.scale_o] = ["descale_s", "scale_s", "scale_o"].map(|name| g.scalar(name, 1));
        [a.amax_s, a.amax_o] = ["amax_s", "amax_o"].map(|name| g.scalar(name, 1).cast_mut());
    }
    let lengths = [if packed { a.batch.min(1) } else { a.batch }, a.q_heads, a.q_length];
    (a.scale, (a.q, a.q_strides)) = (g.maybe(|g| g.host(scale)), g.tensor("q", dtype, a.head_dim, lengths));
    let value_dim = size_of_values(a.value_dim, a.head_dim);
    // Small buffers can still ask for vast work.
    if times([times(lengths), keys, a.head_dim.max(value_dim).max(16)]) < 1 << 29 {
        (a.out, a.out_strides) =
            g.tensor("out", if a.out_dtype == 0 { dtype } else { a.out_dtype }, value_dim, lengths);
    }
    [a.log_sum_exp, a.row_max, a.row_inverse_sum] = ["log_sum_exp", "row_max", "row_inverse_sum"]
        .map(|name| g.given(0.3, |g| g.array(name, MXP_DTYPE_F32, times(lengths))));
    with_workspace!(g, a)
}
