//! The gated delta rule.

use crate::reference::Float;
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::delta::{OPERATION, Rule};
use crate::support::driver::Graph;
use crate::support::pooled::{Batch, Pool, any_batch, random_rows};
use crate::support::{Alone, Backend, Buffer, data, made, ok};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::{null, null_mut};

cases! {
    every_type_and_decay,
    any_shape_layout_and_option,
    the_widest_states,
    a_long_sequence_stays_accurate: heavy,
    nearly_equal_keys,
    strong_decay,
    keys_of_any_length,
    pieces_equal_the_whole,
    a_slot_out_of_range_writes_nothing,
    speculation_goes_on_from_the_accepted_token,
    bad_starts_are_clamped,
    prefill_needs_no_workspace,
    replays_follow_the_lengths_and_slots: gpu,
    two_tokens_2_31_elements_apart: heavy,
    zero_work_needs_no_pointers,
    bad_arguments,
}

const DECAYS: [mxp_state_decay; 2] = [MXP_STATE_DECAY_PER_HEAD, MXP_STATE_DECAY_PER_CHANNEL];

/// In bf16 this is 0.0042: the error of flash-linear-attention 0.6.2 on such data, with heads of 128, on an H200.
const AS_FLA: f64 = 1.075;
/// For small heads and other data, whose errors vary more.
const ANY_DATA: f64 = 2.0;

fn forms() -> impl Iterator<Item = (Float, mxp_state_decay)> {
    Float::ALL.into_iter().flat_map(|float| DECAYS.map(|decay| (float, decay)))
}

fn every_type_and_decay(backend: &Backend) {
    let capability = backend.is_gpu().then(|| {
        made::<mxp_device_info>(|info, size| unsafe { mxp_device_describe(0, info, size) }).compute_capability_major
    });
    for ((float, decay), has_delta) in forms().flat_map(|form| [(form, true), (form, false)]) {
        let rule = Rule { decay, has_delta, heads: [1, 2], ..Rule::new(float, Batch::even(1, 200), [128, 128]) };
        let solvers = rule.check_on(backend, &rule.inputs(), AS_FLA);
        assert_eq!(solvers.contains(&"chunked".into()), capability >= Some(8) && float != Float::F32, "{rule:?}");
    }
}

fn any_shape_layout_and_option(backend: &Backend) {
    let dim = || (1..140usize, select(vec![1, 8, 8, 8, 8])).prop_map(|(dim, unit)| dim.next_multiple_of(unit));
    let floats = [select(vec![Float::F32, Float::F16, Float::BF16, Float::BF16]), select(Float::ALL.to_vec())];
    let options = (0..3, 0..3, any::<[bool; 3]>());
    let cases = (any_batch(), [1..3usize, 1..3], [dim(), dim()], floats, options);
    data::property(150, cases, |(batch, [key_heads, group], dims, [float, gate_float], options)| {
        let (decay, activation, [normalize, has_delta, is_scaled]) = options;
        let rule = Rule {
            gate_float,
            heads: [key_heads, key_heads * group],
            decay,
            activation,
            normalize,
            has_delta,
            scale: is_scaled.then_some(0.7),
            ..Rule::new(float, batch, dims)
        };
        rule.check_on(backend, &rule.inputs(), ANY_DATA);
    });
}

fn the_widest_states(backend: &Backend) {
    for (dims, (float, decay)) in
        [[256, 1024], [1, 1], [255, 3], [8, 8], [128, 1024], [8, 1000]].into_iter().zip(forms())
    {
        let rule = Rule { decay, ..Rule::new(float, Batch::even(1, 35), dims) };
        rule.check_on(backend, &rule.inputs(), ANY_DATA);
    }
}

/// With no decay, so that nothing makes it forget its errors but the rule itself.
fn a_long_sequence_stays_accurate(backend: &Backend) {
    for (float, has_delta) in [(Float::BF16, true), (Float::F16, true), (Float::BF16, false)] {
        let rule = Rule { decay: 0, has_delta, ..Rule::new(float, Batch::even(1, 8192), [128, 16]) };
        rule.check_on(backend, &rule.inputs(), ANY_DATA);
    }
}

/// With beta near 1 and hardly any decay, I + A is far from the identity, and the rows of delta nearly cancel.
/// Rounding as flash-linear-attention does gives 4.6 to 4.9 roundoffs, and 7.9 to 8.3.
fn nearly_equal_keys(backend: &Backend) {
    for ((float, decay), spread, roundoffs) in forms().flat_map(|form| [(form, 0.1, 4.6), (form, 0.01, 8.0)]) {
        let rule = Rule { decay, ..Rule::new(float, Batch { pool: None, ..Batch::even(1, 256) }, [128, 64]) };
        let mut inputs = rule.inputs();
        let common = inputs.k[0].clone();
        inputs.k = random_rows(9, float, 256, 128, |x, col| common[col] + spread * x);
        inputs.beta.iter_mut().flatten().for_each(|beta| *beta = 255.0 / 256.0);
        inputs.g.iter_mut().flatten().for_each(|g| *g /= 1024.0);
        rule.check_on(backend, &inputs, if float == Float::BF16 { roundoffs } else { 1.125 * roundoffs });
    }
}

fn strong_decay(backend: &Backend) {
    let changes: [fn(f64, usize) -> f64; 3] = [
        |g, _| g * 256.0,
        |g, i| if i % 23 == 0 { [-20.0, -1e4, f64::NEG_INFINITY][i % 3] } else { g },
        |g, i| if i % 2 == 0 { -100.0 } else { g / 64.0 },
    ];
    for ((float, decay), change) in forms().flat_map(|form| changes.map(|change| (form, change))) {
        let rule = Rule { decay, ..Rule::new(float, Batch::even(1, 150), [128, 64]) };
        let mut inputs = rule.inputs();
        inputs.g.iter_mut().flatten().enumerate().for_each(|(i, g)| *g = change(*g, i));
        rule.check_on(backend, &inputs, AS_FLA);
    }
}

/// From zero, whose norm's factor is 1000, to near the top of f16's range, and with large values.
fn keys_of_any_length(backend: &Backend) {
    for (float, decay) in forms() {
        let rule = Rule { decay, ..Rule::new(float, Batch::even(1, 70), [64, 64]) };
        let mut inputs = rule.inputs();
        for (rows, factors) in [
            (&mut inputs.k, &[0.0, 1.0 / 256.0, 1.0, 4096.0][..]),
            (&mut inputs.q, &[4096.0, 0.0, 1.0]),
            (&mut inputs.v, &[256.0]),
        ] {
            for (row, factor) in rows.iter_mut().zip(factors.iter().cycle()) {
                row.iter_mut().for_each(|x| *x = float.wide_round(*x * factor));
            }
        }
        rule.check_on(backend, &inputs, ANY_DATA);
    }
}

/// Pieces that end where chunks do give the whole's bits. Others, down to single tokens, are as accurate.
fn pieces_equal_the_whole(backend: &Backend) {
    for ((float, decay), solver) in
        forms().flat_map(|form| backend.solvers(OPERATION).into_iter().map(move |s| (form, s)))
    {
        let rule = Rule { decay, heads: [1, 2], ..Rule::new(float, Batch::packed(&[100]), [64, 72]) };
        let inputs = rule.inputs();
        let whole = rule.prepare(backend, &inputs, solver);
        if !whole.ran(backend) {
            continue;
        }
        let in_pieces = |ends: &[i32]| {
            let mut call = rule.prepare(backend, &inputs, solver);
            for piece in ends.windows(2) {
                call.batch.starts.write(0, &[piece[0], piece[1]].map(i32::to_le_bytes).concat());
                call.args.max_length = (piece[1] - piece[0]).into();
                assert!(call.ran(backend));
            }
            call.read()
        };
        let (pieces, expected) = (in_pieces(&[0, 32, 64, 100]), whole.read());
        assert!(pieces.out == expected.out && pieces.states == expected.states, "{rule:?}");
        rule.compare(&whole.solver(backend), &in_pieces(&[0, 45, 46, 47, 99, 100]), &rule.expected(&inputs), ANY_DATA);
    }
}

fn a_slot_out_of_range_writes_nothing(backend: &Backend) {
    for (float, decay) in forms() {
        let indices = Some(vec![-1, 3, 4, i32::MIN, 1, i32::MAX, 0]);
        let pool = Pool { slots: 4, indices, has_state: Some(vec![1, 0, 1, 0, 1, 1, 0]), token_indices: None };
        let batch = Batch { pool: Some(pool), ..Batch::packed(&[40, 33, 1, 5, 0, 64, 0]) };
        let rule = Rule { decay, ..Rule::new(float, batch, [16, 72]) };
        rule.check_on(backend, &rule.inputs(), ANY_DATA);
    }
}

/// Of four drafted tokens two are accepted. The next call starts from the second's slot, and reuses all four.
fn speculation_goes_on_from_the_accepted_token(backend: &Backend) {
    for (float, decay) in forms() {
        let drafting = |start| {
            let pool =
                Pool { slots: 4, indices: Some(vec![start]), has_state: None, token_indices: Some(vec![0, 1, 2, 3]) };
            Rule {
                decay,
                heads: [2, 4],
                ..Rule::new(float, Batch { pool: Some(pool), ..Batch::even(1, 4) }, [128, 40])
            }
        };
        let mut inputs = drafting(0).inputs();
        for rule in [drafting(0), drafting(1)] {
            let call = rule.prepare(backend, &inputs, null());
            assert!(call.ran(backend));
            let outcome = call.read();
            rule.compare(&call.solver(backend), &outcome, &rule.expected(&inputs), 0.0);
            inputs.states = outcome.states;
        }
    }
}

fn bad_starts_are_clamped(backend: &Backend) {
    let rule = Rule::new(Float::BF16, Batch::packed(&[70, 0, 10]), [16, 8]);
    let inputs = rule.inputs();
    for solver in backend.solvers(OPERATION) {
        let call = rule.prepare(backend, &inputs, solver);
        call.batch.starts.write(0, &[i32::MIN, 70, 70, i32::MAX].map(i32::to_le_bytes).concat());
        if call.ran(backend) {
            rule.compare(&call.solver(backend), &call.read(), &rule.expected(&inputs), ANY_DATA);
        }
        let call = rule.prepare(backend, &inputs, solver);
        call.batch.starts.write(0, &[90, 85, -3, -9].map(i32::to_le_bytes).concat());
        assert!(!call.ran(backend) || (call.out.buffer.is_untouched() && call.read().states == inputs.states));
    }
}

fn prefill_needs_no_workspace(backend: &Backend) {
    let rule = Rule::new(Float::BF16, Batch::even(2, 70), [32, 32]);
    let inputs = rule.inputs();
    let mut call = rule.prepare(backend, &inputs, null());
    (call.args.workspace, call.args.workspace_bytes) = (null_mut(), 0);
    assert!(call.ran(backend));
    rule.compare(&call.solver(backend), &call.read(), &rule.expected(&inputs), 0.0);
}

fn replays_follow_the_lengths_and_slots(backend: &Alone) {
    backend.use_primary_context();
    let pool = Pool { slots: 3, indices: Some(vec![2, 0, 1]), ..Pool::default() };
    let rule = Rule::new(Float::BF16, Batch { pool: Some(pool), ..Batch::packed(&[70, 1, 129]) }, [64, 64]);
    let inputs = rule.inputs();
    let call = rule.prepare(backend, &inputs, null());
    let set = |starts: [i32; 2], indices: [i32; 3]| {
        call.batch.starts.write(4, &starts.map(i32::to_le_bytes).concat());
        call.batch.indices.write(0, &indices.map(i32::to_le_bytes).concat());
    };
    set([200, 200], [-1; 3]);
    let graph = Graph::capture(backend, || assert!(call.ran(backend)));
    graph.replay(backend.stream);
    set([70, 71], [2, 0, 1]);
    graph.replay(backend.stream);
    rule.compare(&call.solver(backend), &call.read(), &rule.expected(&inputs), ANY_DATA);
}

fn two_tokens_2_31_elements_apart(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let rule = Rule::new(Float::BF16, Batch::even(1, 2), [64, 64]);
    let (inputs, far) = (rule.inputs(), Buffer::raw(backend, 2 * (FAR + 64)));
    inputs.k.iter().enumerate().for_each(|(token, key)| far.write(2 * FAR * token, &Float::BF16.wide_bytes(key)));
    for solver in backend.solvers(OPERATION) {
        let mut call = rule.prepare(backend, &inputs, solver);
        (call.args.k, call.args.k_strides[2]) = (far.ptr(), FAR as i64);
        if call.ran(backend) {
            rule.compare(&call.solver(backend), &call.read(), &rule.expected(&inputs), ANY_DATA);
        }
    }
}

fn zero_work_needs_no_pointers(backend: &Backend) {
    let blank = made(|args, size| unsafe { mxp_gated_delta_rule_args_init(args, size) });
    for [batch, length, value_heads, value_dim] in [[0, 3, 2, 8], [2, 0, 2, 8], [2, 3, 0, 8], [2, 3, 2, 0]] {
        let args = mxp_gated_delta_rule_args {
            dtype: MXP_DTYPE_F16,
            batch,
            length,
            key_heads: 1,
            value_heads,
            key_dim: 8,
            value_dim,
            ..blank
        };
        ok(unsafe { mxp_gated_delta_rule(&args, backend.stream) });
    }
    for ((length, dims), decay) in
        [(0, [8, 8]), (5, [0, 8]), (5, [8, 0])].into_iter().flat_map(|shape| DECAYS.map(|decay| (shape, decay)))
    {
        let rule = Rule { decay, ..Rule::new(Float::BF16, Batch::even(2, length), dims) };
        rule.check_on(backend, &rule.inputs(), 0.0);
    }
}

fn bad_arguments(backend: &Backend) {
    let rule = Rule { heads: [2, 4], ..Rule::new(Float::F16, Batch::even(2, 4), [8, 8]) };
    let inputs = rule.inputs();
    let call = rule.prepare(backend, &inputs, null());
    let run = |args: &mxp_gated_delta_rule_args| unsafe { mxp_gated_delta_rule(args, backend.stream) };
    let spoilers: &[Spoiler<mxp_gated_delta_rule_args>] = &[
        (|a| a.dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "not implemented for 'f64'; dtype may be f32, f16, bf16"),
        (|a| a.g_dtype = MXP_DTYPE_E4M3, MXP_UNSUPPORTED, "g_dtype may be"),
        (|a| a.key_heads = 3, MXP_INVALID_ARGUMENT, "value_heads is 4; it must be a multiple of key_heads, 3"),
        (|a| a.key_heads = 0, MXP_INVALID_ARGUMENT, "a multiple of key_heads, 0"),
        (|a| a.key_dim = 257, MXP_UNSUPPORTED, "key_dim is 257"),
        (|a| a.value_dim = -8, MXP_INVALID_ARGUMENT, "value_dim is -8"),
        (|a| a.length = 1 << 31, MXP_UNSUPPORTED, "length is 2147483648"),
        (|a| a.decay = 3, MXP_INVALID_ARGUMENT, "decay is 3"),
        (
            |a| (a.decay_activation, a.decay_bound) = (MXP_DECAY_ACTIVATION_SIGMOID, 0.0),
            MXP_INVALID_ARGUMENT,
            "decay_bound is 0",
        ),
        (|a| a.g = null(), MXP_INVALID_ARGUMENT, "g is NULL"),
        (|a| a.beta = null(), MXP_INVALID_ARGUMENT, "beta is NULL"),
        (|a| a.out_strides[1] = 7, MXP_INVALID_ARGUMENT, "out_strides is 7"),
        (|a| a.reserved = 1, MXP_UNSUPPORTED, "reserved is 1"),
    ];
    check_spoilers("mxp_gated_delta_rule", call.args, spoilers, run);
    let spoilers: &[Spoiler<mxp_state_pool>] = &[
        (
            |pool| pool.slots = 1,
            MXP_INVALID_ARGUMENT,
            "pool.slots is 1; without pool.indices it must be at least batch",
        ),
        (|pool| pool.slot_stride -= 1, MXP_INVALID_ARGUMENT, "pool.slot_stride is 255"),
        (|pool| pool.states = null_mut(), MXP_INVALID_ARGUMENT, "pool.states is NULL"),
        (|pool| pool.struct_size = 8, MXP_INVALID_ARGUMENT, "args.pool.struct_size is 8"),
    ];
    check_spoilers("mxp_gated_delta_rule", unsafe { *call.args.pool }, spoilers, |pool| {
        run(&mxp_gated_delta_rule_args { pool, ..call.args })
    });
    assert!(call.out.buffer.is_untouched() && call.read().states == inputs.states);
}
