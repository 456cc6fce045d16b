//! A block of x as 8-bit terms: one that is close to it, or several that add up to it.

use crate::base::Float;
use crate::base::number::ROUNDER;
use crate::format::{BLOCK_COLS, Term};
use crate::runtime::cpu::simd::{Simd, Vector};
use std::ops::Range;

/// The largest magnitudes for which an exact term's scale, its reciprocal and its sums are all normal numbers.
const SPLITTABLE: Range<f32> = 1e-33..1e30;

/// What the terms so far have left of a block. Every method needs a CPU that supports `S`.
pub struct Block<S: Simd> {
    /// As many as hold a block. The narrowest have four lanes.
    vectors: [S::F32; BLOCK_COLS / 4],
    evens_first: bool,
}

impl<S: Simd> Block<S> {
    const VECTORS: usize = BLOCK_COLS / S::LANES;

    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn new<T: Float>(values: &[T; BLOCK_COLS], evens_first: bool) -> Self {
        let mut vectors = [S::splat_f32(0.0); BLOCK_COLS / 4];
        for (vector, values) in vectors.iter_mut().zip(values.chunks_exact(S::LANES)) {
            *vector = S::load_floats(values.as_ptr());
        }
        Self { vectors, evens_first }
    }

    /// A block that is not finite gets a scale that is not, and one too small to be scaled becomes zeros.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn round(mut self) -> Term {
        let largest = self.absmax();
        let reciprocal = if (127.0 / largest).is_finite() { 127.0 / largest } else { 0.0 };
        self.take_term(largest / 127.0, reciprocal)
    }

    /// Each term has a power of two as its scale, so nothing is lost. Returns false if the values are extreme, or need
    /// more room.
    ///
    /// # Safety
    /// See the type. `room` can be written, and is left as what remains.
    #[inline(always)]
    pub unsafe fn split(mut self, room: &mut Range<*mut Term>) -> bool {
        let mut largest = self.absmax();
        while room.start < room.end && (largest == 0.0 || SPLITTABLE.contains(&largest)) {
            // The largest code is from 64 to 127.
            let exponent = (largest * (128.0 / 127.0)).max(SPLITTABLE.start).to_bits() >> 23;
            let scale = f32::from_bits(exponent.wrapping_sub(6) << 23);
            let term = self.take_term(scale, f32::from_bits((2 * 127 + 6u32).wrapping_sub(exponent) << 23));
            largest = self.absmax();
            room.start.write(Term { is_last: largest == 0.0, ..term });
            room.start = room.start.add(1);
            if largest == 0.0 {
                return true;
            }
        }
        false
    }

    /// NaN if any value is.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    unsafe fn absmax(&self) -> f32 {
        let mut largest = S::splat(0);
        for &vector in &self.vectors[..Self::VECTORS] {
            largest = S::max(largest, S::and(S::to_bits(vector), S::splat(u32::MAX >> 1)));
        }
        f32::from_bits(S::largest(largest))
    }

    /// Subtracts the nearest multiples of `scale`.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    unsafe fn take_term(&mut self, scale: f32, reciprocal: f32) -> Term {
        let mut eights = [0u64; BLOCK_COLS / 8];
        let mut sums = [S::splat_f32(0.0); 4];
        for (i, vector) in self.vectors[..Self::VECTORS].iter_mut().enumerate() {
            let shifted = S::mul_f32(*vector, S::splat_f32(reciprocal)).add(S::splat_f32(ROUNDER));
            S::store_low_bytes(S::to_bits(shifted), eights.as_mut_ptr().cast::<u8>().add(i * S::LANES));
            let codes = shifted.add(S::splat_f32(-ROUNDER));
            sums[2 * i / Self::VECTORS] = sums[2 * i / Self::VECTORS].add(codes);
            *vector = vector.add_product(codes, S::splat_f32(-scale));
        }
        if self.evens_first {
            eights = eights.map(|bytes| swap_bits(swap_bits(bytes, 0x0000_FF00_0000_FF00, 8), 0xFFFF_0000, 16));
        }
        let [low, high, ..] = S::F32::horizontal_sums(sums);
        Term {
            codes: std::mem::transmute::<[u64; BLOCK_COLS / 8], [u32; BLOCK_COLS / 4]>(eights),
            scale,
            sum: scale * (low + high),
            half_sums: [scale * low, scale * high],
            is_last: true,
        }
    }
}

/// Exchanges the bits of a mask with those `distance` above them.
#[inline(always)]
fn swap_bits(bits: u64, mask: u64, distance: u32) -> u64 {
    let differences = (bits >> distance ^ bits) & mask;
    bits ^ differences ^ differences << distance
}
