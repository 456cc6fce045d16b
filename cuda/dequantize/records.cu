// out[e, r, c] = T(meaning(code) * scale(block)), for weights that lie in super-blocks or records of 256 values.
//
// Eight lanes take a record, as `RecordPart` says. The distance between a lane's chunks is then a constant, so they
// share their addresses, their super-block's scales and many of their bytes. tile.z is the expert.
//
// Bound by memory bandwidth, mostly the output's.
//
// The planner guarantees that the view starts on a record, that each aligned chunk lies in one block, and that a
// matrix has under 2^31 records.

#include "dequantize/common.cuh"

namespace mxp {

template <class T, class Format>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  using Part = RecordPart<N>;
  __shared__ Codebook codebook;
  const uint32_t cols = p.shape.cols, per_row = (cols + SUPER_BLOCK - 1) / SUPER_BLOCK;
  const uint32_t record =
      static_cast<uint32_t>(tile.x) * (DEQUANTIZE_THREADS / RECORD_LANES) + threadIdx.x / RECORD_LANES;
  const uint32_t row = record / per_row, col = record % per_row * SUPER_BLOCK;
  prefetch_ahead(p.ahead, tile);
  grid_dependency_sync(tile.pdl);
  if (p.weight.has_table) codebook.fill(p.weight);
  if (row >= p.shape.rows) return;

  const Part part{p.weight.row_offset + row, p.weight.col_offset + col, cols - col};
  Chunk chunks[Part::kChunks];
  Format::load_record({p.weight, tile.z}, part, chunks);
  T *out = output_at<T>(p, tile.z, row, col + part.offset(0));
#pragma unroll
  for (int i = 0; i < Part::kChunks; ++i) {
    float values[N];
    Format::template decode<N>(chunks[i], codebook, values);
    if (part.has(i)) ptx::st_global_v4(out + i * Part::kStride, pack_vec<T>(values));
  }
}

#define MXP_DEFINE(T, name)                                                                              \
  MXP_KERNEL(name##_##T, DequantizeParams, DEQUANTIZE_THREADS, sizeof(T) == 2 ? 5 : 4) {                 \
    with_integer_format(p.weight, [&](auto format) {                                                     \
      if constexpr (decltype(format)::kHasRecords) dequantize<T, decltype(format)>(p, this_tile(first)); \
    });                                                                                                  \
  }
MXP_FOR_FLOATS(MXP_DEFINE, records)

}  // namespace mxp
