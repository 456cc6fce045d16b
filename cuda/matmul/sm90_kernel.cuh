// y = x * dequantize(w)^T by TMA and `wgmma`. The weight is the A operand, decoded in registers, and x is B.
//
// CTAs are persistent (scheduler.cuh) and warp-specialized. A tile is 128 rows of the weight by up to 256 tokens.
// That width is the MMAs' N, and each has its own kernel: a branch around the MMAs would cost a third of their speed.
//
//   warps 0-7   two consumer warpgroups of 64 rows each: sm90_mainloop.cuh, and the epilogue
//   warp 8      TMA loads of the packed weight, in k-tiles (k_tile.cuh)
//   warp 9      TMA loads of x, in stages of 64 or 128 values
//   warp 10     stream-K's flags
//   warp 11     the tile scheduler
//
// Wide tiles are bound by the tensor cores, and narrow ones by the decoding's latency.
//
// The planner guarantees what gemv.cuh needs, and that each CTA of a cluster gets a k-tile. For a batch-invariant call
// the buffers need not be TMA-compatible; the producer warps then load them themselves.
#pragma once

#include "matmul/sm90_mainloop.cuh"

namespace mxp {

// A CTA starts with 168 registers for each of 384 threads. The consumers need the accumulators, two sets of A fragments
// and the decoder. The producers keep what that leaves.
constexpr int kNumMathRegisters = 232, kNumTMARegisters = 40;

__device__ __forceinline__ void sync_consumers() { ptx::named_barrier_sync<kConsumerBarrier, FUSED_THREADS>(); }

// Split-K's reduce-scatter within a cluster. A block is a warp's accumulators for 32 tokens. The tile's blocks, warp by
// warp, go to the CTAs in turn. Each is sent to its owner, over the stages there, and summed in the CTAs' order. With
// three CTAs and four blocks to a warp:
//
//   warp     |    0    |    1    |    2    |
//   owner    | 0 1 2 0 | 1 2 0 1 | 2 0 1 2 |
//   turn     |   0   |   1   |   2   |   3   |      a turn's blocks lie in their owners as [sender][vector][lane]
//
// The warp's sums move to the front of `acc`. Returns which block the first is; the others follow at steps of `splits`.
template <int kCount>
__device__ __forceinline__ uint32_t reduce_in_cluster(const Cta &cta, uint32_t smem, int tokens, float (&acc)[kCount]) {
  constexpr uint32_t kVectorBytes = 32 * sizeof(float4), kBlockBytes = 4 * kVectorBytes;
  // Once all have arrived, nobody reads a stage.
  ptx::cluster_arrive_relaxed();
  const FastDivisor &divisor = cta.p.schedule.cluster_splits;
  const uint32_t splits = divisor.value, rank = blockIdx.x % divisor;
  const uint32_t blocks = (tokens + 31) / 32, first = ptx::warp_uniform(threadIdx.x / 32) * blocks;
  const uint32_t barrier = ptx::smem_address(&cta.control.reduction_barrier);
  uint32_t owner = first % divisor;
  uint32_t turn = smem + (first - owner) * kBlockBytes + threadIdx.x % 32 * sizeof(float4);
  const uint32_t skipped = rank < owner ? splits : 0, first_own = skipped + rank - owner;
  uint32_t from = turn + skipped * kBlockBytes;
  const uint32_t owned = (kNumConsumerWarps * blocks + splits - 1 - rank) / divisor;
  if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(barrier, owned * (splits - 1) * kBlockBytes);
  sync_consumers();
  ptx::cluster_wait();

#pragma unroll
  for (int block = 0; block < kCount / 16; ++block) {
    if (block >= blocks) break;
    const auto for_each_vector = [&](auto store) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store(turn + rank * kBlockBytes + i * kVectorBytes, pack_vec<f32>(acc + 16 * block + 4 * i));
    };
    if (owner == rank) {
      for_each_vector([](uint32_t to, uint4 vector) { ptx::st_shared_v4(to, vector); });
    } else {
      for_each_vector([&](uint32_t to, uint4 vector) { ptx::st_async(to, vector, barrier, owner); });
    }
    if (++owner == splits) {
      owner = 0;
      turn += splits * kBlockBytes;
    }
  }

#pragma unroll
  for (float &sum : acc) sum = -0.0f;
  ptx::mbarrier_wait(barrier, 0);
#pragma unroll
  for (int block = 0; block < (kCount / 16 + 1) / 2; ++block) {
    if (first_own + block * splits >= blocks) break;
#pragma unroll 1
    for (uint32_t sender = 0; sender < splits; ++sender, from += kBlockBytes) {
      float part[16];
#pragma unroll
      for (int i = 0; i < 4; ++i) unpack_vec<f32>(ptx::ld_shared_v4(from + i * kVectorBytes), part + 4 * i);
#pragma unroll
      for (int i = 0; i < 16; ++i) acc[16 * block + i] += part[i];
    }
  }
  return first_own;
}

// Which way a kernel goes through the weight: its mainloop, and which two columns of the tile that leaves a lane.
// sm90_transposed.cu has the other way.
template <class Decoders>
struct Forward {
  static constexpr bool kTransposed = false;
  static __device__ __forceinline__ int first_col(const WgmmaShape &) { return threadIdx.x / 4 * 2; }
  static __device__ __forceinline__ bool is_swapped() { return has_rows_swapped(); }

  template <class T, int kTokens>
  static __device__ __forceinline__ void mainloop(Cta &cta, const Segment &segment, const Tables &tables,
                                                  float (&acc)[kTokens / 2]) {
    Decoders::dispatch(cta.p.decoder, [&](auto format) MXP_INLINE {
      WgmmaMainloop<T, decltype(format), kTokens>(cta, segment, tables).run(acc);
    });
  }
};

template <class T, class Way, int kCount>
__device__ __forceinline__ void epilogue(const Cta &cta, const Segment &segment, uint32_t smem, float (&acc)[kCount]) {
  // As many vectors as there are registers for.
  constexpr int kInFlight = kCount > 64 ? 8 : kCount == 64 ? 16 : 24;
  const WgmmaParams &p = cta.p;
  const int tokens = ptx::warp_uniform(segment.tokens.count);
  const Partials partials(p.schedule);
  if (ptx::warp_uniform(segment.is_partial)) {
    partials.store<1>(acc, tokens);
    return ptx::named_barrier_arrive<kFixupThreads>(kStoredBarrier);
  }
  if (ptx::warp_uniform(segment.has_peers())) {
    ptx::named_barrier_sync<kPeersBarrier, kFixupThreads>();
    partials.add<1, kInFlight>(acc, tokens, ptx::warp_uniform(segment.first_peer));
  }
  const int splits = p.schedule.cluster_splits.value;
  const int first_block = splits > 1 ? reduce_in_cluster(cta, smem, tokens, acc) : 0;

  // A lane has tokens 2q and 2q + 1 of every eight.
  const int first_token = 32 * first_block + threadIdx.x % 4 * 2;
  const auto token_of = [&](int i) { return first_token + i / 8 * 32 * splits + i / 2 % 4 * 8 + i % 2; };
  const bool swapped = Way::is_swapped();
  const auto read = [&](int block, float (&out)[8][2]) {
    with_constant<kCount / 16>(block, [&](auto known) {
      for_each_element(out, [&](float &value, int i, int j) {
        const float *fragment = acc + 16 * known.value + i / 2 * 4 + i % 2;
        value = ptx::selp(swapped, fragment[2 - 2 * j], fragment[2 * j]);
      });
    });
  };
  segment.store<T, 2, kCount>(p.matmul, p.schedule.stores, token_of, Way::first_col(p.shape), read);
}

template <class T, int kTokens, class Way>
__device__ __forceinline__ void consume(Cta &cta, Tables &tables) {
  const WgmmaParams &p = cta.p;
  const WeightParams &first = p.matmul.products[0].weight;
  for (int tables_of = first.code || first.nested_code ? -1 : 0; const Segment *segment = cta.next_segment();
       cta.release_segment()) {
    // Branches that the compiler knows to be uniform let it keep the pipelines in uniform registers.
    const int product = ptx::warp_uniform(segment->product_index);
    if (p.shape.table_bytes > 0 && tables_of != product)
      fill_tables<T>(tables, segment->product(p.matmul).weight, cta.pdl, [] { sync_consumers(); });
    tables_of = product;
    grid_dependency_sync(cta.pdl);
    if (!segment->has_work(p.matmul)) continue;
    float acc[kTokens / 2] = {};
    Way::template mainloop<T, kTokens>(cta, *segment, tables, acc);
    epilogue<T, Way>(cta, *segment, ptx::smem_address(&tables), acc);
  }
}

template <class T, int kTokens, class Way>
__device__ __forceinline__ void matmul(const WgmmaParams &p, bool pdl) {
  // The swizzled stages must start on 1024 bytes, as the tables' size keeps them.
  extern __shared__ __align__(1024) uint8_t smem[];
  static_assert(sizeof(Tables) % 1024 == 0);
  Cta cta = Cta::at(p, smem, pdl);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  cta.init(warp);
  if (warp == kSchedulerWarp && !p.matmul.groups.ends)
    TileScheduler(p.matmul, p.schedule).describe(0, cta.control.segments[0]);
  // Most calls have one product, whose table is filled while the scheduler works.
  const WeightParams &first = p.matmul.products[0].weight;
  if (first.has_table) fill_nibble_table<T>(*reinterpret_cast<Tables *>(smem), first);
  __syncthreads();
  if (warp >= kNumConsumerWarps) {
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    if (warp == kSchedulerWarp) return cta.run_scheduler<Way::kTransposed>();
    if (warp == kFixupWarp) return cta.run_fixup();
    if (!Way::kTransposed && !p.use_tma)
      return warp == kXWarp ? cta.load_without_tma<true>() : cta.load_without_tma<false>();
    if (warp == kXWarp) return cta.load_x();
    cta.load_weights<Way::kTransposed>();
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    consume<T, kTokens, Way>(cta, *reinterpret_cast<Tables *>(smem));
  }
}

#define MXP_WGMMA_KERNEL(T, decoders, Decoders, name, tokens)                     \
  MXP_KERNEL(name##_##decoders##_##tokens##_##T, WgmmaParams, WGMMA_THREADS, 1) { \
    matmul<T, tokens, Forward<Decoders>>(p, first.pdl);                           \
  }

}  // namespace mxp
