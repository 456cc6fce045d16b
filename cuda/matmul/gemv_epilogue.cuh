// The GEMV's split-K reduction and epilogue, with a slot (gemv_schedule.cuh) for each thread.
//
// It runs once, while the memory idles and from a cold instruction cache, so it is short and has few branches. It gives
// the same bits as `EpilogueOp`.
#pragma once

#include "matmul/gemv_operands.cuh"
#include "ptx/cluster.cuh"

namespace mxp {

template <int kWarps>
struct GemvEpilogue {
  const MatmulParams &p;
  const GemvSteps &steps;
  const WarpSchedule &schedule;
  const RowTile tokens;

  // Brings what `run` reads to L1: the bias as if it were one more token of C.
  __device__ __forceinline__ void prefetch() const {
    const Output &output = schedule.rows.product.output;
    const int token = threadIdx.x % 32;
    const bool is_bias = token == tokens.count;
    const uint8_t *buffer = is_bias ? output.bias : output.c;
    if (!buffer || token > tokens.count) return;
    const int64_t start = is_bias ? tokens.group * output.bias_group_stride : (tokens.first + token) * output.c_row_stride;
    const int row = min(32 * schedule.peer, schedule.rows.count - 1);
    ptx::prefetch_l1(buffer + (start + schedule.rows.first + row) * size_of(is_bias ? p.epilogue.bias_dtype : p.epilogue.c_dtype));
  }

  // `factors` are what the accumulators of the CTA's first and last weight still lack.
  __device__ __forceinline__ void run(const GemvControl &control, float4 *partials, float2 factors) const {
    const int slots = schedule.first_slot(1, 0);
    const int splits = schedule.shape.cluster_splits;
    float4 *const halves[] = {partials, partials + kWarps / 2 * slots};
    const auto sum_of_warps = [&](const float4 *slot) {
      float4 sum = slot[0];
#pragma unroll
      for (int warp = 1; warp < kWarps / 2; ++warp) sum = add(sum, slot[warp * slots]);
      return sum;
    };
    const float alpha = value_of(p.epilogue.alpha, tokens.group);
    __syncthreads();

    // In a 2-CTA cluster, each CTA finishes half of the slots through distributed shared memory.
    if (splits > 1) {
#pragma unroll 1
      for (int i = threadIdx.x; i < 2 * slots; i += 32 * kWarps) {
        float4 *slot = i < slots ? halves[0] + i : halves[1] + i - slots;
        *slot = sum_of_warps(slot);
      }
      ptx::cluster_sync();
    }
    const int share = slots >> (splits - 1), end = (schedule.rank + 1) * share;
#pragma unroll 1
    for (int first = end - share + 32 * schedule.warp; first < end; first += 32 * kWarps) {
      const int unclamped = first + threadIdx.x % 32, i = min(unclamped, end - 1);
      float4 sums[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float4 *slot = halves[half] + i;
        sums[half] = splits == 1 ? sum_of_warps(slot)
                                 : add(*slot, ptx::ld_shared_cluster(ptx::smem_address(slot), 1 - schedule.rank));
      }
      finish(control, i, unclamped < end, sums, {alpha * factors.x, alpha * factors.y});
    }
    // No CTA may exit while the other still reads its shared memory.
    if (splits > 1) ptx::cluster_sync_relaxed();
  }

 private:
  static __device__ __forceinline__ float4 add(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
  }

  static __device__ __forceinline__ float read(DType dtype, const uint8_t *base, int64_t index) {
    return float_of_bits(ptx::ld_global_word_or<uint16_t>(base + index * size_of(dtype), dtype == DType::F32), dtype);
  }

  // The norm's scale for a token and the next.
  __device__ __forceinline__ float2 norm_scales(const GemvControl &control, int token) const {
    float2 sum = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float2 part = reinterpret_cast<const float2 &>(control.squares[warp][token]);
      sum = {sum.x + part.x, sum.y + part.y};
    }
    return {rsqrtf(fmaf(sum.x, steps.reciprocal_k, steps.norm_eps)), rsqrtf(fmaf(sum.y, steps.reciprocal_k, steps.norm_eps))};
  }

  // Whole warps call this. Value j of a slot is that of token j % 2 in row j / 2 * 8. Those past the tile repeat its
  // last, and are not stored.
  __device__ __forceinline__ void finish(const GemvControl &control, int index, bool exists, const float4 (&sums)[2],
                                         float2 alphas) const {
    const int slot_shift = 3 + schedule.shape.pair_shift, n_tile_shift = schedule.n_tile_shift();
    const int tile = index >> slot_shift, slot = index - (tile << slot_shift);
    const int token = slot / 32 * 8 + 2 * (slot & ((1 << n_tile_shift) - 1));
    const int row = tile * GEMV_TILE_ROWS + (slot >> n_tile_shift) % 8;
    const int64_t token_at[] = {tokens.first + min(token, tokens.count - 1), tokens.first + min(token + 1, tokens.count - 1)};
    const Rows &rows = schedule.rows;
    const int64_t col_at[] = {rows.first + min(row, rows.count - 1), rows.first + min(row + 8, rows.count - 1)};
    const Output &output = p.products[schedule.is_up ? 0 : rows.product_index].output;
    const Epilogue &epilogue = p.epilogue;
    const auto each = [](auto visit) {
#pragma unroll
      for (int j = 0; j < 4; ++j) visit(j);
    };

    const bool has_two = steps.up == UpRows::Apart, is_interleaved = steps.up == UpRows::Interleaved;
    const float4 first = has_two ? sums[0] : add(sums[0], sums[1]);
    float values[] = {first.x, first.y, first.z, first.w}, ups[] = {sums[1].x, sums[1].y, sums[1].z, sums[1].w};
    const float2 scales = steps.norm_weight ? norm_scales(control, token) : float2{1, 1};
    const bool is_zero[] = {x_row_of(steps, token_at[0]) < 0, x_row_of(steps, token_at[1]) < 0};
    each([&](int j) {
      const float scale = j % 2 ? scales.y : scales.x;
      values[j] = __fmul_rn(is_zero[j % 2] ? 0 : values[j] * scale, alphas.x);
      ups[j] = __fmul_rn(is_zero[j % 2] ? 0 : ups[j] * scale, alphas.y);
    });
    const float beta = output.c ? value_of(epilogue.beta, tokens.group) : 0;
    if (beta != 0) {
      each([&](int j) {
        const float c = read(epilogue.c_dtype, output.c, token_at[j % 2] * output.c_row_stride + col_at[j / 2]);
        values[j] = fmaf(beta, c, values[j]);
      });
    }
    const auto add_bias = [&](const uint8_t *bias, float (&to)[4]) {
      const int64_t start = tokens.group * output.bias_group_stride;
      const float biases[] = {read(epilogue.bias_dtype, bias, start + col_at[0]),
                              read(epilogue.bias_dtype, bias, start + col_at[1])};
      each([&](int j) { to[j] += biases[j / 2]; });
    };
    if (output.bias) add_bias(output.bias, values);
    if (has_two && p.products[1].output.bias) add_bias(p.products[1].output.bias, ups);
    if (is_interleaved) each([&](int j) { ups[j] = __shfl_down_sync(kFullMask, values[j], 1 << n_tile_shift); });

    // An activation is a gate with no up values.
    if (steps.up != UpRows::Absent || steps.gating.activation != Activation::Identity) {
#pragma unroll 1
      for (int pass = 0; pass < 2; ++pass) {
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const float factor = gate_factor(steps.gating, steps.gating.activation, values[j]);
          values[j] = values[j + 2];
          values[j + 2] = factor;
        }
      }
      if (steps.up != UpRows::Absent) each([&](int j) { values[j] *= up_factor(steps.gating, ups[j]); });
    }

    if (!exists || (is_interleaved && row % 2)) return;
    with_type(epilogue.y_dtype, output.y, [&](auto *y) {
      y += token_at[0] * output.y_row_stride + (col_at[0] >> is_interleaved);
      each([&](int j) {
        if (token + j % 2 < tokens.count && row + j / 2 * 8 < rows.count)
          y[j % 2 * output.y_row_stride + (j / 2 * 8 >> is_interleaved)] = values[j];
      });
    });
  }
};

}  // namespace mxp
