// What the kernels that read weights through tensor maps share.
#pragma once

#include "matmul/work.cuh"
#include "ptx/tma.cuh"

namespace mxp {

// Experts that share their codes are one matrix of the map.
__device__ __forceinline__ int mapped_matrix(const Matrix &matrix) {
  return matrix.p.data_pitch == 0 ? 0 : matrix.expert;
}

// A weight that is read once leaves L2 first, and so spares x and whatever has been prefetched.
__device__ __forceinline__ uint64_t weight_policy(const WeightMaps &maps) {
  return maps.read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
}

}  // namespace mxp
