//! Vectors as arrays of 16 bytes, which the compiler keeps in the registers that every CPU of the target has.

use super::vector::{Vector, Vectors};
use crate::base::Real;
use crate::runtime::cpu::isa::Portable;
use std::array::from_fn;

/// Every aarch64 CPU has FMA and 32 vector registers. The first x86-64 ones have no FMA, and 16.
const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

impl Vectors for Portable {
    type F32 = [f32; 4];
    type F64 = [f64; 2];
}

impl<R: Real, const N: usize> Vector<R> for [R; N] {
    const LANES: usize = N;
    const REGISTERS: usize = if IS_AARCH64 { 32 } else { 16 };

    #[inline(always)]
    unsafe fn splat(value: R) -> Self {
        [value; N]
    }

    #[inline(always)]
    unsafe fn load(from: *const R) -> Self {
        from.cast::<Self>().read()
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut R) {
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
    unsafe fn horizontal_sums(vectors: [Self; 4]) -> [R; 4] {
        vectors.map(|lanes| lanes.into_iter().fold(R::ZERO, R::add))
    }

    #[inline(always)]
    unsafe fn transpose(from: *const R, from_stride: usize, to: *mut R, to_stride: usize) {
        let rows: [Self; N] = from_fn(|row| Self::load(from.add(row * from_stride)));
        (0..N).for_each(|col| Self::store(from_fn(|row| rows[row][col]), to.add(col * to_stride)));
    }
}
