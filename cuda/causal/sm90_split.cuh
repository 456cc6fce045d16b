// What the producers and the consumers of sm90_split.cu share: a block's work, shared memory, and splitting.
#pragma once

#include "causal/sm90_state.cuh"

namespace mxp {

constexpr int kConsumerThreads = 128;
constexpr int kProducerThreads = SPLIT_THREADS - kConsumerThreads;
constexpr int kMaxRows = 128;

// How a series is stored, and what is done to it. It is one word, so that it takes one load and one register.
struct alignas(4) Treatment {
  bool is_f32, is_f16, is_feature;
  // By the denominators. The output's gradient is exact as it is, so its division goes to another factor of the same
  // token: from the query to the output, and between the key and the value.
  bool is_divided;
};

// The block's columns of a series.
struct alignas(16) Columns {
  TokenView<uint8_t> view;
  int width;
  Treatment treatment;
  // What stands in for a word that it lacks: zeros, or what the feature map takes to zeros.
  uint32_t filler;
  bool is_followed_by_one;

  static __device__ __forceinline__ Columns of(const Segment &segment, const Series &series, int first,
                                               bool is_divided) {
    const Treatment treatment{series.dtype == DType::F32, series.dtype == DType::F16, series.form == Form::Feature,
                              is_divided};
    const uint32_t minus_infinity = treatment.is_f32 ? 0xFF800000 : treatment.is_f16 ? 0xFC00FC00 : 0xFF80FF80;
    return {segment.bytes_of(series, first), series.width - first, treatment, treatment.is_feature ? minus_infinity : 0,
            series.form == Form::WithOne};
  }
};

// A block's share of its pass. It stays in shared memory, to spare the mainloops' registers.
struct Work {
  Columns queries, keys, values, aux, out;
  StateView<float> state_in, state_out;
  TokenView<float> statistics;
  Pieces pieces;
  PassEpilogue epilogue;
  int count, strip, product_parts;
  // Offsets in shared memory: of the scores, and of the largest pieces in stage 0. With one stage, its step is 0.
  int scores_at, values_at, keys_at, queries_at, stage_step;
  float eps;
  // With ones, the sums are the state's extra column.
  bool has_output, has_ones, extra_row, reads_statistics;

  template <int kPanels>
  static __device__ __forceinline__ Work of(const Segment &segment, int header_bytes) {
    const Pass &pass = segment.pass;
    const auto divides = [](const Series &series) { return series.form == Form::OverDenominator; };
    const int first_col = 64 * segment.strip;
    Work work;
    work.queries = Columns::of(segment, pass.query, 0, false);
    work.keys = Columns::of(segment, pass.key, 0, divides(pass.value));
    work.values = Columns::of(segment, pass.value, first_col, divides(pass.key));
    work.aux = Columns::of(segment, pass.aux, first_col, false);
    work.aux.filler = 0;
    work.out = Columns::of(segment, pass.out, first_col, divides(pass.query));
    work.state_in = segment.state_in<float>();
    work.state_out = segment.state_out<float>();
    work.statistics = segment.statistics<float>();
    work.pieces = pass.pieces;
    work.epilogue = pass.epilogue;
    work.count = segment.count;
    work.strip = segment.strip;
    work.product_parts = segment.p.product_parts;
    work.scores_at = header_bytes;
    work.values_at = work.scores_at + pass.pieces.scores * kPanelBytes;
    work.keys_at = work.values_at + pass.pieces.value * kPanelBytes;
    work.queries_at = work.keys_at + pass.pieces.key * kPanels * kPanelBytes;
    const int end = work.queries_at + pass.pieces.query * kPanels * kPanelBytes;
    work.stage_step = 2 * end - work.values_at <= SPLIT_SHARED_BYTES ? end - work.values_at : 0;
    work.eps = segment.p.eps;
    work.has_output = pass.has_output;
    work.has_ones = pass.epilogue == PassEpilogue::Normalize || pass.epilogue == PassEpilogue::Statistics;
    work.extra_row = pass.extra_row;
    work.reads_statistics = divides(pass.query) || divides(pass.key) || divides(pass.value);
    return work;
  }
};

// What a chunk leaves for its scores and its epilogue.
struct alignas(16) ChunkNotes {
  // In a pass with an extra row, the values that follow each query and each key.
  float query_extras[WGMMA_TOKENS], key_extras[WGMMA_TOKENS];
  // The reciprocal denominators, or the two parts of the denominators: from earlier chunks, and from this one.
  float reciprocals[WGMMA_TOKENS], earlier[WGMMA_TOKENS], recent[WGMMA_TOKENS];
  // Before the chunk.
  float sums[kMaxRows];
};

struct alignas(1024) Header {
  // The pitch keeps the consumers' stores free of bank conflicts.
  float outputs[2][WGMMA_TOKENS][64 + 4];
  // Of the chunks in the epilogue, in the MMAs and being split, and the sums before the next.
  ChunkNotes all_notes[4];
  // What each producer warp's tokens add to the sums.
  float partial_sums[kProducerThreads / 32][kMaxRows];
  Work work;

  // Each takes a chunk's first position. The last gives the address that its operands' offsets count from.
  __device__ __forceinline__ ChunkNotes &notes(uint32_t first) { return all_notes[first / WGMMA_TOKENS % 4]; }
  __device__ __forceinline__ auto &output(uint32_t first) { return outputs[first / WGMMA_TOKENS % 2]; }
  __device__ __forceinline__ uint32_t stage(uint32_t first) const {
    return ptx::smem_address(this) + first / WGMMA_TOKENS % 2 * work.stage_step;
  }
};
// Three pieces of the scores and of V, and of two panels each of K and Q.
static_assert(sizeof(Header) + 3 * 6 * kPanelBytes <= SPLIT_SHARED_BYTES);

// Calls keep(piece, i, words) for each piece of each run i of eight values, and leaves in their place what the pieces
// add up to. Sums that are to cancel against a product must be of those.
template <int kCount, class Keep>
__device__ __forceinline__ void split(float (&values)[kCount], int pieces, Keep keep) {
  const auto take = [&](int piece, int i, const float *from, float (&taken)[8]) {
    const uint4 words = pack_vec<bf16>(from);
    keep(piece, i, words);
    unpack_vec<bf16>(words, taken);
  };
  const auto in_pieces = [&](int count) {
#pragma unroll
    for (int i = 0; i < kCount / 8; ++i) {
      float *run = values + 8 * i;
      float rest[8], high[8], middle[8] = {}, low[8];
      take(0, i, run, high);
#pragma unroll
      for (int j = 0; j < 8; ++j) rest[j] = run[j] - high[j];
      if (count > 1) take(1, i, rest, middle);
#pragma unroll
      for (int j = 0; j < 8; ++j) rest[j] -= middle[j];
      if (count > 2) take(2, i, rest, low);
#pragma unroll
      for (int j = 0; j < 8; ++j) run[j] = count == 1 ? high[j] : count == 2 ? high[j] + middle[j] : run[j];
    }
  };
  pieces == 1 ? in_pieces(1) : pieces == 2 ? in_pieces(2) : in_pieces(3);
}

}  // namespace mxp
