// QK-norm, rotary embedding (RoPE) and writes to a paged KV cache of any type, in any combination.
//
// A thread takes one unit (unit.cuh) of one head. With a norm, the planner gives each head a power of two of threads,
// all in one block.
//
// A few tokens are bound by latency, so every load is issued as soon as its address is known. That leaves two round
// trips: the head, the weights, the position and the length, and then the angles and the page. Many tokens are bound by
// memory bandwidth.

#include "rotary/cache.cuh"
#include "rotary/unit.cuh"

namespace mxp {

// The whole block calls this. A head with no weight stays as it is.
template <class T>
__device__ __forceinline__ void normalize(const RotaryParams &p, const int (&counts)[2], const Factors<T> (&weights)[2],
                                          Vec<T> (&vecs)[2]) {
  const HeadNorm &norm = p.norm;
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 2 * kVecSize<T>; ++i) {
    const int half = i / kVecSize<T>, j = i % kVecSize<T>;
    if (j < counts[half]) squares = fmaf(vecs[half].real(j), vecs[half].real(j), squares);
  }
  const float scale = rsqrtf(row_reduce_sum<true>(__ffs(p.units) - 1, squares) / norm.width + norm.eps);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (counts[half] <= 0) continue;
    vecs[half] = Vec<T>::generate([&](int i) {
      const float x = vecs[half].real(i);
      return i < counts[half] ? x * scale * (weights[half].real(norm.f32_weights, i) + norm.weight_offset) : x;
    });
  }
}

template <class T>
__device__ __forceinline__ void store_as(DType dtype, const Pages &pages, int64_t offset, int first, int count,
                                         const Vec<T> &vec, float factor) {
  const auto converts_to = [&](auto stored, DType tag) {
    using Stored = decltype(stored);
    if (std::is_same_v<Stored, T> || dtype != tag) return false;
    convert_into_page<Stored>(pages, offset, first, count, vec);
    return true;
  };
  if (converts_to(f32{}, DType::F32) || converts_to(f16{}, DType::F16) || converts_to(bf16{}, DType::BF16)) return;
  store_or_quantize(dtype, pages, offset, first, count, vec, factor);
}

template <class T>
__device__ __forceinline__ void rope(const RotaryParams &p, Tile tile) {
  const Rotation &r = p.rotation;
  const int64_t thread = tile.x * GENERAL_THREADS + threadIdx.x;
  const int64_t token = thread / p.threads;
  const uint32_t within = thread - token * p.threads;
  const int number = within % p.units;
  const Head<T> head(p, token, within / p.units);
  const bool is_value = head.kind == kV;
  const Unit<T> unit(number, is_value ? 0 : r.offset, is_value ? 0 : r.width, r.interleaved,
                     is_value ? p.value_dim : p.head_dim);
  const uint8_t *weight = is_value ? nullptr : p.norm.weights[head.kind == kK];
  const bool is_cached = p.caches && head.kind != kQ;
  const bool is_active = token < p.tokens && (unit.is_rotated || weight || is_cached);
  const Pages &pages = p.cache[is_value];
  // The values that the norm takes. Each layer has weights of its own, which nothing has brought to L2.
  int norm_counts[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    norm_counts[half] = is_active && weight ? min(unit.counts[half], p.norm.width - unit.firsts[half]) : 0;
    if (norm_counts[half] > 0) ptx::prefetch_l2(weight + unit.firsts[half] * (p.norm.f32_weights ? 4 : sizeof(T)));
  }
  grid_dependency_sync(tile.pdl);

  // Load.
  Vec<T> vecs[2];
  Factors<T> weights[2];
  Angles<T> angles;
  Slot slot{-1};
  float scale = 1;
  bool has_row = false;
  if (is_active) {
    const int32_t position = r.positions ? r.positions[token] : 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      vecs[half] = Vec<T>::load(head.data + unit.firsts[half], unit.counts[half]);
      if (weight) weights[half].load(weight, p.norm.f32_weights, unit.firsts[half], norm_counts[half]);
    }
    if (is_cached) {
      if (pages.scale) scale = *pages.scale;
      slot = find_slot(p.slot_mapping, token);
    }
    const int64_t row = r.positions ? position : token;
    has_row = !p.rotates || (row >= 0 && row < r.table_rows);
    if (has_row && unit.is_rotated) angles.load(r, row, number);
  }

  // Normalize and rotate.
  if (p.norm.width > 0) normalize(p, norm_counts, weights, vecs);
  if (!has_row) return;
  if (unit.is_rotated) angles.apply(r, [&](auto turn) { turn(vecs); });

  // Store, in place or to the cache.
  if (!is_cached) {
#pragma unroll
    for (int half = 0; half < 2; ++half) vecs[half].store(head.data + unit.firsts[half], unit.counts[half]);
  } else if (slot.exists(p.slot_mapping)) {
    const int64_t offset = slot.offset_in(pages, head.index);
    const float factor = pages.scale ? 1 / scale : 1;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      store_as(p.cache_dtype, pages, offset, unit.firsts[half], unit.counts[half], vecs[half], factor);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, RotaryParams, GENERAL_THREADS, 3) { rope<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, general)

}  // namespace mxp
