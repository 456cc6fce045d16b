//! Unpacks the formats that have a plane of 4-bit codes, and one of scales.

use crate::format::matrix::{Matrix, Span};
use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Coding, Rows, Unpacked, Unpacker, split_nibbles};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;

pub const UNPACKER: Option<Unpacker> = Some(Unpacker { coding, unpack });

fn coding(p: &WeightParams, _: i64, may_round: bool) -> Option<Coding> {
    Some(Coding { halves: p.blocksize < BLOCK_COLS as i64, evens_first: true, ..Coding::of_table(&p.nibbles, may_round) })
}

/// # Safety
/// As for `Unpacker::unpack`.
unsafe fn unpack(matrix: &Matrix, coding: &Coding, span: Span, to: *mut u8, isa: Isa) {
    with_isa!(isa, S => {
        let blocks = std::slice::from_raw_parts_mut(to.cast::<Unpacked<S>>(), span.count / BLOCK_COLS);
        unpack_scales(matrix, coding, span, blocks);
        match (matrix.params.high_nibble_first, coding.in_table) {
            (true, true) => unpack_codes(matrix, None, true, span, blocks),
            (true, false) => unpack_codes(matrix, Some(*coding), true, span, blocks),
            (false, in_table) => unpack_codes(matrix, (!in_table).then_some(*coding), false, span, blocks),
        }
    })
}

/// # Safety
/// As for [`unpack`].
#[inline(always)]
unsafe fn unpack_codes<S: Simd>(
    matrix: &Matrix,
    entries: Option<Coding>,
    high_first: bool,
    span: Span,
    blocks: &mut [Unpacked<S>],
) {
    let mut rows = Rows { first: matrix.data.add(matrix.index(span) / 2), stride: matrix.params.stored_cols as usize / 2 };
    for block in blocks {
        let codes = split_nibbles::<S>(rows.words::<S, 4>(), high_first);
        block.codes = match &entries {
            Some(coding) => coding.look_up::<S>(codes),
            None => codes,
        };
        rows = rows.after(BLOCK_COLS / 2);
    }
}

/// # Safety
/// As for [`unpack`].
#[inline(always)]
unsafe fn unpack_scales<S: Simd>(matrix: &Matrix, coding: &Coding, span: Span, blocks: &mut [Unpacked<S>]) {
    let p = *matrix.params;
    let matrix = matrix.over(&p);
    let (first, cols, shift) = (matrix.index(span), p.stored_cols as usize, p.block_shift as u32);
    let inside_block = p.blocksize as usize - 1;
    let factor = S::splat_f32(coding.factor);
    let mut scale = factor;
    let parts = if coding.halves { 2 } else { 1 };
    let mut index = first;
    for block in blocks {
        for part in 0..parts {
            // Where blocks span rows, each row's scale changes at a different column.
            if cols & inside_block != 0 {
                let place = |row: usize| index.wrapping_add(row.wrapping_mul(cols)).wrapping_shr(shift);
                scale = S::mul_f32(S::gather_f32(|row| matrix.scale(place(row))), factor);
            } else if index & inside_block == 0 || index == first {
                scale = S::mul_f32(matrix.scales::<S>(index.wrapping_shr(shift), cols.wrapping_shr(shift)), factor);
            }
            block.scales[part] = scale;
            block.minima[part] = S::splat_f32(0.0);
            index = index.wrapping_add(BLOCK_COLS >> (parts - 1));
        }
    }
}
