// A warpgroup's chunks in sm90_split.cu. A thread loads a quarter of two tokens, and keeps their queries as A
// fragments.
#pragma once

#include "causal/sm90_split_output.cuh"
#include "causal/sm90_split_state.cuh"
#include "ptx/cluster.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

template <class Block>
struct Mainloop {
  static constexpr int kPanels = Block::kPanels, kStride = Block::kGroups * WGMMA_TOKENS;
  using Accumulators = typename Block::Accumulators;
  using Queries = Fragment[Block::kMost.query][4 * kPanels];

  // A thread's part of a chunk, as it is loaded.
  struct Tokens {
    StoredToken<2> values[2];
    StoredToken<2 * kPanels> keys[2], queries[2];
    float2 statistics[2];
  };

  const Block block;
  const Work &work = block.work;
  const int warp = block.warp, lane = block.lane;

  // The piece of a value that has this thread's number within its quad.
  __device__ __forceinline__ bf16 own_piece(float value) const {
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) value -= piece < lane % 4 ? widen(narrow<bf16>(value)) : 0;
    return narrow<bf16>(value);
  }

  // In a row that has a value for each of a product's rows, the one for the thread's.
  __device__ __forceinline__ bf16 &in_row(uint8_t *panel, int row, int half) const {
    return reinterpret_cast<bf16 *>(panel + swizzle_128b(row, 2 * warp + half))[lane / 4];
  }

  __device__ __forceinline__ uint8_t *operands() const { return block.shared.groups[block.group].operands; }

  // Makes the warpgroup's writes to shared memory visible to its MMAs.
  __device__ __forceinline__ void publish() const {
    ptx::fence_proxy_async();
    block.sync_group();
  }

  // Brings a chunk into L2.
  __device__ __forceinline__ void prefetch(int first) const {
    const Recipe recipe = block.recipe();
    const int position = first + block.thread / 2;
    StoredToken<2>::prefetch(work.values, recipe.values, position);
    StoredToken<2 * kPanels>::prefetch(work.keys, recipe.keys, position);
    StoredToken<2 * kPanels>::prefetch(work.queries, recipe.queries, position);
    if (recipe.has_extra_row()) StoredToken<2>::prefetch(work.aux, recipe.aux, position);
    if (recipe.reads_statistics() && block.thread % 8 == 0 && work.statistics.has(position))
      ptx::prefetch_l2(work.statistics.at(position));
  }

  template <int kRuns>
  __device__ __forceinline__ void load(StoredToken<kRuns> (&to)[2], const Columns from, Treatment treatment,
                                       int first) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) to[half].load(from, treatment, first + block.row(half));
  }

  __device__ __forceinline__ void load_keys_and_values(int first, Tokens &tokens) const {
    const Recipe recipe = block.recipe();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = first + block.row(half);
      const bool has = recipe.reads_statistics() && work.statistics.has(position);
      tokens.statistics[half] = has ? *reinterpret_cast<const float2 *>(work.statistics.at(position)) : float2{};
    }
    load(tokens.values, work.values, recipe.values, first);
    load(tokens.keys, work.keys, recipe.keys, first);
  }

  // Puts the pieces of a chunk's values and keys in shared memory, and of what follows each key.
  __device__ __forceinline__ void stage_keys_and_values(const Tokens &tokens) const {
    const Recipe recipe = block.recipe();
    // The output's gradient is exact as it is, so its division goes to the features that it is multiplied by.
    const auto factor = [&](int half) { return recipe.reads_statistics() ? tokens.statistics[half].x : 1; };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t to = block.operands + swizzle_128b(lane, 2 * warp + half);
      const auto keep = [&](int piece, int run, const Fragment &words) {
        ptx::stmatrix_trans(to + piece * Block::kTransposedBytes + 32 * run * kSwizzleBytes, words);
      };
      tokens.values[half].split_up(recipe.values, recipe.pieces.value, factor(half), keep);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t to = block.operands + Block::kKeysOffset + swizzle_128b(16 * warp + 8 * half + lane % 8, lane / 8);
      const auto keep = [&](int piece, int run, const Fragment &words) {
        ptx::stmatrix((to ^ run % 2 * 64) + run / 2 * Block::kKeyPanelBytes + piece * kPanelBytes, words);
      };
      tokens.keys[half].split_up(recipe.keys, recipe.pieces.key, factor(half), keep);
      if (recipe.has_extra_row()) {
        const float weight = recipe.reads_statistics() ? -tokens.statistics[half].y : 1;
        in_row(block.notes.weight_pieces, lane % 4, half) = own_piece(weight);
        if (recipe.reads_statistics() && lane % 4 == 0) block.notes.weights[block.row(half)] = weight;
      }
    }
    publish();
  }

  __device__ __forceinline__ void split_queries(const Tokens &tokens, Queries &fragments) const {
    const Recipe recipe = block.recipe();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto keep = [&](int piece, int run, const Fragment &words) {
#pragma unroll
        for (int i = 0; i < 4; ++i) fragments[piece][2 * run + i / 2][i % 2 * 2 + half] = ptx::opaque(words[i]);
      };
      tokens.queries[half].split_up(recipe.queries, recipe.pieces.query, 1, keep);
    }
  }

  // A recipe that is only known at run time branches too much for ptxas to keep MMAs in flight.
  template <class... Arrays>
  static __device__ __forceinline__ void wait_unless_fixed(Arrays &...acc) {
    if (!Block::kIsFixed) wait_for<0>(acc...);
  }

  // What a chunk adds to a panel of the state, and then what that panel was before it.
  struct Panel {
    const int index;
    Accumulators values = {};
    float extra_row[4] = {}, sums[2] = {};
  };

  __device__ __forceinline__ bool has_extra_row(const Panel &panel) const {
    return panel.index == kPanels - 1 && block.uniform(block.recipe().has_extra_row());
  }

  // Issues K^T * V, and for the extra row V^T times what follows each key.
  __device__ __forceinline__ void issue_update(Panel &panel) const {
    const auto keys = block.keys();
    const auto values = block.values();
    ptx::wgmma_fence_operand(panel.values);
    if (panel.index == kPanels - 1 && (!Block::kIsFixed || has_extra_row(panel))) {
      const Operand<0> weights{ptx::smem_address(block.notes.weight_pieces), 1};
      ptx::wgmma_fence_operand(panel.extra_row);
      issue<4>(values.pieces, 1, [&](int a, int, int step, bool adds) {
        ptx::wgmma<bf16>(panel.extra_row, values.k_major(a, step), weights.k_major(0, step), adds);
      });
    }
    issue<4>(keys.pieces, values.pieces, [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16, true, false>(panel.values, keys.mn_major(a, step, panel.index), values.k_major(b, step), adds);
    });
    wait_unless_fixed(panel.values, panel.extra_row);
  }

  // Waits for the first of those products.
  __device__ __forceinline__ void finish_extra_row(Panel &panel) const {
    if (!has_extra_row(panel)) return;
    wait_for<1>(panel.extra_row);
    const float (&pieces)[4] = panel.extra_row;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      panel.sums[half] = quad_sum(lane % 4 < 2 ? pieces[2 * half] + pieces[2 * half + 1] : 0);
  }

  // Waits for the other, and adds both to the state.
  template <int kPending>
  __device__ __forceinline__ void finish_update(Panel &panel, int turn) const {
    wait_for<kPending>(panel.values);
    if constexpr (Block::kCols > 64) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        panel.sums[half] = has_extra_row(panel) ? panel.sums[half] : panel.values[32 + 2 * half];
    }
    const bool has_sums = has_extra_row(panel) || block.recipe().has_ones();
    SharedState<Block>{block}.fetch_add(turn, panel.index, panel.values, panel.sums, has_sums);
  }

  // Puts a panel's pieces in shared memory, with its sums. `publish` must follow.
  __device__ __forceinline__ void stage_state(const Panel &panel) const {
    const Recipe recipe = block.recipe();
    // The other warps may still be reading what they replace.
    block.sync_group();
    const uint32_t to =
        block.operands + Block::kStateOffset + swizzle_128b(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
    split<4>(panel.values, recipe.pieces.state, [&](int piece, int step, const Fragment &words) {
      ptx::stmatrix_trans(to + piece * Block::kTransposedBytes + 16 * step * kSwizzleBytes, words);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (recipe.has_ones() && lane % 4 < recipe.pieces.state)
        in_row(operands() + Block::kStateOffset + lane % 4 * Block::kTransposedBytes, 64, half) =
            own_piece(panel.sums[half]);
      if (has_extra_row(panel) && lane % 4 == 0) block.notes.sums[block.row(half)] = panel.sums[half];
    }
  }

  __device__ __forceinline__ int query_pieces() const { return block.uniform(block.recipe().pieces.query); }

  // Issues S = Q * K^T.
  __device__ __forceinline__ void issue_scores(const Queries &queries, float (&scores)[32]) const {
    const auto keys = block.keys();
    ptx::wgmma_fence_operand(scores);
    issue<4 * kPanels>(query_pieces(), keys.pieces, [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16>(scores, queries[a][step], keys.k_major(b, step), adds);
    });
    wait_unless_fixed(scores);
  }

  // Issues out = mask(S) * V.
  __device__ __forceinline__ void issue_from_scores(float (&scores)[32], Accumulators &out) const {
    if (block.recipe().epilogue == PassEpilogue::TimesSlope) {
#pragma unroll
      for (int i = 0; i < 32; ++i) scores[i] += block.by_column(block.notes.weights, i);
    }
    causal_mask(scores, warp);
    const RegisterOperand masked(scores, block.uniform(block.recipe().pieces.scores));
    const auto values = block.values();
    // Where the statistics are still unknown, the scores have not cancelled yet.
    const bool in_full = block.uniform(block.recipe().epilogue == PassEpilogue::StatisticsAndSlope);
    ptx::wgmma_fence_operand(out);
    const auto mma = [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16>(out, masked.fragments[a][step], values.k_major(b, step), adds);
    };
    issue<4>(masked.pieces, values.pieces, mma, in_full);
    wait_unless_fixed(out);
  }

  // Issues out += Q * state, for the panel that is in shared memory.
  __device__ __forceinline__ void issue_from_state(int panel, const Queries &queries, Accumulators &out) const {
    const auto state = block.state();
    const auto issue_into = [&](Accumulators &acc, bool keeps) {
      issue<4>(query_pieces(), state.pieces, [&](int a, int b, int step, bool adds) {
        ptx::wgmma<bf16>(acc, queries[a][4 * panel + step], state.k_major(b, step), keeps || adds);
      });
    };
    // Tensor cores truncate as they add. That would show in f32, and in f16 once a first panel has made `out` large.
    constexpr Pieces kMost = Block::kMost;
    if (kMost.state < 3 || kMost.query == 1 || (kMost.query == 2 && panel == kPanels - 1)) return issue_into(out, true);
    Accumulators product = {};
    ptx::wgmma_fence_operand(product);
    issue_into(product, false);
    wait_for<0>(product);
#pragma unroll
    for (int i = 0; i < Block::kCols / 2; ++i) out[i] += product[i];
    ptx::wgmma_fence_operand(out);
  }

  __device__ __forceinline__ void output_and_update(int first, int turn, Tokens &tokens) const {
    // Split Q while the last panel's update runs. With many pieces that is too long to keep the next warpgroup waiting.
    Panel last{kPanels - 1};
    issue_update(last);
    finish_extra_row(last);
    Queries queries = {};
    if (!Block::kIsFixed) block.shared.input_turns.leave(block.group);
    split_queries(tokens, queries);
    if (Block::kIsFixed) block.shared.input_turns.leave(block.group);

    // Add the update to the state while the scores are found, if there are registers for that.
    constexpr bool kOverlaps = Block::kMost.state < 3;
    if (!kOverlaps) finish_update<0>(last, turn);
    float scores[32] = {};
    issue_scores(queries, scores);
    prefetch(first + kStride);
    if (kOverlaps) finish_update<1>(last, turn);
    wait_for<0>(scores);
    stage_state(last);

    // Issue the output's products. The other panel's update takes the scores' registers.
    Accumulators out = {};
    issue_from_scores(scores, out);
    publish();
    issue_from_state(last.index, queries, out);
    if constexpr (kPanels == 2) {
      ptx::wgmma_wait_group<1>();
      Panel other{0};
      issue_update(other);
      finish_update<0>(other, turn);
      stage_state(other);
      publish();
      issue_from_state(other.index, queries, out);
    }

    // Start the next loads, as far as there are registers. A proxy fence would have waited for them.
    ChunkOutput<Block> output(block, first, out);
    const bool loads_early = Block::kIsFixed && block.recipe().epilogue != PassEpilogue::StatisticsAndSlope;
    if (loads_early) load_keys_and_values(first + kStride, tokens);
    output.finish(turn);
    if (!loads_early) load_keys_and_values(first + kStride, tokens);
  }

  __device__ __forceinline__ void update_only(int first, int turn, Tokens &tokens) const {
    block.shared.input_turns.leave(block.group);
    prefetch(first + kStride);
#pragma unroll
    for (int index = kPanels - 1; index >= 0; --index) {
      Panel panel{index};
      issue_update(panel);
      finish_extra_row(panel);
      finish_update<0>(panel, turn);
    }
    load_keys_and_values(first + kStride, tokens);
  }

  __device__ __forceinline__ int first_of(int turn) const { return turn * kStride + block.group * WGMMA_TOKENS; }

  // Waits for the previous chunk's inputs to be split, unless there is no such turn. Left alone, the warpgroups would
  // stay in step, and all want the same units at once.
  __device__ __forceinline__ bool start_turn(int turn) const {
    if (first_of(turn) >= static_cast<int>(ptx::warp_uniform(work.count))) return false;
    block.shared.input_turns.enter(block.group, turn);
    return true;
  }

  // Takes the loaded chunk, and starts loading the warpgroup's next one.
  __device__ __forceinline__ void take_chunk(int turn, Tokens &tokens) const {
    const int first = first_of(turn);
    stage_keys_and_values(tokens);
    ptx::warp_uniform(work.has_output) ? output_and_update(first, turn, tokens) : update_only(first, turn, tokens);
    load(tokens.queries, work.queries, block.recipe().queries, first + kStride);
    // The other warps may still be reading this chunk's operands.
    block.sync_group();
  }

  // The rows after V^T's 64: ones in its first piece, and zeros in the others.
  __device__ __forceinline__ void append_ones() const {
#pragma unroll
    for (int piece = 0; piece < Block::kMost.value; ++piece) {
      const float pair = __uint_as_float(pack<bf16>(piece == 0, piece == 0));
      ptx::st_shared_v2(block.operands + piece * Block::kTransposedBytes + kPanelBytes + 8 * block.thread, pair, pair);
    }
  }

  __device__ __forceinline__ void fill_triangle() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < kPanelBytes / 16; i += Block::kGroups * kGroupThreads) {
      const int row = i / 8, chunk = i % 8;
      const auto ones = Vec<bf16>::generate([&](int col) { return 8 * chunk + col <= row; });
      ptx::st_shared_v4(ptx::smem_address(block.shared.triangle) + swizzle_128b(row, chunk), ones.bits);
    }
    ptx::fence_proxy_async();
  }

  __device__ __forceinline__ void run() const {
    SharedState<Block>{block}.load();
    if (Block::kCols > 64) append_ones();
    const bool finds_statistics = block.recipe().epilogue == PassEpilogue::StatisticsAndSlope && work.has_output;
    if (finds_statistics) fill_triangle();
    if (finds_statistics && work.strips > 1) ptx::cluster_sync_relaxed();
    Tokens tokens;
    load_keys_and_values(first_of(0), tokens);
    load(tokens.queries, work.queries, block.recipe().queries, first_of(0));
    __syncthreads();

#pragma unroll 1
    for (int turn = 0; start_turn(turn); ++turn) Mainloop{block.anew()}.take_chunk(turn, tokens);
    __syncthreads();
    SharedState<Block>{block.anew()}.store();
  }
};

}  // namespace mxp
