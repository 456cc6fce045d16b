//! The backward pass of an attention problem: its call, what it should give, and the rule of accuracy.

use super::attention::{Call, DROPOUT_KEY, Inputs, Layout, Placing, Setup};
use super::tensor::Tensor;
use super::{Backend, Buffer, made, ran, solver_name};
use crate::reference::Float;
use crate::reference::attention::{Mask, Type, random_word};
use crate::reference::attention_backward::{Arithmetic, Head, Link};
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::ptr::null_mut;

const NAMES: [&str; 3] = ["grad_q", "grad_k", "grad_v"];

/// Heads, by `[sequence, head, token]`.
type Rows = BTreeMap<[usize; 3], Vec<f64>>;

#[derive(Default)]
struct Results {
    out: Rows,
    log_sum_exp: Rows,
    /// Of q, k and v.
    gradients: [Rows; 3],
}

impl Results {
    fn of(setup: &Setup, Inputs([q, k, v]): &Inputs, grad_out: &Rows, arithmetic: Arithmetic) -> Self {
        let (mut results, [heads, kv_heads], dim) = (Self::default(), setup.heads, setup.dim);
        let stored = |values: &[f64]| values.iter().map(|&value| arithmetic.store(value)).collect();
        for (sequence, kv_head) in (0..setup.lengths.len()).flat_map(|it| (0..kv_heads).map(move |head| (it, head))) {
            let (k, v) = (&k[sequence][kv_head], &v[sequence][kv_head]);
            let scale = setup.scale.map_or((dim as f64).sqrt().recip(), f64::from);
            let (grad_k, grad_v) = (vec![0.0; k.len()], vec![0.0; v.len()]);
            let mut keys = Head { arithmetic, scale, softcap: setup.softcap.into(), k, v, grad_k, grad_v };
            for head in kv_head * heads / kv_heads..(kv_head + 1) * heads / kv_heads {
                for (query, q) in q[sequence][head].chunks(dim).enumerate() {
                    let place = [sequence, head, query];
                    let row = keys.attend(q, &grad_out[&place], &links(setup, place), setup.sink(head).into());
                    results.out.insert(place, row.out);
                    results.log_sum_exp.insert(place, vec![row.log_sum_exp]);
                    results.gradients[0].insert(place, stored(&row.grad_q));
                }
            }
            for (tensor, sums) in [(1, keys.grad_k), (2, keys.grad_v)] {
                for (key, sums) in sums.chunks(setup.dim_of(tensor)).enumerate() {
                    results.gradients[tensor].insert([sequence, kv_head, key], stored(sums));
                }
            }
        }
        results
    }
}

fn links(setup: &Setup, [sequence, head, query]: [usize; 3]) -> Vec<Link> {
    let Setup { causal, window, chunk, .. } = *setup;
    let mask = Mask { lengths: setup.lengths[sequence], causal, window, chunk, tree: None };
    let (longest, dropout) = (setup.longest(), f64::from(setup.dropout));
    let first_word = ((sequence * setup.heads[0] + head) * longest[0] + query) * longest[1].next_multiple_of(4);
    let link = |key: usize| {
        let ahead = mask.distance(query, key)?;
        let ahead = if setup.symmetric { -ahead.abs() } else { ahead };
        let added = f64::from(setup.slope(sequence, head)) * ahead as f64 + setup.bias_at([sequence, head, query, key]);
        let word = || random_word(DROPOUT_KEY[0], DROPOUT_KEY[1], (first_word + key) as u64);
        let is_dropped = dropout > 0.0 && word() < (dropout * 4_294_967_296.0) as u32;
        added.is_finite().then_some(Link { key, added, kept: if is_dropped { 0.0 } else { (1.0 - dropout).recip() } })
    };
    (0..mask.lengths[1]).filter_map(link).collect()
}

fn float(dtype: Type) -> Float {
    [Float::F32, Float::F16, Float::BF16][dtype as usize]
}

/// The largest magnitude and the rms. NaN counts as infinite.
fn sizes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let values: Vec<_> = values.map(|value| if value.is_nan() { f64::INFINITY } else { value.abs() }).collect();
    let squares: f64 = values.iter().map(|value| value * value).sum();
    [values.iter().copied().fold(0.0, f64::max), (squares / values.len().max(1) as f64).sqrt()]
}

/// A gradient that is written, with every token that it has room for, used or not.
struct Gradient {
    tensor: Tensor,
    strides: [i64; 3],
    /// Each row's place in its sequence, if it has one.
    places: Vec<Option<[usize; 3]>>,
}

impl Gradient {
    fn new(backend: &Backend, setup: &Setup, tensor: usize) -> Self {
        let (side, placing) = (tensor.min(1), roomier(setup, tensor));
        let mut rows = BTreeMap::new();
        for (sequence, lengths) in setup.lengths.iter().enumerate() {
            for (head, token) in (0..setup.heads[side]).flat_map(|head| (0..placing.length).map(move |it| (head, it))) {
                let at = [sequence, head, token].iter().zip(placing.strides).map(|(at, stride)| at * stride).sum();
                let token = token.checked_sub(placing.starts[sequence]).filter(|&token| token < lengths[side]);
                let place: &mut Option<_> = rows.entry(at).or_default();
                *place = place.or(token.map(|token| [sequence, head, token]));
            }
        }
        let row = vec![0.0; setup.dim_of(tensor)];
        Self {
            tensor: Tensor::new(backend, float(setup.dtype), rows.keys().map(|&at| (at, &row)), false, setup.shift),
            strides: placing.strides.map(|stride| stride as i64),
            places: rows.into_values().collect(),
        }
    }
}

/// Where a gradient lies: with other strides than its tensor's.
fn roomier(setup: &Setup, tensor: usize) -> Placing {
    Placing::of(&Setup { heads: setup.heads.map(|heads| heads + 1), ..setup.clone() }, tensor)
}

pub struct Backward<'a> {
    backend: &'a Backend,
    setup: &'a Setup,
    /// Boxed, since `args` points into it.
    pub forward: Box<Call<'a>>,
    pub args: mxp_attention_backward_args,
    grad_out: Rows,
    exact: Results,
    plain: Results,
    /// `grad_out`, `out` and the log-sum-exp.
    _inputs: [Tensor; 3],
    gradients: [Gradient; 3],
    grad_sinks: Buffer,
    workspace: Buffer,
}

impl<'a> Backward<'a> {
    /// The forward pass's results are the reference's, rounded.
    pub fn new(backend: &'a Backend, setup: &'a Setup, inputs: &Inputs) -> Self {
        let (mut rng, mut grad_out) = (SmallRng::seed_from_u64(1), Rows::new());
        for (sequence, &[queries, _]) in setup.lengths.iter().enumerate() {
            for place in (0..setup.heads[0]).flat_map(|head| (0..queries).map(move |query| [sequence, head, query])) {
                let row = (0..setup.value_dim).map(|_| setup.dtype.round(rng.random_range(-2.0..2.0)));
                grad_out.insert(place, row.collect());
            }
        }
        let [exact, plain] = [None, Some(setup.dtype)].map(|it| Results::of(setup, inputs, &grad_out, Arithmetic(it)));
        let put = |float, placing: &Placing, rows: &Rows| {
            Tensor::new(backend, float, rows.iter().map(|(&place, row)| (placing.at(place), row)), true, setup.shift)
        };
        let (outputs, wider, mut statistics) = (Placing::of(setup, 3), roomier(setup, 3), Placing::of(setup, 3));
        let is_packed = matches!(setup.layout, Layout::Packed { .. });
        statistics.strides = [if is_packed { 0 } else { setup.heads[0] * outputs.length }, outputs.length, 1];
        // The tokens that follow the last sequence are NaN.
        let padded = |rows: &Rows, width| {
            let last = setup.lengths.len() - 1;
            let place = outputs.length.checked_sub(1 + outputs.starts[last]).map(|end| [last, setup.heads[0] - 1, end]);
            place.map(|place| (place, vec![f64::NAN; width])).into_iter().chain(rows.clone()).collect()
        };
        let given = [
            put(float(setup.dtype), &wider, &padded(&grad_out, setup.value_dim)),
            put(float(setup.dtype), &outputs, &padded(&exact.out, setup.value_dim)),
            put(Float::F32, &statistics, &padded(&exact.log_sum_exp, 1)),
        ];
        let mut forward = Box::new(Call::new(backend, setup, inputs));
        (forward.args.out, forward.args.log_sum_exp) = (given[1].ptr(), given[2].ptr());
        let gradients = [0, 1, 2].map(|tensor| Gradient::new(backend, setup, tensor));
        let grad_sinks = Buffer::poisoned(backend, 4 * setup.heads[0], 0);
        let mut args = mxp_attention_backward_args {
            forward: &raw const forward.args,
            grad_out: given[0].ptr(),
            grad_out_strides: wider.strides.map(|stride| stride as i64),
            grad_sinks: setup.sinks.map_or(null_mut(), |_| grad_sinks.ptr()),
            ..made(|args, size| unsafe { mxp_attention_backward_args_init(args, size) })
        };
        [args.grad_q, args.grad_k, args.grad_v] = gradients.each_ref().map(|gradient| gradient.tensor.ptr());
        [args.grad_q_strides, args.grad_k_strides, args.grad_v_strides] = gradients.each_ref().map(|it| it.strides);
        args.workspace_bytes =
            made(|bytes, _| unsafe { mxp_attention_backward_workspace(&args, backend.stream, bytes) });
        let workspace = Buffer::poisoned(backend, args.workspace_bytes, 1);
        args.workspace = workspace.ptr();
        Self { backend, setup, forward, args, grad_out, exact, plain, _inputs: given, gradients, grad_sinks, workspace }
    }

    /// The gradients of q, k, v and the sinks.
    pub fn outputs(&self) -> [&Buffer; 4] {
        let [q, k, v] = self.gradients.each_ref().map(|gradient| &gradient.tensor.buffer);
        [q, k, v, &self.grad_sinks]
    }

    pub fn poison_outputs(&self) {
        self.outputs().iter().for_each(|output| output.write(0, &vec![super::POISON; output.read().len()]));
    }

    /// Fills the outputs with NaN first.
    pub fn run(&self) -> mxp_status {
        self.poison_outputs();
        unsafe { mxp_attention_backward(&self.args, self.backend.stream) }
    }

    /// Calls `judge` after each solver that applies has run.
    pub fn for_each_solver(&mut self, mut judge: impl FnMut(&mut Self, *const c_char)) {
        // The CPU's default is its first solver.
        for solver in self.backend.solvers(c"attention_backward").into_iter().skip(usize::from(!self.backend.is_gpu()))
        {
            self.args.solver = solver;
            if ran(c"attention_backward", self.run(), solver) {
                judge(self, solver);
            }
        }
    }

    /// The worst error and the rms error may be twice the plain implementation's. What that gives as a row of zeros,
    /// because it sees nothing or is in no sequence, must be exact.
    fn check_gradient(&self, tensor: usize, what: &str) {
        let (gradient, name, dtype) = (&self.gradients[tensor], NAMES[tensor], self.setup.dtype);
        let (exact, plain) = (&self.exact.gradients[tensor], &self.plain.gradients[tensor]);
        let values = gradient.tensor.read();
        let mut actual = Rows::new();
        for (place, row) in gradient.places.iter().zip(values.chunks(self.setup.dim_of(tensor))) {
            let is_idle = place.is_none_or(|place| match tensor {
                0 => links(self.setup, place).is_empty(),
                _ => self.exact.gradients[2][&place].iter().chain(&exact[&place]).all(|&value| value == 0.0),
            });
            assert!(!is_idle || row.iter().all(|&value| value == 0.0), "{name} at {place:?} is {row:?}; {what}");
            actual.extend(place.map(|place| (place, row.to_vec())));
        }
        let errors = |rows: &Rows| {
            sizes(
                rows.iter().flat_map(|(place, row)| row.iter().zip(&exact[place]).map(|(value, exact)| value - exact)),
            )
        };
        let [ours, rival] = [&actual, plain].map(errors);
        // A rival that happens to beat the output's own rounding, as one can on a few values, sets no lower bound.
        let worst = rival[0].max(dtype.ulp(sizes(exact.values().flatten().copied())[0]) / 2.0);
        let is_wrong = |(place, row): &(&[usize; 3], &Vec<f64>)| {
            sizes(row.iter().zip(&exact[*place]).map(|(value, exact)| value - exact))[0] > 2.0 * worst
        };
        let wrong: Vec<_> = actual.iter().filter(is_wrong).map(|(place, _)| place).collect();
        let shown: Vec<_> = wrong.iter().step_by(wrong.len() / 6 + 1).collect();
        assert!(
            wrong.is_empty() && ours[1] <= 2.0 * rival[1],
            "{name}: the errors are {ours:?}, against {rival:?}; {} rows are wrong, such as {shown:?}; {what}",
            wrong.len()
        );
    }

    /// Each term has the rounding of `out`, and of a few steps in f32.
    fn check_sinks(&self, what: &str) {
        for (head, actual) in Float::F32.values(&self.grad_sinks.read()).into_iter().enumerate() {
            let rows = self.exact.out.iter().filter(|(place, _)| place[1] == head);
            let terms = rows.flat_map(|(place, out)| {
                let (sink, lse) = (f64::from(self.setup.sink(head)), self.exact.log_sum_exp[place][0]);
                let prob = if sink == f64::NEG_INFINITY { 0.0 } else { (sink - lse).exp() };
                out.iter().zip(&self.grad_out[place]).map(move |(out, grad)| -prob * out * grad)
            });
            let (exact, squares) = terms.fold((0.0, 0.0), |(sum, squares), term| (sum + term, squares + term * term));
            let bound = (self.setup.dtype.ulp(1.0) + 16.0 * Type::F32.ulp(1.0)) * f64::sqrt(squares);
            assert!((f64::from(actual) - exact).abs() <= bound, "grad_sinks[{head}] is {actual}, not {exact}; {what}");
        }
    }

    /// Judges the gradients that were asked for. The others must be untouched.
    pub fn check(&self) {
        let what = format!("solver {}, {:?}", solver_name(self.args.solver), self.setup);
        self.workspace.check_guards();
        let a = &self.args;
        for (i, pointer) in [a.grad_q, a.grad_k, a.grad_v, a.grad_sinks.cast()].into_iter().enumerate() {
            match i {
                _ if pointer.is_null() => assert!(self.outputs()[i].is_untouched(), "output {i} was written; {what}"),
                3 => self.check_sinks(&what),
                _ => self.check_gradient(i, &what),
            }
        }
    }
}

/// With unit normal inputs, and every solver.
pub fn check(backend: &Backend, setup: Setup) {
    Backward::new(backend, &setup, &setup.normal_inputs(|_, _, value| value)).for_each_solver(|call, _| call.check());
}
