// What the kernels that load weights by TMA share.
#pragma once

#include "matmul/work.cuh"
#include "ptx/tma.cuh"

namespace mxp {

// Experts that share their codes are one matrix of the TMA descriptor.
__device__ __forceinline__ int tma_matrix_index(const Matrix &matrix) {
  return matrix.p.data_pitch == 0 ? 0 : matrix.expert;
}

// A weight that is read once leaves L2 first, and so spares x and whatever has been prefetched.
__device__ __forceinline__ uint64_t weight_cache_hint(const WeightMaps &maps) {
  return maps.read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
}

}  // namespace mxp
