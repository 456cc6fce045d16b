// The part of the fused kernels that varies with the format: from stored bytes to tensor-core operands, in registers.
//
// A 4-bit byte becomes a pair of T by one lookup, in a table with a copy for each bank. A pair of E4M3 is converted.
// Either pair is then multiplied by its scale, rounded to T. A scale may lie outside f16's range while the weights do
// not, and is then split into two factors; see `SplitScale`.
//
// The four lanes of a quad work on the same two rows, a k-tile of 128 bytes at a time. Each lane needs the scales of
// the whole k-tile, but fetches only those of one span of 32 bytes, and gets the rest by shuffles. Which lane holds a
// byte's scale, and in which of its `Scales::pairs`:
//
//   byte                  0       16      32      48      64      80      96      112
//   fetched by lane       |       0       |       1       |       2       |       3       |
//   1 scale a span  lane  |       0       |       1       |       2       |       3       |
//                   pair  |       0       |       0       |       0       |       0       |
//   2 scales        lane  |   0   |   0   |   1   |   1   |   2   |   2   |   3   |   3   |
//                   pair  |   0   |   1   |   0   |   1   |   0   |   1   |   0   |   1   |
//   4 scales        lane  | 0 | 2 | 0 | 2 | 1 | 3 | 1 | 3 | 0 | 2 | 0 | 2 | 1 | 3 | 1 | 3 |
//                   pair  |   0   |   1   |   0   |   1   |   2   |   3   |   2   |   3   |
//
// A chunk is 16 bytes. With four scales, lanes read different halves of a chunk in one shuffle, for which every lane
// must offer the same register. So lanes q and q ^ 2 first trade what they fetched.
#pragma once

#include "format/fused.cuh"
#include "matmul/work.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

namespace mxp {

static_assert(sizeof(Tables) == TABLE_BYTES);

// A scale as two factors in f16. A code times the first stays in range whenever the weight is, and the second is a
// power of two.
struct SplitScale {
  // f16's smallest and largest powers of two.
  static constexpr float kSmallestPower = 0x1p-24f, kLargestPower = 0x1p15f;
  // From this scale on, rounding it up could make infinity of a weight that f16 holds.
  static constexpr float kRoundDownFrom = 128.0f;
  __half rest, power;

  __device__ __forceinline__ explicit SplitScale(float scale) {
    const float exponent = __uint_as_float(__float_as_uint(scale) & kInfinityBits);
    const float clamped = fminf(fmaxf(exponent, kSmallestPower), kLargestPower);
    const float reciprocal = __uint_as_float(2 * __float_as_uint(1.0f) - __float_as_uint(clamped));
    // Rounding towards zero also keeps a finite value finite, so that a code of zero gives zero.
    rest = fabsf(scale) < kRoundDownFrom ? __float2half_rn(scale * reciprocal) : __float2half_rz(scale * reciprocal);
    power = __float2half_rn(clamped);
  }

  // Whether one factor will do for both of a pair of scales: they are normal, and no 4-bit code takes them near
  // infinity.
  static __device__ __forceinline__ bool is_needless(uint32_t scales) {
    const __half2 magnitudes = __habs2(bit_cast<__half2>(scales));
    return __hbge2(magnitudes, __float2half2_rn(0x1p-14f)) && __hble2(magnitudes, __float2half2_rn(0x1p12f));
  }
};

// The scales of a lane's two rows as a pair of T, with the first row's in the low half. `powers` is for split scales.
struct ScalePair {
  uint32_t factors, powers;
};

template <class T, class Format>
struct Decoder {
  static constexpr int kPerByte = Format::kPerByte;
  static constexpr int kBlockK = K_TILE_BYTES * kPerByte;
  // NVFP4's scales are E4M3, which f16 holds. E4M3 weights' scales are a 448th of them, and commonly subnormal.
  static constexpr bool kMaySplit = std::is_same_v<T, f16> && Format::kScales != 4;
  static constexpr bool kAlwaysSplits = kMaySplit && kPerByte == 1;

  // A lane's share of a k-tile's scales, as fetched for its two rows.
  struct Fetched {
    typename Format::Raw raw[2];
  };

  // The same in T.
  struct Scales {
    ScalePair pairs[Format::kScales];
    // The same in all of a warp's lanes.
    bool are_split;

    // Calls use(std::bool_constant<are_split>), so that the common case has no second multiplication.
    template <class Use>
    __device__ __forceinline__ void specialize(Use use) const {
      if (kAlwaysSplits || (kMaySplit && are_split)) {
        use(std::bool_constant<kMaySplit>{});
      } else {
        use(std::false_type{});
      }
    }

    // The pair for a byte of the k-tile that the whole quad is at.
    template <bool kSplit>
    __device__ __forceinline__ ScalePair of_byte(int byte) const {
      return of<kSplit>(byte / 16, byte / 8 % 2);
    }

    // The pair for word q of the chunk that starts at `byte`.
    template <bool kSplit>
    __device__ __forceinline__ ScalePair of_own_word(int byte) const {
      return of<kSplit>(byte / 16, threadIdx.x % 4 / 2);
    }

    template <bool kSplit>
    __device__ __forceinline__ ScalePair of(int chunk, int half) const {
      const ScalePair &offered = pairs[Format::kScales == 4 ? chunk / 4 * 2 + chunk % 2 : chunk % Format::kScales];
      const int lane = Format::kScales == 4 ? 2 * half + chunk / 2 % 2 : chunk / 2;
      return {__shfl_sync(kFullMask, offered.factors, lane, 4),
              kSplit ? __shfl_sync(kFullMask, offered.powers, lane, 4) : 0};
    }

    // The bytes that one call of those covers.
    static constexpr int kBytes = 32 / Format::kScales;
  };

  const ScaleSource source;
  const int k;
  const int q = ptx::keep_in_register(threadIdx.x % 4);
  ScaleContext context;
  // This lane's copy of the byte table. Only `finish_tables` sets it, so no lookup can come before its barrier.
  uint32_t table;

  __device__ __forceinline__ Decoder(const Matrix &matrix, int64_t first_row, int k, const Tables &tables,
                                     bool bytewise = false)
      : source(matrix, first_row, Format::kTiled, bytewise), k(k), context{tables, 0.0f, matrix.p.scale_dtype} {}

  // The block's first 256 threads each write a byte's 32 copies. Reads no global memory.
  static __device__ __forceinline__ void fill_byte_table(Tables &tables, const WeightParams &p) {
    if (kPerByte == 1 || threadIdx.x >= 256) return;
    const float high = p.nibbles[threadIdx.x / 16];
    const float low = p.nibbles[threadIdx.x % 16];
    const uint32_t pair = p.high_nibble_first ? pack<T>(high, low) : pack<T>(low, high);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      reinterpret_cast<uint4 *>(tables.pairs[threadIdx.x])[(i + threadIdx.x) % 8] = {pair, pair, pair, pair};
  }

  // Those threads, at least, call this once global memory may be read. `sync` is a barrier among them.
  template <class Sync>
  __device__ __forceinline__ void finish_tables(Tables &tables, const Matrix &matrix, Sync sync) {
    if (Format::kMayNest && context.dtype == kNestedScales) {
      context.offset = matrix.scalar();
      if (threadIdx.x < 256) tables.nested_code[threadIdx.x] = matrix.p.nested_code[threadIdx.x];
    }
    sync();
    table = ptx::keep_in_register(ptx::smem_address(&tables.pairs[0][threadIdx.x % 32]));
  }

  // Prefetches into L2 the scales from one row and column up to another.
  __device__ __forceinline__ void prefetch_scales(int first_row, int first_col, int last_row, int end_col) const {
    const auto address = [&](uint32_t block) { return source.scales + (block << source.size_shift); };
    ptx::prefetch_l2_range(address(source.block<Format::kTiled>(first_row, first_col)),
                           address(source.block<Format::kTiled>(last_row, min(end_col, k) - 1) + 1));
  }

  // The same for all of a tile's rows, by as many of the block's first threads as it takes.
  __device__ __forceinline__ void prefetch_scales(const Rows &rows, int first_col, int end_col) const {
    if (first_col == 0 && end_col >= source.p.stored_cols) {
      if (threadIdx.x == 0) prefetch_scales(0, 0, rows.count - 1, k);
    } else if (threadIdx.x < rows.count) {
      prefetch_scales(threadIdx.x, first_col, threadIdx.x, end_col);
    }
  }

  // Scales past k repeat the row's last. They only ever meet zeros.
  __device__ __forceinline__ Fetched fetch(const int (&rows)[2], int k_tile) const {
    constexpr int kSpan = 32 * kPerByte;
    // The values that one load of scales covers.
    constexpr int kCovered = std::is_same_v<Format, fused::Per32> ? kSpan / 2 : kSpan;
    const int col = k_tile * kBlockK + q * kSpan;
    const int first = min(col, k - kCovered);
    const int second = min(col + kSpan / 2, k - kCovered);
    const auto of_row = [&](int row) {
      return Format::fetch(source, source.block<Format::kTiled>(row, first), source.block<Format::kTiled>(row, second));
    };
    return {of_row(rows[0]), of_row(rows[1])};
  }

  __device__ __forceinline__ Scales scales(const Fetched &fetched) const {
    const auto &[a, b] = fetched.raw;
    if constexpr (Format::kScales == 4) {
      // Lanes q and q ^ 2 trade, so that lane q has half q / 2 of each chunk of the two spans that are as odd as q.
      const uint32_t kept = __byte_perm(a, b, q < 2 ? 0x6240 : 0x7351);
      const uint32_t got = __shfl_xor_sync(kFullMask, __byte_perm(a, b, q < 2 ? 0x7351 : 0x6240), 2);
      const uint32_t lower = q < 2 ? kept : got;
      const uint32_t upper = q < 2 ? got : kept;
      return {{{widen_pair(lower, 0)}, {widen_pair(lower, 1)}, {widen_pair(upper, 0)}, {widen_pair(upper, 1)}}};
    } else {
      Scales scales;
      float2 values[Format::kScales];
      bool in_range = !kAlwaysSplits;
#pragma unroll
      for (int i = 0; i < Format::kScales; ++i) {
        values[i] = {Format::value(a, i, context), Format::value(b, i, context)};
        scales.pairs[i].factors = pack<T>(values[i].x, values[i].y);
        in_range &= SplitScale::is_needless(scales.pairs[i].factors);
      }
      scales.are_split = kAlwaysSplits || (kMaySplit && !__all_sync(kFullMask, in_range));
      if (!scales.are_split) return scales;
#pragma unroll
      for (int i = 0; i < Format::kScales; ++i) {
        const SplitScale first(values[i].x);
        const SplitScale second(values[i].y);
        scales.pairs[i] = {bit_cast<uint32_t>(__half2(first.rest, second.rest)),
                           bit_cast<uint32_t>(__half2(first.power, second.power))};
      }
      return scales;
    }
  }

  // One of a word's two pairs of E4M3 codes, which T holds exactly.
  static __device__ __forceinline__ uint32_t widen_pair(uint32_t codes, int which) {
    const uint32_t halves = e4m3_pair_to_f16(ptx::extract_b16(codes, which));
    if constexpr (std::is_same_v<T, f16>) return halves;
    return pack<T>(unpack<f16>(halves).x, unpack<f16>(halves).y);
  }

  // What `pair` takes to pick one of a word's pairs. For a byte, that is its weight in a dot product that gives the
  // table offset.
  static __device__ __forceinline__ uint32_t pick(int pair) {
    return kPerByte == 2 ? sizeof(Tables::pairs[0]) << 8 * pair : pair;
  }

  // Two scaled values of one of the two rows.
  template <bool kSplit>
  __device__ __forceinline__ uint32_t pair(uint32_t codes, uint32_t pick, ScalePair scales, int row) const {
    using Pair = std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162>;
    Pair values;
    if constexpr (kPerByte == 2) {
      values = bit_cast<Pair>(ptx::ld_shared_invariant(__dp4a(codes, pick, table)));
    } else {
      values = bit_cast<Pair>(widen_pair(codes, pick));
    }
    const auto of_row = [row](Pair both) { return row == 0 ? Pair(both.x, both.x) : Pair(both.y, both.y); };
    values = __hmul2(values, of_row(bit_cast<Pair>(scales.factors)));
    if (kSplit) values = __hmul2(values, of_row(bit_cast<Pair>(scales.powers)));
    return bit_cast<uint32_t>(values);
  }

  // What the epilogue multiplies the accumulators by.
  static __device__ __forceinline__ float epilogue_scale(const Matrix &matrix) {
    return Format::kHasTensorScale ? matrix.tensor_factor() : 1.0f;
  }
};

}  // namespace mxp
