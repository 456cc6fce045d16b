//! One token times a weight that has a coding. Codes go from memory to the sums in registers, a strip at a time.

use super::tile::{Accumulators, Tile};
use super::x::{EVENS_FIRST, Form};
use crate::format::{BLOCK_COLS, FloatBlock};
use crate::runtime::cpu::Arena;
use crate::runtime::cpu::simd::Simd;

/// # Safety
/// The weight is in host memory and has a coding, x is one token that is summed or rounded, and this CPU supports the
/// instruction set.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], _: &mut Arena) {
    let lanes = with_isa!(tile.isa, S => S::LANES);
    let (weight, x) = (tile.weight, tile.x);
    for (row, sums) in tile.rows.clone().step_by(lanes).zip(acc[0].0.chunks_exact_mut(lanes)) {
        let (unpacker, strip) = tile.strip(weight.strip_start(row, lanes), 0, x.k);
        let prefetcher = weight.prefetcher(row, lanes, x.k);
        if x.form == Form::Rounded {
            (unpacker.rounded_dot)(strip, x.base.cast(), prefetcher, sums.as_mut_ptr());
            continue;
        }
        (unpacker.dot)(strip, x.base.cast(), prefetcher, sums.as_mut_ptr());
        for (row, sum) in (strip.span.row as usize..).zip(sums).filter(|(_, sum)| !sum.is_finite()) {
            *sum = decoded_dot(tile, row);
        }
    }
    tile.align_last_strip(acc, lanes);
}

/// Only decoded values say whether a sum is truly infinite or NaN.
///
/// # Safety
/// As for [`multiply`], with x summed.
#[cold]
unsafe fn decoded_dot(tile: &Tile, row: usize) -> f32 {
    let x = std::slice::from_raw_parts(tile.x.base.cast::<FloatBlock>(), tile.x.k / BLOCK_COLS);
    let mut weights = [0.0; BLOCK_COLS];
    let col = |place: usize| if tile.x.evens_first { place / 8 * 8 + EVENS_FIRST[place % 8] } else { place };
    let block_sum = |(block, x): (usize, &FloatBlock)| {
        tile.decode(row, block * BLOCK_COLS, BLOCK_COLS, &mut weights);
        (0..BLOCK_COLS).map(|place| weights[col(place)] * x.values[place]).sum::<f32>()
    };
    x.iter().enumerate().map(block_sum).sum()
}
