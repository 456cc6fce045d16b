//! A few tokens times a weight that has a coding. Codes go from memory to the sums in registers, a strip at a time.

use super::tile::{Accumulators, Tile};
use super::x::Form;
use crate::runtime::cpu::simd::Simd;
use crate::runtime::cpu::{Arena, Prefetcher};

/// # Safety
/// The weight is in host memory and has a coding, x is in lines that suit it, and this CPU supports the instruction set,
/// which is not the portable one.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], _: &mut Arena) {
    let lanes = with_isa!(tile.isa, S => S::LANES);
    let (weight, x) = (tile.weight, tile.x);
    let mut ahead = weight.prefetcher(tile.rows.start, lanes, x.k);
    for row in tile.rows.clone().step_by(lanes) {
        let (unpacker, strip) = tile.strip(weight.strip_start(row, lanes), 0, x.k);
        let mut prefetcher = ahead;
        ahead = ahead.after(lanes * weight.row_bytes);
        for (token, acc) in acc.iter_mut().enumerate() {
            let sums = acc.0[row - tile.rows.start..][..lanes].as_mut_ptr();
            match x.form {
                Form::FloatLines => (unpacker.table_dot)(strip, x.line(token), prefetcher, sums),
                _ => (unpacker.dot)(strip, x.line(token), prefetcher, sums),
            }
            prefetcher = Prefetcher::IDLE;
        }
    }
    tile.align_last_strip(acc, lanes);
}
