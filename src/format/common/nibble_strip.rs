//! Unpacks the formats that have a plane of 4-bit codes, and one of scales.

use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Coding, Rows, Sink, Strip, Strips, Unpacked, split_nibbles};
use crate::runtime::cpu::prefetch;
use crate::runtime::cpu::simd::Simd;

/// bitsandbytes' formats: a table of any numbers, with the even value in the high nibble.
pub struct Absmax;

/// E2M1 values, with a scale for each block or each half.
pub struct E2m1<const HALVES: bool>;

impl Strips for Absmax {
    fn coding(p: &WeightParams, _: i64, may_round: bool) -> Option<Coding> {
        Some(Coding { evens_first: true, ..Coding::of_table(&p.nibbles, may_round) })
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>) {
        match strip.coding.in_table {
            true => unpack(strip, Coding::IN_TABLE, true, sink),
            false => unpack(strip, Coding::SIGNED_BYTES, true, sink),
        }
    }
}

impl<const HALVES: bool> Strips for E2m1<HALVES> {
    fn coding(p: &WeightParams, _: i64, _: bool) -> Option<Coding> {
        Some(Coding { evens_first: true, halves: HALVES, ..Coding::of_table(&p.nibbles, false) })
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>) {
        unpack(strip, Coding { halves: HALVES, ..Coding::SMALL_ENTRIES }, false, sink);
    }
}

/// # Safety
/// As for `Strips::unpack`, and the coding is `known`.
#[inline(always)]
unsafe fn unpack<S: Simd>(strip: Strip, known: Coding, high_first: bool, sink: &mut impl Sink<S>) {
    let p = *strip.matrix.params;
    let (matrix, coding) = (strip.matrix.over(&p), strip.coding.known_as(known));
    let (first, cols, shift) = (matrix.index(strip.span), p.stored_cols as usize, p.block_shift as u32);
    let inside_block = p.blocksize as usize - 1;
    let mut rows = Rows { first: matrix.data.add(first / 2), stride: cols / 2 };
    // The scales of the strip after the next are one run, which this one's columns divide among themselves.
    let scale_bytes = p.scale_dtype.size() as usize;
    let later = first + 2 * S::LANES * cols + (S::LANES - 1) * strip.span.col as usize;
    let mut later_scales = matrix.scales.wrapping_add((later >> shift) * scale_bytes);
    let mut index = first;
    let mut scales = [S::splat_f32(0.0); 2];
    for _ in 0..strip.span.count / BLOCK_COLS {
        for scale in &mut scales[..coding.parts()] {
            // Where blocks span rows, each row's scale changes at a different column.
            if cols & inside_block != 0 {
                let block = |row: usize| index.wrapping_add(row.wrapping_mul(cols)).wrapping_shr(shift);
                *scale = S::mul_f32(S::gather_f32(|row| matrix.scale(block(row))), S::splat_f32(coding.factor));
            } else if index & inside_block == 0 || index == first {
                let stored = matrix.scales::<S>(index.wrapping_shr(shift), cols.wrapping_shr(shift));
                *scale = S::mul_f32(stored, S::splat_f32(coding.factor));
                prefetch(later_scales);
                later_scales = later_scales.wrapping_add(S::LANES.wrapping_mul(scale_bytes));
            }
            index = index.wrapping_add(BLOCK_COLS / coding.parts());
        }
        let codes = split_nibbles::<S>(rows.words::<S, 4>(), high_first);
        let codes = if coding.in_table { codes } else { coding.look_up::<S>(codes) };
        sink.take(&coding, &Unpacked { codes, scales, minima: [S::splat_f32(0.0); 2] });
        rows = rows.after(BLOCK_COLS / 2);
    }
}
