// The tree mask of speculative decoding: which of its sequence's new keys a query sees.
#pragma once

#include "attention/sequence.cuh"

namespace mxp {

// One query's row. Bit j is for the key of the sequence's query j.
struct TreeRow {
  const uint32_t *const words;
  const int bits;

  __device__ __forceinline__ TreeRow(const Attention &a, int64_t sequence, Span queries, int token)
      : words(a.tree.bits +
              ((a.queries.starts ? 0 : sequence * a.queries.total) + queries.start + token) * a.tree.words),
        bits(queries.length) {}

  // The keys before the tree count as set, and those after it as clear.
  __device__ __forceinline__ uint32_t word(int i) const {
    const int left = bits - 32 * i;
    return i < 0 ? kFullMask : left <= 0 ? 0 : words[i] & kFullMask >> max(32 - left, 0);
  }

  __device__ __forceinline__ uint32_t bits_from(int first) const {
    return __funnelshift_r(word(first >> 5), word((first >> 5) + 1), first);
  }

  // The number of its ancestors.
  __device__ __forceinline__ int depth() const {
    int seen = 0;
#pragma unroll 1
    for (int i = 0; 32 * i < bits; ++i) seen += __popc(word(i));
    return max(seen, 1) - 1;
  }
};

}  // namespace mxp
