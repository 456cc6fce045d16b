//! GEMM, for a batch of matrices.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::gemm::{Gemm, Groups, Inputs};
use crate::support::{Backend, Buffer, Grid, assert_same, data, fails, made, ok, ran, under_sanitizer};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::{null, null_mut};

cases! {
    every_type_in_every_layout,
    any_shape_and_alignment,
    the_epilogue_in_every_combination,
    gemms_that_fill_the_gpu: gpu heavy,
    two_cta_clusters_with_several_work_tiles_each: gpu,
    fused_epilogues_in_every_tile: gpu,
    one_wave_in_every_tile: gpu,
    skinny_gemms_use_split_k,
    accumulators_are_f32_whatever_the_types,
    long_sums_of_one_sign_stay_accurate: heavy,
    fp8_keeps_its_bound_beside_an_outlier_channel,
    c_and_d_keep_their_own_types,
    f32_is_narrowed_only_when_asked,
    with_k_of_zero_the_accumulator_is_zero,
    nan_reaches_only_its_own_row_and_column,
    a_stride_of_zero_broadcasts,
    an_invariant_row_has_the_same_bits_in_any_company,
    the_typed_forms_agree_with_the_general_one,
    two_rows_2_31_elements_apart: heavy,
    zero_work_needs_no_pointers,
    bad_arguments,
}

pub const INPUTS: [Float; 4] = [Float::BF16, Float::F16, Float::F32, Float::E4M3];
pub const LAYOUTS: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

/// Any types, layout, placement and scaling.
pub fn any_kind() -> impl Strategy<Value = Gemm> {
    let choices =
        (select(INPUTS.to_vec()), select(LAYOUTS.to_vec()), select(Placement::ALL.to_vec()), 0..4, any::<[bool; 2]>());
    choices.prop_map(|(input, layout, place, scaling, [tf32, workspace])| {
        let fp8 = input == Float::E4M3;
        let (scaling, transposed) = (if fp8 { scaling } else { 0 }, if fp8 && tf32 { [false; 2] } else { layout });
        Gemm { transposed, place, scaling, tf32, workspace, ..Gemm::new(input, [0; 3]) }
    })
}

/// The same with any epilogue.
pub fn any_epilogue() -> impl Strategy<Value = Gemm> {
    let float = || select(Float::ALL.to_vec());
    let scalars = prop::option::of((-2.0..2.0f32, select(vec![0.0, 1.0, -0.75])).prop_map(<[f32; 2]>::from));
    let choices = (
        any_kind(),
        float(),
        prop::option::of(float()),
        prop::option::of(float()),
        scalars,
        -3..5i32,
        any::<[bool; 2]>(),
    );
    choices.prop_map(|(kind, d, c, bias, scalars, activation, [in_place, scalars_per_group])| Gemm {
        d,
        c,
        c_is_d: in_place && c == Some(d),
        bias,
        scalars,
        scalars_per_group,
        activation: activation.max(0),
        ..kind
    })
}

fn every_type_in_every_layout(backend: &Backend) {
    let capability = backend.is_gpu().then(|| {
        made::<mxp_device_info>(|info, size| unsafe { mxp_device_describe(0, info, size) }).compute_capability_major
    });
    for (input, transposed) in INPUTS.into_iter().flat_map(|input| LAYOUTS.map(|layout| (input, layout))) {
        for shape in [[48, 64, 128], [208, 304, 336]] {
            let solvers = Gemm { transposed, tf32: true, ..Gemm::new(input, shape) }.check(backend);
            let tensor_cores = capability >= Some(8) && (input != Float::E4M3 || transposed == [false; 2]);
            assert_eq!(solvers.iter().any(|name| name == "mma"), tensor_cores, "{input:?} {transposed:?}");
        }
    }
}

fn any_shape_and_alignment(backend: &Backend) {
    let size = || (1..300usize, select(vec![1, 16, 16])).prop_map(|(size, unit)| size.next_multiple_of(unit));
    data::property(200, (any_kind(), [size(), size(), size()], 1..4usize), |(kind, shape, batch)| {
        Gemm { shape, groups: Groups::Batch(batch), ..kind }.check(backend);
    });
}

fn the_epilogue_in_every_combination(backend: &Backend) {
    let shapes = select(vec![[3, 144, 1040], [80, 272, 48], [21, 134, 64]]);
    data::property(200, (any_epilogue(), shapes), |(kind, shape)| {
        Gemm { shape, groups: Groups::Batch(3), ..kind }.check(backend);
    });
}

fn gemms_that_fill_the_gpu(backend: &Backend) {
    for (transposed, shape) in
        LAYOUTS.into_iter().zip([[2300, 3800, 400], [2048, 4096, 320], [1400, 5600, 200], [4000, 2000, 264]])
    {
        Gemm { transposed, ..Gemm::new(Float::BF16, shape) }.check(backend);
    }
    Gemm::new(Float::E4M3, [2300, 3800, 656]).check(backend);
    Gemm::new(Float::E4M3, [40, 30000, 400]).check(backend);
    Gemm::new(Float::F16, [120, 32000, 400]).check(backend);
    // Rows of the output that are not aligned.
    Gemm { bias: Some(Float::F32), ..Gemm::new(Float::BF16, [512, 4097, 264]) }.check(backend);
    let residual =
        Gemm { c: Some(Float::F16), c_is_d: true, bias: Some(Float::F32), ..Gemm::new(Float::F16, [2000, 4000, 136]) };
    Gemm { activation: MXP_ACTIVATION_GELU, ..residual }.check(backend);
}

/// Small enough for a memory checker: a batch gives the planner as many tiles as a large GEMM would.
fn two_cta_clusters_with_several_work_tiles_each(backend: &Backend) {
    for (input, transposed) in [(Float::BF16, LAYOUTS[0]), (Float::F16, LAYOUTS[3]), (Float::E4M3, LAYOUTS[0])] {
        for shape in [[144, 208, 336], [80, 464, 144]] {
            Gemm { transposed, groups: Groups::Batch(70), ..Gemm::new(input, shape) }.check(backend);
        }
    }
}

/// Those that Hopper stores by TMA, with a K that is long enough for C to be prefetched late.
fn fused_epilogues_in_every_tile(backend: &Backend) {
    let activations = [0, MXP_ACTIVATION_RELU, MXP_ACTIVATION_GELU, MXP_ACTIVATION_GELU_TANH, MXP_ACTIVATION_SILU];
    let shapes =
        [(1, [50, 72, 1040]), (40, [60, 328, 64]), (70, [136, 248, 1040]), (66, [130, 120, 64]), (3, [300, 200, 64])];
    for ((batch, shape), activation) in shapes.into_iter().zip(activations) {
        for (input, d) in [(Float::F16, Float::F16), (Float::E4M3, Float::BF16)] {
            let fused = Gemm {
                c: Some(d),
                bias: Some(Float::F32),
                activation,
                scalars: Some([0.5, -0.75]),
                ..Gemm::new(input, shape)
            };
            let scaling = if input == Float::E4M3 { MXP_SCALING_ROW } else { 0 };
            Gemm { groups: Groups::Batch(batch), c_is_d: batch % 2 == 0, scaling, ..fused }.check(backend);
        }
    }
}

/// Hopper's kernel for small products, with and without split-K.
fn one_wave_in_every_tile(backend: &Backend) {
    let shapes =
        [[50, 200, 144], [5, 136, 2064], [120, 2100, 1040], [20, 9000, 272], [600, 1300, 80], [50, 20000, 144]];
    for (i, shape) in shapes.into_iter().enumerate() {
        for input in [[Float::BF16, Float::F16][i % 2], Float::E4M3] {
            let plain = Gemm::new(input, shape);
            let scaling = if input == Float::E4M3 { MXP_SCALING_ROW } else { 0 };
            let fused = Gemm { c: Some(plain.d), bias: Some(Float::F32), scalars: Some([0.5, -0.75]), ..plain.clone() };
            plain.check(backend);
            Gemm { scaling, activation: MXP_ACTIVATION_SILU, ..fused }.check(backend);
        }
    }
}

fn skinny_gemms_use_split_k(backend: &Backend) {
    let deep = if under_sanitizer() { 9000 } else { 70_000 };
    for (i, shape) in
        [[1, 1024, 2048], [16, 520, 3008], [128, 1032, 1552], [8, 8, deep], [72, 1, 4104]].into_iter().enumerate()
    {
        for (input, workspace) in INPUTS.into_iter().flat_map(|input| [(input, false), (input, true)]) {
            let transposed = if input == Float::E4M3 { LAYOUTS[0] } else { LAYOUTS[i % 4] };
            Gemm { workspace, transposed, ..Gemm::new(input, shape) }.check(backend);
        }
    }
}

fn change(stack: &mut crate::support::gemm::Stack, to: impl Fn(f32) -> f32) {
    stack.0.iter_mut().flat_map(|(_, values)| values).for_each(|value| *value = to(*value));
}

fn filled(gemm: &Gemm, a: f32, b: f32) -> Inputs {
    let mut inputs = gemm.inputs();
    change(&mut inputs.a, |_| a);
    change(&mut inputs.b, |_| b);
    inputs
}

#[track_caller]
fn assert_all(backend: &Backend, gemm: &Gemm, inputs: &Inputs, expected: f32) {
    for (solver, d) in gemm.results(backend, inputs) {
        assert_same(Float::F32, &d, &vec![expected; d.len()], &format!("{solver} {gemm:?}"));
    }
}

/// The first half of each sum passes f16's range, and then 1 is far below the last place of either 16-bit type.
fn accumulators_are_f32_whatever_the_types(backend: &Backend) {
    for (input, workspace) in [Float::BF16, Float::F16].into_iter().flat_map(|input| [(input, false), (input, true)]) {
        let gemm = Gemm { workspace, ..Gemm::new(input, [5, 24, 4096]) };
        let mut inputs = filled(&gemm, 0.0, 1.0);
        let term = |i: usize| [256.0, 1.0, 0.0, -256.0][i % 4096 / 1024];
        inputs.a.0[0].1.iter_mut().enumerate().for_each(|(i, value)| *value = term(i));
        assert_all(backend, &gemm, &inputs, 1024.0);
    }
}

/// An MMA truncates its accumulator rather than rounding it, which shows most where all terms have one sign.
fn long_sums_of_one_sign_stay_accurate(backend: &Backend) {
    let lengths = [(Float::F32, 1024), (Float::F32, 16384), (Float::F16, 32768), (Float::F16, 60000)];
    for (input, (d, k)) in INPUTS.into_iter().flat_map(|input| lengths.map(|length| (input, length))) {
        let gemm = Gemm { d, scalars: Some([0.25; 2]), invariant: true, ..Gemm::new(input, [8, 16, k]) };
        let mut inputs = gemm.inputs();
        [&mut inputs.a, &mut inputs.b].into_iter().for_each(|stack| change(stack, f32::abs));
        gemm.compare(&inputs, &gemm.results(backend, &inputs));
    }
}

/// The worst case for Hopper's short accumulator: one product of 2^16, and 127 of one sign just too small to count.
fn fp8_keeps_its_bound_beside_an_outlier_channel(backend: &Backend) {
    let gemm = Gemm { d: Float::F32, scaling: MXP_SCALING_BLOCK, ..Gemm::new(Float::E4M3, [16, 16, 128]) };
    let mut worst = 0.0f64;
    for (small, outlier) in [0.9375, 1.875, 3.75, 7.5, 15.0].into_iter().flat_map(|small| [(small, 0), (small, 127)]) {
        let mut inputs = filled(&gemm, small, 1.0);
        inputs.scales.iter_mut().for_each(|scales| change(scales, |_| 1.0));
        for stack in [&mut inputs.a, &mut inputs.b] {
            stack.0[0].1.chunks_mut(128).for_each(|row| row[outlier] = 256.0);
        }
        let exact = 65536.0 + 127.0 * f64::from(small);
        for (solver, d) in gemm.results(backend, &inputs) {
            let error = d.iter().map(|&d| (f64::from(d) / exact - 1.0).abs()).fold(0.0, f64::max);
            let bound = if solver == "wgmma" { 2f64.powi(-6) } else { 4.0 * 128f64.sqrt() * Float::F32.roundoff() };
            assert!(error <= bound && d.iter().all(|d| d.is_finite()), "{solver}: {error:e} with terms of {small}");
            worst = worst.max(error);
        }
    }
    println!("measured: FP8's worst error beside an outlier is 2^{:.2} of the sum", worst.log2());
}

fn c_and_d_keep_their_own_types(backend: &Backend) {
    for (c, d) in Float::ALL.into_iter().flat_map(|c| Float::ALL.map(|d| (c, d))) {
        let gemm = Gemm { c: Some(c), d, scalars: Some([0.5, 3.0]), ..Gemm::new(Float::BF16, [20, 72, 16]) };
        let (mut inputs, value) = (filled(&gemm, 1.0, -0.25), c.round(std::f32::consts::PI));
        change(&mut inputs.c, |_| value);
        assert_all(backend, &gemm, &inputs, d.round((3.0 * f64::from(value) - 2.0) as f32));
    }
}

fn f32_is_narrowed_only_when_asked(backend: &Backend) {
    let (gemm, value) = (Gemm::new(Float::F32, [3, 8, 4]), 1.0 + 0.75 / 1024.0);
    let inputs = filled(&gemm, value, 1.0);
    assert_all(backend, &gemm, &inputs, 4.0 * value);
    for (solver, d) in (Gemm { tf32: true, ..gemm }).results(backend, &inputs) {
        assert_eq!(d, [4.0 * if solver.ends_with("mma") { 1.0 + 1.0 / 1024.0 } else { value }; 24], "{solver}");
    }
}

fn with_k_of_zero_the_accumulator_is_zero(backend: &Backend) {
    for input in INPUTS {
        Gemm::new(input, [70, 72, 0]).check(backend);
        Gemm { c: Some(Float::F32), bias: Some(Float::F16), ..Gemm::new(input, [3, 9, 0]) }.check(backend);
    }
}

fn nan_reaches_only_its_own_row_and_column(backend: &Backend) {
    for (input, place) in INPUTS.into_iter().flat_map(|input| Placement::ALL.map(|place| (input, place))) {
        let gemm = Gemm { place, tf32: true, ..Gemm::new(input, [5, 24, 80]) };
        let mut inputs = gemm.inputs();
        (inputs.a.0[0].1[80], inputs.b.0[0].1[24 * 80 - 1]) = (f32::NAN, f32::from_bits(0x7FFF_FFFF));
        for (solver, d) in gemm.results(backend, &inputs) {
            assert!(
                d.iter().enumerate().all(|(i, d)| d.is_nan() == (i / 24 == 1 || i % 24 == 23)),
                "{solver} {gemm:?}: {d:?}"
            );
        }
    }
}

fn a_stride_of_zero_broadcasts(backend: &Backend) {
    let gemm = Gemm { groups: Groups::Batch(3), c: Some(Float::F32), ..Gemm::new(Float::F16, [70, 80, 96]) };
    let mut inputs = gemm.inputs();
    inputs.b.0 = vec![inputs.b.0[0].clone(); 3];
    inputs.c.0.iter_mut().for_each(|(_, c)| *c = c[..80].repeat(70));
    for one_row_of_a in [false, true] {
        inputs.a.0.iter_mut().filter(|_| one_row_of_a).for_each(|(_, a)| *a = a[..96].repeat(70));
        for solver in backend.solvers(c"gemm") {
            let mut call = gemm.prepare(backend, &inputs, solver);
            (call.args.b_batch_stride, call.args.c_stride, call.args.a_stride) =
                (0, 0, if one_row_of_a { 0 } else { 96 });
            if ran(c"gemm", call.run(backend.stream), solver) {
                gemm.compare(&inputs, &[(call.solver(backend.stream), call.d.read())]);
            }
        }
    }
}

fn an_invariant_row_has_the_same_bits_in_any_company(backend: &Backend) {
    const ROW: usize = 37;
    let kinds = INPUTS.into_iter().flat_map(|input| [(input, LAYOUTS[0], false), (input, LAYOUTS[3], true)]);
    for (input, transposed, other) in kinds {
        let (n, k) = (264, if under_sanitizer() { 528 } else { 2064 });
        let whole = Gemm {
            transposed,
            tf32: other,
            d: if input == Float::F16 { input } else { Float::F32 },
            c: other.then_some(Float::BF16),
            scalars: Some([0.3, 0.7]),
            activation: if other { MXP_ACTIVATION_SILU } else { 0 },
            invariant: true,
            ..Gemm::new(input, [304, n, k])
        };
        let inputs = whole.inputs();
        let row_of = |gemm: &Gemm, inputs: &Inputs, row: usize| {
            let call = gemm.prepare(backend, inputs, null());
            ok(call.run(backend.stream));
            call.d.read()[row * n..][..n].to_vec()
        };
        let expected = row_of(&whole, &inputs, ROW);
        for (rows, place, workspace) in
            [(ROW..ROW + 1, 0, true), (30..46, 1, false), (0..130, 2, true), (ROW..ROW + 1, 2, false)]
        {
            let part = Gemm { shape: [rows.len(), n, k], place: Placement::ALL[place], workspace, ..whole.clone() };
            let mut some = inputs.clone();
            let [scales, _] = &mut some.scales;
            for (shape, values) in [&mut some.a, &mut some.c, scales]
                .map(|stack| &mut stack.0[0])
                .into_iter()
                .filter(|(shape, _)| shape[0] > 1)
            {
                (shape[0], *values) = (rows.len(), values[rows.start * shape[1]..rows.end * shape[1]].to_vec());
            }
            assert_same(Float::F32, &row_of(&part, &some, ROW - rows.start), &expected, &format!("{part:?}"));
        }
        let grouped = Gemm { groups: Groups::Rows(vec![50]), ..whole.clone() };
        assert_same(Float::F32, &row_of(&grouped, &inputs, ROW), &expected, &format!("{grouped:?}"));
    }
}

fn the_typed_forms_agree_with_the_general_one(backend: &Backend) {
    macro_rules! check {
        ($($float:ident $dense:ident $grouped:ident),+) => {$(
            for groups in [Groups::Batch(1), Groups::Rows(vec![7, 30])] {
                let gemm = Gemm { groups, workspace: false, ..Gemm::new(Float::$float, [33, 40, 56]) };
                let (call, d) = (gemm.prepare(backend, &gemm.inputs(), null()), Grid::new(backend, Float::$float, [33, 40], None, 0, 0));
                let (a, b, to) = (call.args.a.cast(), call.args.b.cast(), d.buffer.ptr());
                ok(call.run(backend.stream));
                ok(match call.grouped {
                    None => unsafe { $dense(a, b, to, 33, 40, 56, null_mut(), 0, backend.stream) },
                    Some(_) => unsafe { $grouped(a, b, call.sizes.ptr(), to, 2, 33, 40, 56, null_mut(), 0, backend.stream) },
                });
                assert_eq!(d.read(), call.d.read());
            }
        )+};
    }
    check!(F32 mxp_gemm_f32 mxp_grouped_gemm_f32, F16 mxp_gemm_f16 mxp_grouped_gemm_f16, BF16 mxp_gemm_bf16 mxp_grouped_gemm_bf16);
}

/// As two rows of one matrix, and then as two matrices of a batch.
fn two_rows_2_31_elements_apart(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let (float, far) = (Float::BF16, Buffer::raw(backend, 2 * (FAR + 1024)));
    for (m, batch) in [(2, 1), (1, 2)] {
        let gemm = Gemm { groups: Groups::Batch(batch), ..Gemm::new(float, [m, 64, 512]) };
        let inputs = gemm.inputs();
        let a: Vec<f32> = inputs.a.0.iter().flat_map(|(_, values)| values.clone()).collect();
        for solver in backend.solvers(c"gemm") {
            for (row, values) in a.chunks(512).enumerate() {
                far.write(2 * FAR * row, &[float.bytes(values), vec![0xFF; 128]].concat());
            }
            let mut call = gemm.prepare(backend, &inputs, solver);
            let args = &mut call.args;
            (args.a, args.d) = (far.ptr(), far.ptr::<u16>().wrapping_add(512).cast());
            [args.a_stride, args.a_batch_stride, args.d_stride, args.d_batch_stride] = [FAR as i64; 4];
            if ran(c"gemm", call.run(backend.stream), solver) {
                let d = [0, FAR].map(|row| far.read_part(2 * (row + 512), 128)).concat();
                gemm.compare(&inputs, &[(call.solver(backend.stream), float.values(&d))]);
            }
        }
    }
}

fn zero_work_needs_no_pointers(backend: &Backend) {
    for (m, n) in [(0, 5), (5, 0)] {
        ok(unsafe { mxp_gemm_bf16(null(), null(), null_mut(), m, n, 7, null_mut(), 0, backend.stream) });
        ok(unsafe {
            mxp_grouped_gemm_f32(null(), null(), null(), null_mut(), 3, m, n, 7, null_mut(), 0, backend.stream)
        });
    }
    for shape in [[4, 4, 4], [0, 0, 0]] {
        for groups in [Groups::Batch(0), Groups::K(vec![]), Groups::List(vec![])] {
            assert!(!Gemm { groups, ..Gemm::new(Float::F16, shape) }.check(backend).is_empty());
        }
    }
}

fn bad_arguments(backend: &Backend) {
    let gemm = Gemm { groups: Groups::Batch(2), ..Gemm::new(Float::BF16, [4, 8, 16]) };
    let call = gemm.prepare(backend, &gemm.inputs(), null());
    let spoilers: &[crate::refusals::Spoiler<mxp_gemm_args>] = &[
        (|a| a.m = -1, MXP_INVALID_ARGUMENT, "m is -1"),
        (|a| a.batch = -2, MXP_INVALID_ARGUMENT, "batch is -2"),
        (|a| (a.m, a.n) = (1 << 40, 1 << 40), MXP_INVALID_ARGUMENT, "m x n"),
        (|a| a.a = null(), MXP_INVALID_ARGUMENT, "a is NULL"),
        (|a| a.d = a.d.wrapping_byte_add(1), MXP_INVALID_ARGUMENT, "aligned to its 2-byte"),
        (|a| a.b_stride = -16, MXP_INVALID_ARGUMENT, "b_stride is -16"),
        (|a| a.a_batch_stride = i64::MAX, MXP_INVALID_ARGUMENT, "a_batch_stride"),
        (|a| a.d_stride = 7, MXP_INVALID_ARGUMENT, "d_stride is 7"),
        (|a| a.d_batch_stride = 0, MXP_INVALID_ARGUMENT, "d_batch_stride is 0"),
        (|a| a.a_layout = 0, MXP_INVALID_ARGUMENT, "a_layout is 0"),
        (|a| a.activation = 9, MXP_INVALID_ARGUMENT, "activation is 9"),
        (|a| a.c = a.d, MXP_INVALID_ARGUMENT, "c_dtype is 0"),
        (|a| a.alpha_batch_stride = 1, MXP_INVALID_ARGUMENT, "scalars_in_stream_memory"),
        (|a| a.a_dtype = MXP_DTYPE_F64, MXP_UNSUPPORTED, "gemm is not implemented for 'f64'"),
        (|a| a.b_dtype = MXP_DTYPE_F16, MXP_UNSUPPORTED, "may be bf16"),
        (|a| a.d_dtype = MXP_DTYPE_E4M3, MXP_UNSUPPORTED, "d_dtype may be f32, f16, bf16"),
        (|a| a.a_scales = a.a.cast(), MXP_UNSUPPORTED, "gemm with scales is not implemented for 'bf16'"),
        (
            |a| (a.a_dtype, a.b_dtype, a.b_scales) = (MXP_DTYPE_E4M3, MXP_DTYPE_E4M3, a.a.cast()),
            MXP_INVALID_ARGUMENT,
            "scaling is 0",
        ),
        (|a| a.solver = c"magic".as_ptr(), MXP_INVALID_ARGUMENT, "wgmma"),
    ];
    crate::refusals::check_spoilers("mxp_gemm", call.args, spoilers, |args| unsafe { mxp_gemm(args, backend.stream) });
    let grouped = mxp_grouped_gemm_args {
        gemm: &call.args,
        ..made(|args, size| unsafe { mxp_grouped_gemm_args_init(args, size) })
    };
    let spoilers: &[crate::refusals::Spoiler<mxp_grouped_gemm_args>] = &[
        (|_| (), MXP_INVALID_ARGUMENT, "grouping is 0"),
        (|a| a.gemm = null(), MXP_INVALID_ARGUMENT, "args.gemm is NULL"),
        (|a| a.reserved = 1, MXP_UNSUPPORTED, "reserved"),
        (|a| a.grouping = MXP_GROUPING_K, MXP_INVALID_ARGUMENT, "ends is NULL"),
        (|a| a.grouping = MXP_GROUPING_LIST, MXP_INVALID_ARGUMENT, "sizes is NULL"),
    ];
    crate::refusals::check_spoilers("mxp_grouped_gemm", grouped, spoilers, |args| unsafe {
        mxp_grouped_gemm(args, backend.stream)
    });
    let status = unsafe {
        mxp_grouped_gemm_bf16(
            call.args.a,
            call.args.b,
            null(),
            call.args.d,
            -1,
            4,
            8,
            16,
            null_mut(),
            0,
            backend.stream,
        )
    };
    fails(status, MXP_INVALID_ARGUMENT, &["mxp_grouped_gemm_bf16", "groups is -1"]);
    assert!(call.d.is_untouched());
}
