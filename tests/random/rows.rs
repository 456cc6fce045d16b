//! Random calls to the norms, the elementwise operations, routing and the optimizer.

use super::draw::{Draw, FLOATS, NUMBERS, times};
use crate::reference::gates::ACTIVATIONS;
use mixprec::*;
use std::ffi::c_void;

const F32: mxp_dtype = MXP_DTYPE_F32;
const I32: mxp_dtype = MXP_DTYPE_I32;

fn shape(g: &mut Draw) -> (i64, i64) {
    let [rows, cols] = g.pick(&[[100, 600], [100, 600], [4, 40_000]]);
    (g.count(rows), g.width(cols, 8))
}

fn any_stored_type(g: &mut Draw) -> mxp_dtype {
    g.tag(&[NUMBERS, &[MXP_DTYPE_E4M3, MXP_DTYPE_E5M2, MXP_DTYPE_E4M3_FNUZ, MXP_DTYPE_U8]].concat())
}

/// A buffer with the norm's shape, and the strides of its rows and heads.
fn heads_of(g: &mut Draw, name: &'static str, dtype: mxp_dtype, a: &mxp_rms_norm_args) -> (*mut c_void, [i64; 2]) {
    let (heads, length) = if a.heads == 0 && a.head_dim == 0 { (1, a.cols) } else { (a.heads, a.head_dim) };
    g.tensor(name, dtype, length, [a.rows, heads])
}

/// What both directions read.
fn rms_norm_inputs(g: &mut Draw) -> mxp_rms_norm_args {
    let ((rows, cols), dtype) = (shape(g), g.tag(NUMBERS));
    let mut a = mxp_rms_norm_args { dtype, rows, cols, eps: g.float(1e-5).into(), solver: g.solver(), ..g.blank() };
    let wide = if dtype == MXP_DTYPE_F64 { dtype } else { F32 };
    [a.weight_dtype, a.residual_dtype] = [(); 2].map(|()| g.pick(&[dtype, wide]));
    let has_heads = g.chance(0.3);
    if has_heads {
        (a.cols, a.heads, a.head_dim) = (0, g.count(5), g.width(300, 8));
    } else if g.chance(0.5) {
        (a.residual, a.residual_stride) = g.rows("residual", a.residual_dtype, rows, cols);
        (a.sum, a.sum_stride) = g.maybe(|g| g.rows("sum", a.residual_dtype, rows, cols));
    }
    (a.x, [a.x_stride, a.x_head_stride]) = heads_of(g, "x", dtype, &a);
    (a.gate, [a.gate_stride, a.gate_head_stride]) = g.given(0.3, |g| heads_of(g, "gate", dtype, &a));
    a.gate_activation = g.tag(&[0, MXP_ACTIVATION_SILU, MXP_ACTIVATION_SIGMOID]);
    a.weight = g.maybe(|g| g.array("weight", a.weight_dtype, a.cols.max(a.head_dim)));
    a.weight_offset = g.maybe(|g| g.float(1.0));
    a
}

pub fn rms_norm(g: &mut Draw) -> *mut mxp_rms_norm_args {
    let mut a = rms_norm_inputs(g);
    (a.y, [a.y_stride, a.y_head_stride]) = heads_of(g, "y", a.dtype, &a);
    a.branch_weight = g.given(!a.residual.is_null(), |g| g.maybe(|g| g.array("branch_weight", a.weight_dtype, a.cols)));
    g.host(a)
}

pub fn rms_norm_backward(g: &mut Draw) -> *mut mxp_rms_norm_backward_args {
    let (a, mut b) = (rms_norm_inputs(g), g.blank::<mxp_rms_norm_backward_args>());
    (b.grad_y, [b.grad_y_stride, b.grad_y_head_stride]) = heads_of(g, "grad_y", a.dtype, &a);
    (b.grad_x, [b.grad_x_stride, b.grad_x_head_stride]) = heads_of(g, "grad_x", a.dtype, &a);
    (b.grad_gate, [b.grad_gate_stride, b.grad_gate_head_stride]) =
        g.given(!a.gate.is_null(), |g| g.maybe(|g| heads_of(g, "grad_gate", a.dtype, &a)));
    [(b.grad_sum, b.grad_sum_stride), (b.grad_residual, b.grad_residual_stride)] = ["grad_sum", "grad_residual"]
        .map(|name| g.given(!a.residual.is_null(), |g| g.maybe(|g| g.rows(name, a.residual_dtype, a.rows, a.cols))));
    b.grad_weight = g.maybe(|g| g.array("grad_weight", a.weight_dtype, a.cols.max(a.head_dim)));
    b.forward = g.host(a);
    with_workspace!(g, b)
}

/// What both directions read. Each statistic is there with this chance.
fn layer_norm_inputs(g: &mut Draw, statistics: f64) -> mxp_layer_norm_args {
    let ((rows, cols), x_dtype) = (shape(g), g.tag(NUMBERS));
    let y_dtype = if x_dtype == F32 { g.tag(FLOATS) } else { g.tag(&[x_dtype]) };
    let mut a = mxp_layer_norm_args { x_dtype, y_dtype, rows, cols, solver: g.solver(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", x_dtype, rows, cols);
    (a.gamma, a.eps) = (g.maybe(|g| g.array("gamma", y_dtype, cols)), g.float(1e-5).into());
    let real = if x_dtype == MXP_DTYPE_F64 { x_dtype } else { F32 };
    [a.mean, a.rstd] = ["mean", "rstd"].map(|name| g.given(statistics, |g| g.array(name, real, rows)));
    a
}

pub fn layer_norm(g: &mut Draw) -> *mut mxp_layer_norm_args {
    let mut a = layer_norm_inputs(g, 0.5);
    (a.y, a.y_stride) = g.rows("y", a.y_dtype, a.rows, a.cols);
    a.beta = g.maybe(|g| g.array("beta", a.y_dtype, a.cols));
    g.host(a)
}

pub fn layer_norm_backward(g: &mut Draw) -> *mut mxp_layer_norm_backward_args {
    let (a, mut b) = (layer_norm_inputs(g, 1.0), g.blank::<mxp_layer_norm_backward_args>());
    (b.grad_y, b.grad_y_stride) = g.rows("grad_y", a.y_dtype, a.rows, a.cols);
    (b.grad_x, b.grad_x_stride) = g.given(0.8, |g| g.rows("grad_x", a.x_dtype, a.rows, a.cols));
    b.grad_gamma = g.given(if b.grad_x.is_null() { 1.0 } else { 0.5 }, |g| g.array("grad_gamma", a.y_dtype, a.cols));
    (b.grad_beta, b.forward) = (g.maybe(|g| g.array("grad_beta", a.y_dtype, a.cols)), g.host(a));
    g.host(b)
}

/// What both directions read, and the length of a row of `gate`.
fn gate_inputs(g: &mut Draw) -> (mxp_gate_args, i64) {
    let kind = g.tag(&[MXP_GATE_SILU, MXP_GATE_GPT_OSS, MXP_GATE_GENERAL, MXP_GATE_INTERLEAVED]);
    let ((rows, cols), dtype) = (shape(g), g.tag(NUMBERS));
    let mut a = mxp_gate_args { dtype, kind, rows, cols, solver: g.solver(), ..g.blank() };
    let is_interleaved = kind == MXP_GATE_GPT_OSS || kind == MXP_GATE_INTERLEAVED;
    let length = if is_interleaved { times([2, cols]) } else { cols };
    (a.gate, a.gate_stride) = g.rows("gate", dtype, rows, length);
    let has_up = !is_interleaved && (kind == MXP_GATE_SILU || g.chance(0.7));
    (a.up, a.up_stride) = g.given(has_up, |g| g.rows("up", dtype, rows, cols));
    a.activation = g.maybe(|g| g.tag(&ACTIVATIONS));
    a.alpha = g.given(a.activation == MXP_ACTIVATION_SILU, |g| g.float(1.5));
    [a.limit, a.offset] = [2.0, 1.0].map(|value| g.given(0.3, |g| g.float(value)));
    (a, length)
}

pub fn gate(g: &mut Draw) -> *mut mxp_gate_args {
    let (mut a, _) = gate_inputs(g);
    (a.out, a.out_stride) = g.rows("out", a.dtype, a.rows, a.cols);
    g.host(a)
}

pub fn gate_backward(g: &mut Draw) -> *mut mxp_gate_backward_args {
    let ((a, length), mut b) = (gate_inputs(g), g.blank::<mxp_gate_backward_args>());
    (b.grad_out, b.grad_out_stride) = g.rows("grad_out", a.dtype, a.rows, a.cols);
    (b.grad_gate, b.grad_gate_stride) = g.rows("grad_gate", a.dtype, a.rows, length);
    (b.grad_up, b.grad_up_stride) = g.given(!a.up.is_null(), |g| g.rows("grad_up", a.dtype, a.rows, a.cols));
    b.forward = g.host(a);
    g.host(b)
}

pub fn gather(g: &mut Draw) -> *mut mxp_gather_args {
    let ((rows, cols), dtype) = (shape(g), any_stored_type(g));
    let mut a = mxp_gather_args { dtype, rows, cols, table_rows: g.count(20), solver: g.solver(), ..g.blank() };
    (a.table, a.table_stride) = g.rows("table", dtype, a.table_rows, cols);
    (a.out, a.out_stride) = g.rows("out", dtype, rows, cols);
    a.indices = g.indices("indices", rows, a.table_rows);
    g.host(a)
}

pub fn cast(g: &mut Draw) -> *mut mxp_cast_args {
    let ((rows, cols), x_dtype, y_dtype) = (shape(g), any_stored_type(g), any_stored_type(g));
    let mut a = mxp_cast_args { x_dtype, y_dtype, rows, cols, scalars_in_stream_memory: g.flag(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", x_dtype, rows, cols);
    (a.y, a.y_stride) = g.rows("y", y_dtype, rows, cols);
    (a.scale, a.solver) = (g.scalar("scale", a.scalars_in_stream_memory), g.solver());
    g.host(a)
}

pub fn argmax(g: &mut Draw) -> *mut mxp_argmax_args {
    let ((rows, cols), dtype) = (shape(g), g.tag(FLOATS));
    let mut a = mxp_argmax_args { dtype, rows, cols, solver: g.solver(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", dtype, rows, cols);
    (a.indices, a.values) = (g.array("indices", I32, rows), g.maybe(|g| g.array("values", dtype, rows)));
    g.host(a)
}

pub fn expert_sort(g: &mut Draw) -> *mut mxp_expert_sort_args {
    let (tokens, experts, k) = (g.count(500), g.count(300), g.count(8));
    let mut a = mxp_expert_sort_args { tokens, experts, k, solver: g.solver(), ..g.blank() };
    // Sorting takes a pass over the pairs for each expert.
    let pairs = if times([times([tokens, k]).max(512), experts]) > 1 << 24 { -1 } else { times([tokens, k]) };
    (a.choices, a.row_ends) = (g.indices("choices", pairs, experts), g.array("row_ends", I32, experts));
    [a.row_pairs, a.row_tokens, a.pair_rows] =
        ["row_pairs", "row_tokens", "pair_rows"].map(|name| g.maybe(|g| g.array(name, I32, pairs)));
    g.host(a)
}

pub fn combine(g: &mut Draw) -> *mut mxp_combine_args {
    let ((tokens, cols), dtype) = (shape(g), g.tag(FLOATS));
    let mut a = mxp_combine_args { dtype, tokens, cols, k: g.count(8), rows: g.count(20), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", dtype, a.rows, cols);
    (a.out, a.out_stride) = g.rows("out", dtype, tokens, cols);
    let pairs = if times([tokens, a.k, cols]) > 1 << 26 { -1 } else { times([tokens, a.k]) };
    (a.pair_rows, a.weights) = (g.indices("pair_rows", pairs, a.rows), g.maybe(|g| g.array("weights", F32, pairs)));
    (a.addend, a.addend_stride) = g.maybe(|g| g.rows("addend", dtype, tokens, cols));
    a.solver = g.solver();
    g.host(a)
}

/// A list, its length and its element's size. Without `whole` it has only gradients.
fn tensors(g: &mut Draw, whole: bool) -> (*const mxp_adam_tensor, i64, usize) {
    let (mut tensors, count) = ([g.blank::<mxp_adam_tensor>(); 9], g.pick(&[1, 1, 2, 3, 9]));
    for t in &mut tensors[..count] {
        (t.count, t.param_dtype) = (g.width(20_000, 8), g.tag(FLOATS));
        [t.grad_dtype, t.moment_dtype] = [(); 2].map(|()| g.tag(&[t.param_dtype, F32]));
        t.grad = g.array("grad", t.grad_dtype, t.count);
        if whole {
            t.param = g.array("param", t.param_dtype, t.count);
            [t.m, t.v] = ["m", "v"].map(|name| g.array(name, t.moment_dtype, t.count));
            t.copy_dtype = g.tag(&FLOATS[1..]);
            t.copy = g.given(t.param_dtype == F32, |g| g.maybe(|g| g.array("copy", t.copy_dtype, t.count)));
        }
    }
    let count = if g.is_wild() { g.pick(&[0, -1, i64::MAX]) } else { count as i64 };
    (g.host(tensors).cast(), count, g.number(size_of::<mxp_adam_tensor>() as i64) as usize)
}

pub fn adam(g: &mut Draw) -> *mut mxp_adam_args {
    let mut a =
        mxp_adam_args { decay: g.tag(&[MXP_DECAY_COUPLED, MXP_DECAY_DECOUPLED]), step: g.count(1000), ..g.blank() };
    (a.tensors, a.tensor_count, a.tensor_size) = tensors(g, true);
    [a.weight_decay, a.beta1, a.beta2, a.eps, a.lr] = [0.1, 0.9, 0.99, 1e-8, 1e-2].map(|value| g.float(value));
    [a.lr_in_stream, a.grad_scale] = ["lr_in_stream", "grad_scale"].map(|name| g.scalar(name, 1));
    let taken = g.number(3);
    (a.steps_taken, a.skip) = (g.maybe(|g| g.list("steps_taken", &[taken])), g.given(0.3, |g| g.indices("skip", 1, 2)));
    a.solver = g.solver();
    g.host(a)
}

pub fn grad_norm(g: &mut Draw) -> *mut mxp_grad_norm_args {
    let mut a = mxp_grad_norm_args { solver: g.solver(), ..g.blank() };
    (a.tensors, a.tensor_count, a.tensor_size) = tensors(g, false);
    (a.max_norm, a.loss_scale) = (g.scalar("max_norm", 0), g.scalar("loss_scale", 1));
    (a.norm, a.grad_scale) = (g.array("norm", F32, 1), g.maybe(|g| g.array("grad_scale", F32, 1)));
    a.skip = g.maybe(|g| g.array("skip", I32, 1));
    with_workspace!(g, a)
}
