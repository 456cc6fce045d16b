// Values as one, two or three bf16 that add up to them, and their products by `wgmma`.
#pragma once

#include "causal/sm90_state.cuh"

namespace mxp {

// Calls keep(piece, i, words) for each piece of each run i of eight values.
template <int kRuns, class Keep>
__device__ __forceinline__ void split(const float *values, int pieces, Keep keep) {
  const auto in_pieces = [&](int count) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      float rest[8], taken[8];
      memcpy(rest, values + 8 * i, sizeof rest);
#pragma unroll
      for (int piece = 0; piece < count; ++piece) {
        const uint4 words = pack_vec<bf16>(rest);
        keep(piece, i, {words.x, words.y, words.z, words.w});
        unpack_vec<bf16>(words, taken);
#pragma unroll
        for (int j = 0; j < 8; ++j) rest[j] -= taken[j];
      }
    }
  };
  pieces == 1 ? in_pieces(1) : pieces == 2 ? in_pieces(2) : in_pieces(3);
}

using Fragment = uint32_t[4];

// The pieces of 64 columns of accumulators, as the A fragments of four k-steps.
struct RegisterOperand {
  // Were the unused ones left unset, ptxas would keep their registers throughout the mainloop.
  Fragment fragments[3][4] = {};
  int pieces;

  __device__ __forceinline__ RegisterOperand(const float *acc, int count) : pieces(count) {
    split<4>(acc, pieces,
             [&](int piece, int step, const Fragment &words) { memcpy(fragments[piece][step], words, sizeof words); });
  }
};

// The pieces of an operand in shared memory. Both strides are in bytes.
template <int kPieceStride, int kPanelStride = 0>
struct Operand {
  uint32_t address;
  int pieces;

  // The compiler knows this address to be uniform and takes it to be new, or it would keep every descriptor in a
  // register.
  __device__ __forceinline__ Operand(uint32_t address, int pieces)
      : address(ptx::warp_uniform(address)), pieces(pieces) {}

  // The GMMA descriptors of a k-step along the rows, and of one down a panel's columns.
  __device__ __forceinline__ uint64_t k_major(int piece, int step) const {
    return ptx::gmma_desc_k_major(address) + (piece * kPieceStride + step / 4 * kPanelStride) / 16 +
           ptx::kGmmaStepKMajor * (step % 4);
  }
  __device__ __forceinline__ uint64_t mn_major(int piece, int step, int panel) const {
    return ptx::gmma_desc_mn_major(address, kPanelBytes) + (piece * kPieceStride + panel * kPanelStride) / 16 +
           ptx::kGmmaStepMnMajor * step;
  }
};

// Calls mma(A's piece, B's piece, k-step, whether to accumulate) for a product of kSteps k-steps, and commits them. Two
// pieces by two leave out the product of the smaller ones, unless `in_full`. The last MMA is unconditional, or ptxas
// would serialize the group.
template <int kSteps, class Mma>
__device__ __forceinline__ void issue(int a_pieces, int b_pieces, Mma mma, bool in_full = false) {
  constexpr int kPieceA[] = {2, 1, 0, 1, 0, 0};
  constexpr int kPieceB[] = {0, 1, 2, 0, 1, 0};
  const int places = in_full ? 3 : max(a_pieces, b_pieces);
  bool has_begun = false;
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const int a = kPieceA[i], b = kPieceB[i];
    if (a + b > 0 && (a >= a_pieces || b >= b_pieces || a + b >= places)) continue;
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) mma(a, b, step, has_begun || step > 0);
    has_begun = true;
  }
  ptx::wgmma_commit_group();
}

template <int kPending, class... Accumulators>
__device__ __forceinline__ void wait_for(Accumulators &...acc) {
  ptx::wgmma_wait_group<kPending>();
  (ptx::wgmma_fence_operand(acc), ...);
}

}  // namespace mxp
