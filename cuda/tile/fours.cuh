// Four neighbours in global memory, which are aligned as a whole, to and from f32.
#pragma once

#include "ptx/global.cuh"
#include "tile/numbers.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void load_four(const T *from, float (&four)[4]) {
  if constexpr (sizeof(T) == 4) {
    unpack_vector<T>(ptx::load_16_bytes(from), four);
  } else {
    uint32_t words[2];
    ptx::load_words_or_zeros(words, from, true);
    const float2 first = unpack<T>(words[0]), second = unpack<T>(words[1]);
    four[0] = first.x, four[1] = first.y, four[2] = second.x, four[3] = second.y;
  }
}

template <class T>
__device__ __forceinline__ void store_four(T *to, const float (&four)[4]) {
  if constexpr (sizeof(T) == 4) ptx::store_16_bytes(to, pack_vector<T>(four));
  if constexpr (sizeof(T) == 2) ptx::store_8_bytes(to, {pack<T>(four[0], four[1]), pack<T>(four[2], four[3])});
}

}  // namespace mxp
