// Programmatic dependent launch (PDL). From sm_90 on, a kernel may start while the stream's previous kernel still runs,
// which hides the launch latency and the prologue.
#pragma once

namespace mxp::ptx {

// Returns once all earlier work on the stream is complete and visible.
__device__ __forceinline__ void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the stream's next kernel start, if it was launched with PDL.
__device__ __forceinline__ void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace mxp::ptx
