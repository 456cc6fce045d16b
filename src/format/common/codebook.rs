//! 4-bit codes: what each means, and how values are rounded to them.

use crate::format::traits::{EncodedBlocks, Upcoming};
use crate::runtime::cpu::Prefetcher;
use crate::runtime::cpu::simd::{MAX_LANES, Simd, Vector};

/// A 4-bit code: what each value means, and where encoding moves from one to the next.
pub struct Codebook {
    pub values: [f32; 16],
    /// Rising. A number's rank is how many of these lie strictly below it.
    pub thresholds: &'static [f32],
    /// The code of each rank, from 0 for the first. Only a signed code may differ from its rank.
    pub codes: &'static [u8],
    /// Whether magnitudes are ranked, with bit 3 as the sign.
    pub signed: bool,
    /// Whether the even value of a byte is its high nibble.
    pub high_first: bool,
}

impl Codebook {
    pub const fn zero(&self) -> u8 {
        if self.signed { 0 } else { 7 }
    }

    /// Writes two codes to a byte, for each value times `factor(index)`, which is the same for 32 values. The spare nibble
    /// of an odd count gets the code for zero.
    ///
    /// # Safety
    /// No product is NaN, `to.data` has room, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn pack<S: Simd>(&self, values: &[f32], factor: impl Fn(usize) -> f32, to: &EncodedBlocks) {
        let by_rank: [u8; 16] = std::array::from_fn(|rank| self.codes.get(rank).copied().unwrap_or(0));
        let at_once = 8 * S::LANES;
        let mut padded = [0.0; 8 * MAX_LANES];
        for (first, chunk) in (0..).step_by(at_once).zip(values.chunks(at_once)) {
            let mut from = chunk.as_ptr();
            if chunk.len() < at_once {
                padded[..chunk.len()].copy_from_slice(chunk);
                from = padded.as_ptr();
            }
            let mut codes = [S::splat(0); 8];
            unrolled!(i in [0 1 2 3 4 5 6 7] {
                let factor = S::splat_f32(factor(usize::wrapping_add(first, i * S::LANES / 32 * 32)));
                codes[i] = self.encode::<S>(S::mul_f32(S::F32::load(from.add(i * S::LANES)), factor), &by_rank);
            });
            let packed = S::pack_nibbles(codes, self.high_first);
            let out = to.data.add(first / 2);
            match chunk.len() == at_once {
                true => out.cast::<S::Words>().write_unaligned(packed),
                false => out.copy_from_nonoverlapping((&raw const packed).cast(), chunk.len().div_ceil(2)),
            }
            let Upcoming { start, value_bytes } = to.upcoming;
            Prefetcher::new(start.wrapping_add(first * value_bytes), at_once * value_bytes).advance();
        }
    }

    /// The code of each lane. Three comparisons find its quarter of the ranks, and up to three more its place there.
    ///
    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    unsafe fn encode<S: Simd>(&self, values: S::F32, by_rank: &[u8; 16]) -> S::Words {
        let ranked = S::from_bits(S::and(S::to_bits(values), S::splat(u32::MAX >> u32::from(self.signed))));
        let width = self.codes.len() / 4;
        let mut quarter = S::splat(0);
        for i in 1..4 {
            quarter = S::sub(quarter, S::greater(ranked, S::splat_f32(self.thresholds[i * width - 1])));
        }
        let mut rank = S::shl(quarter, width.ilog2() as usize);
        for place in 0..width - 1 {
            let thresholds = std::array::from_fn(|quarter| self.thresholds[quarter * width + place]);
            rank = S::sub(rank, S::greater(ranked, S::look_up_4(&thresholds, quarter)));
        }
        if !self.signed {
            return rank;
        }
        S::or(S::look_up_bytes(by_rank, rank), S::and(S::greater(S::splat_f32(0.0), values), S::splat(8)))
    }
}

pub const fn from_bits<const N: usize>(bits: [u32; N]) -> [f32; N] {
    let mut values = [0.0; N];
    let mut i = 0;
    while i < N {
        values[i] = f32::from_bits(bits[i]);
        i += 1;
    }
    values
}

/// The values of a signed code. Code 8 is one of the zeros.
pub const fn with_signs(magnitudes: [f32; 8], code_8: f32) -> [f32; 16] {
    let mut values = [code_8; 16];
    let mut i = 0;
    while i < 8 {
        values[i] = magnitudes[i];
        values[i + 8] = if i == 0 { code_8 } else { -magnitudes[i] };
        i += 1;
    }
    values
}
