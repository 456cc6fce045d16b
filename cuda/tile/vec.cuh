// `Vec<T, N>`: adjacent values that move in one load or store of up to 16 bytes.
#pragma once

#include "ptx/global.cuh"
#include "tile/numbers.cuh"

namespace mxp {

// The values in 16 bytes of T.
template <class T>
constexpr int kVecSize = 16 / sizeof(T);

// 16 bytes of T, from and to kVecSize<T> floats.
template <class T>
__device__ __forceinline__ uint4 pack_vec(const float *values) {
  if constexpr (std::is_same_v<T, f32>) {
    return bit_cast<uint4>(float4{values[0], values[1], values[2], values[3]});
  } else {
    return {pack<T>(values[0], values[1]), pack<T>(values[2], values[3]), pack<T>(values[4], values[5]),
            pack<T>(values[6], values[7])};
  }
}

template <class T>
__device__ __forceinline__ void unpack_vec(uint4 vector, float *values) {
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, f32>) {
      values[i] = __uint_as_float(words[i]);
    } else {
      const float2 pair = unpack<T>(words[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }
}

// What T's arithmetic is done in.
template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, f64>, f64, f32>;

// N adjacent values in their stored type. `load` and `store` take any alignment, and a count that may be short.
template <class T, int N = kVecSize<T>>
struct Vec {
  static constexpr int kBytes = N * sizeof(T);
  using Storage =
      std::conditional_t<kBytes == 16, uint4,
                         std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;
  // For the narrow types.
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
  struct Values {
    T at[N];
  };

  // Kept packed, so that nothing stalls on a load just to unpack it.
  Storage bits = {};

  __device__ __forceinline__ T operator[](int i) const { return bit_cast<Values>(bits).at[i]; }

  // Whether one full, aligned access will do.
  static __device__ __forceinline__ bool is_aligned(const T *at, int count) {
    return count >= N && reinterpret_cast<uintptr_t>(at) % kBytes == 0;
  }

  static __device__ __forceinline__ Vec load_aligned(const T *from) {
    return {*reinterpret_cast<const Storage *>(from)};
  }

  // The first `count` values at `from`, if there are any, and then zeros.
  static __device__ __forceinline__ Vec load(const T *from, int count) {
    if (is_aligned(from, count)) return load_aligned(from);
    if (count <= 0) return {};
    if constexpr (sizeof(T) >= 4) {
      Values values = {};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) values.at[i] = from[i];
      }
      return {bit_cast<Storage>(values)};
    } else {
      // Not unrolled, or this rare path would set the kernel's register count.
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
        return {static_cast<Storage>(words[0])};
    }
  }

  __device__ __forceinline__ void store_aligned(T *to) const {
    if constexpr (kBytes == 16) ptx::st_global_v4(to, bits);
    if constexpr (kBytes == 8) ptx::st_global_v2(to, bits);
    if constexpr (kBytes < 8) *reinterpret_cast<Storage *>(to) = bits;
  }

  __device__ __forceinline__ void store(T *to, int count) const {
    if (is_aligned(to, count)) {
      store_aligned(to);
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

  // Value i, widened for arithmetic.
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
  static __device__ __forceinline__ Vec generate(Value value) {
    if constexpr (std::is_same_v<T, f16> || std::is_same_v<T, bf16>) {
      struct {
        uint32_t at[N / 2];
      } words;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) words.at[i] = pack<T>(value(2 * i), value(2 * i + 1));
      return {bit_cast<Storage>(words)};
    } else {
      Values values;
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = value(i);
      return {bit_cast<Storage>(values)};
    }
  }
};

// An aligned `Vec<T, N>` of 2 or 4 in global memory, to and from f32, by one instruction that the compiler cannot
// split.
template <class T, int N>
__device__ __forceinline__ void load_as_f32(const T *from, float (&values)[N]) {
  using Vector = Vec<T, N>;
  uint32_t words[Vector::kBytes / 4];
  if constexpr (Vector::kBytes == 4) {
    words[0] = *reinterpret_cast<const uint32_t *>(from);
  } else {
    ptx::ld_global_or_zero(words, from, true);
  }
  Vector vector;
  memcpy(&vector.bits, words, sizeof words);
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = vector.real(i);
}

template <class T, int N>
__device__ __forceinline__ void store_from_f32(T *to, const float (&values)[N]) {
  Vec<T, N>::generate([&](int i) { return values[i]; }).store_aligned(to);
}

}  // namespace mxp
