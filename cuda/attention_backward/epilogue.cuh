// The tensor-core kernels' epilogue: stores a warp's 16 rows of gradients straight from the accumulators.
#pragma once

#include "attention/fragment.cuh"
#include "attention_backward/pass.cuh"
#include "ptx/global.cuh"

namespace mxp {

// The heads are whole, aligned vectors of eight.
template <class T, Pass kPass, int kCount>
__device__ __forceinline__ void store_rows(const Tensor &gradient, int dim, const PassTile<kPass> &tile, int first_row,
                                           int first_col, const float (&acc)[kCount], float factor) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + threadIdx.x % 32 / 4 + 8 * r, col = first_col + threadIdx.x % 4 * 8;
    const int count = row < tile.rows && gradient.base ? dim - col : 0;
    uint8_t *head = address_of(gradient, tile.sequence, tile.row_head, tile.row_tokens().start + tile.first_row + row);
#pragma unroll
    for (int i = 0; i < kCount / 16; ++i) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float *pair = acc + 16 * i + 4 * j + 2 * r;
        words[j] = pack<T>(pair[0] * factor, pair[1] * factor);
      }
      const uint4 eight = transpose_in_quad({words[0], words[1], words[2], words[3]});
      if (32 * i < count) ptx::st_global_v4(reinterpret_cast<T *>(head) + col + 32 * i, eight);
    }
  }
}

// The sums of dS and of P, with the factors that they still lack: the scale, and dropout's gain.
template <class T, Pass kPass, int kDsCount, int kPCount>
__device__ __forceinline__ void store_gradients(const Backward &b, const PassTile<kPass> &tile, int first_row,
                                                const float (&acc_ds)[kDsCount], const float (&acc_p)[kPCount],
                                                int first_col = 0) {
  const Attention &a = b.attention;
  if constexpr (PassTraits<kPass>::kSumsDs)
    store_rows<T>(kPass == Pass::Dq ? b.grad_q : b.grad_k, a.head_dim, tile, first_row, first_col, acc_ds, a.scale);
  if constexpr (PassTraits<kPass>::kSumsP)
    store_rows<T>(b.grad_v, a.value_dim, tile, first_row, first_col, acc_p, a.dropout.gain);
}

}  // namespace mxp
