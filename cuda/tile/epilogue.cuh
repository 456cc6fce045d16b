// The epilogue of every matrix product: y = activation(alpha * acc + beta * c + bias), rounded once.
#pragma once

#include "tile/groups.cuh"
#include "tile/vec.cuh"

namespace mxp {

__device__ __forceinline__ float read_element(DType type, const uint8_t *base, int64_t index) {
  if (type == DType::F32) return reinterpret_cast<const f32 *>(base)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t *>(base)[index];
  return type == DType::F16 ? unpack<f16>(bits).x : unpack<bf16>(bits).x;
}

// sigmoid(2u) is (1 + tanh(u)) / 2 without its cancellation.
__device__ __forceinline__ float activate(Activation activation, float x) {
  if (activation == Activation::Relu) return x < 0 ? 0.0f : x;
  if (activation == Activation::Gelu) return 0.5f * x * erfcf(-x * 0.70710678f);
  const float logit = activation == Activation::Silu ? x : 1.5957691f * x * fmaf(0.044715f * x, x, 1.0f);
  return x * sigmoid(logit);
}

// Calls visit(y) with a buffer as a pointer to its type.
template <class Visit>
__device__ __forceinline__ void with_type(DType type, const uint8_t *buffer, Visit visit) {
  uint8_t *y = const_cast<uint8_t *>(buffer);
  if (type == DType::BF16) return visit(reinterpret_cast<bf16 *>(y));
  if (type == DType::F16) return visit(reinterpret_cast<f16 *>(y));
  visit(reinterpret_cast<f32 *>(y));
}

__device__ __forceinline__ int size_of(DType type) { return type == DType::F32 ? 4 : 2; }

__device__ __forceinline__ float value_of(const Scalar &scalar, int64_t group) {
  return scalar.at ? scalar.at[group * scalar.group_stride] : scalar.value;
}

// Calls visit(accumulator, row, column).
template <class Visit>
__device__ __forceinline__ void for_each_4x4(float (&acc)[4][4], Visit visit) {
#pragma unroll
  for (int i = 0; i < 16; ++i) visit(acc[i / 4][i % 4], i / 4, i % 4);
}

// Applies the epilogue and stores one group's rows of one output. Every path through it gives the same bits.
struct EpilogueOp {
  const Epilogue &epilogue;
  const Output &output;
  const int64_t group;
  const float alpha, beta;

  // Reads global memory. `factor` is a scale that the accumulators still lack.
  static __device__ __forceinline__ EpilogueOp of(const Epilogue &epilogue, const Output &output, int64_t group,
                                                  float factor = 1.0f) {
    return {epilogue, output, group, value_of(epilogue.alpha, group) * factor,
            output.c ? value_of(epilogue.beta, group) : 0.0f};
  }

  // Stores accumulators from anywhere, leaving out those from row `end_row` on or past the last column.
  template <int kCount>
  __device__ __forceinline__ void store_scattered(const int64_t (&rows)[kCount], const int64_t (&cols)[kCount],
                                                  int64_t end_row, float (&acc)[kCount]) const {
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (rows[i] < end_row && cols[i] < output.cols) visit(acc[i], rows[i], cols[i]);
      }
    };
    each([&](float &value, int64_t, int64_t) { value = __fmul_rn(value, alpha); });
    if (beta != 0) {
      each([&](float &value, int64_t row, int64_t col) {
        value = fmaf(beta, read_element(epilogue.c_dtype, output.c, row * output.c_row_stride + col), value);
      });
    }
    if (output.bias) each([&](float &value, int64_t, int64_t col) { value += bias(col); });
    if (epilogue.activation != Activation::Identity)
      each([&](float &value, int64_t, int64_t) { value = activate(epilogue.activation, value); });
    with_type(epilogue.y_dtype, output.y, [&](auto *y) {
      each([&](float value, int64_t row, int64_t col) { y[row * output.y_row_stride + col] = value; });
    });
  }

  // Stores the D fragment of a transposed MMA, as far as there are `rows` rows and `cols` columns from (row, col) on:
  //
  //              col     col + 8
  //   row       acc[0]   acc[2]
  //   row + 1   acc[1]   acc[3]
  __device__ __forceinline__ void store_fragment(int64_t row, int rows, int64_t col, int cols, float (&acc)[4]) const {
    if (!is_affine() || output.bias)
      return store_scattered({row, row + 1, row, row + 1}, {col, col, col + 8, col + 8}, row + rows, acc);
    const int64_t first = row * output.y_row_stride + col;
    with_type(epilogue.y_dtype, output.y, [&](auto *y) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i % 2 < rows && i / 2 * 8 < cols) y[first + i % 2 * output.y_row_stride + i / 2 * 8] = acc[i] * alpha;
      }
    });
  }

  __device__ __forceinline__ void store_1x4(int64_t row, int64_t col, float (&acc)[4]) const {
    store_scattered({row, row, row, row}, {col, col + 1, col + 2, col + 3}, row + 1, acc);
  }

  // The vectorized path. Stores four columns, from `col` on, of a tile's rows `first`, `first + step` and so on.
  // read(rows, acc) gives the accumulators of four rows at a time.
  template <class Read>
  __device__ __forceinline__ void store_columns(RowTile tile, int first, int step, int64_t col, Read read) const {
    const auto for_each_block = [&](auto visit) {
#pragma unroll 1
      for (int row = first; row < tile.count; row += 4 * step) {
        const int last = tile.count - 1;
        float acc[4][4];
        read({row, min(row + step, last), min(row + 2 * step, last), min(row + 3 * step, last)}, acc);
        visit(row, acc);
      }
    };
    const auto misaligned = [](DType type, const uint8_t *base, int64_t stride) {
      return (reinterpret_cast<uintptr_t>(base) | stride * size_of(type)) & (4 * size_of(type) - 1);
    };

    // Misaligned or at the edge: element by element.
    if (misaligned(epilogue.y_dtype, output.y, output.y_row_stride) || col + 4 > output.cols ||
        (beta != 0 && misaligned(epilogue.c_dtype, output.c, output.c_row_stride))) {
      return for_each_block([&](int row, float (&acc)[4][4]) {
      // Not unrolled, to keep one copy of this long path. The rows shift down through acc[0].
#pragma unroll 1
        for (int i = 0; i < 4 && row < tile.count; ++i, row += step) {
          store_1x4(tile.first + row, col, acc[0]);
#pragma unroll
          for (int j = 0; j < 12; ++j) acc[j / 4][j % 4] = acc[j / 4 + 1][j % 4];
        }
      });
    }
    // Adding -0 changes nothing, not even a zero's sign.
    float biases[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) biases[j] = output.bias ? bias(col + j) : -0.0f;
    const auto store = [&](auto *y, int row, const float (&acc)[4][4]) {
      y += tile.first * output.y_row_stride + col;
#pragma unroll
      for (int i = 0; i < 4; ++i, row += step) {
        if (row < tile.count) store_from_f32(y + row * output.y_row_stride, acc[i]);
      }
    };

    // Only alpha and the bias.
    if (is_affine()) {
      return with_type(epilogue.y_dtype, output.y, [&](auto *y) {
        for_each_block([&](int row, float (&acc)[4][4]) {
          for_each_4x4(acc, [&](float &value, int, int j) { value = __fmul_rn(value, alpha) + biases[j]; });
          store(y, row, acc);
        });
      });
    }

    // With C or an activation.
    for_each_block([&](int row, float (&acc)[4][4]) {
      for_each_4x4(acc, [&](float &value, int, int) { value = __fmul_rn(value, alpha); });
      if (beta != 0) {
        float c[4][4] = {};
        with_type(epilogue.c_dtype, output.c, [&](const auto *from) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (row + i * step < tile.count)
              load_as_f32(from + (tile.first + row + i * step) * output.c_row_stride + col, c[i]);
          }
        });
        for_each_4x4(acc, [&](float &value, int i, int j) { value = fmaf(beta, c[i][j], value); });
      }
      for_each_4x4(acc, [&](float &value, int, int j) { value += biases[j]; });
      if (epilogue.activation != Activation::Identity) activate_4x4(acc);
      with_type(epilogue.y_dtype, output.y, [&](auto *y) { store(y, row, acc); });
    });
  }

  __device__ __forceinline__ void activate_4x4(float (&acc)[4][4]) const {
    const auto apply = [&](Activation known) {
      for_each_4x4(acc, [&](float &value, int, int) { value = activate(known, value); });
    };
    if (epilogue.activation == Activation::Relu) return apply(Activation::Relu);
    if (epilogue.activation == Activation::Silu) return apply(Activation::Silu);
    if (epilogue.activation == Activation::GeluTanh) return apply(Activation::GeluTanh);
    // Exact GELU is long, so it is not unrolled. The rows rotate through acc[0].
#pragma unroll 1
    for (int pass = 0; pass < 4; ++pass) {
      float done[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) done[j] = activate(Activation::Gelu, acc[0][j]);
      for_each_4x4(acc, [&](float &value, int i, int j) { value = i < 3 ? acc[(i + 1) % 4][j] : done[j]; });
    }
  }

  __device__ __forceinline__ bool is_affine() const { return beta == 0 && epilogue.activation == Activation::Identity; }

  __device__ __forceinline__ float bias(int64_t col) const {
    return read_element(epilogue.bias_dtype, output.bias, group * output.bias_group_stride + col);
  }
};

// Zeroes `cols` columns from `col` of a tile's rows. All threads of the block call this.
__device__ __forceinline__ void store_zeros(const Epilogue &epilogue, const Output &output, RowTile tile, int64_t col,
                                            int cols) {
#pragma unroll 1
  for (int i = threadIdx.x; i < tile.count * cols; i += blockDim.x) {
    const int64_t index = (tile.first + i / cols) * output.y_row_stride + col + i % cols;
    with_type(epilogue.y_dtype, output.y, [&](auto *y) { y[index] = 0.0f; });
  }
}

}  // namespace mxp
