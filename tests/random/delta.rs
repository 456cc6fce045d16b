//! Random calls with a pool of states: the gated delta rule and the causal convolution.

use super::draw::{Draw, FLOATS, times};
use mixprec::*;

struct Batch {
    sequences: i64,
    length: i64,
    starts: *const i32,
    max_length: i64,
    /// The length of a tensor's first axis.
    rows: i64,
}

fn batch(g: &mut Draw) -> Batch {
    let (sequences, length) = (g.count(3), g.count(150));
    // Each packed sequence costs a whole state's work, however small the buffers are.
    let packed = sequences < 1 << 8 && g.chance(0.3);
    let starts: *const i32 = g.given(packed, |g| g.ends("cu_seqlens", sequences.saturating_add(1), length));
    let rows = if starts.is_null() { sequences } else { sequences.min(1) };
    Batch { sequences, length, starts, max_length: g.maybe(|g| g.count(150)), rows }
}

/// Sometimes a pool with slots of `size`. Unless they come out wild, no two sequences share one.
fn pool(g: &mut Draw, batch: &Batch, dtype: mxp_dtype, size: i64) -> *const mxp_state_pool {
    g.given(0.7, |g| {
        let mut pool: mxp_state_pool = g.blank();
        pool.slots = g.number(batch.sequences.saturating_add(1));
        (pool.states, pool.slot_stride) = g.rows("pool.states", dtype, pool.slots, size);
        pool.indices = g.maybe(|g| g.integers("pool.indices", batch.sequences, |_, sequence| sequence - 1));
        pool.has_state = g.maybe(|g| g.array("pool.has_state", MXP_DTYPE_U8, batch.sequences));
        let (tokens, spare) = (times([batch.rows, batch.length]), batch.sequences);
        pool.token_indices =
            g.given(0.2, |g| g.integers("pool.token_indices", tokens, |_, token| spare.saturating_add(token)));
        g.host(pool).cast_const()
    })
}

pub fn rule(g: &mut Draw) -> *mut mxp_gated_delta_rule_args {
    let b = batch(g);
    let mut a = mxp_gated_delta_rule_args {
        batch: b.sequences,
        length: b.length,
        cu_seqlens: b.starts,
        max_length: b.max_length,
        ..g.blank()
    };
    [a.dtype, a.g_dtype, a.beta_dtype] = [(); 3].map(|()| g.tag(FLOATS));
    [a.normalize_qk, a.beta_sigmoid, a.no_delta] = [(); 3].map(|()| g.flag());
    (a.decay, a.decay_activation, a.decay_bound) = (g.tag(&[0, 1, 2]), g.tag(&[0, 1, 2]), g.float(-5.0));
    (a.key_heads, a.key_dim, a.value_dim) = (g.count(2), g.width(128, 16), g.width(128, 16));
    let group = g.count(2);
    (a.value_heads, a.scale, a.solver) = (g.number(times([a.key_heads, group])), g.scalar("scale", 0), g.solver());
    let [keys, values] = [a.key_heads, a.value_heads].map(|heads| [b.rows, heads, b.length]);
    (a.q, a.q_strides) = g.tensor("q", a.dtype, a.key_dim, keys);
    (a.k, a.k_strides) = g.tensor("k", a.dtype, a.key_dim, keys);
    (a.v, a.v_strides) = g.tensor("v", a.dtype, a.value_dim, values);
    (a.out, a.out_strides) = g.tensor("out", a.dtype, a.value_dim, values);
    let decays = if a.decay == MXP_STATE_DECAY_PER_CHANNEL { a.key_dim } else { 1 };
    let [g_dtype, beta_dtype] = [a.g_dtype, a.beta_dtype].map(|dtype| if dtype == 0 { a.dtype } else { dtype });
    (a.g, a.g_strides) = g.given(a.decay != 0, |g| g.tensor("g", g_dtype, decays, values));
    (a.beta, a.beta_strides) = g.given(a.no_delta == 0, |g| g.tensor("beta", beta_dtype, 1, values));
    if a.decay != 0 && a.decay_activation != 0 {
        a.a_log = g.maybe(|g| g.array("a_log", MXP_DTYPE_F32, a.value_heads));
        a.dt_bias = g.maybe(|g| g.array("dt_bias", MXP_DTYPE_F32, times([a.value_heads, decays])));
    }
    a.pool = pool(g, &b, MXP_DTYPE_F32, times([a.value_heads, a.key_dim, a.value_dim]));
    with_workspace!(g, a)
}

pub fn conv(g: &mut Draw) -> *mut mxp_causal_conv1d_args {
    let b = batch(g);
    let mut a = mxp_causal_conv1d_args {
        batch: b.sequences,
        length: b.length,
        cu_seqlens: b.starts,
        max_length: b.max_length,
        ..g.blank()
    };
    (a.dtype, a.activation, a.solver) = (g.tag(FLOATS), g.tag(&[0, MXP_ACTIVATION_SILU]), g.solver());
    (a.channels, a.width) = (g.width(600, 4), g.count(4));
    (a.x, a.x_strides) = g.tensor("x", a.dtype, a.channels, [b.rows, b.length]);
    (a.y, a.y_strides) = g.tensor("y", a.dtype, a.channels, [b.rows, b.length]);
    a.weight = g.array("weight", a.dtype, times([a.channels, a.width]));
    a.bias = g.maybe(|g| g.array("bias", a.dtype, a.channels));
    a.pool = pool(g, &b, a.dtype, times([a.channels, a.width.saturating_sub(1)]));
    g.host(a)
}
