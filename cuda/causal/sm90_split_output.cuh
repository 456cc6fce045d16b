// The warpgroup of sm90_split.cu that finds a chunk's scores, and finishes its output. A thread has two of the tokens.
//
// It also keeps the sums, which are the state's extra column or row: of the keys, or of the values times what follows
// each key. They and the denominators come from MMAs of eight columns, on the same pieces as the products that they are
// to cancel against.
#pragma once

#include "causal/sm90_split_token.cuh"
#include "ptx/wgmma_n8.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

// With what rounding has lost of it, as in Kahan's summation.
struct CompensatedSum {
  float value = 0, lost = 0;

  __device__ __forceinline__ void add(float term) {
    const float added = term + lost, total = value + added;
    lost = isfinite(total) ? added - (total - value) : 0;
    value = total;
  }
};

// What the statistics hold of a token. Its product has a part for each strip.
struct TokenStatistics {
  float reciprocal = 0, products[2] = {};
};

__device__ __forceinline__ float quad_sum(float value) {
  value += shfl_xor(value, 1);
  return value + shfl_xor(value, 2);
}

// A thread's two tokens of a chunk, ready for the epilogue.
struct PendingOutput {
  float out[32] = {}, factors[2] = {1, 1};
  StoredToken<2> aux[2] = {};
};

template <int kPanels, class Known>
struct OutputWarpgroup {
  Role<kPanels, Known> role;
  const int warp;
  const Work &work = role.work;
  const int lane = threadIdx.x % 32;
  const bool has_ones = role.uniform(role.recipe().has_ones()), extra_row = role.uniform(role.recipe().has_extra_row());
  Pipeline handover = role.header.handover();
  // An extra row has only the first panel's.
  CompensatedSum sums[kPanels][2];
  TokenStatistics statistics[2];

  // The thread's upper (0) or lower (1) row of a product.
  __device__ __forceinline__ int row(int half) const { return 16 * warp + 8 * half + lane / 4; }

  // Of accumulator i's column, from 64 floats.
  __device__ __forceinline__ float by_column(const float *values, int i) const {
    const float2 pair = reinterpret_cast<const float2 *>(values)[i / 4 * 4 + lane % 4];
    return i % 2 ? pair.y : pair.x;
  }

  // A quad stores its row's value, a piece from each thread.
  __device__ __forceinline__ void store_pieces(PieceRows &to, int half, float value) const {
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) value -= piece < lane % 4 ? widen(narrow<bf16>(value)) : 0;
    reinterpret_cast<bf16 *>(to.bytes + swizzle_128b(lane % 4, 2 * warp + half))[lane / 4] = narrow<bf16>(value);
  }

  static __device__ __forceinline__ uint64_t descriptor(const PieceRows *rows, int step) {
    return ptx::gmma_desc_k_major(ptx::smem_address(rows)) + step / 4 * (sizeof(PieceRows) / 16) +
           ptx::kGmmaStepKMajor * (step % 4);
  }

  // A row of a product with such pieces, added up.
  __device__ __forceinline__ float over_pieces(const float (&product)[4], int half) const {
    return quad_sum(lane % 4 < 2 ? product[2 * half] + product[2 * half + 1] : 0);
  }

  __device__ __forceinline__ float *stored_sum(const StateView<float> &state, int panel, int half) const {
    if (extra_row) return panel == 0 ? state.sum_at(64 * work.strip + column_at(row(half))) : nullptr;
    return has_ones ? state.sum_at(64 * panel + column_at(row(half))) : nullptr;
  }

  __device__ __forceinline__ void load_statistics(int first) {
    if (!extra_row) return;
    const TokenView<float> view = work.statistics;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has = view.has(first + row(half));
      const float *from = view.at(first + row(half));
      statistics[half] = {has ? from[0] : 0, {has ? from[1] : 0, has && work.product_parts > 1 ? from[2] : 0}};
    }
  }

  // What follows a token's values in a pass with an extra row.
  __device__ __forceinline__ float extra(const Columns &columns, int first, int half) const {
    const float (&products)[2] = statistics[half].products;
    const float following = columns.is_followed_by_one ? 1 : -(products[0] + products[1]);
    return columns.view.has(first + row(half)) ? following : 0;
  }

  __device__ __forceinline__ void write_notes(ChunkNotes &notes, int first) const {
    if (extra_row) {
      const Columns keys = work.keys;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float weight = extra(keys, first, half);
        store_pieces(notes.weight_pieces, half, weight);
        if (lane % 4 > 0) continue;
        notes.weights[row(half)] = weight;
        notes.sums[row(half)] = sums[0][half].value;
      }
    } else if (has_ones) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_pieces(notes.weight_pieces, half, 1);
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel)
          store_pieces(notes.sum_pieces[panel], half, sums[panel][half].value);
      }
    }
  }

  // Issues what the chunk adds to the sums, from the keys or from the values.
  template <int kCount>
  __device__ __forceinline__ void multiply_sums(float (&added)[kPanels][4], const Operand<kCount> &from,
                                                const ChunkNotes &notes) const {
    multiply<4 * kCount>(from.pieces, 1, [&](int a, int, int i, bool) {
      ptx::wgmma<bf16, true, false>(added[i % kCount], from.mn_major(a, i / kCount, i % kCount),
                                    descriptor(&notes.weight_pieces, i / kCount));
    });
  }

  __device__ __forceinline__ void add_to_sums(float (&added)[kPanels][4]) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::wgmma_fence_operand(added[panel]);
#pragma unroll
      for (int half = 0; half < 2; ++half) sums[panel][half].add(over_pieces(added[panel], half));
    }
  }

  template <int kCount>
  __device__ __forceinline__ void take_sums(const Operand<kCount> &from, const ChunkNotes &notes) {
    float added[kPanels][4] = {};
#pragma unroll
    for (auto &acc : added) ptx::wgmma_fence_operand(acc);
    multiply_sums(added, from, notes);
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    add_to_sums(added);
  }

  __device__ __forceinline__ void store_statistics(int position, const float (&out)[16], const float (&gradients)[16],
                                                   float reciprocal) const {
    float product = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) product += out[i] * gradients[i];
    product = quad_sum(product);
    if (lane % 4 > 0 || !work.statistics.has(position)) return;
    float *to = work.statistics.at(position);
    if (work.strip == 0) to[0] = reciprocal;
    to[1 + work.strip] = product;
  }

  __device__ __forceinline__ void epilogue(const PendingOutput &pending, const Columns &to, int first, int half) const {
    const Recipe recipe = role.recipe();
    const int position = first + row(half);
    const float factor = pending.factors[half];
    float out[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) out[i] = pending.out[i / 2 * 4 + 2 * half + i % 2] * factor;
    if (recipe.has_aux()) {
      float other[16];
      pending.aux[half].widen(work.aux, recipe.aux, position, 0, other);
      if (recipe.epilogue == PassEpilogue::Statistics) return store_statistics(position, out, other, factor);
#pragma unroll
      for (int i = 0; i < 16; ++i) out[i] *= __saturatef(ptx::ex2_approx(kLog2E * other[i]));
    }
    StoredToken<2>::store(to, recipe.out, position, out);
  }

  __device__ __forceinline__ ChunkNotes &notes_of(uint32_t first) const {
    return role.header.notes[first / WGMMA_TOKENS % 2];
  }

  // Writes the chunk's notes, and waits for them and for its stage.
  __device__ __forceinline__ void start_chunk(int first) const {
    write_notes(notes_of(first), first);
    role.stages.consumer_wait();
    ptx::fence_proxy_async();
    ptx::named_barrier_sync<kConsumerBarrier, 32 * kGroupWarps>();
  }

  // From S = Q * K^T to all that the epilogue needs.
  __device__ __forceinline__ void finish_chunk(float (&scores)[32], const ChunkNotes &notes, int first,
                                               PendingOutput &pending) {
    // Start the epilogue's loads, and the next chunk's.
    const Columns queries = work.queries, aux = work.aux;
    const bool is_divided = extra_row && work.out.is_divided;
    float extras[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      extras[half] = extra(queries, first, half);
      pending.factors[half] = is_divided ? statistics[half].reciprocal : 1;
      if (role.recipe().has_aux()) pending.aux[half].load(aux, role.recipe().aux, first + row(half));
    }
    load_statistics(first + WGMMA_TOKENS);

    // Mask and split S.
    if (extra_row) {
#pragma unroll
      for (int i = 0; i < 32; ++i) scores[i] += extras[i / 2 % 2] * by_column(notes.weights, i);
    }
    causal_mask(scores, warp);
    const RegisterOperand masked(scores, role.uniform(role.recipe().pieces.scores));

    // Issue S * V, after the sums' products: their update, and with ones Q * sums and the sums of S's rows.
    const Operand<1> values = role.values();
    float (&out)[32] = pending.out;
#pragma unroll
    for (float &value : out) value = 0;
    float added[kPanels][4] = {}, earlier[4] = {}, recent[4] = {};
    ptx::wgmma_fence_operand(out);
    ptx::wgmma_fence_operand(earlier);
    ptx::wgmma_fence_operand(recent);
#pragma unroll
    for (auto &acc : added) ptx::wgmma_fence_operand(acc);
    if (extra_row) multiply_sums(added, values, notes);
    if (has_ones) {
      const Operand<kPanels> features = role.queries();
      multiply_sums(added, role.keys(), notes);
      multiply<4 * kPanels>(features.pieces, 1, [&](int a, int, int step, bool adds) {
        ptx::wgmma<bf16>(earlier, features.k_major(a, step), descriptor(notes.sum_pieces, step), adds);
      });
      multiply<4>(masked.pieces, 1, [&](int a, int, int step, bool adds) {
        ptx::wgmma<bf16>(recent, masked.fragments[a][step], descriptor(&notes.weight_pieces, step), adds);
      });
    }
    multiply<4>(masked.pieces, values.pieces, [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16, true>(out, masked.fragments[a][step], values.mn_major(b, step), adds);
    });
    ptx::wgmma_commit_group();
    wait_for<0>(out, earlier, recent);
    warp_arrive(role.stages.empty_barrier());
    if (extra_row || has_ones) add_to_sums(added);

    // Add what the earlier chunks give.
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, handover.advance()) {
      handover.consumer_wait();
      FromState &from = role.header.from_state[handover.stage];
#pragma unroll
      for (int i = 0; i < 32; i += 2) {
        const float2 pair = reinterpret_cast<float2 &>(from.at(2 * warp + i / 2 % 2, i / 4, lane / 4, lane % 4 * 2));
        out[i] += pair.x;
        out[i + 1] += pair.y;
      }
      ptx::mbarrier_arrive(handover.empty_barrier());
    }
    if (extra_row) {
#pragma unroll
      for (int i = 0; i < 32; ++i) out[i] += extras[i / 2 % 2] * by_column(notes.sums, i);
    } else if (has_ones) {
#pragma unroll
      for (int i = 0; i < 4; ++i) earlier[i] += recent[i];
#pragma unroll
      for (int half = 0; half < 2; ++half) pending.factors[half] = 1 / (over_pieces(earlier, half) + work.eps);
    }
  }

  // A chunk's epilogue comes after the next one's fence, which would wait for its stores, and while that one's scores
  // are found. So there is one more turn than there are chunks, whose scores are of anything.
  __device__ __forceinline__ void run_with_output(int count) {
    PendingOutput pending;
#pragma unroll 1
    for (int first = 0;; first += WGMMA_TOKENS, role.stages.advance()) {
      if (first < count) start_chunk(first);
      const Operand<kPanels> queries = role.queries(), keys = role.keys();
      float scores[32] = {};
      issue<4 * kPanels>(scores, queries.pieces, keys.pieces, [&](int a, int b, int step, bool adds) {
        ptx::wgmma<bf16>(scores, queries.k_major(a, step), keys.k_major(b, step), adds);
      });
      const Columns to = work.out;
#pragma unroll
      for (int half = 0; half < 2; ++half) epilogue(pending, to, first - WGMMA_TOKENS, half);
      wait_for<0>(scores);
      if (first >= count) break;
      finish_chunk(scores, notes_of(first), first, pending);
    }
  }

  __device__ __forceinline__ void run_without_output(int count) {
#pragma unroll 1
    for (int first = 0; first < count; first += WGMMA_TOKENS, role.stages.advance()) {
      start_chunk(first);
      load_statistics(first + WGMMA_TOKENS);
      if (extra_row) take_sums(role.values(), notes_of(first));
      if (has_ones) take_sums(role.keys(), notes_of(first));
      warp_arrive(role.stages.empty_barrier());
    }
  }

  __device__ __forceinline__ void run() {
    load_statistics(0);
#pragma unroll
    for (int i = 0; i < 2 * kPanels; ++i)
      sums[i / 2][i % 2].value = read_or_zero(stored_sum(work.state_in, i / 2, i % 2));
    const int count = ptx::warp_uniform(work.count);
    ptx::warp_uniform(work.has_output) ? run_with_output(count) : run_without_output(count);
    if (lane % 4 > 0 || (has_ones && work.strip > 0)) return;
#pragma unroll
    for (int i = 0; i < 2 * kPanels; ++i) {
      if (float *last = stored_sum(work.state_out, i / 2, i % 2)) *last = sums[i / 2][i % 2].value;
    }
  }
};

}  // namespace mxp
