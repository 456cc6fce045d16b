// A pass of the causal product 64 tokens at a time, on Hopper, with everything transposed:
//
//     out^T = state^T * Q^T + V^T * mask(Q * K^T)^T        state^T += V^T * K
//
// A warpgroup keeps 64 columns of the state in f32 registers, from where they are `wgmma`'s first operand. The scores
// pass through shared memory. Four more warps fetch the inputs, and store the chunk before's output. They meet at one
// barrier before each chunk, and at one after the last. Memory bounds the speed.
//
// The state and the scores go to the tensor cores in T. For f16, each warp first scales its own by a power of two.
//
// The planner guarantees the plain form, widths that are multiples of 8, and series aligned to 16 bytes.

#include "causal/strip.cuh"
#include "ptx/barrier.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

constexpr int kScoresAt = 0, kOutputsAt = kPanel, kRingAt = 3 * kPanel;

__device__ __forceinline__ uint32_t output_panel(uint32_t memory, int first) {
  return memory + kOutputsAt + first / WGMMA_TOKENS % 2 * kPanel;
}

template <class T, int kPanels>
__device__ __forceinline__ void move(const Segment &segment, uint32_t memory) {
  const int first_col = 64 * segment.strip, col = first_col + threadIdx.x % 8 * 8, line = threadIdx.x / 8;
  Feeder<T, WGMMA_TOKENS> feeder(segment, memory + kRingAt, kPanels, first_col, segment.pass.value.width);
  const Cursor<T> out = segment.cursor<T>(segment.pass.out, col);
  const int end = segment.pass.has_output && col < segment.pass.value.width ? out.end - line : 0;
  T *next = out.at(line);
  for (int first = -WGMMA_TOKENS; first < segment.count; first += WGMMA_TOKENS) {
    feeder.await();
    ptx::fence_proxy_async();
    ptx::barrier_sync();
    feeder.copy();
    if (first < 0 || first >= end) continue;
    uint4 chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      chunks[i] = ptx::ld_shared_v4(output_panel(memory, first) + swizzle_128b(line + 16 * i, threadIdx.x % 8));
#pragma unroll
    for (int i = 0; i < 4; ++i, next += 16 * out.stride) {
      if (first + 16 * i < end) ptx::st_global_v4(next, chunks[i]);
    }
  }
}

template <class T, int kPanels>
struct Multiplier {
  static constexpr bool kScaled = std::is_same_v<T, f16>;

  const uint32_t memory;
  Strip<kPanels> strip;
  const int warp = strip.warp, lane = strip.lane;

  static __device__ __forceinline__ void narrow(const Scale &scale, const float *sums, uint32_t (&to)[4]) {
#pragma unroll
    for (int r = 0; r < 4; ++r) to[r] = scale.narrow<T>(sums + r / 2 * 4, r % 2);
  }

  __device__ __forceinline__ void start_update(uint32_t stage, float (&added)[32 * kPanels]) const {
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::wgmma<T, true, true>(added, strip.values_by_token(stage, i), strip.keys_by_token(stage, i), i > 0);
    ptx::wgmma_commit_group();
  }

  __device__ __forceinline__ void update(uint32_t stage) {
    float added[32 * kPanels] = {};
    start_update(stage, added);
    ptx::wgmma_wait_group<0>();
    strip.add(added);
  }

  __device__ __forceinline__ void multiply(uint32_t stage, uint32_t output) {
    float scores[32] = {}, out[32] = {};
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) ptx::wgmma<T>(scores, strip.queries(stage, i), strip.keys(stage, i), i > 0);
    ptx::wgmma_commit_group();
    const Scale state_scale = Scale::of<T>(strip.state, 32 * kPanels);
    uint32_t narrowed[4 * kPanels][4];
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) narrow(state_scale, strip.state + 8 * i, narrowed[i]);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) ptx::wgmma<T>(out, narrowed[i], strip.queries(stage, i), i > 0);
    ptx::wgmma_commit_group();

    ptx::wgmma_wait_group<1>();
    ptx::wgmma_fence_operand(scores);
    strip.mask(scores);
    const Scale score_scale = Scale::of<T>(scores, 32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[4];
      narrow(score_scale, scores + 8 * i, words);
      ptx::stmatrix(memory + kScoresAt + strip.score_offset(i), words);
    }
    // Each warp's scale goes with 16 tokens, which every warp has. They wait in the output's panel.
    if (kScaled && lane < 4)
      ptx::st_shared_v2(output + swizzle_128b(0, 2 * lane) + warp * 8, score_scale.factor, score_scale.reciprocal);
    ptx::fence_proxy_async();
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(out);
    ptx::named_barrier_sync<1, 128>();

    float scales[2][4];
    if constexpr (kScaled) {
#pragma unroll
      for (int i = 0; i < 2; ++i) unpack_vec<f32>(ptx::ld_shared_v4(output + swizzle_128b(0, 2 * warp + i)), scales[i]);
#pragma unroll
      for (int i = 0; i < 32; ++i) out[i] *= state_scale.reciprocal * scales[i / 16][i / 8 % 2 * 2];
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::wgmma<T, true, false>(out, strip.values_by_token(stage, i),
                                 ptx::gmma_desc_k_major(memory + kScoresAt) + 2 * i);
    ptx::wgmma_commit_group();
    float added[32 * kPanels] = {};
    start_update(stage, added);
    ptx::wgmma_wait_group<1>();
    ptx::wgmma_fence_operand(out);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[4];
      narrow({kScaled ? scales[i / 2][i % 2 * 2 + 1] : 1.0f}, out + 8 * i, words);
      ptx::stmatrix_trans(output + swizzle_128b(16 * i + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2), words);
    }
    ptx::wgmma_wait_group<0>();
    strip.add(added);
  }

  __device__ __forceinline__ void run(const Segment &segment) {
    const uint32_t ring = memory + kRingAt,
                   end = ring + ptx::warp_uniform(segment.pass.geometry.depth) * (1 + 2 * kPanels) * kPanel;
    const bool has_output = ptx::warp_uniform(segment.pass.has_output);
    uint32_t stage = ring;
    strip.run(segment, [&](int first) {
      ptx::barrier_sync();
      has_output ? multiply(stage, output_panel(memory, first)) : update(stage);
      if ((stage += (1 + 2 * kPanels) * kPanel) == end) stage = ring;
    });
  }
};

template <class T, int kPanels>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t memory[];
  ptx::griddepcontrol_wait();
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - MOVERS / 32;
  warp < 0 ? move<T, kPanels>(segment, ptx::smem_address(memory))
           : Multiplier<T, kPanels>{ptx::smem_address(memory), {warp}}.run(segment);
}

#define MXP_DEFINE(T, rows) \
  MXP_KERNEL(rows_##rows##_##T, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<T, rows / 64>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)

}  // namespace mxp
