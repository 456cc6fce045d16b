//! bitsandbytes' scaling (Dettmers et al.): each block is divided by its largest magnitude.

use super::codebook::Codebook;
use crate::base::number::absmax;
use crate::format::traits::{EncodedBlocks, MAX_BATCH};
use crate::runtime::cpu::simd::Simd;

/// The default 8-bit table, sorted: 0, 1, and for i in 0..7 the midpoints of 2^i equal parts of [0.1, 1], times
/// ±10^(i-6).
pub static DYNAMIC_TABLE: [f32; 256] = {
    let decades = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0];
    let mut table = [0.0; 256];
    let mut rank: usize = 1;
    while rank < 128 {
        let parts = 1 << rank.ilog2();
        let midpoint = 0.1 + 0.9 * ((rank - parts) as f64 + 0.5) / parts as f64;
        table[127 + rank] = (midpoint * decades[rank.ilog2() as usize]) as f32;
        table[127 - rank] = -table[127 + rank];
        rank += 1;
    }
    table[255] = 1.0;
    table
};

/// Stores each block's absmax, and multiplies the block by its reciprocal. A block of zeros becomes NaN.
///
/// # Safety
/// `to` has room for the scales.
#[inline(always)]
pub unsafe fn normalize(values: &mut [f32], to: &EncodedBlocks) {
    for (block, values) in values.chunks_mut(to.blocksize).enumerate() {
        let absmax = absmax(values);
        divide(values, absmax);
        to.scales.cast::<f32>().add(block).write_unaligned(absmax);
    }
}

#[inline(always)]
fn divide(values: &mut [f32], absmax: f32) {
    let boost = if (1.0 / absmax).is_infinite() { (1u128 << 64) as f32 } else { 1.0 };
    let reciprocal = 1.0 / (absmax * boost);
    values.iter_mut().for_each(|value| *value = *value * boost * reciprocal);
}

/// The same arithmetic as [`normalize`], but an ordinary block is multiplied as it is packed. NaN gets the code for zero.
///
/// # Safety
/// As for `BlockEncoder::encode`, and this CPU supports `S`.
#[inline(always)]
pub unsafe fn encode_nibbles<S: Simd>(codebook: &Codebook, values: &mut [f32], to: &EncodedBlocks) {
    let mut factors = [1.0; MAX_BATCH / 32];
    let count = values.len().div_ceil(to.blocksize);
    for (largest, values) in factors.iter_mut().zip(values.chunks(to.blocksize)) {
        *largest = if values.len() == to.blocksize { whole_absmax::<S>(values) } else { absmax(values) };
    }
    to.scales.copy_from_nonoverlapping(factors.as_ptr().cast(), size_of_val(&factors[..count]));
    for (absmax, values) in factors.iter_mut().zip(values.chunks_mut(to.blocksize)) {
        if !absmax.is_normal() {
            divide(values, *absmax);
            values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
            *absmax = 1.0;
        }
    }
    factors[..count].iter_mut().for_each(|factor| *factor = 1.0 / *factor);
    let shift = to.blocksize.ilog2();
    codebook.pack::<S>(values, |index| factors[index.wrapping_shr(shift) % factors.len()], to);
}

/// [`absmax`] for a multiple of 32 values, which needs no scalar tail.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
unsafe fn whole_absmax<S: Simd>(values: &[f32]) -> f32 {
    let mut largest = S::splat(0);
    for chunk in values.as_chunks::<32>().0 {
        for vector in chunk.chunks_exact(S::LANES) {
            largest = S::max(largest, S::and(S::load(vector.as_ptr().cast()), S::splat(u32::MAX >> 1)));
        }
    }
    absmax(&[f32::from_bits(S::largest(largest))])
}
