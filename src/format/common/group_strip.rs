//! Unpacks integer codes with a scale and a zero point for each group.

use super::groups::Integers;
use crate::format::matrix::{Matrix, Span};
use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Codes, Coding, Unpacked, Unpacker};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::{MAX_LANES, Simd};

/// Taking a 4-bit zero point from a code and adding this leaves five bits.
const ZERO: u8 = 16;

pub const NIBBLES: Coding = Coding { evens_first: true, ..Coding::integers(5, ZERO) };
pub const SIGNED_BYTES: Coding = Coding::integers(8, 0);

pub trait Strips: Integers {
    /// [`NIBBLES`], whose zero points have four bits too, or [`SIGNED_BYTES`], whose zero point is 0, or None.
    fn coding(p: &WeightParams, rows: i64) -> Option<Coding>;

    /// From a stored row and column on. Mark it `#[inline(always)]`.
    ///
    /// # Safety
    /// As for `Unpacker::unpack`, for one block.
    unsafe fn codes<S: Simd>(matrix: &Matrix, row: usize, col: usize) -> Codes<S>;
}

pub const fn unpacker<F: Strips>() -> Option<Unpacker> {
    Some(Unpacker { coding: coding::<F>, unpack: unpack::<F> })
}

fn coding<F: Strips>(p: &WeightParams, rows: i64, _: bool) -> Option<Coding> {
    F::coding(p, rows)
}

/// # Safety
/// As for `Unpacker::unpack`, and the weight is of `F`.
unsafe fn unpack<F: Strips>(matrix: &Matrix, coding: &Coding, span: Span, to: *mut u8, isa: Isa) {
    with_isa!(isa, S => unpack_to::<F, S>(matrix, coding, span, to.cast()))
}

/// # Safety
/// As for [`unpack`].
#[inline(always)]
unsafe fn unpack_to<F: Strips, S: Simd>(matrix: &Matrix, coding: &Coding, span: Span, mut to: *mut Unpacked<S>) {
    let p = *matrix.params;
    let matrix = matrix.over(&p);
    let row = (p.row_offset + span.row) as usize;
    let mut start = (p.col_offset + span.col) as usize;
    let end = start + span.count;
    let blocksize = p.blocksize as usize;
    while start < end {
        let group = start / blocksize;
        let mut groups = [(0.0, 0); MAX_LANES];
        for (lane, to) in groups[..S::LANES].iter_mut().enumerate() {
            *to = F::group(&matrix, row + lane, group);
        }
        let scale = S::gather_f32(|lane| groups[lane].0 * p.factor);
        let excess = |lane: usize| if coding.zero == ZERO { (groups[lane].1 as u8).wrapping_sub(ZERO) } else { 0 };
        let excess = S::gather(|lane| u32::from_le_bytes([excess(lane); 4]));
        let group_end = end.min((group + 1) * blocksize);
        for col in (start..group_end).step_by(BLOCK_COLS) {
            let mut codes = F::codes::<S>(&matrix, row, col);
            for code in &mut codes {
                *code = S::sub_bytes(*code, excess);
            }
            (*to).set_scaled(codes, scale);
            to = to.add(1);
        }
        start = group_end;
    }
}
