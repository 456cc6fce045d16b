// A pass of the causal product in f32 by `wgmma`, as BF16x6 emulation. The formulas and layouts are sm90_wgmma.cu's.
//
// An f32 is exactly the sum of three bf16, its pieces. Each product is taken as the six products of pieces that reach
// f32's last place, smallest first (Henry, Tang and Heinecke, 2019). The producer warpgroup loads the next chunk during
// this one's MMAs, and splits it in between, since shared memory has room for only one stage of pieces.
//
// Bound by the tensor cores.
//
// The planner guarantees the plain form, widths that are multiples of 8, and tensors aligned to 16 bytes.

#include "causal/sm90_state.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// Piece 0 is the largest.
//
//   | scores: pieces 0, 1, 2 | the stage: piece 0 | piece 1 | piece 2 | the next chunk, in raw f32 |
template <int kPanels>
struct SmemLayout {
  static constexpr int kStageBytes = (1 + 2 * kPanels) * kPanelBytes;
  uint32_t base;

  __device__ __forceinline__ uint32_t scores(int piece) const { return base + piece * kPanelBytes; }
  __device__ __forceinline__ uint32_t stage(int piece) const { return scores(3) + piece * kStageBytes; }
  __device__ __forceinline__ uint32_t raw() const { return stage(3); }
};

// Two values' pieces, largest first, each as a pair of bf16.
__device__ __forceinline__ void split(float first, float second, uint32_t &high, uint32_t &middle, uint32_t &low) {
  const auto take = [&] {
    const uint32_t a = __float_as_uint(first), b = __float_as_uint(second);
    first -= __uint_as_float(a & 0xFFFF0000);
    second -= __uint_as_float(b & 0xFFFF0000);
    return __byte_perm(a, b, 0x7632);
  };
  high = take();
  middle = take();
  low = take();
}

// Eight accumulators as the three pieces of an A fragment.
__device__ __forceinline__ void split_fragment(const float *acc, uint32_t (&pieces)[3][4]) {
#pragma unroll
  for (int r = 0; r < 4; ++r) split(acc[2 * r], acc[2 * r + 1], pieces[0][r], pieces[1][r], pieces[2][r]);
}

// Calls mma(A's piece, B's piece, k-step, whether to accumulate) for a product of kSteps k-steps.
template <int kSteps, class Mma>
__device__ __forceinline__ void issue_bf16x6(Mma mma) {
  constexpr int kPieceA[] = {2, 1, 0, 1, 0, 0};
  constexpr int kPieceB[] = {0, 1, 2, 0, 1, 0};
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < 6 * kSteps; ++i) mma(kPieceA[i / kSteps], kPieceB[i / kSteps], i % kSteps, i > 0);
  ptx::wgmma_commit_group();
}

// A thread takes four values of every eighth token, and splits what it loaded itself.
template <int kPanels>
__device__ __forceinline__ void producer(const Segment &segment, SmemLayout<kPanels> smem) {
  const Pass &pass = segment.pass;
  const int line = threadIdx.x / 16, col = threadIdx.x % 16 * 4;
  const TokenView<float> keys = segment.tokens_of<float>(pass.key, col);
  const TokenView<float> queries = segment.tokens_of<float>(pass.query, col);
  const TokenView<float> values = segment.tokens_of<float>(pass.value, 64 * segment.strip + col);
  const int key_width = pass.key.width - col;
  const int value_width = pass.value.width - 64 * segment.strip - col;
  const bool has_output = pass.has_output;
  const auto raw = [&](int panel, int i) {
    return smem.raw() + ((8 * panel + i) * PRODUCER_THREADS + threadIdx.x) * 16;
  };
  const auto load = [&](int first) {
#pragma unroll
    for (int panel = 0; panel < 1 + 2 * kPanels; ++panel) {
      const TokenView<float> &view = panel == 0 ? values : panel % 2 ? keys : queries;
      const int offset = panel == 0 ? 0 : (panel - 1) / 2 * 64;
      const bool there = offset < (panel == 0 ? value_width : key_width) && (has_output || panel == 0 || panel % 2);
      const float *from = view.at(first + line) + offset;
#pragma unroll
      for (int i = 0; i < 8; ++i, from += 8 * view.stride)
        ptx::cp_async_zfill(raw(panel, i), from, there && view.has(first + line + 8 * i));
    }
    ptx::cp_async_commit_group();
  };
  load(0);
  for (int first = 0; first < segment.count; first += WGMMA_TOKENS) {
    ptx::cp_async_wait_group<0>();
    ptx::barrier_sync();
#pragma unroll 1
    for (int panel = 0; panel < 1 + 2 * kPanels; ++panel) {
      float vecs[8][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) unpack_vec<f32>(ptx::ld_shared_v4(raw(panel, i)), vecs[i]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint32_t pieces[3][2];
#pragma unroll
        for (int half = 0; half < 2; ++half)
          split(vecs[i][2 * half], vecs[i][2 * half + 1], pieces[0][half], pieces[1][half], pieces[2][half]);
#pragma unroll
        for (int piece = 0; piece < 3; ++piece) {
          const uint32_t to = smem.stage(piece) + panel * kPanelBytes + swizzle_128b(line, col / 8) +
                              8 * i * kSwizzleBytes + col % 8 * 2;
          ptx::st_shared_v2(to, __uint_as_float(pieces[piece][0]), __uint_as_float(pieces[piece][1]));
        }
      }
    }
    ptx::fence_proxy_async();
    ptx::barrier_sync();
    load(first + WGMMA_TOKENS);
  }
  ptx::cp_async_wait_group<0>();
  ptx::barrier_sync();
}

template <int kPanels>
__device__ __forceinline__ void compute_output(WarpgroupState<kPanels> &strip, SmemLayout<kPanels> smem,
                                               float (&out)[32]) {
  // Issue S = Q * K^T.
  float scores[32] = {};
  issue_bf16x6<4 * kPanels>([&](int a, int b, int i, bool accumulate) {
    ptx::wgmma<bf16>(scores, strip.q_desc(smem.stage(a), i), strip.k_desc(smem.stage(b), i), accumulate);
  });

  // out^T = state^T * Q^T, a panel at a time. During the first, S is masked, split and written to shared memory.
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    // Keeps the compiler from splitting both panels at once, for which there are no registers.
    ptx::wgmma_fence_operand(strip.state);
    uint32_t pieces[4][3][4];
    float part[32] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) split_fragment(strip.state + 32 * panel + 8 * i, pieces[i]);
    issue_bf16x6<4>([&](int a, int b, int i, bool accumulate) {
      ptx::wgmma<bf16>(part, pieces[i][a], strip.q_desc(smem.stage(b), 4 * panel + i), accumulate);
    });
    if (panel == 0) {
      ptx::wgmma_wait_group<1>();
      ptx::wgmma_fence_operand(scores);
      causal_mask(scores, strip.warp);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t words[3][4];
        split_fragment(scores + 8 * i, words);
#pragma unroll
        for (int piece = 0; piece < 3; ++piece) ptx::stmatrix(smem.scores(piece) + strip.score_offset(i), words[piece]);
      }
      ptx::fence_proxy_async();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(part);
#pragma unroll
    for (int i = 0; i < 32; ++i) out[i] += part[i];
  }

  // out^T += V^T * S^T.
  ptx::named_barrier_sync<kConsumerBarrier, 128>();
  float part[32] = {};
  issue_bf16x6<4>([&](int a, int b, int i, bool accumulate) {
    ptx::wgmma<bf16, true, false>(part, strip.v_desc_mn_major(smem.stage(a), i),
                                  ptx::gmma_desc_k_major(smem.scores(b)) + ptx::kGmmaStepKMajor * i, accumulate);
  });
  ptx::wgmma_wait_group<0>();
  ptx::wgmma_fence_operand(part);
#pragma unroll
  for (int i = 0; i < 32; ++i) out[i] += part[i];
}

template <int kPanels>
__device__ __forceinline__ void consumer(const Segment &segment, SmemLayout<kPanels> smem, int warp) {
  WarpgroupState<kPanels> strip{warp};
  // This thread's first output.
  const int token = strip.lane % 4 * 2;
  const int col = 64 * segment.strip + 16 * warp + strip.lane / 4;
  const TokenView<float> output = segment.tokens_of<float>(segment.pass.out, col);
  const int width = segment.pass.value.width - col;
  const bool has_output = ptx::warp_uniform(segment.pass.has_output);
  strip.run(segment, [&](int first) {
    // The producer splits the chunk between these two barriers.
    ptx::barrier_sync();
    ptx::barrier_sync();
    // An address that the compiler takes to be new, or it would keep every descriptor in a register.
    smem.base = ptx::warp_uniform(smem.base);
    float out[32] = {}, delta[32 * kPanels] = {};
    if (has_output) compute_output(strip, smem, out);
    issue_bf16x6<4>([&](int a, int b, int i, bool accumulate) {
      ptx::wgmma<bf16, true, true>(delta, strip.v_desc_mn_major(smem.stage(a), i),
                                   strip.k_desc_mn_major(smem.stage(b), i), accumulate);
    });

    // Store the output while the state's update runs.
    const int tokens = ptx::keep_in_register(has_output ? output.end - first - token : 0);
    float *to = ptx::keep_in_register(output.at(first + token));
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int row = i / 4 * 8 + i % 2, later = i / 2 % 2 * 8;
      if (row < tokens && later < width) (i % 2 ? to + output.stride : to)[later] = out[i];
      if (i % 4 == 3) to += 8 * output.stride;
    }
    ptx::wgmma_wait_group<0>();
    strip.add(delta);
  });
}

template <int kPanels>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t bytes[];
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const SmemLayout<kPanels> smem{ptx::smem_address(bytes)};
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - PRODUCER_THREADS / 32;
  if (warp < 0) {
    producer(segment, smem);
  } else {
    consumer(segment, smem, warp);
  }
}

MXP_KERNEL(bf16x6_64, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<1>(p, this_tile(first)); }
MXP_KERNEL(bf16x6_128, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<2>(p, this_tile(first)); }

}  // namespace mxp
