//! The causal dot product.

use crate::reference::Float;
use crate::reference::causal::Rows;
use crate::refusals::{Spoiler, check_spoilers};
use crate::support::causal::{Causal, Inputs, Layout, Outputs};
use crate::support::convert::Placement;
use crate::support::driver::Graph;
use crate::support::{Alone, Backend, Buffer, data, fails, made, ok, text, under_sanitizer};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::{null, null_mut};

cases! {
    every_type_and_form,
    any_shape_layout_and_option,
    the_widest_states,
    long_sequences_in_segments,
    wide_keys_over_many_chunks,
    long_uniform_sequences_stay_accurate: heavy,
    fast_transformers_own_bounds: heavy,
    finite_differences_agree_in_f64,
    all_ones_count_exactly,
    f16_survives_a_state_or_scores_beyond_its_range,
    f32_results_hold_what_f16_cannot,
    the_normalized_form_survives_extreme_inputs,
    normalized_gradients_survive_offsets,
    pieces_with_the_state_carried_in_place,
    any_gradient_may_be_absent,
    bad_starts_and_key_lengths_are_clamped,
    replays_follow_the_lengths: gpu,
    the_typed_forms_agree_with_the_general_one,
    two_tokens_2_31_elements_apart: heavy,
    more_heads_than_a_grid_has_blocks: heavy,
    zero_work_needs_no_pointers,
    bad_arguments,
}

const TYPES: [Float; 4] = [Float::BF16, Float::F16, Float::F32, Float::F64];

fn forms() -> impl Iterator<Item = (Float, bool)> {
    TYPES.into_iter().flat_map(|float| [(float, false), (float, true)])
}

fn every_type_and_form(backend: &Backend) {
    let capability = backend.is_gpu().then(|| {
        made::<mxp_device_info>(|info, size| unsafe { mxp_device_describe(0, info, size) }).compute_capability_major
    });
    for ((float, normalized), uniform) in forms().flat_map(|form| [(form, false), (form, true)]) {
        for (dims, keeps_state) in [[64, 64], [128, 72]].into_iter().flat_map(|dims| [(dims, true), (dims, false)]) {
            let causal =
                Causal { normalized, uniform, carries: !uniform, keeps_state, ..Causal::new(float, 2, 77, dims) };
            let results = causal.check_on(backend, &causal.inputs());
            let tensor_cores = capability >= Some(8) && (float == Float::BF16 || (float == Float::F16 && !normalized));
            assert_eq!(results.iter().any(|(solver, _)| solver == "chunked"), tensor_cores, "{causal:?}");
        }
    }
}

fn any_shape_layout_and_option(backend: &Backend) {
    let dim = || (1..140usize, select(vec![1, 8, 8, 8])).prop_map(|(dim, unit)| dim.next_multiple_of(unit));
    let layout = select(vec![Layout::HeadsFirst, Layout::TokensFirst, Layout::Packed]);
    let shape = (
        prop::collection::vec((0..100usize, 0..110), 1..4),
        1..4usize,
        [dim(), dim()],
        layout,
        select(Placement::ALL.to_vec()),
    );
    let floats = select([&TYPES[..], &TYPES[..2]].concat());
    data::property(
        150,
        (shape, floats, any::<[bool; 5]>(), any::<[bool; 2]>()),
        |((sequences, heads, dims, layout, place), float, options, in_f32)| {
            let [normalized, carries, masked, uniform, keeps_state] = options;
            let lengths = sequences
                .iter()
                .map(|(length, _)| if layout == Layout::Packed { *length } else { sequences[0].0 })
                .collect();
            let key_lengths = masked.then(|| sequences.iter().map(|(_, keys)| keys + 1).collect());
            Causal {
                lengths,
                layout,
                place,
                normalized,
                carries,
                key_lengths,
                uniform,
                keeps_state,
                in_f32,
                ..Causal::new(float, heads, 0, dims)
            }
            .check(backend);
        },
    );
}

fn the_widest_states(backend: &Backend) {
    let widest = if under_sanitizer() { [1024, 12] } else { [1024, 1024] };
    for (i, dims) in [[1, 1], [1, 1024], [1023, 3], [256, 256], [192, 40], widest].into_iter().enumerate() {
        for (float, normalized) in [(Float::BF16, false), (TYPES[i % 4], true), (TYPES[1 + i % 3], false)] {
            Causal { normalized, carries: true, ..Causal::new(float, 1, if i < 5 { 35 } else { 5 }, dims) }
                .check(backend);
        }
    }
}

fn long_sequences_in_segments(backend: &Backend) {
    for (float, normalized) in forms() {
        let long = Causal { normalized, carries: true, ..Causal::new(float, 2, 1100, [24, 80]) };
        long.check(backend);
        Causal { workspace: false, ..long.clone() }.check(backend);
        Causal { keeps_state: false, ..long.clone() }.check(backend);
        Causal {
            lengths: vec![3, 900, 0, 300],
            layout: Layout::Packed,
            key_lengths: Some(vec![3, 500, 0, 299]),
            ..long
        }
        .check(backend);
    }
}

/// On Hopper two blocks share each token's statistics, and every warpgroup has at least three chunks.
fn wide_keys_over_many_chunks(backend: &Backend) {
    for (float, keeps_state) in [(Float::BF16, false), (Float::F16, false), (Float::F16, true)] {
        let wide = Causal { normalized: true, keeps_state, workspace: false, ..Causal::new(float, 1, 600, [104, 72]) };
        Causal { key_lengths: Some(vec![555]), ..wide }.check(backend);
    }
}

/// On such data the normalized form's gradients are small differences of large sums.
fn long_uniform_sequences_stay_accurate(backend: &Backend) {
    for ((float, normalized), keeps_state) in forms().take(6).flat_map(|form| [(form, true), (form, false)]) {
        Causal { normalized, keeps_state, uniform: true, workspace: false, ..Causal::new(float, 1, 4096, [64, 64]) }
            .check(backend);
    }
    Causal { uniform: true, workspace: false, ..Causal::new(Float::BF16, 1, 200_000, [8, 8]) }.check(backend);
}

/// The data, sizes and bounds of idiap/fast-transformers' tests.
fn fast_transformers_own_bounds(backend: &Backend) {
    for (dims, normalized) in [[10, 10], [32, 64], [128, 128], [129, 50], [511, 300], [64, 511]]
        .into_iter()
        .flat_map(|dims| [(dims, false), (dims, true)])
    {
        let causal = Causal { normalized, uniform: true, ..Causal::new(Float::F32, 2, 100, dims) };
        let (inputs, within) =
            (
                causal.inputs(),
                |a: f64, b: f64| {
                    if normalized { (a - b).abs() < 5e-4 } else { (a - b).abs() / (b.abs() + 1e-6) < 1e-5 }
                },
            );
        let expected = causal.expected(&inputs);
        for (solver, outputs) in causal.results(backend, &inputs) {
            for (name, values) in outputs.iter().filter(|(name, _)| !name.contains('s')) {
                assert!(values.iter().zip(&expected[name]).all(|(&a, &b)| within(a, b)), "{solver} {name} {causal:?}");
            }
        }
    }
}

fn finite_differences_agree_in_f64(backend: &Backend) {
    for normalized in [false, true] {
        let causal =
            Causal { normalized, carries: true, key_lengths: Some(vec![4]), ..Causal::new(Float::F64, 1, 5, [3, 2]) };
        let outputs = |inputs: &Inputs, backward| {
            let call = causal.prepare(backend, inputs, null());
            ok(call.run(backward, backend.stream));
            call.read(backward)
        };
        let inputs = causal.inputs();
        let (gradients, (_, grad_out, grad_state)) = (outputs(&inputs, true), &inputs[0]);
        let loss = |inputs: &Inputs| {
            let found = outputs(inputs, false);
            let state = |e: usize, m: usize| if m < 2 { found["state_out"][2 * e + m] } else { found["sums_out"][e] };
            let of_state: f64 = grad_state
                .iter()
                .enumerate()
                .flat_map(|(e, row)| row.iter().enumerate().map(move |(m, g)| g * state(e, m)))
                .sum();
            of_state + grad_out.concat().iter().zip(&found["out"]).map(|(g, out)| g * out).sum::<f64>()
        };
        for (name, gradient) in &gradients {
            let (width, first_col) = [("grad_v", (2, 0)), ("grad_state_in", (2, 0)), ("grad_sums_in", (1, 2))]
                .iter()
                .find(|(known, _)| known == name)
                .map_or((3, 0), |found| found.1);
            for (i, expected) in gradient.iter().enumerate() {
                let moved = |by: f64| {
                    let mut inputs = inputs.clone();
                    let head = &mut inputs[0].0;
                    let rows = match *name {
                        "grad_q" => &mut head.q,
                        "grad_k" => &mut head.k,
                        "grad_v" => &mut head.v,
                        _ => &mut head.state,
                    };
                    rows[i / width][first_col + i % width] += by;
                    loss(&inputs)
                };
                let slope = (moved(1e-6) - moved(-1e-6)) / 2e-6;
                assert!((slope - expected).abs() < 1e-7, "{name}[{i}] is {expected}, and the slope {slope}");
            }
        }
    }
}

fn for_each_value(inputs: &mut Inputs, change: impl Fn(usize, f64) -> f64) {
    for (head, grad, _) in inputs {
        let series: [&mut Rows; 4] = [&mut head.q, &mut head.k, &mut head.v, grad];
        series.into_iter().enumerate().for_each(|(i, rows)| rows.iter_mut().flatten().for_each(|x| *x = change(i, *x)));
    }
}

/// q, k, v and the output's gradient have these values in their first column, and zeros in the others.
fn constant(causal: &Causal, values: [f64; 4]) -> Inputs {
    let mut inputs = causal.inputs();
    for_each_value(&mut inputs, |i, _| values[i]);
    let (head, grad, _) = &mut inputs[0];
    [&mut head.q, &mut head.k, &mut head.v, grad].into_iter().flatten().for_each(|row| row[1..].fill(0.0));
    inputs
}

fn all_ones_count_exactly(backend: &Backend) {
    for (float, workspace) in [Float::F16, Float::BF16].into_iter().flat_map(|float| [(float, false), (float, true)]) {
        for width in [1, 8] {
            let causal = Causal { workspace, ..Causal::new(float, 1, 4096, [width; 2]) };
            for (solver, outputs) in causal.results(backend, &constant(&causal, [1.0; 4])) {
                for (name, values) in outputs.iter().filter(|(name, _)| !name.contains("state")) {
                    let count = |t: usize| if matches!(*name, "out" | "grad_q") { t + 1 } else { 4096 - t };
                    let wrong = (0..4096).find(|&t| values[t * width] != float.wide_round(count(t) as f64));
                    assert_eq!(wrong, None, "{solver} {name} {causal:?}");
                }
            }
        }
    }
}

fn f16_survives_a_state_or_scores_beyond_its_range(backend: &Backend) {
    for width in [1, 8] {
        let causal = Causal::new(Float::F16, 1, 4096, [width; 2]);
        let small = 2f64.powi(-10);
        for (solver, outputs) in causal.check_on(backend, &constant(&causal, [small, 16.0, 16.0, small])) {
            assert!(outputs.get("out").is_none_or(|out| out[4095 * width] == 1024.0), "{solver}");
        }
    }
    // Powers of two for q, k and v: large scores, a large state, and then small ones of each.
    for powers in [[10, 10, -14], [-14, 10, 10], [-13, -13, 13], [13, -13, -13]] {
        let causal = Causal::new(Float::F16, 1, 300, [64, 32]);
        let mut inputs = causal.inputs();
        for_each_value(&mut inputs, |i, x| Float::F16.wide_round(x * 2f64.powi(*powers.get(i).unwrap_or(&0))));
        let expected = causal.expected(&inputs);
        for (solver, outputs) in
            causal.results(backend, &inputs).iter().filter(|(_, outputs)| outputs.contains_key("out"))
        {
            causal.compare(solver, outputs, &expected);
        }
    }
}

/// Features as elu + 1 makes them, and values of mean 0.5: the output passes f16's range near token 1,200.
fn f32_results_hold_what_f16_cannot(backend: &Backend) {
    for (float, in_f32) in
        [(Float::F16, [true; 2]), (Float::BF16, [true; 2]), (Float::BF16, [false, true]), (Float::BF16, [true, false])]
    {
        let causal = Causal { uniform: true, in_f32, ..Causal::new(float, 1, 1500, [64, 64]) };
        let mut inputs = causal.inputs();
        for_each_value(&mut inputs, |i, x| if i < 2 { float.wide_round(x + 0.8) } else { x });
        for (solver, outputs) in causal.check_on(backend, &inputs) {
            assert!(outputs.get("out").is_none_or(|out| out[1499 * 64] > 65504.0), "{solver}");
        }
    }
}

fn the_normalized_form_survives_extreme_inputs(backend: &Backend) {
    // A numerator far beyond f16's range, and features far below it.
    for (float, shifts) in [Float::F16, Float::BF16]
        .into_iter()
        .flat_map(|float| [(float, [900.0, 900.0, 50.0]), (float, [9.0, -18.0, 0.0])])
    {
        let causal = Causal { normalized: true, ..Causal::new(float, 1, 200, [32, 32]) };
        let mut inputs = causal.inputs();
        for_each_value(&mut inputs, |i, x| float.wide_round(x + shifts.get(i).unwrap_or(&0.0)));
        let expected = causal.expected(&inputs);
        for (solver, outputs) in
            causal.results(backend, &inputs).iter().filter(|(_, outputs)| outputs.contains_key("out"))
        {
            causal.compare(solver, outputs, &expected);
        }
    }
}

/// What the keys, or the values, have in common cancels out of the gradients of q and k.
fn normalized_gradients_survive_offsets(backend: &Backend) {
    let all_shifts = [[0.0, 0.0, 16.0, 0.0], [0.0, 16.0, 0.0, 0.0], [8.0, 8.0, 4.0, 4.0], [-4.0, -4.0, 1.0, 1.0]];
    for (float, shifts) in
        [Float::F16, Float::BF16].into_iter().flat_map(|float| all_shifts.map(|shifts| (float, shifts)))
    {
        let causal = Causal { normalized: true, keeps_state: false, ..Causal::new(float, 1, 400, [32, 32]) };
        let mut inputs = causal.inputs();
        for_each_value(&mut inputs, |i, x| float.wide_round(x + shifts[i]));
        causal.check_on(backend, &inputs);
    }
}

fn pieces_with_the_state_carried_in_place(backend: &Backend) {
    for ((float, normalized), dims) in forms().flat_map(|form| [(form, [32, 64]), (form, [136, 200])]) {
        let causal = Causal { normalized, layout: Layout::TokensFirst, ..Causal::new(float, 2, 65, dims) };
        let inputs = causal.inputs();
        for solver in backend.solvers(c"causal_dot_product") {
            let mut call = causal.prepare(backend, &inputs, solver);
            call.forward.length = 64;
            if !call.ran(false, backend.stream) {
                continue;
            }
            let name = call.solver(false, backend.stream);
            let (args, skip) = (&mut call.forward, |dim: usize| 64 * 2 * dim * float.size());
            (args.q, args.k) = (args.q.wrapping_byte_add(skip(dims[0])), args.k.wrapping_byte_add(skip(dims[0])));
            (args.v, args.out) = (args.v.wrapping_byte_add(skip(dims[1])), args.out.wrapping_byte_add(skip(dims[1])));
            (args.length, args.state_in, args.sums_in) = (1, args.state_out, args.sums_out);
            if call.ran(false, backend.stream) {
                causal.compare(&name, &call.read(false), &causal.expected(&inputs));
            }
        }
    }
}

fn any_gradient_may_be_absent(backend: &Backend) {
    for (normalized, kept) in
        [false, true].into_iter().flat_map(|n| ["grad_q", "grad_k", "grad_v", "grad_state_in"].map(|kept| (n, kept)))
    {
        let causal = Causal { normalized, carries: true, ..Causal::new(Float::BF16, 1, 600, [16, 24]) };
        let (mut inputs, no_grad_out) = (causal.inputs(), kept == "grad_k");
        for_each_value(&mut inputs, |i, x| if i == 3 && no_grad_out { 0.0 } else { x });
        let mut call = causal.prepare(backend, &inputs, null());
        let args = &mut call.backward;
        let fields = [
            ("grad_q", &mut args.grad_q),
            ("grad_k", &mut args.grad_k),
            ("grad_v", &mut args.grad_v),
            ("grad_state_in", &mut args.grad_state_in),
        ];
        fields.into_iter().filter(|(name, _)| *name != kept).for_each(|(_, field)| *field = null_mut());
        (args.grad_sums_in, args.grad_out) = (null_mut(), if no_grad_out { null() } else { args.grad_out });
        ok(call.run(true, backend.stream));
        assert!(call.outputs.iter().all(|(name, tensor)| *name == kept || tensor.buffer.is_untouched()));
        causal.compare(
            &call.solver(true, backend.stream),
            &Outputs::from([(kept, call.outputs[kept].read())]),
            &causal.expected(&inputs),
        );
    }
}

fn packed(lengths: [usize; 3]) -> Causal {
    Causal { lengths: lengths.into(), layout: Layout::Packed, ..Causal::new(Float::F16, 1, 0, [16, 8]) }
}

fn bad_starts_and_key_lengths_are_clamped(backend: &Backend) {
    let causal = Causal { key_lengths: Some(vec![i32::MAX, 5, i32::MIN]), ..packed([40, 0, 10]) };
    let inputs = causal.inputs();
    for solver in backend.solvers(c"causal_dot_product") {
        let call = causal.prepare(backend, &inputs, solver);
        call.starts.write(0, &[i32::MIN, 40, 40, i32::MAX].map(i32::to_le_bytes).concat());
        for backward in [false, true].into_iter().filter(|&backward| call.ran(backward, backend.stream)) {
            causal.compare(&call.solver(backward, backend.stream), &call.read(backward), &causal.expected(&inputs));
        }
        let call = causal.prepare(backend, &inputs, solver);
        call.starts.write(0, &[70, 60, -3, -9].map(i32::to_le_bytes).concat());
        assert!(!call.ran(false, backend.stream) || call.outputs["out"].buffer.is_untouched());
    }
}

fn replays_follow_the_lengths(backend: &Alone) {
    backend.use_primary_context();
    let (before, after) = (packed([700, 0, 0]), packed([300, 1, 399]));
    let inputs = after.inputs();
    let call = after.prepare(backend, &inputs, null());
    call.starts.write(4, &[before.lengths[0] as i32; 2].map(i32::to_le_bytes).concat());
    let graph = Graph::capture(backend, || {
        [false, true].into_iter().for_each(|backward| ok(call.run(backward, backend.stream)))
    });
    graph.replay(backend.stream);
    call.starts.write(4, &[300, 301].map(i32::to_le_bytes).concat());
    graph.replay(backend.stream);
    for backward in [false, true] {
        after.compare(&call.solver(backward, backend.stream), &call.read(backward), &after.expected(&inputs));
    }
}

fn the_typed_forms_agree_with_the_general_one(backend: &Backend) {
    macro_rules! check {
        ($($float:ident $forward:ident $backward:ident),+) => {$(
            let causal = Causal { lengths: vec![50; 2], ..Causal::new(Float::$float, 3, 0, [16, 40]) };
            let [general, typed] = [(); 2].map(|()| causal.prepare(backend, &causal.inputs(), null()));
            let (f, b, stream) = (typed.forward, typed.backward, backend.stream);
            let (q, k, v) = (f.q.cast(), f.k.cast(), f.v.cast());
            [false, true].into_iter().for_each(|backward| ok(general.run(backward, stream)));
            ok(unsafe { $forward(q, k, v, f.out.cast(), 2, 3, 50, 16, 40, null_mut(), 0, stream) });
            let (g, dq, dk, dv) = (b.grad_out.cast(), b.grad_q.cast(), b.grad_k.cast(), b.grad_v.cast());
            ok(unsafe { $backward(q, k, v, g, dq, dk, dv, 2, 3, 50, 16, 40, null_mut(), 0, stream) });
            for name in ["out", "grad_q", "grad_k", "grad_v"] {
                assert_eq!(typed.outputs[name].read(), general.outputs[name].read());
            }
        )+};
    }
    check!(
        F32 mxp_causal_dot_product_f32 mxp_causal_dot_product_backward_f32,
        F16 mxp_causal_dot_product_f16 mxp_causal_dot_product_backward_f16,
        BF16 mxp_causal_dot_product_bf16 mxp_causal_dot_product_backward_bf16,
        F64 mxp_causal_dot_product_f64 mxp_causal_dot_product_backward_f64
    );
}

fn two_tokens_2_31_elements_apart(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let (causal, far) = (Causal::new(Float::BF16, 1, 2, [64, 64]), Buffer::raw(backend, 2 * (FAR + 128)));
    let inputs = causal.inputs();
    for solver in backend.solvers(c"causal_dot_product") {
        for (token, key) in inputs[0].0.k.iter().enumerate() {
            far.write(2 * FAR * token, &[Float::BF16.wide_bytes(key), vec![0xFF; 128]].concat());
        }
        let mut call = causal.prepare(backend, &inputs, solver);
        (call.forward.k, call.forward.k_strides[2]) = (far.ptr(), FAR as i64);
        (call.backward.grad_v, call.backward.grad_v_strides[2]) =
            (far.ptr::<u16>().wrapping_add(64).cast(), FAR as i64);
        if call.ran(true, backend.stream) {
            let mut outputs = call.read(true);
            outputs.insert(
                "grad_v",
                Float::BF16.wide_values(&[0, FAR].map(|at| far.read_part(2 * (at + 64), 128)).concat()),
            );
            causal.compare(&call.solver(true, backend.stream), &outputs, &causal.expected(&inputs));
        }
    }
}

fn more_heads_than_a_grid_has_blocks(backend: &Backend) {
    Causal::new(Float::F16, 66_000, 1, [8, 8]).check(backend);
}

fn zero_work_needs_no_pointers(backend: &Backend) {
    for [batch, heads, length] in [[0, 2, 3], [2, 0, 3], [2, 3, 0]] {
        ok(unsafe {
            mxp_causal_dot_product_f16(
                null(),
                null(),
                null(),
                null_mut(),
                batch,
                heads,
                length,
                8,
                8,
                null_mut(),
                0,
                backend.stream,
            )
        });
    }
    for ((length, dims), normalized) in
        [(0, [8, 8]), (5, [0, 8]), (5, [8, 0])].into_iter().flat_map(|shape| [(shape, false), (shape, true)])
    {
        Causal { normalized, carries: true, ..Causal::new(Float::BF16, 2, length, dims) }.check(backend);
    }
}

fn bad_arguments(backend: &Backend) {
    let causal = Causal { normalized: true, carries: true, ..Causal::new(Float::F16, 2, 4, [8, 8]) };
    let mut call = causal.prepare(backend, &causal.inputs(), null());
    let spoilers: &[Spoiler<mxp_causal_dot_product_args>] = &[
        (|a| a.dtype = MXP_DTYPE_E4M3, MXP_UNSUPPORTED, "not implemented for 'e4m3'; dtype may be f32, f16, bf16, f64"),
        (|a| a.out_dtype = MXP_DTYPE_BF16, MXP_UNSUPPORTED, "not implemented for 'bf16'; out_dtype may be f16, f32"),
        (|a| (a.dtype, a.out_dtype) = (MXP_DTYPE_F64, MXP_DTYPE_F32), MXP_UNSUPPORTED, "out_dtype may be f64"),
        (|a| a.reserved = 1, MXP_UNSUPPORTED, "reserved is 1"),
        (|a| a.heads = -1, MXP_INVALID_ARGUMENT, "heads is -1"),
        (|a| a.key_dim = 1025, MXP_UNSUPPORTED, "key_dim is 1025"),
        (|a| a.value_dim = -8, MXP_INVALID_ARGUMENT, "value_dim is -8"),
        (|a| a.length = 1 << 31, MXP_UNSUPPORTED, "length is 2147483648"),
        (|a| (a.batch, a.heads) = (1 << 40, 1 << 40), MXP_INVALID_ARGUMENT, "batch x heads"),
        (|a| a.k = null(), MXP_INVALID_ARGUMENT, "k is NULL"),
        (
            |a| (a.out, a.state_out, a.sums_out) = (null_mut(), null_mut(), null_mut()),
            MXP_INVALID_ARGUMENT,
            "out is NULL",
        ),
        (|a| a.q_strides[1] = -1, MXP_INVALID_ARGUMENT, "q_strides is -1"),
        (|a| a.out_strides[2] = 7, MXP_INVALID_ARGUMENT, "out_strides is 7"),
        (|a| a.state_in = a.state_in.wrapping_byte_add(2), MXP_INVALID_ARGUMENT, "aligned to its 4-byte"),
        (|a| a.normalized = 0, MXP_INVALID_ARGUMENT, "sums_in is not NULL"),
        (|a| a.eps = &f64::NAN, MXP_INVALID_ARGUMENT, "eps is NaN"),
    ];
    check_spoilers("mxp_causal_dot_product", call.forward, spoilers, |args| unsafe {
        mxp_causal_dot_product(args, backend.stream)
    });
    call.forward.workspace_bytes -= 1;
    fails(call.run(true, backend.stream), MXP_INVALID_ARGUMENT, &["workspace_bytes is 191", "needs 192"]);
    call.backward.grad_dtype = MXP_DTYPE_F64;
    fails(call.run(true, backend.stream), MXP_UNSUPPORTED, &["grad_dtype may be f16, f32"]);
    call.backward.grad_dtype = 0;
    call.backward.grad_state_in = call.backward.grad_state_out.cast_mut();
    fails(
        call.run(true, backend.stream),
        MXP_INVALID_ARGUMENT,
        &["mxp_causal_dot_product_backward", "must not overlap"],
    );
    assert!(call.outputs.values().all(|tensor| tensor.buffer.is_untouched()));
    assert_eq!(text(unsafe { mxp_solver_name(c"causal_dot_product_backward".as_ptr(), 2) }), "chunked");
}
