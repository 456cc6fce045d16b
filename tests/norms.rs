//! LayerNorm and plain RMSNorm. `rms_options.rs` has the rest of RMSNorm.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::rows::{assert_close, random, shapes};
use crate::support::{Backend, Buffer, ok, tag};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    rms_norm_plain_and_fused,
    layer_norm_and_its_gradients,
    a_large_mean_and_squares_beyond_f16,
    gradients_of_no_rows_are_zero,
    two_rows_2_31_elements_apart: heavy,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn rms_norm_plain_and_fused(backend: &Backend) {
    let floats = [Float::F32, Float::F16, Float::BF16, Float::F64];
    for ((shape @ [rows, cols], place), float) in shapes().flat_map(|shape| floats.map(|float| (shape, float))) {
        let [x, added] = [1, 2].map(|seed| random(float, shape, seed));
        let weights = random(float, [1, cols], 3);
        for (fused, in_place) in [(false, false), (true, false), (true, true)] {
            let [input, residual, weight] = [&x, &added, &weights].map(|values| place.input(backend, float, values));
            let (output, stride) = (place.output(backend, float, shape), place.stride(cols));
            let y = if in_place { &input } else { &output };
            let args = args!(
                mxp_rms_norm_args,
                mxp_rms_norm_args_init {
                    dtype: tag(float),
                    rows: rows as i64,
                    cols: cols as i64,
                    x: input.ptr(),
                    x_stride: stride,
                    y: y.ptr(),
                    y_stride: stride,
                    eps: 0.01,
                    residual: if fused { residual.ptr() } else { null_mut() },
                    residual_stride: stride,
                    weight: if in_place { null() } else { weight.ptr() }
                }
            );
            ok(unsafe { mxp_rms_norm(&args, backend.stream) });
            let sums: Vec<f64> = x
                .concat()
                .iter()
                .zip(added.concat())
                .map(|(x, r)| if fused { float.wide_round(x + r) } else { *x })
                .collect();
            assert!(residual.read() == if fused { sums.clone() } else { added.concat() }, "{float:?} {shape:?}");
            let expected = sums.chunks(cols).flat_map(|row| {
                let scale = (mean(row.iter().map(|x| x * x)) + 0.01).sqrt().recip();
                row.iter()
                    .zip(&weights[0])
                    .map(move |(x, w)| x * scale * if in_place { 1.0 } else { *w })
                    .map(|y| (y, y.abs()))
            });
            assert_close(float, &y.read(), &expected.collect::<Vec<_>>(), cols, &format!("{shape:?} {place:?}"));
        }
    }
}

fn layer_norm_and_its_gradients(backend: &Backend) {
    let same = [Float::F16, Float::BF16, Float::F64].map(|float| (float, float));
    let pairs: Vec<_> = Float::ALL.map(|y| (Float::F32, y)).into_iter().chain(same).collect();
    // With this many rows a GPU takes all the gradients in one pass.
    let tall = [([3100, 264], &pairs[2]), ([3101, 72], &pairs[4]), ([3100, 8], &pairs[3]), ([3080, 1032], &pairs[4])];
    let tall = tall.map(|(shape, pair)| ((shape, Placement::TIGHT), pair));
    let cases = shapes().flat_map(|shape| pairs.iter().map(move |pair| (shape, pair)));
    for ((shape @ [rows, cols], place), &(x_type, y_type)) in cases.chain(tall.into_iter().filter(|_| backend.is_gpu()))
    {
        let (real, affine) = (if x_type == Float::F64 { x_type } else { Float::F32 }, place.padding != 16);
        let (x, grad, mut both) = (random(x_type, shape, 1), random(y_type, shape, 2), random(y_type, [2, cols], 3));
        if !affine {
            both = vec![vec![1.0; cols], vec![0.0; cols]];
        }
        let (input, grad_y) = (place.input(backend, x_type, &x), place.input(backend, y_type, &grad));
        let [gamma, beta] = [0, 1].map(|i| place.input(backend, y_type, &vec![both[i].clone()]));
        let outputs = [
            (y_type, shape),
            (real, [1, rows]),
            (real, [1, rows]),
            (x_type, shape),
            (y_type, [1, cols]),
            (y_type, [1, cols]),
        ];
        let (out, stride) = (outputs.map(|(float, shape)| place.output(backend, float, shape)), place.stride(cols));
        let forward = args!(
            mxp_layer_norm_args,
            mxp_layer_norm_args_init {
                x_dtype: tag(x_type),
                y_dtype: tag(y_type),
                rows: rows as i64,
                cols: cols as i64,
                x: input.ptr(),
                x_stride: stride,
                eps: 0.01,
                gamma: if affine { gamma.ptr() } else { null() },
                beta: if affine { beta.ptr() } else { null() },
                y: out[0].ptr(),
                y_stride: stride,
                mean: out[1].ptr(),
                rstd: out[2].ptr()
            }
        );
        let backward = args!(
            mxp_layer_norm_backward_args,
            mxp_layer_norm_backward_args_init {
                forward: &forward,
                grad_y: grad_y.ptr(),
                grad_y_stride: stride,
                grad_x: out[3].ptr(),
                grad_x_stride: stride,
                grad_gamma: out[4].ptr(),
                grad_beta: out[5].ptr()
            }
        );
        ok(unsafe { mxp_layer_norm(&forward, backend.stream) });
        ok(unsafe { mxp_layer_norm_backward(&backward, backend.stream) });

        let mut expected = [vec![], vec![], vec![], vec![], vec![(0.0, 0.0); cols], vec![(0.0, 0.0); cols]];
        for (x, grad) in x.iter().zip(&grad) {
            let (center, size) = (mean(x.iter().copied()), mean(x.iter().map(|x| x.abs())));
            let rstd = (mean(x.iter().map(|x| (x - center).powi(2))) + 0.01).sqrt().recip();
            let (hat, reach, u) = (
                |i: usize| (x[i] - center) * rstd,
                |i: usize| (x[i].abs() + size) * rstd,
                |i: usize| grad[i] * both[0][i],
            );
            let (mean_u, product) = (mean((0..cols).map(u)), mean((0..cols).map(|i| u(i) * hat(i))));
            let spread = mean((0..cols).map(|i| u(i).abs() * (1.0 + reach(i))));
            expected[1].push((center, size));
            expected[2].push((rstd, rstd));
            for i in 0..cols {
                expected[0].push((hat(i) * both[0][i] + both[1][i], reach(i) * both[0][i].abs() + both[1][i].abs()));
                expected[3]
                    .push((rstd * (u(i) - mean_u - hat(i) * product), rstd * (u(i).abs() + (1.0 + reach(i)) * spread)));
                for (output, value, terms) in [(4, hat(i), reach(i)), (5, 1.0, 1.0)] {
                    let (sum, total) = expected[output][i];
                    expected[output][i] = (sum + grad[i] * value, total + grad[i].abs() * terms);
                }
            }
        }
        for (i, expected) in expected.iter().enumerate() {
            assert_close(
                outputs[i].0,
                &out[i].read(),
                expected,
                rows.max(cols),
                &format!("output {i} {x_type:?} {shape:?} {place:?}"),
            );
        }
    }
}

fn a_large_mean_and_squares_beyond_f16(backend: &Backend) {
    let place = Placement::TIGHT;
    for cols in [2, 5000] {
        let x = place.input(backend, Float::F32, &vec![[10000.0, 10001.0].repeat(cols / 2)]);
        ok(unsafe {
            mxp_layer_norm_f32_f32(
                x.ptr(),
                null(),
                null(),
                x.ptr(),
                null_mut(),
                null_mut(),
                1,
                cols as i64,
                0.0,
                backend.stream,
            )
        });
        assert_close(Float::F32, &x.read(), &[(-1.0, 1.0), (1.0, 1.0)].repeat(cols / 2), 1, "a large mean");
    }
    let [x, residual] = [300.0; 2].map(|value| place.input(backend, Float::F16, &vec![vec![value; 4096]]));
    let y = place.output(backend, Float::F16, [1, 4096]);
    ok(unsafe { mxp_rms_norm_f16(x.ptr(), null(), y.ptr(), 1, 4096, 1e-6, backend.stream) });
    ok(unsafe { mxp_add_rms_norm_f16(x.ptr(), residual.ptr(), null(), x.ptr(), 1, 4096, 1e-6, backend.stream) });
    assert_eq!([y.read(), x.read(), residual.read()], [1.0, 1.0, 600.0].map(|value| vec![value; 4096]));
}

fn gradients_of_no_rows_are_zero(backend: &Backend) {
    let [gamma, beta] = [(); 2].map(|()| Placement::TIGHT.output(backend, Float::BF16, [1, 9]));
    ok(unsafe {
        mxp_layer_norm_backward_f32_bf16(
            null(),
            null(),
            null(),
            null(),
            null(),
            null_mut(),
            gamma.ptr(),
            beta.ptr(),
            0,
            9,
            backend.stream,
        )
    });
    assert_eq!([gamma.read(), beta.read()], [[0.0; 9]; 2]);
}

fn two_rows_2_31_elements_apart(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let far = Buffer::raw(backend, 2 * (FAR + 64));
    [(0, 3.0), (FAR, -5.0)].into_iter().for_each(|(at, value)| far.write(2 * at, &Float::BF16.bytes(&[value; 64])));
    let args = args!(
        mxp_rms_norm_args,
        mxp_rms_norm_args_init {
            dtype: MXP_DTYPE_BF16,
            rows: 2,
            cols: 64,
            x: far.ptr(),
            x_stride: FAR as i64,
            y: far.ptr(),
            y_stride: FAR as i64
        }
    );
    ok(unsafe { mxp_rms_norm(&args, backend.stream) });
    assert_eq!([0, FAR].map(|at| Float::BF16.values(&far.read_part(2 * at, 128))), [[1.0; 64], [-1.0; 64]]);
}
