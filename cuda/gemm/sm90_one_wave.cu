// D = activation(alpha * A * B + beta * C + bias) by TMA and `wgmma`, for products so small or thin that each CTA has
// one tile, of 64 or 128 rows by 64, 128 or 160 columns. In f16 and bf16, and in the first two widths E4M3.
//
// They take a few microseconds, of which sm90_wgmma.cu's scheduler and epilogues would be half. So here the tile is the
// CTA's index, and few instructions come before the first load or after the last MMA.
//
//   | mbarriers | stage 0: A, B | stage 1: A, B | ... | FP8 scales for each warp | the other CTAs' partial sums |
//
//   a consumer warpgroup for each 64 rows   MMAs and the epilogue
//   a warp                                  TMA loads
//
// A cluster does split-K. Each CTA takes every `splits`th row of the tile: the others copy their partial sums to it,
// and it adds them in a fixed order.
//
// Bound by latency, and by the bandwidth of L2 or memory.
//
// The planner guarantees a batch of K-major, TMA-compatible operands, and accumulators that need no promotion.

#include "gemm/sm90_barriers.cuh"
#include "gemm/tensor_core.cuh"
#include "ptx/bulk_copy.cuh"
#include "ptx/registers.cuh"
#include "ptx/st_async.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"
#include "tile/pipeline.cuh"

namespace mxp {

// The named barrier among the consumers.
constexpr int kConsumerBarrier = 1;

template <class T, int kCols>
struct OneWaveGemm {
  static constexpr bool kFp8 = sizeof(T) == 1;
  static constexpr int kBlockK = K_TILE_BYTES / sizeof(T);
  // In bytes, from one row of partial sums to the next.
  static constexpr int kPitch = 4 * (kCols + PARTIAL_PADDING);

  const OneWaveParams &p;
  const OneWaveShape &shape;
  const Gemm &gemm;
  const uint32_t smem;
  const int warp = ptx::warp_uniform(threadIdx.x / 32), lane = threadIdx.x % 32;
  const int rank = __clusterRelativeBlockRank();
  const int row = blockIdx.y * shape.rows, col = __clusterIdx().x * kCols;
  const int first_k_tile = rank * shape.k_tiles_per_split;
  const int num_k_tiles = min(shape.k_tiles - first_k_tile, shape.k_tiles_per_split);
  // The mbarrier at `smem` counts the bytes of the other CTAs' partial sums.
  Pipeline pipeline = {smem + ONE_WAVE_CONTROL_BYTES, smem + 16, shape.stages, shape.a_bytes + kCols * K_TILE_BYTES};

  __device__ __forceinline__ int matrix(int side) const { return p.is_shared[side] ? 0 : blockIdx.z; }

  __device__ __forceinline__ void load_operands() {
    const uint64_t b_hint = p.b_read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, pipeline.advance()) {
      const int k = (first_k_tile + k_tile) * kBlockK;
      const uint32_t full = pipeline.full_barrier();
      pipeline.producer_acquire();
      ptx::mbarrier_arrive_expect_tx(full, p.load_bytes);
      ptx::tma_load_3d(pipeline.buffer() + shape.a_bytes, &p.maps[1], k, col, matrix(1), full, b_hint);
      ptx::tma_load_3d(pipeline.buffer(), &p.maps[0], k, row, matrix(0), full, ptx::kEvictNormal);
    }
  }

  // Waits for a stage, issues its MMAs, and gives its empty barrier.
  __device__ __forceinline__ uint32_t issue_mmas(float (&acc)[kCols / 2], bool accumulates) {
    const uint64_t a = ptx::gmma_desc_k_major(pipeline.buffer() + warp / 4 * 64 * K_TILE_BYTES);
    const uint64_t b = ptx::gmma_desc_k_major(pipeline.buffer() + shape.a_bytes);
    const uint32_t empty = pipeline.empty_barrier();
    pipeline.consumer_wait();
    pipeline.advance();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::wgmma<T>(acc, a + i * ptx::kGmmaStepKMajor, b + i * ptx::kGmmaStepKMajor, accumulates || i > 0);
    ptx::wgmma_commit_group();
    return empty;
  }

  // One k-tile's MMAs stay in flight while the next one's are issued, so each stage is released an iteration late.
  __device__ __forceinline__ void mainloop_16_bits(float (&acc)[kCols / 2]) {
    uint32_t in_flight = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile) {
      const uint32_t empty = issue_mmas(acc, true);
      ptx::wgmma_wait_group<1>();
      if (k_tile > 0) warp_arrive(in_flight);
      in_flight = empty;
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc);
  }

  // The warp's block scales: a line of all the k-tiles for each of its 16 rows, and one for B.
  __device__ __forceinline__ uint32_t scales() const {
    return smem + shape.scales_offset + warp * 17 * 4 * shape.scale_pitch;
  }

  __device__ __forceinline__ void load_scales(const TileOperands &work) const {
    const int pitch = 4 * shape.scale_pitch;
    const int rows = work.a.scales ? work.a.rows - 16 * warp : 0;
#pragma unroll 1
    for (int k_tile = lane; k_tile < num_k_tiles; k_tile += 32) {
      const int64_t k_block = first_k_tile + k_tile;
      const uint32_t to = scales() + 4 * k_tile;
      if (work.b.scales) ptx::cp_async_b32(to + 16 * pitch, work.b.scales + k_block * work.b.scale_k_stride);
      const float *a = work.a.scales + 16 * warp * work.a.scale_row_stride + k_block * work.a.scale_k_stride;
#pragma unroll
      for (int i = 0; i < 16; ++i, a += work.a.scale_row_stride) {
        if (i < rows) ptx::cp_async_b32(to + i * pitch, a);
      }
    }
    ptx::cp_async_commit_group();
  }

  // Each k-tile's product is scaled and promoted on CUDA cores, as in DeepGEMM. There may be no other warpgroup to keep
  // the tensor cores busy meanwhile, so the narrow tile takes two k-tiles at a time.
  __device__ __forceinline__ void mainloop_fp8(const WorkTile &work, float (&acc)[kCols / 2]) {
    const bool has_a = !gemm.outer_scales && work.a.scales, has_b = !gemm.outer_scales && work.b.scales;
    const uint32_t scales = this->scales(), pitch = 4 * shape.scale_pitch;
    const uint32_t own = ptx::keep_in_register(scales + lane / 4 * pitch);
    float products[2][kCols / 2];
    const auto scales_of = [&](int k_tile) {
      const float b = has_b ? ptx::ld_shared_f32(scales + 16 * pitch + 4 * k_tile) : 1.0f;
      return float2{has_a ? ptx::ld_shared_f32(own + 4 * k_tile) * b : b,
                    has_a ? ptx::ld_shared_f32(own + 8 * pitch + 4 * k_tile) * b : b};
    };
    const auto promote = [&](float (&product)[kCols / 2], float2 scale, uint32_t empty) {
      ptx::wgmma_fence_operand(product);
      warp_arrive(empty);
#pragma unroll
      for (int i = 0; i < kCols / 2; ++i) acc[i] = fmaf(product[i], i / 2 % 2 ? scale.y : scale.x, acc[i]);
    };
    ptx::cp_async_wait_group<0>();
    __syncwarp();
    int k_tile = 0;
#pragma unroll 1
    for (; kCols == 64 && k_tile + 1 < num_k_tiles; k_tile += 2) {
      const float2 first = scales_of(k_tile), second = scales_of(k_tile + 1);
      const uint32_t first_empty = issue_mmas(products[0], false), second_empty = issue_mmas(products[1], false);
      ptx::wgmma_wait_group<1>();
      promote(products[0], first, first_empty);
      ptx::wgmma_wait_group<0>();
      promote(products[1], second, second_empty);
    }
#pragma unroll 1
    for (; k_tile < num_k_tiles; ++k_tile) {
      const float2 scale = scales_of(k_tile);
      const uint32_t empty = issue_mmas(products[0], false);
      ptx::wgmma_wait_group<0>();
      promote(products[0], scale, empty);
    }
    if (gemm.outer_scales) apply_outer_scales<1, kCols>(work, acc, 16 * warp, 0);
  }

  __device__ __forceinline__ void describe_operands(TileOperands &work) const {
    const auto take_scales = [&](OperandTile &tile, const Scales &scales, int first) {
      tile.take_scales(scales, blockIdx.z * scales.group_stride + first * scales.mn_stride);
    };
    work.a.rows = min(static_cast<int>(gemm.m) - row, shape.rows);
    work.b.rows = min(static_cast<int>(gemm.output.cols) - col, kCols);
    take_scales(work.a, gemm.a.scales, row);
    take_scales(work.b, gemm.b.scales, gemm.outer_scales ? col : col / SCALE_BLOCK);
  }

  // Also prefetches what the epilogue will read.
  __device__ __forceinline__ void describe_output(WorkTile &work) const {
    const int64_t group = blockIdx.z;
    work.output = output_at(gemm.epilogue, gemm.output, group * gemm.y_group_stride, group * gemm.c_group_stride,
                            group * gemm.output.bias_group_stride, row, col);
    work.output.cols = work.b.rows;
    work.alpha = value_of(gemm.epilogue.alpha, group);
    work.beta = work.output.c ? value_of(gemm.epilogue.beta, group) : 0.0f;
    if (rank == 0) prefetch_c(gemm.epilogue, work, threadIdx.x, 2 * shape.rows);
    if (threadIdx.x >= work.b.rows) return;
    if (work.output.bias) ptx::prefetch_l2(work.output.bias + threadIdx.x * size_of(gemm.epilogue.bias_dtype));
    if (kFp8 && gemm.outer_scales && work.b.scales)
      ptx::prefetch_l2(work.b.scales + threadIdx.x * work.b.scale_row_stride);
  }

  // A row's place among those of the CTA that takes it.
  __device__ __forceinline__ int slot_of(int tile_row) const { return tile_row * p.reciprocal_splits >> 16; }

  // The sums for CTA `owner`, which overwrite the stages, and those that have come from CTA `sender`.
  __device__ __forceinline__ int part_bytes() const { return shape.slots * kPitch; }
  __device__ __forceinline__ uint32_t part_for(int owner) const { return pipeline.buffers + owner * part_bytes(); }
  __device__ __forceinline__ uint32_t part_from(int sender) const {
    return smem + shape.partials_offset + sender * part_bytes();
  }

  // Stages the sums as [owner][slot][column], and sends the other CTAs theirs.
  __device__ __forceinline__ void send_sums(const WorkTile &work, const float (&acc)[kCols / 2]) const {
    sync_consumers();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int tile_row = 16 * warp + 8 * half + lane / 4, slot = slot_of(tile_row);
      const uint32_t to = part_for(tile_row - slot * shape.splits) + slot * kPitch + lane % 4 * 8;
      if (tile_row >= work.a.rows) break;
#pragma unroll
      for (int i = 0; i < kCols / 8; ++i) stage_pair(to + 32 * i, &acc[4 * i + 2 * half], work.alpha);
    }
    if (shape.splits == 1) return sync_consumers();
    ptx::fence_proxy_async();
    ptx::cluster_wait();
    sync_consumers();
    for (int owner = warp; owner < shape.splits; owner += shape.rows / 16) {
      if (owner != rank && ptx::elect_one_sync())
        ptx::bulk_copy_to_cluster(part_from(rank), part_for(owner), part_bytes(), smem, owner);
    }
  }

  __device__ __forceinline__ void sync_consumers() const {
    if (shape.rows == GEMM_ROWS) return ptx::named_barrier_sync<kConsumerBarrier, 2 * GEMM_ROWS>();
    ptx::named_barrier_sync<kConsumerBarrier, GEMM_ROWS>();
  }

  // A thread takes four columns of every few rows.
  __device__ __forceinline__ void reduce_and_store(const WorkTile &work) const {
    constexpr int kLanes = kCols / 4;
    const int first = threadIdx.x / kLanes, step = 2 * shape.rows / kLanes, own_col = threadIdx.x % kLanes * 4;
    if (first >= step) return;
    const auto row_of = [&](int i) { return (first + i * step) * shape.splits + rank; };
    const auto read = [&](int block, float (&sums)[4][4]) {
      if (shape.splits > 1) ptx::mbarrier_wait(smem, 0);
      for_each_element(sums, [](float &sum, int, int) { sum = 0; });
#pragma unroll 1
      for (int split = 0; split < shape.splits; ++split) {
        const uint32_t from = (split == rank ? part_for(rank) : part_from(split)) + 4 * own_col;
        float part[4][4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          unpack_vec<f32>(ptx::ld_shared_v4(from + min(first + (4 * block + i) * step, shape.slots - 1) * kPitch),
                          part[i]);
        for_each_element(sums, [&](float &sum, int i, int j) { sum += part[i][j]; });
      }
    };
    const EpilogueOp op = {gemm.epilogue, work.output, 0, 1.0f, work.beta};
    const RowTile rows = {0, 0, work.a.rows};
    if (!op.template try_store_plain<std::conditional_t<kFp8, bf16, T>, 4>(rows, row_of, own_col, read))
      op.template store_blocks<4, false>(rows, row_of, own_col, read);
  }

  __device__ __forceinline__ void consume(bool pdl) {
    WorkTile work;
    describe_operands(work);
    grid_dependency_sync(pdl);
    if (kFp8 && !gemm.outer_scales) load_scales(work);
    describe_output(work);

    float acc[kCols / 2] = {};
    if constexpr (kFp8) {
      mainloop_fp8(work, acc);
    } else {
      mainloop_16_bits(acc);
    }
    send_sums(work, acc);
    reduce_and_store(work);
  }

  __device__ __forceinline__ void run(bool pdl) {
    const int consumer_warps = shape.rows / 16;
    if (warp < consumer_warps) {
      init_by_warps(pipeline, warp, consumer_warps, consumer_warps);
    } else if (ptx::elect_one_sync()) {
      ptx::prefetch_tensormap(&p.maps[1]);
      ptx::prefetch_tensormap(&p.maps[0]);
      ptx::mbarrier_init(smem, 1);
      ptx::fence_cluster_mbarrier_init();
    }
    __syncthreads();
    if (shape.splits > 1) ptx::cluster_arrive_relaxed();
    if (warp < consumer_warps) return consume(pdl);
    grid_dependency_sync(pdl);
    if (ptx::elect_one_sync()) {
      load_operands();
      ptx::mbarrier_arrive_expect_tx(smem, (shape.splits - 1) * part_bytes());
    }
    __syncwarp();
    if (shape.splits == 1) return;
    // No CTA may exit while a copy still reads or writes its shared memory.
    ptx::cluster_wait();
    ptx::mbarrier_wait(smem, 0);
    ptx::cluster_sync_relaxed();
  }
};

#define MXP_DEFINE(T, cols)                                                           \
  MXP_KERNEL(one_wave_##cols##_##T, OneWaveParams, 2 * GEMM_ROWS + 32, 1) {           \
    extern __shared__ __align__(1024) uint8_t smem[];                                 \
    OneWaveGemm<T, cols>{p, p.shape, p.gemm, ptx::smem_address(smem)}.run(first.pdl); \
  }
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)
MXP_FOR_HALVES(MXP_DEFINE, 160)
static_assert(ONE_WAVE_WIDEST_COLS == 160);
MXP_DEFINE(e4m3, 64)
MXP_DEFINE(e4m3, 128)

}  // namespace mxp
