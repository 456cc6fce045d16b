// A pass of the causal product by `wgmma`, in any form and with any mix of types. The formulas are sm90_wgmma.cu's.
//
// Each operand is split into one, two or three bf16 that add up to it, its pieces, as the planner asks. A product takes
// those products of pieces that reach the last place of its finer operand, smallest first. So the normalized form's
// gradients, which are small differences of large sums, get the bits that they need, and no more.
//
// A consumer warpgroup keeps 64 columns of the state. Two producer warpgroups load the next chunk, put it in its form
// and split it, and finish the previous chunk's output. They also keep the sums, which are the state's extra column or
// row, on CUDA cores. All meet at one barrier before each chunk, and at one after the last. If there is room for only
// one stage, they also meet after each chunk.
//
//   | the header | the scores' pieces | stage 0 | stage 1 |        a stage:  | V's pieces | K's | Q's |
//
// Bound by the producers' arithmetic, and with three pieces by the tensor cores.
//
// The planner guarantees widths that are multiples of 8, and tensors aligned to 16 bytes.

#include "causal/sm90_split_consumer.cuh"
#include "causal/sm90_split_producer.cuh"
#include "ptx/warp.cuh"

namespace mxp {

constexpr int kProducerRegisters = 128;
constexpr int kConsumerRegisters = 240;

template <int kPanels>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  Header &header = *reinterpret_cast<Header *>(smem);
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  if (threadIdx.x == 0) header.work = Work::of<kPanels>(segment, sizeof(Header));
  __syncthreads();
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  if (warp < kConsumerThreads / 32) {
    ptx::setmaxnreg_inc<kConsumerRegisters>();
    Consumer<kPanels>{header, {warp}}.run();
  } else {
    ptx::setmaxnreg_dec<kProducerRegisters>();
    Producer<kPanels>{header}.run();
  }
}

MXP_KERNEL(split_64, CausalParams, SPLIT_THREADS, 1) { run<1>(p, this_tile(first)); }
MXP_KERNEL(split_128, CausalParams, SPLIT_THREADS, 1) { run<2>(p, this_tile(first)); }

}  // namespace mxp
