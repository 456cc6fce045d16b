//! The gates.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::rows::{assert_close, random, shapes};
use crate::support::{Backend, ok, tag};
use mixprec::*;

cases! {
    both_gates,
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
