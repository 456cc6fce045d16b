//! Attention's gradients.

use crate::reference::attention::Type::{self, BF16, E4M3, F16, F32};
use crate::support::attention::{Call, Layout, PageLayout, Room, Setup, Tree, pages};
use crate::support::attention_backward::{Backward, check};
use crate::support::driver::Graph;
use crate::support::{Alone, Backend, Buffer, fails, made, ok, ran};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    every_type_and_head_size,
    heads_of_odd_sizes_and_alignments,
    masks,
    packed_and_padded_sequences,
    score_modifiers,
    dropout_has_the_forward_bits,
    sinks,
    peaked_scores_and_any_scale,
    no_queries_or_no_keys_give_zeros,
    empty_heads_give_the_sinks_zeros,
    any_gradient_may_be_left_out,
    follows_the_forward_pass,
    more_tiles_than_ctas_give_the_same_bits: heavy,
    two_tokens_2_31_elements_apart: heavy,
    replays_from_a_graph: gpu,
    refusals,
}

const PACKED: Layout = Layout::Packed { bounded: true };

fn causal(dtype: Type, lengths: &[[usize; 2]], heads: [usize; 2], dim: usize) -> Setup {
    Setup { causal: true, ..Setup::new(dtype, lengths, heads, dim) }
}

fn with_every_option(setup: Setup) -> Setup {
    let bias = Some((Some(setup.dtype), [false, true, true, true]));
    Setup { softcap: 3.0, alibi: true, bias, sinks: Some(0.5), dropout: 0.2, ..setup }
}

fn every_type_and_head_size(backend: &Backend) {
    for (dim, value_dim) in [(64, 64), (128, 128), (192, 128), (256, 256)] {
        check(backend, Setup { value_dim, ..causal(BF16, &[[270, 300]], [2, 1], dim) });
        let sliced = Setup { layout: Layout::Sliced, ..Setup::new(F16, &[[130, 140]; 2], [1, 1], dim) };
        check(backend, Setup { value_dim, ..sliced });
    }
    check(backend, causal(F32, &[[100, 130]], [4, 2], 64));
    check(backend, Setup { value_dim: 128, ..Setup::new(F32, &[[70, 40]], [1, 1], 192) });
}

fn heads_of_odd_sizes_and_alignments(backend: &Backend) {
    for (i, (dim, value_dim)) in [(8, 8), (80, 80), (40, 136), (160, 24), (37, 5), (320, 264)].into_iter().enumerate() {
        check(backend, Setup { value_dim, ..causal([BF16, F16][i % 2], &[[70, 90]], [2, 1], dim) });
    }
    check(backend, Setup { shift: 1, ..causal(F16, &[[70, 90]], [2, 2], 64) });
    check(backend, Setup { value_dim: 64, values_in_keys: true, ..causal(BF16, &[[70, 90]], [3, 1], 96) });
}

fn masks(backend: &Backend) {
    for (i, (lengths, is_causal, window, chunk)) in [
        ([400, 150], true, [0, 0], 0),
        ([20, 500], true, [70, 0], 0),
        ([390, 390], true, [130, 0], 0),
        ([300, 280], false, [40, 150], 0),
        ([300, 100], false, [0, 9], 0),
        ([290, 330], true, [0, 0], 100),
        ([330, 290], false, [50, 0], 128),
    ]
    .into_iter()
    .enumerate()
    {
        let setup = Setup::new([BF16, F16][i % 2], &[lengths], [2, 1], [32, 72, 136][i % 3]);
        check(backend, Setup { causal: is_causal, window, chunk, ..setup });
    }
}

fn packed_and_padded_sequences(backend: &Backend) {
    let lengths = [[130, 130], [0, 9], [1, 70], [40, 0], [0, 0], [65, 33], [128, 256]];
    for (dim, value_dim) in [(64, 64), (128, 128), (192, 128), (200, 200)] {
        check(backend, Setup { layout: PACKED, value_dim, ..causal(BF16, &lengths, [2, 1], dim) });
    }
    let room = Room { all: [500, 700], ..Room::default() };
    check(backend, Setup { layout: Layout::Packed { bounded: false }, room, ..Setup::new(F16, &lengths, [2, 2], 32) });
    check(backend, with_every_option(Setup { layout: PACKED, ..causal(F16, &lengths, [2, 1], 32) }));
    let many: Vec<_> = (0..70).map(|i| [i * 7 % 12 + 200 * usize::from(i == 40); 2]).collect();
    check(backend, Setup { layout: PACKED, ..causal(BF16, &many, [2, 1], 16) });
    for dtype in [BF16, F32] {
        check(backend, causal(dtype, &[[50, 200], [50, 0], [50, 31]], [4, 2], 64));
    }
}

fn score_modifiers(backend: &Backend) {
    let setup = || Setup::new(BF16, &[[140, 150]; 2], [2, 1], 32);
    check(backend, Setup { softcap: 1.5, ..setup() });
    check(backend, Setup { alibi: true, causal: true, ..setup() });
    check(backend, Setup { alibi: true, symmetric: true, by_sequence: true, ..setup() });
    // The last hides every key from some queries.
    for bias in [
        (Some(F32), [true; 4]),
        (Some(F16), [false, false, true, true]),
        (None, [true, false, false, true]),
        (None, [false, true, true, false]),
    ] {
        check(backend, Setup { bias: Some(bias), ..setup() });
    }
    for (dtype, dim, value_dim) in [(F16, 128, 128), (BF16, 192, 128), (F16, 256, 256), (F32, 48, 48)] {
        check(backend, with_every_option(Setup { value_dim, ..causal(dtype, &[[135, 150]], [2, 1], dim) }));
    }
}

fn dropout_has_the_forward_bits(backend: &Backend) {
    check(backend, Setup { dropout: 0.5, ..Setup::new(F16, &[[133, 141]; 2], [2, 2], 32) });
    check(backend, Setup { dropout: 0.1, window: [77, 0], ..causal(BF16, &[[150, 259]], [4, 2], 64) });
}

fn sinks(backend: &Backend) {
    check(backend, Setup { sinks: Some(-1.0), ..causal(BF16, &[[300, 280]; 2], [4, 1], 16) });
    check(backend, Setup { sinks: Some(2.0), layout: PACKED, ..causal(F32, &[[30, 30], [9, 0], [5, 70]], [2, 2], 24) });
    check(backend, Setup { sinks: Some(f32::NEG_INFINITY), ..causal(F16, &[[40, 20]], [2, 2], 64) });
}

fn peaked_scores_and_any_scale(backend: &Backend) {
    for scale in [1.5, -0.2, 0.0] {
        check(backend, Setup { scale: Some(scale), ..causal(BF16, &[[140, 140]], [2, 1], 64) });
    }
    // The first key draws much of the attention, as in a trained model.
    let setup = causal(F16, &[[200, 200]], [2, 1], 128);
    let inputs = setup.normal_inputs(|tensor, token, value| value * if tensor == 1 && token == 0 { 8.0 } else { 1.0 });
    Backward::new(backend, &setup, &inputs).for_each_solver(|call, _| call.check());
}

fn no_queries_or_no_keys_give_zeros(backend: &Backend) {
    for lengths in [[0, 40], [40, 0], [0, 0]] {
        for layout in [Layout::Heads, PACKED] {
            check(backend, Setup { layout, sinks: Some(0.0), ..causal(BF16, &[lengths; 2], [2, 1], 64) });
        }
    }
    let blank = made(|args, size| unsafe { mxp_attention_args_init(args, size) });
    let empty = mxp_attention_args { dtype: MXP_DTYPE_F16, ..blank };
    let args = made(|args, size| unsafe { mxp_attention_backward_args_init(args, size) });
    ok(unsafe { mxp_attention_backward(&mxp_attention_backward_args { forward: &empty, ..args }, backend.stream) });
}

fn empty_heads_give_the_sinks_zeros(backend: &Backend) {
    let setup = Setup { sinks: Some(0.5), ..causal(BF16, &[[40, 70]], [2, 1], 16) };
    let call = Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
    let forward = mxp_attention_args { head_dim: 0, value_dim: 0, ..call.forward.args };
    for solver in backend.solvers(c"attention_backward") {
        call.poison_outputs();
        let args = mxp_attention_backward_args { forward: &forward, solver, ..call.args };
        if ran(c"attention_backward", unsafe { mxp_attention_backward(&args, backend.stream) }, solver) {
            let [q, k, v, sinks] = call.outputs();
            assert!([q, k, v].iter().all(|gradient| gradient.is_untouched()));
            assert!(sinks.read().chunks(4).all(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()) == 0.0));
        }
    }
}

fn any_gradient_may_be_left_out(backend: &Backend) {
    for dim in [64, 256] {
        let setup = Setup { sinks: Some(0.0), layout: PACKED, ..causal(BF16, &[[40, 70], [9, 9]], [2, 1], dim) };
        let mut call = Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
        let all = call.args;
        let none =
            mxp_attention_backward_args { grad_q: null_mut(), grad_k: null_mut(), grad_v: null_mut(), ..call.args };
        for args in [
            mxp_attention_backward_args { grad_q: all.grad_q, grad_sinks: null_mut(), ..none },
            mxp_attention_backward_args { grad_k: all.grad_k, grad_sinks: null_mut(), ..none },
            mxp_attention_backward_args { grad_v: all.grad_v, grad_sinks: null_mut(), ..none },
            none,
        ] {
            call.args = args;
            call.for_each_solver(|call, _| call.check());
        }
    }
}

fn follows_the_forward_pass(backend: &Backend) {
    let plain = Setup { layout: PACKED, ..causal(BF16, &[[150, 170], [40, 20]], [2, 1], 128) };
    for setup in [plain.clone(), with_every_option(plain)] {
        let mut call = Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
        ok(call.forward.run());
        call.for_each_solver(|call, _| call.check());
    }
}

/// Which CTA takes which tile changes from run to run.
fn more_tiles_than_ctas_give_the_same_bits(backend: &Backend) {
    let sequences = if backend.is_gpu() { 40 } else { 2 };
    let lengths: Vec<_> = (0..sequences).map(|i| [[130; 2], [20; 2], [60, 270], [3, 0]][i % 4]).collect();
    for (dim, value_dim) in [(8, 8), (72, 8), (136, 8), (8, 136)] {
        let setup = Setup { layout: PACKED, value_dim, window: [64, 0], ..causal(BF16, &lengths, [4, 4], dim) };
        Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value)).for_each_solver(|call, _| {
            call.check();
            let first = call.outputs().map(|output| output.read());
            for _ in 0..2 {
                ok(call.run());
                assert!(call.outputs().map(|output| output.read()) == first, "the bits changed; {setup:?}");
            }
        });
    }
}

/// Queries and keys use different halves of a head, so every P is 1/2 and every gradient exact.
fn two_tokens_2_31_elements_apart(backend: &Backend) {
    let (far, strides) = (Buffer::raw(backend, (1 << 32) + 1024), [0, 0, 1 << 31]);
    let [q, k, v, out, grad_out, grad_q, grad_k, grad_v] =
        std::array::from_fn(|i| far.ptr::<u16>().wrapping_add(64 * i).cast());
    let heads = |halves: &[[f64; 2]]| -> Vec<u8> {
        halves.iter().flatten().flat_map(|&value| (BF16.bits(value) as u16).to_le_bytes().repeat(32)).collect()
    };
    let (lse, workspace) = (Buffer::floats(backend, &[std::f32::consts::LN_2; 2]), Buffer::raw(backend, 1024));
    let forward = mxp_attention_args {
        dtype: MXP_DTYPE_BF16,
        batch: 1,
        q_heads: 1,
        kv_heads: 1,
        q_length: 2,
        kv_length: 2,
        head_dim: 64,
        q,
        k,
        v,
        out,
        q_strides: strides,
        k_strides: strides,
        v_strides: strides,
        out_strides: strides,
        log_sum_exp: lse.ptr(),
        ..made(|args, size| unsafe { mxp_attention_args_init(args, size) })
    };
    for solver in backend.solvers(c"attention_backward") {
        for (offset, key, value) in [(0, 1.0, 1.0), (1 << 32, 3.0, 5.0)] {
            far.write(offset, &heads(&[[1.0, 0.0], [0.0, key], [value; 2], [3.0; 2], [key; 2]]));
            far.write(offset + 640, &heads(&[[f64::NAN; 2]; 3]));
        }
        let args = mxp_attention_backward_args {
            forward: &forward,
            grad_out,
            grad_q,
            grad_k,
            grad_v,
            grad_out_strides: strides,
            grad_q_strides: strides,
            grad_k_strides: strides,
            grad_v_strides: strides,
            workspace: workspace.ptr(),
            workspace_bytes: 1024,
            solver,
            ..made(|args, size| unsafe { mxp_attention_backward_args_init(args, size) })
        };
        if ran(c"attention_backward", unsafe { mxp_attention_backward(&args, backend.stream) }, solver) {
            assert_eq!(far.read_part(640, 384), heads(&[[0.0, 16.0], [-32.0, 0.0], [2.0; 2]]));
            assert_eq!(far.read_part((1 << 32) + 640, 384), heads(&[[0.0, 48.0], [32.0, 0.0], [2.0; 2]]));
        }
    }
}

fn replays_from_a_graph(backend: &Alone) {
    backend.use_primary_context();
    let setup = with_every_option(Setup { layout: PACKED, ..causal(F16, &[[140, 140], [7, 30]], [2, 1], 64) });
    Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value)).for_each_solver(|call, _| {
        let graph = Graph::capture(backend, || ok(unsafe { mxp_attention_backward(&call.args, backend.stream) }));
        for _ in 0..2 {
            call.poison_outputs();
            graph.replay(backend.stream);
            call.check();
        }
    });
}

fn refusals(backend: &Backend) {
    let setup = causal(F16, &[[8, 8]], [2, 1], 16);
    let call = Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
    let (args, forward) = (call.args, call.forward.args);
    let refused = |args: mxp_attention_backward_args, status, word| {
        fails(unsafe { mxp_attention_backward(&args, backend.stream) }, status, &[word]);
        assert!(call.outputs().iter().all(|output| output.is_untouched()));
    };
    for (unsupported, word) in [
        (Setup { dtype: E4M3, ..setup.clone() }.fp8(MXP_FP8_MODE_FAST), "dtype"),
        (Setup { paged: pages(F16, 16, PageLayout::SlotsFirst), ..setup.clone() }, "cache"),
        (Setup { tree: Some(Tree { words: 1, arbitrary: false }), ..setup.clone() }, "tree"),
    ] {
        let other = Call::new(backend, &unsupported, &unsupported.inputs(|_, _, _| 0.0));
        refused(mxp_attention_backward_args { forward: &other.args, ..args }, MXP_UNSUPPORTED, word);
    }
    let (no_lse, no_out) =
        (mxp_attention_args { log_sum_exp: null_mut(), ..forward }, mxp_attention_args { out: null_mut(), ..forward });
    for (invalid, word) in [
        (mxp_attention_backward_args { forward: null(), ..args }, "forward"),
        (mxp_attention_backward_args { forward: &no_lse, ..args }, "log_sum_exp"),
        (mxp_attention_backward_args { forward: &no_out, ..args }, "out"),
        (mxp_attention_backward_args { grad_out: null(), ..args }, "grad_out"),
        (mxp_attention_backward_args { grad_k_strides: [0, 0, -16], ..args }, "grad_k_strides"),
        (mxp_attention_backward_args { grad_q_strides: [0, 0, 16], ..args }, "grad_q"),
        (mxp_attention_backward_args { grad_sinks: call.outputs()[3].ptr(), ..args }, "grad_sinks"),
        (mxp_attention_backward_args { workspace_bytes: args.workspace_bytes - 1, ..args }, "workspace"),
    ] {
        refused(invalid, MXP_INVALID_ARGUMENT, word);
    }
}
