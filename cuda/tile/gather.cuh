// Permutes the columns of two rows of 16-bit values, or of one of 32-bit values, out of shared memory. There a word has
// one column, so two rows share its index and its load.
#pragma once

#include "tile/vec.cuh"

namespace mxp {

// Where a column lies. Every other 32 words have their vectors swapped in pairs, so that the stores of lanes that each
// write 8 columns cover all banks.
__device__ __forceinline__ uint32_t gathered_word(uint32_t col) { return col ^ (col >> 3 & 4); }

// Calls use(i, load(i)) for each `step` from `first` up to `end`, with kBatch loads in flight.
template <int kBatch, class Load, class Use>
__device__ __forceinline__ void for_each_loaded(uint32_t first, uint32_t end, uint32_t step, Load load, Use use) {
#pragma unroll 1
  for (; first < end; first += kBatch * step) {
    uint4 loaded[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * step < end) loaded[i] = load(first + i * step);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * step < end) use(first + i * step, loaded[i]);
    }
  }
}

// out[i] = column indices[i], for the four i from each `step` after `first`. The indices are kept below `cols`. All is
// aligned to four elements. `second_out` may be NULL.
template <class T>
__device__ __forceinline__ void gather_columns(const uint32_t *words, const uint32_t *indices, uint32_t first,
                                               uint32_t cols, uint32_t step, T *out, T *second_out) {
  const auto load = [&](uint32_t i) { return ptx::ld_global_v4(indices + i); };
  for_each_loaded<4>(first, cols, step, load, [&](uint32_t i, uint4 own) {
    const auto word = [&](uint32_t col) { return words[gathered_word(min(col, cols - 1))]; };
    const uint4 v = {word(own.x), word(own.y), word(own.z), word(own.w)};
    if constexpr (sizeof(T) == 4) {
      ptx::st_global_v4(out + i, v);
    } else {
      ptx::st_global_v2(out + i, {__byte_perm(v.x, v.y, 0x5410), __byte_perm(v.z, v.w, 0x5410)});
      if (second_out) ptx::st_global_v2(second_out + i, {__byte_perm(v.x, v.y, 0x7632), __byte_perm(v.z, v.w, 0x7632)});
    }
  });
}

}  // namespace mxp
