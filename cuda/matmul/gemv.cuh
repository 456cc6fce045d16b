// The tensor-core GEMV, y = x * dequantize(w)^T for up to 1, 8 or 16 tokens a block: the body of sm80_gemv.cu and
// sm90_gemv.cu.
//
// Each warp loads its own steps (gemv_schedule.cuh) through its own pipeline, so the mainloop has no block-wide
// barrier. x stays in registers while a warp takes that k-tile of each of the block's row tiles. The warps, and on
// Hopper the CTAs of a cluster, split K, and reduce in a fixed order at the end.
//
//   | decoding tables | GemvControl | each warp's stages | each warp's partial accumulators |
//
// RMSNorm costs no pass over x: its weight multiplies x's fragments, and its scale the finished sums.
//
// Bound by memory bandwidth, or with 4-bit codes as much by the decoding's instructions and lookups; towards 16 tokens,
// also by every block's reading of x.
//
// The planner guarantees that k is a multiple of what one fetch of scales covers, that every row of x and the weight is
// aligned to 16 bytes, and that the tokens, the rows and a block's values can be indexed with 32 bits. With a norm, x
// is bf16 and there is no cluster. A gate's two weights have the same table of codes.
#pragma once

#include "matmul/gemv_epilogue.cuh"
#include "matmul/gemv_weight.cuh"
#include "matmul/gemv_x.cuh"

namespace mxp {

// Finds the CTA's tokens among the experts'. If they belong to none, it zeroes their outputs and gives no tokens.
template <int kTokens>
__device__ __forceinline__ Tokens find_routed_tokens(const MatmulParams &p, const GemvSteps &steps,
                                                     const WarpSchedule &schedule, uint32_t tile) {
  if (steps.x_rows && schedule.warp == 0 && 32 * threadIdx.x < p.groups.rows)
    ptx::prefetch_l1(steps.x_rows + 32 * threadIdx.x);
  const RowTile found = find_row_tile<kTokens>(p.groups, tile);
  if (found.group != kNoGroup)
    return {static_cast<uint32_t>(found.group), static_cast<uint32_t>(found.first), found.count};
  const int shift = steps.up == UpRows::Interleaved;
  store_zeros(p.epilogue, p.products[schedule.output_index].output, found, schedule.first_row >> shift,
              schedule.row_count >> shift, blockDim.x);
  return {};
}

// A WarpPipeline loads one warp's steps: `issue_load` starts one into the next stage, `wait` gives the oldest's offset,
// and `release` comes once all lanes have used it, with the step to take its place. A step lands as k_tile.cuh says,
// with zeros for what lies outside the weight. WeightRows is one of gemv_weight.cuh.
template <class T, class WeightRows, int kTokens, template <class> class PipelineOf, class Params>
__device__ __forceinline__ void gemv(const Params &params, Tile tile) {
  using Layout = typename WeightRows::Layout;
  using WarpPipeline = PipelineOf<Layout>;
  constexpr int kWarps = WarpPipeline::kWarps, kNTiles = (kTokens + 7) / 8;
  using X = std::conditional_t<kTokens == 1, XDiagonal<T>, XFragments<T, Layout::kValues, WeightRows::kChunk, kNTiles>>;
  constexpr int kPipelineBytes = GEMV_STAGES * GEMV_TILE_ROWS * Layout::kBytes;
  static_assert(GEMV_STAGES == 2);
  const MatmulParams &p = params.matmul;
  const GemvShape &shape = params.shape;
  const GemvSteps &steps = params.steps;
  extern __shared__ __align__(1024) uint4 smem[];
  Tables &tables = *reinterpret_cast<Tables *>(smem);
  GemvControl &control = *reinterpret_cast<GemvControl *>(&tables + 1);
  uint4 *partials = smem + (GEMV_PIPELINES_OFFSET + kWarps * kPipelineBytes) / sizeof(uint4);
  const WarpSchedule schedule(p, shape, tile.x);
  const uint32_t first_token = kTokens * tile.y;
  Tokens tokens = {0, first_token, min(static_cast<int>(p.groups.rows - first_token), kTokens)};
  // Only with experts does finding the weight have to wait for earlier kernels.
  if (p.groups.ends) {
    grid_dependency_sync(tile.pdl);
    tokens = find_routed_tokens<kTokens>(p, steps, schedule, tile.y);
    if (tokens.count == 0) return;
  }

  // Under PDL the memory would idle until the last kernel ends. L2 is coherent, so prefetching need not wait for that.
  const Matrix matrix{p.products[schedule.weight_index].weight, tokens.expert};
  const uint32_t buffers = ptx::smem_address(smem) + GEMV_PIPELINES_OFFSET + schedule.warp * kPipelineBytes;
  WarpPipeline pipeline(params, schedule, matrix, buffers, ptx::smem_address(control.barriers[schedule.warp]));
  WeightRows weight(schedule, matrix, p.k, tables);
  const int lane = threadIdx.x % 32;
  const bool has_norm = std::is_same_v<T, bf16> && steps.norm_weight;
  // The first warps fill the table, so the last prefetch.
  if (WarpPipeline::kPrefetches) {
    weight.prefetch(shape.peers - 1 - schedule.peer);
    if (has_norm && schedule.warp == kWarps - 3 && lane == 0)
      ptx::prefetch_l2_range(steps.norm_weight, steps.norm_weight + sizeof(T) * static_cast<int>(p.k));
  }
  weight.fill_own_table();
  grid_dependency_sync(tile.pdl);

  // Prologue. Requests are served roughly in order, so only what the first step needs is asked for now.
  StepCursor at = schedule.start, next = schedule.after(at);
  weight.fetch_tables();
  weight.fetch_scales(at);
  pipeline.issue_load(at);
  X x(p, steps, tokens, at.k_tile);
  if (has_norm) {
    x.fetch_norm_weight(steps, at.k_tile);
    if (lane < 16) control.squares[schedule.warp][lane] = 0;
  }
  const bool has_slots = kNTiles > 1 || ptx::keep_in_register(int{lane % 4 < 1 << shape.pair_shift});
  uint4 *const own_slots = partials + schedule.warp * schedule.slots();
  const uint32_t slots =
      ptx::keep_in_register(ptx::smem_address(own_slots + (lane / 4 << schedule.n_tile_shift()) + lane % 4));
  // Without a full pass, a warp may never reach some of its slots.
  int first_pass_end = at.steps_left - shape.rows / GEMV_TILE_ROWS;
  if (shape.pass_steps == 0) {
    first_pass_end = INT32_MAX;
#pragma unroll 1
    for (int i = lane; i < schedule.slots(); i += 32) own_slots[i] = {};
  }
  const uint32_t read_at = ptx::keep_in_register(buffers + WeightRows::offset());
  const auto factor_of = [&](int product) { return WeightRows::factor({p.products[product].weight, tokens.expert}); };
  const float2 factors = {factor_of(schedule.output_index), factor_of(steps.up == UpRows::Apart)};
  const GemvEpilogue<kWarps, kNTiles == 1 ? 1 : 4> epilogue{p, steps, schedule, tokens};
  if (schedule.warp == kWarps - 1) epilogue.prefetch();
  weight.store_tables(control);
  __syncthreads();
  weight.use_tables();
  pipeline.issue_load(next);

  // Mainloop.
  for (bool is_x_new = true; at.steps_left > 0; at = next, next = schedule.after(next)) {
    if (has_norm && is_x_new) {
      // One warp meets each k-tile in the first row tile.
      if (at.row == 0 && !schedule.is_up) x.add_squares(control.squares[schedule.warp]);
      x.weigh(steps, at.k_tile);
    }
    if (is_x_new) x.arrange();
    // Loads into registers are waited for all together, so the next scales are fetched only after these are used.
    weight.convert_scales();
    if (!WarpPipeline::kReleaseWaitsForLoads) weight.await_scales();
    weight.fetch_scales(next);
    is_x_new = next.k_tile != at.k_tile && next.steps_left > 0;
    if (is_x_new) {
      x.fetch(next.k_tile);
      if (has_norm) x.fetch_norm_weight(steps, next.k_tile);
    }
    const uint32_t step = read_at + pipeline.wait();
    const uint32_t slot = slots + sizeof(uint4) * schedule.slots_before(at.row);
    constexpr int kNTileBytes = 32 * sizeof(uint4);
    float acc[kNTiles][4] = {};
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots && at.steps_left <= first_pass_end)
        unpack_vec<f32>(ptx::ld_shared_v4(slot + kNTileBytes * n_tile), acc[n_tile]);
    }
    weight.mma(step, x, acc);
    if (!WarpPipeline::kReleaseWaitsForLoads && is_x_new) x.load(next.k_tile);
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots) ptx::st_shared_v4(slot + kNTileBytes * n_tile, pack_vec<f32>(acc[n_tile]));
    }
    pipeline.release(schedule.after(next));
    if (WarpPipeline::kReleaseWaitsForLoads && is_x_new) x.load(next.k_tile);
  }

  epilogue.run(control, reinterpret_cast<float *>(partials), factors);
}

}  // namespace mxp
