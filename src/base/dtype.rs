//! Element types, as run-time tags and as Rust types.

use super::error::Result;
use super::params::DType;
use super::text::joined;
use half::{bf16, f16};
use std::ffi::CStr;
use std::fmt;

impl DType {
    /// The types that operations compute on.
    pub const FLOATS: &[Self] = &[Self::F32, Self::F16, Self::BF16];
    /// Those and f64, which some also take.
    pub const NUMBERS: &[Self] = &[Self::F32, Self::F16, Self::BF16, Self::F64];

    pub const fn name(self) -> &'static CStr {
        self.facts().0
    }

    /// Bytes per element.
    pub const fn size(self) -> i64 {
        self.facts().1
    }

    /// The type of its accumulators.
    pub fn real(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    const fn facts(self) -> (&'static CStr, i64) {
        match self {
            Self::F32 => (c"f32", 4),
            Self::F16 => (c"f16", 2),
            Self::BF16 => (c"bf16", 2),
            Self::F64 => (c"f64", 8),
            Self::E4M3 => (c"e4m3", 1),
            Self::E5M2 => (c"e5m2", 1),
            Self::E4M3Fnuz => (c"e4m3fnuz", 1),
            Self::E8M0 => (c"e8m0", 1),
            Self::U8 => (c"u8", 1),
            Self::I8 => (c"i8", 1),
            Self::U16 => (c"u16", 2),
            Self::I16 => (c"i16", 2),
            Self::U32 => (c"u32", 4),
            Self::I32 => (c"i32", 4),
            Self::U64 => (c"u64", 8),
            Self::I64 => (c"i64", 8),
            Self::Bool => (c"bool", 1),
        }
    }

    /// Refuses a type that `operation` lacks for `argument`, listing the ones that it has.
    pub fn among(self, offered: &[Self], operation: &str, argument: &str) -> Result<Self> {
        if offered.contains(&self) {
            return Ok(self);
        }
        let names = joined(offered.iter(), ", ");
        Err(error!(Unsupported, "{operation} is not implemented for '{self}'; {argument} may be {names}"))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name().to_string_lossy())
    }
}

/// A member of [`DType::FLOATS`]. Narrowing rounds to nearest even.
///
/// The conversions are free of branches and feature tests, unlike `half`'s, so that loops over them vectorize.
pub trait Float: Copy + 'static {
    const DTYPE: DType;
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
}

impl Float for f32 {
    const DTYPE: DType = DType::F32;
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    const DTYPE: DType = DType::F16;
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = (bits & 0x7FFF) << 13;
        let rebiased = (f32::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
        let special = if bits & 0x7C00 == 0x7C00 { 0x7F80_0000 } else { 0 };
        f32::from_bits(rebiased | special | (bits & 0x8000) << 16)
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.abs().to_bits();
        let normal = (bits.wrapping_add(0xFFF + (bits >> 13 & 1)) >> 13).wrapping_sub(112 << 10).min(0x7C00);
        // At 1/2 an f32's last place is 2^-24, the subnormal step, so the addition does the rounding.
        let subnormal = (value.abs() + 0.5).to_bits() & 0x7FF;
        let number = if value.abs() < 1.0 / 16384.0 { subnormal } else { normal };
        let magnitude = if value.is_nan() { 0x7E00 | bits >> 13 & 0x3FF } else { number };
        Self::from_bits((magnitude | value.to_bits() >> 16 & 0x8000) as u16)
    }
}

impl Float for bf16 {
    const DTYPE: DType = DType::BF16;
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = if value.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) };
        Self::from_bits((rounded >> 16) as u16)
    }
}

/// Evaluates `$body` with `$T` as the Rust type of a tag that is known to be in [`DType::FLOATS`].
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::base::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::base::DType::F16 => {
                type $T = half::f16;
                $body
            }
            $crate::base::DType::BF16 => {
                type $T = half::bf16;
                $body
            }
            other => unreachable!("{other} passed validation as a float type"),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_agrees_with_half_around_every_tie() {
        for value in (0..1 << 20).flat_map(|top| [0, 1, 0xFFF].map(|low| f32::from_bits(top << 12 | low))) {
            assert_eq!(f16::narrow(value).to_bits(), f16::from_f32(value).to_bits(), "{value:e}");
            assert_eq!(bf16::narrow(value).to_bits(), bf16::from_f32(value).to_bits(), "{value:e}");
        }
    }

    #[test]
    fn every_f16_widens_as_half_does() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let (ours, theirs) = (value.widen(), value.to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{value}");
        }
    }
}
