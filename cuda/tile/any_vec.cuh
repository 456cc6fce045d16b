// `AnyVec<Real, N>`: adjacent values whose type is only known at run time. For Real = f32 it is any of f32, f16 and
// bf16, and for f64 only that. One kernel so serves every combination of types, for a uniform branch a vector.
#pragma once

#include "params/base.h"
#include "tile/vec.cuh"

namespace mxp {

// The values in 16 bytes of the narrowest type.
template <class Real>
constexpr int kAnyVecSize = sizeof(Real) == 8 ? 2 : 8;

template <class Real>
__device__ __forceinline__ int element_size(DType type) {
  return sizeof(Real) == 8 ? 8 : type == DType::F32 ? 4 : 2;
}

// As in `Vec`, addresses may have any alignment, a count may be short, and what is not loaded is zero. The bits stay
// packed until `widen`, so that several loads can be in flight.
template <class Real, int N = kAnyVecSize<Real>>
struct AnyVec {
  static constexpr int kPart = kVecSize<Real>;
  using Halves = Vec<uint16_t, N>;

  // 16-bit values take only the start of the first.
  uint4 parts[N / kPart];

  static __device__ __forceinline__ bool is_real(DType type) { return sizeof(Real) == 8 || type == DType::F32; }

  // `count` values from element `at` of `base` on.
  static __device__ __forceinline__ AnyVec load(DType type, const uint8_t *base, int64_t at, int count) {
    AnyVec vec = {};
    if (is_real(type)) {
#pragma unroll
      for (int i = 0; i < N / kPart; ++i)
        vec.parts[i] = Vec<Real>::load(reinterpret_cast<const Real *>(base) + at + i * kPart, count - i * kPart).bits;
    } else {
      const Halves halves = Halves::load(reinterpret_cast<const uint16_t *>(base) + at, count);
      memcpy(vec.parts, &halves.bits, Halves::kBytes);
    }
    return vec;
  }

  __device__ __forceinline__ void widen(DType type, Real (&to)[N]) const {
    const auto from_halves = [&](auto vec) {
      memcpy(&vec.bits, parts, Halves::kBytes);
#pragma unroll
      for (int i = 0; i < N; ++i) to[i] = vec.real(i);
    };
    if (is_real(type)) {
#pragma unroll
      for (int i = 0; i < N; ++i) to[i] = Vec<Real>{parts[i / kPart]}[i % kPart];
    } else if (type == DType::F16) {
      from_halves(Vec<f16, N>{});
    } else {
      from_halves(Vec<bf16, N>{});
    }
  }

  // Rounds to nearest even.
  static __device__ __forceinline__ AnyVec narrow(DType type, const Real (&values)[N]) {
    AnyVec vec = {};
    const auto value = [&](int i) { return values[i]; };
    if (is_real(type)) {
#pragma unroll
      for (int i = 0; i < N / kPart; ++i)
        vec.parts[i] = Vec<Real>::generate([&](int j) { return values[i * kPart + j]; }).bits;
    } else {
      const Halves halves{type == DType::F16 ? Vec<f16, N>::generate(value).bits : Vec<bf16, N>::generate(value).bits};
      memcpy(vec.parts, &halves.bits, Halves::kBytes);
    }
    return vec;
  }

  __device__ __forceinline__ void store(DType type, uint8_t *base, int64_t at, int count) const {
    if (is_real(type)) {
#pragma unroll
      for (int i = 0; i < N / kPart; ++i)
        Vec<Real>{parts[i]}.store(reinterpret_cast<Real *>(base) + at + i * kPart, count - i * kPart);
    } else {
      Halves halves;
      memcpy(&halves.bits, parts, Halves::kBytes);
      halves.store(reinterpret_cast<uint16_t *>(base) + at, count);
    }
  }

  static __device__ __forceinline__ void store(DType type, uint8_t *base, int64_t at, int count,
                                               const Real (&values)[N]) {
    narrow(type, values).store(type, base, at, count);
  }
};

}  // namespace mxp
