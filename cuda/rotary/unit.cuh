// A unit is the two vectors of a head that one thread holds, and that RoPE turns: (a, b) -> (a cos - b sin, b cos + a
// sin). A head's vectors, by unit:
//
//                        |<--- offset --->|<---------- width ---------->|<--- the rest --->|
//   half-split (NeoX)    |  4  5 |  4  5  |  0  1  2  3  |  0  1  2  3  |   6  7  |  6  7  |
//   interleaved (GPT-J)  |  4  5 |  4  5  |  0  0  1  1     2  2  3  3  |   6  7  |  6  7  |
#pragma once

#include "params/rotary.h"
#include "rotary/access.cuh"
#include "tile/rows.cuh"

namespace mxp {

// A token's heads are numbered on through q, k and v.
enum HeadKind : int { kQ, kK, kV, kNone };

template <class T>
struct Head {
  int kind, index;
  T *data;

  __device__ __forceinline__ Head() {}

  __device__ __forceinline__ Head(const RotaryParams &p, int64_t token, int number) {
    const int first_k = p.q.count;
    const int first_v = first_k + p.k.count;
    kind = number < first_k ? kQ : number < first_v ? kK : number < first_v + p.v.count ? kV : kNone;
    index = number - (kind == kQ ? 0 : kind == kK ? first_k : first_v);
    const Heads &from = kind == kQ ? p.q : kind == kK ? p.k : p.v;
    data = reinterpret_cast<T *>(from.base) + token * from.token_stride + index * from.head_stride;
  }
};

template <class T>
struct Unit {
  static constexpr int N = kVecSize<T>;

  bool is_rotated;
  // Where each vector starts, and how many values of its part of the head follow. Past the last unit there are none.
  int firsts[2], counts[2];

  __device__ __forceinline__ Unit(int number, int offset, int width, bool interleaved, int dim) {
    const auto units_in = [](int values) { return (values + 2 * N - 1) / (2 * N); };
    is_rotated = number < units_in(width);
    int begin = offset, end = offset + width;
    if (!is_rotated) {
      number -= units_in(width);
      const bool is_before = number < units_in(offset);
      if (!is_before) number -= units_in(offset);
      begin = is_before ? 0 : end;
      end = is_before ? offset : dim;
    }
    const bool is_adjacent = is_rotated && interleaved;
    const int middle = begin + (is_rotated ? width / 2 : N * units_in(end - begin));
    firsts[0] = begin + (is_adjacent ? 2 * N : N) * number;
    firsts[1] = is_adjacent ? firsts[0] + N : middle + N * number;
    counts[0] = (is_adjacent ? end : min(middle, end)) - firsts[0];
    counts[1] = end - firsts[1];
  }
};

// A vector's worth of values of T or of f32, kept as they were loaded, so that nothing waits for them until their use.
template <class T>
struct Factors {
  static constexpr int N = kVecSize<T>;

  Vec<f32> quads[N / 4];

  template <bool kAligned>
  __device__ __forceinline__ void load(const uint8_t *base, bool is_f32, int64_t first, int count) {
    if (sizeof(T) == 2 && !is_f32) {
      quads[0].bits = load_vec<kAligned>(reinterpret_cast<const T *>(base) + first, count).bits;
      return;
    }
#pragma unroll
    for (int i = 0; i < N / 4; ++i)
      quads[i] = load_vec<kAligned>(reinterpret_cast<const f32 *>(base) + first + 4 * i, count - 4 * i);
  }

  __device__ __forceinline__ Vec<T> narrow() const { return {quads[0].bits}; }

  __device__ __forceinline__ float real(bool is_f32, int i) const {
    return is_f32 ? quads[i / 4][i % 4] : narrow().real(i);
  }
};

// QK-norm's weights for a unit.
template <class T, bool kAligned>
struct NormWeights {
  Factors<T> halves[2];
  // The values that the norm takes of each vector. A head with no weight has none, and stays as it is.
  int counts[2];

  __device__ __forceinline__ void load(const HeadNorm &norm, const uint8_t *weight, const Unit<T> &unit) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      counts[half] = weight ? min(unit.counts[half], norm.width - unit.firsts[half]) : 0;
      halves[half].template load<kAligned>(weight, norm.f32_weights, unit.firsts[half], counts[half]);
    }
  }

  // The whole block calls this. A head has `units` threads.
  template <bool kOnlyCall>
  __device__ __forceinline__ void apply(const HeadNorm &norm, int units, Vec<T> (&vecs)[2]) const {
    const auto takes = [&](int half, int i) { return (kAligned ? 0 : i) < counts[half]; };
    float squares[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kVecSize<T>; ++i) {
        if (takes(half, i)) squares[half] = fmaf(vecs[half].real(i), vecs[half].real(i), squares[half]);
      }
    }
    const float sum = row_reduce_sum<kOnlyCall>(__ffs(units) - 1, squares[0] + squares[1]);
    const float scale = rsqrtf(fmaf(sum, norm.inverse_width, norm.eps));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (counts[half] <= 0) continue;
      vecs[half] = Vec<T>::generate([&](int i) {
        const float x = vecs[half].real(i);
        return takes(half, i) ? x * scale * (halves[half].real(norm.f32_weights, i) + norm.weight_offset) : x;
      });
    }
  }
};

template <class T, bool kInterleaved, bool kHighPrecision>
__device__ __forceinline__ void rotate(Vec<T> (&vecs)[2], const float *cos, const float *sin) {
  constexpr int N = kVecSize<T>;
  const auto index_of = [](int pair, int second) { return kInterleaved ? 2 * pair + second : pair + N * second; };
  [[maybe_unused]] const auto rounded = [](float x, float y) {
    if constexpr (sizeof(T) == 2)
      return unpack<T>(pack<T>(x, y));
    else
      return float2{x, y};
  };
  float out[2 * N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float a = vecs[index_of(i, 0) / N].real(index_of(i, 0) % N);
    const float b = vecs[index_of(i, 1) / N].real(index_of(i, 1) % N);
    if constexpr (kHighPrecision) {
      out[index_of(i, 0)] = fmaf(a, cos[i], -__fmul_rn(b, sin[i]));
      out[index_of(i, 1)] = fmaf(b, cos[i], __fmul_rn(a, sin[i]));
    } else {
      const float2 by_cos = rounded(__fmul_rn(a, cos[i]), __fmul_rn(b, cos[i]));
      const float2 by_sin = rounded(__fmul_rn(a, sin[i]), __fmul_rn(b, sin[i]));
      out[index_of(i, 0)] = __fsub_rn(by_cos.x, by_sin.y);
      out[index_of(i, 1)] = __fadd_rn(by_cos.y, by_sin.x);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) vecs[half] = Vec<T>::generate([&](int i) { return out[N * half + i]; });
}

// Half-split pairs in low precision, by the 16-bit type's own unfused arithmetic, which gives the same bits.
template <class T>
__device__ __forceinline__ void rotate_narrow(Vec<T> (&vecs)[2], const Vec<T> &cos, const Vec<T> &sin) {
  if constexpr (sizeof(T) == 2) {
    struct Pairs {
      PairOf<T> at[4];
    };
    const auto pair = [](const Vec<T> &vec, int i) { return bit_cast<Pairs>(vec.bits).at[i]; };
    Pairs a, b;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a.at[i] = __hsub2_rn(__hmul2_rn(pair(vecs[0], i), pair(cos, i)), __hmul2_rn(pair(vecs[1], i), pair(sin, i)));
      b.at[i] = __hadd2_rn(__hmul2_rn(pair(vecs[1], i), pair(cos, i)), __hmul2_rn(pair(vecs[0], i), pair(sin, i)));
    }
    vecs[0].bits = bit_cast<uint4>(a);
    vecs[1].bits = bit_cast<uint4>(b);
  }
}

// A rotated unit's cosines and sines.
template <class T>
struct Angles {
  static constexpr int N = kVecSize<T>;

  Factors<T> cos, sin;

  template <bool kAligned>
  __device__ __forceinline__ void load(const Rotation &r, int64_t row, int unit) {
    cos.template load<kAligned>(r.cos.base, r.f32_table, row * r.cos.stride + N * unit, r.width / 2 - N * unit);
    sin.template load<kAligned>(r.sin.base, r.f32_table, row * r.sin.stride + N * unit, r.width / 2 - N * unit);
  }

  // Calls for_each(turn) once, where turn(vecs) rotates one head's unit.
  template <class ForEach>
  __device__ __forceinline__ void apply(const Rotation &r, ForEach for_each) const {
    if (sizeof(T) == 2 && !r.interleaved && !r.high_precision && !r.f32_table) {
      const uint32_t signs = r.inverse ? 0x80008000 : 0;
      const uint4 bits = sin.narrow().bits;
      const Vec<T> signed_sin{{bits.x ^ signs, bits.y ^ signs, bits.z ^ signs, bits.w ^ signs}};
      return for_each([&](Vec<T>(&vecs)[2]) { rotate_narrow(vecs, cos.narrow(), signed_sin); });
    }
    float wide_cos[N], wide_sin[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      wide_cos[i] = cos.real(r.f32_table, i);
      wide_sin[i] = sin.real(r.f32_table, i) * (r.inverse ? -1.0f : 1.0f);
    }
    const auto by_precision = [&](auto interleaved) {
      constexpr bool kInterleaved = decltype(interleaved)::value;
      if (r.high_precision) {
        for_each([&](Vec<T>(&vecs)[2]) { rotate<T, kInterleaved, true>(vecs, wide_cos, wide_sin); });
      } else {
        for_each([&](Vec<T>(&vecs)[2]) { rotate<T, kInterleaved, false>(vecs, wide_cos, wide_sin); });
      }
    };
    if (r.interleaved) {
      by_precision(std::true_type{});
    } else {
      by_precision(std::false_type{});
    }
  }
};

}  // namespace mxp
