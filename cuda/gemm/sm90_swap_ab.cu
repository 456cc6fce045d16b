// D = A * B, or activation(A * B) * (A * Up), by TMA and `wgmma`, in f16 or bf16, for groups of rows of A that may be
// gathered: the layers of a mixture of experts, and gated dense ones.
//
// The operands are swapped: B's columns are the MMA's M, and A's rows its N, which comes in steps of 16. So a group's
// rows are divided evenly among its tiles, and none is left with a few. A tile has up to 160 rows, and two halves of
// 128 columns: adjacent ones of B, or the same of B and Up. For longer groups a 2-CTA cluster multicasts the halves, so
// that up to 320 rows read B once.
//
//   | stage 0: both halves, A | stage 1 | ... | epilogue staging for each warpgroup | Control |
//
//   two consumer warpgroups   64 columns of each half, so that a thread has both accumulators of a gate
//   a warp                    TMA loads of B
//   two warps                 A, by TMA or, since that cannot gather, by `cp.async`
//   a warp                    the tile scheduler
//
// Bound by memory bandwidth up to about 200 rows in a group, and then by the tensor cores.
//
// The planner guarantees that the operands are K-major and TMA-compatible, that D has their type and is made of aligned
// vectors, that a gate is SiLU or tanh GELU, and that the tiles can be counted in 31 bits.

#include "gemm/l2_swizzle.cuh"
#include "gemm/sm90_barriers.cuh"
#include "params/gemm.h"
#include "ptx/cluster.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

enum ProducerWarp : int { kLoadBWarp, kLoadAWarp, kSecondLoadAWarp, kSchedulerWarp };
constexpr int kConsumerWarps = 8;
constexpr int kNumMathRegisters = 224, kNumTMARegisters = 56;
constexpr int kBlockK = kSwizzleBytes / 2;
constexpr int kHalfBytes = SWAP_HALF_COLS * kSwizzleBytes;
// The work tiles that the scheduler can be ahead by, the current one included.
constexpr int kSchedulerStages = 2;

struct SwappedTile {
  // B's matrix, and the first half's first column.
  int matrix, col;
  // This CTA's rows, of which there may be none.
  int first_row, rows;
  // 0 for the rows after the last group, and -1 once the cluster has no more tiles.
  int num_k_tiles;
};

struct Control {
  uint64_t barriers[2 * (kSchedulerStages + SWAP_STAGES)];
  SwappedTile tiles[kSchedulerStages];
};
static_assert(sizeof(Control) <= SWAP_CONTROL_BYTES);

// Every thread has a copy. `k_pipeline` carries k-tiles to the consumers, and `work_pipeline` work tiles from the
// scheduler to all other warps.
struct SwappedGemm {
  const SwapParams &p;
  Control &control;
  Pipeline k_pipeline, work_pipeline;
  const int rank = blockIdx.x & p.cluster_shift, lane = threadIdx.x % 32;

  __device__ __forceinline__ uint32_t a_tile() const { return k_pipeline.buffer() + 2 * kHalfBytes; }

  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) {
    for (;; work_pipeline.advance()) {
      work_pipeline.consumer_wait();
      const SwappedTile &tile = control.tiles[work_pipeline.stage];
      const int num_k_tiles = ptx::warp_uniform(tile.num_k_tiles);
      if (num_k_tiles < 0) return;
      visit(tile, num_k_tiles);
      ptx::mbarrier_arrive(work_pipeline.empty_barrier());
    }
  }

  __device__ __forceinline__ SwappedTile find_tile(uint32_t index) const {
    // The step of N, in all the cluster's CTAs.
    const uint32_t unit = SWAP_ROW_STEP << p.cluster_shift;
    const GroupOfTile found = find_group_of_tile(p.groups, p.cluster_rows, index / p.col_tiles);
    const uint32_t rows = found.end - found.first, row_tiles = (rows + p.cluster_rows - 1) / p.cluster_rows;
    if (found.within >= row_tiles) return {0, 0, 0, 0, -1};
    const auto [row_tile, col_tile] =
        l2_swizzle<uint32_t>(found.within * p.col_tiles + index % p.col_tiles, row_tiles, p.col_tiles);
    const uint32_t units = (rows + unit - 1) / SWAP_ROW_STEP >> p.cluster_shift, each = units / row_tiles,
                   left_over = units % row_tiles;
    const int most = SWAP_ROW_STEP * (each + (row_tile < left_over));
    const int first = unit * (row_tile * each + min(row_tile, left_over)) + rank * most;
    return {p.is_b_shared ? 0 : static_cast<int>(found.group),
            static_cast<int>(col_tile * SWAP_HALF_COLS << !p.is_gated), static_cast<int>(found.first) + first,
            max(min(static_cast<int>(rows) - first, most), 0),
            found.group == kNoGroup ? 0 : (p.k + kBlockK - 1) / kBlockK};
  }

  __device__ __forceinline__ void run_scheduler() {
    for (uint32_t index = blockIdx.x >> p.cluster_shift;;
         index += gridDim.x >> p.cluster_shift, work_pipeline.advance()) {
      const SwappedTile tile = find_tile(index);
      work_pipeline.producer_acquire();
      if (lane == 0) {
        control.tiles[work_pipeline.stage] = tile;
        ptx::mbarrier_arrive(work_pipeline.full_barrier());
      }
      if (tile.num_k_tiles < 0) return;
    }
  }

  // In a cluster, each CTA loads one half for both.
  __device__ __forceinline__ void load_b(const SwappedTile &tile, int num_k_tiles) {
    const int first_col = ptx::warp_uniform(tile.col), col_step = p.is_gated ? 0 : SWAP_HALF_COLS;
    const int matrix = ptx::warp_uniform(tile.matrix);
    const uint64_t cache_hint = p.b_read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.producer_acquire();
      if (ptx::elect_one_sync()) {
        const uint32_t full = k_pipeline.full_barrier();
        const auto load = [&](auto tma_load, int half) {
          tma_load(k_pipeline.buffer() + half * kHalfBytes, &p.b[half], k_tile * kBlockK, first_col + half * col_step,
                   matrix, full, cache_hint);
        };
        ptx::mbarrier_arrive_expect_tx(full, 2 * kHalfBytes);
        if (p.cluster_shift) {
          load(ptx::tma_load_3d_multicast, rank);
        } else {
          load(ptx::tma_load_3d, 0);
          load(ptx::tma_load_3d, 1);
        }
      }
      __syncwarp();
    }
  }

  __device__ __forceinline__ void load_a(const SwappedTile &tile, int num_k_tiles) {
    const int first_row = ptx::warp_uniform(tile.first_row);
    const int boxes = ptx::warp_uniform((tile.rows + p.box_rows - 1) / p.box_rows);
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.producer_acquire();
      if (ptx::elect_one_sync()) {
        ptx::mbarrier_arrive_expect_tx(k_pipeline.full_barrier(), boxes * p.box_rows * kSwizzleBytes);
#pragma unroll 1
        for (int row = 0; row < boxes * p.box_rows; row += p.box_rows) {
          ptx::tma_load_3d(a_tile() + row * kSwizzleBytes, &p.a, k_tile * kBlockK, first_row + row, 0,
                           k_pipeline.full_barrier(), ptx::kEvictNormal);
        }
      }
      __syncwarp();
    }
  }

  // Eight lanes take a row, and so the two warps eight rows at a time. A proxy fence here would wait for the copies. So
  // they arrive at the stage's barrier, and the consumers fence.
  __device__ __forceinline__ void gather_a(const SwappedTile &tile, int num_k_tiles, int warp) {
    constexpr int kRowsPerLane = SWAP_MAX_ROWS / 8;
    const int chunk = lane % 8, first = 4 * warp + lane / 8, count = ptx::warp_uniform(tile.rows);
    const int32_t *indices = p.a_rows + tile.first_row + first;
    uint32_t rows[kRowsPerLane];
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) rows[i] = 8 * i < count - first ? indices[8 * i] : UINT32_MAX;
    const uint8_t *from = p.a_base + 16 * chunk;
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, from += kSwizzleBytes, k_pipeline.advance()) {
      // No index is below 0.
      const uint32_t limit = k_tile * kBlockK + 8 * chunk < p.k ? p.a_row_count : 0;
      // Or all the rows' offsets would be kept, in twice the registers.
      const uint32_t pitch = ptx::keep_in_register(p.a_pitch);
      const uint32_t to = a_tile() + swizzle_128b(first, chunk);
      k_pipeline.producer_acquire();
#pragma unroll
      for (int i = 0; i < kRowsPerLane; ++i) {
        if (8 * i % SWAP_ROW_STEP == 0 && 8 * i >= count) break;
        ptx::cp_async_zfill(to + 8 * i * kSwizzleBytes, from + uint64_t{rows[i]} * pitch, rows[i] < limit);
      }
      ptx::cp_async_mbarrier_arrive(k_pipeline.full_barrier());
    }
  }

  __device__ __forceinline__ void produce(int producer) {
    for_each_tile([&](const SwappedTile &tile, int num_k_tiles) {
      if (producer == kLoadBWarp) return load_b(tile, num_k_tiles);
      if (p.a_rows) return gather_a(tile, num_k_tiles, producer - kLoadAWarp);
      if (producer == kLoadAWarp) load_a(tile, num_k_tiles);
    });
    cp_async_wait_and_fence();
  }
};

template <class T>
struct SwappedConsumer {
  SwappedGemm &gemm;
  const SwapParams &p;
  Pipeline &k_pipeline;
  const int warp, lane;
  float acc[2][SWAP_MAX_ROWS / 2];
  // The offset of the warpgroup's staging buffer. It has two, which take turns.
  uint32_t staging_offset = warp / 4 * SWAP_STAGING_BYTES;

  // Lane r arrives at the cluster's CTA r.
  __device__ __forceinline__ void release(uint32_t empty_barrier) const {
    __syncwarp();
    if (lane <= p.cluster_shift) ptx::mbarrier_arrive_cluster(empty_barrier, lane);
  }

  // One k-tile's MMAs stay in flight while the next one's are issued, so each stage is released an iteration late.
  template <int kRows>
  __device__ __forceinline__ void mainloop(int num_k_tiles) {
    using Used = float[kRows / 2];
    uint32_t in_flight = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      const uint64_t a = ptx::gmma_desc_k_major(gemm.a_tile());
      const uint64_t b = ptx::gmma_desc_k_major(k_pipeline.buffer() + warp / 4 * (kHalfBytes / 2));
      k_pipeline.consumer_wait();
      if (p.a_rows) ptx::fence_proxy_async();
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int half = i / 4, step = i % 4 * ptx::kGmmaStepKMajor;
        ptx::wgmma<T>(reinterpret_cast<Used &>(acc[half]), b + half * kHalfBytes / 16 + step, a + step);
      }
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (k_tile > 0) release(in_flight);
      in_flight = k_pipeline.empty_barrier();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc[0]);
    ptx::wgmma_fence_operand(acc[1]);
    if (num_k_tiles > 0) release(in_flight);
  }

  // Stores the warpgroup's 64 columns from `col` on, where value(i) stands for accumulator i. They are transposed
  // through its staging, 32 rows at a time, so that a row leaves as one line of 128 bytes.
  template <class Value>
  __device__ __forceinline__ void store(const SwappedTile &tile, int rows, int col, Value value) {
    constexpr int kRows = SWAP_STAGING_BYTES / 2 / kSwizzleBytes;
    const int first = warp % 4 * 8 + lane / 8;
    col += warp / 4 * 64 + lane % 8 * 8;
    const int own_rows = col < p.n ? rows - first : 0;
    T *to = reinterpret_cast<T *>(p.d) + (tile.first_row + first) * p.d_stride + col;
#pragma unroll
    for (int row = 0; row < SWAP_MAX_ROWS; row += kRows) {
      if (row >= rows) break;
      staging_offset ^= SWAP_STAGING_BYTES / 2;
      const uint32_t staging = k_pipeline.buffers + SWAP_STAGES * SWAP_STAGE_BYTES + staging_offset;
#pragma unroll
      for (int i = 0; i < kRows; i += 16) {
        uint32_t packed[4];
#pragma unroll
        for (int r = 0; r < 4; ++r) packed[r] = pack<T>(value((row + i) / 2 + 2 * r), value((row + i) / 2 + 2 * r + 1));
        ptx::stmatrix_trans(staging + swizzle_128b(i + lane / 16 * 8 + lane % 8, warp % 4 * 2 + lane / 8 % 2), packed);
      }
      ptx::named_barrier_sync<128>(1 + warp / 4);
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        const uint4 values = ptx::ld_shared_v4(staging + swizzle_128b(first + i, lane % 8));
        if (row + i < own_rows) ptx::st_global_v4(to + (row + i) * p.d_stride, values);
      }
    }
  }

  __device__ __forceinline__ void run_epilogue(const SwappedTile &tile, int rows) {
    if (!p.is_gated) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        store(tile, rows, tile.col + half * SWAP_HALF_COLS, [&](int i) { return acc[half][i]; });
      return;
    }
    // Both activations are x * sigmoid(x * (slope + cubic * x^2)).
    const bool is_silu = p.gating.activation == Activation::Silu;
    const float slope = is_silu ? static_cast<float>(p.gating.alpha) : kTanhSlope<float>;
    const float cubic = is_silu ? 0.0f : kTanhSlope<float> * static_cast<float>(kTanhCubic);
    store(tile, rows, tile.col, [&](int i) {
      const float x = limited(p.gating, acc[0][i]);
      return x * sigmoid(x * fmaf(cubic * x, x, slope)) * up_factor(p.gating, acc[1][i]);
    });
  }

  __device__ __forceinline__ void run() {
    gemm.for_each_tile([&](const SwappedTile &tile, int num_k_tiles) {
      const int rows = ptx::warp_uniform(tile.rows);
      for_each_element(acc, [](float &sum, int, int) { sum = 0; });
      with_constant<SWAP_MAX_ROWS / SWAP_ROW_STEP>((rows - 1) / SWAP_ROW_STEP, [&](auto steps) {
        mainloop<SWAP_ROW_STEP *(decltype(steps)::value + 1)>(num_k_tiles);
      });
      run_epilogue(tile, rows);
    });
    // No CTA may exit while the other can still reach its shared memory.
    if (p.cluster_shift) ptx::cluster_sync_relaxed();
  }
};

template <class T>
__device__ __forceinline__ void swapped_gemm(const SwapParams &p, bool pdl) {
  extern __shared__ __align__(1024) uint8_t smem[];
  Control &control = *reinterpret_cast<Control *>(smem + SWAP_STAGES * SWAP_STAGE_BYTES + 2 * SWAP_STAGING_BYTES);
  const uint32_t stages = ptx::smem_address(smem), barriers = ptx::smem_address(control.barriers);
  SwappedGemm gemm{p,
                   control,
                   {stages, barriers + 16 * kSchedulerStages, SWAP_STAGES, SWAP_STAGE_BYTES},
                   {0, barriers, kSchedulerStages, 0}};
  const int warp = ptx::warp_uniform(threadIdx.x / 32), producer = warp - kConsumerWarps;
  if (producer < 0) {
    // Empty: the cluster's consumer warps. Full: B's warp, and A's or each lane that gathers.
    init_by_warps(gemm.k_pipeline, warp, kConsumerWarps, kConsumerWarps << p.cluster_shift, p.a_rows ? 1 + 64 : 2);
  } else if (producer == kSchedulerWarp) {
    init_by_warps(gemm.work_pipeline, 0, 1, 32 * (kConsumerWarps + kSchedulerWarp));
  } else if (ptx::elect_one_sync()) {
    ptx::prefetch_tensormap(producer == kLoadAWarp ? &p.a : &p.b[producer / 2]);
  }
  sync_after_init(p.cluster_shift);

  if (producer >= 0) {
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    grid_dependency_sync(pdl);
    if (producer == kSchedulerWarp) return gemm.run_scheduler();
    gemm.produce(producer);
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    grid_dependency_sync(pdl);
    SwappedConsumer<T>{gemm, p, gemm.k_pipeline, warp, gemm.lane}.run();
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, SwapParams, HOPPER_THREADS, 1) { swapped_gemm<T>(p, first.pdl); }
MXP_FOR_HALVES(MXP_DEFINE, swap_ab)

}  // namespace mxp
