// out[e, r, c] = T(scale * (code - zero)), for integer weights whose planes are transposed.
//
// A thread takes a patch (patch.cuh) that is one chunk wide. A warp takes 4 patches down by 8 across, so that it loads
// half sectors or more, and stores whole lines:
//
//   warp 0  warp 1      each   lane  0  1 ...  7
//   warp 2  warp 3                   8  9 ... 15
//   ...                              ...
//
// Bound by memory bandwidth, mostly the output's.
//
// The planner guarantees that the view is made of whole, aligned patches, that a chunk lies in one group, and that the
// scales have 16 bits.

#include "dequantize/patch.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  static_assert(PATCHES_PER_SIDE == 16);
  constexpr int N = kVecSize<T>;
  const Matrix matrix{p.weight, tile.z};
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64_t row = (tile.y * PATCHES_PER_SIDE + warp / 2 * 4 + lane / 8) * PATCH_ROWS;
  const int64_t col = (tile.x * PATCHES_PER_SIDE + warp % 2 * 8 + lane % 8) * N;
  grid_dependency_sync(tile.pdl);
  if (row >= p.shape.rows || col >= p.shape.cols) return;

  const int64_t stored_col = p.weight.col_offset + col;
  const uint32_t group = format::group_of<N>(matrix, stored_col);
  Patch<N, 1> patch;
  const auto load = [&](auto format) { patch.load(format, matrix, p.weight.row_offset + row, stored_col, {group}); };
  with_integer_format(p.weight, [&](auto format) {
    using Format = decltype(format);
    if constexpr (!Format::kIsTransposed) {
      __builtin_unreachable();
    } else if constexpr (Format::kIsPacked) {
      p.weight.bits == 4 ? load(typename Format::FourBits{}) : load(format);
    } else {
      load(format);
    }
  });
  T *out = output_at<T>(p, tile.z, row, col);
#pragma unroll
  for (int r = 0; r < PATCH_ROWS; ++r)
    patch.template decode<T>(r, p.weight.scale_dtype).store_aligned(out + r * p.out_row_stride);
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, DequantizeParams, DEQUANTIZE_THREADS, 4) { dequantize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, transposed)

}  // namespace mxp
