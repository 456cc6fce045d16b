//! Sampling, the verification of drafts, and a vocabulary's top k.

use crate::reference::Float;
use crate::reference::sampling::{Settings, log_softmax, ranked, soft_capped};
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::convert::Placement;
use crate::support::driver::Graph;
use crate::support::rows::{Rows, initialized, integers, random};
use crate::support::{Alone, Backend, Buffer, data, ok, tag};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    every_setting_matches_the_reference,
    the_filters_come_in_transformers_order,
    rows_with_nan_infinities_ties_or_nothing,
    a_draw_does_not_depend_on_the_batch,
    draws_follow_their_distribution,
    verified_drafts_follow_the_targets_distribution,
    drafts_are_cut_at_the_first_refusal,
    a_draft_is_tested_with_the_stated_number,
    each_step_advances_its_slot,
    the_top_k_are_exact,
    zero_work_and_bad_arguments,
}

const INF: f64 = f64::INFINITY;
const PLAIN: Settings = Settings::PLAIN;

/// A call, with a row of `logits` for each position.
#[derive(Clone)]
struct Batch {
    float: Float,
    place: Placement,
    logits: Rows,
    settings: Vec<Settings>,
    /// `[rows, drafts]`.
    drafts: Vec<i32>,
    draft_probs: Vec<f32>,
    wants_probs: bool,
    processed_logprobs: bool,
}

#[derive(Debug, PartialEq)]
struct Drawn {
    tokens: Vec<i32>,
    accepted: Vec<i32>,
    logprobs: Vec<f64>,
    probs: Vec<f64>,
}

impl Batch {
    fn new(float: Float, logits: Rows, settings: Vec<Settings>) -> Self {
        let (drafts, draft_probs) = (Vec::new(), Vec::new());
        Self {
            float,
            place: Placement::TIGHT,
            logits,
            settings,
            drafts,
            draft_probs,
            wants_probs: true,
            processed_logprobs: false,
        }
    }

    fn run(&self, backend: &Backend) -> Drawn {
        fn padded<T: Copy>(list: &[T], length: usize, off: T) -> impl Iterator<Item = T> {
            (0..length).map(move |i| *list.get(i).unwrap_or(&off))
        }
        let (settings, place) = (&self.settings, self.place);
        let (rows, positions, vocab) = (settings.len(), self.logits.len(), self.logits[0].len());
        macro_rules! column {
            ($s:ident => $value:expr) => {
                Buffer::of(backend, &settings.iter().flat_map(|$s| $value).collect::<Vec<_>>())
            };
        }
        let stride = place.stride(vocab);
        let words = |s: &Settings| {
            let bits: Vec<_> = padded(&s.allowed, vocab.next_multiple_of(32), true).collect();
            let words = bits.chunks(32).map(|bits| bits.iter().rev().fold(0, |word, &bit| word << 1 | u32::from(bit)));
            words.collect::<Vec<_>>().repeat(positions / rows)
        };
        let (bias, counts) =
            (column!(s => padded(&s.bias, stride as usize, 0.0)), column!(s => padded(&s.counts, stride as usize, 0)));
        let (mask, penalties) = (column!(s => words(s)), [0, 1, 2].map(|i| column!(s => [s.penalties[i]])));
        let [soft_cap, temperature, top_p, min_p] =
            [0, 1, 2, 3].map(|i| column!(s => [[s.soft_cap, s.temperature, s.top_p, s.min_p][i]]));
        let (top_k, seeds, offsets) = (column!(s => [s.top_k]), column!(s => [s.seed]), column!(s => [s.offset]));
        let (drafts, draft_probs) = (Buffer::of(backend, &self.drafts), Buffer::floats(backend, &self.draft_probs));
        let logits = place.input(backend, self.float, &self.logits);
        let [tokens, accepted] = [positions, rows].map(|count| Buffer::poisoned(backend, 4 * count, 0));
        let logprobs = place.output(backend, Float::F32, [1, positions]);
        let probs = place.output(backend, Float::F32, [if self.wants_probs { positions } else { 0 }, vocab]);
        let args = args!(
            mxp_sample_args,
            mxp_sample_args_init {
                dtype: tag(self.float),
                rows: rows as i64,
                vocab: vocab as i64,
                logits: logits.ptr(),
                logits_stride: stride,
                tokens: tokens.ptr(),
                logprobs: logprobs.ptr(),
                processed_logprobs: self.processed_logprobs.into(),
                probs: if self.wants_probs { probs.ptr() } else { null_mut() },
                probs_stride: stride,
                soft_cap: soft_cap.ptr(),
                bias: if settings.iter().any(|s| !s.bias.is_empty()) { bias.ptr() } else { null() },
                bias_stride: stride,
                mask: if settings.iter().any(|s| !s.allowed.is_empty()) { mask.ptr() } else { null() },
                mask_stride: vocab.div_ceil(32) as i64,
                counts: counts.ptr(),
                counts_stride: stride,
                repetition_penalty: penalties[0].ptr(),
                frequency_penalty: penalties[1].ptr(),
                presence_penalty: penalties[2].ptr(),
                temperature: temperature.ptr(),
                top_k: top_k.ptr(),
                top_p: top_p.ptr(),
                min_p: min_p.ptr(),
                seeds: seeds.ptr(),
                offsets: offsets.ptr(),
                drafts: (positions / rows - 1) as i64,
                draft_tokens: drafts.ptr(),
                draft_probs: if self.draft_probs.is_empty() { null() } else { draft_probs.ptr() },
                draft_probs_stride: vocab as i64,
                accepted: accepted.ptr()
            }
        );
        ok(unsafe { mxp_sample(&args, backend.stream) });
        Drawn {
            tokens: integers(&tokens),
            accepted: integers(&accepted),
            logprobs: logprobs.read(),
            probs: probs.read(),
        }
    }

    /// Holds a call with no drafts to the reference.
    fn check(&self, backend: &Backend) -> Drawn {
        let (drawn, vocab) = (self.run(backend), self.logits[0].len());
        for (row, (logits, settings)) in self.logits.iter().zip(&self.settings).enumerate() {
            let what = format!("{:?} {:?}, row {row} of {vocab} logits", self.float, self.place);
            let (token, probs) = (drawn.tokens[row], &drawn.probs[row * vocab..][..vocab]);
            let expected = settings.distribution(logits, |token| probs[token] > 0.0);
            let wrong = (0..vocab).find(|&i| !is_near(probs[i], expected[i], 3e-5 * expected[i] + 1e-37));
            assert_eq!(wrong.map(|i| (i, logits[i], probs[i], expected[i])), None, "{what}");
            assert_eq!(token, settings.draw(&expected), "{what}");
            let capped: Vec<f64> = logits.iter().map(|&z| soft_capped(z, settings.soft_cap)).collect();
            let logprob = match token {
                -1 => -INF,
                _ if self.processed_logprobs => expected[token as usize].ln(),
                _ => log_softmax(&capped)[token as usize],
            };
            assert!(is_near(drawn.logprobs[row], logprob, 2e-5), "{what}: {}, not {logprob}", drawn.logprobs[row]);
        }
        drawn
    }
}

fn is_near(actual: f64, expected: f64, bound: f64) -> bool {
    actual == expected || (actual - expected).abs() <= bound
}

/// With a standard deviation of 3.
fn model_logits(float: Float, shape: [usize; 2], seed: u64) -> Rows {
    let widened = |row: Vec<f64>| row.into_iter().map(|z| float.wide_round(3.0 * z)).collect();
    random(float, shape, seed).into_iter().map(widened).collect()
}

/// Each setting alone, at sizes on both sides of what a block can list, and all together.
fn varied_settings(vocab: usize, with_tables: bool) -> Vec<Settings> {
    let noise = data::values(Float::F32, vocab, 9);
    let allowed: Vec<_> = noise.iter().enumerate().map(|(i, &x)| x > 0.5 || i == vocab - 1).collect();
    let counts: Vec<_> = noise.iter().map(|&x| (2.0 * x).max(-1.0) as i32).collect();
    let all = Settings { soft_cap: 10.0, temperature: 0.8, top_k: 200, top_p: 0.95, min_p: 0.01, ..PLAIN };
    let list = match with_tables {
        false => vec![
            PLAIN,
            Settings { temperature: 0.0, top_k: 5, ..PLAIN },
            Settings { top_k: 1, ..PLAIN },
            Settings { top_k: 50, top_p: 0.9, temperature: 0.7, ..PLAIN },
            Settings { top_k: 1000, temperature: 2.0, ..PLAIN },
            Settings { top_k: 10_000, top_p: 0.99, ..PLAIN },
            Settings { top_p: 0.9, ..PLAIN },
            Settings { top_p: 0.5, temperature: 50.0, ..PLAIN },
            Settings { top_p: 0.0, ..PLAIN },
            Settings { min_p: 0.05, temperature: 1.5, top_k: -1, ..PLAIN },
            all,
        ],
        true => vec![
            Settings { bias: noise.clone(), top_p: 0.8, ..PLAIN },
            Settings { allowed: allowed.clone(), top_k: 20, ..PLAIN },
            Settings { allowed: (0..vocab).map(|i| i % 5000 == 0).collect(), top_k: 50, top_p: 0.9, ..PLAIN },
            Settings { counts: counts.clone(), penalties: [1.3, 0.0, 0.0], temperature: 0.0, ..PLAIN },
            Settings { counts: counts.clone(), penalties: [1.0, 0.5, -0.25], ..PLAIN },
            Settings { bias: noise, allowed, counts, penalties: [1.1, 0.2, 0.3], ..all },
        ],
    };
    list.into_iter().zip(1..).map(|(s, i): (_, u64)| Settings { seed: i << 31 | i, offset: !i, ..s }).collect()
}

fn every_setting_matches_the_reference(backend: &Backend) {
    for (i, vocab) in [1, 7, 300, 4099, 20_000, 50_257, 151_936].into_iter().enumerate() {
        for with_tables in [false, true] {
            let (float, settings) =
                (Float::ALL[(i + 2 + usize::from(with_tables)) % 3], varied_settings(vocab, with_tables));
            let batch = Batch::new(float, model_logits(float, [settings.len(), vocab], i as u64), settings);
            let batch = Batch { place: Placement::ALL[i % 3], processed_logprobs: i % 2 == 1, ..batch };
            let drawn = batch.check(backend);
            assert_eq!(Batch { wants_probs: false, ..batch }.run(backend).tokens, drawn.tokens, "{vocab}");
        }
    }
}

/// Min-p before top-p would keep two.
fn the_filters_come_in_transformers_order(backend: &Backend) {
    let logits = [0.5f32, 0.3, 0.15, 0.05].map(|p| f64::from(p.ln())).to_vec();
    let drawn =
        Batch::new(Float::F32, vec![logits], vec![Settings { top_p: 0.82, min_p: 0.2, ..PLAIN }]).check(backend);
    assert_eq!(drawn.probs.iter().filter(|&&p| p > 0.0).count(), 3);
}

fn rows_with_nan_infinities_ties_or_nothing(backend: &Backend) {
    for vocab in [9, 40_001] {
        let row = |pattern: &[f64]| pattern.iter().copied().cycle().take(vocab).collect::<Vec<_>>();
        let filters = [
            PLAIN,
            Settings { top_k: 2, ..PLAIN },
            Settings { top_p: 0.3, ..PLAIN },
            Settings { temperature: 0.0, ..PLAIN },
        ];
        for filter in filters {
            let masked = Settings { allowed: vec![false; vocab], ..filter.clone() };
            let logits =
                [&[1.0][..], &[f64::NAN], &[-INF], &[f64::NAN, -INF, 0.0, 1.0, -0.0], &[2.0], &[-3e38, 3e38, 1e38]];
            let logits = logits.map(|pattern| row(pattern).into_iter().map(|z| Float::F32.wide_round(z)).collect());
            let settings = [vec![masked], vec![filter.clone(); 5]].concat();
            let mut batch = Batch { processed_logprobs: true, ..Batch::new(Float::F32, logits.to_vec(), settings) };
            batch.logits.push(row(&[0.0, f64::NAN, INF, INF]));
            batch.settings.push(filter);
            let tokens = batch.check(backend).tokens;
            assert_eq!((&tokens[..3], tokens[6]), (&[-1; 3][..], 2));
        }
    }
}

/// On a GPU, the number of rows decides how many blocks share each.
fn a_draw_does_not_depend_on_the_batch(backend: &Backend) {
    let (vocab, copies) = (66_000, if backend.is_gpu() { &[2, 4, 7][..] } else { &[2] });
    let settings = varied_settings(vocab, false);
    let batch = Batch::new(Float::BF16, model_logits(Float::BF16, [settings.len(), vocab], 1), settings);
    let batch = Batch { wants_probs: false, processed_logprobs: true, ..batch };
    let alone = batch.run(backend);
    for &copies in copies {
        let order: Vec<usize> = (0..copies).flat_map(|_| (0..batch.settings.len()).rev()).collect();
        let (logits, settings) = order.iter().map(|&i| (batch.logits[i].clone(), batch.settings[i].clone())).unzip();
        let drawn = Batch { logits, settings, ..batch.clone() }.run(backend);
        for (row, &i) in order.iter().enumerate() {
            assert_eq!(
                (drawn.tokens[row], drawn.logprobs[row]),
                (alone.tokens[i], alone.logprobs[i]),
                "{row} of {copies}"
            );
        }
    }
}

/// Pearson's test. It fails five standard deviations above the statistic's mean.
#[track_caller]
fn assert_follows(tokens: impl Iterator<Item = i32>, probs: &[f64]) {
    let mut seen = vec![0.0; probs.len()];
    tokens.for_each(|token| seen[token as usize] += 1.0);
    let draws: f64 = seen.iter().sum();
    assert!(draws >= 1000.0 && seen.iter().zip(probs).all(|(&seen, &p)| p > 0.0 || seen == 0.0), "{seen:?}");
    let terms: Vec<f64> = seen
        .iter()
        .zip(probs)
        .filter(|(_, p)| **p > 0.0)
        .map(|(seen, p)| (seen - draws * p).powi(2) / (draws * p))
        .collect();
    let (statistic, freedom) = (terms.iter().sum::<f64>(), terms.len() as f64 - 1.0);
    assert!(statistic < freedom + 5.0 * (2.0 * freedom).sqrt(), "{statistic} for {freedom} degrees of freedom");
}

const DRAWS: u64 = 6000;

fn draws_follow_their_distribution(backend: &Backend) {
    let logits = random(Float::F16, [1, 24], 3).remove(0);
    for (base, varies_seed) in
        [(PLAIN, true), (Settings { temperature: 1.3, top_k: 16, top_p: 0.9, min_p: 0.1, ..PLAIN }, false)]
    {
        let numbered =
            |i| if varies_seed { Settings { seed: i, ..base.clone() } } else { Settings { offset: i, ..base.clone() } };
        let batch = Batch::new(Float::F16, vec![logits.clone(); DRAWS as usize], (0..DRAWS).map(numbered).collect());
        assert_follows(
            Batch { wants_probs: false, ..batch }.run(backend).tokens.into_iter(),
            &base.distribution(&logits, |_| true),
        );
    }
}

/// The drafter is the library too, with other logits and another seed.
fn verified_drafts_follow_the_targets_distribution(backend: &Backend) {
    let (target, drafter) = (random(Float::F32, [3, 12], 4), random(Float::F32, [2, 12], 5));
    let base = Settings { top_k: 9, temperature: 1.5, seed: 1, ..PLAIN };
    let repeated = |rows: &Rows| (0..DRAWS).flat_map(|_| rows.clone()).collect::<Rows>();
    let settings = (0..2 * DRAWS).map(|offset| Settings { seed: 2, offset, temperature: 2.0, ..PLAIN }).collect();
    let drafted = Batch::new(Float::F32, repeated(&drafter), settings).run(backend);
    let settings = (0..DRAWS).map(|i| Settings { offset: 3 * i, ..base.clone() }).collect();
    let batch =
        Batch { drafts: drafted.tokens, wants_probs: false, ..Batch::new(Float::F32, repeated(&target), settings) };
    let mut acceptances = Vec::new();
    for draft_probs in [drafted.probs.iter().map(|&q| q as f32).collect(), Vec::new()] {
        let drawn = Batch { draft_probs, ..batch.clone() }.run(backend);
        let depths = if acceptances.is_empty() { 3 } else { 1 };
        for (depth, logits) in target.iter().enumerate().take(depths) {
            let tokens = drawn.tokens.chunks(3).map(|row| row[depth]).filter(|&token| token >= 0);
            assert_follows(tokens, &base.distribution(logits, |_| true));
        }
        acceptances.push(drawn.accepted.iter().filter(|&&count| count > 0).count() as f64 / DRAWS as f64);
    }
    let (p, q) = (base.distribution(&target[0], |_| true), &drafted.probs[..12]);
    let rate = |term: fn(f64, f64) -> f64| p.iter().zip(q).map(|(&p, &q)| term(p, q)).sum::<f64>();
    let expected = [rate(f64::min), rate(|p, q| p * q)];
    assert!(
        acceptances.iter().zip(expected).all(|(&rate, expected)| is_near(rate, expected, 0.025)),
        "{acceptances:?} {expected:?}"
    );
}

fn drafts_are_cut_at_the_first_refusal(backend: &Backend) {
    for vocab in [40, 70_000] {
        // Token 3 is all but certain, until a penalty for having drafted it twice leaves that to token 5.
        let mut logits = random(Float::BF16, [1, vocab], 6).remove(0);
        (logits[3], logits[5]) = (160.0, 100.0);
        let penalized = Settings { counts: vec![0; vocab], penalties: [1.0, 45.0, 0.0], top_k: 30, ..PLAIN };
        let greedy = Settings { temperature: 0.0, ..penalized.clone() };
        let cases = [
            (PLAIN, [3, 3, 3], [3, 3, 3, 3]),
            (PLAIN, [3, 5, 3], [3, 3, -1, -1]),
            (PLAIN, [3, -1, -1], [3, 3, -1, -1]),
            (PLAIN, [vocab as i32, 3, 3], [3, -1, -1, -1]),
            (penalized.clone(), [3, 3, 3], [3, 3, 5, -1]),
            (penalized, [3, 3, 5], [3, 3, 5, 3]),
            (greedy, [3, 3, 3], [3, 3, 5, -1]),
            (Settings { allowed: vec![false; vocab], ..PLAIN }, [3, 3, 3], [-1; 4]),
        ];
        let batch =
            Batch::new(Float::BF16, vec![logits; 4 * cases.len()], cases.iter().map(|case| case.0.clone()).collect());
        let drawn =
            Batch { drafts: cases.iter().flat_map(|case| case.1).collect(), wants_probs: false, ..batch }.run(backend);
        assert_eq!(drawn.tokens, cases.iter().flat_map(|case| case.2).collect::<Vec<_>>());
        assert_eq!(drawn.accepted, [3, 1, 1, 0, 2, 3, 2, 0]);
        for (token, logprob) in drawn.tokens.iter().zip(drawn.logprobs) {
            assert!(is_near(logprob, [-INF, 0.0, -60.0][(*token).max(1) as usize / 2], 1e-5), "{token}: {logprob}");
        }
    }
}

/// Random123 publishes Philox's first word for a counter and a key of all ones: 0x408F276D, or 0.25218 of 2^32.
fn a_draft_is_tested_with_the_stated_number(backend: &Backend) {
    let settings = Settings { seed: u64::MAX, offset: u64::MAX, ..PLAIN };
    let rest = model_logits(Float::F32, [1, 3], 7).remove(0);
    for (p, q, is_accepted) in
        [(0.2523f32, 1.0, true), (0.2521, 1.0, false), (0.127, 0.5, true), (0.125, 0.5, false), (0.9, 0.0, false)]
    {
        let (probs, draft_probs) = ([p, 0.5 * (1.0 - p), 0.5 * (1.0 - p)], vec![q, 0.75 * (1.0 - q), 0.25 * (1.0 - q)]);
        let batch =
            Batch::new(Float::F32, vec![probs.map(|p| p.ln().into()).to_vec(), rest.clone()], vec![settings.clone()]);
        let residual: Vec<f64> = probs.iter().zip(&draft_probs).map(|(p, q)| (p - q).into()).collect();
        let next = Settings { offset: 0, ..settings.clone() }.draw(&PLAIN.distribution(&rest, |_| true));
        let drawn = Batch { drafts: vec![0], draft_probs, ..batch }.run(backend);
        assert_eq!(drawn.tokens, if is_accepted { [0, next] } else { [settings.draw(&residual), -1] }, "{p} {q}");
    }
}

/// On a GPU the steps are replays of one graph.
fn each_step_advances_its_slot(backend: &Alone) {
    const VOCAB: usize = 17_000;
    let logits = model_logits(Float::F32, [3, VOCAB], 8);
    let input = Placement::TIGHT.input(backend, Float::F32, &logits);
    let start = Settings { counts: [-1, 0].repeat(VOCAB / 2), penalties: [1.0, 0.5, 0.0], temperature: 0.5, ..PLAIN };
    let mut slots = [start.clone(), Settings { offset: 7, ..start.clone() }, Settings { offset: 20, ..start.clone() }];
    let (counts, offsets) = (Buffer::of(backend, &start.counts.repeat(3)), Buffer::of(backend, &[0u64, 7, 20]));
    let (halves, order) = (Buffer::floats(backend, &[0.5; 3]), Buffer::of(backend, &[2, 3, 0]));
    let tokens = Buffer::poisoned(backend, 12, 0);
    let args = args!(
        mxp_sample_args,
        mxp_sample_args_init {
            dtype: MXP_DTYPE_F32,
            advance: 1,
            rows: 3,
            vocab: VOCAB as i64,
            logits: input.ptr(),
            logits_stride: VOCAB as i64,
            tokens: tokens.ptr(),
            slots: order.ptr(),
            slot_count: 3,
            counts: counts.ptr(),
            counts_stride: VOCAB as i64,
            frequency_penalty: halves.ptr(),
            temperature: halves.ptr(),
            offsets: offsets.ptr()
        }
    );
    let enqueue = || ok(unsafe { mxp_sample(&args, backend.stream) });
    let graph = backend.is_gpu().then(|| {
        backend.use_primary_context();
        Graph::capture(backend, enqueue)
    });
    for _ in 0..8 {
        graph.as_ref().map_or_else(enqueue, |graph| graph.replay(backend.stream));
        let [first, last] = [(0, 2), (2, 0)].map(|(row, slot): (usize, usize)| {
            let s = &mut slots[slot];
            let token = s.draw(&s.distribution(&logits[row], |_| true));
            s.counts[token as usize] = s.counts[token as usize].max(0) + 1;
            s.offset += 1;
            token
        });
        assert_eq!(integers(&tokens), [first, -1, last]);
    }
    assert!(integers(&counts) == slots.map(|s| s.counts).concat());
    assert_eq!(integers(&offsets), [8, 0, 7, 0, 28, 0]);
}

fn the_top_k_are_exact(backend: &Backend) {
    let sizes = [(1, 1), (7, 7), (300, 20), (4099, 4099), (20_000, 600), (50_257, 2500), (151_936, 20)];
    for (i, (cols, k)) in sizes.into_iter().enumerate() {
        let (float, place, soft_cap) = (Float::ALL[(i + 2) % 3], Placement::ALL[i % 3], [0.0, 8.0][i % 2]);
        let mut x = model_logits(float, [4, cols], i as u64);
        x[1].iter_mut().for_each(|x| *x = (*x / 8.0).round());
        x[2].iter_mut()
            .enumerate()
            .filter(|(i, _)| i % 9000 > 0)
            .for_each(|(i, x)| *x = [f64::NAN, -INF][i % 20_000 / 19_999]);
        x[3].sort_by(f64::total_cmp);
        let (input, indices) = (place.input(backend, float, &x), Buffer::poisoned(backend, 16 * k, 0));
        let [values, logprobs] = [float, Float::F32].map(|float| place.output(backend, float, [1, 4 * k]));
        let args = args!(
            mxp_top_k_args,
            mxp_top_k_args_init {
                dtype: tag(float),
                soft_cap,
                rows: 4,
                cols: cols as i64,
                k: k as i64,
                x: input.ptr(),
                x_stride: place.stride(cols),
                indices: indices.ptr(),
                values: values.ptr(),
                logprobs: logprobs.ptr()
            }
        );
        ok(unsafe { mxp_top_k(&args, backend.stream) });
        let (indices, values, logprobs) = (integers(&indices), values.read(), logprobs.read());
        for (row, x) in x.iter().enumerate() {
            let expected = log_softmax(&x.iter().map(|&z| soft_capped(z, soft_cap)).collect::<Vec<_>>());
            for (at, token) in (row * k..).zip(ranked(x)).take(k) {
                let is_same = values[at] == x[token] || (values[at].is_nan() && x[token].is_nan());
                assert!(
                    indices[at] == token as i32 && is_same && is_near(logprobs[at], expected[token], 1e-5),
                    "{k} of {cols}, row {row}, at {at}: {} with {}, not {token} with {}",
                    indices[at],
                    logprobs[at],
                    expected[token]
                );
            }
        }
    }
}

fn zero_work_and_bad_arguments(backend: &Backend) {
    let (stream, buffer, dtype) = (backend.stream, Buffer::poisoned(backend, 256, 0), MXP_DTYPE_F16);
    let empty = mxp_sample_args { dtype, vocab: 8, ..initialized(mxp_sample_args_init) };
    ok(unsafe { mxp_sample(&empty, stream) });
    let spoilers: &[Spoiler<mxp_sample_args>] = &[
        (|a| a.dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "logits may be f32, f16, bf16"),
        (|a| a.vocab = 0, MXP_INVALID_ARGUMENT, "vocab is 0"),
        (|a| a.vocab = 1 << 31, MXP_UNSUPPORTED, "below 2^31"),
        (|a| a.slot_count = 1, MXP_INVALID_ARGUMENT, "slot_count is 1"),
        (|a| a.presence_penalty = a.logits.cast(), MXP_INVALID_ARGUMENT, "counts is NULL"),
        (|a| a.drafts = 2, MXP_INVALID_ARGUMENT, "draft_tokens is NULL"),
        (|a| a.probs = a.tokens.cast(), MXP_INVALID_ARGUMENT, "probs_stride is 0"),
        (|a| (a.counts, a.advance) = (a.tokens, 1), MXP_INVALID_ARGUMENT, "counts_stride is 0"),
        (|a| a.tokens = null_mut(), MXP_INVALID_ARGUMENT, "tokens is NULL"),
    ];
    let valid = mxp_sample_args { rows: 2, logits: buffer.ptr(), tokens: buffer.ptr(), ..empty };
    check_spoilers("mxp_sample", valid, spoilers, |args| unsafe { mxp_sample(args, stream) });

    let empty = mxp_top_k_args { dtype, rows: 2, cols: 8, ..initialized(mxp_top_k_args_init) };
    ok(unsafe { mxp_top_k(&empty, stream) });
    let spoilers: &[Spoiler<mxp_top_k_args>] = &[
        (|a| a.k = 9, MXP_INVALID_ARGUMENT, "cols is 8"),
        (|a| a.soft_cap = -1.0, MXP_INVALID_ARGUMENT, "soft_cap is -1"),
        (|a| a.x = null(), MXP_INVALID_ARGUMENT, "x is NULL"),
    ];
    let valid = mxp_top_k_args { k: 2, x: buffer.ptr(), indices: buffer.ptr(), ..empty };
    check_spoilers("mxp_top_k", valid, spoilers, |args| unsafe { mxp_top_k(args, stream) });
    assert!(buffer.is_untouched());
}
