// out[e, r, c] = T(meaning(code) * scale(block)), for quantized weights, 16 bytes of output at a time.
//
// A chunk is the 4 or 8 values of one store. A thread loads the codes and scales of four chunks before it decodes any,
// and a warp's stores are contiguous. Bound by memory bandwidth, mostly the output's.
//
// The planner guarantees that every chunk is aligned in the data and the output, and lies in one block, and that
// the sides of tiles divide by shifting.

#include "dequantize/tiling.cuh"
#include "ptx/global.cuh"

namespace mxp {

// Decodes kCount whole chunks, from chunk `first` on.
template <class Format, int kCount, class T, int N>
__device__ __forceinline__ void decode_chunks(const ThreadChunks<T, N> &mine, const Codebook &codebook, int first) {
  Position at[kCount];
  Chunk chunks[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) at[i] = mine.position(first + i);
  Format::template load<N>(mine.matrix, at, chunks);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float values[N];
    Format::template decode<N>(chunks[i], codebook, values);
    ptx::st_global_v4(mine.out(first + i), pack_vec<T>(values));
  }
}

// Decodes a chunk that the row's end cuts short, a value at a time.
template <class Format, class T, int N>
__device__ __forceinline__ void decode_tail(const ThreadChunks<T, N> &mine, const Codebook &codebook, int u) {
  T *out = mine.out(u);
#pragma unroll 1
  for (int64_t col = mine.col(u); col < mine.p.shape.cols; ++col) {
    float value[1];
    read_values<Format>(mine.matrix, codebook, {mine.matrix.position(mine.row(u), col)}, value);
    *out++ = narrow<T>(value[0]);
  }
}

template <class T, class Format>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  __shared__ Codebook codebook;
  ptx::griddepcontrol_wait();
  codebook.fill(p.weight);
  const ThreadChunks<T, N> mine(p, tile);
  if (mine.has(DEQUANTIZE_UNROLL - 1, N)) return decode_chunks<Format, DEQUANTIZE_UNROLL>(mine, codebook, 0);
#pragma unroll 1
  for (int u = 0; u < DEQUANTIZE_UNROLL && mine.has(u, 1); ++u) {
    if (mine.has(u, N)) {
      decode_chunks<Format, 1>(mine, codebook, u);
    } else {
      decode_tail<Format>(mine, codebook, u);
    }
  }
}

#define MXP_DEFINE(T, name, Format)                                                     \
  MXP_KERNEL(dequantize_vector_##name##_##T, DequantizeParams, DEQUANTIZE_THREADS, 5) { \
    dequantize<T, Format>(p, this_tile(first));                                         \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_QUANTIZED_FORMATS(MXP_DEFINE_FORMAT)

}  // namespace mxp
