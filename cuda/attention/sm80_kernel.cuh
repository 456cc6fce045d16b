// O = softmax(scale * Q * K^T) * V by `mma.sync`, from sm_80 on, for heads of up to kHeadDim, after FlashAttention-2.
//
// A block takes a tile of the queries that share a KV head, and each of its four warps one or two m-tiles of 16. Shared
// memory holds Q and one n-block each of K and V, as 16-bit panels in the 128-byte swizzle. V loads during Q * K^T, and
// the next K during P * V. Strict FP8 first makes a pass over K alone.
//
// Bound about equally by the tensor cores and shared-memory bandwidth.
//
// Without kOptions the planner guarantees no paged cache, and inputs and output of type T in aligned vectors of eight.
#pragma once

#include "attention/epilogue.cuh"
#include "attention/scheduler.cuh"
#include "attention/sm80_tiles.cuh"
#include "ptx/registers.cuh"

namespace mxp {

template <class T, int kHeadDim, bool kOptions>
struct MmaAttention {
  static constexpr int kBlockM = kOptions ? MMA_OPTIONS_BLOCK_M : MMA_BLOCK_M[kSizeClass<kHeadDim>];
  static constexpr int kBlockN = MMA_BLOCK_N;
  static constexpr int kValueDim = kValueDimOf<kHeadDim>;
  static constexpr int kMTiles = kBlockM / (MMA_THREADS / 2);
  static constexpr int kRowsPerCopy = MMA_THREADS / 8;
  static constexpr int kQPanelBytes = kBlockM * kSwizzleBytes;
  static constexpr int kKvPanelBytes = kBlockN * kSwizzleBytes;
  static constexpr int kKOffset = kHeadDim / 64 * kQPanelBytes;
  static constexpr int kVOffset = kKOffset + kHeadDim / 64 * kKvPanelBytes;
  static constexpr int kWorkOffset = kVOffset + kValueDim / 64 * kKvPanelBytes;
  static constexpr bool kMayBeStrict = kOptions && std::is_same_v<T, f16>;
  using OnlineSoftmax = Softmax<2, kBlockN, kOptions, kOptions>;

  const AttentionParams &p;
  const WorkTile &work;
  const uint32_t smem;
  const Attention &a = p.attention;
  const int lane = threadIdx.x % 32;
  const int first_row = threadIdx.x / 32 * 16 * kMTiles;
  float scores[kMTiles][kBlockN / 2], acc_o[kMTiles][kValueDim / 2] = {};

  // With two m-tiles of the widest accumulators, addresses that are hoisted out of the mainloop would spill.
  static __device__ __forceinline__ uint32_t unhoisted(uint32_t value) {
    return kMTiles * kValueDim == 256 ? ptx::keep_in_register(value) : value;
  }

  template <int kDim>
  __device__ __forceinline__ void load_kv(int at, const Tensor &tensor, int dim, int first_key) const {
    constexpr int kPanels = kDim / 64;
    if constexpr (kOptions) {
      gather_tile<T, MMA_THREADS, kBlockN, kPanels, true>(smem + at, tensor, a.kv_dtype, dim, [&](int i) {
        return KvSlot::of(a, work, first_key + i).in(a, tensor, work.kv_head);
      });
    } else {
      // A thread copies one 16-byte chunk of every kRowsPerCopy-th row.
      const uint32_t thread = unhoisted(threadIdx.x);
      const int copy_row = thread / 8, col = thread % 8 * 8;
      const uint8_t *from =
          address_of(tensor, work.sequence, work.kv_head, work.keys.start + first_key + copy_row) + 2 * col;
      const uint32_t to = smem + at + swizzle_128b(copy_row, col / 8);
      const int rows_left = work.keys.length - first_key - copy_row;
      const auto copy = [&](auto one) {
#pragma unroll
        for (int i = 0; i < kBlockN; i += kRowsPerCopy, from += kRowsPerCopy * tensor.pitches[2]) {
#pragma unroll
          for (int panel = 0; panel < kPanels; ++panel)
            one(to + panel * kKvPanelBytes + i * kSwizzleBytes, from + panel * kSwizzleBytes,
                i < rows_left && col + 64 * panel < dim);
        }
      };
      if (first_key + kBlockN <= work.keys.length && dim == kDim) {
        copy([](uint32_t to, const uint8_t *from, bool) { ptx::cp_async(to, from); });
      } else {
        copy(ptx::cp_async_zfill);
      }
    }
    ptx::cp_async_commit_group();
  }

  __device__ __forceinline__ void gemm_qk() {
    const uint32_t rows = unhoisted(smem + swizzle_128b(first_row + lane % 16, lane / 16));
    const uint32_t keys = smem + kKOffset + swizzle_128b(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    for_m_tiles([&](int s) { clear(scores[s]); });
#pragma unroll
    for (int k_step = 0; k_step < kHeadDim / 16; ++k_step) {
      uint32_t q[kMTiles][4], k[4];
      for_m_tiles([&](int s) { ptx::ldmatrix(q[s], along_head(rows, k_step, kQPanelBytes) + 16 * s * kSwizzleBytes); });
#pragma unroll
      for (int i = 0; i < kBlockN / 16; ++i) {
        ptx::ldmatrix(k, along_head(keys, k_step, kKvPanelBytes) + 16 * i * kSwizzleBytes);
        for_m_tiles([&](int s) { mma_16x16<T>(scores[s] + 8 * i, q[s], k); });
      }
    }
  }

  __device__ __forceinline__ void gemm_pv() {
    const uint32_t values = unhoisted(smem + kVOffset + swizzle_128b(lane % 16, lane / 16));
#pragma unroll
    for (int i = 0; i < kBlockN / 16; ++i) {
      uint32_t p_frag[kMTiles][4], v[4];
#pragma unroll
      for (int j = 0; j < 4 * kMTiles; ++j)
        p_frag[j / 4][j % 4] = pack<T>(scores[j / 4][8 * i + j % 4 * 2], scores[j / 4][8 * i + j % 4 * 2 + 1]);
#pragma unroll
      for (int k_step = 0; k_step < kValueDim / 16; ++k_step) {
        ptx::ldmatrix_trans(v, along_head(values, k_step, kKvPanelBytes) + 16 * i * kSwizzleBytes);
        for_m_tiles([&](int s) { mma_16x16<T>(acc_o[s] + 8 * k_step, p_frag[s], v); });
      }
    }
  }

  template <class Visit>
  static __device__ __forceinline__ void for_m_tiles(Visit visit) {
#pragma unroll
    for (int s = 0; s < kMTiles; ++s) visit(s);
  }

  __device__ __forceinline__ void run() {
    Finalizer finalizer = {p};
    OnlineSoftmax upper(a, work, first_row + lane / 4);
    OnlineSoftmax lower(a, work, first_row + 16 + lane / 4);
    const auto softmax = [&](int s) -> OnlineSoftmax & { return s == 0 ? upper : lower; };
    const bool strict = kMayBeStrict && a.strict;
    // Beside a decoding sequence's few rows, most warps only load.
    const bool has_rows = !kOptions || ptx::warp_uniform(first_row < work.rows);
    const int n_blocks = ptx::warp_uniform(work.n_blocks);
    const int start = ptx::warp_uniform(work.first_key);

    // Prologue: Q and the first K.
    if (n_blocks > 0) {
      gather_tile<T, MMA_THREADS, kBlockM, kHeadDim / 64, kOptions>(
          smem, a.q, a.q_dtype, a.head_dim, [&](int row) { return work.row_in(a.q, work.query(row)); });
      load_kv<kHeadDim>(kKOffset, a.k, a.head_dim, work.first_key);
    }

    // Mainloop. Strict mode's first pass counts from -n_blocks.
    const auto first_key = [&](int n_block) {
      return start + (kMayBeStrict && n_block < 0 ? n_block + n_blocks : n_block) * kBlockN;
    };
#pragma unroll 1
    for (int n_block = strict ? -n_blocks : 0;; ++n_block) {
      if (strict && n_block == 0) upper.normalize(finalizer);
      if (n_block == n_blocks) break;
      const bool has_pv = !kMayBeStrict || n_block >= 0;
      wait_loads();

      // S = Q * K^T, while V loads.
      if (has_pv) load_kv<kValueDim>(kVOffset, a.v, a.value_dim, first_key(n_block));
      if (has_rows) gemm_qk();
      wait_loads();

      // The softmax and O += P * V, while the next K loads.
      if (n_block + 1 < n_blocks) load_kv<kHeadDim>(kKOffset, a.k, a.head_dim, first_key(n_block + 1));
      if (!has_rows) continue;
      for_m_tiles([&](int s) { softmax(s).mask.apply(scores[s], first_key(n_block)); });
      for_m_tiles([&](int s) {
        float correction[2];
        if (!has_pv) return void(softmax(s).template online_softmax<PolicyStrict>(scores[s], correction));
        if (strict) {
          softmax(s).normalized_p(scores[s]);
#pragma unroll
          for (float &value : scores[s]) value = round_to(a.fp8, value);
        } else if (softmax(s).template online_softmax<Policy16Bit>(scores[s], correction)) {
          rescale(acc_o[s], correction);
        }
        softmax(s).mask.apply_dropout(scores[s], first_key(n_block));
      });
      if (has_pv) gemm_pv();
    }

    // Epilogue.
    if (!has_rows) return;
    for_m_tiles([&](int s) {
      float factors[2] = {softmax(s).strict_factor(0), softmax(s).strict_factor(1)};
      if (!strict) finalize_rows<Policy16Bit>(finalizer, softmax(s), factors);
      store_output<T, kMayBeStrict, !kOptions>(finalizer, work, softmax(s).mask.row, acc_o[s], factors);
    });
    if (kMayBeStrict) finalizer.reduce_amax();
  }
};

template <class T, int kHeadDim, bool kOptions>
__device__ __forceinline__ void attention(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  using Kernel = MmaAttention<T, kHeadDim, kOptions>;
  grid_dependency_sync(tile.pdl);
  const WorkTile &work = work_of_block<Kernel::kBlockN, kOptions>(smem + Kernel::kWorkOffset, p, tile.x);
  if (work.rows > 0) Kernel{p, work, ptx::smem_address(smem)}.run();
}

#define MXP_DEFINE_DIM(T, options, dim) \
  MXP_KERNEL(mma_##dim##_##T, AttentionParams, MMA_THREADS, 2) { attention<T, dim, options>(p, this_tile(first)); }
#define MXP_DEFINE(T, options) \
  MXP_DEFINE_DIM(T, options, 64) MXP_DEFINE_DIM(T, options, 128) MXP_DEFINE_DIM(T, options, 256)

}  // namespace mxp
