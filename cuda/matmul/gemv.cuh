// The tensor-core GEMV, y = x * dequantize(w)^T for up to 8 or 16 tokens a block: the body of sm80_gemv.cu and
// sm90_gemv.cu.
//
// Each warp loads its own steps (gemv_schedule.cuh) through its own pipeline, so the mainloop has no block-wide barrier.
// x stays in registers while a warp takes that k-tile of each of the block's row tiles. The warps, and on Hopper the
// CTAs of a cluster, split K, and reduce in a fixed order at the end.
//
//   | decoding tables | GemvControl | each warp's stages | each warp's partial accumulators |
//
// RMSNorm costs no pass over x: its weight multiplies x's fragments, and its scale the finished sums.
//
// Bound by memory bandwidth for a few tokens; towards 16, by shared memory and every block's reading of x.
//
// The planner guarantees that k is a multiple of what one fetch of scales covers, that every row of x and the weight is
// aligned to 16 bytes, and that a block's rows can be indexed with 32 bits. With a norm, x is bf16 and there is no
// cluster. A gate's two weights have the same table of codes.
#pragma once

#include "matmul/gemv_epilogue.cuh"

namespace mxp {

#define TRACE(i) \
  if (steps.trace && threadIdx.x == 0 && blockIdx.x < 256 && blockIdx.y == 0) { uint64_t t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t) :: "memory"); steps.trace[blockIdx.x * 8 + i] = t; }

// A WarpPipeline loads one warp's steps: `issue_load` starts the next into a free stage, `wait` gives the next step's
// offset, and `release` comes once all lanes have used it. A step lands as k_tile.cuh says, with zeros for what
// lies outside the weight. WeightRows is one of gemv_operands.cuh.
template <class T, class WeightRows, int kTokens, template <class> class PipelineOf, class Params>
__device__ __forceinline__ void gemv(const Params &params, Tile tile) {
  using Layout = typename WeightRows::Layout;
  using WarpPipeline = PipelineOf<Layout>;
  constexpr int kNTiles = kTokens / 8;
  constexpr int kPipelineBytes = GEMV_STAGES * GEMV_TILE_ROWS * Layout::kBytes;
  const MatmulParams &p = params.matmul;
  const GemvShape &shape = params.shape;
  const GemvSteps &steps = params.steps;
  TRACE(0)
  extern __shared__ __align__(1024) uint4 smem[];
  Tables &tables = *reinterpret_cast<Tables *>(smem);
  GemvControl &control = *reinterpret_cast<GemvControl *>(&tables + 1);
  uint4 *partials = smem + (GEMV_PIPELINES_OFFSET + WarpPipeline::kWarps * kPipelineBytes) / sizeof(uint4);
  const WarpSchedule schedule(p, shape, tile.x);
  const Rows &rows = schedule.rows;
  // Only with experts does finding the weight have to wait for earlier kernels.
  if (p.groups.ends) {
    grid_dependency_sync(tile.pdl);
    if (steps.x_rows && threadIdx.x < 32 && 32 * threadIdx.x < p.groups.rows) ptx::prefetch_l1(steps.x_rows + 32 * threadIdx.x);
  }
  const RowTile tokens = find_row_tile<kTokens>(p.groups, tile.y);
  if (tokens.group == kNoGroup) {
    const int shift = steps.up == UpRows::Interleaved;
    store_zeros(p.epilogue, rows.product.output, tokens, rows.first >> shift, rows.count >> shift, blockDim.x);
  }
  if (tokens.group == kNoGroup || tokens.count == 0) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  const uint32_t buffers = ptx::smem_address(smem) + GEMV_PIPELINES_OFFSET + schedule.warp * kPipelineBytes;
  WarpPipeline pipeline(params, schedule, matrix, buffers, ptx::smem_address(control.barriers[schedule.warp]));
  WeightRows weight(schedule, matrix, p.k, tables);
  const int lane = threadIdx.x % 32;
  const bool has_norm = std::is_same_v<T, bf16> && steps.norm_weight;
  // Under PDL the memory would idle until the last kernel ends. L2 is coherent, so prefetching need not wait for that.
  if (WarpPipeline::kPrefetches) {
    pipeline.prefetch(steps.debug[0]);
    weight.prefetch();
    if (has_norm && 64 * threadIdx.x < p.k) ptx::prefetch_l2(steps.norm_weight + 128 * threadIdx.x);
  }
  // The table is filled while the first loads are under way, unless so much x is among them that it would be held up.
  const bool table_first = kNTiles > 1 || steps.debug[1];
  if (table_first) weight.fill_own_table();
  TRACE(1)
  if (!p.groups.ends) grid_dependency_sync(tile.pdl);
  TRACE(2)

  // Prologue. Requests are served roughly in order, so only what the first step needs is asked for now.
  StepCursor at = schedule.start;
  weight.fetch_scales(at);
  pipeline.issue_load();
  XFragments<T, Layout::kValues, WeightRows::kChunk, kNTiles> x(p, steps, tokens);
  x.load(at.k_tile);
  if (has_norm) x.prefetch_norm_weight(steps, at.k_tile);
  if (!table_first) weight.fill_own_table();
  const bool has_slots = kNTiles > 1 || ptx::keep_in_register(int{lane % 4 < 1 << shape.pair_shift});
  uint4 *const slots = partials + ptx::keep_in_register(schedule.first_slot(schedule.warp, 0) +
                                                        (lane / 4 << schedule.n_tile_shift()) + lane % 4);
  // Without a full pass, a warp may never reach some of its slots.
#pragma unroll 1
  for (int i = lane; shape.passes == 0 && i < schedule.first_slot(1, 0); i += 32)
    partials[schedule.first_slot(schedule.warp, 0) + i] = {};
  if (has_norm && lane < 16) control.squares[schedule.warp][lane] = 0;
  const int first_pass_end =
      ptx::warp_uniform(shape.passes == 0 ? INT32_MAX : schedule.start.steps_left - schedule.tiles);
  const uint32_t read_at = ptx::keep_in_register(buffers + WeightRows::offset());
  const auto factor_of = [&](int up_product) {
    return WeightRows::factor({p.products[steps.up == UpRows::Apart ? up_product : rows.product_index].weight, tokens.group});
  };
  const float2 factors = {factor_of(0), factor_of(1)};
  const GemvEpilogue<WarpPipeline::kWarps> epilogue{p, steps, schedule, tokens};
  epilogue.prefetch();
  weight.load_tables(control);
  __syncthreads();
  TRACE(3)
  weight.use_tables();
#pragma unroll
  for (int stage = 1; stage < GEMV_STAGES; ++stage) pipeline.issue_load();

  // Mainloop.
  for (bool is_x_new = true; at.steps_left > 0;) {
    if (has_norm && is_x_new) {
      // One warp meets each k-tile in the first row tile.
      if (at.row == 0 && !schedule.is_up) x.add_squares(control.squares[schedule.warp]);
      x.weigh(steps, at.k_tile);
    }
    // Loads into registers are waited for all together, so the next scales are fetched only after these are used.
    weight.convert_scales();
    const StepCursor now = at;
    schedule.advance(at);
    weight.fetch_scales(at);
    is_x_new = at.k_tile != now.k_tile && at.steps_left > 0;
    // With more tokens, x would not stay in L1.
    if (kNTiles == 1 && is_x_new) x.prefetch(at.k_tile);
    if (has_norm && is_x_new) x.prefetch_norm_weight(steps, at.k_tile);
    const uint32_t step = read_at + pipeline.wait();
    if (now.steps_left == min(steps.debug[2], schedule.start.steps_left) && lane < 4) {
      const auto [base, pitch, bytes] = steps.next[lane];
      const uint8_t *begin = base + blockIdx.x * pitch + schedule.warp * bytes;
      if (blockIdx.x < 128) ptx::prefetch_l2_range(begin, begin + bytes);
    }
    uint4 *slot = slots + (now.row / 2 << shape.pair_shift);
    float acc[kNTiles][4] = {};
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots && now.steps_left <= first_pass_end) unpack_vec<f32>(slot[32 * n_tile], acc[n_tile]);
    }
    weight.mma(step, x, acc);
    if (!WarpPipeline::kReleaseWaitsForLoads && is_x_new) x.load(at.k_tile);
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots) slot[32 * n_tile] = pack_vec<f32>(acc[n_tile]);
    }
    pipeline.release();
    if (WarpPipeline::kReleaseWaitsForLoads && is_x_new) x.load(at.k_tile);
  }
  TRACE(4)

  epilogue.run(control, reinterpret_cast<float4 *>(partials), factors);
  TRACE(5)
}

}  // namespace mxp
