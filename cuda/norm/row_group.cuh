// How the norms' persistent kernels walk heads, with types that are only known at run time.
//
// A group of threads takes every `groups.count`-th head, and prefetches its next one into L2. A head comes in chunks of
// GROUP_VECS vectors for each thread, laid out as in tile/rows.cuh. The chunks are visited from the last to the first for
// the head's sums, and then from the first, which is still in registers, to the last for its outputs.
#pragma once

#include "norm/operand.cuh"
#include "tile/rows.cuh"

namespace mxp {

template <class Real>
struct RowGroup {
  static constexpr int N = kAnyVecSize<Real>;
  using Any = AnyVec<Real>;
  using Values = Real[GROUP_VECS][N];

  struct Loaded {
    Any at[GROUP_VECS];
  };

  // A thread's part of one chunk of one head.
  struct Chunk {
    Head head;
    int64_t col;
    // The values from `col` to the head's end, or enough, and those from one vector to the next.
    int count, step;

    __device__ __forceinline__ Loaded load(const Operand &from) const { return load(from, head.offset(from)); }

    __device__ __forceinline__ Loaded load(const Operand &from, int64_t offset) const {
      Loaded loaded;
#pragma unroll
      for (int i = 0; i < GROUP_VECS; ++i)
        loaded.at[i] = Any::load(from.dtype, from.base, offset + col + i * step, count - i * step);
      return loaded;
    }

    // Gives zeros for NULL.
    __device__ __forceinline__ Loaded load_weight(const Operand &from) const {
      return from.base ? load(from, 0) : Loaded{};
    }

    __device__ __forceinline__ void store(const Operand &to, const Loaded &narrowed, int64_t offset) const {
#pragma unroll
      for (int i = 0; i < GROUP_VECS; ++i)
        narrowed.at[i].store(to.dtype, to.base, offset + col + i * step, count - i * step);
    }

    __device__ __forceinline__ void store(const Operand &to, const Values &values) const {
      store(to, narrow(to, values), head.offset(to));
    }
  };

  const Norm &norm;
  const RowGroups &groups;
  const bool is_block = groups.lanes > 32;
  const int lane = is_block ? threadIdx.x : threadIdx.x & (groups.lanes - 1);
  // The first of the block's groups, and this one.
  const int first = blockIdx.x * (blockDim.x / groups.lanes), index = first + threadIdx.x / groups.lanes;
  int reductions = 0;

  static __device__ __forceinline__ void widen(const Operand &of, const Loaded &loaded, Values &to) {
#pragma unroll
    for (int i = 0; i < GROUP_VECS; ++i) loaded.at[i].widen(of.dtype, to[i]);
  }

  static __device__ __forceinline__ Loaded narrow(const Operand &to, const Values &values) {
    Loaded narrowed;
#pragma unroll
    for (int i = 0; i < GROUP_VECS; ++i) narrowed.at[i] = Any::narrow(to.dtype, values[i]);
    return narrowed;
  }

  // Calls visit(vector, index in it).
  template <class Visit>
  static __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < GROUP_VECS * N; ++i) visit(i / N, i % N);
  }

  // What a loaded weight multiplies by.
  __device__ __forceinline__ void factors(const Operand &weight, const Loaded &loaded, Values &to) const {
    const Real offset = weight.base ? norm.weight_offset : 1;
    widen(weight, loaded, to);
    for_each([&](int i, int j) { to[i][j] += offset; });
  }

  // Calls visit(head's index) for each of the group's heads. A block's groups stay in step, so some get an index that
  // does not exist.
  template <class Visit>
  __device__ __forceinline__ void for_each_head(Visit visit) const {
    for (int64_t top = first; top < norm.rows * norm.heads; top += groups.count) visit(top + (index - first));
  }

  __device__ __forceinline__ bool exists(int64_t head) const {
    return index < groups.count && head < norm.rows * norm.heads;
  }

  __device__ __forceinline__ Chunk chunk(Head head, bool exists, int64_t number) const {
    const int step = groups.lanes * N;
    const int64_t col = number * (GROUP_VECS * step) + lane * N;
    return {head, col, exists ? static_cast<int>(min(norm.cols - col, int64_t{GROUP_VECS} * step)) : 0, step};
  }

  // Prefetches the group's next head of each operand that is not NULL.
  template <class... Operands>
  __device__ __forceinline__ void prefetch_after(int64_t head, const Operands &...operands) const {
    if (!exists(head + groups.count)) return;
    const Head next(norm, head + groups.count);
#pragma unroll 1
    for (int64_t col = lane * GROUP_VECS * N; col < norm.cols; col += groups.lanes * GROUP_VECS * N) {
      const auto prefetch = [&](const Operand &of) {
        if (of.base) ptx::prefetch_l2(of.base + (next.offset(of) + col) * element_size<Real>(of.dtype));
      };
      (prefetch(operands), ...);
    }
  }

  // Replaces each value by the mean over the head of all threads' sums, in a fixed order. The whole block calls this.
  template <int kCount>
  __device__ __forceinline__ void average(Real (&values)[kCount]) {
    constexpr int kWarps = MAX_ROW_THREADS / 32;
    // Calls use two buffers in turn, so that one barrier is enough.
    __shared__ Real warp_sums[2][kCount][kWarps];
    const auto add_lanes = [&](int lanes) {
#pragma unroll
      for (int offset = 1; offset < 32; offset *= 2) {
#pragma unroll
        for (Real &value : values) {
          if (offset < lanes) value += shfl_xor(value, offset);
        }
      }
    };
    if (is_block) {
      auto &sums = warp_sums[reductions++ % 2];
      add_lanes(32);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (lane % 32 == 0) sums[i][lane / 32] = values[i];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = lane % kWarps < groups.lanes / 32 ? sums[i][lane % kWarps] : 0;
      add_lanes(kWarps);
    } else {
      add_lanes(groups.lanes);
    }
#pragma unroll
    for (Real &value : values) value /= static_cast<Real>(norm.cols);
  }

  __device__ __forceinline__ Real reciprocal_rms(Real mean_square) const {
    return rsqrt(mean_square + static_cast<Real>(norm.eps));
  }
};

}  // namespace mxp
