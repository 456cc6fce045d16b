// The passes of attention's backward pass, and their work tiles.
//
//   P = exp(S - LSE)     dS = P * (dP - D)     D = rowsum(dO * O)
//
// Each gradient is summed by one CTA in a fixed order, so there are no atomics, and no CTA waits for another. For that,
// dQ and dK each recompute S and dP. All passes have one shape: a CTA keeps a tile of rows, and walks blocks of
// columns.
//
//   pass   rows      columns   the scores     their gradient     sums
//   Dq     queries   keys      S   = Q K^T    dP   = dO V^T      dQ += dS K
//   Dkv    keys      queries   S^T = K Q^T    dP^T = V dO^T      dK += dS^T Q    dV += P^T dO
//
// So an operand has one of two roles. The "score" operands, Q and K, are `head_dim` wide, and the "value" operands, dO
// and V, `value_dim`. Dk and Dv are the halves of Dkv, for heads whose two accumulators would not fit in registers.
#pragma once

#include "attention/sequence.cuh"
#include "params/attention_backward.h"

namespace mxp {

template <Pass kPass>
struct PassTraits {
  static constexpr bool kRowsAreKeys = kPass != Pass::Dq;
  // Whether it sums dS times the score columns, and P times the value columns.
  static constexpr bool kSumsDs = kPass != Pass::Dv;
  static constexpr bool kSumsP = kPass == Pass::Dkv || kPass == Pass::Dv;
};

// Where a head's LSE and D begin. Packed sequences share that place.
__device__ __forceinline__ int64_t statistics_index(const Attention &a, int64_t sequence, int head) {
  return ((a.queries.starts ? 0 : sequence * a.heads) + head) * a.queries.total;
}

struct Interval {
  int begin, end;
};

// A block of columns, and the query head that its scores belong to.
struct ColumnBlock {
  int head, col;
};

// One side of a pass's products: a sequence's Q and dO, or its K and V.
struct Side {
  const Tensor &score, &value;
  Span tokens;
  int head;
};

template <Pass kPass>
struct PassTile {
  static constexpr bool kRowsAreKeys = PassTraits<kPass>::kRowsAreKeys;

  int64_t sequence;
  Span queries, keys;
  // There is no work unless `rows` is above 0.
  int first_row, rows;
  // The query heads to sum over. There are none if the rows see no column.
  Interval heads;
  int row_head;
  // The columns that some row sees, from the start of a block, and those that all do.
  Interval cols, unmasked;

  // Fills in this tile, which is in shared memory. A whole warp calls this.
  //
  // Tiles go by sections of a few heads, whose columns share the L2 cache. In a section the longest come first: under a
  // causal mask, the last queries and the first keys.
  template <int kBlockN>
  __device__ __forceinline__ void find(const PassParams &p, int64_t index) {
    const Attention &a = p.backward.attention;
    int64_t from_end = p.head_groups * p.tiling.tiles - 1 - index;
    const int64_t first_group = divmod(from_end, p.section * p.tiling.tiles) * p.section;
    const int64_t rank = divmod(from_end, min(p.section, p.head_groups - first_group));
    const TileCoord coord = TileCoord::of(p.tiling, kRowsAreKeys ? a.keys : a.queries, a.sequences,
                                          first_group + from_end, kRowsAreKeys ? p.tiling.tiles - 1 - rank : rank);
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      sequence = coord.sequence;
      queries = span_of(a.queries, coord.sequence);
      keys = span_of(a.keys, coord.sequence);
      first_row = min(coord.first_row, int64_t{row_tokens().length});
      rows = min(row_tokens().length - first_row, p.tiling.rows);
      row_head = coord.first_head;
      const Interval first = visible(a, 0), last = visible(a, rows - 1);
      cols = {first.begin / kBlockN * kBlockN, last.end};
      unmasked = {last.begin, first.end};
      const int count = kRowsAreKeys ? a.group : 1;
      heads = {row_head * count, (row_head + (last.end > first.begin)) * count};
    }
    __syncwarp();
  }

  // For kernels with a CTA for each tile. The whole CTA calls this.
  template <int kBlockN>
  __device__ __forceinline__ void find_for_block(const PassParams &p, int64_t index) {
    if (threadIdx.x < 32) find<kBlockN>(p, index);
    __syncthreads();
  }

  __device__ __forceinline__ Span row_tokens() const { return kRowsAreKeys ? keys : queries; }
  __device__ __forceinline__ Span col_tokens() const { return kRowsAreKeys ? queries : keys; }

  // A query's position among the keys, less its token.
  __device__ __forceinline__ int diagonal() const { return keys.length - queries.length; }

  // The columns that a row of the tile sees. Neither end falls from one row to the next.
  __device__ __forceinline__ Interval visible(const Attention &a, int row) const {
    const int position = first_row + row + (kRowsAreKeys ? 0 : diagonal());
    int before = kRowsAreKeys ? a.window_right : a.window_left;
    int after = kRowsAreKeys ? a.window_left : a.window_right;
    if (a.chunk != 0) {
      if (position < 0) return {0, 0};
      const int in_chunk = static_cast<uint32_t>(position) % a.chunk;
      before = min(before, in_chunk);
      after = min(after, a.chunk - 1 - in_chunk);
    }
    const int col = position - (kRowsAreKeys ? diagonal() : 0);
    return {max(col - before, 0), min(col + after + 1, col_tokens().length)};
  }

  __device__ __forceinline__ ColumnBlock first_block() const { return {heads.begin, cols.begin}; }
  __device__ __forceinline__ bool has(ColumnBlock block) const { return block.head < heads.end; }

  template <int kBlockN>
  __device__ __forceinline__ ColumnBlock after(ColumnBlock block) const {
    const bool wraps = block.col + kBlockN >= cols.end;
    return {block.head + wraps, wraps ? cols.begin : block.col + kBlockN};
  }

  // The tile's rows, and the columns from a block on.
  __device__ __forceinline__ Side row_side(const Backward &b) const {
    return side(b, kRowsAreKeys, {row_tokens().start + first_row, rows}, row_head);
  }

  __device__ __forceinline__ Side col_side(const Backward &b, ColumnBlock block) const {
    return side(b, !kRowsAreKeys, {col_tokens().start + block.col, col_tokens().length - block.col},
                kRowsAreKeys ? block.head : block.head / b.attention.group);
  }

  // A query's place among the statistics. One past the sequence's end repeats the last.
  __device__ __forceinline__ int64_t index_of(const Attention &a, Query query) const {
    return statistics_index(a, sequence, query.head) + queries.start + min(query.token, queries.length - 1);
  }

 private:
  static __device__ __forceinline__ Side side(const Backward &b, bool of_keys, Span tokens, int head) {
    return {of_keys ? b.attention.k : b.attention.q, of_keys ? b.attention.v : b.grad_out, tokens, head};
  }
};

}  // namespace mxp
