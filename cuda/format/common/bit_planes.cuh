// Where a repacked integer code's bits lie in its record. src/format/repacked.rs has the diagram.
#pragma once

#include "ptx/math.cuh"

namespace mxp {

// The plane of `width` bits, 4, 2 or 1, of codes of `bits` bits.
struct BitPlane {
  int bits, width;

  __device__ constexpr bool exists() const { return bits & width; }

  // The code's lower bits, which wider planes hold.
  __device__ constexpr int bits_below() const { return bits & -2 * width; }

  __device__ constexpr int chunks_per_piece() const { return 4 / width; }
  __device__ constexpr int first_piece() const { return 2 * bits_below(); }
  __device__ constexpr int piece(int chunk) const { return first_piece() + chunk / chunks_per_piece(); }

  // Where pair `pair` of a chunk's eight codes is in each half of its word.
  __device__ constexpr int shift(int chunk, int pair) const { return (chunk % chunks_per_piece() * 4 + pair) * width; }

  // A pair's bits, at the bottom of each half.
  __device__ constexpr uint32_t mask() const { return ((1u << width) - 1) * 0x00010001; }

  // `others` with this plane's bits of that pair, in their places in the two halves.
  __device__ __forceinline__ uint32_t merge(uint32_t others, uint32_t word, int chunk, int pair) const {
    return ptx::and_or(__funnelshift_r(word, word, shift(chunk, pair) - bits_below()), mask() << bits_below(), others);
  }
};

}  // namespace mxp
