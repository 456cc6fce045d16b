// y = x * dequantize(w)^T for up to 8 or 16 tokens a block: the body of both streaming kernels.
//
// The weight is `mma.sync`'s A operand. A step is a slice of 128 bytes from each of 16 rows; each warp copies its own
// steps ahead into its own ring in shared memory, so the main loop has no barrier. A lane gets one word of every 16 bytes.
// That is not the order along K that the instruction names, but a sum does not care so long as x is read in the same
// order. x stays in registers while a warp takes that slice of each of the block's tiles. Warps, and on Hopper the blocks
// of a cluster, share out K, and their partial sums are added in a fixed order at the end.
//
// Reading the weight bounds the speed, with shared memory and instruction issue close behind.
//
// The planner guarantees that k is a multiple of 32, that every row of x and the weight is aligned to 16 bytes, and that
// a block's rows can be indexed with 32 bits.
#pragma once

#include "matmul/decoders.cuh"
#include "ptx/cluster.cuh"
#include "ptx/mma.cuh"

namespace mxp {

// The offset of the stage after this one.
__device__ __forceinline__ int next_stage(int offset) {
  return offset == (STREAM_STAGES - 1) * STREAM_STEP_BYTES ? 0 : offset + STREAM_STEP_BYTES;
}

// How a block's warps share out its rows and the slices of K. A warp goes through its tiles for each of its slices in turn.
struct Share {
  const StreamShape &shape;
  const Rows &rows;
  const int rank, slices;
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const int k_warp = warp & ((1 << shape.k_shift) - 1);
  const int first_row = (warp >> shape.k_shift) * STREAM_TILE_ROWS;
  const int first_slice = first_row < rows.count ? (rank << shape.k_shift) + k_warp : slices;

  // Moves from a step's slice and first row to the next one's.
  __device__ __forceinline__ void advance(int &slice, int &row) const {
    row += shape.row_step;
    if (row >= rows.count) row = first_row, slice += shape.slice_step;
  }

  // Calls visit(slice, row) for the steps that are worth prefetching.
  template <class Visit>
  __device__ __forceinline__ void for_first_steps(Visit visit) const {
#pragma unroll 1
    for (int i = 0, slice = first_slice, row = first_row; i < shape.warm_steps && slice < slices; ++i, advance(slice, row)) visit(slice, row);
  }

  // The partial sums are float4s: rows g and g + 8 of a tile by a pair of tokens. One warp's slots for a tile go by octet
  // of tokens, then g, then pair.
  __device__ __forceinline__ int first_slot(int tile, int k_warp) const {
    return ((tile << shape.k_shift) + k_warp) << (3 + shape.pair_shift);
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
        lines[octet] = ptx::keep(reinterpret_cast<const T *>(p.x) + token * p.x_row_stride + threadIdx.x % 4 * (kChunk / 4));
      }
    }

    __device__ __forceinline__ void prefetch(int slice) const {
      const int col = slice * Decode::kSliceValues + threadIdx.x % 4 * (Decode::kSliceValues / 4);
      if (col < k) ptx::prefetch_to_l1(lines[0] + col);
    }
  };

  // Values past k are zeros. A slice that is wholly past k is left unloaded.
  __device__ __forceinline__ void load(const Source &source, int slice) {
    const int col = slice * Decode::kSliceValues, left = source.k - col;
    const auto each = [&](auto inside) {
#pragma unroll
      for (int i = 0; i < 8 * kOctets; ++i) ptx::load_words_or_zeros(words[i / 8][i % 8], source.lines[i / 8] + col + i % 8 * kChunk, inside(i % 8));
    };
    if (left >= Decode::kSliceValues) {
      each([](int) { return true; });
    } else if (left > 0) {
      each([&](int chunk) { return chunk * kChunk < left; });
    }
  }
};

template <class T, class Decode, int kOctets>
__device__ __forceinline__ void multiply_step(const Decode &decoder, const uint32_t (&words)[4][4], const typename Decode::Scales &scales, const XSlice<T, Decode, kOctets> &x, float (&sums)[kOctets][4]) {
  uint32_t scale;
#pragma unroll
  for (int chunk = 0; chunk < 8; ++chunk) {
    if (16 * chunk % Decode::Scales::kBytes == 0) scale = scales.of_own_word(16 * chunk);
#pragma unroll
    for (int part = 0; part < Decode::kPerByte; ++part) {
      uint32_t a[4];
#pragma unroll
      for (int r = 0; r < 4; ++r) a[r] = decoder.pair(words[chunk / 2][chunk % 2 * 2 + r % 2], Decode::pick(2 * part + r / 2), scale, r % 2);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) ptx::mma<T>(sums[octet], a, x.words[octet][chunk][2 * part], x.words[octet][chunk][2 * part + 1]);
    }
  }
}

// Each block of the cluster adds up and finishes its share of the outputs, a slot for each thread.
__device__ __forceinline__ void finish(const Finisher &finisher, const Share &share, RowTile tokens, uint32_t partials) {
  const StreamShape &shape = share.shape;
  const int slot_shift = 3 + shape.pair_shift, octet_shift = share.octet_shift(), parts = min(shape.slice_step, share.slices);
  const int slots = (share.rows.count + STREAM_TILE_ROWS - 1) / STREAM_TILE_ROWS << slot_shift;
  shape.split > 1 ? ptx::sync_cluster() : __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x + share.rank * blockDim.x; i < slots; i += shape.split * blockDim.x) {
    const int tile = i >> slot_shift, slot = i - (tile << slot_shift);
    const uint32_t at = partials + sizeof(float4) * (share.first_slot(tile, 0) + slot);
    float sums[4] = {};
    const auto add = [&](int count, auto read) {
      float4 terms[STREAM_WARPS];
#pragma unroll
      for (int w = 0; w < STREAM_WARPS; ++w) terms[w] = w < count ? read(at + (sizeof(float4) * w << slot_shift)) : float4{};
#pragma unroll
      for (const float4 &term : terms) sums[0] += term.x, sums[1] += term.y, sums[2] += term.z, sums[3] += term.w;
    };
    if (shape.split == 1) {
      add(parts, [](uint32_t from) { return bit_cast<float4>(ptx::load_shared_16_bytes(from)); });
    } else {
#pragma unroll 1
      for (int block = 0; block < shape.split; ++block) {
        add(min(parts - (block << shape.k_shift), 1 << shape.k_shift), [&](uint32_t from) { return ptx::load_from_block(from, block); });
      }
    }
    const int token = slot / 32 * 8 + 2 * (slot & ((1 << octet_shift) - 1)), row = tile * STREAM_TILE_ROWS + (slot >> octet_shift) % 8;
    finisher.finish_fragment(tokens.first + token, tokens.count - token, share.rows.first + row, share.rows.count - row, sums);
  }
  // No block may leave while another still reads its shared memory.
  if (shape.split > 1) ptx::sync_cluster_loosely();
}

// A Ring brings a warp's steps into its stages: `warm_up` prefetches, `start` begins copying, `await` gives the next
// step's offset, and `release` comes once all lanes have used it. Chunk c of a step's row r lands at place c ^ r % 8 of
// the row, and what lies outside the weight as zeros.
template <class T, class Format, int kTokens, class Ring, class Params>
__device__ __forceinline__ void stream(const Params &params, Tile tile) {
  uint64_t *stamps = reinterpret_cast<uint64_t *>(params.shape.stamps) + blockIdx.x * 8; //TMP
  const auto stamp = [&](int i) { if (params.shape.stamps && threadIdx.x == 0) { uint64_t t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); stamps[i] = t; } }; //TMP
  stamp(0); //TMP
  using Decode = Decoder<T, Format>;
  constexpr int kOctets = kTokens / 8;
  using X = XSlice<T, Decode, kOctets>;
  // The wider kernel has the registers to hold the next slice of x as well; the other brings it as far as L1.
  constexpr bool kHoldsNextX = kOctets > 1;
  const MatmulParams &p = params.matmul;
  const StreamShape &shape = params.shape;
  extern __shared__ __align__(1024) float4 memory[];
  Tables &tables = *reinterpret_cast<Tables *>(memory);
  float4 *partials = memory + STREAM_PARTIALS_AT / sizeof(float4);
  const uint32_t block = tile.x;
  const Rows rows = Rows::find(p, block / shape.split, shape.tiles * STREAM_TILE_ROWS);
  Decode::fill_byte_table(tables, rows.product.weight);
  // Only with experts does finding the weight have to wait for earlier kernels.
  if (p.groups.ends) ptx::await_earlier_kernels_only();
  const RowTile tokens = find_row_tile<kTokens>(p.groups, tile.y);
  if (!has_work(p, rows, tokens)) return;

  const Matrix matrix{rows.product.weight, tokens.group};
  Decode decoder(matrix, rows.first, p.k, tables);
  const int row_bytes = decoder.k / Decode::kPerByte;
  const Share share{shape, rows, static_cast<int>(block % shape.split), (row_bytes + SLICE_BYTES - 1) / SLICE_BYTES};
  const uint32_t buffers = ptx::shared_address(memory) + STREAM_RINGS_AT + share.warp * STREAM_STAGES * STREAM_STEP_BYTES;
  Ring ring(params, share, matrix, Decode::kPerByte, buffers);
  ring.warm_up();
  if (shape.flags & 2) decoder.prefetch_scales(rows, 0, decoder.k);
  const typename X::Source x_source(p, tokens);
  const int g = ptx::keep(threadIdx.x % 32 / 4), q = threadIdx.x % 4;
  const bool has_slots = q < 1 << shape.pair_shift;
  const int first_slot = ptx::keep(share.first_slot(share.first_row / STREAM_TILE_ROWS, share.k_warp) + (g << share.octet_shift()) + q);
  const uint32_t read_at = ptx::keep(buffers + threadIdx.x % 16 * SLICE_BYTES + 16 * (threadIdx.x / 16 % 2 ^ threadIdx.x % 8));
  stamp(1); //TMP
  if (!p.groups.ends) ptx::await_earlier_kernels_only();
  stamp(2); //TMP
  ring.start();

  // Rows past the last repeat its scales, and their sums are dropped.
  const auto fetch_scales = [&](int slice, int row) { return decoder.fetch({min(row + g, rows.count - 1), min(row + g + 8, rows.count - 1)}, slice); };
  int slice = share.first_slice, until_admitting = shape.admit_step;
  X xs[kHoldsNextX ? 2 : 1];
  xs[0].load(x_source, slice);
  typename Decode::Fetched fetched = fetch_scales(slice, share.first_row);
  const Finisher finisher(p.epilogue, rows.product.output, tokens.group, Decode::last_factor(matrix));
  decoder.finish_tables(tables, matrix, [] { __syncthreads(); });

  // Takes one slice of each tile. Loads into registers are waited for all together, so a step starts its own only after
  // it has used the last step's.
  const auto pass = [&](const X &x, X &next_x) {
    const bool is_first = slice == share.first_slice;
    const int next_slice = slice + shape.slice_step;
    uint4 *slots = reinterpret_cast<uint4 *>(partials) + first_slot;
    int row = share.first_row;
    do {
      const typename Decode::Scales scales = decoder.scales(fetched);
      if (row == share.first_row) kHoldsNextX ? next_x.load(x_source, next_slice) : x_source.prefetch(next_slice);
      if (until_admitting-- == 0) ptx::admit_next_kernel();
      share.advance(slice, row);
      fetched = fetch_scales(slice, row);
      // words[i] has chunk 2i of rows g and g + 8, and then chunk 2i + 1 of both.
      uint32_t words[4][4];
      const uint32_t step = read_at + ring.await();
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::load_fragments(words[i], step ^ 32 * i);
      float sums[kOctets][4] = {};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        if (has_slots && !is_first) unpack_vector<f32>(slots[32 * octet], sums[octet]);
      }
      multiply_step(decoder, words, scales, x, sums);
      ring.release();
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        if (has_slots) slots[32 * octet] = pack_vector<f32>(sums[octet]);
      }
      slots += STREAM_WARPS * 8 << shape.pair_shift;
    } while (slice != next_slice);
    if (is_first) stamp(3); //TMP
    if (!kHoldsNextX) next_x.load(x_source, slice);
  };
  while (slice < share.slices) {
    pass(xs[0], xs[kHoldsNextX]);
    if (kHoldsNextX && slice < share.slices) pass(xs[kHoldsNextX], xs[0]);
  }
  stamp(4); //TMP
  ptx::admit_next_kernel();
  finish(finisher, share, tokens, ptx::shared_address(partials));
  stamp(5); //TMP
}

}  // namespace mxp
