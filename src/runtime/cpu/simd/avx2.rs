//! Vectors with AVX2 and FMA.
//!
//! A transpose loads each register's halves from two rows, so that its shuffles stay within 128-bit lanes:
//!
//! ```text
//! [a0 a1 | c0 c1]    unpack low     [a0 b0 | c0 d0]
//! [b0 b1 | d0 d1]    unpack high    [a1 b1 | c1 d1]
//! ```

use super::operations::{Bytes, Simd};
use super::vector::Vector;
use crate::runtime::cpu::isa::Avx2;
use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

/// Transposes each 128-bit lane's four bytes of four words.
const TRANSPOSE_BYTES: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

impl Simd for Avx2 {
    type F32 = __m256;
    type F64 = __m256d;
    type Words = __m256i;
    /// A plane for each byte of the entries: `vpshufb` is much faster than `vpermps` on AMD's cores.
    type Table = [__m256i; 4];
    const BYTE_UNIT: f32 = (1 << 24) as f32;

    inlined! {
        fn splat(word: u32) -> __m256i { _mm256_set1_epi32(word as i32) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn add(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn sub(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
        fn mul(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn max(a: __m256i, b: __m256i) -> __m256i { _mm256_max_epu32(a, b) }
        fn shl(a: __m256i, bits: usize) -> __m256i { _mm256_sllv_epi32(a, Self::splat(bits as u32)) }
        fn shr_each(a: __m256i, bits: __m256i) -> __m256i { _mm256_srlv_epi32(a, bits) }
        fn sub_bytes(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi8(a, b) }
        fn mul_f32(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn greater(a: __m256, b: __m256) -> __m256i { _mm256_castps_si256(_mm256_cmp_ps::<_CMP_GT_OQ>(a, b)) }
        fn to_f32(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn load_f16(from: *const u8) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }

        fn load_bf16(from: *const u8) -> __m256 {
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
        }

        fn largest(a: __m256i) -> u32 {
            let four = _mm_max_epu32(_mm256_castsi256_si128(a), _mm256_extracti128_si256::<1>(a));
            let two = _mm_max_epu32(four, _mm_unpackhi_epi64(four, four));
            _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_epi64::<32>(two))) as u32
        }

        fn store_low_bytes(a: __m256i, to: *mut u8) {
            let fours = _mm256_shuffle_epi8(a, in_both_lanes(&TRANSPOSE_BYTES));
            let eight = _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256::<1>(fours));
            _mm_storeu_si64(to, eight);
        }

        fn load_rows(from: *const u8, stride: usize) -> [__m256i; 4] {
            let mut rows = [_mm256_setzero_si256(); 4];
            for (row, vector) in rows.iter_mut().enumerate() {
                let low = from.add(row.wrapping_mul(stride));
                *vector = _mm256_loadu2_m128i(low.add(stride.wrapping_mul(4)).cast(), low.cast());
            }
            let [a, b, c, d] = rows;
            let (ab, cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
            let (ab_high, cd_high) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab, cd),
                _mm256_unpackhi_epi64(ab, cd),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }

        fn load_column(from: *const u8, stride: usize) -> __m256i {
            // Blends run on every vector port, and inserts on half of them.
            let word = |row: usize| from.add(row.wrapping_mul(stride)).cast::<i32>().read_unaligned();
            let mut words = _mm256_set1_epi32(word(0));
            macro_rules! blend {
                ($($row:literal)+) => { $(words = _mm256_blend_epi32::<{ 1 << $row }>(words, opaque(_mm256_set1_epi32(word($row))));)+ };
            }
            blend!(1 2 3 4 5 6 7);
            words
        }

        fn load_f16_column(from: *const u8, stride: usize) -> __m256 { _mm256_cvtph_ps(column_of_halves(from, stride)) }

        fn pack_nibbles(codes: [__m256i; 8], high_first: bool) -> __m256i {
            let weights = _mm256_set1_epi16(if high_first { 0x0110 } else { 0x1001 });
            let mut halves = [weights; 2];
            for (half, &[a, b, c, d]) in halves.iter_mut().zip(codes.as_chunks().0) {
                let bytes = _mm256_packus_epi16(_mm256_packus_epi32(a, b), _mm256_packus_epi32(c, d));
                *half = _mm256_maddubs_epi16(bytes, weights);
            }
            // Each 128-bit lane now has its own two bytes of every vector.
            let apart = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi16(halves[0], halves[1]));
            _mm256_shuffle_epi8(apart, in_both_lanes(&[0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]))
        }

        fn byte_to_f32(a: __m256i, byte: usize) -> __m256 {
            let to_top = _mm_setr_epi32(0x0080_8080, 0x0480_8080, 0x0880_8080, 0x0C80_8080);
            let to_top = _mm_add_epi32(to_top, _mm_set1_epi32((byte as i32) << 24));
            _mm256_cvtepi32_ps(_mm256_shuffle_epi8(a, _mm256_broadcastsi128_si256(to_top)))
        }

        fn look_up_bytes(table: &[u8; 16], codes: __m256i) -> __m256i { _mm256_shuffle_epi8(in_both_lanes(table), codes) }

        fn look_up_4(table: &[f32; 4], indices: __m256i) -> __m256 {
            _mm256_permutevar_ps(_mm256_loadu2_m128(table.as_ptr(), table.as_ptr()), indices)
        }

        fn table(entries: &[f32; 16]) -> [__m256i; 4] {
            let mut planes = [_mm256_setzero_si256(); 4];
            for (byte, plane) in planes.iter_mut().enumerate() {
                *plane = in_both_lanes(&std::array::from_fn(|code| entries[code].to_le_bytes()[byte]));
            }
            planes
        }

        fn look_up(planes: &[__m256i; 4], codes: __m256i) -> [__m256; 4] {
            // The interleaving below transposes them back.
            let codes = _mm256_shuffle_epi8(codes, in_both_lanes(&TRANSPOSE_BYTES));
            let (a, b) = (_mm256_shuffle_epi8(planes[0], codes), _mm256_shuffle_epi8(planes[1], codes));
            let (c, d) = (_mm256_shuffle_epi8(planes[2], codes), _mm256_shuffle_epi8(planes[3], codes));
            let (ab, cd) = (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d));
            let (ab_high, cd_high) = (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d));
            transmute([
                _mm256_unpacklo_epi16(ab, cd),
                _mm256_unpackhi_epi16(ab, cd),
                _mm256_unpacklo_epi16(ab_high, cd_high),
                _mm256_unpackhi_epi16(ab_high, cd_high),
            ])
        }
    }
}

impl Bytes for Avx2 {
    type Simd = Self;
    const WIDE: bool = false;

    inlined! {
        fn dot(sums: __m256i, codes: __m256i, x: __m256i) -> __m256i {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, x))
        }

        fn dot_signed(sums: __m256i, codes: __m256i, x: __m256i) -> __m256i {
            Self::dot(sums, _mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes))
        }

        fn widen(sums: __m256i) -> __m256i { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) }
    }
}

/// Keeps the compiler from turning blends back into inserts.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut vector: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags)) };
    vector
}

/// 16 bits of each of eight rows. Each load starts early enough to put its row's in their place.
///
/// # Safety
/// As for `Simd::load_f16_column`.
#[inline(always)]
pub(super) unsafe fn column_of_halves(from: *const u8, stride: usize) -> __m128i {
    let around = |row: usize| from.add(row.wrapping_mul(stride)).sub(2 * row).cast();
    let mut halves = _mm_loadu_si128(around(0));
    macro_rules! blend {
        ($($row:literal)+) => { $(halves = _mm_blend_epi16::<{ 1 << $row }>(halves, _mm_loadu_si128(around($row)));)+ };
    }
    blend!(1 2 3 4 5 6 7);
    halves
}

/// # Safety
/// This CPU supports AVX2.
#[inline(always)]
unsafe fn in_both_lanes(bytes: &[u8; 16]) -> __m256i {
    _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes.as_ptr().cast()))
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
