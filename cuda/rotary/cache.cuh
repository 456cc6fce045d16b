// A token's slot in a paged KV cache, and stores to it.
#pragma once

#include "params/rotary.h"
#include "tile/dtypes.cuh"
#include "tile/rows.cuh"

namespace mxp {

// The page is checked only when it is used, so that nothing waits for the block table until then.
struct Slot {
  int32_t page;
  uint32_t slot;

  __device__ __forceinline__ bool exists(const SlotMapping &p) const { return page >= 0 && page < p.pages; }

  __device__ __forceinline__ int64_t offset_in(const Pages &pages, int head) const {
    return page * pages.strides[0] + head * pages.strides[1] + slot * pages.strides[2];
  }
};

__device__ __forceinline__ Slot find_slot(const SlotMapping &p, int64_t token) {
  int64_t position = 0, sequence = token;
  if (p.slots) {
    position = p.slots[token];
  } else {
    int64_t first = token, end = token + 1;
    if (p.starts) {
      // The last sequence that starts at or before the token.
      if (p.sequences == 0 || token > INT32_MAX) return {-1};
      const int32_t *found = p.starts;
      for (uint64_t left = p.sequences; left > 1; left -= left / 2) {
        if (found[left / 2] <= static_cast<int32_t>(token)) found += left / 2;
      }
      sequence = found - p.starts;
      first = p.starts[sequence];
      end = p.starts[sequence + 1];
    }
    position = token < first || token >= end ? -1 : p.lengths ? p.lengths[sequence] - (end - token) : token - first;
  }
  if (position < 0) return {-1};
  // Positions come from 32-bit numbers, and a 64-bit division would be a subroutine.
  const uint32_t page_size = min(p.page_size, int64_t{UINT32_MAX});
  const uint32_t index = static_cast<uint32_t>(position) / page_size;
  Slot found{p.slots ? static_cast<int32_t>(index) : -1, static_cast<uint32_t>(position) - index * page_size};
  if (!p.slots && index < p.table_pages) found.page = row_of<int32_t>(p.block_table, sequence)[index];
  return found;
}

// Stores a head's values from `first` on. They may lie in two of its chunks.
template <class Stored, int N>
__device__ __forceinline__ void store_in_page(const Pages &pages, int64_t offset, int first, int count,
                                              const Vec<Stored, N> &vec) {
  constexpr int kChunk = kVecSize<Stored>;
  const auto at = [&](int i) {
    return reinterpret_cast<Stored *>(pages.base) + offset + i / kChunk * pages.strides[3] + i % kChunk;
  };
  if (first % N == 0) return vec.store(at(first), count);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) *at(first + i) = vec[i];
  }
}

// The same in another float type, four values at a time.
template <class Stored, class T>
__device__ __forceinline__ void convert_into_page(const Pages &pages, int64_t offset, int first, int count,
                                                  const Vec<T> &vec) {
#pragma unroll
  for (int at = 0; at < kVecSize<T>; at += 4) {
    const auto converted = Vec<Stored, 4>::generate([&](int i) { return vec.real(at + i); });
    store_in_page(pages, offset, first + at, count - at, converted);
  }
}

// The same in T, or in FP8 after multiplying by `factor`.
template <class T>
__device__ __forceinline__ void store_or_quantize(DType dtype, const Pages &pages, int64_t offset, int first, int count,
                                                  const Vec<T> &vec, float factor) {
  if (dtype != DType::E4M3 && dtype != DType::E5M2) return store_in_page(pages, offset, first, count, vec);
  const auto codes = encode_fp8<kVecSize<T>>(dtype, [&](int i) { return vec.real(i) * factor; });
  store_in_page(pages, offset, first, count, codes);
}

}  // namespace mxp
