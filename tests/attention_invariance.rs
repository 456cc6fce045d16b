//! With `batch_invariant`, a token's output has the same bits however it is batched.

use crate::reference::attention::Type::{BF16, E4M3, F16, F32};
use crate::support::Backend;
use crate::support::attention::PageLayout::{ChunkedKeys, HeadsFirst, SlotsFirst};
use crate::support::attention::{Inputs, Layout, Room, Setup, mixed_lengths, pages};
use mixprec::*;
use std::collections::HashMap;
use std::ops::Range;

cases! {
    invariant_results_are_accurate,
    prefill_and_decoding_agree_in_every_type,
    prefill_and_decoding_agree_with_each_option,
    prefill_and_decoding_agree_on_wide_heads,
    a_long_context_is_the_same_alone_and_in_a_crowd: heavy,
}

/// Some of the one sequence's tokens, as the new ones of several sequences.
struct Step {
    setup: Setup,
    pieces: Vec<Range<usize>>,
}

impl Step {
    fn of(whole: &Setup, pieces: impl IntoIterator<Item = Range<usize>>, change: impl Fn(&mut Setup)) -> Self {
        let pieces: Vec<_> = pieces.into_iter().collect();
        let mut setup =
            Setup { lengths: pieces.iter().map(|piece| [piece.len(), piece.end]).collect(), ..whole.clone() };
        change(&mut setup);
        Self { setup, pieces }
    }

    fn inputs(&self, whole: &Inputs) -> Inputs {
        Inputs(std::array::from_fn(|tensor| {
            let dim = self.setup.dim_of(tensor);
            let cut = |piece: &Range<usize>| {
                let first = if tensor == 0 { piece.start } else { 0 };
                whole.0[tensor][0].iter().map(|head| head[first * dim..piece.end * dim].to_vec()).collect()
            };
            self.pieces.iter().map(cut).collect()
        }))
    }
}

/// Checks that each solver, and the planner's choice, gives a token one result in all the steps.
fn check_steps(backend: &Backend, whole: &Setup, steps: &[Step]) {
    let inputs = whole.normal_inputs(|_, _, value| value);
    let mut firsts = HashMap::new();
    for (number, step) in steps.iter().enumerate() {
        let heads = step.pieces.iter().flat_map(|piece| (0..whole.heads[0]).map(move |head| (head, piece.clone())));
        let places = heads.flat_map(|(head, piece)| piece.map(move |token| (head, token)));
        step.setup.for_each_outcome(backend, &step.inputs(&inputs), |outcome, what| {
            for (place, row) in places.clone().zip(outcome.out.chunks(whole.value_dim)) {
                assert!(row.iter().all(|value| value.is_finite()), "{place:?}; {what}");
                let bits: Vec<_> = row.iter().map(|value| value.to_bits()).collect();
                let (first, first_bits) =
                    firsts.entry((outcome.solver.clone(), place)).or_insert((number, bits.clone()));
                assert!(bits == *first_bits, "(head, token) {place:?} differs in steps {first} and {number}; {what}");
            }
        });
    }
}

/// `whole` is a step of one sequence, with as many queries as keys.
fn check_agreement(backend: &Backend, whole: Setup) {
    let whole = &Setup { invariant: true, ..whole };
    let (length, stored) = (whole.lengths[0][0], whole.paged.unwrap().dtype);
    // An FP8 cache under wider queries has no unpaged form.
    let unpaged = |setup: &mut Setup| setup.paged = setup.paged.filter(|_| stored != whole.dtype);
    let paged = |page_size, layout| move |setup: &mut Setup| setup.paged = pages(stored, page_size, layout);
    let chunked = if whole.values_in_keys { HeadsFirst } else { ChunkedKeys };
    let decodes = || [0, 1, 63, 64, 127, 128, length / 2, length - 1].map(|token| token..token + 1);
    let [one, third] = [length - 1..length, length / 3..length / 3 + 4];
    let steps = [
        Step::of(whole, Some(0..length), |_| ()),
        Step::of(whole, Some(0..length), |setup| setup.layout = Layout::Heads),
        Step::of(whole, [0..37, 37..130, 130..length], paged(5, HeadsFirst)),
        Step::of(whole, [0..37, 37..130, 130..length], unpaged),
        Step::of(whole, decodes(), |setup| setup.layout = Layout::Sliced),
        Step::of(whole, decodes(), unpaged),
        Step::of(whole, Some(one.clone()), paged(256, SlotsFirst)),
        Step::of(whole, Some(one.clone()), |setup| setup.room = Room { longest: [64, 9000], all: [64, 0] }),
        Step::of(whole, [one, 9..9, third, 70..length - 9, 3..10], paged(16, chunked)),
    ];
    // An FP8 cache's scales are part of its values, so FP8 queries are compared on pages alone.
    let is_comparable = |step: &Step| step.setup.paged.is_some() || whole.dtype.size() > 1;
    check_steps(backend, whole, &steps.into_iter().filter(is_comparable).collect::<Vec<_>>());
}

fn invariant_results_are_accurate(backend: &Backend) {
    for (seed, (dtype, dim)) in (0..).zip([(BF16, 128), (F16, 64), (F16, 256), (F32, 20)]) {
        let step = Setup::step(dtype, &mixed_lengths(seed, 7, [70, 300]), [4, 1], dim);
        Setup { invariant: true, window: [200 * (seed as usize % 2), 0], ..step }.check(backend);
    }
    Setup { invariant: true, ..Setup::new(BF16, &[[70, 141]], [2, 2], 64) }.check(backend);
    Setup { invariant: true, ..Setup::latent(BF16, &[[1, 270], [3, 30]], 16) }.check(backend);
    Setup { invariant: true, ..Setup::step(E4M3, &[[1, 900], [70, 99]], [4, 1], 64).fp8(MXP_FP8_MODE_FAST) }
        .check(backend);
}

fn prefill_and_decoding_agree_in_every_type(backend: &Backend) {
    let step = |dtype, heads, dim| Setup::step(dtype, &[[290, 290]], heads, dim);
    check_agreement(backend, step(BF16, [4, 1], 128));
    check_agreement(backend, step(F16, [2, 2], 64));
    check_agreement(backend, step(F32, [3, 1], 32));
    check_agreement(backend, Setup { paged: pages(E4M3, 16, SlotsFirst), ..step(F16, [2, 1], 64) });
    for mode in [MXP_FP8_MODE_STRICT, MXP_FP8_MODE_FAST] {
        check_agreement(backend, step(E4M3, [2, 1], 64).fp8(mode));
    }
}

fn prefill_and_decoding_agree_with_each_option(backend: &Backend) {
    let step = Setup::step(F16, &[[330, 330]], [2, 1], 64);
    check_agreement(backend, Setup { window: [150, 0], sinks: Some(1.0), ..step.clone() });
    check_agreement(backend, Setup { chunk: 100, ..step.clone() });
    check_agreement(backend, Setup { softcap: 2.0, alibi: true, ..step });
}

fn prefill_and_decoding_agree_on_wide_heads(backend: &Backend) {
    let lengths = [[150, 150]];
    check_agreement(backend, Setup::step(F16, &lengths, [2, 1], 256));
    check_agreement(backend, Setup { value_dim: 128, ..Setup::step(F16, &lengths, [1, 1], 192) });
    check_agreement(backend, Setup::latent(F16, &lengths, 2));
}

/// Alone, such a sequence would be split across blocks.
fn a_long_context_is_the_same_alone_and_in_a_crowd(backend: &Backend) {
    let whole = &Setup { invariant: true, ..Setup::step(F16, &[[9000, 9000]], [4, 1], 64) };
    let crowd = (0..400).map(|i| i % 50..i % 50 + 1).chain(Some(8999..9000));
    let steps = [
        Step::of(whole, Some(8999..9000), |_| ()),
        Step::of(whole, Some(8999..9000), |setup| setup.paged = None),
        Step::of(whole, Some(8900..9000), |setup| setup.paged = None),
        Step::of(whole, [8996..9000, 8950..8951], |_| ()),
        Step::of(whole, crowd, |_| ()),
    ];
    check_steps(backend, whole, &steps);
}
