// y = x * dequantize(w)^T by `cp.async` and `mma.sync`, from sm_80 on, with the weight decoded in registers.
//
// Blocks are persistent (scheduler.cuh), and take tiles of 256 rows by 32 to 96 tokens. sm80_policy.cuh has the layout
// of a stage, and who decodes what.
//
//   | the segment | decoding tables, if the format has any | stages |
//
// The narrow tiles are bound by shared-memory bandwidth, and the widest by the tensor cores.
//
// The planner guarantees what gemv.cuh needs.

#include "matmul/partials.cuh"
#include "matmul/sm80_policy.cuh"
#include "tile/sm80_mainloop.cuh"

namespace mxp {

static_assert(sizeof(Segment) <= SEGMENT_BYTES);

template <class T, class Format, int kTokens>
__device__ __forceinline__ void mainloop(const MmaFusedParams &p, const Segment &segment, const Tables &tables,
                                         Stages stages, float (&acc)[kTokens / 8][2][4]) {
  FusedPolicy<T, Format, kTokens> policy(p.matmul, segment, tables, acc);
  const bool idle = ptx::warp_uniform(threadIdx.x / 32 * 32 >= segment.row_count);
  sm80_mainloop<MMA_FUSED_MAX_STAGES>(policy, stages, policy.num_stages(), idle);
}

// Starts the first two k-tiles on their way to L2, a row to a thread. The mainloop prefetches the later ones.
__device__ __forceinline__ void prefetch_codes(const MmaFusedParams &p, const Segment &segment, int thread) {
  if (thread >= segment.row_count || segment.tokens.group == kNoGroup) return;
  const uint8_t *row = row_codes(p.shape.bits, segment.matrix(p.matmul), segment.first_row + thread);
  const auto at = [&](int k_tile) {
    return row + code_bytes(p.shape.bits, min(int64_t{k_tile} * p.schedule.k_tile_values, p.matmul.k));
  };
  ptx::prefetch_l2_sectors(at(segment.first_k_tile), at(min(segment.first_k_tile + 2, segment.end_k_tile)));
}

// Stream-K's fix-up, and then the stores.
template <class T, int kTokens>
__device__ __forceinline__ void epilogue(const MmaFusedParams &p, const Segment &segment, float (&acc)[kTokens]) {
  const Partials partials(p.schedule);
  if (segment.is_partial) {
    partials.store<2>(acc, segment.tokens.count);
    __syncthreads();
    if (threadIdx.x < 32) partials.publish();
    return;
  }
  if (segment.has_peers()) {
    if (threadIdx.x < 32) partials.await(segment.first_peer);
    __syncthreads();
    partials.add < 2, kTokens<MMA_FUSED_WIDEST_TOKENS ? 32 : 12>(acc, segment.tokens.count, segment.first_peer);
  }
  const int q = threadIdx.x % 4;
  const auto read = [&](int block, float (&out)[4][4]) {
    with_constant<kTokens / 16>(block, [&](auto known) {
      for_each_element(out,
                       [&](float &value, int i, int j) { value = acc[16 * known.value + i / 2 * 8 + 2 * j + i % 2]; });
    });
  };
  segment.store<T, 4>(p.matmul, [&](int i) { return q + 4 * i; }, threadIdx.x / 4 * 4, read);
}

template <class T, int kTokens, class Decoders>
__device__ __forceinline__ void matmul(const MmaFusedParams &p, bool pdl) {
  extern __shared__ __align__(128) uint8_t smem[];
  Segment &segment = *reinterpret_cast<Segment *>(smem);
  Tables &tables = *reinterpret_cast<Tables *>(smem + SEGMENT_BYTES);
  const Stages stages{ptx::smem_address(smem) + SEGMENT_BYTES + p.shape.table_bytes, p.shape.stage_bytes,
                      p.shape.stages};
  if (p.matmul.groups.ends) grid_dependency_sync(pdl);
  for (int step = 0;; ++step) {
    const int tables_of = step > 0 ? segment.product_index : -1;
    // The last segment's copies have zero-filled some stages.
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    if (threadIdx.x < 32) TileScheduler(p.matmul, p.schedule).describe(step, segment);
    __syncthreads();
    if (!segment.exists) return grid_dependency_sync(pdl);
    // Or what is derived from it would be kept through the mainloop, which has no registers to spare.
    const int thread = ptx::keep_in_register(threadIdx.x);
    prefetch_codes(p, segment, thread);
    segment.prefetch(p.matmul, p.schedule, thread, FUSED_THREADS);
    if (p.shape.table_bytes > 0 && tables_of != segment.product_index)
      fill_tables<T>(tables, segment.product(p.matmul).weight, pdl, [] { __syncthreads(); });
    grid_dependency_sync(pdl);
    if (!segment.has_work(p.matmul)) continue;

    float acc[kTokens / 8][2][4] = {};
    const auto run = [&](auto format)
                         MXP_INLINE { mainloop<T, decltype(format), kTokens>(p, segment, tables, stages, acc); };
    Decoders::dispatch(p.decoder, run);
    epilogue<T>(p, segment, reinterpret_cast<float (&)[kTokens]>(acc));
  }
}

#define MXP_DEFINE(T, decoders, Decoders, name, tokens)                              \
  MXP_KERNEL(name##_##decoders##_##tokens##_##T, MmaFusedParams, FUSED_THREADS, 1) { \
    matmul<T, tokens, Decoders>(p, first.pdl);                                       \
  }
MXP_FOR_DECODER_SETS(MXP_DEFINE, fused, 32)
MXP_FOR_DECODER_SETS(MXP_DEFINE, fused, 64)
MXP_FOR_LEAN_DECODERS(MXP_DEFINE, lean, 96)

}  // namespace mxp
