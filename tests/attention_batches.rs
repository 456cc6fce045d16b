//! Attention as a server calls it: ragged batches that mix prefill, decoding and speculation, on a paged cache.

use crate::reference::attention::Type::{BF16, E4M3, E5M2, F16, F32};
use crate::support::attention::PageLayout::{ChunkedKeys, HeadsFirst, SlotsFirst};
use crate::support::attention::{Call, Expected, Layout, Paged, Room, Setup, mixed_lengths, pages};
use crate::support::driver::Graph;
use crate::support::{Alone, Backend, Buffer, made, ok, ran, solver_name};
use mixprec::*;

cases! {
    mixed_steps_with_groups_of_any_size,
    mixed_steps_on_pages_of_any_size_and_layout,
    mixed_steps_on_fp8_caches,
    mixed_steps_without_pages,
    mixed_steps_with_each_option,
    mixed_steps_with_missing_pages,
    speculation_of_any_length,
    loose_bounds_and_padding_change_nothing,
    a_block_takes_several_tiles,
    a_thousand_sequences: heavy,
    a_few_long_sequences_beside_many_short: heavy,
    replays_follow_a_changing_batch: gpu,
    indices_may_come_from_the_kernel_just_before: gpu,
    the_workspace_does_not_grow_with_the_cache: gpu,
}

fn mixed_steps_with_groups_of_any_size(backend: &Backend) {
    let shapes =
        [(1, 3, 128), (2, 2, 256), (4, 2, 128), (5, 1, 64), (7, 1, 128), (8, 1, 96), (16, 1, 64), (128, 1, 32)];
    for (seed, (group, kv_heads, dim)) in (0..).zip(shapes) {
        let lengths = mixed_lengths(seed, 10, [300 / (group + 1), 300]);
        Setup::step([BF16, F16][group % 2], &lengths, [group * kv_heads, kv_heads], dim).check(backend);
    }
}

fn mixed_steps_on_pages_of_any_size_and_layout(backend: &Backend) {
    for (i, page_size) in [1, 5, 8, 16, 24, 64, 256].into_iter().enumerate() {
        for (j, layout) in [HeadsFirst, SlotsFirst, ChunkedKeys].into_iter().enumerate() {
            let (dtype, dim) = ([BF16, F16][(i + j) % 2], [128, 64, 128, 256][(i + j) % 4]);
            let step = Setup::step(dtype, &mixed_lengths((3 * i + j) as u64, 6, [70, 280]), [4, 2], dim);
            Setup { paged: pages(dtype, page_size, layout), ..step }.check(backend);
        }
    }
}

fn mixed_steps_on_fp8_caches(backend: &Backend) {
    let caches = [(16, SlotsFirst, 128), (64, HeadsFirst, 64), (5, ChunkedKeys, 128), (256, SlotsFirst, 256)];
    for (seed, (page_size, layout, dim)) in (0..).zip(caches) {
        let step = |dtype, stored| Setup {
            paged: pages(stored, page_size, layout),
            ..Setup::step(dtype, &mixed_lengths(seed, 6, [70, 280]), [4, 1], dim)
        };
        step([BF16, F16, F32, BF16][seed as usize], [E4M3, E5M2][seed as usize % 2]).check(backend);
        step(E4M3, E4M3).fp8(if dim == 64 { MXP_FP8_MODE_STRICT } else { MXP_FP8_MODE_FAST }).check(backend);
    }
}

fn mixed_steps_without_pages(backend: &Backend) {
    for (seed, (dtype, dim)) in (0..).zip([(BF16, 128), (F16, 64), (BF16, 256), (E4M3, 128), (F32, 24)]) {
        let step = Setup { paged: None, ..Setup::step(dtype, &mixed_lengths(seed, 10, [140, 200]), [4, 1], dim) };
        let step = Setup { causal: dim != 64, layout: Layout::Packed { bounded: dim != 256 }, ..step };
        if dtype == E4M3 { step.fp8(MXP_FP8_MODE_FAST) } else { step }.check(backend);
    }
}

fn mixed_steps_with_each_option(backend: &Backend) {
    for (seed, dim) in [(1, 64), (2, 128)] {
        let step = Setup::step(BF16, &mixed_lengths(seed, 7, [70, 300]), [4, 1], dim);
        Setup { causal: false, ..step.clone() }.check(backend);
        Setup { window: [100, 0], sinks: Some(1.0), ..step.clone() }.check(backend);
        Setup { softcap: 2.0, ..step.clone() }.check(backend);
        Setup { alibi: true, by_sequence: true, ..step.clone() }.check(backend);
        Setup { bias: Some((Some(BF16), [true; 4])), ..step.clone() }.check(backend);
        Setup { dropout: 0.2, ..step }.check(backend);
    }
}

fn mixed_steps_with_missing_pages(backend: &Backend) {
    for (seed, (page_size, dim)) in (0..).zip([(1, 64), (8, 128), (16, 128), (64, 256), (256, 64)]) {
        let paged = Some(Paged { dtype: F16, page_size, layout: SlotsFirst, gaps: true });
        Setup { paged, ..Setup::step(F16, &mixed_lengths(seed, 7, [70, 400]), [4, 1], dim) }.check(backend);
    }
}

fn speculation_of_any_length(backend: &Backend) {
    for (queries, group) in [(2, 4), (3, 7), (4, 8), (5, 1), (6, 16), (7, 5), (8, 4), (32, 4), (64, 2)] {
        let lengths = [[queries, 1100], [queries, queries], [queries, 129]];
        Setup { layout: Layout::Sliced, ..Setup::step(BF16, &lengths, [group, 1], 128) }.check(backend);
    }
}

fn loose_bounds_and_padding_change_nothing(backend: &Backend) {
    let room = Room { longest: [300, 5000], all: [400, 0] };
    for lengths in [vec![[0, 0]; 3], vec![[1, 1], [0, 0], [0, 0]], vec![[1, 700]; 5], mixed_lengths(3, 9, [40, 200])] {
        let step = Setup { room, ..Setup::step(BF16, &lengths, [8, 2], 64) };
        step.check(backend);
        Setup { paged: None, ..step }.check(backend);
    }
}

/// Small enough for the sanitizers, with over twice as many tiles as a GPU has multiprocessors.
fn a_block_takes_several_tiles(backend: &Backend) {
    for (seed, dim) in [(0, 16), (1, 72), (2, 136)] {
        let step = Setup::step(BF16, &mixed_lengths(seed, 90, [20, 12]), [8, 4], dim);
        step.check(backend);
        Setup { paged: None, softcap: if dim == 72 { 3.0 } else { 0.0 }, ..step }.check(backend);
    }
    let prefill = Setup { causal: true, ..Setup::new(F16, &[[140, 20]; 18], [16, 16], 16) };
    prefill.check(backend);
    Setup { dtype: E4M3, ..prefill }.fp8(MXP_FP8_MODE_FAST).check(backend);
    Setup::latent(BF16, &(0..290).map(|i| [1, 1 + i % 5]).collect::<Vec<_>>(), 2).check(backend);
}

fn a_thousand_sequences(backend: &Backend) {
    for (seed, heads, dim) in [(0, [4, 1], 64), (1, [2, 2], 80)] {
        Setup::step(BF16, &mixed_lengths(seed, 1100, [30, 40]), heads, dim).check(backend);
    }
    Setup::step(F16, &mixed_lengths(2, 150, [200, 200]), [4, 2], 16).check(backend);
    let decodes: Vec<_> = (0..1500).map(|i| [1, i * 37 % 150]).collect();
    Setup { layout: Layout::Heads, ..Setup::step(BF16, &decodes, [4, 2], 16) }.check(backend);
}

fn a_few_long_sequences_beside_many_short(backend: &Backend) {
    for (seed, stored, dim) in [(0, BF16, 128), (1, E4M3, 64), (2, BF16, 136)] {
        let mut lengths = mixed_lengths(seed, 40, [40, 60]);
        (lengths[3], lengths[17], lengths[39]) = ([1, 12_000], [4, 3000], [1, 5001]);
        let step = Setup { paged: pages(stored, 16, HeadsFirst), ..Setup::step(BF16, &lengths, [4, 1], dim) };
        Setup { sinks: (dim == 64).then_some(3.0), ..step }.check(backend);
    }
    let decodes: Vec<_> = (0..140).map(|i| [1, if i == 77 { 30_000 } else { 1 + i }]).collect();
    Setup { layout: Layout::Heads, ..Setup::step(F16, &decodes, [8, 1], 32) }.check(backend);
    Setup::step(F16, &[[1, 20], [70, 6000], [1, 9000]], [2, 1], 32).check(backend);
}

fn replays_follow_a_changing_batch(backend: &Alone) {
    backend.use_primary_context();
    let room = Room { longest: [150, 3000], all: [300, 6000] };
    let mut one_long = vec![[0, 0]; 8];
    one_long[5] = [1, 3000];
    let batches = [mixed_lengths(0, 8, [150, 300]), vec![[1, 500]; 8], one_long, vec![[0, 0]; 8], vec![[6, 99]; 8]];
    let plain = Setup::step(BF16, &[], [8, 2], 64);
    for shape in [plain.clone(), Setup { paged: None, ..plain }, Setup::latent(BF16, &[], 2)] {
        let steps = batches.each_ref().map(|lengths| {
            let setup = Setup { lengths: lengths.clone(), room, ..shape.clone() };
            let inputs = setup.normal_inputs(|_, _, value| value);
            (Call::new(backend, &setup, &inputs), Expected::of(&setup, &inputs), setup)
        });
        let mut call = Call::new(backend, &steps[0].2, &steps[0].2.inputs(|_, _, _| 0.0));
        for solver in backend.solvers(c"attention") {
            call.use_solver(solver);
            if !ran(c"attention", call.run(), solver) {
                continue;
            }
            let graph = Graph::capture(backend, || ok(unsafe { mxp_attention(&call.args, backend.stream) }));
            for (step, expected, setup) in &steps {
                call.refill(step);
                graph.replay(backend.stream);
                expected.check(setup, &call.outcome(), &format!("a replay of {}, {setup:?}", solver_name(solver)));
            }
        }
    }
}

/// Kernels read the lengths and the block table early, when they still hold the last step's.
fn indices_may_come_from_the_kernel_just_before(backend: &Alone) {
    backend.use_primary_context();
    let steps = [[[1, 700], [1, 3]], [[1, 1500], [1, 900]], [[1, 40], [1, 2500]]];
    for (lengths, of_table) in steps.into_iter().flat_map(|lengths| [(lengths, false), (lengths, true)]) {
        let setup = Setup { layout: Layout::Heads, ..Setup::step(BF16, &lengths, [8, 2], 64) };
        let inputs = setup.normal_inputs(|_, _, value| value);
        let (mut call, expected) = (Call::new(backend, &setup, &inputs), Expected::of(&setup, &inputs));
        let (count, indices) = match of_table {
            true => (2 * call.args.table_pages, &mut call.args.block_table),
            false => (2, &mut call.args.kv_lengths),
        };
        let [first_row, current] = [1, count as usize].map(|count| Buffer::of(backend, &vec![0; count]));
        let gather = args!(
            mxp_gather_args,
            mxp_gather_args_init {
                dtype: MXP_DTYPE_F32,
                rows: 1,
                cols: count,
                table: std::mem::replace(indices, current.ptr()).cast(),
                table_stride: count,
                table_rows: 1,
                indices: first_row.ptr(),
                out: current.ptr(),
                out_stride: count
            }
        );
        ok(call.run());
        let graph = Graph::capture(backend, || unsafe {
            ok(mxp_gather(&gather, backend.stream));
            ok(mxp_attention(&call.args, backend.stream))
        });
        for stale in [[0, 0], [9, 3], [40, -1]] {
            current.write(0, &stale.map(i32::to_le_bytes).concat().repeat(count as usize / 2));
            graph.replay(backend.stream);
            expected.check(&setup, &call.outcome(), &format!("after indices of {stale:?}, {setup:?}"));
        }
    }
}

fn the_workspace_does_not_grow_with_the_cache(backend: &Backend) {
    let lengths = mixed_lengths(0, 8, [300, 9]);
    let step = Setup::step(BF16, &lengths, [8, 2], 128);
    let fp8_cache = Setup { paged: pages(E4M3, 16, HeadsFirst), ..step.clone() };
    for setup in [step, fp8_cache, Setup::latent(BF16, &[[1, 9]; 8], 16)] {
        let call = Call::new(backend, &setup, &setup.inputs(|_, _, _| 0.0));
        let bytes_for = |keys: i64| -> usize {
            let cache = mxp_kv_cache { pages: keys, ..unsafe { *call.args.cache } };
            let table_pages = keys / cache.page_size;
            let args = mxp_attention_args { cache: &cache, table_pages, max_kv_length: keys, ..call.args };
            made(|bytes, _| unsafe { mxp_attention_workspace(&args, backend.stream, bytes) })
        };
        let bytes = [1 << 12, 1 << 16, 1 << 20, 1 << 24].map(bytes_for);
        assert!(bytes[3] == bytes[2] && bytes.iter().all(|&some| some <= bytes[3]), "{bytes:?} for {setup:?}");
    }
}
