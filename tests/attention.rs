//! Attention in f32, f16 and bf16: shapes, layouts, masks, options and pages.

use crate::reference::attention::Type::{self, BF16, E4M3, E5M2, F16, F32};
use crate::support::attention::{Call, Expected, Layout, PageLayout, Paged, Setup, pages};
use crate::support::driver::Graph;
use crate::support::{Alone, Backend, Buffer, fails, made, ok, ran};
use mixprec::*;
use std::ptr::{null, null_mut};

cases! {
    narrow_heads_of_any_size,
    wide_heads_of_any_size,
    lengths_on_both_sides_of_a_tile,
    more_work_tiles_than_sms: heavy,
    windows_hide_both_ends,
    slices_and_unaligned_buffers,
    packed_sequences_stay_apart,
    each_option_alone_and_all_together,
    a_bias_broadcasts_along_any_axes,
    few_queries_split_long_contexts,
    pages_of_any_size_layout_and_type,
    missing_pages_are_masked,
    scores_may_be_huge_rising_or_reversed,
    a_query_with_no_key_gives_zeros,
    one_key_in_a_page_of_nan_gives_its_value,
    a_sink_takes_its_share,
    nan_stays_in_its_row,
    lengths_in_memory_are_clamped,
    keys_broadcast_over_the_batch,
    queries_broadcast_over_the_heads,
    typed_calls_match_the_general_one,
    replays_follow_the_lengths: gpu,
    two_keys_2_31_elements_apart: heavy,
    mistakes_are_named_and_write_nothing,
}

const HALVES: [Type; 2] = [F16, BF16];

fn narrow_heads_of_any_size(backend: &Backend) {
    for (dim, dtype) in
        [1, 5, 8, 40, 64, 72, 91, 128].into_iter().flat_map(|dim| [F32, F16, BF16].map(|dtype| (dim, dtype)))
    {
        Setup { causal: dim % 16 == 8, ..Setup::new(dtype, &[[150, 290]], [4, 2], dim) }.check(backend);
    }
}

fn wide_heads_of_any_size(backend: &Backend) {
    for (dim, dtype) in
        [(136, F16), (192, BF16), (256, F16), (256, BF16), (255, F32), (264, BF16), (2048, F16), (2047, F32)]
    {
        let lengths = if dim > 1000 { [33, 70] } else { [140, 330] };
        Setup { causal: dim == 256, ..Setup::new(dtype, &[lengths], [2, 1], dim) }.check(backend);
    }
}

fn lengths_on_both_sides_of_a_tile(backend: &Backend) {
    let lengths = [[1, 1], [3, 64], [64, 65], [129, 127], [193, 256], [400, 161], [128, 641]];
    for (i, lengths) in lengths.into_iter().enumerate() {
        for (dim, causal) in [64, 128, 256].into_iter().flat_map(|dim| [(dim, false), (dim, true)]) {
            Setup { causal, ..Setup::new(HALVES[i % 2], &[lengths; 2], [2, 2], dim) }.check(backend);
        }
    }
}

/// Persistent CTAs then take several work tiles, two at a time if they are causal. The first queries see no key.
fn more_work_tiles_than_sms(backend: &Backend) {
    for (dim, causal) in [(24, true), (72, false), (72, true), (136, true)] {
        Setup { causal, ..Setup::new(BF16, &[[580, 400]; 3], [24, 6], dim) }.check(backend);
    }
}

fn windows_hide_both_ends(backend: &Backend) {
    for (window, causal) in [([1, 0], true), ([100, 0], true), ([300, 0], false), ([0, 70], false), ([33, 140], false)]
    {
        for (lengths, dim) in [([260, 700], 64), ([2, 900], 128), ([300, 200], 160)] {
            Setup { window, causal, ..Setup::new(BF16, &[lengths], [2, 1], dim) }.check(backend);
        }
    }
}

fn slices_and_unaligned_buffers(backend: &Backend) {
    for (dtype, shift, queries) in [(BF16, 0, 140), (F16, 0, 2), (F16, 1, 140), (BF16, 1, 2), (F32, 1, 40)] {
        let setup = Setup::new(dtype, &[[queries, 200], [queries, 77], [queries, 0]], [6, 2], 64);
        Setup { layout: Layout::Sliced, shift, causal: true, ..setup }.check(backend);
    }
}

fn packed_sequences_stay_apart(backend: &Backend) {
    let many: Vec<_> = (0..70).map(|i| [i % 4, 1 + i * 7 % 30]).collect();
    for (bounded, dim) in [(true, 64), (false, 128), (false, 256)] {
        for lengths in [&[[200, 200], [0, 50], [1, 600], [130, 0], [257, 300]], &many[..]] {
            let setup = Setup::new(F16, lengths, [4, 2], dim);
            Setup { layout: Layout::Packed { bounded }, causal: dim != 128, ..setup }.check(backend);
        }
    }
}

fn each_option_alone_and_all_together(backend: &Backend) {
    for (dtype, queries, dim) in [(F16, 135, 64), (BF16, 70, 128), (F16, 66, 256), (BF16, 2, 128), (F32, 35, 20)] {
        let plain = Setup::new(dtype, &[[queries, 301], [queries, 170]], [4, 2], dim);
        let (bias, sinks) = (Some((Some(dtype), [true; 4])), Some(2.0));
        Setup { softcap: 1.5, ..plain.clone() }.check(backend);
        Setup { alibi: true, ..plain.clone() }.check(backend);
        Setup { sinks, ..plain.clone() }.check(backend);
        Setup { dropout: 0.3, ..plain.clone() }.check(backend);
        let layout = Layout::Packed { bounded: true };
        Setup {
            softcap: 30.0,
            alibi: true,
            sinks,
            dropout: 0.1,
            bias,
            causal: true,
            window: [150, 0],
            layout,
            ..plain
        }
        .check(backend);
    }
}

fn a_bias_broadcasts_along_any_axes(backend: &Backend) {
    let varying = [[true, false, false, true], [false, true, true, true], [false, false, true, false], [true; 4]];
    for (varies, dtype) in
        varying.into_iter().flat_map(|varies| [None, Some(F32), Some(F16), Some(BF16)].map(|dtype| (varies, dtype)))
    {
        Setup { bias: Some((dtype, varies)), ..Setup::new(F16, &[[65, 141]; 2], [2, 1], 32) }.check(backend);
    }
}

fn few_queries_split_long_contexts(backend: &Backend) {
    for (dtype, queries, heads, dim) in [
        (BF16, 1, [8, 2], 128),
        (F16, 3, [5, 1], 64),
        (BF16, 1, [1, 1], 256),
        (F32, 2, [2, 1], 136),
        (F16, 100, [1, 1], 96),
    ] {
        let setup = Setup::new(dtype, &[[queries, 9000], [queries, 130]], heads, dim);
        Setup { causal: true, sinks: (dim < 128).then_some(5.0), ..setup }.check(backend);
    }
}

fn pages_of_any_size_layout_and_type(backend: &Backend) {
    use PageLayout::*;
    let caches = [
        (1, HeadsFirst, 64),
        (16, SlotsFirst, 128),
        (7, ChunkedKeys, 80),
        (256, HeadsFirst, 256),
        (16, ChunkedKeys, 128),
        (16, SlotsFirst, 72),
    ];
    for (i, (page_size, layout, dim)) in caches.into_iter().enumerate() {
        for (dtype, stored) in [
            (HALVES[i % 2], HALVES[i % 2]),
            (BF16, [E4M3, E5M2][i % 2]),
            (F16, [E5M2, E4M3][i % 2]),
            (F32, [F32, E4M3][i % 2]),
        ] {
            let paged = pages(stored, page_size, layout);
            Setup { paged, ..Setup::new(dtype, &[[1, 700], [1, 33], [1, 0]], [8, 2], dim) }.check(backend);
            let chunks = Setup::new(dtype, &[[140, 300], [1, 90], [20, 20]], [2, 1], dim);
            Setup {
                paged,
                causal: true,
                layout: Layout::Packed { bounded: i % 2 == 0 },
                shift: usize::from(i == 4),
                ..chunks
            }
            .check(backend);
        }
    }
}

fn missing_pages_are_masked(backend: &Backend) {
    for (page_size, queries, dim) in [(1, 1, 64), (16, 1, 256), (16, 130, 128), (50, 70, 256)] {
        let paged = Some(Paged { dtype: BF16, page_size, layout: PageLayout::SlotsFirst, gaps: true });
        Setup { paged, causal: true, window: [400, 0], ..Setup::new(BF16, &[[queries, 777]; 2], [4, 2], dim) }
            .check(backend);
    }
}

fn scores_may_be_huge_rising_or_reversed(backend: &Backend) {
    for (queries, dim) in [(130, 64), (1, 128), (70, 256)] {
        let setup = Setup::new(F16, &[[queries, 700]], [2, 1], dim);
        setup.check_on(
            backend,
            &setup.normal_inputs(|tensor, key, value| if tensor == 1 { value * key as f64 / 40.0 } else { value }),
        );
        for scale in [-0.2, 0.0] {
            Setup { scale: Some(scale), causal: true, ..setup.clone() }.check(backend);
        }
        // One key is far ahead for every query, at a score that f32 holds to about 1e4.
        let inputs = setup.inputs(|tensor, token, col| {
            [6e4, if token == 333 { 6e4 } else { 5e4 - token as f64 }, (token + col) as f64][tensor]
        });
        setup.for_each_outcome(backend, &inputs, |outcome, what| {
            assert!(outcome.out.iter().enumerate().all(|(i, &value)| value == (333 + i % dim) as f64), "{what}");
        });
    }
}

fn a_query_with_no_key_gives_zeros(backend: &Backend) {
    for (dtype, keys) in [(F32, 1), (F16, 1), (BF16, 1), (F32, 0), (BF16, 0)] {
        let setup = Setup { causal: true, ..Setup::new(dtype, &[[2, keys]], [1, 1], 64) };
        let inputs = setup.normal_inputs(|_, _, value| value);
        setup.for_each_outcome(backend, &inputs, |outcome, what| {
            let mut expected = vec![0.0; 64 * (2 - keys)];
            expected.extend(&inputs.0[2][0][0]);
            assert_eq!((&outcome.out, outcome.statistics[0][0]), (&expected, f64::NEG_INFINITY), "{what}");
        });
    }
}

fn one_key_in_a_page_of_nan_gives_its_value(backend: &Backend) {
    for dtype in [F32, F16, BF16] {
        let setup =
            Setup { paged: pages(dtype, 16, PageLayout::HeadsFirst), ..Setup::new(dtype, &[[1, 1]], [1, 1], 128) };
        let inputs = setup.normal_inputs(|_, _, value| value);
        setup.for_each_outcome(backend, &inputs, |outcome, what| assert_eq!(outcome.out, inputs.0[2][0][0], "{what}"));
    }
}

fn a_sink_takes_its_share(backend: &Backend) {
    for (dtype, sink, share) in [(F32, 0.0, 0.5), (F16, 0.0, 0.5), (BF16, 0.0, 0.5), (BF16, 500.0, 0.0)] {
        let setup = Setup { sinks: Some(sink), ..Setup::new(dtype, &[[1, 1]], [1, 1], 64) };
        setup.for_each_outcome(
            backend,
            &setup.inputs(|tensor, _, col| [0.0, 1.0, col as f64][tensor]),
            |outcome, what| {
                assert_eq!(outcome.out, (0..64).map(|col| f64::from(col) * share).collect::<Vec<_>>(), "{what}");
                assert!((outcome.statistics[0][0] - f64::from(sink).max(2f64.ln())).abs() < 1e-6, "{what}");
            },
        );
    }
}

fn nan_stays_in_its_row(backend: &Backend) {
    let plain = Setup::new(F16, &[[70, 600]], [1, 1], 64);
    let fp8 = |mode| Setup { dtype: E4M3, ..plain.clone() }.fp8(mode);
    for setup in [fp8(MXP_FP8_MODE_STRICT), fp8(MXP_FP8_MODE_FAST), plain.clone()] {
        let inputs =
            setup.normal_inputs(|tensor, token, value| if (tensor, token) == (0, 9) { f64::NAN } else { value });
        setup.for_each_outcome(backend, &inputs, |outcome, what| {
            assert!(outcome.out.iter().enumerate().all(|(i, value)| value.is_nan() == (i / 64 == 9)), "{what}");
            assert!(outcome.amax.iter().all(|amax| amax.is_nan()), "{what}");
        });
    }
}

/// Runs the altered call with each solver, and checks it against `setup`. The `broadcast` tensors have one head's values.
fn check_altered(backend: &Backend, setup: &Setup, alter: impl Fn(&mut mxp_attention_args), broadcast: &[usize]) {
    let mut inputs = setup.normal_inputs(|_, _, value| value);
    for &index in broadcast {
        let tensor = &mut inputs.0[index];
        *tensor = vec![vec![tensor[0][0].clone(); tensor[0].len()]; tensor.len()];
    }
    let (expected, mut call) = (Expected::of(setup, &inputs), Call::new(backend, setup, &inputs));
    alter(&mut call.args);
    for solver in backend.solvers(c"attention") {
        call.use_solver(solver);
        if ran(c"attention", call.run(), solver) {
            expected.check(setup, &call.outcome(), &crate::support::solver_name(solver));
        }
    }
}

fn lengths_in_memory_are_clamped(backend: &Backend) {
    let (setup, lengths) = (Setup::new(BF16, &[[60, 200], [60, 0]], [2, 1], 64), Buffer::of(backend, &[i32::MAX, -5]));
    check_altered(backend, &setup, |args| args.kv_lengths = lengths.ptr(), &[]);
    let paged = Setup { paged: pages(BF16, 16, PageLayout::HeadsFirst), ..setup };
    check_altered(backend, &paged, |args| args.kv_lengths = lengths.ptr(), &[]);
    // The first is cut to both bounds. The others lie past the tokens.
    let step = Setup::step(BF16, &[[70, 200], [0, 0], [0, 0], [0, 40]], [4, 1], 64);
    let starts = Buffer::of(backend, &[1, 80, 80, 900, i32::MAX]);
    let lengths = Buffer::of(backend, &[201, i32::MIN, 0, 40]);
    check_altered(backend, &step, |args| (args.cu_seqlens_q, args.kv_lengths) = (starts.ptr(), lengths.ptr()), &[]);
}

fn keys_broadcast_over_the_batch(backend: &Backend) {
    let alter = |args: &mut mxp_attention_args| (args.k_strides, args.v_strides) = ([0, 0, 64], [0, 0, 64]);
    check_altered(backend, &Setup::new(F16, &[[70, 150]; 3], [4, 2], 64), alter, &[1, 2]);
}

fn queries_broadcast_over_the_heads(backend: &Backend) {
    let alter = |args: &mut mxp_attention_args| args.q_strides[1] = 0;
    for lengths in [[[70, 150]], [[1, 600]]] {
        check_altered(backend, &Setup::new(F16, &lengths, [8, 2], 64), alter, &[0]);
        check_altered(backend, &Setup::step(BF16, &lengths, [4, 1], 128), alter, &[0]);
    }
    check_altered(backend, &Setup::latent(BF16, &[[2, 130]], 16), alter, &[0]);
}

fn typed_calls_match_the_general_one(backend: &Backend) {
    for dtype in [F32, F16, BF16] {
        let setup = Setup { causal: true, scale: Some(0.2), ..Setup::new(dtype, &[[70, 90]; 2], [4, 2], 32) };
        let call = Call::new(backend, &setup, &setup.normal_inputs(|_, _, value| value));
        ok(call.run());
        let (general, a, stream) = (call.outcome().out, call.args, backend.stream);
        ok(unsafe { mxp_memcpy(a.out, a.q, 2 * 4 * 70 * 32 * dtype.size(), stream) });
        ok(unsafe {
            match dtype {
                F32 => mxp_attention_f32(
                    a.q.cast(),
                    a.k.cast(),
                    a.v.cast(),
                    a.out.cast(),
                    2,
                    4,
                    2,
                    70,
                    90,
                    32,
                    0.2,
                    1,
                    null_mut(),
                    0,
                    stream,
                ),
                F16 => mxp_attention_f16(a.q, a.k, a.v, a.out, 2, 4, 2, 70, 90, 32, 0.2, 1, null_mut(), 0, stream),
                _ => mxp_attention_bf16(a.q, a.k, a.v, a.out, 2, 4, 2, 70, 90, 32, 0.2, 1, null_mut(), 0, stream),
            }
        });
        assert_eq!(call.outcome().out, general);
    }
    ok(unsafe {
        mxp_attention_bf16(
            null(),
            null(),
            null(),
            null_mut(),
            0,
            4,
            2,
            70,
            90,
            32,
            0.2,
            1,
            null_mut(),
            0,
            backend.stream,
        )
    });
}

fn replays_follow_the_lengths(backend: &Alone) {
    backend.use_primary_context();
    for queries in [1, 130] {
        let setup = |keys| Setup {
            paged: pages(BF16, 16, PageLayout::HeadsFirst),
            causal: true,
            ..Setup::new(BF16, &[[queries, keys]], [4, 1], 128)
        };
        let inputs = setup(2000).normal_inputs(|_, _, value| value);
        let call = Call::new(backend, &setup(2000), &inputs);
        let graph = Graph::capture(backend, || ok(unsafe { mxp_attention(&call.args, backend.stream) }));
        for keys in [1999, 131] {
            ok(unsafe { mxp_memcpy(call.args.kv_lengths as _, [keys as i32].as_ptr().cast(), 4, backend.stream) });
            graph.replay(backend.stream);
            Expected::of(&setup(keys), &inputs).check(&setup(keys), &call.outcome(), "a replay");
        }
    }
}

/// Both queries, keys, values and results lie that far apart. The scores are 0, so each result is the values' mean.
fn two_keys_2_31_elements_apart(backend: &Backend) {
    let (far, stride) = (Buffer::raw(backend, (1 << 32) + 512), 1i64 << 31);
    let (strides, at) = ([0, 0, stride], |part: usize| far.ptr::<u16>().wrapping_add(64 * part).cast());
    let filled = |value: f64| (BF16.bits(value) as u16).to_le_bytes().repeat(64);
    for solver in backend.solvers(c"attention") {
        for (offset, value) in [(0, 1.0), (1 << 32, 5.0)] {
            far.write(offset, &[0.0, 1.0, value, f64::NAN].map(filled).concat());
        }
        let args = mxp_attention_args {
            dtype: MXP_DTYPE_BF16,
            batch: 1,
            q_heads: 1,
            kv_heads: 1,
            q_length: 2,
            kv_length: 2,
            head_dim: 64,
            q: at(0),
            k: at(1),
            v: at(2),
            out: at(3),
            q_strides: strides,
            k_strides: strides,
            v_strides: strides,
            out_strides: strides,
            solver,
            ..made(|args, size| unsafe { mxp_attention_args_init(args, size) })
        };
        if ran(c"attention", unsafe { mxp_attention(&args, backend.stream) }, solver) {
            assert_eq!([384, (1 << 32) + 384].map(|offset| far.read_part(offset, 128)), [3.0; 2].map(filled));
        }
    }
}

fn mistakes_are_named_and_write_nothing(backend: &Backend) {
    type Mistake = (fn(&mut mxp_attention_args), mxp_status, &'static [&'static str]);
    let common: &[Mistake] = &[
        (|a| a.dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, &["attention is not implemented for 'f64'"]),
        (|a| a.out_dtype = MXP_DTYPE_F32, MXP_UNSUPPORTED, &["out_dtype may be f16"]),
        (|a| a.q_heads = 3, MXP_INVALID_ARGUMENT, &["q_heads is 3", "multiple of kv_heads"]),
        (|a| a.q_length = -1, MXP_INVALID_ARGUMENT, &["q_length is -1"]),
        (|a| a.q = null(), MXP_INVALID_ARGUMENT, &["q is NULL"]),
        (|a| a.out_strides[2] = 8, MXP_INVALID_ARGUMENT, &["out_strides is 8", "overlaps"]),
        (|a| a.window_left = -1, MXP_INVALID_ARGUMENT, &["window_left is -1"]),
        (|a| a.dropout = 1.0, MXP_INVALID_ARGUMENT, &["dropout is 1"]),
        (|a| (a.dropout, a.batch_invariant) = (0.5, 1), MXP_INVALID_ARGUMENT, &["with batch_invariant it must be 0"]),
        (|a| a.attention_chunk = -1, MXP_INVALID_ARGUMENT, &["attention_chunk is -1"]),
        (|a| a.tree_mask = a.q.cast(), MXP_INVALID_ARGUMENT, &["tree_words is 0"]),
        (|a| a.tree_words = 1, MXP_INVALID_ARGUMENT, &["tree_mask is NULL"]),
        (|a| a.tree_words = 1 << 25, MXP_UNSUPPORTED, &["tree_words is 33554432"]),
        (|a| a.alibi_batch_stride = -4, MXP_INVALID_ARGUMENT, &["alibi_batch_stride is -4"]),
        (|a| a.descale_k_strides[1] = -1, MXP_INVALID_ARGUMENT, &["descale_k_strides is -1"]),
        (|a| a.softcap = f32::NAN, MXP_INVALID_ARGUMENT, &["softcap is NaN"]),
        (|a| a.amax_o = a.row_max, MXP_INVALID_ARGUMENT, &["amax_o is set", "FP8"]),
        (|a| a.bias = a.q, MXP_INVALID_ARGUMENT, &["bias_dtype is 0"]),
        (|a| (a.dtype, a.out_dtype) = (MXP_DTYPE_E4M3, 0), MXP_INVALID_ARGUMENT, &["fp8_mode is 0"]),
    ];
    let unpaged: &[Mistake] = &[
        (|a| a.head_dim = 2049, MXP_UNSUPPORTED, &["head_dim is 2049"]),
        (|a| a.value_dim = 2049, MXP_UNSUPPORTED, &["value_dim is 2049"]),
        (|a| a.value_dim = 17, MXP_INVALID_ARGUMENT, &["out_strides is 16", "overlaps"]),
        (|a| (a.head_dim, a.value_dim) = (0, 16), MXP_INVALID_ARGUMENT, &["head_dim is 0"]),
        (|a| a.block_table = a.q.cast(), MXP_INVALID_ARGUMENT, &["block_table", "needs a cache"]),
    ];
    let paged: &[Mistake] = &[
        (|a| a.kv_lengths = null(), MXP_INVALID_ARGUMENT, &["kv_lengths is NULL"]),
        (|a| a.block_table = null(), MXP_INVALID_ARGUMENT, &["block_table is NULL"]),
        (|a| a.k = a.q, MXP_INVALID_ARGUMENT, &["with a cache"]),
        (|a| a.value_dim = 8, MXP_INVALID_ARGUMENT, &["cache's value_dim is 16; it must be 8"]),
        (|a| a.head_dim = 8, MXP_INVALID_ARGUMENT, &["cache's heads and head_dim"]),
    ];
    for (cache, own) in [(None, unpaged), (pages(F16, 4, PageLayout::HeadsFirst), paged)] {
        let setup = Setup { paged: cache, ..Setup::new(F16, &[[3, 5]], [4, 2], 16) };
        let inputs = setup.inputs(|_, _, _| 1.0);
        for (mistake, status, words) in common.iter().chain(own) {
            let mut call = Call::new(backend, &setup, &inputs);
            mistake(&mut call.args);
            fails(call.run(), *status, words);
            assert!(call.outcome().out.iter().all(|value| value.is_nan()));
        }
    }
}
