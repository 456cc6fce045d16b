// The general GEMV: y = x * dequantize(w)^T on CUDA cores, for a few tokens, any weight and any alignment.
//
// A warp takes one row of the weight and up to four tokens. Its lanes stride along K, eight values at a time.
//
// Bound by the decoding's instruction issue.

#include "matmul/chunks.cuh"

namespace mxp {

MXP_KERNEL(simt_few, MatmulParams, SIMT_THREADS, 2) {
  __shared__ Codebook codebook;
  const Tile tile = this_tile(first);
  grid_dependency_sync(tile.pdl);
  const Rows rows = Rows::find(p, tile.x, SIMT_THREADS / 32);
  const RowTile tokens = find_row_tile<SIMT_FEW_TOKENS>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;
  fill_codebook(codebook, p, rows);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp >= rows.count) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  const int64_t row[] = {rows.first + warp};

  // Mainloop. An iteration decodes the values at `col`, loads the next, and multiplies. The first only loads.
  float acc[SIMT_FEW_TOKENS] = {};
  WeightChunks<1> weights = {};
  for (int64_t col = 8 * (lane - 32); col < p.k; col += 8 * 32) {
    float w[8];
    with_format(matrix.p, [&](auto format) {
      const auto current = weights;
      weights.fetch(format, rows.product, matrix, row, col + 8 * 32, p.k);
      if (col < 0) return;
      current.decode(format, rows.product, matrix, codebook, row, col, p.k,
                     [&](int, const float (&values)[8]) { memcpy(w, values, sizeof w); });
    });
    if (col < 0) continue;
    with_type(p.x_dtype, p.x, [&](auto *typed) {
#pragma unroll
      for (int t = 0; t < SIMT_FEW_TOKENS; ++t) {
        if (t >= tokens.count) break;
        float x[8], dot = 0;
        read_x<std::remove_pointer_t<decltype(typed)>>(p, tokens.first + t, col, x);
#pragma unroll
        for (int i = 0; i < 8; ++i) dot = fmaf(x[i], w[i], dot);
        acc[t] += dot;
      }
    });
  }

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

}  // namespace mxp
