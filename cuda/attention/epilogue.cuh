// The tensor-core kernels' epilogue: stores a warp's 16 rows of O straight from the accumulators.
#pragma once

#include "attention/softmax.cuh"

namespace mxp {

// `encode` makes a word of two values. The heads are whole, aligned vectors of eight.
template <class Bits, int kCount, class Encode>
__device__ __forceinline__ void store_vectorized(const Attention &a, const WorkTile &work, int row, int first_col,
                                                 const float (&acc_o)[kCount], Encode encode) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int col = first_col + threadIdx.x % 4 * 8;
    const int count = row + 8 * r < work.rows ? a.value_dim - col : 0;
    Bits *to = reinterpret_cast<Bits *>(work.row_in(a.out, work.query(row + 8 * r))) + col;
#pragma unroll
    for (int i = 0; i < kCount / 16; ++i) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) words[j] = encode(acc_o[16 * i + 4 * j + 2 * r], acc_o[16 * i + 4 * j + 2 * r + 1]);
      const uint4 pairs = transpose_in_quad({words[0], words[1], words[2], words[3]});
      Vec<Bits, 8> vec;
      if constexpr (sizeof(Bits) == 2) vec.bits = pairs;
      if constexpr (sizeof(Bits) == 1) vec.bits = {pairs.x | pairs.y << 16, pairs.z | pairs.w << 16};
      if (32 * i < count) vec.store_aligned(to + 32 * i);
    }
  }
}

// For any type and alignment. The accumulators shift down as they are stored, which keeps this rare path's code short.
template <int kCount>
__device__ __forceinline__ void store_scalar(const Attention &a, const WorkTile &work, int row, int first_col,
                                             float (&acc_o)[kCount]) {
  uint8_t *const heads[] = {work.row_in(a.out, work.query(row)), work.row_in(a.out, work.query(row + 8))};
#pragma unroll 1
  for (int first = first_col + threadIdx.x % 4 * 2; first < min(first_col + 2 * kCount, a.value_dim); first += 32) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int r = i / 2 % 2, col = first + i / 4 * 8 + i % 2;
      if (row + 8 * r < work.rows && col < a.value_dim) store_value(a, heads[r], col, acc_o[i]);
    }
#pragma unroll
    for (int i = 16; i < kCount; ++i) acc_o[i - 16] = acc_o[i];
  }
}

// Stores `acc_o` times `factors`, from `first_col` on. Unless kAnyType, the output is of type T and has no scale. With
// kAligned it is known to be in aligned vectors of eight, and to be E4M3 if it is FP8.
template <class T, bool kAnyType, bool kAligned, int kCount>
__device__ __forceinline__ void store_output(Finalizer &finalizer, const WorkTile &work, int row,
                                             float (&acc_o)[kCount], const float (&factors)[2], int first_col = 0) {
  const Attention &a = finalizer.p.attention;
  rescale(acc_o, factors);

  // Split-KV: f32 partials for merge.cu.
  if (finalizer.is_partial(work)) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int col = first_col + threadIdx.x % 4 * 2;
      const int count = row + 8 * r < work.rows ? a.value_dim - first_col : 0;
      float *to = finalizer.partial_o(work, work.query(row + 8 * r)) + col;
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i) {
        if (8 * i < count) *reinterpret_cast<float2 *>(to + 8 * i) = {acc_o[4 * i + 2 * r], acc_o[4 * i + 2 * r + 1]};
      }
    }
    return;
  }

  // The amax, and the output's scale.
  if constexpr (kAnyType) {
    uint32_t amax[2] = {};
    const float scale = work.scale_o;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      amax[i / 2 % 2] = max(amax[i / 2 % 2], __float_as_uint(fabsf(acc_o[i])));
      acc_o[i] *= scale;
    }
    finalizer.amax_o_bits =
        max(finalizer.amax_o_bits, max(row < work.rows ? amax[0] : 0, row + 8 < work.rows ? amax[1] : 0));
  }

  // Convert and store.
  if (kAligned || is_vectorizable(a.out, a.out_dtype, a.value_dim)) {
    if (!kAnyType) return store_vectorized<uint16_t>(a, work, row, first_col, acc_o, pack<T>);
    const bool is_f16 = a.out_dtype == DType::F16;
    if (kAnyType && log2_size(a.out_dtype) == 1)
      return store_vectorized<uint16_t>(a, work, row, first_col, acc_o,
                                        [&](float x, float y) { return is_f16 ? pack<f16>(x, y) : pack<bf16>(x, y); });
#if __CUDA_ARCH__ >= 890
    if (kAnyType && (kAligned || a.out_dtype == DType::E4M3))
      return store_vectorized<uint8_t>(a, work, row, first_col, acc_o, to_e4m3_pair);
#endif
  }
  if constexpr (!kAligned) store_scalar(a, work, row, first_col, acc_o);
}

// Ends a one-pass softmax, and gives the factors that normalize O. Of warps that share their queries, one writes the
// statistics.
template <class Policy, class OnlineSoftmax>
__device__ __forceinline__ void finalize_rows(Finalizer &finalizer, const OnlineSoftmax &softmax, float (&factors)[2],
                                              bool warp_writes = true) {
  const WorkTile &work = softmax.work;
  const SoftmaxStats found[] = {softmax.template stats<Policy>(0, factors[0]),
                                softmax.template stats<Policy>(1, factors[1])};
  if (finalizer.only_divides(work)) {
#pragma unroll
    for (int r = 0; r < 2; ++r)
      factors[r] *= (found[r].row_sum == 0 ? 0.0f : reciprocal(found[r].row_sum)) * work.scale_s * work.value_scale;
    return;
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const bool writes = warp_writes && threadIdx.x % 4 == 0 && softmax.mask.row + 8 * r < work.rows;
    factors[r] *= finalizer.finalize_or_defer(work, softmax.mask.query(r), found[r], writes);
  }
}

}  // namespace mxp
