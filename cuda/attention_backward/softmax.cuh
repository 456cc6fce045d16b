// The softmax and its gradient, on a warp's 16 rows of a block as MMAs leave them. With g = lane / 4 and q = lane % 4,
// a thread has these elements:
//
//   column     2q   2q+1    8+2q  8+2q+1    ...
//   row g       0     1       4      5
//   row g + 8   2     3       6      7
#pragma once

#include "attention/fragment.cuh"
#include "attention/options.cuh"
#include "attention_backward/pass.cuh"

namespace mxp {

// Of a block of queries, in shared memory.
template <int kBlockN>
struct alignas(8) BlockStatistics {
  float lse[kBlockN], delta[kBlockN];

  // Calls copy(to, from) for each value. `threads` threads share the work.
  template <Pass kPass, class Copy>
  __device__ __forceinline__ void load(const Backward &b, const PassTile<kPass> &tile, ColumnBlock block, int thread,
                                       int threads, Copy copy) {
    for (int i = thread; i < kBlockN; i += threads) {
      const int64_t index = tile.index_of(b.attention, {block.col + i, block.head});
      copy(lse + i, b.lse + index);
      copy(delta + i, b.delta + index);
    }
  }
};

// With kInF32, exp and tanh are as exact as an f32 gradient needs them.
template <Pass kPass, int kBlockN, bool kOptions, bool kInF32 = false>
struct SoftmaxGradient : PassTraits<kPass> {
  using PassTraits<kPass>::kRowsAreKeys;
  using PassTraits<kPass>::kSumsDs;
  static constexpr int kCount = kBlockN / 2;
  using Scores = float[kCount];
  using Statistics = BlockStatistics<kBlockN>;

  const Attention &a;
  const PassTile<kPass> &tile;
  // The warp's first in the tile.
  const int first_row;
  // Where the rows are queries.
  float row_lse[2], row_delta[2];

  __device__ __forceinline__ SoftmaxGradient(const Backward &b, const PassTile<kPass> &tile, int first_row)
      : a(b.attention), tile(tile), first_row(first_row) {
    if constexpr (!kRowsAreKeys) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int64_t index = tile.index_of(a, {tile.first_row + row_of(2 * r), tile.row_head});
        row_lse[r] = b.lse[index];
        row_delta[r] = b.delta[index];
      }
    }
  }

  // Turns S into P after dropout, and dP into dS, less their constant factors: see `store_gradients`. It calls
  // `wait_for_dp` before it reads dP.
  template <class Wait>
  __device__ __forceinline__ void apply(Scores &s, Scores &dp, ColumnBlock block, const Statistics &statistics,
                                        Wait wait_for_dp) const {
    const auto lse = [&](int i) { return kRowsAreKeys ? of_column(statistics.lse, i) : row_lse[i / 2 % 2]; };
    const auto delta = [&](int i) { return kRowsAreKeys ? of_column(statistics.delta, i) : row_delta[i / 2 % 2]; };
    if constexpr (kOptions) {
      const uint32_t kept = a.dropout.threshold == 0 ? kFullMask : kept_by_dropout(block);
      wait_for_dp();
      if (kSumsDs) for_each([&](int i) { dp[i] = fmaf(kept >> i & 1 ? dp[i] : 0.0f, a.dropout.gain, -delta(i)); });
      modify_scores(s, dp, block);
      // Under a huge bias, a score that rounds otherwise than in the forward pass can be far above the LSE.
      for_each([&](int i) {
        const float exponent = s[i] > lse(i) ? 0.0f : s[i] - lse(i);
        s[i] = kInF32 ? expf(exponent) : ptx::ex2_approx(exponent * kLog2E);
      });
      mask(s, block);
      if (kSumsDs) for_each([&](int i) { dp[i] *= s[i]; });
      for_each([&](int i) { s[i] = kept >> i & 1 ? s[i] : 0.0f; });
    } else {
      const float scale_log2 = a.scale * kLog2E;
      for_each([&](int i) { s[i] = ptx::ex2_approx(fmaf(s[i], scale_log2, -lse(i))); });
      mask(s, block);
      wait_for_dp();
      if (kSumsDs) for_each([&](int i) { dp[i] = s[i] * (dp[i] - delta(i)); });
    }
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(i);
  }

  __device__ __forceinline__ int row_of(int i) const { return first_row + threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
  static __device__ __forceinline__ int col_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  static __device__ __forceinline__ float of_column(const float *values, int i) {
    const float2 pair = reinterpret_cast<const float2 *>(values)[i / 4 * 4 + threadIdx.x % 4];
    return i % 2 ? pair.y : pair.x;
  }

  // An element's query and key, as tokens of their sequence.
  __device__ __forceinline__ int query_of(ColumnBlock block, int i) const {
    return kRowsAreKeys ? block.col + col_of(i) : tile.first_row + row_of(i);
  }
  __device__ __forceinline__ int key_of(ColumnBlock block, int i) const {
    return kRowsAreKeys ? tile.first_row + row_of(i) : block.col + col_of(i);
  }

  // Zeroes P rather than lowering S, which holds for any scale, and for a P that overflowed.
  __device__ __forceinline__ void mask(Scores &p, ColumnBlock block) const {
    if (__builtin_expect(block.col >= tile.unmasked.begin && block.col + kBlockN <= tile.unmasked.end, true)) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Interval seen = tile.visible(a, row_of(2 * r));
      const int begin = seen.begin - block.col - col_of(0), end = max(seen.end, 0) - block.col - col_of(0);
      for_each([&](int i) {
        const int at = i / 4 * 8 + i % 2;
        if (i / 2 % 2 == r) p[i] = at >= begin && at < end ? p[i] : 0.0f;
      });
    }
  }

  // The scale, the cap, ALiBi and the bias. The cap's derivative goes into dP.
  __device__ __forceinline__ void modify_scores(Scores &s, Scores &dp, ColumnBlock block) const {
    for_each([&](int i) { s[i] *= a.scale; });
    if (a.softcap != 0) {
      const float inverse = ptx::rcp_approx(a.softcap);
      for_each([&](int i) {
        const float t = kInF32 ? tanhf(s[i] * inverse) : fast_tanh(s[i] * inverse);
        s[i] = a.softcap * t;
        if (kSumsDs) dp[i] *= fmaf(-t, t, 1.0f);
      });
    }
    if (a.slopes) {
      const AlibiRow alibi(a, tile.sequence, {0, block.head});
      const int diagonal = tile.diagonal();
      for_each([&](int i) { s[i] = alibi.add(s[i], key_of(block, i) - diagonal - query_of(block, i)); });
    }
    if (a.bias.base) {
      const int64_t sequence = tile.sequence;
      const int last_query = tile.queries.length - 1, last_key = tile.keys.length - 1;
      for_each([&](int i) {
        const BiasRow bias(a.bias, sequence, {min(query_of(block, i), last_query), block.head});
        s[i] = bias.add(s[i], bias.load(min(key_of(block, i), last_key)));
      });
    }
  }

  // A bit for each element. One Philox call serves four keys of a query, which different lanes hold. So each lane makes
  // one call for every eight columns, and the lanes then trade nibbles:
  //
  //   rows      the lane's query     its first key
  //   queries   row lane % 16        column 8j + lane / 16 * 4
  //   keys      column 8j + lane % 8   row lane / 8 * 4
  __device__ __forceinline__ uint32_t kept_by_dropout(ColumnBlock block) const {
    static_assert(kCount <= 32);
    const int lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;
    const int row = tile.first_row + first_row + (kRowsAreKeys ? lane / 8 * 4 : lane % 16);
    uint32_t nibbles = 0;
#pragma unroll 1
    for (int j = 0; j < kBlockN / 8; ++j) {
      const int col = block.col + 8 * j + (kRowsAreKeys ? lane % 8 : lane / 16 * 4);
      const DropoutRow words(a, tile.sequence, {kRowsAreKeys ? col : row, block.head});
      nibbles |= words.kept(kRowsAreKeys ? row : col) << 4 * j;
    }
    uint32_t kept = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int source = kRowsAreKeys ? 2 * q + i % 2 + 8 * (g / 4 + i / 2 * 2) : g + i / 2 * 8 + q / 2 * 16;
      const int bit = kRowsAreKeys ? g % 4 : q % 2 * 2 + i % 2;
      kept |= (__shfl_sync(kFullMask, nibbles, source) >> bit & 0x11111111) << i;
    }
    return kept;
  }
};

}  // namespace mxp
