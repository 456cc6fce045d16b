// y = x * dequantize(w)^T by TMA and `wgmma`. The weight is the A operand, decoded in registers, and x is B.
//
// CTAs are persistent (scheduler.cuh) and warp-specialized. A tile is 128 rows of the weight by up to 256 tokens.
// That width is the MMAs' N, and each has its own kernel: a branch around the MMAs would cost a third of their speed.
//
//   warps 0-7   two consumer warpgroups of 64 rows each: sm90_mainloop.cuh, and the epilogue
//   warp 8      TMA loads of the packed weight, in k-tiles (k_tile.cuh)
//   warp 9      TMA loads of x, in stages of 64 values
//   warp 10     stream-K's flags
//   warp 11     the tile scheduler
//
// Wide tiles are bound by the tensor cores, and narrow ones by the decoding's latency. So the lean decoders also have
// kernels for 32 and 64 tokens that take half a multiprocessor. The other half runs a second CTA.
//
// The planner guarantees what gemv.cuh needs, and that each CTA of a cluster gets a k-tile. For a batch-invariant call
// of the other kernels the buffers need not be TMA-compatible; the producer warps then load them themselves.
#pragma once

#include "matmul/sm90_mainloop.cuh"
#include "ptx/cluster.cuh"

namespace mxp {

// A wide CTA starts with 168 registers for each of 384 threads, and a narrow one with 80. The consumers need the
// accumulators, two sets of A fragments and the decoder. The producers keep what that leaves.
template <bool kNarrow>
constexpr int kNumMathRegisters = kNarrow ? 104 : 232;
template <bool kNarrow>
constexpr int kNumTMARegisters = kNarrow ? 32 : 40;

__device__ __forceinline__ void sync_consumers() { ptx::named_barrier_sync<kConsumerBarrier, FUSED_THREADS>(); }

// Every CTA of the cluster writes its accumulators over its stages. Each warp's are then summed, in the CTAs' order, by
// that warp of one CTA. Returns whether this is the one.
template <int kCount>
__device__ __forceinline__ bool reduce_in_cluster(uint32_t smem, int splits, int tokens, float (&acc)[kCount]) {
  const auto address = [&](int i) { return smem + (i * FUSED_THREADS + threadIdx.x) * sizeof(float4); };
  sync_consumers();
  Partials::for_each_vector<1, kCount>(tokens,
                                       [&](int i) { ptx::st_shared_v4(address(i), pack_vec<f32>(acc + 4 * i)); });
  ptx::cluster_sync();
  const bool reduces = ptx::warp_uniform(threadIdx.x / 32 % splits == blockIdx.x % splits);
#pragma unroll
  for (float &sum : acc) sum = -0.0f;
  if (reduces)
    Partials::add_vectors<1, 8>(acc, tokens, 0, splits,
                                [&](int rank, int i) { return ptx::ld_shared_cluster(address(i), rank); });
  return reduces;
}

// Which way a kernel goes through the weight: its mainloop, and which two columns of the tile that leaves a lane.
// sm90_transposed.cu has the other way.
template <class Decoders>
struct Forward {
  static constexpr bool kTransposed = false;
  static __device__ __forceinline__ int first_col(const WgmmaShape &) { return threadIdx.x / 4 * 2; }
  static __device__ __forceinline__ bool is_swapped() { return has_rows_swapped(); }

  template <class T, int kTokens, bool kNarrow>
  static __device__ __forceinline__ void mainloop(Cta &cta, const Segment &segment, const Tables &tables,
                                                  float (&acc)[kTokens / 2]) {
    Decoders::dispatch(cta.p.decoder, [&](auto format) MXP_INLINE {
      WgmmaMainloop<T, decltype(format), kTokens, kNarrow>(cta, segment, tables).run(acc);
    });
  }
};

template <class T, class Way, int kCount>
__device__ __forceinline__ void epilogue(const WgmmaParams &p, const Segment &segment, uint32_t smem,
                                         float (&acc)[kCount]) {
  const int tokens = ptx::warp_uniform(segment.tokens.count);
  const Partials partials(p.schedule);
  if (ptx::warp_uniform(segment.is_partial)) {
    partials.store<1>(acc, tokens);
    return ptx::named_barrier_arrive<kFixupThreads>(kStoredBarrier);
  }
  if (ptx::warp_uniform(segment.has_peers())) {
    ptx::named_barrier_sync<kPeersBarrier, kFixupThreads>();
    partials.add<1, 8>(acc, tokens, ptx::warp_uniform(segment.first_peer));
  }
  const int splits = p.schedule.cluster_splits;
  if (splits == 1 || reduce_in_cluster(smem, splits, tokens, acc)) {
    // A lane has tokens 2q and 2q + 1 of every eight.
    const int first_token = threadIdx.x % 4 * 2;
    const bool swapped = Way::is_swapped();
    const auto read = [&](int block, float (&out)[8][2]) {
      with_constant<kCount / 16>(block, [&](auto known) {
        for_each_element(out, [&](float &value, int i, int j) {
          const float *fragment = acc + 16 * known.value + i / 2 * 4 + i % 2;
          value = ptx::selp(swapped, fragment[2 - 2 * j], fragment[2 * j]);
        });
      });
    };
    segment.store<T, 2>(
        p.matmul, [&](int i) { return first_token + i / 2 * 8 + i % 2; }, Way::first_col(p.shape), read);
  }
  // No CTA may exit while another still reads its shared memory.
  __syncwarp();
  if (splits > 1) ptx::cluster_sync_relaxed();
}

template <class T, int kTokens, bool kNarrow, class Way>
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
    Way::template mainloop<T, kTokens, kNarrow>(cta, *segment, tables, acc);
    epilogue<T, Way>(p, *segment, ptx::smem_address(&tables), acc);
  }
}

template <class T, int kTokens, bool kNarrow, class Way>
__device__ __forceinline__ void matmul(const WgmmaParams &p, bool pdl) {
  // The swizzled stages must start on 1024 bytes, as the tables' size keeps them.
  extern __shared__ __align__(1024) uint8_t smem[];
  static_assert(sizeof(Tables) % 1024 == 0);
  Cta cta = Cta::at(p, smem, pdl);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  cta.init();
  if (warp == kSchedulerWarp && !p.matmul.groups.ends)
    TileScheduler(p.matmul, p.schedule).describe(0, cta.control.segments[0]);
  if (warp == kWeightWarp && p.use_tma && ptx::elect_one_sync()) ptx::prefetch_tensormap(&p.maps.weights[0]);
  // Most calls have one product, whose table is filled while the scheduler works.
  const WeightParams &first = p.matmul.products[0].weight;
  if (first.has_table) fill_nibble_table<T>(*reinterpret_cast<Tables *>(smem), first);
  __syncthreads();
  if (warp >= kNumConsumerWarps) {
    ptx::setmaxnreg_dec<kNumTMARegisters<kNarrow>>();
    if (warp == kSchedulerWarp) return cta.run_scheduler<Way::kTransposed>();
    if (warp == kFixupWarp) return cta.run_fixup();
    if (!kNarrow && !Way::kTransposed && !p.use_tma)
      return warp == kXWarp ? cta.load_without_tma<true>() : cta.load_without_tma<false>();
    if (warp == kXWarp) return cta.load_x();
    cta.load_weights<Way::kTransposed>();
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters<kNarrow>>();
    consume<T, kTokens, kNarrow, Way>(cta, *reinterpret_cast<Tables *>(smem));
  }
}

#define MXP_WGMMA_KERNEL(T, decoders, Decoders, name, tokens, narrow)                          \
  MXP_KERNEL(name##_##decoders##_##tokens##_##T, WgmmaParams, WGMMA_THREADS, narrow ? 2 : 1) { \
    matmul<T, tokens, narrow, Forward<Decoders>>(p, first.pdl);                                \
  }

}  // namespace mxp
