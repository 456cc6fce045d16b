//! The activations and their derivatives.

use libm::erf;
use mixprec::*;
use std::f64::consts::{FRAC_1_SQRT_2, PI};

pub const ACTIVATIONS: [mxp_activation; 7] = [
    MXP_ACTIVATION_SILU,
    MXP_ACTIVATION_GELU_TANH,
    MXP_ACTIVATION_GELU,
    MXP_ACTIVATION_SIGMOID,
    MXP_ACTIVATION_RELU,
    MXP_ACTIVATION_RELU_SQUARED,
    0,
];

/// The value and the derivative.
pub fn activate(activation: mxp_activation, x: f64, alpha: f64) -> (f64, f64) {
    let times_x = |share: f64, slope: f64| (x * share, share + x * slope);
    let half_tanh = |z: f64| (0.5 + 0.5 * z.tanh(), 0.5 / z.cosh().powi(2));
    let (sigmoid, bell) = half_tanh(0.5 * alpha * x);
    match activation {
        MXP_ACTIVATION_SIGMOID => (sigmoid, 0.5 * bell),
        MXP_ACTIVATION_SILU => times_x(sigmoid, 0.5 * alpha * bell),
        MXP_ACTIVATION_GELU => times_x(0.5 + 0.5 * erf(x * FRAC_1_SQRT_2), (-0.5 * x * x).exp() / (2.0 * PI).sqrt()),
        MXP_ACTIVATION_GELU_TANH => {
            let scale = (2.0 / PI).sqrt();
            let (share, bell) = half_tanh(scale * (x + 0.044715 * x.powi(3)));
            times_x(share, bell * scale * (1.0 + 3.0 * 0.044715 * x * x))
        }
        MXP_ACTIVATION_RELU => times_x(f64::from(x > 0.0), 0.0),
        MXP_ACTIVATION_RELU_SQUARED => times_x(x.max(0.0), f64::from(x > 0.0)),
        _ => (x, 1.0),
    }
}
