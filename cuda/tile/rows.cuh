// How the memory-bound kernels walk rows: in vectors of up to 16 bytes, all loaded before any is used, at any
// alignment.
//
// A row has 1 << lane_shift threads, and comes in chunks of VECS_PER_THREAD vectors for each. With four threads:
//
//            |<------------------- chunk 0 ------------------->|<-- chunk 1 ...
//   thread   | 0 1 2 3  |  0 1 2 3  |  0 1 2 3   |  0 1 2 3    | 0 1 2 3
//   vector   |    0     |     1     |     2      |     3       |    0
//            |<- step ->|
#pragma once

#include "params/rows.h"
#include "ptx/registers.cuh"
#include "tile/kernel.cuh"
#include "tile/shuffle.cuh"
#include "tile/vec.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ T *row_of(const Rows &rows, int64_t row) {
  return reinterpret_cast<T *>(rows.base) + row * rows.stride;
}

// A thread's vectors of N values in one chunk of one row.
template <int N>
struct RowSlice {
  int64_t row, col, cols;
  int step;

  // A thread past the last row has no columns.
  __device__ __forceinline__ RowSlice(const Walk &walk, Tile tile) : step(N << walk.lane_shift) {
    const int64_t block = walk.chunks == 1 ? tile.x : walk.rows == 1 ? 0 : tile.x / walk.chunks;
    row = block * (blockDim.x >> walk.lane_shift) + (threadIdx.x >> walk.lane_shift);
    col = (tile.x - block * walk.chunks) * VECS_PER_THREAD * step + (N * threadIdx.x & (step - 1));
    cols = row < walk.rows ? walk.cols : 0;
  }

  __device__ __forceinline__ bool is_first() const { return col == 0 && cols > 0; }

  // The values from vector i's first to the row's end, or at least enough to fill it.
  __device__ __forceinline__ int count(int i) const {
    return static_cast<int>(max(min(cols - col, int64_t{VECS_PER_THREAD} * step), int64_t{0})) - i * step;
  }

  __device__ __forceinline__ RowSlice next_chunk() const {
    RowSlice next = *this;
    next.col += VECS_PER_THREAD * step;
    return next;
  }

  template <class T>
  struct Vecs {
    Vec<T, N> at[VECS_PER_THREAD];

    // Makes the compiler widen the values again for their next use, rather than keep them wide in twice the registers.
    __device__ __forceinline__ void keep_narrow() {
#pragma unroll
      for (int i = 0; i < VECS_PER_THREAD; ++i) {
        if constexpr (sizeof(T) == 2) ptx::opaque_to_ptxas(at[i].bits);
      }
    }
  };

  // Each of these takes the start of a row.
  template <class T>
  __device__ __forceinline__ bool is_aligned(const T *row) const {
    return Vec<T, N>::is_aligned(row + col, count(VECS_PER_THREAD - 1));
  }

  template <class T>
  __device__ __forceinline__ Vec<T, N> load(const T *from, int i) const {
    return Vec<T, N>::load(from + col + i * step, count(i));
  }

  template <class T>
  __device__ __forceinline__ Vecs<T> load(const T *from) const {
    Vecs<T> vecs;
    if (is_aligned(from)) {
#pragma unroll
      for (int i = 0; i < VECS_PER_THREAD; ++i) vecs.at[i] = Vec<T, N>::load_aligned(from + col + i * step);
    } else {
#pragma unroll
      for (int i = 0; i < VECS_PER_THREAD; ++i) vecs.at[i] = load(from, i);
    }
    return vecs;
  }

  template <class T>
  __device__ __forceinline__ void store(T *to, int i, const Vec<T, N> &vec) const {
    vec.store(to + col + i * step, count(i));
  }

  // Stores value(vector, index in it).
  template <class T, class Value>
  __device__ __forceinline__ void store(T *to, Value value) const {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) store(to, i, Vec<T, N>::generate([&](int j) { return value(i, j); }));
  }

  // Calls visit(vector, index in it) for every value, those past the row's end too.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD * N; ++i) visit(i / N, i % N);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_inside(Visit visit) const {
    if (count(VECS_PER_THREAD - 1) >= N) return for_each(visit);
    for_each([&](int i, int j) {
      if (j < count(i)) visit(i, j);
    });
  }
};

// An all-reduce over each row's threads, in a fixed order. The whole block calls this. With kOnlyCall, the kernel has
// no other call for this Value, which saves the barrier that protects an earlier call's readers.
template <bool kOnlyCall = false, class Value, class Combine>
__device__ __forceinline__ Value row_reduce(int lane_shift, Value value, Combine combine) {
  __shared__ Value warp_partials[MAX_ROW_THREADS / 32];
  warp_reduce(value, 1 << lane_shift, combine);
  if (lane_shift <= 5) return value;
  const int warps = 1 << (lane_shift - 5), warp = threadIdx.x / 32;
  if (!kOnlyCall) __syncthreads();
  if (threadIdx.x % 32 == 0) warp_partials[warp] = value;
  __syncthreads();
  value = warp_partials[(warp & -warps) + (threadIdx.x & (warps - 1))];
  warp_reduce(value, warps, combine);
  return value;
}

template <bool kOnlyCall = false, class Real>
__device__ __forceinline__ Real row_reduce_sum(int lane_shift, Real value) {
  return row_reduce<kOnlyCall>(lane_shift, value, [](Real a, Real b) { return a + b; });
}

}  // namespace mxp
