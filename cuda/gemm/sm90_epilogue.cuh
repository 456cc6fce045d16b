// The Hopper GEMM's epilogue for 16-bit outputs: `stmatrix` and a TMA store for each of a warp's boxes of 16 rows by 64
// columns, double-buffered in its staging. It gives the same bits as `EpilogueOp`.
#pragma once

#include "gemm/tensor_core.cuh"
#include "ptx/barrier.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/tma.cuh"

namespace mxp {

template <int kCols>
struct TmaEpilogue {
  static constexpr int kBoxes = kCols / 64;
  // A box's D fragments, and their pairs in 16 bits, as `stmatrix` takes them.
  using Box = float[8][4];
  using Packed = uint32_t[4][4];

  const Epilogue &epilogue;
  const WorkTile &work;
  const TensorMap *const map;
  const uint32_t staging;
  // The warp's first, in the tile.
  const int row;
  const int lane = threadIdx.x % 32;
  const bool is_f16 = epilogue.y_dtype == DType::F16;

  __device__ __forceinline__ void run(const float (&acc)[kCols / 2]) const {
    if (work.beta != 0 || work.output.bias || epilogue.activation != Activation::Identity) return run_fused(acc);
    const float alpha = work.alpha;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      Box values;
      for_each_element(values, [&](float &value, int i, int j) { value = acc[32 * box + 4 * i + j] * alpha; });
      acquire_buffer();
      store(box, values);
    }
  }

 private:
  __device__ __forceinline__ uint32_t buffer(int box) const { return staging + box % 2 * (STAGING_BYTES / 2); }

  // Where this lane points `ldmatrix` and `stmatrix` for a box's 16 columns number i.
  __device__ __forceinline__ uint32_t matrix_address(int box, int i) const {
    return buffer(box) + swizzle_128b(lane % 16, 2 * i + lane / 16);
  }

  __device__ __forceinline__ void acquire_buffer() const {
    if (lane == 0) ptx::tma_store_wait<(kBoxes > 1)>();
    __syncwarp();
  }

  __device__ __forceinline__ void store(int box, const Box &values) const {
    Packed packed;
    const auto pack_as = [&](auto type) {
#pragma unroll
      for (int i = 0; i < 16; ++i)
        packed[i / 4][i % 4] = pack<decltype(type)>(values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    };
    is_f16 ? pack_as(f16{}) : pack_as(bf16{});
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::stmatrix(matrix_address(box, i), packed[i]);
    ptx::fence_proxy_async();
    __syncwarp();
    if (lane == 0)
      ptx::tma_store_3d(map, work.b.first_row + 64 * box, work.a.first_row + row, work.output_matrix, buffer(box));
  }

  // C has the output's type, and comes in whole rows of a box: this lane has 16 bytes of every fourth.
  __device__ __forceinline__ void load_c(int box, Packed &c) const {
    const int col = 64 * box + lane % 8 * 8;
    const int first = row + lane / 8;
    const int64_t stride = work.output.c_row_stride;
    const uint16_t *from = reinterpret_cast<const uint16_t *>(work.output.c) + first * stride + col;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::ld_global_or_zero(c[i], from + 4 * i * stride, first + 4 * i < work.a.rows && col < work.b.rows);
  }

  // Turns those rows into fragments through the box's buffer, and starts on the next box's.
  __device__ __forceinline__ void add_c(int box, Packed &c, Box &values) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::st_shared_v4(buffer(box) + swizzle_128b(4 * i + lane / 8, lane % 8), {c[i][0], c[i][1], c[i][2], c[i][3]});
    load_c(box + 1, c);
    __syncwarp();
    const float beta = work.beta;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t pairs[4];
      ptx::ldmatrix(pairs, matrix_address(box, i));
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float2 pair = is_f16 ? unpack<f16>(pairs[r]) : unpack<bf16>(pairs[r]);
        float *sums = &values[2 * i + r / 2][r % 2 * 2];
        sums[0] = fmaf(beta, pair.x, sums[0]);
        sums[1] = fmaf(beta, pair.y, sums[1]);
      }
    }
    __syncwarp();
  }

  // With C, a bias or an activation. Not unrolled, to keep one copy of the activations.
  __device__ __forceinline__ void run_fused(const float (&acc)[kCols / 2]) const {
    const EpilogueOp op = work.epilogue_op(epilogue);
    Packed c = {};
    if (op.beta != 0) load_c(0, c);
    // Of each box, columns 2 * lane and the next.
    float biases[kBoxes][2] = {};
    if (op.output.bias) {
      with_type(epilogue.bias_dtype, op.output.bias, [&](const auto *bias) {
        for_each_element(biases, [&](float &value, int box, int j) {
          value = widen(bias[min(64 * box + 2 * lane + j, work.b.rows - 1)]);
        });
      });
    }
#pragma unroll 1
    for (int box = 0; box < kBoxes; ++box) {
      Box values;
      with_constant<kBoxes>(box, [&](auto known) {
        for_each_element(values, [&](float &value, int i, int j) {
          value = __fmul_rn(acc[32 * known.value + 4 * i + j], op.alpha);
        });
      });
      acquire_buffer();
      if (op.beta != 0) add_c(box, c, values);
      if (op.output.bias) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const float bias = __shfl_sync(kFullMask, biases[0][i % 2], i / 2 * 4 + lane % 4);
          values[i / 2][i % 2] += bias;
          values[i / 2][i % 2 + 2] += bias;
        }
        rotate_rows<1>(biases);
      }
      activate_all(epilogue.activation, values);
      store(box, values);
    }
  }
};

}  // namespace mxp
