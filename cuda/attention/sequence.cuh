// Where a sequence's tokens lie, and how tiles of them are numbered.
#pragma once

#include "params/attention.h"
#include "tile/kernel.cuh"

namespace mxp {

constexpr float kInfinity = __builtin_huge_valf();

__device__ __forceinline__ int clamp(int value, int low, int high) { return max(low, min(value, high)); }
__device__ __forceinline__ int ceil_div(uint32_t value, uint32_t divisor) { return (value + divisor - 1) / divisor; }

__device__ __forceinline__ Span span_of(const Lengths &axis, int64_t sequence) {
  Span span = {0, axis.longest};
  const int given = axis.lengths ? axis.lengths[sequence] : axis.longest;
  if (axis.starts) {
    span.start = clamp(axis.starts[sequence], 0, axis.total);
    span.length = min(clamp(axis.starts[sequence + 1], span.start, axis.total) - span.start, axis.longest);
  }
  span.length = clamp(given, 0, span.length);
  return span;
}

__device__ __forceinline__ uint8_t *address_of(const Tensor &tensor, int64_t outer, int head, int inner) {
  return tensor.base + outer * tensor.pitches[0] + head * tensor.pitches[1] + inner * tensor.pitches[2];
}

__device__ __forceinline__ bool is_page(const Paging &paging, int page) {
  return page >= 0 && page <= paging.last_page;
}

// The quotient of two counts. `value` becomes the remainder. The compiler's own long division takes many registers.
__device__ __forceinline__ int64_t divmod(int64_t &value, int64_t divisor) {
  if ((value | divisor) >> 32 == 0) {
    const uint32_t quotient = static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor);
    value = static_cast<uint32_t>(value) - quotient * static_cast<uint32_t>(divisor);
    return quotient;
  }
  int64_t quotient = 0;
#pragma unroll 1
  for (int bit = 62; bit >= 0; --bit) {
    if (value >> bit >= divisor) {
      value -= divisor << bit;
      quotient |= int64_t{1} << bit;
    }
  }
  return quotient;
}

// A query of some sequence.
struct Query {
  int token, head;
};

// The last of `count` places at which reached(place) holds, which it does up to some place, or else 0. A whole warp
// calls this, and searches 32 ways at a time.
template <class Count, class Reached>
__device__ __forceinline__ Count warp_search(Count count, Reached reached) {
  Count found = 0;
  while (count > 1) {
    const Count stride = (count + 31) / 32, offset = static_cast<Count>(threadIdx.x % 32) * stride;
    const uint32_t lanes = __ballot_sync(kFullMask, offset == 0 || (offset < count && reached(found + offset)));
    const Count passed = (31 - __clz(lanes)) * stride;
    found += passed;
    count = min(stride, count - passed);
  }
  return found;
}

// A tile's first row, and its first query head.
struct TileCoord {
  int64_t sequence, first_row;
  int first_head;

  // Where a sequence's tiles begin when those of packed (varlen) sequences are numbered together.
  static __device__ __forceinline__ int64_t first_tile(const Tiling &tiling, const Lengths &axis, int64_t sequence) {
    int64_t rows = int64_t{clamp(axis.starts[sequence], 0, axis.total)} * tiling.pack;
    return divmod(rows, tiling.rows) + sequence;
  }

  // A whole warp calls this.
  static __device__ __forceinline__ TileCoord of(const Tiling &tiling, const Lengths &axis, int64_t sequences,
                                                 int64_t head_group, int64_t tile) {
    int64_t sequence = divmod(head_group, tiling.head_groups);
    if (tiling.varlen) {
      sequence = warp_search(sequences, [&](int64_t at) { return first_tile(tiling, axis, at) <= tile; });
      tile -= first_tile(tiling, axis, sequence);
    }
    return {sequence, tile < 0 ? INT32_MAX : tile * tiling.rows, static_cast<int>(head_group) * tiling.pack};
  }
};

}  // namespace mxp
