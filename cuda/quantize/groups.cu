// Quantizes to integers of 4 or 8 bits, with a scale s and perhaps a zero point z for each group of a row:
// q = round(x / s + z). docs/formats.md has the arithmetic, which the CPU repeats exactly.
//
// 1 to 256 threads take a group in each of GROUP_STACK rows, one row after another, so that they own whole words of
// packed zero points. A thread loads the next row's chunk while it encodes this one's. In a group of more than 4096
// values it has further chunks, which it reads twice. Bound by memory bandwidth.
//
// The planner guarantees that a group's codes start on a word, and with `source.vectors` that groups are made of
// aligned chunks of 16 values.

#include "format/common/divisor.cuh"
#include "quantize/source.cuh"

namespace mxp {

// compressed-tensors' floor on a scale.
constexpr float kSmallestScale = 0x1p-23f;
constexpr float kF16Max = 65504.0f;

// One group's scale and zero point. Codes and zero points run from -middle to middle - 1.
struct GroupCoder {
  bool finite;
  float middle;
  format::Divisor scale;
  float zero;

  __device__ __forceinline__ GroupCoder(const GroupsParams &p, format::Extremes extremes)
      : finite(extremes.largest() < kInfinityBits),
        middle(p.bits == 4 ? 8.0f : 128.0f),
        scale(finite ? pick_scale(p, extremes, middle) : __uint_as_float(kNanBits)),
        zero(0) {
    if (p.zeros.base && finite) zero = rounded(scale.divide(__uint_as_float(extremes.negative)) - middle, 0) - format::kRounder;
  }

  static __device__ __forceinline__ float pick_scale(const GroupsParams &p, format::Extremes extremes, float middle) {
    const float positive = __uint_as_float(extremes.positive);
    const float negative = __uint_as_float(extremes.negative);
    const float reach = p.zeros.base ? __fmul_rn(positive, 0.5f) + __fmul_rn(negative, 0.5f) : fmaxf(positive, negative);
    const float exact = fmaxf(reach / (middle - 0.5f), kSmallestScale);
    if (p.scale_dtype == DType::F16) return widen(narrow<f16>(fminf(exact, kF16Max)));
    return p.scale_dtype == DType::BF16 ? widen(narrow<bf16>(exact)) : exact;
  }

  // Clamps and rounds, and adds kRounder and an even offset.
  __device__ __forceinline__ float rounded(float value, float offset) const {
    return fminf(fmaxf(value, -middle), middle - 1) + (format::kRounder + offset);
  }

  // Stores the codes of `count` values, and zeros up to the end of their last word if the codes are in words.
  template <int kBits, class T>
  __device__ __forceinline__ void encode(const GroupsParams &p, const PackedChunk<T> &chunk, uint8_t *to,
                                         int count) const {
    constexpr int kPerWord = 32 / kBits;
    constexpr uint32_t kMiddles = kBits == 4 ? 0x88888888 : 0x80808080;
    float values[QUANTIZE_CHUNK];
    chunk.widen_into(values);
    uint32_t words[QUANTIZE_CHUNK / kPerWord] = {};
#pragma unroll
    for (int i = 0; i < QUANTIZE_CHUNK; ++i) {
      const float code = rounded(scale.divide(values[i]) + zero, 1 << (kBits - 1));
      words[i / kPerWord] += format::integer_in(code) << kBits * (i % kPerWord);
    }
#pragma unroll
    for (uint32_t &word : words) word = (finite ? word : kMiddles) ^ (p.signed_bytes ? kMiddles : 0);
    int bytes = QUANTIZE_CHUNK * kBits / 8;
    if (count < QUANTIZE_CHUNK) {
#pragma unroll
      for (int w = 0; w < QUANTIZE_CHUNK / kPerWord; ++w)
        words[w] &= __funnelshift_lc(~0u, 0, max(count * kBits - 32 * w, 0));
      bytes = p.signed_bytes ? count : (count + kPerWord - 1) / kPerWord * 4;
    }
    Vec<uint8_t, sizeof words> codes;
    memcpy(&codes.bits, words, sizeof words);
    codes.store(to, bytes);
  }

  __device__ __forceinline__ void store_scale(const GroupsParams &p, int64_t expert, int64_t index) const {
    if (p.scale_dtype == DType::F32) {
      of_expert<f32>(p.scales, expert)[index] = scale.divisor;
    } else if (p.scale_dtype == DType::F16) {
      of_expert<f16>(p.scales, expert)[index] = narrow<f16>(scale.divisor);
    } else {
      of_expert<uint16_t>(p.scales, expert)[index] = __float_as_uint(scale.divisor) >> 16;
    }
  }
};

template <class T>
__device__ __forceinline__ void quantize(const GroupsParams &p, Tile tile) {
  const Source &source = p.source;
  const int64_t stack = tile.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
  const int64_t top = stack / p.groups * GROUP_STACK;
  const int64_t group = stack % p.groups;
  const int member = threadIdx.x & ((1 << p.group_shift) - 1);
  const int step = QUANTIZE_CHUNK << p.group_shift;
  const int64_t col = group * p.blocksize + member * QUANTIZE_CHUNK;
  // The values from this thread's first to the group's end.
  const int64_t span = min((group + 1) * p.blocksize, source.cols) - col;
  // A stack past the last has no rows, and its threads only take part in the reductions.
  const int rows = max(min(source.rows - top, int64_t{GROUP_STACK}), int64_t{0});
  const int own_rows = span > 0 ? rows : 0;
  const T *from = reinterpret_cast<const T *>(source.values) + tile.y * source.expert_stride + top * source.row_stride + col;
  uint8_t *to = of_expert<uint8_t>(p.data, tile.y) + top * p.row_bytes + col * p.bits / 8;
  const auto count_at = [&](int64_t at) -> int { return min(span - at, int64_t{QUANTIZE_CHUNK}); };
  const auto load = [&](PackedChunk<T> &chunk, const T *row, int64_t at) {
    source.vectors ? chunk.load(row + at) : chunk.load_some(row + at, count_at(at));
  };
  grid_dependency_sync(tile.pdl);

  PackedChunk<T> next = {};
  if (own_rows > 0) load(next, from, 0);
  uint32_t zero_word = 0;
#pragma unroll 1
  for (int row = 0; row < GROUP_STACK; ++row) {
    PackedChunk<T> chunk = next;
    if (row + 1 < own_rows) load(next, from + source.row_stride, 0);

    // The group's range.
    format::Extremes extremes = chunk.extremes();
#pragma unroll 1
    for (int64_t at = step; at < span && row < rows; at += step) {
      PackedChunk<T> further;
      load(further, from, at);
      extremes.include(further.extremes());
    }
    uint32_t both[] = {extremes.positive, extremes.negative};
    group_reduce_max(both, p.group_shift);
    release_reduction(p.group_shift);
    if (row >= own_rows) continue;
    const GroupCoder coder(p, {both[0], both[1]});

    // Its scale and zero point.
    if (member == 0) {
      const int64_t index = (top + row) * p.groups + group;
      coder.store_scale(p, tile.y, index);
      if (p.zero_dtype == DType::I8) of_expert<int8_t>(p.zeros, tile.y)[index] = static_cast<int>(coder.zero);
      if (p.zero_dtype == DType::I32) {
        const int shift = row * p.bits % 32;
        zero_word = (shift == 0 ? 0 : zero_word) | static_cast<uint32_t>(coder.zero + coder.middle) << shift;
        if (shift + p.bits == 32 || row + 1 == rows)
          of_expert<uint32_t>(p.zeros, tile.y)[((top + row) * p.bits >> 5) * p.groups + group] = zero_word;
      }
    }

    // Its codes.
#pragma unroll 1
    for (int64_t at = 0;;) {
      if (p.bits == 4) {
        coder.encode<4>(p, chunk, to + (at >> 1), count_at(at));
      } else {
        coder.encode<8>(p, chunk, to + at, count_at(at));
      }
      at += step;
      if (at >= span) break;
      load(chunk, from, at);
    }
    from += source.row_stride;
    to += p.row_bytes;
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GroupsParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 4 : 2) { quantize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, quantize_groups)

}  // namespace mxp
