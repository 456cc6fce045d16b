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

#include "attention/sequence.cuh"

namespace mxp {

// Which of the compiled head sizes 64, 128 and 256 this is.
template <int kHeadDim>
constexpr int kSizeClass = kHeadDim / 128;

struct WorkTile {
  int64_t sequence;
  Span queries, keys;
  int first_head, kv_head, pack, split;
  // There is no work unless `rows` is above 0.
  int first_row, rows;
  // This split's n-blocks.
  int first_key, n_blocks;
  // The keys that some row sees, and those that all do.
  int visible_begin, visible_end, unmasked_begin, unmasked_end;
  float score_scale, value_scale, scale_o;
  // Not negative: `value_scale` has its sign. Dropout's gain is part of it.
  float scale_s;
  // Whether the block table names a missing page among those keys, if that was looked for.
  bool has_missing_pages;

  // Fills in this work tile, which is in shared memory. A whole warp calls this. N-blocks start at multiples of
  // kBlockN.
  template <int kBlockN, bool kChecksPages>
  __device__ __forceinline__ void find(const AttentionParams &p, int64_t head_group, int64_t tile, int own_split) {
    const Attention &a = p.attention;
    const TileCoord coord = TileCoord::of(p.tiling, a.queries, a.sequences, head_group, tile);
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      const Span own_queries = span_of(a.queries, coord.sequence);
      const Span own_keys = span_of(a.keys, coord.sequence);
      sequence = coord.sequence;
      queries = own_queries;
      keys = own_keys;
      first_head = coord.first_head;
      kv_head = first_head / a.group;
      pack = p.tiling.pack;
      split = own_split;
      const int all_rows = queries.length * pack;
      first_row = min(coord.first_row, int64_t{all_rows});
      rows = min(all_rows - first_row, p.tiling.rows);

      // The keys that it sees, and this split's n-blocks of them.
      const int first = position(query(0)), last = position(query(rows - 1));
      visible_begin = max(first - a.window_left, 0);
      visible_end = min(last + a.window_right + 1, keys.length);
      unmasked_begin = last - a.window_left;
      unmasked_end = min(first + a.window_right + 1, keys.length);
      const int begin = visible_begin / kBlockN;
      const int count = visible_end > visible_begin ? (visible_end - 1) / kBlockN + 1 - begin : 0;
      const int per_split = count / p.partials.splits;
      const int extra = count - per_split * p.partials.splits;
      first_key = (begin + split * per_split + min(split, extra)) * kBlockN;
      n_blocks = per_split + (split < extra);

      // The scales.
      const auto factor = [](const float *at) { return at ? *at : 1.0f; };
      const auto product = [&](const float *const(&at)[3]) { return factor(at[0]) * factor(at[1]) * factor(at[2]); };
      const float4 scales = {product(a.score_scales), product(a.value_scales), factor(a.scale_s), factor(a.scale_o)};
      score_scale = a.scale * scales.x;
      value_scale = scales.y * copysignf(1.0f, scales.z);
      scale_s = fabsf(scales.z) * a.dropout.gain;
      scale_o = scales.w;
      has_missing_pages = false;
    }
    __syncwarp();
    if (kChecksPages && a.paging.table && rows > 0 && n_blocks > 0)
      check_pages(a.paging, first_key + n_blocks * kBlockN);
  }

  __device__ __forceinline__ void check_pages(const Paging &paging, int end) {
    const int *row = paging.table + sequence * paging.stride;
    const int last = (min(end, visible_end) - 1) / paging.page_size;
    bool missing = false;
#pragma unroll 4
    for (int i = max(first_key, visible_begin) / paging.page_size + threadIdx.x % 32; i <= last; i += 32)
      missing |= !is_page(paging, row[i]);
    if (__any_sync(kFullMask, missing) && threadIdx.x % 32 == 0) has_missing_pages = true;
    __syncwarp();
  }

  // For non-persistent kernels, with a block for each tile and split. The whole block calls this. The last tiles see
  // the most keys, so they go first.
  template <int kBlockN, bool kChecksPages = false>
  static __device__ __forceinline__ const WorkTile &for_block(void *shared, const AttentionParams &p, int64_t block) {
    WorkTile &work = *static_cast<WorkTile *>(shared);
    if (threadIdx.x < 32) {
      int64_t tile = divmod(block, p.partials.splits);
      const int64_t head_group = divmod(tile, p.tiling.tiles);
      work.find<kBlockN, kChecksPages>(p, head_group, p.tiling.tiles - 1 - tile, block);
    }
    __syncthreads();
    return work;
  }

  __device__ __forceinline__ Query query(int row) const {
    const int index = first_row + min(row, rows - 1);
    const int token = pack == 1 ? index : index / pack;
    return {token, first_head + index - token * pack};
  }

  // The key that a query is aligned with: causal masks are aligned to the bottom right.
  __device__ __forceinline__ int position(Query query) const { return query.token + keys.length - queries.length; }
  __device__ __forceinline__ bool is_visible(int key) const { return key >= visible_begin && key < visible_end; }

  __device__ __forceinline__ uint8_t *row_in(const Tensor &tensor, Query query) const {
    return address_of(tensor, sequence, query.head, queries.start + query.token);
  }

  // A query's place among the statistics, and the splits' results.
  __device__ __forceinline__ int64_t index_of(const Attention &a, Query query) const {
    return ((a.queries.starts ? 0 : sequence * a.heads) + query.head) * a.queries.total + queries.start + query.token;
  }
};

// Where a key lies: in a sequence at a token, or in a page at a slot. `of` issues the block table's load, which does
// not stall until the slot is used.
struct KvSlot {
  int64_t sequence;
  int page, inner;

  static __device__ __forceinline__ KvSlot of(const Paging &paging, int64_t sequence, int start, int key, bool wanted) {
    if (!paging.table) return {sequence, wanted ? 0 : -1, start + key};
    const uint32_t entry = static_cast<uint32_t>(key) / paging.page_size;
    return {0, wanted ? paging.table[sequence * paging.stride + entry] : -1,
            static_cast<int>(key - entry * paging.page_size)};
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
