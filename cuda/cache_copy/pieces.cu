// Copies pages or slots within a paged KV cache.
//
// A thread moves the same few pieces, of up to 16 bytes, for each of one sequence's copies in turn. So a later copy
// sees an earlier one with no barrier. The grid's y is the keys or the values.
//
// Bound by memory bandwidth.

#include "params/cache_copy.h"
#include "tile/kernel.cuh"

namespace mxp {

// Moves every `run_threads`-th piece of a run, from `first` on.
template <class Piece>
__device__ __forceinline__ void move(const Region &region, int64_t first, uint8_t *to, const uint8_t *from) {
  Piece pieces[PIECES_PER_THREAD] = {};
  const auto for_each = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < PIECES_PER_THREAD; ++i) {
      const int64_t at = first + i * region.run_threads;
      if (at < region.run_pieces) visit(pieces[i], at);
    }
  };
  for_each([&](Piece &piece, int64_t at) { piece = reinterpret_cast<const Piece *>(from)[at]; });
  for_each([&](Piece &piece, int64_t at) { reinterpret_cast<Piece *>(to)[at] = piece; });
}

MXP_KERNEL(copy, CopyParams, COPY_THREADS, 4) {
  const Tile tile = this_tile(first);
  const Region &region = p.regions[tile.y];
  int64_t rest = tile.x * COPY_THREADS + threadIdx.x;
  uint8_t *base = region.base;
  int64_t piece = 0;
  if (region.threads > 0) {
    piece = rest % region.run_threads;
    rest /= region.run_threads;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      if (region.lengths[axis] == 1) continue;
      base += rest % region.lengths[axis] * region.strides[axis];
      rest /= region.lengths[axis];
    }
  }
  const int64_t sequence = rest;
  grid_dependency_sync(tile.pdl);
  if (region.threads == 0 || sequence >= p.sequences) return;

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
        move<uint4>(region, piece, to, from);
        break;
      case 8:
        move<uint2>(region, piece, to, from);
        break;
      case 4:
        move<uint32_t>(region, piece, to, from);
        break;
      case 2:
        move<uint16_t>(region, piece, to, from);
        break;
      default:
        move<uint8_t>(region, piece, to, from);
    }
  }
}

}  // namespace mxp
