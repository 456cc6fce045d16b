// The quantized matmul's policy for tile/sm80_mainloop.cuh. The weight is `mma.sync`'s A operand, and x is B.
//
// A stage is 64 values of K, which are two chunks of 32:
//
//   | x: 128 bytes a token, swizzled | the weight's 256 rows: their pieces of one bit plane | of the next | ...
//
// A warp has 32 rows and all the tokens, so each code is decoded once. Lane (g, q) takes values 8q to 8q + 7 of a
// chunk. That permutes K, which does no harm since x is read in the same order. Rows and tokens are permuted too, so
// that a lane ends with four adjacent columns of y:
//
//   row g + 8h of A fragment r  is the warp's row 4g + 2r + h,   and lies in slot 16r + 8h + g
//   column j of a B fragment    is its token j / 2 + j % 2 * 4,  which also spreads two lanes' reads over all banks
#pragma once

#include "matmul/decoders.cuh"
#include "matmul/scheduler.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

// The pieces of a row that a stage has, by bit plane. Those of the 1-bit plane serve two stages, and are in both.
template <int kBits>
struct StagePieces {
  // Codes of 8 bits count as the plane of 4.
  static __device__ constexpr int count(int width) {
    if (kBits == 8) return width == 4 ? 4 : 0;
    return BitPlane{kBits, width}.exists() ? (width == 4 ? 2 : 1) : 0;
  }

  // Where a plane's first lies in the stage.
  static __device__ constexpr int offset(int width) {
    return ((width < 4 ? count(4) : 0) + (width < 2 ? count(2) : 0)) * 16 * MMA_FUSED_ROWS;
  }

  // Where a slot's piece lies in its plane. They are swizzled, so that the slots that are read together cover all
  // banks.
  static __device__ constexpr int place(int width, int slot, int piece) {
    return 16 * (slot * count(width) + (piece ^ (count(width) == 4 ? slot & 2 : count(width) == 2 ? slot / 4 % 2 : 0)));
  }

  // Which of its k-tile's pieces that is, for the k-tile's stage `stage`.
  static __device__ constexpr int source(int width, int stage) {
    return kBits == 8 ? 4 * stage : BitPlane{kBits, width}.piece(2 * stage);
  }
};

template <class T, class Format, int kTokens>
class FusedPolicy {
  using Decode = Decoder<T, Format>;
  using Layout = typename Decode::Layout;
  using Pieces = StagePieces<Format::kBits>;
  static constexpr int kNTiles = kTokens / 8;
  static constexpr bool kIsWidest = kTokens == MMA_FUSED_WIDEST_TOKENS;
  // A step is a chunk by this many n-tiles.
  static constexpr int kStepTiles = kNTiles == 8 ? 4 : 2;
  static constexpr int kStepsPerChunk = kNTiles / kStepTiles;
  static constexpr uint32_t kStagesPerKTile = Decode::kBlockK / STAGE_K;
  static constexpr int kWeightOffset = kTokens * kSwizzleBytes;

 public:
  static constexpr int kSteps = 2 * kStepsPerChunk, kCopySteps = 2;

  // Reads global memory.
  __device__ __forceinline__ FusedPolicy(const MatmulParams &p, const Segment &segment, const Tables &tables,
                                         float (&acc)[kNTiles][2][4])
      : p_(p),
        acc_(acc),
        decoder_(segment.uniform_matrix(p), segment.first_row, p.k, tables),
        codes_(ptx::warp_uniform(row_codes(Format::kBits, segment.uniform_matrix(p), segment.first_row))),
        x_(ptx::warp_uniform(p.x + segment.tokens.first * p.x_row_stride * sizeof(T))),
        stride_(ptx::warp_uniform(code_bytes(Format::kBits, segment.uniform_matrix(p).p.stored_cols))),
        rows_(ptx::warp_uniform(segment.row_count)),
        tokens_(ptx::warp_uniform(segment.tokens.count)),
        first_stage_(ptx::warp_uniform(segment.first_k_tile * kStagesPerKTile)),
        end_col_(ptx::warp_uniform(min(segment.end_k_tile * Decode::kBlockK, static_cast<int>(p.k)))) {
    fetch_scales(segment.first_k_tile);
    decoder_.load_nested_offset(segment.uniform_matrix(p));
    decoder_.use_tables();
  }

  __device__ __forceinline__ int num_stages() const { return (end_col_ + STAGE_K - 1) / STAGE_K - first_stage_; }

  // What lies outside the operands becomes zeros.
  __device__ __forceinline__ void copy(uint32_t to, int index, int part) const {
    const uint32_t stage = first_stage_ + index;
    if (part == 0) {
      copy_plane<4>(to, stage);
      copy_plane<2>(to, stage);
      copy_plane<1>(to, stage);
      return;
    }
    const uint32_t thread = copying_thread();
    const int token = thread / 8;
    const int col = stage * STAGE_K + thread % 8 * 8;
    const uint8_t *from = x_ + (token * p_.x_row_stride + col) * sizeof(T);
    to += swizzle_128b(token, thread % 8);
#pragma unroll
    for (int i = 0; i < kTokens; i += FUSED_THREADS / 8) {
      ptx::cp_async_zfill(to + i * kSwizzleBytes, from, token + i < tokens_ && col < end_col_);
      from += FUSED_THREADS / 8 * p_.x_row_stride * sizeof(T);
    }
  }

  __device__ __forceinline__ void load(uint32_t from, int index, int step) {
    const uint32_t stage = first_stage_ + index;
    const int chunk = step / kStepsPerChunk;
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i)
      b_[step % 2][i] = ptx::ld_shared_v4(from + (x_offset_ ^ 64 * chunk) +
                                          (step % kStepsPerChunk * kStepTiles + i) * 8 * kSwizzleBytes);

    // The second chunk is decoded a step early. The widest tile has registers for new scales once the first is done.
    if (step == 0 || step == kStepsPerChunk - 1) decode(from + kWeightOffset, stage % kStagesPerKTile, step > 0);
    if (step == kStepsPerChunk + kIsWidest) update_scales(stage + 1);
  }

  __device__ __forceinline__ void mma(int step) {
#pragma unroll
    for (int k_step = 0; k_step < 2; ++k_step) {
#pragma unroll
      for (int i = 0; i < 2 * kStepTiles; ++i) {
        const uint4 b = b_[step % 2][i % kStepTiles];
        ptx::mma<T>(acc_[step % kStepsPerChunk * kStepTiles + i % kStepTiles][i / kStepTiles],
                    a_[step / kStepsPerChunk][i / kStepTiles][k_step], k_step ? b.z : b.x, k_step ? b.w : b.y);
      }
    }
  }

  __device__ __forceinline__ void begin() { update_scales(first_stage_); }
  __device__ __forceinline__ void end_stage(int) {}

 private:
  const MatmulParams &p_;
  float (&acc_)[kNTiles][2][4];
  Decode decoder_;
  const uint8_t *const codes_, *const x_;
  const int stride_, rows_, tokens_, first_stage_, end_col_;
  const uint32_t thread_ = ptx::keep_in_register(threadIdx.x);
  const uint32_t x_offset_ = ptx::keep_in_register(swizzle_128b(thread_ % 32 / 8 + thread_ / 4 % 2 * 4, thread_ % 4));
  // For each of the two A fragments.
  typename Decode::Fetched fetched_[2];
  typename Decode::Scales scales_[2] = {};
  // [chunk][fragment][k-step], and two steps' x.
  uint32_t a_[2][2][2][4];
  uint4 b_[2][kStepTiles];

  // The widest tile has no registers for the addresses that the compiler would work out before the loop.
  __device__ __forceinline__ uint32_t copying_thread() const {
    return kIsWidest ? ptx::keep_in_register(thread_) : thread_;
  }

  // Neighbouring threads take a row's neighbouring pieces, which share a sector.
  template <int kWidth>
  __device__ __forceinline__ void copy_plane(uint32_t to, uint32_t stage) const {
    constexpr int kCount = Pieces::count(kWidth);
    if constexpr (kCount > 0) {
      const uint32_t thread = copying_thread();
      const int slot = thread / kCount;
      const int piece = thread % kCount;
      const int row = slot / 32 * 32 + slot % 8 * 4 + slot / 8 % 4;
      const int byte =
          stage / kStagesPerKTile * Layout::kBytes + (Pieces::source(kWidth, stage % kStagesPerKTile) + piece) * 16;
      const bool inside = static_cast<int>(stage * STAGE_K + piece * (STAGE_K / kCount)) < end_col_;
      to += kWeightOffset + Pieces::offset(kWidth) + Pieces::place(kWidth, slot, piece);
#pragma unroll
      for (int i = 0; i < MMA_FUSED_ROWS; i += FUSED_THREADS / kCount) {
        ptx::cp_async_zfill_and_prefetch(to + i * 16 * kCount,
                                         codes_ + static_cast<uint32_t>((row + i) * stride_ + byte),
                                         inside && row + i < rows_);
      }
    }
  }

  // Rows past the last repeat its scales, and are never stored.
  __device__ __forceinline__ void fetch_scales(int k_tile) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = thread_ / 4 * 4 + 2 * r;
      fetched_[r] = decoder_.fetch({min(row, rows_ - 1), min(row + 1, rows_ - 1)}, k_tile);
    }
  }

  __device__ __forceinline__ void update_scales(uint32_t stage) {
    if (stage % kStagesPerKTile == 0) {
      const int k_tile = stage / kStagesPerKTile;
#pragma unroll
      for (int r = 0; r < 2; ++r) scales_[r] = decoder_.scales(fetched_[r]);
      fetch_scales(k_tile + 1);
      // The pipeline may be too short to hide the memory's latency.
      if (thread_ < rows_ && (k_tile + 2) * Decode::kBlockK < end_col_)
        ptx::prefetch_l2(codes_ + static_cast<uint32_t>(thread_ * stride_ + (k_tile + 2) * Layout::kBytes));
    } else if (Format::kScales == 4 && stage % kStagesPerKTile == 2) {
#pragma unroll
      for (int r = 0; r < 2; ++r) scales_[r].drop_first_half();
    }
  }

  // This lane's codes of one of the stage's chunks, in its four rows: a word of each plane, or two of bytes.
  __device__ __forceinline__ void load_codes(uint32_t from, uint32_t stage, int chunk, uint32_t (&words)[3][4]) const {
    if constexpr (Format::kBits == 8) {
      const int q = thread_ % 4;
      from += Pieces::place(4, thread_ / 32 * 32 + thread_ / 4 % 8, 2 * chunk + q / 2) + q % 2 * 8;
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const uint2 codes = ptx::ld_shared_v2(from + row * 8 * 64);
        words[0][row] = codes.x;
        words[1][row] = codes.y;
      }
    } else {
#pragma unroll
      for (int width = 4; width > 0; width /= 2) {
        if (Pieces::count(width) > 0)
          ptx::ldmatrix(words[width / 2],
                        from + Pieces::offset(width) + Pieces::place(width, thread_, width == 4 ? chunk : 0));
      }
      // An odd stage's chunks are the second two of the 1-bit plane's word.
#pragma unroll
      for (int row = 0; row < 4 * Pieces::count(1); ++row) words[0][row] >>= stage % 2 * 8;
    }
  }

  // Decodes one of the two chunks of the k-tile's stage `stage`. To the decoder it is always the first stage's.
  __device__ __forceinline__ void decode(uint32_t from, uint32_t stage, int chunk) {
    uint32_t words[3][4];
    load_codes(from, stage, chunk, words);
    const int in_k_tile = (2 * stage + chunk) * (32 / Decode::kChunk);
    const int block = Decode::Scales::block_of(chunk);
    const int within = thread_ % 4 * 8;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const typename Decode::Scale scale = scales_[r].scale_at(block, in_k_tile, within);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int k_step = i / 4, half = i % 2, pair = i / 2;
        const auto word = [&](int piece) {
          const auto is_in = [&](int width) {
            return Pieces::count(width) > 0 && BitPlane{Format::kBits, width}.piece(chunk) == piece;
          };
          return words[Format::kBits == 8 ? k_step : is_in(4) ? 2 : is_in(2)][2 * r + half];
        };
        a_[chunk][r][k_step][i % 4] =
            decoder_.pair(word, chunk, Decode::pick(Format::kBits == 8 ? pair % 2 : pair), scale, half);
      }
    }
    if (!scales_[0].are_split() && !scales_[1].are_split()) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (!scales_[r].are_split()) continue;
      const uint32_t powers = scales_[r].powers_at(block, in_k_tile, within);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        a_[chunk][r][i / 4][i % 4] = Decode::times_power(a_[chunk][r][i / 4][i % 4], powers, i % 2);
    }
  }
};

}  // namespace mxp
