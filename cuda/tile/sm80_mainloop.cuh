// The `mma.sync` mainloop of GEMM and the quantized matmul: a multistage `cp.async` pipeline with one barrier a stage,
// and fragments that are loaded a step before their MMAs.
//
//   step         0           1          ...   the last
//   barrier                                   the next stage has landed, and nobody reads this one any more
//   load         step 1      step 2           the next stage's step 0
//   MMAs         step 0      step 1           the last step
//   cp.async     part 0      part 1           none
//
// A policy says what the operands are. It keeps the fragments and the accumulators, and has:
//
//   kSteps, kCopySteps       the steps in a stage, and how many of the first ones issue copies
//   copy(to, index, part)    issues a part of stage `index`. Stages come in order, and some past the last
//   begin()                  comes while the first stages load
//   load(from, index, step)  shared memory to a step's fragments, with any decoding. Again one comes past the last
//   mma(step)
//   end_stage(index)
#pragma once

#include "ptx/cp_async.cuh"

namespace mxp {

struct Stages {
  uint32_t base, bytes;
  int count;
};

// All of the block's threads call this. A warp that is `idle` lies outside the output, and only copies.
template <int kMaxStages, class Policy>
__device__ __forceinline__ void sm80_mainloop(Policy &policy, Stages stages, int num_stages, bool idle) {
  const int ahead = stages.count - 1;
  uint32_t read_stage = stages.base, write_stage = stages.base;
  const auto advance = [&](uint32_t &stage) {
    stage = stage == stages.base + ahead * stages.bytes ? stages.base : stage + stages.bytes;
  };
  const auto copy = [&](int index, int part) {
    policy.copy(write_stage, index, part);
    if (part < Policy::kCopySteps - 1) return;
    ptx::cp_async_commit_group();
    advance(write_stage);
  };
  const auto copy_stage = [&](int index) {
#pragma unroll
    for (int part = 0; part < Policy::kCopySteps; ++part) copy(index, part);
  };
  const auto wait_stage = [&] {
    ptx::cp_async_wait_group_dynamic<kMaxStages - 2>(ahead - 1);
    __syncthreads();
  };

  // Prologue: fill all stages but one.
#pragma unroll 1
  for (int index = 0; index < ahead; ++index) copy_stage(index);
  policy.begin();
  wait_stage();

  if (idle) {
#pragma unroll 1
    for (int index = ahead; index < num_stages + ahead; ++index) {
      copy_stage(index);
      wait_stage();
    }
    return;
  }

  policy.load(read_stage, 0, 0);
#pragma unroll 1
  for (int index = 0; index < num_stages; ++index) {
#pragma unroll
    for (int step = 0; step < Policy::kSteps; ++step) {
      const bool is_last = step == Policy::kSteps - 1;
      if (is_last) {
        wait_stage();
        advance(read_stage);
      }
      policy.load(read_stage, index + is_last, is_last ? 0 : step + 1);
      policy.mma(step);
      if (step < Policy::kCopySteps) copy(index + ahead, step);
    }
    policy.end_stage(index);
  }
}

}  // namespace mxp
