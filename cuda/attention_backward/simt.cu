// A pass (pass.cuh) in f32 arithmetic, for any type, head size and alignment, on any GPU.
//
// A CTA takes one tile, and BACKWARD_SIMT_DIMS elements of its gradient's heads. Each warp has 16 rows, and holds their
// scores in an MMA's layout, so the softmax is that of the tensor-core kernels. It is bound by shared memory.

#include "attention/elements.cuh"
#include "attention_backward/softmax.cuh"

namespace mxp {

constexpr int kBlockM = BACKWARD_SIMT_ROWS, kBlockN = 32, kDims = BACKWARD_SIMT_DIMS;
// The elements of a head that S and dP take at a time.
constexpr int kTileK = 32;

// Some elements of kRows heads. The padding keeps rows in different banks.
template <int kRows, int kCols>
struct alignas(16) FloatTile {
  float at[kRows][kCols + 4];

  // From element `first` on. Zeros follow the end of a head, and the last token.
  __device__ __forceinline__ void load(const Tensor &tensor, DType dtype, int dim, int64_t sequence, const Side &side,
                                       int first) {
    const int col = threadIdx.x % kCols, shift = log2_size(dtype);
    const uint8_t *from = address_of(tensor, sequence, side.head, side.tokens.start) + (first + col << shift);
#pragma unroll 4
    for (int row = threadIdx.x / kCols; row < kRows; row += BACKWARD_SIMT_THREADS / kCols) {
      const bool exists = row < side.tokens.length && first + col < dim;
      at[row][col] = value_of(dtype, ptx::ld_global_sized(from + row * tensor.pitches[2], exists ? shift : -1));
    }
  }

  __device__ __forceinline__ float4 four(int row, int col) const {
    return *reinterpret_cast<const float4 *>(&at[row][col]);
  }
};

template <Pass kPass>
struct SimtPass {
  using Scores = float[kBlockN / 2];

  struct Shared {
    FloatTile<kBlockM, kTileK> rows;
    FloatTile<kBlockN, kTileK> cols;
    FloatTile<kBlockN, kDims> summed;
    PassTile<kPass> tile;
    BlockStatistics<kBlockN> statistics;
  };

  const Backward &b;
  Shared &shared;
  const Attention &a = b.attention;
  const PassTile<kPass> &tile = shared.tile;
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, q = threadIdx.x % 4;

  // S of a block, or with kOfValues its dP. The sums go by fours and then by k-tiles, since P is not normalized again,
  // and so keeps all of a score's error.
  template <bool kOfValues>
  __device__ __forceinline__ void multiply(Scores &scores, ColumnBlock block) const {
    const Side rows = tile.row_side(b), cols = tile.col_side(b, block);
    const int dim = kOfValues ? a.value_dim : a.head_dim;
#pragma unroll 1
    for (int first = 0; first < dim; first += kTileK) {
      __syncthreads();
      shared.rows.load(kOfValues ? rows.value : rows.score, a.q_dtype, dim, tile.sequence, rows, first);
      shared.cols.load(kOfValues ? cols.value : cols.score, a.q_dtype, dim, tile.sequence, cols, first);
      __syncthreads();
      Scores part = {};
#pragma unroll 1
      for (int k = 0; k < kTileK; k += 4) {
#pragma unroll
        for (int i = 0; i < kBlockN / 2; ++i) {
          const float4 x = shared.rows.four(row + i / 2 % 2 * 8, k), y = shared.cols.four(i / 4 * 8 + 2 * q + i % 2, k);
          part[i] += fmaf(x.x, y.x, fmaf(x.y, y.y, fmaf(x.z, y.z, x.w * y.w)));
        }
      }
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) scores[i] += part[i];
    }
  }

  // acc += weights * summed. For row r, lane q of a quad sums the elements from 16 * j + 4 * q on in `acc[r][j]`.
  __device__ __forceinline__ void add(float4 (&acc)[2][kDims / 16], const Scores &weights) const {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) {
        const float weight = __shfl_sync(kFullMask, weights[i], owner, 4);
#pragma unroll
        for (int j = 0; j < kDims / 16; ++j) {
          const float4 x = shared.summed.four(i / 4 * 8 + 2 * owner + i % 2, 16 * j + 4 * q);
          float4 &sum = acc[i / 2 % 2][j];
          sum = {fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y), fmaf(weight, x.z, sum.z),
                 fmaf(weight, x.w, sum.w)};
        }
      }
    }
  }

  __device__ __forceinline__ void run(int first) const {
    constexpr bool kSumsDs = PassTraits<kPass>::kSumsDs;
    const int dim = kSumsDs ? a.head_dim : a.value_dim;
    const SoftmaxGradient<kPass, kBlockN, true, true> softmax(b, tile, threadIdx.x / 32 * 16);
    float4 acc[2][kDims / 16] = {};
#pragma unroll 1
    for (ColumnBlock block = tile.first_block(); tile.has(block); block = tile.template after<kBlockN>(block)) {
      Scores s = {}, dp = {};
      multiply<false>(s, block);
      if (kSumsDs) multiply<true>(dp, block);
      const Side cols = tile.col_side(b, block);
      shared.summed.load(kSumsDs ? cols.score : cols.value, a.q_dtype, dim, tile.sequence, cols, first);
      const auto copy = [](float *to, const float *from) { *to = *from; };
      if (kPass != Pass::Dq) shared.statistics.load(b, tile, block, threadIdx.x, BACKWARD_SIMT_THREADS, copy);
      __syncthreads();
      softmax.apply(s, dp, block, shared.statistics, [] {});
      add(acc, kSumsDs ? dp : s);
    }

    // Epilogue, through shared memory: the upper rows of each warp, and then the lower.
    const Tensor &gradient = kPass == Pass::Dq ? b.grad_q : kSumsDs ? b.grad_k : b.grad_v;
    const Side rows = tile.row_side(b);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kDims / 16; ++j)
        *reinterpret_cast<float4 *>(&shared.summed.at[threadIdx.x / 4][16 * j + 4 * q]) = acc[r][j];
      __syncthreads();
#pragma unroll 1
      for (int i = 0; i < kBlockM / 2; ++i) {
        const int token = i / 8 * 16 + 8 * r + i % 8, col = first + threadIdx.x;
        const float value = shared.summed.at[i][threadIdx.x] * (kSumsDs ? a.scale : a.dropout.gain);
        if (token < tile.rows && col < dim)
          store_value(a, address_of(gradient, tile.sequence, rows.head, rows.tokens.start + token), col, value);
      }
    }
  }
};
static_assert(kDims == BACKWARD_SIMT_THREADS && kBlockM == 2 * kBlockN);

template <Pass kPass>
__device__ __forceinline__ void run_pass(const PassParams &p, Tile at) {
  __shared__ typename SimtPass<kPass>::Shared shared;
  grid_dependency_sync(at.pdl);
  shared.tile.template find_for_block<kBlockN>(p, at.x);
  if (shared.tile.rows > 0) SimtPass<kPass>{p.backward, shared}.run(at.y * kDims);
}

MXP_KERNEL(dq, PassParams, BACKWARD_SIMT_THREADS, 2) { run_pass<Pass::Dq>(p, this_tile(first)); }
MXP_KERNEL(dk, PassParams, BACKWARD_SIMT_THREADS, 2) { run_pass<Pass::Dk>(p, this_tile(first)); }
MXP_KERNEL(dv, PassParams, BACKWARD_SIMT_THREADS, 2) { run_pass<Pass::Dv>(p, this_tile(first)); }

}  // namespace mxp
