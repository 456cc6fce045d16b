// The operands of an 8-bit GEMM; src/ops/matmul/w8a8.rs has the formulas.
//
// Each of the first m blocks quantizes a token, eight values to a thread. For a whole token's scale it reads the row
// twice, the second time from a cache. The blocks after those widen the weight's scales.
//
// Bound by memory bandwidth.

#include <cub/block/block_reduce.cuh>

#include "format/common/integers.cuh"
#include "params/matmul.h"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

// Eight values from `col` on, with zeros past k.
template <class T>
__device__ __forceinline__ void load_values(const T *row, int64_t col, int64_t k, float (&values)[8]) {
#pragma unroll
  for (int i = 0; i < 8; i += kVecSize<T>)
    unpack_vec<T>(Vec<T>::load(row + col + i, max(min(k - col - i, int64_t{8}), int64_t{0})).bits, values + i);
}

// As bits, which order magnitudes, with NaN above all.
__device__ __forceinline__ uint32_t max_magnitude(const float (&values)[8], uint32_t so_far) {
#pragma unroll
  for (float value : values) so_far = max(so_far, __float_as_uint(fabsf(value)));
  return so_far;
}

struct ByteEncoder {
  bool is_i8;
  float absmax;

  __device__ __forceinline__ float scale() const {
    if (is_i8) return absmax / 127;
    return absmax / kE4M3Max < W8A8_MIN_E4M3_SCALE ? W8A8_MIN_E4M3_SCALE : absmax / kE4M3Max;
  }

  __device__ __forceinline__ void store(const float (&values)[8], uint8_t *to) const {
    uint32_t words[2] = {};
    const float factor = is_i8 ? 127 / absmax : scale();
    if (is_i8) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        words[i / 4] |= (max(min(__float2int_rn(values[i] * factor), 127), -127) & 255) << i % 4 * 8;
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += 2)
        words[i / 4] |= to_e4m3_pair(values[i] / factor, values[i + 1] / factor) << i % 4 * 8;
    }
    ptx::st_global_v2(to, {words[0], words[1]});
  }
};

template <class T>
__device__ __forceinline__ void quantize_token(const W8a8Params &p, int64_t token) {
  using BlockReduce = cub::BlockReduce<uint32_t, W8A8_THREADS>;
  __shared__ typename BlockReduce::TempStorage storage;
  __shared__ uint32_t token_absmax;
  const T *row = reinterpret_cast<const T *>(p.x) + token * p.x_row_stride;
  float values[8];
  if (!p.by_blocks) {
    uint32_t absmax = 0;
#pragma unroll 2
    for (int64_t col = 8 * threadIdx.x; col < p.k; col += 8 * W8A8_THREADS) {
      load_values(row, col, p.k, values);
      absmax = max_magnitude(values, absmax);
    }
    absmax = BlockReduce(storage).Reduce(absmax, [](uint32_t a, uint32_t b) { return max(a, b); });
    if (threadIdx.x == 0) token_absmax = absmax;
    __syncthreads();
  }
  for (int64_t first = 0; first < p.k; first += 8 * W8A8_THREADS) {
    const int64_t col = first + 8 * threadIdx.x;
    load_values(row, col, p.k, values);
    uint32_t absmax = p.by_blocks ? max_magnitude(values, 0) : token_absmax;
    for (int offset = 1; p.by_blocks && offset < W8A8_BLOCK / 8; offset *= 2)
      absmax = max(absmax, __shfl_xor_sync(kFullMask, absmax, offset));
    if (col >= p.k) continue;
    const ByteEncoder encoder{p.dtype == DType::I8, __uint_as_float(absmax)};
    encoder.store(values, p.codes + token * p.code_row_stride + col);
    if (p.by_blocks ? col % W8A8_BLOCK == 0 : col == 0)
      p.x_scales[token * p.k_blocks + col / W8A8_BLOCK] = encoder.scale();
  }
}

__device__ __forceinline__ void widen_weight_scale(const W8a8Params &p, int64_t index) {
  const WeightParams &weight = p.weight;
  const int64_t row = index / p.k_blocks % p.row_blocks * (p.by_blocks ? W8A8_BLOCK : 1);
  const int64_t col = index % p.k_blocks * W8A8_BLOCK;
  const int64_t tile =
      (weight.row_offset + row) / weight.block_rows * weight.scale_cols + (weight.col_offset + col) / weight.blocksize;
  const uint8_t *scales = Matrix{weight, index / p.k_blocks / p.row_blocks}.scales();
  const DType dtype = weight.scale_dtype;
  p.weight_scales[index] =
      weight.factor *
      (dtype == DType::E8M0 ? from_e8m0(scales[tile]) : float_of_bits(float_bits(scales, tile, dtype), dtype));
}

#define MXP_DEFINE(T, name)                                                          \
  MXP_KERNEL(name##_##T, W8a8Params, W8A8_THREADS, 4) {                              \
    const int64_t block = this_tile(first).x;                                        \
    grid_dependency_sync(first.pdl);                                                 \
    if (block < p.m) return quantize_token<T>(p, block);                             \
    const int64_t index = (block - p.m) * W8A8_THREADS + threadIdx.x;                \
    if (index < p.experts * p.row_blocks * p.k_blocks) widen_weight_scale(p, index); \
  }
MXP_FOR_FLOATS(MXP_DEFINE, operands)

}  // namespace mxp
