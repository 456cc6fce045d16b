// What the kernels that take a chunk of tokens at a time on tensor cores share.
#pragma once

#include "causal/segment.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/math.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"
#include "tile/vec.cuh"

namespace mxp {

// A power of two that brings the largest of a warp's values near the top of f16's range, and its reciprocal.
struct Scale {
  float factor = 1, reciprocal = 1;

  template <class T>
  static __device__ __forceinline__ Scale of(const float *values, int count) {
    if (!std::is_same_v<T, f16>) return {};
    float most[4] = {};
#pragma unroll
    for (int i = 0; i < count; ++i) most[i % 4] = fmaxf(most[i % 4], fabsf(values[i]));
    const uint32_t bits = __float_as_uint(fmaxf(fmaxf(most[0], most[1]), fmaxf(most[2], most[3])));
    // No product of two f16 is below 2^-48.
    const uint32_t exponent = max(__reduce_max_sync(kFullMask, bits) >> 23, 127u - 48) - 14;
    return {__uint_as_float((254 - exponent) << 23), __uint_as_float(exponent << 23)};
  }

  // Row g (0) or g + 8 (1) of a tile of sums.
  template <class T>
  __device__ __forceinline__ uint32_t narrow(const float *tile, int half) const {
    return pack<T>(tile[2 * half] * factor, tile[2 * half + 1] * factor);
  }
};

// Where a patch lies in a stored state.
struct Place {
  StateView<float> view;
  int row, col;
  bool writes_sums;

  __device__ __forceinline__ bool exists() const { return view.matrix || view.sums; }

  __device__ __forceinline__ float *at(bool sums, int i, int j) const {
    return sums ? view.sum_at(row + i) : view.at(row + i, col + j);
  }
};

// The movers' work of keeping a ring of stages filled. A stage has the value's panel, and then a key's and a query's
// for each 64 of their values. A panel has a line for each token.
template <class T, int kTokens>
class Feeder {
  static constexpr int kPanelBytes = kTokens * kSwizzleBytes, kAtOnce = MOVERS / 8;

  // This thread's 16 bytes of every 16th token of a series.
  struct Source {
    const T *next;
    int64_t step;
    // The positions that it has, less this thread's first, and the values from its first to the series' end.
    int begin, count, width;

    __device__ __forceinline__ Source(const Cursor<T> &cursor, int width)
        : next(cursor.at(threadIdx.x / 8) + threadIdx.x % 8 * 8),
          step(kAtOnce * cursor.stride),
          begin(cursor.begin - static_cast<int>(threadIdx.x / 8)),
          count(max(cursor.end - cursor.begin, 0)),
          width(width - static_cast<int>(threadIdx.x % 8 * 8)) {}

    __device__ __forceinline__ bool has(int position, int panel) const {
      return static_cast<uint32_t>(position - begin) < static_cast<uint32_t>(count) && 64 * panel < width;
    }

    // Its panels are two apart.
    __device__ __forceinline__ void copy(uint32_t to, int panels, int first) {
#pragma unroll
      for (int line = 0; line < kTokens; line += kAtOnce, next += step) {
#pragma unroll
        for (int panel = 0; panel < 4; ++panel) {
          if (panel < panels)
            ptx::cp_async_zfill(to + 2 * panel * kPanelBytes + line * kSwizzleBytes, next + 64 * panel,
                                has(first + line, panel));
        }
      }
    }

    __device__ __forceinline__ void apply_feature(uint32_t to, int panels, int first) const {
#pragma unroll 1
      for (int i = 0; i < panels * kTokens; i += kAtOnce) {
        if (!has(first + i % kTokens, i / kTokens)) continue;
        const uint32_t at = to + i / kTokens * 2 * kPanelBytes + i % kTokens * kSwizzleBytes;
        float values[8];
        unpack_vec<T>(ptx::ld_shared_v4(at), values);
#pragma unroll
        for (float &value : values) value = value > 0 ? value + 1 : ptx::ex2_approx(kLog2E * value);
        ptx::st_shared_v4(at, pack_vec<T>(values));
      }
    }
  };

  Source queries, keys, values;
  const int panels, stages, count;
  const bool has_queries;
  const uint32_t ring;
  int next_first = 0, writing = 0;

  __device__ __forceinline__ uint32_t stage(int index) const { return ring + index * (1 + 2 * panels) * kPanelBytes; }

 public:
  // Starts filling all the stages but one.
  __device__ __forceinline__ Feeder(const Segment &segment, uint32_t ring, int panels, int first_col, int end_col)
      : queries(segment.cursor<T>(segment.pass.query), segment.pass.key.width),
        keys(segment.cursor<T>(segment.pass.key), segment.pass.key.width),
        values(segment.cursor<T>(segment.pass.value, first_col), end_col - first_col),
        panels(panels),
        stages(segment.pass.geometry.depth),
        count(segment.count),
        has_queries(segment.pass.has_output),
        ring(ring + swizzle_128b(threadIdx.x / 8, threadIdx.x % 8)) {
#pragma unroll 1
    for (int i = 1; i < stages; ++i) copy();
  }

  __device__ __forceinline__ void copy() {
    if (next_first < count) {
      values.copy(stage(writing), 1, next_first);
      keys.copy(stage(writing) + kPanelBytes, panels, next_first);
      if (has_queries) queries.copy(stage(writing) + 2 * kPanelBytes, panels, next_first);
    }
    ptx::cp_async_commit_group();
    next_first += kTokens, writing = writing + 1 == stages ? 0 : writing + 1;
  }

  // Waits for this thread's part of the oldest stage.
  __device__ __forceinline__ void await() const { ptx::cp_async_wait_group_dynamic<MAX_STAGES - 2>(stages - 2); }

  // Turns that part's keys and queries into their features.
  __device__ __forceinline__ void apply_feature(int first) const {
    const uint32_t oldest = stage(writing + 1 == stages ? 0 : writing + 1);
    keys.apply_feature(oldest + kPanelBytes, panels, first);
    if (has_queries) queries.apply_feature(oldest + 2 * kPanelBytes, panels, first);
  }
};

}  // namespace mxp
