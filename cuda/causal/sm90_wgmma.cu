// A pass of the causal product by `wgmma`, in chunks of 64 tokens, with everything transposed:
//
//     out^T = state^T * Q^T + V^T * mask(Q * K^T)^T        state^T += V^T * K
//
// A consumer warpgroup keeps 64 columns of the state in f32 registers, from where they are the A operand. The scores
// pass through shared memory. A producer warpgroup loads the inputs by `cp.async`, and stores the previous chunk's
// output. The two meet at one barrier before each chunk, and at one after the last.
//
//   | scores | output 0 | output 1 | stage 0 | stage 1 | ...
//
// The state and the scores go to the tensor cores in T. For f16, each warp first scales its own by a power of two.
//
// Bound by memory bandwidth.
//
// The planner guarantees the plain form, widths that are multiples of 8, and tensors aligned to 16 bytes.

#include "causal/sm90_state.cuh"
#include "ptx/barrier.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

constexpr int kScoresOffset = 0;
constexpr int kOutputsOffset = kPanelBytes;
constexpr int kStagesOffset = 3 * kPanelBytes;

__device__ __forceinline__ uint32_t output_panel(uint32_t smem, int first) {
  return smem + kOutputsOffset + first / WGMMA_TOKENS % 2 * kPanelBytes;
}

template <class T, int kPanels>
__device__ __forceinline__ void producer(const Segment &segment, uint32_t smem) {
  const int first_col = 64 * segment.strip;
  const int col = first_col + threadIdx.x % 8 * 8;
  const int row = threadIdx.x / 8;
  ChunkLoader<T, WGMMA_TOKENS> loader(segment, smem + kStagesOffset, kPanels, first_col, segment.pass.value.width);
  const TokenView<T> out = segment.tokens_of<T>(segment.pass.out, col);
  const int end = segment.pass.has_output && col < segment.pass.value.width ? out.end - row : 0;
  T *next = out.at(row);
  for (int first = -WGMMA_TOKENS; first < segment.count; first += WGMMA_TOKENS) {
    loader.wait();
    ptx::fence_proxy_async();
    ptx::barrier_sync();
    loader.load();
    if (first < 0 || first >= end) continue;

    // Store the previous chunk's output.
    uint4 chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      chunks[i] = ptx::ld_shared_v4(output_panel(smem, first) + swizzle_128b(row + 16 * i, threadIdx.x % 8));
#pragma unroll
    for (int i = 0; i < 4; ++i, next += 16 * out.stride) {
      if (first + 16 * i < end) ptx::st_global_v4(next, chunks[i]);
    }
  }
}

template <class T, int kPanels>
struct Consumer {
  static constexpr bool kScaled = std::is_same_v<T, f16>;

  const uint32_t smem;
  WarpgroupState<kPanels> strip;
  const int warp = strip.warp, lane = strip.lane;

  static __device__ __forceinline__ void narrow(const F16Scale &scale, const float *acc, uint32_t (&to)[4]) {
#pragma unroll
    for (int r = 0; r < 4; ++r) to[r] = scale.narrow<T>(acc + r / 2 * 4, r % 2);
  }

  __device__ __forceinline__ void issue_update(uint32_t stage, float (&delta)[32 * kPanels]) const {
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::wgmma<T, true, true>(delta, strip.v_desc_mn_major(stage, i), strip.k_desc_mn_major(stage, i), i > 0);
    ptx::wgmma_commit_group();
  }

  __device__ __forceinline__ void update(uint32_t stage) {
    float delta[32 * kPanels] = {};
    issue_update(stage, delta);
    ptx::wgmma_wait_group<0>();
    strip.add(delta);
  }

  __device__ __forceinline__ void output_and_update(uint32_t stage, uint32_t output) {
    // Issue S = Q * K^T.
    float scores[32] = {}, out[32] = {};
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) ptx::wgmma<T>(scores, strip.q_desc(stage, i), strip.k_desc(stage, i), i > 0);
    ptx::wgmma_commit_group();

    // Issue out^T = state^T * Q^T.
    const F16Scale state_scale = F16Scale::of<T>(strip.state, 32 * kPanels);
    uint32_t state_frag[4 * kPanels][4];
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) narrow(state_scale, strip.state + 8 * i, state_frag[i]);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) ptx::wgmma<T>(out, state_frag[i], strip.q_desc(stage, i), i > 0);
    ptx::wgmma_commit_group();

    // Mask S, and write it to shared memory.
    ptx::wgmma_wait_group<1>();
    ptx::wgmma_fence_operand(scores);
    causal_mask(scores, strip.warp);
    const F16Scale score_scale = F16Scale::of<T>(scores, 32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[4];
      narrow(score_scale, scores + 8 * i, words);
      ptx::stmatrix(smem + kScoresOffset + strip.score_offset(i), words);
    }
    // Each warp's scale goes with 16 tokens, which every warp has. They wait in the output's panel.
    if (kScaled && lane < 4)
      ptx::st_shared_v2(output + swizzle_128b(0, 2 * lane) + warp * 8, score_scale.factor, score_scale.reciprocal);
    ptx::fence_proxy_async();
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(out);
    ptx::named_barrier_sync<kConsumerBarrier, 128>();

    // Bring out^T to the scores' scales, and issue out^T += V^T * S^T and the state's update.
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
      ptx::wgmma<T, true, false>(out, strip.v_desc_mn_major(stage, i),
                                 ptx::gmma_desc_k_major(smem + kScoresOffset) + ptx::kGmmaStepKMajor * i);
    ptx::wgmma_commit_group();
    float delta[32 * kPanels] = {};
    issue_update(stage, delta);

    // Stage the output for the producer, transposed back, while the update runs.
    ptx::wgmma_wait_group<1>();
    ptx::wgmma_fence_operand(out);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t words[4];
      narrow({kScaled ? scales[i / 2][i % 2 * 2 + 1] : 1.0f}, out + 8 * i, words);
      ptx::stmatrix_trans(output + swizzle_128b(16 * i + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2), words);
    }
    ptx::wgmma_wait_group<0>();
    strip.add(delta);
  }

  __device__ __forceinline__ void run(const Segment &segment) {
    const uint32_t stages_base = smem + kStagesOffset;
    const uint32_t end =
        stages_base + ptx::warp_uniform(segment.pass.geometry.stages) * (1 + 2 * kPanels) * kPanelBytes;
    const bool has_output = ptx::warp_uniform(segment.pass.has_output);
    uint32_t stage = stages_base;
    strip.run(segment, [&](int first) {
      ptx::barrier_sync();
      if (has_output) {
        output_and_update(stage, output_panel(smem, first));
      } else {
        update(stage);
      }
      if ((stage += (1 + 2 * kPanels) * kPanelBytes) == end) stage = stages_base;
    });
  }
};

template <class T, int kPanels>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - PRODUCER_THREADS / 32;
  if (warp < 0) {
    producer<T, kPanels>(segment, ptx::smem_address(smem));
  } else {
    Consumer<T, kPanels>{ptx::smem_address(smem), {warp}}.run(segment);
  }
}

#define MXP_DEFINE(T, rows) \
  MXP_KERNEL(wgmma_##rows##_##T, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<T, rows / 64>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)

}  // namespace mxp
