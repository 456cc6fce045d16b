//! The vector forms of `ggml.rs`, which unpack a strip of GGUF's blocks.

use crate::format::strip::{Codes, Rows, Unpacked, byte_fields};
use crate::runtime::cpu::simd::Simd;

/// Fields `32 * block` on of `ggml::fields`, for runs of 16 bytes or more.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn fields<S: Simd, const BITS: usize, const RUN: usize>(words: &[S::Words], block: usize) -> Codes<S> {
    let mut codes = [words[0]; 8];
    for (i, code) in codes.iter_mut().enumerate() {
        let field = 32 * block + 4 * i;
        let pass = field / RUN;
        *code = byte_fields::<S>(words[(pass / (8 / BITS) * RUN + field % RUN) / 4], pass % (8 / BITS) * BITS, BITS);
    }
    codes
}

/// The 32 nibbles of a small block.
///
/// # Safety
/// Each row has 16 bytes here, and this CPU supports `S`.
#[inline(always)]
pub unsafe fn nibbles<S: Simd>(rows: Rows) -> Codes<S> {
    fields::<S, 4, 16>(&rows.words::<S, 4>(), 0)
}

/// Codes from their low `shift` bits and the rest.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn join<S: Simd>(mut low: Codes<S>, high: Codes<S>, shift: usize) -> Codes<S> {
    for (low, high) in low.iter_mut().zip(high) {
        *low = S::or(*low, S::shl(high, shift));
    }
    low
}

/// The codes of Q5_0 and Q5_1: a word of fifth bits, and then the nibbles.
///
/// # Safety
/// Each row has 20 bytes here, and this CPU supports `S`.
#[inline(always)]
pub unsafe fn five_bits<S: Simd>(rows: Rows) -> Codes<S> {
    let bits = rows.word::<S>();
    let mut codes = nibbles::<S>(rows.after(4));
    for (i, code) in codes.iter_mut().enumerate() {
        // The product has a copy of the nibble at every seventh bit, and so bit j of it at bit 4 of byte j.
        let spread = S::mul(S::and(S::shr(bits, 4 * i), S::splat(15)), S::splat(0x0204_0810));
        *code = S::or(*code, S::and(spread, S::splat_byte(16)));
    }
    codes
}

/// `factor` times signed byte `index` of some words.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn times_byte<S: Simd>(factor: S::F32, words: &[S::Words], index: usize) -> S::F32 {
    // An f16 stays normal when it is divided by the unit.
    S::mul_f32(S::mul_f32(factor, S::splat_f32(1.0 / S::BYTE_UNIT)), S::byte_to_f32(words[index / 4], index % 4))
}

/// The same for both halves of a block.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn times_halves<S: Simd>(factor: S::F32, words: &[S::Words], block: usize) -> [S::F32; 2] {
    [times_byte::<S>(factor, words, 2 * block), times_byte::<S>(factor, words, 2 * block + 1)]
}

/// `ggml::SixBitScales`.
pub struct SixBitScales<S: Simd> {
    scale: S::F32,
    negated_minimum: S::F32,
    scales: [S::Words; 2],
    minima: [S::Words; 2],
}

impl<S: Simd> SixBitScales<S> {
    /// # Safety
    /// Each row has them here, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn read(rows: Rows) -> Self {
        let [_, scales, minima, nibbles] = rows.words::<S, 4>();
        let [scale_tops, minimum_tops] = [S::shr(scales, 2), S::shr(minima, 2)];
        let top = S::splat_byte(0x30);
        Self {
            scale: rows.f16::<S>(),
            negated_minimum: S::mul_f32(rows.after(2).f16::<S>(), S::splat_f32(-1.0)),
            scales: [byte_fields::<S>(scales, 0, 6), S::or(byte_fields::<S>(nibbles, 0, 4), S::and(scale_tops, top))],
            minima: [byte_fields::<S>(minima, 0, 6), S::or(byte_fields::<S>(nibbles, 4, 4), S::and(minimum_tops, top))],
        }
    }

    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn block(&self, block: usize, codes: Codes<S>) -> Unpacked<S> {
        let minimum = times_byte::<S>(self.negated_minimum, &self.minima, block);
        Unpacked::new(codes, times_byte::<S>(self.scale, &self.scales, block), minimum)
    }
}
