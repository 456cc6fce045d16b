// y = x * dequantize(w)^T by `cp.async` and `mma.sync`, from sm_80 on, with the weight decoded in registers.
//
// CTAs are persistent (scheduler.cuh). A tile is 256 rows by 96 tokens, or 128 rows by 32 or 64, whose K is split
// between two teams of four warps. sm80_policy.cuh has the layout of a stage, and who decodes what.
//
//   | the segment | decoding tables, if the format has any | stages of x |
//
// The narrow tiles are bound by the decoding, and the widest by the tensor cores.
//
// The planner guarantees what gemv.cuh needs.

#include "matmul/partials.cuh"
#include "matmul/sm80_policy.cuh"
#include "tile/sm80_mainloop.cuh"

namespace mxp {

static_assert(sizeof(Segment) <= SEGMENT_BYTES);

// The teams trade accumulators over the stages. Each ends with the sums of every other n-tile.
template <int kTokens>
__device__ __forceinline__ void add_teams(uint32_t stages, const float (&acc)[kTokens], float (&sums)[kTokens / 2]) {
  const bool is_second = threadIdx.x >= FUSED_THREADS / 2;
  const auto address = [&](int i, uint32_t thread) { return stages + (i * FUSED_THREADS + thread) * sizeof(float4); };
  const auto of_team = [&](bool second, int i) {
    return ptx::selp(second, acc[i / 8 * 16 + 8 + i % 8], acc[i / 8 * 16 + i % 8]);
  };
  ptx::cp_async_wait_group<0>();
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTokens / 2; ++i) sums[i] = of_team(!is_second, i);
#pragma unroll
  for (int i = 0; i < kTokens / 8; ++i)
    ptx::st_shared_v4(address(i, threadIdx.x ^ FUSED_THREADS / 2), pack_vec<f32>(sums + 4 * i));
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTokens / 8; ++i) unpack_vec<f32>(ptx::ld_shared_v4(address(i, threadIdx.x)), sums + 4 * i);
#pragma unroll
  for (int i = 0; i < kTokens / 2; ++i) sums[i] += of_team(is_second, i);
}

// Stream-K's fix-up, and then the stores.
template <class T, int kTeams, int kCount>
__device__ __forceinline__ void epilogue(const MmaFusedParams &p, const Segment &segment, float (&acc)[kCount]) {
  // As many vectors as there are registers for.
  constexpr int kInFlight = kTeams == 1 ? 12 : 32, kPerToken = 2 / kTeams, kTeamThreads = FUSED_THREADS / kTeams;
  const Partials partials(p.schedule);
  if (ptx::warp_uniform(segment.is_partial)) {
    partials.store<kPerToken>(acc, segment.tokens.count);
    __syncthreads();
    if (threadIdx.x < 32) partials.publish();
    return;
  }
  if (ptx::warp_uniform(segment.has_peers())) {
    if (threadIdx.x < 32) partials.await(segment.first_peer);
    __syncthreads();
    partials.add<kPerToken, kInFlight>(acc, segment.tokens.count, segment.first_peer);
  }
  // Or what is derived from it would be kept through the mainloop, which has no registers to spare.
  const uint32_t thread = ptx::keep_in_register(threadIdx.x);
  // A lane has tokens 2q and 2q + 1 of each of its team's n-tiles.
  const int first_token = thread / kTeamThreads * 8 + thread % 4 * 2;
  const auto token_of = [&](int i) { return first_token + i / 2 * 8 * kTeams + i % 2; };
  const auto read = [&](int block, float (&out)[4][4]) {
    with_constant<kCount / 16>(block, [&](auto known) {
      for_each_element(out,
                       [&](float &value, int i, int j) { value = acc[16 * known.value + i / 2 * 8 + 2 * j + i % 2]; });
    });
  };
  segment.store<T, 4, kCount>(p.matmul, p.schedule.stores, token_of, thread % kTeamThreads / 4 * 4, read);
}

template <class T, int kTokens, class Decoders>
__device__ __forceinline__ void matmul(const MmaFusedParams &p, bool pdl) {
  extern __shared__ __align__(128) uint8_t smem[];
  Segment &segment = *reinterpret_cast<Segment *>(smem);
  Tables &tables = *reinterpret_cast<Tables *>(smem + SEGMENT_BYTES);
  const Stages stages{ptx::smem_address(smem) + SEGMENT_BYTES + p.shape.table_bytes, p.shape.stage_bytes,
                      p.shape.stages};
  grid_dependency_sync(pdl);
  for (int step = 0, tables_of = -1;; ++step) {
    if (ptx::warp_uniform(threadIdx.x < 32)) TileScheduler(p.matmul, p.schedule).describe(step, segment);
    __syncthreads();
    if (!ptx::warp_uniform(segment.exists)) return;
    if (segment.has_work(p.matmul)) {
      if (p.schedule.stores != Stores::Plain)
        segment.prefetch<false>(p.matmul, p.schedule, ptx::keep_in_register(threadIdx.x), FUSED_THREADS);
      const bool needs_tables = ptx::warp_uniform(p.shape.table_bytes > 0 && segment.product_index != tables_of);
      const auto while_loading = [&] {
        if (needs_tables) fill_tables<T>(tables, segment.product(p.matmul).weight, false, [] { __syncthreads(); });
      };

      float acc[kTokens / 8][2][4] = {};
      Decoders::dispatch(p.decoder, [&](auto format) MXP_INLINE {
        FusedPolicy<T, decltype(format), kTokens, decltype(while_loading)> policy(p.matmul, segment, tables, acc,
                                                                                  while_loading);
        const bool idle =
            ptx::warp_uniform(threadIdx.x % (FUSED_THREADS / kTeams<kTokens>) / 32 * 32 >= segment.row_count);
        sm80_mainloop<MMA_FUSED_MAX_STAGES>(policy, stages, policy.num_stages(), idle);
      });
      auto &flat = reinterpret_cast<float (&)[kTokens]>(acc);
      if constexpr (kTeams<kTokens> == 1) {
        epilogue<T, 1>(p, segment, flat);
      } else {
        float sums[kTokens / 2];
        add_teams(stages.base, flat, sums);
        epilogue<T, 2>(p, segment, sums);
      }
      tables_of = segment.product_index;
    }
    // The last copies zero-fill some stages.
    ptx::cp_async_wait_group<0>();
    __syncthreads();
  }
}

#define MXP_DEFINE(T, decoders, Decoders, name, tokens)                              \
  MXP_KERNEL(name##_##decoders##_##tokens##_##T, MmaFusedParams, FUSED_THREADS, 1) { \
    matmul<T, tokens, Decoders>(p, first.pdl);                                       \
  }
MXP_FOR_DECODER_SETS(MXP_DEFINE, fused, 32)
MXP_FOR_DECODER_SETS(MXP_DEFINE, fused, 64)
#define MXP_DEFINE_ONE(T, decoder, Format, ...) MXP_DEFINE(T, decoder, OneDecoder<Format>, __VA_ARGS__)
MXP_FOR_LEAN_DECODERS(MXP_DEFINE_ONE, lean, 96)

}  // namespace mxp
