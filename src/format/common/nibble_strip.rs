//! Unpacks the formats that have a plane of 4-bit codes, and one of scales.

use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Coding, Rows, Sink, Strip, Strips, Unpacked, split_nibbles};
use crate::runtime::cpu::prefetch;
use crate::runtime::cpu::simd::{Simd, Vector};
use std::mem::MaybeUninit;
use std::ops::Range;

/// bitsandbytes' formats: a table of any numbers, with the even value in the high nibble.
pub struct Absmax;

/// E2M1 values, with a scale for each block or each half.
pub struct E2m1<const HALVES: bool>;

impl Strips for Absmax {
    const KEEPS_TABLE: bool = true;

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
    let Strip { matrix, coding, span, .. } = strip;
    let coding = coding.known_as(known);
    let first = matrix.index(span);
    let mut rows = Rows { first: matrix.data.add(first / 2), stride: matrix.params.stored_cols as usize / 2 };
    let mut scales = [const { MaybeUninit::<S::F32>::uninit() }; SCALES_AT_ONCE];
    let at_once = SCALES_AT_ONCE / coding.parts() * BLOCK_COLS;
    for start in (first..first + span.count).step_by(at_once) {
        let count = at_once.min(first + span.count - start);
        read_scales(&strip, start..start + count, scales.as_mut_ptr().cast());
        for scales in scales.chunks_exact(coding.parts()).take(count / BLOCK_COLS) {
            let codes = split_nibbles::<S>(rows.words::<S, 4>(), high_first);
            let codes = if coding.in_table { codes } else { coding.look_up::<S>(codes) };
            let scales = [scales[0].assume_init(), scales[coding.parts() - 1].assume_init()];
            sink.take(&coding, &Unpacked { codes, scales, minima: [S::splat_f32(0.0); 2] });
            rows = rows.after(BLOCK_COLS / 2);
        }
    }
}

/// Reading them apart from the codes keeps the many types of scale out of that loop.
const SCALES_AT_ONCE: usize = 32;

/// Stores a vector for each block, or half, of some values. Those are of the strip's first row in the flattened matrix.
///
/// # Safety
/// As for `Strips::unpack`, and `to` has room.
#[inline(never)]
unsafe fn read_scales(strip: &Strip, values: Range<usize>, mut to: *mut f32) {
    let p = *strip.matrix.params;
    let matrix = strip.matrix.over(&p);
    let (cols, blocksize, shift) = (p.stored_cols as usize, p.blocksize as usize, p.block_shift as u32);
    let part = blocksize.min(BLOCK_COLS);
    let bytes = p.scale_dtype.size() as usize;
    with_isa!(strip.isa, S => {
        // The scales of the next strip are one run, which this one's columns divide among themselves.
        let col = values.start - matrix.index(strip.span);
        let ahead = values.start + S::LANES * cols + (S::LANES - 1) * (strip.span.col as usize + col);
        let mut later = matrix.scales.wrapping_add((ahead >> shift) * bytes);
        let factor = S::splat_f32(strip.coding.factor);
        let mut index = values.start;
        while index < values.end {
            prefetch(later);
            later = later.wrapping_add(S::LANES.wrapping_mul(bytes));
            // Where blocks span rows, each row's scale changes at a different column.
            let (scales, end) = if cols & (blocksize - 1) != 0 {
                (S::gather_f32(|row| matrix.scale((index + row * cols) >> shift)), index + part)
            } else {
                (matrix.scales::<S>(index >> shift, cols >> shift), values.end.min((index | (blocksize - 1)) + 1))
            };
            while index < end {
                S::mul_f32(scales, factor).store(to);
                to = to.add(S::LANES);
                index = index.wrapping_add(part);
            }
        }
    })
}
