// The Hopper GEMM's epilogue for 16-bit outputs: `stmatrix` and a TMA store for each of a warp's boxes of 16 rows by 64
// columns, double-buffered in its staging. It gives the same bits as `EpilogueOp`.
#pragma once

#include "gemm/tensor_core.cuh"
#include "ptx/barrier.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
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
  // Or the addresses that follow from it would be kept through the mainloop.
  const int lane = ptx::keep_in_register(threadIdx.x % 32);
  const bool is_f16 = epilogue.y_dtype == DType::F16;

  __device__ __forceinline__ void run(float (&acc)[kCols / 2]) const {
    Box(&boxes)[kBoxes] = reinterpret_cast<Box(&)[kBoxes]>(acc);
    const float alpha = work.alpha;
    if (alpha != 1) {
#pragma unroll
      for (float &value : acc) value = __fmul_rn(value, alpha);
    }
    if (work.beta != 0) add_c(boxes);
    if (work.output.bias) add_bias(boxes);
    if (epilogue.activation == Activation::Identity) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) store(box, boxes[box]);
      return;
    }
    // Not unrolled, to keep one copy of the activations.
#pragma unroll 1
    for (int box = 0; box < kBoxes; ++box) {
      Box values;
      with_constant<kBoxes>(box, [&](auto known) {
        for_each_element(values, [&](float &value, int i, int j) { value = boxes[known.value][i][j]; });
      });
      activate_all(epilogue.activation, values);
      store(box, values);
    }
  }

 private:
  __device__ __forceinline__ uint32_t buffer(int box) const { return staging + box % 2 * (STAGING_BYTES / 2); }

  // Where this lane points `ldmatrix` and `stmatrix` for a box's 16 columns number i.
  __device__ __forceinline__ uint32_t matrix_address(int box, int i) const {
    return buffer(box) + swizzle_128b(lane % 16, 2 * i + lane / 16);
  }

  __device__ __forceinline__ void store(int box, const Box &values) const {
    Packed packed;
    const auto pack_as = [&](auto type) {
#pragma unroll
      for (int i = 0; i < 16; ++i)
        packed[i / 4][i % 4] = pack<decltype(type)>(values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    };
    is_f16 ? pack_as(f16{}) : pack_as(bf16{});
    if (lane == 0) ptx::tma_store_wait<(kBoxes > 1)>();
    __syncwarp();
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

  // All of C is asked for at once. Its rows become fragments through the boxes' buffers.
  __device__ __forceinline__ void add_c(Box (&boxes)[kBoxes]) const {
    Packed c[kBoxes];
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) load_c(box, c[box]);
    is_f16 ? add_c_as<f16>(c, boxes) : add_c_as<bf16>(c, boxes);
  }

  template <class T>
  __device__ __forceinline__ void add_c_as(const Packed (&c)[kBoxes], Box (&boxes)[kBoxes]) const {
    const float beta = work.beta;
    if (lane == 0) ptx::tma_store_wait<0>();
    __syncwarp();
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::st_shared_v4(buffer(box) + swizzle_128b(4 * i + lane / 8, lane % 8),
                          {c[box][i][0], c[box][i][1], c[box][i][2], c[box][i][3]});
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t pairs[4];
        ptx::ldmatrix(pairs, matrix_address(box, i));
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const float2 pair = unpack<T>(pairs[r]);
          float *sums = &boxes[box][2 * i + r / 2][r % 2 * 2];
          sums[0] = fmaf(beta, pair.x, sums[0]);
          sums[1] = fmaf(beta, pair.y, sums[1]);
        }
      }
    }
  }

  __device__ __forceinline__ void add_bias(Box (&boxes)[kBoxes]) const {
    // Of each box, columns 2 * lane and the next.
    float biases[kBoxes][2];
    with_type(epilogue.bias_dtype, work.output.bias, [&](const auto *bias) {
      for_each_element(biases, [&](float &value, int box, int j) {
        value = widen(bias[min(64 * box + 2 * lane + j, work.b.rows - 1)]);
      });
    });
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const float bias = __shfl_sync(kFullMask, biases[box][i % 2], i / 2 * 4 + lane % 4);
        boxes[box][i / 2][i % 2] += bias;
        boxes[box][i / 2][i % 2 + 2] += bias;
      }
    }
  }
};

}  // namespace mxp
