// The GEMV's x, as `mma.sync`'s B operand. A warp holds a k-tile of it, and comes to the next in these steps:
//
//   fetch, fetch_norm_weight   while it multiplies by the last one
//   load                       after that
//   add_squares, weigh         for a norm
//   arrange                    before the first MMA
#pragma once

#include "matmul/gemv_schedule.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"
#include "tile/shuffle.cuh"
#include "tile/vec.cuh"

namespace mxp {

// Tokens past the last repeat it, and a token of zeros reads x's last row. The epilogue drops both.
template <class T>
__device__ __forceinline__ const T *row_of_token(const MatmulParams &p, const GemvSteps &steps, Tokens tokens,
                                                 int token) {
  uint32_t row = tokens.first + min(token, tokens.count - 1);
  if (steps.x_rows) row = min(steps.x_rows[row], steps.x_row_count - 1);
  return reinterpret_cast<const T *>(p.x) + row * p.x_row_stride;
}

// Calls use(times), where times(x, weight) multiplies a pair of x by the norm's weights, or by one more than those,
// with one rounding.
template <class T, class Use>
__device__ __forceinline__ void with_norm_product(const GemvSteps &steps, Use use) {
  const auto pair = [](uint32_t bits) { return bit_cast<PairOf<T>>(bits); };
  if (steps.norm_adds_one)
    return use(
        [&](uint32_t x, uint32_t weight) { return bit_cast<uint32_t>(__hfma2(pair(x), pair(weight), pair(x))); });
  use([&](uint32_t x, uint32_t weight) { return bit_cast<uint32_t>(__hmul2(pair(x), pair(weight))); });
}

// For each n-tile of 8 tokens, token g's values in this lane's quarter of each chunk.
template <class T, int kBlockK, int kChunk, int kNTiles>
class XFragments {
  static constexpr int kChunks = kBlockK / kChunk, kWords = kChunk / 8;
  // Where this lane's values start in each n-tile.
  const T *rows_[kNTiles];
  const int k_;

  static __device__ __forceinline__ int lane_offset() { return threadIdx.x % 4 * (kChunk / 4); }

  __device__ __forceinline__ void prefetch(const T *row, int k_tile) const {
    const int col = k_tile * kBlockK + threadIdx.x % 4 * (kBlockK / 4);
    if (col < k_) ptx::prefetch_l1(row + col);
  }

 public:
  uint32_t words[kNTiles][kChunks][kWords];

  __device__ __forceinline__ XFragments(const MatmulParams &p, const GemvSteps &steps, Tokens tokens, int k_tile)
      : k_(p.k) {
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      const T *row = row_of_token<T>(p, steps, tokens, 8 * n_tile + threadIdx.x % 32 / 4);
      rows_[n_tile] = ptx::keep_in_register(row + lane_offset());
    }
    load(k_tile);
  }

  // With more tokens, x would not stay in L1.
  __device__ __forceinline__ void fetch(int k_tile) const {
    if (kNTiles == 1) prefetch(rows_[0], k_tile);
  }

  __device__ __forceinline__ void fetch_norm_weight(const GemvSteps &steps, int k_tile) const {
    prefetch(reinterpret_cast<const T *>(steps.norm_weight), k_tile);
  }

  __device__ __forceinline__ void load(int k_tile) { load(rows_, k_tile, words); }

  // Adds each token's squares to its place in `sums`. They are the diagonal of x * x^T. A is two of B's registers, so
  // the first's product is in row g, and the second's in row g + 8.
  __device__ __forceinline__ void add_squares(float *sums) const {
    const int g = threadIdx.x % 32 / 4;
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      float products[2][4] = {};
#pragma unroll
      for (int i = 0; i < kChunks * kWords; ++i) {
        const uint32_t *a = &words[n_tile][i / kWords][i % kWords / 2 * 2];
        ptx::mma_k8_bf16(products[i % 2], a[0], a[1], a[i % 2]);
      }
      const float sum = g % 2 ? products[0][1] + products[1][3] : products[0][0] + products[1][2];
      if (threadIdx.x % 4 == g / 2) sums[8 * n_tile + g] += sum;
    }
  }

  __device__ __forceinline__ void weigh(const GemvSteps &steps, int k_tile) {
    uint32_t weights[1][kChunks][kWords];
    load({reinterpret_cast<const T *>(steps.norm_weight) + lane_offset()}, k_tile, weights);
    with_norm_product<T>(steps, [&](auto times) {
#pragma unroll
      for (int i = 0; i < kNTiles * kChunks * kWords; ++i) {
        const int chunk = i / kWords % kChunks;
        uint32_t &word = words[i / (kChunks * kWords)][chunk][i % kWords];
        word = times(word, weights[0][chunk][i % kWords]);
      }
    });
  }

  __device__ __forceinline__ void arrange() {}

 private:
  // Values past k are zeros.
  template <int kRows>
  __device__ __forceinline__ void load(const T *const (&rows)[kRows], int k_tile,
                                       uint32_t (&to)[kRows][kChunks][kWords]) const {
    const int col = k_tile * kBlockK, left = k_ - col;
    const auto each = [&](auto inside) {
#pragma unroll
      for (int i = 0; i < kChunks * kRows; ++i) {
        const int row = i / kChunks, chunk = i % kChunks;
        ptx::ld_global_or_zero(to[row][chunk], rows[row] + col + chunk * kChunk, inside(chunk));
      }
    };
    if (left >= kBlockK) {
      each([](int) { return true; });
    } else {
      each([&](int chunk) { return chunk * kChunk < left; });
    }
  }
};

// One token leaves seven of B's columns free, so each chunk of 32 values gets a column of its own, with zeros
// elsewhere:
//
//   column     0  1  2  3  4  5  6  7
//   chunk 0    x
//   chunk 1       x
//   ...
//
// D then has each chunk's sum apart, and lane q of a quad has those of chunks 2q and 2q + 1. That is the span whose
// scales it has fetched, so it scales two sums for each row in place of every value. A lane holds only 8 values of x.
template <class T>
class XDiagonal {
  static constexpr int kChunks = 8, kWords = 4, kBlockK = 256;
  const T *const row_;
  const int k_;
  uint32_t own_[kWords], norm_weights_[kWords];

  // Values past k are zeros.
  __device__ __forceinline__ void load_own(const T *row, int k_tile, uint32_t (&to)[kWords]) const {
    const int col = k_tile * kBlockK + threadIdx.x % 32 * 8;
    ptx::ld_global_or_zero(to, row + col, col < k_);
  }

 public:
  uint32_t words[1][kChunks][kWords];
  // Of x itself, over each of this lane's two chunks.
  float sums[2];

  __device__ __forceinline__ XDiagonal(const MatmulParams &p, const GemvSteps &steps, Tokens tokens, int k_tile)
      : row_(ptx::keep_in_register(row_of_token<T>(p, steps, tokens, 0))), k_(p.k) {
    fetch(k_tile);
  }

  __device__ __forceinline__ void fetch(int k_tile) { load_own(row_, k_tile, own_); }

  __device__ __forceinline__ void fetch_norm_weight(const GemvSteps &steps, int k_tile) {
    load_own(reinterpret_cast<const T *>(steps.norm_weight), k_tile, norm_weights_);
  }

  __device__ __forceinline__ void load(int) {}

  __device__ __forceinline__ void add_squares(float *squares) const {
    float sum = 0;
#pragma unroll
    for (const uint32_t word : own_) {
      const auto [low, high] = unpack<T>(word);
      sum = fmaf(low, low, fmaf(high, high, sum));
    }
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) *squares += sum;
  }

  __device__ __forceinline__ void weigh(const GemvSteps &steps, int) {
    with_norm_product<T>(steps, [&](auto times) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) own_[i] = times(own_[i], norm_weights_[i]);
    });
  }

  __device__ __forceinline__ void arrange() {
    const int g = threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < kChunks * kWords; ++i)
      words[0][i / kWords][i % kWords] = i / kWords == g ? own_[i % kWords] : 0;
    const uint32_t ones = pack<T>(1, 1);
    float d[4] = {};
#pragma unroll
    for (int i = 0; i < kWords; i += 2) ptx::mma<T>(d, {ones, ones, ones, ones}, own_[i], own_[i + 1]);
    sums[0] = d[0];
    sums[1] = d[1];
  }
};

}  // namespace mxp
