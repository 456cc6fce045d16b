// Work tiles: which queries and keys a block takes, and where they lie.
//
// As in FlashAttention, M runs over queries and N over keys, and an n-block is kBlockN keys. With GQA packing, a tile's
// rows are `pack` query heads of one token, then of the next. Under a causal mask and a sliding window, a tile sees:
//
//   keys ->     visible_begin   unmasked_begin   unmasked_end   visible_end
//   first row   |###############|################|              |
//               |       ########|################|#######       |
//   last row    |               |################|##############|
#pragma once

#include "attention/options.cuh"
#include "attention/tree.cuh"

namespace mxp {

// Which of the compiled head sizes 64, 128, 192 and 256 this is, and the size of its values.
template <int kHeadDim>
constexpr int kSizeClass = kHeadDim / 64 - 1;
template <int kHeadDim>
constexpr int kValueDimOf = kHeadDim == MLA_KEY_DIM    ? MLA_VALUE_DIM
                            : kHeadDim == WIDE_KEY_DIM ? WIDE_VALUE_DIM
                                                       : kHeadDim;

// The positions from `begin` up to `end`.
struct Window {
  int begin, end;
};

// What a scheduler hands out: one split of one tile. A tile that starts past its sequence's rows is empty.
struct WorkItem {
  int64_t sequence, first_slot;
  Span queries, keys;
  int first_head, first_row, split, splits;
};

struct WorkTile : WorkItem {
  // See `BiasRow::vectors_of`.
  const uint8_t *bias_vectors;
  // There is no work unless `rows` is above 0.
  int kv_head, rows;
  // For `query`: the first row's token and its place among the packed heads, and 2^31 / pack, rounded up.
  int pack, first_token, first_in_pack;
  uint32_t pack_inverse;
  // This split's n-blocks.
  int first_key, n_blocks;
  // The keys that some row sees, and those that all do.
  int visible_begin, visible_end, unmasked_begin, unmasked_end;
  // The first key under the tree mask, which then stands in for the window's right edge. INT32_MAX without one.
  int tree_begin, window_right;
  float score_scale, value_scale, scale_o;
  // Not negative: `value_scale` has its sign. Dropout's gain is part of it.
  float scale_s;
  // Whether the block table names a missing page among those keys, if that was looked for.
  bool has_missing_pages;

  // Derives all else from the work item, in shared memory. A whole warp calls this. N-blocks start at multiples of
  // kBlockN. Without kFindsScales, that is left to the caller.
  template <int kBlockN, bool kChecksPages, bool kFindsScales = true>
  __device__ __forceinline__ void complete(const AttentionParams &p) {
    const Attention &a = p.attention;
    if (threadIdx.x % 32 == 0) {
      find_rows(a, p.tiling);
      if (rows > 0) {
        if (a.bias.base) bias_vectors = BiasRow::vectors_of(a.bias, sequence);
        find_keys<kBlockN>(a);
      }
    }
    __syncwarp();
    if (kFindsScales && rows > 0) find_scales(a);
    if (kChecksPages && a.paging.table && rows > 0 && n_blocks > 0)
      check_pages(a.paging, first_key + n_blocks * kBlockN);
  }

  // A row past the tile's end repeats the last.
  __device__ __forceinline__ Query query(int row) const {
    const uint32_t index = first_in_pack + min(row, rows - 1);
    const int token = __umulhi(2 * index, pack_inverse);
    return {first_token + token, first_head + static_cast<int>(index) - token * pack};
  }

  __device__ __forceinline__ bool has_tree() const { return tree_begin != INT32_MAX; }
  __device__ __forceinline__ TreeRow tree_row(const Attention &a, int token) const {
    return {a, sequence, queries, token};
  }

  // The key that a query is aligned with: causal masks are aligned to the bottom right.
  template <bool kMayHaveTree = true>
  __device__ __forceinline__ int position(const Attention &a, int token) const {
    return keys.length - queries.length + (kMayHaveTree && has_tree() ? tree_row(a, token).depth() : token);
  }

  __device__ __forceinline__ int key_position(const Attention &a, int key) const {
    return key >= tree_begin && key < keys.length ? position(a, key - tree_begin) : key;
  }

  // What a query at this position sees under the causal mask, the sliding window and chunked attention.
  __device__ __forceinline__ Window window(const Attention &a, int position) const {
    const Window sliding = {position - a.window_left, position + window_right + 1};
    if (a.chunk == 0) return sliding;
    if (position < 0) return {0, position};
    const int chunk_begin = position - static_cast<uint32_t>(position) % a.chunk;
    return {max(sliding.begin, chunk_begin), min(sliding.end, chunk_begin + a.chunk)};
  }

  __device__ __forceinline__ bool is_visible(int key) const { return key >= visible_begin && key < visible_end; }

  __device__ __forceinline__ uint8_t *row_in(const Tensor &tensor, Query query) const {
    return address_of(tensor, sequence, query.head, queries.start + query.token);
  }

  // A query's place among the statistics.
  __device__ __forceinline__ int64_t index_of(const Attention &a, Query query) const {
    return ((a.queries.starts ? 0 : sequence * a.heads) + query.head) * a.queries.total + queries.start + query.token;
  }

  // Where this split's results for a query go.
  __device__ __forceinline__ int64_t slot_of(Query query) const {
    return first_slot + (int64_t{query.head} * queries.length + query.token) * splits + split;
  }

  // Each of the first eight lanes loads one factor. A whole warp calls this.
  __device__ __forceinline__ void find_scales(const Attention &a) {
    const int lane = threadIdx.x % 32;
    const float *at = lane == 6 ? a.scale_s : lane == 7 ? a.scale_o : nullptr;
    if (lane < 6) {
      const Scale &scale = lane < 3 ? a.score_scales[lane] : a.value_scales[lane - 3];
      if (scale.at) at = scale.at + sequence * scale.strides[0] + kv_head * scale.strides[1];
    }
    const float own = at ? __ldcg(at) : 1.0f;
    const float product = own * __shfl_down_sync(kFullMask, own, 1) * __shfl_down_sync(kFullMask, own, 2);
    const float of_probabilities = __shfl_sync(kFullMask, own, 6);
    if (lane == 0) score_scale = a.scale * product;
    if (lane == 3) value_scale = product * copysignf(1.0f, of_probabilities);
    if (lane == 6) scale_s = fabsf(own) * a.dropout.gain;
    if (lane == 7) scale_o = own;
  }

 private:
  __device__ __forceinline__ void find_rows(const Attention &a, const Tiling &tiling) {
    kv_head = static_cast<uint32_t>(first_head) / a.group;
    pack = tiling.pack;
    rows = min(queries.length * pack - first_row, tiling.rows);
    first_token = static_cast<uint32_t>(first_row) / pack;
    first_in_pack = first_row - first_token * pack;
    pack_inverse = uint32_t{INT32_MAX} / pack + 1;
  }

  template <int kBlockN>
  __device__ __forceinline__ void find_keys(const Attention &a) {
    // In a tree any row may have any of the queries' positions.
    const bool tree = queries.length <= 32 * a.tree.words;
    const int before = keys.length - queries.length;
    tree_begin = tree ? before : INT32_MAX;
    window_right = tree ? queries.length : a.window_right;
    const Window first = window(a, before + (tree ? 0 : first_token));
    const Window last = window(a, before + max(query(rows - 1).token, tree ? queries.length - 1 : 0));
    visible_begin = max(first.begin, 0);
    visible_end = tree ? keys.length : min(last.end, keys.length);
    unmasked_begin = last.begin;
    unmasked_end = min(min(first.end, keys.length), tree_begin);

    const int begin = visible_begin / kBlockN;
    const uint32_t count = visible_end > visible_begin ? (visible_end - 1) / kBlockN + 1 - begin : 0;
    const int per_split = count / splits;
    const int extra = count - per_split * splits;
    first_key = (begin + split * per_split + min(split, extra)) * kBlockN;
    n_blocks = per_split + (split < extra);
    has_missing_pages = false;
  }

  __device__ __forceinline__ void check_pages(const Paging &paging, int end) {
    const int *row = paging.table + sequence * paging.stride;
    const uint32_t page_size = paging.page_size;
    const int last = (min(end, visible_end) - 1) / page_size;
    bool missing = false;
#pragma unroll 1
    for (int first = max(first_key, visible_begin) / page_size + threadIdx.x % 32; first <= last; first += 4 * 32) {
      int pages[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pages[i] = row[min(first + 32 * i, last)];
#pragma unroll
      for (int page : pages) missing |= !is_page(paging, page);
    }
    if (__any_sync(kFullMask, missing) && threadIdx.x % 32 == 0) has_missing_pages = true;
    __syncwarp();
  }
};

// Where a key lies: in a sequence at a token, or in a page at a slot. `of` issues the block table's load, which does
// not stall until the slot is used.
struct KvSlot {
  int64_t sequence;
  int page, inner;

  template <bool kPastL1 = false>
  static __device__ __forceinline__ KvSlot of(const Paging &paging, int64_t sequence, int start, int key, bool wanted) {
    if (!paging.table) return {sequence, wanted ? 0 : -1, start + key};
    const uint32_t entry = static_cast<uint32_t>(key) / paging.page_size;
    const int *page = paging.table + sequence * paging.stride + entry;
    return {0, !wanted ? -1 : kPastL1 ? __ldcg(page) : *page, static_cast<int>(key - entry * paging.page_size)};
  }

  static __device__ __forceinline__ KvSlot of(const Attention &a, const WorkTile &work, int key) {
    return of(a.paging, work.sequence, work.keys.start, key, work.is_visible(key));
  }

  __device__ __forceinline__ bool exists(const Paging &paging) const { return is_page(paging, page); }

  // NULL if it does not exist.
  __device__ __forceinline__ const uint8_t *in(const Attention &a, const Tensor &tensor, int head) const {
    return exists(a.paging) ? address_of(tensor, sequence + page, head, inner) : nullptr;
  }
};

}  // namespace mxp
