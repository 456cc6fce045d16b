// Quantizes to one-byte codes with a scale per tile, which comes from the tile's largest magnitude.
//
// A group of 1 to 256 threads takes a tile. If that leaves each at most HELD_CHUNKS chunks, as 128 by 128 does, the
// tile stays in registers, and the kernel is bound by memory bandwidth. Any other tile is read twice. One as large as
// the matrix keeps one block busy and no more.
//
// With `source.vectors`, the planner guarantees that rows and tiles are made of aligned chunks of 16 values.

#include "format/common/divisor.cuh"
#include "format/registry.cuh"
#include "ptx/global.cuh"
#include "quantize/source.cuh"

namespace mxp {

// A thread's part of its group's tile, which it takes kValues at a time.
template <class T, class Encoder, int kValues>
struct TileThread {
  const TilesParams &p;
  int64_t expert;
  int64_t tile;
  bool leader;
  // From one of its chunks to the next.
  int row_step;
  int col_step;
  // From its first value to the tile's edges. A tile past the last has no rows.
  int64_t rows;
  int64_t cols;
  const T *from;
  uint8_t *to;

  __device__ __forceinline__ TileThread(const TilesParams &params, Tile block) : p(params), expert(block.y) {
    const Source &source = p.source;
    tile = block.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
    const int64_t top = tile / p.tiles_across * p.tile_rows;
    const int64_t left = tile % p.tiles_across * p.tile_cols;
    const int member = threadIdx.x & ((1 << p.group_shift) - 1);
    const int64_t row = top + (member >> p.lane_shift);
    const int64_t col = left + (member & ((1 << p.lane_shift) - 1)) * kValues;
    leader = member == 0 && top < source.rows;
    row_step = 1 << (p.group_shift - p.lane_shift);
    col_step = kValues << p.lane_shift;
    rows = min(top + p.tile_rows, source.rows) - row;
    cols = min(left + p.tile_cols, source.cols) - col;
    from = reinterpret_cast<const T *>(source.values) + expert * source.expert_stride + row * source.row_stride + col;
    to = of_expert<uint8_t>(p.data, expert) + row * source.cols + col;
  }

  // Stores and returns the tile's scale, given the bits of this thread's largest magnitude. All threads call this.
  __device__ __forceinline__ format::Divisor reduce_to_scale(uint32_t largest) const {
    uint32_t absmax[] = {largest};
    group_reduce_max(absmax, p.group_shift);
    return format::Divisor(Encoder::scale(p.encoder, absmax[0], {leader, of_expert<uint8_t>(p.scales, expert), tile}));
  }

  static __device__ __forceinline__ void store_codes(uint8_t *out, const float (&values)[kValues],
                                                     format::Divisor scale) {
    if constexpr (kValues == 1) {
      *out = Encoder::code_pair(scale.divide(values[0]), 0.0f);
    } else {
      const auto pair = [&](int i) { return Encoder::code_pair(scale.divide(values[i]), scale.divide(values[i + 1])); };
      const auto word = [&](int i) { return pair(i) | pair(i + 2) << 16; };
      ptx::st_global_v4(out, {word(0), word(4), word(8), word(12)});
    }
  }

  // Its chunks lie along a tile of one row, and down any other.
  __device__ __forceinline__ void quantize_in_registers() const {
    const bool along = p.tile_rows == 1;
    const int step = along ? col_step : row_step;
    const int end = rows > 0 && cols > 0 ? (along ? cols : rows) : 0;
    const int64_t from_step = along ? step : step * p.source.row_stride;
    const int64_t to_step = along ? step : step * p.source.cols;
    PackedChunk<T> chunks[HELD_CHUNKS] = {};
#pragma unroll
    for (int u = 0; u < HELD_CHUNKS; ++u) {
      if (u * step < end) chunks[u].load(from + u * from_step);
    }
    uint32_t largest = 0;
#pragma unroll
    for (const PackedChunk<T> &chunk : chunks) largest = max(largest, chunk.absmax());
    const format::Divisor scale = reduce_to_scale(largest);
#pragma unroll
    for (int u = 0; u < HELD_CHUNKS; ++u) {
      float values[kValues];
      chunks[u].widen_into(values);
      if (u * step < end) store_codes(to + u * to_step, values, scale);
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_chunk(Visit visit) const {
    for (int64_t row = 0; row < rows; row += row_step) {
      for (int64_t col = 0; col < cols; col += col_step) {
        float values[kValues];
        if constexpr (kValues == 1) {
          values[0] = widen(from[row * p.source.row_stride + col]);
        } else {
          PackedChunk<T> chunk;
          chunk.load(from + row * p.source.row_stride + col);
          chunk.widen_into(values);
        }
        visit(values, to + row * p.source.cols + col);
      }
    }
  }

  __device__ __forceinline__ void quantize_in_two_passes() const {
    uint32_t largest = 0;
    for_each_chunk([&](const float (&values)[kValues], uint8_t *) {
#pragma unroll
      for (float value : values) largest = max(largest, __float_as_uint(value) & kNanBits);
    });
    const format::Divisor scale = reduce_to_scale(largest);
    for_each_chunk([&](const float (&values)[kValues], uint8_t *out) { store_codes(out, values, scale); });
  }
};

template <class T, class Encoder>
__device__ __forceinline__ void quantize(const TilesParams &p, Tile block) {
  grid_dependency_sync(block.pdl);
  if (p.in_registers) {
    TileThread<T, Encoder, QUANTIZE_CHUNK>(p, block).quantize_in_registers();
  } else if (p.source.vectors) {
    TileThread<T, Encoder, QUANTIZE_CHUNK>(p, block).quantize_in_two_passes();
  } else {
    TileThread<T, Encoder, 1>(p, block).quantize_in_two_passes();
  }
}

#define MXP_DEFINE(T, name, Format)                                                          \
  MXP_KERNEL(quantize_##name##_##T, TilesParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 4 : 2) { \
    quantize<T, Format::Encoder>(p, this_tile(first));                                       \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_TILE_ENCODERS(MXP_DEFINE_FORMAT)

}  // namespace mxp
