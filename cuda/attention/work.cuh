// Which queries and keys a block takes, and where they lie.
#pragma once

#include "params/attention.h"
#include "tile/kernel.cuh"

namespace mxp {

constexpr float kInfinity = __builtin_huge_valf();

__device__ __forceinline__ int clamp(int value, int low, int high) { return max(low, min(value, high)); }

// Which of the compiled head sizes 64, 128 and 256 this is.
template <int kDim>
constexpr int kSizeClass = kDim / 128;

struct Span {
  int start, length;
};

__device__ __forceinline__ Span span_of(const Lengths &axis, int64_t sequence) {
  Span span = {0, axis.longest};
  const int given = axis.lengths ? axis.lengths[sequence] : axis.longest;
  if (axis.starts) {
    span.start = clamp(axis.starts[sequence], 0, axis.total);
    span.length = min(clamp(axis.starts[sequence + 1], span.start, axis.total) - span.start, axis.longest);
  }
  span.length = clamp(given, 0, span.length);
  return span;
}

__device__ __forceinline__ uint8_t *address_of(const Tensor &tensor, int64_t outer, int head, int inner) {
  return tensor.base + outer * tensor.pitches[0] + head * tensor.pitches[1] + inner * tensor.pitches[2];
}

__device__ __forceinline__ bool is_page(const Paging &paging, int page) {
  return page >= 0 && page <= paging.last_page;
}

// The quotient of two counts. `value` becomes the remainder. The compiler's own long division takes many registers.
__device__ __forceinline__ int64_t take_multiples(int64_t &value, int64_t of) {
  if ((value | of) >> 32 == 0) {
    const uint32_t quotient = static_cast<uint32_t>(value) / static_cast<uint32_t>(of);
    value = static_cast<uint32_t>(value) - quotient * static_cast<uint32_t>(of);
    return quotient;
  }
  int64_t quotient = 0;
#pragma unroll 1
  for (int bit = 62; bit >= 0; --bit) {
    if (value >> bit >= of) value -= of << bit, quotient |= int64_t{1} << bit;
  }
  return quotient;
}

// A tile of a cut.
struct Place {
  int64_t sequence, first_row;
  int first_head;

  // Where a sequence's tiles begin among those of a searched cut.
  static __device__ __forceinline__ int64_t first_tile(const Cut &cut, const Lengths &axis, int64_t sequence) {
    int64_t rows = int64_t{clamp(axis.starts[sequence], 0, axis.total)} * cut.pack;
    return take_multiples(rows, cut.rows) + sequence;
  }

  // A whole warp calls this, and searches 32 ways at a time.
  static __device__ __forceinline__ Place of(const Cut &cut, const Lengths &axis, int64_t sequences, int64_t run,
                                             int64_t tile) {
    int64_t sequence = take_multiples(run, cut.packs);
    if (cut.searched) {
      for (int64_t count = sequences; count > 1;) {
        const int64_t step = (count + 31) / 32, offset = threadIdx.x % 32 * step;
        const bool reached = offset == 0 || (offset < count && first_tile(cut, axis, sequence + offset) <= tile);
        const int64_t passed = (31 - __clz(__ballot_sync(kFullMask, reached))) * step;
        sequence += passed, count = min(step, count - passed);
      }
      tile -= first_tile(cut, axis, sequence);
    }
    return {sequence, tile < 0 ? INT32_MAX : tile * cut.rows, static_cast<int>(run) * cut.pack};
  }
};

// A row of a tile. One past the tile's end repeats the last.
struct Query {
  int token, head;
};

struct Work {
  int64_t sequence;
  Span queries, keys;
  int first_head, kv_head, pack, split;
  // There is no work unless `rows` is above 0.
  int first_row, rows;
  // This split's tiles of keys.
  int first_key, steps;
  // The keys that some row sees, and those that all do.
  int seen_begin, seen_end, clear_begin, clear_end;
  float score_scale, value_scale, scale_o;
  // Not negative: `value_scale` has its sign. Dropout's gain is part of it.
  float scale_s;
  // Whether the block table names a missing page among those keys, if that was looked for.
  bool gaps;

  // Describes a tile, in shared memory. A whole warp calls this. Tiles of keys start at multiples of kKeys.
  template <int kKeys, bool kSeeksGaps>
  __device__ __forceinline__ void find(const AttentionParams &p, int64_t run, int64_t tile, int own_split) {
    const Attention &a = p.attention;
    const Place place = Place::of(p.cut, a.queries, a.sequences, run, tile);
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      const Span own_queries = span_of(a.queries, place.sequence), own_keys = span_of(a.keys, place.sequence);
      sequence = place.sequence, queries = own_queries, keys = own_keys;
      first_head = place.first_head, kv_head = first_head / a.group, pack = p.cut.pack, split = own_split;
      const int all_rows = queries.length * pack;
      first_row = min(place.first_row, int64_t{all_rows}), rows = min(all_rows - first_row, p.cut.rows);

      const int first = position(query(0)), last = position(query(rows - 1));
      seen_begin = max(first - a.behind, 0), seen_end = min(last + a.ahead + 1, keys.length);
      clear_begin = last - a.behind, clear_end = min(first + a.ahead + 1, keys.length);
      const int begin = seen_begin / kKeys, count = seen_end > seen_begin ? (seen_end - 1) / kKeys + 1 - begin : 0;
      const int share = count / p.partials.splits, extra = count - share * p.partials.splits;
      first_key = (begin + split * share + min(split, extra)) * kKeys, steps = share + (split < extra);

      const auto factor = [](const float *at) { return at ? *at : 1.0f; };
      const auto product = [&](const float *const(&at)[3]) { return factor(at[0]) * factor(at[1]) * factor(at[2]); };
      const float4 scales = {product(a.score_scales), product(a.value_scales), factor(a.scale_s), factor(a.scale_o)};
      score_scale = a.scale * scales.x, value_scale = scales.y * copysignf(1.0f, scales.z);
      scale_s = fabsf(scales.z) * a.dropping.gain, scale_o = scales.w, gaps = false;
    }
    __syncwarp();
    if (kSeeksGaps && a.paging.table && rows > 0 && steps > 0) seek_gaps(a.paging, first_key + steps * kKeys);
  }

  __device__ __forceinline__ void seek_gaps(const Paging &paging, int end) {
    const int *row = paging.table + sequence * paging.stride, last = (min(end, seen_end) - 1) / paging.page_size;
    bool missing = false;
#pragma unroll 4
    for (int i = max(first_key, seen_begin) / paging.page_size + threadIdx.x % 32; i <= last; i += 32)
      missing |= !is_page(paging, row[i]);
    if (__any_sync(kFullMask, missing) && threadIdx.x % 32 == 0) gaps = true;
    __syncwarp();
  }

  // For kernels with a block for each tile and split, all of which calls this. The last tiles see the most keys, and go
  // first.
  template <int kKeys, bool kSeeksGaps = false>
  static __device__ __forceinline__ const Work &share(void *shared, const AttentionParams &p, int64_t block) {
    Work &work = *static_cast<Work *>(shared);
    if (threadIdx.x < 32) {
      int64_t tile = take_multiples(block, p.partials.splits);
      const int64_t run = take_multiples(tile, p.cut.tiles);
      work.find<kKeys, kSeeksGaps>(p, run, p.cut.tiles - 1 - tile, block);
    }
    __syncthreads();
    return work;
  }

  __device__ __forceinline__ Query query(int row) const {
    const int index = first_row + min(row, rows - 1), token = pack == 1 ? index : index / pack;
    return {token, first_head + index - token * pack};
  }

  __device__ __forceinline__ int position(Query query) const { return query.token + keys.length - queries.length; }
  __device__ __forceinline__ bool is_seen(int key) const { return key >= seen_begin && key < seen_end; }

  __device__ __forceinline__ uint8_t *row_in(const Tensor &tensor, Query query) const {
    return address_of(tensor, sequence, query.head, queries.start + query.token);
  }

  // A query's place among the statistics, and the splits' results.
  __device__ __forceinline__ int64_t index_of(const Attention &a, Query query) const {
    return ((a.queries.starts ? 0 : sequence * a.heads) + query.head) * a.queries.total + queries.start + query.token;
  }
};

// Where a key lies: in a sequence or a page, and at a token or a slot. Asking starts the table's load, which need not
// be complete until the answer is used.
struct Slot {
  int64_t sequence;
  int page, inner;

  static __device__ __forceinline__ Slot of(const Paging &paging, int64_t sequence, int start, int key, bool wanted) {
    if (!paging.table) return {sequence, wanted ? 0 : -1, start + key};
    const uint32_t entry = static_cast<uint32_t>(key) / paging.page_size;
    return {0, wanted ? paging.table[sequence * paging.stride + entry] : -1,
            static_cast<int>(key - entry * paging.page_size)};
  }

  static __device__ __forceinline__ Slot of(const Attention &a, const Work &work, int key) {
    return of(a.paging, work.sequence, work.keys.start, key, work.is_seen(key));
  }

  __device__ __forceinline__ bool exists(const Paging &paging) const { return is_page(paging, page); }

  // NULL if it does not exist.
  __device__ __forceinline__ const uint8_t *in(const Attention &a, const Tensor &tensor, int head) const {
    return exists(a.paging) ? address_of(tensor, sequence + page, head, inner) : nullptr;
  }
};

}  // namespace mxp
