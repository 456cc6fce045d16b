// What the chunked tensor-core kernels share: the producer's `cp.async` pipeline, and scaling into f16's range.
#pragma once

#include "causal/segment.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/math.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"
#include "tile/vec.cuh"

namespace mxp {

// A power of two that brings the largest of a warp's values near the top of f16's range, and its reciprocal.
struct F16Scale {
  float factor = 1, reciprocal = 1;

  template <class T>
  static __device__ __forceinline__ F16Scale of(const float *values, int count) {
    if (!std::is_same_v<T, f16>) return {};
    float most[4] = {};
#pragma unroll
    for (int i = 0; i < count; ++i) most[i % 4] = fmaxf(most[i % 4], fabsf(values[i]));
    const uint32_t bits = __float_as_uint(fmaxf(fmaxf(most[0], most[1]), fmaxf(most[2], most[3])));
    // No product of two f16 is below 2^-48.
    const uint32_t exponent = max(__reduce_max_sync(kFullMask, bits) >> 23, 127u - 48) - 14;
    return {__uint_as_float((254 - exponent) << 23), __uint_as_float(exponent << 23)};
  }

  // Row g (0) or g + 8 (1) of a D fragment, as a register of an operand.
  template <class T>
  __device__ __forceinline__ uint32_t narrow(const float *tile, int half) const {
    return pack<T>(tile[2 * half] * factor, tile[2 * half + 1] * factor);
  }
};

// Where a warp's tile lies in a stored state.
struct StateTileView {
  StateView<float> view;
  int row, col;
  bool writes_sums;

  __device__ __forceinline__ bool exists() const { return view.matrix || view.sums; }

  __device__ __forceinline__ float *at(bool sums, int i, int j) const {
    return sums ? view.sum_at(row + i) : view.at(row + i, col + j);
  }
};

// The producer warps' pipeline. A stage is a chunk of tokens, as panels in the 128-byte swizzle with a row for each:
//
//   | V, 64 columns | K 0-63 | Q 0-63 | K 64-127 | Q 64-127 | ...
template <class T, int kTokens>
class ChunkLoader {
  static constexpr int kPanelBytes = kTokens * kSwizzleBytes;
  static constexpr int kRowsPerCopy = PRODUCER_THREADS / 8;

  // This thread's 16 bytes of every 16th token of Q, K or V.
  struct Source {
    const T *next;
    int64_t step;
    // The positions that it has, less this thread's first, and the values from its first to the head's end.
    int begin, count, width;

    __device__ __forceinline__ Source(const TokenView<T> &view, int width)
        : next(view.at(threadIdx.x / 8) + threadIdx.x % 8 * 8),
          step(kRowsPerCopy * view.stride),
          begin(view.begin - static_cast<int>(threadIdx.x / 8)),
          count(max(view.end - view.begin, 0)),
          width(width - static_cast<int>(threadIdx.x % 8 * 8)) {}

    __device__ __forceinline__ bool has(int position, int panel) const {
      return static_cast<uint32_t>(position - begin) < static_cast<uint32_t>(count) && 64 * panel < width;
    }

    // Its panels are two apart.
    __device__ __forceinline__ void load(uint32_t to, int panels, int first) {
#pragma unroll
      for (int row = 0; row < kTokens; row += kRowsPerCopy, next += step) {
#pragma unroll
        for (int panel = 0; panel < 4; ++panel) {
          if (panel < panels)
            ptx::cp_async_zfill(to + 2 * panel * kPanelBytes + row * kSwizzleBytes, next + 64 * panel,
                                has(first + row, panel));
        }
      }
    }

    __device__ __forceinline__ void apply_feature(uint32_t to, int panels, int first) const {
#pragma unroll 1
      for (int i = 0; i < panels * kTokens; i += kRowsPerCopy) {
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
  const uint32_t stages_base;
  int next_first = 0, write_stage = 0;

  __device__ __forceinline__ uint32_t stage(int index) const {
    return stages_base + index * (1 + 2 * panels) * kPanelBytes;
  }

 public:
  // Starts filling all the stages but one.
  __device__ __forceinline__ ChunkLoader(const Segment &segment, uint32_t stages_base, int panels, int first_col,
                                         int end_col)
      : queries(segment.tokens_of<T>(segment.pass.query), segment.pass.key.width),
        keys(segment.tokens_of<T>(segment.pass.key), segment.pass.key.width),
        values(segment.tokens_of<T>(segment.pass.value, first_col), end_col - first_col),
        panels(panels),
        stages(segment.pass.geometry.stages),
        count(segment.count),
        has_queries(segment.pass.has_output),
        stages_base(stages_base + swizzle_128b(threadIdx.x / 8, threadIdx.x % 8)) {
#pragma unroll 1
    for (int i = 1; i < stages; ++i) load();
  }

  __device__ __forceinline__ void load() {
    if (next_first < count) {
      values.load(stage(write_stage), 1, next_first);
      keys.load(stage(write_stage) + kPanelBytes, panels, next_first);
      if (has_queries) queries.load(stage(write_stage) + 2 * kPanelBytes, panels, next_first);
    }
    ptx::cp_async_commit_group();
    next_first += kTokens;
    write_stage = write_stage + 1 == stages ? 0 : write_stage + 1;
  }

  // Waits for this thread's part of the oldest stage.
  __device__ __forceinline__ void wait() const { ptx::cp_async_wait_group_dynamic<MAX_STAGES - 2>(stages - 2); }

  // Applies the feature map to that part's keys and queries, in place.
  __device__ __forceinline__ void apply_feature(int first) const {
    const uint32_t oldest = stage(write_stage + 1 == stages ? 0 : write_stage + 1);
    keys.apply_feature(oldest + kPanelBytes, panels, first);
    if (has_queries) queries.apply_feature(oldest + 2 * kPanelBytes, panels, first);
  }
};

}  // namespace mxp
