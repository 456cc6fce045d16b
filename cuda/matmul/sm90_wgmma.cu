// y = x * dequantize(w)^T on Hopper, for 32 to 256 tokens a block.
//
// A block takes 128 rows. The copy engine brings the packed weight, a slice of 128 bytes from each row at a time, and
// x, 64 values at a time, into two rings; a producer thread drives each. Two consumer warpgroups of 64 rows each decode
// the weight into registers, as `wgmma`'s A operand, while their last products still run. The blocks of a cluster share
// out K, and add up their sums in a fixed order through each other's shared memory.
//
// Decoding bounds the speed of the narrow tiles, and the tensor cores that of the widest.
//
// The planner guarantees what the streaming kernel needs, and that each block of a cluster gets a slice. For a
// batch-invariant call the buffers may lie anywhere; the producer warps then do the copying themselves.

#include "matmul/decoders.cuh"
#include "matmul/mapped.cuh"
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

constexpr int kConsumerWarps = WGMMA_ROWS / 16, kConsumers = 32 * kConsumerWarps;
// The values of K in a stage of x.
constexpr int kStageDepth = 64;

__device__ __forceinline__ void sync_consumers() { ptx::named_barrier_sync<1, kConsumers>(); }

template <class T, class Format, int kTokens>
struct Mainloop {
  using Decode = Decoder<T, Format>;
  static constexpr int kStagesPerSlice = Decode::kSliceValues / kStageDepth;

  const WgmmaParams &p;
  const Rows &rows;
  const RowTile tokens;
  const int rank, first_slice, end_slice;
  Pipeline weights, x;

  // Only with experts has the block already waited for earlier kernels.
  __device__ __forceinline__ void await_inputs() const {
    if (!p.matmul.groups.ends) ptx::griddepcontrol_wait();
  }

  // Two warps fill each ring.
  __device__ __forceinline__ void produce_unmapped() {
    await_inputs();
    const Matrix matrix{rows.product.weight, tokens.group};
    const int64_t pitch = p.matmul.x_row_stride * sizeof(T);
    const bool for_x = threadIdx.x >= kConsumers + 64;
    const GlobalTile lines =
        for_x ? GlobalTile{p.matmul.x + tokens.first * pitch, pitch, tokens.count, p.matmul.k * 2}
              : GlobalTile{matrix.data() + matrix.index(rows.first, 0) / Decode::kPerByte,
                           matrix.p.stored_cols / Decode::kPerByte, rows.count, p.matmul.k / Decode::kPerByte};
    Pipeline ring{for_x ? x.buffers : weights.buffers, for_x ? x.barriers : weights.barriers,
                  for_x ? x.stages : weights.stages, for_x ? x.stage_bytes : weights.stage_bytes};
    const int per_slice = for_x ? kStagesPerSlice : 1;
    for (int i = first_slice * per_slice; i < end_slice * per_slice; ++i, ring.advance()) {
      ring.producer_acquire();
      load_swizzled(ring.buffer(), lines.from(0, i * kSwizzleBytes), lines.rows, threadIdx.x % 64, 64);
      cp_async_wait_and_fence();
      ptx::mbarrier_arrive(ring.full_barrier());
    }
  }

  __device__ __forceinline__ void produce() {
    if (!p.mapped) return produce_unmapped();
    const TensorMap *map = &p.maps.weights[rows.product_index];
    const int matrix = mapped_matrix({rows.product.weight, tokens.group});
    if (threadIdx.x == kConsumers) {
      for (int slice = first_slice; slice < min(end_slice, first_slice + weights.stages + 1); ++slice) {
        ptx::tma_prefetch_3d(map, slice * SLICE_BYTES, rows.first, matrix);
      }
    }
    if (threadIdx.x == kConsumers + 32) ptx::prefetch_tensormap(&p.x_map);
    await_inputs();
    if (threadIdx.x == kConsumers) {
      for (int slice = first_slice; slice < end_slice; ++slice)
        weights.tma_load(map, slice * SLICE_BYTES, rows.first, matrix, weight_policy(p.maps));
    } else if (threadIdx.x == kConsumers + 32) {
      for (int i = first_slice * kStagesPerSlice; i < end_slice * kStagesPerSlice; ++i)
        x.tma_load(&p.x_map, i * kStageDepth, tokens.first, 0, ptx::kEvictNormal);
    }
  }

  // Where threads write the stage next, each reader says itself that it is done, which race checkers can follow.
  __device__ __forceinline__ void release_weights() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0 || !p.mapped) ptx::mbarrier_arrive(weights.empty_barrier());
  }

  // Decodes the operands that meet stage `stage` of the slice's x. `line` is the address of this lane's first row.
  __device__ __forceinline__ void decode(const Decode &decoder, const typename Decode::Scales &scales, uint32_t line,
                                         int stage, uint32_t (&a)[4][4]) const {
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    const auto address = [&](int row, int byte) { return line + row * 8 * SLICE_BYTES + (byte ^ 16 * g); };
    uint4 chunks[2];
    uint32_t scale;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int byte = (stage * kStageDepth + 16 * step) / Decode::kPerByte;
      if (byte % Decode::Scales::kBytes == 0) scale = scales.of_byte(byte);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        uint32_t codes;
        if constexpr (Decode::kPerByte == 1) {
          codes = ptx::ld_shared_u16(address(r % 2, byte) + r / 2 * 8 + 2 * q);
        } else {
          // The quad's lanes read the same words, and each takes byte q of them.
          uint4 &chunk = chunks[r % 2];
          if (step % 2 == 0 && r < 2) chunk = ptx::ld_shared_v4(address(r, byte));
          codes = step % 2 == 0 ? (r < 2 ? chunk.x : chunk.y) : (r < 2 ? chunk.z : chunk.w);
        }
        a[step][r] = decoder.pair(codes, Decode::pick(Decode::kPerByte == 2 ? q : 0), scale, r % 2);
      }
    }
  }

  __device__ __forceinline__ void multiply(Tables &tables, float (&sums)[kTokens / 2]) {
    const Matrix matrix{rows.product.weight, tokens.group};
    Decode decoder(matrix, rows.first, p.matmul.k, tables, !p.mapped);
    const int line = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int mine[] = {min(line, rows.count - 1), min(line + 8, rows.count - 1)};
    decoder.prefetch_scales(rows, first_slice * Decode::kSliceValues, end_slice * Decode::kSliceValues);
    await_inputs();
    typename Decode::Fetched fetched = decoder.fetch(mine, first_slice);
    decoder.finish_tables(tables, matrix, sync_consumers);

    // One set of operands is decoded while the products of the other run.
    uint32_t a[2][4][4], running = 0;
    for (int slice = first_slice; slice < end_slice; ++slice) {
      const typename Decode::Scales scales = decoder.scales(fetched);
      fetched = decoder.fetch(mine, slice + 1);
      weights.consumer_wait();
#pragma unroll
      for (int stage = 0; stage < kStagesPerSlice; ++stage) {
        decode(decoder, scales, weights.buffer() + line * SLICE_BYTES, stage, a[stage % 2]);
        x.consumer_wait();
        ptx::wgmma_fence();
#pragma unroll
        for (int step = 0; step < 4; ++step)
          ptx::wgmma<T>(sums, a[stage % 2][step], ptx::gmma_desc_k_major(x.buffer()) + 2 * step);
        ptx::wgmma_commit_group();
        if (stage == kStagesPerSlice - 1) release_weights();
        ptx::wgmma_wait_group<1>();
        if (stage > 0 || slice > first_slice) warp_arrive(running);
        running = x.empty_barrier();
        x.advance();
      }
      weights.advance();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(sums);
  }

  // The sums go to shared memory by token, over the tables and rings, and each block of the cluster finishes some
  // tokens.
  __device__ __forceinline__ void finish(float *staging, const float (&sums)[kTokens / 2]) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, split = p.shape.split;
    const EpilogueOp epilogue_op = EpilogueOp::of(p.matmul.epilogue, rows.product.output, tokens.group,
                                                  Decode::last_factor(Matrix{rows.product.weight, tokens.group}));
    sync_consumers();
    float *mine = staging + lane % 4 * 2 * WGMMA_STAGING_PITCH + 16 * warp + lane / 4;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) mine[(i / 4 * 8 + i % 2) * WGMMA_STAGING_PITCH + i / 2 % 2 * 8] = sums[i];
    split > 1 ? ptx::cluster_sync() : sync_consumers();
    const auto read = [&](const int (&lines)[4], float (&out)[4][4]) {
      const auto at = [&](int i) { return staging + lines[i] * WGMMA_STAGING_PITCH + 4 * lane; };
#pragma unroll
      for (int i = 0; i < 4; ++i)
        unpack_vec<f32>(split == 1 ? *reinterpret_cast<const uint4 *>(at(i)) : uint4{}, out[i]);
#pragma unroll 2
      for (int block = 0; block < (split > 1 ? split : 0); ++block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 part = ptx::ld_shared_cluster(ptx::smem_address(at(i)), block);
          out[i][0] += part.x, out[i][1] += part.y, out[i][2] += part.z, out[i][3] += part.w;
        }
      }
    };
    epilogue_op.store_columns(tokens, warp * split + rank, kConsumerWarps * split, rows.first + 4 * lane, read);
    // No block may leave while another still reads its shared memory.
    if (split > 1) ptx::cluster_sync_relaxed();
  }
};

template <class T, class Format, int kTokens>
__device__ __forceinline__ void multiply(const WgmmaParams &p, Tile tile) {
  using Work = Mainloop<T, Format, kTokens>;
  // The swizzled stages must start on 1024 bytes, as the tables' size keeps them.
  extern __shared__ __align__(1024) float memory[];
  static_assert(sizeof(Tables) % 1024 == 0);
  Tables &tables = *reinterpret_cast<Tables *>(memory);
  const WgmmaShape &shape = p.shape;
  const uint32_t block = tile.x, row_tile = block / shape.split, rank = block % shape.split;
  const Rows rows = Rows::find(p.matmul, row_tile, WGMMA_ROWS);
  Work::Decode::fill_byte_table(tables, rows.product.weight);
  if (p.matmul.groups.ends) ptx::griddepcontrol_wait();
  const RowTile tokens = find_row_tile<kTokens>(p.matmul.groups, tile.y);
  if (!has_work(p.matmul, rows, tokens)) return;

  const uint32_t slices = (static_cast<uint32_t>(p.matmul.k) - 1) / Work::Decode::kSliceValues + 1;
  const uint32_t base = ptx::smem_address(memory), weights = base + TABLE_BYTES, barriers = base + shape.barriers_at;
  Work work{p,
            rows,
            tokens,
            static_cast<int>(rank),
            static_cast<int>(slices * rank / shape.split),
            static_cast<int>(slices * (rank + 1) / shape.split),
            {weights, barriers, shape.weight_stages, WGMMA_ROWS * SLICE_BYTES},
            {weights + shape.weight_stages * WGMMA_ROWS * SLICE_BYTES, barriers + WGMMA_BARRIER_BYTES / 2,
             shape.x_stages, kTokens * kStageDepth * sizeof(T)}};
  work.weights.init(p.mapped ? kConsumerWarps : kConsumers, p.mapped ? 1 : 64);
  work.x.init(kConsumerWarps, p.mapped ? 1 : 64);
  __syncthreads();
  if (threadIdx.x >= kConsumers) {
    ptx::setmaxnreg_dec<56>();
    work.produce();
  } else {
    ptx::setmaxnreg_inc<224>();
    float sums[kTokens / 2] = {};
    work.multiply(tables, sums);
    work.finish(memory, sums);
  }
}

#define MXP_DEFINE(T, name, Format, tokens)                                  \
  MXP_KERNEL(wgmma_##name##_##tokens##_##T, WgmmaParams, WGMMA_THREADS, 1) { \
    multiply<T, Format, tokens>(p, this_tile(first));                        \
  }
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 32)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 64)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 128)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 256)

}  // namespace mxp
