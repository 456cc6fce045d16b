//! The one form that the CPU's matmul kernels read quantized weights in.
//!
//! A strip is as many adjacent rows as a vector has 32-bit lanes. A format unpacks a strip's codes to bytes, with a row
//! in each lane, so the kernels need no horizontal sum, apply scales as vectors, and know no format:
//!
//! ```text
//!            lane 0       lane 1
//! codes[0]   row 0, 0..4  row 1, 0..4  ...
//! codes[1]   row 0, 4..8  row 1, 4..8  ...
//! ```

use super::matrix::{Matrix, Span, read};
use super::params::WeightParams;
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;

/// The columns of an [`Unpacked`] block.
pub const BLOCK_COLS: usize = 32;

/// A strip's codes for [`BLOCK_COLS`] columns.
pub type Codes<S> = [<S as Simd>::Words; BLOCK_COLS / 4];

/// `value = scale * (code - zero) + minimum`, with the zero of its [`Coding`].
#[repr(C)]
pub struct Unpacked<S: Simd> {
    pub codes: Codes<S>,
    /// The second of each is set only if the coding has halves.
    pub scales: [S::F32; 2],
    pub minima: [S::F32; 2],
}

/// What one weight's unpacked codes mean.
#[derive(Clone, Copy)]
pub struct Coding {
    /// Codes are under 2^bits, which is at most 64. With 8 they are signed instead.
    pub bits: u8,
    pub zero: u8,
    /// Whether each 16 columns have their own scale and minimum. The codes then have at most 6 bits.
    pub halves: bool,
    /// Whether each 8 columns come in the order 0 2 4 6 1 3 5 7, as a word's low and high nibbles do.
    pub evens_first: bool,
    /// Whether the codes index the weight's table, whose entry then stands for `code - zero`.
    pub in_table: bool,
    /// For a format with a table: the code that each entry is unpacked to, and what that multiplies the scales by.
    pub(super) entries: [u8; 16],
    pub(super) factor: f32,
}

pub struct Unpacker {
    /// For a view of so many rows, or None if it cannot be unpacked. The flag lets a table be rounded to 8 bits.
    pub coding: fn(&WeightParams, i64, bool) -> Option<Coding>,
    /// Unpacks the strip whose first row is the span's, to an [`Unpacked`] of the instruction set for each block.
    ///
    /// # Safety
    /// The coding is the weight's, the strip is in it and is made of whole blocks of both kinds, the destination covers
    /// them, and this CPU supports the instruction set. It starts a multiple of its height from the first or last row.
    pub unpack: unsafe fn(&Matrix, &Coding, Span, *mut u8, Isa),
}

impl Coding {
    pub(super) const fn integers(bits: u8, zero: u8) -> Self {
        Self { bits, zero, halves: false, evens_first: false, in_table: false, entries: [0; 16], factor: 1.0 }
    }

    pub(super) const fn in_halves(self) -> Self {
        Self { halves: true, ..self }
    }

    /// For 4-bit codes that index `table`. They become integers if its entries are whole or halves, or `may_round`.
    pub(super) fn of_table(table: &[f32; 16], may_round: bool) -> Self {
        let largest = table.iter().fold(0.0, |largest: f32, entry| largest.max(entry.abs()));
        let is_whole = |times: f32| table.iter().all(|entry| f32::from((entry * times) as i8) == entry * times);
        let Some(times) = [1.0, 2.0].into_iter().find(|&times| is_whole(times)).or(may_round.then_some(127.0 / largest))
        else {
            return Self { in_table: true, ..Self::integers(4, 0) };
        };
        let (bits, zero) = if largest * times < 16.0 { (5, 16) } else { (8, 0) };
        let code = |entry: f32| ((entry * times + 0.5f32.copysign(entry)) as i8 + zero as i8) as u8;
        Self { entries: table.map(code), factor: 1.0 / times, ..Self::integers(bits, zero) }
    }

    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub(super) unsafe fn look_up<S: Simd>(&self, mut codes: Codes<S>) -> Codes<S> {
        for code in &mut codes {
            *code = S::look_up_bytes(&self.entries, *code);
        }
        codes
    }
}

impl<S: Simd> Unpacked<S> {
    /// For a coding without halves.
    #[inline(always)]
    pub(super) fn set(&mut self, codes: Codes<S>, scale: S::F32, minimum: S::F32) {
        self.codes = codes;
        self.scales[0] = scale;
        self.minima[0] = minimum;
    }

    /// The same, with no minimum.
    ///
    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub(super) unsafe fn set_scaled(&mut self, codes: Codes<S>, scale: S::F32) {
        self.set(codes, scale, S::splat_f32(0.0));
    }
}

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
        S::gather_f16(|row| self.read(row))
    }

    /// # Safety
    /// Each row has a word here, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn word<S: Simd>(self) -> S::Words {
        S::gather(|row| self.read(row))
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
