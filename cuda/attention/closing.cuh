// What happens to a query once its keys are done: its statistics, its normalization and the amax values, or else a
// split's partial results.
#pragma once

#include "attention/values.cuh"
#include "ptx/math.cuh"

namespace mxp {

// A softmax's largest score, and the sum of the exponentials that are relative to it.
struct alignas(8) Denominator {
  float largest, total;

  // What a part's sums are to be multiplied by to be relative to `top`.
  __device__ __forceinline__ float weight(float top) const { return largest == top ? 1.0f : expf(largest - top); }
};

struct Closer {
  const AttentionParams &p;
  // The bits of this thread's largest probability and magnitude. NaN's are the largest of all.
  uint32_t peak_s = 0, peak_o = 0;

  __device__ __forceinline__ bool is_partial() const { return p.partials.splits > 1; }

  __device__ __forceinline__ int64_t part_of(const Work &work, Query query) const {
    return work.index_of(p.attention, query) * p.partials.splits + work.split;
  }

  __device__ __forceinline__ float *partial_sums(const Work &work, Query query) const {
    return p.partials.sums + part_of(work, query) * p.partials.width;
  }

  __device__ __forceinline__ void leave(const Work &work, Query query, Denominator part) const {
    reinterpret_cast<Denominator *>(p.partials.statistics)[part_of(work, query)] = part;
  }

  // Returns the reciprocal of the whole denominator. One of a query's threads `writes` its statistics.
  __device__ __forceinline__ float close(const Work &work, Query query, Denominator all, bool writes) {
    const Attention &a = p.attention;
    const float sink = a.sinks ? a.sinks[query.head] : -kInfinity, top = fmaxf(all.largest, sink);
    float share = 1, total = all.total;
    if (a.sinks) share = all.weight(top), total = fmaf(total, share, Denominator{sink}.weight(top));
    // One step of Newton's method makes the reciprocal good to an ulp.
    const float rough = ptx::rcp_approx(total);
    const float inverse = all.total == 0 ? 0.0f : share * fmaf(rough, fmaf(-total, rough, 1.0f), rough);
    if (!writes) return inverse;
    peak_s = max(peak_s, __float_as_uint(fabsf(inverse)));
    const int64_t index = work.index_of(a, query);
    if (a.log_sum_exp) a.log_sum_exp[index] = all.total == 0 ? sink : top + logf(total);
    if (a.row_max) a.row_max[index] = all.largest;
    if (a.row_inverse_sum) a.row_inverse_sum[index] = inverse;
    return inverse;
  }

  // For sums that are not yet normalized: leaves a split's denominator or closes the whole one, and returns their
  // factor.
  __device__ __forceinline__ float settle(const Work &work, Query query, Denominator found, bool writes) {
    if (!is_partial()) return close(work, query, found, writes) * work.scale_s * work.value_scale;
    if (writes) leave(work, query, found);
    return 1;
  }

  __device__ __forceinline__ void write(uint8_t *head, int col, float value, float scale_o) {
    peak_o = max(peak_o, __float_as_uint(fabsf(value)));
    store_value(p.attention, head, col, value * scale_o);
  }

  // Stores value(column), as a result or a split's, for up to kCount columns that are 32 apart.
  template <int kCount, class Value>
  __device__ __forceinline__ void deliver(const Work &work, Query query, int first_col, Value value) {
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = value(first_col + 32 * i);
    float *const sums = partial_sums(work, query);
    uint8_t *const head = work.row_in(p.attention.out, query);
    const float scale_o = work.scale_o;
#pragma unroll
    for (int i = 0, col = first_col; i < kCount; ++i, col += 32) {
      if (col < p.attention.head_dim && is_partial()) sums[col] = values[i];
    }
    if (is_partial()) return;
#pragma unroll
    for (int i = 0, col = first_col; i < kCount; ++i, col += 32) {
      if (col < p.attention.head_dim) write(head, col, values[i], scale_o);
    }
  }

  // Whole warps call this last. A maximum does not depend on the order of the atomics.
  __device__ __forceinline__ void report() const {
    const auto raise = [](float *amax, uint32_t bits) {
      if (!amax) return;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) bits = max(bits, __shfl_xor_sync(kFullMask, bits, distance));
      if (threadIdx.x % 32 == 0 && bits != 0) atomicMax(reinterpret_cast<uint32_t *>(amax), bits);
    };
    raise(p.attention.amax_s, peak_s), raise(p.attention.amax_o, peak_o);
  }
};

}  // namespace mxp
