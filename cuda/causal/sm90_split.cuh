// What the parts of sm90_split.cu share: a block's work, shared memory, and a thread's place in it.
#pragma once

#include "causal/sm90_pieces.cuh"
#include "causal/sm90_split_recipe.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/st_async.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

constexpr int kGroupThreads = 128;

// A thread loads and stores eight adjacent values, but a fragment gives it pairs that lie 8 apart. So shared memory and
// the fragments have each 32 columns in another order, the one that `stmatrix` makes of a quad's four vectors:
//
//   place     0 1  2 3   4  5   6  7    8 9  10 11  12 13  14 15  ...
//   column    0 1  8 9  16 17  24 25    2 3  10 11  18 19  26 27  ...
__device__ __forceinline__ int column_at(int place) { return (place & ~30) | (place & 6) << 2 | (place & 24) >> 2; }

// The block's columns of a series.
struct alignas(16) Columns {
  TokenView<uint8_t> view;
  int width;

  static __device__ __forceinline__ Columns of(const Segment &segment, const Series &series, int first) {
    return {segment.bytes_of(series, first), series.width - first};
  }
};

// A block's share of its pass. It stays in shared memory, to spare the mainloop's registers.
struct Work {
  Columns queries, keys, values, aux, out;
  StateView<float> state_in, state_out;
  // A token's reciprocal denominator, and the product of its output with the output's gradient.
  TokenView<float> statistics;
  Recipe recipe;
  int count, strip, strips;
  float eps;
  bool has_output;

  __device__ __forceinline__ void fill(const Segment &segment) {
    const Pass &pass = segment.pass;
    const int first_col = 64 * segment.strip;
    queries = Columns::of(segment, pass.query, 0);
    keys = Columns::of(segment, pass.key, 0);
    values = Columns::of(segment, pass.value, first_col);
    aux = Columns::of(segment, pass.aux, first_col);
    out = Columns::of(segment, pass.out, first_col);
    if (!pass.has_output) queries.view.end = aux.view.end = 0;
    state_in = segment.state_in<float>();
    state_out = segment.state_out<float>();
    statistics = segment.statistics<float>();
    recipe = Recipe::of(pass);
    count = segment.count;
    strip = segment.strip;
    strips = pass.geometry.strips;
    eps = segment.p.eps;
    has_output = pass.has_output;
  }
};

// What a warpgroup's threads tell each other about a chunk, in a pass with an extra row.
struct alignas(1024) ChunkNotes {
  // What follows each key. As an MMA's B operand, the first four rows have its pieces, and the rest anything.
  uint8_t weight_pieces[8 * kSwizzleBytes];
  float weights[WGMMA_TOKENS];
  // The extra row before the chunk.
  float sums[64];
  // For each quad, the other strip's parts of its tokens' statistics. Even and odd turns have their own.
  float4 from_peer[2][kGroupThreads / 4];
  uint64_t peer_barriers[2];
};

// A panel of 64 of the state's rows, as each thread of a warpgroup would have it in accumulators.
struct StatePanel {
  float4 tiles[8][kGroupThreads];
  // The sums of the thread's two rows, each followed by what rounding has lost of it.
  float4 sums[kGroupThreads];
};

// Lets warpgroups through a part of the mainloop one at a time, in order. `turn` counts a warpgroup's chunks.
template <int kGroups>
struct Turns {
  uint64_t barriers[kGroups];

  // Every thread arrives, since racecheck does not follow a lane's accesses through its warp's arrival.
  __device__ __forceinline__ void init() {
#pragma unroll
    for (uint64_t &barrier : barriers) ptx::mbarrier_init(ptx::smem_address(&barrier), kGroupThreads);
  }

  __device__ __forceinline__ void enter(int group, int turn) {
    ptx::mbarrier_wait(ptx::smem_address(barriers + group), (turn ^ (group == 0)) & 1);
  }

  __device__ __forceinline__ void leave(int group) {
    ptx::mbarrier_arrive(ptx::smem_address(barriers + (group + 1 == kGroups ? 0 : group + 1)));
  }
};

// What a thread sees of its block, whose state has kPanels panels.
template <int kPanelCount, class Known, int kGroupCount>
struct SplitBlock {
  static constexpr int kPanels = kPanelCount, kGroups = kGroupCount;
  static constexpr Pieces kMost = Known::kMostPieces;
  // With ones after the values, column 64 of the state is the sums, and that of the output the denominator.
  static constexpr int kCols = Known::kMayHaveOnes ? 72 : 64;
  static constexpr bool kIsFixed = !std::is_same_v<Known, AnyRecipe>;
  using Accumulators = float[kCols / 2];

  // A warpgroup's operands. The keys have a row for each token, and the others one for each column. The state's pieces
  // come a panel at a time, from the last, and take the place of that panel of the keys:
  //
  //   | V^T's pieces | K's pieces, 0-63 | K's pieces, 64-127 |
  //                                     | state^T's pieces     |
  static constexpr int kTransposedBytes = kCols * kSwizzleBytes;
  static constexpr int kKeyPanelBytes = kMost.key * kPanelBytes;
  static constexpr int kKeysOffset = kMost.value * kTransposedBytes;
  static constexpr int kStateOffset = kKeysOffset + (kPanels - 1) * kKeyPanelBytes;
  static_assert(kMost.state * kTransposedBytes >= kKeyPanelBytes);

  struct Group {
    uint8_t operands[kStateOffset + kMost.state * kTransposedBytes];
  };

  struct Shared {
    Group groups[kGroups];
    StatePanel state[kPanels];
    // At each panel of the state, and at splitting the inputs.
    Turns<kGroups> state_turns[kPanels], input_turns;
    Work work;
    ChunkNotes notes[kGroups];
    // The causal mask as an operand: ones on and below the diagonal.
    alignas(1024) uint8_t triangle[kPanelBytes];

    __device__ __forceinline__ void init_barriers() {
      input_turns.init();
#pragma unroll
      for (auto &turns : state_turns) turns.init();
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i)
        ptx::mbarrier_init(ptx::smem_address(&notes[i / 2].peer_barriers[i % 2]), 1);
      ptx::fence_cluster_mbarrier_init();
    }
  };
  static_assert(sizeof(Shared) <= SPLIT_SHARED_BYTES);

  Shared &shared;
  const Work &work = shared.work;
  const int group = ptx::warp_uniform(threadIdx.x / kGroupThreads);
  const int warp = ptx::warp_uniform(threadIdx.x % kGroupThreads / 32);
  const int thread = ptx::opaque(threadIdx.x) % kGroupThreads, lane = thread % 32u;
  ChunkNotes &notes = shared.notes[group];
  const uint32_t operands = ptx::smem_address(shared.groups[group].operands);

  // The same, but the compiler must find the thread's addresses again. There are no registers to keep them in.
  __device__ __forceinline__ SplitBlock anew() const { return {shared, work, group, warp}; }

  __device__ __forceinline__ Recipe recipe() const { return Known::or_else(work.recipe); }
  static __device__ __forceinline__ int uniform(int value) { return Known::uniform(value); }

  __device__ __forceinline__ void sync_group() const { ptx::named_barrier_sync<kGroupThreads>(1 + group); }

  // The thread's upper (0) or lower (1) row of a product.
  __device__ __forceinline__ int row(int half) const { return 16 * warp + 8 * half + lane / 4; }

  // Of accumulator i's column, from 64 floats.
  __device__ __forceinline__ float by_column(const float *values, int i) const {
    const float2 pair = reinterpret_cast<const float2 *>(values)[i / 4 * 4 + lane % 4];
    return i % 2 ? pair.y : pair.x;
  }

  __device__ __forceinline__ Operand<kTransposedBytes> values() const {
    return {operands, uniform(recipe().pieces.value)};
  }
  __device__ __forceinline__ Operand<kPanelBytes, kKeyPanelBytes> keys() const {
    return {operands + kKeysOffset, uniform(recipe().pieces.key)};
  }
  __device__ __forceinline__ Operand<kTransposedBytes> state() const {
    return {operands + kStateOffset, uniform(recipe().pieces.state)};
  }
};

}  // namespace mxp
