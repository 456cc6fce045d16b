// The chunked form of the gated delta rule (the WY form, as in flash-linear-attention), and what its two kernels
// share. In a chunk, with G the running sum of the log-decays:
//
//     <x_i, k_j> = sum over c of x_ic * k_jc * exp(G_ic - G_jc)
//     A_ij = beta_i * <k_i, k_j> for j < i       T = (I + A)^-1 * diag(beta)       P_ij = <q_i, k_j> for j <= i
//
//     delta = T * (V - (K * exp(G)) * S)
//     out   = (Q * exp(G)) * S + P * delta
//     S     = diag(exp(G_last)) * S + (K * exp(G_last - G))^T * delta
//
// T and P need no state, so one kernel prepares them for all chunks at once, as a record for each chunk of each
// head. The other scans the records in order. A record is laid out as it will be in shared memory, in panels with the
// 128-byte swizzle and a row for each token:
//
//   | T, P | factors | K 0-63 | Q 0-63 | K 64-127 | Q 64-127 | K 0-63 | K 64-127 |
//   '--- factored ---'-------------- times exp(G) -----------'- exp(G_last - G) -'
//
// A factored record ends early. Its scan reads q and k as they were given, and applies their norms and decays to the
// products, in f32. A full record has them applied.
#pragma once

#include "delta/batch.cuh"
#include "ptx/cp_async.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

struct alignas(16) Factors {
  // For each token: on K * S, on Q * S, and on its row of delta in the update.
  float read[CHUNK], query[CHUNK], write[CHUNK];
  // exp(G_last).
  float decay[CHUNKED_KEY_DIM];
};

constexpr int kPanelBytes = CHUNK_PANEL_BYTES;
constexpr int kFactorsOffset = kPanelBytes;
constexpr int kKeysOffset = FACTORED_RECORD_BYTES;
constexpr int kUpdateKeysOffset = kKeysOffset + KEYS_AND_QUERIES_BYTES;
static_assert(CHUNK == 32 && CHUNKED_KEY_DIM == 128 && kFactorsOffset + sizeof(Factors) <= kKeysOffset);

// Where a token's channels from `8 * vec` on lie among the keys and queries. Its query is a panel further.
__device__ __forceinline__ uint32_t key_offset(int token, int vec) {
  return vec / 8 * 2 * kPanelBytes + swizzle_128b(token, vec % 8);
}

__device__ __forceinline__ uint8_t *record_of(const ChunkedParams &p, int64_t chunk, uint32_t head) {
  return p.records + (chunk * p.rule.value_heads + head) * p.record_bytes;
}

// Starts loading a panel by `cp.async`: `rows` of up to `cols` values, and then zeros.
template <int kThreads, class T>
__device__ __forceinline__ void load_panel(uint32_t panel, const T *from, int64_t stride, int rows, int cols,
                                           int thread) {
  constexpr int kRowsAtOnce = kThreads / 8;
  const int row = thread / 8, vec = thread % 8;
  from += row * stride + 8 * vec;
#pragma unroll
  for (int i = 0; i < CHUNK; i += kRowsAtOnce, from += kRowsAtOnce * stride)
    ptx::cp_async_zfill(panel + swizzle_128b(row, vec) + i * kSwizzleBytes, from, row + i < rows && 8 * vec < cols);
}

template <int kThreads, class T>
__device__ __forceinline__ void load_keys_and_queries(uint32_t to, const RuleParams &p, const Chunk &chunk,
                                                      uint32_t key_head, int thread) {
#pragma unroll
  for (int panel = 0; panel < 4; ++panel) {
    const Strided &tensor = panel % 2 ? p.q : p.k;
    const int col = panel / 2 * 64;
    load_panel<kThreads>(to + panel * kPanelBytes, chunk.sequence.at<T>(tensor, key_head, chunk.first) + col,
                         tensor.token_stride, chunk.count, static_cast<int>(p.key_dim) - col, thread);
  }
}

}  // namespace mxp
