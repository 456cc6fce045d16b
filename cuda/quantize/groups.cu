// Quantizes to integers of 4 or 8 bits, with a scale s and perhaps a zero point z for each group of a row:
// q = round(x / s + z). docs/formats.md has the arithmetic, which the CPU repeats exactly.
//
// 1 to 32 threads take a group, and each keeps a batch of HELD_CHUNKS chunks in registers. Earlier batches of a longer
// group are read twice. A CTA takes whole stacks, which are the same group of GROUP_STACK rows, so that it owns whole
// words of packed zero points. Bound by memory bandwidth.
//
// The planner guarantees that packed codes of a group start on a word, and with `source.vectors` that groups are made
// of aligned chunks of 16 values.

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
    if (p.zeros.base && finite)
      zero = rounded(scale.divide(__uint_as_float(extremes.negative)) - middle, 0) - format::kRounder;
  }

  static __device__ __forceinline__ float pick_scale(const GroupsParams &p, format::Extremes extremes, float middle) {
    const float positive = __uint_as_float(extremes.positive);
    const float negative = __uint_as_float(extremes.negative);
    const float reach =
        p.zeros.base ? __fmul_rn(positive, 0.5f) + __fmul_rn(negative, 0.5f) : fmaxf(positive, negative);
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
    store_chunk(to, words, bytes);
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

// Packs the zero points of each stack along its rows. A group's leader gives its field, which is 0 past the last row.
// All threads call this.
__device__ __forceinline__ void store_packed_zeros(const GroupsParams &p, int64_t expert, int64_t row, int64_t group,
                                                   bool leader, uint32_t field) {
  __shared__ uint8_t fields[QUANTIZE_THREADS];
  const int slot = threadIdx.x >> p.group_shift;
  if (leader) fields[slot] = field;
  __syncthreads();
  if (!leader || row >= p.source.rows || slot * p.bits % 32 != 0) return;
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < GROUP_STACK; ++i) {
    if (i * p.bits < 32) word |= uint32_t{fields[slot + i]} << i * p.bits;
  }
  of_expert<uint32_t>(p.zeros, expert)[(row * p.bits >> 5) * p.groups + group] = word;
}

template <class T, bool kVectors>
__device__ __forceinline__ void quantize(const GroupsParams &p, Tile tile) {
  constexpr int kChunks = kVectors ? HELD_CHUNKS : 1;
  static_assert(32 * GROUP_STACK <= QUANTIZE_THREADS);
  const Source &source = p.source;
  const uint64_t slot = tile.x * (QUANTIZE_THREADS >> p.group_shift) + (threadIdx.x >> p.group_shift);
  const int64_t stack = slot / GROUP_STACK;
  const int64_t row = stack / p.groups * GROUP_STACK + slot % GROUP_STACK;
  const int64_t group = stack % p.groups;
  const int member = threadIdx.x & ((1 << p.group_shift) - 1);
  const int64_t col = group * p.blocksize + member * QUANTIZE_CHUNK;
  const int step = QUANTIZE_CHUNK << p.group_shift;
  const int batch = kChunks * step;
  // The values from this thread's first to the group's end. A thread with none only takes part in the exchanges.
  const int64_t span = row < source.rows ? min((group + 1) * p.blocksize, source.cols) - col : 0;
  const T *from =
      reinterpret_cast<const T *>(source.values) + tile.y * source.expert_stride + row * source.row_stride + col;

  // The batch that starts `at` values on, of which `count` are in the group.
  PackedChunk<T> chunks[kChunks];
  int64_t at = 0;
  int count = 0;
  const auto load_batch = [&] {
    count = min(span - at, int64_t{batch});
#pragma unroll
    for (int u = 0; u < kChunks; ++u) {
      chunks[u] = {};
      if (!kVectors) chunks[u].load_some(from + at + u * step, count - u * step);
      if (kVectors && u * step < count) chunks[u].load(from + at + u * step);
    }
  };
  grid_dependency_sync(tile.pdl);

  // The group's range.
  format::Extremes extremes = {};
#pragma unroll 1
  for (;; at += batch) {
    load_batch();
#pragma unroll
    for (const PackedChunk<T> &chunk : chunks) extremes.include(chunk.extremes());
    if (at + batch >= span) break;
  }
  uint32_t both[] = {extremes.positive, extremes.negative};
  __builtin_assume(p.group_shift <= 5);
  group_reduce_max(both, p.group_shift);
  const GroupCoder coder(p, {both[0], both[1]});

  // Its scale and zero point.
  if (member == 0 && span > 0) {
    coder.store_scale(p, tile.y, row * p.groups + group);
    if (p.zero_dtype == DType::I8)
      of_expert<int8_t>(p.zeros, tile.y)[row * p.groups + group] = static_cast<int>(coder.zero);
  }
  if (p.zero_dtype == DType::I32)
    store_packed_zeros(p, tile.y, row, group, member == 0, span > 0 ? static_cast<int>(coder.zero + coder.middle) : 0);

  // Its codes, from the last batch back.
  uint8_t *row_codes = of_expert<uint8_t>(p.data, tile.y) + row * p.row_bytes;
#pragma unroll 1
  for (;;) {
#pragma unroll
    for (int u = 0; u < kChunks; ++u) {
      if (u * step >= count) break;
      const int64_t first = col + at + u * step;
      const int values = kVectors ? QUANTIZE_CHUNK : count - u * step;
      if (p.bits == 4) {
        coder.encode<4>(p, chunks[u], row_codes + (first >> 1), values);
      } else {
        coder.encode<8>(p, chunks[u], row_codes + first, values);
      }
    }
    if (at == 0) break;
    at -= batch;
    load_batch();
  }
}

#define MXP_DEFINE(T, name)                                                        \
  MXP_KERNEL(name##_##T, GroupsParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 3 : 2) { \
    if (p.source.vectors) return quantize<T, true>(p, this_tile(first));           \
    quantize<T, false>(p, this_tile(first));                                       \
  }
MXP_FOR_FLOATS(MXP_DEFINE, quantize_groups)

}  // namespace mxp
