// A block's share of a matmul. A token is a row of x and of y; a row is one of the weight's, and so a column of y.
#pragma once

#include "params/matmul.h"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"
#include "tile/weight.cuh"

namespace mxp {

// A tile of one product's rows. Finding it reads no global memory.
struct Rows {
  int product_index;
  const Product &product;
  int64_t first;
  int count;

  static __device__ __forceinline__ Rows find(const MatmulParams &p, int64_t tile, int tile_rows) {
    int index = 0;
    int64_t start = 0;
#pragma unroll
    for (int i = 0; i + 1 < MAX_PRODUCTS; ++i) {
      if (tile >= p.products[i].end_tile) index = i + 1, start = p.products[i].end_tile;
    }
    const int64_t first = (tile - start) * tile_rows;
    return {index, p.products[index], first,
            static_cast<int>(min(p.products[index].output.cols - first, int64_t{tile_rows}))};
  }
};

// Whether the block has products to compute. If its tokens belong to no expert, it zeroes their outputs instead.
__device__ __forceinline__ bool has_work(const MatmulParams &p, const Rows &rows, RowTile tokens) {
  if (tokens.group == kNoGroup) clear(p.epilogue, rows.product.output, tokens, rows.first, rows.count);
  return tokens.group != kNoGroup && tokens.count > 0;
}

// Eight values of a token from column `col` on, at any alignment. Past k they are zeros.
template <class T>
__device__ __forceinline__ void read_x(const MatmulParams &p, int64_t token, int64_t col, float (&out)[8]) {
  const T *from = reinterpret_cast<const T *>(p.x) + token * p.x_row_stride + col;
  if (p.x_in_vectors && col + 8 <= p.k) {
#pragma unroll
    for (int i = 0; i < 8; i += kVector<T>) unpack_vector<T>(ptx::load_16_bytes(from + i), out + i);
    return;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) out[i] = col + i < p.k ? widen(from[i]) : 0.0f;
}

// Decodes one row of any weight exactly, kCount runs of eight values at a time. Past k they are zeros. `fetch` starts
// the loads, so that other work can come before `decode` of the same columns.
template <int kCount>
class RowReader {
  const Matrix matrix_;
  const int64_t row_, k_, start_ = matrix_.index(row_, 0);
  const bool in_pieces_;
  uint32_t words_[kCount][2] = {};
  float scales_[kCount] = {};

  __device__ __forceinline__ bool is_whole(int64_t col) const { return in_pieces_ && col + 8 * kCount <= k_; }

 public:
  __device__ __forceinline__ RowReader(const Product &product, int64_t expert, int64_t row, int64_t k)
      : matrix_{product.weight, expert}, row_(row), k_(k), in_pieces_(product.in_pieces) {}

  __device__ __forceinline__ void fetch(int64_t col) {
    if (!is_whole(col)) return;
    const int64_t index = start_ + col;
    int64_t blocks[kCount];
    const auto each = [](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(i);
    };
    if (is_4bit(matrix_.p.codes)) {
      each([&](int i) { words_[i][0] = reinterpret_cast<const uint32_t *>(matrix_.data() + (index >> 1))[i]; });
    } else {
      each([&](int i) { ptx::load_words_or_zeros(words_[i], matrix_.data() + index + 8 * i, true); });
    }
    if (matrix_.p.codes == Codes::E4M3) {
      each([&](int i) { blocks[i] = matrix_.tile_by_shifts(row_, col + 8 * i); });
    } else {
      each([&](int i) { blocks[i] = (index + 8 * i) >> matrix_.p.block_shift; });
    }
    matrix_.read_scales(blocks, scales_);
  }

  // Calls use(i, values) for each run.
  template <class Use>
  __device__ __forceinline__ void decode(const Codebook &codebook, int64_t col, Use use) const {
    float values[8] = {};
    const auto each = [&](auto nibbles) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        PackedCodes<8, decltype(nibbles)::value>{{words_[i][0], words_[i][1]}}.decode(codebook, matrix_.p.codes,
                                                                                      scales_[i], values);
        use(i, values);
      }
    };
    if (is_whole(col)) return is_4bit(matrix_.p.codes) ? each(std::true_type{}) : each(std::false_type{});
    // Rolled up, to keep this rare path's code and registers small. The values shift along instead of being indexed.
#pragma unroll 1
    for (int i = 0; i < 8 * kCount; i += 2) {
      const int64_t at = col + i;
      float next[2] = {};
      if (at < k_) matrix_.read_values(codebook, {row_, row_}, {at, min(at + 1, k_ - 1)}, next);
#pragma unroll
      for (int v = 0; v < 6; ++v) values[v] = values[v + 2];
      values[6] = next[0], values[7] = at + 1 < k_ ? next[1] : 0.0f;
      if (i % 8 == 6) use(i / 8, values);
    }
  }
};

// Fills the codebook, unless k is 0 and the weight's pointers may be NULL.
__device__ __forceinline__ void fill_codebook(Codebook &codebook, const MatmulParams &p, const Rows &rows) {
  if (p.k > 0) codebook.fill(rows.product.weight);
}

}  // namespace mxp
