// TMA descriptors that a kernel makes for itself, from a template that the host encoded. Needs sm_90a.
#pragma once

#include <cuda/ptx>

#include "params/tensor_map.h"

namespace mxp::ptx {

// Writes to `map`, in global memory, a copy of `pattern` that describes one other matrix. A whole warp calls this.
// `scratch` is in shared memory, and both are aligned to 128 bytes.
__device__ __forceinline__ void tensormap_replace(TensorMap *map, const TensorMap &pattern, TensorMap *scratch,
                                                  const void *base, int cols, int rows, int64_t pitch) {
  namespace cx = ::cuda::ptx;
  const int lane = threadIdx.x % 32;
  if (lane < 16) scratch->opaque[lane] = pattern.opaque[lane];
  __syncwarp();
  if (lane == 0) {
    cx::tensormap_replace_global_address(cx::space_shared, scratch, base);
    cx::tensormap_replace_global_dim(cx::space_shared, scratch, cx::n32_t<0>{}, cols);
    cx::tensormap_replace_global_dim(cx::space_shared, scratch, cx::n32_t<1>{}, rows);
    // Before CUDA 12.5 the instruction took the pitch in units of 16 bytes, as CUTLASS notes.
    constexpr int kShift = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1205 ? 4 : 0;
    cx::tensormap_replace_global_stride(cx::space_shared, scratch, cx::n32_t<0>{}, pitch >> kShift);
  }
  __syncwarp();
  cx::tensormap_cp_fenceproxy(cx::sem_release, cx::scope_gpu, map, scratch, cx::n32_t<128>{});
  __syncwarp();
}

// The thread that is to use such a map calls this first.
__device__ __forceinline__ void tensormap_fence_acquire(const TensorMap *map) {
  namespace cx = ::cuda::ptx;
  cx::fence_proxy_tensormap_generic(cx::sem_acquire, cx::scope_gpu, map, cx::n32_t<128>{});
}

}  // namespace mxp::ptx
