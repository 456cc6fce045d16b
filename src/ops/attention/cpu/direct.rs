//! Both products for the few queries of a decoding step, which read K and V where they lie. So few would not repay
//! widening them into panels first.

use crate::base::{DType, Float};
use crate::runtime::cpu::simd::{MAX_LANES, Simd, Vector};
use crate::runtime::cpu::{Isa, Prefetcher};

const MAX_QUERIES: usize = 9;
/// With four keys, or four vectors of a value, they fill 16 registers.
const QUERIES: usize = 3;
/// A page of a cache, as a rule.
const KEYS_AHEAD: usize = 16;

/// What a hidden key reads.
static ZEROS: [f32; 1024] = [0.0; 1024];

/// Keys or values, each of whose elements are adjacent.
pub struct Heads<'a> {
    pub starts: &'a [*const u8],
    pub dtype: DType,
    pub dim: usize,
    pub isa: Isa,
}

impl Heads<'_> {
    pub fn suit(queries: usize, dtype: DType, dim: usize) -> bool {
        queries <= MAX_QUERIES && DType::FLOATS.contains(&dtype) && dim.is_multiple_of(MAX_LANES) && dim <= ZEROS.len()
    }

    pub fn hidden() -> *const u8 {
        ZEROS.as_ptr().cast()
    }

    /// `scores = q * heads^T`, while prefetching `next`.
    ///
    /// # Safety
    /// They suit the queries and are in host memory, the shapes agree, and this CPU supports the instruction set.
    #[inline(never)]
    pub unsafe fn score(&self, q: &[f32], scores: &mut [f32], next: &[*const u8]) {
        for (q, scores) in q.chunks(QUERIES * self.dim).zip(scores.chunks_mut(QUERIES * self.starts.len())) {
            with_float!(self.dtype, T => with_isa!(self.isa, S => match q.len() / self.dim {
                1 => self.score_rows::<S, T, 1>(q, scores, next),
                2 => self.score_rows::<S, T, 2>(q, scores, next),
                _ => self.score_rows::<S, T, QUERIES>(q, scores, next),
            }))
        }
    }

    /// `acc += probs * heads`.
    ///
    /// # Safety
    /// As for [`Self::score`].
    #[inline(never)]
    pub unsafe fn accumulate(&self, probs: &[f32], acc: &mut [f32]) {
        for (probs, acc) in probs.chunks(QUERIES * self.starts.len()).zip(acc.chunks_mut(QUERIES * self.dim)) {
            with_float!(self.dtype, T => with_isa!(self.isa, S => match acc.len() / self.dim {
                1 => self.accumulate_rows::<S, T, 1>(probs, acc),
                2 => self.accumulate_rows::<S, T, 2>(probs, acc),
                _ => self.accumulate_rows::<S, T, QUERIES>(probs, acc),
            }))
        }
    }

    /// # Safety
    /// As for [`Self::score`], with `ROWS` queries.
    #[inline(always)]
    unsafe fn score_rows<S: Simd, T: Float, const ROWS: usize>(
        &self,
        q: &[f32],
        scores: &mut [f32],
        next: &[*const u8],
    ) {
        let Self { starts, dim, .. } = *self;
        for (first, keys) in (0..).step_by(4).zip(starts.chunks(4)) {
            for &start in starts.iter().skip(first + KEYS_AHEAD).take(4).chain(next.iter().skip(first).take(4)) {
                Prefetcher::new(start, dim * size_of::<T>()).advance();
            }
            // The last key stands in for those that are lacking.
            let four: [_; 4] = std::array::from_fn(|i| keys[i.min(keys.len() - 1)].cast::<T>());
            let mut sums = [[S::splat_f32(0.0); 4]; ROWS];
            for col in (0..dim).step_by(S::LANES) {
                for (i, key) in four.into_iter().enumerate() {
                    let key = S::load_floats(key.add(col));
                    for (row, sums) in sums.iter_mut().enumerate() {
                        sums[i] =
                            sums[i].add_product(key, S::F32::load(q.as_ptr().add(row.wrapping_mul(dim)).add(col)));
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                let (to, sums) = (&mut scores[row * starts.len() + first..], S::F32::horizontal_sums(sums));
                match keys.len() {
                    4 => to[..4].copy_from_slice(&sums),
                    count => to[..count].copy_from_slice(&sums[..count]),
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::accumulate`], with `ROWS` queries.
    #[inline(always)]
    unsafe fn accumulate_rows<S: Simd, T: Float, const ROWS: usize>(&self, probs: &[f32], acc: &mut [f32]) {
        let in_fours = self.dim / (4 * S::LANES) * (4 * S::LANES);
        for col in (0..in_fours).step_by(4 * S::LANES) {
            self.accumulate_cols::<S, T, ROWS, 4>(probs, acc, col);
        }
        for col in (in_fours..self.dim).step_by(S::LANES) {
            self.accumulate_cols::<S, T, ROWS, 1>(probs, acc, col);
        }
    }

    /// # Safety
    /// Likewise, and the heads have `VECTORS` vectors from `col` on.
    #[inline(always)]
    unsafe fn accumulate_cols<S: Simd, T: Float, const ROWS: usize, const VECTORS: usize>(
        &self,
        probs: &[f32],
        acc: &mut [f32],
        col: usize,
    ) {
        let Self { starts, dim, .. } = *self;
        let probs: [_; ROWS] = std::array::from_fn(|row| &probs[row * starts.len()..][..starts.len()]);
        let mut sums = [[S::splat_f32(0.0); VECTORS]; ROWS];
        for (key, start) in starts.iter().enumerate() {
            for i in 0..VECTORS {
                let value = S::load_floats(start.cast::<T>().add(col).add(i * S::LANES));
                for (sums, probs) in sums.iter_mut().zip(probs) {
                    sums[i] = sums[i].add_product(value, S::splat_f32(probs[key]));
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            for (to, sum) in acc[row * dim + col..].chunks_exact_mut(S::LANES).zip(sums) {
                S::F32::load(to.as_ptr()).add(sum).store(to.as_mut_ptr());
            }
        }
    }
}
