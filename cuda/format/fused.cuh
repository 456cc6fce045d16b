// How the fused matmul kernels fetch scales: a struct for each `FusedDecoder` of src/format/fused.rs.
//
// A span is the 32 bytes of a row's codes that one lane fetches the scales of.
#pragma once

#include "format/common/matrix.cuh"
#include "params/fused.h"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// In shared memory: the pair of T that each byte of 4-bit codes means, with a copy for each bank, and the nested code.
struct Tables {
  uint32_t pairs[256][32];
  float nested_code[256];
};

// The scales of a block's rows of one expert, indexed with 32 bits. Rows and columns count from the block's first.
struct ScaleSource {
  const WeightParams &p;
  const uint8_t *scales;
  const float *nested_scales;
  // For flat blocks, the first value's index from the start of those; for tiles, its row and column within its tile.
  uint32_t origin, origin_col;
  uint32_t stride;
  int shift, row_shift, nested_shift, size_shift;
  // Whether byte scales may lie at any address.
  bool bytewise;

  static __device__ __forceinline__ int log2_size(DType dtype) {
    return dtype == DType::F32 ? 2 : dtype == DType::F16 || dtype == DType::BF16 ? 1 : 0;
  }

  __device__ __forceinline__ ScaleSource(const Matrix &matrix, int64_t first_row, bool tiled, bool bytewise)
      : p(matrix.p),
        shift(min(p.block_shift, 31)),
        row_shift(min(p.row_shift, 31)),
        nested_shift(p.nested_shift),
        size_shift(log2_size(p.scale_dtype)),
        bytewise(bytewise) {
    int64_t first_block;
    if (tiled) {
      const int64_t row = p.row_offset + first_row;
      const int64_t tile_row = row >> p.row_shift;
      // A tile taller than 2^31 rows is taken as its last 2^31, or as their start.
      origin =
          max(row - (tile_row << p.row_shift) - ((int64_t{1} << p.row_shift) - (int64_t{1} << row_shift)), int64_t{0});
      origin_col = p.col_offset;
      stride = p.scale_cols;
      first_block = tile_row * p.scale_cols;
    } else {
      const int64_t index = matrix.index(first_row, 0);
      const int64_t group = index >> (shift + nested_shift);
      origin = index - (group << (shift + nested_shift));
      stride = p.stored_cols;
      first_block = group << nested_shift;
      nested_scales = ptx::warp_uniform(matrix.nested_scales() + group);
    }
    origin = ptx::warp_uniform(origin);
    scales = ptx::warp_uniform(matrix.scales() + (first_block << size_shift));
  }

  template <bool kTiled>
  __device__ __forceinline__ uint32_t block(int row, int col) const {
    if constexpr (kTiled) return ((origin + row) >> row_shift) * stride + ((origin_col + col) >> shift);
    return (origin + row * stride + col) >> shift;
  }

  __device__ __forceinline__ uint32_t read_bits(uint32_t block) const {
    return ptx::ld_global_sized(scales + (block << size_shift), size_shift);
  }

  template <class Stored>
  __device__ __forceinline__ Stored read(uint32_t block) const {
    return reinterpret_cast<const Stored *>(scales)[block];
  }

  // The byte scales that fill a `Word`, from the one that holds `block` on.
  template <class Word>
  __device__ __forceinline__ uint32_t read_bytes(uint32_t block) const {
    if (!bytewise) return read<Word>(block / sizeof(Word));
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < sizeof(Word); ++i) word |= uint32_t{scales[block / sizeof(Word) * sizeof(Word) + i]} << 8 * i;
    return word;
  }
};

// What turning a fetched scale into a number may need.
struct ScaleContext {
  const Tables &tables;
  float offset;
  DType dtype;
};

namespace fused {

// Each has kScales scales in a span. `fetch` gives a row's as they are stored, so that no arithmetic waits on
// the load, from the blocks of the span's two halves. `value` gives the number of one of them.
struct FourBit {
  static constexpr int kPerByte = 2, kScales = 1;
  static constexpr bool kTiled = false, kMayNest = false, kHasTensorScale = false;
};

struct Absmax : FourBit {
  using Raw = float;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read<float>(block);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &) { return raw; }
};

struct Nested : FourBit {
  static constexpr bool kMayNest = true;
  struct Raw {
    uint32_t index;
    float scale;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read<uint8_t>(block), s.nested_scales[block >> s.nested_shift]};
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return Matrix::unnest(context.tables.nested_code[raw.index], raw.scale, context.offset);
  }
};

// Plain or nested absmax, or MXFP4, with each half of the span fetched apart.
struct Per32 : FourBit {
  static constexpr int kScales = 2;
  static constexpr bool kMayNest = true;
  struct Raw {
    Nested::Raw halves[2];
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t first, uint32_t second) {
    if (s.p.scale_dtype == kNestedScales) return {Nested::fetch(s, first, 0), Nested::fetch(s, second, 0)};
    return {{{s.read_bits(first)}, {s.read_bits(second)}}};
  }
  static __device__ __forceinline__ float value(const Raw &raw, int i, const ScaleContext &context) {
    const uint32_t bits = raw.halves[i].index;
    if (context.dtype == kNestedScales) return Nested::value(raw.halves[i], 0, context);
    return context.dtype == DType::E8M0 ? from_e8m0(bits) : __uint_as_float(bits);
  }
};

struct Mx : FourBit {
  static constexpr int kScales = 2;
  using Raw = uint32_t;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read_bytes<uint16_t>(block);
  }
  static __device__ __forceinline__ float value(Raw raw, int i, const ScaleContext &) {
    return from_e8m0(i == 0 ? raw & 255 : raw >> 8);
  }
};

// Its four E4M3 codes are widened in pairs, with no `value`. The tensor scale multiplies the accumulators, so that the
// operands are exact in T.
struct Nv : FourBit {
  static constexpr int kScales = 4;
  static constexpr bool kHasTensorScale = true;
  using Raw = uint32_t;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read_bytes<uint32_t>(block);
  }
};

struct Tiled {
  static constexpr int kPerByte = 1, kScales = 1;
  static constexpr bool kTiled = true, kMayNest = false, kHasTensorScale = false;
  using Raw = uint32_t;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read_bits(block);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    const float as_e8m0 = from_e8m0(raw);
    const float as_f16 = unpack<f16>(raw).x;
    const float value = __uint_as_float(raw << (context.dtype == DType::BF16 ? 16 : 0));
    return ptx::selp(context.dtype == DType::E8M0, as_e8m0, ptx::selp(context.dtype == DType::F16, as_f16, value));
  }
};

}  // namespace fused

}  // namespace mxp
