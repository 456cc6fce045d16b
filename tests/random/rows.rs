//! Random calls to the norms, the elementwise operations, routing and the optimizer.

use super::draw::{Draw, FLOATS, NUMBERS, times};
use mixprec::*;

const F32: mxp_dtype = MXP_DTYPE_F32;
const I32: mxp_dtype = MXP_DTYPE_I32;

fn shape(g: &mut Draw) -> (i64, i64) {
    let [rows, cols] = g.pick(&[[100, 600], [100, 600], [4, 40_000]]);
    (g.count(rows), g.width(cols, 8))
}

fn any_stored_type(g: &mut Draw) -> mxp_dtype {
    g.tag(&[NUMBERS, &[MXP_DTYPE_E4M3, MXP_DTYPE_E5M2, MXP_DTYPE_E4M3_FNUZ, MXP_DTYPE_U8]].concat())
}

pub fn rms_norm(g: &mut Draw) -> *mut mxp_rms_norm_args {
    let ((rows, cols), dtype) = (shape(g), g.tag(NUMBERS));
    let mut a = mxp_rms_norm_args { dtype, rows, cols, eps: g.float(1e-5).into(), solver: g.solver(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", dtype, rows, cols);
    (a.y, a.y_stride) = g.rows("y", dtype, rows, cols);
    (a.residual, a.residual_stride) = g.maybe(|g| g.rows("residual", dtype, rows, cols));
    a.weight = g.maybe(|g| g.array("weight", dtype, cols));
    g.host(a)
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

pub fn gate(g: &mut Draw) -> *mut mxp_gate_args {
    let ((rows, cols), dtype, kind) = (shape(g), g.tag(NUMBERS), g.tag(&[MXP_GATE_SILU, MXP_GATE_GPT_OSS]));
    let mut a = mxp_gate_args { dtype, kind, rows, cols, solver: g.solver(), ..g.blank() };
    (a.gate, a.gate_stride) = g.rows("gate", dtype, rows, if kind == MXP_GATE_SILU { cols } else { times([2, cols]) });
    (a.up, a.up_stride) = g.given(kind == MXP_GATE_SILU, |g| g.rows("up", dtype, rows, cols));
    (a.out, a.out_stride) = g.rows("out", dtype, rows, cols);
    g.host(a)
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
