// What the dequantize kernels share.
#pragma once

#include "format/registry.cuh"
#include "params/dequantize.h"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

template <class Format>
constexpr bool kIsInteger = std::is_base_of_v<format::IntegerCodes, Format>;

template <class Visit>
__device__ __forceinline__ void with_integer_format(const WeightParams &p, Visit visit) {
  with_format(p, [&](auto format) {
    if constexpr (kIsInteger<decltype(format)>) visit(format);
  });
}

// Brings a later CTA's part of each plane to L2. A CTA loads once and soon exits, so without this it would spend most
// of its time waiting for DRAM, behind the stores. The first CTAs bring their own parts too, while the last kernel
// ends.
__device__ __forceinline__ void prefetch_ahead(const Lookahead &ahead, Tile tile) {
  if (threadIdx.x >= 2 * LOOKAHEAD_PLANES) return;
  const PlaneRange &plane = ahead.planes[threadIdx.x % LOOKAHEAD_PLANES];
  const int64_t own = (tile.z * ahead.tiles_y + tile.y) * gridDim.x + tile.x;
  const bool is_own = threadIdx.x >= LOOKAHEAD_PLANES;
  const int64_t first = (is_own ? own : own + ahead.tiles) * plane.tile_bytes;
  if (first < plane.bytes && (!is_own || own < ahead.tiles))
    ptx::prefetch_l2_range(plane.begin + first, plane.begin + min(first + plane.tile_bytes + 15, plane.bytes));
}

template <class T>
__device__ __forceinline__ T *output_at(const DequantizeParams &p, int64_t expert, int64_t row, int64_t col) {
  return reinterpret_cast<T *>(p.out) + expert * p.out_expert_stride + row * p.out_row_stride + col;
}

}  // namespace mxp
