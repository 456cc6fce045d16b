// y = x * dequantize(w)^T for up to 8 or 16 tokens a block: the body of both streaming kernels.
//
// The weight is `mma.sync`'s A operand. A step is a slice of 128 bytes from each of a tile's 16 rows; each warp copies
// its own steps ahead into its own ring in shared memory, so the main loop has no block-wide barrier. A lane gets one
// word of every 16 bytes. That is not the order along K that the instruction names, but a sum does not care so long as
// x is read in the same order. x stays in registers while a warp takes that slice of each of the block's tiles. Warps,
// and on Hopper the blocks of a cluster, share out K, and their partial sums are added in a fixed order at the end.
//
// Reading the weight bounds the speed for a few tokens; towards 16, shared memory and every block's reading of x do.
//
// The planner guarantees that k is a multiple of what one fetch of scales covers, that every row of x and the weight is
// aligned to 16 bytes, and that a block's rows can be indexed with 32 bits.
#pragma once

#include "matmul/decoders.cuh"
#include "ptx/cluster.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A warp's place in its steps.
struct Cursor {
  int slice, row, steps_left;
};

// How the warps of a cluster share out its steps. In each full pass a warp takes one slice of every tile. The slices
// that are left over are dealt out evenly, in order, as each warp's tail.
struct Share {
  const StreamShape &shape;
  const Rows &rows;
  const int rank, warp = ptx::warp_uniform(threadIdx.x / 32);
  const int tiles = (rows.count + STREAM_TILE_ROWS - 1) / STREAM_TILE_ROWS;
  Cursor start, tail;

  __device__ __forceinline__ Share(const StreamShape &shape, const Rows &rows, int rank)
      : shape(shape), rows(rows), rank(rank) {
    const uint32_t worker = rank * (blockDim.x / 32) + warp, spare = shape.spare_slices * tiles;
    const uint32_t first = spare * worker >> shape.worker_shift, end = spare * (worker + 1) >> shape.worker_shift;
    // Exact for such small numbers, and quicker than dividing integers.
    const int slice = ptx::warp_uniform(__fdividef(first + 0.5f, tiles));
    tail = {(shape.passes << shape.worker_shift) + slice, static_cast<int>(first - slice * tiles) * STREAM_TILE_ROWS,
            static_cast<int>(end - first)};
    start = shape.passes == 0 ? tail : Cursor{static_cast<int>(worker), 0, shape.passes * tiles + tail.steps_left};
  }

  __device__ __forceinline__ void advance(Cursor &at) const {
    at.row += STREAM_TILE_ROWS;
    if (at.row >= rows.count) at.row = 0, at.slice += at.steps_left > tail.steps_left ? 1 << shape.worker_shift : 1;
    if (--at.steps_left == tail.steps_left) at = tail;
  }

  // The partial sums are float4s: rows g and g + 8 of a tile by a pair of tokens. One warp's slots for a tile go by
  // octet of tokens, then g, then pair.
  __device__ __forceinline__ int first_slot(int warp, int tile) const {
    return (warp * tiles + tile) << (3 + shape.pair_shift);
  }
  __device__ __forceinline__ int octet_shift() const { return min(shape.pair_shift, 2); }
};

// A slice of x: for each octet of tokens, token g's values under this lane's word of each chunk.
template <class T, class Decode, int kOctets>
struct XSlice {
  static constexpr int kChunk = 16 * Decode::kPerByte;
  uint32_t words[kOctets][8][2 * Decode::kPerByte];

  // Where this lane's values start in each octet. Tokens past the last repeat it, and their sums are dropped.
  struct Source {
    const T *lines[kOctets];
    int k;

    __device__ __forceinline__ Source(const MatmulParams &p, RowTile tokens) : k(p.k) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const int64_t token = tokens.first + min(8 * octet + static_cast<int>(threadIdx.x % 32 / 4), tokens.count - 1);
        lines[octet] = ptx::keep_in_register(reinterpret_cast<const T *>(p.x) + token * p.x_row_stride +
                                             threadIdx.x % 4 * (kChunk / 4));
      }
    }

    __device__ __forceinline__ void prefetch(int slice) const {
      const int col = slice * Decode::kSliceValues + threadIdx.x % 4 * (Decode::kSliceValues / 4);
      if (col < k) ptx::prefetch_l1(lines[0] + col);
    }
  };

  // Values past k are zeros.
  __device__ __forceinline__ void load(const Source &source, int slice) {
    const int col = slice * Decode::kSliceValues, left = source.k - col;
    const auto each = [&](auto inside) {
#pragma unroll
      for (int i = 0; i < 8 * kOctets; ++i)
        ptx::ld_global_or_zero(words[i / 8][i % 8], source.lines[i / 8] + col + i % 8 * kChunk, inside(i % 8));
    };
    if (left >= Decode::kSliceValues) {
      each([](int) { return true; });
    } else {
      each([&](int chunk) { return chunk * kChunk < left; });
    }
  }
};

template <class T, class Decode, int kOctets>
__device__ __forceinline__ void multiply_step(const Decode &decoder, const uint32_t (&words)[4][4],
                                              const typename Decode::Scales &scales,
                                              const XSlice<T, Decode, kOctets> &x, float (&sums)[kOctets][4]) {
  uint32_t scale;
#pragma unroll
  for (int chunk = 0; chunk < 8; ++chunk) {
    if (16 * chunk % Decode::Scales::kBytes == 0) scale = scales.of_own_word(16 * chunk);
#pragma unroll
    for (int part = 0; part < Decode::kPerByte; ++part) {
      uint32_t a[4];
#pragma unroll
      for (int r = 0; r < 4; ++r)
        a[r] = decoder.pair(words[chunk / 2][chunk % 2 * 2 + r % 2], Decode::pick(2 * part + r / 2), scale, r % 2);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        ptx::mma<T>(sums[octet], a, x.words[octet][chunk][2 * part], x.words[octet][chunk][2 * part + 1]);
    }
  }
}

// Adds up the warps' partial sums and finishes them, a slot for each thread.
template <int kWarps>
__device__ __forceinline__ void finish(const EpilogueOp &epilogue_op, const Share &share, RowTile tokens,
                                       float4 *partials) {
  const int slots = share.first_slot(1, 0), slot_shift = 3 + share.shape.pair_shift, octet_shift = share.octet_shift();
  const auto add = [](float4 a, float4 b) { return float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  const auto finish_slot = [&](int i, float4 total) {
    const int tile = i >> slot_shift, slot = i - (tile << slot_shift);
    const int token = slot / 32 * 8 + 2 * (slot & ((1 << octet_shift) - 1)),
              row = tile * STREAM_TILE_ROWS + (slot >> octet_shift) % 8;
    float sums[] = {total.x, total.y, total.z, total.w};
    epilogue_op.store_fragment(tokens.first + token, tokens.count - token, share.rows.first + row,
                               share.rows.count - row, sums);
  };
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < slots; i += 32 * kWarps) {
    float4 total = partials[i];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) total = add(total, partials[warp * slots + i]);
    if (share.shape.split == 1) {
      finish_slot(i, total);
    } else {
      partials[i] = total;
    }
  }
  if (share.shape.split == 1) return;
  ptx::cluster_sync();
#pragma unroll 1
  for (int i = threadIdx.x + share.rank * slots / 2; i < (share.rank + 1) * slots / 2; i += 32 * kWarps) {
    finish_slot(i, add(partials[i], ptx::ld_shared_cluster(ptx::smem_address(partials + i), 1 - share.rank)));
  }
  // No block may leave while the other still reads its shared memory.
  ptx::cluster_sync_relaxed();
}

// A Ring brings a warp's steps into its stages: `fill` starts the next copy into a fresh one, `await` gives the next
// step's offset, and `release` comes once all lanes have used it. Chunk c of a step's row r lands at place c ^ r % 8 of
// the row, and what lies outside the weight as zeros.
template <class T, class Format, int kTokens, class Ring, class Params>
__device__ __forceinline__ void stream(const Params &params, Tile tile) {
  using Decode = Decoder<T, Format>;
  constexpr int kOctets = kTokens / 8;
  const MatmulParams &p = params.matmul;
  const StreamShape &shape = params.shape;
  extern __shared__ __align__(1024) uint4 memory[];
  Tables &tables = *reinterpret_cast<Tables *>(memory);
  uint4 *partials = memory + (STREAM_RINGS_AT + Ring::kWarps * STREAM_RING_BYTES) / sizeof(uint4);
  const Rows rows = Rows::find(p, tile.x >> (shape.split - 1), shape.tiles * STREAM_TILE_ROWS);
  // Only with experts does finding the weight have to wait for earlier kernels.
  if (p.groups.ends) ptx::griddepcontrol_wait();
  const RowTile tokens = find_row_tile<kTokens>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  const Share share(shape, rows, tile.x & (shape.split - 1));
  const uint32_t buffers = ptx::smem_address(memory) + STREAM_RINGS_AT + share.warp * STREAM_RING_BYTES;
  Ring ring(params, share, matrix, Decode::kPerByte, buffers, ptx::smem_address(memory) + TABLE_BYTES);
  Decode decoder(matrix, rows.first, p.k, tables);
  const int lane = threadIdx.x % 32, g = ptx::keep_in_register(lane / 4), q = lane % 4;
  // Rows past the last repeat its scales, and their sums are dropped.
  const auto fetch_scales = [&](Cursor at) {
    return decoder.fetch({min(at.row + g, rows.count - 1), min(at.row + g + 8, rows.count - 1)}, at.slice);
  };
  XSlice<T, Decode, kOctets> x;
  // The table is filled while the first loads are under way, unless so much x is among them that it would be held up.
  constexpr bool kTableFirst = kOctets > 1;
  if (kTableFirst) Decode::fill_byte_table(tables, rows.product.weight);
  if (!p.groups.ends) ptx::griddepcontrol_wait();

  // Requests are served roughly in order, so only what the first step needs is asked for now.
  Cursor at = share.start;
  typename Decode::Fetched fetched = fetch_scales(at);
  ring.fill();
  const typename decltype(x)::Source x_source(p, tokens);
  x.load(x_source, at.slice);
  if (!kTableFirst) Decode::fill_byte_table(tables, rows.product.weight);
  const bool has_slots = kOctets > 1 || ptx::keep_in_register(int{q < 1 << shape.pair_shift});
  uint4 *const slots =
      partials + ptx::keep_in_register(share.first_slot(share.warp, 0) + (g << share.octet_shift()) + q);
  // Without a full pass, a warp may never reach some of its slots.
#pragma unroll 1
  for (int i = lane; shape.passes == 0 && i < share.first_slot(1, 0); i += 32)
    partials[share.first_slot(share.warp, 0) + i] = {};
  const int first_pass_end = ptx::warp_uniform(shape.passes == 0 ? INT32_MAX : share.start.steps_left - share.tiles);
  const uint32_t read_at = ptx::keep_in_register(buffers + lane % 16 * SLICE_BYTES + 16 * (lane / 16 ^ lane % 8));
  const float factor = Decode::last_factor(matrix);
  decoder.finish_tables(tables, matrix, [] { __syncthreads(); });
#pragma unroll
  for (int stage = 1; stage < STREAM_STAGES; ++stage) ring.fill();

  while (at.steps_left > 0) {
    // Loads into registers are waited for all together, so the next scales are fetched only after these are used.
    const typename Decode::Scales scales = decoder.scales(fetched);
    const Cursor now = at;
    share.advance(at);
    fetched = fetch_scales(at);
    // With more tokens, x would not stay in L1.
    if (kOctets == 1 && at.slice != now.slice) x_source.prefetch(at.slice);
    // words[i] has chunk 2i of rows g and g + 8, and then chunk 2i + 1 of both.
    uint32_t words[4][4];
    const uint32_t step = read_at + ring.await();
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::ldmatrix(words[i], step ^ 32 * i);
    uint4 *slot = slots + (now.row / 2 << shape.pair_shift);
    float sums[kOctets][4] = {};
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (has_slots && now.steps_left <= first_pass_end) unpack_vec<f32>(slot[32 * octet], sums[octet]);
    }
    multiply_step(decoder, words, scales, x, sums);
    if (at.slice != now.slice && at.steps_left > 0) x.load(x_source, at.slice);
    ring.release();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (has_slots) slot[32 * octet] = pack_vec<f32>(sums[octet]);
    }
  }
  const EpilogueOp epilogue_op = EpilogueOp::of(p.epilogue, rows.product.output, tokens.group, factor);
  finish<Ring::kWarps>(epilogue_op, share, tokens, reinterpret_cast<float4 *>(partials));
}

}  // namespace mxp
