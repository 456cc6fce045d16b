//! AWQ's "gemm" layout: 4-bit codes and zero points, both packed along N, in transposed planes.

use super::common::group_strip::{self, Groups};
use super::common::groups::{self, Integers, word};
use super::matrix::{Matrix, read};
use super::params::WeightParams;
use super::plane::Plane;
use super::strip::{Codes, Coding, Unpacker};
use super::traits::{FieldOrder, Packing, Traits};
use crate::runtime::cpu::simd::Simd;

pub const TRAITS: Traits = Traits {
    other_planes: &[Plane::Zeros],
    unpacker: Unpacker::of::<Awq>(),
    ..groups::traits::<Awq>(Packing::Fields { order: FieldOrder::TransposedAlongRows, widths: &[4] })
};

struct Awq;

/// A word's nibbles hold its rows 0, 2, 4, 6, 1, 3, 5 and 7.
#[inline(always)]
fn place(row: usize) -> usize {
    row % 8 / 2 + row % 2 * 4
}

/// # Safety
/// The plane has this line and this row.
#[inline(always)]
unsafe fn nibble(matrix: &Matrix, plane: *const u8, line: usize, row: usize) -> i32 {
    (word(plane, line, matrix.params.row_words as usize, row / 8) >> (4 * place(row)) & 15) as i32
}

impl Integers for Awq {
    #[inline(always)]
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32 {
        nibble(matrix, matrix.data, col, row)
    }

    #[inline(always)]
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32) {
        (matrix.scale(group * matrix.params.stored_rows as usize + row), nibble(matrix, matrix.zeros, group, row))
    }
}

impl Groups for Awq {
    const ONLY: Option<Coding> = Some(group_strip::NIBBLES);

    fn coding(p: &WeightParams, rows: i64) -> Option<Coding> {
        (p.row_offset % 8 == 0 && rows % 8 == 0).then_some(group_strip::NIBBLES)
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(matrix: &Matrix, _: &Coding, row: usize, col: usize) -> Codes<S> {
        let pitch = 4 * matrix.params.row_words as usize;
        let mut from = matrix.data.add(col * pitch + row / 8 * 4);
        let shifts = S::gather(|lane| 4 * place(row + lane) as u32);
        let mut codes = [S::splat(0); 8];
        for pair in codes.as_chunks_mut::<2>().0 {
            for i in 0..8 {
                let words = S::gather(|lane| read(from, lane / 8));
                let code = S::and(S::shr_each(words, shifts), S::splat(15));
                pair[i % 2] = S::or(pair[i % 2], S::shl(code, i / 2 * 8));
                from = from.wrapping_add(pitch);
            }
        }
        codes
    }
}
