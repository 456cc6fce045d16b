// Loads and stores of a vector's first `count` values. With kAligned, the planner guarantees that every vector is
// aligned, and whole or empty.
#pragma once

#include "tile/vec.cuh"

namespace mxp {

template <bool kAligned, class T>
__device__ __forceinline__ Vec<T> load_vec(const T *from, int count) {
  if (!kAligned) return Vec<T>::load(from, count);
  return count > 0 ? Vec<T>::load_aligned(from) : Vec<T>{};
}

template <bool kAligned, class T, int N>
__device__ __forceinline__ void store_vec(T *to, int count, const Vec<T, N> &vec) {
  if (!kAligned) return vec.store(to, count);
  if (count > 0) vec.store_aligned(to);
}

}  // namespace mxp
