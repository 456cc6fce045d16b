// The end of a query's softmax: its log-sum-exp, normalization and amax values, or else a split-KV partial result.
#pragma once

#include "attention/elements.cuh"
#include "attention/work_tile.cuh"
#include "ptx/math.cuh"

namespace mxp {

// A row's largest score, and the sum of exp(score - row_max).
struct alignas(8) SoftmaxStats {
  float row_max, row_sum;

  // The factor that makes sums relative to `new_max` instead.
  __device__ __forceinline__ float correction_to(float new_max) const {
    return row_max == new_max ? 1.0f : expf(row_max - new_max);
  }
};

__device__ __forceinline__ float4 scaled_sum(float factor, float4 v, float4 sum = {}) {
  return {fmaf(factor, v.x, sum.x), fmaf(factor, v.y, sum.y), fmaf(factor, v.z, sum.z), fmaf(factor, v.w, sum.w)};
}

// One step of Newton's method makes it good to an ulp.
__device__ __forceinline__ float reciprocal(float x) {
  const float estimate = ptx::rcp_approx(x);
  return fmaf(estimate, fmaf(-x, estimate, 1.0f), estimate);
}

// One thread calls this, in a kernel before those that reduce them.
__device__ __forceinline__ void reset_amax(const Attention &a) {
  if (a.amax_s) *a.amax_s = 0;
  if (a.amax_o) *a.amax_o = 0;
}

struct Finalizer {
  const AttentionParams &p;
  // The bits of this thread's largest probability and magnitude. NaN's are the largest of all.
  uint32_t amax_s_bits = 0, amax_o_bits = 0;

  // Whether the results are left for merge.cu.
  __device__ __forceinline__ bool is_partial(const WorkTile &work) const {
    return work.splits > 1 && p.partials.outputs;
  }

  __device__ __forceinline__ float *partial_o(const WorkTile &work, Query query) const {
    return p.partials.outputs + work.slot_of(query) * p.partials.width;
  }

  __device__ __forceinline__ SoftmaxStats *partial_stats(const WorkTile &work, Query query) const {
    return reinterpret_cast<SoftmaxStats *>(p.partials.statistics) + work.slot_of(query);
  }

  // Returns the reciprocal of the whole denominator. One of a query's threads `writes` its statistics.
  __device__ __forceinline__ float finalize(const WorkTile &work, Query query, SoftmaxStats all, bool writes) {
    const Attention &a = p.attention;
    const float sink = a.sinks ? a.sinks[query.head] : -kInfinity;
    const float new_max = fmaxf(all.row_max, sink);
    float sink_correction = 1, row_sum = all.row_sum;
    if (a.sinks) {
      sink_correction = all.correction_to(new_max);
      row_sum = fmaf(row_sum, sink_correction, SoftmaxStats{sink}.correction_to(new_max));
    }
    const float inverse = all.row_sum == 0 ? 0.0f : sink_correction * reciprocal(row_sum);
    if (!writes) return inverse;
    amax_s_bits = max(amax_s_bits, __float_as_uint(fabsf(inverse)));
    const int64_t index = work.index_of(a, query);
    if (a.log_sum_exp) a.log_sum_exp[index] = all.row_sum == 0 ? sink : new_max + logf(row_sum);
    if (a.row_max) a.row_max[index] = all.row_max;
    if (a.row_inverse_sum) a.row_inverse_sum[index] = inverse;
    return inverse;
  }

  // Whether all that there is to do for a query is to divide by its row sum.
  __device__ __forceinline__ bool only_divides(const WorkTile &work) const {
    const Attention &a = p.attention;
    return work.splits == 1 && !(a.sinks || a.log_sum_exp || a.row_max || a.row_inverse_sum || a.amax_s);
  }

  // Returns the factor for an unnormalized O. With split-KV that is 1, and the statistics are left for merge.cu.
  __device__ __forceinline__ float finalize_or_defer(const WorkTile &work, Query query, SoftmaxStats found,
                                                     bool writes) {
    if (!is_partial(work)) return finalize(work, query, found, writes) * work.scale_s * work.value_scale;
    if (writes) *partial_stats(work, query) = found;
    return 1;
  }

  // Stores the four columns from `col` on of a query's output, or those of them that it has.
  __device__ __forceinline__ void store(const WorkTile &work, Query query, int col, float4 values) {
    const Attention &a = p.attention;
    uint8_t *const head = work.row_in(a.out, query);
    if (col < a.value_dim && !a.amax_o && log2_size(a.out_dtype) == 1 &&
        is_vectorizable(a.out, a.out_dtype, a.value_dim)) {
      const auto pair = [&](float x, float y) {
        return a.out_dtype == DType::F16 ? pack<f16>(x * work.scale_o, y * work.scale_o)
                                         : pack<bf16>(x * work.scale_o, y * work.scale_o);
      };
      *reinterpret_cast<uint2 *>(head + 2 * col) = {pair(values.x, values.y), pair(values.z, values.w)};
      return;
    }
#pragma unroll 1
    for (const int end = min(col + 4, a.value_dim); col < end; ++col) {
      amax_o_bits = max(amax_o_bits, __float_as_uint(fabsf(values.x)));
      store_value(a, head, col, values.x * work.scale_o);
      values = {values.y, values.z, values.w};
    }
  }

  // The same, or of its partial result.
  __device__ __forceinline__ void store_or_defer(const WorkTile &work, Query query, int col, float4 values) {
    if (!is_partial(work)) return store(work, query, col, values);
    if (col < p.partials.width) *reinterpret_cast<float4 *>(partial_o(work, query) + col) = values;
  }

  // Whole warps call this last. A maximum does not depend on the order of the atomics.
  __device__ __forceinline__ void reduce_amax() const {
    const auto atomic_max = [](float *amax, uint32_t bits) {
      if (!amax) return;
#pragma unroll
      for (int offset = 1; offset < 32; offset *= 2) bits = max(bits, __shfl_xor_sync(kFullMask, bits, offset));
      if (threadIdx.x % 32 == 0 && bits != 0) atomicMax(reinterpret_cast<uint32_t *>(amax), bits);
    };
    atomic_max(p.attention.amax_s, amax_s_bits);
    atomic_max(p.attention.amax_o, amax_o_bits);
  }
};

}  // namespace mxp
