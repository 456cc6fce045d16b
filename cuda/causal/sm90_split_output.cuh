// The epilogues of sm90_split.cu. A thread has 16 columns of two of the chunk's tokens.
#pragma once

#include "causal/sm90_split_token.cuh"

namespace mxp {

template <class Block>
struct ChunkOutput {
  const Block &block;
  const int first;
  typename Block::Accumulators &out;
  StoredToken<2> aux[2];

  // Starts the epilogue's loads.
  __device__ __forceinline__ ChunkOutput(const Block &block, int first, typename Block::Accumulators &out)
      : block(block), first(first), out(out) {
    if (Block::kIsFixed && !block.recipe().has_extra_row()) return;
    const Columns from = block.work.aux;
#pragma unroll
    for (int half = 0; half < 2; ++half) aux[half].load(from, block.recipe().aux, first + block.row(half));
  }

  // The accumulator that has a token's value i.
  static __device__ __forceinline__ int index(int half, int i) { return i / 2 * 4 + 2 * half + i % 2; }

  // Replaces each of a token's values by update(value, i).
  template <class Update>
  __device__ __forceinline__ void for_each(int half, Update update) {
#pragma unroll
    for (int i = 0; i < 16; ++i) out[index(half, i)] = update(out[index(half, i)], i);
  }

  __device__ __forceinline__ void normalize() {
    if constexpr (Block::kCols > 64) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float reciprocal = 1 / (__shfl_sync(kFullMask, out[32 + 2 * half], 0, 4) + block.work.eps);
        for_each(half, [&](float value, int) { return value * reciprocal; });
      }
    }
  }

  // The query is followed by a 1, so the output gets the extra row. A masked key's slope is 0.
  __device__ __forceinline__ void times_slope() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float keys[16];
      aux[half].widen(block.recipe().aux, 0, keys);
      for_each(half, [&](float value, int i) {
        const float slope = __saturatef(ptx::ex2_approx(kLog2E * keys[i]));
        return (value + block.by_column(block.notes.sums, index(half, i))) * slope;
      });
    }
  }

  // The sums of the values up to each token, by a product with the triangle.
  __device__ __forceinline__ void running_sums(float (&sums)[32]) const {
    const Operand<0> triangle{ptx::smem_address(block.shared.triangle), 1};
    const auto values = block.values();
    ptx::wgmma_fence_operand(sums);
    issue<4>(1, values.pieces, [&](int, int b, int step, bool adds) {
      ptx::wgmma<bf16>(sums, triangle.k_major(0, step), values.k_major(b, step), adds);
    });
    wait_for<0>(sums);
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[i] += block.by_column(block.notes.sums, i);
  }

  // Adds the other strip's four values to a quad's.
  __device__ __forceinline__ void add_from_peer(int turn, float (&parts)[4]) const {
    auto &received = block.notes.from_peer[turn % 2];
    const uint32_t barrier = ptx::smem_address(&block.notes.peer_barriers[turn % 2]);
    if (block.thread == 0) ptx::mbarrier_arrive_expect_tx(barrier, sizeof received);
    if (block.lane % 4 == 0)
      ptx::st_async(ptx::smem_address(&received[block.thread / 4]), pack_vec<f32>(parts), barrier,
                    1 - block.work.strip);
    ptx::mbarrier_wait(barrier, turn / 2 % 2);
    const float4 others = received[block.thread / 4];
    parts[0] += others.x;
    parts[1] += others.y;
    parts[2] += others.z;
    parts[3] += others.w;
  }

  // With u the output so far, z the running sums and f the query's features, the gradient of f is (u - p * z) / d. The
  // denominator d is f . z + eps, and p, the product of the forward output with its gradient, is f . u / d.
  __device__ __forceinline__ void statistics_and_slope(int turn) {
    float sums[32] = {}, features[2][16], dots[4] = {};
    running_sums(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      aux[half].widen(block.recipe().aux, 0, features[half]);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        features[half][i] = approximate_feature(features[half][i]);
        dots[2 * half] += features[half][i] * sums[index(half, i)];
        dots[2 * half + 1] += features[half][i] * out[index(half, i)];
      }
    }
#pragma unroll
    for (float &dot : dots) dot = quad_sum(dot);
    if (block.work.strips > 1) add_from_peer(turn, dots);
    const TokenView<float> statistics = block.work.statistics;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float reciprocal = 1 / (dots[2 * half] + block.work.eps), product = dots[2 * half + 1] * reciprocal;
      const int position = first + block.row(half);
      if (block.lane % 4 == 0 && block.work.strip == 0 && statistics.has(position))
        ptx::st_global_v2(statistics.at(position), bit_cast<uint2>(float2{reciprocal, product}));
      for_each(half, [&](float value, int i) {
        return fmaf(-product, sums[index(half, i)], value) * reciprocal * fminf(features[half][i], 1);
      });
    }
  }

  __device__ __forceinline__ void finish(int turn) {
    const auto epilogue = static_cast<PassEpilogue>(block.uniform(static_cast<int>(block.recipe().epilogue)));
    wait_for<0>(out);
    if (epilogue == PassEpilogue::Normalize) normalize();
    if (epilogue == PassEpilogue::TimesSlope) times_slope();
    if (epilogue == PassEpilogue::StatisticsAndSlope) statistics_and_slope(turn);
    const Columns to = block.work.out;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float values[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) values[i] = out[index(half, i)];
      StoredToken<2>::store(to, block.recipe().out, first + block.row(half), values);
    }
  }
};

}  // namespace mxp
