// From f32 sums to the output: y = activation(alpha * sum + beta * c + bias), rounded once.
#pragma once

#include "ptx/global.cuh"
#include "tile/groups.cuh"

namespace mxp {

__device__ __forceinline__ float read_element(Element type, const uint8_t *base, int64_t index) {
  if (type == Element::F32) return reinterpret_cast<const f32 *>(base)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t *>(base)[index];
  return type == Element::F16 ? unpack<f16>(bits).x : unpack<bf16>(bits).x;
}

// sigmoid(2u) is (1 + tanh(u)) / 2 without its cancellation.
__device__ __forceinline__ float activate(Activation activation, float x) {
  if (activation == Activation::Relu) return x < 0 ? 0.0f : x;
  if (activation == Activation::Gelu) return 0.5f * x * erfcf(-x * 0.70710678f);
  const float of = activation == Activation::Silu ? x : 1.5957691f * x * (1.0f + 0.044715f * x * x);
  return x / (1.0f + expf(-of));
}

// Writes one group's rows of one output. It reads global memory, from its constructor on.
struct Finisher {
  const Epilogue &epilogue;
  const Output &output;
  const int64_t group;
  const float alpha, beta;

  static __device__ __forceinline__ float value_of(const Scalar &scalar) { return scalar.at ? *scalar.at : scalar.value; }

  __device__ __forceinline__ Finisher(const Epilogue &epilogue, const Output &output, int64_t group)
      : epilogue(epilogue), output(output), group(group), alpha(value_of(epilogue.alpha)), beta(output.c ? value_of(epilogue.beta) : 0.0f) {}

  // Finishes kCount (1 or 4) adjacent sums, leaving out those past the last column.
  template <int kCount>
  __device__ __forceinline__ void finish(int64_t row, int64_t col, float (&sums)[kCount]) const {
    if (col >= output.cols) return;
    const int last = min(output.cols - col, int64_t{kCount}) - 1;
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] = change(sums[i], col + min(i, last));
    };
    each([&](float sum, int64_t) { return alpha * sum; });
    if (beta != 0) {
      each([&](float sum, int64_t at) { return sum + beta * read_element(epilogue.c_type, output.c, row * output.c_row_stride + at); });
    }
    if (output.bias) {
      const int64_t start = group * output.bias_group_stride;
      each([&](float sum, int64_t at) { return sum + read_element(epilogue.bias_type, output.bias, start + at); });
    }
    if (epilogue.activation != Activation::Identity) each([&](float sum, int64_t) { return activate(epilogue.activation, sum); });
    store(row, col, last, sums);
  }

  // Zeroes `cols` columns from `col` of a tile's rows. All threads of the block call this.
  __device__ __forceinline__ void clear(RowTile tile, int64_t col, int cols) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < tile.count * cols; i += blockDim.x) {
      if (col + i % cols < output.cols) store(tile.first + i / cols, col + i % cols, 0, {0.0f});
    }
  }

 private:
  template <int kCount>
  __device__ __forceinline__ void store(int64_t row, int64_t col, int last, const float (&values)[kCount]) const {
    const auto as = [&](auto *y) {
      using T = std::remove_pointer_t<decltype(y)>;
      y += row * output.y_row_stride + col;
      if constexpr (kCount == 4) {
        if (last == 3 && reinterpret_cast<uintptr_t>(y) % (4 * sizeof(T)) == 0) {
          if constexpr (sizeof(T) == 4) ptx::store_16_bytes(y, pack_vector<T>(values));
          if constexpr (sizeof(T) == 2) ptx::store_8_bytes(y, {pack<T>(values[0], values[1]), pack<T>(values[2], values[3])});
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i <= last) y[i] = narrow<T>(values[i]);
      }
    };
    if (epilogue.y_type == Element::BF16) return as(reinterpret_cast<bf16 *>(output.y));
    if (epilogue.y_type == Element::F16) return as(reinterpret_cast<f16 *>(output.y));
    as(reinterpret_cast<f32 *>(output.y));
  }
};

}  // namespace mxp
