// A pass of the causal product by `wgmma`, in any form and with any mix of types, in chunks of 64 tokens:
//
//     out = Q * state + mask(Q * K^T) * V        state += K^T * V
//
// Each operand is split into one, two or three bf16 that add up to it, its pieces, as the planner asks. A product takes
// those products of pieces that reach the last place of its finer operand, smallest first. So the normalized form's
// gradients, which are small differences of large sums, get the bits that they need, and no more.
//
// A block has 64 of the state's columns, in f32 in shared memory. Its warpgroups take the chunks in turn, and each does
// all of a chunk's work, so that one's loads and conversions overlap the others' MMAs. They only wait for each other
// to split their inputs, which staggers them, and to add to the state (+):
//
//   warpgroup 0   | split 0 | K^T * V | + | Q * K^T | out | split 3 | K^T * V | + | Q * K^T | out | ...
//   warpgroup 1             | split 1 | K^T * V | + | Q * K^T | out | split 4 | ...
//   warpgroup 2                       | split 2 | K^T * V | + | Q * K^T | out | ...
//
// Bound by the bandwidth of shared memory and L1.
//
// The planner guarantees widths that are multiples of 8, and tensors aligned to 16 bytes. The two strips of a pass that
// finds the statistics are a cluster.

#include "causal/sm90_split_mainloop.cuh"

namespace mxp {

template <int kPanels, class Known, int kThreads>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  using Block = SplitBlock<kPanels, Known, kThreads / kGroupThreads>;
  extern __shared__ __align__(1024) uint8_t smem[];
  auto &shared = *reinterpret_cast<typename Block::Shared *>(smem);
  if (threadIdx.x == 0) shared.init_barriers();
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  if (threadIdx.x == 0) shared.work.fill(segment);
  __syncthreads();
  Mainloop<Block>{{shared}}.run();
}

MXP_KERNEL(any_64, CausalParams, SPLIT_THREADS, 1) { run<1, AnyRecipe, SPLIT_THREADS>(p, this_tile(first)); }
MXP_KERNEL(any_128, CausalParams, HEAVY_SPLIT_THREADS, 1) {
  run<2, AnyRecipe, HEAVY_SPLIT_THREADS>(p, this_tile(first));
}

template <class T, int kRows>
constexpr int kFixedThreads = std::is_same_v<T, bf16> && kRows == 64 ? LIGHT_SPLIT_THREADS : SPLIT_THREADS;

// The passes of the normalized form, by what they give.
#define MXP_DEFINE_PASS(T, rows, name, epilogue)                                                         \
  MXP_KERNEL(name##_##rows##_##T, CausalParams, (kFixedThreads<T, rows>), 1) {                           \
    run<rows / 64, FixedRecipe<T, PassEpilogue::epilogue>, kFixedThreads<T, rows>>(p, this_tile(first)); \
  }
#define MXP_DEFINE(T, rows)                            \
  MXP_DEFINE_PASS(T, rows, out, Normalize)             \
  MXP_DEFINE_PASS(T, rows, grad_q, StatisticsAndSlope) \
  MXP_DEFINE_PASS(T, rows, grad_k, TimesSlope)         \
  MXP_DEFINE_PASS(T, rows, grad_v, Store)
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)

}  // namespace mxp
