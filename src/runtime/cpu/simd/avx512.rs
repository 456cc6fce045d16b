//! Vectors with AVX-512, and its VNNI and BF16 dot products.

use super::avx2::column_of_halves;
use super::operations::{Bytes, Pairs, Simd};
use super::vector::Vector;
use crate::runtime::cpu::isa::{Avx2, Avx512, Avx512Vnni};
use std::arch::x86_64::*;
use std::mem::transmute;

impl Simd for Avx512 {
    type F32 = __m512;
    type F64 = __m512d;
    type Words = __m512i;
    type Table = __m512;
    const BYTE_UNIT: f32 = (1 << 24) as f32;

    inlined! {
        fn splat(word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn add(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn sub(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn mul(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn max(a: __m512i, b: __m512i) -> __m512i { _mm512_max_epu32(a, b) }
        fn shl(a: __m512i, bits: usize) -> __m512i { _mm512_sllv_epi32(a, Self::splat(bits as u32)) }
        fn shr_each(a: __m512i, bits: __m512i) -> __m512i { _mm512_srlv_epi32(a, bits) }
        fn sub_bytes(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi8(a, b) }
        fn mul_f32(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn greater(a: __m512, b: __m512) -> __m512i { _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b)) }
        fn to_f32(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn load_f16(from: *const u8) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }

        fn load_bf16(from: *const u8) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
        }

        fn largest(a: __m512i) -> u32 { _mm512_reduce_max_epu32(a) }

        fn store_low_bytes(a: __m512i, to: *mut u8) { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(a)) }

        fn load_rows(from: *const u8, stride: usize) -> [__m512i; 4] {
            // Vector i has rows i, i + 4, i + 8 and i + 12, so the shuffles stay within 128-bit lanes.
            let mut rows = [_mm512_setzero_si512(); 4];
            for (i, vector) in rows.iter_mut().enumerate() {
                let row = |quarter: usize| from.add((i + 4 * quarter).wrapping_mul(stride)).cast();
                *vector = _mm512_castsi128_si512(_mm_loadu_si128(row(0)));
                *vector = _mm512_inserti32x4::<1>(*vector, _mm_loadu_si128(row(1)));
                *vector = _mm512_inserti32x4::<2>(*vector, _mm_loadu_si128(row(2)));
                *vector = _mm512_inserti32x4::<3>(*vector, _mm_loadu_si128(row(3)));
            }
            let [a, b, c, d] = rows;
            let (ab, cd) = (_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d));
            let (ab_high, cd_high) = (_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d));
            [
                _mm512_unpacklo_epi64(ab, cd),
                _mm512_unpackhi_epi64(ab, cd),
                _mm512_unpacklo_epi64(ab_high, cd_high),
                _mm512_unpackhi_epi64(ab_high, cd_high),
            ]
        }

        fn load_column(from: *const u8, stride: usize) -> __m512i {
            let high = Avx2::load_column(from.add(stride.wrapping_mul(8)), stride);
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(Avx2::load_column(from, stride)), high)
        }

        fn load_f16_column(from: *const u8, stride: usize) -> __m512 {
            let high = column_of_halves(from.add(stride.wrapping_mul(8)), stride);
            _mm512_cvtph_ps(_mm256_set_m128i(high, column_of_halves(from, stride)))
        }

        fn byte_to_f32(a: __m512i, byte: usize) -> __m512 {
            let to_top = _mm_setr_epi32(0x0080_8080, 0x0480_8080, 0x0880_8080, 0x0C80_8080);
            let to_top = _mm_add_epi32(to_top, _mm_set1_epi32((byte as i32) << 24));
            _mm512_cvtepi32_ps(_mm512_shuffle_epi8(a, _mm512_broadcast_i32x4(to_top)))
        }

        fn look_up_bytes(table: &[u8; 16], codes: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), codes)
        }

        fn look_up_4(table: &[f32; 4], indices: __m512i) -> __m512 {
            _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(table.as_ptr())), indices)
        }

        fn table(entries: &[f32; 16]) -> __m512 { _mm512_loadu_ps(entries.as_ptr()) }

        fn look_up(table: &__m512, codes: __m512i) -> [__m512; 4] {
            // `vpermps` reads only the low four bits of an index.
            let mut entries = [*table; 4];
            for (byte, entry) in entries.iter_mut().enumerate() {
                *entry = _mm512_permutexvar_ps(Self::shr(codes, 8 * byte), *table);
            }
            entries
        }
    }
}

impl Bytes for Avx512 {
    type Simd = Self;
    const WIDE: bool = false;

    inlined! {
        fn dot(sums: __m512i, codes: __m512i, x: __m512i) -> __m512i {
            _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, x))
        }

        fn dot_signed(sums: __m512i, codes: __m512i, x: __m512i) -> __m512i {
            let x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(codes), _mm512_setzero_si512(), x);
            Self::dot(sums, _mm512_abs_epi8(codes), x)
        }

        fn widen(sums: __m512i) -> __m512i { _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) }
    }
}

impl Bytes for Avx512Vnni {
    type Simd = Avx512;
    const WIDE: bool = true;
    const SIGNED_BIAS: f32 = 128.0;

    inlined! {
        fn dot(sums: __m512i, codes: __m512i, x: __m512i) -> __m512i { _mm512_dpbusd_epi32(sums, codes, x) }

        fn dot_signed(sums: __m512i, codes: __m512i, x: __m512i) -> __m512i {
            Self::dot(sums, Avx512::xor(codes, Avx512::splat_byte(0x80)), x)
        }

        fn widen(sums: __m512i) -> __m512i { sums }
    }
}

impl Pairs for Avx512 {
    inlined! {
        fn dot_pairs(sums: __m512, a: __m512i, b: __m512i) -> __m512 {
            _mm512_dpbf16_ps(sums, transmute::<__m512i, __m512bh>(a), transmute::<__m512i, __m512bh>(b))
        }
    }
}

impl Vector<f32> for __m512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    inlined! {
        fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        fn load(from: *const f32) -> Self { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm512_storeu_ps(to, self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        _mm512_add_ps(self, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        _mm512_fmadd_ps(a, b, self)
    }

    #[inline(always)]
    unsafe fn horizontal_sums(vectors: [Self; 4]) -> [f32; 4] {
        let mut halves = [_mm256_setzero_ps(); 4];
        for (half, vector) in halves.iter_mut().zip(vectors) {
            *half = _mm256_add_ps(_mm512_castps512_ps256(vector), _mm512_extractf32x8_ps::<1>(vector));
        }
        __m256::horizontal_sums(halves)
    }

    #[inline(always)]
    unsafe fn transpose(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for first in [0, 4, 8, 12] {
            for (col, words) in (first..).zip(Avx512::load_rows(from.add(first).cast(), 4 * from_stride)) {
                Avx512::from_bits(words).store(to.add(col * to_stride));
            }
        }
    }
}

impl Vector<f64> for __m512d {
    const LANES: usize = 8;
    const REGISTERS: usize = 32;

    inlined! {
        fn splat(value: f64) -> Self { _mm512_set1_pd(value) }
        fn load(from: *const f64) -> Self { _mm512_loadu_pd(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f64) {
        _mm512_storeu_pd(to, self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        _mm512_add_pd(self, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        _mm512_fmadd_pd(a, b, self)
    }

    #[inline(always)]
    unsafe fn horizontal_sums([a, b, c, d]: [Self; 4]) -> [f64; 4] {
        [_mm512_reduce_add_pd(a), _mm512_reduce_add_pd(b), _mm512_reduce_add_pd(c), _mm512_reduce_add_pd(d)]
    }

    #[inline(always)]
    unsafe fn transpose(from: *const f64, from_stride: usize, to: *mut f64, to_stride: usize) {
        for (row, col) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
            __m256d::transpose(
                from.add(row * from_stride + col),
                from_stride,
                to.add(col * to_stride + row),
                to_stride,
            );
        }
    }
}
