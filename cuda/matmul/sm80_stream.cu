// y = x * dequantize(w)^T for up to 8 or 16 tokens a block, on any GPU from sm_80 on. Reading the weight bounds it.
//
// The weight is `mma.sync`'s A operand, and goes from global memory straight to registers: a step is a slice of 128 bytes
// from each of 16 rows. A lane's 16 contiguous bytes are not in the order that the instruction names, but a sum does not
// care, so long as x is read in the same order. x stays in registers while a warp takes that slice of each of the
// block's tiles. Warps share out K and meet only at the end, when their partial sums are added in a fixed order.
//
// The planner guarantees that k is a multiple of 32, that every row of x and the weight is aligned to 16 bytes, and that
// a block's rows can be indexed with 32 bits.

#include "matmul/decoders.cuh"
#include "ptx/mma.cuh"

#ifndef DEPTH
#define DEPTH 2
#endif

namespace mxp {

// A warp's place in its steps, which go through its tiles for each of its slices in turn.
struct Cursor {
  int slice, tile;
};

template <class T, class Format, int kTokens>
struct Streamer {
  using Decode = Decoder<T, Format>;
  // The steps whose loads are in flight.
  static constexpr int kDepth = DEPTH;
  static constexpr int kOctets = kTokens / 8, kChunkValues = 16 * Decode::kPerByte;

  struct Step {
    // By half of the slice, and then by row.
    uint4 chunks[2][2];
    typename Decode::Fetched scales;
  };

  const StreamParams &p;
  const Rows &rows;
  const RowTile tokens;
  const Matrix matrix;
  Decode decoder;
  const uint8_t *const data;
  const int row_bytes, stride_bytes, slices, tiles;
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  const int k_warps = 1 << p.shape.k_shift, tile_step = STREAM_WARPS >> p.shape.k_shift;
  const int k_warp = threadIdx.x / 32 & (k_warps - 1), first_tile = threadIdx.x / 32 >> p.shape.k_shift;
  // For each octet of tokens and half of the slice, token g's values under this lane's chunk.
  uint4 x[kOctets][2][kChunkValues / 8];

  __device__ __forceinline__ Streamer(const StreamParams &p, const Rows &rows, RowTile tokens, const Tables &tables)
      : p(p), rows(rows), tokens(tokens), matrix{rows.product.weight, tokens.group}, decoder(matrix, rows.first, p.matmul.k, tables),
        data(matrix.data() + (matrix.index(rows.first, 0) >> (Decode::kPerByte - 1))), row_bytes(decoder.k / Decode::kPerByte),
        stride_bytes(static_cast<int>(matrix.p.stored_cols) / Decode::kPerByte), slices((row_bytes + SLICE_BYTES - 1) / SLICE_BYTES),
        tiles((rows.count + STREAM_TILE_ROWS - 1) / STREAM_TILE_ROWS) {}

  __device__ __forceinline__ Cursor start() const { return {first_tile < tiles ? k_warp : slices, first_tile}; }

  __device__ __forceinline__ void advance(Cursor &at) const {
    at.tile += tile_step;
    if (at.tile >= tiles) at = {at.slice + k_warps, first_tile};
  }

  // Rows past the last, and bytes past k, repeat the last: the first are dropped, and the second meet zeros in x.
  __device__ __forceinline__ int row(Cursor at, int line) const { return min(at.tile * STREAM_TILE_ROWS + line, rows.count - 1); }
  __device__ __forceinline__ const uint8_t *address(int row, Cursor at, int byte) const {
    return data + static_cast<uint32_t>(row * stride_bytes + min(at.slice * SLICE_BYTES + byte, row_bytes - 16));
  }

  __device__ __forceinline__ void prefetch(Cursor &at) const {
    if (at.slice < slices) ptx::prefetch_to_l2(address(row(at, threadIdx.x % 32 / 2), at, threadIdx.x % 2 * 64));
    advance(at);
  }

  // Returns where prefetching is to go on from.
  __device__ __forceinline__ Cursor warm_up() const {
    Cursor at = start();
#pragma unroll 1
    for (int i = 0; i < kDepth + p.shape.lookahead; ++i) prefetch(at);
#pragma unroll 1
    for (int line = threadIdx.x / 8; line < rows.count; line += STREAM_WARPS * 4) decoder.prefetch_scales(line, 0, decoder.k, threadIdx.x % 8, 8);
    return at;
  }

  __device__ __forceinline__ void load(Step &step, Cursor &at) const {
    if (at.slice < slices) {
      const int mine[] = {row(at, g), row(at, g + 8)};
#pragma unroll
      for (int i = 0; i < 4; ++i) step.chunks[i % 2][i / 2] = ptx::load_16_bytes_once(address(mine[i / 2], at, i % 2 * 64 + 16 * q));
      step.scales = decoder.fetch(mine, at.slice);
    }
    advance(at);
  }

  __device__ __forceinline__ void load_x(int slice) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int token = 8 * octet + g;
      const T *from = reinterpret_cast<const T *>(p.matmul.x) + (tokens.first + token) * p.matmul.x_row_stride;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int col = slice * Decode::kSliceValues + (4 * half + q) * kChunkValues, next = col + k_warps * Decode::kSliceValues;
#pragma unroll
        for (int i = 0; i < kChunkValues / 8; ++i) {
          x[octet][half][i] = token < tokens.count && col < decoder.k ? ptx::load_16_bytes(from + col + 8 * i) : uint4{};
        }
        if (token < tokens.count && next < decoder.k) ptx::prefetch_to_l1(from + next);
      }
    }
  }

  static __device__ __forceinline__ uint32_t word(const uint4 &vector, int i) {
    return i == 0 ? vector.x : i == 1 ? vector.y : i == 2 ? vector.z : vector.w;
  }

  // A float4 is (row g, row g + 8) by a pair of tokens.
  __device__ __forceinline__ float4 *partial(float4 *partials, int tile, int warp, int g, int pair) const {
    return partials + (((tile << p.shape.k_shift) + warp) * 8 + g) * p.shape.token_pairs + pair;
  }

  __device__ __forceinline__ void multiply(const Step &step, Cursor at, float4 *partials) const {
    const typename Decode::Scales scales = decoder.scales(step.scales);
    // The halves sum apart, which keeps two chains of products in flight.
    float sums[2][kOctets][4] = {};
    uint32_t scale[2];
#pragma unroll
    for (int i = 0; i < kChunkValues / 4; ++i) {
      const int byte = 4 * i / Decode::kPerByte;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (byte % Decode::Scales::kBytes == 0) scale[half] = scales.own(half, byte);
        uint32_t a[4];
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const uint32_t codes = word(step.chunks[half][r % 2], byte / 4);
          a[r] = decoder.pair(Decode::kPerByte == 2 ? codes : codes >> r / 2 * 16, Decode::pick_byte(byte % 4 + r / 2), scale[half], r % 2);
        }
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          ptx::mma<T>(sums[half][octet], a, word(x[octet][half][i / 2], i % 2 * 2), word(x[octet][half][i / 2], i % 2 * 2 + 1));
        }
      }
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (4 * octet + q >= p.shape.token_pairs) continue;
      float4 &slot = *partial(partials, at.tile, k_warp, g, 4 * octet + q);
      const float4 before = at.slice == k_warp ? float4{} : slot;
      const auto total = [&](int i) { return sums[0][octet][i] + sums[1][octet][i]; };
      slot = {before.x + total(0), before.y + total(1), before.z + total(2), before.w + total(3)};
    }
  }

  __device__ __forceinline__ void run(Cursor ahead, Tables &tables, float4 *partials) {
    Step steps[kDepth];
    Cursor loading = start(), at = loading;
#pragma unroll
    for (Step &step : steps) load(step, loading);
    load_x(at.slice);
    decoder.finish_tables(tables, matrix, [] { __syncthreads(); });
    while (at.slice < slices) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (at.slice >= slices) continue;
        Step &step = steps[i];
        if (p.shape.rolling) prefetch(ahead);
        multiply(step, at, partials);
        advance(at);
        if (at.tile == first_tile && at.slice < slices) load_x(at.slice);
        load(step, loading);
      }
    }
    const Finisher finisher(p.matmul.epilogue, rows.product.output, tokens.group);
    const float factor = Decode::last_factor(matrix);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < tokens.count * rows.count; i += 32 * STREAM_WARPS) {
      const int token = i / rows.count, line = i % rows.count;
      float sum[1] = {};
      for (int warp = 0; warp < min(k_warps, slices); ++warp) {
        sum[0] += reinterpret_cast<float *>(partial(partials, line / 16, warp, line % 8, token / 2))[line / 8 % 2 * 2 + token % 2];
      }
      sum[0] *= factor;
      finisher.finish(tokens.first + token, rows.first + line, sum);
    }
  }
};

template <class T, class Format, int kTokens>
__device__ __forceinline__ void stream(const StreamParams &p, Tile tile) {
  extern __shared__ float4 memory[];
  Tables &tables = *reinterpret_cast<Tables *>(memory);
  const Rows rows = Rows::find(p.matmul, tile.x, p.shape.tiles * STREAM_TILE_ROWS);
  Decoder<T, Format>::fill_byte_table(tables, rows.product.weight);
  // Only with experts does finding the weight have to wait for earlier kernels.
  const bool grouped = p.matmul.groups.ends;
  if (grouped) ptx::await_earlier_kernels();
  const RowTile tokens = find_row_tile<kTokens>(p.matmul.groups, tile.y);
  if (!has_work(p.matmul, rows, tokens)) return;
  Streamer<T, Format, kTokens> streamer(p, rows, tokens, tables);
  const Cursor ahead = streamer.warm_up();
  if (!grouped) ptx::await_earlier_kernels();
  streamer.run(ahead, tables, memory + sizeof(Tables) / sizeof(float4));
}

#define MXP_DEFINE(T, name, Format, tokens, blocks) \
  MXP_KERNEL(stream_##name##_##tokens##_##T, StreamParams, 32 * STREAM_WARPS, blocks) { stream<T, Format, tokens>(p, this_tile(first)); }
MXP_FOR_DECODERS(MXP_DEFINE, 8, 2)
MXP_FOR_DECODERS(MXP_DEFINE, 16, 1)

}  // namespace mxp
