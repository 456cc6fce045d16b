//! Grouped GEMM, in each of its forms.

use crate::gemm::{INPUTS, LAYOUTS, any_epilogue};
use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::driver::Graph;
use crate::support::gemm::{Gemm, Groups};
use crate::support::{Alone, Backend, data, ok, ran};
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::null;

cases! {
    any_groups_of_rows,
    any_groups_of_k,
    any_list,
    experts_that_fill_the_gpu: gpu heavy,
    experts_of_every_row_count: gpu,
    more_groups_than_a_warp_has_lanes,
    bad_ends_and_sizes_are_clamped,
    an_empty_groups_weight_gradient_is_zero,
    a_weight_gradient_stays_out_of_its_neighbours,
    replays_follow_the_sizes: gpu,
}

fn size(most: usize) -> impl Strategy<Value = usize> {
    (0..most, select(vec![1, 16, 16, 16])).prop_map(|(size, unit)| size.next_multiple_of(unit))
}

/// Ends, and a total that may lie past the last.
fn ends() -> impl Strategy<Value = (Vec<i32>, usize)> {
    let sizes = prop::collection::vec(prop_oneof![Just(0), 1..10, 1..200, Just(128)], 0..6);
    (sizes, select(vec![1, 16, 16, 160])).prop_map(|(sizes, unit)| {
        let ends: Vec<i32> = sizes.iter().scan(0, |end, size| Some(*end + size).inspect(|next| *end = *next)).collect();
        let total = (ends.last().copied().unwrap_or(1) as usize).next_multiple_of(unit);
        (ends, total)
    })
}

fn any_groups_of_rows(backend: &Backend) {
    data::property(120, (any_epilogue(), ends(), size(300), size(300)), |(kind, (ends, m), n, k)| {
        Gemm { shape: [m, n, k], groups: Groups::Rows(ends), ..kind }.check(backend);
    });
}

fn any_groups_of_k(backend: &Backend) {
    data::property(120, (any_epilogue(), ends(), size(200), size(300)), |(kind, (ends, k), m, n)| {
        Gemm { shape: [m, n, k], groups: Groups::K(ends), ..kind }.check(backend);
    });
}

fn any_list(backend: &Backend) {
    let sizes = prop::collection::vec([size(200), size(300), size(300)], 1..6);
    data::property(120, (any_epilogue(), sizes), |(kind, sizes)| {
        Gemm { shape: [208, 304, 304], groups: Groups::List(sizes), ..kind }.check(backend);
    });
}

fn experts_that_fill_the_gpu(backend: &Backend) {
    let ends: Vec<i32> = (1..=24).map(|g| g * 170 + g * g % 7 * 20).collect();
    for input in [Float::BF16, Float::E4M3] {
        Gemm { groups: Groups::Rows(ends.clone()), ..Gemm::new(input, [4300, 1016, 272]) }.check(backend);
        Gemm { groups: Groups::Rows((1..=60).map(|g| 3 * g - g % 4).collect()), ..Gemm::new(input, [180, 768, 144]) }
            .check(backend);
        let sizes = (0..30).map(|g| [100 + 9 * g, 1024 - 8 * g, 16 + 32 * (g % 9)]).collect();
        Gemm { groups: Groups::List(sizes), ..Gemm::new(input, [400, 1024, 272]) }.check(backend);
    }
    Gemm { groups: Groups::K(ends), transposed: [true; 2], ..Gemm::new(Float::F16, [504, 760, 4300]) }.check(backend);
}

/// Hopper swaps these operands, and has an MMA for each multiple of 16 rows. The longer groups take 2-CTA clusters.
fn experts_of_every_row_count(backend: &Backend) {
    for (input, step) in [(Float::BF16, 8), (Float::F16, 17)] {
        let ends: Vec<i32> = (0..22).map(|g| step * g * (g + 1) / 2).collect();
        let shape = [ends[21] as usize + 40, 1032, 72];
        Gemm { groups: Groups::Rows(ends), ..Gemm::new(input, shape) }.check(backend);
    }
    let bad_ends = (0..140).map(|g| [-5, 3 * g, 2 * g, i32::MIN][g as usize % 4]).chain([i32::MAX]).collect();
    Gemm { groups: Groups::Rows(bad_ends), ..Gemm::new(Float::BF16, [500, 40, 328]) }.check(backend);
}

fn more_groups_than_a_warp_has_lanes(backend: &Backend) {
    for count in [31, 32, 33, 64, 300] {
        let ends: Vec<i32> = (0..count).map(|g| if (40..110).contains(&g) { 27 } else { g / 3 * 2 + 1 }).collect();
        let sizes = (0..count as usize).map(|g| [g % 5, 8 + g % 3 * 8, g % 4 * 8]).collect();
        for (groups, shape) in [
            (Groups::Rows(ends.clone()), [210, 24, 16]),
            (Groups::K(ends), [8, 24, 208]),
            (Groups::List(sizes), [4, 24, 24]),
        ] {
            Gemm { groups, bias: Some(Float::F32), ..Gemm::new(Float::BF16, shape) }.check(backend);
        }
    }
}

fn bad_ends_and_sizes_are_clamped(backend: &Backend) {
    for ends in [vec![-5, 20, 7, 30], vec![10, i32::MAX, i32::MIN, 12], vec![i32::MIN; 4]] {
        for groups in [Groups::Rows(ends.clone()), Groups::K(ends)] {
            Gemm { groups, ..Gemm::new(Float::BF16, [40; 3]) }.check(backend);
        }
    }
    let gemm =
        Gemm { groups: Groups::List(vec![[0, 8, 8], [16, 24, 32], [8, 8, 0]]), ..Gemm::new(Float::F16, [16, 24, 32]) };
    let inputs = gemm.inputs();
    for solver in backend.solvers(c"grouped_gemm") {
        let call = gemm.prepare(backend, &inputs, solver);
        call.sizes.write(0, &[i64::MIN, 8, 8, 17, i64::MAX, 1 << 32, 8, 8, -1].map(i64::to_le_bytes).concat());
        if ran(c"grouped_gemm", call.run(backend.stream), solver) {
            gemm.compare(&inputs, &[(call.solver(backend.stream), call.d.read())]);
        }
    }
}

fn weight_gradient(input: Float, ends: Vec<i32>, k: usize) -> Gemm {
    Gemm { groups: Groups::K(ends), transposed: [true; 2], ..Gemm::new(input, [16, 32, k]) }
}

fn an_empty_groups_weight_gradient_is_zero(backend: &Backend) {
    for input in INPUTS {
        let gemm = weight_gradient(input, vec![1, 1, 2], 2);
        let gemm = Gemm { c: Some(gemm.d), c_is_d: true, scalars: Some([1.0, 0.0]), ..gemm };
        let inputs = gemm.inputs();
        assert!(inputs.c.0[1].1.iter().all(|value| value.is_nan()));
        let results = gemm.results(backend, &inputs);
        gemm.compare(&inputs, &results);
        results.iter().for_each(|(solver, d)| assert_eq!(d[512..1024], [0.0; 512], "{solver}"));
    }
}

/// Zeros in one operand would not hide the other's NaN.
fn a_weight_gradient_stays_out_of_its_neighbours(backend: &Backend) {
    for (transposed, place) in LAYOUTS.into_iter().flat_map(|layout| Placement::ALL.map(|place| (layout, place))) {
        let gemm = Gemm { transposed, place, ..weight_gradient(Float::BF16, vec![72, 75, 200], 208) };
        let mut inputs = gemm.inputs();
        for row in [&mut inputs.a, &mut inputs.b].into_iter().flat_map(|stack| stack.0[0].1.chunks_mut(208)) {
            row[72..75].fill(f32::NAN);
            row[200..].fill(f32::NAN);
        }
        for (solver, d) in gemm.results(backend, &inputs) {
            assert!(d.iter().enumerate().all(|(i, d)| d.is_nan() == (i / 512 == 1)), "{solver} {gemm:?}");
        }
    }
}

fn replays_follow_the_sizes(backend: &Alone) {
    backend.use_primary_context();
    for grouping in [Groups::Rows, Groups::K] {
        let with = |ends: [i32; 2]| Gemm {
            groups: grouping(ends.into()),
            transposed: [false, true],
            ..Gemm::new(Float::BF16, [2, 64, 8])
        };
        let inputs = with([2, 2]).inputs();
        let call = with([2, 2]).prepare(backend, &inputs, null());
        let graph = Graph::capture(backend, || ok(call.run(backend.stream)));
        assert_eq!(graph.nodes, 1);
        for ends in [[2, 2], [1, 2]] {
            call.sizes.write(0, &ends.map(i32::to_le_bytes).concat());
            graph.replay(backend.stream);
            with(ends).compare(&inputs, &[(call.solver(backend.stream), call.d.read())]);
        }
    }
}
