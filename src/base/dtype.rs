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
    /// Free of branches and feature tests, unlike `f16::to_f32`, so that loops over it vectorize.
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
        Self::from_f32(value)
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
        Self::from_f32(value)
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
    fn every_f16_widens_as_half_does() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let (ours, theirs) = (value.widen(), value.to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{value}");
        }
    }
}
