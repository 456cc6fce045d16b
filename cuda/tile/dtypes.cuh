// Conversions of vectors whose type is only known at run time. They are loaded as unsigned integers of its size.
#pragma once

#include "params/rows.h"
#include "tile/vec.cuh"

namespace mxp {

// FNUZ's codes mean half of E4M3's, except that E4M3's NaN is 240 and its -0 is NaN.
__device__ __forceinline__ float from_fnuz(uint32_t code) {
  const float value = (code & 0x7F) == 0x7F ? (code == 0x7F ? 240.0f : -240.0f) : 0.5f * from_e4m3(code);
  return code == 0x80 ? __uint_as_float(kNanBits) : value;
}

__device__ __forceinline__ uint32_t to_fnuz(float value) {
  const uint32_t magnitude = fabsf(value) > 232 ? 0x7F : to_e4m3_pair(2 * fabsf(value), 0);
  return value != value ? 0x80 : magnitude | (magnitude != 0 && value < 0) << 7;
}

// Rounds toward zero and marks an inexact result in its last bit, so that rounding it further rounds `value` only once.
__device__ __forceinline__ float to_odd_f32(double value) {
  const float truncated = __double2float_rz(value);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != value && value == value));
}

template <class Bits, int N, class Real>
__device__ __forceinline__ void decode(DType dtype, const Vec<Bits, N> &vec, Real (&values)[N]) {
  const auto each = [&](auto value) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = value(i);
  };
  if constexpr (sizeof(Bits) >= 4) {
    each([&](int i) { return Vec<std::conditional_t<sizeof(Bits) == 8, f64, f32>, N>{vec.bits}[i]; });
  } else if constexpr (sizeof(Bits) == 2) {
    if (dtype == DType::F16) return each([&](int i) { return Vec<f16, N>{vec.bits}.real(i); });
    each([&](int i) { return Vec<bf16, N>{vec.bits}.real(i); });
  } else {
    if (dtype == DType::E4M3) return each([&](int i) { return from_e4m3(vec[i]); });
    if (dtype == DType::E5M2) return each([&](int i) { return unpack<f16>(uint32_t{vec[i]} << 8).x; });
    if (dtype == DType::E4M3Fnuz) return each([&](int i) { return from_fnuz(vec[i]); });
    each([&](int i) { return static_cast<float>(vec[i]); });
  }
}

// E4M3 or E5M2. Both saturate.
template <int N, class Value>
__device__ __forceinline__ Vec<uint8_t, N> encode_fp8(DType dtype, Value value) {
  struct {
    uint16_t at[N / 2];
  } pairs;
  const auto each = [&](__nv_fp8_interpretation_t kind) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
      pairs.at[i] = __nv_cvt_float2_to_fp8x2({value(2 * i), value(2 * i + 1)}, __NV_SATFINITE, kind);
  };
  dtype == DType::E4M3 ? each(__NV_E4M3) : each(__NV_E5M2);
  return {bit_cast<typename Vec<uint8_t, N>::Storage>(pairs)};
}

// Rounds once, to nearest even. The 8-bit types saturate, and u8 takes NaN as 0.
template <class Bits, int N, class Real>
__device__ __forceinline__ Vec<Bits, N> encode(DType dtype, const Real (&values)[N]) {
  const auto value = [&](int i) -> float {
    if constexpr (sizeof(Real) == 8) return to_odd_f32(values[i]);
    return values[i];
  };
  if constexpr (sizeof(Bits) >= 4) {
    return {Vec<std::conditional_t<sizeof(Bits) == 8, f64, f32>, N>::generate([&](int i) { return values[i]; }).bits};
  } else if constexpr (sizeof(Bits) == 2) {
    return {dtype == DType::F16 ? Vec<f16, N>::generate(value).bits : Vec<bf16, N>::generate(value).bits};
  } else {
    if (dtype == DType::E4M3Fnuz) return Vec<Bits, N>::generate([&](int i) { return to_fnuz(value(i)); });
    if (dtype == DType::U8) return Vec<Bits, N>::generate([&](int i) { return min(__float2uint_rn(value(i)), 255u); });
    return encode_fp8<N>(dtype, value);
  }
}

}  // namespace mxp
