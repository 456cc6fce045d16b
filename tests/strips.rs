//! The CPU's matmul kernels: strips of every format, x in exact terms, and x rounded to 8 bits.

use crate::reference::{self, Float};
use crate::support::matmul::{Operand, Setup, matmul_args, product_of};
use crate::support::sample::{Kind, Sample, format_named};
use crate::support::{
    Alone, Backend, Buffer, Grid, Side, assert_same, data, last_error, made, ok, ran, solver_name, solvers, tag, text,
};
use mixprec::*;
use std::ffi::c_char;
use std::ptr::null;

cases! {
    every_format_on_both_sides_of_each_threshold: cpu,
    views_experts_and_weights_that_want_x_differently: cpu,
    dense_weights_in_every_kernel: cpu,
    one_token_is_exact_whatever_its_range: cpu,
    rounded_x_stays_within_its_bound: cpu,
    the_largest_codes_do_not_saturate: cpu,
    rounding_keeps_nan_and_infinity_to_their_token: cpu,
    a_rounded_invariant_token_has_the_same_bits_in_any_company: cpu,
    the_thread_count_changes_no_bit: cpu,
    the_environment_limits_the_instruction_set: cpu,
    another_architectures_solver_is_refused: cpu,
}

/// No multiple of any strip's height, and over one tile's.
const ROWS: usize = 83;

#[derive(Clone, Copy)]
struct Call {
    float: Float,
    quantize_x: bool,
    invariant: bool,
    solver: *const c_char,
}

impl Call {
    const EXACT: Self = Self { float: Float::BF16, quantize_x: false, invariant: false, solver: null() };
    const ROUNDED: Self = Self { quantize_x: true, ..Self::EXACT };

    /// In f32, or None if the solver does not apply.
    fn run(self, weight: &mxp_weight, x: &[f32]) -> Option<Vec<f32>> {
        let [n, k] = [weight.rows, weight.cols].map(|size| size as usize);
        let m = x.len() / k;
        let x = Grid::new(&Backend::CPU, self.float, [m, k], Some(x), 0, 0);
        let y = Grid::new(&Backend::CPU, Float::F32, [m, n], None, 0, 0);
        let products = [product_of(weight, &y)];
        let args = mxp_matmul_args {
            y_dtype: MXP_DTYPE_F32,
            quantize_x: self.quantize_x.into(),
            batch_invariant: self.invariant.into(),
            solver: self.solver,
            ..matmul_args(&x, self.float, m, &products)
        };
        ran(c"matmul", unsafe { mxp_matmul(&args, Backend::CPU.stream) }, self.solver).then(|| y.read())
    }

    /// Each solver's name and result.
    fn run_all(self, weight: &mxp_weight, x: &[f32]) -> Vec<(String, Vec<f32>)> {
        let result = |solver| Some((solver_name(solver), Self { solver, ..self }.run(weight, x)?));
        Backend::CPU.solvers(c"matmul").into_iter().filter_map(result).collect()
    }
}

fn name_of(kind: Kind) -> String {
    text(mxp_format_name(kind.format()))
}

fn sample(name: &str, cols: usize) -> Sample {
    let kind = Kind::all().find(|&kind| name_of(kind) == name).unwrap();
    Sample::new(&Backend::CPU, kind, [1, ROWS, kind.round_up(cols)], 0)
}

/// AWQ packs eight rows in a word.
fn rows_for(kind: Kind) -> usize {
    if matches!(kind, Kind::Integers(_)) { 88 } else { ROWS }
}

fn every_format_on_both_sides_of_each_threshold(backend: &Backend) {
    for kind in Kind::all() {
        let operand = Sample::new(backend, kind, [1, rows_for(kind), kind.round_up(1120)], 1);
        for (m, float) in [1, 1, 1, 2, 3, 4, 9, 10, 17].into_iter().zip(Float::ALL.into_iter().cycle()) {
            Setup { y: Float::F32, ..Setup::new(m, float) }.check(backend, &[operand.whole()]);
        }
    }
    // More tokens than a batch, and more columns than a strip's scales are read for at once.
    Setup::new(300, Float::BF16).check(backend, &[sample("q4_0", 64).whole()]);
    Setup::new(1, Float::BF16).check(backend, &[sample("nf4", 8192).whole(), sample("nvfp4", 8192).whole()]);
}

fn views_experts_and_weights_that_want_x_differently(backend: &Backend) {
    for kind in Kind::all() {
        let experts = Sample::new(backend, kind, [2, 48, 1024], 0);
        for window in [[8, 40, 256, 512], [3, 16, 96, 64], [5, 17, 0, 1024], [0, 15, 0, 1024]] {
            Setup { row_ends: Some(vec![1, 12]), ..Setup::new(13, Float::BF16) }
                .check(backend, &[experts.view(window)]);
        }
    }
    let all: Vec<_> = Kind::all().map(|kind| Sample::new(backend, kind, [1, 24, 256], 0)).collect();
    for m in [1, 3, 11] {
        Setup::new(m, Float::BF16).check(backend, &all.iter().map(Sample::whole).collect::<Vec<_>>());
    }
}

fn dense_weights_in_every_kernel(backend: &Backend) {
    for (float, cols) in Float::ALL.into_iter().flat_map(|float| [(float, 1120), (float, 531)]) {
        let values = data::values(float, ROWS * cols, 1);
        let memory = Buffer::new(backend, &float.bytes(&values), 1);
        let weight = mxp_weight {
            format: MXP_FORMAT_DENSE,
            dtype: tag(float),
            rows: ROWS as i64,
            cols: cols as i64,
            data: memory.ptr(),
            ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
        };
        let whole = Operand { weight, values };
        for m in [1, 2, 9, 10, 17] {
            let views = [whole.view([0, ROWS, 0, cols]), whole.view([2, 19, 7, 64])];
            views
                .into_iter()
                .for_each(|view| drop(Setup { y: Float::F32, ..Setup::new(m, float) }.check(backend, &[view])));
        }
    }
}

/// Each row has one weight that is not zero, so the result shows every bit of one value of x, beside far larger ones.
fn one_token_is_exact_whatever_its_range(backend: &Backend) {
    let mut blocks = [[0x88; 18]; 32];
    for (row, block) in blocks.iter_mut().enumerate() {
        block[..2].copy_from_slice(&Float::F16.bytes(&[0.5]));
        block[2 + row % 16] += 2 << (row / 16 * 4);
    }
    let memory = Buffer::new(backend, blocks.as_flattened(), 0);
    let weight = blocks_of("q4_0", [32, 32], &memory);
    let values = |float, exponent: &dyn Fn(i32) -> i32| -> Vec<f32> {
        (0..).zip(data::values(float, 32, 2)).map(|(i, value)| float.round(value * 2f32.powi(exponent(i)))).collect()
    };
    let ranges: [&dyn Fn(i32) -> i32; 5] = [&|_| 0, &|i| i % 3 * 20, &|i| 7 * i - 110, &|_| 120, &|_| -125];
    for x in ranges.map(|range| values(Float::BF16, range)) {
        Call::EXACT.run_all(&weight, &x).iter().for_each(|(solver, y)| assert_eq!(y, &x, "{solver}"));
    }
    let x = values(Float::F32, &|i| i % 2 * 9);
    for (solver, y) in (Call { float: Float::F32, ..Call::EXACT }).run_all(&weight, &x) {
        assert!(x.iter().zip(&y).all(|(x, y)| (x - y).abs() <= f32::EPSILON * x.abs()), "{solver}: {y:?}");
    }
    let mut x = vec![1.0; 32];
    x[5] = f32::INFINITY;
    for (solver, y) in Call::EXACT.run_all(&weight, &x) {
        assert!(y.iter().enumerate().all(|(row, &y)| if row == 5 { y == x[5] } else { y.is_nan() }), "{solver}: {y:?}");
    }
}

fn blocks_of(name: &str, [rows, cols]: [i64; 2], memory: &Buffer) -> mxp_weight {
    let blank = made(|weight, size| unsafe { mxp_weight_init(weight, size) });
    mxp_weight { format: format_named(name), rows, cols, data: memory.ptr(), ..blank }
}

fn largest(values: &[f32]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest)).into()
}

/// Each block of 32 as the manual rounds it.
fn rounded(x: &[f32]) -> Vec<f32> {
    let block = |block: &[f32]| {
        let largest = largest(block) as f32;
        block.iter().map(|value| (value * (127.0 / largest)).round_ties_even() * (largest / 127.0)).collect::<Vec<_>>()
    };
    x.chunks(32).flat_map(block).collect()
}

/// docs/cpu.md's bound holds for every format. Those that it lists have the product of the rounded x.
fn rounded_x_stays_within_its_bound(backend: &Backend) {
    for kind in Kind::all() {
        let sample = Sample::new(backend, kind, [1, rows_for(kind), kind.round_up(1152)], 0);
        let (name, k) = (name_of(kind), sample.weight.cols as usize);
        let (rounds_x, rounds_table) = match kind {
            // With a scale for each row the product is not in blocks.
            Kind::Integers(scheme) if scheme.name.ends_with("int8") && scheme.group == 0 => continue,
            _ if name == "fp8_block" => continue,
            Kind::Integers(_) => (None, false),
            _ => (Some(name != "int8"), name == "nf4" || name == "fp4"),
        };
        // A table's largest entry is 1, so a weight is off by at most 1/254 of its block's absmax.
        let table_error = if rounds_table { largest(&sample.values) / 254.0 } else { 0.0 };
        for (m, float) in [(1, Float::BF16), (2, Float::F32), (7, Float::F16)] {
            let mut x = data::values(float, m * k, 3);
            x.iter_mut().step_by(197).for_each(|outlier| *outlier *= 64.0);
            let close = rounded(&x);
            let steps: Vec<f32> = x.chunks(32).flat_map(|block| [largest(block) as f32 / 254.0; 32]).collect();
            for (solver, y) in (Call { float, ..Call::ROUNDED }).run_all(&sample.weight, &x) {
                let mut errors = [0.0; 2];
                for (i, &y) in y.iter().enumerate() {
                    let (token, row) = (i / rows_for(kind) * k, &sample.values[i % rows_for(kind) * k..][..k]);
                    let [exact, close_sum, steps] = [&x, &close, &steps].map(|x| reference::dot(&x[token..][..k], row));
                    let sum_of_x: f64 = close[token..][..k].iter().map(|&x| f64::from(x.abs())).sum();
                    let slack = 1e-5 * exact.magnitudes + table_error * sum_of_x;
                    let [off, off_close] = [exact.sum, close_sum.sum].map(|sum| (f64::from(y) - sum).abs());
                    assert!(off <= steps.magnitudes + slack, "{solver} {kind:?} {m} {i}: {y}, not {}", exact.sum);
                    assert!(off.min(off_close) <= slack, "{solver} {kind:?} {m} {i}: {y}, not {}", close_sum.sum);
                    errors = [errors[0] + off, errors[1] + off_close];
                }
                assert!(rounds_x.is_none_or(|rounds| rounds == (errors[1] < errors[0])), "{solver} {kind:?} {m}");
            }
        }
    }
}

/// Sums of 16 bits come closest to overflowing when every code of both sides is at its end.
fn the_largest_codes_do_not_saturate(backend: &Backend) {
    let one = Float::F16.bytes(&[1.0]);
    let cases = [
        ("q4_0", 32, [&one[..], &[0xFF; 16]].concat(), 7.0),
        ("q5_0", 32, [&one[..], &[0xFF; 20]].concat(), 15.0),
        ("q8_0", 32, [&one[..], &[0x80; 32]].concat(), -128.0),
        ("iq4_nl", 32, [&one[..], &[0; 16]].concat(), -127.0),
        ("q6_k", 256, [&[0xFF; 192][..], &[1; 16], &one].concat(), 31.0),
    ];
    for (name, values, block, weight_value) in cases {
        let memory = Buffer::new(backend, &block.repeat(16 * 256 / values), 0);
        let weight = blocks_of(name, [16, 256], &memory);
        for (call, m, x) in [(Call::EXACT, 1, 126.5), (Call::ROUNDED, 1, -127.0), (Call::ROUNDED, 7, 127.0)] {
            for (solver, y) in call.run_all(&weight, &vec![x; m * 256]) {
                assert_eq!(y, vec![256.0 * weight_value * x; m * 16], "{solver} {name}");
            }
        }
    }
}

fn rounding_keeps_nan_and_infinity_to_their_token(_: &Backend) {
    for sample in ["q4_0", "q6_k", "nf4"].map(|name| sample(name, 256)) {
        let mut x = data::values(Float::BF16, 5 * 256, 4);
        (x[256 + 40], x[3 * 256 + 7]) = (f32::NAN, f32::NEG_INFINITY);
        x[4 * 256..][..32].fill(0.0);
        x[4 * 256 + 32..][..32].fill(1e-38);
        for (solver, y) in Call::ROUNDED.run_all(&sample.weight, &x) {
            assert!(y.iter().enumerate().all(|(i, y)| y.is_finite() == (i / ROWS).is_multiple_of(2)), "{solver}");
        }
    }
}

fn a_rounded_invariant_token_has_the_same_bits_in_any_company(_: &Backend) {
    let call = Call { invariant: true, ..Call::ROUNDED };
    for name in ["q4_0", "q5_k", "q6_k", "q8_0", "nf4"] {
        let (sample, x) = (sample(name, 1280), data::values(Float::BF16, 7 * 1280, 5));
        let together = call.run(&sample.weight, &x).unwrap();
        for (x, expected) in x.chunks(1280).zip(together.chunks(ROWS)) {
            assert_same(Float::F32, &call.run(&sample.weight, x).unwrap(), expected, name);
        }
    }
}

fn the_thread_count_changes_no_bit(backend: &Alone) {
    let kind = Kind::all().find(|&kind| name_of(kind) == "q4_0").unwrap();
    let sample = Sample::new(backend, kind, [1, 1003, 1024], 0);
    for (call, m) in [(Call::EXACT, 1), (Call::EXACT, 40), (Call::ROUNDED, 1), (Call::ROUNDED, 40)] {
        let x = data::values(Float::BF16, m * 1024, 6);
        let [alone, results @ ..] = [1, 2, 7].map(|threads| {
            ok(mxp_set_num_threads(threads));
            call.run(&sample.weight, &x).unwrap()
        });
        results.iter().for_each(|y| assert_same(Float::F32, y, &alone, "more threads"));
    }
}

/// The default solver is the first that this CPU supports, from the named one on.
fn the_environment_limits_the_instruction_set(backend: &Alone) {
    let mut listed = solvers::listed(c"dequantize", Side::Cpu).map(text);
    let expected = listed.find(|solver| !solver.starts_with("cpu_avx512")).unwrap();
    unsafe { std::env::set_var("MIXPREC_CPU", "avx2") };
    assert_eq!(Setup::new(1, Float::BF16).check(backend, &[sample("q4_0", 32).whole()])[0], expected);
}

fn another_architectures_solver_is_refused(_: &Backend) {
    let solver = if cfg!(target_arch = "x86_64") { c"cpu_neon_dot" } else { c"cpu_avx512_vnni" }.as_ptr();
    assert_eq!(Call { solver, ..Call::EXACT }.run(&sample("q4_0", 32).weight, &[1.0; 32]), None);
    assert!(last_error().contains("this CPU lacks"));
}
