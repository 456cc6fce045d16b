// A pass (pass.cuh) by `mma.sync`, for heads of up to kHeadDim, within 99 KB.
//
//   | score rows | value rows | score columns | value columns | Control | fragments |
//
// A CTA takes one tile, and each of its four warps 16 or 32 of the rows. The two operands of a block of columns have
// one buffer each, which `cp.async` refills while the MMAs read the other. It is bound by `ldmatrix`, so a warp takes
// 32 rows where the registers allow: each fragment of the columns then serves twice the MMAs.
//
// For dK and dV with heads of 128 they allow that only if two warps share their rows, as in FlashAttention-2. Each
// takes half of the columns for S and dP, trades P and dS through shared memory, and sums half of each head.
//
// The planner guarantees that every head is whole, aligned vectors of eight T.
#pragma once

#include "attention_backward/epilogue.cuh"
#include "attention_backward/softmax.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

// kRows heads in shared memory, as panels in the 128-byte swizzle.
template <int kRows, int kHeadDim>
struct HeadTile {
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  static constexpr int kBytes = kHeadDim / 64 * kPanelBytes;

  uint32_t address;

  // Zeros follow the end of a head, and the last token.
  __device__ __forceinline__ void load(const Tensor &tensor, int dim, int64_t sequence, const Side &side) const {
    constexpr int kRowStep = BACKWARD_MMA_THREADS / 8;
    const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
    const uint8_t *from = address_of(tensor, sequence, side.head, side.tokens.start + row) + 16 * chunk;
    const uint32_t to = address + swizzle_128b(row, chunk);
#pragma unroll
    for (int i = 0; i < kRows; i += kRowStep, from += kRowStep * tensor.pitches[2]) {
#pragma unroll
      for (int panel = 0; panel < kHeadDim / 64; ++panel)
        ptx::cp_async_zfill(to + i * kSwizzleBytes + panel * kPanelBytes, from + panel * kSwizzleBytes,
                            row + i < side.tokens.length && 64 * panel + 8 * chunk < dim);
    }
  }

  __device__ __forceinline__ HeadTile from(int row, int panel) const {
    return {address + row * kSwizzleBytes + panel * kPanelBytes};
  }

  // This lane's address for an `ldmatrix` of the 16 x 16 values from (row, 16 * step) on. Its four matrices go down and
  // then across, or with kAcross the other way.
  template <bool kAcross>
  __device__ __forceinline__ uint32_t square(int row, int step) const {
    const int lane = threadIdx.x % 32;
    const uint32_t own =
        kAcross ? swizzle_128b(lane % 8 + lane / 16 * 8, lane / 8 % 2) : swizzle_128b(lane % 16, lane / 16);
    return address + (own ^ step % 4 * 32) + step / 4 * kPanelBytes + row * kSwizzleBytes;
  }
};

template <class T, Pass kPass, int kHeadDim, bool kOptions>
struct MmaPass : PassTraits<kPass> {
  using PassTraits<kPass>::kRowsAreKeys;
  using PassTraits<kPass>::kSumsDs;
  using PassTraits<kPass>::kSumsP;
  static constexpr int kBlockM = kOptions
                                     ? BACKWARD_MMA_OPTIONS_TILE[0]
                                     : (kRowsAreKeys ? BACKWARD_MMA_KEY_ROWS : BACKWARD_MMA_QUERY_ROWS)[kHeadDim / 128];
  static constexpr int kBlockN = kOptions ? BACKWARD_MMA_OPTIONS_TILE[1]
                                          : (kRowsAreKeys ? BACKWARD_MMA_QUERIES : BACKWARD_MMA_KEYS)[kHeadDim / 128];
  // The warps that share their rows, and a warp's tiles of 16 rows, its columns and its elements of a head.
  static constexpr int kParts = kPass == Pass::Dkv && kHeadDim == BACKWARD_MMA_PAIRED_DIM && !kOptions ? 2 : 1;
  static constexpr int kM = kParts * kBlockM / 64, kWarpCols = kBlockN / kParts, kWarpDims = kHeadDim / kParts;
  static constexpr int kPartThreads = BACKWARD_MMA_THREADS / kParts;
  using Rows = HeadTile<kBlockM, kHeadDim>;
  using Cols = HeadTile<kBlockN, kHeadDim>;
  using Scores = float[kM][kWarpCols / 2];
  using Fragments = uint32_t[kM][kWarpCols / 16][4];
  using Sums = float[kM][kWarpDims / 2];
  using Softmax = SoftmaxGradient<kPass, kWarpCols, kOptions>;

  struct Control {
    PassTile<kPass> tile;
    BlockStatistics<kWarpCols> statistics[kParts];
  };
  static_assert(sizeof(Control) <= CONTROL_BYTES);

  static __device__ __forceinline__ int first_row(int m) { return (threadIdx.x % kPartThreads / 32 * kM + m) * 16; }

  // Two MMAs, on 16 columns of the accumulators.
  static __device__ __forceinline__ void mma_pair(float *acc, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
    ptx::mma<T>(*reinterpret_cast<float (*)[4]>(acc), a, b[0], b[1]);
    ptx::mma<T>(*reinterpret_cast<float (*)[4]>(acc + 4), a, b[2], b[3]);
  }

  // scores += rows * cols^T.
  static __device__ __forceinline__ void multiply(Scores &scores, Rows rows, Cols cols) {
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      uint32_t a[kM][4], b[4];
#pragma unroll
      for (int m = 0; m < kM; ++m) ptx::ldmatrix(a[m], rows.template square<false>(first_row(m), step));
#pragma unroll
      for (int col = 0; col < kWarpCols; col += 16) {
        ptx::ldmatrix(b, cols.template square<true>(col, step));
#pragma unroll
        for (int m = 0; m < kM; ++m) mma_pair(scores[m] + col / 2, a[m], b);
      }
    }
  }

  // sums += fragments * cols.
  static __device__ __forceinline__ void add(Sums &sums, const Fragments &fragments, Cols cols) {
#pragma unroll
    for (int col = 0; col < kWarpCols; col += 16) {
#pragma unroll
      for (int step = 0; step < kWarpDims / 16; ++step) {
        uint32_t b[4];
        ptx::ldmatrix_trans(b, cols.template square<false>(col, step));
#pragma unroll
        for (int m = 0; m < kM; ++m) mma_pair(sums[m] + 8 * step, fragments[m][col / 16], b);
      }
    }
  }

  // Calls visit(fragment, address) for a thread's fragments in shared memory: of P at place 0, and of dS at place 1.
  template <class Visit>
  static __device__ __forceinline__ void for_traded(Fragments &fragments, uint32_t base, int place, int thread,
                                                    Visit visit) {
    constexpr int kCount = kM * kWarpCols / 16;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      visit(fragments[i % kM][i / kM], base + 16 * (thread + (place * kCount + i) * BACKWARD_MMA_THREADS));
  }

  static __device__ __forceinline__ void give(Fragments &fragments, uint32_t base, int place) {
    for_traded(fragments, base, place, threadIdx.x,
               [](uint32_t (&a)[4], uint32_t to) { ptx::st_shared_v4(to, {a[0], a[1], a[2], a[3]}); });
  }

  static __device__ __forceinline__ void take(Fragments &fragments, uint32_t base, int place) {
    for_traded(fragments, base, place, threadIdx.x ^ kPartThreads, [](uint32_t (&a)[4], uint32_t from) {
      const uint4 words = ptx::ld_shared_v4(from);
      a[0] = words.x;
      a[1] = words.y;
      a[2] = words.z;
      a[3] = words.w;
    });
  }

  // Afterwards all copies have landed, and all warps are done with what came before.
  static __device__ __forceinline__ void sync() {
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group<0>();
    __syncthreads();
  }

  static __device__ __forceinline__ void run(const PassParams &p, Tile first) {
    extern __shared__ __align__(1024) uint8_t smem[];
    const Backward &b = p.backward;
    const Attention &a = b.attention;
    const Rows score_rows = {ptx::smem_address(smem)}, value_rows = {score_rows.address + Rows::kBytes};
    const Cols score_cols = {value_rows.address + Rows::kBytes}, value_cols = {score_cols.address + Cols::kBytes};
    Control &control = *reinterpret_cast<Control *>(smem + 2 * (Rows::kBytes + Cols::kBytes));
    const PassTile<kPass> &tile = control.tile;
    const uint32_t traded = ptx::smem_address(&control) + CONTROL_BYTES;
    const int part = kParts == 1 ? 0 : ptx::warp_uniform(threadIdx.x / kPartThreads);
    const int own_col = part * kWarpCols, other_col = kWarpCols - own_col;
    const auto own = [&](ColumnBlock block) { return ColumnBlock{block.head, block.col + own_col}; };
    grid_dependency_sync(first.pdl);
    control.tile.template find_for_block<kBlockN>(p, this_tile(first).x);
    if (tile.rows <= 0) return;

    const auto load_score_cols = [&](ColumnBlock block) {
      const Side side = tile.col_side(b, block);
      score_cols.load(side.score, a.head_dim, tile.sequence, side);
      const auto copy = [](float *to, const float *from) { ptx::cp_async_b32(ptx::smem_address(to), from); };
      if (kRowsAreKeys)
        control.statistics[part].load(b, tile, own(block), threadIdx.x % kPartThreads, kPartThreads, copy);
    };
    const auto load_value_cols = [&](ColumnBlock block) {
      const Side side = tile.col_side(b, block);
      value_cols.load(side.value, a.value_dim, tile.sequence, side);
    };

    // Prologue: the rows, and the operand that the first MMAs read.
    ColumnBlock block = tile.first_block();
    if (tile.has(block)) {
      const Side side = tile.row_side(b);
      score_rows.load(side.score, a.head_dim, tile.sequence, side);
      if (kSumsDs) value_rows.load(side.value, a.value_dim, tile.sequence, side);
      kSumsDs ? load_value_cols(block) : load_score_cols(block);
    }
    const Softmax softmax[] = {{b, tile, first_row(0)}, {b, tile, first_row(kM - 1)}};
    Sums acc_ds = {}, acc_p = {};

#pragma unroll 1
    while (tile.has(block)) {
      const ColumnBlock next = tile.template after<kBlockN>(block);
      Scores s = {}, dp = {};
      if constexpr (kSumsDs) {
        sync();
        load_score_cols(block);
        multiply(dp, value_rows, value_cols.from(own_col, 0));
      }
      sync();
      if (!kSumsDs) load_value_cols(block);
      if (!kSumsP && tile.has(next)) load_value_cols(next);
      multiply(s, score_rows, score_cols.from(own_col, 0));

      Fragments probs, ds;
#pragma unroll
      for (int m = 0; m < kM; ++m) {
        softmax[m].apply(s[m], dp[m], own(block), control.statistics[part], [] {});
        pack_probs<T>(probs[m], s[m]);
        pack_probs<T>(ds[m], dp[m]);
      }

      if constexpr (!kSumsDs) {
        sync();
        if (tile.has(next)) load_score_cols(next);
      }
      if constexpr (kParts == 2) {
        give(probs, traded, 0);
        give(ds, traded, 1);
      }
      if constexpr (kSumsP) add(acc_p, probs, value_cols.from(own_col, part));
      if constexpr (kParts == 2) {
        __syncthreads();
        take(probs, traded, 0);
        add(acc_p, probs, value_cols.from(other_col, part));
      }
      if constexpr (kSumsP && kSumsDs) {
        __syncthreads();
        if (tile.has(next)) load_value_cols(next);
      }
      if constexpr (kSumsDs) add(acc_ds, ds, score_cols.from(own_col, part));
      if constexpr (kParts == 2) {
        take(ds, traded, 1);
        add(acc_ds, ds, score_cols.from(other_col, part));
      }
      block = next;
    }
#pragma unroll
    for (int m = 0; m < kM; ++m) store_gradients<T>(b, tile, first_row(m), acc_ds[m], acc_p[m], part * kWarpDims);
  }
};

#define MXP_DEFINE(T, name, pass, dim, options)                         \
  MXP_KERNEL(name##_##dim##_##T, PassParams, BACKWARD_MMA_THREADS, 2) { \
    MmaPass<T, Pass::pass, dim, options>::run(p, first);                \
  }

}  // namespace mxp
