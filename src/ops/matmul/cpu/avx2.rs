//! The inner loop with AVX2 and FMA.

use super::kernels::{Accumulators, Kernels, Line, PANEL_ROWS};
use crate::runtime::cpu::isa::Avx2;
use std::arch::x86_64::*;

/// The sum of each vector's lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn horizontal_sums([a, b, c, d]: [__m256; 4]) -> __m128 {
    let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
}

/// Three tokens by four rows fill the 16 registers.
///
/// # Safety
/// As for `Kernels::accumulate`.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn tile<const TOKENS: usize>(rows: &[Line; PANEL_ROWS], x: &[Line], k: usize) -> [__m128; 3] {
    let x = &x[..TOKENS];
    let mut lanes = [[_mm256_setzero_ps(); PANEL_ROWS]; 3];
    for col in (0..k).step_by(8) {
        for (row, line) in rows.iter().enumerate() {
            let w = _mm256_load_ps(line.0.as_ptr().add(col));
            for (lanes, x) in lanes.iter_mut().zip(x) {
                lanes[row] = _mm256_fmadd_ps(w, _mm256_load_ps(x.0.as_ptr().add(col)), lanes[row]);
            }
        }
    }
    [horizontal_sums(lanes[0]), horizontal_sums(lanes[1]), horizontal_sums(lanes[2])]
}

impl Kernels for Avx2 {
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], k: usize, acc: &mut Accumulators, first_row: usize) {
        // A single token's four sums cannot hide the FMA's latency, so a last four tokens go as two pairs.
        let in_threes = if x.len() % 3 == 1 { x.len().saturating_sub(4) } else { x.len() };
        let (x, last_x) = x.split_at(in_threes);
        let (acc, last_acc) = acc.split_at_mut(in_threes);
        for (x, acc) in x.chunks(3).zip(acc.chunks_mut(3)).chain(last_x.chunks(2).zip(last_acc.chunks_mut(2))) {
            let products = match x.len() {
                1 => tile::<1>(rows, x, k),
                2 => tile::<2>(rows, x, k),
                _ => tile::<3>(rows, x, k),
            };
            for (acc, products) in acc.iter_mut().zip(products) {
                let acc = acc[first_row..][..PANEL_ROWS].as_mut_ptr();
                _mm_storeu_ps(acc, _mm_add_ps(_mm_loadu_ps(acc), products));
            }
        }
    }
}
