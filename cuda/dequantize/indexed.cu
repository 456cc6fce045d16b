// out[e, r, c] = T(scale[group[c], r] * (code - zero[group[c], r])), for transposed weights with a group index.
//
// Each column has scales of its own, so most of the loads are theirs. For those to be contiguous, the lanes of half a
// warp take patches (patch.cuh) of the same 4 columns. The CTA's tile of 16 by 16 patches then passes through shared
// memory, from which half a warp stores a row. A CTA takes INDEXED_TILES tiles across, whose scales stay in L1.
//
// Bound by memory bandwidth, and nearly as much by instruction issue.
//
// The planner guarantees that the view is made of whole, aligned patches, and that the scales have 16 bits.

#include "dequantize/patch.cuh"

namespace mxp {

constexpr int kSide = PATCHES_PER_SIDE, kTileRows = kSide * PATCH_ROWS, kTileCols = kSide * INDEXED_COLS;

// Swizzled by the row's patch, so that both the writes and the reads cover all banks.
template <class T>
using StagedTile = typename Vec<T, INDEXED_COLS>::Storage[kTileRows][kSide];

template <class T, class Format>
__device__ __forceinline__ void decode_tiles(const DequantizeParams &p, Tile tile, DType scale_dtype,
                                             StagedTile<T> &staged) {
  constexpr int N = INDEXED_COLS;
  const Matrix matrix{p.weight, tile.z};
  const uint32_t minor = threadIdx.x % kSide, major = threadIdx.x / kSide;
  const int64_t first_row = tile.y * kTileRows, first_col = tile.x * INDEXED_TILES * kTileCols;
  const uint32_t rows = min(p.shape.rows - first_row, int64_t{kTileRows});
  const uint32_t cols = min(p.shape.cols - first_col, int64_t{INDEXED_TILES * kTileCols});
  // Patches outside the view repeat its last, and are not stored.
  const int64_t stored_row = p.weight.row_offset + first_row + min(minor * PATCH_ROWS, rows - PATCH_ROWS);
  const auto stored_col = [&](uint32_t col) {
    return p.weight.col_offset + first_col + min(col + major * N, cols - N);
  };
  const auto *index = reinterpret_cast<const uint32_t *>(p.weight.group_index + tile.z * p.weight.group_index_pitch);
  const uint32_t last_group = p.weight.scale_cols - 1;
  T *const out = output_at<T>(p, tile.z, first_row + major, first_col + minor * N);
  uint4 next = ptx::ld_global_v4(index + stored_col(0));

#pragma unroll 1
  for (uint32_t col = 0; col < cols; col += kTileCols) {
    // Load.
    Patch<N, N> patch;
    patch.load(Format{}, matrix, stored_row, stored_col(col),
               {min(next.x, last_group), min(next.y, last_group), min(next.z, last_group), min(next.w, last_group)});
    next = ptx::ld_global_v4(index + stored_col(col + kTileCols));
    ptx::prefetch_l2(Format::patch_address(matrix, stored_row, stored_col(col + kTileCols)));

    // Decode.
    __syncthreads();
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; ++r)
      staged[minor * PATCH_ROWS + r][major ^ minor] = patch.template decode<T>(r, scale_dtype).bits;
    __syncthreads();

    // Store.
    if (col + minor * N >= cols) continue;
    T *to = out + col;
    const auto store_row = [&](uint32_t r) {
      Vec<T, N>{staged[major + r][minor ^ major / PATCH_ROWS ^ r / PATCH_ROWS]}.store_aligned(to);
      to += kSide * p.out_row_stride;
    };
    if (rows == kTileRows) {
#pragma unroll
      for (int r = 0; r < kTileRows; r += kSide) store_row(r);
    } else {
#pragma unroll 1
      for (uint32_t r = 0; major + r < rows; r += kSide) store_row(r);
    }
  }
}

// kWidth is 4 for codes of 4 bits under f16 scales, which most files have, and 0 for any.
template <class T, int kWidth>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  __shared__ StagedTile<T> staged;
  grid_dependency_sync(tile.pdl);
  with_integer_format(p.weight, [&](auto format) {
    using Format = decltype(format);
    if constexpr (Format::kIsTransposed && Format::kIsPacked) {
      using Layout = std::conditional_t<kWidth == 4, typename Format::FourBits, Format>;
      decode_tiles<T, Layout>(p, tile, kWidth == 4 ? DType::F16 : p.weight.scale_dtype, staged);
    }
  });
}

#define MXP_DEFINE(T, width, blocks)                                                \
  MXP_KERNEL(indexed_##width##_##T, DequantizeParams, DEQUANTIZE_THREADS, blocks) { \
    dequantize<T, width>(p, this_tile(first));                                      \
  }
MXP_FOR_FLOATS(MXP_DEFINE, 4, 4)
MXP_FOR_FLOATS(MXP_DEFINE, 0, 3)

}  // namespace mxp
