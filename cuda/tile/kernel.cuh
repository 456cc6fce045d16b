// How every kernel is declared.
#pragma once

#include "ptx/griddepcontrol.cuh"
#include "tile/numbers.cuh"

// Declares a kernel of `threads` threads, with `__launch_bounds__` for `blocks` resident blocks per Hopper SM. Its body
// sees `p`, and `first`, which `this_tile` takes. It is not `extern "C"`: the build reads `Params` from its symbol.
#define MXP_KERNEL(name, Params, threads, blocks)                           \
  __global__ void __launch_bounds__(threads, mxp::blocks_on_hopper(blocks)) \
      name(const __grid_constant__ Params p, const mxp::Tile first)

// Applies DEFINE(T, ...) to each float type, for kernels named <name>_<T>.
#define MXP_FOR_HALVES(DEFINE, ...) DEFINE(f16, __VA_ARGS__) DEFINE(bf16, __VA_ARGS__)
#define MXP_FOR_FLOATS(DEFINE, ...) DEFINE(f32, __VA_ARGS__) MXP_FOR_HALVES(DEFINE, __VA_ARGS__)

namespace mxp {

// Elsewhere the compiler may take the registers that it needs.
constexpr int blocks_on_hopper([[maybe_unused]] int blocks) {
#if __CUDA_ARCH__ == 900
  return blocks;
#else
  return 1;
#endif
}

// A 64-bit `blockIdx`, and whether the launch uses PDL.
struct Tile {
  int64_t x, y, z;
  bool pdl;
};

// A problem with more tiles than a grid can hold takes several launches, each from its own first tile.
__device__ __forceinline__ Tile this_tile(Tile first) {
  return {first.x + blockIdx.x, first.y + blockIdx.y, first.z + blockIdx.z, first.pdl};
}

// Waits for all earlier work on the stream, and with `pdl` lets the next kernel start its prologue.
//
// Every thread calls this before it exits, and before it reads or writes global memory. Only prefetches may come first,
// and reads that it checks again afterwards.
// Global loads must not be `ld.global.nc` (`__ldg`, `__restrict__`), which the compiler may move above the wait.
__device__ __forceinline__ void grid_dependency_sync(bool pdl) {
  ptx::griddepcontrol_wait();
  if (pdl) ptx::griddepcontrol_launch_dependents();
}

}  // namespace mxp
