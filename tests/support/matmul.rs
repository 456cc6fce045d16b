//! The matmul through its general form, with each solver in turn, against f64.

use super::convert::Placement;
use super::{Backend, Buffer, Grid, data, made, ran, solver_name, tag, text};
use crate::reference::{self, Float};
use mixprec::*;
use std::ptr::null;

/// A weight in the back end's memory, and its decoded values.
pub struct Operand {
    pub weight: mxp_weight,
    pub values: Vec<f32>,
}

/// Everything about a matmul but its weights.
#[derive(Clone, Debug)]
pub struct Setup {
    pub m: usize,
    pub x: Float,
    pub y: Float,
    pub place: Placement,
    pub alpha: Option<f32>,
    pub beta: Option<f32>,
    pub scalars_in_stream_memory: bool,
    pub c: Option<Float>,
    pub c_is_y: bool,
    pub bias: Option<Float>,
    pub activation: mxp_activation,
    pub row_ends: Option<Vec<i32>>,
    pub workspace: bool,
}

/// An element of the exact result, and how far from it a solver may be, without and with operands rounded to x's type.
struct Expected {
    index: usize,
    value: f64,
    bounds: [f64; 2],
}

pub fn activate(activation: mxp_activation, x: f64) -> f64 {
    match activation {
        MXP_ACTIVATION_RELU => x.max(0.0),
        MXP_ACTIVATION_GELU => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        MXP_ACTIVATION_GELU_TANH => {
            0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        MXP_ACTIVATION_SILU => x / (1.0 + (-x).exp()),
        _ => x,
    }
}

pub fn product_of(weight: &mxp_weight, y: &Grid) -> mxp_matmul_product {
    mxp_matmul_product {
        weight,
        y: y.buffer.ptr(),
        y_row_stride: y.stride,
        ..made(|product, size| unsafe { mxp_matmul_product_init(product, size) })
    }
}

pub fn matmul_args(x: &Grid, float: Float, m: usize, products: &[mxp_matmul_product]) -> mxp_matmul_args {
    mxp_matmul_args {
        x: x.buffer.ptr(),
        m: m as i64,
        x_row_stride: x.stride,
        x_dtype: tag(float),
        y_dtype: tag(float),
        products: products.as_ptr(),
        product_count: products.len() as i64,
        product_size: size_of::<mxp_matmul_product>(),
        ..made(|args, size| unsafe { mxp_matmul_args_init(args, size) })
    }
}

impl Setup {
    pub fn new(m: usize, float: Float) -> Self {
        Self {
            m,
            x: float,
            y: float,
            place: Placement::TIGHT,
            alpha: None,
            beta: None,
            scalars_in_stream_memory: false,
            c: None,
            c_is_y: false,
            bias: None,
            activation: 0,
            row_ends: None,
            workspace: true,
        }
    }

    fn expert_of(&self, token: usize) -> Option<usize> {
        self.row_ends.as_ref().map_or(Some(0), |ends| ends.iter().position(|&end| (token as i64) < end.into()))
    }

    fn expected(&self, x: &[f32], operand: &Operand, c: &[f32], bias: &[f32]) -> Vec<Expected> {
        let (n, k) = (operand.weight.rows as usize, operand.weight.cols as usize);
        let element = |i: usize| {
            let Some(expert) = self.expert_of(i / n) else {
                return Expected { index: i, value: 0.0, bounds: [0.0; 2] };
            };
            let dot = reference::dot(&x[i / n * k..][..k], &operand.values[(expert * n + i % n) * k..][..k]);
            let (alpha, beta) = (f64::from(self.alpha.unwrap_or(1.0)), f64::from(self.beta.unwrap_or(1.0)));
            let from_c = if self.c.is_some() && beta != 0.0 { beta * f64::from(c[i]) } else { 0.0 };
            let from_bias = self.bias.map_or(0.0, |_| bias[expert * n + i % n].into());
            let value = activate(self.activation, alpha * dot.sum + from_c + from_bias);
            let terms = alpha.abs() * dot.magnitudes + from_c.abs() + from_bias.abs();
            let plain = self.y.ulp(value) + (4.0 * (k as f64).sqrt()).max(8.0) * Float::F32.roundoff() * terms;
            // Three roundings of each weight: all one way at worst, and far beyond their spread if they are independent.
            let rounded = self.x.roundoff() * alpha.abs() * (3.0 * dot.magnitudes).min(6.0 * dot.squares.sqrt());
            Expected { index: i, value, bounds: [plain, plain + rounded] }
        };
        // A very large output is sampled, at a stride that reaches every row and token.
        let stride = if self.m * n * k > 1 << 26 { 41 } else { 1 };
        (0..self.m * n).step_by(stride).map(element).collect()
    }

    #[track_caller]
    fn compare(&self, actual: &[f32], expected: &[Expected], solver: &str, what: &str) {
        let rounds_operands = matches!(solver, "stream_tma" | "stream" | "wgmma" | "mma_fused" | "mma");
        let errors = expected.iter().map(|expected| (f64::from(actual[expected.index]) - expected.value).abs());
        let within = |error: f64, i: usize| error <= expected[i].bounds[usize::from(rounds_operands)];
        let wrong: Vec<usize> =
            errors.clone().enumerate().filter(|&(i, error)| !within(error, i)).map(|(i, _)| i).collect();
        let n = actual.len() / self.m.max(1);
        let shown: Vec<_> = wrong
            .iter()
            .step_by(wrong.len() / 6 + 1)
            .map(|&i| (expected[i].index, expected[i].value as f32))
            .map(|(i, value)| (i / n, i % n, actual[i], value))
            .collect();
        assert!(
            wrong.is_empty(),
            "{solver}: {} of {} are wrong; (token, row, actual, expected): {shown:?}; {what}",
            wrong.len(),
            actual.len()
        );
        assert!(actual.iter().all(|value| value.is_finite()), "{solver}: an output is not finite; {what}");
        let norm = expected.iter().map(|expected| expected.value.powi(2)).sum::<f64>().sqrt();
        let limit = [self.x, self.y].map(|float| [4e-6, 1e-3, 8e-3][float as usize]).into_iter().fold(0.0, f64::max);
        let error = errors.map(|error| error * error).sum::<f64>().sqrt();
        // A handful of sums may all cancel; the bound on each element still holds them.
        assert!(
            actual.len() < 32 || error <= limit * norm,
            "{solver}: the relative L2 error is {:e}; {what}",
            error / norm
        );
    }

    /// Checks every solver that applies on random x, and returns their names.
    #[track_caller]
    pub fn check(&self, backend: &Backend, operands: &[Operand]) -> Vec<String> {
        let (m, k, experts) = (self.m, operands[0].weight.cols as usize, operands[0].weight.experts.max(1) as usize);
        let grid =
            |float, shape, values| Grid::new(backend, float, shape, values, self.place.padding, self.place.shift);
        let (c_type, bias_type) = (self.c.unwrap_or(self.y), self.bias.unwrap_or(self.y));
        let x = data::values(self.x, m * k, 1);
        let extras = |operand: &Operand| {
            let n = operand.weight.rows as usize;
            let c = if self.beta == Some(0.0) || self.c.is_none() {
                vec![f32::NAN; m * n]
            } else {
                data::values(c_type, m * n, 2)
            };
            (n, c, data::values(bias_type, experts * n, 3))
        };
        let extras: Vec<_> = operands.iter().map(extras).collect();
        let expected: Vec<_> =
            operands.iter().zip(&extras).map(|(operand, (_, c, bias))| self.expected(&x, operand, c, bias)).collect();

        let x = grid(self.x, [m, k], Some(&x));
        let host_scalars = [self.alpha, self.beta].map(Option::unwrap_or_default);
        let scalars = Buffer::floats(backend, &host_scalars);
        let scalars_at = if self.scalars_in_stream_memory { scalars.ptr() } else { host_scalars.as_ptr() };
        let row_ends = self
            .row_ends
            .as_ref()
            .map(|ends| Buffer::new(backend, &ends.iter().flat_map(|end| end.to_le_bytes()).collect::<Vec<_>>(), 0));
        let inputs: Vec<_> = extras
            .iter()
            .map(|(n, c, bias)| [grid(c_type, [m, *n], Some(c)), grid(bias_type, [experts, *n], Some(bias))])
            .collect();
        let mut names = Vec::new();
        for solver in backend.solvers(c"matmul") {
            let ys: Vec<_> = extras.iter().map(|(n, c, _)| grid(self.y, [m, *n], self.c_is_y.then_some(c))).collect();
            let product = |i: usize| {
                let (c, bias) = (if self.c_is_y { &ys[i] } else { &inputs[i][0] }, &inputs[i][1]);
                mxp_matmul_product {
                    c: self.c.map_or(null(), |_| c.buffer.ptr()),
                    c_row_stride: c.stride,
                    bias: self.bias.map_or(null(), |_| bias.buffer.ptr()),
                    bias_expert_stride: bias.stride,
                    ..product_of(&operands[i].weight, &ys[i])
                }
            };
            let products: Vec<_> = (0..operands.len()).map(product).collect();
            let mut args = mxp_matmul_args {
                y_dtype: tag(self.y),
                c_dtype: self.c.map_or(0, tag),
                bias_dtype: self.bias.map_or(0, tag),
                activation: self.activation,
                scalars_in_stream_memory: self.scalars_in_stream_memory.into(),
                alpha: self.alpha.map_or(null(), |_| scalars_at),
                beta: self.beta.map_or(null(), |_| scalars_at.wrapping_add(1)),
                row_ends: row_ends.as_ref().map_or(null(), |ends| ends.ptr()),
                solver,
                ..matmul_args(&x, self.x, m, &products)
            };
            // Dense weights run without any here, and GEMM's own cases give it some.
            let has_workspace =
                self.workspace && operands.iter().any(|operand| operand.weight.format != MXP_FORMAT_DENSE);
            let any_solver = mxp_matmul_args { solver: null(), ..args };
            let wanted = made(|bytes, _| unsafe { mxp_matmul_workspace(&any_solver, backend.stream, bytes) });
            let workspace = Buffer::poisoned(backend, if has_workspace { wanted } else { 0 }, 1);
            if has_workspace {
                (args.workspace, args.workspace_bytes) = (workspace.ptr(), wanted);
            }
            if !ran(c"matmul", unsafe { mxp_matmul(&args, backend.stream) }, solver) {
                assert!(self.c_is_y || ys.iter().all(|y| y.buffer.is_untouched()));
                continue;
            }
            // The answer is for the first product, and each may have a solver of its own.
            let name_from = |first: usize| {
                let rest = mxp_matmul_args {
                    products: &products[first],
                    product_count: (products.len() - first) as _,
                    ..args
                };
                text(made(|name, _| unsafe { mxp_matmul_solver(&rest, backend.stream, name) }))
            };
            for (i, ((y, expected), operand)) in ys.iter().zip(&expected).zip(operands).enumerate() {
                self.compare(
                    &y.read(),
                    expected,
                    &name_from(i),
                    &format!("asked for {}; {self:?}; {:?}", solver_name(solver), operand.weight),
                );
            }
            workspace.check_guards();
            names.push(name_from(0));
        }
        names
    }
}
