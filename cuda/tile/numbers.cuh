// Conversions between f32 and the narrow types. All round to nearest even.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "ptx/math.cuh"

namespace mxp {

using f32 = float;
using f16 = __half;
using bf16 = __nv_bfloat16;
using f64 = double;
using e4m3 = __nv_fp8_e4m3;

template <class T>
using PairOf = std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162>;

constexpr unsigned kFullMask = 0xFFFFFFFF;
constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kNanBits = 0x7FFFFFFF;
constexpr float kLog2E = 1.44269504f;
constexpr float kE4M3Max = 448.0f;
constexpr uint32_t kE4M3Nan = 0x7F;
constexpr uint32_t kE8M0Nan = 0xFF;

template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ __forceinline__ float widen(f32 value) { return value; }
__device__ __forceinline__ float widen(f16 value) { return __half2float(value); }
__device__ __forceinline__ float widen(bf16 value) { return __bfloat162float(value); }

template <class T>
__device__ __forceinline__ T narrow(float value) {
  return static_cast<T>(value);
}

// Two 16-bit floats in a word, the first in the low half.
template <class T>
__device__ __forceinline__ uint32_t pack(float first, float second) {
  if constexpr (std::is_same_v<T, f16>) {
    return bit_cast<uint32_t>(__floats2half2_rn(first, second));
  } else {
    return bit_cast<uint32_t>(__floats2bfloat162_rn(first, second));
  }
}

template <class T>
__device__ __forceinline__ float2 unpack(uint32_t pair) {
  if constexpr (std::is_same_v<T, f16>) {
    return __half22float2(bit_cast<__half2>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

// The two E4M3 codes in the low 16 bits, as f16, which holds them exactly.
__device__ __forceinline__ uint32_t e4m3_pair_to_f16(uint32_t codes) {
#if __CUDA_ARCH__ >= 890
  return bit_cast<uint32_t>(__nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(codes), __NV_E4M3));
#else
  // On f16's fields a code is its value times 2^-8. Adding one to NaN's magnitude carries into the exponent's top bit.
  const uint32_t spread = __byte_perm(codes, 0, 0x1404);
  const uint32_t magnitudes = spread >> 1 & 0x3F803F80;
  const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;
  const __half2 small = bit_cast<__half2>(magnitudes | nans | (spread & 0x80008000));
  return bit_cast<uint32_t>(__hmul2(small, __float2half2_rn(256.0f)));
#endif
}

__device__ __forceinline__ float from_e4m3(uint32_t code) { return unpack<f16>(e4m3_pair_to_f16(code)).x; }

__device__ __forceinline__ float widen(e4m3 value) { return from_e4m3(value.__x); }

// Saturates. The first value goes to the low byte.
__device__ __forceinline__ uint32_t to_e4m3_pair(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}

// 2^(code - 127).
__device__ __forceinline__ float from_e8m0(uint32_t code) {
  return __uint_as_float(code == kE8M0Nan ? kNanBits : max(code << 23, 1u << 22));
}

// The smallest E8M0 value that is not below `value`, which is finite and not negative.
__device__ __forceinline__ uint32_t to_e8m0_rounding_up(float value) {
  return value <= from_e8m0(0) ? 0 : (__float_as_uint(value) + 0x7FFFFF) >> 23;
}

__device__ __forceinline__ float sigmoid(float x) {
  return ptx::rcp_approx(__fadd_rn(1.0f, ptx::ex2_approx(-kLog2E * x)));
}

}  // namespace mxp
