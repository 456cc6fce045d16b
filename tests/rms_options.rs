//! RMSNorm's options, and its gradients.

use crate::reference::Float;
use crate::reference::gates::activate;
use crate::support::convert::Placement;
use crate::support::rows::{Rows, assert_close, random, shapes};
use crate::support::tensor::Tensor;
use crate::support::{Backend, Buffer, fails, made, ok, tag};
use mixprec::*;
use std::ptr::null_mut;

cases! {
    every_option_and_the_gradients,
    more_heads_than_run_at_once,
    no_rows_give_a_weight_gradient_of_zero,
    refusals,
}

const EPS: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
struct Case {
    float: Float,
    weight: Option<Float>,
    residual: Option<Float>,
    gate: Option<mxp_activation>,
    has_branch: bool,
    offset: f32,
    /// Rows, heads and a head's length.
    shape: [usize; 3],
    place: Placement,
    /// Outputs take their inputs' places, and the workspace is small.
    is_frugal: bool,
}

/// Each value times its row's reciprocal root mean square, and that.
fn normalized(row: &[f64]) -> (Vec<f64>, f64) {
    let scale = (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + EPS).sqrt().recip();
    (row.iter().map(|x| x * scale).collect(), scale)
}

fn pointer(tensor: &Tensor, is_given: bool) -> *mut std::ffi::c_void {
    if is_given { tensor.ptr() } else { null_mut() }
}

impl Case {
    fn run(self, backend: &Backend) {
        let Self { float, shape: [rows, heads, cols], place, .. } = self;
        let (weight_type, sum_type) = (self.weight.unwrap_or(float), self.residual.unwrap_or(float));
        let (has_sum, has_gate, shape) = (self.residual.is_some(), self.gate.is_some(), [rows * heads, cols]);
        let input = |float, shape, seed| {
            let values = random(float, shape, seed);
            (place.input(backend, float, &values), values)
        };
        let [(x, xs), (gate, gates), (grad_y, grads)] = [1, 2, 3].map(|seed| input(float, shape, seed));
        let [(residual, residuals), (grad_sum, later_grads)] = [4, 5].map(|seed| input(sum_type, shape, seed));
        let [(weight, weights), (branch, branches)] = [6, 7].map(|seed| input(weight_type, [1, cols], seed));
        let [y, own_grad_x, own_grad_gate] = [(); 3].map(|()| place.output(backend, float, shape));
        let [own_sum, own_grad_residual] = [(); 2].map(|()| place.output(backend, sum_type, shape));
        let [sum, grad_x, grad_gate, grad_residual] = match self.is_frugal {
            true => [&residual, &grad_y, &gate, &grad_sum],
            false => [&own_sum, &own_grad_x, &own_grad_gate, &own_grad_residual],
        };
        let check = |name: &str, float, actual: &Tensor, expected: &[(f64, f64)]| {
            assert_close(float, &actual.read(), expected, cols.max(rows * heads), &format!("{name} of {self:?}"))
        };
        let factor = |weights: &Rows, i: usize| weights[0][i] + f64::from(self.offset);
        let weight_of = |i| if self.weight.is_some() { factor(&weights, i) } else { 1.0 };
        let gate_of = |row: usize, i: usize| self.gate.map_or((1.0, 0.0), |kind| activate(kind, gates[row][i], 1.0));

        // Forward.
        let head_stride = place.stride(cols);
        let stride = heads as i64 * head_stride;
        let forward = args!(
            mxp_rms_norm_args,
            mxp_rms_norm_args_init {
                dtype: tag(float),
                weight_dtype: tag(weight_type),
                residual_dtype: tag(sum_type),
                rows: rows as i64,
                cols: (heads * cols) as i64,
                heads: if heads > 1 { heads as i64 } else { 0 },
                head_dim: if heads > 1 { cols as i64 } else { 0 },
                eps: EPS,
                x: x.ptr(),
                x_stride: stride,
                x_head_stride: head_stride,
                y: y.ptr(),
                y_stride: stride,
                y_head_stride: head_stride,
                gate: pointer(&gate, has_gate),
                gate_stride: stride,
                gate_head_stride: head_stride,
                gate_activation: self.gate.unwrap_or(0),
                residual: pointer(&residual, has_sum),
                residual_stride: stride,
                sum: pointer(sum, has_sum && !self.is_frugal),
                sum_stride: stride,
                weight: pointer(&weight, self.weight.is_some()),
                branch_weight: pointer(&branch, self.has_branch),
                weight_offset: self.offset
            }
        );
        ok(unsafe { mxp_rms_norm(&forward, backend.stream) });
        if has_sum {
            let terms = xs.iter().zip(&residuals).flat_map(|(x, residual)| {
                let unit = normalized(x).0;
                let added = |i: usize| if self.has_branch { unit[i] * factor(&branches, i) } else { x[i] };
                (0..cols).map(|i| (added(i) + residual[i], added(i).abs() + residual[i].abs())).collect::<Vec<_>>()
            });
            check("sum", sum_type, sum, &terms.collect::<Vec<_>>());
            assert!(self.is_frugal || residual.read() == residuals.concat());
        }
        let sums = if has_sum { sum.read() } else { xs.concat() };
        let [mut ys, mut grad_xs, mut grad_gates, mut grad_weights] = [vec![], vec![], vec![], vec![(0.0, 0.0); cols]];
        for (row, sum) in sums.chunks(cols).enumerate() {
            let (unit, scale) = normalized(sum);
            let u: Vec<f64> = (0..cols).map(|i| grads[row][i] * gate_of(row, i).0 * weight_of(i)).collect();
            let product = (0..cols).map(|i| u[i] * unit[i]).sum::<f64>() / cols as f64;
            let spread = (0..cols).map(|i| (u[i] * unit[i]).abs()).sum::<f64>() / cols as f64;
            for i in 0..cols {
                let ((gate, slope), grad, plain) = (gate_of(row, i), grads[row][i], unit[i] * weight_of(i));
                let later = if has_sum { later_grads[row][i] } else { 0.0 };
                let size = scale * ((grad * weight_of(i)).abs() + u[i].abs() + unit[i].abs() * spread) + later.abs();
                ys.push((plain * gate, plain.abs() * (1.0 + gate.abs())));
                grad_xs.push((scale * (u[i] - unit[i] * product) + later, size));
                grad_gates.push((grad * plain * slope, 2.0 * (grad * plain).abs()));
                grad_weights[i].0 += grad * gate * unit[i];
                grad_weights[i].1 += (grad * unit[i]).abs() * (1.0 + gate.abs());
            }
        }
        check("y", float, &y, &ys);
        if self.has_branch {
            return;
        }

        // Backward.
        let grad_weight = place.output(backend, weight_type, [1, cols]);
        let mut backward = args!(
            mxp_rms_norm_backward_args,
            mxp_rms_norm_backward_args_init {
                forward: &forward,
                grad_y: grad_y.ptr(),
                grad_y_stride: stride,
                grad_y_head_stride: head_stride,
                grad_x: grad_x.ptr(),
                grad_x_stride: stride,
                grad_x_head_stride: head_stride,
                grad_gate: pointer(grad_gate, has_gate),
                grad_gate_stride: stride,
                grad_gate_head_stride: head_stride,
                grad_sum: pointer(&grad_sum, has_sum),
                grad_sum_stride: stride,
                grad_residual: pointer(grad_residual, has_sum),
                grad_residual_stride: stride,
                grad_weight: pointer(&grad_weight, self.weight.is_some())
            }
        );
        let wanted: usize =
            made(|bytes, _| unsafe { mxp_rms_norm_backward_workspace(&backward, backend.stream, bytes) });
        backward.workspace_bytes = if self.is_frugal { wanted.min(12 * cols + 256) } else { wanted };
        let workspace = Buffer::poisoned(backend, backward.workspace_bytes, 1);
        backward.workspace = workspace.ptr();
        ok(unsafe { mxp_rms_norm_backward(&backward, backend.stream) });
        check("grad_x", float, grad_x, &grad_xs);
        if has_sum {
            check("grad_residual", sum_type, grad_residual, &grad_xs);
        }
        if has_gate {
            check("grad_gate", float, grad_gate, &grad_gates);
        }
        if self.weight.is_some() {
            check("grad_weight", weight_type, &grad_weight, &grad_weights);
        }
        workspace.check_guards();
    }
}

/// The options of Llama, Gemma 3, FlashAttention's f32 residual, QK-norm, Qwen3.5 and Kimi Linear, and mixtures of them.
fn options(float: Float, [rows, cols]: [usize; 2], place: Placement) -> [Case; 9] {
    let (weight, wide) = (Some(float), Some(if float == Float::F64 { float } else { Float::F32 }));
    let shape = [rows, 1, cols];
    let plain = Case {
        float,
        weight,
        residual: None,
        gate: None,
        has_branch: false,
        offset: 0.0,
        shape,
        place,
        is_frugal: false,
    };
    let per_head = Case { shape: [rows.div_ceil(3), 3, cols], ..plain };
    [
        plain,
        Case { residual: weight, offset: 1.0, ..plain },
        Case { residual: weight, has_branch: true, offset: 1.0, ..plain },
        Case { residual: wide, weight: wide, ..plain },
        Case { residual: wide, weight: None, offset: 1.0, gate: Some(MXP_ACTIVATION_SILU), ..plain },
        Case { residual: wide, weight: wide, has_branch: true, ..plain },
        Case { offset: 1.0, ..per_head },
        Case { gate: Some(MXP_ACTIVATION_SILU), weight: wide, ..per_head },
        Case { gate: Some(MXP_ACTIVATION_SIGMOID), ..per_head },
    ]
}

fn every_option_and_the_gradients(backend: &Backend) {
    let floats = [Float::BF16, Float::F32, Float::F16, Float::F64];
    for (turn, (shape, place)) in shapes().enumerate() {
        for option in 0..9 {
            let case = options(floats[(turn + option) % 4], shape, place)[option];
            Case { is_frugal: (turn + 2 * option) % 5 < 2, ..case }.run(backend);
        }
    }
}

fn more_heads_than_run_at_once(backend: &Backend) {
    let share = if backend.is_gpu() && !crate::support::under_sanitizer() { 1 } else { 20 };
    options(Float::BF16, [1500 / share, 520], Placement::TIGHT)[3].run(backend);
    options(Float::F16, [12_000 / share, 72], Placement::TIGHT)[7].run(backend);
    // On a GPU: groups of a part of a warp, of some warps and of a whole block, which go round their stages.
    for (float, [rows, cols], option) in [
        (Float::BF16, [30_000, 40], 8),
        (Float::F32, [1300, 600], 0),
        (Float::F16, [1100, 2056], 1),
        (Float::BF16, [280, 16_384], 1),
    ] {
        options(float, [rows / share, cols], Placement::TIGHT)[option].run(backend);
    }
}

fn no_rows_give_a_weight_gradient_of_zero(backend: &Backend) {
    let grad_weight = Placement::TIGHT.output(backend, Float::BF16, [1, 9]);
    let forward = args!(mxp_rms_norm_args, mxp_rms_norm_args_init { dtype: MXP_DTYPE_BF16, cols: 9 });
    let backward = args!(
        mxp_rms_norm_backward_args,
        mxp_rms_norm_backward_args_init { forward: &forward, grad_weight: grad_weight.ptr() }
    );
    ok(unsafe { mxp_rms_norm_backward(&backward, backend.stream) });
    assert_eq!(grad_weight.read(), [0.0; 9]);
}

fn refusals(backend: &Backend) {
    let tensors = [(); 3].map(|()| Placement::TIGHT.input(backend, Float::F32, &vec![vec![2.0; 8]]));
    let [x, y, other] = tensors.each_ref().map(Tensor::ptr);
    let good = args!(mxp_rms_norm_args, mxp_rms_norm_args_init { dtype: MXP_DTYPE_F32, rows: 1, cols: 8, x, y });
    let (invalid, unsupported) = (MXP_INVALID_ARGUMENT, MXP_UNSUPPORTED);
    for (args, status, word) in [
        (mxp_rms_norm_args { weight_dtype: MXP_DTYPE_BF16, ..good }, unsupported, "x/weight"),
        (mxp_rms_norm_args { residual_dtype: MXP_DTYPE_F64, ..good }, unsupported, "x/residual"),
        (mxp_rms_norm_args { gate_activation: MXP_ACTIVATION_GELU, ..good }, unsupported, "gate_activation"),
        (mxp_rms_norm_args { heads: 2, head_dim: 4, residual: other, ..good }, unsupported, "heads is 2"),
        (mxp_rms_norm_args { heads: 2, head_dim: 3, ..good }, invalid, "cols is 8"),
        (mxp_rms_norm_args { heads: 2, head_dim: 4, ..good }, invalid, "y_head_stride"),
        (mxp_rms_norm_args { sum: other, ..good }, invalid, "residual is NULL"),
        (mxp_rms_norm_args { branch_weight: other, ..good }, invalid, "residual is NULL"),
        (mxp_rms_norm_args { weight_offset: f32::INFINITY, ..good }, invalid, "weight_offset"),
    ] {
        fails(unsafe { mxp_rms_norm(&args, backend.stream) }, status, &[word]);
    }
    let branched = mxp_rms_norm_args { residual: y, branch_weight: other, ..good };
    let good =
        args!(mxp_rms_norm_backward_args, mxp_rms_norm_backward_args_init { forward: &good, grad_y: y, grad_x: y });
    for (args, status, word) in [
        (mxp_rms_norm_backward_args { forward: &branched, ..good }, unsupported, "branch_weight"),
        (mxp_rms_norm_backward_args { grad_weight: other, ..good }, invalid, "workspace is NULL"),
        (mxp_rms_norm_backward_args { grad_gate: other, ..good }, invalid, "gate is NULL"),
        (mxp_rms_norm_backward_args { grad_sum: other, ..good }, invalid, "residual is NULL"),
    ] {
        fails(unsafe { mxp_rms_norm_backward(&args, backend.stream) }, status, &[word]);
    }
    assert!(tensors.iter().all(|tensor| tensor.read() == [2.0; 8]));
}
