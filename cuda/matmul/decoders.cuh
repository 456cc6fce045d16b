// The part of the fused kernels that varies with the format: from stored bytes to tensor-core operands, in registers.
// conversions.cuh has the arithmetic, and this file brings each lane its scales.
//
// The four lanes of a quad work on the same two rows, a k-tile at a time. Each lane needs the scales of the whole
// k-tile, but fetches only those of one span, and gets the rest by shuffles. Which lane holds a chunk's scales, and in
// which of its `Scales::blocks`:
//
//   chunk                 |   0   |   1   |   2   |   3   |   4   |   5   |   6   |   7   |
//   fetched by lane       |       0       |       1       |       2       |       3       |
//   1 scale a span  lane  |       0       |       1       |       2       |       3       |
//                   block |       0       |       0       |       0       |       0       |
//   2 scales        lane  |   0   |   0   |   1   |   1   |   2   |   2   |   3   |   3   |
//                   block |   0   |   1   |   0   |   1   |   0   |   1   |   0   |   1   |
//   4 scales        lane  | 0 | 2 | 0 | 2 | 1 | 3 | 1 | 3 | 0 | 2 | 0 | 2 | 1 | 3 | 1 | 3 |
//                   block |   0   |   1   |   0   |   1   |   2   |   3   |   2   |   3   |
//
// A chunk is an eighth. With four scales, lanes read different halves of a chunk in one shuffle, for which every lane
// must offer the same register. So lanes q and q ^ 2 first trade what they fetched.
#pragma once

#include "matmul/conversions.cuh"
#include "matmul/k_tile.cuh"
#include "matmul/work.cuh"
#include "ptx/global.cuh"

namespace mxp {

static_assert(sizeof(Tables) == TABLE_BYTES);

// A scale may lie outside f16's range while its weights do not. It is then split into two factors: a code times the
// first stays in range whenever the weight is, and the second is a power of two.
struct SplitScale {
  // f16's smallest and largest powers of two.
  static constexpr float kSmallestPower = 0x1p-24f, kLargestPower = 0x1p15f;
  // From this scale on, rounding it up could make infinity of a weight that f16 holds.
  static constexpr float kRoundDownFrom = 128.0f;
  Affine rest;
  float power;

  __device__ __forceinline__ explicit SplitScale(Affine whole) {
    const float magnitude = fmaxf(fabsf(whole.scale), fabsf(whole.offset));
    power = fminf(fmaxf(__uint_as_float(__float_as_uint(magnitude) & kInfinityBits), kSmallestPower), kLargestPower);
    const float reciprocal = __uint_as_float(2 * __float_as_uint(1.0f) - __float_as_uint(power));
    rest = {whole.scale * reciprocal, whole.zero, whole.offset * reciprocal};
    // Rounding towards zero also keeps a finite scale finite, so that a code of zero gives zero.
    if (magnitude >= kRoundDownFrom) rest.scale = __half2float(__float2half_rz(rest.scale));
  }

  // Whether one factor will do for both of a pair of scales: they are normal, and no code of 4 to 7 bits overflows
  // them.
  static __device__ __forceinline__ bool is_needless(uint32_t scales) {
    const __half2 magnitudes = __habs2(bit_cast<__half2>(scales));
    return __hbge2(magnitudes, __float2half2_rn(0x1p-14f)) && __hble2(magnitudes, __float2half2_rn(0x1p8f));
  }
};

// The block's first 256 threads each write a byte's 32 copies.
__device__ __forceinline__ void set_table_entry(Tables &tables, uint32_t entry) {
  const uint32_t first = ptx::smem_address(tables.pairs[threadIdx.x]) + threadIdx.x % 8 * 16;
#pragma unroll
  for (int i = 0; i < 8; ++i) ptx::st_shared_v4(first ^ 16 * i, {entry, entry, entry, entry});
}

// For codes that are nibbles. Reads no global memory.
template <class T>
__device__ __forceinline__ void fill_nibble_table(Tables &tables, const WeightParams &p) {
  if (threadIdx.x >= 256) return;
  const float high = p.nibbles[threadIdx.x / 16];
  const float low = p.nibbles[threadIdx.x % 16];
  set_table_entry(tables, p.high_nibble_first ? pack<T>(high, low) : pack<T>(low, high));
}

// The tables that are in global memory. In bf16, an entry of the code is rounded, and so is its own upper half.
template <class T>
__device__ __forceinline__ void fill_stored_tables(Tables &tables, const WeightParams &p, bool has_code,
                                                   bool is_nested) {
  if (threadIdx.x >= 256) return;
  if (has_code) {
    const float entry = p.code[threadIdx.x];
    set_table_entry(tables, std::is_same_v<T, bf16> ? pack<bf16>(0, entry) : __float_as_uint(entry));
  }
  if (is_nested) tables.nested_code[threadIdx.x] = p.nested_code[threadIdx.x];
}

// Both, for a kernel that has several decoders. The first 256 threads call this, and `sync` is a barrier among them.
template <class T, class Sync>
__device__ __forceinline__ void fill_tables(Tables &tables, const WeightParams &p, bool pdl, Sync sync) {
  sync();
  if (p.has_table) fill_nibble_table<T>(tables, p);
  grid_dependency_sync(pdl);
  fill_stored_tables<T>(tables, p, p.code, p.nested_code);
  sync();
}

// For a lambda that holds a whole mainloop, which the compiler would otherwise call.
#define MXP_INLINE __attribute__((always_inline))

// The decoders that a kernel has, of which `dispatch` calls use(format) with one's struct: those that `Which` takes.
template <class Which>
struct SeveralDecoders {
  template <class Use>
  static __device__ __forceinline__ void dispatch(int decoder, Use use) {
#define MXP_CASE(index, Format)                          \
  if constexpr (Which::template kTakes<index, Format>) { \
    if (decoder == index) return use(Format{});          \
  }
    MXP_FOR_NUMBERED_DECODERS(MXP_CASE)
#undef MXP_CASE
    __builtin_unreachable();
  }
};

// See DECODERS_PER_KERNEL.
template <int kSet>
struct DecoderSet : SeveralDecoders<DecoderSet<kSet>> {
  template <int kIndex, class>
  static constexpr bool kTakes = kIndex / DECODERS_PER_KERNEL == kSet;
};

// See `FusedDecoder::is_lean` and `is_unrolled`.
#define MXP_OR_IS(T, name, Listed, Format) || std::is_same_v<Format, Listed>
template <class Format>
constexpr bool kIsLean = false MXP_FOR_LEAN_DECODERS(MXP_OR_IS, Format);
template <class Format>
constexpr bool kIsUnrolled = false MXP_FOR_UNROLLED_DECODERS(MXP_OR_IS, Format);
#undef MXP_OR_IS

struct LeanDecoders : SeveralDecoders<LeanDecoders> {
  template <int, class Format>
  static constexpr bool kTakes = kIsLean<Format>;
};

// And MXFP4, in which experts are common.
struct LeanAndMxDecoders : SeveralDecoders<LeanAndMxDecoders> {
  template <int, class Format>
  static constexpr bool kTakes = kIsLean<Format> || std::is_same_v<Format, fused::Mx>;
};

// For kernels that are short of registers, of which each further decoder would take some.
template <class Format>
struct OneDecoder {
  template <class Use>
  static __device__ __forceinline__ void dispatch(int, Use use) {
    use(Format{});
  }
};

#define MXP_FOR_DECODER_SETS(DEFINE, ...)               \
  MXP_FOR_HALVES(DEFINE, 0, DecoderSet<0>, __VA_ARGS__) \
  MXP_FOR_HALVES(DEFINE, 1, DecoderSet<1>, __VA_ARGS__) \
  MXP_FOR_HALVES(DEFINE, 2, DecoderSet<2>, __VA_ARGS__)

template <class T, class Format, bool kWholeWords = false>
struct Decoder : Conversion<T, Format, kWholeWords> {
  using Convert = Conversion<T, Format, kWholeWords>;
  using Scale = typename Convert::Scale;
  using Layout = KTile<Format::kBits>;
  static constexpr int kBlockK = Layout::kValues;
  static constexpr int kChunk = kBlockK / 8, kSpan = kBlockK / 4;
  // The values of a k-tile's row that share one `Scale`, at least.
  static constexpr int kValuesPerScale = kSpan / Format::kScales;
  // NVFP4's scales are E4M3, which f16 holds. E4M3 weights' scales are a 448th of them, and commonly subnormal.
  static constexpr bool kMaySplit = std::is_same_v<T, f16> && !Convert::kInF32 && !Format::kHasTensorScale;
  static constexpr bool kAlwaysSplits = kMaySplit && Format::kCodes == fused::Codes::E4M3;

  // A lane's share of a k-tile's scales, as fetched for its two rows.
  struct Fetched {
    typename Format::Raw raw[2];
    // From the span's start up to k.
    int values_left;
  };

  // The same, converted.
  struct Scales {
    Scale blocks[Format::kScales];
    uint32_t powers[Format::kScales];
    // The same in all of a warp's lanes.
    bool any_split;

    __device__ __forceinline__ bool are_split() const { return kAlwaysSplits || (kMaySplit && any_split); }

    // That of the value `within` places into a chunk, which may differ between the lanes of a quad. `block` is
    // `block_of` the chunk, and must be a constant.
    __device__ __forceinline__ Scale scale_at(int block, int chunk, int within) const {
      Scale scale = blocks[block];
#pragma unroll
      for (uint32_t &word : scale.words) word = __shfl_sync(kFullMask, word, lane_of(chunk, within), 4);
      return scale;
    }

    __device__ __forceinline__ uint32_t powers_at(int block, int chunk, int within) const {
      return __shfl_sync(kFullMask, powers[block], lane_of(chunk, within), 4);
    }

    // After this, `block_of` chunks 0 and 1 serves the k-tile's second half too.
    __device__ __forceinline__ void drop_first_half() {
#pragma unroll
      for (int i = 2; i < Format::kScales; ++i) {
        blocks[i - 2] = blocks[i];
        powers[i - 2] = powers[i];
      }
    }

    static __device__ __forceinline__ int block_of(int chunk) {
      return Format::kScales == 4 ? chunk / 4 * 2 + chunk % 2 : chunk % Format::kScales;
    }

    static __device__ __forceinline__ int lane_of(int chunk, uint32_t within) {
      return Format::kScales == 4 ? within / (kChunk / 2) * 2 + chunk / 2 % 2 : chunk / 2;
    }
  };

  const Tables &tables;
  const ScaleSource source;
  const int k;
  const int q = ptx::keep_in_register(threadIdx.x % 4);
  ScaleContext context;

  __device__ __forceinline__ Decoder(const Matrix &matrix, int64_t first_row, int k, const Tables &tables,
                                     bool bytewise = false)
      : tables(tables),
        source(matrix, first_row, Format::kBlocking, bytewise),
        k(k),
        context{tables.nested_code, matrix.p, 0.0f, matrix.p.scale_dtype, Scaling::Plain} {}

  __device__ __forceinline__ bool is_nested() const { return Format::kMayNest && context.dtype == kNestedScales; }

  // Reads global memory.
  __device__ __forceinline__ void load_nested_offset(const Matrix &matrix) {
    if (is_nested()) context.offset = matrix.scalar();
  }

  // Comes after the barrier that follows the tables' filling.
  __device__ __forceinline__ void use_tables() {
    this->table = ptx::keep_in_register(ptx::smem_address(&tables.pairs[0][threadIdx.x % 32]));
  }

  // Scales past k repeat the row's last. They only ever meet zeros of x.
  __device__ __forceinline__ Fetched fetch(const int (&rows)[2], int k_tile) const {
    // The values that one load of scales covers.
    constexpr int kCovered = std::is_same_v<Format, fused::Per32> ? kSpan / 2 : kSpan;
    const int col = k_tile * kBlockK + q * kSpan;
    const int first = min(col, k - kCovered);
    const int second = min(col + kSpan / 2, k - kCovered);
    const auto of_row = [&](int row) {
      return Format::fetch(source, source.block(Format::kBlocking, row, first),
                           source.block(Format::kBlocking, row, second));
    };
    return {{of_row(rows[0]), of_row(rows[1])}, k - col};
  }

  __device__ __forceinline__ Scales scales(const Fetched &fetched) const {
    Scales scales = {};
    uint32_t bytes[2] = {};
    if constexpr (Format::kScales == 4) trade(fetched.raw[0].bytes, fetched.raw[1].bytes, bytes);
    if constexpr (Format::kHasTensorScale) {
#pragma unroll
      for (int i = 0; i < 4; ++i) scales.blocks[i] = {widen_e4m3_pair<T>(bytes[i / 2], i % 2)};
    } else {
      Affine values[Format::kScales][2];
      Format::with_scaling(context.p, [&](Scaling scaling) { evaluate_all(fetched, bytes, scaling, values); });
      bool in_range = true;
#pragma unroll
      for (int i = 0; i < Format::kScales; ++i) {
        scales.blocks[i] = Convert::prepare(values[i][0], values[i][1]);
        in_range &= SplitScale::is_needless(scales.blocks[i].words[0]);
      }
      scales.any_split = kMaySplit && !kAlwaysSplits && !__all_sync(kFullMask, in_range);
      if (scales.are_split()) split(values, fetched, scales);
    }
    return scales;
  }

  // The same unrounded, for scales that go on the sums.
  __device__ __forceinline__ void evaluate_exactly(const Fetched &fetched, Affine (&values)[Format::kScales][2]) const {
    Format::with_scaling(context.p, [&](Scaling scaling) {
      ScaleContext known = context;
      known.scaling = scaling;
#pragma unroll
      for (int i = 0; i < 2 * Format::kScales; ++i)
        values[i / 2][i % 2] = Affine{Format::value(fetched.raw[i % 2], i / 2, known)};
    });
  }

  // The second factor of split scales.
  static __device__ __forceinline__ uint32_t times_power(uint32_t pair, uint32_t powers, int row) {
    return bit_cast<uint32_t>(__hmul2(bit_cast<PairOf<T>>(pair), of_row<T>(powers, row)));
  }

  // What the epilogue multiplies the accumulators by is `epilogue_scale` of this, which can be loaded early.
  static __device__ __forceinline__ float tensor_scale(const Matrix &matrix) {
    return Format::kHasTensorScale ? matrix.scalar() : 1.0f;
  }

  static __device__ __forceinline__ float epilogue_scale(const WeightParams &p, float tensor_scale) {
    return Format::kHasTensorScale && p.tensor_scale_divides ? __frcp_rn(tensor_scale) : tensor_scale;
  }

 private:
  __device__ __forceinline__ void evaluate_all(const Fetched &fetched, const uint32_t (&bytes)[2], Scaling scaling,
                                               Affine (&values)[Format::kScales][2]) const {
    ScaleContext known = context;
    known.scaling = scaling;
#pragma unroll
    for (int i = 0; i < Format::kScales; ++i) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        Affine &value = values[i][row];
        if constexpr (Format::kScales == 4) {
          if (scaling == Scaling::Plain) {
            value = i % 2 ? values[i - 1][row] : of_span(fetched, row, q % 2 + i);
          } else {
            value = Format::value(fetched.raw[row], bytes[i / 2] >> (i % 2 * 16 + row * 8));
          }
        } else {
          value = Affine{Format::value(fetched.raw[row], i, known)};
        }
        if (scaling != Scaling::Plain && scaling != Scaling::Super) value = centered(value, Format::kBits);
        if (Convert::kInF32) silence_past_k(value, fetched, i);
      }
    }
  }

  // Where a decoder with four scales has just one for each span.
  __device__ __forceinline__ Affine of_span(const Fetched &fetched, int row, int span) const {
    Affine own = Format::of_group(fetched.raw[row], context);
    if (kMaySplit && fetched.values_left <= 0) own = {0.0f};
    return {__shfl_sync(kFullMask, own.scale, span, 4), __shfl_sync(kFullMask, own.zero, span, 4)};
  }

  // Lanes q and q ^ 2 trade, so that lane q has half q / 2 of each chunk of the two spans that are as odd as q. Each
  // pair of `bytes` then has a block's scale for the two rows.
  __device__ __forceinline__ void trade(uint32_t first_row, uint32_t second_row, uint32_t (&bytes)[2]) const {
    const uint32_t kept = __byte_perm(first_row, second_row, q < 2 ? 0x6240 : 0x7351);
    const uint32_t got = __shfl_xor_sync(kFullMask, __byte_perm(first_row, second_row, q < 2 ? 0x7351 : 0x6240), 2);
    bytes[0] = q < 2 ? kept : got;
    bytes[1] = q < 2 ? got : kept;
  }

  // The codes past k are zeros, which need not mean zero. Under a large scale they would be infinite in f16.
  static __device__ __forceinline__ void silence_past_k(Affine &value, const Fetched &fetched, int i) {
    constexpr bool kMayOverflow = std::is_same_v<T, f16> && Format::kCodes != fused::Codes::E4M3 && Format::kScales < 4;
    if (kMayOverflow && fetched.values_left <= i * kValuesPerScale) value = {0.0f};
  }

  static __device__ __forceinline__ void split(Affine (&values)[Format::kScales][2], const Fetched &fetched,
                                               Scales &scales) {
#pragma unroll
    for (int i = 0; i < Format::kScales; ++i) {
      for (Affine &value : values[i]) silence_past_k(value, fetched, i);
      const SplitScale first(values[i][0]);
      const SplitScale second(values[i][1]);
      scales.blocks[i] = Convert::prepare(first.rest, second.rest);
      scales.powers[i] = pack<T>(first.power, second.power);
    }
  }
};

}  // namespace mxp
