// A pass of the causal product by `wgmma`, in any form and with any mix of types, in chunks of 64 tokens:
//
//     out = Q * state + mask(Q * K^T) * V        state^T += V^T * K
//
// Each operand is split into one, two or three bf16 that add up to it, its pieces, as the planner asks. A product takes
// those products of pieces that reach the last place of its finer operand, smallest first. So the normalized form's
// gradients, which are small differences of large sums, get the bits that they need, and no more.
//
// Four warpgroups work on 64 of the state's columns, each at its own pace:
//
//   two producers --- stages ---+---> the state's ---- Q * state ----.
//   load, map and split         |     keeps it in registers          v
//                               '-----------------------------> the output's
//                                                               scores, sums and epilogue
//
//   | the header | stage 0 | stage 1 | ...        a stage:  | V's pieces | K's | Q's |
//
// Bound by the output warpgroup's instructions, and for a recipe that is only known at run time by the instruction
// cache.
//
// The planner guarantees widths that are multiples of 8, and tensors aligned to 16 bytes.

#include "causal/sm90_split_output.cuh"
#include "causal/sm90_split_producer.cuh"
#include "causal/sm90_split_state.cuh"
#include "ptx/warp.cuh"

namespace mxp {

// Calls run(recipe) with what is known of the block's recipe. T is void if nothing is. Only the output's warpgroup can
// tell `Store` from `Normalize`.
template <class T, bool kForOutput, class Run>
__device__ __forceinline__ void with_recipe(const Work &work, Run run) {
  if constexpr (std::is_void_v<T>) {
    run(AnyRecipe{});
  } else {
    const auto epilogue = static_cast<PassEpilogue>(ptx::warp_uniform(static_cast<uint32_t>(work.recipe.epilogue)));
    if (epilogue == PassEpilogue::TimesSlope) return run(FixedRecipe<T, PassEpilogue::TimesSlope>{});
    if (epilogue == PassEpilogue::Statistics) return run(FixedRecipe<T, PassEpilogue::Statistics>{});
    if constexpr (kForOutput) {
      if (epilogue == PassEpilogue::Store) return run(FixedRecipe<T, PassEpilogue::Store>{});
    }
    run(FixedRecipe<T, PassEpilogue::Normalize>{});
  }
}

template <int kPanels, class T>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  Header &header = *reinterpret_cast<Header *>(smem);
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  if (threadIdx.x == 0) header.work.fill(segment, kPanels, SPLIT_SHARED_BYTES - sizeof(Header));
  __syncthreads();
  header.stages().init(2 * kGroupWarps, 2 * kGroupWarps);
  // Every thread arrives here, since racecheck does not follow a lane's accesses through its warp's arrival.
  header.handover().init(32 * kGroupWarps, 32 * kGroupWarps);
  __syncthreads();
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  const Work &work = header.work;
  constexpr int kProducerRegisters = 80, kStateRegisters = std::is_void_v<T> ? 184 : 192;
  constexpr int kOutputRegisters = 512 - 2 * kProducerRegisters - kStateRegisters;
  if (warp < kGroupWarps) {
    ptx::setmaxnreg_inc<kStateRegisters>();
    with_state<kPanels>(work, warp, [&](WarpgroupState<kPanels> &strip) {
      with_recipe<T, false>(work, [&](auto known) { StateWarpgroup<kPanels, decltype(known)>{{header}, strip}.run(); });
    });
  } else if (warp < 2 * kGroupWarps) {
    ptx::setmaxnreg_inc<kOutputRegisters>();
    with_recipe<T, true>(
        work, [&](auto known) { OutputWarpgroup<kPanels, decltype(known)>{{header}, warp - kGroupWarps}.run(); });
  } else {
    ptx::setmaxnreg_dec<kProducerRegisters>();
    with_recipe<T, false>(
        work, [&](auto known) { Producer<kPanels, decltype(known)>{{header}, warp - 2 * kGroupWarps}.run(); });
  }
}

MXP_KERNEL(any_64, CausalParams, SPLIT_THREADS, 1) { run<1, void>(p, this_tile(first)); }
MXP_KERNEL(any_128, CausalParams, SPLIT_THREADS, 1) { run<2, void>(p, this_tile(first)); }

#define MXP_DEFINE(T, rows) \
  MXP_KERNEL(fixed_##rows##_##T, CausalParams, SPLIT_THREADS, 1) { run<rows / 64, T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)

}  // namespace mxp
