// A matmul's work tiles. A token is a row of x and of y; a row is one of the weight's, and so a column of y.
#pragma once

#include "format/common/matrix.cuh"
#include "params/matmul.h"
#include "ptx/global.cuh"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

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
      if (tile >= p.products[i].end_tile) {
        index = i + 1;
        start = p.products[i].end_tile;
      }
    }
    const int64_t first = (tile - start) * tile_rows;
    return {index, p.products[index], first,
            static_cast<int>(min(p.products[index].output.cols - first, int64_t{tile_rows}))};
  }
};

// Whether the block has anything to multiply. If its tokens belong to no expert, it zeroes their outputs instead.
__device__ __forceinline__ bool has_work(const MatmulParams &p, const Rows &rows, RowTile tokens) {
  if (tokens.group == kNoGroup)
    store_zeros(p.epilogue, rows.product.output, tokens, rows.first, rows.count, blockDim.x);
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

}  // namespace mxp
