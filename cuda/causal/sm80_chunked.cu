// A pass of the causal product by `mma.sync`, from sm_80 on, in chunks of 32 tokens:
//
//     out = Q * state + mask(Q * K^T) * V        state += K^T * V
//
// A consumer warp keeps a tile of the state, 64 rows by 16 columns, in f32 registers. It keeps it transposed, since the
// accumulators of one MMA are then laid out as the next one's B operand, and computes the scores over its own rows, so
// that warps share nothing but their inputs. Each row of warps leaves a partial output in shared memory. Four producer
// warps add those up and load the inputs during the next chunk's MMAs. For the normalized form, one more column of
// warps has ones for its values, and so computes the denominators.
//
// The state and the scores go to the tensor cores in T. For f16, each warp first scales them by a power of two.
//
// Bound by memory bandwidth up to a width of 64, and by shared-memory bandwidth beyond.
//
// The planner guarantees widths that are multiples of 8, and tensors aligned to 16 bytes.

#include "causal/chunk_loader.cuh"
#include "ptx/barrier.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "tile/vec.cuh"

namespace mxp {

static_assert(CHUNK_TOKENS == 32 && WARP_TILE_ROWS == 64 && WARP_TILE_COLS == 16);

template <class T>
struct WarpState {
  // Which 16 of the values' columns it has, or if it has ones for values instead.
  const int column;
  const bool has_ones;
  const int lane = threadIdx.x % 32;
  // D fragment t has the state's rows from 8t on as its columns.
  float state[WARP_TILE_ROWS / 8][4] = {};

  // Calls visit(value, row, col).
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < WARP_TILE_ROWS / 2; ++i)
      visit(state[i / 4][i % 4], i / 4 * 8 + lane % 4 * 2 + i % 2, i / 2 % 2 * 8 + lane / 4);
  }

  // `ldmatrix` addresses of 16 tokens by 16 values of a panel, from token `16 * half` and value `16 * pair` on:
  //
  //   by_tokens    values 0-7  8-15        by_chunks    values 0-7  8-15
  //   tokens 0-7          0     2          tokens 0-7          0     1
  //   tokens 8-15         1     3          tokens 8-15         2     3
  __device__ __forceinline__ uint32_t by_tokens(uint32_t panel, int half, int pair) const {
    return panel + (swizzle_128b(lane % 16, lane / 16) ^ 32 * pair) + 16 * half * kSwizzleBytes;
  }

  __device__ __forceinline__ uint32_t by_chunks(uint32_t panel, int half, int pair) const {
    return panel + (swizzle_128b(lane / 16 * 8 + lane % 8, lane / 8 % 2) ^ 32 * pair) + 16 * half * kSwizzleBytes;
  }

  // The warp's columns of each half's V, transposed: as a B operand `by_tokens`, or as an A operand `by_chunks`.
  __device__ __forceinline__ void load_values(uint32_t address, uint32_t (&v)[2][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::ldmatrix_trans(v[half], address + 16 * half * kSwizzleBytes);
#pragma unroll
      for (uint32_t &pair : v[half]) pair = has_ones ? pack<T>(1, 1) : pair;
    }
  }

  // `out` starts as zeros. out[2 * half + n] is 16 tokens by 8 columns.
  __device__ __forceinline__ void compute_output(uint32_t queries, uint32_t keys, uint32_t values,
                                                 float (&out)[4][4]) const {
    // S = Q * K^T and out = Q * state. Of S, only the six fragments on or below the diagonal are computed:
    //
    //   keys            0-7  8-15  16-23  24-31
    //   queries 0-15     0    1
    //   queries 16-31    2    3      4      5
    float scores[6][4] = {};
    const F16Scale state_scale = F16Scale::of<T>(state[0], WARP_TILE_ROWS / 2);
#pragma unroll
    for (int pair = 0; pair < WARP_TILE_ROWS / 16; ++pair) {
      uint32_t q[2][4], k[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::ldmatrix(q[half], by_tokens(queries, half, pair));
        ptx::ldmatrix(k[half], by_chunks(keys, half, pair));
      }
#pragma unroll
      for (int i = 0; i < 6; ++i) ptx::mma<T>(scores[i], q[i >= 2], k[i >= 4][i % 2 * 2], k[i >= 4][i % 2 * 2 + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::mma<T>(out[i], q[i / 2], state_scale.narrow<T>(state[2 * pair], i % 2),
                    state_scale.narrow<T>(state[2 * pair + 1], i % 2));
    }

    // Mask the two diagonal blocks.
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int key = i / 4 % 2 * 8 + lane % 4 * 2 + i % 2;
      const int query = i / 2 % 2 * 8 + lane / 4;
      if (key > query) scores[i / 8 * 4 + i / 4 % 2][i % 4] = 0;
    }

    // out += S * V, at the scores' scale.
    uint32_t v[2][4];
    load_values(by_tokens(values, 0, column), v);
    const F16Scale score_scale = F16Scale::of<T>(scores[0], 24);
    const float rescale = state_scale.reciprocal * score_scale.factor;
#pragma unroll
    for (int i = 0; i < 16; ++i) out[i / 4][i % 4] *= rescale;
#pragma unroll
    for (int block = 0; block < 3; ++block) {
      uint32_t p[4];
#pragma unroll
      for (int r = 0; r < 4; ++r) p[r] = score_scale.narrow<T>(scores[2 * block + r / 2], r % 2);
#pragma unroll
      for (int n = 0; n < 2; ++n)
        ptx::mma<T>(out[2 * (block > 0) + n], p, v[block / 2][2 * n], v[block / 2][2 * n + 1]);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) out[i / 4][i % 4] *= score_scale.reciprocal;
  }

  // Tensor cores truncate as they add, so each chunk's update is accumulated apart and added on CUDA cores.
  __device__ __forceinline__ void update(uint32_t keys, uint32_t values) {
    uint32_t v[2][4];
    load_values(by_chunks(values, 0, column), v);
#pragma unroll
    for (int pair = 0; pair < WARP_TILE_ROWS / 16; ++pair) {
      float delta[2][4] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t k[4];
        ptx::ldmatrix_trans(k, by_tokens(keys, half, pair));
#pragma unroll
        for (int n = 0; n < 2; ++n) ptx::mma<T>(delta[n], v[half], k[2 * n], k[2 * n + 1]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) state[2 * pair + i / 4][i % 4] += delta[i / 4][i % 4];
    }
  }
};

// Adds up a chunk's `count` partial outputs. A thread takes four columns of four tokens.
template <class T, bool kNormalized>
__device__ __forceinline__ void reduce_and_store(const TokenView<uint8_t> &out, bool in_f32, int thread,
                                                 uint32_t partials, int count, int first, float eps) {
  float acc[4][4] = {}, denominators[4] = {};
#pragma unroll 1
  for (uint32_t row_address = partials + thread / 16 * 4 * PARTIAL_PITCH; count > 0;
       --count, row_address += PARTIAL_BYTES) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float part[4];
      unpack_vec<f32>(ptx::ld_shared_v4(row_address + 8 * i * 4 * PARTIAL_PITCH + thread % 16 * 16), part);
#pragma unroll
      for (int j = 0; j < 4; ++j) acc[i][j] += part[j];
      if (kNormalized) denominators[i] += ptx::ld_shared_f32(row_address + 8 * i * 4 * PARTIAL_PITCH + 4 * 64);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int position = first + 8 * i + thread / 16;
#pragma unroll
    for (int j = 0; j < (kNormalized ? 4 : 0); ++j) acc[i][j] *= ptx::rcp_approx(denominators[i] + eps);
    if (position >= out.end) continue;
    if (in_f32) {
      store_from_f32(reinterpret_cast<f32 *>(out.at(position)), acc[i]);
    } else {
      store_from_f32(reinterpret_cast<T *>(out.at(position)), acc[i]);
    }
  }
}

// What producers and consumers both know. They meet at one barrier before each chunk, and at one after the last.
struct Block {
  const Segment &segment;
  const Pass &pass = segment.pass;
  const uint32_t stages_base;
  const int down = ptx::warp_uniform(pass.geometry.down);
  const int across = pass.geometry.across;
  const int stages = ptx::warp_uniform(pass.geometry.stages);
  const int first_col = segment.strip * across * WARP_TILE_COLS;
  const uint32_t stage_bytes = (1 + 2 * down) * PANEL_BYTES;
  const uint32_t partials = stages_base + stages * stage_bytes;

  __device__ __forceinline__ void advance(uint32_t &stage) const {
    stage = stage + stage_bytes == partials ? stages_base : stage + stage_bytes;
  }
  static __device__ __forceinline__ uint32_t key_panel(uint32_t stage, int row) {
    return stage + (1 + 2 * row) * PANEL_BYTES;
  }
  __device__ __forceinline__ uint32_t partial(int first, int row) const {
    return partials + (first / CHUNK_TOKENS % 2 * down + row) * PARTIAL_BYTES;
  }

  template <class T, bool kNormalized>
  __device__ __forceinline__ void producer() const {
    const int end_col = min(first_col + across * WARP_TILE_COLS, pass.value.width);
    const int out_col = first_col + threadIdx.x % 16 * 4;
    ChunkLoader<T, CHUNK_TOKENS> loader(segment, stages_base, down, first_col, end_col);
    const bool has_output = pass.has_output;
    const TokenView<uint8_t> out = segment.bytes_of(pass.out, out_col);
    const bool in_f32 = pass.out.dtype == DType::F32;
    const float eps = segment.p.eps;
    for (int first = 0; first < segment.count + CHUNK_TOKENS; first += CHUNK_TOKENS) {
      loader.wait();
      if (kNormalized) loader.apply_feature(first);
      ptx::barrier_sync();
      loader.load();
      if (has_output && first > 0 && out_col < end_col)
        reduce_and_store<T, kNormalized>(out, in_f32, threadIdx.x, partial(first - CHUNK_TOKENS, 0), down,
                                         first - CHUNK_TOKENS, eps);
    }
  }

  // `warp` counts from the first consumer. Another pass of the launch may need more consumers than this one.
  template <class T, bool kNormalized>
  __device__ __forceinline__ void consumer(int warp, StateTileView *final_views) const {
    const int row = ptx::warp_uniform(warp % down);
    const int col = ptx::warp_uniform(warp / down);
    const int count = ptx::warp_uniform(segment.count);
    if (col >= across + kNormalized) {
#pragma unroll 1
      for (int first = 0; first < count + CHUNK_TOKENS; first += CHUNK_TOKENS) ptx::barrier_sync();
      return;
    }

    // Load the state.
    WarpState<T> warp_state{col % 4, kNormalized && col == across};
    const StateTileView start{segment.state_in<float>(), row * WARP_TILE_ROWS, first_col + col * WARP_TILE_COLS};
    if (start.exists())
      warp_state.for_each(
          [&](float &value, int i, int j) { value = read_or_zero(start.at(warp_state.has_ones, i, j)); });
    if (warp_state.lane == 0)
      final_views[warp] = {segment.state_out<float>(), row * WARP_TILE_ROWS, first_col + col * WARP_TILE_COLS,
                           segment.strip == 0};
    const uint32_t corner = 4 * (warp_state.lane / 4 * PARTIAL_PITCH +
                                 (warp_state.has_ones ? 64 : col * WARP_TILE_COLS) + warp_state.lane % 4 * 2);

    // Mainloop.
    uint32_t stage = stages_base;
    for (int first = 0; first < count; first += CHUNK_TOKENS, advance(stage)) {
      ptx::barrier_sync();
      if (pass.has_output) {
        float acc[4][4] = {};
        warp_state.compute_output(key_panel(stage, row) + PANEL_BYTES, key_panel(stage, row), stage, acc);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int token = i / 4 * 16 + i % 2 * 8, n = i / 2 % 2;
          const uint32_t to = partial(first, row) + corner + 4 * (token * PARTIAL_PITCH + 8 * n);
          if (n == 0 || !warp_state.has_ones) ptx::st_shared_v2(to, acc[i / 2][i % 2 * 2], acc[i / 2][i % 2 * 2 + 1]);
        }
      }
      warp_state.update(key_panel(stage, row), stage);
    }
    ptx::barrier_sync();

    // Store the state.
    const StateTileView end = final_views[(threadIdx.x - PRODUCER_THREADS) / 32];
    if (!end.exists()) return;
    warp_state.for_each([&](float value, int i, int j) {
      float *at = end.at(warp_state.has_ones, i, j);
      if (at && (!warp_state.has_ones || (j == 0 && end.writes_sums))) *at = value;
    });
  }
};

template <class T, bool kNormalized>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(128) uint8_t smem[];
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const Block block{segment, segment.pass, ptx::smem_address(smem) + CHUNKED_HEADER_BYTES};
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - PRODUCER_THREADS / 32;
  // Where each warp's final state goes waits in shared memory, to spare the mainloop's registers.
  static_assert(sizeof(StateTileView) * (CHUNKED_THREADS - PRODUCER_THREADS) / 32 <= CHUNKED_HEADER_BYTES);
  if (warp < 0) {
    block.producer<T, kNormalized>();
  } else {
    block.consumer<T, kNormalized>(warp, reinterpret_cast<StateTileView *>(smem));
  }
}

// Launch bounds of 512 threads cap the registers at 128, which lets two blocks of 256 share a Hopper SM.
constexpr int kPlainThreads = blocks_on_hopper(2) == 2 ? 512 : CHUNKED_THREADS;

#define MXP_DEFINE(T, name, normalized)                                                   \
  MXP_KERNEL(name##_##T, CausalParams, normalized ? CHUNKED_THREADS : kPlainThreads, 1) { \
    run<T, normalized>(p, this_tile(first));                                              \
  }
MXP_FOR_HALVES(MXP_DEFINE, plain, false)
MXP_DEFINE(bf16, normalized, true)

}  // namespace mxp
