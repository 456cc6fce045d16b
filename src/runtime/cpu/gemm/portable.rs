//! Vectors as arrays of 16 bytes, which the compiler keeps in the registers that every CPU of the target has.

use super::vector::{Vector, Vectors};
use crate::runtime::cpu::isa::Portable;
use std::array::from_fn;

/// Every aarch64 CPU has FMA and 32 vector registers. The first x86-64 ones have no FMA, and 16.
const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

impl Vectors for Portable {
    type F32 = [f32; 4];
    type F64 = [f64; 2];
}

macro_rules! array_vector {
    ($R:ty, $lanes:literal) => {
        impl Vector<$R> for [$R; $lanes] {
            const LANES: usize = $lanes;
            const REGISTERS: usize = if IS_AARCH64 { 32 } else { 16 };

            #[inline(always)]
            unsafe fn splat(value: $R) -> Self {
                [value; $lanes]
            }

            #[inline(always)]
            unsafe fn load(from: *const $R) -> Self {
                from.cast::<Self>().read()
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $R) {
                to.cast::<Self>().write(self);
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                from_fn(|i| self[i] + other[i])
            }

            #[inline(always)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                from_fn(|i| if IS_AARCH64 { a[i].mul_add(b[i], self[i]) } else { self[i] + a[i] * b[i] })
            }

            #[inline(always)]
            unsafe fn transpose(from: *const $R, from_stride: usize, to: *mut $R, to_stride: usize) {
                let rows: [Self; $lanes] = from_fn(|row| Self::load(from.add(row * from_stride)));
                for col in 0..$lanes {
                    Self::store(from_fn(|row| rows[row][col]), to.add(col * to_stride));
                }
            }
        }
    };
}

array_vector!(f32, 4);
array_vector!(f64, 2);
