// Quantizes to one-byte codes with a scale per tile, which comes from the tile's largest magnitude.
//
// A group of 1 to 256 threads takes a tile, and reads it twice; the second read comes from the cache for the usual tile
// sizes. Bound by the divisions. A tile as large as the matrix keeps one block busy and no more.
//
// With `source.vectors`, the planner guarantees that rows and tiles are made of aligned chunks of 16 values.

#include "format/registry.cuh"
#include "ptx/global.cuh"
#include "quantize/source.cuh"

namespace mxp {

template <class T, class Encoder, int kValues>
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
  const auto for_each_chunk = [&](auto visit) {
    for (int64_t row = top + (member >> p.lane_shift); row < bottom; row += 1 << (p.group_shift - p.lane_shift)) {
      for (int64_t col = left + (member & (lanes - 1)) * kValues; col < right; col += lanes * kValues) {
        float values[kValues];
        if constexpr (kValues == 1) {
          values[0] = widen(matrix[row * source.row_stride + col]);
        } else {
          PackedChunk<T> chunk;
          chunk.load(matrix + row * source.row_stride + col);
          chunk.widen_into(values);
        }
        visit(values, of_expert<uint8_t>(p.data, expert) + row * source.cols + col);
      }
    }
  };

  uint32_t absmax[] = {0};
  for_each_chunk([&](const float (&values)[kValues], uint8_t *) {
#pragma unroll
    for (float value : values) absmax[0] = max(absmax[0], __float_as_uint(value) & kNanBits);
  });
  group_reduce_max(absmax, p.group_shift);

  const bool leader = member == 0 && top < source.rows;
  const float scale = Encoder::scale(p.encoder, absmax[0], {leader, of_expert<uint8_t>(p.scales, expert), tile});
  for_each_chunk([&](const float (&values)[kValues], uint8_t *out) {
    const auto pair = [&](int i) { return Encoder::code_pair(values[i], values[(i + 1) % kValues], scale); };
    if constexpr (kValues == 1) {
      *out = pair(0);
    } else {
      const auto word = [&](int i) { return pair(i) | pair(i + 2) << 16; };
      ptx::st_global_v4(out, {word(0), word(4), word(8), word(12)});
    }
  });
}

template <class T, class Encoder>
__device__ __forceinline__ void quantize(const TilesParams &p, Tile block) {
  ptx::griddepcontrol_wait();
  // A tile past the last has no rows, and its group only takes part in the barrier.
  const int64_t tile = block.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
  if (p.source.vectors) {
    quantize_tile<T, Encoder, QUANTIZE_CHUNK>(p, block.y, tile);
  } else {
    quantize_tile<T, Encoder, 1>(p, block.y, tile);
  }
}

#define MXP_DEFINE(T, name, Format)                                     \
  MXP_KERNEL(quantize_##name##_##T, TilesParams, QUANTIZE_THREADS, 4) { \
    quantize<T, Format::Encoder>(p, this_tile(first));                  \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_TILE_ENCODERS(MXP_DEFINE_FORMAT)

}  // namespace mxp
