// QK-norm, rotary embedding (RoPE) and writes to a paged KV cache, apart or fused.
//
// A thread takes one unit (unit.cuh) of kHeads heads of a token. With a norm, the planner gives each head a power of
// two of threads, all in one block. With several heads to a thread, it guarantees that values are as long as keys.
//
// Many tokens are bound by memory bandwidth, and a few by latency. So every load is issued as soon as its address is
// known, which leaves two round trips: the heads, the weights, the position and the length, and then the angles and the
// page.

#include "rotary/cache.cuh"
#include "rotary/unit.cuh"

namespace mxp {

// kRotates and kCaches say what the kernel can do, and only one that can do both normalizes.
template <class T, int kHeads, bool kAligned, bool kRotates, bool kCaches>
__device__ __forceinline__ void rope(const RotaryParams &p, Tile tile) {
  const Rotation &r = p.rotation;
  const bool rotates = kRotates && p.rotates;
  const bool caches = kCaches && p.caches;
  const bool normalizes = kRotates && kCaches && p.norm.width > 0;
  const int64_t thread = tile.x * blockDim.x + threadIdx.x;
  const int64_t token = thread / p.threads;
  const bool has_token = token < p.tokens;
  const uint32_t within = thread - token * p.threads;
  const uint32_t groups = static_cast<uint32_t>(p.threads) / p.units;
  const int number = within % p.units;

  Head<T> heads[kHeads];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) heads[h] = Head<T>(p, token, within / p.units + h * groups);
  const bool is_value = kHeads == 1 && heads[0].kind == kV;
  const bool has_rotated_part = kRotates && !is_value;
  const Unit<T> unit(number, has_rotated_part ? r.offset : 0, has_rotated_part ? r.width : 0, r.interleaved,
                     is_value ? p.value_dim : p.head_dim);
  const auto weight_of = [&](const Head<T> &head) {
    return !normalizes || head.kind > kK ? nullptr : head.kind == kQ ? p.norm.weights[0] : p.norm.weights[1];
  };
  const auto is_cached = [&](const Head<T> &head) { return caches && (head.kind == kK || head.kind == kV); };
#pragma unroll
  for (Head<T> &head : heads) {
    if (!has_token || !(unit.is_rotated || weight_of(head) || is_cached(head))) head.kind = kNone;
  }
  // Each layer has weights of its own, which nothing has brought to L2.
  if (const uint8_t *weight = weight_of(heads[0]); kHeads == 1 && weight) {
#pragma unroll
    for (int first : unit.firsts) {
      if (first < p.norm.width) ptx::prefetch_l2(weight + first * (p.norm.f32_weights ? 4 : sizeof(T)));
    }
  }
  // This kernel is too short to hide the prologue of attention, which comes next, so that may start already.
  if (tile.pdl) ptx::griddepcontrol_launch_dependents();
  grid_dependency_sync(false);

  // Load.
  const int32_t position = rotates && has_token && r.positions ? r.positions[token] : 0;
  Vec<T> vecs[kHeads][2];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      vecs[h][half] =
          load_vec<kAligned>(heads[h].data + unit.firsts[half], heads[h].kind < kNone ? unit.counts[half] : 0);
  }
  NormWeights<T, kAligned> weights;
  if (normalizes) weights.load(p.norm, weight_of(heads[0]), unit);
  const auto scale_of = [&](const Pages &pages) { return caches && pages.scale ? *pages.scale : 1.0f; };
  const float scales[] = {scale_of(p.cache[0]), scale_of(p.cache[1])};
  const bool needs_slot = kHeads == 1 ? is_cached(heads[0]) : caches && has_token;
  const Slot slot = needs_slot ? find_slot(p.slot_mapping, token) : Slot{-1};
  const int64_t row = r.positions ? position : token;
  const bool is_valid = has_token && (!rotates || (row >= 0 && row < r.table_rows));
  Angles<T> angles;
  if (is_valid && unit.is_rotated) angles.template load<kAligned>(r, row, number);

  // Normalize and rotate q and k.
  if (normalizes) {
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      if (h > 0) weights.load(p.norm, weight_of(heads[h]), unit);
      weights.template apply<kHeads == 1>(p.norm, p.units, vecs[h]);
    }
  }
  if (!is_valid) return;
  if (kRotates && unit.is_rotated) {
    angles.apply(r, [&](auto turn) {
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
        if (heads[h].kind < kV) turn(vecs[h]);
      }
    });
  }

  // Store, in place or to the cache.
  float factors[] = {1, 1};
  if (caches && (p.cache[0].scale || p.cache[1].scale)) {
    factors[0] = 1 / scales[0];
    factors[1] = 1 / scales[1];
  }
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
    const Head<T> &head = heads[h];
    if (!is_cached(head)) {
#pragma unroll
      for (int half = 0; half < (kRotates ? 2 : 0); ++half)
        store_vec<kAligned>(head.data + unit.firsts[half], head.kind < kNone ? unit.counts[half] : 0, vecs[h][half]);
    } else if (slot.exists(p.slot_mapping)) {
      const Pages &pages = p.cache[head.kind - kK];
      const int64_t offset = slot.offset_in(pages, head.index);
      const float factor = head.kind == kK ? factors[0] : factors[1];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        store_as<kAligned>(p.cache_dtype, pages, offset, unit.firsts[half], unit.counts[half], vecs[h][half], factor);
    }
  }
}

#define MXP_DEFINE(T, name, threads, blocks, ...) \
  MXP_KERNEL(name##_##T, RotaryParams, threads, blocks) { rope<T, __VA_ARGS__>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, general, GENERAL_THREADS, 2, 1, false, true, true)
MXP_FOR_FLOATS(MXP_DEFINE, few, ROTARY_THREADS, 6, 1, true, true, true)
MXP_FOR_FLOATS(MXP_DEFINE, both, ROTARY_THREADS, 4, HEADS_PER_THREAD, true, true, true)
MXP_FOR_FLOATS(MXP_DEFINE, rotate, ROTARY_THREADS, 5, HEADS_PER_THREAD, true, true, false)
MXP_FOR_FLOATS(MXP_DEFINE, copy, ROTARY_THREADS, 7, HEADS_PER_THREAD, true, false, true)

}  // namespace mxp
