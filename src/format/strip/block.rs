//! An unpacked block, what its codes mean, and the blocks of x that it is multiplied by.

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
    /// Without them, every minimum is 0.
    pub has_minima: bool,
    /// Whether each 8 columns come in the order 0 2 4 6 1 3 5 7, as a word's low and high nibbles do.
    pub evens_first: bool,
    /// Whether the codes index the weight's table, whose entry then stands for `code - zero`.
    pub in_table: bool,
    /// Promises that x has one term for each block, as it does where a table is rounded.
    pub is_rounded: bool,
    /// For a format with a table: the code that each entry is unpacked to, and what that multiplies the scales by.
    pub entries: [u8; 16],
    pub factor: f32,
}

pub trait Sink<S: Simd> {
    /// The coding is the weight's, spelled with constants so that branches on it fold.
    ///
    /// # Safety
    /// The sink has room for another block, and this CPU supports `S`.
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>);
}

/// A block of x as `value = scale * code`, as in ggml's Q8_1, in the order of the weight's columns.
///
/// One term is x rounded to 8 bits. Several add up to x exactly, as in the Ozaki scheme.
#[repr(C)]
pub struct Term {
    pub codes: [u32; BLOCK_COLS / 4],
    pub scale: f32,
    /// Of all its values, and of each half.
    pub sum: f32,
    pub half_sums: [f32; 2],
    /// Whether the next term is the next block's.
    pub is_last: bool,
}

impl Coding {
    /// What [`Self::of_table`] gives: for entries under 16, for others that are integers, and for the rest.
    pub const SMALL_ENTRIES: Self = Self::integers(5, 16);
    pub const SIGNED_BYTES: Self = Self::integers(8, 0);
    pub const IN_TABLE: Self = Self { in_table: true, ..Self::integers(4, 0) };

    pub const fn integers(bits: u8, zero: u8) -> Self {
        Self {
            bits,
            zero,
            halves: false,
            has_minima: false,
            evens_first: false,
            in_table: false,
            is_rounded: false,
            entries: [0; 16],
            factor: 1.0,
        }
    }

    pub const fn in_halves(self) -> Self {
        Self { halves: true, ..self }
    }

    pub const fn with_minima(self) -> Self {
        Self { has_minima: true, ..self }
    }

    /// The scales that a block has.
    #[inline(always)]
    pub const fn parts(&self) -> usize {
        if self.halves { 2 } else { 1 }
    }

    /// For 4-bit codes that index `table`. They become integers if its entries are whole or halves, or `may_round`.
    pub fn of_table(table: &[f32; 16], may_round: bool) -> Self {
        let largest = table.iter().fold(0.0, |largest: f32, entry| largest.max(entry.abs()));
        let is_whole = |times: f32| table.iter().all(|entry| f32::from((entry * times) as i8) == entry * times);
        let Some(times) =
            [1.0, 2.0].into_iter().find(|&times| is_whole(times)).or(may_round.then_some(127.0 / largest))
        else {
            return Self::IN_TABLE;
        };
        let known = if largest * times < 16.0 { Self::SMALL_ENTRIES } else { Self::SIGNED_BYTES };
        let code = |entry: f32| ((entry * times + 0.5f32.copysign(entry)) as i8 + known.zero as i8) as u8;
        Self { entries: table.map(code), factor: 1.0 / times, ..known }
    }

    /// Its table's entries with another's constants.
    #[inline(always)]
    pub fn known_as(&self, known: Self) -> Self {
        Self { entries: self.entries, factor: self.factor, ..known }
    }

    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn look_up<S: Simd>(&self, mut codes: Codes<S>) -> Codes<S> {
        for code in &mut codes {
            *code = S::look_up_bytes(&self.entries, *code);
        }
        codes
    }
}

impl<S: Simd> Unpacked<S> {
    /// For a coding without halves.
    #[inline(always)]
    pub fn new(codes: Codes<S>, scale: S::F32, minimum: S::F32) -> Self {
        Self { codes, scales: [scale; 2], minima: [minimum; 2] }
    }

    /// The same, with no minimum.
    ///
    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn scaled(codes: Codes<S>, scale: S::F32) -> Self {
        Self::new(codes, scale, S::splat_f32(0.0))
    }
}
