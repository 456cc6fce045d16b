// Loading values and storing their codes, and finding the largest magnitude among those of several threads.
#pragma once

#include "format/common/encoder.cuh"
#include "params/quantize.h"
#include "ptx/global.cuh"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

// The flattened values that a CTA takes at a time. A multiple of every block size.
constexpr int kValuesPerCta = QUANTIZE_THREADS * QUANTIZE_CHUNK * QUANTIZE_UNROLL;
constexpr int kWarps = QUANTIZE_THREADS / 32;

template <class T>
__device__ __forceinline__ T *of_expert(const PerExpert &buffer, int64_t expert) {
  return reinterpret_cast<T *>(buffer.base + expert * buffer.pitch);
}

// A chunk of the input as it was loaded, so that waiting chunks take few registers.
template <class T>
struct PackedChunk {
  static constexpr int kVectors = QUANTIZE_CHUNK / kVecSize<T>;
  uint4 vectors[kVectors];

  __device__ __forceinline__ void load(const T *from) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) vectors[v] = ptx::ld_global_v4(from + v * kVecSize<T>);
  }

  // Loads `count` values at any alignment, and then zeros.
  __device__ __forceinline__ void load_some(const T *from, int count) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) vectors[v] = Vec<T>::load(from + v * kVecSize<T>, count - v * kVecSize<T>).bits;
  }

  // Loads from position `index` of a flattened matrix, at any alignment. Past the end it reads zeros.
  __device__ __forceinline__ void gather(const Source &source, const T *matrix, int64_t index) {
    int64_t row = index / source.cols;
    int64_t col = index - row * source.cols;
    float values[QUANTIZE_CHUNK];
#pragma unroll
    for (float &value : values) {
      value = row < source.rows ? widen(matrix[row * source.row_stride + col]) : 0.0f;
      if (++col == source.cols) {
        col = 0;
        ++row;
      }
    }
    assign(values);
  }

  __device__ __forceinline__ void assign(const float (&values)[QUANTIZE_CHUNK]) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) vectors[v] = pack_vec<T>(values + v * kVecSize<T>);
  }

  __device__ __forceinline__ void widen_into(float *values) const {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) unpack_vec<T>(vectors[v], values + v * kVecSize<T>);
  }

  // As signed integers the largest is the most positive value, and as unsigned ones the most negative.
  __device__ __forceinline__ format::Extremes extremes() const {
    constexpr uint32_t kSigns = sizeof(T) == 4 ? 0x80000000 : 0x80008000;
    uint32_t positive = 0;
    uint32_t negative = kSigns;
    const auto include = [&](uint32_t a, uint32_t b) {
      positive = sizeof(T) == 4 ? __vimax3_s32(positive, a, b) : __vimax3_s16x2(positive, a, b);
      negative = sizeof(T) == 4 ? __vimax3_u32(negative, a, b) : __vimax3_u16x2(negative, a, b);
    };
#pragma unroll
    for (const uint4 &v : vectors) {
      include(v.x, v.y);
      include(v.z, v.w);
    }
    return {larger_half(positive), larger_half(negative ^ kSigns)};
  }

  // The bits of the largest magnitude as f32. As integers, NaN is above infinity.
  __device__ __forceinline__ uint32_t absmax() const { return extremes().largest(); }

  // The f32 bits of the largest magnitude in a word of them.
  static __device__ __forceinline__ uint32_t larger_half(uint32_t word) {
    if constexpr (sizeof(T) == 2) word = __float_as_uint(unpack<T>(max(word, word << 16)).y);
    return word;
  }
};

// Stores the first `bytes` of a chunk's codes, at any alignment.
template <int kWords>
__device__ __forceinline__ void store_chunk(uint8_t *to, const uint32_t (&words)[kWords], int bytes) {
  Vec<uint8_t, sizeof words> codes;
  memcpy(&codes.bits, words, sizeof words);
  codes.store(to, bytes);
}

// The index within a CTA's values of a thread's chunk `u`.
__device__ __forceinline__ int chunk_offset(int u) { return (u * QUANTIZE_THREADS + threadIdx.x) * QUANTIZE_CHUNK; }

// Loads a thread's chunks for CTA tile.x of expert tile.y, each from `offset(u)`.
template <class T, class Offset>
__device__ __forceinline__ void load_chunks(const Source &source, Tile tile, PackedChunk<T> (&chunks)[QUANTIZE_UNROLL],
                                            Offset offset) {
  const T *matrix = reinterpret_cast<const T *>(source.values) + tile.y * source.expert_stride;
  const int64_t start = tile.x * kValuesPerCta;
  if (source.vectors && start + kValuesPerCta <= source.rows * source.cols) {
#pragma unroll
    for (int u = 0; u < QUANTIZE_UNROLL; ++u) chunks[u].load(matrix + start + offset(u));
    return;
  }
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) chunks[u].gather(source, matrix, start + offset(u));
}

// Replaces each of `bits` with the maximum over its group. The block's bits[0], then its bits[1] and so on form one
// sequence, divided into groups of 1 << shift. All threads call this.
template <int kCount>
__device__ __forceinline__ void group_reduce_max(uint32_t (&bits)[kCount], int shift) {
#pragma unroll
  for (int level = 0; level < 5; ++level) {
    if (level >= shift) return;
#pragma unroll
    for (uint32_t &amax : bits) amax = max(amax, __shfl_xor_sync(kFullMask, amax, 1 << level));
  }
  if (shift == 5) return;
  __shared__ uint32_t of_warp[kCount * kWarps];
  const int warp = threadIdx.x / 32;
  const int warps = 1 << (shift - 5);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (threadIdx.x % 32 == 0) of_warp[i * kWarps + warp] = bits[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
#pragma unroll 1
    for (int other = 1; other < warps; ++other) bits[i] = max(bits[i], of_warp[(i * kWarps + warp) ^ other]);
  }
}

// All threads call this between one `group_reduce_max` and the next.
__device__ __forceinline__ void release_reduction(int shift) {
  if (shift > 5) __syncthreads();
}

}  // namespace mxp
