// Programmatic dependent launch. From sm_90 on, every kernel is launched so that it may start while the stream's
// previous kernel still runs, which hides the launch and the set-up.
#pragma once

namespace mxp::ptx {

// Returns once all earlier work on the stream is complete and visible, and lets the next kernel start its own set-up.
// Every thread calls this before it exits, and before it reads or writes global memory; prefetches may come first.
// Global loads must not be `ld.global.nc` (`__ldg`, `__restrict__`), which the compiler may move above the wait.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace mxp::ptx
