// How the matmul kernels that are not fused (`mma` and `simt`) read a weight of any format.
#pragma once

#include "format/registry.cuh"
#include "matmul/work.cuh"

namespace mxp {

// kCount chunks of eight values, each in its own row and all from column `col` on, decoded exactly. Past k they are
// zeros. `fetch` starts the loads, so that other work can come before `decode`.
template <int kCount>
struct WeightChunks {
  Chunk chunks[kCount];

  template <class Format>
  __device__ __forceinline__ void fetch(Format, const Product &product, const Matrix &matrix, const int64_t (&rows)[kCount],
                                        int64_t col, int64_t k) {
    if (!product.in_chunks || col >= k) return;
    Position at[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = matrix.position(rows[i], col);
    Format::template load<8>(matrix, at, chunks);
  }

  // Calls use(i, values) for each chunk.
  template <class Format, class Use>
  __device__ __forceinline__ void decode(Format, const Product &product, const Matrix &matrix, const Codebook &codebook,
                                         const int64_t (&rows)[kCount], int64_t col, int64_t k, Use use) const {
    float values[8] = {};
    if (product.in_chunks && col < k) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Format::template decode<8>(chunks[i], codebook, values);
        use(i, values);
      }
      return;
    }
    // Not unrolled, to keep this rare path's code and registers small. The values shift along instead of being indexed.
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      int64_t row = rows[0];
#pragma unroll
      for (int other = 1; other < kCount; ++other) row = i == other ? rows[other] : row;
#pragma unroll 1
      for (int64_t at = col; at < col + 8; ++at) {
        float next[1] = {};
        if (at < k) read_values<Format>(matrix, codebook, {matrix.position(row, at)}, next);
#pragma unroll
        for (int v = 0; v < 7; ++v) values[v] = values[v + 1];
        values[7] = next[0];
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
