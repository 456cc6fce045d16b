// How the optimizer's kernels walk a list of tensors, whose types are only known at run time.
//
// A tile is OPTIMIZER_TILE values of one tensor. A thread has kVecsPerThread vectors of four of them.
#pragma once

#include "params/optimizer.h"
#include "tile/any_vec.cuh"
#include "tile/rows.cuh"

namespace mxp {

constexpr int kVecsPerThread = OPTIMIZER_TILE / OPTIMIZER_THREADS / 4;
using AnyVec4 = AnyVec<f32, 4>;

// Which of a list's tensors a tile is in, by binary search, and which of that tensor's tiles it is.
struct Place {
  int index = 0, tile;

  template <class List>
  __device__ __forceinline__ Place(const List &list, int list_tile) {
    for (int after = list.count - 1; index < after;) {
      const int middle = (index + after) / 2;
      if (list.end_tiles[middle] <= list_tile) {
        index = middle + 1;
      } else {
        after = middle;
      }
    }
    tile = list_tile - (index > 0 ? list.end_tiles[index - 1] : 0);
  }

  // Where this thread's vector i of N values starts.
  template <int N = 4>
  __device__ __forceinline__ int start(int i) const {
    return tile * OPTIMIZER_TILE + N * (i * OPTIMIZER_THREADS + threadIdx.x);
  }
};

// In a list of long tiles, calls visit(place) for each tile of this block's. Each is fetched into L2 during the one
// before, unless tiles are so large that L2 would not keep them, and that their own loads saturate memory.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Tensor &t, Place place, Visit visit) {
  constexpr int kTiles = LONG_TILE / OPTIMIZER_TILE, kMostBytesPerValue = 10;
  const int end = min((place.tile + 1) * LONG_TILE, t.count);
  const auto size_of = [](const uint8_t *base, uint8_t dtype) {
    return !base ? 0 : DType{dtype} == DType::U8 ? 1 : element_size<f32>(DType{dtype});
  };
  const int bytes = size_of(t.grad, t.grad_dtype) + size_of(t.param, t.param_dtype) + size_of(t.m, t.moment_dtype) +
                    size_of(t.v, t.moment_dtype);
  const bool prefetches = threadIdx.x == 0 && bytes <= kMostBytesPerValue;
  const auto prefetch = [&](const uint8_t *base, uint8_t dtype, int first) {
    const int64_t size = size_of(base, dtype);
    ptx::prefetch_l2_range(base + first * size, base + min(first + OPTIMIZER_TILE, end) * size);
  };
#pragma unroll 1
  for (place.tile *= kTiles; place.tile * OPTIMIZER_TILE < end; ++place.tile) {
    if (const int next = (place.tile + 1) * OPTIMIZER_TILE; prefetches && next < end) {
      prefetch(t.grad, t.grad_dtype, next);
      prefetch(t.param, t.param_dtype, next);
      prefetch(t.m, t.moment_dtype, next);
      prefetch(t.v, t.moment_dtype, next);
    }
    visit(place);
  }
}

__device__ __forceinline__ float value_of(const Scalar &scalar) { return scalar.at ? *scalar.at : scalar.value; }

__device__ __forceinline__ double sum_across_block(double sum) {
  return row_reduce_sum(31 - __clz(OPTIMIZER_THREADS), sum);
}

}  // namespace mxp
