// Tiles in shared memory whose lines are 128 bytes: eight chunks of 16, swizzled by the line's number as the tensor
// copy engine does it. Threads can fill one from memory at any alignment.
#pragma once

#include "ptx/shared.cuh"

namespace mxp {

constexpr int kLineBytes = 128;

__device__ __forceinline__ uint32_t chunk_offset(int line, int chunk) {
  return line * kLineBytes + (chunk ^ (line & 7)) * 16;
}

// `count` runs of `bytes` each in global memory. Either may be 0 or less.
struct Lines {
  const uint8_t *base;
  int64_t pitch, count, bytes;

  __device__ __forceinline__ Lines from(int64_t line, int64_t byte) const {
    return {base + line * pitch + byte, pitch, count - line, bytes - byte};
  }

  // The bits that are set in any line's address.
  __device__ __forceinline__ uint32_t address_bits() const {
    return reinterpret_cast<uintptr_t>(base) | (count > 1 ? pitch : 0);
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

// Fills a tile's first `lines` lines with the start of `source`'s, and with zeros where it ends. `threads`, a multiple
// of 64, share the work. Some of it may be `copy_async`s, which the caller awaits.
__device__ __forceinline__ void copy_lines(uint32_t tile, const Lines &source, int lines, int thread, int threads) {
  const int chunk = thread % 8, bytes = max(min(source.bytes - 16 * chunk, int64_t{16}), int64_t{0});
  const int count = bytes == 0 ? 0 : max(min(source.count, int64_t{lines}), int64_t{0});
  const uint32_t bits = source.address_bits();
  const uint8_t *from = source.base + thread / 8 * source.pitch + 16 * chunk;
  const int64_t next = threads / 8 * source.pitch;
  int line = thread / 8;
  tile += chunk_offset(line, chunk) - line * kLineBytes;
  const auto for_lines = [&](int end, auto fill) {
#pragma unroll 1
    for (; line < end; line += threads / 8, from += next) fill(tile + line * kLineBytes);
  };
  if ((bits | bytes) % 16 == 0) {
    for_lines(count, [&](uint32_t to) { ptx::copy_async(to, from); });
  } else if ((bits | bytes) % 2 == 0) {
    for_lines(count, [&](uint32_t to) { ptx::store_shared_16_bytes(to, gather_chunk<uint16_t>(from, bytes)); });
  } else {
    for_lines(count, [&](uint32_t to) { ptx::store_shared_16_bytes(to, gather_chunk<uint8_t>(from, bytes)); });
  }
  for_lines(lines, [](uint32_t to) { ptx::store_shared_16_bytes(to, {}); });
}

}  // namespace mxp
