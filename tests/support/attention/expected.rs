//! What an attention problem should give, and the rules of accuracy.

use super::{DROPOUT_KEY, Inputs, Outcome, Setup};
use crate::reference::attention::{Mask, Seen, Type, p_times_v, random_word, softmax};
use mixprec::*;

const ROUNDOFF: f64 = 1.0 / (1 << 24) as f64;

struct Row {
    /// `[sequence, head, query]`.
    place: [usize; 3],
    /// What the result is measured against: exact attention, or strict mode's own lines.
    target: Vec<f64>,
    /// A result whose error sets the bound: a plain implementation's in the same type, or for fast mode strict mode's.
    rival: Vec<f64>,
    statistics: [f64; 3],
    /// Before `scale_o`.
    amax_o: f64,
    /// How far rounding may move a score, and for f32 and strict mode an element of the result.
    score_slack: f64,
    slack: f64,
}

pub struct Expected(Vec<Row>);

fn rms(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1) as f64;
    (values.map(|value| value * value).sum::<f64>() / count).sqrt()
}

fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

fn differences(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| if a == b { 0.0 } else { (a - b).abs() }).collect()
}

/// MIOpen's measure.
fn relative_rms(actual: &[f64], expected: &[f64]) -> f64 {
    let finite = |values: &[f64]| {
        values.iter().filter(|value| value.is_finite()).fold(1e-300, |most, value| value.abs().max(most))
    };
    rms(differences(actual, expected).into_iter()) / finite(actual).max(finite(expected))
}

impl Row {
    /// `sizes` has the largest magnitude in each of the head's keys, and in all its values.
    fn of(setup: &Setup, inputs: &Inputs, mask: &Mask, place: [usize; 3], sizes: [f64; 2]) -> Self {
        let [sequence, head, query] = place;
        let (kv_head, value_dim) = (head / (setup.heads[0] / setup.heads[1]), setup.value_dim);
        let (dim, keys, longest) = (setup.dim, setup.lengths[sequence][1], setup.longest());
        let [k, v] = [1, 2].map(|tensor| &inputs.0[tensor][sequence][kv_head]);
        let q = &inputs.0[0][sequence][head][query * dim..][..dim];
        let [descale_q, descale_k, descale_v] = [0, 1, 2].map(|i| f64::from(setup.descale(i, sequence, kv_head)));
        let [.., descale_s, scale_s, scale_o] = setup.scales.map(f64::from);
        let [k_scale, v_scale] = setup.cache_scales().unwrap_or([1.0; 2]).map(f64::from);
        let scale = setup.scale.map_or((dim as f64).sqrt().recip(), f64::from) * descale_q * descale_k * k_scale;
        let (cap, dropout, sink) = (f64::from(setup.softcap), f64::from(setup.dropout), setup.sink(head).into());
        let first_word = ((sequence * setup.heads[0] + head) * longest[0] + query) * longest[1].next_multiple_of(4);
        let see = |key: usize| {
            let ahead = mask.distance(query, key).filter(|_| !setup.is_missing(sequence, key))?;
            let ahead = if setup.symmetric { -ahead.abs() } else { ahead };
            let product = scale * q.iter().zip(&k[key * dim..]).map(|(q, k)| q * k).sum::<f64>();
            let capped = if cap == 0.0 { product } else { cap * (product / cap).tanh() };
            let score = capped
                + f64::from(setup.slope(sequence, head)) * ahead as f64
                + setup.bias_at([sequence, head, query, key]);
            let word = || random_word(DROPOUT_KEY[0], DROPOUT_KEY[1], (first_word + key) as u64);
            let kept = if dropout > 0.0 && word() < (dropout * 4_294_967_296.0) as u32 {
                0.0
            } else {
                (1.0 - dropout).recip()
            };
            (score != f64::NEG_INFINITY).then(|| Seen { score, kept, value: &v[key * value_dim..][..value_dim] })
        };
        let seen: Vec<Seen> = (0..keys).filter_map(see).collect();
        let (exact, dtype, factor) =
            (softmax(seen.iter().map(|key| key.score), sink), setup.dtype, descale_s * descale_v * v_scale);
        let (strict, value_size) = (setup.mode == MXP_FP8_MODE_STRICT, (sizes[1] * factor * scale_o).abs());
        let sums = p_times_v(&seen, &exact, value_dim, |p| {
            factor * if strict { dtype.round(p * scale_s) } else { p * scale_s }
        });
        let finish = |sums: &[f64]| sums.iter().map(|sum| setup.out.round(sum * scale_o)).collect::<Vec<_>>();
        let rival = match setup.mode {
            MXP_FP8_MODE_STRICT => Vec::new(),
            MXP_FP8_MODE_FAST => finish(&p_times_v(&seen, &exact, value_dim, |p| factor * dtype.round(p * scale_s))),
            _ => finish(&p_times_v(
                &seen,
                &softmax(seen.iter().map(|key| dtype.round(key.score)), sink),
                value_dim,
                |p| factor * dtype.round(p),
            )),
        };
        let terms = scale.abs() * sizes[0] * q.iter().map(|q| q.abs()).sum::<f64>();
        // An FP8 MMA keeps about 14 bits of its accumulator.
        let summing = if setup.mode == MXP_FP8_MODE_FAST { 1.0 / 8192.0 } else { 4.0 * (dim as f64).sqrt() * ROUNDOFF };
        let score_slack =
            summing * terms + 8.0 * ROUNDOFF * (1.0 + if seen.is_empty() { 0.0 } else { exact.largest.abs() });
        let slack = match strict {
            // Two of the probabilities may fall on the other side of a tie.
            true => 2.0 * dtype.ulp(exact.inverse_sum * scale_s / (1.0 - dropout)) * value_size,
            false => (2.0 * score_slack + 4.0 * (keys as f64).sqrt() * ROUNDOFF) * value_size / (1.0 - dropout),
        };
        let target = if strict { finish(&sums) } else { sums.iter().map(|sum| sum * scale_o).collect() };
        let statistics = [exact.log_sum_exp, exact.largest, exact.inverse_sum];
        Self { place, target, rival, statistics, amax_o: largest(&sums), score_slack, slack }
    }
}

impl Expected {
    pub fn of(setup: &Setup, inputs: &Inputs) -> Self {
        let heads: Vec<_> = (0..setup.lengths.len())
            .flat_map(|sequence| (0..setup.heads[0]).map(move |head| (sequence, head)))
            .collect();
        let mask_of = |sequence| {
            let Setup { causal, window, chunk, .. } = *setup;
            Mask { lengths: setup.lengths[sequence], causal, window, chunk, tree: setup.tree_of(sequence) }
        };
        let masks: &Vec<_> = &(0..setup.lengths.len()).map(mask_of).collect();
        let rows_of = |&(sequence, head): &(usize, usize)| {
            let sizes =
                [1, 2].map(|tensor| largest(&inputs.0[tensor][sequence][head / (setup.heads[0] / setup.heads[1])]));
            (0..setup.lengths[sequence][0])
                .map(move |query| Row::of(setup, inputs, &masks[sequence], [sequence, head, query], sizes))
        };
        let share = heads.len().div_ceil(std::thread::available_parallelism().unwrap().get());
        std::thread::scope(|scope| {
            let parts: Vec<_> = heads
                .chunks(share)
                .map(|heads| scope.spawn(|| heads.iter().flat_map(rows_of).collect::<Vec<_>>()))
                .collect();
            Self(parts.into_iter().flat_map(|part| part.join().unwrap()).collect())
        })
    }

    fn all(&self, values: impl Fn(&Row) -> &[f64]) -> Vec<f64> {
        self.0.iter().flat_map(values).copied().collect()
    }

    /// Checks `actual` against `expected`, which have `width` values for each row, within `bound(row, expected value)`.
    fn check_each(&self, name: &str, [actual, expected]: [&[f64]; 2], bound: impl Fn(&Row, f64) -> f64, what: &str) {
        assert_eq!(actual.len(), expected.len());
        let (errors, width) = (differences(actual, expected), actual.len() / self.0.len().max(1));
        let within = |i: &usize| {
            errors[*i] == 0.0 || (errors[*i].is_finite() && errors[*i] <= bound(&self.0[i / width], expected[*i]))
        };
        let wrong: Vec<_> = (0..errors.len()).filter(|i| !within(i)).collect();
        let show = |&i: &usize| {
            format!(
                "{:?}[{}] is {:.6e}, not {:.6e} +- {:.1e}",
                self.0[i / width].place,
                i % width,
                actual[i],
                expected[i],
                bound(&self.0[i / width], expected[i])
            )
        };
        let shown: Vec<_> = wrong.iter().step_by(wrong.len() / 4 + 1).map(show).collect();
        assert!(wrong.is_empty(), "{name}: {} of {} are wrong: {shown:?}; {what}", wrong.len(), errors.len());
    }

    fn check_statistics(&self, setup: &Setup, outcome: &Outcome, what: &str) {
        let strict = setup.mode == MXP_FP8_MODE_STRICT;
        for (i, name) in ["log_sum_exp", "row_max", "row_inverse_sum"].into_iter().enumerate() {
            let (actual, expected) = (&outcome.statistics[i], self.all(|row| &row.statistics[i..=i]));
            self.check_each(
                name,
                [actual, &expected],
                |row, value| (2.0 * row.score_slack + 1e-5) * if i == 2 { value } else { 1.0 },
                what,
            );
            let error = relative_rms(actual, &expected);
            assert!(!strict || error < 5e-6, "{name}: the relative rms error is {error:e}; {what}");
        }
        let expected = [
            largest(&self.all(|row| &row.statistics[2..])),
            largest(&self.all(|row| std::slice::from_ref(&row.amax_o))),
        ];
        for (i, (actual, expected)) in outcome.amax.iter().zip(expected).enumerate() {
            let bound = if strict { 5e-6 } else { [0.01, 0.07][i] };
            assert!((actual - expected).abs() <= bound * expected, "amax {i} is {actual}, not {expected}; {what}");
        }
    }

    /// The rms errors of a result and of its rival.
    pub fn errors(&self, outcome: &Outcome) -> [f64; 2] {
        let target = self.all(|row| &row.target);
        [&outcome.out, &self.all(|row| &row.rival)].map(|values| rms(differences(values, &target).into_iter()))
    }

    pub fn check(&self, setup: &Setup, outcome: &Outcome, what: &str) {
        self.check_statistics(setup, outcome, what);
        let (target, out) = (self.all(|row| &row.target), setup.out);
        if setup.mode == MXP_FP8_MODE_STRICT || out == Type::F32 {
            self.check_each("out", [&outcome.out, &target], |row, value| out.ulp(value) + row.slack, what);
            let error = relative_rms(&outcome.out, &target);
            return assert!(error < 2e-4, "out: the relative rms error is {error:e}; {what}");
        }
        // A rival that happens to beat the output's own rounding, as one can on a few values, sets no lower bound.
        let worst = largest(&differences(&self.all(|row| &row.rival), &target)).max(out.ulp(largest(&target)) / 2.0);
        self.check_each("out", [&outcome.out, &target], |_, _| 2.0 * worst, what);
        let [ours, rival] = self.errors(outcome);
        let bound = rival.max(rms(target.iter().map(|&value| out.ulp(value))) / 12f64.sqrt())
            * if setup.mode == 0 { 2.0 } else { 1.25 };
        assert!(ours <= bound, "out: the rms error is {ours:e}, over {bound:e}; {what}");
    }
}
