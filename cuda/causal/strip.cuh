// What Hopper's kernels share: a warpgroup's 64 columns of the state, transposed, in the order of `wgmma`'s sums.
#pragma once

#include "causal/chunks.cuh"
#include "ptx/barrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

constexpr int kPanel = WGMMA_PANEL_BYTES;
static_assert(WGMMA_TOKENS == 64 && WGMMA_BLOCK_THREADS == MOVERS + 128);

// A warp has 16 of the columns. A stage has the value's panel, and then a key's and a query's for each 64 rows.
template <int kPanels>
struct Strip {
  const int warp, lane = threadIdx.x % 32;
  float state[32 * kPanels] = {};

  // Each describes 16 values of a product's depth, the `i`th such.
  static __device__ __forceinline__ uint64_t keys(uint32_t stage, int i) {
    return ptx::gmma_desc_k_major(stage + (1 + i / 4 * 2) * kPanel) + 2 * (i % 4);
  }
  static __device__ __forceinline__ uint64_t queries(uint32_t stage, int i) { return keys(stage + kPanel, i); }
  static __device__ __forceinline__ uint64_t values_by_token(uint32_t stage, int i) {
    return ptx::gmma_desc_mn_major(stage, kPanel) + 128 * i;
  }
  static __device__ __forceinline__ uint64_t keys_by_token(uint32_t stage, int i) {
    return ptx::gmma_desc_mn_major(stage + kPanel, 2 * kPanel) + 128 * i;
  }

  // Where a warp's sums of keys `16 * i` on go in the scores' panel.
  __device__ __forceinline__ uint32_t score_offset(int i) const {
    return swizzle_128b(16 * warp + lane % 16, 2 * i + lane / 16);
  }

  __device__ __forceinline__ void mask(float (&scores)[32]) const {
    const int beyond = 16 * warp + lane / 4 - lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 32; ++i) scores[i] = i / 4 * 8 + i % 2 - i / 2 % 2 * 8 > beyond ? 0.0f : scores[i];
  }

  // Tensor cores cut sums off, so each chunk's terms are added to the state apart.
  __device__ __forceinline__ void add(float (&added)[32 * kPanels]) {
    ptx::wgmma_fence_operand(added);
#pragma unroll
    for (int i = 0; i < 32 * kPanels; ++i) state[i] += added[i];
  }

  // Calls visit(value, row, col), with the column among the strip's.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 32 * kPanels; ++i)
      visit(state[i], i / 4 * 8 + lane % 4 * 2 + i % 2, 16 * warp + i / 2 % 2 * 8 + lane / 4);
  }

  // Calls take(first) for each chunk, between reading the state and writing it.
  template <class Take>
  __device__ __forceinline__ void run(const Segment &segment, Take take) {
    const int first_col = 64 * segment.strip, count = ptx::warp_uniform(segment.count);
    const StateView<float> start = segment.state_in<float>(), last = segment.state_out<float>();
    if (start.matrix) for_each([&](float &value, int row, int col) { value = start.read(row, first_col + col); });
    for (int first = 0; first < count; first += WGMMA_TOKENS) take(first);
    ptx::barrier_sync();
    if (!last.matrix) return;
    for_each([&](float value, int row, int col) {
      if (float *at = last.at(row, first_col + col)) *at = value;
    });
  }
};

}  // namespace mxp
