//! The float types together with f64, for operations that have all four.

use super::Float;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// The NaN that the GPU makes. Both back ends store this one, so that they give the same bytes.
pub const CANONICAL_NAN: f32 = f32::from_bits(0x7FFF_FFFF);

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
    fn sqrt(self) -> Self;
    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
}

macro_rules! real {
    ($type:ty, $exp:path) => {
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

real!(f32, libm::expf);
real!(f64, libm::exp);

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
