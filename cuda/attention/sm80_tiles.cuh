// What the `mma.sync` kernels do with tiles in shared memory, which are 16-bit panels in the 128-byte swizzle.
#pragma once

#include "attention/elements.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

// Fills a tile from head(row), which may be NULL. A thread copies one 16-byte chunk of every (kThreads / 8)th row, and
// the caller commits any `cp.async`s. Unless kAnyLayout, the heads are aligned vectors of T.
template <class T, int kThreads, int kTileRows, int kPanels, bool kAnyLayout, class Head>
__device__ __forceinline__ void gather_tile(uint32_t tile, const Tensor &tensor, DType dtype, int dim, Head head) {
  constexpr int kRowsPerCopy = kThreads / 8;
  const int copy_row = threadIdx.x / 8, col = threadIdx.x % 8 * 8;
  constexpr int kCopies = kTileRows / kRowsPerCopy;
  const auto to = [&](int copy, int panel) {
    return tile + swizzle_128b(copy_row, col / 8) + (panel * kTileRows + copy * kRowsPerCopy) * kSwizzleBytes;
  };
  const int size = kAnyLayout ? 1 << log2_size(dtype) : 2;
  if (kAnyLayout && !is_vectorizable(tensor, dtype, dim)) {
#pragma unroll 1
    for (int i = 0; i < kCopies * kPanels; ++i)
      ptx::st_shared_v4(
          to(i / kPanels, i % kPanels),
          load_eight<T>(tensor, dtype, head(copy_row + i / kPanels * kRowsPerCopy), col + i % kPanels * 64, dim));
    return;
  }
  const uint8_t *heads[kCopies];
#pragma unroll
  for (int copy = 0; copy < kCopies; ++copy) heads[copy] = head(copy_row + copy * kRowsPerCopy);
#pragma unroll(kAnyLayout ? 1 : kPanels)
  for (int panel = 0; panel < kPanels; ++panel) {
    const int64_t offset = offset_in_head(tensor, (col + 64 * panel) * size);
    const bool inside = col + 64 * panel < dim;
    uint2 codes[kCopies];
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (size == 2) ptx::cp_async_zfill(to(copy, panel), heads[copy] + offset, inside && heads[copy]);
      if (size == 1) ptx::ld_global_no_allocate(codes[copy], heads[copy] + offset, inside && heads[copy]);
    }
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (size == 1) ptx::st_shared_v4(to(copy, panel), widen_fp8x8<T>(dtype, codes[copy]));
    }
  }
}

__device__ __forceinline__ void wait_loads() {
  ptx::cp_async_wait_group<0>();
  __syncthreads();
}

// A lane's `ldmatrix` address, moved 16 * `k_step` values along the head. A panel has four such steps.
__device__ __forceinline__ uint32_t along_head(uint32_t address, int k_step, int panel_bytes) {
  return (address ^ k_step % 4 * 32) + k_step / 4 * panel_bytes;
}

// Two MMAs, for 16 columns of accumulators.
template <class T>
__device__ __forceinline__ void mma_16x16(float *acc, const uint32_t (&a_frag)[4], const uint32_t (&b_frag)[4]) {
  ptx::mma<T>(*reinterpret_cast<float (*)[4]>(acc), a_frag, b_frag[0], b_frag[1]);
  ptx::mma<T>(*reinterpret_cast<float (*)[4]>(acc + 4), a_frag, b_frag[2], b_frag[3]);
}

}  // namespace mxp
