// The state of sm90_split.cu, which its warpgroups take turns at. A thread only meets those in the same place of the
// other warpgroups.
#pragma once

#include "causal/sm90_split.cuh"

namespace mxp {

// Adds to a sum as in Kahan's summation. The state's errors average out over its rows, but those of the sums do not.
__device__ __forceinline__ void add_compensated(float &sum, float &lost, float term) {
  const float added = term + lost, total = sum + added;
  lost = isfinite(total) ? added - (total - sum) : 0;
  sum = total;
}

template <class Block>
struct SharedState {
  static constexpr int kPanels = Block::kPanels, kGroups = Block::kGroups;
  const Block &block;

  // Calls visit(the thread's part of a tile, at) for the warpgroup's share of the tiles. at(i) is a row and a column.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
#pragma unroll
    for (int first = 0; first < 8 * kPanels; first += kGroups) {
      const int tile = first + block.group;
      if (first + kGroups > 8 * kPanels && tile >= 8 * kPanels) break;
      visit(block.shared.state[tile / 8].tiles[tile % 8][block.thread], [&](int i) {
        return int2{column_at(tile / 8 * 64 + block.row(i / 2)),
                    column_at(64 * block.work.strip + tile % 8 * 8 + block.lane % 4 * 2 + i % 2)};
      });
    }
  }

  // The sums are the state's extra column, or its extra row. That goes with the last panel.
  __device__ __forceinline__ float *stored_sum(const StateView<float> &view, int panel, int half) const {
    const int index = column_at(block.row(half));
    if (block.recipe().has_ones()) return view.sum_at(64 * panel + index);
    return block.recipe().has_extra_row() && panel == kPanels - 1 ? view.sum_at(64 * block.work.strip + index)
                                                                  : nullptr;
  }

  // A block-wide barrier must follow.
  __device__ __forceinline__ void load() const {
    const StateView<float> from = block.work.state_in;
    if (from.matrix) {
      for_each_tile([&](float4 &tile, auto at) {
        const auto read = [&](int i) { return from.read(at(i).x, at(i).y); };
        tile = {read(0), read(1), read(2), read(3)};
      });
    } else {
      for_each_tile([](float4 &tile, auto) { tile = {}; });
    }
    if (const int panel = block.group; panel < kPanels) {
      const auto read = [&](int half) { return read_or_zero(stored_sum(from, panel, half)); };
      block.shared.state[panel].sums[block.thread] = {read(0), 0, read(1), 0};
    }
  }

  // After a block-wide barrier.
  __device__ __forceinline__ void store() const {
    const auto write = [](float *to, float value) {
      if (to) *to = value;
    };
    const StateView<float> to = block.work.state_out;
    if (to.matrix) {
      for_each_tile([&](float4 tile, auto at) {
        const float values[] = {tile.x, tile.y, tile.z, tile.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) write(to.at(at(i).x, at(i).y), values[i]);
      });
    }
    const int panel = block.group;
    if (panel >= kPanels || block.lane % 4 > 0 || (block.recipe().has_ones() && block.work.strip > 0)) return;
    const float4 sums = block.shared.state[panel].sums[block.thread];
    write(stored_sum(to, panel, 0), sums.x);
    write(stored_sum(to, panel, 1), sums.z);
  }

  // Adds a chunk's update to a panel and to its sums, and replaces the update by what they were. Tensor cores truncate
  // as they add, so this is done on CUDA cores.
  __device__ __forceinline__ void fetch_add(int turn, int panel, float *update, float (&sums)[2], bool has_sums) const {
    StatePanel &state = block.shared.state[panel];
    block.shared.state_turns[panel].enter(block.group, turn);
#pragma unroll
    for (int tile = 0; tile < 8; ++tile, update += 4) {
      float4 &stored = state.tiles[tile][block.thread];
      const float4 before = stored;
      stored = {before.x + update[0], before.y + update[1], before.z + update[2], before.w + update[3]};
      memcpy(update, &before, sizeof before);
    }
    if (has_sums) {
      const float4 before = state.sums[block.thread];
      float4 after = before;
      add_compensated(after.x, after.y, sums[0]);
      add_compensated(after.z, after.w, sums[1]);
      state.sums[block.thread] = after;
      sums[0] = before.x;
      sums[1] = before.z;
    }
    block.shared.state_turns[panel].leave(block.group);
  }
};

}  // namespace mxp
