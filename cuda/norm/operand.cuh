// Where a head is in each of a norm's operands.
#pragma once

#include "params/norm.h"
#include "tile/any_vec.cuh"

namespace mxp {

enum class NormKind { Rms, GatedRms, Layer };

struct Head {
  int64_t row, head;

  // The `index`-th, counting through all rows.
  __device__ __forceinline__ Head(const Norm &norm, int64_t index)
      : row(norm.heads == 1 ? index : index / norm.heads), head(index - row * norm.heads) {}

  __device__ __forceinline__ int64_t offset(const Operand &operand) const {
    return row * operand.stride + head * operand.head_stride;
  }

  template <class T>
  __device__ __forceinline__ T *of(const Operand &operand) const {
    return reinterpret_cast<T *>(operand.base) + offset(operand);
  }
};

// In decoding a weight comes from DRAM, and is needed last. This fetches it while the kernel before still runs.
template <class Real>
__device__ __forceinline__ void prefetch_weight(const Norm &norm, const Operand &weight) {
  if (blockIdx.x > 0 || !weight.base) return;
  const int bytes = min(norm.cols, int64_t{1} << 16) * element_size<Real>(weight.dtype);
#pragma unroll 1
  for (int at = 64 * threadIdx.x; at < bytes; at += 64 * blockDim.x) ptx::prefetch_l2(weight.base + at);
}

}  // namespace mxp
