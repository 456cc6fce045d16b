//! Activations.
//!
//! One list serves the epilogues, the gates, the gated norm and the elementwise operation.

use super::tags::Tags;
use crate::call::activation::params::Activation;

/// A function of one value: one of the `MXP_ACTIVATION_` constants, or 0 for nothing.
pub type mxp_activation = i32;
/// ReLU: `max(x, 0)`.
pub const MXP_ACTIVATION_RELU: mxp_activation = 1;
/// GELU in its exact form, with erf.
pub const MXP_ACTIVATION_GELU: mxp_activation = 2;
/// GELU by its tanh approximation.
pub const MXP_ACTIVATION_GELU_TANH: mxp_activation = 3;
/// SiLU, or swish: `x * sigmoid(x)`.
pub const MXP_ACTIVATION_SILU: mxp_activation = 4;
/// The logistic function: `1 / (1 + exp(-x))`.
pub const MXP_ACTIVATION_SIGMOID: mxp_activation = 5;
/// The square of ReLU, as in Nemotron.
pub const MXP_ACTIVATION_RELU_SQUARED: mxp_activation = 6;

pub(super) static ACTIVATIONS: Tags<Activation> = Tags {
    prefix: "MXP_ACTIVATION_",
    values: &[
        (0, Activation::Identity),
        (MXP_ACTIVATION_RELU, Activation::Relu),
        (MXP_ACTIVATION_GELU, Activation::Gelu),
        (MXP_ACTIVATION_GELU_TANH, Activation::GeluTanh),
        (MXP_ACTIVATION_SILU, Activation::Silu),
        (MXP_ACTIVATION_SIGMOID, Activation::Sigmoid),
        (MXP_ACTIVATION_RELU_SQUARED, Activation::ReluSquared),
    ],
};
