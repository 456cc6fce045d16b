// Quantizes to FP8 with a scale per tile: scale = max(absmax, 1e-4) / 448, and code = e4m3(value / scale).
//
// A group of 1 to 256 threads takes a tile, and reads it twice; the second read comes from the cache for the usual tile
// sizes. The divisions bound the speed. A tile as large as the matrix keeps one block busy and no more.
//
// With `source.vectors`, the planner guarantees that rows and tiles are made of aligned pieces of 16 values.

#include "ptx/global.cuh"
#include "quantize/source.cuh"

namespace mxp {

// DeepSeek-V3's floor on a tile's largest magnitude, which keeps every scale invertible.
constexpr float kSmallestAbsmax = 1e-4f;

template <class T, int kValues>
__device__ __forceinline__ void quantize_tile(const TilesParams &p, int64_t expert, int64_t tile) {
  const Source &source = p.source;
  const T *matrix = reinterpret_cast<const T *>(source.values) + expert * source.expert_stride;
  const int64_t across = (source.cols + p.tile_cols - 1) / p.tile_cols;
  const int64_t top = tile / across * p.tile_rows, left = tile % across * p.tile_cols;
  const int64_t bottom = min(top + p.tile_rows, source.rows), right = min(left + p.tile_cols, source.cols);
  const int member = threadIdx.x & ((1 << p.group_shift) - 1), lanes = 1 << p.lane_shift;
  const auto for_each_piece = [&](auto visit) {
    for (int64_t row = top + (member >> p.lane_shift); row < bottom; row += 1 << (p.group_shift - p.lane_shift)) {
      for (int64_t col = left + (member & (lanes - 1)) * kValues; col < right; col += lanes * kValues) {
        float values[kValues];
        if constexpr (kValues == 1) {
          values[0] = widen(matrix[row * source.row_stride + col]);
        } else {
          Stored<T> piece;
          piece.load(matrix + row * source.row_stride + col);
          piece.widen_into(values);
        }
        visit(values, part<uint8_t>(p.data, expert) + row * source.cols + col);
      }
    }
  };

  uint32_t largest[] = {__float_as_uint(kSmallestAbsmax)};
  for_each_piece([&](const float (&values)[kValues], uint8_t *) {
#pragma unroll
    for (float value : values) largest[0] = max(largest[0], __float_as_uint(value) & kNanBits);
  });
  share_largest(largest, p.group_shift);

  const bool finite = largest[0] < kInfinityBits;
  const float exact = __uint_as_float(largest[0]) / kE4M3Max;
  const uint32_t byte = finite ? to_e8m0_rounding_up(exact) : kE8M0Nan;
  const float scale = p.round_up || !finite ? from_e8m0(byte) : exact;
  if (member == 0 && top < source.rows) {
    if (p.e8m0_scales) {
      part<uint8_t>(p.scales, expert)[tile] = byte;
    } else {
      part<float>(p.scales, expert)[tile] = scale;
    }
  }
  for_each_piece([&](const float (&values)[kValues], uint8_t *out) {
    const auto pair = [&](int i) { return to_e4m3_pair(values[i] / scale, values[(i + 1) % kValues] / scale); };
    if constexpr (kValues == 1) {
      *out = pair(0);
    } else {
      const auto word = [&](int i) { return pair(i) | pair(i + 2) << 16; };
      ptx::st_global_v4(out, {word(0), word(4), word(8), word(12)});
    }
  });
}

template <class T>
__device__ __forceinline__ void quantize(const TilesParams &p, Tile block) {
  ptx::griddepcontrol_wait();
  // A tile past the last has no rows, and its group only keeps the others company at the barrier.
  const int64_t tile = block.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
  if (p.source.vectors) {
    quantize_tile<T, QUANTIZE_PIECE>(p, block.y, tile);
  } else {
    quantize_tile<T, 1>(p, block.y, tile);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, TilesParams, QUANTIZE_THREADS, 4) { quantize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, quantize_fp8)

}  // namespace mxp
