//! The planar formats with AVX2. Each run is decoded in whole vectors, and what is left by the portable code.

use super::planar::{Codes, Kernels, Run, decode_run, for_each_run};
use crate::base::{DType, Float};
use crate::format::matrix::{Matrix, Span, read};
use crate::runtime::cpu::isa::{Avx2, Avx512};
use std::arch::x86_64::*;

impl Run {
    #[inline(always)]
    fn after(self, values: usize) -> Self {
        Self { index: self.index.wrapping_add(values), count: self.count.wrapping_sub(values), ..self }
    }
}

impl Kernels for Avx2 {
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn decode<T: Float, const NON_TEMPORAL: bool>(codes: Codes, matrix: &Matrix, span: Span, out: *mut T) {
        let (p, data) = (matrix.params, matrix.data);
        let bytes = |index: usize| _mm_loadl_epi64(data.add(index).cast());
        let halves = |index: usize| read::<__m128i>(data.cast::<u16>().add(index).cast(), 0);
        let in_32s =
            T::DTYPE != DType::F32 && (matrix.index(span) | span.count | p.blocksize as usize).is_multiple_of(32);
        match codes {
            Codes::Nibbles if in_32s && p.high_nibble_first => {
                nibbles_by_32::<T, NON_TEMPORAL, true>(matrix, span, out)
            }
            Codes::Nibbles if in_32s => nibbles_by_32::<T, NON_TEMPORAL, false>(matrix, span, out),
            Codes::Nibbles => nibbles::<T, NON_TEMPORAL>(matrix, span, out),
            Codes::Indices => scaled::<T, NON_TEMPORAL>(codes, matrix, span, out, |index| {
                _mm256_i32gather_ps::<4>(p.code, _mm256_cvtepu8_epi32(bytes(index)))
            }),
            Codes::E4M3 => scaled::<T, NON_TEMPORAL>(codes, matrix, span, out, |index| widen_e4m3(bytes(index))),
            Codes::F32 => scaled::<T, NON_TEMPORAL>(codes, matrix, span, out, |index| {
                _mm256_loadu_ps(data.cast::<f32>().add(index))
            }),
            Codes::F16 => scaled::<T, NON_TEMPORAL>(codes, matrix, span, out, |index| _mm256_cvtph_ps(halves(index))),
            Codes::BF16 => scaled::<T, NON_TEMPORAL>(codes, matrix, span, out, |index| {
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves(index))))
            }),
        }
        if NON_TEMPORAL {
            _mm_sfence();
        }
    }
}

/// Decoding is bound by memory, so wider vectors would gain nothing.
impl Kernels for Avx512 {
    unsafe fn decode<T: Float, const NON_TEMPORAL: bool>(codes: Codes, matrix: &Matrix, span: Span, out: *mut T) {
        Avx2::decode::<T, NON_TEMPORAL>(codes, matrix, span, out);
    }
}

/// For codes of a byte or more. `eight` gives the meanings of those from an index on.
///
/// # Safety
/// As for `Kernels::decode`.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn scaled<T: Float, const NON_TEMPORAL: bool>(
    codes: Codes,
    matrix: &Matrix,
    span: Span,
    out: *mut T,
    eight: impl Fn(usize) -> __m256,
) {
    for_each_run(matrix, span, |run, done| {
        let scale = _mm256_set1_ps(run.scale);
        let (rest, to) = by_sixteen::<T, NON_TEMPORAL>(run, out.add(done), |index| _mm256_mul_ps(eight(index), scale));
        if rest.count > 0 {
            decode_rest(codes, matrix, rest, to);
        }
    });
}

/// For 4-bit codes, in any span.
///
/// # Safety
/// As for `Kernels::decode`.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn nibbles<T: Float, const NON_TEMPORAL: bool>(matrix: &Matrix, span: Span, out: *mut T) {
    let (table, data) = (Nibbles::new(&matrix.params.nibbles), matrix.data);
    let shifts = nibble_shifts(matrix.params.high_nibble_first);
    for_each_run(matrix, span, |mut run, done| {
        let mut to = out.add(done);
        if run.index % 2 == 1 {
            decode_rest(Codes::Nibbles, matrix, Run { count: 1, ..run }, to);
            run = run.after(1);
            to = to.add(1);
        }
        let scaled = table.times(run.scale);
        let eight = |index: usize| _mm256_srlv_epi32(_mm256_set1_epi32(read(data.add(index / 2), 0)), shifts);
        let (rest, to) = by_sixteen::<T, NON_TEMPORAL>(run, to, |index| scaled.look_up(eight(index)));
        if rest.count > 0 {
            decode_rest(Codes::Nibbles, matrix, rest, to);
        }
    });
}

/// For 4-bit codes to a 16-bit type.
///
/// # Safety
/// As for `Kernels::decode`, and every run is made of whole groups of 32 values.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn nibbles_by_32<T: Float, const NON_TEMPORAL: bool, const HIGH_FIRST: bool>(
    matrix: &Matrix,
    span: Span,
    out: *mut T,
) {
    let (table, data) = (Nibbles::new(&matrix.params.nibbles), matrix.data);
    for_each_run(matrix, span, |run, done| {
        let bytes = ByteTables::new::<T>(table.times(run.scale));
        let (from, to) = (data.add(run.index / 2), out.add(done).cast::<[__m256i; 2]>());
        for group in 0..run.count / 32 {
            let [first, second] = bytes.look_up(read(from, group), HIGH_FIRST);
            store::<NON_TEMPORAL>(to.add(group).cast(), first);
            store::<NON_TEMPORAL>(to.add(group).cast::<__m128i>().add(2), second);
        }
    });
}

/// Out of line, so that the vector loops stay small.
///
/// # Safety
/// The run is in the weight, and `out` covers it.
#[inline(never)]
unsafe fn decode_rest<T: Float>(codes: Codes, matrix: &Matrix, run: Run, out: *mut T) {
    decode_run(codes, matrix, run, out);
}

/// Writes whole groups of 16 values, and returns what remains.
///
/// # Safety
/// `to` covers the run.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn by_sixteen<T: Float, const NON_TEMPORAL: bool>(
    mut run: Run,
    mut to: *mut T,
    eight: impl Fn(usize) -> __m256,
) -> (Run, *mut T) {
    while run.count >= 16 {
        let (first, second) = (eight(run.index), eight(run.after(8).index));
        if T::DTYPE == DType::F32 {
            store::<NON_TEMPORAL>(to.cast(), _mm256_castps_si256(first));
            store::<NON_TEMPORAL>(to.add(8).cast(), _mm256_castps_si256(second));
        } else {
            store::<NON_TEMPORAL>(to.cast(), narrow::<T>(first, second));
        }
        run = run.after(16);
        to = to.add(16);
    }
    (run, to)
}

/// # Safety
/// `to` covers 32 bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store<const NON_TEMPORAL: bool>(to: *mut __m128i, vector: __m256i) {
    if NON_TEMPORAL && to.is_aligned() {
        _mm_stream_si128(to, _mm256_castsi256_si128(vector));
        _mm_stream_si128(to.add(1), _mm256_extracti128_si256::<1>(vector));
    } else {
        _mm256_storeu_si256(to.cast(), vector);
    }
}

/// Sixteen f32 as sixteen 16-bit floats, in order.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn narrow<T: Float>(first: __m256, second: __m256) -> __m256i {
    if T::DTYPE == DType::F16 {
        let to_f16 = |values| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
        return _mm256_set_m128i(to_f16(second), to_f16(first));
    }
    let to_bf16 = |values: __m256| {
        let bits = _mm256_castps_si256(values);
        let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
        // Rounding could carry a NaN's payload into zero; all ones is a NaN too.
        let nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(values, values));
        _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, nan))
    };
    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(to_bf16(first), to_bf16(second)))
}

/// The low eight bytes, as E4M3. Moved onto f16's fields, a code is its value times 2^-8.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn widen_e4m3(bytes: __m128i) -> __m256 {
    let shifted = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(bytes));
    let magnitude = _mm_set1_epi16(0x3F80);
    let nan = _mm_cmpeq_epi16(_mm_and_si128(shifted, magnitude), magnitude);
    let halves = _mm_or_si128(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted), nan);
    _mm256_mul_ps(_mm256_cvtph_ps(halves), _mm256_set1_ps(256.0))
}

/// Where each of a word's eight values starts.
#[inline]
#[target_feature(enable = "avx2")]
fn nibble_shifts(high_first: bool) -> __m256i {
    _mm256_xor_si256(_mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28), _mm256_set1_epi32(if high_first { 4 } else { 0 }))
}

/// A 16-entry table of f32 in two registers.
#[derive(Clone, Copy)]
struct Nibbles(__m256, __m256);

impl Nibbles {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new(values: &[f32; 16]) -> Self {
        // SAFETY: each load covers half of the array.
        unsafe { Self(_mm256_loadu_ps(values.as_ptr()), _mm256_loadu_ps(values[8..].as_ptr())) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn times(self, scale: f32) -> Self {
        Self(_mm256_mul_ps(self.0, _mm256_set1_ps(scale)), _mm256_mul_ps(self.1, _mm256_set1_ps(scale)))
    }

    /// The entries for the low four bits of each lane.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn look_up(self, codes: __m256i) -> __m256 {
        let upper = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes));
        _mm256_blendv_ps(_mm256_permutevar8x32_ps(self.0, codes), _mm256_permutevar8x32_ps(self.1, codes), upper)
    }
}

/// A block's 16 results, already rounded, as a table of their low bytes and one of their high bytes.
struct ByteTables(__m256i, __m256i);

impl ByteTables {
    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    fn new<T: Float>(scaled: Nibbles) -> Self {
        let split = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
        let bytes = _mm256_shuffle_epi8(narrow::<T>(scaled.0, scaled.1), split);
        Self(_mm256_permute4x64_epi64::<0b10_00_10_00>(bytes), _mm256_permute4x64_epi64::<0b11_01_11_01>(bytes))
    }

    /// The 32 values of 16 packed bytes.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn look_up(&self, packed: __m128i, high_first: bool) -> [__m256i; 2] {
        // The words go in the order that the lane-wise interleaving below undoes.
        let bytes = _mm256_cvtepu8_epi16(_mm_shuffle_epi32::<0b11_01_10_00>(packed));
        let spread = if high_first {
            _mm256_or_si256(_mm256_srli_epi16::<4>(bytes), _mm256_slli_epi16::<8>(bytes))
        } else {
            _mm256_or_si256(bytes, _mm256_slli_epi16::<4>(bytes))
        };
        let codes = _mm256_and_si256(spread, _mm256_set1_epi8(15));
        let (low, high) = (_mm256_shuffle_epi8(self.0, codes), _mm256_shuffle_epi8(self.1, codes));
        [_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)]
    }
}
