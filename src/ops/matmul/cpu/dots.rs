//! Dot products of rows and a few tokens, with a vector's lanes along K. Dense rows are read in place, and others are
//! decoded first.

use super::tile::{Accumulators, Tile};
use super::x::{Floats, TILE_K};
use crate::base::Float;
use crate::format::{BLOCK_COLS, Span};
use crate::runtime::cpu::simd::{Simd, Vector};
use crate::runtime::cpu::{Arena, Prefetcher};

/// With three tokens they fill 16 registers.
const ROWS: usize = 4;
const TOKENS: usize = 3;

type Staged = [[f32; TILE_K]; ROWS];

pub const SCRATCH_BYTES: usize = size_of::<Staged>();

/// # Safety
/// The weight is in host memory, x is in floats, and this CPU supports the instruction set.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let staged = arena.take_value::<Staged>();
    match tile.weight.format.is_dense() && tile.x.k.is_multiple_of(BLOCK_COLS) {
        true => with_float!(tile.weight.matrix.params.data_dtype, T => multiply_as::<T>(tile, acc, None)),
        false => multiply_as::<f32>(tile, acc, Some(staged)),
    }
}

/// # Safety
/// As for [`multiply`]. Without `staged` the weight is dense, of `T` and of whole blocks, and with it `T` is f32.
#[inline(never)]
unsafe fn multiply_as<T: Float>(tile: &Tile, acc: &mut [Accumulators], mut staged: Option<&mut Staged>) {
    let (weight, k) = (tile.weight, tile.x.k);
    with_isa!(tile.isa, S => for row in tile.rows.clone().step_by(ROWS) {
        let mut prefetcher = weight.prefetcher(row, ROWS, k);
        for col in (0..k).step_by(TILE_K) {
            let count = TILE_K.min(k - col);
            let mut rows = [std::ptr::null(); ROWS];
            for (i, start) in rows.iter_mut().enumerate() {
                *start = match &mut staged {
                    Some(staged) => {
                        tile.decode(row + i, col, count, &mut staged[i]);
                        staged[i].as_ptr().cast()
                    }
                    None => {
                        let span = Span { row: (row + i).min(weight.rows - 1) as i64, col: col as i64, count };
                        weight.matrix.data.cast::<T>().add(weight.matrix.index(span))
                    }
                };
            }
            let dots = Dots { rows, blocks: count.div_ceil(BLOCK_COLS), place: row - tile.rows.start };
            let (mut prefetcher, mut idle) = (&mut prefetcher, Prefetcher::IDLE);
            for (x, acc) in tile.x.tiles::<Floats>(col).chunks(TOKENS).zip(acc.chunks_mut(TOKENS)) {
                match x.len() {
                    1 => dots.add::<S, 1>(x, acc, prefetcher),
                    2 => dots.add::<S, 2>(x, acc, prefetcher),
                    _ => dots.add::<S, TOKENS>(x, acc, prefetcher),
                }
                prefetcher = &mut idle;
            }
        }
    })
}

struct Dots<T> {
    /// At any address.
    rows: [*const T; ROWS],
    blocks: usize,
    place: usize,
}

impl<T: Float> Dots<T> {
    /// # Safety
    /// The rows have these blocks, and this CPU supports `S`.
    #[inline(always)]
    unsafe fn add<S: Simd, const TOKENS: usize>(&self, x: &[Floats], acc: &mut [Accumulators], ahead: &mut Prefetcher) {
        let x = &x[..TOKENS];
        let mut sums = [[S::splat_f32(0.0); ROWS]; TOKENS];
        for block in 0..self.blocks.min(TILE_K / BLOCK_COLS) {
            ahead.advance();
            for vector in 0..BLOCK_COLS / S::LANES {
                for (row, from) in self.rows.iter().enumerate() {
                    let weights = S::load_floats(from.add(block * BLOCK_COLS + vector * S::LANES));
                    for (sums, x) in sums.iter_mut().zip(x) {
                        sums[row] = sums[row]
                            .add_product(weights, S::F32::load(x.values[block].as_ptr().add(vector * S::LANES)));
                    }
                }
            }
        }
        for (acc, sums) in acc.iter_mut().zip(sums) {
            let to = &mut acc.0[self.place..][..ROWS];
            to.iter_mut().zip(S::F32::horizontal_sums(sums)).for_each(|(acc, sum)| *acc += sum);
        }
    }
}
