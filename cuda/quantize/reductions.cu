// The whole-tensor steps of quantizing, for each expert. Bound by memory bandwidth.
//
// A tensor scale is the largest finite magnitude over the format's divisor. Each block raises it with an integer
// atomic, which gives the same result in any order. They go through the input backwards, so that its start is still
// in L2 when encoding begins.
//
// The nested offset is the mean of the absmax values, summed in f64 in a fixed order that the CPU repeats: a block sums
// each chunk, and then one block sums the chunks.

#include "quantize/source.cuh"

namespace mxp {

MXP_KERNEL(clear_tensor_scale, TensorScaleParams, 32, 1) {
  grid_dependency_sync(first.pdl);
  if (threadIdx.x == 0) *of_expert<float>(p.scale, this_tile(first).y) = 0;
}

template <class T>
__device__ __forceinline__ void raise_tensor_scale(const TensorScaleParams &p, Tile tile) {
  grid_dependency_sync(tile.pdl);
  PackedChunk<T> chunks[QUANTIZE_UNROLL];
  tile.x = (p.source.rows * p.source.cols - 1) / kValuesPerCta - tile.x;
  tile.y = p.source.experts - 1 - tile.y;
  load_chunks(p.source, tile, chunks, chunk_offset);
  uint32_t absmax[] = {0};
#pragma unroll
  for (const PackedChunk<T> &chunk : chunks) absmax[0] = max(absmax[0], chunk.absmax());
  if (absmax[0] >= kInfinityBits) {
    absmax[0] = 0;
#pragma unroll
    for (const PackedChunk<T> &chunk : chunks) {
      float values[QUANTIZE_CHUNK];
      chunk.widen_into(values);
#pragma unroll
      for (float value : values) absmax[0] = max(absmax[0], isfinite(value) ? __float_as_uint(fabsf(value)) : 0);
    }
  }
  static_assert(QUANTIZE_THREADS == 1 << 8);
  group_reduce_max(absmax, 8);
  if (threadIdx.x != 0) return;
  atomicMax(of_expert<uint32_t>(p.scale, tile.y), __float_as_uint(__uint_as_float(absmax[0]) / p.divisor));
}

#define MXP_DEFINE(T, name)                                                             \
  MXP_KERNEL(name##_##T, TensorScaleParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 6 : 4) { \
    raise_tensor_scale<T>(p, this_tile(first));                                         \
  }
MXP_FOR_FLOATS(MXP_DEFINE, raise_tensor_scale)

// Each thread takes every 256th term, and then halves are folded together. Thread 0 gets the sum.
template <class T>
__device__ double ordered_sum(const T *terms, int64_t count) {
  __shared__ double lanes[QUANTIZE_THREADS];
  double sum = 0;
#pragma unroll 16
  for (int64_t i = threadIdx.x; i < count; i += QUANTIZE_THREADS) sum += terms[i];
  for (int half = QUANTIZE_THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    lanes[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum += lanes[threadIdx.x + half];
  }
  return sum;
}

MXP_KERNEL(sum_chunks, MeanParams, QUANTIZE_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const int64_t chunk = this_tile(first).x;
  const int64_t expert = this_tile(first).y;
  const int64_t start = chunk * SUM_CHUNK;
  const double sum = ordered_sum(of_expert<float>(p.values, expert) + start, min(p.count - start, int64_t{SUM_CHUNK}));
  if (threadIdx.x == 0) of_expert<double>(p.sums, expert)[chunk] = sum;
}

MXP_KERNEL(finish_mean, MeanParams, QUANTIZE_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const int64_t expert = this_tile(first).y;
  const float mean = ordered_sum(of_expert<double>(p.sums, expert), (p.count + SUM_CHUNK - 1) / SUM_CHUNK) / p.count;
  if (threadIdx.x == 0) *of_expert<uint32_t>(p.mean, expert) = isnan(mean) ? kNanBits : __float_as_uint(mean);
}

}  // namespace mxp
