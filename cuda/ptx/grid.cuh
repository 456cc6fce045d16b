// Programmatic dependent launch. From sm_90 on, every kernel is launched so that it may start while the stream's
// previous kernel still runs, which hides the launch and the set-up.
#pragma once

namespace mxp::ptx {

// Returns once all earlier work on the stream is complete and visible. Every thread calls this before it exits, and
// before it reads or writes global memory; prefetches may come first. Global loads must not be `ld.global.nc` (`__ldg`,
// `__restrict__`), which the compiler may move above the wait.
__device__ __forceinline__ void await_earlier_kernels_only() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start its set-up once every block has called this or exited.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_earlier_kernels() {
  await_earlier_kernels_only();
  admit_next_kernel();
}

}  // namespace mxp::ptx
