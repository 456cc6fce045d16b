//! A tile of the output, and the walk through its part of the weight that the kernels share.
//!
//! A panel is two strips of rows. The kernels take one through all of K before the next, so the weight is read once and
//! nearly in order, while they prefetch the next panel.

use super::x::{TILE_BLOCKS, TILE_K, Tokens};
use crate::base::DType;
use crate::format::{BLOCK_COLS, Coding, Destination, Format, Matrix, Span, Strip, Unpacked, Unpacker};
use crate::runtime::cpu::simd::{Simd, Vector};
use crate::runtime::cpu::{Isa, Prefetcher};
use std::ops::Range;

/// A multiple of every instruction set's panel.
pub const TILE_ROWS: usize = 64;

/// One token's accumulators.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Accumulators(pub [f32; TILE_ROWS]);

impl Accumulators {
    pub const ZERO: Self = Self([0.0; TILE_ROWS]);
}

/// A k-tile of each of a panel's strips.
pub type Blocks<S> = [[Unpacked<S>; TILE_BLOCKS]; 2];

/// One expert of one weight.
pub struct Operand<'a> {
    pub matrix: Matrix<'a>,
    pub format: &'a Format,
    pub coding: Option<Coding>,
    pub rows: usize,
    /// Of a stored row in the data plane, or 0 where rows do not follow each other.
    pub row_bytes: usize,
}

pub struct Tile<'a> {
    pub weight: &'a Operand<'a>,
    /// At most [`TILE_ROWS`].
    pub rows: Range<usize>,
    pub x: &'a Tokens,
    pub isa: Isa,
}

/// A panel's k-tile.
pub struct Step {
    /// The first row of each strip.
    pub strips: [usize; 2],
    pub col: usize,
    pub cols: usize,
    /// The panel's place among a token's accumulators.
    pub place: usize,
    /// To be advanced once for each block.
    pub prefetcher: Prefetcher,
}

impl Operand<'_> {
    /// Only for prefetching.
    #[inline(always)]
    pub fn row_start(&self, row: usize) -> *const u8 {
        self.matrix.data.wrapping_add((self.matrix.params.row_offset as usize + row) * self.row_bytes)
    }

    /// For a kernel that multiplies `height` rows from `row` on, and advances it once for each block of its `k` columns.
    pub fn prefetcher(&self, row: usize, height: usize, k: usize) -> Prefetcher {
        /// More than memory delivers in the time of one load.
        const LEAST_DISTANCE: usize = 6 << 10;
        let bytes = height * self.row_bytes;
        let ahead = self.row_start(row).wrapping_add(bytes.max(LEAST_DISTANCE));
        Prefetcher::new(ahead, bytes.div_ceil(k.div_ceil(BLOCK_COLS)))
    }

    /// The first row of the strip that has `row`. One that would end beyond the weight starts early instead, if it can.
    #[inline(always)]
    pub fn strip_start(&self, row: usize, lanes: usize) -> usize {
        row.min(self.rows.saturating_sub(lanes))
    }
}

impl Tile<'_> {
    /// Visits each k-tile of each panel.
    #[inline(always)]
    pub fn walk<S: Simd>(&self, acc: &mut [Accumulators], mut visit: impl FnMut(&mut Step, &mut [Accumulators])) {
        let (weight, k, height) = (self.weight, self.x.k, 2 * S::LANES);
        for row in self.rows.clone().step_by(height) {
            let mut step = Step {
                strips: [weight.strip_start(row, S::LANES), weight.strip_start(row + S::LANES, S::LANES)],
                col: 0,
                cols: 0,
                place: row - self.rows.start,
                prefetcher: weight.prefetcher(row, height, k),
            };
            while step.col < k {
                step.cols = TILE_K.min(k - step.col);
                visit(&mut step, acc);
                step.col += TILE_K;
            }
        }
        self.align_last_strip(acc, S::LANES);
    }

    /// Moves the sums of a strip that started early to their rows' places.
    pub fn align_last_strip(&self, acc: &mut [Accumulators], lanes: usize) {
        let own = self.rows.len() % lanes;
        if own > 0 && self.weight.rows > lanes {
            let place = self.rows.len() - own;
            acc.iter_mut().for_each(|acc| acc.0.copy_within(place + lanes - own..place + lanes, place));
        }
    }

    /// For a weight that has a coding.
    #[inline(always)]
    pub fn strip(&self, row: usize, col: usize, count: usize) -> (&Unpacker, Strip<'_>) {
        let Operand { matrix, format, coding, .. } = self.weight;
        let (Some(unpacker), Some(coding)) = (&format.unpacker, coding) else { unreachable!("the method needs them") };
        (unpacker, Strip { matrix, coding, span: Span { row: row as i64, col: col as i64, count }, isa: self.isa })
    }

    /// # Safety
    /// The weight is in host memory and has a coding, and `S` is of this CPU's and the tile's instruction set.
    #[inline(always)]
    pub unsafe fn unpack<S: Simd>(&self, step: &Step, blocks: &mut Blocks<S>) {
        for (row, to) in step.strips.into_iter().zip(blocks) {
            let (unpacker, strip) = self.strip(row, step.col, step.cols);
            (unpacker.store)(strip, to.as_mut_ptr().cast());
        }
    }

    /// Decodes part of a row, and pads its last block with zeros. The last row stands in for any beyond it.
    ///
    /// # Safety
    /// The weight is in host memory and has these columns, and this CPU supports the tile's instruction set.
    #[inline(always)]
    pub unsafe fn decode(&self, row: usize, col: usize, count: usize, to: &mut [f32]) {
        let span = Span { row: row.min(self.weight.rows - 1) as i64, col: col as i64, count };
        to[count..count.next_multiple_of(BLOCK_COLS)].fill(0.0);
        let to = Destination { pointer: to.as_mut_ptr().cast(), dtype: DType::F32, non_temporal: false };
        (self.weight.format.decode)(&self.weight.matrix, span, to, self.isa);
    }
}

/// A kernel for a panel and a few tokens, which it keeps in registers.
pub trait Microkernel {
    /// One token's k-tile.
    type X;
    /// The most tokens that fit in 16 registers: 4 or 6.
    const TOKENS: usize;

    /// Adds to the panel's accumulators.
    ///
    /// # Safety
    /// There are `TOKENS` of each, and this CPU supports the kernel's instruction set.
    unsafe fn add<const TOKENS: usize>(&self, x: &[Self::X], acc: &mut [Accumulators], prefetcher: &mut Prefetcher);

    /// The same for any number of tokens. Only the first few advance the prefetcher.
    ///
    /// # Safety
    /// This CPU supports the kernel's instruction set.
    #[inline(always)]
    unsafe fn add_all(&self, mut x: &[Self::X], mut acc: &mut [Accumulators], prefetcher: &mut Prefetcher) {
        let mut idle = Prefetcher::IDLE;
        let mut prefetcher = prefetcher;
        while !x.is_empty() {
            let tokens = match x.len() {
                6 | 7 | 9.. if Self::TOKENS == 6 => 6,
                4.. => 4,
                2.. => 2,
                _ => 1,
            };
            match tokens {
                6 if Self::TOKENS == 6 => self.add::<6>(x, acc, prefetcher),
                4 => self.add::<4>(x, acc, prefetcher),
                2 => self.add::<2>(x, acc, prefetcher),
                _ => self.add::<1>(x, acc, prefetcher),
            }
            (x, acc, prefetcher) = (&x[tokens..], &mut acc[tokens..], &mut idle);
        }
    }
}

/// Adds a panel's sums for some tokens to their accumulators.
///
/// # Safety
/// `place` is a step's, and this CPU supports `S`.
#[inline(always)]
pub unsafe fn accumulate<S: Simd, const TOKENS: usize>(
    acc: &mut [Accumulators],
    place: usize,
    sums: [[S::F32; 2]; TOKENS],
) {
    for (acc, sums) in acc[..TOKENS].iter_mut().zip(sums) {
        for (strip, sum) in sums.into_iter().enumerate() {
            let to = acc.0.as_mut_ptr().add(place).add(strip * S::LANES);
            S::F32::load(to).add(sum).store(to);
        }
    }
}
