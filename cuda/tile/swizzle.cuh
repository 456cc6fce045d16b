// Shared-memory tiles in the 128-byte swizzle of TMA and `wgmma`, and a way for threads to fill one without TMA.
//
// A row is 128 bytes: eight chunks of 16. Chunk c of row r lies in place c ^ (r % 8), so that the same chunk of eight
// rows, which is what `ldmatrix` reads, covers all 32 banks:
//
//   place    0 1 2 3 4 5 6 7
//   row 0    0 1 2 3 4 5 6 7
//   row 1    1 0 3 2 5 4 7 6
//   row 2    2 3 0 1 6 7 4 5
//   ...
//   row 7    7 6 5 4 3 2 1 0
//
// So XORing an offset with 16 * n goes from chunk c to chunk c ^ n of the same row. A wider tile is several such
// panels, one after another.
#pragma once

#include "ptx/cp_async.cuh"
#include "ptx/shared.cuh"

namespace mxp {

constexpr int kSwizzleBytes = 128;

// A chunk's byte offset in its panel.
__device__ __forceinline__ uint32_t swizzle_128b(int row, int chunk) {
  return row * kSwizzleBytes + (chunk ^ (row & 7)) * 16;
}

// `rows` rows of `bytes` each in global memory. Either may be 0 or less.
struct GlobalTile {
  const uint8_t *base;
  int64_t pitch, rows, bytes;

  __device__ __forceinline__ GlobalTile from(int64_t row, int64_t byte) const {
    return {base + row * pitch + byte, pitch, rows - row, bytes - byte};
  }

  // The bits that are set in any row's address.
  __device__ __forceinline__ uint32_t address_bits() const {
    return reinterpret_cast<uintptr_t>(base) | (rows > 1 ? pitch : 0);
  }
};

// The first `bytes` of a chunk, by loads of a Unit, and then zeros.
template <class Unit>
__device__ __forceinline__ uint4 gather_chunk(const uint8_t *from, int bytes) {
  uint32_t words[4] = {};
#pragma unroll
  for (int at = 0; at < 16; at += sizeof(Unit)) {
    if (at < bytes) words[at / 4] |= uint32_t{*reinterpret_cast<const Unit *>(from + at)} << at % 4 * 8;
  }
  return {words[0], words[1], words[2], words[3]};
}

// Fills a panel's first `rows` rows from `source`, at any alignment, with zeros where that ends. `threads`, a multiple
// of 64, share the work. Aligned chunks go by `cp.async`, which the caller commits and waits for.
__device__ __forceinline__ void load_swizzled(uint32_t tile, const GlobalTile &source, int rows, int thread,
                                              int threads) {
  const int chunk = thread % 8;
  const int bytes = max(min(source.bytes - 16 * chunk, int64_t{16}), int64_t{0});
  const int valid_rows = bytes == 0 ? 0 : max(min(source.rows, int64_t{rows}), int64_t{0});
  const uint32_t bits = source.address_bits();
  const uint8_t *from = source.base + thread / 8 * source.pitch + 16 * chunk;
  const int64_t next = threads / 8 * source.pitch;
  int row = thread / 8;
  tile += swizzle_128b(row, chunk) - row * kSwizzleBytes;
  const auto for_rows = [&](int end, auto fill) {
#pragma unroll 1
    for (; row < end; row += threads / 8, from += next) fill(tile + row * kSwizzleBytes);
  };
  if ((bits | bytes) % 16 == 0) {
    for_rows(valid_rows, [&](uint32_t to) { ptx::cp_async(to, from); });
  } else if ((bits | bytes) % 2 == 0) {
    for_rows(valid_rows, [&](uint32_t to) { ptx::st_shared_v4(to, gather_chunk<uint16_t>(from, bytes)); });
  } else {
    for_rows(valid_rows, [&](uint32_t to) { ptx::st_shared_v4(to, gather_chunk<uint8_t>(from, bytes)); });
  }
  for_rows(rows, [](uint32_t to) { ptx::st_shared_v4(to, {}); });
}

}  // namespace mxp
