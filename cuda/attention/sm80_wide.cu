// O = softmax(scale * Q * K^T) * V by `mma.sync`, for heads of up to 576 with values of up to 512, within 99 KB.
//
// A block takes 32 of the queries that share a KV head. Neither Q nor O of 16 queries fits one warp's registers, so
// four warps share them along the head. Each multiplies a quarter of every panel, they add up S through shared memory,
// all do the softmax, and each keeps a quarter of O's columns.
//
//   | stage 0: 32 keys | stage 1 | each warp's share of S | work tile |
//
// Where the values are in the keys, the stages take turns. Otherwise K has the first and V the second.
//
// Bound by shared-memory bandwidth, or with few heads by memory bandwidth.
//
// The planner guarantees no strict mode.

#include "attention/epilogue.cuh"
#include "attention/scheduler.cuh"
#include "attention/sm80_tiles.cuh"

namespace mxp {

template <class T>
struct WideAttention {
  static constexpr int kBlock = MMA_WIDE_BLOCK;
  static constexpr int kPanels = WIDE_KEY_DIM / 64;
  static constexpr int kPanelBytes = kBlock * kSwizzleBytes;
  static constexpr int kQuarterCols = WIDE_VALUE_DIM / 4;

  struct Shared {
    uint8_t stages[2][kPanels * kPanelBytes];
    float4 scores[MMA_WIDE_THREADS / 32][kBlock / 8][32];
    WorkTile work;
  };

  const AttentionParams &p;
  Shared &shared;
  const Attention &a = p.attention;
  const WorkTile &work = shared.work;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int quarter = warp % 4;
  const int first_row = warp / 4 * 16;
  uint32_t q_frag[kPanels][4];
  float scores[kBlock / 2], acc_o[kQuarterCols / 2] = {};

  __device__ __forceinline__ uint32_t stage(int index) const { return ptx::smem_address(shared.stages[index]); }

  template <class Head>
  __device__ __forceinline__ void load(int to, const Tensor &tensor, DType dtype, int dim, Head head) const {
    gather_tile<T, MMA_WIDE_THREADS, kBlock, kPanels, true>(stage(to), tensor, dtype, dim, head);
    ptx::cp_async_commit_group();
  }

  __device__ __forceinline__ void load_kv(int to, bool values, int first_key) const {
    const Tensor &tensor = values ? a.v : a.k;
    load(to, tensor, a.kv_dtype, values ? a.value_dim : a.head_dim,
         [&](int i) { return KvSlot::of(a, work, first_key + i).in(a, tensor, work.kv_head); });
  }

  __device__ __forceinline__ void share_of_qk(int from) {
    const uint32_t keys = stage(from) + swizzle_128b(lane / 16 * 8 + lane % 8, 2 * quarter + lane / 8 % 2);
    clear(scores);
#pragma unroll
    for (int i = 0; i < kPanels * kBlock / 16; ++i) {
      const int panel = i / (kBlock / 16), n_tile = i % (kBlock / 16);
      uint32_t k[4];
      ptx::ldmatrix(k, keys + panel * kPanelBytes + 16 * n_tile * kSwizzleBytes);
      mma_16x16<T>(scores + 8 * n_tile, q_frag[panel], k);
    }
#pragma unroll
    for (int i = 0; i < kBlock / 8; ++i)
      shared.scores[warp][i][lane] = {scores[4 * i], scores[4 * i + 1], scores[4 * i + 2], scores[4 * i + 3]};
  }

  // In the same order in all four warps, which must agree on P.
  __device__ __forceinline__ void sum_shares() {
#pragma unroll
    for (int i = 0; i < kBlock / 8; ++i) {
      float4 sum = {};
#pragma unroll
      for (int share = 0; share < 4; ++share) sum = scaled_sum(1, shared.scores[warp - quarter + share][i][lane], sum);
      scores[4 * i] = sum.x;
      scores[4 * i + 1] = sum.y;
      scores[4 * i + 2] = sum.z;
      scores[4 * i + 3] = sum.w;
    }
  }

  __device__ __forceinline__ void gemm_pv(int from) {
    const uint32_t values =
        stage(from) + quarter * kQuarterCols / 64 * kPanelBytes + swizzle_128b(lane % 16, lane / 16);
    uint32_t p_frag[kBlock / 16][4], v[4];
    pack_probs<T>(p_frag, scores);
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
#pragma unroll
      for (int k_step = 0; k_step < kQuarterCols / 16; ++k_step) {
        ptx::ldmatrix_trans(v, along_head(values, k_step, kPanelBytes) + 16 * i * kSwizzleBytes);
        mma_16x16<T>(acc_o + 8 * k_step, p_frag[i], v);
      }
    }
  }

  __device__ __forceinline__ void run() {
    const bool has_rows = first_row < work.rows, in_keys = p.values_in_keys;
    const int n_blocks = work.n_blocks;
    Softmax<2, kBlock, true, true> softmax(a, work, first_row + lane / 4);

    // Prologue: Q passes through the second stage.
    load(1, a.q, a.q_dtype, a.head_dim, [&](int row) { return work.row_in(a.q, work.query(row)); });
    if (n_blocks > 0) load_kv(0, false, work.first_key);
    wait_loads();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      ptx::ldmatrix(q_frag[panel],
                    stage(1) + panel * kPanelBytes + swizzle_128b(first_row + lane % 16, 2 * quarter + lane / 16));

    // Mainloop.
#pragma unroll 1
    for (int n_block = 0, key = work.first_key; n_block < n_blocks; ++n_block, key += kBlock) {
      const int k_stage = in_keys ? n_block % 2 : 0;
      const bool more = n_block + 1 < n_blocks;
      wait_loads();
      if (more || !in_keys) load_kv(1 - k_stage, !in_keys, in_keys ? key + kBlock : key);
      if (has_rows) share_of_qk(k_stage);
      if (!in_keys) ptx::cp_async_wait_group<0>();
      __syncthreads();
      if (more && !in_keys) load_kv(0, false, key + kBlock);
      if (!has_rows) continue;
      float correction[2];
      sum_shares();
      softmax.mask.apply(scores, key);
      if (softmax.template online_softmax<Policy16Bit>(scores, correction)) rescale(acc_o, correction);
      softmax.mask.apply_dropout(scores, key);
      gemm_pv(in_keys ? k_stage : 1);
    }

    // Epilogue. Columns past the values' end may have come from the keys.
    if (!has_rows) return;
    constexpr bool kMayBeFp8 = std::is_same_v<T, f16>;
    Finalizer finalizer = {p};
    float factors[2];
    finalize_rows<Policy16Bit>(finalizer, softmax, factors, quarter == 0);
    if (kMayBeFp8) clear_columns_from(acc_o, a.value_dim - quarter * kQuarterCols);
    store_output<T, kMayBeFp8, false>(finalizer, work, softmax.mask.row, acc_o, factors, quarter * kQuarterCols);
    if (kMayBeFp8) finalizer.reduce_amax();
  }
};

template <class T>
__device__ __forceinline__ void attention(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  auto &shared = *reinterpret_cast<typename WideAttention<T>::Shared *>(smem);
  static_assert(sizeof shared.work <= CONTROL_BYTES);
  grid_dependency_sync(tile.pdl);
  if (work_of_block<MMA_WIDE_BLOCK, true>(&shared.work, p, tile.x).rows > 0) WideAttention<T>{p, shared}.run();
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, AttentionParams, MMA_WIDE_THREADS, 1) { attention<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, mma)

}  // namespace mxp
