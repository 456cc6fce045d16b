// What the warpgroups of sm90_split.cu share: a block's work, and shared memory.
#pragma once

#include "causal/sm90_pieces.cuh"
#include "causal/sm90_split_recipe.cuh"
#include "tile/pipeline.cuh"

namespace mxp {

constexpr int kGroupWarps = 4;
constexpr int kMaxStages = 4;
static_assert(SPLIT_THREADS == 4 * 32 * kGroupWarps);

// A thread loads and stores eight adjacent values, but a fragment gives it pairs that lie 8 apart. So shared memory and
// the accumulators have each 32 columns in another order, the one that `stmatrix` makes of a quad's four vectors:
//
//   place     0 1  2 3   4  5   6  7    8 9  10 11  12 13  14 15  ...
//   column    0 1  8 9  16 17  24 25    2 3  10 11  18 19  26 27  ...
__device__ __forceinline__ int column_at(int place) { return (place & ~30) | (place & 6) << 2 | (place & 24) >> 2; }

// The block's columns of a series.
struct alignas(16) Columns {
  TokenView<uint8_t> view;
  int width;
  // By the denominators. The output's gradient is exact as it is, so its division goes to another factor of the same
  // token: from the query to the output, and between the key and the value.
  bool is_divided;
  bool is_followed_by_one;

  static __device__ __forceinline__ Columns of(const Segment &segment, const Series &series, int first,
                                               bool is_divided) {
    return {segment.bytes_of(series, first), series.width - first, is_divided, series.form == Form::WithOne};
  }
};

// A block's share of its pass. It stays in shared memory, to spare the mainloops' registers.
struct Work {
  Columns queries, keys, values, aux, out;
  StateView<float> state_in, state_out;
  TokenView<float> statistics;
  Recipe recipe;
  int count, strip, product_parts, stages, stage_bytes;
  float eps;
  bool has_output;

  __device__ __forceinline__ void fill(const Segment &segment, int panels, int room) {
    const Pass &pass = segment.pass;
    const auto divides = [](const Series &series) { return series.form == Form::OverDenominator; };
    const int first_col = 64 * segment.strip;
    queries = Columns::of(segment, pass.query, 0, false);
    keys = Columns::of(segment, pass.key, 0, divides(pass.value));
    values = Columns::of(segment, pass.value, first_col, divides(pass.key));
    aux = Columns::of(segment, pass.aux, first_col, false);
    out = Columns::of(segment, pass.out, first_col, divides(pass.query));
    state_in = segment.state_in<float>();
    state_out = segment.state_out<float>();
    statistics = segment.statistics<float>();
    recipe = Recipe::of(pass);
    count = segment.count;
    strip = segment.strip;
    product_parts = segment.p.product_parts;
    stage_bytes = (pass.pieces.value + (pass.pieces.key + pass.has_output * pass.pieces.query) * panels) * kPanelBytes;
    stages = min(room / stage_bytes, kMaxStages);
    eps = segment.p.eps;
    has_output = pass.has_output;
  }
};

// A chunk's Q * state for a panel of its rows, on its way from transposed accumulators to upright ones. It lies in
// tiles of 8 by 8, whose rows are so ordered that neither side has bank conflicts.
struct FromState {
  float tiles[WGMMA_TOKENS / 8][64 / 8][8][8];

  // Of the tile's token and place.
  __device__ __forceinline__ float &at(int token_tile, int place_tile, int token, int place) {
    return tiles[token_tile][place_tile][token ^ token / 4][place];
  }
};

// 64 values as an MMA's B operand of eight columns. The first four rows have their pieces, and the rest anything.
struct alignas(1024) PieceRows {
  uint8_t bytes[8 * kSwizzleBytes];
};

// What the output's warps tell each other about a chunk. The sums are those before it.
struct ChunkNotes {
  // What each token counts for in the sums.
  PieceRows weight_pieces;
  PieceRows sum_pieces[2];
  float weights[WGMMA_TOKENS], sums[64];
};

struct alignas(1024) Header {
  FromState from_state[2];
  // Even and odd chunks take turns, so that a chunk needs only one barrier.
  ChunkNotes notes[2];
  uint64_t stage_barriers[kMaxStages][2], handover_barriers[2][2];
  Work work;

  __device__ __forceinline__ Pipeline stages() const {
    return {ptx::smem_address(this + 1), ptx::smem_address(stage_barriers),
            static_cast<int>(ptx::warp_uniform(work.stages)), static_cast<int>(ptx::warp_uniform(work.stage_bytes))};
  }

  __device__ __forceinline__ Pipeline handover() const {
    return {ptx::smem_address(from_state), ptx::smem_address(handover_barriers), 2, sizeof(FromState)};
  }
};
// Three pieces of V, and of two panels each of K and Q.
static_assert(sizeof(Header) + 3 * 5 * kPanelBytes <= SPLIT_SHARED_BYTES);

// What every warpgroup sees of its block. The state has kPanels panels of 64 rows.
template <int kPanels, class Known>
struct Role {
  Header &header;
  const Work &work = header.work;
  Pipeline stages = header.stages();

  __device__ __forceinline__ Recipe recipe() const { return Known::or_else(work.recipe); }
  static __device__ __forceinline__ int uniform(int value) { return Known::uniform(value); }

  // Where their largest pieces lie in the current stage.
  __device__ __forceinline__ uint32_t keys_at() const { return stages.buffer() + recipe().pieces.value * kPanelBytes; }
  __device__ __forceinline__ uint32_t queries_at() const {
    return keys_at() + recipe().pieces.key * kPanels * kPanelBytes;
  }

  __device__ __forceinline__ Operand<1> values() const { return {stages.buffer(), uniform(recipe().pieces.value)}; }
  __device__ __forceinline__ Operand<kPanels> keys() const { return {keys_at(), uniform(recipe().pieces.key)}; }
  __device__ __forceinline__ Operand<kPanels> queries() const { return {queries_at(), uniform(recipe().pieces.query)}; }
};

}  // namespace mxp
