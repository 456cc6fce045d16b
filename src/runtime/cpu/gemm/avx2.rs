//! Vectors with AVX2 and FMA.
//!
//! A transpose loads each register's halves from two rows, so that its shuffles stay within 128-bit lanes:
//!
//! ```text
//! [a0 a1 | c0 c1]    unpack low     [a0 b0 | c0 d0]
//! [b0 b1 | d0 d1]    unpack high    [a1 b1 | c1 d1]
//! ```

use super::vector::{Vector, Vectors};
use crate::runtime::cpu::isa::Avx2;
use std::arch::x86_64::*;
use std::mem::transmute;

impl Vectors for Avx2 {
    type F32 = __m256;
    type F64 = __m256d;
}

impl Vector<f32> for __m256 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        _mm256_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        _mm256_loadu_ps(from)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm256_storeu_ps(to, self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        _mm256_add_ps(self, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        _mm256_fmadd_ps(a, b, self)
    }

    #[inline(always)]
    unsafe fn horizontal_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        transmute(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
    }

    #[inline(always)]
    unsafe fn transpose(from: *const f32, from_stride: usize, mut to: *mut f32, to_stride: usize) {
        let mut rows = [_mm256_setzero_ps(); 4];
        for col in [0, 4] {
            let mut low = from.add(col);
            for row in &mut rows {
                *row = _mm256_loadu2_m128(low.add(from_stride.wrapping_mul(4)), low);
                low = low.wrapping_add(from_stride);
            }
            let [a, b, c, d] = rows;
            let low_pairs = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let high_pairs = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            for (ab, cd) in [low_pairs, high_pairs] {
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab, cd));
                _mm256_storeu_ps(to.add(to_stride), _mm256_shuffle_ps::<0xEE>(ab, cd));
                to = to.add(to_stride).wrapping_add(to_stride);
            }
        }
    }
}

impl Vector<f64> for __m256d {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn splat(value: f64) -> Self {
        _mm256_set1_pd(value)
    }

    #[inline(always)]
    unsafe fn load(from: *const f64) -> Self {
        _mm256_loadu_pd(from)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f64) {
        _mm256_storeu_pd(to, self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        _mm256_add_pd(self, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        _mm256_fmadd_pd(a, b, self)
    }

    #[inline(always)]
    unsafe fn horizontal_sums([a, b, c, d]: [Self; 4]) -> [f64; 4] {
        let ab = _mm256_hadd_pd(a, b);
        let cd = _mm256_hadd_pd(c, d);
        transmute(_mm256_add_pd(_mm256_permute2f128_pd::<0x20>(ab, cd), _mm256_permute2f128_pd::<0x31>(ab, cd)))
    }

    #[inline(always)]
    unsafe fn transpose(from: *const f64, from_stride: usize, to: *mut f64, to_stride: usize) {
        for col in [0, 2] {
            let from = from.add(col);
            let to = to.add(col * to_stride);
            let ac = _mm256_loadu2_m128d(from.add(2 * from_stride), from);
            let bd = _mm256_loadu2_m128d(from.add(3 * from_stride), from.add(from_stride));
            _mm256_storeu_pd(to, _mm256_unpacklo_pd(ac, bd));
            _mm256_storeu_pd(to.add(to_stride), _mm256_unpackhi_pd(ac, bd));
        }
    }
}
