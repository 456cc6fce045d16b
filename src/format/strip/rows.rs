//! Reading a strip's stored bytes, with a row in each lane.

use super::block::Codes;
use crate::format::matrix::read;
use crate::runtime::cpu::simd::Simd;

/// A place in each of a strip's rows.
#[derive(Clone, Copy)]
pub struct Rows {
    pub first: *const u8,
    pub stride: usize,
}

impl Rows {
    #[inline(always)]
    pub fn after(self, bytes: usize) -> Self {
        Self { first: self.first.wrapping_add(bytes), ..self }
    }

    /// # Safety
    /// The row has a `T` here.
    #[inline(always)]
    pub unsafe fn read<T>(self, row: usize) -> T {
        read(self.first.add(row.wrapping_mul(self.stride)), 0)
    }

    /// # Safety
    /// Each row has an f16 here, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn f16<S: Simd>(self) -> S::F32 {
        S::load_f16_column(self.first, self.stride)
    }

    /// # Safety
    /// Each row has a word here, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn word<S: Simd>(self) -> S::Words {
        S::load_column(self.first, self.stride)
    }

    /// # Safety
    /// Each row has `N` words here, a multiple of four, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn words<S: Simd, const N: usize>(self) -> [S::Words; N] {
        let mut words = [S::splat(0); N];
        for (i, four) in words.as_chunks_mut().0.iter_mut().enumerate() {
            *four = S::load_rows(self.first.add(16 * i), self.stride);
        }
        words
    }
}

/// `bits` bits of each byte, from `shift` up.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn byte_fields<S: Simd>(words: S::Words, shift: usize, bits: usize) -> S::Words {
    S::and(S::shr(words, shift), S::splat_byte(u8::MAX >> (8 - bits)))
}

/// Words of eight nibbles as codes that have their evens first. `high_first` has those in the high nibbles.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
pub unsafe fn split_nibbles<S: Simd>(words: [S::Words; 4], high_first: bool) -> Codes<S> {
    let mut codes = [words[0]; 8];
    for (pair, word) in codes.as_chunks_mut().0.iter_mut().zip(words) {
        let (low, high) = (byte_fields::<S>(word, 0, 4), byte_fields::<S>(word, 4, 4));
        *pair = if high_first { [high, low] } else { [low, high] };
    }
    codes
}
