// The producers of sm90_split.cu. A thread has eight adjacent values of each panel, for two of a chunk's tokens.
#pragma once

#include "causal/sm90_split.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

constexpr int kProducerBarrier = 2;

__device__ __forceinline__ int producer_thread() { return threadIdx.x - kConsumerThreads; }
__device__ __forceinline__ int producer_col() { return threadIdx.x % 8 * 8; }
__device__ __forceinline__ int producer_token(int half) { return producer_thread() / 8 + 32 * half; }

// Over the eight threads of a token.
__device__ __forceinline__ float token_sum(float value) {
#pragma unroll
  for (int offset = 1; offset < 8; offset *= 2) value += shfl_xor(value, offset);
  return value;
}

__device__ __forceinline__ void read_floats(const float *from, float (&values)[8]) {
  unpack_vec<f32>(reinterpret_cast<const uint4 *>(from)[0], values);
  unpack_vec<f32>(reinterpret_cast<const uint4 *>(from)[1], values + 4);
}

__device__ __forceinline__ int log2_size(const Columns &columns) { return columns.treatment.is_f32 ? 2 : 1; }

// Calls visit(half, address, whether the series has it) for the thread's values of a chunk's panel.
template <class Visit>
__device__ __forceinline__ void for_each_vec(const Columns &columns, int first, int panel, Visit visit) {
  const int position = first + producer_token(0), col = 64 * panel + producer_col();
  uint8_t *at = columns.view.at(position) + (col << log2_size(columns));
#pragma unroll
  for (int half = 0; half < 2; ++half)
    visit(half, at + 32 * half * columns.view.stride, columns.view.has(position + 32 * half) & (col < columns.width));
}

// What staging a series takes of a block's work. Read ahead of time, it spares each branch a wait for shared memory.
struct Staging {
  Treatment treatment;
  int pieces;
  uint32_t to;
};

// A thread's share of a chunk of a series, as it is stored.
template <int kPanels>
struct LoadedChunk {
  // Eight 16-bit values, or the first four f32. The other four are in the same sector, and so in L1 by their turn.
  uint4 vecs[kPanels][2];

  static __device__ __forceinline__ uint4 load_vec(const Columns &columns, const uint8_t *from, bool has) {
    const uint32_t filler = columns.filler;
    return has ? ptx::ld_global_v4(from) : uint4{filler, filler, filler, filler};
  }

  // Starts loading it, and brings the next into L2, with a thread for each 128 bytes.
  __device__ __forceinline__ void load(const Columns columns, int first) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      for_each_vec(columns, first, panel,
                   [&](int half, uint8_t *at, bool has) { vecs[panel][half] = load_vec(columns, at, has); });
    const int position = first + WGMMA_TOKENS + producer_thread() / 4, byte = threadIdx.x % 4 * 128;
    if (columns.view.has(position) & (byte < min(columns.width, 64 * kPanels) << log2_size(columns)))
      ptx::prefetch_l2(columns.view.at(position) + byte);
  }

  // The first token's values, and then the second's.
  __device__ __forceinline__ void widen(const Columns &columns, Treatment treatment, int first, int panel,
                                        float (&values)[16]) const {
    if (treatment.is_f32) {
      for_each_vec(columns, first, panel, [&](int half, uint8_t *at, bool has) {
        unpack_vec<f32>(vecs[panel][half], values + 8 * half);
        unpack_vec<f32>(load_vec(columns, at + 16, has), values + 8 * half + 4);
      });
    } else if (treatment.is_f16) {
      unpack_vec<f16>(vecs[panel][0], values);
      unpack_vec<f16>(vecs[panel][1], values + 8);
    } else {
      unpack_vec<bf16>(vecs[panel][0], values);
      unpack_vec<bf16>(vecs[panel][1], values + 8);
    }
  }

  // Puts a panel's pieces in shared memory, in the series' form. `values` gets what they add up to.
  __device__ __forceinline__ void stage(const Columns &columns, int first, int panel, Staging staging,
                                        const float (&reciprocals)[2], float (&values)[16]) const {
    widen(columns, staging.treatment, first, panel, values);
    if (staging.treatment.is_feature) {
#pragma unroll
      for (float &value : values) value = value > 0 ? value + 1 : ptx::ex2_approx(kLog2E * value);
    }
    if (staging.treatment.is_divided) {
#pragma unroll
      for (int i = 0; i < 16; ++i) values[i] *= reciprocals[i / 8];
    }
    const uint32_t to = staging.to + panel * kPanelBytes + swizzle_128b(producer_token(0), threadIdx.x % 8);
    split(values, staging.pieces, [&](int piece, int half, uint4 words) {
      ptx::st_shared_v4(to + piece * kPanels * kPanelBytes + 32 * half * kSwizzleBytes, words);
    });
  }
};

template <int kPanels>
struct Producer {
  Header &header;
  const Work &work = header.work;
  const int count = work.count;
  const bool has_output = work.has_output, has_ones = work.has_ones, extra_row = work.extra_row,
             has_aux = work.aux.width > 0;
  LoadedChunk<kPanels> queries, keys;
  LoadedChunk<1> values;
  // The statistics of the loaded chunk's two tokens. A product has a part for each strip.
  float reciprocals[2], products[2][2];
  // Thread i keeps sum i, and what rounding has lost of it, as in Kahan's summation.
  float sum, lost = 0;

  __device__ __forceinline__ float *stored_sum(const StateView<float> &state) const {
    if (extra_row) return producer_thread() < 64 ? state.sum_at(64 * work.strip + producer_thread()) : nullptr;
    return has_ones ? state.sum_at(producer_thread()) : nullptr;
  }

  __device__ __forceinline__ void load_chunk(int first) {
    values.load(work.values, first);
    keys.load(work.keys, first);
    if (has_output) queries.load(work.queries, first);
    if (!work.reads_statistics) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has = first + producer_token(half) < count;
      const float *statistics = work.statistics.at(first + producer_token(half));
      reciprocals[half] = has ? statistics[0] : 0;
      products[half][0] = has ? statistics[1] : 0;
      products[half][1] = has && work.product_parts > 1 ? statistics[2] : 0;
    }
  }

  // What follows a token's values in a pass with an extra row.
  __device__ __forceinline__ float extra(const Columns &columns, int first, int half) const {
    const float following = columns.is_followed_by_one ? 1 : -(products[half][0] + products[half][1]);
    return columns.view.has(first + producer_token(half)) ? following : 0;
  }

  // Adds up a panel's columns over the warp's tokens. Each exchange halves the columns that a lane has.
  __device__ __forceinline__ void sum_columns(const float (&staged)[16], const float (&weights)[2], int panel) const {
    float columns[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) columns[i] = weights[0] * staged[i] + weights[1] * staged[8 + i];
    int col = 64 * panel + producer_col();
#pragma unroll
    for (int kept = 4; kept >= 2; kept /= 2) {
      const bool is_upper = threadIdx.x & 4 * kept;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        const float lower = columns[i], upper = columns[kept + i];
        columns[i] = (is_upper ? upper : lower) + shfl_xor(is_upper ? lower : upper, 4 * kept);
      }
      col += is_upper ? kept : 0;
    }
    *reinterpret_cast<float2 *>(&header.partial_sums[producer_thread() / 32][col]) = {columns[0], columns[1]};
  }

  __device__ __forceinline__ void update_sums(int first) {
    ptx::named_barrier_sync<kProducerBarrier, kProducerThreads>();
    if (producer_thread() >= (has_ones ? 64 * kPanels : 64)) return;
    float added = lost;
#pragma unroll
    for (const auto &partial : header.partial_sums) added += partial[producer_thread()];
    const float total = sum + added;
    lost = isfinite(total) ? added - (total - sum) : 0;
    header.notes(first + WGMMA_TOKENS).sums[producer_thread()] = sum = total;
  }

  // Puts the loaded chunk in shared memory, with its notes.
  __device__ __forceinline__ void stage_chunk(int first) const {
    ChunkNotes &notes = header.notes(first);
    const uint32_t stage = header.stage(first);
    const Staging for_values{work.values.treatment, work.pieces.value, stage + work.values_at};
    const Staging for_keys{work.keys.treatment, work.pieces.key, stage + work.keys_at};
    const Staging for_queries{work.queries.treatment, work.pieces.query, stage + work.queries_at};
    float staged[16];
    values.stage(work.values, first, 0, for_values, reciprocals, staged);
    if (extra_row) {
      const float key_extras[] = {extra(work.keys, first, 0), extra(work.keys, first, 1)};
      sum_columns(staged, key_extras, 0);
#pragma unroll
      for (int half = 0; half < 2 && producer_col() == 0; ++half) {
        notes.query_extras[producer_token(half)] = extra(work.queries, first, half);
        notes.key_extras[producer_token(half)] = key_extras[half];
        notes.reciprocals[producer_token(half)] = reciprocals[half];
      }
    }

#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      keys.stage(work.keys, first, panel, for_keys, reciprocals, staged);
      if (has_ones) sum_columns(staged, {1, 1}, panel);
    }

    if (!has_output) return;
    float earlier[2] = {};
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      queries.stage(work.queries, first, panel, for_queries, reciprocals, staged);
      if (!has_ones) continue;
      float sums[8];
      read_floats(notes.sums + 64 * panel + producer_col(), sums);
#pragma unroll
      for (int i = 0; i < 16; ++i) earlier[i / 8] += staged[i] * sums[i % 8];
    }
    if (!has_ones) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      earlier[half] = token_sum(earlier[half]);
      if (producer_col() == 0) notes.earlier[producer_token(half)] = earlier[half];
    }
  }

  __device__ __forceinline__ void store_statistics(int first, const float (&out)[16], const float (&gradients)[16],
                                                   const float (&factors)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float product = 0;
#pragma unroll
      for (int i = 8 * half; i < 8 * half + 8; ++i) product += out[i] * gradients[i];
      product = token_sum(product);
      if (producer_col() > 0 || first + producer_token(half) >= count) continue;
      float *statistics = work.statistics.at(first + producer_token(half));
      if (work.strip == 0) statistics[0] = factors[half];
      statistics[1 + work.strip] = product;
    }
  }

  __device__ __forceinline__ void epilogue(int first, const LoadedChunk<1> &aux) const {
    const ChunkNotes &notes = header.notes(first);
    float out[16], factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = producer_token(half);
      float row[8];
      read_floats(header.output(first)[token] + producer_col(), row);
      factors[half] = 1;
      if (has_ones) factors[half] = 1 / (notes.earlier[token] + notes.recent[token] + work.eps);
      if (extra_row) {
        float sums[8];
        read_floats(notes.sums + producer_col(), sums);
#pragma unroll
        for (int i = 0; i < 8; ++i) row[i] += notes.query_extras[token] * sums[i];
        if (work.out.treatment.is_divided) factors[half] = notes.reciprocals[token];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) out[8 * half + i] = row[i] * factors[half];
    }
    if (has_aux) {
      float other[16];
      aux.widen(work.aux, work.aux.treatment, first, 0, other);
      if (work.epilogue == PassEpilogue::Statistics) return store_statistics(first, out, other, factors);
      if (work.epilogue == PassEpilogue::TimesSlope) {
#pragma unroll
        for (int i = 0; i < 16; ++i) out[i] *= other[i] > 0 ? 1 : ptx::ex2_approx(kLog2E * other[i]);
      }
    }
    const Columns columns = work.out;
    for_each_vec(columns, first, 0, [&](int half, uint8_t *at, bool has) {
      const float *row = out + 8 * half;
      if (!has) return;
      if (columns.treatment.is_f16) return ptx::st_global_v4(at, pack_vec<f16>(row));
      if (!columns.treatment.is_f32) return ptx::st_global_v4(at, pack_vec<bf16>(row));
      ptx::st_global_v4(at, pack_vec<f32>(row));
      ptx::st_global_v4(at + 16, pack_vec<f32>(row + 4));
    });
  }

  __device__ __forceinline__ void run() {
    load_chunk(0);
    sum = read_or_zero(stored_sum(work.state_in));
    if (producer_thread() < kMaxRows) header.notes(0).sums[producer_thread()] = sum;
    ptx::named_barrier_sync<kProducerBarrier, kProducerThreads>();

    // Mainloop. The next chunk's loads come after the fence, which would wait for them.
#pragma unroll 1
    for (int first = 0; first < count + WGMMA_TOKENS; first += WGMMA_TOKENS) {
      const bool finishes = has_output && first > 0;
      LoadedChunk<1> aux;
      if (finishes && has_aux) aux.load(work.aux, first - WGMMA_TOKENS);
      if (first < count) {
        stage_chunk(first);
        ptx::fence_proxy_async();
        load_chunk(first + WGMMA_TOKENS);
        if (has_ones || extra_row) update_sums(first);
      }
      ptx::barrier_sync();
      if (finishes) epilogue(first - WGMMA_TOKENS, aux);
      if (work.stage_step == 0 && first < count) ptx::barrier_sync();
    }
    float *last = stored_sum(work.state_out);
    if (last && (extra_row || work.strip == 0)) *last = sum;
  }
};

}  // namespace mxp
