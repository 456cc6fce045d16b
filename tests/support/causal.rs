//! The causal dot product and its gradients through their general forms, with each solver in turn, against f64.

use super::convert::Placement;
use super::tensor::Tensor;
use super::{Backend, Buffer, made, ran, tag, text};
use crate::reference::Float;
use crate::reference::causal::{Head, Rows};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    HeadsFirst,
    TokensFirst,
    Packed,
}

#[derive(Clone, Debug)]
pub struct Causal {
    pub float: Float,
    /// Each sequence's. Only packed ones may differ.
    pub lengths: Vec<usize>,
    pub heads: usize,
    /// Of the keys and of the values.
    pub dims: [usize; 2],
    pub layout: Layout,
    pub place: Placement,
    pub normalized: bool,
    /// Whether there is a first state, and a gradient of the last.
    pub carries: bool,
    pub key_lengths: Option<Vec<i32>>,
    /// Data from U[0, 1), or else bell-shaped.
    pub uniform: bool,
    pub workspace: bool,
    /// Whether the last state, and the gradient of the first, are asked for.
    pub keeps_state: bool,
    /// Whether the output and its gradient are f32, and whether the other gradients are.
    pub in_f32: [bool; 2],
}

/// Each head of each sequence, with the gradients of its output and last state.
pub type Inputs = Vec<(Head, Rows, Rows)>;
/// Outputs by their fields' names.
pub type Outputs = BTreeMap<&'static str, Vec<f64>>;

pub struct Call {
    pub forward: mxp_causal_dot_product_args,
    pub backward: mxp_causal_dot_product_backward_args,
    pub outputs: BTreeMap<&'static str, Tensor>,
    pub starts: Buffer,
    kept: (Vec<Tensor>, Vec<Buffer>),
}

impl Call {
    pub fn run(&self, backward: bool, stream: mxp_stream) -> mxp_status {
        let args = mxp_causal_dot_product_backward_args { forward: &self.forward, ..self.backward };
        unsafe {
            if backward {
                mxp_causal_dot_product_backward(&args, stream)
            } else {
                mxp_causal_dot_product(&self.forward, stream)
            }
        }
    }

    /// Runs it, unless its forced solver refuses.
    #[track_caller]
    pub fn ran(&self, backward: bool, stream: mxp_stream) -> bool {
        let operation = if backward { c"causal_dot_product_backward" } else { c"causal_dot_product" };
        ran(operation, self.run(backward, stream), self.forward.solver)
    }

    pub fn solver(&self, backward: bool, stream: mxp_stream) -> String {
        let args = mxp_causal_dot_product_backward_args { forward: &self.forward, ..self.backward };
        text(made(|name, _| unsafe {
            if backward {
                mxp_causal_dot_product_backward_solver(&args, stream, name)
            } else {
                mxp_causal_dot_product_solver(&self.forward, stream, name)
            }
        }))
    }

    pub fn read(&self, backward: bool) -> Outputs {
        self.kept.1.iter().for_each(Buffer::check_guards);
        let wanted = self.outputs.iter().filter(|(name, _)| name.starts_with("grad") == backward);
        wanted.map(|(name, tensor)| (*name, tensor.read())).collect()
    }
}

/// To the type's bits, even beyond its range.
fn round_in_range(float: Float, value: f64) -> f64 {
    let rounded = float.wide_round(value);
    if rounded.is_infinite() && value.is_finite() { 1024.0 * round_in_range(float, value / 1024.0) } else { rounded }
}

impl Causal {
    pub fn new(float: Float, heads: usize, length: usize, dims: [usize; 2]) -> Self {
        Self {
            float,
            lengths: vec![length],
            heads,
            dims,
            layout: Layout::HeadsFirst,
            place: Placement::TIGHT,
            normalized: false,
            carries: false,
            key_lengths: None,
            uniform: false,
            workspace: true,
            keeps_state: true,
            in_f32: [false; 2],
        }
    }

    fn real(&self) -> Float {
        if self.float == Float::F64 { Float::F64 } else { Float::F32 }
    }

    /// The types of the output and its gradient, and of the other gradients.
    fn result_floats(&self) -> [Float; 2] {
        self.in_f32.map(|in_f32| if in_f32 { self.real() } else { self.float })
    }

    pub fn inputs(&self) -> Inputs {
        let (mut rng, [e, m]) = (SmallRng::seed_from_u64(7), self.dims);
        let mut rows = |float: Float, count: usize, width: usize| -> Rows {
            let mut value = |_| {
                float.wide_round(if self.uniform {
                    rng.random()
                } else {
                    (0..3).map(|_| rng.random_range(-1.0..1.0)).sum()
                })
            };
            (0..count).map(|_| (0..width).map(&mut value).collect()).collect()
        };
        let head = |i: usize| {
            let (length, cols) = (self.lengths[i / self.heads], m + usize::from(self.normalized));
            let keys =
                self.key_lengths.as_ref().map_or(length, |keys| (keys[i / self.heads].max(0) as usize).min(length));
            let [mut state, grad_state] =
                [(); 2].map(|()| if self.carries { rows(self.real(), e, cols) } else { vec![vec![0.0; cols]; e] });
            state.iter_mut().filter(|_| self.normalized).for_each(|row| row[m] = row[m].abs());
            let [q, mut k, mut v] = [e, e, m].map(|width| rows(self.float, length, width));
            let grad = rows(self.result_floats()[0], length, m);
            k[keys..].iter_mut().chain(&mut v[keys..]).for_each(|row| row.fill(f64::NAN));
            (Head { q, k, v, state, keys, eps: self.normalized.then_some(1e-6) }, grad, grad_state)
        };
        (0..self.lengths.len() * self.heads).map(head).collect()
    }

    pub fn prepare(&self, backend: &Backend, inputs: &Inputs, solver: *const c_char) -> Call {
        let ([e, m], heads, packed) = (self.dims, self.heads, self.layout == Layout::Packed);
        let starts: Vec<i32> =
            (0..=self.lengths.len()).map(|s| self.lengths[..s].iter().sum::<usize>() as i32).collect();
        let longest = self.lengths.iter().copied().max().unwrap_or(0);
        let strides = |width: usize| {
            let pitch = width + self.place.padding;
            let [head, token] =
                if self.layout == Layout::HeadsFirst { [longest * pitch, pitch] } else { [pitch, heads * pitch] };
            [heads * longest * pitch, head, token]
        };
        let [out_float, grad_float] = self.result_floats();
        let series = |of: fn(&(Head, Rows, Rows)) -> &Rows, float, width, filled| {
            let ([batch, head, token], starts) = (strides(width), &starts);
            let rows = inputs.iter().enumerate().flat_map(|(i, input)| {
                let first =
                    i % heads * head + if packed { starts[i / heads] as usize * token } else { i / heads * batch };
                of(input).iter().enumerate().map(move |(l, row)| (first + l * token, row))
            });
            Tensor::new(backend, float, rows, filled, self.place.shift)
        };
        let state = |of: fn(&(Head, Rows, Rows)) -> &Rows, filled| {
            [0..m, m..m + usize::from(self.normalized)].map(|cols| {
                let values = inputs.iter().flat_map(of).flat_map(|row| row[cols.clone()].to_vec()).collect();
                Tensor::new(backend, self.real(), [(0, &values)].into_iter(), filled, self.place.shift)
            })
        };
        let (q, k, v, g) = (
            series(|i| &i.0.q, self.float, e, true),
            series(|i| &i.0.k, self.float, e, true),
            series(|i| &i.0.v, self.float, m, true),
            series(|i| &i.1, out_float, m, true),
        );
        let ([state_in, sums_in], [grad_state_out, grad_sums_out]) =
            (state(|i| &i.0.state, true), state(|i| &i.2, true));
        let mut outputs = BTreeMap::from([
            ("out", series(|i| &i.1, out_float, m, false)),
            ("grad_v", series(|i| &i.1, grad_float, m, false)),
        ]);
        outputs.extend(["grad_q", "grad_k"].map(|name| (name, series(|i| &i.0.q, grad_float, e, false))));
        for names in
            [["state_out", "sums_out"], ["grad_state_in", "grad_sums_in"]].into_iter().filter(|_| self.keeps_state)
        {
            outputs.extend(names.into_iter().zip(state(|i| &i.2, false)).take(1 + usize::from(self.normalized)));
        }
        let output = |name| outputs.get(name).map_or(null_mut::<c_void>(), Tensor::ptr);
        let given = |tensor: &Tensor, sums: bool| {
            if self.carries && (self.normalized || !sums) { tensor.ptr() } else { null::<c_void>() }
        };
        let [key_strides, value_strides] = [e, m].map(|width| strides(width).map(|stride| stride as i64));
        let (starts, key_lengths) =
            (Buffer::of(backend, &starts), Buffer::of(backend, self.key_lengths.as_deref().unwrap_or(&[])));
        let mut forward = mxp_causal_dot_product_args {
            dtype: tag(self.float),
            normalized: self.normalized.into(),
            batch: self.lengths.len() as i64,
            heads: heads as i64,
            length: if packed { self.lengths.iter().sum() } else { longest } as i64,
            key_dim: e as i64,
            value_dim: m as i64,
            q: q.ptr(),
            q_strides: key_strides,
            k: k.ptr(),
            k_strides: key_strides,
            v: v.ptr(),
            v_strides: value_strides,
            out: output("out"),
            out_strides: value_strides,
            state_in: given(&state_in, false),
            state_out: output("state_out"),
            sums_in: given(&sums_in, true),
            sums_out: output("sums_out"),
            cu_seqlens: if packed { starts.ptr() } else { null() },
            max_length: if heads % 2 == 0 { longest as i64 } else { 0 },
            key_lengths: self.key_lengths.as_ref().map_or(null(), |_| key_lengths.ptr()),
            solver,
            out_dtype: if self.in_f32[0] { tag(out_float) } else { 0 },
            ..made(|args, size| unsafe { mxp_causal_dot_product_args_init(args, size) })
        };
        let backward = mxp_causal_dot_product_backward_args {
            forward: &forward,
            grad_out: g.ptr(),
            grad_out_strides: value_strides,
            grad_state_out: given(&grad_state_out, false),
            grad_sums_out: given(&grad_sums_out, true),
            grad_q: output("grad_q"),
            grad_q_strides: key_strides,
            grad_k: output("grad_k"),
            grad_k_strides: key_strides,
            grad_v: output("grad_v"),
            grad_v_strides: value_strides,
            grad_state_in: output("grad_state_in"),
            grad_sums_in: output("grad_sums_in"),
            grad_dtype: if self.in_f32[1] { tag(grad_float) } else { 0 },
            ..made(|args, size| unsafe { mxp_causal_dot_product_backward_args_init(args, size) })
        };
        let least =
            if self.normalized { 2 * self.real().size() * heads * self.lengths.iter().sum::<usize>() + 128 } else { 0 };
        let wanted =
            made(|bytes, _| unsafe { mxp_causal_dot_product_backward_workspace(&backward, backend.stream, bytes) });
        forward.workspace_bytes = if self.workspace { wanted } else { least };
        let workspace = Buffer::poisoned(backend, forward.workspace_bytes, self.place.shift);
        forward.workspace = workspace.ptr();
        let kept = (vec![q, k, v, g, state_in, sums_in, grad_state_out, grad_sums_out], vec![workspace, key_lengths]);
        Call { forward, backward, outputs, starts, kept }
    }

    pub fn expected(&self, inputs: &Inputs) -> Outputs {
        let mut expected = Outputs::new();
        for (head, grad_out, grad_state) in inputs {
            let ((out, state), grads) = (head.forward(), head.backward(grad_out, grad_state));
            for (name, rows) in [("out", out), ("grad_q", grads.q), ("grad_k", grads.k), ("grad_v", grads.v)] {
                expected.entry(name).or_default().extend(rows.concat());
            }
            for (names, rows) in [(["state_out", "sums_out"], state), (["grad_state_in", "grad_sums_in"], grads.state)]
            {
                for (matrix, sums) in rows.iter().map(|row| row.split_at(self.dims[1])) {
                    names
                        .into_iter()
                        .zip([matrix, sums])
                        .for_each(|(name, values)| expected.entry(name).or_default().extend(values));
                }
            }
        }
        expected
    }

    /// With 16-bit inputs, an output's L2 error is within 3 times that of rounding the exact result to as many bits.
    /// The others are held to the accumulator's type.
    #[track_caller]
    pub fn compare(&self, solver: &str, actual: &Outputs, expected: &Outputs) {
        let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>().sqrt();
        for (name, actual) in actual {
            let expected = expected.get(name).map_or(&[][..], |values| values);
            let float = if name.contains("state") || name.contains("sums") { self.real() } else { self.float };
            let errors = || actual.iter().zip(expected).map(|(a, b)| (a - b).abs());
            // The normalized form's gradients of q and k are differences of terms of about value_dim / key_dim. Their size counts
            // where the output is as precise as the accumulator, and where the terms cancel entirely: with one key, or keys of one value.
            let keys = |s: usize| {
                self.key_lengths.as_ref().map_or(self.lengths[s], |keys| self.lengths[s].min(keys[s] as usize))
            };
            let cancels = float == self.real() || self.dims[0] == 1 || (0..self.lengths.len()).all(|s| keys(s) <= 1);
            let term = if self.normalized && cancels && matches!(*name, "grad_q" | "grad_k") {
                self.dims[1] as f64 / self.dims[0].max(1) as f64
            } else {
                0.0
            };
            let floor = term * (expected.len() as f64).sqrt();
            let size = norm(&mut expected.iter().copied());
            // The chunked solver rounds elu + 1 to bf16 on its way into the state.
            let summing = if solver == "chunked" && self.normalized && float == Float::F32 {
                2.0 * self.float.roundoff()
            } else {
                (4.0 * (self.lengths.iter().sum::<usize>() as f64).sqrt()).max(64.0) * self.real().roundoff()
            };
            let rounding = norm(&mut expected.iter().map(|&x| round_in_range(float, x) - x));
            // A handful of values may all happen to round well, or to cancel.
            let rounding = if expected.len() < 256 { 2.0 * float.roundoff() * size } else { rounding };
            let (error, limit) = (norm(&mut errors()), (3.0 * rounding).max(summing * size.max(floor)));
            let largest = expected.iter().fold(term, |most, x| most.max(x.abs()));
            let most = (4.0 * float.roundoff()).max(2.0 * summing) * largest;
            let wrong: Vec<_> = errors()
                .enumerate()
                .filter(|(_, error)| error.is_nan() || *error > most)
                .map(|(i, _)| (i, actual[i], expected[i]))
                .collect();
            assert!(
                actual.len() == expected.len() && wrong.is_empty() && error <= limit,
                "{solver} {name}: L2 error {error:e} against {limit:e}; {} of {} stray; (index, actual, expected): {:?}; {self:?}",
                wrong.len(),
                actual.len(),
                wrong.iter().step_by(wrong.len() / 4 + 1).collect::<Vec<_>>()
            );
        }
    }

    /// Each solver's name and outputs, forward and then backward.
    #[track_caller]
    pub fn results(&self, backend: &Backend, inputs: &Inputs) -> Vec<(String, Outputs)> {
        let mut results = Vec::new();
        for solver in backend.solvers(c"causal_dot_product").into_iter().skip(1) {
            let call = self.prepare(backend, inputs, solver);
            for backward in [false, true].into_iter().filter(|&backward| call.ran(backward, backend.stream)) {
                results.push((text(solver), call.read(backward)));
            }
        }
        assert!(results.len() >= 2);
        results
    }

    /// Checks every solver that applies, and returns their results.
    #[track_caller]
    pub fn check_on(&self, backend: &Backend, inputs: &Inputs) -> Vec<(String, Outputs)> {
        let (results, expected) = (self.results(backend, inputs), self.expected(inputs));
        results.iter().for_each(|(solver, actual)| self.compare(solver, actual, &expected));
        results
    }

    #[track_caller]
    pub fn check(&self, backend: &Backend) {
        self.check_on(backend, &self.inputs());
    }
}
