// Programmatic dependent launch (PDL). From sm_90 on, every kernel is launched so that it may start while the stream's
// previous kernel still runs, which hides the launch latency and the prologue.
#pragma once

namespace mxp::ptx {

// `griddepcontrol.wait`, then `.launch_dependents`: returns once all earlier work on the stream is complete and
// visible, and lets the next kernel start its prologue.
//
// Every thread calls this before it exits, and before it reads or writes global memory; prefetches may come first.
// Global loads must not be `ld.global.nc` (`__ldg`, `__restrict__`), which the compiler may move above the wait.
__device__ __forceinline__ void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace mxp::ptx
