// Where a sequence lies: its tokens, its chunks, and its slots in the pool of states. All of this reads global memory.
#pragma once

#include "params/delta.h"
#include "ptx/global.cuh"
#include "tile/kernel.cuh"

namespace mxp {

// A position counts from a sequence's first token. The planner guarantees that sequences, heads and tokens can each be
// counted in 31 bits, which shortens the arithmetic on addresses.
struct Sequence {
  uint32_t index;
  // Within the batch's row.
  int start, length;

  static __device__ __forceinline__ Sequence of(const Batch &batch, uint32_t index) {
    const int tokens = batch.tokens;
    if (!batch.starts) return {index, 0, tokens};
    const int start = max(min(batch.starts[index], tokens), 0);
    const int end = max(min(batch.starts[index + 1], tokens), start);
    return {index, start, min(end - start, static_cast<int>(batch.longest))};
  }

  __device__ __forceinline__ int64_t first_chunk(const Batch &batch) const {
    return batch.chunks_each ? index * batch.chunks_each : start / CHUNK + index;
  }

  __device__ __forceinline__ int64_t offset(const Strided &tensor, uint32_t head, int position) const {
    const uint32_t token = start + position;
    return index * tensor.sequence_stride + head * tensor.head_stride + token * tensor.token_stride;
  }

  template <class T>
  __device__ __forceinline__ T *at(const Strided &tensor, uint32_t head, int position) const {
    return reinterpret_cast<T *>(tensor.base) + offset(tensor, head, position);
  }
};

struct Chunk {
  Sequence sequence;
  // Its first position, and its tokens. A number that no sequence uses has none.
  int first, count;

  static __device__ __forceinline__ Chunk of(const Batch &batch, int64_t number) {
    uint32_t index = 0;
    if (batch.chunks_each) {
      index = number / batch.chunks_each;
    } else {
      // The last sequence that starts by this chunk.
      for (uint32_t end = batch.sequences; end - index > 1;) {
        const uint32_t middle = (index + end) / 2;
        const bool started = Sequence::of(batch, middle).first_chunk(batch) <= number;
        index = started ? middle : index;
        end = started ? end : middle;
      }
    }
    const Sequence sequence = Sequence::of(batch, index);
    const int64_t first = (number - sequence.first_chunk(batch)) * CHUNK;
    if (first < 0 || first >= sequence.length) return {sequence, 0, 0};
    return {sequence, static_cast<int>(first), min(sequence.length - static_cast<int>(first), CHUNK)};
  }
};

__device__ __forceinline__ uint32_t key_head_of(const RuleParams &p, uint32_t head) {
  return head / (static_cast<uint32_t>(p.value_heads) / static_cast<uint32_t>(p.key_heads));
}

// NULL unless the pool has that slot.
template <class T>
__device__ __forceinline__ T *slot_at(const Pool &pool, int slot) {
  return slot >= 0 && slot < pool.slots ? reinterpret_cast<T *>(pool.states) + slot * pool.slot_stride : nullptr;
}

// A sequence's own slot.
template <class T>
struct Slot {
  T *state;
  bool is_padding, has_state;

  static __device__ __forceinline__ Slot of(const Pool &pool, int sequence) {
    const int slot = pool.indices ? pool.indices[sequence] : sequence;
    const bool is_filled = !pool.has_state || pool.has_state[sequence];
    const bool exists = slot >= 0 && slot < pool.slots;
    return {slot_at<T>(pool, slot), pool.given && !exists, exists && is_filled};
  }
};

// Brings a range of a sequence's state into L2, before `grid_dependency_sync`. Earlier kernels may still be changing
// the pool's arrays, so it may pick the wrong slot. It reads them past L1, which would keep the stale values.
template <class T>
__device__ __forceinline__ void prefetch_state(const Pool &pool, int sequence, int64_t begin, int64_t end) {
  const T *state = slot_at<T>(pool, pool.indices ? __ldcg(pool.indices + sequence) : sequence);
  const bool is_filled = !pool.has_state || __ldcg(pool.has_state + sequence);
  if (state && is_filled) ptx::prefetch_l2_range(state + begin, state + end);
}

// Where the state after a token goes, in a pool with `token_indices`. It may be NULL.
template <class T>
__device__ __forceinline__ T *token_slot(const Pool &pool, const Batch &batch, const Sequence &sequence, int position) {
  const int64_t first = batch.starts ? sequence.start : sequence.index * batch.tokens;
  return slot_at<T>(pool, pool.token_indices[first + position]);
}

}  // namespace mxp
