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

  // Where this thread's vector i starts.
  __device__ __forceinline__ int start(int i) const {
    return tile * OPTIMIZER_TILE + 4 * (i * OPTIMIZER_THREADS + threadIdx.x);
  }
};

__device__ __forceinline__ float value_of(const Scalar &scalar) { return scalar.at ? *scalar.at : scalar.value; }

__device__ __forceinline__ double sum_across_block(double sum) {
  return row_reduce_sum(31 - __clz(OPTIMIZER_THREADS), sum);
}

}  // namespace mxp
