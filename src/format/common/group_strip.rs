//! Unpacks integer codes with a scale and a zero point for each group.

use super::groups::Integers;
use crate::format::matrix::Matrix;
use crate::format::params::WeightParams;
use crate::format::strip::{BLOCK_COLS, Codes, Coding, Sink, Strip, Strips, Unpacked};
use crate::runtime::cpu::simd::{MAX_LANES, Simd};

/// Taking a 4-bit zero point from a code and adding 16 leaves five bits.
pub const NIBBLES: Coding = Coding { evens_first: true, ..Coding::integers(5, 16) };

pub trait Groups: Integers {
    /// Its only coding, if it has just one, which spares compiling the other.
    const ONLY: Option<Coding>;

    /// [`NIBBLES`], whose zero points have four bits too, or signed bytes, whose zero point is 0, or None.
    fn coding(p: &WeightParams, rows: i64) -> Option<Coding>;

    /// From a stored row and column on. Mark it `#[inline(always)]`.
    ///
    /// # Safety
    /// As for `Strips::unpack`, for one block of a weight with this coding.
    unsafe fn codes<S: Simd>(matrix: &Matrix, coding: &Coding, row: usize, col: usize) -> Codes<S>;
}

impl<F: Groups> Strips for F {
    fn coding(p: &WeightParams, rows: i64, _: bool) -> Option<Coding> {
        <F as Groups>::coding(p, rows)
    }

    #[inline(always)]
    unsafe fn unpack<S: Simd>(strip: Strip, sink: &mut impl Sink<S>) {
        match F::ONLY.as_ref().unwrap_or(strip.coding).bits {
            8 => unpack::<F, S>(strip, &Coding::SIGNED_BYTES, sink),
            _ => unpack::<F, S>(strip, &NIBBLES, sink),
        }
    }
}

/// # Safety
/// As for `Strips::unpack`, and the weight has this coding.
#[inline(always)]
unsafe fn unpack<F: Groups, S: Simd>(Strip { matrix, span, .. }: Strip, coding: &Coding, sink: &mut impl Sink<S>) {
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
        let excess = |lane: usize| if coding.bits == 8 { 0 } else { (groups[lane].1 as u8).wrapping_sub(coding.zero) };
        let excess = S::gather(|lane| u32::from_le_bytes([excess(lane); 4]));
        let group_end = end.min((group + 1) * blocksize);
        for col in (start..group_end).step_by(BLOCK_COLS) {
            let mut codes = F::codes::<S>(&matrix, coding, row, col);
            for code in &mut codes {
                *code = S::sub_bytes(*code, excess);
            }
            sink.take(coding, &Unpacked::scaled(codes, scale));
        }
        start = group_end;
    }
}
