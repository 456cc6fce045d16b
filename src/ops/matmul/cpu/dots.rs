//! Dot products of rows and a few tokens, with a vector's lanes along K. Dense rows are read in place, and others are
//! decoded first.
//!
//! The rows that are multiplied together are a quarter of a tile apart. A core reads four long runs of memory much faster
//! than one.

use super::tile::{Accumulators, Tile};
use super::x::{Floats, TILE_K};
use crate::base::Float;
use crate::format::{BLOCK_COLS, Span};
use crate::runtime::cpu::simd::{Simd, Vector};
use crate::runtime::cpu::{Arena, prefetch};

/// With three tokens they fill 16 registers.
const ROWS: usize = 4;
const TOKENS: usize = 3;
/// Four times this is more than memory delivers in the time of one load.
const PREFETCH_BYTES: usize = 1 << 10;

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
    let apart = tile.rows.len().div_ceil(ROWS);
    let block_bytes = weight.row_bytes.div_ceil(k.div_ceil(BLOCK_COLS));
    with_isa!(
        tile.isa,
        S => for place in 0..apart {
            for col in (0..k).step_by(TILE_K) {
                let count = TILE_K.min(k - col);
                let mut rows = [std::ptr::null(); ROWS];
                let mut ahead = [std::ptr::null(); ROWS];
                for (i, (start, ahead)) in rows.iter_mut().zip(&mut ahead).enumerate() {
                    let row = (tile.rows.start + place + i * apart).min(weight.rows - 1);
                    *ahead = weight.row_start(row).wrapping_add(col / BLOCK_COLS * block_bytes + PREFETCH_BYTES);
                    *start = match &mut staged {
                        Some(staged) => {
                            tile.decode(row, col, count, &mut staged[i]);
                            staged[i].as_ptr().cast()
                        }
                        None => {
                            let span = Span { row: row as i64, col: col as i64, count };
                            weight.matrix.data.cast::<T>().add(weight.matrix.index(span))
                        }
                    };
                }
                let dots = Dots { rows, ahead, block_bytes, blocks: count.div_ceil(BLOCK_COLS), place, apart };
                for (x, acc) in tile.x.tiles::<Floats>(col).chunks(TOKENS).zip(acc.chunks_mut(TOKENS)) {
                    match x.len() {
                        1 => dots.add::<S, 1>(x, acc),
                        2 => dots.add::<S, 2>(x, acc),
                        _ => dots.add::<S, TOKENS>(x, acc),
                    }
                }
            }
        }
    )
}

/// A k-tile of each row.
struct Dots<T> {
    /// At any address.
    rows: [*const T; ROWS],
    /// What to prefetch for each, and by how much that moves with each block.
    ahead: [*const u8; ROWS],
    block_bytes: usize,
    blocks: usize,
    /// Of their accumulators.
    place: usize,
    apart: usize,
}

impl<T: Float> Dots<T> {
    /// # Safety
    /// The rows have these blocks, and this CPU supports `S`.
    #[inline(always)]
    unsafe fn add<S: Simd, const TOKENS: usize>(&self, x: &[Floats], acc: &mut [Accumulators]) {
        let x = &x[..TOKENS];
        let mut sums = [[S::splat_f32(0.0); ROWS]; TOKENS];
        for block in 0..self.blocks.min(TILE_K / BLOCK_COLS) {
            for ahead in self.ahead {
                prefetch(ahead.wrapping_add(block.wrapping_mul(self.block_bytes)));
            }
            for vector in 0..BLOCK_COLS / S::LANES {
                for (row, from) in self.rows.iter().enumerate() {
                    let weights = S::load_floats(from.add(block * BLOCK_COLS + vector * S::LANES));
                    for (sums, x) in sums.iter_mut().zip(x) {
                        let x = S::F32::load(x.values[block].as_ptr().add(vector * S::LANES));
                        sums[row] = sums[row].add_product(weights, x);
                    }
                }
            }
        }
        for (acc, sums) in acc.iter_mut().zip(sums) {
            for (row, sum) in S::F32::horizontal_sums(sums).into_iter().enumerate() {
                acc.0[self.place + row * self.apart] += sum;
            }
        }
    }
}
