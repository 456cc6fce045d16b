// y = x * dequantize(w)^T in plain f32, for many tokens, any weight and any alignment.
//
// A block takes 64 tokens by 64 rows, and a thread 4 by 4. Both operands pass through shared memory as f32, 32 values
// of K at a time; each such step is summed apart, which keeps long sums accurate. The f32 units bound the speed.

#include "matmul/chunks.cuh"

namespace mxp {

constexpr int kDepth = 32;
static_assert(SIMT_TILE * kDepth == 8 * SIMT_THREADS && SIMT_TILE * SIMT_TILE == 16 * SIMT_THREADS);

template <class T>
__device__ __forceinline__ void multiply(const MatmulParams &p, Tile tile) {
  __shared__ Codebook codebook;
  __shared__ __align__(16) float x_tile[kDepth][SIMT_TILE], w_tile[kDepth][SIMT_TILE];
  ptx::griddepcontrol_wait();
  const Rows rows = Rows::find(p, tile.x, SIMT_TILE);
  const RowTile tokens = find_row_tile<SIMT_TILE>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;
  fill_codebook(codebook, p, rows);

  // Lines past the tile's last repeat it, and their sums are dropped.
  const int line = threadIdx.x % SIMT_TILE, depth = threadIdx.x / SIMT_TILE * 8;
  const int64_t row[] = {rows.first + min(line, rows.count - 1)}, token = tokens.first + min(line, tokens.count - 1);
  const int my_rows = threadIdx.x % 16 * 4, my_tokens = threadIdx.x / 16 * 4;
  const Matrix matrix{rows.product.weight, tokens.group};
  float sums[4][4] = {}, x[8];
  WeightChunks<1> weights = {};
  const auto fetch = [&](int64_t col) {
    weights.fetch(rows.product, matrix, row, col + depth, p.k);
    read_x<T>(p, token, col + depth, x);
  };
  fetch(0);
  for (int64_t col = 0; col < p.k; col += kDepth) {
    weights.decode(rows.product, matrix, codebook, row, col + depth, p.k, [&](int, const float (&w)[8]) {
#pragma unroll
      for (int i = 0; i < 8; ++i) w_tile[depth + i][line] = w[i], x_tile[depth + i][line] = x[i];
    });
    __syncthreads();
    fetch(col + kDepth);
    float step[4][4] = {};
#pragma unroll 8
    for (int i = 0; i < kDepth; ++i) {
      float a[4], b[4];
      unpack_vec<f32>(*reinterpret_cast<const uint4 *>(&x_tile[i][my_tokens]), a);
      unpack_vec<f32>(*reinterpret_cast<const uint4 *>(&w_tile[i][my_rows]), b);
#pragma unroll
      for (int j = 0; j < 16; ++j) step[j / 4][j % 4] = fmaf(a[j / 4], b[j % 4], step[j / 4][j % 4]);
    }
#pragma unroll
    for (int j = 0; j < 16; ++j) sums[j / 4][j % 4] += step[j / 4][j % 4];
    __syncthreads();
  }

  const auto read = [&](const int (&)[4], float (&out)[4][4]) { memcpy(out, sums, sizeof sums); };
  const RowTile mine{tokens.group, tokens.first + my_tokens, min(tokens.count - my_tokens, 4)};
  EpilogueOp::of(p.epilogue, rows.product.output, tokens.group).store_columns(mine, 0, 1, rows.first + my_rows, read);
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, MatmulParams, SIMT_THREADS, 2) { multiply<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, simt_many)

}  // namespace mxp
