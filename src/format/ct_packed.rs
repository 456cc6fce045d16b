//! compressed-tensors' pack-quantized integers: row-major fields that are offset by half their range.

use super::common::groups::{self, Integers, field, word};
use super::matrix::{Matrix, read};
use super::traits::{Encoder, FieldOrder, GroupEncoder, Packing, Traits};
use crate::base::DType;

pub const TRAITS: Traits = Traits {
    encoder: Some(Encoder::Groups(GroupEncoder { signed_bytes: false })),
    ..groups::traits::<CtPacked>(Packing::Fields { order: FieldOrder::RowMajor, widths: &[1, 2, 3, 4, 5, 6, 7, 8] })
};

struct CtPacked;

impl Integers for CtPacked {
    #[inline(always)]
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32 {
        field(|i| word(matrix.data, row, matrix.params.row_words as usize, i), col, matrix.params.bits)
    }

    /// Zero points in words are packed along N, with the codes' offset. Those in bytes are signed.
    #[inline(always)]
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32) {
        let p = matrix.params;
        let tile_row = row / p.block_rows as usize;
        let groups = p.scale_cols as usize;
        let tile = tile_row * groups + group;
        let zero = match p.zero_dtype {
            DType::I32 => field(|i| word(matrix.zeros, i, groups, group), tile_row, p.bits),
            DType::I8 => p.zero + i32::from(read::<i8>(matrix.zeros, tile)),
            _ => p.zero,
        };
        (matrix.scale(tile), zero)
    }
}
