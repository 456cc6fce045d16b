// A pass of the causal product 32 tokens at a time, on the tensor cores of any GPU from sm_80 on:
//
//     out = Q * state + mask(Q * K^T) * V        state += K^T * V
//
// A warp keeps a patch of the state, 64 rows by 16 columns, in f32 registers. It keeps it transposed, since the sums of
// one product are then laid out as the next needs its second operand, and computes the scores over its own rows, so
// that warps share nothing but their inputs. Each row of patches leaves its part of the output in a sheet of shared
// memory, and four more warps add the sheets up and fetch the inputs while the next chunk is multiplied. For the
// normalized form one more column of warps has ones for its values. Memory bounds the speed up to a width of 64, and
// shared memory beyond.
//
// The state and the scores go to the tensor cores in T. For f16, each warp first scales them by a power of two.
//
// The planner guarantees widths that are multiples of 8, and series aligned to 16 bytes.

#include "causal/chunks.cuh"
#include "ptx/barrier.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "tile/vec.cuh"

namespace mxp {

static_assert(CHUNK_TOKENS == 32 && PATCH_ROWS == 64 && PATCH_COLS == 16);

template <class T>
struct Patch {
  // Which 16 of the values' columns it has, or if it has ones for values instead.
  const int column;
  const bool has_ones;
  const int lane = threadIdx.x % 32;
  // Tile t has the state's rows from 8t on as its columns.
  float state[PATCH_ROWS / 8][4] = {};

  // Calls visit(value, row, col).
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < PATCH_ROWS / 2; ++i)
      visit(state[i / 4][i % 4], i / 4 * 8 + lane % 4 * 2 + i % 2, i / 2 % 2 * 8 + lane / 4);
  }

  // Four 8x8 matrices of a panel, from token `16 * half` and chunk `2 * pair` on: tokens first, or chunks first.
  __device__ __forceinline__ uint32_t by_tokens(uint32_t panel, int half, int pair) const {
    return panel + (swizzle_128b(lane % 16, lane / 16) ^ 32 * pair) + 16 * half * kSwizzleBytes;
  }

  __device__ __forceinline__ uint32_t by_chunks(uint32_t panel, int half, int pair) const {
    return panel + (swizzle_128b(lane / 16 * 8 + lane % 8, lane / 8 % 2) ^ 32 * pair) + 16 * half * kSwizzleBytes;
  }

  // The patch's columns of each half's values, transposed: as a second operand by tokens, or as a first by chunks.
  __device__ __forceinline__ void load_values(uint32_t address, uint32_t (&v)[2][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::ldmatrix_trans(v[half], address + 16 * half * kSwizzleBytes);
#pragma unroll
      for (uint32_t &pair : v[half]) pair = has_ones ? pack<T>(1, 1) : pair;
    }
  }

  // Adds to zeros. out[2 * half + n] is 16 tokens by 8 columns.
  __device__ __forceinline__ void multiply(uint32_t queries, uint32_t keys, uint32_t values, float (&out)[4][4]) const {
    // The first half's tokens meet only its keys, in tiles 0 and 1; the second's meet all four tiles' worth.
    float scores[6][4] = {};
    const Scale state_scale = Scale::of<T>(state[0], PATCH_ROWS / 2);
#pragma unroll
    for (int pair = 0; pair < PATCH_ROWS / 16; ++pair) {
      uint32_t q[2][4], k[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        ptx::ldmatrix(q[half], by_tokens(queries, half, pair)), ptx::ldmatrix(k[half], by_chunks(keys, half, pair));
#pragma unroll
      for (int i = 0; i < 6; ++i) ptx::mma<T>(scores[i], q[i >= 2], k[i >= 4][i % 2 * 2], k[i >= 4][i % 2 * 2 + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::mma<T>(out[i], q[i / 2], state_scale.narrow<T>(state[2 * pair], i % 2),
                    state_scale.narrow<T>(state[2 * pair + 1], i % 2));
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int key = i / 4 % 2 * 8 + lane % 4 * 2 + i % 2, query = i / 2 % 2 * 8 + lane / 4;
      if (key > query) scores[i / 8 * 4 + i / 4 % 2][i % 4] = 0;
    }
    uint32_t v[2][4];
    load_values(by_tokens(values, 0, column), v);
    const Scale score_scale = Scale::of<T>(scores[0], 24);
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

  // Tensor cores cut sums off, so each chunk's terms are added to the state apart.
  __device__ __forceinline__ void update(uint32_t keys, uint32_t values) {
    uint32_t v[2][4];
    load_values(by_chunks(values, 0, column), v);
#pragma unroll
    for (int pair = 0; pair < PATCH_ROWS / 16; ++pair) {
      float added[2][4] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t k[4];
        ptx::ldmatrix_trans(k, by_tokens(keys, half, pair));
#pragma unroll
        for (int n = 0; n < 2; ++n) ptx::mma<T>(added[n], v[half], k[2 * n], k[2 * n + 1]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) state[2 * pair + i / 4][i % 4] += added[i / 4][i % 4];
    }
  }
};

// Adds up a chunk's sheets. A thread takes four columns of four tokens.
template <class T, bool kNormalized>
__device__ __forceinline__ void write_output(const Cursor<T> &out, int thread, uint32_t sheets, int count, int first,
                                             float eps) {
  float sums[4][4] = {}, denominators[4] = {};
#pragma unroll 1
  for (uint32_t line = sheets + thread / 16 * 4 * SHEET_PITCH; count > 0; --count, line += SHEET_BYTES) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float part[4];
      unpack_vec<f32>(ptx::ld_shared_v4(line + 8 * i * 4 * SHEET_PITCH + thread % 16 * 16), part);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] += part[j];
      if (kNormalized) denominators[i] += ptx::ld_shared_f32(line + 8 * i * 4 * SHEET_PITCH + 4 * 64);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int position = first + 8 * i + thread / 16;
#pragma unroll
    for (int j = 0; j < (kNormalized ? 4 : 0); ++j) sums[i][j] *= ptx::rcp_approx(denominators[i] + eps);
    if (position < out.end) store_from_f32(out.at(position), sums[i]);
  }
}

// What both kinds of warp know. They meet at one barrier before each chunk, and at one after the last.
struct Block {
  const Segment &segment;
  const Pass &pass = segment.pass;
  const uint32_t ring;
  const int down = ptx::warp_uniform(pass.geometry.down), across = pass.geometry.across,
            stages = ptx::warp_uniform(pass.geometry.depth);
  const int first_col = segment.strip * across * PATCH_COLS;
  const uint32_t stage_bytes = (1 + 2 * down) * PANEL_BYTES, sheets = ring + stages * stage_bytes;

  __device__ __forceinline__ void advance(uint32_t &stage) const {
    stage = stage + stage_bytes == sheets ? ring : stage + stage_bytes;
  }
  static __device__ __forceinline__ uint32_t key_panel(uint32_t stage, int row) {
    return stage + (1 + 2 * row) * PANEL_BYTES;
  }
  __device__ __forceinline__ uint32_t sheet(int first, int row) const {
    return sheets + (first / CHUNK_TOKENS % 2 * down + row) * SHEET_BYTES;
  }

  template <class T, bool kNormalized>
  __device__ __forceinline__ void move() const {
    const int end_col = min(first_col + across * PATCH_COLS, pass.value.width),
              out_col = first_col + threadIdx.x % 16 * 4;
    Feeder<T, CHUNK_TOKENS> feeder(segment, ring, down, first_col, end_col);
    const bool has_output = pass.has_output;
    const Cursor<T> out = segment.cursor<T>(pass.out, out_col);
    const float eps = segment.p.eps;
    for (int first = 0; first < segment.count + CHUNK_TOKENS; first += CHUNK_TOKENS) {
      feeder.await();
      if (kNormalized) feeder.apply_feature(first);
      ptx::barrier_sync();
      feeder.copy();
      if (has_output && first > 0 && out_col < end_col)
        write_output<T, kNormalized>(out, threadIdx.x, sheet(first - CHUNK_TOKENS, 0), down, first - CHUNK_TOKENS, eps);
    }
  }

  // `warp` counts from the first that multiplies. Another pass of the launch may have needed more than this one does.
  template <class T, bool kNormalized>
  __device__ __forceinline__ void multiply(int warp, Place *places) const {
    const int row = ptx::warp_uniform(warp % down), col = ptx::warp_uniform(warp / down),
              count = ptx::warp_uniform(segment.count);
    if (col >= across + kNormalized) {
#pragma unroll 1
      for (int first = 0; first < count + CHUNK_TOKENS; first += CHUNK_TOKENS) ptx::barrier_sync();
      return;
    }
    Patch<T> patch{col % 4, kNormalized && col == across};
    const Place start{segment.state_in<float>(), row * PATCH_ROWS, first_col + col * PATCH_COLS};
    if (start.exists())
      patch.for_each([&](float &value, int i, int j) { value = read_or_zero(start.at(patch.has_ones, i, j)); });
    if (patch.lane == 0)
      places[warp] = {segment.state_out<float>(), row * PATCH_ROWS, first_col + col * PATCH_COLS, segment.strip == 0};
    const uint32_t corner =
        4 * (patch.lane / 4 * SHEET_PITCH + (patch.has_ones ? 64 : col * PATCH_COLS) + patch.lane % 4 * 2);
    uint32_t stage = ring;
    for (int first = 0; first < count; first += CHUNK_TOKENS, advance(stage)) {
      ptx::barrier_sync();
      if (pass.has_output) {
        float sums[4][4] = {};
        patch.multiply(key_panel(stage, row) + PANEL_BYTES, key_panel(stage, row), stage, sums);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int token = i / 4 * 16 + i % 2 * 8, n = i / 2 % 2;
          const uint32_t to = sheet(first, row) + corner + 4 * (token * SHEET_PITCH + 8 * n);
          if (n == 0 || !patch.has_ones) ptx::st_shared_v2(to, sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
        }
      }
      patch.update(key_panel(stage, row), stage);
    }
    ptx::barrier_sync();
    const Place end = places[(threadIdx.x - MOVERS) / 32];
    if (!end.exists()) return;
    patch.for_each([&](float value, int i, int j) {
      float *at = end.at(patch.has_ones, i, j);
      if (at && (!patch.has_ones || (j == 0 && end.writes_sums))) *at = value;
    });
  }
};

template <class T, bool kNormalized>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(128) uint8_t memory[];
  ptx::griddepcontrol_wait();
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const Block block{segment, segment.pass, ptx::smem_address(memory) + CHUNKED_HEAD_BYTES};
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - MOVERS / 32;
  // Where each patch goes waits in shared memory, which spares the registers.
  static_assert(sizeof(Place) * (CHUNKED_THREADS - MOVERS) / 32 <= CHUNKED_HEAD_BYTES);
  warp < 0 ? block.move<T, kNormalized>() : block.multiply<T, kNormalized>(warp, reinterpret_cast<Place *>(memory));
}

// Allowing for 512 threads lets two blocks of 256 share a Hopper multiprocessor.
constexpr int kPlainThreads = blocks_on_hopper(2) == 2 ? 512 : CHUNKED_THREADS;

#define MXP_DEFINE(T, name, normalized)                                                   \
  MXP_KERNEL(name##_##T, CausalParams, normalized ? CHUNKED_THREADS : kPlainThreads, 1) { \
    run<T, normalized>(p, this_tile(first));                                              \
  }
MXP_FOR_HALVES(MXP_DEFINE, plain, false)
MXP_DEFINE(bf16, normalized, true)

}  // namespace mxp
