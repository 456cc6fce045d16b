// A block's share of a matmul. A token is a row of x and of y; a row is one of the weight's, and so a column of y.
#pragma once

#include "params/matmul.h"
#include "ptx/global.cuh"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"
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
  if (tokens.group == kNoGroup) store_zeros(p.epilogue, rows.product.output, tokens, rows.first, rows.count);
  return tokens.group != kNoGroup && tokens.count > 0;
}

// Eight values of a token from column `col` on, at any alignment. Past k they are zeros.
template <class T>
__device__ __forceinline__ void read_x(const MatmulParams &p, int64_t token, int64_t col, float (&out)[8]) {
  const T *from = reinterpret_cast<const T *>(p.x) + token * p.x_row_stride + col;
  if (p.x_in_vectors && col + 8 <= p.k) {
#pragma unroll
    for (int i = 0; i < 8; i += kVecSize<T>) unpack_vec<T>(ptx::ld_global_v4(from + i), out + i);
    return;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) out[i] = col + i < p.k ? widen(from[i]) : 0.0f;
}

// kCount runs of eight values of any weight, each in its own row and all from column `col` on, decoded exactly. Past k
// they are zeros. `fetch` starts the loads, so that other work can come before `decode`.
template <int kCount>
struct Octets {
  uint32_t words[kCount][2];
  float scales[kCount];

  __device__ __forceinline__ void fetch(const Product &product, const Matrix &matrix, const int64_t (&rows)[kCount],
                                        int64_t col, int64_t k) {
    if (!product.in_pieces || col >= k) return;
    int64_t blocks[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int64_t index = matrix.index(rows[i], col);
      blocks[i] = matrix.p.codes == Codes::E4M3 ? matrix.tile_by_shifts(rows[i], col) : index >> matrix.p.block_shift;
      if (is_4bit(matrix.p.codes)) {
        words[i][0] = *reinterpret_cast<const uint32_t *>(matrix.data() + (index >> 1));
      } else {
        const uint2 both = *reinterpret_cast<const uint2 *>(matrix.data() + index);
        words[i][0] = both.x, words[i][1] = both.y;
      }
    }
    matrix.read_scales(blocks, scales);
  }

  // Calls use(i, values) for each run.
  template <class Use>
  __device__ __forceinline__ void decode(const Product &product, const Matrix &matrix, const Codebook &codebook,
                                         const int64_t (&rows)[kCount], int64_t col, int64_t k, Use use) const {
    float values[8] = {};
    if (product.in_pieces && col < k) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (is_4bit(matrix.p.codes)) {
          PackedCodes<8, true>{{words[i][0]}}.decode(codebook, matrix.p.codes, scales[i], values);
        } else {
          PackedCodes<8, false>{{words[i][0], words[i][1]}}.decode(codebook, matrix.p.codes, scales[i], values);
        }
        use(i, values);
      }
      return;
    }
    // Rolled up, to keep this rare path's code and registers small. The values shift along instead of being indexed.
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      int64_t row = rows[0];
#pragma unroll
      for (int other = 1; other < kCount; ++other) row = i == other ? rows[other] : row;
#pragma unroll 1
      for (int64_t at = col; at < col + 8; at += 2) {
        float next[2] = {};
        if (at < k) matrix.read_values(codebook, {row, row}, {at, min(at + 1, k - 1)}, next);
#pragma unroll
        for (int v = 0; v < 6; ++v) values[v] = values[v + 2];
        values[6] = next[0], values[7] = at + 1 < k ? next[1] : 0.0f;
      }
      use(i, values);
    }
  }
};

// Fills the codebook, unless k is 0 and the weight's pointers may be NULL.
__device__ __forceinline__ void fill_codebook(Codebook &codebook, const MatmulParams &p, const Rows &rows) {
  if (p.k > 0) codebook.fill(rows.product.weight);
}

}  // namespace mxp
