// The consumer warpgroup of sm90_split.cu.
#pragma once

#include "causal/sm90_split.cuh"
#include "ptx/ldmatrix.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

// The pieces of an operand in shared memory, each of kPanels panels.
template <int kPanels>
struct Operand {
  uint32_t address;
  int pieces;

  // Values that the compiler knows to be uniform, and takes to be new, or it would keep every descriptor in a register.
  __device__ __forceinline__ Operand(uint32_t address, int pieces)
      : address(ptx::warp_uniform(address)), pieces(ptx::warp_uniform(pieces)) {}

  // The GMMA descriptors of a k-step along a panel's rows, and of one along its columns.
  __device__ __forceinline__ uint64_t k_major(int piece, int step) const {
    return ptx::gmma_desc_k_major(address) + (piece * kPanels + step / 4) * (kPanelBytes / 16) +
           ptx::kGmmaStepKMajor * (step % 4);
  }
  __device__ __forceinline__ uint64_t mn_major(int piece, int step) const {
    return ptx::gmma_desc_mn_major(address, kPanelBytes) + piece * kPanels * (kPanelBytes / 16) +
           ptx::kGmmaStepMnMajor * step;
  }
};

// Calls mma(A's piece, B's piece, k-step) for a product of kSteps k-steps, and commits it.
template <int kSteps, int kCount, class Mma>
__device__ __forceinline__ void issue(float (&acc)[kCount], int a_pieces, int b_pieces, Mma mma) {
  constexpr int kPieceA[] = {2, 1, 0, 1, 0, 0};
  constexpr int kPieceB[] = {0, 1, 2, 0, 1, 0};
  ptx::wgmma_fence_operand(acc);
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const int a = kPieceA[i], b = kPieceB[i];
    if (a + b > 0 && (a >= a_pieces || b >= b_pieces || a + b >= max(a_pieces, b_pieces))) continue;
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) mma(a, b, step);
  }
  ptx::wgmma_commit_group();
}

template <int kPending>
__device__ __forceinline__ void wait_for(float (&acc)[32]) {
  ptx::wgmma_wait_group<kPending>();
  ptx::wgmma_fence_operand(acc);
}

// Tensor cores truncate as they add, so each product is accumulated apart and added on CUDA cores.
__device__ __forceinline__ void add_when_done(float (&out)[32], float (&part)[32]) {
  wait_for<0>(part);
#pragma unroll
  for (int i = 0; i < 32; ++i) out[i] += part[i];
}

template <int kPanels>
struct Consumer {
  Header &header;
  WarpgroupState<kPanels> strip;
  const Work &work = header.work;
  // This thread's first row and column of a product.
  const int row = 16 * strip.warp + strip.lane / 4, col = strip.lane % 4 * 2;

  // Issues state^T * Q^T for 64 of the state's rows.
  __device__ __forceinline__ void issue_from_state(float (&acc)[32], const Operand<kPanels> &queries, int panel) {
    // Keeps the compiler from splitting both panels at once, for which there are no registers.
    ptx::wgmma_fence_operand(strip.state);
    const int pieces = ptx::warp_uniform(work.pieces.state);
    float values[32];
    uint32_t fragments[3][4][4];
#pragma unroll
    for (int i = 0; i < 32; ++i) values[i] = strip.state[32 * panel + i];
    split(values, pieces == 1 ? 1 : 3,
          [&](int piece, int step, uint4 words) { memcpy(fragments[piece][step], &words, 16); });
    issue<4>(acc, pieces, queries.pieces, [&](int a, int b, int step) {
      ptx::wgmma<bf16>(acc, fragments[a][step], queries.k_major(b, 4 * panel + step));
    });
  }

  // Adds the extra row's term, masks them, and puts their pieces in shared memory and their rows' sums in the notes.
  __device__ __forceinline__ void stage_scores(float (&scores)[32], const Operand<1> &to, ChunkNotes &notes) const {
    if (work.extra_row) {
#pragma unroll
      for (int i = 0; i < 32; ++i)
        scores[i] += notes.query_extras[row + i / 2 % 2 * 8] * notes.key_extras[col + i / 4 * 8 + i % 2];
    }
    strip.mask(scores);
    split(scores, to.pieces, [&](int piece, int step, uint4 words) {
      ptx::stmatrix(to.address + piece * kPanelBytes + strip.score_offset(step), {words.x, words.y, words.z, words.w});
    });
    ptx::fence_proxy_async();
    if (!work.has_ones) return;
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[i / 2 % 2] += scores[i];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sums[half] += shfl_xor(sums[half], 1);
      sums[half] += shfl_xor(sums[half], 2);
      if (col == 0) notes.recent[row + 8 * half] = sums[half];
    }
  }

  __device__ __forceinline__ void compute_output(float (&out)[32], int first, const Operand<kPanels> &keys,
                                                 const Operand<1> &values) {
    const Operand<kPanels> queries(header.stage(first) + work.queries_at, work.pieces.query);
    const Operand<1> staged(header.stage(0) + work.scores_at, work.pieces.scores);

    // Issue S = Q * K^T, and out^T = state^T * Q^T. S is staged during the second.
    float scores[32] = {};
    issue<4 * kPanels>(scores, queries.pieces, keys.pieces, [&](int a, int b, int step) {
      ptx::wgmma<bf16>(scores, queries.k_major(a, step), keys.k_major(b, step));
    });
    issue_from_state(out, queries, 0);
    wait_for<1>(scores);
    stage_scores(scores, staged, header.notes(first));
    wait_for<0>(out);
    if constexpr (kPanels > 1) {
      float part[32] = {};
      issue_from_state(part, queries, 1);
      add_when_done(out, part);
    }

    // out^T += V^T * S^T.
    ptx::named_barrier_sync<kConsumerBarrier, kConsumerThreads>();
    float part[32] = {};
    issue<4>(part, values.pieces, staged.pieces, [&](int a, int b, int step) {
      ptx::wgmma<bf16, true, false>(part, values.mn_major(a, step), staged.k_major(b, step));
    });
    add_when_done(out, part);
  }

  __device__ __forceinline__ void take_chunk(int first) {
    const Operand<kPanels> keys(header.stage(first) + work.keys_at, work.pieces.key);
    const Operand<1> values(header.stage(first) + work.values_at, work.pieces.value);
    const bool has_output = ptx::warp_uniform(work.has_output);
    float out[32] = {};
    if (has_output) compute_output(out, first, keys, values);
    float delta[32 * kPanels] = {};
    issue<4>(delta, values.pieces, keys.pieces, [&](int a, int b, int step) {
      ptx::wgmma<bf16, true, true>(delta, values.mn_major(a, step), keys.mn_major(b, step));
    });

    // Stage the output for the producers, transposed back, while the update runs.
    if (has_output) {
#pragma unroll
      for (int i = 0; i < 32; ++i) header.output(first)[col + i / 4 * 8 + i % 2][row + i / 2 % 2 * 8] = out[i];
    }
    ptx::wgmma_wait_group<0>();
    strip.add(delta);
  }

  __device__ __forceinline__ void run() {
    strip.load(work.state_in, 64 * work.strip);
    const int count = ptx::warp_uniform(work.count);
#pragma unroll 1
    for (int first = 0; first < count; first += WGMMA_TOKENS) {
      ptx::barrier_sync();
      take_chunk(first);
      if (work.stage_step == 0) ptx::barrier_sync();
    }
    ptx::barrier_sync();
    strip.store(work.state_out, 64 * work.strip);
  }
};

}  // namespace mxp
