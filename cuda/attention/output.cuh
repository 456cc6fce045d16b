// Writes the result of a warp's 16 queries from the tensor cores' layout. The lanes of a quad trade values so that each
// stores eight adjacent ones.
#pragma once

#include "attention/softmax.cuh"

namespace mxp {

// Lane q of a quad ends with word q of each of its lanes.
__device__ __forceinline__ uint4 transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool upper = threadIdx.x & distance;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & distance) continue;
      uint32_t &low = words[i], &high = words[i + distance];
      const uint32_t taken = __shfl_xor_sync(kFullMask, upper ? low : high, distance);
      low = upper ? taken : low, high = upper ? high : taken;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// `encode` makes a word of two values. The heads are whole, aligned runs of eight.
template <class Bits, int kCount, class Encode>
__device__ __forceinline__ void store_rows(const Attention &a, const Work &work, int row, const float (&sums)[kCount],
                                           Encode encode) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int col = threadIdx.x % 4 * 8, count = row + 8 * r < work.rows ? a.head_dim - col : 0;
    Bits *to = reinterpret_cast<Bits *>(work.row_in(a.out, work.query(row + 8 * r))) + col;
#pragma unroll
    for (int i = 0; i < kCount / 16; ++i) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) words[j] = encode(sums[16 * i + 4 * j + 2 * r], sums[16 * i + 4 * j + 2 * r + 1]);
      const uint4 pairs = transpose_in_quad(words);
      Vec<Bits, 8> run;
      if constexpr (sizeof(Bits) == 2) run.bits = pairs;
      if constexpr (sizeof(Bits) == 1) run.bits = {pairs.x | pairs.y << 16, pairs.z | pairs.w << 16};
      if (32 * i < count) run.store_aligned(to + 32 * i);
    }
  }
}

// For any type and alignment. The sums move down as they are stored, which keeps this rare path's code short.
template <int kCount>
__device__ __forceinline__ void store_singly(const Attention &a, const Work &work, int row, float (&sums)[kCount]) {
  uint8_t *const heads[] = {work.row_in(a.out, work.query(row)), work.row_in(a.out, work.query(row + 8))};
#pragma unroll 1
  for (int first = threadIdx.x % 4 * 2; first < a.head_dim; first += 32) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int r = i / 2 % 2, col = first + i / 4 * 8 + i % 2;
      if (row + 8 * r < work.rows && col < a.head_dim) store_value(a, heads[r], col, sums[i]);
    }
#pragma unroll
    for (int i = 16; i < kCount; ++i) sums[i - 16] = sums[i];
  }
}

// Stores `sums` times `factors`. Unless kAnyType, the output is of type T and has no scale. With kAligned it is known
// to be in aligned runs of eight, and to be E4M3 if it is FP8.
template <class T, bool kAnyType, bool kAligned, int kCount>
__device__ __forceinline__ void write_rows(Closer &closer, const Work &work, int row, float (&sums)[kCount],
                                           const float (&factors)[2]) {
  const Attention &a = closer.p.attention;
  rescale(sums, factors);
  if (closer.is_partial()) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int col = threadIdx.x % 4 * 2, count = row + 8 * r < work.rows ? a.head_dim : 0;
      float *to = closer.partial_sums(work, work.query(row + 8 * r)) + col;
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i) {
        if (8 * i < count) *reinterpret_cast<float2 *>(to + 8 * i) = {sums[4 * i + 2 * r], sums[4 * i + 2 * r + 1]};
      }
    }
    return;
  }
  if constexpr (kAnyType) {
    uint32_t peaks[2] = {};
    const float scale = work.scale_o;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      peaks[i / 2 % 2] = max(peaks[i / 2 % 2], __float_as_uint(fabsf(sums[i]))), sums[i] *= scale;
    closer.peak_o = max(closer.peak_o, max(row < work.rows ? peaks[0] : 0, row + 8 < work.rows ? peaks[1] : 0));
  }
  if (kAligned || is_in_runs(a, a.out, a.out_dtype)) {
    if (!kAnyType) return store_rows<uint16_t>(a, work, row, sums, pack<T>);
    const bool is_f16 = a.out_dtype == DType::F16;
    if (kAnyType && log2_size(a.out_dtype) == 1)
      return store_rows<uint16_t>(a, work, row, sums,
                                  [&](float x, float y) { return is_f16 ? pack<f16>(x, y) : pack<bf16>(x, y); });
#if __CUDA_ARCH__ >= 890
    if (kAnyType && (kAligned || a.out_dtype == DType::E4M3))
      return store_rows<uint8_t>(a, work, row, sums, to_e4m3_pair);
#endif
  }
  if constexpr (!kAligned) store_singly(a, work, row, sums);
}

// The factors that end a one-pass softmax.
template <class For, class Running>
__device__ __forceinline__ void settle(Closer &closer, const Running &softmax, float (&factors)[2]) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const bool writes = threadIdx.x % 4 == 0 && softmax.row + 8 * r < softmax.work.rows;
    const Denominator found = softmax.template denominator<For>(r, factors[r]);
    factors[r] *= closer.settle(softmax.work, softmax.query(r), found, writes);
  }
}

}  // namespace mxp
