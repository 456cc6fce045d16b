// The split-KV reduction, in a fixed order: O = sum over splits of exp(its row max - the row max) * its O / the row
// sum.
//
// Blocks take the tiles of the queries that were split, and tile.y picks 128 of their columns. A warp takes one query
// at a time, and loads kBatch splits at once.
//
// Bound by latency.

#include "attention/finalize.cuh"
#include "attention/scheduler.cuh"
#include "ptx/global.cuh"

namespace mxp {

constexpr int kBatch = 16;

__device__ __forceinline__ void merge_query(Finalizer &finalizer, const WorkTile &work, Query query, int col) {
  const Partials &partials = finalizer.p.partials;
  const int lane = threadIdx.x % 32;
  const int splits = work.splits;
  const float *from = finalizer.partial_o(work, query) + col;
  uint4 values[kBatch];
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i, from += partials.width)
      ptx::ld_global_no_allocate(values[i], from, first + i < splits && col < partials.width);
  };
  load(0);

  // The whole row max and sum, with two splits in each lane.
  static_assert(MAX_SPLITS == 64);
  const SoftmaxStats *parts = finalizer.partial_stats(work, query);
  const auto part = [&](int split) { return split < splits ? parts[split] : SoftmaxStats{-kInfinity, 0}; };
  const SoftmaxStats low = part(lane), high = part(lane + 32);
  const float row_max = row_reduce(5, fmaxf(low.row_max, high.row_max), [](float x, float y) { return fmaxf(x, y); });
  const float corrections[] = {low.correction_to(row_max), high.correction_to(row_max)};
  const float row_sum = row_reduce_sum(5, corrections[0] * low.row_sum + corrections[1] * high.row_sum);

  float4 sum = {};
#pragma unroll 1
  for (int first = 0; first < splits; first += kBatch) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float correction = __shfl_sync(kFullMask, first < 32 ? corrections[0] : corrections[1], first + i);
      sum = scaled_sum(correction, bit_cast<float4>(values[i]), sum);
    }
    if (first + kBatch < splits) load(first + kBatch);
  }
  const float inverse = finalizer.finalize(work, query, {row_max, row_sum}, col == 0);
  finalizer.store(work, query, col, scaled_sum(inverse * work.scale_s * work.value_scale, sum));
}

// Returns false past the last tile.
__device__ __forceinline__ bool find_tile(WorkTile &work, const AttentionParams &p, int64_t index) {
  bool exists = index < p.blocks;
  __syncthreads();
  if (threadIdx.x < 32 && (exists || p.schedule.entries)) {
    if (p.schedule.entries) {
      exists = assign_scheduled<true>(work, p, index);
    } else {
      const int64_t head_group = divmod(index, p.tiling.tiles);
      assign_fixed(work, p, head_group, index, 0);
    }
    work.complete<1, false>(p);
  }
  return __syncthreads_or(exists && threadIdx.x == 0);
}

MXP_KERNEL(merge, AttentionParams, MERGE_THREADS, MERGE_CTAS_PER_SM) {
  __shared__ WorkTile work;
  const Tile tile = this_tile(first);
  Finalizer finalizer = {p};
#pragma unroll 1
  for (int64_t index = tile.x;; index += p.blocks) {
    // This reads only the call's inputs and the schedule. They were complete when the kernel before let this one start,
    // and the fence drops any older copy from L1.
    __threadfence();
    const bool exists = find_tile(work, p, index);
    grid_dependency_sync(tile.pdl);
    if (!exists) break;
#pragma unroll 1
    for (int row = threadIdx.x / 32; row < work.rows; row += MERGE_THREADS / 32)
      merge_query(finalizer, work, work.query(row), tile.y * MERGE_COLS + threadIdx.x % 32 * 4);
  }
  finalizer.reduce_amax();
}

}  // namespace mxp
