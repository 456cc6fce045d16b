//! The gated delta rule through its general form, with each solver in turn, against f64.

use super::pooled::{Batch, Outcome, Rows, Uploaded, random_rows};
use super::tensor::Tensor;
use super::{Backend, Buffer, made, ran, tag, text};
use crate::reference::Float;
use crate::reference::delta::{Token, normalized, sigmoid, softplus, step};
use mixprec::*;
use std::ffi::{CStr, c_char};
use std::ptr::null;

pub const OPERATION: &CStr = c"gated_delta_rule";
const DECAY_BOUND: f64 = -5.0;

#[derive(Clone, Debug)]
pub struct Rule {
    pub float: Float,
    /// Of g and beta.
    pub gate_float: Float,
    pub batch: Batch,
    /// Each has the keys' and then the values'.
    pub heads: [usize; 2],
    pub dims: [usize; 2],
    pub decay: mxp_state_decay,
    /// With one, beta goes through the sigmoid too.
    pub activation: mxp_decay_activation,
    pub normalize: bool,
    pub has_delta: bool,
    pub scale: Option<f32>,
}

#[derive(Clone)]
pub struct Inputs {
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub g: Rows,
    pub beta: Rows,
    pub a_log: Vec<f64>,
    pub dt_bias: Vec<f64>,
    pub states: Rows,
}

pub struct Call {
    pub args: mxp_gated_delta_rule_args,
    pub batch: Uploaded,
    pub out: Tensor,
    workspace: Buffer,
    _kept: ([Tensor; 5], [Buffer; 2], Option<Box<f32>>),
}

impl Call {
    /// Runs it, unless its forced solver refuses.
    #[track_caller]
    pub fn ran(&self, backend: &Backend) -> bool {
        ran(OPERATION, unsafe { mxp_gated_delta_rule(&self.args, backend.stream) }, self.args.solver)
    }

    pub fn solver(&self, backend: &Backend) -> String {
        text(made(|name, _| unsafe { mxp_gated_delta_rule_solver(&self.args, backend.stream, name) }))
    }

    pub fn read(&self) -> Outcome {
        self.workspace.check_guards();
        self.batch.outcome(&self.out)
    }
}

impl Rule {
    pub fn new(float: Float, batch: Batch, dims: [usize; 2]) -> Self {
        Self {
            float,
            gate_float: Float::F32,
            batch,
            heads: [1, 1],
            dims,
            decay: MXP_STATE_DECAY_PER_HEAD,
            activation: 0,
            normalize: true,
            has_delta: true,
            scale: None,
        }
    }

    /// The log-decays of a token's head.
    fn decays(&self) -> usize {
        [0, 1, self.dims[0]][self.decay as usize]
    }

    fn state_size(&self) -> usize {
        self.heads[1] * self.dims[0] * self.dims[1]
    }

    /// Keys that are not normalized are shorter than 1, or the recurrence would diverge.
    pub fn inputs(&self) -> Inputs {
        let ([key_heads, heads], [key_dim, value_dim]) = (self.heads, self.dims);
        let rows = |seed, float, width, shape: &dyn Fn(f64) -> f64| {
            random_rows(seed, float, self.batch.tokens(), width, |x, _| shape(x))
        };
        let is_raw = self.activation != 0;
        let key_scale = if self.normalize { 1.0 } else { 0.4 / (key_dim as f64).sqrt() };
        Inputs {
            q: rows(2, self.float, key_heads * key_dim, &|x| x),
            k: rows(3, self.float, key_heads * key_dim, &|x| x * key_scale),
            v: rows(4, self.float, heads * value_dim, &|x| x),
            g: rows(5, self.gate_float, heads * self.decays(), &|x| if is_raw { x } else { -softplus(x) / 16.0 }),
            beta: rows(6, self.gate_float, heads, &|x| if is_raw { x } else { sigmoid(x) }),
            a_log: random_rows(7, Float::F32, 1, heads, |x, _| x / 2.0).remove(0),
            dt_bias: random_rows(8, Float::F32, 1, heads * self.decays(), |x, _| x - 3.0).remove(0),
            states: self.batch.first_states(Float::F32, self.state_size()),
        }
    }

    pub fn prepare(&self, backend: &Backend, inputs: &Inputs, solver: *const c_char) -> Call {
        let ([key_heads, heads], [key_dim, value_dim]) = (self.heads, self.dims);
        let tensor = |float, rows, shape| self.batch.tensor(backend, float, rows, shape, true);
        let (q, key_strides) = tensor(self.float, &inputs.q, [key_heads, key_dim]);
        let (k, _) = tensor(self.float, &inputs.k, [key_heads, key_dim]);
        let (v, value_strides) = tensor(self.float, &inputs.v, [heads, value_dim]);
        let (g, g_strides) = tensor(self.gate_float, &inputs.g, [heads, self.decays()]);
        let (beta, beta_strides) = tensor(self.gate_float, &inputs.beta, [heads, 1]);
        let (out, _) = self.batch.tensor(backend, self.float, &inputs.v, [heads, value_dim], false);
        let parameters =
            [&inputs.a_log, &inputs.dt_bias].map(|values| Buffer::new(backend, &Float::F32.wide_bytes(values), 0));
        let uploaded = self.batch.upload(backend, Float::F32, &inputs.states);
        let scale = self.scale.map(Box::new);
        let [batch, length, max_length] = self.batch.sizes();
        let mut args = mxp_gated_delta_rule_args {
            dtype: tag(self.float),
            normalize_qk: self.normalize.into(),
            batch,
            length,
            key_heads: key_heads as i64,
            value_heads: heads as i64,
            key_dim: key_dim as i64,
            value_dim: value_dim as i64,
            q: q.ptr(),
            q_strides: key_strides,
            k: k.ptr(),
            k_strides: key_strides,
            v: v.ptr(),
            v_strides: value_strides,
            out: out.ptr(),
            out_strides: value_strides,
            scale: scale.as_deref().map_or(null(), std::ptr::from_ref),
            g: if self.decay == 0 { null() } else { g.ptr() },
            g_strides,
            g_dtype: tag(self.gate_float),
            decay: self.decay,
            decay_activation: self.activation,
            decay_bound: DECAY_BOUND as f32,
            a_log: parameters[0].ptr(),
            dt_bias: parameters[1].ptr(),
            beta: if self.has_delta { beta.ptr() } else { null() },
            beta_strides,
            beta_dtype: if self.gate_float == self.float { 0 } else { tag(self.gate_float) },
            beta_sigmoid: (self.activation != 0).into(),
            no_delta: (!self.has_delta).into(),
            pool: uploaded.pool(),
            cu_seqlens: if self.batch.packed { uploaded.starts.ptr() } else { null() },
            max_length,
            solver,
            ..made(|args, size| unsafe { mxp_gated_delta_rule_args_init(args, size) })
        };
        args.workspace_bytes = made(|bytes, _| unsafe { mxp_gated_delta_rule_workspace(&args, backend.stream, bytes) });
        let workspace = Buffer::poisoned(backend, args.workspace_bytes, self.batch.place.shift);
        args.workspace = workspace.ptr();
        Call { args, batch: uploaded, out, workspace, _kept: ([q, k, v, g, beta], parameters, scale) }
    }

    fn token(&self, inputs: &Inputs, token: usize, head: usize) -> Token {
        let [key_dim, value_dim] = self.dims;
        let key = |rows: &Rows| {
            let values = &rows[token][head / (self.heads[1] / self.heads[0]) * key_dim..][..key_dim];
            if self.normalize { normalized(values) } else { values.to_vec() }
        };
        let log_decay = |channel: usize| {
            let Some(col) = channel.checked_rem(self.decays()).map(|col| head * self.decays() + col) else {
                return 0.0;
            };
            let (x, bias, rate) = (inputs.g[token][col], inputs.dt_bias[col], inputs.a_log[head].exp());
            match self.activation {
                MXP_DECAY_ACTIVATION_SOFTPLUS => -rate * softplus(x + bias),
                MXP_DECAY_ACTIVATION_SIGMOID => DECAY_BOUND * sigmoid(rate * (x + bias)),
                _ => x,
            }
        };
        let scale = self.scale.map_or((key_dim as f64).powf(-0.5), f64::from);
        let beta = inputs.beta[token][head];
        Token {
            q: key(&inputs.q).iter().map(|q| q * scale).collect(),
            k: key(&inputs.k),
            v: inputs.v[token][head * value_dim..][..value_dim].to_vec(),
            log_decays: (0..key_dim).map(log_decay).collect(),
            beta: self.has_delta.then_some(if self.activation == 0 { beta } else { sigmoid(beta) }),
        }
    }

    pub fn expected(&self, inputs: &Inputs) -> Outcome {
        let size = self.dims[0] * self.dims[1];
        self.batch.expected(&inputs.states, self.state_size(), |state, token| {
            let heads = 0..self.heads[1];
            heads.flat_map(|head| step(&mut state[head * size..][..size], &self.token(inputs, token, head))).collect()
        })
    }

    /// The solvers that work in f32 are held to that, and to one rounding of the output. The relative L2 error of those
    /// with 16-bit operands may be `roundoffs` times the type's roundoff.
    #[track_caller]
    pub fn compare(&self, solver: &str, actual: &Outcome, expected: &Outcome, roundoffs: f64) {
        let in_f32 = solver.contains("recurrent");
        let computing = if in_f32 { 64.0 * Float::F32.roundoff() } else { roundoffs * self.float.roundoff() };
        let rounding = if in_f32 { self.float.roundoff() } else { 0.0 };
        let norm = |values: &[f64]| values.iter().map(|x| x * x).sum::<f64>().sqrt();
        let (actual_states, expected_states) = (actual.states.concat(), expected.states.concat());
        let parts = [("out", &actual.out, &expected.out, rounding), ("states", &actual_states, &expected_states, 0.0)];
        for (name, actual, expected, rounding) in parts {
            assert_eq!(actual.len(), expected.len());
            let untouched = |(a, b): &(&f64, &f64)| a.is_nan() && b.is_nan();
            let (errors, values): (Vec<f64>, Vec<f64>) = actual
                .iter()
                .zip(expected)
                .filter(|pair| !untouched(pair))
                .map(|(a, b)| ((a - b).abs(), b.abs()))
                .unzip();
            let largest = values.iter().copied().fold(0.0, f64::max);
            let stray =
                errors.iter().position(|error| error.is_nan() || *error > (rounding + 4.0 * computing) * largest);
            // A handful of values may all happen to round badly, or to cancel.
            let is_close = values.len() < 256 || norm(&errors) <= (rounding + computing) * norm(&values);
            let error = norm(&errors) / norm(&values);
            assert!(is_close && stray.is_none(), "{solver} {name}: error {error:e}, first stray {stray:?}; {self:?}");
        }
    }

    /// Checks every solver that applies, and returns their names.
    #[track_caller]
    pub fn check_on(&self, backend: &Backend, inputs: &Inputs, roundoffs: f64) -> Vec<String> {
        let expected = self.expected(inputs);
        let mut names = Vec::new();
        for solver in backend.solvers(OPERATION).into_iter().skip(1) {
            let call = self.prepare(backend, inputs, solver);
            if call.ran(backend) {
                self.compare(&text(solver), &call.read(), &expected, roundoffs);
                names.push(text(solver));
            }
        }
        assert!(!names.is_empty());
        names
    }
}
