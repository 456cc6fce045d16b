//! Random calls to what takes logits: routing, sampling, cross-entropy and softmax.

use super::draw::{Draw, FLOATS, blocks, times};
use mixprec::*;
use std::ptr::null;

const F32: mxp_dtype = MXP_DTYPE_F32;
const I32: mxp_dtype = MXP_DTYPE_I32;

fn shape(g: &mut Draw) -> (i64, i64) {
    let [rows, cols] = g.pick(&[[40, 600], [40, 600], [2, 50_000]]);
    (g.count(rows), g.width(cols, 8))
}

pub fn route(g: &mut Draw) -> *mut mxp_route_args {
    let (tokens, groups, dtype) = (g.count(100), g.maybe(|g| g.count(8)), g.tag(FLOATS));
    let size = g.width(if groups == 0 { 300 } else { 80 }, 8);
    let experts = times([groups.max(1), size]);
    let mut a = mxp_route_args { dtype, tokens, experts, groups, k: g.count(size.clamp(1, 8)), ..g.blank() };
    (a.scoring, a.renormalize, a.solver) = (g.tag(&[MXP_SCORING_SOFTMAX, MXP_SCORING_SIGMOID]), g.flag(), g.solver());
    (a.logits, a.logits_stride) = g.rows("logits", dtype, tokens, experts);
    // Choosing takes k passes over a row, and sorting a pass over the pairs for each expert.
    let pairs = if times([tokens, experts, a.k]) > 1 << 24 { -1 } else { times([tokens, a.k]) };
    (a.choices, a.weights) = (g.array("choices", I32, pairs), g.maybe(|g| g.array("weights", F32, pairs)));
    a.top_groups = g.given(groups != 0, |g| g.count(groups.clamp(1, 8)));
    (a.group_terms, a.scale) = (g.tag(&[0, 1, 2]), g.float(2.5));
    a.selection_bias = g.maybe(|g| g.array("selection_bias", F32, experts));
    if experts < 1 << 15 && g.chance(0.5) {
        a.row_ends = g.maybe(|g| g.array("row_ends", I32, experts));
        [a.row_pairs, a.row_tokens, a.pair_rows] =
            ["row_pairs", "row_tokens", "pair_rows"].map(|name| g.maybe(|g| g.array(name, I32, pairs)));
    }
    g.host(a)
}

pub fn sample(g: &mut Draw) -> *mut mxp_sample_args {
    let ((rows, vocab), dtype, drafts) = (shape(g), g.tag(FLOATS), g.maybe(|g| g.count(3)));
    let mut a = mxp_sample_args { dtype, rows, vocab, drafts, solver: g.solver(), ..g.blank() };
    let positions = times([rows, drafts.saturating_add(1)]);
    let table = |g: &mut Draw, name, dtype, rows, cols| g.given(0.4, |g| g.rows(name, dtype, rows, cols));
    (a.logits, a.logits_stride) = g.rows("logits", dtype, positions, vocab);
    // The work is limited even where one row of logits serves all positions.
    a.tokens = g.array("tokens", I32, if times([positions, vocab]) > 1 << 22 { -1 } else { positions });
    (a.logprobs, a.processed_logprobs) = (g.maybe(|g| g.array("logprobs", F32, positions)), g.flag());
    let (probs, mask) = (table(g, "probs", F32, positions, vocab), table(g, "mask", I32, positions, blocks(vocab, 32)));
    (a.probs, a.probs_stride, a.mask, a.mask_stride) = (probs.0.cast(), probs.1, mask.0.cast(), mask.1);

    // Rows that advance may not share a slot.
    (a.slots, a.advance) = (g.maybe(|g| g.tamely(|g| g.integers("slots", rows, |_, row| (row ^ 1) - 1))), g.flag());
    a.slot_count = if a.slots.is_null() { rows } else { g.count(4) };
    let slots = a.slot_count;
    let (bias, counts) = (table(g, "bias", F32, slots, vocab), table(g, "counts", I32, slots, vocab));
    (a.bias, a.bias_stride, a.counts, a.counts_stride) = (bias.0.cast(), bias.1, counts.0.cast(), counts.1);
    let setting = |g: &mut Draw, name| g.maybe(|g| g.array::<f32>(name, F32, slots).cast_const());
    [a.soft_cap, a.temperature, a.top_p, a.min_p] =
        ["soft_cap", "temperature", "top_p", "min_p"].map(|name| setting(g, name));
    [a.repetition_penalty, a.frequency_penalty, a.presence_penalty] =
        ["repetition_penalty", "frequency_penalty", "presence_penalty"]
            .map(|name| if a.counts.is_null() { null() } else { setting(g, name) });
    a.top_k = g.maybe(|g| g.indices("top_k", slots, vocab));
    (a.seeds, a.offsets) =
        (g.maybe(|g| g.array("seeds", MXP_DTYPE_U64, slots)), g.maybe(|g| g.array("offsets", MXP_DTYPE_U64, slots)));

    a.draft_tokens = g.indices("draft_tokens", times([rows, drafts]), vocab);
    let draft_probs = table(g, "draft_probs", F32, times([rows, drafts]), vocab);
    (a.draft_probs, a.draft_probs_stride) = (draft_probs.0.cast(), draft_probs.1);
    a.accepted = g.maybe(|g| g.array("accepted", I32, rows));
    g.host(a)
}

pub fn top_k(g: &mut Draw) -> *mut mxp_top_k_args {
    let ((rows, cols), dtype) = (shape(g), g.tag(FLOATS));
    let mut a = mxp_top_k_args { dtype, rows, cols, k: g.count(cols.clamp(1, 3000)), solver: g.solver(), ..g.blank() };
    ((a.x, a.x_stride), a.soft_cap) = (g.rows("x", dtype, rows, cols), g.maybe(|g| g.float(2.0)));
    let chosen = times([rows, a.k]);
    (a.indices, a.values) = (g.array("indices", I32, chosen), g.maybe(|g| g.array("values", dtype, chosen)));
    a.logprobs = g.maybe(|g| g.array("logprobs", F32, chosen));
    g.host(a)
}

pub fn cross_entropy(g: &mut Draw) -> *mut mxp_cross_entropy_args {
    let ((rows, vocab), dtype, label_dtype) = (shape(g), g.tag(FLOATS), g.tag(&[I32, I32, MXP_DTYPE_I64]));
    let mut a = mxp_cross_entropy_args { dtype, label_dtype, rows, vocab, solver: g.solver(), ..g.blank() };
    (a.logits, a.logits_stride) = g.rows("logits", dtype, rows, vocab);
    a.labels =
        if label_dtype == I32 { g.indices("labels", rows, vocab).cast() } else { g.array("labels", label_dtype, rows) };
    (a.ignore_index, a.mean) = (g.number(1), g.flag());
    [a.label_smoothing, a.soft_cap] = [0.1, 2.0].map(|value| g.maybe(|g| g.float(value)));
    (a.losses, a.loss) =
        (g.array("losses", F32, rows), g.given(if a.mean == 0 { 0.5 } else { 1.0 }, |g| g.array("loss", F32, 1)));
    (a.grad_logits, a.grad_logits_stride) = g.given(0.7, |g| g.rows("grad_logits", dtype, rows, vocab));
    let (grad_loss, stride) = g.maybe(|g| g.rows("grad_loss", F32, rows, 1));
    (a.grad_loss, a.grad_loss_stride) = (grad_loss.cast(), stride);
    g.host(a)
}

/// The batch, the heads, the queries and the keys, and the number of rows.
fn scores(g: &mut Draw) -> ([i64; 4], i64) {
    let [queries, keys] = g.pick(&[[20, 600], [20, 600], [2, 20_000]]);
    let shape = [g.count(2), g.count(3), g.count(queries), g.width(keys, 8)];
    (shape, times([shape[0], shape[1], shape[2]]))
}

pub fn scaled_softmax(g: &mut Draw) -> *mut mxp_scaled_softmax_args {
    let (([batch, heads, q_length, kv_length], rows), dtype) = (scores(g), g.tag(FLOATS));
    let mut a = mxp_scaled_softmax_args { dtype, batch, heads, q_length, kv_length, solver: g.solver(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", dtype, rows, kv_length);
    (a.y, a.y_stride) = g.rows("y", dtype, rows, kv_length);
    (a.mask, a.mask_strides) = g.maybe(|g| g.tensor("mask", MXP_DTYPE_U8, kv_length, [batch, heads, q_length]));
    (a.scale, a.causal) = (g.float(0.5), g.flag());
    g.host(a)
}

pub fn scaled_softmax_backward(g: &mut Draw) -> *mut mxp_scaled_softmax_backward_args {
    let (([batch, heads, q_length, kv_length], rows), dtype) = (scores(g), g.tag(FLOATS));
    let mut a = mxp_scaled_softmax_backward_args { dtype, batch, heads, q_length, kv_length, ..g.blank() };
    (a.y, a.y_stride) = g.rows("y", dtype, rows, kv_length);
    (a.grad_y, a.grad_y_stride) = g.rows("grad_y", dtype, rows, kv_length);
    (a.grad_x, a.grad_x_stride) = g.rows("grad_x", dtype, rows, kv_length);
    (a.scale, a.causal, a.solver) = (g.float(0.5), g.flag(), g.solver());
    g.host(a)
}
