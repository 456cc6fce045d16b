// From f32 sums to the output: y = activation(alpha * sum + beta * c + bias), rounded once.
#pragma once

#include "tile/fours.cuh"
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
  const float of = activation == Activation::Silu ? x : 1.5957691f * x * fmaf(0.044715f * x, x, 1.0f);
  return x * sigmoid(of);
}

// Calls visit(y) with a buffer as a pointer to its type.
template <class Visit>
__device__ __forceinline__ void with_type(Element type, const uint8_t *buffer, Visit visit) {
  uint8_t *y = const_cast<uint8_t *>(buffer);
  if (type == Element::BF16) return visit(reinterpret_cast<bf16 *>(y));
  if (type == Element::F16) return visit(reinterpret_cast<f16 *>(y));
  visit(reinterpret_cast<f32 *>(y));
}

__device__ __forceinline__ int size_of(Element type) { return type == Element::F32 ? 4 : 2; }

__device__ __forceinline__ float value_of(const Scalar &scalar, int64_t group) {
  return scalar.at ? scalar.at[group * scalar.group_stride] : scalar.value;
}

// Writes one group's rows of one output. Every path through it gives the same bits.
struct Finisher {
  const Epilogue &epilogue;
  const Output &output;
  const int64_t group;
  const float alpha, beta;

  // Reads global memory. `factor` is one that the sums still lack.
  static __device__ __forceinline__ Finisher of(const Epilogue &epilogue, const Output &output, int64_t group,
                                                float factor = 1.0f) {
    return {epilogue, output, group, value_of(epilogue.alpha, group) * factor,
            output.c ? value_of(epilogue.beta, group) : 0.0f};
  }

  // Finishes sums from anywhere, leaving out those from row `end_row` on or past the last column.
  template <int kCount>
  __device__ __forceinline__ void finish_scattered(const int64_t (&rows)[kCount], const int64_t (&cols)[kCount],
                                                   int64_t end_row, float (&sums)[kCount]) const {
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (rows[i] < end_row && cols[i] < output.cols) visit(sums[i], rows[i], cols[i]);
      }
    };
    each([&](float &sum, int64_t, int64_t) { sum = __fmul_rn(sum, alpha); });
    if (beta != 0) {
      each([&](float &sum, int64_t row, int64_t col) {
        sum = fmaf(beta, read_element(epilogue.c_type, output.c, row * output.c_row_stride + col), sum);
      });
    }
    if (output.bias) each([&](float &sum, int64_t, int64_t col) { sum += bias(col); });
    if (epilogue.activation != Activation::Identity)
      each([&](float &sum, int64_t, int64_t) { sum = activate(epilogue.activation, sum); });
    with_type(epilogue.y_type, output.y, [&](auto *y) {
      each([&](float sum, int64_t row, int64_t col) { y[row * output.y_row_stride + col] = sum; });
    });
  }

  // Finishes the sums of rows `row` and `row + 1` in column `col`, and then in column `col + 8`, as far as there are
  // `rows` rows and `cols` columns from there on.
  __device__ __forceinline__ void finish_fragment(int64_t row, int rows, int64_t col, int cols,
                                                  float (&sums)[4]) const {
    if (!is_affine() || output.bias)
      return finish_scattered({row, row + 1, row, row + 1}, {col, col, col + 8, col + 8}, row + rows, sums);
    const int64_t first = row * output.y_row_stride + col;
    with_type(epilogue.y_type, output.y, [&](auto *y) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i % 2 < rows && i / 2 * 8 < cols) y[first + i % 2 * output.y_row_stride + i / 2 * 8] = sums[i] * alpha;
      }
    });
  }

  __device__ __forceinline__ void finish_four(int64_t row, int64_t col, float (&sums)[4]) const {
    finish_scattered({row, row, row, row}, {col, col + 1, col + 2, col + 3}, row + 1, sums);
  }

  // Finishes four columns, from `col` on, of a tile's lines `first`, `first + step` and so on. read(lines, sums) gives
  // the sums of four lines at a time.
  template <class Read>
  __device__ __forceinline__ void finish_columns(RowTile tile, int first, int step, int64_t col, Read read) const {
    const auto in_fours = [&](auto finish) {
#pragma unroll 1
      for (int line = first; line < tile.count; line += 4 * step) {
        const int last = tile.count - 1;
        float sums[4][4];
        read({line, min(line + step, last), min(line + 2 * step, last), min(line + 3 * step, last)}, sums);
        finish(line, sums);
      }
    };
    const auto misaligned = [](Element type, const uint8_t *base, int64_t stride) {
      return (reinterpret_cast<uintptr_t>(base) | stride * size_of(type)) & (4 * size_of(type) - 1);
    };
    if (misaligned(epilogue.y_type, output.y, output.y_row_stride) || col + 4 > output.cols ||
        (beta != 0 && misaligned(epilogue.c_type, output.c, output.c_row_stride))) {
      return in_fours([&](int line, float (&sums)[4][4]) {
      // Rolled up, with the lines shifting along, to keep one copy of this long path.
#pragma unroll 1
        for (int i = 0; i < 4 && line < tile.count; ++i, line += step) {
          finish_four(tile.first + line, col, sums[0]);
#pragma unroll
          for (int j = 0; j < 12; ++j) sums[j / 4][j % 4] = sums[j / 4 + 1][j % 4];
        }
      });
    }
    // Adding -0 changes nothing, not even a zero's sign.
    float biases[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) biases[j] = output.bias ? bias(col + j) : -0.0f;
    const auto store = [&](auto *y, int line, const float (&sums)[4][4]) {
      y += tile.first * output.y_row_stride + col;
#pragma unroll
      for (int i = 0; i < 4; ++i, line += step) {
        if (line < tile.count) store_four(y + line * output.y_row_stride, sums[i]);
      }
    };
    if (is_affine()) {
      return with_type(epilogue.y_type, output.y, [&](auto *y) {
        in_fours([&](int line, float (&sums)[4][4]) {
          for_each_of(sums, [&](float &sum, int, int j) { sum = __fmul_rn(sum, alpha) + biases[j]; });
          store(y, line, sums);
        });
      });
    }
    in_fours([&](int line, float (&sums)[4][4]) {
      for_each_of(sums, [&](float &sum, int, int) { sum = __fmul_rn(sum, alpha); });
      if (beta != 0) {
        float c[4][4] = {};
        with_type(epilogue.c_type, output.c, [&](const auto *from) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (line + i * step < tile.count)
              load_four(from + (tile.first + line + i * step) * output.c_row_stride + col, c[i]);
          }
        });
        for_each_of(sums, [&](float &sum, int i, int j) { sum = fmaf(beta, c[i][j], sum); });
      }
      for_each_of(sums, [&](float &sum, int, int j) { sum += biases[j]; });
      if (epilogue.activation != Activation::Identity) activate_lines(sums);
      with_type(epilogue.y_type, output.y, [&](auto *y) { store(y, line, sums); });
    });
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each_of(float (&sums)[4][4], Visit visit) {
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(sums[i / 4][i % 4], i / 4, i % 4);
  }

  __device__ __forceinline__ void activate_lines(float (&sums)[4][4]) const {
    const auto apply = [&](Activation known) {
      for_each_of(sums, [&](float &sum, int, int) { sum = activate(known, sum); });
    };
    if (epilogue.activation == Activation::Relu) return apply(Activation::Relu);
    if (epilogue.activation == Activation::Silu) return apply(Activation::Silu);
    if (epilogue.activation == Activation::GeluTanh) return apply(Activation::GeluTanh);
    // The long one is rolled up, with the lines taking turns at the front.
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
      float done[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) done[j] = activate(Activation::Gelu, sums[0][j]);
      for_each_of(sums, [&](float &sum, int i, int j) { sum = i < 3 ? sums[(i + 1) % 4][j] : done[j]; });
    }
  }

  __device__ __forceinline__ bool is_affine() const { return beta == 0 && epilogue.activation == Activation::Identity; }

  __device__ __forceinline__ float bias(int64_t col) const {
    return read_element(epilogue.bias_type, output.bias, group * output.bias_group_stride + col);
  }
};

// Zeroes `cols` columns from `col` of a tile's rows. All threads of the block call this.
__device__ __forceinline__ void clear(const Epilogue &epilogue, const Output &output, RowTile tile, int64_t col,
                                      int cols) {
#pragma unroll 1
  for (int i = threadIdx.x; i < tile.count * cols; i += blockDim.x) {
    const int64_t index = (tile.first + i / cols) * output.y_row_stride + col + i % cols;
    with_type(epilogue.y_type, output.y, [&](auto *y) { y[index] = 0.0f; });
  }
}

}  // namespace mxp
