//! The quantized matmul.

use crate::reference::{self, Float, Format, Matrix, Spec, Stored, Window};
use crate::support::convert::Placement;
use crate::support::files::Opened;
use crate::support::gemm::Gemm;
use crate::support::matmul::{Operand, Setup, matmul_args, product_of};
use crate::support::{
    Alone, Backend, Buffer, Grid, Uploaded, assert_same, data, fails, made, ok, ran, solver_name, tag, under_sanitizer,
};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ops::Range;
use std::ptr::null_mut;

cases! {
    every_format_and_type_in_every_tile,
    both_sides_of_each_threshold: heavy,
    any_shape_view_and_alignment,
    the_golden_weights,
    long_sums_stay_accurate,
    weights_that_fill_the_gpu: gpu heavy,
    every_way_to_divide_a_product: gpu,
    the_plans_of_a_geforce_card: gpu,
    small_integers_are_exact_and_repeatable,
    f16_needs_to_hold_only_the_weights_and_not_their_scales,
    the_queries_refuse_a_forced_solver_that_the_call_would,
    the_epilogue_in_every_combination,
    weights_that_share_x,
    dense_weights_take_every_option,
    dense_weights_that_lie_end_to_end,
    a_mapped_dense_weight_may_be_at_any_address: cpu,
    a_dense_weight_of_another_type_is_refused,
    experts_take_their_own_rows,
    bad_row_ends_are_clamped,
    with_k_of_zero_the_accumulator_is_zero,
    nan_reaches_only_its_own_row_and_token,
    an_invariant_token_has_the_same_bits_in_any_company,
    the_typed_forms_agree_with_the_general_one,
}

pub fn operand(backend: &Backend, spec: Spec, window: Option<Window>, shift: usize) -> (Operand, Uploaded) {
    let stored = data::weight(spec, spec.count() as u64);
    let (uploaded, window) = (Uploaded::new(backend, &stored, shift), window.unwrap_or(stored.whole()));
    (Operand { weight: uploaded.view(window), values: stored.values(window) }, uploaded)
}

fn check(backend: &Backend, setup: &Setup, spec: Spec) -> Vec<String> {
    let (operand, _memory) = operand(backend, spec, None, setup.place.shift);
    setup.check(backend, &[operand])
}

fn every_format_and_type_in_every_tile(backend: &Backend) {
    let info =
        backend.is_gpu().then(|| made::<mxp_device_info>(|info, size| unsafe { mxp_device_describe(0, info, size) }));
    let has_tensor_cores = info.is_some_and(|info| info.compute_capability_major >= 8);
    let tokens: &[usize] = if under_sanitizer() { &[3, 40] } else { &[1, 7, 16, 30, 64, 100, 250] };
    for spec in Spec::every_kind(150, 832) {
        for (float, &m) in Float::ALL.into_iter().flat_map(|float| tokens.iter().map(move |m| (float, m))) {
            let solvers = check(backend, &Setup::new(m, float), spec);
            let fused = has_tensor_cores && float != Float::F32;
            assert_eq!(solvers.iter().any(|name| name == "stream"), fused, "{spec:?}");
        }
    }
}

/// The solver changes at 8, 16 and 128 tokens, and the tiles at powers of two.
fn both_sides_of_each_threshold(backend: &Backend) {
    for m in [2, 4, 8, 16, 24, 32, 64, 128, 256].into_iter().flat_map(|m| [m, m + 1]) {
        for (float, rows, cols) in [(Float::BF16, 129, 1024), (Float::F16, 127, 288), (Float::F32, 65, 72)] {
            check(backend, &Setup::new(m, float), Spec::new(Format::Nf4, rows, cols));
        }
    }
    for (m, rows, slices) in
        (1..=9).flat_map(|slices| [(5, 17, 4 * slices - 3), (13, 70, 4 * slices), (33, 300, slices)])
    {
        check(
            backend,
            &Setup::new(m, Float::BF16),
            Spec { blocksize: 4096, nested: true, ..Spec::new(Format::Fp4, rows, 256 * slices) },
        );
    }
}

fn any_shape_view_and_alignment(backend: &Backend) {
    let shape = (1..70usize, 1..200usize, 1..24usize, select(vec![1, 8, 32, 32, 64]), any::<prop::sample::Index>());
    let rest = (0..140usize, 0..5usize, 0..3usize, select(Float::ALL.to_vec()), select(Placement::ALL.to_vec()));
    data::property(160, (shape, rest), |((m, rows, units, unit, kind), (row, before, after, float, place))| {
        let window = Window { row, rows, col: before * unit, cols: units * unit };
        let spec = *kind.get(&Spec::every_kind(row + rows, (before + units + after) * unit));
        let (operand, _memory) = operand(backend, spec, Some(window), place.shift);
        Setup { place, ..Setup::new(m, float) }.check(backend, &[operand]);
    });
}

fn the_golden_weights(backend: &Backend) {
    let checkpoint = Opened::new(data::CHECKPOINT.as_ref()).unwrap();
    for name in checkpoint.names() {
        let (weight, _memory) = checkpoint.copy_to(backend, &name);
        let operand = [Operand { weight, values: checkpoint.decode(&name) }];
        for (float, m) in Float::ALL.into_iter().flat_map(|float| [(float, 1), (float, 19)]) {
            Setup::new(m, float).check(backend, &operand);
        }
    }
}

fn long_sums_stay_accurate(backend: &Backend) {
    for (float, m) in Float::ALL.into_iter().flat_map(|float| [(float, 1), (float, 20)]) {
        check(backend, &Setup::new(m, float), Spec::new(Format::Nf4, 40, if under_sanitizer() { 4096 } else { 65536 }));
    }
}

/// Only here do the planners choose several tiles a warp, and the widest tiles of tokens.
fn weights_that_fill_the_gpu(backend: &Backend) {
    for spec in Spec::every_kind(16900, 320) {
        let (operand, _memory) = operand(backend, spec, None, 0);
        let operand = [operand];
        for (m, float) in [
            (2, Float::F16),
            (13, Float::BF16),
            (31, Float::F16),
            (63, Float::BF16),
            (120, Float::F16),
            (250, Float::BF16),
        ] {
            Setup::new(m, float).check(backend, &operand);
        }
    }
    check(backend, &Setup::new(3, Float::BF16), Spec::new(Format::Nf4, 9000, 4096));
    check(backend, &Setup::new(200, Float::F16), Spec::new(Format::Nf4, 4100, 2048));
}

/// Stream-K with many CTAs to a tile and with several tiles to a CTA, clusters, and each width of tile.
fn every_way_to_divide_a_product(backend: &Backend) {
    let shapes = [(20, 130, 4160), (60, 4500, 1088), (110, 2300, 2304), (150, 300, 832), (420, 9000, 576)];
    let widths = (140..=256).step_by(if under_sanitizer() { 100 } else { 16 }).map(|m| (m, 17000, 96));
    for (i, (m, rows, cols)) in shapes.into_iter().chain(widths).enumerate() {
        let kinds = Spec::every_kind(rows, cols);
        let (operand, _memory) = operand(backend, kinds[i % kinds.len()], None, 0);
        let (operand, float) = ([operand], [Float::BF16, Float::F16][i % 2]);
        for workspace in [true, false] {
            Setup { workspace, bias: workspace.then_some(float), ..Setup::new(m, float) }.check(backend, &operand);
        }
    }
    // K ends inside a stage, a team's share and an unrolled k-tile, with y stored in vectors and not.
    for (m, rows, cols) in [(30, 132, 32), (60, 1030, 1184), (120, 516, 2400), (190, 4500, 416)] {
        for (float, workspace) in [(Float::BF16, true), (Float::F16, false)] {
            check(backend, &Setup { workspace, ..Setup::new(m, float) }, Spec::new(Format::Nf4, rows, cols));
        }
    }
    // A CTA goes from expert to expert, and from one product's tables to another's.
    let specs =
        [Format::Nf4, Format::Fp4].map(|format| Spec { experts: 5, nested: true, ..Spec::new(format, 2100, 576) });
    let (operands, _memory): (Vec<_>, Vec<_>) = specs.into_iter().map(|spec| operand(backend, spec, None, 0)).unzip();
    for workspace in [true, false] {
        let row_ends = Some(vec![7, 7, 300, 390, 520]);
        Setup { workspace, row_ends, ..Setup::new(700, Float::BF16) }.check(backend, &operands);
    }
}

fn the_plans_of_a_geforce_card(backend: &Alone) {
    ok(mxp_set_portable(1));
    for (spec, m) in Spec::every_kind(2500, 1088).into_iter().zip([1, 12, 30, 60, 100, 200].into_iter().cycle()) {
        let solvers = check(backend, &Setup::new(m, Float::BF16), spec);
        assert!(solvers.iter().all(|name| !name.contains("tma") && !name.contains("wgmma")), "{solvers:?}");
    }
    Gemm::new(Float::BF16, [1500, 3000, 200]).check(backend);
}

/// Runs each solver, and gives `judge` its name and f32 result.
fn each_result(backend: &Backend, stored: &Stored, float: Float, x: &[f32], mut judge: impl FnMut(&str, Vec<f32>)) {
    let (spec, uploaded) = (stored.spec, Uploaded::new(backend, stored, 0));
    let (m, x) = (x.len() / spec.cols, Grid::new(backend, float, [x.len() / spec.cols, spec.cols], Some(x), 0, 0));
    for solver in backend.solvers(c"matmul") {
        let y = Grid::new(backend, Float::F32, [m, spec.rows], None, 0, 0);
        let products = [product_of(&uploaded.weight, &y)];
        if ran(
            c"matmul",
            unsafe {
                mxp_matmul(
                    &mxp_matmul_args { solver, y_dtype: MXP_DTYPE_F32, ..matmul_args(&x, float, m, &products) },
                    backend.stream,
                )
            },
            solver,
        ) {
            judge(&solver_name(solver), y.read());
        }
    }
}

/// The sums need up to 20 bits, so a 16-bit accumulator anywhere would show.
fn small_integers_are_exact_and_repeatable(backend: &Backend) {
    let stored = data::weight(Spec::new(Format::Mxfp4, 140, 2048), 13);
    let w = stored.values(stored.whole());
    for (float, m) in [(Float::BF16, 5), (Float::F16, 37)] {
        let x: Vec<f32> = data::values(float, m * 2048, 14).iter().map(|value| (2.0 * value).round()).collect();
        let expected: Vec<f32> =
            x.chunks(2048).flat_map(|x| w.chunks(2048).map(|w| reference::dot(x, w).sum as f32)).collect();
        each_result(backend, &stored, float, &x, |solver, y| assert_same(Float::F32, &y, &expected, solver));
        let (x, mut runs) = (data::values(float, m * 2048, 15), [Vec::new(), Vec::new()]);
        runs.iter_mut().for_each(|run| each_result(backend, &stored, float, &x, |_, y| run.extend(y)));
        assert_same(Float::F32, &runs[0], &runs[1], "two runs");
    }
}

/// Each weight is exact in f16. Every third row keeps an ordinary scale, so that a warp meets both kinds.
fn f16_needs_to_hold_only_the_weights_and_not_their_scales(backend: &Backend) {
    let power = |exponent: i32| 2f32.powi(exponent).to_le_bytes().to_vec();
    // A format, a byte of codes, its odd scale, and an ordinary one.
    let cases = [
        (Format::Mxfp4, 0x66, vec![101], vec![120]),
        (Format::Mxfp4, 0x11, vec![143], vec![120]),
        (Format::Mxfp4, 0x00, vec![250], vec![120]),
        (Format::Fp4, 0x55, power(16), power(-3)),
        (Format::Nf4, 0x77, power(100), power(-3)),
        (Format::Fp8, 0x78, power(-32), power(-10)),
        (Format::Fp8, 0x01, power(24), power(-3)),
        (Format::Fp8, 0x38, power(9), power(-3)),
    ];
    for ((format, codes, odd, ordinary), m) in cases.iter().flat_map(|case| [(case, 1), (case, 12), (case, 40)]) {
        let spec = Spec { block_rows: 1, blocksize: 32, ..Spec::new(*format, 70, 256) };
        let mut stored = data::weight(spec, 1);
        stored.matrices[0].data.fill(*codes);
        let scale_of = |block: usize| if block / 8 % 3 == 2 { ordinary } else { odd };
        stored.matrices[0].scales = (0..spec.blocks()).flat_map(scale_of).copied().collect();
        let weights = stored.values(stored.whole());
        assert!(weights.iter().all(|&weight| Float::F16.round(weight) == weight));
        let sums: Vec<f32> = weights.chunks(256).map(|row| 1024.0 * 256.0 * row[0]).collect();
        each_result(backend, &stored, Float::F16, &vec![1024.0; m * 256], |solver, y| {
            assert_same(Float::F32, &y, &sums.repeat(m), &format!("{solver} {format:?} {odd:?}"));
        });
    }
    // Nested absmax, far below f16's normal numbers and far above its largest, with only the code for zero.
    for (offset, codes) in [(2f32.powi(-20), 0xFF), (1e6, 0x77)] {
        let mut stored = data::weight(Spec { nested: true, ..Spec::new(Format::Nf4, 70, 256) }, 1);
        stored.matrices[0].data.fill(codes);
        stored.matrices[0].nested_scales.fill(0.0);
        stored.matrices[0].scalar = offset;
        let sum = 256.0 * stored.values(stored.whole())[0];
        each_result(backend, &stored, Float::F16, &[1.0; 256], |solver, y| {
            assert_same(Float::F32, &y, &[sum; 70], solver)
        });
    }
    // What quantizing makes of f16's largest number must not round to infinity.
    let mut stored = data::weight(Spec::new(Format::Fp8, 70, 256), 1);
    stored.matrices[0].data.fill(0x7E);
    stored.matrices[0].scales = (65504.0f32 / 448.0).to_le_bytes().repeat(2);
    each_result(backend, &stored, Float::F16, &[1.0; 256], |solver, y| {
        assert!(y.iter().all(|y| (y / 256.0 / 65504.0 - 1.0).abs() < 1e-3), "{solver}: {}", y[0]);
    });
}

/// The second weight is not aligned, so no fused solver takes it.
fn the_queries_refuse_a_forced_solver_that_the_call_would(backend: &Backend) {
    let operands = [0, 1].map(|shift| operand(backend, Spec::new(Format::Nf4, 16, 256), None, shift));
    let x = Grid::new(backend, Float::BF16, [1, 256], Some(&[1.0; 256]), 0, 0);
    let ys = [(); 2].map(|()| Grid::new(backend, Float::BF16, [1, 16], None, 0, 0));
    let products = [0, 1].map(|i| product_of(&operands[i].0.weight, &ys[i]));
    for solver in [c"stream", c"gemm", c"simt", c"cpu_gemm", c"cpu_portable", c"no_such_solver"] {
        let args = mxp_matmul_args { solver: solver.as_ptr(), ..matmul_args(&x, Float::BF16, 1, &products) };
        let status = unsafe { mxp_matmul(&args, backend.stream) };
        assert_eq!(status == MXP_OK, solver == if backend.is_gpu() { c"simt" } else { c"cpu_portable" });
        assert_eq!(unsafe { mxp_matmul_workspace(&args, backend.stream, &mut 0) }, status, "{solver:?}");
        assert_eq!(unsafe { mxp_matmul_solver(&args, backend.stream, &mut std::ptr::null()) }, status, "{solver:?}");
    }
    ok(unsafe { mxp_stream_synchronize(backend.stream) });
}

fn the_epilogue_in_every_combination(backend: &Backend) {
    let float = || select(Float::ALL.to_vec());
    let types = (float(), float(), prop::option::of(float()), prop::option::of(float()));
    let scalars = (prop::option::of(-2.0..2.0f32), select(vec![None, Some(0.0), Some(-0.75)]), any::<bool>());
    let rest = (
        select(vec![3, 21]),
        0..5,
        any::<bool>(),
        select(Placement::ALL.to_vec()),
        select(vec![Format::Nf4, Format::Nvfp4]),
    );
    data::property(
        120,
        (types, scalars, rest),
        |((x, y, c, bias), (alpha, beta, scalars_in_stream_memory), (m, activation, in_place, place, format))| {
            let (c_is_y, row_ends) = (in_place && c == Some(y), None);
            let setup = Setup {
                m,
                x,
                y,
                place,
                alpha,
                beta,
                scalars_in_stream_memory,
                c,
                c_is_y,
                bias,
                activation,
                row_ends,
                workspace: true,
            };
            check(backend, &setup, Spec::new(format, 134, 512));
        },
    );
}

fn weights_that_share_x(backend: &Backend) {
    let nf4 = |rows| Spec::new(Format::Nf4, rows, 512);
    let qkv = vec![nf4(300), Spec { blocksize: 128, ..nf4(70) }, Spec::new(Format::Fp4, 70, 512)];
    let mixed = vec![
        nf4(16),
        nf4(1),
        nf4(130),
        nf4(5),
        nf4(9),
        Spec::new(Format::Fp8, 40, 512),
        nf4(0),
        Spec::new(Format::Mxfp4, 33, 512),
    ];
    for (specs, m) in [(&qkv, 1), (&qkv, 45), (&mixed, 6)] {
        let (operands, _memory): (Vec<_>, Vec<_>) = specs.iter().map(|&spec| operand(backend, spec, None, 0)).unzip();
        Setup { bias: Some(Float::BF16), ..Setup::new(m, Float::BF16) }.check(backend, &operands);
    }
}

/// Columns `cols` of rows `rows` of each of `experts` dense matrices `[n, k]`, which `values` and `memory` both hold.
pub fn dense_view(
    float: Float,
    values: &[f32],
    memory: &Buffer,
    [experts, n, k]: [usize; 3],
    [rows, cols]: [Range<usize>; 2],
) -> Operand {
    let weight = mxp_weight {
        format: MXP_FORMAT_DENSE,
        dtype: tag(float),
        experts: experts as i64,
        rows: rows.len() as i64,
        cols: cols.len() as i64,
        row_offset: rows.start as i64,
        col_offset: cols.start as i64,
        stored_cols: k as i64,
        data: memory.ptr(),
        data_expert_stride: (n * k) as i64,
        ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
    };
    let lines = values.chunks(n * k).flat_map(|matrix| matrix.chunks(k).take(rows.end).skip(rows.start));
    Operand { weight, values: lines.flat_map(|line| &line[cols.clone()]).copied().collect() }
}

fn dense_weights_take_every_option(backend: &Backend) {
    for (float, place) in Float::ALL.into_iter().zip(Placement::ALL) {
        let values = data::values(float, 3 * 150 * 200, 23);
        let memory = Buffer::new(backend, &float.bytes(&values), place.shift * float.size());
        let view =
            |experts, window| dense_view(float, &values[..experts * 150 * 200], &memory, [experts, 150, 200], window);
        for m in [1, 45] {
            let plain = Setup { place, ..Setup::new(m, float) };
            let fused = Setup {
                y: Float::F32,
                alpha: Some(0.5),
                c: Some(float),
                bias: Some(Float::F16),
                activation: MXP_ACTIVATION_SILU,
                ..plain.clone()
            };
            let (quantized, _memory) = operand(backend, Spec::new(Format::Int8, 20, 200), None, 0);
            plain.check(backend, &[view(1, [0..100, 0..200]), view(1, [100..150, 0..200]), quantized]);
            let solvers = fused.check(backend, &[view(1, [7..140, 8..136])]);
            assert!(solvers.iter().any(|name| name.ends_with("gemm")), "{solvers:?}");
            Setup { row_ends: Some(vec![1, 1, 40]), ..fused }.check(backend, &[view(3, [3..150, 0..200])]);
        }
    }
}

/// Three views of one matrix give the bits of the whole, wherever their outputs and biases go.
fn dense_weights_that_lie_end_to_end(backend: &Backend) {
    let (float, [m, n, k], cuts) = (Float::BF16, [50, 96, 4096], [0..64, 64..80, 80..96]);
    let integers = |count, seed| data::values(float, count, seed).iter().map(|value| value.round()).collect::<Vec<_>>();
    let (x, w, bias) = (integers(m * k, 24), integers(n * k, 25), integers(n, 26));
    let (x_memory, w_memory) =
        (Grid::new(backend, float, [m, k], Some(&x), 0, 0), Buffer::new(backend, &float.bytes(&w), 0));
    let bias_memory = Buffer::floats(backend, &bias);
    let weights = cuts.clone().map(|rows| dense_view(float, &w, &w_memory, [1, n, k], [rows, 0..k]).weight);
    // Where each view's columns of y start, and where its bias does.
    for (y_starts, bias_starts) in [([0, 64, 80], [0, 64, 80]), ([0, 80, 64], [0, 64, 80]), ([0, 64, 80], [0, 64, 0])] {
        let mut expected = vec![0.0; m * n];
        for (token, (part, cut)) in (0..m).flat_map(|token| cuts.iter().enumerate().map(move |part| (token, part))) {
            for (i, row) in cut.clone().enumerate() {
                let sum = reference::dot(&x[token * k..][..k], &w[row * k..][..k]).sum as f32;
                expected[token * n + y_starts[part] + i] = sum + bias[bias_starts[part] + i];
            }
        }
        let y = Grid::new(backend, Float::F32, [m, n], None, 0, 0);
        let products = [0, 1, 2].map(|part| mxp_matmul_product {
            y: y.buffer.ptr::<f32>().wrapping_add(y_starts[part]).cast(),
            bias: bias_memory.ptr::<f32>().wrapping_add(bias_starts[part]).cast(),
            ..product_of(&weights[part], &y)
        });
        let args = mxp_matmul_args {
            y_dtype: MXP_DTYPE_F32,
            bias_dtype: MXP_DTYPE_F32,
            ..matmul_args(&x_memory, float, m, &products)
        };
        let workspace_bytes = made(|bytes, _| unsafe { mxp_matmul_workspace(&args, backend.stream, bytes) });
        assert_eq!(workspace_bytes > 0, backend.is_gpu());
        let workspace = Buffer::poisoned(backend, workspace_bytes, 0);
        ok(unsafe {
            mxp_matmul(&mxp_matmul_args { workspace: workspace.ptr(), workspace_bytes, ..args }, backend.stream)
        });
        assert_eq!(y.read(), expected, "y from {y_starts:?}, bias from {bias_starts:?}");
    }
}

fn a_mapped_dense_weight_may_be_at_any_address(backend: &Backend) {
    let values = data::values(Float::BF16, 40 * 72, 27);
    let memory = Buffer::new(backend, &Float::BF16.bytes(&values), 1);
    Setup::new(50, Float::BF16)
        .check(backend, &[dense_view(Float::BF16, &values, &memory, [1, 40, 72], [0..40, 0..72])]);
}

fn a_dense_weight_of_another_type_is_refused(backend: &Backend) {
    let memory = Buffer::poisoned(backend, 128, 0);
    let weight = dense_view(Float::F16, &[0.0; 64], &memory, [1, 8, 8], [0..8, 0..8]).weight;
    let [x, y] = [(); 2].map(|()| Grid::new(backend, Float::BF16, [2, 8], None, 0, 0));
    let products = [product_of(&weight, &y)];
    fails(
        unsafe { mxp_matmul(&matmul_args(&x, Float::BF16, 2, &products), backend.stream) },
        MXP_UNSUPPORTED,
        &["weight.dtype", "x_dtype"],
    );
    assert!(y.buffer.is_untouched());
}

fn experts_take_their_own_rows(backend: &Backend) {
    let many: Vec<i32> = (0..70).map(|expert| expert / 3 * 2).collect();
    // So few tokens take a tile each, though two share an expert and the last has none.
    let sparse: Vec<i32> = (0..32).map(|expert| [0, 2, 2, 3][expert / 8]).collect();
    let shares =
        [(2, vec![1, 1, 2]), (4, vec![0, 0, 0]), (150, vec![3, 3, 140, 149]), (9, vec![4]), (50, many), (4, sparse)];
    for (spec, (m, ends)) in
        Spec::every_kind(131, 320).into_iter().flat_map(|spec| shares.iter().map(move |share| (spec, share)))
    {
        if !(under_sanitizer() && spec.nested) {
            let float = [Float::BF16, Float::F16, Float::F32][(m + spec.format as usize) % 3];
            let setup = Setup { row_ends: Some(ends.clone()), bias: Some(Float::F32), ..Setup::new(*m, float) };
            check(backend, &setup, Spec { experts: ends.len(), ..spec });
        }
    }
    // A stride of 0 gives every expert the first one's codes, under its own scales.
    let mut stored = data::weight(Spec { experts: 2, ..Spec::new(Format::Nf4, 40, 256) }, 16);
    let uploaded = Uploaded::new(backend, &stored, 0);
    stored.matrices[1].data = stored.matrices[0].data.clone();
    let operand = Operand {
        weight: mxp_weight { data_expert_stride: 0, ..uploaded.weight },
        values: stored.values(stored.whole()),
    };
    Setup { row_ends: Some(vec![10, 30]), ..Setup::new(30, Float::BF16) }.check(backend, &[operand]);
}

fn bad_row_ends_are_clamped(backend: &Backend) {
    for ends in [vec![-5, 20, 7, 30], vec![10, i32::MAX, i32::MIN, 12], vec![i32::MIN; 4]] {
        check(
            backend,
            &Setup { row_ends: Some(ends), ..Setup::new(35, Float::BF16) },
            Spec { experts: 4, ..Spec::new(Format::Mxfp4, 40, 64) },
        );
    }
}

fn with_k_of_zero_the_accumulator_is_zero(backend: &Backend) {
    for (spec, m) in Spec::every_kind(9, 0).into_iter().flat_map(|spec| [(spec, 2), (spec, 40)]) {
        let operand = Operand { weight: crate::support::describe(&spec), values: vec![] };
        Setup { bias: Some(Float::F16), ..Setup::new(m, Float::F16) }.check(backend, &[operand]);
    }
}

fn nan_reaches_only_its_own_row_and_token(backend: &Backend) {
    for (format, float) in [Format::Fp8, Format::Mxfp4, Format::Nvfp4]
        .into_iter()
        .flat_map(|format| Float::ALL.map(|float| (format, float)))
    {
        let mut stored = data::weight(Spec::new(format, 20, 96), 17);
        let Matrix { data, scales, .. } = &mut stored.matrices[0];
        *if format == Format::Fp8 { &mut data[19 * 96 + 95] } else { scales.last_mut().unwrap() } = 0xFF;
        let mut x = data::values(float, 3 * 96, 18);
        x[96] = f32::NAN;
        each_result(backend, &stored, float, &x, |solver, y| {
            assert!(
                y.iter().enumerate().all(|(i, y)| y.is_nan() == (i / 20 == 1 || i % 20 == 19)),
                "{solver} {format:?} {float:?}: {y:?}"
            );
        });
    }
}

fn an_invariant_token_has_the_same_bits_in_any_company(backend: &Backend) {
    const TOKEN: usize = 9;
    let (n, k) = (136, if under_sanitizer() { 576 } else { 2112 });
    for (spec, float) in Spec::every_kind(n, k).into_iter().flat_map(|spec| Float::ALL.map(|float| (spec, float))) {
        let (stored, x) = (data::weight(spec, 21), data::values(float, 300 * k, 22));
        let result = |tokens: std::ops::Range<usize>, place: Placement, batch_invariant| {
            let (m, uploaded) = (tokens.len(), Uploaded::new(backend, &stored, place.shift));
            let x = Grid::new(
                backend,
                float,
                [m, k],
                Some(&x[tokens.start * k..tokens.end * k]),
                place.padding,
                place.shift,
            );
            let y = Grid::new(backend, Float::F32, [m, n], None, place.padding, place.shift);
            let products = [product_of(&uploaded.weight, &y)];
            let args =
                mxp_matmul_args { y_dtype: MXP_DTYPE_F32, batch_invariant, ..matmul_args(&x, float, m, &products) };
            ok(unsafe { mxp_matmul(&args, backend.stream) });
            y.read()[(TOKEN - tokens.start) * n..][..n].to_vec()
        };
        let alone = result(TOKEN..TOKEN + 1, Placement::TIGHT, 1);
        for (tokens, place) in [(TOKEN..TOKEN + 1, 2), (2..14, 1), (0..70, 2), (0..300, 0)] {
            assert_same(
                Float::F32,
                &result(tokens.clone(), Placement::ALL[place], 1),
                &alone,
                &format!("{spec:?} {float:?} {tokens:?}"),
            );
        }
        let usual = result(TOKEN..TOKEN + 1, Placement::TIGHT, 0);
        let difference: Vec<f32> = alone.iter().zip(&usual).map(|(a, b)| a - b).collect();
        assert!(
            reference::dot(&difference, &difference).sum <= 1e-4 * reference::dot(&usual, &usual).sum,
            "{spec:?} {float:?}"
        );
    }
}

fn the_typed_forms_agree_with_the_general_one(backend: &Backend) {
    macro_rules! check {
        ($spec:expr, |$w:ident| $buffers:tt $sizes:tt, $($name:ident)+) => {
            for (float, call) in Float::ALL.into_iter().zip([$(check!(@call $name, $w, $buffers, $sizes)),+]) {
                let uploaded = Uploaded::new(backend, &data::weight($spec, 19), 0);
                let x = Grid::new(backend, float, [5, 160], Some(&data::values(float, 800, 20)), 0, 0);
                let [typed, general] = [(); 2].map(|()| Grid::new(backend, float, [5, 200], None, 0, 0));
                ok(call(&x.buffer, &uploaded.weight, &typed.buffer, backend.stream));
                ok(unsafe { mxp_matmul(&matmul_args(&x, float, 5, &[product_of(&uploaded.weight, &general)]), backend.stream) });
                assert_eq!(typed.read(), general.read(), "{:?}", $spec);
            }
        };
        (@call $name:ident, $w:ident, ($($buffer:expr),+), ($($size:expr),*)) => {
            (|x, $w, y, stream| unsafe { $name(x.ptr(), $($buffer.cast(),)+ y.ptr(), 5, 200, 160, $($size,)* null_mut(), 0, stream) })
                as fn(&Buffer, &mxp_weight, &Buffer, mxp_stream) -> mxp_status
        };
    }
    let (of, nested) =
        (|format| Spec::new(format, 200, 160), |format| Spec { nested: true, ..Spec::new(format, 200, 160) });
    check!(of(Format::Nf4), |w| (w.data, w.scales) (64), mxp_matmul_f32_nf4 mxp_matmul_f16_nf4 mxp_matmul_bf16_nf4);
    check!(of(Format::Fp4), |w| (w.data, w.scales) (64), mxp_matmul_f32_fp4 mxp_matmul_f16_fp4 mxp_matmul_bf16_fp4);
    check!(nested(Format::Nf4), |w| (w.data, w.scales, w.nested_scales, w.nested_code, w.nested_offset) (64),
        mxp_matmul_nested_f32_nf4 mxp_matmul_nested_f16_nf4 mxp_matmul_nested_bf16_nf4);
    check!(nested(Format::Fp4), |w| (w.data, w.scales, w.nested_scales, w.nested_code, w.nested_offset) (64),
        mxp_matmul_nested_f32_fp4 mxp_matmul_nested_f16_fp4 mxp_matmul_nested_bf16_fp4);
    check!(of(Format::Fp8), |w| (w.data, w.scales) (128, 128), mxp_matmul_f32_fp8_block mxp_matmul_f16_fp8_block mxp_matmul_bf16_fp8_block);
    check!(of(Format::Mxfp4), |w| (w.data, w.scales) (), mxp_matmul_f32_mxfp4 mxp_matmul_f16_mxfp4 mxp_matmul_bf16_mxfp4);
    check!(of(Format::Nvfp4), |w| (w.data, w.scales, w.tensor_scale) (), mxp_matmul_f32_nvfp4 mxp_matmul_f16_nvfp4 mxp_matmul_bf16_nvfp4);
}
