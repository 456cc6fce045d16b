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
    if (prescaled()) scale_and_cap(scores);
    if (kOptions && a.bias.base) add_bias(scores, first_key);
    if (kMasksPages && work.has_missing_pages)
      mask_keys<1>(scores, [&](int at) { return KvSlot::of(a, work, first_key + at).exists(a.paging); });
    const bool on_right_edge = first_key + kBlockN > work.unmasked_end, on_left_edge = first_key < first_unmasked;
    if (!on_right_edge && !on_left_edge && !(kOptions && a.slopes)) return;
    int positions[kRows];
    Window windows[kRows];
    Fragment::for_rows([&](int r) {
      positions[r] = work.position<kOptions>(a, query(r).token);
      windows[r] = work.window(a, positions[r]);
    });
    if (kOptions && first_key + kBlockN > work.tree_begin) return apply_tree(scores, first_key, positions, windows);

    const int key = Fragment::own_key(first_key);
    if (kOptions && a.slopes) {
      Fragment::for_rows([&](int r) {
        const AlibiRow alibi(a, work.sequence, query(r));
        const float distance = key - positions[r];
        Fragment::for_each_in_row(scores, r, [&](float &score, int at, int) { score = alibi.add(score, distance + at); });
      });
    }
    if (on_right_edge) {
      Fragment::for_rows([&](int r) {
        const int visible = clamp(windows[r].end, 0, work.keys.length) - key;
        Fragment::for_each_in_row(scores, r, [&](float &score, int at, int) { score = at < visible ? score : -kInfinity; });
      });
    }
    if (on_left_edge) {
      Fragment::for_rows([&](int r) {
        const int hidden = max(windows[r].begin, 0) - key;
        Fragment::for_each_in_row(scores, r, [&](float &score, int at, int) { score = at < hidden ? -kInfinity : score; });
      });
    }
  }

  // Masks the keys for which exists(key's place in the n-block) is false.
  template <int kUnroll, class Exists>
  __device__ __forceinline__ void mask_keys(Scores &scores, Exists exists) const {
    uint32_t present = 0;
#pragma unroll kUnroll
    for (int i = 0; i < kBlockN / 4; ++i) present |= uint32_t{exists(Fragment::own_key(Fragment::distance_of(i)))} << i;
    Fragment::for_rows([&](int r) {
      Fragment::for_each_in_row(scores, r, [&](float &score, int, int i) { score = present >> i & 1 ? score : -kInfinity; });
    });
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
  // Most scores are below the cap, where tanh needs nothing from the special-function unit, which the softmax keeps busy.
  __device__ __forceinline__ void scale_and_cap(Scores &scores) const {
    const bool capped = kOptions && a.softcap != 0;
    const float scale = work.score_scale * (capped ? ptx::rcp_approx(a.softcap) : 1.0f);
#pragma unroll
    for (float &score : scores) score *= scale;
    if (!capped) return;
    float largest[4] = {};
#pragma unroll
    for (int i = 0; i < Fragment::kCount; ++i) largest[i % 4] = fmaxf(largest[i % 4], fabsf(scores[i]));
    if (__all_sync(kFullMask, fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])) < kNearTanh)) {
#pragma unroll
      for (float &score : scores) score = near_tanh(score, a.softcap);
    } else {
#pragma unroll
      for (float &score : scores) score = fast_tanh(score, a.softcap);
    }
  }

  // In each 32 keys, a lane finds one's position.
  __device__ __forceinline__ void apply_tree(Scores &scores, int first_key, const int (&positions)[kRows],
                                             const Window (&windows)[kRows]) const {
    const int own = Fragment::own_key(0);
    Fragment::for_rows([&](int r) {
      const AlibiRow alibi(a, work.sequence, query(r));
      const TreeRow tree = work.tree_row(a, query(r).token);
      uint32_t seen;
      int lanes_position;
      Fragment::for_each_in_row(scores, r, [&](float &score, int at, int) {
        if (at % 32 == 0) {
          seen = tree.bits_from(first_key + at - work.tree_begin) >> own;
          lanes_position = work.key_position(a, first_key + at + threadIdx.x % 32);
        }
        const int position = __shfl_sync(kFullMask, lanes_position, own + at % 32);
        const bool visible = (seen >> at % 32 & 1) & (position >= windows[r].begin) & (position < windows[r].end);
        score = visible ? alibi.add(score, position - positions[r]) : -kInfinity;
      });
    });
  }

  // Latency-bound, so each way has many loads in flight, and the next n-block's bias is prefetched into L2.
  __device__ __forceinline__ void add_bias(Scores &scores, int first_key) const {
    const BiasRow rows[] = {{a.bias, work.sequence, query(0)}, {a.bias, work.sequence, query(kRows - 1)}};
    const int shift = rows[0].shift;
    const int end = first_key + kBlockN;
    if constexpr (kBlockN >= 64) {
      if (end <= work.keys.length && __all_sync(kFullMask, rows[0].is_aligned() && rows[1].is_aligned())) {
        const int next = end + (threadIdx.x % 4 * 128 >> shift);
        if (next < min(end + kBlockN, work.visible_end)) Fragment::for_rows([&](int r) { ptx::prefetch_l2(rows[r].at(next)); });
        return shift == 2 ? add_f32_bias(scores, rows, first_key) : add_narrow_bias(scores, rows, first_key);
      }
    }
    const int key = Fragment::own_key(first_key), last = work.keys.length - 1;
    uint32_t bits[4];
    Fragment::for_rows([&](int r) {
      Fragment::for_each_in_row(scores, r, [&](float &score, int at, int i) {
#pragma unroll
        for (int j = 0; j < 4 * (i % 4 == 0); ++j) bits[j] = rows[r].load(min(key + at + Fragment::distance_of(j), last));
        score = rows[r].add(score, bits[i % 4]);
      });
    });
  }

  __device__ __forceinline__ void add_f32_bias(Scores &scores, const BiasRow (&rows)[2], int first_key) const {
    Fragment::for_rows([&](int r) {
      const uint8_t *from = rows[r].base + int64_t{Fragment::own_key(first_key)} * 4;
      uint2 pairs[kBlockN / 8];
#pragma unroll
      for (int i = 0; i < kBlockN / 8; ++i) ptx::ld_global_no_allocate(pairs[i], from + 32 * i);
      Fragment::for_each_in_row(scores, r, [&](float &score, int, int i) {
        score += __uint_as_float(i % 2 ? pairs[i / 2].y : pairs[i / 2].x);
      });
    });
  }

  // A lane loads eight adjacent keys in each 32, a mask's widened to 16 bits, and its quad then deals them out.
  __device__ __forceinline__ void add_narrow_bias(Scores &scores, const BiasRow (&rows)[2], int first_key) const {
    constexpr int kVectors = kBlockN / 32;
    const DType dtype = a.bias.dtype;
    const int64_t key = first_key + threadIdx.x % 4 * 8;
    uint4 pairs[kRows][kVectors];
    const auto for_vectors = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kRows * kVectors; ++i) visit(pairs[i / kVectors][i % kVectors], rows[i / kVectors].base, key + i % kVectors * 32);
    };
    if (dtype == DType::U8) {
      for_vectors([](uint4 &to, const uint8_t *row, int64_t at) { ptx::ld_global_no_allocate(reinterpret_cast<uint2 &>(to), row + at); });
      for_vectors([](uint4 &to, const uint8_t *, int64_t) {
        to = {__byte_perm(to.x, 0, 0x4140), __byte_perm(to.x, 0, 0x4342), __byte_perm(to.y, 0, 0x4140), __byte_perm(to.y, 0, 0x4342)};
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
      add([](float score, uint32_t pair, int half) { return pair & 0xFFFFu << 16 * half ? score : -kInfinity; });
    } else if (dtype == DType::F16) {
      add([](float score, uint32_t pair, int half) { return score + (half ? unpack<f16>(pair).y : unpack<f16>(pair).x); });
    } else {
      add([](float score, uint32_t pair, int half) { return score + (half ? unpack<bf16>(pair).y : unpack<bf16>(pair).x); });
    }
  }
};

}  // namespace mxp
