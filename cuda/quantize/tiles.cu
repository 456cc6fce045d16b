// Quantizes to one-byte codes with a scale per tile, which comes from the tile's largest magnitude.
//
// A group of 1 to 256 threads takes a tile. One of up to four chunks for each thread, as 128 by 128 is, stays in
// registers, and is bound by memory bandwidth. Any other is read twice. A tile as large as the matrix keeps one block
// busy and no more.
//
// With `source.vectors`, the planner guarantees that rows and tiles are made of aligned chunks of 16 values.

#include "format/common/divisor.cuh"
#include "format/registry.cuh"
#include "ptx/global.cuh"
#include "quantize/source.cuh"

namespace mxp {

constexpr int kHeldChunks = 4;

template <class Encoder, int kValues>
__device__ __forceinline__ void store_codes(uint8_t *out, const float (&values)[kValues], format::Divisor scale) {
  const auto pair = [&](int i) { return Encoder::code_pair(scale.divide(values[i]), scale.divide(values[(i + 1) % kValues])); };
  if constexpr (kValues == 1) {
    *out = pair(0);
  } else {
    const auto word = [&](int i) { return pair(i) | pair(i + 2) << 16; };
    ptx::st_global_v4(out, {word(0), word(4), word(8), word(12)});
  }
}

template <class T, class Encoder, int kValues, bool kHeld = false>
__device__ __forceinline__ void quantize_tile(const TilesParams &p, int64_t expert, int64_t tile) {
  const Source &source = p.source;
  const T *matrix = reinterpret_cast<const T *>(source.values) + expert * source.expert_stride;
  const int64_t across = (source.cols + p.tile_cols - 1) / p.tile_cols;
  const int64_t top = tile / across * p.tile_rows;
  const int64_t left = tile % across * p.tile_cols;
  const int64_t bottom = min(top + p.tile_rows, source.rows);
  const int64_t right = min(left + p.tile_cols, source.cols);
  const int member = threadIdx.x & ((1 << p.group_shift) - 1);
  const int lanes = 1 << p.lane_shift;
  const int row_step = 1 << (p.group_shift - p.lane_shift);
  const int64_t first_row = top + (member >> p.lane_shift);
  const int64_t first_col = left + (member & (lanes - 1)) * kValues;
  uint8_t *data = of_expert<uint8_t>(p.data, expert);
  const auto reduce_to_scale = [&](uint32_t largest) {
    uint32_t absmax[] = {largest};
    group_reduce_max(absmax, p.group_shift);
    const bool leader = member == 0 && top < source.rows;
    return format::Divisor(Encoder::scale(p.encoder, absmax[0], {leader, of_expert<uint8_t>(p.scales, expert), tile}));
  };
  uint32_t largest = 0;

  if constexpr (kHeld) {
    const int rows_left = first_col < right && first_row < bottom ? bottom - first_row : 0;
    const T *from = matrix + first_row * source.row_stride + first_col;
    PackedChunk<T> chunks[kHeldChunks] = {};
#pragma unroll
    for (int u = 0; u < kHeldChunks; ++u) {
      if (u * row_step < rows_left) chunks[u].load(from + u * row_step * source.row_stride);
    }
#pragma unroll
    for (const PackedChunk<T> &chunk : chunks) largest = max(largest, chunk.absmax());
    const format::Divisor scale = reduce_to_scale(largest);
    uint8_t *to = data + first_row * source.cols + first_col;
#pragma unroll
    for (int u = 0; u < kHeldChunks; ++u) {
      if (u * row_step >= rows_left) break;
      float values[QUANTIZE_CHUNK];
      chunks[u].widen_into(values);
      store_codes<Encoder>(to + u * row_step * source.cols, values, scale);
    }
  } else {
  const auto for_each_chunk = [&](auto visit) {
    for (int64_t row = first_row; row < bottom; row += row_step) {
      for (int64_t col = first_col; col < right; col += lanes * kValues) {
        float values[kValues];
        if constexpr (kValues == 1) {
          values[0] = widen(matrix[row * source.row_stride + col]);
        } else {
          PackedChunk<T> chunk;
          chunk.load(matrix + row * source.row_stride + col);
          chunk.widen_into(values);
        }
        visit(values, data + row * source.cols + col);
      }
    }
  };

  for_each_chunk([&](const float (&values)[kValues], uint8_t *) {
#pragma unroll
    for (float value : values) largest = max(largest, __float_as_uint(value) & kNanBits);
  });
  const format::Divisor scale = reduce_to_scale(largest);
  for_each_chunk([&](const float (&values)[kValues], uint8_t *out) { store_codes<Encoder>(out, values, scale); });
}
}

template <class T, class Encoder>
__device__ __forceinline__ void quantize(const TilesParams &p, Tile block) {
  grid_dependency_sync(block.pdl);
  // A tile past the last has no rows, and its group only takes part in the barrier.
  const int64_t tile = block.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
  const bool fits_registers = p.tile_cols <= QUANTIZE_CHUNK << p.lane_shift && p.tile_rows <= kHeldChunks << (p.group_shift - p.lane_shift);
  if (p.source.vectors && fits_registers) {
    quantize_tile<T, Encoder, QUANTIZE_CHUNK, true>(p, block.y, tile);
  } else if (p.source.vectors) {
    quantize_tile<T, Encoder, QUANTIZE_CHUNK>(p, block.y, tile);
  } else {
    quantize_tile<T, Encoder, 1>(p, block.y, tile);
  }
}

#define MXP_DEFINE(T, name, Format)                                     \
  MXP_KERNEL(quantize_##name##_##T, TilesParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 4 : 2) { \
    quantize<T, Format::Encoder>(p, this_tile(first));                  \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_TILE_ENCODERS(MXP_DEFINE_FORMAT)

}  // namespace mxp
