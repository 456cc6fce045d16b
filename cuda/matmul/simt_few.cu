// The general GEMV: y = x * dequantize(w)^T on CUDA cores, for a few tokens, any weight and any alignment.
//
// A warp takes one row of the weight and up to four tokens. Its lanes stride along K, eight values at a time.
//
// Bound by the decoding's instruction issue.

#include "matmul/chunks.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void gemv(const MatmulParams &p, Tile tile) {
  __shared__ Codebook codebook;
  grid_dependency_sync(tile.pdl);
  const Rows rows = Rows::find(p, tile.x, SIMT_THREADS / 32);
  const RowTile tokens = find_row_tile<SIMT_FEW_TOKENS>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;
  fill_codebook(codebook, p, rows);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp >= rows.count) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  const int64_t row[] = {rows.first + warp};

  // Mainloop, with the weight loaded an iteration ahead.
  float acc[SIMT_FEW_TOKENS] = {};
  with_format(matrix.p, [&](auto format) {
    WeightChunks<1> next = {};
    next.fetch(format, rows.product, matrix, row, 8 * lane, p.k);
    for (int64_t col = 8 * lane; col < p.k; col += 8 * 32) {
      const auto current = next;
      next.fetch(format, rows.product, matrix, row, col + 8 * 32, p.k);
      float w[8];
      current.decode(format, rows.product, matrix, codebook, row, col, p.k,
                     [&](int, const float (&values)[8]) { memcpy(w, values, sizeof w); });
#pragma unroll
      for (int t = 0; t < SIMT_FEW_TOKENS; ++t) {
        if (t >= tokens.count) break;
        float x[8], dot = 0;
        read_x<T>(p, tokens.first + t, col, x);
#pragma unroll
        for (int i = 0; i < 8; ++i) dot = fmaf(x[i], w[i], dot);
        acc[t] += dot;
      }
    }
  });

  // Reduce across the warp. Lane t stores token t.
  float mine = 0;
#pragma unroll
  for (int t = 0; t < SIMT_FEW_TOKENS; ++t) {
#pragma unroll
    for (int offset = 16; offset > 0; offset /= 2) acc[t] += __shfl_xor_sync(kFullMask, acc[t], offset);
    if (lane == t) mine = acc[t];
  }
  EpilogueOp::of(p.epilogue, rows.product.output, tokens.group)
      .store_one(tokens.first + lane, row[0], tokens.first + tokens.count, mine);
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, MatmulParams, SIMT_THREADS, 2) { gemv<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, simt_few)

}  // namespace mxp
