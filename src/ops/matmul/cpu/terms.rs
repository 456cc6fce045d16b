//! A block of x as 8-bit terms: one that is close to it, or several that add up to it.

use crate::base::number::{ROUNDER, absmax};
use crate::format::{BLOCK_COLS, Term};
use std::ops::Range;

/// The largest magnitudes for which an exact term's scale, its reciprocal and its sums are all normal numbers.
const SPLITTABLE: Range<f32> = 1e-33..1e30;

/// A block that is not finite gets a scale that is not, and one too small to be scaled becomes zeros.
#[inline(always)]
pub fn round(values: &[f32; BLOCK_COLS]) -> Term {
    let largest = absmax(values);
    let reciprocal = if (127.0 / largest).is_finite() { 127.0 / largest } else { 0.0 };
    nearest(values, largest / 127.0, reciprocal)
}

/// Each term is what the earlier ones left, rounded under a power of two, so nothing is lost. Returns false if the values
/// are extreme, or need more room.
///
/// # Safety
/// `room` can be written. It is left as what remains.
#[inline(always)]
pub unsafe fn split(mut values: [f32; BLOCK_COLS], room: &mut Range<*mut Term>) -> bool {
    let mut largest = absmax(&values);
    while room.start < room.end && (largest == 0.0 || SPLITTABLE.contains(&largest)) {
        // The largest code is from 64 to 127.
        let exponent = (largest * (128.0 / 127.0)).max(SPLITTABLE.start).to_bits() >> 23;
        let scale = f32::from_bits(exponent.wrapping_sub(6) << 23);
        let reciprocal = f32::from_bits((2 * 127 + 6u32).wrapping_sub(exponent) << 23);
        let term = nearest(&values, scale, reciprocal);
        values.iter_mut().for_each(|value| *value -= (*value * reciprocal + ROUNDER - ROUNDER) * scale);
        largest = absmax(&values);
        room.start.write(Term { is_last: largest == 0.0, ..term });
        room.start = room.start.add(1);
        if largest == 0.0 {
            return true;
        }
    }
    false
}

#[inline(always)]
fn nearest(values: &[f32; BLOCK_COLS], scale: f32, reciprocal: f32) -> Term {
    let mut codes = [0; BLOCK_COLS];
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (value * reciprocal + ROUNDER).to_bits() as i8;
    }
    let sum = |codes: &[i8]| codes.iter().fold(0i32, |sum, &code| sum.wrapping_add(code.into())) as f32;
    let (low, high) = (sum(&codes[..BLOCK_COLS / 2]), sum(&codes[BLOCK_COLS / 2..]));
    Term {
        // SAFETY: both are 32 bytes of integers.
        codes: unsafe { std::mem::transmute::<[i8; BLOCK_COLS], [u32; BLOCK_COLS / 4]>(codes) },
        scale,
        sum: scale * (low + high),
        half_sums: [scale * low, scale * high],
        is_last: true,
    }
}
