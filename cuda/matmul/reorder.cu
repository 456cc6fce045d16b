// out[token, place] = x[token, columns[place]], for a repacked weight whose columns are sorted by group.
//
// tile.y is the token, and its blocks stride over the places, four to a thread. With many tokens a block first copies
// its row of x into shared memory, where a gather is several times faster than in L1. Without experts it then takes two
// tokens, which share each word there, and so the index and the gather. Bound by latency.

#include "params/matmul.h"
#include "ptx/global.cuh"
#include "tile/gather.cuh"
#include "tile/groups.cuh"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

// The planner guarantees that x's rows and the columns are aligned to 16 bytes, and that k is a multiple of 32.
__device__ __forceinline__ void gather_staged(const ReorderParams &p, int64_t token, bool has_two,
                                              const uint32_t *columns, uint32_t first_place, uint32_t step) {
  extern __shared__ __align__(16) uint32_t words[];
  const uint32_t k = p.k;
  const uint16_t *first = p.x + token * p.x_row_stride, *second = first + (has_two ? p.x_row_stride : 0);
  const auto stage = [&](uint32_t col, uint4 both) {
    reinterpret_cast<uint4 &>(words[gathered_word(col)]) = {
        __byte_perm(both.x, both.z, 0x5410), __byte_perm(both.x, both.z, 0x7632), __byte_perm(both.y, both.w, 0x5410),
        __byte_perm(both.y, both.w, 0x7632)};
  };
  const auto load_both = [&](uint32_t col) {
    const uint2 a = Vec<uint16_t, 4>::load_aligned(first + col).bits,
                b = Vec<uint16_t, 4>::load_aligned(second + col).bits;
    return uint4{a.x, a.y, b.x, b.y};
  };
  for_each_loaded<4>(4 * threadIdx.x, k, 4 * REORDER_THREADS, load_both, stage);
  __syncthreads();
  uint16_t *out = p.out + token * p.k;
  gather_columns(words, columns, first_place, k, step, out, has_two ? out + k : nullptr);
}

MXP_KERNEL(reorder, ReorderParams, REORDER_THREADS, 3) {
  const Tile tile = this_tile(first);
  const uint32_t k = p.k;
  const uint32_t first_place = 4 * (tile.x * REORDER_THREADS + threadIdx.x);
  const uint32_t step = 4 * REORDER_THREADS * p.blocks_per_token;
  const bool takes_two = p.stages_x && !p.groups.ends;
  const int64_t token = tile.y << takes_two;
  const bool has_two = takes_two && token + 1 < p.groups.rows;
  const uint16_t *x = p.x + token * p.x_row_stride;
  // The matmul only prefetches until this kernel has ended, so it may start as soon as the last one's CTAs exit.
  if (first.pdl) ptx::griddepcontrol_launch_dependents();
  if (tile.x == 0 && threadIdx.x <= has_two)
    ptx::prefetch_l2_range(x + threadIdx.x * p.x_row_stride, x + threadIdx.x * p.x_row_stride + k);
  if (tile.x == 0 && tile.y == 0 && threadIdx.x == 32 && !p.groups.ends)
    ptx::prefetch_l2_range(p.columns, p.columns + k * sizeof(uint32_t));
  grid_dependency_sync(first.pdl);
  // A token of no expert is never multiplied, but shares a tile with those that are.
  const int64_t expert = max(find_row_tile<1>(p.groups, token).group, int64_t{0});
  const uint32_t *columns = reinterpret_cast<const uint32_t *>(p.columns + expert * p.columns_pitch);
  if (p.stages_x) {
#pragma unroll 1
    for (uint32_t place = first_place; place < k; place += step) ptx::prefetch_l1(columns + place);
    return gather_staged(p, token, has_two, columns, first_place, step);
  }

  for (uint32_t place = first_place; place < k; place += step) {
    const auto value = [&](int i) { return uint32_t{x[min(columns[place + i], k - 1)]}; };
    reinterpret_cast<uint2 &>(p.out[token * p.k + place]) = {value(0) | value(1) << 16, value(2) | value(3) << 16};
  }
}

}  // namespace mxp
