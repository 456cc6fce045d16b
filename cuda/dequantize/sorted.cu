// out[e, r, c] = T(the value at place[c] of row r), for a weight whose columns have been sorted by group.
//
// A CTA decodes whole rows into shared memory in the order that they are stored, and gathers its output from there. A
// word has one place of two rows, or of one in f32, so that they share the index and the gather. tile.z is the expert.
//
// Bound by memory bandwidth, and nearly as much by the gather's bank conflicts.
//
// The planner guarantees whole rows, and that each aligned chunk lies in one group.

#include "dequantize/common.cuh"
#include "tile/gather.cuh"

namespace mxp {

template <class T>
constexpr int kRows = sizeof(uint32_t) / sizeof(T);

// Eight lanes take a record of each row.
template <class T, class Format>
__device__ __forceinline__ void decode_rows(const DequantizeParams &p, const Matrix &matrix, int64_t first_row,
                                            uint32_t *words) {
  using Part = RecordPart<8>;
  const uint32_t cols = p.shape.cols;
#pragma unroll 1
  for (uint32_t col = threadIdx.x / RECORD_LANES * SUPER_BLOCK; col < cols;
       col += blockDim.x / RECORD_LANES * SUPER_BLOCK) {
    Chunk chunks[kRows<T>][Part::kChunks];
    Part part{0, col, cols - col};
#pragma unroll
    for (int row = 0; row < kRows<T>; ++row) {
      part.row = p.weight.row_offset + min(first_row + row, p.shape.rows - 1);
      Format::load_record(matrix, part, chunks[row]);
    }
#pragma unroll
    for (int i = 0; i < Part::kChunks; ++i) {
      float values[kRows<T>][8];
#pragma unroll
      for (int row = 0; row < kRows<T>; ++row) format::IntegerCodes::decode<8>(chunks[row][i], values[row]);
#pragma unroll
      for (int half = 0; half < 8; half += 4) {
        const auto interleaved = Vec<T>::generate([&](int j) { return values[j % kRows<T>][half + j / kRows<T>]; });
        if (part.has(i))
          reinterpret_cast<uint4 &>(words[col + i * Part::kStride + gathered_word(part.offset(0) + half)]) =
              interleaved.bits;
      }
    }
  }
}

template <class T>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  extern __shared__ __align__(16) uint32_t words[];
  const Matrix matrix{p.weight, tile.z};
  const int64_t row = tile.x * kRows<T>;
  prefetch_ahead(p.ahead, tile);
  grid_dependency_sync(tile.pdl);

  // Decode.
  with_integer_format(p.weight, [&](auto format) {
    if constexpr (decltype(format)::kMaySort) decode_rows<T, decltype(format)>(p, matrix, row, words);
  });
  __syncthreads();

  // Gather.
  const uint32_t cols = p.shape.cols;
  const uint32_t *places =
      reinterpret_cast<const uint32_t *>(p.weight.group_index + tile.z * p.weight.group_index_pitch);
  T *out = output_at<T>(p, tile.z, row, 0);
  gather_columns(words, places, 4 * threadIdx.x, cols, 4 * blockDim.x, out,
                 row + 1 < p.shape.rows ? out + p.out_row_stride : nullptr);
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, DequantizeParams, SORTED_MAX_THREADS, 2) { dequantize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, sorted)

}  // namespace mxp
