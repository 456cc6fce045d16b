//! 4-bit codes: what each means, and how values are rounded to them.

use crate::format::traits::MAX_BATCH;
use crate::runtime::cpu::simd::{MAX_LANES, Simd};
use std::mem::MaybeUninit;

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

    /// The thresholds that a binary search meets at each step, by the steps' results so far.
    const fn search_steps(&self) -> [[f32; 8]; 4] {
        let depth = (self.thresholds.len() + 1).ilog2() as usize;
        let mut steps = [[0.0; 8]; 4];
        let mut rank = 1;
        while rank <= self.thresholds.len() {
            let below = rank.trailing_zeros() as usize;
            steps[depth - 1 - below][rank >> (below + 1)] = self.thresholds[rank - 1];
            rank += 1;
        }
        steps
    }

    /// Writes two codes to a byte. NaN, and the spare nibble of an odd count, get the code for zero.
    ///
    /// # Safety
    /// There are at most [`MAX_BATCH`] values, `out` has room for them, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn pack<S: Simd>(&self, values: &[f32], out: *mut u8) {
        let mut codes = [MaybeUninit::<u32>::uninit(); MAX_BATCH];
        let mut last = [0.0; MAX_LANES];
        let whole = values.len() / S::LANES * S::LANES;
        last[..values.len() - whole].copy_from_slice(&values[whole..]);
        let steps = self.search_steps();
        let by_rank: [u8; 16] = std::array::from_fn(|rank| self.codes.get(rank).copied().unwrap_or(0));
        for (first, to) in (0..values.len()).step_by(S::LANES).zip(codes.chunks_exact_mut(S::LANES)) {
            let from = if first < whole { values.as_ptr().add(first) } else { last.as_ptr() };
            to.as_mut_ptr().cast::<S::Words>().write_unaligned(self.encode::<S>(S::load(from.cast()), &steps, &by_rank));
        }
        let pairs = std::slice::from_raw_parts(codes.as_ptr().cast::<[u32; 2]>(), values.len().div_ceil(2));
        for (to, pair) in std::slice::from_raw_parts_mut(out, pairs.len()).iter_mut().zip(pairs) {
            let both = std::mem::transmute::<[u32; 2], u64>(*pair);
            *to = if self.high_first { both << 4 | both >> 32 } else { both | both >> 28 } as u8;
        }
    }

    /// The code of each lane's f32.
    ///
    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    unsafe fn encode<S: Simd>(&self, bits: S::Words, steps: &[[f32; 8]; 4], by_rank: &[u8; 16]) -> S::Words {
        let (zero, magnitude) = (S::splat_f32(0.0), S::and(bits, S::splat(u32::MAX >> 1)));
        // The comparison leaves out NaN, which so becomes 0.
        let ranked = S::from_bits(S::and(if self.signed { magnitude } else { bits }, S::greater(S::from_bits(magnitude), zero)));
        let mut rank = S::splat(0);
        for (step, thresholds) in steps.iter().enumerate().take(self.codes.len().ilog2() as usize) {
            let threshold = match step {
                0 => S::splat_f32(thresholds[0]),
                1 | 2 => S::look_up_4(thresholds.first_chunk().expect("it has eight"), rank),
                _ => S::look_up_8(thresholds, rank),
            };
            rank = S::sub(S::add(rank, rank), S::greater(ranked, threshold));
        }
        if !self.signed {
            return rank;
        }
        let sign = S::and(S::greater(zero, S::from_bits(bits)), S::splat(8));
        S::or(S::look_up_bytes(by_rank, rank), sign)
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
