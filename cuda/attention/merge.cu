// The split-KV reduction, in a fixed order: O = sum over splits of exp(its row max - the row max) * its O / the row
// sum.
//
// The partial O is f32, [query, split, width]. A block takes MERGE_COLS columns of one query, and each warp
// MERGE_SPLITS_PER_WARP of its splits, all loaded at once.
//
// Bound by latency.
//
// The planner guarantees one row to a tile, and enough warps for the splits.

#include "attention/finalize.cuh"
#include "ptx/global.cuh"

namespace mxp {

constexpr int kMaxWarps = MAX_SPLITS / MERGE_SPLITS_PER_WARP;

__device__ __forceinline__ void merge_splits(const AttentionParams &p, Tile tile) {
  __shared__ __align__(16) float acc_o[kMaxWarps][MERGE_COLS];
  __shared__ WorkTile work;
  const Attention &a = p.attention;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int splits = p.partials.splits;
  const int first_col = tile.y * MERGE_COLS;
  // This reads only the call's inputs. They were complete when the kernel before let this one start, and the
  // fence drops any older copy from L1.
  __threadfence();
  WorkTile::for_block<1>(&work, p, tile.x * splits);
  Finalizer finalizer = {p};
  const Query query = work.query(0);
  const SoftmaxStats *parts =
      reinterpret_cast<const SoftmaxStats *>(p.partials.statistics) + finalizer.partial_index(work, query);
  const float *from =
      finalizer.partial_o(work, query) + warp * MERGE_SPLITS_PER_WARP * p.partials.width + first_col + 4 * lane;
  const int count = first_col + 4 * lane < a.head_dim ? splits - warp * MERGE_SPLITS_PER_WARP : 0;
  uint8_t *const head = work.row_in(a.out, query);
  ptx::griddepcontrol_wait();
  if (work.rows <= 0) return;

  // Load this warp's partials.
  Vec<f32> values[MERGE_SPLITS_PER_WARP];
#pragma unroll
  for (int i = 0; i < MERGE_SPLITS_PER_WARP; ++i)
    ptx::ld_global_no_allocate(values[i].bits, from + i * p.partials.width, i < count);

  // Every warp finds the whole row max and sum, with two splits in each lane.
  static_assert(MAX_SPLITS == 64 && MERGE_COLS == 4 * 32);
  const auto part = [&](int split) { return split < splits ? parts[split] : SoftmaxStats{-kInfinity, 0}; };
  const SoftmaxStats low = part(lane), high = part(lane + 32);
  const float row_max = row_reduce(5, fmaxf(low.row_max, high.row_max), [](float x, float y) { return fmaxf(x, y); });
  const float corrections[] = {low.correction_to(row_max), high.correction_to(row_max)};
  const float row_sum = row_reduce_sum(5, corrections[0] * low.row_sum + corrections[1] * high.row_sum);

  // Reduce within the warp, and then across warps.
  float own[4] = {};
#pragma unroll
  for (int i = 0; i < MERGE_SPLITS_PER_WARP; ++i) {
    const int split = warp * MERGE_SPLITS_PER_WARP + i;
    const float correction = __shfl_sync(kFullMask, split < 32 ? corrections[0] : corrections[1], split);
#pragma unroll
    for (int j = 0; j < 4; ++j) own[j] = fmaf(correction, values[i][j], own[j]);
  }
  *reinterpret_cast<uint4 *>(&acc_o[warp][4 * lane]) = pack_vec<f32>(own);
  const float factor = finalizer.finalize(work, query, {row_max, row_sum}, threadIdx.x == 0 && tile.y == 0) *
                       work.scale_s * work.value_scale;
  __syncthreads();
#pragma unroll 1
  for (int col = threadIdx.x; col < min(MERGE_COLS, a.head_dim - first_col); col += blockDim.x) {
    float sum = 0;
#pragma unroll
    for (int w = 0; w < kMaxWarps; ++w) sum += 32 * w < blockDim.x ? acc_o[w][col] : 0.0f;
    finalizer.store(head, first_col + col, sum * factor, work.scale_o);
  }
  finalizer.reduce_amax();
}

MXP_KERNEL(merge, AttentionParams, 32 * kMaxWarps, 3) { merge_splits(p, this_tile(first)); }

}  // namespace mxp
