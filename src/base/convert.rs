//! Values of a type that is only known at run time, on the CPU.

use super::minifloat::{E4M3, to_e4m3};
use super::{DType, Float};
use half::{bf16, f16};
use std::slice;

const E5M2_MAX: f32 = 57344.0;

/// E5M2 is the top byte of an f16.
fn to_e5m2(value: f32) -> u8 {
    let magnitude = value.abs().min(E5M2_MAX);
    let bits = magnitude.to_bits();
    let normal = ((bits + 0xF_FFFF + (bits >> 21 & 1)) >> 21).wrapping_sub(112 << 2);
    // At 2^7 an f32's last place is 2^-16, the subnormal step, so the addition does the rounding.
    let code = if magnitude < 1.0 / 16384.0 { (magnitude + 128.0).to_bits() & 7 } else { normal };
    if value.is_nan() { 0x7F } else { (code | value.to_bits() >> 24 & 0x80) as u8 }
}

/// FNUZ's codes mean half of E4M3's, except that E4M3's NaN is 240 and its -0 is NaN.
fn to_fnuz(value: f32) -> u8 {
    let magnitude = if value.abs() > 232.0 { 0x7F } else { to_e4m3(2.0 * value.abs()) };
    if value.is_nan() { 0x80 } else { magnitude | u8::from(magnitude != 0 && value < 0.0) << 7 }
}

fn from_fnuz(code: u8) -> f32 {
    match code {
        0x80 => f32::NAN,
        0x7F => 240.0,
        0xFF => -240.0,
        _ => E4M3[usize::from(code)] / 2.0,
    }
}

/// Rounds toward zero and marks an inexact result in its last bit, so that rounding it further rounds `value` only once.
fn to_odd_f32(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}

impl DType {
    /// Reads an element as f32.
    ///
    /// # Safety
    /// `base` is aligned and has element `index`. The type is u8 or a float with a sign, other than f64.
    #[inline(always)]
    pub unsafe fn read(self, base: *const u8, index: usize) -> f32 {
        match self {
            Self::F32 => *base.cast::<f32>().add(index),
            Self::F16 => (*base.cast::<f16>().add(index)).widen(),
            Self::BF16 => (*base.cast::<bf16>().add(index)).widen(),
            Self::E4M3 => E4M3[usize::from(*base.add(index))],
            Self::E5M2 => f16::from_bits(u16::from(*base.add(index)) << 8).widen(),
            Self::E4M3Fnuz => from_fnuz(*base.add(index)),
            Self::U8 => (*base.add(index)).into(),
            _ => unreachable!("the dtype passed validation"),
        }
    }

    /// Rounds to nearest even. The 8-bit types saturate, and u8 takes NaN as 0.
    ///
    /// # Safety
    /// As for [`Self::read`].
    #[inline(always)]
    pub unsafe fn write(self, base: *mut u8, index: usize, value: f32) {
        match self {
            Self::F32 => *base.cast::<f32>().add(index) = value,
            Self::F16 => *base.cast::<f16>().add(index) = Float::narrow(value),
            Self::BF16 => *base.cast::<bf16>().add(index) = Float::narrow(value),
            Self::E4M3 => *base.add(index) = to_e4m3(value),
            Self::E5M2 => *base.add(index) = to_e5m2(value),
            Self::E4M3Fnuz => *base.add(index) = to_fnuz(value),
            Self::U8 => *base.add(index) = value.round_ties_even() as u8,
            _ => unreachable!("the dtype passed validation"),
        }
    }

    /// [`Self::read`] from element `first` on, in a loop that vectorizes for the common types.
    ///
    /// # Safety
    /// As for that, with all the elements.
    #[inline(always)]
    pub unsafe fn read_all(self, base: *const u8, first: usize, to: &mut [f32]) {
        // An empty buffer may be NULL, which no slice may be.
        if to.is_empty() || !Self::FLOATS.contains(&self) {
            return (first..).zip(to).for_each(|(index, to)| *to = self.read(base, index));
        }
        with_float!(self, T => {
            let from = slice::from_raw_parts(base.cast::<T>().add(first), to.len());
            to.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen());
        })
    }

    /// The same for [`Self::write`].
    ///
    /// # Safety
    /// As for [`Self::read_all`].
    #[inline(always)]
    pub unsafe fn write_all(self, base: *mut u8, first: usize, values: &[f32]) {
        if !Self::FLOATS.contains(&self) {
            return (first..).zip(values).for_each(|(index, &value)| self.write(base, index, value));
        }
        with_float!(self, T => {
            let to = slice::from_raw_parts_mut(base.cast::<T>().add(first), values.len());
            to.iter_mut().zip(values).for_each(|(to, &value)| *to = T::narrow(value));
        })
    }

    /// # Safety
    /// As for [`Self::read`], except that the type may be f64.
    pub unsafe fn read_wide(self, base: *const u8, index: usize) -> f64 {
        if self == Self::F64 { *base.cast::<f64>().add(index) } else { self.read(base, index).into() }
    }

    /// # Safety
    /// As for [`Self::read_wide`].
    pub unsafe fn write_wide(self, base: *mut u8, index: usize, value: f64) {
        match self {
            Self::F64 => *base.cast::<f64>().add(index) = value,
            Self::F32 => self.write(base, index, value as f32),
            _ => self.write(base, index, to_odd_f32(value)),
        }
    }
}
