//! Argmax, and the routing of tokens to experts and back.

use crate::reference::Float;
use crate::reference::sampling::ranked;
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::convert::Placement;
use crate::support::rows::{assert_close, integers, random, shapes};
use crate::support::{Backend, Buffer, data, ok, tag};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    argmax_takes_the_first_of_the_largest_numbers,
    routing_weights,
    renormalized_weights_survive_extreme_logits,
    biases_and_groups_steer_the_choice,
    routing_sorts_as_the_sort_does,
    bad_groups_are_refused,
    the_sort_is_stable,
    combining_weighs_each_tokens_rows,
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

/// The experts that a token may choose from.
fn in_best_groups(biased: &[f64], [groups, top_groups, terms]: [usize; 3]) -> Vec<bool> {
    let size = biased.len() / groups.max(1);
    let score = |group: &[f64]| ranked(group).iter().take(terms).map(|&i| group[i]).sum();
    let best = ranked(&biased.chunks(size).map(score).collect::<Vec<f64>>());
    (0..biased.len()).map(|expert| best[..top_groups.max(1)].contains(&(expert / size))).collect()
}

/// The first case is DeepSeek-V3's. The biases make the scores negative, so that 0 cannot stand for an excluded expert.
fn biases_and_groups_steer_the_choice(backend: &Backend) {
    const TOKENS: usize = 21;
    let cases = [
        (256, 8, [8, 4, 2]),
        (160, 6, [8, 3, 1]),
        (96, 8, [1, 1, 2]),
        (21, 7, [3, 1, 2]),
        (32, 3, [32, 5, 2]),
        (700, 40, [5, 2, 2]),
        (1500, 2, [0, 0, 2]),
    ];
    for ((experts, k, grouping), option) in cases.into_iter().flat_map(|case| (0..8).map(move |option| (case, option)))
    {
        let [is_softmax, is_biased, renormalizes] = [1, 2, 4].map(|bit| option & bit != 0);
        let float = Float::ALL[option % 3];
        let logits = random(float, [TOKENS, experts], option as u64);
        let spread = if is_softmax { 1.0 / experts as f32 } else { 0.2 };
        let bias: Vec<f32> = data::values(Float::F32, experts, 11).iter().map(|x| (x - 8.0) * spread).collect();
        let (input, biases) = (Placement::TIGHT.input(backend, float, &logits), Buffer::floats(backend, &bias));
        let (choices, weights) =
            (Buffer::poisoned(backend, 4 * TOKENS * k, 0), Placement::TIGHT.output(backend, Float::F32, [TOKENS, k]));
        let args = args!(
            mxp_route_args,
            mxp_route_args_init {
                dtype: tag(float),
                scoring: if is_softmax { MXP_SCORING_SOFTMAX } else { MXP_SCORING_SIGMOID },
                renormalize: renormalizes.into(),
                tokens: TOKENS as i64,
                experts: experts as i64,
                k: k as i64,
                logits: input.ptr(),
                logits_stride: experts as i64,
                choices: choices.ptr(),
                weights: weights.ptr(),
                selection_bias: if is_biased { biases.ptr() } else { null() },
                groups: grouping[0] as i64,
                top_groups: grouping[1] as i64,
                group_terms: grouping[2] as i32 % 2,
                scale: 2.5
            }
        );
        ok(unsafe { mxp_route(&args, backend.stream) });
        let (mut chosen, mut expected) = (Vec::new(), Vec::new());
        for row in &logits {
            let total: f64 = row.iter().map(|z| z.exp()).sum();
            let scores: Vec<f64> =
                row.iter().map(|z| if is_softmax { z.exp() / total } else { 1.0 / (1.0 + (-z).exp()) }).collect();
            let biased: Vec<f64> =
                scores.iter().zip(&bias).map(|(s, &b)| s + if is_biased { b.into() } else { 0.0 }).collect();
            let allowed = in_best_groups(&biased, grouping);
            let best: Vec<usize> = ranked(&biased).into_iter().filter(|&expert| allowed[expert]).take(k).collect();
            let total = if renormalizes { best.iter().map(|&expert| scores[expert]).sum() } else { 1.0 };
            chosen.extend(best.iter().map(|&expert| expert as i32));
            expected.extend(best.iter().map(|&expert| 2.5 * scores[expert] / total).map(|weight| (weight, weight)));
        }
        let what = format!("{k} of {experts}, {grouping:?}, option {option}");
        assert_eq!(integers(&choices), chosen, "{what}");
        assert_close(Float::F32, &weights.read(), &expected, experts, &what);
    }
}

/// Sizes on both sides of what one block does, with ties and NaN.
fn routing_sorts_as_the_sort_does(backend: &Backend) {
    for (tokens, k, experts) in
        [(0, 2, 3), (3, 0, 5), (1, 8, 128), (16, 8, 128), (17, 8, 128), (5, 40, 512), (2, 3, 513), (7, 1, 1)]
    {
        let mut logits = data::values(Float::F32, tokens * experts, 5);
        logits.iter_mut().enumerate().for_each(|(i, z)| *z = if i % 7 == 0 { f32::NAN } else { z.round() });
        let (input, choices) = (Buffer::floats(backend, &logits), Buffer::poisoned(backend, 4 * tokens * k, 0));
        let [fused, apart] = [(); 2].map(|()| {
            [experts, tokens * k, tokens * k, tokens * k].map(|count| Buffer::poisoned(backend, 4 * count, 4))
        });
        let args = args!(
            mxp_route_args,
            mxp_route_args_init {
                dtype: MXP_DTYPE_F32,
                tokens: tokens as i64,
                experts: experts as i64,
                k: k as i64,
                logits: input.ptr(),
                logits_stride: experts as i64,
                choices: choices.ptr(),
                row_ends: fused[0].ptr(),
                row_pairs: fused[1].ptr(),
                row_tokens: fused[2].ptr(),
                pair_rows: fused[3].ptr()
            }
        );
        ok(unsafe { mxp_route(&args, backend.stream) });
        let sort = args!(
            mxp_expert_sort_args,
            mxp_expert_sort_args_init {
                tokens: args.tokens,
                experts: args.experts,
                k: args.k,
                choices: choices.ptr(),
                row_ends: apart[0].ptr(),
                row_pairs: apart[1].ptr(),
                row_tokens: apart[2].ptr(),
                pair_rows: apart[3].ptr()
            }
        );
        ok(unsafe { mxp_expert_sort(&sort, backend.stream) });
        let best = |row: &[f32]| ranked(&row.iter().map(|&z| z.into()).collect::<Vec<_>>()).into_iter().take(k);
        assert_eq!(integers(&choices), logits.chunks(experts).flat_map(best).map(|i| i as i32).collect::<Vec<_>>());
        assert_eq!(fused.each_ref().map(integers), apart.each_ref().map(integers), "{tokens} {k} {experts}");
    }
}

fn bad_groups_are_refused(backend: &Backend) {
    let buffer = Buffer::poisoned(backend, 256, 0);
    let valid = args!(
        mxp_route_args,
        mxp_route_args_init {
            dtype: MXP_DTYPE_F32,
            tokens: 1,
            experts: 64,
            k: 9,
            logits: buffer.ptr(),
            choices: buffer.ptr(),
            groups: 8,
            top_groups: 2
        }
    );
    let spoilers: &[Spoiler<mxp_route_args>] = &[
        (|a| a.groups = 7, MXP_INVALID_ARGUMENT, "must divide the 64 experts"),
        (|a| (a.groups, a.top_groups) = (64, 9), MXP_UNSUPPORTED, "at most 32"),
        (|a| a.groups = 0, MXP_INVALID_ARGUMENT, "top_groups is 2"),
        (|a| a.top_groups = 1, MXP_INVALID_ARGUMENT, "must hold the 9 experts"),
        (|a| a.group_terms = 3, MXP_INVALID_ARGUMENT, "group_terms is 3"),
        (|a| a.scale = f32::NAN, MXP_INVALID_ARGUMENT, "scale is NaN"),
        (|a| (a.row_ends, a.choices) = (a.choices, null_mut()), MXP_INVALID_ARGUMENT, "choices is NULL"),
    ];
    check_spoilers("mxp_route", valid, spoilers, |args| unsafe { mxp_route(args, backend.stream) });
    assert!(buffer.is_untouched());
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
        let (k, addend) = ([3, 8, 11][cols % 3], random(float, shape, 3));
        let has_addend = place.padding > 0;
        let (x, weighted) = (random(float, [6, cols], 1), place.padding != 16);
        let (rows, weights): (Vec<i32>, _) = (
            (0..(k * tokens) as i32).map(|pair| (pair * 5 + 2) % 8 - 1).collect(),
            data::values(Float::F32, k * tokens, 2),
        );
        let (input, at, by, out) = (
            place.input(backend, float, &x),
            Buffer::of(backend, &rows),
            Buffer::floats(backend, &weights),
            if has_addend { place.input(backend, float, &addend) } else { place.output(backend, float, shape) },
        );
        let args = args!(
            mxp_combine_args,
            mxp_combine_args_init {
                dtype: tag(float),
                tokens: tokens as i64,
                k: k as i64,
                cols: cols as i64,
                x: input.ptr(),
                x_stride: place.stride(cols),
                rows: 6,
                pair_rows: at.ptr(),
                weights: if weighted { by.ptr() } else { null() },
                out: out.ptr(),
                out_stride: place.stride(cols),
                addend: if has_addend { out.ptr() } else { null() },
                addend_stride: place.stride(cols)
            }
        );
        ok(unsafe { mxp_combine(&args, backend.stream) });
        let element = |i: usize| {
            let term = |pair: usize| {
                Some(x.get(rows[pair] as usize)?[i % cols] * if weighted { weights[pair].into() } else { 1.0 })
            };
            (k * (i / cols)..)
                .take(k)
                .filter_map(term)
                .chain(has_addend.then(|| addend[i / cols][i % cols]))
                .fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
        };
        assert_close(
            float,
            &out.read(),
            &(0..tokens * cols).map(element).collect::<Vec<_>>(),
            k,
            &format!("{shape:?}"),
        );
    }
}
