// What happens to an n-block of S before the softmax, and to P after it: score modifiers, masks and dropout.
#pragma once

#include "attention/fragment.cuh"
#include "attention/options.cuh"
#include "attention/work_tile.cuh"
#include "ptx/global.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// Without kOptions there is no score modifier, tree or dropout. kMasksPages is for work tiles that have looked for
// missing pages.
template <int kRows, int kBlockN, bool kOptions, bool kMasksPages>
struct Mask {
  using Fragment = ScoreFragment<kRows, kBlockN>;
  using Scores = typename Fragment::Scores;
  using Group = ScoreFragment<kRows, 16>;

  const Attention &a;
  const WorkTile &work;
  const int row;
  // The n-blocks that start between these need no mask and no score modifier.
  const int first_unmasked = ptx::warp_uniform(work.unmasked_begin);
  const int last_unmasked =
      ptx::warp_uniform(prescaled() || (kMasksPages && work.has_missing_pages) ? -1 : work.unmasked_end - kBlockN);

  // Whether scores are scaled here. Otherwise the softmax does that.
  __device__ __forceinline__ bool prescaled() const {
    return (kOptions && has_score_mod(a)) || !can_defer_scale(work.score_scale);
  }
  __device__ __forceinline__ float deferred_scale() const { return prescaled() ? 1.0f : work.score_scale; }
  __device__ __forceinline__ Query query(int r) const { return work.query(row + 8 * r); }

  __device__ __forceinline__ void apply(Scores &scores, int first_key) const {
    if (__builtin_expect(first_key >= first_unmasked && first_key <= last_unmasked, true)) return;
    if (kOptions && a.softcap != 0) {
      scale_and_cap(scores);
    } else if (prescaled() && !(kOptions && a.bias.base)) {
      scale(scores);
    }
    if (kOptions && a.bias.base) add_bias(scores, first_key, a.softcap != 0 ? 1.0f : work.score_scale);
    const bool has_gaps = kMasksPages && work.has_missing_pages;
    const bool on_edge = first_key < first_unmasked || first_key + kBlockN > work.unmasked_end;
    if (!on_edge && !has_gaps && !(kOptions && a.slopes)) return;

    int positions[kRows];
    Window windows[kRows];
    Fragment::for_rows([&](int r) {
      positions[r] = work.position<kOptions>(a, query(r).token);
      windows[r] = work.window(a, positions[r]);
    });
    const int key = Fragment::own_key(first_key);
    const bool in_tree = kOptions && first_key + kBlockN > work.tree_begin;
    if (in_tree) {
      apply_tree(scores, first_key, positions, windows);
    } else if (kOptions && a.slopes) {
      Fragment::for_rows([&](int r) {
        const AlibiRow alibi(a, work.sequence, query(r));
        const float distance = key - positions[r];
        Fragment::for_each_in_row(scores, r,
                                  [&](float &score, int at, int) { score = alibi.add(score, distance + at); });
      });
    }
    if (!on_edge && !has_gaps) return;

    uint32_t present = kFullMask;
    if (has_gaps) present = keys_where<1>([&](int at) { return KvSlot::of(a, work, first_key + at).exists(a.paging); });
    Fragment::for_rows([&](int r) {
      const uint32_t seen =
          keys_before(clamp(windows[r].end, 0, work.keys.length) - key) & ~keys_before(max(windows[r].begin, 0) - key);
      keep(scores, r, in_tree ? present : present & seen);
    });
  }

  // A set of a thread's keys has a bit for each. This one is those for which holds(place in the n-block).
  template <int kUnroll, class Holds>
  static __device__ __forceinline__ uint32_t keys_where(Holds holds) {
    uint32_t keys = 0;
#pragma unroll kUnroll
    for (int i = 0; i < kBlockN / 4; ++i) keys |= uint32_t{holds(Fragment::own_key(Fragment::distance_of(i)))} << i;
    return keys;
  }

  // Masks a query's other keys. One instruction makes seven predicates of a set's bits, as FlashAttention-4 has it.
  static __device__ __forceinline__ void keep(Scores &scores, int r, uint32_t keys) {
    Fragment::for_each_in_row(scores, r,
                              [&](float &score, int, int i) { score = keys & 1u << i ? score : -kInfinity; });
  }

  __device__ __forceinline__ void apply_dropout(Scores &probs, int first_key) const {
    if (!kOptions || a.dropout.threshold == 0) return;
    Fragment::for_rows([&](int r) {
      const DropoutRow words(a, work.sequence, query(r));
      const int key = Fragment::own_key(first_key);
      uint32_t kept = 0;
#pragma unroll 1
      for (int i = 0; i < kBlockN / 8; ++i) kept |= (words.kept(key + 8 * i) >> key % 4 & 3) << 2 * i;
      Fragment::for_each_in_row(probs, r, [&](float &p, int, int i) { p = kept >> i & 1 ? p : 0.0f; });
    });
  }

 private:
  // The thread's keys at less than this distance from its first.
  static __device__ __forceinline__ uint32_t keys_before(int distance) {
    const uint32_t within = clamp(distance, 0, kBlockN);
    return __funnelshift_lc(kFullMask, 0, within / 8 * 2 + min(within % 8, 2u));
  }

  __device__ __forceinline__ void scale(Scores &scores) const {
#pragma unroll
    for (float &score : scores) score *= work.score_scale;
  }

  // Most scores are below the cap, and need nothing from the special-function unit, which the softmax keeps busy. The
  // warp's largest picks the method. The last two agree wherever both apply, so an invariant call can use them.
  __device__ __forceinline__ void scale_and_cap(Scores &scores) const {
    float chains[4] = {};
#pragma unroll
    for (int i = 0; i < Fragment::kCount; ++i) chains[i % 4] = fmaxf(chains[i % 4], fabsf(scores[i]));
    const float largest = fmaxf(fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3]));
    const float ratio = work.score_scale * ptx::rcp_approx(a.softcap);
    const SmallTanh small(ratio, work.score_scale);
    if (__all_sync(kFullMask, small.holds(largest) && !a.batch_invariant)) {
#pragma unroll
      for (float &score : scores) score = small(score);
    } else if (__all_sync(kFullMask, fabsf(largest * ratio) < kNearTanh)) {
#pragma unroll
      for (float &score : scores) score = near_tanh(score * ratio, a.softcap);
    } else {
      Fragment::for_each_16_keys(scores, [&](typename Group::Scores &group, int) {
#pragma unroll
        for (float &score : group) score = fast_tanh(score * ratio, a.softcap);
      });
    }
  }

  // In each 16 keys, a lane finds one's position.
  __device__ __forceinline__ void apply_tree(Scores &scores, int first_key, const int (&positions)[kRows],
                                             const Window (&windows)[kRows]) const {
    const int own = Fragment::own_key(0);
    Fragment::for_each_16_keys(scores, [&](typename Group::Scores &group, int first) {
      const int lanes_position = work.key_position(a, first_key + first + threadIdx.x % 16);
      Group::for_rows([&](int r) {
        const AlibiRow alibi(a, work.sequence, query(r));
        const uint32_t seen = work.tree_row(a, query(r).token).bits_from(first_key + first - work.tree_begin) >> own;
        Group::for_each_in_row(group, r, [&](float &score, int at, int) {
          const int position = __shfl_sync(kFullMask, lanes_position, own + at);
          const bool visible = (seen >> at & 1) & (position >= windows[r].begin) & (position < windows[r].end);
          score = visible ? alibi.add(score, position - positions[r]) : -kInfinity;
        });
      });
    });
  }

  // Also multiplies the scores by `scale` first. Latency-bound, so each way has many loads in flight, and the next
  // n-block's bias is prefetched into L2.
  __device__ __forceinline__ void add_bias(Scores &scores, int first_key, float scale) const {
    const int end = first_key + kBlockN;
    if constexpr (kBlockN >= 64) {
      if (work.bias_vectors && end <= work.keys.length) {
        const int shift = BiasRow::shift_of(a.bias);
        const uint8_t *const rows[] = {work.bias_vectors + BiasRow::offset_of(a.bias, query(0)),
                                       work.bias_vectors + BiasRow::offset_of(a.bias, query(kRows - 1))};
        const int next = end + (threadIdx.x % 4 * 128 >> shift);
        if (next < min(end + kBlockN, work.visible_end))
          Fragment::for_rows([&](int r) { ptx::prefetch_l2(rows[r] + (int64_t{next} << shift)); });
        return shift == 2 ? add_f32_bias(scores, rows, first_key, scale)
                          : add_narrow_bias(scores, rows, first_key, scale);
      }
    }
    const BiasRow rows[] = {{a.bias, work.sequence, query(0)}, {a.bias, work.sequence, query(kRows - 1)}};
    const int key = Fragment::own_key(first_key), last = work.keys.length - 1;
    Fragment::for_each_16_keys(scores, [&](typename Group::Scores &group, int first) {
      uint32_t bits[kRows][4];
      Group::for_rows([&](int r) {
        Group::for_each_in_row(group, r,
                               [&](float, int at, int i) { bits[r][i] = rows[r].load(min(key + first + at, last)); });
      });
      Group::for_rows([&](int r) {
        Group::for_each_in_row(group, r,
                               [&](float &score, int, int i) { score = rows[r].add(score, bits[r][i], scale); });
      });
    });
  }

  __device__ __forceinline__ void add_f32_bias(Scores &scores, const uint8_t *const (&rows)[2], int first_key,
                                               float scale) const {
    Fragment::for_rows([&](int r) {
      const uint8_t *from = rows[r] + int64_t{Fragment::own_key(first_key)} * 4;
      uint2 pairs[kBlockN / 8];
#pragma unroll
      for (int i = 0; i < kBlockN / 8; ++i) ptx::ld_global_no_allocate(pairs[i], from + 32 * i);
      Fragment::for_each_in_row(scores, r, [&](float &score, int, int i) {
        score = fmaf(score, scale, __uint_as_float(i % 2 ? pairs[i / 2].y : pairs[i / 2].x));
      });
    });
  }

  // A lane loads eight adjacent keys in each 32, a mask's widened to 16 bits, and its quad then deals them out.
  __device__ __forceinline__ void add_narrow_bias(Scores &scores, const uint8_t *const (&rows)[2], int first_key,
                                                  float scale) const {
    constexpr int kVectors = kBlockN / 32;
    const DType dtype = a.bias.dtype;
    const int64_t key = first_key + threadIdx.x % 4 * 8;
    uint4 pairs[kRows][kVectors];
    const auto for_vectors = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kRows * kVectors; ++i)
        visit(pairs[i / kVectors][i % kVectors], rows[i / kVectors], key + i % kVectors * 32);
    };
    if (dtype == DType::U8) {
      for_vectors([](uint4 &to, const uint8_t *row, int64_t at) {
        ptx::ld_global_no_allocate(reinterpret_cast<uint2 &>(to), row + at);
      });
      for_vectors([](uint4 &to, const uint8_t *, int64_t) {
        to = {__byte_perm(to.x, 0, 0x4140), __byte_perm(to.x, 0, 0x4342), __byte_perm(to.y, 0, 0x4140),
              __byte_perm(to.y, 0, 0x4342)};
      });
    } else {
      for_vectors([](uint4 &to, const uint8_t *row, int64_t at) { ptx::ld_global_no_allocate(to, row + 2 * at); });
    }
    for_vectors([](uint4 &to, const uint8_t *, int64_t) { to = transpose_in_quad({to.x, to.y, to.z, to.w}); });
    const auto add = [&](auto one) {
      Fragment::for_rows([&](int r) {
        Fragment::for_each_in_row(scores, r, [&](float &score, int, int i) {
          const uint4 vec = pairs[r][i / 8];
          const uint32_t words[] = {vec.x, vec.y, vec.z, vec.w};
          score = one(score, words[i / 2 % 4], i % 2);
        });
      });
    };
    if (dtype == DType::U8) {
      add([&](float score, uint32_t pair, int half) {
        return pair & 0xFFFFu << 16 * half ? score * scale : -kInfinity;
      });
    } else if (dtype == DType::F16) {
      add([&](float score, uint32_t pair, int half) {
        return fmaf(score, scale, half ? unpack<f16>(pair).y : unpack<f16>(pair).x);
      });
    } else {
      add([&](float score, uint32_t pair, int half) {
        return fmaf(score, scale, half ? unpack<bf16>(pair).y : unpack<bf16>(pair).x);
      });
    }
  }
};

}  // namespace mxp
