//! FP8 attention, strict and fast.

use crate::reference::attention::Type::{self, BF16, E4M3, E5M2, F16, Fnuz};
use crate::support::attention::{Call, Inputs, Layout, PageLayout, Paged, Setup};
use crate::support::{Backend, Buffer, ok};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ptr::{null, null_mut};

cases! {
    strict_mode_meets_miopens_bound_on_its_small_shapes,
    strict_mode_meets_miopens_bound_on_its_large_shapes: heavy,
    strict_mode_takes_every_type,
    strict_mode_takes_every_option,
    fast_mode_is_as_accurate_as_strict,
    fast_mode_takes_any_layout_and_option,
    many_tiles_of_both_modes: heavy,
    six_scales_each_have_their_effect,
    descales_differ_by_sequence_and_head,
    the_output_saturates_and_amax_does_not,
    a_long_tail_of_small_probabilities_counts,
    equal_scores_on_131072_keys_give_one: heavy,
    values_of_one_sign_keep_their_sum: heavy,
    the_typed_call_matches_and_resets_amax,
}

const STRICT: mxp_fp8_mode = MXP_FP8_MODE_STRICT;
const FAST: mxp_fp8_mode = MXP_FP8_MODE_FAST;
/// Enough that Hopper does not split the keys, so that one CTA accumulates them all.
const UNSPLIT_HEADS: usize = 70;

/// Each of q, k and v is uniform round a centre of its own, and scaled so that its largest is the type's.
fn miopen_problem(dtype: Type, [batch, heads, length, dim]: [usize; 4]) -> (Setup, Inputs) {
    let mut setup = Setup { mode: STRICT, ..Setup::new(dtype, &vec![[length; 2]; batch], [heads; 2], dim) };
    let mut rng = SmallRng::seed_from_u64((length * dim) as u64);
    let mut scaled = [0, 1, 2].map(|tensor| {
        let centre = rng.random_range(-3.0..3.0);
        let values: Vec<f64> =
            (0..batch * heads * length * dim).map(|_| centre + rng.random_range(-2.5..2.5)).collect();
        let scale = dtype.largest() / values.iter().fold(0.0, |most, value| value.abs().max(most));
        setup.scales[tensor] = scale.recip() as f32;
        values.into_iter().map(move |value| value * scale)
    });
    let inputs = setup.inputs(|tensor, _, _| scaled[tensor].next().unwrap());
    (setup, inputs)
}

fn check_miopen(backend: &Backend, dtype: Type, shapes: &[[usize; 4]]) {
    for (setup, inputs) in shapes.iter().map(|&shape| miopen_problem(dtype, shape)) {
        setup.check_on(backend, &inputs);
    }
}

fn strict_mode_meets_miopens_bound_on_its_small_shapes(backend: &Backend) {
    check_miopen(backend, Fnuz, &[[1, 1, 1, 1], [1, 2, 65, 5], [3, 3, 257, 91], [1, 3, 31, 2047]]);
    check_miopen(backend, E4M3, &[[2, 4, 300, 128], [1, 4, 257, 256]]);
}

fn strict_mode_meets_miopens_bound_on_its_large_shapes(backend: &Backend) {
    let shapes =
        [[8, 7, 270, 1], [11, 150, 255, 31], [3, 15, 2047, 15], [2049, 17, 7, 7], [9, 3, 129, 1023], [3, 15, 31, 2047]];
    check_miopen(backend, Fnuz, &shapes);
}

fn strict_mode_takes_every_type(backend: &Backend) {
    for (dtype, dim) in [E4M3, E5M2, Fnuz].into_iter().flat_map(|dtype| [64, 96, 256].map(|dim| (dtype, dim))) {
        let setup = Setup { causal: dim != 96, ..Setup::new(dtype, &[[200, 330], [200, 90]], [4, 2], dim) }.fp8(STRICT);
        Setup { out: [dtype, F16, BF16][dim / 32 % 3], shift: usize::from(dim == 96), ..setup.clone() }.check(backend);
        Setup { out: dtype, layout: Layout::Packed { bounded: false }, ..setup }.check(backend);
    }
}

fn strict_mode_takes_every_option(backend: &Backend) {
    for dtype in [E4M3, E5M2, Fnuz] {
        let plain = Setup::new(dtype, &[[140, 260]; 2], [4, 2], 64).fp8(STRICT);
        Setup { bias: Some((Some(Type::F32), [true; 4])), dropout: 0.2, ..plain.clone() }.check(backend);
        Setup { sinks: Some(1.0), window: [90, 20], ..plain.clone() }.check(backend);
        let paged = Some(Paged { dtype, page_size: 16, layout: PageLayout::ChunkedKeys, gaps: true });
        Setup { paged, alibi: true, softcap: 20.0, causal: true, ..plain }.check(backend);
    }
}

fn fast_mode_is_as_accurate_as_strict(backend: &Backend) {
    for (dim, causal) in [16, 64, 96, 128, 256].into_iter().flat_map(|dim| [(dim, false), (dim, true)]) {
        for lengths in [[200, 100], [130, 256], [193, 1300]] {
            Setup { causal, out: [F16, BF16][dim / 32 % 2], ..Setup::new(E4M3, &[lengths], [2, 1], dim).fp8(FAST) }
                .check(backend);
        }
    }
}

fn fast_mode_takes_any_layout_and_option(backend: &Backend) {
    let plain = |dtype, lengths: &[[usize; 2]]| Setup::new(dtype, lengths, [4, 2], 128).fp8(FAST);
    let uneven = [[200, 300], [0, 5], [3, 129], [140, 0], [130, 700]];
    for bounded in [false, true] {
        Setup { layout: Layout::Packed { bounded }, causal: true, ..plain(E4M3, &uneven) }.check(backend);
    }
    let even = [[140, 600], [140, 257]];
    Setup { layout: Layout::Sliced, window: [200, 10], sinks: Some(1.0), out: E4M3, ..plain(E4M3, &even) }
        .check(backend);
    Setup { shift: 1, ..plain(E4M3, &even) }.check(backend);
    Setup { bias: Some((None, [true; 4])), dropout: 0.1, ..plain(E4M3, &even) }.check(backend);
    for dtype in [E4M3, E5M2, Fnuz] {
        let paged = Some(Paged { dtype, page_size: 16, layout: PageLayout::HeadsFirst, gaps: false });
        Setup { paged, out: dtype, ..plain(dtype, &[[1, 1500], [1, 40]]) }.check(backend);
    }
    Setup::new(E4M3, &[[100, 5000]], [1, 1], 64).fp8(FAST).check(backend);
}

fn many_tiles_of_both_modes(backend: &Backend) {
    for (mode, dim) in [(STRICT, 16), (FAST, 32), (FAST, 80), (FAST, 144)] {
        Setup { causal: true, ..Setup::new(E4M3, &[[580, 400]; 3], [24, 6], dim).fp8(mode) }.check(backend);
    }
}

fn six_scales_each_have_their_effect(backend: &Backend) {
    for (mode, queries, sign) in
        [(STRICT, 150, 1.0), (FAST, 150, 1.0), (FAST, 1, 1.0), (STRICT, 70, -1.0), (FAST, 70, -1.0)]
    {
        let scales = [0.7 * sign, 1.9, 0.3, 0.011, 200.0 * sign, 5.0];
        Setup { scales, ..Setup::new(E4M3, &[[queries, 400]], [4, 2], 64).fp8(mode) }.check(backend);
    }
}

fn descales_differ_by_sequence_and_head(backend: &Backend) {
    for (mode, dim) in [(STRICT, 64), (FAST, 64), (FAST, 128), (FAST, 256)] {
        for lengths in [[[130, 170], [130, 40], [130, 130]], [[1, 1300], [1, 40], [1, 300]]] {
            Setup { by_sequence: true, ..Setup::new(E4M3, &lengths, [4, 2], dim).fp8(mode) }.check(backend);
        }
        let step = Setup::step(E4M3, &[[1, 900], [140, 200], [0, 7], [4, 100]], [4, 2], dim).fp8(mode);
        Setup { by_sequence: true, softcap: if dim == 128 { 2.0 } else { 0.0 }, ..step.clone() }.check(backend);
        Setup { by_sequence: true, paged: None, ..step }.check(backend);
    }
}

/// Checks that every element of the result is within `tolerance` of `expected`.
fn check_constant(backend: &Backend, setup: &Setup, inputs: &Inputs, expected: f64, tolerance: f64) {
    setup.for_each_outcome(backend, inputs, |outcome, what| {
        let wrong = outcome.out.iter().find(|&value| !(expected - tolerance..=expected + tolerance).contains(value));
        assert!(wrong.is_none(), "{wrong:?} is not {expected}; {what}");
    });
}

fn the_output_saturates_and_amax_does_not(backend: &Backend) {
    for (dtype, mode) in [(E4M3, STRICT), (E4M3, FAST), (E5M2, STRICT), (Fnuz, STRICT)] {
        let mut setup = Setup { out: dtype, ..Setup::new(dtype, &[[130, 4]], [1, 1], 64).fp8(mode) };
        setup.scales[5] = 1e6;
        setup.for_each_outcome(backend, &setup.inputs(|tensor, _, _| [0.0, 1.0, -3.0][tensor]), |outcome, what| {
            assert!(outcome.out.iter().all(|&value| value == -dtype.largest()), "{what}");
            assert_eq!(outcome.amax, [0.25, 3.0], "{what}");
        });
    }
}

/// One key scores 0 and 4096 score -8. Without those the result would be 0.42.
fn a_long_tail_of_small_probabilities_counts(backend: &Backend) {
    for (mode, heavy_key) in [STRICT, FAST].into_iter().flat_map(|mode| [0, 2000, 4096].map(|key| (mode, key))) {
        let setup = Setup { scale: Some(1.0), ..Setup::new(E4M3, &[[1, 4097]], [1, 1], 64).fp8(mode) };
        let key = |token| if token == heavy_key { 0.0 } else { -8.0 };
        let inputs = setup.inputs(|tensor, token, col| [f64::from(col == 0), key(token), 1.0][tensor]);
        check_constant(backend, &setup, &inputs, 1.0, 1.0 / 16.0);
    }
}

fn equal_scores_on_131072_keys_give_one(backend: &Backend) {
    for (dim, heads) in [(16, 1), (16, UNSPLIT_HEADS), (80, UNSPLIT_HEADS), (144, UNSPLIT_HEADS)] {
        let setup = Setup::new(E4M3, &[[1, 1 << 17]], [heads, 1], dim).fp8(FAST);
        check_constant(backend, &setup, &setup.inputs(|tensor, _, _| [0.0, 1.0, 1.0][tensor]), 1.0, 0.0);
    }
}

/// FP8 MMAs truncate their accumulators, which for such values adds up. It must stay under half of E4M3's rounding.
fn values_of_one_sign_keep_their_sum(backend: &Backend) {
    for dim in [16, 128, 144] {
        let setup = Setup::new(E4M3, &[[1, 1 << 14]], [UNSPLIT_HEADS, 1], dim).fp8(FAST);
        let inputs = setup.normal_inputs(|tensor, _, value| if tensor == 2 { 3.75 } else { value });
        check_constant(backend, &setup, &inputs, 3.75, 3.75 / 32.0);
    }
}

fn the_typed_call_matches_and_resets_amax(backend: &Backend) {
    for mode in [STRICT, FAST] {
        let setup = Setup {
            causal: true,
            scale: Some(0.2),
            out: E4M3,
            ..Setup::new(E4M3, &[[130, 150]; 2], [4, 2], 32).fp8(mode)
        };
        let call = Call::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
        ok(call.run());
        let (general, a, stream) = (call.outcome(), call.args, backend.stream);
        let (scales, strict) = (Buffer::floats(backend, &setup.scales), i32::from(mode == STRICT));
        unsafe {
            ok(mxp_memcpy(a.out, a.q, 2 * 4 * 130 * 32, stream));
            ok(mxp_memcpy(a.amax_s.cast(), [9f32; 2].as_ptr().cast(), 8, stream));
            ok(mxp_attention_e4m3(
                a.q,
                a.k,
                a.v,
                a.out,
                scales.ptr(),
                a.amax_s,
                2,
                4,
                2,
                130,
                150,
                32,
                0.2,
                1,
                strict,
                a.workspace,
                a.workspace_bytes,
                stream,
            ));
            let typed = call.outcome();
            assert_eq!((typed.out, typed.amax), (general.out, general.amax));
            ok(mxp_attention_e4m3(
                null(),
                null(),
                null(),
                null_mut(),
                null(),
                a.amax_s,
                0,
                4,
                2,
                130,
                150,
                32,
                0.2,
                1,
                strict,
                null_mut(),
                0,
                stream,
            ));
        }
        assert_eq!(call.outcome().amax, [0.0; 2]);
    }
}
