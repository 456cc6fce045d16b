// Copies pages or slots within a paged KV cache.
//
// A thread moves the same piece, of up to 16 bytes, for each of one sequence's copies in turn. So a later copy sees an
// earlier one with no barrier. The grid's y is the keys or the values.
//
// Bound by memory bandwidth.

#include "params/cache_copy.h"
#include "tile/kernel.cuh"

namespace mxp {

template <class Piece>
__device__ __forceinline__ void move(uint8_t *to, const uint8_t *from) {
  *reinterpret_cast<Piece *>(to) = *reinterpret_cast<const Piece *>(from);
}

MXP_KERNEL(copy, CopyParams, COPY_THREADS, 8) {
  const Tile tile = this_tile(first);
  const Region &region = p.regions[tile.y];
  int64_t rest = tile.x * COPY_THREADS + threadIdx.x;
  uint8_t *base = region.base;
  if (region.pieces > 0) {
    base += rest % region.run_pieces * region.piece_bytes;
    rest /= region.run_pieces;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      if (region.lengths[axis] == 1) continue;
      base += rest % region.lengths[axis] * region.strides[axis];
      rest /= region.lengths[axis];
    }
  }
  const int64_t sequence = rest;
  grid_dependency_sync(tile.pdl);
  if (region.pieces == 0 || sequence >= p.sequences) return;

  // Indices have 31 bits.
  const uint32_t per_page = min(p.per_page, int64_t{UINT32_MAX});
  const auto locate = [&](int32_t index) -> uint8_t * {
    const uint32_t page = index / per_page;
    if (index < 0 || page >= p.pages) return nullptr;
    return base + page * region.page_stride + (index - page * per_page) * region.slot_stride;
  };
#pragma unroll 1
  for (int64_t at = sequence * p.copies; at < (sequence + 1) * p.copies; ++at) {
    const uint8_t *from = locate(p.sources[at]);
    uint8_t *to = locate(p.destinations[at]);
    if (!from || !to) continue;
    switch (region.piece_bytes) {
      case 16:
        move<uint4>(to, from);
        break;
      case 8:
        move<uint2>(to, from);
        break;
      case 4:
        move<uint32_t>(to, from);
        break;
      case 2:
        move<uint16_t>(to, from);
        break;
      default:
        move<uint8_t>(to, from);
    }
  }
}

}  // namespace mxp
