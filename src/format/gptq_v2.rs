//! GPTQ's second version: codes packed along K and zero points along N, in transposed planes.

use super::common::groups::{self, Integers, field, word};
use super::matrix::Matrix;
use super::traits::{FieldOrder, Packing, Traits};

pub const TRAITS: Traits = groups::traits::<GptqV2>(PACKING);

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
