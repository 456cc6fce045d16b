// Rotary embedding (RoPE), (a, b) -> (a cos - b sin, b cos + a sin), and writes to a paged KV cache, apart or fused.
//
// A token's heads are numbered on through q, k and v. A thread takes one unit, two vectors, of HEADS_PER_THREAD heads.
// Its loads start before it looks up the token's angles and its slot in the cache. A head's vectors, by unit:
//
//                        |<------ rotated width ------>|<- passed through ->|
//   half-split (NeoX)    |  0  1  2  3  |  0  1  2  3  |   4  5  |  4  5    |
//   interleaved (GPT-J)  |  0  0  1  1     2  2  3  3  |   4  5  |  4  5    |
//
// Bound by memory bandwidth.

#include "params/rotary.h"
#include "tile/dtypes.cuh"
#include "tile/rows.cuh"

namespace mxp {

enum HeadKind : int { kQ, kK, kV, kNone };

struct Slot {
  // Negative if the token has none.
  int64_t page, slot;
};

__device__ __forceinline__ Slot find_slot(const SlotMapping &p, int64_t token) {
  int64_t position = 0, sequence = token;
  if (p.slots) {
    position = p.slots[token];
  } else {
    int64_t first = token, end = token + 1;
    if (p.starts) {
      // The last sequence that starts at or before the token.
      if (p.sequences == 0 || token > INT32_MAX) return {-1};
      const int32_t *found = p.starts;
      for (uint64_t left = p.sequences; left > 1; left -= left / 2) {
        if (found[left / 2] <= static_cast<int32_t>(token)) found += left / 2;
      }
      sequence = found - p.starts;
      first = p.starts[sequence];
      end = p.starts[sequence + 1];
    }
    position = token < first || token >= end ? -1 : p.lengths ? p.lengths[sequence] - (end - token) : token - first;
  }
  if (position < 0) return {-1};
  const int64_t index = position / p.page_size;
  const int64_t page = p.slots ? index : index < p.table_pages ? row_of<int32_t>(p.block_table, sequence)[index] : -1;
  return {page < p.pages ? page : -1, position - index * p.page_size};
}

// A unit's cosines or sines.
template <class T>
__device__ __forceinline__ void load_angles(const Rotation &r, const Rows &table, int64_t row, int first,
                                            float (&to)[kVecSize<T>]) {
  constexpr int N = kVecSize<T>;
  if (!r.f32_table) {
    const Vec<T> vec = Vec<T>::load(row_of<T>(table, row) + first, r.width / 2 - first);
#pragma unroll
    for (int i = 0; i < N; ++i) to[i] = vec.real(i);
    return;
  }
#pragma unroll
  for (int at = 0; at < N; at += 4) {
    const Vec<f32> vec = Vec<f32>::load(row_of<f32>(table, row) + first + at, r.width / 2 - first - at);
#pragma unroll
    for (int i = 0; i < 4; ++i) to[at + i] = vec[i];
  }
}

template <class T, bool kInterleaved, bool kHighPrecision>
__device__ __forceinline__ void rotate(Vec<T> (&vecs)[2], const float *cos, const float *sin) {
  constexpr int N = kVecSize<T>;
  const auto index_of = [](int pair, int second) { return kInterleaved ? 2 * pair + second : pair + N * second; };
  [[maybe_unused]] const auto rounded = [](float x, float y) {
    if constexpr (sizeof(T) == 2)
      return unpack<T>(pack<T>(x, y));
    else
      return float2{x, y};
  };
  float out[2 * N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float a = vecs[index_of(i, 0) / N].real(index_of(i, 0) % N);
    const float b = vecs[index_of(i, 1) / N].real(index_of(i, 1) % N);
    if constexpr (kHighPrecision) {
      out[index_of(i, 0)] = fmaf(a, cos[i], -__fmul_rn(b, sin[i]));
      out[index_of(i, 1)] = fmaf(b, cos[i], __fmul_rn(a, sin[i]));
    } else {
      const float2 by_cos = rounded(__fmul_rn(a, cos[i]), __fmul_rn(b, cos[i]));
      const float2 by_sin = rounded(__fmul_rn(a, sin[i]), __fmul_rn(b, sin[i]));
      out[index_of(i, 0)] = __fsub_rn(by_cos.x, by_sin.y);
      out[index_of(i, 1)] = __fadd_rn(by_cos.y, by_sin.x);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) vecs[half] = Vec<T>::generate([&](int i) { return out[N * half + i]; });
}

// Half-split pairs in low precision, by the 16-bit type's own unfused arithmetic, which gives the same bits.
template <class T>
__device__ __forceinline__ void rotate_narrow(Vec<T> (&vecs)[2], const Vec<T> &cos, const Vec<T> &sin) {
  if constexpr (sizeof(T) == 2) {
    struct Pairs {
      std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162> at[4];
    };
    const auto pair = [](const Vec<T> &vec, int i) { return bit_cast<Pairs>(vec.bits).at[i]; };
    Pairs a, b;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a.at[i] = __hsub2_rn(__hmul2_rn(pair(vecs[0], i), pair(cos, i)), __hmul2_rn(pair(vecs[1], i), pair(sin, i)));
      b.at[i] = __hadd2_rn(__hmul2_rn(pair(vecs[1], i), pair(cos, i)), __hmul2_rn(pair(vecs[0], i), pair(sin, i)));
    }
    vecs[0].bits = bit_cast<uint4>(a);
    vecs[1].bits = bit_cast<uint4>(b);
  }
}

// Stores a head's values from `first` on. They may lie in two of its chunks.
template <class Stored, int N>
__device__ __forceinline__ void store_in_page(const Pages &pages, int64_t offset, int first, int count,
                                              const Vec<Stored, N> &vec) {
  constexpr int kChunk = kVecSize<Stored>;
  const auto at = [&](int i) {
    return reinterpret_cast<Stored *>(pages.base) + offset + i / kChunk * pages.strides[3] + i % kChunk;
  };
  if (first % N == 0) return vec.store(at(first), count);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) *at(first + i) = vec[i];
  }
}

template <class T, bool kRotates, bool kCaches>
__device__ __forceinline__ void rope(const RotaryParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  const Rotation &r = p.rotation;
  const int64_t thread = tile.x * ROTARY_THREADS + threadIdx.x;
  const int64_t token = thread / p.threads;
  const uint32_t within = thread - token * p.threads;
  const uint32_t unit = within % p.units;
  const uint32_t groups = static_cast<uint32_t>(p.threads) / p.units;
  const int width = kRotates ? r.width : 0;
  const int rotated_units = kRotates ? p.rotated_units : 0;
  const bool rotated = static_cast<int>(unit) < rotated_units;
  const bool half_split = rotated && !r.interleaved;
  // Where the unit's two vectors start, and how many values follow each.
  const int start = half_split ? N * unit : rotated ? 2 * N * unit : width + N * (unit - rotated_units);
  const int firsts[] = {start, start + (half_split ? width / 2 : rotated ? N : N * (p.units - rotated_units))};
  const int first_end = half_split ? width / 2 : rotated ? width : p.head_dim;
  const int counts[] = {first_end - start, (rotated ? width : p.head_dim) - firsts[1]};
  ptx::griddepcontrol_wait();
  if (token >= p.tokens) return;

  // Load.
  int kinds[HEADS_PER_THREAD], heads[HEADS_PER_THREAD];
  T *sources[HEADS_PER_THREAD];
  Vec<T> vecs[HEADS_PER_THREAD][2];
#pragma unroll
  for (int h = 0; h < HEADS_PER_THREAD; ++h) {
    const int number = within / p.units + h * groups;
    const int first_k = kRotates ? p.q.count : 0;
    const int first_v = first_k + p.k.count;
    const int kind = number < first_k               ? (rotated ? kQ : kNone)
                     : number < first_v             ? kK
                     : number < first_v + p.v.count ? kV
                                                    : kNone;
    const Heads &from = kind == kQ ? p.q : kind == kK ? p.k : p.v;
    kinds[h] = kind;
    heads[h] = number - (kind == kQ ? 0 : kind == kK ? first_k : first_v);
    sources[h] = reinterpret_cast<T *>(from.base) + token * from.token_stride + heads[h] * from.head_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      vecs[h][half] = Vec<T>::load(sources[h] + firsts[half], kind < kNone ? counts[half] : 0);
  }

  // Rotate q and k.
  if constexpr (kRotates) {
    const int64_t row = r.positions ? r.positions[token] : token;
    if (row < 0 || row >= r.table_rows) return;
    if (sizeof(T) == 2 && half_split && !r.high_precision && !r.f32_table) {
      const Vec<T> cos = Vec<T>::load(row_of<T>(r.cos, row) + start, counts[0]);
      const Vec<T> sin = Vec<T>::load(row_of<T>(r.sin, row) + start, counts[0]);
#pragma unroll
      for (int h = 0; h < HEADS_PER_THREAD; ++h) {
        if (kinds[h] < kV) rotate_narrow(vecs[h], cos, sin);
      }
    } else if (rotated) {
      float cos[N], sin[N];
      load_angles<T>(r, r.cos, row, N * unit, cos);
      load_angles<T>(r, r.sin, row, N * unit, sin);
      const auto rotate_heads = [&](auto interleaved, auto high_precision) {
#pragma unroll
        for (int h = 0; h < HEADS_PER_THREAD; ++h) {
          if (kinds[h] < kV)
            rotate<T, decltype(interleaved)::value, decltype(high_precision)::value>(vecs[h], cos, sin);
        }
      };
      const auto by_precision = [&](auto interleaved) {
        if (r.high_precision) {
          rotate_heads(interleaved, std::true_type{});
        } else {
          rotate_heads(interleaved, std::false_type{});
        }
      };
      if (r.interleaved) {
        by_precision(std::true_type{});
      } else {
        by_precision(std::false_type{});
      }
    }
  }

  // Store, in place or to the cache.
  const Slot slot = kCaches ? find_slot(p.slot_mapping, token) : Slot{-1};
  const auto factor_of = [](const Pages &pages) { return kCaches && pages.scale ? 1 / *pages.scale : 1.0f; };
  const float factors[] = {factor_of(p.cache[0]), factor_of(p.cache[1])};
#pragma unroll
  for (int h = 0; h < HEADS_PER_THREAD; ++h) {
    if (kinds[h] <= (kCaches ? kQ : kK)) {
#pragma unroll
      for (int half = 0; half < (kRotates ? 2 : 0); ++half)
        vecs[h][half].store(sources[h] + firsts[half], counts[half]);
    } else if (kinds[h] < kNone && slot.page >= 0) {
      const Pages &pages = p.cache[kinds[h] - kK];
      const int64_t offset = slot.page * pages.strides[0] + heads[h] * pages.strides[1] + slot.slot * pages.strides[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (p.cache_dtype != DType::E4M3 && p.cache_dtype != DType::E5M2) {
          store_in_page(pages, offset, firsts[half], counts[half], vecs[h][half]);
          continue;
        }
        const float factor = kinds[h] == kK ? factors[0] : factors[1];
        store_in_page(pages, offset, firsts[half], counts[half],
                      encode_fp8<N>(p.cache_dtype, [&](int i) { return vecs[h][half].real(i) * factor; }));
      }
    }
  }
}

#define MXP_DEFINE(T, name, rotates, caches)                                            \
  MXP_KERNEL(name##_##T, RotaryParams, ROTARY_THREADS, !rotates ? 7 : caches ? 4 : 6) { \
    rope<T, rotates, caches>(p, this_tile(first));                                      \
  }
MXP_FOR_FLOATS(MXP_DEFINE, rotate, true, false)
MXP_FOR_FLOATS(MXP_DEFINE, copy, false, true)
MXP_FOR_FLOATS(MXP_DEFINE, both, true, true)

}  // namespace mxp
