// The epilogue of every matrix product: y = activation(alpha * acc + beta * c + bias), rounded once.
#pragma once

#include "ptx/predicated.cuh"
#include "tile/activation.cuh"
#include "tile/groups.cuh"
#include "tile/vec.cuh"

namespace mxp {

__device__ __forceinline__ float read_element(DType type, const uint8_t *base, int64_t index) {
  if (type == DType::F32) return reinterpret_cast<const f32 *>(base)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t *>(base)[index];
  return type == DType::F16 ? unpack<f16>(bits).x : unpack<bf16>(bits).x;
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
template <int kRows, int kCols, class Visit>
__device__ __forceinline__ void for_each_element(float (&acc)[kRows][kCols], Visit visit) {
#pragma unroll
  for (int i = 0; i < kRows * kCols; ++i) visit(acc[i / kCols][i % kCols], i / kCols, i % kCols);
}

// Moves the rows up by kCount, so that a loop that is not unrolled can find each in turn at the top.
template <int kCount, int kRows, int kCols>
__device__ __forceinline__ void rotate_rows(float (&acc)[kRows][kCols]) {
  float before[kRows][kCols];
  for_each_element(acc, [&](float value, int i, int j) { before[i][j] = value; });
  for_each_element(acc, [&](float &value, int i, int j) { value = before[(i + kCount) % kRows][j]; });
}

template <int kRows, int kCols>
__device__ __forceinline__ void activate_all(Activation activation, float (&acc)[kRows][kCols]) {
  const auto apply = [&](Activation known) {
    for_each_element(acc, [&](float &value, int, int) { value = activate(known, value); });
  };
  if (activation == Activation::Identity) return;
  if (activation == Activation::Relu) return apply(Activation::Relu);
  if (activation == Activation::Silu) return apply(Activation::Silu);
  if (activation == Activation::GeluTanh) return apply(Activation::GeluTanh);
  // The rest are long or rare, so they take only a quarter at a time.
#pragma unroll 1
  for (int pass = 0; pass < 4; ++pass) {
    for_each_element(acc, [&](float &value, int i, int) {
      if (i < kRows / 4) value = activate(activation, value);
    });
    rotate_rows<kRows / 4>(acc);
  }
}

// Calls visit(index) with `index`, or at most kCount - 1, as a constant. A loop that is not unrolled can so pick
// registers.
template <int kCount, int kFirst = 0, class Visit>
__device__ __forceinline__ void with_constant(int index, Visit visit) {
  if constexpr (kCount == 1) {
    visit(std::integral_constant<int, kFirst>{});
  } else if (index < kFirst + kCount / 2) {
    with_constant<kCount / 2, kFirst>(index, visit);
  } else {
    with_constant<kCount - kCount / 2, kFirst + kCount / 2>(index, visit);
  }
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

  // Stores an accumulator from anywhere, unless it is from row `end_row` on or past the last column.
  __device__ __forceinline__ void store_one(int64_t row, int64_t col, int64_t end_row, float value) const {
    if (row >= end_row || col >= output.cols) return;
    value = __fmul_rn(value, alpha);
    if (beta != 0) value = with_c(value, row, col);
    if (output.bias) value += bias(col);
    write(activate(epilogue.activation, value), row, col);
  }

  // The vectorized path. Stores kCols columns, from `col` on, of a tile's rows row_of(0), row_of(1) and so on, which
  // ascend, in blocks of 16 values. read(block, acc) gives a block's accumulators. Each copy of that may be long, so
  // without kHasAffineLoop there is only one.
  template <int kCols, bool kHasAffineLoop, class RowOf, class Read>
  __device__ __forceinline__ void store_blocks(RowTile tile, RowOf row_of, int64_t col, Read read) const {
    constexpr int kRows = 16 / kCols;
    using Block = float[kRows][kCols];
    const auto for_each_block = [&](auto visit) {
#pragma unroll 1
      for (int block = 0; row_of(block * kRows) < tile.count; ++block) {
        Block acc;
        read(block, acc);
        visit(block * kRows, acc);
      }
    };
    const auto misaligned = [](DType type, const uint8_t *base, int64_t stride) {
      return (reinterpret_cast<uintptr_t>(base) | stride * size_of(type)) & (kCols * size_of(type) - 1);
    };
    const bool in_vectors = !misaligned(epilogue.y_dtype, output.y, output.y_row_stride) &&
                            col + kCols <= output.cols &&
                            (beta == 0 || !misaligned(epilogue.c_dtype, output.c, output.c_row_stride));
    // Adding -0 changes nothing, not even a zero's sign.
    float biases[kCols];
#pragma unroll
    for (int j = 0; j < kCols; ++j) biases[j] = output.bias && col + j < output.cols ? bias(col + j) : -0.0f;
    // Calls visit(i, where it starts) for each of a block's rows that the tile has.
    const auto for_each_row = [&](auto *buffer, int64_t stride, int first, auto visit) {
      buffer += (tile.first + row_of(first)) * stride + col;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (row_of(first + i) < tile.count) visit(i, buffer + (row_of(i) - row_of(0)) * stride);
      }
    };
    const auto store = [&](auto *y, int first, const Block &acc) {
      for_each_row(y, output.y_row_stride, first, [&](int i, auto *to) { store_from_f32(to, acc[i]); });
    };

    // Only alpha and the bias.
    if (kHasAffineLoop && in_vectors && is_affine()) {
      return with_type(epilogue.y_dtype, output.y, [&](auto *y) {
        for_each_block([&](int first, Block &acc) {
          for_each_element(acc, [&](float &value, int, int j) { value = __fmul_rn(value, alpha) + biases[j]; });
          store(y, first, acc);
        });
      });
    }

    // Misaligned or at the edge, C and y go element by element. That is not unrolled, so the rows move up in turn.
    const auto for_each_element_in = [&](int first, Block &block, auto visit) {
#pragma unroll 1
      for (int i = 0; i < kRows; ++i) {
        const int row = row_of(first + i);
#pragma unroll
        for (int j = 0; j < kCols; ++j) {
          if (row < tile.count && col + j < output.cols) visit(block[0][j], tile.first + row, col + j);
        }
        rotate_rows<1>(block);
      }
    };
    for_each_block([&](int first, Block &acc) {
      for_each_element(acc, [&](float &value, int, int) { value = __fmul_rn(value, alpha); });
      if (beta != 0 && in_vectors) {
        Block c = {};
        with_type(epilogue.c_dtype, output.c, [&](const auto *buffer) {
          for_each_row(buffer, output.c_row_stride, first, [&](int i, const auto *from) { load_as_f32(from, c[i]); });
        });
        for_each_element(acc, [&](float &value, int i, int j) { value = fmaf(beta, c[i][j], value); });
      } else if (beta != 0) {
        for_each_element_in(first, acc, [&](float &value, int64_t row, int64_t col) { value = with_c(value, row, col); });
      }
      for_each_element(acc, [&](float &value, int, int j) { value += biases[j]; });
      activate_all(epilogue.activation, acc);
      if (in_vectors) return with_type(epilogue.y_dtype, output.y, [&](auto *y) { store(y, first, acc); });
      for_each_element_in(first, acc, [&](float value, int64_t row, int64_t col) { write(value, row, col); });
    });
  }

  // The same in a third of the instructions, if the output is an aligned T and takes only alpha or only a bias.
  template <class T, int kCols, class RowOf, class Read>
  __device__ __forceinline__ bool try_store_plain(RowTile tile, RowOf row_of, int64_t col, Read read) const {
    constexpr int kRows = 16 / kCols;
    constexpr DType kType = std::is_same_v<T, f16> ? DType::F16 : DType::BF16;
    const uint32_t pitch = output.y_row_stride * sizeof(T);
    uint8_t *to = output.y + ((tile.first + row_of(0)) * output.y_row_stride + col) * sizeof(T);
    const bool is_aligned =
        (reinterpret_cast<uintptr_t>(to) | pitch) % (kCols * sizeof(T)) == 0 && output.y_row_stride >> 31 == 0;
    if (epilogue.y_dtype != kType || !is_affine() || (output.bias && alpha != 1) || !is_aligned ||
        col + kCols > output.cols)
      return false;
    float biases[kCols];
#pragma unroll
    for (int j = 0; j < kCols; ++j) biases[j] = output.bias ? bias(col + j) : -0.0f;
    const uint32_t block_rows = row_of(kRows) - row_of(0);
#pragma unroll 1
    for (int block = 0, left = tile.count - row_of(0); left > 0;
         ++block, left -= block_rows, to += uint64_t{pitch} * block_rows) {
      float acc[kRows][kCols];
      read(block, acc);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int row = row_of(i) - row_of(0);
        const auto values = Vec<T, kCols>::generate([&](int j) { return fmaf(acc[i][j], alpha, biases[j]); });
        ptx::st_global_if(to + uint64_t{pitch} * row, values.bits, row < left);
      }
    }
    return true;
  }

  // `store_blocks` for four columns of rows `first`, `first + step` and so on. read(rows, acc) gives four rows'
  // accumulators.
  template <class Read>
  __device__ __forceinline__ void store_columns(RowTile tile, int first, int step, int64_t col, Read read) const {
    const auto row_of = [&](int i) { return first + i * step; };
    store_blocks<4, true>(tile, row_of, col, [&](int block, float (&acc)[4][4]) {
      const auto row = [&](int i) { return min(row_of(4 * block + i), tile.count - 1); };
      read({row_of(4 * block), row(1), row(2), row(3)}, acc);
    });
  }

  __device__ __forceinline__ bool is_affine() const { return beta == 0 && epilogue.activation == Activation::Identity; }

  __device__ __forceinline__ float with_c(float value, int64_t row, int64_t col) const {
    return fmaf(beta, read_element(epilogue.c_dtype, output.c, row * output.c_row_stride + col), value);
  }

  __device__ __forceinline__ void write(float value, int64_t row, int64_t col) const {
    with_type(epilogue.y_dtype, output.y, [&](auto *y) { y[row * output.y_row_stride + col] = value; });
  }

  __device__ __forceinline__ float bias(int64_t col) const {
    return read_element(epilogue.bias_dtype, output.bias, group * output.bias_group_stride + col);
  }
};

// Zeroes `cols` columns from `col` of a tile's rows. The block's first `threads` threads call this.
__device__ __forceinline__ void store_zeros(const Epilogue &epilogue, const Output &output, RowTile tile, int64_t col,
                                            int cols, int threads) {
#pragma unroll 1
  for (int i = threadIdx.x; i < tile.count * cols; i += threads) {
    const int64_t index = (tile.first + i / cols) * output.y_row_stride + col + i % cols;
    with_type(epilogue.y_dtype, output.y, [&](auto *y) { y[index] = 0.0f; });
  }
}

}  // namespace mxp
