//! bitsandbytes' scaling (Dettmers et al.): each block is divided by its largest magnitude.

use super::codebook::Codebook;
use crate::base::number::absmax;
use crate::format::traits::EncodedBlocks;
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
        let boost = if (1.0 / absmax).is_infinite() { (1u128 << 64) as f32 } else { 1.0 };
        let reciprocal = 1.0 / (absmax * boost);
        values.iter_mut().for_each(|value| *value = *value * boost * reciprocal);
        to.scales.cast::<f32>().add(block).write_unaligned(absmax);
    }
}

/// # Safety
/// As for `BlockEncoder::encode`.
#[inline(always)]
pub unsafe fn encode_nibbles<S: Simd>(codebook: &Codebook, values: &mut [f32], to: &EncodedBlocks) {
    normalize(values, to);
    codebook.pack::<S>(values, to.data);
}
