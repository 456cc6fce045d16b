//! AWQ's "gemm" layout: 4-bit codes and zero points, both packed along N, in transposed planes.

use super::common::groups::{self, Integers, word};
use super::matrix::Matrix;
use super::plane::Plane;
use super::traits::{FieldOrder, Packing, Traits};

pub const TRAITS: Traits = Traits {
    other_planes: &[Plane::Zeros],
    ..groups::traits::<Awq>(Packing::Fields { order: FieldOrder::TransposedAlongRows, widths: &[4] })
};

struct Awq;

/// A word's nibbles hold its rows 0, 2, 4, 6, 1, 3, 5 and 7.
///
/// # Safety
/// The plane has this line and this row.
#[inline(always)]
unsafe fn nibble(matrix: &Matrix, plane: *const u8, line: usize, row: usize) -> i32 {
    let place = row % 8 / 2 + row % 2 * 4;
    (word(plane, line, matrix.params.row_words as usize, row / 8) >> (4 * place) & 15) as i32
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
