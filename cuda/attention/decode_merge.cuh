// Merges the partial results of a decoding CTA's warps, and then those of its cluster's CTAs, in a fixed order.
//
// CTA r % ctas of a cluster finishes row r. The others store their part in its shared memory, which completes on its
// mbarrier, so no CTA waits at a cluster barrier or for its memory to be read.
#pragma once

#include "attention/finalize.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/shared.cuh"
#include "ptx/st_async.cuh"

namespace mxp {

// A query's O, not yet normalized. The statistics also pad it against bank conflicts.
template <int kHeadDim>
struct PartialRow {
  float4 o[kHeadDim / 4];
  alignas(16) SoftmaxStats stats;
};

template <int kHeadDim>
struct DecodeMerge {
  using Row = PartialRow<kHeadDim>;
  // A lane has four columns in each 128.
  static constexpr int kVectors = (kHeadDim + 127) / 128;
  // The most rows that are merged at once: a CTA's warps, or a cluster's CTAs.
  static constexpr int kPartsShift = 3, kParts = 1 << kPartsShift;
  static_assert(DECODE_MAX_WARPS <= kParts && DECODE_MAX_CLUSTER <= kParts && DECODE_MAX_CLUSTER <= DECODE_ROWS);

  struct Shared {
    // Row r of CTA c is at r / ctas * ctas + c.
    Row of_ctas[2 * DECODE_ROWS];
    uint64_t arrivals;
    // For each of the CTA's warps.
    Row of_warps[][DECODE_ROWS];
  };

  struct Merged {
    SoftmaxStats stats;
    float4 o[kVectors];
  };

  const AttentionParams &p;
  Shared &shared;
  const int ctas = p.partials.outputs ? 1 : p.partials.splits;
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  // Every thread calls this at the kernel's start.
  __device__ __forceinline__ void prepare() const {
#if __CUDA_ARCH__ >= 900
    if (ctas == 1) return;
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(ptx::smem_address(&shared.arrivals), 1);
      ptx::fence_cluster_mbarrier_init();
    }
    ptx::cluster_arrive_relaxed();
#endif
  }

  // And this once its warp's rows are in `of_warps`.
  __device__ __forceinline__ void run(const WorkTile &work) const {
    __syncthreads();
    const int rank = ctas > 1 ? work.split : 0;
    if (ctas > 1) exchange(work.rows, rank);
    Finalizer finalizer = {p};
#pragma unroll 1
    for (int row = warp * ctas + rank; row < work.rows; row += warps * ctas) {
      const Row *first = ctas > 1 ? &shared.of_ctas[row - rank] : &shared.of_warps[0][row];
      const Merged all = merge(first, ctas > 1 ? 1 : DECODE_ROWS, ctas > 1 ? ctas : warps);
      const Query query = work.query(row);
      const float factor = finalizer.finalize_or_defer(work, query, all.stats, lane == 0);
#pragma unroll
      for (int i = 0; i < kVectors; ++i)
        finalizer.store_or_defer(work, query, 4 * (32 * i + lane), scaled_sum(factor, all.o[i]));
    }
    finalizer.reduce_amax();
  }

 private:
  // A whole warp merges `count` rows that lie `stride` apart. Each kParts lanes have all their statistics.
  __device__ __forceinline__ Merged merge(const Row *rows, int stride, int count) const {
    const int own = lane % kParts;
    const SoftmaxStats part = own < count ? rows[own * stride].stats : SoftmaxStats{-kInfinity};
    const float row_max = row_reduce(kPartsShift, part.row_max, [](float x, float y) { return fmaxf(x, y); });
    const float correction = part.correction_to(row_max);
    Merged all = {{row_max, row_reduce_sum(kPartsShift, correction * part.row_sum)}};
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const float factor = __shfl_sync(kFullMask, correction, i);
#pragma unroll
      for (int j = 0; j < kVectors; ++j) {
        if (i < count) all.o[j] = scaled_sum(factor, rows[i * stride].o[(32 * j + lane) % (kHeadDim / 4)], all.o[j]);
      }
    }
    return all;
  }

  // Sends the CTA's rows to those that finish them, and waits for its own.
  __device__ __forceinline__ void exchange([[maybe_unused]] int rows, [[maybe_unused]] int rank) const {
#if __CUDA_ARCH__ >= 900
    const uint32_t arrivals = ptx::smem_address(&shared.arrivals);
    ptx::cluster_wait();
    if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(arrivals, ceil_div(rows - rank, ctas) * ctas * sizeof(Row));
#pragma unroll 1
    for (int row = warp; row < rows; row += warps) {
      const Merged part = merge(&shared.of_warps[0][row], DECODE_ROWS, warps);
      const int owner = row % ctas;
      Row &to = shared.of_ctas[row - owner + rank];
      const auto send = [&](const void *at, float4 values) {
        ptx::st_async(ptx::smem_address(at), bit_cast<uint4>(values), arrivals, owner);
      };
      if (lane == 0) send(&to.stats, {part.stats.row_max, part.stats.row_sum});
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        if (lane < kHeadDim / 4) send(&to.o[32 * i + lane], part.o[i]);
      }
    }
    ptx::mbarrier_wait(arrivals, 0);
#endif
  }
};

}  // namespace mxp
