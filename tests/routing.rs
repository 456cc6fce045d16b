//! Argmax, and the routing of tokens to experts and back.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::rows::{assert_close, integers, random, shapes};
use crate::support::{Backend, Buffer, data, ok, tag};
use mixprec::*;
use std::ptr::null;

cases! {
    argmax_takes_the_first_of_the_largest_numbers,
    routing_weights,
    renormalized_weights_survive_extreme_logits,
    the_sort_is_stable,
    combining_weighs_each_tokens_rows,
}

/// The indices in the order of choosing.
fn ranked(row: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..row.len()).collect();
    order.sort_by(|&a, &b| row[b].partial_cmp(&row[a]).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan())));
    order
}

fn argmax_takes_the_first_of_the_largest_numbers(backend: &Backend) {
    for ((shape @ [rows, cols], place), float) in shapes().flat_map(|shape| Float::ALL.map(|float| (shape, float))) {
        let mut x = random(float, shape, 1);
        for (row, values) in x.iter_mut().enumerate() {
            let special = [&[][..], &[f64::NAN, f64::NEG_INFINITY], &[-1.0, -0.0, 0.0], &[f64::NAN]][row % 4];
            values.iter_mut().enumerate().for_each(|(i, x)| {
                *x = if special.is_empty() { (*x * 4.0).round() } else { special[i % special.len()] }
            });
        }
        let (input, indices, values) = (
            place.input(backend, float, &x),
            Buffer::poisoned(backend, 4 * rows, 0),
            place.output(backend, float, [1, rows]),
        );
        let args = args!(
            mxp_argmax_args,
            mxp_argmax_args_init {
                dtype: tag(float),
                rows: rows as i64,
                cols: cols as i64,
                x: input.ptr(),
                x_stride: place.stride(cols),
                indices: indices.ptr(),
                values: values.ptr()
            }
        );
        ok(unsafe { mxp_argmax(&args, backend.stream) });
        for ((row, index), value) in x.iter().zip(integers(&indices)).zip(values.read()) {
            let best = ranked(row)[0];
            assert!(
                index as usize == best && (value == row[best] || row[best].is_nan()),
                "{float:?} {shape:?}: {index}, not {best}"
            );
        }
    }
}

fn routing_weights(backend: &Backend) {
    let options =
        [(MXP_SCORING_SOFTMAX, 0), (MXP_SCORING_SOFTMAX, 1), (MXP_SCORING_SIGMOID, 0), (MXP_SCORING_SIGMOID, 1)];
    for (i, ((shape @ [tokens, experts], place), (scoring, renormalize))) in
        shapes().flat_map(|shape| options.map(|option| (shape, option))).enumerate()
    {
        let (float, k) = (Float::ALL[i % 3], experts.min(8));
        let logits = random(float, shape, 2);
        let (input, choices, weights) = (
            place.input(backend, float, &logits),
            Buffer::poisoned(backend, 4 * tokens * k, 0),
            place.output(backend, Float::F32, [1, tokens * k]),
        );
        let args = args!(
            mxp_route_args,
            mxp_route_args_init {
                dtype: tag(float),
                scoring,
                renormalize,
                tokens: tokens as i64,
                experts: experts as i64,
                k: k as i64,
                logits: input.ptr(),
                logits_stride: place.stride(experts),
                choices: choices.ptr(),
                weights: weights.ptr()
            }
        );
        ok(unsafe { mxp_route(&args, backend.stream) });
        let (mut chosen, mut expected) = (Vec::new(), Vec::new());
        for row in &logits {
            let (order, softmax) = (ranked(row), scoring == MXP_SCORING_SOFTMAX);
            let score = |&i: &usize| if softmax { row[i].exp() } else { 1.0 / (1.0 + (-row[i]).exp()) };
            let total = if renormalize == 1 {
                order[..k].iter().map(score).sum()
            } else if softmax {
                order.iter().map(score).sum()
            } else {
                1.0
            };
            chosen.extend(order[..k].iter().map(|&i| i as i32));
            expected.extend(order[..k].iter().map(|i| (score(i) / total, score(i) / total)));
        }
        assert!(integers(&choices) == chosen, "{float:?} {shape:?}");
        assert_close(Float::F32, &weights.read(), &expected, experts, &format!("{shape:?} {scoring} {renormalize}"));
    }
}

/// Sigmoids of such logits underflow, and infinite ones have no difference.
fn renormalized_weights_survive_extreme_logits(backend: &Backend) {
    let falling = |from: f32| std::array::from_fn(|i| from - i as f32);
    let total: f64 = (0..8).map(|i| f64::from(-i).exp()).sum();
    let exponential = std::array::from_fn(|i| (-(i as f64)).exp() / total);
    let cases: [([f32; 16], [f64; 8]); 6] = [
        ([-100.0; 16], [0.125; 8]),
        ([f32::MIN; 16], [0.125; 8]),
        ([f32::NEG_INFINITY; 16], [0.125; 8]),
        ([f32::INFINITY; 16], [0.125; 8]),
        (falling(-85.0), exponential),
        (falling(-1000.0), exponential),
    ];
    for (logits, expected) in cases {
        for scoring in [MXP_SCORING_SIGMOID, MXP_SCORING_SOFTMAX] {
            let (input, choices) = (Buffer::floats(backend, &logits), Buffer::poisoned(backend, 32, 0));
            let weights = Placement::TIGHT.output(backend, Float::F32, [1, 8]);
            let args = args!(
                mxp_route_args,
                mxp_route_args_init {
                    dtype: MXP_DTYPE_F32,
                    scoring,
                    renormalize: 1,
                    tokens: 1,
                    experts: 16,
                    k: 8,
                    logits: input.ptr(),
                    logits_stride: 16,
                    choices: choices.ptr(),
                    weights: weights.ptr()
                }
            );
            ok(unsafe { mxp_route(&args, backend.stream) });
            let what = format!("{scoring} {logits:?}");
            assert_close(Float::F32, &weights.read(), &expected.map(|weight| (weight, weight)), 16, &what);
        }
    }
}

fn the_sort_is_stable(backend: &Backend) {
    for (tokens, k, experts) in [(0, 2, 3), (1, 1, 1), (5, 2, 0), (33, 4, 32), (3000, 8, 256), (700, 3, 600)] {
        let choices: Vec<i32> = data::values(Float::F32, tokens * k, 3)
            .iter()
            .map(|x| ((x + 1.5) * experts as f32 / 3.0).floor() as i32)
            .collect();
        let (input, outputs) = (
            Buffer::of(backend, &choices),
            [experts, tokens * k, tokens * k, tokens * k].map(|count| Buffer::poisoned(backend, 4 * count, 4)),
        );
        let args = args!(
            mxp_expert_sort_args,
            mxp_expert_sort_args_init {
                tokens: tokens as i64,
                experts: experts as i64,
                k: k as i64,
                choices: input.ptr(),
                row_ends: outputs[0].ptr(),
                row_pairs: outputs[1].ptr(),
                row_tokens: outputs[2].ptr(),
                pair_rows: outputs[3].ptr()
            }
        );
        ok(unsafe { mxp_expert_sort(&args, backend.stream) });
        let (expert, mut pairs): (_, Vec<i32>) =
            (|pair: i32| (choices[pair as usize] as usize).min(experts), (0..(tokens * k) as i32).collect());
        pairs.sort_by_key(|&pair| expert(pair));
        let mut rows = vec![-1; pairs.len()];
        pairs
            .iter()
            .zip(0..)
            .filter(|(pair, _)| expert(**pair) < experts)
            .for_each(|(&pair, row)| rows[pair as usize] = row);
        let ends = (0..experts).map(|e| pairs.partition_point(|&pair| expert(pair) <= e) as i32).collect();
        let row_tokens = pairs.iter().map(|&pair| if expert(pair) < experts { pair / k as i32 } else { -1 }).collect();
        assert!(outputs.each_ref().map(integers) == [ends, pairs, row_tokens, rows], "{tokens} {k} {experts}");
    }
}

fn combining_weighs_each_tokens_rows(backend: &Backend) {
    for ((shape @ [tokens, cols], place), float) in shapes().flat_map(|shape| Float::ALL.map(|float| (shape, float))) {
        let (x, weighted) = (random(float, [6, cols], 1), place.padding != 16);
        let (rows, weights): (Vec<i32>, _) = (
            (0..3 * tokens as i32).map(|pair| (pair * 5 + 2) % 8 - 1).collect(),
            data::values(Float::F32, 3 * tokens, 2),
        );
        let (input, at, by, out) = (
            place.input(backend, float, &x),
            Buffer::of(backend, &rows),
            Buffer::floats(backend, &weights),
            place.output(backend, float, shape),
        );
        let args = args!(
            mxp_combine_args,
            mxp_combine_args_init {
                dtype: tag(float),
                tokens: tokens as i64,
                k: 3,
                cols: cols as i64,
                x: input.ptr(),
                x_stride: place.stride(cols),
                rows: 6,
                pair_rows: at.ptr(),
                weights: if weighted { by.ptr() } else { null() },
                out: out.ptr(),
                out_stride: place.stride(cols)
            }
        );
        ok(unsafe { mxp_combine(&args, backend.stream) });
        let element = |i: usize| {
            let term = |pair: usize| {
                Some(x.get(rows[pair] as usize)?[i % cols] * if weighted { weights[pair].into() } else { 1.0 })
            };
            (3 * (i / cols)..)
                .take(3)
                .filter_map(term)
                .fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
        };
        assert_close(
            float,
            &out.read(),
            &(0..tokens * cols).map(element).collect::<Vec<_>>(),
            3,
            &format!("{shape:?}"),
        );
    }
}
