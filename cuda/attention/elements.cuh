// Reading and writing the elements of heads whose types are only known at run time.
#pragma once

#include "attention/sequence.cuh"
#include "ptx/math.cuh"
#include "tile/dtypes.cuh"
#include "tile/rows.cuh"

namespace mxp {

__device__ __forceinline__ int log2_size(DType dtype) {
  return dtype == DType::F32 ? 2 : dtype == DType::F16 || dtype == DType::BF16 ? 1 : 0;
}

// One of a word's two pairs of FP8 codes, as T, which holds them exactly.
template <class T, DType kDType>
__device__ __forceinline__ uint32_t widen_fp8x2(uint32_t codes, int which) {
  uint32_t halves = __byte_perm(codes, 0, which ? 0x3424 : 0x1404);
  if constexpr (kDType == DType::E4M3) halves = e4m3_pair_to_f16(ptx::extract_b16(codes, which));
  if constexpr (kDType == DType::E4M3Fnuz) {
    // On f16's fields a code is its value times 2^-7. The code of -0 is NaN.
    const uint32_t small = (halves >> 1 & 0x3F803F80) | (halves & 0x80008000);
    halves =
        bit_cast<uint32_t>(__hmul2(bit_cast<__half2>(small), __float2half2_rn(128.0f))) | __vcmpeq2(halves, 0x80008000);
  }
  if constexpr (std::is_same_v<T, f16>) return halves;
  const float2 wide = unpack<f16>(halves);
  return __byte_perm(__float_as_uint(wide.x), __float_as_uint(wide.y), 0x7632);
}

template <class T>
__device__ __forceinline__ uint4 widen_fp8x8(DType dtype, uint2 codes) {
#define MXP_WIDEN(E)                                                                             \
  uint4 {                                                                                        \
    widen_fp8x2<T, E>(codes.x, 0), widen_fp8x2<T, E>(codes.x, 1), widen_fp8x2<T, E>(codes.y, 0), \
        widen_fp8x2<T, E>(codes.y, 1)                                                            \
  }
  // FNUZ is only ever multiplied as f16.
  if (std::is_same_v<T, f16> && dtype == DType::E4M3Fnuz) return MXP_WIDEN(DType::E4M3Fnuz);
  return dtype == DType::E5M2 ? MXP_WIDEN(DType::E5M2) : MXP_WIDEN(DType::E4M3);
#undef MXP_WIDEN
}

// Whether every head is whole, aligned vectors of eight.
__device__ __forceinline__ bool is_vectorizable(const Tensor &tensor, DType dtype, int dim) {
  const int bits = reinterpret_cast<uintptr_t>(tensor.base) | tensor.pitches[0] | tensor.pitches[1] |
                   tensor.pitches[2] | tensor.chunk_pitch;
  return (bits & (8 << log2_size(dtype)) - 1) == 0 && dim % 8 == 0;
}

// From a head's start to one of its bytes.
__device__ __forceinline__ int64_t offset_in_head(const Tensor &tensor, int byte) {
  return byte / 16 * tensor.chunk_pitch + byte % 16;
}

// Eight of a head's values from `col` on, at any alignment, which are of type T or FP8. Zeros follow a head's end, and
// stand for one that is NULL.
template <class T>
__device__ __forceinline__ uint4 load_eight(const Tensor &tensor, DType dtype, const uint8_t *head, int col,
                                            int head_dim) {
  const int count = head ? head_dim - col : 0;
  if (log2_size(dtype) == 1)
    return Vec<uint16_t, 8>::load(reinterpret_cast<const uint16_t *>(head + offset_in_head(tensor, 2 * col)), count)
        .bits;
  return widen_fp8x8<T>(dtype, Vec<uint8_t, 8>::load(head + offset_in_head(tensor, col), count).bits);
}

__device__ __forceinline__ float value_of(DType dtype, uint32_t bits) {
  switch (dtype) {
    case DType::F32:
      return __uint_as_float(bits);
    case DType::F16:
      return unpack<f16>(bits).x;
    case DType::BF16:
      return unpack<bf16>(bits).x;
    case DType::E4M3:
      return from_e4m3(bits);
    case DType::E5M2:
      return unpack<f16>(bits << 8).x;
    default:
      return from_fnuz(bits);
  }
}

// The nearest FP8 value to one that is not negative. It saturates, and NaN does too.
__device__ __forceinline__ float round_to(const Minifloat &type, float value) {
  value = fminf(value, type.largest);
  const float power = __uint_as_float(__float_as_uint(fmaxf(value, type.smallest_normal)) & kInfinityBits);
  return fmaf(-power, type.lost_range, fmaf(power, type.lost_range, value));
}

// The code of any value. GPUs with no instruction for it would take several times the code for each type.
__device__ __forceinline__ uint32_t code_of(const Attention &a, float value) {
  // Scaled so that the type's smallest normal value is f32's.
  const float small =
      round_to(a.fp8, fabsf(value)) * __uint_as_float((128u << 23) - __float_as_uint(a.fp8.smallest_normal));
  const uint32_t magnitude = __float_as_uint(small) >> a.fp8.lost_bits;
  const bool fnuz = a.out_dtype == DType::E4M3Fnuz;
  if (value != value) return fnuz ? 0x80 : kE4M3Nan;
  return fnuz && magnitude == 0 ? 0 : magnitude | (__float_as_uint(value) >> 24 & 0x80);
}

__device__ __forceinline__ void store_value(const Attention &a, uint8_t *head, int col, float value) {
  switch (a.out_dtype) {
    case DType::F32:
      reinterpret_cast<f32 *>(head)[col] = value;
      break;
    case DType::F16:
      reinterpret_cast<f16 *>(head)[col] = value;
      break;
    case DType::BF16:
      reinterpret_cast<bf16 *>(head)[col] = value;
      break;
    default:
      head[col] = code_of(a, value);
  }
}

}  // namespace mxp
