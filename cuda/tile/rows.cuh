// How the memory-bound kernels stream rows: in runs of up to 16 bytes, all loaded before any is used, at any alignment.
#pragma once

#include "params/rows.h"
#include "ptx/global.cuh"
#include "ptx/opaque.cuh"
#include "tile/kernel.cuh"

namespace mxp {

// What T's arithmetic is done in.
template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, f64>, f64, f32>;

// N adjacent values as they are stored.
template <class T, int N = kVector<T>>
struct Run {
  static constexpr int kBytes = N * sizeof(T);
  using Whole =
      std::conditional_t<kBytes == 16, uint4,
                         std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;
  // For the narrow types.
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
  struct Values {
    T at[N];
  };

  // Kept whole, so that nothing waits for a load to take it apart.
  Whole bits = {};

  __device__ __forceinline__ T operator[](int i) const { return bit_cast<Values>(bits).at[i]; }

  static __device__ __forceinline__ bool is_whole(const T *at, int count) {
    return count >= N && reinterpret_cast<uintptr_t>(at) % kBytes == 0;
  }

  static __device__ __forceinline__ Run load_whole(const T *from) { return {*reinterpret_cast<const Whole *>(from)}; }

  // The first `count` values at `from`, if there are any, and then zeros.
  static __device__ __forceinline__ Run load(const T *from, int count) {
    if (is_whole(from, count)) return load_whole(from);
    if (count <= 0) return {};
    if constexpr (sizeof(T) >= 4) {
      Values values = {};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) values.at[i] = from[i];
      }
      return {bit_cast<Whole>(values)};
    } else {
      // Rolled up, or this rare path would decide how many registers a kernel takes.
      uint32_t words[4] = {};
#pragma unroll 1
      for (int i = min(count, N) - 1; i >= 0; --i) {
#pragma unroll
        for (int w = 3; w > 0; --w) words[w] = __funnelshift_l(words[w - 1], words[w], 8 * sizeof(T));
        words[0] = words[0] << 8 * sizeof(T) | reinterpret_cast<const Bits *>(from)[i];
      }
      if constexpr (kBytes == 16)
        return {{words[0], words[1], words[2], words[3]}};
      else if constexpr (kBytes == 8)
        return {{words[0], words[1]}};
      else
        return {static_cast<Whole>(words[0])};
    }
  }

  __device__ __forceinline__ void store_whole(T *to) const {
    if constexpr (kBytes == 16) ptx::store_16_bytes(to, bits);
    if constexpr (kBytes == 8) ptx::store_8_bytes(to, bits);
    if constexpr (kBytes < 8) *reinterpret_cast<Whole *>(to) = bits;
  }

  __device__ __forceinline__ void store(T *to, int count) const {
    if (is_whole(to, count)) {
      store_whole(to);
    } else if constexpr (sizeof(T) < 4) {
      uint32_t words[4] = {};
      memcpy(words, &bits, kBytes);
#pragma unroll 1
      for (Bits *at = reinterpret_cast<Bits *>(to), *end = at + max(min(count, N), 0); at != end; ++at) {
        *at = words[0];
#pragma unroll
        for (int w = 0; w < 4; ++w) words[w] = __funnelshift_r(words[w], words[min(w + 1, 3)], 8 * sizeof(T));
      }
    } else if (count > 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) to[i] = (*this)[i];
      }
    }
  }

  __device__ __forceinline__ RealOf<T> real(int i) const {
    if constexpr (sizeof(T) == 2) {
      struct Words {
        uint32_t at[N / 2];
      };
      const float2 pair = unpack<T>(bit_cast<Words>(bits).at[i / 2]);
      return i % 2 ? pair.y : pair.x;
    } else {
      return (*this)[i];
    }
  }

  // From value(i), rounded.
  template <class Value>
  static __device__ __forceinline__ Run of(Value value) {
    if constexpr (std::is_same_v<T, f16> || std::is_same_v<T, bf16>) {
      struct {
        uint32_t at[N / 2];
      } words;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) words.at[i] = pack<T>(value(2 * i), value(2 * i + 1));
      return {bit_cast<Whole>(words)};
    } else {
      Values values;
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = value(i);
      return {bit_cast<Whole>(values)};
    }
  }
};

template <class T>
__device__ __forceinline__ T *row_of(const Rows &rows, int64_t row) {
  return reinterpret_cast<T *>(rows.base) + row * rows.stride;
}

// A thread's runs of N values in one chunk of one row.
template <int N>
struct Lane {
  int64_t row, col, cols;
  int step;

  // A thread past the last row has no columns.
  __device__ __forceinline__ Lane(const Walk &walk, Tile tile) : step(N << walk.lane_shift) {
    const int64_t block = walk.chunks == 1 ? tile.x : walk.rows == 1 ? 0 : tile.x / walk.chunks;
    row = block * (blockDim.x >> walk.lane_shift) + (threadIdx.x >> walk.lane_shift);
    col = (tile.x - block * walk.chunks) * RUNS_AT_ONCE * step + (N * threadIdx.x & (step - 1));
    cols = row < walk.rows ? walk.cols : 0;
  }

  __device__ __forceinline__ bool is_first() const { return col == 0 && cols > 0; }

  // The values from run i's first to the row's end, or enough to fill it.
  __device__ __forceinline__ int count(int i) const {
    return static_cast<int>(max(min(cols - col, int64_t{RUNS_AT_ONCE} * step), int64_t{0})) - i * step;
  }

  __device__ __forceinline__ Lane next_chunk() const {
    Lane next = *this;
    next.col += RUNS_AT_ONCE * step;
    return next;
  }

  template <class T>
  struct Runs {
    Run<T, N> at[RUNS_AT_ONCE];

    // Makes the compiler widen the values again for their next use, rather than keep them wide in twice the registers.
    __device__ __forceinline__ void keep_narrow() {
#pragma unroll
      for (int i = 0; i < RUNS_AT_ONCE; ++i) {
        if constexpr (sizeof(T) == 2) ptx::pin(at[i].bits);
      }
    }
  };

  // Each of these takes the start of a row.
  template <class T>
  __device__ __forceinline__ bool is_whole(const T *row) const {
    return Run<T, N>::is_whole(row + col, count(RUNS_AT_ONCE - 1));
  }

  template <class T>
  __device__ __forceinline__ Run<T, N> load(const T *from, int i) const {
    return Run<T, N>::load(from + col + i * step, count(i));
  }

  template <class T>
  __device__ __forceinline__ Runs<T> load(const T *from) const {
    Runs<T> runs;
    if (is_whole(from)) {
#pragma unroll
      for (int i = 0; i < RUNS_AT_ONCE; ++i) runs.at[i] = Run<T, N>::load_whole(from + col + i * step);
    } else {
#pragma unroll
      for (int i = 0; i < RUNS_AT_ONCE; ++i) runs.at[i] = load(from, i);
    }
    return runs;
  }

  template <class T>
  __device__ __forceinline__ void store(T *to, int i, const Run<T, N> &run) const {
    run.store(to + col + i * step, count(i));
  }

  // Stores value(run, index in it).
  template <class T, class Value>
  __device__ __forceinline__ void store(T *to, Value value) const {
#pragma unroll
    for (int i = 0; i < RUNS_AT_ONCE; ++i) store(to, i, Run<T, N>::of([&](int j) { return value(i, j); }));
  }

  // Calls visit(run, index in it) for every value, those past the row's end too.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < RUNS_AT_ONCE * N; ++i) visit(i / N, i % N);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_inside(Visit visit) const {
    if (count(RUNS_AT_ONCE - 1) >= N) return for_each(visit);
    for_each([&](int i, int j) {
      if (j < count(i)) visit(i, j);
    });
  }
};

// The value of the lane whose number differs from this one's by the bits of `distance`.
template <class Value>
__device__ __forceinline__ Value exchange(Value value, int distance) {
  struct Words {
    uint32_t at[sizeof(Value) / 4];
  } words = bit_cast<Words>(value);
#pragma unroll
  for (uint32_t &word : words.at) word = __shfl_xor_sync(kWholeWarp, word, distance);
  return bit_cast<Value>(words);
}

// Combines a value over each row's threads, in a fixed order, and gives all of them the result. The whole block calls
// this.
// A kernel's only call for a type of value need not wait for an earlier one's readers.
template <bool kOnly = false, class Value, class Combine>
__device__ __forceinline__ Value across_row(int lane_shift, Value value, Combine combine) {
  __shared__ Value of_warps[MOST_ROW_THREADS / 32];
  const auto within_warp = [&](int lanes) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      if (distance < lanes) value = combine(value, exchange(value, distance));
    }
  };
  within_warp(1 << lane_shift);
  if (lane_shift <= 5) return value;
  const int warps = 1 << (lane_shift - 5), warp = threadIdx.x / 32;
  if (!kOnly) __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[warp] = value;
  __syncthreads();
  value = of_warps[(warp & -warps) + (threadIdx.x & (warps - 1))];
  within_warp(warps);
  return value;
}

template <bool kOnly = false, class Real>
__device__ __forceinline__ Real sum_across_row(int lane_shift, Real value) {
  return across_row<kOnly>(lane_shift, value, [](Real a, Real b) { return a + b; });
}

}  // namespace mxp
