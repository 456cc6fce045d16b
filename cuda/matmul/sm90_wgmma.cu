// y = x * dequantize(w)^T by TMA and `wgmma`, for 32 to 256 tokens a CTA. The weight is the A operand, and x is B.
//
// A CTA takes 128 rows of the weight, and is warp-specialized. Two producer threads each drive a TMA pipeline: one of
// the packed weight, in k-tiles (k_tile.cuh), and one of x, in stages of 64 values. Two consumer warpgroups of 64
// rows each decode the weight into A fragments while their previous MMAs still run. The CTAs of a cluster split K, and
// reduce in a fixed order through distributed shared memory.
//
//   | decoding tables | the weight's stages | x's stages | mbarriers |
//
// Only the mainloop varies with the decoder, so a kernel has a set of them: see WGMMA_DECODERS_PER_KERNEL.
//
// The narrow tiles are bound by the decoding, and the widest by the tensor cores.
//
// The planner guarantees what gemv.cuh needs, and that each CTA of a cluster gets a k-tile. For a batch-invariant call
// the buffers need not be TMA-compatible; the producer warps then load them themselves.

#include "matmul/decoders.cuh"
#include "matmul/weight_tma.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

constexpr int kNumConsumerWarps = WGMMA_ROWS / 16;
constexpr int kNumConsumerThreads = 32 * kNumConsumerWarps;
// A CTA starts with 168 registers for each of 384 threads. The widest tile's consumers need 128 accumulators, two sets
// of A fragments and the decoder. The producers keep what that leaves: 3 * 168 - 2 * 224.
constexpr int kNumMathRegisters = 224;
constexpr int kNumTMARegisters = 56;
// The values of K in a stage of x.
constexpr int kStageK = 64;

__device__ __forceinline__ void sync_consumers() { ptx::named_barrier_sync<1, kNumConsumerThreads>(); }

struct Cta {
  const WgmmaParams &p;
  const Rows &rows;
  const RowTile tokens;
  const int rank, first_k_tile, end_k_tile;
  const bool pdl;
  Pipeline weights, x;

  __device__ __forceinline__ Matrix matrix() const { return {rows.product.weight, tokens.group}; }
  __device__ __forceinline__ int k_tile_bytes() const { return weights.stage_bytes / WGMMA_ROWS; }
  __device__ __forceinline__ int x_stages_per_k_tile() const { return k_tile_values(p.shape.bits) / kStageK; }

  // Only with experts has the block already waited for earlier kernels.
  __device__ __forceinline__ void wait_for_inputs() const {
    if (!p.matmul.groups.ends) grid_dependency_sync(pdl);
  }

  // Repacked codes are aligned to words, and their rows are whole records.
  static __device__ __forceinline__ void load_records(uint32_t stage, const GlobalTile &source, int record_bytes) {
    const int byte = threadIdx.x % 64 * 4;
#pragma unroll 1
    for (int row = 0; row < source.rows && byte < record_bytes; ++row)
      ptx::cp_async_b32(stage + row * record_bytes + byte, source.base + row * source.pitch + byte);
  }

  // Two warps fill each pipeline.
  __device__ __forceinline__ void load_without_tma() {
    wait_for_inputs();
    const int bits = p.shape.bits;
    const int64_t pitch = p.matmul.x_row_stride * 2;
    const bool for_x = threadIdx.x >= kNumConsumerThreads + 64;
    const GlobalTile source =
        for_x ? GlobalTile{p.matmul.x + tokens.first * pitch, pitch, tokens.count, p.matmul.k * 2}
              : GlobalTile{row_codes(bits, matrix(), rows.first), code_bytes(bits, matrix().p.stored_cols), rows.count,
                           code_bytes(bits, p.matmul.k)};
    Pipeline pipeline{for_x ? x.buffers : weights.buffers, for_x ? x.barriers : weights.barriers,
                      for_x ? x.stages : weights.stages, for_x ? x.stage_bytes : weights.stage_bytes};
    const int per_k_tile = for_x ? x_stages_per_k_tile() : 1;
    const int row_bytes = for_x ? kSwizzleBytes : k_tile_bytes();
    for (int i = first_k_tile * per_k_tile; i < end_k_tile * per_k_tile; ++i, pipeline.advance()) {
      pipeline.producer_acquire();
      if (row_bytes == kSwizzleBytes) {
        load_swizzled(pipeline.buffer(), source.from(0, i * row_bytes), source.rows, threadIdx.x % 64, 64);
      } else {
        load_records(pipeline.buffer(), source.from(0, i * row_bytes), row_bytes);
      }
      cp_async_wait_and_fence();
      ptx::mbarrier_arrive(pipeline.full_barrier());
    }
  }

  __device__ __forceinline__ void load() {
    if (!p.use_tma) return load_without_tma();
    const TensorMap *map = &p.maps.weights[rows.product_index];
    const int expert = tma_matrix_index(matrix());
    if (threadIdx.x == kNumConsumerThreads) {
      for (int k_tile = first_k_tile; k_tile < min(end_k_tile, first_k_tile + weights.stages + 1); ++k_tile) {
        ptx::tma_prefetch_3d(map, k_tile * k_tile_bytes(), rows.first, expert);
      }
    }
    if (threadIdx.x == kNumConsumerThreads + 32) ptx::prefetch_tensormap(&p.x_map);
    wait_for_inputs();
    if (threadIdx.x == kNumConsumerThreads) {
      for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile)
        weights.tma_load<Proxy::Generic>(map, k_tile * k_tile_bytes(), rows.first, expert, weight_cache_hint(p.maps));
    } else if (threadIdx.x == kNumConsumerThreads + 32) {
      for (int i = first_k_tile * x_stages_per_k_tile(); i < end_k_tile * x_stages_per_k_tile(); ++i)
        x.tma_load<Proxy::Async>(&p.x_map, i * kStageK, tokens.first, 0, ptx::kEvictNormal);
    }
  }

  // Each CTA of the cluster reduces and stores every `split`th token of the staged accumulators.
  __device__ __forceinline__ void epilogue(const float *staging, float factor) const {
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int split = p.shape.cluster_splits;
    const EpilogueOp epilogue_op = EpilogueOp::of(p.matmul.epilogue, rows.product.output, tokens.group, factor);
    if (split > 1) {
      ptx::cluster_sync();
    } else {
      sync_consumers();
    }
    const auto read = [&](const int (&token_rows)[4], float (&out)[4][4]) {
      const auto at = [&](int i) { return staging + token_rows[i] * WGMMA_STAGING_PITCH + 4 * lane; };
#pragma unroll
      for (int i = 0; i < 4; ++i)
        unpack_vec<f32>(split == 1 ? *reinterpret_cast<const uint4 *>(at(i)) : uint4{}, out[i]);
#pragma unroll 2
      for (int block = 0; block < (split > 1 ? split : 0); ++block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 part = ptx::ld_shared_cluster(ptx::smem_address(at(i)), block);
          out[i][0] += part.x;
          out[i][1] += part.y;
          out[i][2] += part.z;
          out[i][3] += part.w;
        }
      }
    };
    epilogue_op.store_columns(tokens, warp * split + rank, kNumConsumerWarps * split, rows.first + 4 * lane, read);
    // No CTA may exit while another still reads its shared memory.
    if (split > 1) ptx::cluster_sync_relaxed();
  }
};

template <class T, class Format, int kTokens>
struct Consumer : Cta {
  using Decode = Decoder<T, Format>;
  using Layout = typename Decode::Layout;
  static constexpr int kStagesPerKTile = Decode::kBlockK / kStageK;

  // Consumer release. Where threads write the stage next, every lane arrives itself, which race checkers can follow.
  __device__ __forceinline__ void release_weights() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0 || !p.use_tma) ptx::mbarrier_arrive(weights.empty_barrier());
  }

  // Decodes the A fragments of the four MMAs on stage `stage` of the k-tile's x. `row_address` is that of row g.
  __device__ __forceinline__ void decode(const Decode &decoder, const typename Decode::Scales &scales,
                                         uint32_t row_address, int stage, uint32_t (&a)[4][4]) const {
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    const auto address = [&](int row, int piece) {
      return row_address + row * 8 * Layout::kBytes + (Layout::kSwizzled ? piece ^ g : piece) * 16;
    };
    uint4 pieces[2][Layout::kPieces];
    bool is_loaded[2][Layout::kPieces] = {};
    typename Decode::Scale scale;
#pragma unroll
    for (int k_step = 0; k_step < 4; ++k_step) {
      const int place = stage * kStageK + 16 * k_step;
      const int chunk = place / Decode::kChunk;
      if (place % Decode::kValuesPerScale == 0) scale = scales.scale_at(chunk, place % Decode::kChunk);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const int row = r % 2;
        if constexpr (Format::kBits == 8) {
          const uint32_t codes = ptx::ld_shared_u16(address(row, chunk) + r / 2 * 8 + 2 * q);
          a[k_step][r] = decoder.pair([&](int) { return codes; }, chunk, Decode::pick(0), scale, row);
        } else {
          // The quad's lanes read the same words, and each takes pair q of them.
          const auto word = [&](int piece) {
            uint4 &words = pieces[row][piece];
            if (!is_loaded[row][piece]) words = ptx::ld_shared_v4(address(row, piece));
            is_loaded[row][piece] = true;
            return k_step % 2 == 0 ? (r < 2 ? words.x : words.y) : (r < 2 ? words.z : words.w);
          };
          a[k_step][r] = decoder.pair(word, chunk, Decode::pick(q), scale, row);
        }
      }
    }
  }

  // Apart from `decode`, so that the common case has no branch before it.
  static __device__ __forceinline__ void apply_powers(const typename Decode::Scales &scales, int stage,
                                                      uint32_t (&a)[4][4]) {
    uint32_t powers = 0;
#pragma unroll
    for (int k_step = 0; k_step < 4; ++k_step) {
      const int place = stage * kStageK + 16 * k_step;
      if (place % Decode::kValuesPerScale == 0)
        powers = scales.powers_at(place / Decode::kChunk, place % Decode::kChunk);
#pragma unroll
      for (int r = 0; r < 4; ++r) a[k_step][r] = Decode::times_power(a[k_step][r], powers, r % 2);
    }
  }

  __device__ __forceinline__ void mainloop(Tables &tables, float (&acc)[kTokens / 2]) {
    Decode decoder(matrix(), rows.first, p.matmul.k, tables, !p.use_tma);
    const int row_in_tile = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int mine[] = {min(row_in_tile, rows.count - 1), min(row_in_tile + 8, rows.count - 1)};
    decoder.prefetch_scales(rows, first_k_tile * Decode::kBlockK, end_k_tile * Decode::kBlockK);
    wait_for_inputs();
    typename Decode::Fetched fetched = decoder.fetch(mine, first_k_tile);
    decoder.finish_tables(tables, matrix(), sync_consumers);

    // One set of fragments is decoded while the other's MMAs run.
    uint32_t a[2][4][4], in_flight = 0;
    for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile) {
      const typename Decode::Scales scales = decoder.scales(fetched);
      fetched = decoder.fetch(mine, k_tile + 1);
      weights.consumer_wait();
#pragma unroll
      for (int stage = 0; stage < kStagesPerKTile; ++stage) {
        decode(decoder, scales, weights.buffer() + row_in_tile * Layout::kBytes, stage, a[stage % 2]);
        // Where scales are seldom split, one branch skips both that and the wait.
        constexpr bool kSeldomSplit = Decode::kMaySplit && !Decode::kAlwaysSplits;
        if (!kSeldomSplit || (!x.consumer_try_wait() | scales.are_split())) {
          if (scales.are_split()) apply_powers(scales, stage, a[stage % 2]);
          x.consumer_wait();
        }
        ptx::wgmma_fence();
#pragma unroll
        for (int k_step = 0; k_step < 4; ++k_step)
          ptx::wgmma<T>(acc, a[stage % 2][k_step], ptx::gmma_desc_k_major(x.buffer()) + ptx::kGmmaStepKMajor * k_step);
        ptx::wgmma_commit_group();
        if (stage == kStagesPerKTile - 1) release_weights();
        ptx::wgmma_wait_group<1>();
        if (stage > 0 || k_tile > first_k_tile) warp_arrive(in_flight);
        in_flight = x.empty_barrier();
        x.advance();
      }
      weights.advance();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc);
  }

  // Leaves the accumulators in shared memory as [token][row], over the tables and stages. Returns the factor that they
  // lack.
  __device__ __forceinline__ float run(float *smem) {
    float acc[kTokens / 2] = {};
    mainloop(*reinterpret_cast<Tables *>(smem), acc);
    const float tensor_scale = Decode::tensor_scale(matrix());
    sync_consumers();
    const int lane = threadIdx.x % 32;
    float *mine = smem + lane % 4 * 2 * WGMMA_STAGING_PITCH + threadIdx.x / 32 * 16 + lane / 4;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) mine[(i / 4 * 8 + i % 2) * WGMMA_STAGING_PITCH + i / 2 % 2 * 8] = acc[i];
    return Decode::epilogue_scale(matrix().p, tensor_scale);
  }
};

template <class T, int kTokens, int kSet>
__device__ __forceinline__ float consume(const Cta &cta, float *smem) {
#define MXP_CASE(index, Format)                                                     \
  if constexpr (index / WGMMA_DECODERS_PER_KERNEL == kSet) {                        \
    if (cta.p.decoder == index) return Consumer<T, Format, kTokens>{cta}.run(smem); \
  }
  MXP_FOR_NUMBERED_DECODERS(MXP_CASE)
  __builtin_unreachable();
#undef MXP_CASE
}

template <class T, int kTokens, int kSet>
__device__ __forceinline__ void matmul(const WgmmaParams &p, Tile tile) {
  // The swizzled stages must start on 1024 bytes, as the tables' size keeps them.
  extern __shared__ __align__(1024) float smem[];
  static_assert(sizeof(Tables) % 1024 == 0);
  Tables &tables = *reinterpret_cast<Tables *>(smem);
  const WgmmaShape &shape = p.shape;
  const int weight_stage_bytes = WGMMA_ROWS * k_tile_values(shape.bits) / 8 * shape.bits;
  const uint32_t block = tile.x;
  const uint32_t row_tile = block / shape.cluster_splits;
  const uint32_t rank = block % shape.cluster_splits;
  const Rows rows = Rows::find(p.matmul, row_tile, WGMMA_ROWS);
  if (rows.product.weight.has_table) fill_nibble_table<T>(tables, rows.product.weight);
  if (p.matmul.groups.ends) grid_dependency_sync(tile.pdl);
  const RowTile tokens = find_row_tile<kTokens>(p.matmul.groups, tile.y);
  if (!has_work(p.matmul, rows, tokens)) return;

  // This CTA's share of K, and the pipelines.
  const uint32_t k_tiles = shape.k_tiles;
  const uint32_t base = ptx::smem_address(smem);
  const uint32_t weights = base + TABLE_BYTES;
  const uint32_t barriers = base + shape.barriers_offset;
  Cta cta{p,
          rows,
          tokens,
          static_cast<int>(rank),
          static_cast<int>(k_tiles * rank / shape.cluster_splits),
          static_cast<int>(k_tiles * (rank + 1) / shape.cluster_splits),
          tile.pdl,
          {weights, barriers, shape.weight_stages, weight_stage_bytes},
          {weights + shape.weight_stages * weight_stage_bytes, barriers + WGMMA_BARRIER_BYTES / 2, shape.x_stages,
           kTokens * kStageK * sizeof(T)}};
  cta.weights.init(p.use_tma ? kNumConsumerWarps : kNumConsumerThreads, p.use_tma ? 1 : 64);
  cta.x.init(kNumConsumerWarps, p.use_tma ? 1 : 64);
  __syncthreads();
  if (threadIdx.x >= kNumConsumerThreads) {
    // Producer warpgroup.
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    cta.load();
  } else {
    // Consumer warpgroups.
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    cta.epilogue(smem, consume<T, kTokens, kSet>(cta, smem));
  }
}

#define MXP_DEFINE(T, set, tokens)                                          \
  MXP_KERNEL(wgmma_##set##_##tokens##_##T, WgmmaParams, WGMMA_THREADS, 1) { \
    matmul<T, tokens, set>(p, this_tile(first));                            \
  }
#define MXP_DEFINE_SET(set)            \
  MXP_FOR_HALVES(MXP_DEFINE, set, 32)  \
  MXP_FOR_HALVES(MXP_DEFINE, set, 64)  \
  MXP_FOR_HALVES(MXP_DEFINE, set, 128) \
  MXP_FOR_HALVES(MXP_DEFINE, set, 256)
MXP_DEFINE_SET(0)
MXP_DEFINE_SET(1)
MXP_DEFINE_SET(2)

}  // namespace mxp
