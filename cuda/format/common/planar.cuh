// Formats whose codes and scales lie in separate planes: value = meaning(code) * scale(block).
#pragma once

#include "format/common/matrix.cuh"

namespace mxp::format {

// Loads kBytes (1, 2, 4 or 8) aligned bytes.
template <int kBytes>
__device__ __forceinline__ void load_codes(const uint8_t *from, Chunk &chunk) {
  if constexpr (kBytes == 1) chunk.words[0] = *from;
  if constexpr (kBytes == 2) chunk.words[0] = *reinterpret_cast<const uint16_t *>(from);
  if constexpr (kBytes == 4) chunk.words[0] = *reinterpret_cast<const uint32_t *>(from);
  if constexpr (kBytes == 8) {
    const uint2 both = *reinterpret_cast<const uint2 *>(from);
    chunk.words[0] = both.x;
    chunk.words[1] = both.y;
  }
}

// 4-bit codes, which index the codebook. kHighFirst has the even value in a byte's high nibble.
template <bool kHighFirst>
struct NibbleCodes {
  template <int N>
  static __device__ __forceinline__ void load(const uint8_t *data, int64_t index, Chunk &chunk) {
    load_codes<(N + 1) / 2>(data + (index >> 1), chunk);
    if constexpr (N == 1) chunk.words[0] = chunk.words[0] >> 4 * ((index & 1) ^ kHighFirst) & 15;
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    if constexpr (N == 1) {
      out[0] = codebook.values[chunk.words[0]];
    } else {
      // Each byte of these is a code's byte offset in the table.
      const uint32_t low = chunk.words[0] << 2 & 0x3C3C3C3C;
      const uint32_t high = chunk.words[0] >> 2 & 0x3C3C3C3C;
      const char *table = reinterpret_cast<const char *>(codebook.values);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const uint32_t offsets = (i % 2 == 0) == kHighFirst ? high : low;
        out[i] = *reinterpret_cast<const float *>(table + __byte_perm(offsets, 0, 0x4440 + i / 2));
      }
    }
  }
};

// One-byte codes. A format adds their `decode`.
struct ByteCodes {
  template <int N>
  static __device__ __forceinline__ void load(const uint8_t *data, int64_t index, Chunk &chunk) {
    load_codes<N>(data + index, chunk);
  }
};

// Sets each chunk's scale to read(its position). A branch on the scales' type belongs outside this, so that the loads
// are in flight together.
template <int kCount, class Read>
__device__ __forceinline__ void set_scales(const Position (&at)[kCount], Chunk (&chunks)[kCount], Read read) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) chunks[i].scale = read(at[i]);
}

// A decoder from its two halves. `Scales::load` has the signature of a decoder's.
template <class Codes, class Scales>
struct Planar {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) Codes::template load<N>(matrix.data(), at[i].index, chunks[i]);
    Scales::template load<N>(matrix, at, chunks);
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    Codes::template decode<N>(chunk, codebook, out);
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = __fmul_rn(out[i], chunk.scale);
  }
};

}  // namespace mxp::format
