// Top-k: each row's k largest values and their indices, as they are or as routing weights. Ties go to the lowest index,
// and NaN ranks below every number.
//
// A row belongs to one block (tile/rows.cuh has the layout), which makes an argmax pass for each of the k, from the
// cache after the first.
//
// An argmax is bound by memory bandwidth, and routing by latency.

#include "params/routing.h"
#include "tile/rows.cuh"

namespace mxp {

// A sort key, larger for what is to be chosen first, and never 0:
//
//   | 63-32: the value's bits, made monotonic; 0 for NaN | 31-0: ~index |
__device__ __forceinline__ uint64_t sort_key(float value, uint32_t index) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return uint64_t{value != value ? 0 : bits >> 31 ? ~bits : bits | 1u << 31} << 32 | ~index;
}

template <class T>
__device__ __forceinline__ void top_k(const TopParams &p, Tile tile) {
  using Slice = RowSlice<kVecSize<T>>;
  const Slice first(p.walk, tile);
  const T *x = row_of<T>(p.x, first.row);
  const auto for_each = [&](auto visit) {
#pragma unroll 1
    for (Slice chunk = first; chunk.col < chunk.cols; chunk = chunk.next_chunk()) {
      const auto vecs = chunk.load(x);
      chunk.for_each_inside(
          [&](int i, int j) { visit(vecs.at[i].real(j), static_cast<uint32_t>(chunk.col) + i * chunk.step + j); });
    }
  };
  ptx::griddepcontrol_wait();
  int32_t *indices = p.indices + first.row * p.k;
  float *weights = reinterpret_cast<float *>(p.values) + first.row * p.k;
  float largest = 0, total = 1, chosen = 0;
  unsigned long long last = UINT64_MAX;
  for (int64_t choice = 0; choice < p.k; ++choice) {
    // The largest key below the last one chosen.
    unsigned long long best = 0;
    if (choice == 0) {
      // A thread meets its indices in order, so plain comparisons find anything above minus infinity.
      float most = -INFINITY;
      uint32_t at = 0;
      for_each([&](float value, uint32_t index) {
        if (value > most) {
          most = value;
          at = index;
        }
      });
      if (most > -INFINITY) best = sort_key(most, at);
    }
    if (best == 0) {
      for_each([&](float value, uint32_t index) {
        const uint64_t mine = sort_key(value, index);
        if (mine < last && mine > best) best = mine;
      });
    }
    last = row_reduce(p.walk.lane_shift, best, [](auto a, auto b) { return max(a, b); });
    const uint32_t index = ~static_cast<uint32_t>(last);
    const T value = first.cols > 0 ? x[index] : T{};

    // The first choice is the softmax's row max.
    if (choice == 0 && p.scoring == Scoring::Softmax) {
      largest = widen(value);
      float sum = 0;
      if (!p.renormalize) for_each([&](float other, uint32_t) { sum += expf(other - largest); });
      total = row_reduce_sum(p.walk.lane_shift, sum);
    }

    // One thread stores the choice.
    if (!first.is_first()) continue;
    indices[choice] = index;
    if (!p.values) continue;
    if (p.scoring == Scoring::Raw) {
      reinterpret_cast<T *>(p.values)[first.row * p.k + choice] = value;
    } else {
      const float weight = p.scoring == Scoring::Softmax ? expf(widen(value) - largest) : 1 / (1 + expf(-widen(value)));
      weights[choice] = weight;
      chosen += weight;
    }
  }

  // Normalize the weights.
  if (!first.is_first() || !p.values || p.scoring == Scoring::Raw) return;
  for (int64_t choice = 0; choice < p.k; ++choice) weights[choice] /= p.renormalize ? chosen : total;
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, TopParams, MAX_ROW_THREADS, 1) { top_k<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, top)

}  // namespace mxp
