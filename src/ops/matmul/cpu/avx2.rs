//! The inner loops with AVX2 and FMA.

use super::portable::Portable;
use super::{Kernels, Line, PANEL_ROWS, Sums};
use crate::base::Float;
use crate::ops::weight::decode::{Matrix, read};
use crate::ops::weight::decode_avx2::{self, Nibbles, nibble_shifts};
use crate::ops::weight::params::Codes;
use std::arch::x86_64::*;

pub struct Avx2;

/// The total of each vector's lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn totals([a, b, c, d]: [__m256; 4]) -> __m128 {
    let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
}

/// Three tokens by four rows fill the 16 registers.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn tile<const TOKENS: usize>(rows: &[Line; PANEL_ROWS], x: &[Line], depth: usize) -> [__m128; 3] {
    let (x, mut lanes) = (&x[..TOKENS], [[_mm256_setzero_ps(); PANEL_ROWS]; 3]);
    for col in (0..depth).step_by(8) {
        for (row, line) in rows.iter().enumerate() {
            let w = _mm256_load_ps(line.0.as_ptr().add(col));
            for (lanes, x) in lanes.iter_mut().zip(x) {
                lanes[row] = _mm256_fmadd_ps(w, _mm256_load_ps(x.0.as_ptr().add(col)), lanes[row]);
            }
        }
    }
    [totals(lanes[0]), totals(lanes[1]), totals(lanes[2])]
}

impl Kernels for Avx2 {
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn widen<T: Float>(from: &[T], to: &mut [f32]) {
        Portable::widen(from, to);
    }

    unsafe fn decode(matrix: &Matrix, row: i64, col: i64, to: &mut [f32]) {
        decode_avx2::decode::<f32, false>(matrix, row, col, to.len(), to.as_mut_ptr());
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], depth: usize, sums: &mut Sums, first_row: usize) {
        for (x, sums) in x.chunks(3).zip(sums.chunks_mut(3)) {
            let products = match x.len() {
                1 => tile::<1>(rows, x, depth),
                2 => tile::<2>(rows, x, depth),
                _ => tile::<3>(rows, x, depth),
            };
            for (sums, products) in sums.iter_mut().zip(products) {
                let sums = sums[first_row..][..PANEL_ROWS].as_mut_ptr();
                _mm_storeu_ps(sums, _mm_add_ps(_mm_loadu_ps(sums), products));
            }
        }
    }

    /// For 4-bit rows made of whole groups of 16. Each block's sum is scaled once.
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn fused_dot(matrix: &Matrix, row: i64, col: i64, x: &[f32]) -> Option<f32> {
        let codes = matrix.params.codes;
        if !matches!(codes, Codes::HighNibbleFirst | Codes::LowNibbleFirst)
            || !(matrix.index(row, col) | x.len()).is_multiple_of(16)
        {
            return None;
        }
        let (table, shifts) = (Nibbles::new(&matrix.params.nibbles), nibble_shifts(codes == Codes::HighNibbleFirst));
        let mut total = _mm256_setzero_ps();
        matrix.for_each_run(row, col, x.len(), |run, done| {
            let (words, x, mut sums) = (matrix.data.add(run.index / 2), x.as_ptr().add(done), [_mm256_setzero_ps(); 2]);
            for pair in 0..run.count / 16 {
                for (word, sum) in (pair.wrapping_mul(2)..).zip(&mut sums) {
                    let values = table.look_up(_mm256_srlv_epi32(_mm256_set1_epi32(read(words, word)), shifts));
                    *sum = _mm256_fmadd_ps(values, _mm256_loadu_ps(x.cast::<[f32; 8]>().add(word).cast()), *sum);
                }
            }
            total = _mm256_fmadd_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_set1_ps(run.scale), total);
        });
        Some(_mm_cvtss_f32(totals([total; 4])))
    }
}
