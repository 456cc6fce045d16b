// What Hopper's kernels share: 64 columns of the state, transposed, in a warpgroup's accumulators.
#pragma once

#include "causal/chunk_loader.cuh"
#include "ptx/barrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

constexpr int kPanelBytes = WGMMA_PANEL_BYTES;
static_assert(WGMMA_TOKENS == 64 && WGMMA_BLOCK_THREADS == PRODUCER_THREADS + 128);
// The named barrier of the consumer warpgroup.
constexpr int kConsumerBarrier = 1;

// Zeroes a warpgroup's scores whose key (column) comes after their query (row).
__device__ __forceinline__ void causal_mask(float (&scores)[32], int warp) {
  const int lane = threadIdx.x % 32, beyond = 16 * warp + lane / 4 - lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 32; ++i) scores[i] = i / 4 * 8 + i % 2 - i / 2 % 2 * 8 > beyond ? 0.0f : scores[i];
}

// A warp has 16 of the columns. `ChunkLoader` has the layout of a stage.
template <int kPanels>
struct WarpgroupState {
  const int warp, lane = threadIdx.x % 32;
  float state[32 * kPanels] = {};

  // The GMMA descriptors of k-step `i`. The first two sum along the head, and the last two along the tokens.
  static __device__ __forceinline__ uint64_t k_desc(uint32_t stage, int i) {
    return ptx::gmma_desc_k_major(stage + (1 + i / 4 * 2) * kPanelBytes) + ptx::kGmmaStepKMajor * (i % 4);
  }
  static __device__ __forceinline__ uint64_t q_desc(uint32_t stage, int i) { return k_desc(stage + kPanelBytes, i); }
  static __device__ __forceinline__ uint64_t v_desc_mn_major(uint32_t stage, int i) {
    return ptx::gmma_desc_mn_major(stage, kPanelBytes) + ptx::kGmmaStepMnMajor * i;
  }
  static __device__ __forceinline__ uint64_t k_desc_mn_major(uint32_t stage, int i) {
    return ptx::gmma_desc_mn_major(stage + kPanelBytes, 2 * kPanelBytes) + ptx::kGmmaStepMnMajor * i;
  }

  // This lane's `stmatrix` address in the scores' panel, for the keys from `16 * i` on.
  __device__ __forceinline__ uint32_t score_offset(int i) const {
    return swizzle_128b(16 * warp + lane % 16, 2 * i + lane / 16);
  }

  // Tensor cores truncate as they add, so each chunk's update is accumulated apart and added on CUDA cores.
  __device__ __forceinline__ void add(float (&delta)[32 * kPanels]) {
    ptx::wgmma_fence_operand(delta);
#pragma unroll
    for (int i = 0; i < 32 * kPanels; ++i) state[i] += delta[i];
  }

  // Calls visit(value, row, col), with the column among the strip's.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 32 * kPanels; ++i)
      visit(state[i], i / 4 * 8 + lane % 4 * 2 + i % 2, 16 * warp + i / 2 % 2 * 8 + lane / 4);
  }

  __device__ __forceinline__ void load(const StateView<float> from, int first_col) {
    if (from.matrix) for_each([&](float &value, int row, int col) { value = from.read(row, first_col + col); });
  }

  __device__ __forceinline__ void store(const StateView<float> to, int first_col) {
    if (!to.matrix) return;
    for_each([&](float value, int row, int col) {
      if (float *at = to.at(row, first_col + col)) *at = value;
    });
  }

  // Loads the state, calls take(first position) for each chunk, and stores the state.
  template <class Take>
  __device__ __forceinline__ void run(const Segment &segment, Take take) {
    const int first_col = 64 * segment.strip;
    const int count = ptx::warp_uniform(segment.count);
    const StateView<float> start = segment.state_in<float>();
    const StateView<float> last = segment.state_out<float>();
    load(start, first_col);
    for (int first = 0; first < count; first += WGMMA_TOKENS) take(first);
    ptx::barrier_sync();
    store(last, first_col);
  }
};

}  // namespace mxp
