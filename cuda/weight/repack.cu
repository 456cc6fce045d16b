// Repacks a view of an integer or GGUF weight; src/format/repacked.rs has the layout.
//
// A thread makes one word of codes, or one block's scales, from values that it reads singly. A warp takes 8 rows by 4
// of those, which suits row-major and transposed sources alike. tile.z is the expert.
//
// Bound by instruction issue, which matters little at load time.

#include "format/registry.cuh"
#include "params/weight.h"
#include "tile/kernel.cuh"

namespace mxp {

struct Cell {
  int64_t row, col;
  Matrix from, to;

  __device__ __forceinline__ Cell(const RepackParams &p, Tile tile)
      : row(tile.y * REPACK_ROWS + threadIdx.x / 4 % REPACK_ROWS),
        col(tile.x * REPACK_COLS + threadIdx.x / (4 * REPACK_ROWS) * 4 + threadIdx.x % 4),
        from{p.from, tile.z},
        to{p.to, tile.z} {}

  // The value that belongs at a place of this row.
  __device__ __forceinline__ Position source(int64_t place) const {
    const int64_t cols = to.p.stored_cols;
    return from.position(row, to.p.group_index ? to.indexed(cols + place, cols) : place);
  }
};

template <class Visit>
__device__ __forceinline__ void with_integer_format(const WeightParams &p, Visit visit) {
  with_format(p, [&](auto format) {
    using Format = decltype(format);
    if constexpr (std::is_base_of_v<format::IntegerCodes, Format> && !std::is_same_v<Format, format::Repacked>)
      visit(format);
  });
}

template <class Element>
__device__ __forceinline__ void store(const uint8_t *plane, int64_t index, uint32_t bits) {
  const_cast<Element *>(reinterpret_cast<const Element *>(plane))[index] = bits;
}

__device__ __forceinline__ void store(const uint8_t *plane, int64_t index, DType dtype, uint32_t bits) {
  if (log2_size(dtype) == 0) store<uint8_t>(plane, index, bits);
  if (log2_size(dtype) == 1) store<uint16_t>(plane, index, bits);
  if (log2_size(dtype) == 2) store<uint32_t>(plane, index, bits);
}

MXP_KERNEL(repack_codes, RepackParams, REPACK_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const Cell cell(p, this_tile(first));
  if (cell.row >= p.rows || cell.col >= p.to.row_words) return;

  // Which bits of which codes the word has. They come in runs of up to eight adjacent codes, a chunk apart.
  const int bits = p.to.bits;
  const bool in_order = bits == 8 || p.to.has_table;
  const int piece = cell.col % (8 * bits) / 4;
  BitPlane plane{bits, 4};
  while (!in_order && (!plane.exists() || piece >= plane.first_piece() + 2 * plane.width)) plane.width /= 2;
  const int width = in_order ? bits : plane.width;
  const int first_chunk = (piece - plane.first_piece()) * plane.chunks_per_piece();
  const int64_t first_place =
      in_order ? cell.col * 32 / bits : cell.col / (8 * bits) * SUPER_BLOCK + 32 * first_chunk + cell.col % 4 * 8;

  uint32_t word = 0;
  with_integer_format(p.from, [&](auto format) {
#pragma unroll 1
    for (int i = 0; i * width < 32; ++i) {
      const int64_t place = first_place + i / 8 * 32 + i % 8;
      if (place >= p.to.stored_cols) break;
      const uint32_t code = format.template codes<1>(cell.from, cell.source(place)).x;
      const uint32_t part = code >> (in_order ? 0 : plane.bits_below()) & (1u << width) - 1;
      word |= part << (in_order ? i * width : i % 2 * 16 + (i / 2) * width);
    }
  });
  store<uint32_t>(cell.to.data(), cell.row * p.to.row_words + cell.col, bits == 8 ? word ^ kSignBits : word);
}

MXP_KERNEL(repack_scales, RepackParams, REPACK_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const Cell cell(p, this_tile(first));
  if (cell.row >= p.rows || cell.col >= p.to.scale_cols) return;
  StoredScales stored = {};
  const Position at = cell.source(cell.col * p.to.blocksize);
  with_integer_format(p.from, [&](auto format) { stored = format.template stored<1>(cell.from, at); });
  const int64_t block = cell.row * p.to.scale_cols + cell.col;
  store(cell.to.scales(), block, p.to.scale_dtype, stored.scale);
  if (p.to.zeros)
    store(cell.to.zeros(), block, p.to.zero_dtype,
          p.to.scaling == Scaling::Plain ? stored.zero - p.to.zero : stored.minimum);
  if (p.to.nested_scales && block % (1 << p.to.nested_shift) == 0)
    store<uint32_t>(reinterpret_cast<const uint8_t *>(cell.to.nested_scales()), block >> p.to.nested_shift,
                    stored.super);
}

// A stable sort of the columns by their groups. A warp finds one group's; tile.y is the expert.
MXP_KERNEL(sort_columns, RepackParams, 32, 1) {
  grid_dependency_sync(first.pdl);
  const Tile tile = this_tile(first);
  const Matrix from{p.from, tile.y};
  const uint8_t *order = p.to.group_index + tile.y * p.to.group_index_pitch;
  const int64_t cols = p.to.stored_cols;
  const int64_t end = min((tile.x + 1) * p.to.blocksize, cols);
  int64_t next = tile.x * p.to.blocksize;
#pragma unroll 4
  for (int64_t col = threadIdx.x; col < cols; col += 32) {
    const bool is_mine = from.indexed(col, p.from.scale_cols) == tile.x;
    const uint32_t members = __ballot_sync(kFullMask, is_mine);
    const int64_t place = next + __popc(members & (1u << threadIdx.x) - 1);
    if (is_mine && place < end) {
      store<uint32_t>(order, col, place);
      store<uint32_t>(order, cols + place, col);
    }
    next += __popc(members);
  }
}

}  // namespace mxp
