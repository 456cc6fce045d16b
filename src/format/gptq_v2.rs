//! GPTQ's second version: codes packed along K and zero points along N, in transposed planes.

use super::common::group_strip::{self, Groups};
use super::common::groups::{self, Integers, field, word};
use super::matrix::Matrix;
use super::params::WeightParams;
use super::strip::{Codes, Coding, Unpacker, split_nibbles};
use super::traits::{FieldOrder, Packing, Traits};
use crate::runtime::cpu::prefetch;
use crate::runtime::cpu::simd::Simd;

pub const TRAITS: Traits = Traits { unpacker: Unpacker::of::<GptqV2>(), ..groups::traits::<GptqV2>(PACKING) };

pub const PACKING: Packing = Packing::Fields { order: FieldOrder::Transposed, widths: &[2, 3, 4, 8] };

pub struct GptqV2;

impl GptqV2 {
    /// The scale, and the field of zero points after `adjust` has been applied to each of their words.
    ///
    /// # Safety
    /// The weight has this row and this group.
    #[inline(always)]
    pub unsafe fn adjusted_group(matrix: &Matrix, row: usize, group: usize, adjust: impl Fn(u32) -> u32) -> (f32, i32) {
        let rows = matrix.params.stored_rows as usize;
        let bits = matrix.params.bits;
        let pitch = (rows * bits as usize).div_ceil(32);
        (matrix.scale(group * rows + row), field(|i| adjust(word(matrix.zeros, group, pitch, i)), row, bits))
    }
}

impl Integers for GptqV2 {
    #[inline(always)]
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32 {
        field(|i| word(matrix.data, i, matrix.params.row_words as usize, row), col, matrix.params.bits)
    }

    #[inline(always)]
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32) {
        Self::adjusted_group(matrix, row, group, |word| word)
    }
}

impl Groups for GptqV2 {
    const ONLY: Option<Coding> = Some(group_strip::NIBBLES);

    fn coding(p: &WeightParams, _: i64) -> Option<Coding> {
        (p.bits == 4).then_some(group_strip::NIBBLES)
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(matrix: &Matrix, _: &Coding, row: usize, col: usize) -> Codes<S> {
        let pitch = 4 * matrix.params.row_words as usize;
        let mut from = matrix.data.add(col / 8 * pitch + 4 * row);
        let mut words = [S::splat(0); 4];
        for word in &mut words {
            *word = S::load(from);
            // For a later strip. Lines this far apart defeat the hardware's prefetcher.
            prefetch(from.wrapping_add(128));
            from = from.wrapping_add(pitch);
        }
        split_nibbles::<S>(words, false)
    }
}
