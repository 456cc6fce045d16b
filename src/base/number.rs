//! The float types together with f64, for operations that have all four.

use super::Float;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// The NaN that the GPU makes. Both back ends store this one, so that they give the same bytes.
pub const CANONICAL_NAN: f32 = f32::from_bits(0x7FFF_FFFF);

/// Adding it leaves the nearest integer in a float's last bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// e^x for x up to 0, within two ulps, with no branch so that loops over it vectorize. Results under 2^-126 become 0.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    // ln 2 in two parts, the first short enough to be multiplied exactly (Cody and Waite).
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let whole = shifted - ROUNDER;
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    let terms = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.into_iter().fold(1.0 / 5040.0, |sum, term| sum * rest + term);
    if x < -87.0 { 0.0 } else { series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23) }
}

/// The largest magnitude, which is NaN if any value is.
#[inline(always)]
pub fn absmax(values: &[f32]) -> f32 {
    let largest = f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
    if largest.is_nan() { CANONICAL_NAN } else { largest }
}

/// f32 or f64: the type of an accumulator.
pub trait Real:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + 'static
{
    const ZERO: Self;
    const ONE: Self;
    fn from_f64(value: f64) -> Self;
    fn exp(self) -> Self;
    /// For arguments up to 0. Loops over f32's vectorize.
    fn exp_of_negative(self) -> Self;
    fn sqrt(self) -> Self;
    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// `self / (1 + e^-of)`.
    #[inline(always)]
    fn times_sigmoid(self, of: Self) -> Self {
        let is_negative = of < Self::ZERO;
        let small = if is_negative { of } else { -of }.exp_of_negative();
        self * if is_negative { small } else { Self::ONE } / (Self::ONE + small)
    }
}

macro_rules! real {
    ($type:ty, $exp:path, $exp_of_negative:path) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn exp(self) -> Self {
                $exp(self)
            }
            #[inline(always)]
            fn exp_of_negative(self) -> Self {
                $exp_of_negative(self)
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                <$type>::sqrt(self)
            }
            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                <$type>::mul_add(self, factor, addend)
            }
        }
    };
}

real!(f32, libm::expf, exp_of_negative);
real!(f64, libm::exp, libm::exp);

/// A member of [`super::DType::NUMBERS`].
pub trait Number: Copy + 'static {
    type Real: Real;
    fn to_real(self) -> Self::Real;
    fn from_real(value: Self::Real) -> Self;
}

impl<T: Float> Number for T {
    type Real = f32;
    #[inline(always)]
    fn to_real(self) -> f32 {
        self.widen()
    }
    #[inline(always)]
    fn from_real(value: f32) -> Self {
        Self::narrow(value)
    }
}

impl Number for f64 {
    type Real = Self;
    #[inline(always)]
    fn to_real(self) -> Self {
        self
    }
    #[inline(always)]
    fn from_real(value: Self) -> Self {
        value
    }
}

/// `with_float!` for a tag that may also be f64.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::base::DType::F64 => {
                type $T = f64;
                $body
            }
            float => with_float!(float, $T => $body),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::exp_of_negative as exp;

    #[test]
    fn exp_is_within_two_ulps() {
        for x in (0..870_000).map(|step| step as f32 * -1e-4) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2.4e-7, "{x}");
        }
        assert_eq!([exp(0.0), exp(-1e30), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp(f32::NAN).is_nan());
    }
}
