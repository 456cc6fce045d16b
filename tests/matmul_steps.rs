//! What the matmul does around its product: the norm, gathered rows, the gate, and the transposed weight.

use crate::matmul::{dense_view, operand};
use crate::reference::{self, Float, Format, Spec, Window};
use crate::support::convert::Placement;
use crate::support::matmul::{Operand, activate, matmul_args, product_of};
use crate::support::{Backend, Buffer, Grid, data, fails, made, ran, solver_name, tag, under_sanitizer};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::any::Any;
use std::ptr::null;

cases! {
    the_steps_in_every_combination,
    every_format_takes_all_the_steps,
    a_decoders_layer: gpu,
    dense_experts_with_many_tokens: gpu,
    a_transposed_weight_of_any_format,
    a_transposed_weight_in_every_tile: gpu,
    a_row_of_no_token_is_zeros_beside_nan,
    refusals,
}

const EPS: f32 = 0.25;

/// Where a gate's up values are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Up {
    OwnWeight,
    SecondHalf,
    OddRows,
}

#[derive(Clone, Debug)]
struct Case {
    m: usize,
    x: Float,
    y: Float,
    place: Placement,
    /// The type of its weight, if it has one, and its offset.
    norm: Option<(Option<Float>, f32)>,
    /// The rows of x, among which and beyond which the tokens choose.
    gathered_from: Option<usize>,
    gate: Option<Up>,
    activation: mxp_activation,
    /// Gives the gate gpt-oss's alpha and offset, and a limit that many values reach.
    clamped: bool,
    bias: bool,
    /// Without a gate.
    residual: bool,
    row_ends: Option<Vec<i32>>,
    transposed: bool,
    invariant: bool,
}

/// A number, and how far from it a solver may be.
#[derive(Clone, Copy)]
struct Within(f64, f64);

/// Without a format the weight is dense.
fn weight(
    backend: &Backend,
    spec: Option<Spec>,
    float: Float,
    shape: [usize; 3],
    seed: u64,
) -> (Operand, Box<dyn Any>) {
    let [experts, rows, cols] = shape;
    if let Some(spec) = spec {
        // A view from row `seed` on, so that two weights differ.
        let window = Window { row: seed as usize, rows, col: 0, cols };
        let (operand, memory) =
            operand(backend, Spec { experts, rows: window.row + rows, cols, ..spec }, Some(window), 0);
        return (operand, Box::new(memory));
    }
    let values: Vec<f32> =
        data::values(float, experts * rows * cols, seed).iter().map(|v| float.round(v / 16.0)).collect();
    let memory = Buffer::new(backend, &float.bytes(&values), 0);
    (dense_view(float, &values, &memory, shape, [0..rows, 0..cols]), Box::new(memory))
}

fn integers(backend: &Backend, values: &[i32]) -> Buffer {
    Buffer::new(backend, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(), 0)
}

impl Case {
    fn new(m: usize, float: Float) -> Self {
        Self {
            m,
            x: float,
            y: float,
            place: Placement::TIGHT,
            norm: None,
            gathered_from: None,
            gate: None,
            activation: 0,
            clamped: false,
            bias: false,
            residual: false,
            row_ends: None,
            transposed: false,
            invariant: false,
        }
    }

    fn x_rows(&self) -> Vec<i32> {
        let Some(count) = self.gathered_from else { return (0..self.m as i32).collect() };
        (0..self.m).map(|token| ((7 * token + 3) % (count + 2)) as i32 - 1).collect()
    }

    /// Alpha, the limit and the offset.
    fn gate_numbers(&self) -> [f32; 3] {
        let alpha = if self.activation == MXP_ACTIVATION_SILU { 1.702 } else { 0.0 };
        if self.clamped && self.gate.is_some() { [alpha, 1.5, 1.0] } else { [0.0; 3] }
    }

    /// Each token's row, as the weight meets it.
    fn tokens(&self, x: &[f32], norm_weight: &[f32]) -> Vec<Vec<f32>> {
        let k = norm_weight.len();
        let token = |index: i32| {
            let Some(row) = x.chunks(k).nth(index as usize) else { return vec![0.0; k] };
            let Some((has_weight, offset)) = self.norm else { return row.to_vec() };
            let scale = (reference::dot(row, row).sum / k as f64 + f64::from(EPS)).sqrt().recip();
            let factor = |weight: f32| has_weight.map_or(1.0, |_| f64::from(weight) + f64::from(offset));
            row.iter().zip(norm_weight).map(|(&x, &weight)| (f64::from(x) * scale * factor(weight)) as f32).collect()
        };
        self.x_rows().into_iter().map(token).collect()
    }

    /// The weight is rounded up to three times, x once more by a norm, and the sum before a gate or at the end.
    fn product(&self, token: &[f32], line: &[f32], addend: f32) -> Within {
        let dot = reference::dot(token, line);
        let value = dot.sum + f64::from(addend);
        let in_f32 = (4.0 * (token.len() as f64).sqrt() + 8.0) * Float::F32.roundoff();
        let rounded = self.x.roundoff() * (4.0 * dot.magnitudes).min(7.0 * dot.squares.sqrt());
        Within(value, self.y.ulp(value) + in_f32 * (dot.magnitudes + f64::from(addend.abs())) + rounded)
    }

    fn finish(&self, gate: Within, up: Within) -> Within {
        let [alpha, limit, offset] = self.gate_numbers().map(f64::from);
        let limit = if limit == 0.0 { f64::INFINITY } else { limit };
        let gated = |gate: f64, up: f64| {
            let gate = gate.min(limit);
            let factor =
                if alpha == 0.0 { activate(self.activation, gate) } else { gate / (1.0 + (-alpha * gate).exp()) };
            factor * (up.clamp(-limit, limit) + offset)
        };
        let value = gated(gate.0, up.0);
        let corners = [(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)];
        let reach = corners.map(|(a, b)| (gated(gate.0 + a * gate.1, up.0 + b * up.1) - value).abs());
        // The last term is for the reference's GELUs, which cancel far below zero.
        Within(value, reach.into_iter().fold(0.0, f64::max) + self.y.ulp(value) + 1e-6 * value.abs() + 1e-13)
    }

    /// Checks every solver on `y[m, n]` and a K of `k`, and gives the names of those that ran when forced.
    #[track_caller]
    fn check(&self, backend: &Backend, spec: Option<Spec>, [n, k]: [usize; 2]) -> Vec<String> {
        let (m, experts) = (self.m, self.row_ends.as_ref().map_or(1, Vec::len));
        let lines = if matches!(self.gate, Some(Up::SecondHalf | Up::OddRows)) { 2 * n } else { n };
        let shape = if self.transposed { [experts, k, lines] } else { [experts, lines, k] };
        let count = 1 + usize::from(self.gate == Some(Up::OwnWeight));
        let weights: Vec<_> = (0..count).map(|i| weight(backend, spec, self.x, shape, 3 * i as u64)).collect();
        let biases = [4, 5].map(|seed| data::values(self.y, experts * lines, seed));
        let norm_float = self.norm.and_then(|norm| norm.0).unwrap_or(self.x);
        let x_count = self.gathered_from.unwrap_or(m);
        // Tokens differ in size, so that each has its own norm.
        let mut x = data::values(self.x, x_count * k, 1);
        x.iter_mut().enumerate().for_each(|(i, x)| *x = self.x.round(*x / (1 << (i / k % 3)) as f32));
        let (norm_weight, c) = (data::values(norm_float, k, 2), data::values(self.y, m * n, 6));
        let has_c = self.residual && self.gate.is_none();

        let tokens = self.tokens(&x, &norm_weight);
        let expected = |i: usize| {
            let (token, col) = (i / n, i % n);
            let ends = self.row_ends.as_deref().unwrap_or(&[i32::MAX]);
            let Some(expert) = ends.iter().position(|&end| (token as i32) < end) else { return Within(0.0, 0.0) };
            let product = |which: usize, line: usize| {
                let matrix = &weights[which].0.values[expert * lines * k..][..lines * k];
                let (first, step) = if self.transposed { (line, lines) } else { (line * k, 1) };
                let values: Vec<f32> = matrix[first..].iter().step_by(step).take(k).copied().collect();
                let bias = if self.bias { biases[which][expert * lines + line] } else { 0.0 };
                self.product(&tokens[token], &values, bias + if has_c { c[i] } else { 0.0 })
            };
            match self.gate {
                None => self.finish(product(0, col), Within(1.0, 0.0)),
                Some(Up::OwnWeight) => self.finish(product(0, col), product(1, col)),
                Some(Up::SecondHalf) => self.finish(product(0, col), product(0, n + col)),
                Some(Up::OddRows) => self.finish(product(0, 2 * col), product(0, 2 * col + 1)),
            }
        };
        // A large output is sampled, at a prime stride.
        let stride = [1, 41, 211].into_iter().find(|stride| m * n * k / stride < 1 << 23).unwrap_or(1009);
        let expected: Vec<_> = (0..m * n).step_by(stride).map(|i| (i, expected(i))).collect();

        let grid =
            |float, shape, values| Grid::new(backend, float, shape, values, self.place.padding, self.place.shift);
        let (x, norm_weight) = (grid(self.x, [x_count, k], Some(&x)), grid(norm_float, [1, k], Some(&norm_weight)));
        let biases = [0, 1].map(|i| grid(self.y, [experts, lines], Some(&biases[i])));
        let bias = |i: usize| if self.bias && i < count { biases[i].buffer.ptr() } else { std::ptr::null_mut() };
        let [x_rows, row_ends] =
            [self.x_rows(), self.row_ends.clone().unwrap_or_default()].map(|v| integers(backend, &v));
        let [gate_alpha, gate_limit, gate_offset] = self.gate_numbers();
        let mut names = Vec::new();
        for solver in backend.solvers(c"matmul") {
            let y = grid(self.y, [m, n], has_c.then_some(&c));
            let products = [mxp_matmul_product {
                c: if has_c { y.buffer.ptr() } else { null() },
                c_row_stride: y.stride,
                bias: bias(0),
                up_bias: bias(1),
                bias_expert_stride: biases[0].stride,
                up_weight: weights.get(1).map_or(null(), |up| &up.0.weight),
                ..product_of(&weights[0].0.weight, &y)
            }];
            let args = mxp_matmul_args {
                y_dtype: tag(self.y),
                c_dtype: tag(self.y),
                bias_dtype: tag(self.y),
                activation: self.activation,
                row_ends: self.row_ends.as_ref().map_or(null(), |_| row_ends.ptr()),
                x_rows: self.gathered_from.map_or(null(), |_| x_rows.ptr()),
                x_row_count: self.gathered_from.unwrap_or(0) as i64,
                norm_weight: self.norm.and_then(|norm| norm.0).map_or(null(), |_| norm_weight.buffer.ptr()),
                norm_dtype: self.norm.map_or(0, |_| tag(norm_float)),
                norm_eps: self.norm.map_or(0.0, |_| EPS),
                norm_weight_offset: self.norm.map_or(0.0, |norm| norm.1),
                gate: self.gate.map_or(0, |up| if up == Up::OddRows { MXP_GATE_INTERLEAVED } else { MXP_GATE_GENERAL }),
                gate_alpha,
                gate_limit,
                gate_offset,
                transpose: if self.transposed { MXP_TRANSPOSE_WEIGHT } else { 0 },
                batch_invariant: self.invariant.into(),
                ..matmul_args(&x, self.x, m, &products)
            };
            let workspace_bytes = made(|bytes, _| unsafe { mxp_matmul_workspace(&args, backend.stream, bytes) });
            let workspace = Buffer::poisoned(backend, workspace_bytes, 1);
            let args = mxp_matmul_args { solver, workspace: workspace.ptr(), workspace_bytes, ..args };
            if ran(c"matmul", unsafe { mxp_matmul(&args, backend.stream) }, solver) {
                self.compare(&y.read(), &expected, &format!("{} on {spec:?}, n {n}, k {k}", solver_name(solver)));
                workspace.check_guards();
                names.push(solver_name(solver));
            }
        }
        names
    }

    #[track_caller]
    fn compare(&self, actual: &[f32], expected: &[(usize, Within)], what: &str) {
        let n = actual.len() / self.m;
        let error = |&(i, Within(value, _)): &(usize, Within)| (f64::from(actual[i]) - value).abs();
        let wrong: Vec<_> = expected.iter().filter(|element| error(element) > element.1.1).collect();
        let shown =
            wrong.iter().step_by(wrong.len() / 6 + 1).map(|(i, right)| (i / n, i % n, actual[*i], right.0 as f32));
        let shown: Vec<_> = shown.collect();
        let counts = [wrong.len(), expected.len()];
        assert!(wrong.is_empty(), "{what}: {counts:?} wrong; (token, col, actual, expected): {shown:?}; {self:?}");
        assert!(actual.iter().all(|value| value.is_finite()), "{what}: an output is not finite; {self:?}");
        let norm = expected.iter().map(|element| element.1.0.powi(2)).sum::<f64>().sqrt();
        let distance = expected.iter().map(|element| error(element).powi(2)).sum::<f64>().sqrt();
        // A gate multiplies two products.
        let limit = [4e-6, 1e-3, 8e-3][(self.x as usize).max(self.y as usize)] * self.gate.map_or(1.0, |_| 2.0);
        let is_close = expected.len() < 64 || distance <= limit * norm;
        assert!(is_close, "{what}: the relative L2 error is {:e}; {self:?}", distance / norm);
    }
}

const NF4: fn() -> Spec = || Spec { nested: true, ..Spec::new(Format::Nf4, 0, 0) };
const GATES: [Up; 3] = [Up::OwnWeight, Up::SecondHalf, Up::OddRows];

fn the_steps_in_every_combination(backend: &Backend) {
    let float = select(vec![Float::BF16, Float::BF16, Float::BF16, Float::F16, Float::F32]);
    let norm =
        prop::option::of((select(vec![Some(false), Some(false), Some(true), None]), select(vec![0.0, 1.0, 0.5])));
    let steps = (norm, prop::option::of(0..9usize), prop::option::of(select(GATES.to_vec())), 0..5);
    let shape = (select(vec![1, 2, 5, 8, 13, 16, 35]), 1..70usize, select(vec![32, 64, 320, 1088]), 0..4usize);
    let place = select(vec![Placement::TIGHT, Placement::TIGHT, Placement::ALL[1], Placement::ALL[2]]);
    let inputs = (float, steps, shape, place, any::<[bool; 5]>(), 0..10);
    data::property(200, inputs, |(x, steps, (m, n, k, format), place, flags, rarity)| {
        let (norm, gathered_from, gate, activation) = steps;
        let [clamped, bias, residual, has_experts, wide_y] = flags;
        let case = Case {
            y: if wide_y { Float::F32 } else { x },
            place,
            norm: norm.map(|(wide, offset)| (wide.map(|wide| if wide { Float::F32 } else { x }), offset)),
            gathered_from,
            gate,
            activation,
            clamped,
            bias,
            residual,
            row_ends: has_experts.then(|| vec![m as i32 / 3, m as i32 / 3, m as i32 - m as i32 / 5]),
            invariant: rarity == 0,
            ..Case::new(m, x)
        };
        let specs = [None, Some(NF4()), Some(NF4()), Some(Spec::new(Format::Mxfp4, 0, 0))];
        case.check(backend, specs[format], [n, k]);
    });
}

fn gated(m: usize, float: Float, up: Up) -> Case {
    Case { gate: Some(up), activation: MXP_ACTIVATION_SILU, ..Case::new(m, float) }
}

fn every_format_takes_all_the_steps(backend: &Backend) {
    for (i, spec) in Spec::every_kind(1, 64).into_iter().enumerate() {
        for (j, m) in [3, 12, 1].into_iter().enumerate() {
            let norm = Some((Some(Float::BF16), 0.0));
            let case = Case { norm, gathered_from: Some(5), ..gated(m, Float::BF16, GATES[(i + j) % 3]) };
            case.check(backend, Some(spec), [40, 576]);
        }
    }
}

/// Only here does a warp have several tiles of rows and passes over K, and a cluster split K.
fn a_decoders_layer(backend: &Backend) {
    let scale = if under_sanitizer() { 4 } else { 1 };
    for (m, spec) in [(1, Some(NF4())), (16, Some(NF4())), (7, None)] {
        let norm = Some((Some(Float::BF16), 1.0));
        Case { norm, ..Case::new(m, Float::BF16) }.check(backend, spec, [2500 / scale, 4352]);
        Case { norm, ..gated(m, Float::BF16, Up::OwnWeight) }.check(backend, spec, [4400 / scale, 2304]);
        gated(m, Float::BF16, GATES[m % 3]).check(backend, spec, [200, 8448]);
        Case { residual: true, ..Case::new(m, Float::BF16) }.check(backend, spec, [600, 8448]);
    }
    // Most warps get one more k-tile after the full passes, and the rest none.
    for m in [7, 16] {
        Case { norm: Some((Some(Float::BF16), 0.0)), ..Case::new(m, Float::BF16) }.check(
            backend,
            Some(NF4()),
            [2500 / scale, 7168],
        );
        Case::new(m, Float::BF16).check(backend, Some(NF4()), [2500 / scale, 14080]);
    }
}

/// Hopper's GEMM gates these, and gathers their rows.
fn dense_experts_with_many_tokens(backend: &Backend) {
    let n = if under_sanitizer() { 1928 } else { 2056 };
    for (i, up) in GATES.into_iter().enumerate() {
        let plain = Case { clamped: i == 1, ..gated(900, [Float::BF16, Float::F16][i % 2], up) };
        let row_ends = Some(vec![130, 130, 200, 460, 800]);
        Case { row_ends: row_ends.clone(), gathered_from: Some(90), ..plain.clone() }.check(backend, None, [n, 328]);
        let other = Case { activation: MXP_ACTIVATION_GELU_TANH, row_ends: row_ends.filter(|_| i == 0), ..plain };
        Case { gathered_from: (i == 1).then_some(50), ..other }.check(backend, None, [n, 72]);
    }
}

fn transposed(m: usize, float: Float) -> Case {
    Case { transposed: true, ..Case::new(m, float) }
}

fn a_transposed_weight_of_any_format(backend: &Backend) {
    for (i, spec) in Spec::every_kind(1, 64).into_iter().map(Some).chain([None]).enumerate() {
        for (j, float) in Float::ALL.into_iter().enumerate() {
            let m = [1, 19][(i + j) % 2];
            Case { place: Placement::ALL[(i + j) % 3], ..transposed(m, float) }.check(backend, spec, [576, 41]);
        }
        let row_ends = Some(vec![2, 2, 9]);
        Case { residual: true, row_ends, ..transposed(11, Float::BF16) }.check(backend, spec, [320, 72]);
    }
}

fn a_transposed_weight_in_every_tile(backend: &Backend) {
    let has_wgmma = Case::new(20, Float::BF16).check(backend, Some(NF4()), [64, 64]).contains(&"wgmma".into());
    let shapes =
        [(1, 64, 8), (16, 1088, 4104), (60, 4160, 648), (120, 8256, 264), (250, 16960, 136), (900, 4096, 1152)];
    for (i, (m, n, k)) in shapes.into_iter().enumerate() {
        let spec = Spec { nested: i % 2 == 0, blocksize: 64 << (i % 3), ..NF4() };
        let other = Spec::new([Format::Fp8, Format::Nvfp4, Format::Fp8, Format::Mxfp4][i % 4], 0, 0);
        for spec in [spec, other] {
            let solvers = Case { residual: i == 2, ..transposed(m, Float::BF16) }.check(backend, Some(spec), [n, k]);
            assert_eq!(solvers.contains(&"wgmma".into()), has_wgmma);
        }
    }
}

/// A kernel may read any row in place of one that x lacks.
fn a_row_of_no_token_is_zeros_beside_nan(backend: &Backend) {
    let (float, [n, k]) = (Float::BF16, [16, 256]);
    let (operand, _memory) = weight(backend, Some(NF4()), float, [1, n, k], 0);
    let (x, rows) = (Grid::new(backend, float, [1, k], None, 0, 0), integers(backend, &[-1, 1, i32::MAX, i32::MIN]));
    let (norm_weight, workspace) =
        (Buffer::new(backend, &float.bytes(&[1.0; 256]), 0), Buffer::poisoned(backend, 8192, 0));
    for solver in backend.solvers(c"matmul") {
        let y = Grid::new(backend, float, [4, n], None, 0, 0);
        let products = [product_of(&operand.weight, &y)];
        let args = mxp_matmul_args {
            x_rows: rows.ptr(),
            x_row_count: 1,
            norm_weight: norm_weight.ptr(),
            norm_dtype: tag(float),
            workspace: workspace.ptr(),
            workspace_bytes: 8192,
            solver,
            ..matmul_args(&x, float, 4, &products)
        };
        if ran(c"matmul", unsafe { mxp_matmul(&args, backend.stream) }, solver) {
            assert_eq!(y.read(), [0.0; 64], "{}", solver_name(solver));
        }
    }
}

fn refusals(backend: &Backend) {
    let float = Float::BF16;
    let [even, odd] = [64, 63].map(|rows| weight(backend, Some(NF4()), float, [1, rows, 64], 0));
    let [x, y] = [(); 2].map(|()| Grid::new(backend, float, [2, 64], None, 0, 0));
    let plain = product_of(&even.0.weight, &y);
    let refused = |product, change: &dyn Fn(&mut mxp_matmul_args), status, words: &[&str]| {
        let products = [product, plain];
        let mut args = matmul_args(&x, float, 2, &products[..1]);
        change(&mut args);
        fails(unsafe { mxp_matmul(&args, backend.stream) }, status, words);
        assert!(y.buffer.is_untouched());
    };
    let invalid = |product, change: &dyn Fn(&mut mxp_matmul_args), words: &[&str]| {
        refused(product, change, MXP_INVALID_ARGUMENT, words)
    };
    let gate = |args: &mut mxp_matmul_args| args.gate = MXP_GATE_SILU;
    let two = mxp_matmul_product { up_weight: &even.0.weight, ..plain };
    invalid(two, &|_| (), &["up_weight", "gate"]);
    invalid(two, &|args| args.gate = MXP_GATE_GPT_OSS, &["up_weight", "interleaved"]);
    invalid(mxp_matmul_product { up_weight: &odd.0.weight, ..plain }, &gate, &["up_weight.rows is 63"]);
    invalid(mxp_matmul_product { weight: &odd.0.weight, ..plain }, &gate, &["weight.rows is 63", "even"]);
    invalid(mxp_matmul_product { up_bias: x.buffer.ptr(), ..plain }, &gate, &["up_bias"]);
    invalid(mxp_matmul_product { c: x.buffer.ptr(), ..plain }, &gate, &["c is not NULL"]);
    invalid(plain, &|args| (args.gate, args.product_count) = (MXP_GATE_SILU, 2), &["product_count is 2"]);
    invalid(plain, &|args| (args.gate, args.transpose) = (MXP_GATE_SILU, 1), &["transpose"]);
    invalid(plain, &|args| args.gate = 99, &["gate is 99"]);
    invalid(plain, &|args| args.gate_limit = 7.0, &["gate is 0"]);
    invalid(plain, &|args| args.transpose = 2, &["transpose is 2"]);
    invalid(plain, &|args| args.norm_eps = 1.0, &["norm_dtype is 0"]);
    invalid(plain, &|args| (args.norm_dtype, args.norm_eps) = (tag(float), -1.0), &["norm_eps is -1"]);
    invalid(plain, &|args| args.x_row_count = 2, &["x_rows", "NULL"]);
    invalid(plain, &|args| args.x_row_count = -1, &["x_row_count is -1"]);
    refused(plain, &|args| args.norm_dtype = MXP_DTYPE_F16, MXP_UNSUPPORTED, &["norm_dtype"]);
    invalid(plain, &gate, &["workspace", "gate"]);
    invalid(plain, &|args| args.norm_dtype = tag(float), &["workspace", "norm"]);
    invalid(plain, &|args| args.transpose = MXP_TRANSPOSE_WEIGHT, &["workspace", "transpose"]);
}
