//! The kernel for a few rows of A and a B that is stored as `[n, k]`: dot products, with a vector's lanes along K.
//!
//! So few rows would not repay transposing B.

use super::matrix::{Block, Matrix, TILE_K};
use crate::base::Real;
use crate::runtime::cpu::simd::Vector;

/// With four rows of B, three of A fill 16 registers.
pub const MAX_DOT_ROWS: usize = 3;
const B_ROWS: usize = 4;
/// Each lane has its own sum, so a k-tile can be longer, which suits the hardware's prefetcher. Four rows of one fit
/// the smallest buffer of the outer-product kernel, which has 64 bytes for each of its k-tile's values.
const TILE_BYTES: usize = 64 * TILE_K / B_ROWS;

/// `c += a * b`.
///
/// # Safety
/// The shapes agree, only B is transposed, A has from 1 to [`MAX_DOT_ROWS`] rows, and this CPU supports `V`.
#[inline(always)]
pub(super) unsafe fn multiply<R: Real, V: Vector<R>>(
    c: &mut [R],
    a: &Matrix<R>,
    b: &Matrix<R>,
    buffers: [&mut [R]; 2],
) {
    let [m, k] = a.shape();
    let [_, n] = b.shape();
    let [a_buffer, b_buffer] = buffers;
    let tile_k = TILE_BYTES / size_of::<R>();
    for first in (0..k).step_by(tile_k) {
        let k_tile = first..k.min(first + tile_k);
        let a_block = a.block(0..m, k_tile.clone(), a_buffer);
        for col in (0..n).step_by(B_ROWS) {
            let count = B_ROWS.min(n - col);
            let b_block = b.block(col..col + count, k_tile.clone(), b_buffer);
            let dots = Dots { a: &a_block, b: &b_block, count, k: k_tile.len() };
            match m {
                1 => dots.add_to::<V, 1>(&mut c[col..], n),
                2 => dots.add_to::<V, 2>(&mut c[col..], n),
                _ => dots.add_to::<V, MAX_DOT_ROWS>(&mut c[col..], n),
            }
        }
    }
}

/// Each row of A with each of `count` rows of B, over `k` values.
struct Dots<'a, R> {
    a: &'a Block<'a, R>,
    b: &'a Block<'a, R>,
    count: usize,
    k: usize,
}

impl<R: Real> Dots<'_, R> {
    /// # Safety
    /// The blocks have `ROWS` and `count` rows of `k` values, and this CPU supports `V`.
    #[inline(always)]
    unsafe fn add_to<V: Vector<R>, const ROWS: usize>(&self, c: &mut [R], c_stride: usize) {
        let row_of = |block: &Block<R>, row: usize| block.values.as_ptr().add(row.wrapping_mul(block.stride));
        let a_rows: [_; ROWS] = std::array::from_fn(|row| row_of(self.a, row));
        // The last row stands in for those that B lacks.
        let b_rows: [_; B_ROWS] = std::array::from_fn(|row| row_of(self.b, row.min(self.count - 1)));
        let mut accumulators = [[V::splat(R::ZERO); B_ROWS]; ROWS];
        let steps = self.k / V::LANES;
        for step in 0..steps {
            for (col, b) in b_rows.iter().enumerate() {
                let b = V::load(b.add(step * V::LANES));
                for (accumulators, a) in accumulators.iter_mut().zip(a_rows) {
                    accumulators[col] = accumulators[col].add_product(V::load(a.add(step * V::LANES)), b);
                }
            }
        }
        for (row, accumulators) in accumulators.into_iter().enumerate() {
            let mut sums = V::horizontal_sums(accumulators);
            for i in steps * V::LANES..self.k {
                sums = std::array::from_fn(|col| sums[col] + *a_rows[row].add(i) * *b_rows[col].add(i));
            }
            c[row * c_stride..][..self.count].iter_mut().zip(sums).for_each(|(c, sum)| *c = *c + sum);
        }
    }
}
