//! Repacked weights, and the fused kernels for GGUF's and the integer formats.

use crate::reference::Float;
use crate::reference::integers::Order;
use crate::support::convert::{Placement, check_decoding};
use crate::support::matmul::{Operand, Setup, matmul_args, product_of};
use crate::support::sample::{Kind, Sample};
use crate::support::{Backend, Buffer, Grid, assert_same, data, made, ok, text, under_sanitizer};
use mixprec::*;
use std::ffi::c_void;

cases! {
    a_repacked_weight_has_the_same_values_in_any_view,
    aligned_windows_decode_in_every_type: gpu,
    the_cpu_repacks_from_any_address: cpu,
    the_cpu_decodes_what_a_gpu_repacked: gpu,
    every_tile_of_the_fused_kernels: gpu,
    views_experts_and_weights_that_share_x: gpu,
    f16_takes_weights_near_both_ends_of_its_range: gpu,
    an_invariant_token_has_the_same_bits_in_any_company: gpu,
    one_token_loses_nothing_to_a_minimum: gpu,
    sorted_columns_need_no_workspace_to_be_right: gpu,
    long_rows_of_sorted_columns: gpu,
    weights_that_fill_the_gpu: gpu heavy,
}

/// Whether a GPU with tensor cores has a fused kernel for it, once it is repacked.
fn can_be_fused(kind: Kind) -> bool {
    let Kind::Integers(scheme) = kind else { return true };
    matches!(scheme.bits, 2 | 3 | 4 | 8) && scheme.group != 96 && scheme.order != Order::Uneven
}

fn fusable() -> impl Iterator<Item = Kind> {
    Kind::integers().filter(|&kind| can_be_fused(kind))
}

/// The kinds whose columns repacking sorts by group.
fn with_sorted_columns() -> impl Iterator<Item = Kind> {
    fusable().filter(|kind| matches!(kind, Kind::Integers(scheme) if scheme.order == Order::Shuffled))
}

fn repacked(backend: &Backend, kind: Kind, shape: [usize; 3]) -> Sample {
    Sample::repacked(backend, &Sample::new(backend, kind, shape, 0).whole())
}

#[track_caller]
fn assert_fused(solvers: &[String], kind: Kind) {
    let info: mxp_device_info = made(|info, size| unsafe { mxp_device_describe(0, info, size) });
    let is_fused = matches!(solvers[0].as_str(), "stream_tma" | "stream" | "wgmma" | "mma_fused");
    assert!(
        is_fused || info.compute_capability_major < 8 || solvers.contains(&"stream".into()),
        "{kind:?}: {solvers:?}"
    );
}

fn a_repacked_weight_has_the_same_values_in_any_view(backend: &Backend) {
    for (kind, float) in Kind::all().zip(Float::ALL.into_iter().cycle()) {
        let cols = kind.round_up(1472);
        let stored = Sample::new(backend, kind, [2, 72, cols], 1);
        let whole = Sample::repacked(backend, &stored.whole());
        for window in [[0, 72, 0, cols], [3, 40, 256, 512], [5, 7, 231, 334]] {
            let view = whole.view(window);
            let copy = Sample::copied(backend, &view);
            let from_view = Sample::repacked(backend, &stored.view(window));
            for weight in [view.weight, copy.weight, from_view.weight] {
                check_decoding(backend, &weight, float, Placement::TIGHT, &view.values);
            }
        }
        if whole.weight.format == MXP_FORMAT_REPACKED {
            let keeps_its_columns = whole.weight.indexed_groups > 0 || whole.weight.blocksize == whole.weight.cols;
            let shard = Sample::sharded(
                backend,
                &whole.view(if keeps_its_columns { [3, 40, 0, cols] } else { [3, 40, 512, 768] }),
            );
            check_decoding(backend, &shard.weight, Float::F32, Placement::TIGHT, &shard.values);
        }
    }
}

/// These reach the kernels for transposed planes and for sorted columns, with tiles that they fill in part.
fn aligned_windows_decode_in_every_type(backend: &Backend) {
    for kind in Kind::integers() {
        let stored = Sample::new(backend, kind, [2, 144, 1280], 0);
        let repacked = Sample::repacked(backend, &stored.whole());
        for (float, place) in Float::ALL.into_iter().zip([0, 1, 1].map(|i| Placement::ALL[i])) {
            for window in [[8, 136, 0, 1280], [3, 5, 0, 1280], [16, 8, 136, 72]] {
                for view in [stored.view(window), repacked.view(window)] {
                    check_decoding(backend, &view.weight, float, place, &view.values);
                }
            }
        }
    }
}

/// A mapped checkpoint promises no alignment.
fn the_cpu_repacks_from_any_address(backend: &Backend) {
    for kind in Kind::all() {
        let stored = Sample::new(backend, kind, [1, 8, kind.round_up(256)], 0);
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&stored.weight, bytes) });
        let aligned = Buffer::poisoned(backend, bytes, 0);
        let copy: mxp_weight = made(|copy, size| unsafe {
            mxp_weight_copy(&stored.weight, aligned.ptr(), bytes, copy, size, backend.stream)
        });
        let odd = Buffer::new(backend, &aligned.read(), 1);
        let moved = |plane: *mut c_void| match plane.is_null() {
            true => plane,
            false => odd.ptr::<c_void>().wrapping_byte_add(plane.addr() - aligned.ptr::<u8>().addr()),
        };
        let weight = mxp_weight { data: moved(copy.data), scales: moved(copy.scales), ..copy };
        let sample = Sample::repacked(backend, &Operand { weight, ..stored.whole() });
        check_decoding(backend, &sample.weight, Float::F32, Placement::TIGHT, &stored.values);
    }
}

fn the_cpu_decodes_what_a_gpu_repacked(backend: &Backend) {
    for kind in fusable() {
        let sample = repacked(backend, kind, [2, 64, kind.round_up(1472)]);
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&sample.weight, bytes) });
        let memory = Buffer::poisoned(&Backend::CPU, bytes, 0);
        let on_host = made(|copy, size| unsafe {
            mxp_weight_copy(&sample.weight, memory.ptr(), bytes, copy, size, backend.stream)
        });
        ok(unsafe { mxp_stream_synchronize(backend.stream) });
        check_decoding(&Backend::CPU, &on_host, Float::F32, Placement::TIGHT, &sample.values);
    }
}

fn every_tile_of_the_fused_kernels(backend: &Backend) {
    let tokens: &[usize] = if under_sanitizer() { &[3, 40] } else { &[1, 13, 30, 64, 100] };
    for kind in fusable() {
        let sample = repacked(backend, kind, [1, 152, kind.round_up(960)]);
        for (float, &m) in
            [Float::F16, Float::BF16].into_iter().flat_map(|float| tokens.iter().map(move |m| (float, m)))
        {
            assert_fused(&Setup::new(m, float).check(backend, &[sample.whole()]), kind);
        }
        Setup::new(2, Float::F32).check(backend, &[sample.whole()]);
    }
}

fn views_experts_and_weights_that_share_x(backend: &Backend) {
    for (kind, float) in fusable().zip([Float::F16, Float::BF16].into_iter().cycle()) {
        let experts = repacked(backend, kind, [3, 136, 1024]);
        for m in [5, 70] {
            let setup = Setup { row_ends: Some(vec![2, 2, m - 1]), ..Setup::new(m as usize, float) };
            assert_fused(&setup.check(backend, &[experts.whole(), experts.view([5, 33, 0, 1024])]), kind);
            setup.check(backend, &[experts.view([1, 70, 256, 704])]);
            setup.check(backend, &[experts.view([1, 70, 64, 512])]);
        }
    }
    let all: Vec<_> = fusable().map(|kind| repacked(backend, kind, [1, 40, 1024])).collect();
    for m in [3, 40] {
        Setup::new(m, Float::BF16).check(backend, &all.iter().map(Sample::whole).collect::<Vec<_>>());
    }
}

/// The small weights are normal in f16, for the most part, and their scales are not.
fn f16_takes_weights_near_both_ends_of_its_range(backend: &Backend) {
    for (kind, size) in fusable().flat_map(|kind| [(kind, 2e-3), (kind, 16000.0)]) {
        let stored = Sample::of_size(backend, kind, [1, 136, kind.round_up(960)], 0, size);
        let sample = Sample::repacked(backend, &stored.whole());
        for m in [1, 2, 40] {
            assert_fused(&Setup { y: Float::F32, ..Setup::new(m, Float::F16) }.check(backend, &[sample.whole()]), kind);
        }
    }
}

/// The product for some tokens of x with no workspace, and its solver.
fn product(
    backend: &Backend,
    weight: &mxp_weight,
    x: &[f32],
    place: Placement,
    batch_invariant: i32,
) -> (Vec<f32>, String) {
    let [n, k] = [weight.rows, weight.cols].map(|size| size as usize);
    let m = x.len() / k;
    let x = Grid::new(backend, Float::BF16, [m, k], Some(x), place.padding, place.shift);
    let y = Grid::new(backend, Float::F32, [m, n], None, 0, 0);
    let products = [product_of(weight, &y)];
    let args =
        mxp_matmul_args { y_dtype: MXP_DTYPE_F32, batch_invariant, ..matmul_args(&x, Float::BF16, m, &products) };
    ok(unsafe { mxp_matmul(&args, backend.stream) });
    (y.read(), text(made(|name, _| unsafe { mxp_matmul_solver(&args, backend.stream, name) })))
}

fn an_invariant_token_has_the_same_bits_in_any_company(backend: &Backend) {
    let (n, k) = (136, 1024);
    let x = data::values(Float::BF16, 70 * k, 22);
    for kind in fusable() {
        let sample = repacked(backend, kind, [1, n, k]);
        let (alone, _) = product(backend, &sample.weight, &x[..k], Placement::TIGHT, 1);
        for (m, place) in [(1, 2), (12, 1), (70, 2), (70, 0)] {
            let (together, _) = product(backend, &sample.weight, &x[..m * k], Placement::ALL[place], 1);
            assert_same(Float::F32, &together[..n], &alone, &format!("{kind:?} {m} {place}"));
        }
    }
}

/// A one-hot x picks a column. Its values lie near zero too, where the minimum cancels nearly all of the scaled code.
fn one_token_loses_nothing_to_a_minimum(backend: &Backend) {
    for kind in fusable() {
        let sample = repacked(backend, kind, [1, 512, 1024]);
        for col in [0, 37, 511, 990] {
            let x: Vec<f32> = (0..1024).map(|at| if at == col { -3.0 } else { 0.0 }).collect();
            let (y, solver) = product(backend, &sample.weight, &x, Placement::TIGHT, 0);
            for (y, weight) in y.into_iter().zip(sample.view([0, 512, col, 1]).values) {
                let bound = 3.0 * Float::BF16.roundoff() * f64::from(3.0 * weight).abs();
                assert!(f64::from(y + 3.0 * weight).abs() <= bound, "{solver} {kind:?}: {y} for {weight}");
            }
        }
    }
}

/// A one-hot x picks a column.
fn sorted_columns_need_no_workspace_to_be_right(backend: &Backend) {
    let x: Vec<f32> = (0..1024).map(|col| f32::from(col == 37)).collect();
    for kind in with_sorted_columns() {
        let sample = repacked(backend, kind, [1, 64, 1024]);
        let (y, solver) = product(backend, &sample.weight, &x, Placement::TIGHT, 0);
        let float = if solver == "mma" { Float::BF16 } else { Float::F32 };
        assert_eq!(y, sample.view([0, 64, 37, 1]).values.iter().map(|&value| float.round(value)).collect::<Vec<_>>());
    }
}

/// With many tokens, x is gathered in shared memory if a row fits.
fn long_rows_of_sorted_columns(backend: &Backend) {
    let kind = with_sorted_columns().next().unwrap();
    for (k, m) in [(28672, 3), (28672, 140), (131072, 33), (2304, 33)] {
        let operand = repacked(backend, kind, [1, 136, k]);
        assert_fused(&Setup::new(m, Float::BF16).check(backend, &[operand.whole()]), kind);
    }
}

/// Only here do the planners choose several tiles a warp, and the widest tiles of tokens.
fn weights_that_fill_the_gpu(backend: &Backend) {
    let one_for_each_decoder = ["q8_0", "q4_0", "q4_k", "q5_k", "q2_k", "q3_k", "q6_k", "awq"];
    for name in one_for_each_decoder {
        let kind = fusable().find(|kind| text(mxp_format_name(kind.format())) == name).unwrap();
        let operand = repacked(backend, kind, [1, 16904, 512]);
        for (m, float) in
            [(2, Float::F16), (13, Float::BF16), (120, Float::BF16), (250, Float::F16), (250, Float::BF16)]
        {
            assert_fused(&Setup::new(m, float).check(backend, &[operand.whole()]), kind);
        }
    }
}
