// Merges the splits of attention's keys, in a fixed order, and writes the result.
//
// A block takes MERGED_COLS columns of one query, and each warp MERGED_SPLITS of its splits, all loaded at once.
// Latency bounds the speed.
//
// The planner guarantees a cut with one row to a tile, and enough warps for the splits.

#include "attention/closing.cuh"
#include "ptx/global.cuh"

namespace mxp {

constexpr int kMostWarps = MAX_SPLITS / MERGED_SPLITS;

__device__ __forceinline__ void merge_splits(const AttentionParams &p, Tile tile) {
  __shared__ __align__(16) float sums[kMostWarps][MERGED_COLS];
  __shared__ Work work;
  const Attention &a = p.attention;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, splits = p.partials.splits,
            first_col = tile.y * MERGED_COLS;
  // This reads only the call's inputs. They were complete when the kernel before let this one start, and the
  // fence drops any older copy from L1.
  __threadfence();
  Work::share<1>(&work, p, tile.x * splits);
  Closer closer = {p};
  const Query query = work.query(0);
  const Denominator *parts = reinterpret_cast<const Denominator *>(p.partials.statistics) + closer.part_of(work, query);
  const float *from = closer.partial_sums(work, query) + warp * MERGED_SPLITS * p.partials.width + first_col + 4 * lane;
  const int count = first_col + 4 * lane < a.head_dim ? splits - warp * MERGED_SPLITS : 0;
  uint8_t *const head = work.row_in(a.out, query);
  ptx::griddepcontrol_wait();
  if (work.rows <= 0) return;
  Vec<f32> values[MERGED_SPLITS];
#pragma unroll
  for (int i = 0; i < MERGED_SPLITS; ++i)
    ptx::ld_global_no_allocate(values[i].bits, from + i * p.partials.width, i < count);

  // Every warp finds the whole denominator, with two splits in each lane.
  static_assert(MAX_SPLITS == 64 && MERGED_COLS == 4 * 32);
  const auto part = [&](int split) { return split < splits ? parts[split] : Denominator{-kInfinity, 0}; };
  const Denominator low = part(lane), high = part(lane + 32);
  const float largest = row_reduce(5, fmaxf(low.largest, high.largest), [](float x, float y) { return fmaxf(x, y); });
  const float weights[] = {low.weight(largest), high.weight(largest)};
  const float total = row_sum(5, weights[0] * low.total + weights[1] * high.total);
  float own[4] = {};
#pragma unroll
  for (int i = 0; i < MERGED_SPLITS; ++i) {
    const int split = warp * MERGED_SPLITS + i;
    const float weight = __shfl_sync(kFullMask, split < 32 ? weights[0] : weights[1], split);
#pragma unroll
    for (int j = 0; j < 4; ++j) own[j] = fmaf(weight, values[i][j], own[j]);
  }
  *reinterpret_cast<uint4 *>(&sums[warp][4 * lane]) = pack_vec<f32>(own);
  const float factor =
      closer.close(work, query, {largest, total}, threadIdx.x == 0 && tile.y == 0) * work.scale_s * work.value_scale;
  __syncthreads();
#pragma unroll 1
  for (int col = threadIdx.x; col < min(MERGED_COLS, a.head_dim - first_col); col += blockDim.x) {
    float sum = 0;
#pragma unroll
    for (int w = 0; w < kMostWarps; ++w) sum += 32 * w < blockDim.x ? sums[w][col] : 0.0f;
    closer.write(head, first_col + col, sum * factor, work.scale_o);
  }
  closer.report();
}

MXP_KERNEL(merge, AttentionParams, 32 * kMostWarps, 3) { merge_splits(p, this_tile(first)); }

}  // namespace mxp
