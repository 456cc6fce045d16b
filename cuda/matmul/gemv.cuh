// The tensor-core GEMV, y = x * dequantize(w)^T for up to 8 or 16 tokens a block: the body of sm80_gemv.cu and
// sm90_gemv.cu.
//
// The weight is `mma.sync`'s A operand, and x is B. A step is one k-tile (k_tile.cuh) of 16
// rows. Each warp loads its own steps through its own pipeline, so the mainloop has no block-wide barrier. A lane gets
// one word of every 16 bytes. That permutes K, which does no harm since x is read in the same order. x stays in
// registers while a warp takes that k-tile of each of the block's row tiles. The warps, and on Hopper the CTAs of a
// cluster, split K, and reduce in a fixed order at the end.
//
//   | decoding tables | mbarriers | each warp's stages | each warp's partial accumulators |
//
// Bound by memory bandwidth for a few tokens; towards 16, by shared memory and every block's reading of x.
//
// The planner guarantees that k is a multiple of what one fetch of scales covers, that every row of x and the weight is
// aligned to 16 bytes, and that a block's rows can be indexed with 32 bits.
#pragma once

#include "matmul/decoders.cuh"
#include "ptx/cluster.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A warp's place in its steps.
struct StepCursor {
  int k_tile, row, steps_left;
};

// Split-K among the warps of a cluster. In each full pass a warp takes one k-tile of every row tile. The k-tiles left
// over are dealt out evenly by steps, as each warp's tail. The warp of each step, with 4 warps and 10 k-tiles:
//
//                pass 0     pass 1     tail
//   row tile 0   0 1 2 3    0 1 2 3    0 2
//   row tile 1   0 1 2 3    0 1 2 3    1 3
struct WarpSchedule {
  const GemvShape &shape;
  const Rows &rows;
  const int rank, warp = ptx::warp_uniform(threadIdx.x / 32);
  const int tiles = (rows.count + GEMV_TILE_ROWS - 1) / GEMV_TILE_ROWS;
  StepCursor start, tail;

  __device__ __forceinline__ WarpSchedule(const GemvShape &shape, const Rows &rows, int rank)
      : shape(shape), rows(rows), rank(rank) {
    const uint32_t worker = rank * (blockDim.x / 32) + warp;
    const uint32_t spare = shape.tail_k_tiles * tiles;
    const uint32_t first = spare * worker >> shape.worker_shift;
    const uint32_t end = spare * (worker + 1) >> shape.worker_shift;
    // Exact for such small numbers, and quicker than dividing integers.
    const int k_tile = ptx::warp_uniform(__fdividef(first + 0.5f, tiles));
    tail = {(shape.passes << shape.worker_shift) + k_tile, static_cast<int>(first - k_tile * tiles) * GEMV_TILE_ROWS,
            static_cast<int>(end - first)};
    start = shape.passes == 0 ? tail : StepCursor{static_cast<int>(worker), 0, shape.passes * tiles + tail.steps_left};
  }

  __device__ __forceinline__ void advance(StepCursor &at) const {
    at.row += GEMV_TILE_ROWS;
    if (at.row >= rows.count) {
      at.row = 0;
      at.k_tile += at.steps_left > tail.steps_left ? 1 << shape.worker_shift : 1;
    }
    if (--at.steps_left == tail.steps_left) at = tail;
  }

  // A slot of partial accumulators is a D fragment: rows g and g + 8 of a tile by a pair of tokens. One warp's slots
  // for a tile go by n-tile of 8 tokens, then g, then pair.
  __device__ __forceinline__ int first_slot(int warp, int tile) const {
    return (warp * tiles + tile) << (3 + shape.pair_shift);
  }
  __device__ __forceinline__ int n_tile_shift() const { return min(shape.pair_shift, 2); }
};

// A k-tile of x as B fragments: for each n-tile of 8 tokens, token g's values under this lane's word of each chunk.
template <class T, class Decode, int kNTiles>
struct XFragments {
  static constexpr int kChunk = Decode::kChunk;
  uint32_t words[kNTiles][8][kChunk / 8];

  // Where this lane's values start in each n-tile. Tokens past the last repeat it, and are never stored.
  struct Source {
    const T *rows[kNTiles];
    int k;

    __device__ __forceinline__ Source(const MatmulParams &p, RowTile tokens) : k(p.k) {
#pragma unroll
      for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
        const int64_t token = tokens.first + min(8 * n_tile + static_cast<int>(threadIdx.x % 32 / 4), tokens.count - 1);
        rows[n_tile] = ptx::keep_in_register(reinterpret_cast<const T *>(p.x) + token * p.x_row_stride +
                                             threadIdx.x % 4 * (kChunk / 4));
      }
    }

    __device__ __forceinline__ void prefetch(int k_tile) const {
      const int col = k_tile * Decode::kBlockK + threadIdx.x % 4 * (Decode::kBlockK / 4);
      if (col < k) ptx::prefetch_l1(rows[0] + col);
    }
  };

  // Values past k are zeros.
  __device__ __forceinline__ void load(const Source &source, int k_tile) {
    const int col = k_tile * Decode::kBlockK, left = source.k - col;
    const auto each = [&](auto inside) {
#pragma unroll
      for (int i = 0; i < 8 * kNTiles; ++i)
        ptx::ld_global_or_zero(words[i / 8][i % 8], source.rows[i / 8] + col + i % 8 * kChunk, inside(i % 8));
    };
    if (left >= Decode::kBlockK) {
      each([](int) { return true; });
    } else {
      each([&](int chunk) { return chunk * kChunk < left; });
    }
  }
};

template <bool kSplit, class T, class Decode, int kNTiles>
__device__ __forceinline__ void decode_and_mma(const Decode &decoder, uint32_t step,
                                               const typename Decode::Scales &scales,
                                               const XFragments<T, Decode, kNTiles> &x, float (&acc)[kNTiles][4]) {
  using Layout = typename Decode::Layout;
  // words[i] has piece 2i of rows g and g + 8, and then piece 2i + 1 of both.
  uint32_t words[Layout::kPieces / 2][4];
#pragma unroll
  for (int i = 0; i < Layout::kPieces / 2; ++i) ptx::ldmatrix(words[i], Layout::further(step, 32 * i));
  const uint32_t within = threadIdx.x % 4 * (Decode::kChunk / 4);
  typename Decode::Scale scale;
  uint32_t powers = 0;
#pragma unroll
  for (int chunk = 0; chunk < 8; ++chunk) {
    if (chunk * Decode::kChunk % Decode::kValuesPerScale == 0) {
      scale = scales.scale_at(scales.block_of(chunk), chunk, within);
      if (kSplit) powers = scales.powers_at(scales.block_of(chunk), chunk, within);
    }
#pragma unroll
    for (int part = 0; part < Decode::kChunk / 16; ++part) {
      uint32_t a[4];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const auto word = [&](int piece) { return words[piece / 2][piece % 2 * 2 + r % 2]; };
        a[r] = decoder.pair(word, chunk, Decode::pick(2 * part + r / 2), scale, r % 2);
        if (kSplit) a[r] = Decode::times_power(a[r], powers, r % 2);
      }
#pragma unroll
      for (int n_tile = 0; n_tile < kNTiles; ++n_tile)
        ptx::mma<T>(acc[n_tile], a, x.words[n_tile][chunk][2 * part], x.words[n_tile][chunk][2 * part + 1]);
    }
  }
}

// The split-K reduction and the epilogue, with a slot for each thread.
template <int kWarps>
__device__ __forceinline__ void reduce_and_store(const EpilogueOp &epilogue_op, const WarpSchedule &schedule,
                                                 RowTile tokens, float4 *partials) {
  const int slots = schedule.first_slot(1, 0);
  const int slot_shift = 3 + schedule.shape.pair_shift;
  const int n_tile_shift = schedule.n_tile_shift();
  const auto add = [](float4 a, float4 b) { return float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  const auto store_slot = [&](int i, float4 total) {
    const int tile = i >> slot_shift, slot = i - (tile << slot_shift);
    const int token = slot / 32 * 8 + 2 * (slot & ((1 << n_tile_shift) - 1));
    const int row = tile * GEMV_TILE_ROWS + (slot >> n_tile_shift) % 8;
    float acc[] = {total.x, total.y, total.z, total.w};
    epilogue_op.store_fragment(tokens.first + token, tokens.count - token, schedule.rows.first + row,
                               schedule.rows.count - row, acc);
  };
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < slots; i += 32 * kWarps) {
    float4 total = partials[i];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) total = add(total, partials[warp * slots + i]);
    if (schedule.shape.cluster_splits == 1) {
      store_slot(i, total);
    } else {
      partials[i] = total;
    }
  }
  if (schedule.shape.cluster_splits == 1) return;

  // In a 2-CTA cluster, each CTA reduces half of the slots through distributed shared memory.
  ptx::cluster_sync();
#pragma unroll 1
  for (int i = threadIdx.x + schedule.rank * slots / 2; i < (schedule.rank + 1) * slots / 2; i += 32 * kWarps) {
    store_slot(i, add(partials[i], ptx::ld_shared_cluster(ptx::smem_address(partials + i), 1 - schedule.rank)));
  }
  // No CTA may exit while the other still reads its shared memory.
  ptx::cluster_sync_relaxed();
}

// A WarpPipeline loads one warp's steps: `issue_load` starts the next into a free stage, `wait` gives the next step's
// offset, and `release` comes once all lanes have used it. A step lands as k_tile.cuh says, with zeros for what
// lies outside the weight.
template <class T, class Format, int kTokens, template <class> class PipelineOf, class Params>
__device__ __forceinline__ void gemv(const Params &params, Tile tile) {
  using Decode = Decoder<T, Format>;
  using Layout = typename Decode::Layout;
  using WarpPipeline = PipelineOf<Layout>;
  constexpr int kNTiles = kTokens / 8;
  constexpr int kPipelineBytes = GEMV_STAGES * GEMV_TILE_ROWS * Layout::kBytes;
  const MatmulParams &p = params.matmul;
  const GemvShape &shape = params.shape;
  extern __shared__ __align__(1024) uint4 smem[];
  Tables &tables = *reinterpret_cast<Tables *>(smem);
  uint4 *partials = smem + (GEMV_PIPELINES_OFFSET + WarpPipeline::kWarps * kPipelineBytes) / sizeof(uint4);
  const Rows rows = Rows::find(p, tile.x >> (shape.cluster_splits - 1), shape.tiles * GEMV_TILE_ROWS);
  // Only with experts does finding the weight have to wait for earlier kernels.
  if (p.groups.ends) grid_dependency_sync(tile.pdl);
  const RowTile tokens = find_row_tile<kTokens>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  const WarpSchedule schedule(shape, rows, tile.x & (shape.cluster_splits - 1));
  const uint32_t buffers = ptx::smem_address(smem) + GEMV_PIPELINES_OFFSET + schedule.warp * kPipelineBytes;
  WarpPipeline pipeline(params, schedule, matrix, buffers, ptx::smem_address(smem) + TABLE_BYTES);
  Decode decoder(matrix, rows.first, p.k, tables);
  const int lane = threadIdx.x % 32;
  const int g = ptx::keep_in_register(lane / 4);
  const int q = lane % 4;
  // Rows past the last repeat its scales, and are never stored.
  const auto fetch_scales = [&](StepCursor at) {
    return decoder.fetch({min(at.row + g, rows.count - 1), min(at.row + g + 8, rows.count - 1)}, at.k_tile);
  };
  XFragments<T, Decode, kNTiles> x;
  // The table is filled while the first loads are under way, unless so much x is among them that it would be held up.
  constexpr bool kTableFirst = kNTiles > 1;
  constexpr bool kHasTable = Format::kCodes == fused::Codes::Nibbles;
  if (kHasTable && kTableFirst) fill_nibble_table<T>(tables, rows.product.weight);
  // Under PDL the memory would idle until the last kernel ends. L2 is coherent, so prefetching need not wait for that.
  const auto scale = [&](int row, int col) {
    return decoder.source.address(decoder.source.block(Format::kBlocking, row, col));
  };
  pipeline.prefetch(scale(0, 0), scale(rows.count - 1, p.k - 1));
  if (!p.groups.ends) grid_dependency_sync(tile.pdl);

  // Prologue. Requests are served roughly in order, so only what the first step needs is asked for now.
  StepCursor at = schedule.start;
  typename Decode::Fetched fetched = fetch_scales(at);
  pipeline.issue_load();
  const typename decltype(x)::Source x_source(p, tokens);
  x.load(x_source, at.k_tile);
  if (kHasTable && !kTableFirst) fill_nibble_table<T>(tables, rows.product.weight);
  const bool has_slots = kNTiles > 1 || ptx::keep_in_register(int{q < 1 << shape.pair_shift});
  uint4 *const slots =
      partials + ptx::keep_in_register(schedule.first_slot(schedule.warp, 0) + (g << schedule.n_tile_shift()) + q);
  // Without a full pass, a warp may never reach some of its slots.
#pragma unroll 1
  for (int i = lane; shape.passes == 0 && i < schedule.first_slot(1, 0); i += 32)
    partials[schedule.first_slot(schedule.warp, 0) + i] = {};
  const int first_pass_end =
      ptx::warp_uniform(shape.passes == 0 ? INT32_MAX : schedule.start.steps_left - schedule.tiles);
  const uint32_t read_at = ptx::keep_in_register(buffers + Layout::offset(lane % 16, lane / 16 * 16));
  const float tensor_scale = Decode::tensor_scale(matrix);
  decoder.load_nested_offset(matrix);
  fill_stored_tables(tables, matrix.p, Format::kCodes == fused::Codes::ByteIndices, decoder.is_nested());
  __syncthreads();
  decoder.use_tables();
#pragma unroll
  for (int stage = 1; stage < GEMV_STAGES; ++stage) pipeline.issue_load();

  // Mainloop.
  while (at.steps_left > 0) {
    // Loads into registers are waited for all together, so the next scales are fetched only after these are used.
    const typename Decode::Scales scales = decoder.scales(fetched);
    const StepCursor now = at;
    schedule.advance(at);
    fetched = fetch_scales(at);
    // With more tokens, x would not stay in L1.
    if (kNTiles == 1 && at.k_tile != now.k_tile) x_source.prefetch(at.k_tile);
    const uint32_t step = read_at + pipeline.wait();
    uint4 *slot = slots + (now.row / 2 << shape.pair_shift);
    float acc[kNTiles][4] = {};
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots && now.steps_left <= first_pass_end) unpack_vec<f32>(slot[32 * n_tile], acc[n_tile]);
    }
    if (scales.are_split()) {
      decode_and_mma<Decode::kMaySplit>(decoder, step, scales, x, acc);
    } else {
      decode_and_mma<false>(decoder, step, scales, x, acc);
    }
    const bool needs_x = at.k_tile != now.k_tile && at.steps_left > 0;
    if (!WarpPipeline::kReleaseWaitsForLoads && needs_x) x.load(x_source, at.k_tile);
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      if (has_slots) slot[32 * n_tile] = pack_vec<f32>(acc[n_tile]);
    }
    pipeline.release();
    if (WarpPipeline::kReleaseWaitsForLoads && needs_x) x.load(x_source, at.k_tile);
  }

  // Epilogue.
  const float factor = Decode::epilogue_scale(matrix.p, tensor_scale);
  const EpilogueOp epilogue_op = EpilogueOp::of(p.epilogue, rows.product.output, tokens.group, factor);
  reduce_and_store<WarpPipeline::kWarps>(epilogue_op, schedule, tokens, reinterpret_cast<float4 *>(partials));
}

}  // namespace mxp
