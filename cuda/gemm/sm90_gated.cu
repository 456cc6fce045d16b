// D = activation(A * B) * (A * Up) by TMA and `wgmma`, in f16 or bf16, perhaps on gathered rows of A.
//
// It is sm90_wgmma.cu's widest kernel, with 128 columns of B and the same of Up in each stage. So a thread has both
// accumulators of an output. TMA cannot gather, so then A's warp and the scales' load half of A's rows each, by
// `cp.async`.
//
// The planner guarantees that the operands are K-major and TMA-compatible, that D has their type and is made of aligned
// vectors, that the epilogue is only a gate with SiLU or tanh GELU, and that K is not split. With gathered rows there
// is no cluster.

#include "gemm/sm90_consumer.cuh"

namespace mxp {

using GatedMainloop = Mainloop<GEMM_ROWS, false>;
constexpr int kCols = WIDEST_COLS / 2;

// A stage is handed over one k-tile late, so that two are in flight.
__device__ __forceinline__ void gather_a(const GatedParams &p, GatedMainloop &mainloop, int num_k_tiles, int half) {
  constexpr int kRowsPerLane = GEMM_ROWS / 2 / 4;
  const WorkTile &work = mainloop.work();
  const Gemm &gemm = mainloop.gemm;
  Pipeline &pipeline = mainloop.k_pipeline;
  const int chunk = threadIdx.x % 8, first = GEMM_ROWS / 2 * half + threadIdx.x % 32 / 8;
  uint32_t rows[kRowsPerLane];
#pragma unroll
  for (int i = 0; i < kRowsPerLane; ++i)
    rows[i] = first + 4 * i < work.a.rows ? p.a_rows[work.a.first_row + first + 4 * i] : UINT32_MAX;
  const uint8_t *from = gemm.a.base + 16 * chunk;
  uint32_t in_flight = 0;
#pragma unroll 1
  for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, from += K_TILE_BYTES, pipeline.advance()) {
    // No index is below 0.
    const uint32_t limit = k_tile * mainloop.block_k() + 8 * chunk < gemm.k ? p.a_row_count : 0;
    // Or all the rows' offsets would be kept, in twice the registers.
    const uint32_t pitch = ptx::keep_in_register(static_cast<uint32_t>(gemm.a.stride * 2));
    pipeline.producer_acquire();
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      const uint32_t to = pipeline.buffer() + swizzle_128b(first + i % 2 * 4, chunk) + i / 2 * 8 * K_TILE_BYTES;
      ptx::cp_async_zfill(to, from + uint64_t{rows[i]} * pitch, rows[i] < limit);
    }
    ptx::cp_async_commit_group();
    if (k_tile > 0) {
      ptx::cp_async_wait_group<1>();
      ptx::fence_proxy_async();
      warp_arrive(in_flight);
    }
    in_flight = pipeline.full_barrier();
  }
  cp_async_wait_and_fence();
  warp_arrive(in_flight);
}

__device__ __forceinline__ void load_operands(const GatedParams &p, GatedMainloop &mainloop, int producer) {
  for (int num_k_tiles; (num_k_tiles = mainloop.next_work()) >= 0; mainloop.release_work()) {
    if (num_k_tiles == 0) continue;
    if (producer == kLoadBWarp) {
      mainloop.load_by_tma(mainloop.work(), kMapB, num_k_tiles, &p.up);
    } else if (p.a_rows) {
      grid_dependency_sync(mainloop.pdl);
      gather_a(p, mainloop, num_k_tiles, producer == kScalesWarp);
    } else if (producer == kLoadAWarp) {
      mainloop.load_by_tma(mainloop.work(), kMapA, num_k_tiles);
    }
  }
}

// A warp's 16 rows pass through its staging, as two swizzled boxes of 64 columns, to become vectors.
template <class T>
__device__ __forceinline__ void store_gated(const Gating &gating, const WorkTile &work, uint32_t staging, int row,
                                            const float (&acc)[kCols]) {
  constexpr int kBoxBytes = STAGING_BYTES / 2;
  const int lane = threadIdx.x % 32;
  // Both activations are x * sigmoid(x * (slope + cubic * x^2)).
  const bool is_silu = gating.activation == Activation::Silu;
  const float slope = is_silu ? static_cast<float>(gating.alpha) : kTanhSlope<float>;
  const float cubic = is_silu ? 0.0f : kTanhSlope<float> * static_cast<float>(kTanhCubic);
  const auto gated = [&](int i) {
    const float x = limited(gating, acc[i]);
    return x * sigmoid(x * fmaf(cubic * x, x, slope)) * up_factor(gating, acc[kCols / 2 + i]);
  };
#pragma unroll
  for (int i = 0; i < kCols / 16; ++i) {
    uint32_t packed[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) packed[r] = pack<T>(gated(8 * i + 2 * r), gated(8 * i + 2 * r + 1));
    ptx::stmatrix(staging + i / 4 * kBoxBytes + swizzle_128b(lane % 16, i % 4 * 2 + lane / 16), packed);
  }
  __syncwarp();
  const int64_t stride = work.output.y_row_stride;
  const int col = lane % 16 * 8, rows = col < work.b.rows ? work.a.rows - row : 0;
  T *y = reinterpret_cast<T *>(work.output.y) + row * stride + col;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int r = 2 * i + lane / 16;
    const uint4 values = ptx::ld_shared_v4(staging + col / 64 * kBoxBytes + swizzle_128b(r, lane % 8));
    if (r < rows) ptx::st_global_v4(y + r * stride, values);
  }
}

template <class T>
__device__ __forceinline__ void consume(const GatedParams &p, GatedMainloop &mainloop, int warp) {
  Consumer<GEMM_ROWS, WIDEST_COLS, false> consumer{mainloop, mainloop.k_pipeline, warp,
                                                   static_cast<int>(threadIdx.x % 32)};
  for (int num_k_tiles; (num_k_tiles = mainloop.next_work()) >= 0; mainloop.release_work()) {
    const WorkTile &work = mainloop.work();
    grid_dependency_sync(mainloop.pdl);
    if (consumer.is_idle(work)) {
      consumer.skip(num_k_tiles);
    } else {
      float acc[kCols] = {};
      consumer.template mma<T, false, false>(acc, num_k_tiles);
      if (16 * warp < work.a.rows) store_gated<T>(p.gating, work, mainloop.staging(warp), 16 * warp, acc);
    }
    __syncwarp();
  }
  // No CTA may exit while the other can still reach its shared memory.
  if (mainloop.is_2cta()) ptx::cluster_sync_relaxed();
}

template <class T>
__device__ __forceinline__ void gated_gemm(const GatedParams &p, bool pdl) {
  extern __shared__ __align__(1024) uint8_t smem[];
  GatedMainloop mainloop = GatedMainloop::at(p.gemm, smem, pdl, 2);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  const int producer = warp - mainloop.kConsumerWarps;
  mainloop.init(p.a_rows ? 3 : 2);
  if (producer >= 0) {
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    if (producer == kSchedulerWarp) return mainloop.run_scheduler();
    load_operands(p, mainloop, producer);
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters<GEMM_ROWS>>();
    consume<T>(p, mainloop, warp);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GatedParams, 2 * GEMM_ROWS + PRODUCER_THREADS, 1) { gated_gemm<T>(p, first.pdl); }
MXP_FOR_HALVES(MXP_DEFINE, gated)

}  // namespace mxp
