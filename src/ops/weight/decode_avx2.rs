//! [`Matrix::decode`] with AVX2. Each run is decoded in whole vectors, and what is left by the portable code.

use super::decode::{Matrix, Run, read};
use super::params::Codes;
use crate::base::{DType, Float};
use std::arch::x86_64::*;

/// Decodes as [`Matrix::decode`] does. `BYPASS` writes round the cache, for outputs too large to stay in it.
///
/// # Safety
/// As for [`Matrix::decode`], on a CPU with these features.
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn decode<T: Float, const BYPASS: bool>(matrix: &Matrix, row: i64, col: i64, count: usize, out: *mut T) {
    let (p, data) = (matrix.params, matrix.data);
    let table = Nibbles::new(&p.nibbles);
    let high_first = p.codes == Codes::HighNibbleFirst;
    let portable = |run: Run, to: *mut T| {
        if run.count > 0 {
            decode_rest(matrix, run, to);
        }
    };
    let in_32s = T::DTYPE != DType::F32 && (matrix.index(row, col) | count | p.blocksize as usize).is_multiple_of(32);
    match p.codes {
        Codes::HighNibbleFirst if in_32s => by_thirty_two::<T, BYPASS, true>(matrix, row, col, count, out),
        Codes::LowNibbleFirst if in_32s => by_thirty_two::<T, BYPASS, false>(matrix, row, col, count, out),
        Codes::HighNibbleFirst | Codes::LowNibbleFirst => matrix.for_each_run(row, col, count, |mut run, done| {
            let mut to = out.add(done);
            if run.index % 2 == 1 {
                portable(Run { count: 1, ..run }, to);
                (run, to) = (run.after(1), to.add(1));
            }
            let scaled = table.times(run.scale);
            let shifts = nibble_shifts(high_first);
            let eight = |index: usize| _mm256_srlv_epi32(_mm256_set1_epi32(read(data.add(index / 2), 0)), shifts);
            let (run, to) = by_sixteen::<T, BYPASS>(run, to, |index| scaled.look_up(eight(index)));
            portable(run, to);
        }),
        _ => matrix.for_each_run(row, col, count, |run, done| {
            let eight = |index: usize| {
                let (bytes, halves) =
                    (|| _mm_loadl_epi64(data.add(index).cast()), || read(data.cast::<u16>().add(index).cast(), 0));
                let values = match p.codes {
                    Codes::E4M3 => widen_e4m3(bytes()),
                    Codes::Indices => _mm256_i32gather_ps::<4>(p.code, _mm256_cvtepu8_epi32(bytes())),
                    Codes::F32 => _mm256_loadu_ps(data.cast::<f32>().add(index)),
                    Codes::F16 => _mm256_cvtph_ps(halves()),
                    Codes::BF16 => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves()))),
                    _ => _mm256_set1_ps(1.0),
                };
                _mm256_mul_ps(values, _mm256_set1_ps(run.scale))
            };
            let (run, to) = by_sixteen::<T, BYPASS>(run, out.add(done), eight);
            portable(run, to);
        }),
    }
    if BYPASS {
        _mm_sfence();
    }
}

/// For 4-bit codes to a 16-bit type, where every run is made of whole groups of 32 values.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn by_thirty_two<T: Float, const BYPASS: bool, const HIGH_FIRST: bool>(
    matrix: &Matrix,
    row: i64,
    col: i64,
    count: usize,
    out: *mut T,
) {
    let (table, data) = (Nibbles::new(&matrix.params.nibbles), matrix.data);
    matrix.for_each_run(row, col, count, |run, done| {
        let (bytes, from, to) = (
            ByteTables::new::<T>(table.times(run.scale)),
            data.add(run.index / 2),
            out.add(done).cast::<[__m256i; 2]>(),
        );
        for group in 0..run.count / 32 {
            let [first, second] = bytes.look_up(read(from, group), HIGH_FIRST);
            store::<BYPASS>(to.add(group).cast(), first);
            store::<BYPASS>(to.add(group).cast::<__m128i>().add(2), second);
        }
    });
}

/// Out of line, so that the vector loops stay small.
#[inline(never)]
unsafe fn decode_rest<T: Float>(matrix: &Matrix, run: Run, out: *mut T) {
    matrix.decode_run(run, out);
}

/// Writes whole groups of 16 values, and returns what remains.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn by_sixteen<T: Float, const BYPASS: bool>(
    mut run: Run,
    mut to: *mut T,
    eight: impl Fn(usize) -> __m256,
) -> (Run, *mut T) {
    while run.count >= 16 {
        let (first, second) = (eight(run.index), eight(run.after(8).index));
        if T::DTYPE == DType::F32 {
            store::<BYPASS>(to.cast(), _mm256_castps_si256(first));
            store::<BYPASS>(to.add(8).cast(), _mm256_castps_si256(second));
        } else {
            store::<BYPASS>(to.cast(), narrow::<T>(first, second));
        }
        (run, to) = (run.after(16), to.add(16));
    }
    (run, to)
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store<const BYPASS: bool>(to: *mut __m128i, vector: __m256i) {
    if BYPASS && to.is_aligned() {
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
pub fn nibble_shifts(high_first: bool) -> __m256i {
    _mm256_xor_si256(_mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28), _mm256_set1_epi32(if high_first { 4 } else { 0 }))
}

/// A 16-entry table of f32 in two registers.
#[derive(Clone, Copy)]
pub struct Nibbles(__m256, __m256);

impl Nibbles {
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn new(values: &[f32; 16]) -> Self {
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
    pub fn look_up(self, codes: __m256i) -> __m256 {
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
