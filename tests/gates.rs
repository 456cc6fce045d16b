//! The gates and their gradients.

use crate::reference::Float;
use crate::reference::gates::{ACTIVATIONS, activate};
use crate::support::convert::Placement;
use crate::support::rows::{Rows, assert_close, random, shapes};
use crate::support::{Backend, fails, ok, tag};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    both_gates,
    every_gate_and_its_gradients,
    gradients_at_and_beyond_the_limit,
    refusals,
}

const NUMBERS: [Float; 4] = [Float::F32, Float::F16, Float::BF16, Float::F64];

fn both_gates(backend: &Backend) {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    for ((shape @ [rows, cols], place), float) in shapes().flat_map(|shape| NUMBERS.map(|float| (shape, float))) {
        let mut x = random(float, [rows, 2 * cols], 1);
        x.iter_mut().flatten().for_each(|value| *value *= 4.0);
        let input = place.input(backend, float, &x);
        for kind in [MXP_GATE_SILU, MXP_GATE_GPT_OSS] {
            let (out, stride) = (place.output(backend, float, shape), place.stride(2 * cols));
            let args = args!(
                mxp_gate_args,
                mxp_gate_args_init {
                    dtype: tag(float),
                    kind,
                    rows: rows as i64,
                    cols: cols as i64,
                    gate: input.ptr(),
                    gate_stride: stride,
                    up: input.ptr::<u8>().wrapping_add(cols * float.size()).cast(),
                    up_stride: stride,
                    out: out.ptr(),
                    out_stride: place.stride(cols)
                }
            );
            ok(unsafe { mxp_gate(&args, backend.stream) });
            let expected = |row: &[f64], i: usize| {
                let (g, u) = (row[2 * i].min(7.0), row[2 * i + 1].clamp(-7.0, 7.0));
                let silu = row[i] * sigmoid(row[i]) * row[cols + i];
                if kind == MXP_GATE_SILU {
                    (silu, silu.abs())
                } else {
                    (g * sigmoid(1.702 * g) * (u + 1.0), g.abs() * (u.abs() + 1.0))
                }
            };
            let expected: Vec<_> = x.iter().flat_map(|row| (0..cols).map(move |i| expected(row, i))).collect();
            assert_close(float, &out.read(), &expected, 1, &format!("kind {kind} {shape:?} {place:?}"));
        }
    }
    let x = Placement::TIGHT.input(backend, Float::F16, &vec![vec![f64::NAN, -60000.0, 100.0]]);
    ok(unsafe { mxp_silu_gate_f16(x.ptr(), x.ptr(), x.ptr(), 1, 3, backend.stream) });
    assert!(matches!(x.read()[..], [nan, 0.0, 10000.0] if nan.is_nan()));
}

/// Each gate value's `[out, grad_gate, grad_up]`, with the size of their terms.
fn expected(args: &mxp_gate_args, gate: f64, up: Option<f64>, grad: f64) -> [(f64, f64); 3] {
    let limit = if args.limit == 0.0 { f64::INFINITY } else { args.limit.into() };
    let alpha = if args.alpha == 0.0 { 1.0 } else { args.alpha.into() };
    let (value, slope) = activate(args.activation, gate.min(limit), alpha);
    let (factor, size) = up.map_or((1.0, 1.0), |up| (up.clamp(-limit, limit) + f64::from(args.offset), up.abs() + 1.0));
    let reach = 1.0 + gate.abs() + value.abs();
    let steepness = if args.activation == MXP_ACTIVATION_GELU_TANH { reach + 0.2 * gate.abs().powi(3) } else { reach };
    [
        (value * factor, reach * size),
        (if gate > limit { 0.0 } else { grad * factor * slope }, grad.abs() * size * steepness),
        (if up.is_some_and(|up| up.abs() > limit) { 0.0 } else { grad * value }, grad.abs() * reach),
    ]
}

fn every_gate_and_its_gradients(backend: &Backend) {
    let layouts = [(MXP_GATE_GENERAL, true), (MXP_GATE_INTERLEAVED, true), (MXP_GATE_GENERAL, false)];
    let kinds = layouts.into_iter().flat_map(|layout| ACTIVATIONS.map(|activation| (layout, activation)));
    let kinds = kinds.flat_map(|kind| NUMBERS.map(|float| (kind, float)));
    // The first shape has enough blocks that each thread takes several vectors.
    let many = ([if backend.is_gpu() { 600 } else { 2 }, 2100], Placement::TIGHT);
    let cases = kinds.zip([many].into_iter().chain(shapes().skip(1).cycle()));
    for (case, ((((kind, has_up), activation), float), (shape @ [rows, cols], place))) in cases.enumerate() {
        let [mut gates, mut ups, grads] = [1, 2, 3].map(|seed| random(float, shape, seed));
        gates.iter_mut().chain(&mut ups).flatten().for_each(|value| *value *= 4.0);
        let is_interleaved = kind == MXP_GATE_INTERLEAVED;
        let pairs = |(gates, ups): (&Vec<f64>, &Vec<f64>)| gates.iter().zip(ups).flat_map(|(&g, &u)| [g, u]).collect();
        let first: Rows = if is_interleaved { gates.iter().zip(&ups).map(pairs).collect() } else { gates.clone() };
        let [gate, up, grad_out] = [&first, &ups, &grads].map(|values| place.input(backend, float, values));
        let [out, own_gate, own_up] =
            [cols, first[0].len(), cols].map(|cols| place.output(backend, float, [rows, cols]));
        let (grad_gate, grad_up) = if case % 5 < 2 { (&gate, &up) } else { (&own_gate, &own_up) };
        let (stride, gate_stride, is_limited) = (place.stride(cols), place.stride(first[0].len()), case % 3 == 1);
        let forward = args!(
            mxp_gate_args,
            mxp_gate_args_init {
                dtype: tag(float),
                kind,
                rows: rows as i64,
                cols: cols as i64,
                gate: gate.ptr(),
                gate_stride,
                up: if has_up && !is_interleaved { up.ptr() } else { null() },
                up_stride: stride,
                out: out.ptr(),
                out_stride: stride,
                activation,
                alpha: if is_limited && activation == MXP_ACTIVATION_SILU { 1.5 } else { 0.0 },
                limit: if is_limited { 5.0 } else { 0.0 },
                offset: if is_limited { 0.5 } else { 0.0 }
            }
        );
        let backward = args!(
            mxp_gate_backward_args,
            mxp_gate_backward_args_init {
                forward: &forward,
                grad_out: grad_out.ptr(),
                grad_out_stride: stride,
                grad_gate: grad_gate.ptr(),
                grad_gate_stride: gate_stride,
                grad_up: grad_up.ptr(),
                grad_up_stride: stride
            }
        );
        ok(unsafe { mxp_gate(&forward, backend.stream) });
        ok(unsafe { mxp_gate_backward(&backward, backend.stream) });

        let inputs = gates.concat().into_iter().zip(ups.concat()).zip(grads.concat());
        let all: Vec<_> = inputs.map(|((g, u), grad)| expected(&forward, g, has_up.then_some(u), grad)).collect();
        let check = |actual: Vec<f64>, which: std::ops::Range<usize>| {
            let what = format!("outputs {which:?} of kind {kind}, activation {activation}, {shape:?} {place:?}");
            let expected: Vec<_> = all.iter().flat_map(|outputs| outputs[which.clone()].to_vec()).collect();
            assert_close(float, &actual, &expected, 1, &what);
        };
        check(out.read(), 0..1);
        check(grad_gate.read(), if is_interleaved { 1..3 } else { 1..2 });
        if !forward.up.is_null() {
            check(grad_up.read(), 2..3);
        }
    }
}

/// As with torch's `clamp`, a gradient passes at the limit itself. The gate has no lower limit.
fn gradients_at_and_beyond_the_limit(backend: &Backend) {
    let row = |values: &[f64]| Placement::TIGHT.input(backend, Float::BF16, &vec![values.to_vec()]);
    let (pairs, grad) = (row(&[7.0, -7.0, 8.0, 7.0, -9.0, -8.0]), row(&[1.0; 3]));
    let forward = args!(
        mxp_gate_args,
        mxp_gate_args_init {
            dtype: MXP_DTYPE_BF16,
            kind: MXP_GATE_INTERLEAVED,
            rows: 1,
            cols: 3,
            gate: pairs.ptr(),
            limit: 7.0
        }
    );
    let backward = args!(
        mxp_gate_backward_args,
        mxp_gate_backward_args_init { forward: &forward, grad_out: grad.ptr(), grad_gate: pairs.ptr() }
    );
    ok(unsafe { mxp_gate_backward(&backward, backend.stream) });
    assert_eq!(pairs.read(), [-7.0, 7.0, 0.0, 7.0, -7.0, 0.0]);
}

fn refusals(backend: &Backend) {
    let x = Placement::TIGHT.input(backend, Float::F32, &vec![vec![1.0; 4]]);
    let good = args!(
        mxp_gate_args,
        mxp_gate_args_init {
            dtype: MXP_DTYPE_F32,
            kind: MXP_GATE_SILU,
            rows: 1,
            cols: 4,
            gate: x.ptr(),
            up: x.ptr(),
            out: x.ptr()
        }
    );
    for (args, word) in [
        (mxp_gate_args { activation: 99, ..good }, "activation is 99"),
        (mxp_gate_args { activation: MXP_ACTIVATION_GELU, alpha: 2.0, ..good }, "alpha is 2"),
        (mxp_gate_args { limit: -1.0, ..good }, "limit is -1"),
        (mxp_gate_args { offset: f32::NAN, ..good }, "offset is NaN"),
        (mxp_gate_args { up: null(), ..good }, "up is NULL"),
    ] {
        fails(unsafe { mxp_gate(&args, backend.stream) }, MXP_INVALID_ARGUMENT, &[word]);
    }
    let backward = args!(
        mxp_gate_backward_args,
        mxp_gate_backward_args_init { forward: &good, grad_out: x.ptr(), grad_gate: x.ptr(), grad_up: null_mut() }
    );
    fails(unsafe { mxp_gate_backward(&backward, backend.stream) }, MXP_INVALID_ARGUMENT, &["grad_up is NULL"]);
    assert_eq!(x.read(), [1.0; 4]);
}
