// y = x * T(dequantize(w))^T by `mma.sync`, from sm_80 on, for any weight and any alignment.
//
// A block takes 128 tokens by 64 rows, and each of its four warps 64 by 32. Both operands pass through two stages of
// shared memory, in k-tiles of 64. During one stage's MMAs, x is loaded and the weight is decoded into the other.
//
// Bound by the decoding's instruction issue.

#include "matmul/chunks.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A row is 64 values of a token or of the weight, in the 128-byte swizzle.
struct Stage {
  uint4 x[MMA_TOKENS][8];
  uint4 w[MMA_ROWS][8];
};

constexpr int kStagingPitch = MMA_ROWS + 8;

struct Shared {
  union {
    Stage stages[2];
    float acc[MMA_TOKENS][kStagingPitch];
  };
  Codebook codebook;
};
static_assert(sizeof(Shared) == MMA_SHARED_BYTES && MMA_BLOCK_K == 64);

// The rows that the block's threads cover at once, with a chunk each.
constexpr int kRowsPerCopy = MMA_THREADS / 8;

__device__ __forceinline__ uint4 &chunk_of(uint4 (*smem_rows)[8], int row, int chunk) {
  return smem_rows[row][chunk ^ row % 8];
}

// Tokens past the tile's last keep stale data: their accumulators are never stored.
template <class T>
__device__ __forceinline__ void load_x(const MatmulParams &p, RowTile tokens, int64_t first_col, Stage &stage) {
  const int chunk = threadIdx.x % 8;
  const int64_t col = first_col + 8 * chunk;
  if (p.x_in_vectors && col + 8 <= p.k) {
    const T *from = reinterpret_cast<const T *>(p.x) + tokens.first * p.x_row_stride + col;
#pragma unroll
    for (int i = 0; i < MMA_TOKENS / kRowsPerCopy; ++i) {
      const int row = threadIdx.x / 8 + i * kRowsPerCopy;
      if (row < tokens.count)
        ptx::cp_async(ptx::smem_address(&chunk_of(stage.x, row, chunk)), from + row * p.x_row_stride);
    }
    return;
  }
#pragma unroll 1
  for (int row = threadIdx.x / 8; row < tokens.count; row += kRowsPerCopy) {
    float values[8];
    read_x<T>(p, tokens.first + row, col, values);
    chunk_of(stage.x, row, chunk) = pack_vec<T>(values);
  }
}

template <class T>
__device__ __forceinline__ void warp_mma(Stage &stage, int first_token, int first_row, float (&acc)[4][4][4]) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int k_step = 0; k_step < MMA_BLOCK_K / 16; ++k_step) {
    uint32_t a[4], b[2][4];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int row = first_row + 16 * j + lane / 16 * 8 + lane % 8;
      ptx::ldmatrix(b[j], ptx::smem_address(&chunk_of(stage.w, row, 2 * k_step + lane / 8 % 2)));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      ptx::ldmatrix(a, ptx::smem_address(&chunk_of(stage.x, first_token + 16 * i + lane % 16, 2 * k_step + lane / 16)));
#pragma unroll
      for (int j = 0; j < 4; ++j) ptx::mma<T>(acc[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
  }
}

template <class T>
__device__ __forceinline__ void matmul(const MatmulParams &p, Tile tile) {
  extern __shared__ uint4 smem[];
  Shared &shared = *reinterpret_cast<Shared *>(smem);
  grid_dependency_sync(tile.pdl);
  const Rows rows = Rows::find(p, tile.x, MMA_ROWS);
  const RowTile tokens = find_row_tile<MMA_TOKENS>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;
  fill_codebook(shared.codebook, p, rows);

  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int row = threadIdx.x / 8;
  const int chunk = threadIdx.x % 8;
  const int first_token = warp / 2 * 64, first_row = warp % 2 * 32;
  const Matrix matrix{rows.product.weight, tokens.group};
  int64_t my_rows[MMA_ROWS / kRowsPerCopy];
#pragma unroll
  for (int i = 0; i < MMA_ROWS / kRowsPerCopy; ++i)
    my_rows[i] = rows.first + min(row + i * kRowsPerCopy, rows.count - 1);

  float acc[4][4][4] = {};
  with_format(matrix.p, [&](auto format) {
    WeightChunks<MMA_ROWS / kRowsPerCopy> weights = {};
    weights.fetch(format, rows.product, matrix, my_rows, 8 * chunk, p.k);

    // Mainloop. An iteration stages the k-tile at `col`, loads the weight's next, and runs the MMAs of the one before.
    for (int64_t col = 0, stage = 0; col < p.k + MMA_BLOCK_K; col += MMA_BLOCK_K, stage ^= 1) {
      if (col < p.k) {
        Stage &loading = shared.stages[stage];
        weights.decode(format, rows.product, matrix, shared.codebook, my_rows, col + 8 * chunk, p.k,
                       [&](int i, const float (&values)[8]) {
                         chunk_of(loading.w, row + i * kRowsPerCopy, chunk) = pack_vec<T>(values);
                       });
        load_x<T>(p, tokens, col, loading);
        weights.fetch(format, rows.product, matrix, my_rows, col + MMA_BLOCK_K + 8 * chunk, p.k);
      }
      if (col > 0 && first_token < tokens.count) warp_mma<T>(shared.stages[stage ^ 1], first_token, first_row, acc);
      ptx::cp_async_commit_group();
      ptx::cp_async_wait_group<0>();
      __syncthreads();
    }
  });

  // Epilogue, staged over the pipeline's memory.
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const float *pair = &acc[i / 8][i / 2 % 4][i % 2 * 2];
    float &to = shared.acc[first_token + i / 8 * 16 + i % 2 * 8 + lane / 4][first_row + i / 2 % 4 * 8 + lane % 4 * 2];
    reinterpret_cast<float2 &>(to) = {pair[0], pair[1]};
  }
  __syncthreads();
  const int col = threadIdx.x % 16 * 4;
  const auto read = [&](const int (&smem_rows)[4], float (&out)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) unpack_vec<f32>(reinterpret_cast<const uint4 &>(shared.acc[smem_rows[i]][col]), out[i]);
  };
  EpilogueOp::of(p.epilogue, rows.product.output, tokens.group)
      .store_columns(tokens, threadIdx.x / 16, MMA_THREADS / 16, rows.first + col, read);
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, MatmulParams, MMA_THREADS, 3) { matmul<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, mma)

}  // namespace mxp
