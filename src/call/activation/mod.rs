//! The activations and gates on the CPU, with their derivatives. `cuda/tile/activation.cuh` has the GPU's.

pub mod params;

use crate::base::Real;
use params::{Activation, Gating};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// GELU by tanh is `x * sigmoid(TANH_SLOPE * x * (1 + TANH_CUBIC * x^2))`, which unlike `1 + tanh` does not cancel.
const TANH_SLOPE: f64 = 1.595_769_121_605_730_8;
const TANH_CUBIC: f64 = 0.044715;

/// Evaluates `$body` with `$known` as a constant, so that its loops hold no choice of activation and can vectorize.
macro_rules! with_activation {
    ($activation:expr, $known:ident => $body:expr) => {
        $crate::call::activation::with_activation!(
            $activation, $known => $body, Identity Relu Gelu GeluTanh Silu Sigmoid ReluSquared
        )
    };
    ($activation:expr, $known:ident => $body:expr, $($name:ident)+) => {
        match $activation {
            $($crate::call::activation::params::Activation::$name => {
                const $known: $crate::call::activation::params::Activation =
                    $crate::call::activation::params::Activation::$name;
                $body
            })+
        }
    };
}
pub(crate) use with_activation;

/// A real with the complementary error function, which GELU needs.
pub trait Erfc: Real {
    fn erfc(self) -> Self;
}

impl Erfc for f32 {
    fn erfc(self) -> Self {
        libm::erfcf(self)
    }
}

impl Erfc for f64 {
    fn erfc(self) -> Self {
        libm::erfc(self)
    }
}

impl Activation {
    #[inline(always)]
    pub fn of<R: Erfc>(self, x: R) -> R {
        self.steepened(x, R::ONE)
    }

    /// With SiLU as `x * sigmoid(alpha * x)`.
    #[inline(always)]
    fn steepened<R: Erfc>(self, x: R, alpha: R) -> R {
        let real = R::from_f64;
        let positive = if x < R::ZERO { R::ZERO } else { x };
        match self {
            Self::Identity => x,
            Self::Relu => positive,
            Self::ReluSquared => positive * positive,
            Self::Gelu => real(0.5) * x * (-x * real(FRAC_1_SQRT_2)).erfc(),
            Self::GeluTanh => x.times_sigmoid(real(TANH_SLOPE) * x * (R::ONE + real(TANH_CUBIC) * x * x)),
            Self::Silu => x.times_sigmoid(alpha * x),
            Self::Sigmoid => R::ONE.times_sigmoid(x),
        }
    }

    /// The derivative of [`Self::steepened`].
    #[inline(always)]
    pub fn slope<R: Erfc>(self, x: R, alpha: R) -> R {
        let real = R::from_f64;
        let of_product =
            |logit: R, logit_slope: R| (R::ONE + (x * logit_slope).times_sigmoid(-logit)).times_sigmoid(logit);
        match self {
            Self::Identity => R::ONE,
            Self::Relu => {
                if x > R::ZERO {
                    R::ONE
                } else {
                    R::ZERO
                }
            }
            Self::ReluSquared => real(2.0) * Self::Relu.of(x),
            Self::Gelu => {
                let density = real(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (real(-0.5) * x * x).exp_of_negative();
                real(0.5) * (-x * real(FRAC_1_SQRT_2)).erfc() + x * density
            }
            Self::GeluTanh => {
                let cubic = real(TANH_CUBIC) * x * x;
                of_product(real(TANH_SLOPE) * x * (R::ONE + cubic), real(TANH_SLOPE) * (R::ONE + real(3.0) * cubic))
            }
            Self::Silu => of_product(alpha * x, alpha),
            Self::Sigmoid => R::ONE.times_sigmoid(x).times_sigmoid(-x),
        }
    }

    #[inline(always)]
    pub fn apply(self, values: &mut [f32]) {
        with_activation!(self, KNOWN => values.iter_mut().for_each(|x| *x = KNOWN.of(*x)))
    }
}

impl Gating {
    pub const GPT_OSS: Self = Self { alpha: 1.702, limit: 7.0, offset: 1.0, activation: Activation::Silu };

    /// `activation(gate) * up`.
    pub const fn plain(activation: Activation) -> Self {
        Self { alpha: 1.0, limit: f32::INFINITY, offset: -0.0, activation }
    }

    /// Not `min`, which would drop a NaN.
    #[inline(always)]
    fn limited<R: Real>(&self, x: R) -> R {
        let limit = R::from_f64(self.limit.into());
        if x > limit { limit } else { x }
    }

    /// The gate's factor. `known` is `self.activation`, from [`with_activation`].
    #[inline(always)]
    pub fn gate_factor<R: Erfc>(&self, known: Activation, gate: R) -> R {
        known.steepened(self.limited(gate), R::from_f64(self.alpha))
    }

    #[inline(always)]
    pub fn up_factor<R: Real>(&self, up: R) -> R {
        R::from_f64(self.offset.into()) - self.limited(-self.limited(up))
    }

    #[inline(always)]
    pub fn gate_slope<R: Erfc>(&self, known: Activation, gate: R) -> R {
        if gate > R::from_f64(self.limit.into()) { R::ZERO } else { known.slope(gate, R::from_f64(self.alpha)) }
    }

    #[inline(always)]
    pub fn up_slope<R: Real>(&self, up: R) -> R {
        let limit = R::from_f64(self.limit.into());
        if up > limit || up < -limit { R::ZERO } else { R::ONE }
    }
}
