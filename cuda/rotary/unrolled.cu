// Rotary embedding (RoPE) and writes to a paged KV cache, apart or fused, for many tokens.
//
// A thread takes one unit (unit.cuh) of HEADS_PER_THREAD heads. Its loads start before it looks up the token's angles
// and its slot in the cache. The planner guarantees that there is no norm, that values are as long as keys, and that
// the cache is of their type or FP8.
//
// Bound by memory bandwidth.

#include "rotary/cache.cuh"
#include "rotary/unit.cuh"

namespace mxp {

template <class T, bool kRotates, bool kCaches>
__device__ __forceinline__ void rope(const RotaryParams &p, Tile tile) {
  const Rotation &r = p.rotation;
  const int64_t thread = tile.x * ROTARY_THREADS + threadIdx.x;
  const int64_t token = thread / p.threads;
  const uint32_t within = thread - token * p.threads;
  const uint32_t groups = static_cast<uint32_t>(p.threads) / p.units;
  const int number = within % p.units;
  const Unit<T> unit(number, kRotates ? r.offset : 0, kRotates ? r.width : 0, r.interleaved, p.head_dim);
  grid_dependency_sync(tile.pdl);
  if (token >= p.tokens) return;

  // Load.
  Head<T> heads[HEADS_PER_THREAD];
  Vec<T> vecs[HEADS_PER_THREAD][2];
#pragma unroll
  for (int h = 0; h < HEADS_PER_THREAD; ++h) {
    heads[h] = Head<T>(p, token, within / p.units + h * groups);
    if (heads[h].kind == kQ && !unit.is_rotated) heads[h].kind = kNone;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      vecs[h][half] = Vec<T>::load(heads[h].data + unit.firsts[half], heads[h].kind < kNone ? unit.counts[half] : 0);
  }

  // Rotate q and k.
  if constexpr (kRotates) {
    const int64_t row = r.positions ? r.positions[token] : token;
    if (row < 0 || row >= r.table_rows) return;
    if (unit.is_rotated) {
      Angles<T> angles;
      angles.load(r, row, number);
      angles.apply(r, [&](auto turn) {
#pragma unroll
        for (int h = 0; h < HEADS_PER_THREAD; ++h) {
          if (heads[h].kind < kV) turn(vecs[h]);
        }
      });
    }
  }

  // Store, in place or to the cache.
  const Slot slot = kCaches ? find_slot(p.slot_mapping, token) : Slot{-1};
  const auto factor_of = [](const Pages &pages) { return kCaches && pages.scale ? 1 / *pages.scale : 1.0f; };
  const float factors[] = {factor_of(p.cache[0]), factor_of(p.cache[1])};
#pragma unroll
  for (int h = 0; h < HEADS_PER_THREAD; ++h) {
    const Head<T> &head = heads[h];
    if (head.kind <= (kCaches ? kQ : kK)) {
#pragma unroll
      for (int half = 0; half < (kRotates ? 2 : 0); ++half)
        vecs[h][half].store(head.data + unit.firsts[half], unit.counts[half]);
    } else if (head.kind < kNone && slot.exists(p.slot_mapping)) {
      const Pages &pages = p.cache[head.kind - kK];
      const int64_t offset = slot.offset_in(pages, head.index);
      const float factor = head.kind == kK ? factors[0] : factors[1];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        store_or_quantize(p.cache_dtype, pages, offset, unit.firsts[half], unit.counts[half], vecs[h][half], factor);
    }
  }
}

#define MXP_DEFINE(T, name, rotates, caches, blocks) \
  MXP_KERNEL(name##_##T, RotaryParams, ROTARY_THREADS, blocks) { rope<T, rotates, caches>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, rotate, true, false, 5)
MXP_FOR_FLOATS(MXP_DEFINE, copy, false, true, 7)
MXP_FOR_FLOATS(MXP_DEFINE, both, true, true, 4)

}  // namespace mxp
