// The GEMV's split-K reduction and epilogue.
//
// It runs once, while the memory idles, so its latency counts. With few tokens a thread therefore takes one value of a
// slot (gemv_schedule.cuh), and otherwise all four. It gives the same bits as `EpilogueOp`.
#pragma once

#include "format/common/integers.cuh"
#include "matmul/gemv_schedule.cuh"
#include "ptx/cluster.cuh"
#include "ptx/shared.cuh"

namespace mxp {

template <int kWarps, int kValues>
struct GemvEpilogue {
  using Values = float[kValues];
  using Vector = std::conditional_t<kValues == 4, float4, float>;
  const MatmulParams &p;
  const GemvSteps &steps;
  const WarpSchedule &schedule;
  const Tokens tokens;
  const Output &output = p.products[schedule.output_index].output;

  // One warp brings what `run` reads to L1: the bias as if it were one more token of C.
  __device__ __forceinline__ void prefetch() const {
    const int token = threadIdx.x % 32;
    const bool is_bias = token == tokens.count;
    const uint8_t *buffer = is_bias ? output.bias : output.c;
    if (!buffer || token > tokens.count) return;
    const int size = size_of(is_bias ? p.epilogue.bias_dtype : p.epilogue.c_dtype);
    const int64_t start =
        is_bias ? tokens.expert * output.bias_group_stride : (tokens.first + token) * output.c_row_stride;
    buffer += (start + schedule.first_row) * size;
#pragma unroll 1
    for (int byte = 0; byte < schedule.row_count * size; byte += 32) ptx::prefetch_l1(buffer + byte);
  }

  // `factors` are what the accumulators of the CTA's first and last weight still lack.
  __device__ __forceinline__ void run(const GemvControl &control, float *partials, float2 factors) const {
    const int count = 4 * schedule.slots();
    const int in_cluster = schedule.shape.cluster_shift;
    const float alpha = value_of(p.epilogue.alpha, tokens.expert);
    const float beta = output.c ? value_of(p.epilogue.beta, tokens.expert) : 0;
    // The sums of each half of the warps.
    const auto sum_warps = [&](int index, Values(&sums)[2]) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const Vector vector = reinterpret_cast<const Vector &>(partials[warp * count + index]);
        const float *part = reinterpret_cast<const float *>(&vector);
        Values &sum = sums[2 * warp / kWarps];
        each([&](int j) { sum[j] = warp % (kWarps / 2) == 0 ? part[j] : sum[j] + part[j]; });
      }
    };
    __syncthreads();
    if (kValues * 32 * schedule.warp >= count && !in_cluster) return;
    const float norm_scale = steps.norm_weight ? this->norm_scale(control) : 1.0f;

    // In a 2-CTA cluster, each CTA leaves the other's half of the sums in its first two warps' slots.
    const int share = count >> in_cluster, end = (schedule.rank + 1) * share;
    if (in_cluster) {
#pragma unroll 1
      for (int i = count - end + kValues * threadIdx.x; i < count - end + share; i += kValues * 32 * kWarps) {
        Values sums[2];
        sum_warps(i, sums);
        each([&](int j) {
          partials[i + j] = sums[0][j];
          partials[count + i + j] = sums[1][j];
        });
      }
      ptx::cluster_sync();
    }
#pragma unroll 1
    for (int first = end - share + kValues * 32 * schedule.warp; first < end; first += kValues * 32 * kWarps) {
      const int unclamped = first + kValues * (threadIdx.x % 32), i = min(unclamped, end - kValues);
      Values sums[2];
      sum_warps(i, sums);
#pragma unroll
      for (int half = 0; half < 2 && in_cluster; ++half) {
        const float4 part =
            ptx::ld_shared_cluster(ptx::smem_address(partials + half * count + (i & ~3)), 1 - schedule.rank);
        each([&](int j) {
          const int which = (i + j) % 4;
          sums[half][j] += which < 2 ? (which == 0 ? part.x : part.y) : (which == 2 ? part.z : part.w);
        });
      }
      finish(i, unclamped < end, sums[0], sums[1], norm_scale, {alpha * factors.x, alpha * factors.y}, beta);
    }
    // No CTA may exit while the other still reads its shared memory.
    if (in_cluster) ptx::cluster_sync_relaxed();
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int j = 0; j < kValues; ++j) visit(j);
  }

  static __device__ __forceinline__ float read(DType dtype, const uint8_t *base, int64_t index) {
    return float_of_bits(ptx::ld_global_word_or<uint16_t>(base + index * size_of(dtype), dtype == DType::F32), dtype);
  }

  // Lane t gets token t's.
  __device__ __forceinline__ float norm_scale(const GemvControl &control) const {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; warp += 2) sum += control.squares[warp + threadIdx.x / 16 % 2][threadIdx.x % 16];
    return rsqrtf(fmaf(sum + __shfl_xor_sync(kFullMask, sum, 16), steps.reciprocal_k, steps.norm_eps));
  }

  // Whole warps call this, with the place of their first value. Value j of a slot is that of token j % 2 in row
  // j / 2 * 8. Those past the tile read what its last does, and are not stored.
  __device__ __forceinline__ void finish(uint32_t index, bool exists, Values &values, Values &ups, float norm_scale,
                                         float2 alphas, float beta) const {
    const int slot_shift = 3 + schedule.shape.pair_shift, n_tile_shift = schedule.n_tile_shift();
    const uint32_t tile = index / 4 >> slot_shift, slot = index / 4 - (tile << slot_shift);
    const uint32_t within = kValues == 4 ? 0 : index % 4;
    const int token = slot / 32 * 8 + 2 * (slot & ((1 << n_tile_shift) - 1)) + within % 2;
    const int row = tile * GEMV_TILE_ROWS + (slot >> n_tile_shift) % 8 + within / 2 * 8;
    const auto token_of = [&](int j) { return tokens.first + min(token + j % 2, tokens.count - 1); };
    const auto col_of = [&](int j) { return schedule.first_row + min(row + j / 2 * 8, schedule.row_count - 1); };
    const Epilogue &epilogue = p.epilogue;
    const bool has_two = steps.up == UpRows::Apart, is_interleaved = steps.up == UpRows::Interleaved;

    if (steps.only_scales) {
      each([&](int j) { values[j] = __fmul_rn(values[j] + ups[j], alphas.x); });
    } else {
      Values c;
      if (beta != 0)
        each([&](int j) { c[j] = read(epilogue.c_dtype, output.c, token_of(j) * output.c_row_stride + col_of(j)); });
      each([&](int j) {
        const float scale = __shfl_sync(kFullMask, norm_scale, token + j % 2);
        values[j] = (has_two ? values[j] : values[j] + ups[j]) * scale;
        ups[j] *= scale;
      });
      if (steps.x_rows) {
        each([&](int j) {
          if (steps.x_rows[token_of(j)] >= steps.x_row_count) values[j] = ups[j] = 0;
        });
      }
      each([&](int j) {
        values[j] = __fmul_rn(values[j], alphas.x);
        ups[j] = __fmul_rn(ups[j], alphas.y);
      });
      if (beta != 0) each([&](int j) { values[j] = fmaf(beta, c[j], values[j]); });
      const auto add_bias = [&](const uint8_t *bias, Values &to) {
        const int64_t start = tokens.expert * output.bias_group_stride;
        each([&](int j) { to[j] += read(epilogue.bias_dtype, bias, start + col_of(j)); });
      };
      if (output.bias) add_bias(output.bias, values);
      if (has_two && p.products[1].output.bias) add_bias(p.products[1].output.bias, ups);
      if (is_interleaved)
        each([&](int j) { ups[j] = __shfl_down_sync(kFullMask, values[j], 4 / kValues << n_tile_shift); });

      // An activation is a gate with no up values. SiLU is the usual one, and the others share a loop.
      const Gating &gating = steps.gating;
      if (gating.activation == Activation::Silu) {
        each([&](int j) { values[j] = gate_factor(gating, Activation::Silu, values[j]); });
      } else if (steps.up != UpRows::Absent || gating.activation != Activation::Identity) {
#pragma unroll 1
        for (int pass = 0; pass < kValues; ++pass) {
          const float factor = gate_factor(gating, gating.activation, values[0]);
          each([&](int j) { values[j] = j + 1 < kValues ? values[(j + 1) % kValues] : factor; });
        }
      }
      if (steps.up != UpRows::Absent) each([&](int j) { values[j] *= up_factor(gating, ups[j]); });
    }

    if (!exists || (is_interleaved && row % 2)) return;
    const int64_t first = token_of(0) * output.y_row_stride + (col_of(0) >> is_interleaved);
    with_type(epilogue.y_dtype, output.y, [&](auto *y) {
      each([&](int j) {
        if (token + j % 2 < tokens.count && row + j / 2 * 8 < schedule.row_count)
          y[first + j % 2 * output.y_row_stride + (j / 2 * 8 >> is_interleaved)] = values[j];
      });
    });
  }
};

}  // namespace mxp
