// y = x * dequantize(w)^T on CUDA cores, for many tokens, any weight and any alignment.
//
// A block takes 64 tokens by 64 rows, and a thread 4 by 4. Both operands pass through shared memory as f32 [k][mn], in
// k-tiles of 32. Each k-tile is accumulated apart, which keeps long sums accurate.
//
// Bound by FMA throughput.

#include "matmul/chunks.cuh"

namespace mxp {

constexpr int kBlockK = 32;
static_assert(SIMT_TILE * kBlockK == 8 * SIMT_THREADS && SIMT_TILE * SIMT_TILE == 16 * SIMT_THREADS);

MXP_KERNEL(simt_many, MatmulParams, SIMT_THREADS, 2) {
  __shared__ Codebook codebook;
  __shared__ __align__(16) float x_tile[kBlockK][SIMT_TILE], w_tile[kBlockK][SIMT_TILE];
  const Tile tile = this_tile(first);
  grid_dependency_sync(tile.pdl);
  const Rows rows = Rows::find(p, tile.x, SIMT_TILE);
  const RowTile tokens = find_row_tile<SIMT_TILE>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;
  fill_codebook(codebook, p, rows);

  // Rows and tokens past the tile's last repeat it, and their accumulators are never stored.
  const int load_row = threadIdx.x % SIMT_TILE;
  const int k_offset = threadIdx.x / SIMT_TILE * 8;
  const int64_t row[] = {rows.first + min(load_row, rows.count - 1)};
  const int64_t token = tokens.first + min(load_row, tokens.count - 1);
  const int my_rows = threadIdx.x % 16 * 4, my_tokens = threadIdx.x / 16 * 4;
  const Matrix matrix{rows.product.weight, tokens.group};
  float acc[4][4] = {};
  float x[8];
  WeightChunks<1> weights = {};

  // Mainloop. An iteration stages the k-tile at `col`, loads the next, and multiplies. The first only loads.
  for (int64_t col = -kBlockK; col < p.k; col += kBlockK) {
    const int64_t next = col + kBlockK + k_offset;
    with_format(matrix.p, [&](auto format) {
      if (col >= 0) {
        weights.decode(format, rows.product, matrix, codebook, row, col + k_offset, p.k, [&](int, const float (&w)[8]) {
#pragma unroll
          for (int i = 0; i < 8; ++i) w_tile[k_offset + i][load_row] = w[i];
        });
      }
      weights.fetch(format, rows.product, matrix, row, next, p.k);
    });
#pragma unroll
    for (int i = 0; i < 8 && col >= 0; ++i) x_tile[k_offset + i][load_row] = x[i];
    with_type(p.x_dtype, p.x, [&](auto *typed) { read_x<std::remove_pointer_t<decltype(typed)>>(p, token, next, x); });
    if (col < 0) continue;
    __syncthreads();
      float partial[4][4] = {};
#pragma unroll 8
      for (int i = 0; i < kBlockK; ++i) {
        float a[4], b[4];
        unpack_vec<f32>(*reinterpret_cast<const uint4 *>(&x_tile[i][my_tokens]), a);
        unpack_vec<f32>(*reinterpret_cast<const uint4 *>(&w_tile[i][my_rows]), b);
#pragma unroll
        for (int j = 0; j < 16; ++j) partial[j / 4][j % 4] = fmaf(a[j / 4], b[j % 4], partial[j / 4][j % 4]);
      }
#pragma unroll
      for (int j = 0; j < 16; ++j) acc[j / 4][j % 4] += partial[j / 4][j % 4];
      __syncthreads();
    }

  // Epilogue.
  const auto read = [&](const int (&)[4], float (&out)[4][4]) { memcpy(out, acc, sizeof acc); };
  const RowTile mine{tokens.group, tokens.first + my_tokens, min(tokens.count - my_tokens, 4)};
  EpilogueOp::of(p.epilogue, rows.product.output, tokens.group).store_columns(mine, 0, 1, rows.first + my_rows, read);
}

}  // namespace mxp
