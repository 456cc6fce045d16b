//! compressed-tensors' pack-quantized integers: row-major fields that are offset by half their range.

use super::common::group_strip::{self, Groups};
use super::common::groups::{self, Integers, field, word};
use super::matrix::{Matrix, read};
use super::params::WeightParams;
use super::strip::{Codes, Coding, Rows, Unpacker, split_nibbles};
use super::traits::{Encoder, FieldOrder, GroupEncoder, Packing, Traits};
use crate::base::DType;
use crate::runtime::cpu::simd::Simd;

pub const TRAITS: Traits = Traits {
    encoder: Some(Encoder::Groups(GroupEncoder { signed_bytes: false })),
    unpacker: Unpacker::of::<CtPacked>(),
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

impl Groups for CtPacked {
    const ONLY: Option<Coding> = None;

    fn coding(p: &WeightParams, _: i64) -> Option<Coding> {
        match p.bits {
            4 if p.zero_dtype != DType::I8 => Some(group_strip::NIBBLES),
            8 if p.zeros.is_null() => Some(Coding::SIGNED_BYTES),
            _ => None,
        }
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(matrix: &Matrix, coding: &Coding, row: usize, col: usize) -> Codes<S> {
        let stride = 4 * matrix.params.row_words as usize;
        let rows = Rows { first: matrix.data.add(row * stride), stride };
        if coding.bits < 8 {
            return split_nibbles::<S>(rows.after(col / 2).words::<S, 4>(), false);
        }
        let mut codes = rows.after(col).words::<S, 8>();
        for code in &mut codes {
            *code = S::xor(*code, S::splat_byte(0x80));
        }
        codes
    }
}
