//! Random calls to attention's backward pass.

use super::draw::{Draw, FLOATS, times};
use super::sequences::scoring;
use mixprec::*;

pub fn attention_backward(g: &mut Draw) -> *mut mxp_attention_backward_args {
    let dtype = g.tag(&[FLOATS, &FLOATS[1..]].concat());
    let mut a = mxp_attention_args { dtype, batch: g.count(3), kv_heads: g.count(2), causal: g.flag(), ..g.blank() };
    let (group, step) = (g.count(3), g.pick(&[8, 64]));
    (a.q_heads, a.q_length, a.kv_length) = (g.number(times([a.kv_heads, group])), g.count(200), g.count(300));
    (a.head_dim, a.value_dim) = (g.width(256, step), g.given(0.3, |g| g.width(256, step)));
    [a.max_q_length, a.max_kv_length, a.window_left, a.window_right, a.attention_chunk] =
        [(); 5].map(|()| g.given(0.25, |g| g.count(300)));
    a.cu_seqlens_q = g.given(0.3, |g| g.ends("cu_seqlens_q", a.batch.saturating_add(1), a.q_length));
    a.cu_seqlens_kv = g.given(0.3, |g| g.ends("cu_seqlens_kv", a.batch.saturating_add(1), a.kv_length));
    a.kv_lengths = g.given(0.3, |g| g.indices("kv_lengths", a.batch, a.kv_length.saturating_add(1)));
    let longest = |length: i64, bound: i64, varies: bool| if varies && bound > 0 { length.min(bound) } else { length };
    let most_queries = longest(a.q_length, a.max_q_length, !a.cu_seqlens_q.is_null());
    let most_keys = longest(a.kv_length, a.max_kv_length, !a.cu_seqlens_kv.is_null() || !a.kv_lengths.is_null());
    if g.chance(0.4) {
        scoring(g, &mut a, most_queries, most_keys);
    }
    let outer = |starts: *const i32| if starts.is_null() { a.batch } else { a.batch.min(1) };
    let queries = [outer(a.cu_seqlens_q), a.q_heads, a.q_length];
    let keys = [outer(a.cu_seqlens_kv), a.kv_heads, a.kv_length];
    let (dim, value_dim) = (a.head_dim, if a.value_dim == 0 { a.head_dim } else { a.value_dim });
    (a.q, a.q_strides) = g.tensor("q", dtype, dim, queries);
    (a.k, a.k_strides) = g.tensor("k", dtype, dim, keys);
    (a.v, a.v_strides) = g.tensor("v", dtype, value_dim, keys);
    (a.out, a.out_strides) = g.tensor("out", dtype, value_dim, queries);
    a.log_sum_exp = g.array("log_sum_exp", MXP_DTYPE_F32, times(queries));
    let mut b = mxp_attention_backward_args { forward: g.host(a), solver: g.solver(), ..g.blank() };
    (b.grad_out, b.grad_out_strides) = g.tensor("grad_out", dtype, value_dim, queries);
    // Small buffers can still ask for vast work.
    let is_small = times([a.batch.max(1), a.q_heads.max(a.kv_heads).max(1)]) < 1 << 12
        && times([times(queries), a.kv_length, dim.max(value_dim).max(16)]) < 1 << 28;
    let chance = if is_small { 0.8 } else { 0.0 };
    (b.grad_q, b.grad_q_strides) = g.given(chance, |g| g.tensor("grad_q", dtype, dim, queries));
    (b.grad_k, b.grad_k_strides) = g.given(chance, |g| g.tensor("grad_k", dtype, dim, keys));
    (b.grad_v, b.grad_v_strides) = g.given(chance, |g| g.tensor("grad_v", dtype, value_dim, keys));
    b.grad_sinks = g.given(is_small && !a.sinks.is_null(), |g| g.array("grad_sinks", MXP_DTYPE_F32, a.q_heads));
    with_workspace!(g, b)
}
