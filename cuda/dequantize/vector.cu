// out[e, r, c] = T(meaning(code) * scale(block)), for quantized weights, 16 bytes of output at a time.
//
// A chunk is the 4 or 8 values of one store. A thread loads the codes and scales of four chunks before it decodes any,
// and a warp's stores are contiguous. Bound by memory bandwidth, mostly the output's. Formats with
// kernels of their own come here only for a gather of rows or an unaligned view, and go a chunk at a time.
//
// The planner guarantees that every chunk is aligned in the data and the output, and lies in one block unless there is
// a group index, and that the sides of tiles divide by shifting.

#include "dequantize/tiling.cuh"
#include "ptx/global.cuh"

namespace mxp {

template <class Format>
__host__ __device__ constexpr bool is_packed() {
  if constexpr (kIsInteger<Format>) return Format::kIsPacked;
  return false;
}

// Whether another kernel takes all but a few of the format's weights, so that this one need not be fast.
template <class Format>
__host__ __device__ constexpr bool has_own_kernel() {
  if constexpr (kIsInteger<Format>) return Format::kHasRecords || Format::kIsTransposed;
  return false;
}

// Decodes kCount whole chunks, from chunk `first` on.
template <class T, class Format, int kCount, int N>
__device__ __forceinline__ void decode_chunks(const ThreadChunks<N> &mine, const Codebook &codebook, int first) {
  Position at[kCount];
  Chunk chunks[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) at[i] = mine.position(first + i);
  Format::template load<N>(mine.matrix, at, chunks);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float values[N];
    Format::template decode<N>(chunks[i], codebook, values);
    ptx::st_global_v4(mine.template out<T>(first + i), pack_vec<T>(values));
  }
}

// Decodes a whole chunk of a weight with a group index.
template <class T, class Format, int N>
__device__ __forceinline__ void decode_indexed(const ThreadChunks<N> &mine, const Codebook &codebook, int u) {
  if constexpr (is_packed<Format>()) {
    float values[N];
    Format::read_indexed(mine.matrix, codebook, mine.position(u), values);
    ptx::st_global_v4(mine.template out<T>(u), pack_vec<T>(values));
  }
}

// Decodes a chunk that the row's end cuts short, or that is missing, a value at a time.
template <class T, class Format, int N>
__device__ __forceinline__ void decode_tail(const ThreadChunks<N> &mine, const Codebook &codebook, int u) {
  T *out = mine.template out<T>(u);
  const int64_t row = mine.position(u).row;
#pragma unroll 1
  for (int64_t col = mine.col(u); col < min(mine.col(u) + N, mine.p.shape.cols); ++col) {
    float value[1] = {};
    if (!mine.is_missing(u)) read_values<Format>(mine.matrix, codebook, {mine.matrix.position(row, col)}, value);
    *out++ = narrow<T>(value[0]);
  }
}

template <class T, class Format>
__device__ __forceinline__ void decode_tile(const DequantizeParams &p, Tile tile, const Codebook &codebook) {
  constexpr int N = kVecSize<T>;
  const ThreadChunks<N> mine(p, tile);
  const bool is_indexed = is_packed<Format>() && p.weight.group_index;
  if constexpr (!has_own_kernel<Format>()) {
    if (!is_indexed && !p.indices && mine.has(DEQUANTIZE_UNROLL - 1, N))
      return decode_chunks<T, Format, DEQUANTIZE_UNROLL>(mine, codebook, 0);
  }
#pragma unroll 1
  for (int u = 0; u < DEQUANTIZE_UNROLL && mine.has(u, 1); ++u) {
    if (!mine.has(u, N) || mine.is_missing(u)) {
      decode_tail<T, Format>(mine, codebook, u);
    } else if (is_indexed) {
      decode_indexed<T, Format>(mine, codebook, u);
    } else {
      decode_chunks<T, Format, 1>(mine, codebook, u);
    }
  }
}

template <class T, class Format>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  __shared__ Codebook codebook;
  prefetch_ahead(p.ahead, tile);
  grid_dependency_sync(tile.pdl);
  if (p.weight_rows > 0 && (!kIsInteger<Format> || p.weight.has_table)) codebook.fill(p.weight);
  if constexpr (is_packed<Format>() && !has_own_kernel<Format>()) {
    if (p.weight.bits == 4) return decode_tile<T, typename Format::FourBits>(p, tile, codebook);
  }
  decode_tile<T, Format>(p, tile, codebook);
}

// Integer formats hold more of a chunk in registers.
template <class Format>
constexpr int kBlocks = kIsInteger<Format> ? 4 : 5;

#define MXP_DEFINE(T, name, Format)                                                                   \
  MXP_KERNEL(dequantize_vector_##name##_##T, DequantizeParams, DEQUANTIZE_THREADS, kBlocks<Format>) { \
    dequantize<T, Format>(p, this_tile(first));                                                       \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_QUANTIZED_FORMATS(MXP_DEFINE_FORMAT)

}  // namespace mxp
