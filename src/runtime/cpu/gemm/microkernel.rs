//! The microkernel: a tile of C in registers, which at each step gains a column of A times a row of B.

use crate::base::Real;
use crate::runtime::cpu::simd::Vector;

/// With two vectors in a row that is 12 accumulators of 16 registers, and with four 24 of 32.
const TILE_ROWS: usize = 6;
/// The values in the widest row of a tile: four vectors of 64 bytes of f32.
pub const MAX_PANEL_COLS: usize = 64;

/// The columns of B that a tile spans. With few rows it takes more, for enough accumulators to hide the FMA's latency.
pub fn panel_cols<R, V: Vector<R>>(m: usize) -> usize {
    const { assert!(4 * V::LANES <= MAX_PANEL_COLS) };
    V::LANES * if V::REGISTERS >= 32 || m <= 2 { 4 } else { 2 }
}

/// `C[m, cols] += A[m, k] * B[k, cols]`. Strides count elements.
#[derive(Clone, Copy)]
pub struct Panel<R> {
    pub a: *const R,
    pub a_row_stride: usize,
    pub a_k_stride: usize,
    /// Its rows can be read up to the end of their last vector.
    pub b: *const R,
    pub b_stride: usize,
    pub c: *mut R,
    pub c_stride: usize,
    pub m: usize,
    pub k: usize,
    /// From 1 to [`panel_cols`].
    pub cols: usize,
}

impl<R: Real> Panel<R> {
    /// # Safety
    /// The matrices are there, C overlaps neither of the others, and this CPU supports `V`.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector<R>>(mut self) {
        let vectors = self.cols.div_ceil(V::LANES);
        while self.m > 0 {
            // Two tiles of four rows keep the FMA units busy, which one of two rows does not.
            let rows = if matches!(self.m, 7 | 8) { 4 } else { self.m.min(TILE_ROWS) };
            match rows {
                1 => self.tile_of_rows::<V, 1>(vectors),
                2 => self.tile_of_rows::<V, 2>(vectors),
                3 => self.tile_of_rows::<V, 3>(vectors),
                4 => self.tile_of_rows::<V, 4>(vectors),
                5 => self.tile_of_rows::<V, 5>(vectors),
                _ => self.tile_of_rows::<V, TILE_ROWS>(vectors),
            }
            self.a = self.a.wrapping_add(rows * self.a_row_stride);
            self.c = self.c.wrapping_add(rows * self.c_stride);
            self.m -= rows;
        }
    }

    /// # Safety
    /// As for [`Self::tile`].
    #[inline(always)]
    unsafe fn tile_of_rows<V: Vector<R>, const ROWS: usize>(&self, vectors: usize) {
        match vectors {
            1 => self.tile::<V, ROWS, 1>(),
            2 => self.tile::<V, ROWS, 2>(),
            3 if V::REGISTERS >= 32 || ROWS <= 2 => self.tile::<V, ROWS, 3>(),
            4 if V::REGISTERS >= 32 || ROWS <= 2 => self.tile::<V, ROWS, 4>(),
            _ => unreachable!("a panel is at most as wide as a tile"),
        }
    }

    /// # Safety
    /// As for [`Self::multiply`], with at least `ROWS` rows, and columns that end in the last of `VECTORS` vectors.
    #[inline(always)]
    unsafe fn tile<V: Vector<R>, const ROWS: usize, const VECTORS: usize>(&self) {
        let mut accumulators = [[V::splat(R::ZERO); VECTORS]; ROWS];
        let mut a = self.a;
        let mut b = self.b;
        for _ in 0..self.k {
            let mut b_row = [V::splat(R::ZERO); VECTORS];
            for (i, vector) in b_row.iter_mut().enumerate() {
                *vector = V::load(b.add(i * V::LANES));
            }
            for (row, accumulators) in accumulators.iter_mut().enumerate() {
                let a = V::splat(*a.add(row.wrapping_mul(self.a_row_stride)));
                for (accumulator, &b) in accumulators.iter_mut().zip(&b_row) {
                    *accumulator = accumulator.add_product(a, b);
                }
            }
            a = a.wrapping_add(self.a_k_stride);
            b = b.wrapping_add(self.b_stride);
        }

        // A row that ends inside a vector goes through memory.
        if self.cols < VECTORS * V::LANES {
            let spilled = accumulators;
            return self.add_ragged(spilled.as_ptr().cast(), ROWS, VECTORS * V::LANES);
        }
        let mut c = self.c;
        for accumulators in accumulators {
            for (i, accumulator) in accumulators.into_iter().enumerate() {
                let c = c.add(i * V::LANES);
                V::load(c).add(accumulator).store(c);
            }
            c = c.wrapping_add(self.c_stride);
        }
    }

    /// # Safety
    /// `tile` and C have `rows` rows of `self.cols` values.
    #[inline(never)]
    unsafe fn add_ragged(self, tile: *const R, rows: usize, stride: usize) {
        for row in 0..rows {
            let from = tile.add(row * stride);
            let to = self.c.add(row * self.c_stride);
            (0..self.cols).for_each(|col| *to.add(col) = *to.add(col) + *from.add(col));
        }
    }
}
