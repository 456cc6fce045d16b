// The Hopper matmul's mainloop. Each consumer warp decodes 16 rows into A fragments.
//
// With two warps to a scheduler, latencies must be hidden within a warp. So several batches of MMAs are under way at
// once:
//
//   batch b - 1   its MMAs run
//   batch b       its values are scaled into A fragments, and its MMAs issued
//   batch b + 1   its scales are shuffled, and its codes read from shared memory or, for nibbles, looked up
//   batch b + 2   for nibbles, its codes are read
#pragma once

#include "matmul/decoders.cuh"
#include "matmul/sm90_producers.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// A fragment's rows g and g + 8 are the warp's rows 2g and 2g + 1, so that a lane ends with adjacent columns of y. Some
// lanes have them the other way round, so that each read of eight rows covers all banks:
//
//   g          0  1  2  3  4   5   6   7
//   row g      0  2  5  7  9   11  12  14
//   row g + 8  1  3  4  6  8   10  13  15
__device__ __forceinline__ bool has_rows_swapped() { return (threadIdx.x / 8 ^ threadIdx.x / 16) % 2; }

// kTokens is the MMAs' N.
template <class T, class Format, int kTokens>
class WgmmaMainloop {
  using Decode = Decoder<T, Format>;
  using Layout = typename Decode::Layout;
  static constexpr bool kLooksUp = Format::kCodes == fused::Codes::Nibbles;
  // A batch is a panel of x, or half of one where registers are short.
  static constexpr int kBatchSteps = kTokens <= (kIsLean<Format> ? 160 : 64) ? 4 : 2;
  static constexpr int kBatchK = 16 * kBatchSteps;
  static constexpr int kStepsPerScale = Decode::kValuesPerScale / 16;
  static constexpr int kStageK = kTokens <= WGMMA_TWO_PANEL_TOKENS ? 2 * STAGE_K : STAGE_K;
  // A pass of the loop is a k-tile, or half of one.
  static constexpr int kPassK = kIsUnrolled<Format> && kStageK > STAGE_K ? Decode::kBlockK : WGMMA_PASS_K;
  static constexpr uint32_t kPassesPerKTile = Decode::kBlockK / kPassK;
  static constexpr int kBatches = kPassK / kBatchK, kCodesAhead = kLooksUp ? 2 : 1;
  using Fragments = uint32_t[kBatchSteps][4];

 public:
  // Reads global memory.
  __device__ __forceinline__ WgmmaMainloop(Cta &cta, const Segment &segment, const Tables &tables)
      : cta_(cta),
        segment_(segment),
        decoder_(matrix(), segment.first_row, cta.p.matmul.k, tables, !cta.p.use_tma),
        last_row_(ptx::warp_uniform(segment.row_count - 1)) {}

  __device__ __forceinline__ void run(float (&acc)[kTokens / 2]) {
    Pipeline &x = cta_.x;
    const uint32_t end = ptx::warp_uniform((segment_.end_col(Decode::kBlockK, cta_.p.matmul.k) + kPassK - 1) / kPassK);
    uint32_t pass = ptx::warp_uniform(segment_.first_k_tile * kPassesPerKTile);
    fetch_scales(pass / kPassesPerKTile);
    decoder_.load_nested_offset(matrix());
    decoder_.use_tables();
    acquire_weights();
    load_codes(0);
    next_scales(pass);
    prepare(pass, 0);
    if (kLooksUp) load_codes(1);

    Fragments a[2];
    // A stage of x is released a batch late, once its MMAs are done.
    uint32_t x_in_flight = 0;
#pragma unroll 1
    for (; pass < end; ++pass) {
#pragma unroll
      for (int batch = 0; batch < kBatches; ++batch) {
        const int col = batch * kBatchK;
        // Shared memory answers in order, so this wait must not queue behind the lookups.
        if (col % kStageK == 0) x.consumer_wait();
        finish(pass, batch, a[batch % 2]);

        // After the last pass these go over it again.
        if (batch + 1 == kBatches) next_scales(pass + 1);
        prepare(pass + (batch + 1) / kBatches, (batch + 1) % kBatches);
        if (batch + kCodesAhead == kBatches && pass + 1 < end) next_codes(pass + 1);
        load_codes((batch + kCodesAhead) % kBatches);

        const uint64_t panel =
            ptx::gmma_desc_k_major(x.buffer()) + col % kStageK / STAGE_K * kTokens * kSwizzleBytes / 16;
        ptx::wgmma_fence();
#pragma unroll
        for (int k_step = 0; k_step < kBatchSteps; ++k_step)
          ptx::wgmma<T>(acc, a[batch % 2][k_step], panel + ptx::kGmmaStepKMajor * (col % STAGE_K / 16 + k_step));
        ptx::wgmma_commit_group();
        ptx::wgmma_wait_group<1>();
        if (col % kStageK == 0) {
          if (is_first_lane_ && (batch > 0 || x_in_flight)) ptx::mbarrier_arrive(x_in_flight);
          x_in_flight = x.empty_barrier();
        }
        if ((col + kBatchK) % kStageK == 0) x.advance();
      }
    }
    release_weights();
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc);
    warp_arrive(x_in_flight);
  }

 private:
  Cta &cta_;
  const Segment &segment_;
  Decode decoder_;
  const int last_row_;
  // This lane's row g. Its row g + 8 is that with the last bit flipped.
  const int row_ = ptx::keep_in_register(threadIdx.x / 4 * 2 + has_rows_swapped());
  const uint32_t pick_ = ptx::keep_in_register(Decode::pick(threadIdx.x % 4));
  const bool is_first_lane_ = ptx::keep_in_register(threadIdx.x % 32) == 0;
  typename Decode::Fetched fetched_;
  typename Decode::Scales scales_ = {};
  // Where the two rows start in the weight's stage, and which half of its k-tile is being read.
  uint32_t row_addresses_[2];
  int half_ = 0;
  // The next batch: its scales; and for each register its looked-up pair or its two bytes, or else its rows' pieces.
  typename Decode::Scale batch_scales_[kBatchSteps] = {};
  Fragments pairs_ = {};
  uint4 pieces_[2][Layout::kPieces] = {};

  __device__ __forceinline__ Matrix matrix() const { return segment_.uniform_matrix(cta_.p.matmul); }

  // Rows past the last repeat its scales, and are never stored.
  __device__ __forceinline__ void fetch_scales(int k_tile) {
    fetched_ = decoder_.fetch({min(row_, last_row_), min(row_ ^ 1, last_row_)}, k_tile);
  }

  __device__ __forceinline__ void next_scales(uint32_t pass) {
    if (pass % kPassesPerKTile != 0) return scales_.drop_first_half();
    scales_ = decoder_.scales(fetched_);
    fetch_scales(pass / kPassesPerKTile + 1);
  }

  __device__ __forceinline__ void next_codes(uint32_t pass) {
    half_ = pass % kPassesPerKTile;
    if (half_ != 0) return;
    release_weights();
    acquire_weights();
  }

  __device__ __forceinline__ void acquire_weights() {
#pragma unroll
    for (int row = 0; row < 2; ++row) row_addresses_[row] = cta_.weights.buffer() + Layout::offset(row_ ^ row, 0);
    cta_.weights.consumer_wait();
  }

  // Where threads write the stage next, every lane arrives itself, which race checkers can follow.
  __device__ __forceinline__ void release_weights() {
    __syncwarp();
    if (is_first_lane_ || !cta_.p.use_tma) ptx::mbarrier_arrive(cta_.weights.empty_barrier());
    cta_.weights.advance();
  }

  // The quad's lanes read the same words of a piece, and each takes pair q of them.
  __device__ __forceinline__ uint32_t word(int piece, int k_step, int r) const {
    const uint4 &words = pieces_[r % 2][piece];
    return k_step % 2 == 0 ? (r < 2 ? words.x : words.y) : (r < 2 ? words.z : words.w);
  }

  // To the decoder, every pass is its k-tile's first.
  __device__ __forceinline__ void load_codes(int batch) {
    const int first_chunk = batch * kBatchK / Decode::kChunk;
    if constexpr (Format::kBits == 8) {
#pragma unroll
      for (int i = 0; i < 4 * kBatchSteps; ++i) {
        const uint32_t piece = Layout::further(row_addresses_[i % 2], 16 * (first_chunk + i / 4));
        pairs_[i / 4][i % 4] = ptx::ld_shared_u16(piece + i / 2 % 2 * 8 + 2 * pick_);
      }
    } else {
#pragma unroll
      for (int width = 4; width > 0; width /= 2) {
        const BitPlane plane{Format::kBits, width};
        if (!plane.exists()) continue;
#pragma unroll
        for (int piece = plane.piece(first_chunk); piece <= plane.piece(first_chunk + kBatchSteps / 2 - 1); ++piece) {
          // A plane's second half is as many pieces on as it has bits.
#pragma unroll
          for (int row = 0; row < 2; ++row)
            pieces_[row][piece] = ptx::ld_shared_v4(Layout::further(row_addresses_[row], 16 * (piece + half_ * width)));
        }
      }
    }
  }

  // Starts a batch's shuffles and lookups. `opaque` keeps the compiler from moving them, or their uses, between
  // batches.
  __device__ __forceinline__ void prepare(uint32_t pass, int batch) {
#pragma unroll
    for (int k_step = 0; k_step < kBatchSteps; ++k_step) {
      const int col = batch * kBatchK + 16 * k_step;
      const int chunk = col / Decode::kChunk;
      if (k_step % kStepsPerScale == 0)
        batch_scales_[k_step] =
            scales_.scale_at(scales_.block_of(chunk), pass % kPassesPerKTile * 4 + chunk, col % Decode::kChunk);
      if constexpr (kLooksUp) {
#pragma unroll
        for (int r = 0; r < 4; ++r)
          pairs_[k_step][r] = ptx::opaque(bit_cast<uint32_t>(decoder_.look_up(word(chunk, k_step, r), pick_)));
      }
    }
  }

  // Makes a batch's A fragments.
  __device__ __forceinline__ void finish(uint32_t pass, int batch, Fragments &a) {
    const int first = batch * kBatchK;
#pragma unroll
    for (int k_step = 0; k_step < kBatchSteps; k_step += kStepsPerScale) {
#pragma unroll
      for (uint32_t &word : batch_scales_[k_step].words) word = ptx::opaque(word);
    }
#pragma unroll
    for (int i = 0; i < 4 * kBatchSteps; ++i) {
      const int k_step = i / 4, r = i % 4;
      const int chunk = (first + 16 * k_step) / Decode::kChunk;
      const typename Decode::Scale &scale = batch_scales_[k_step / kStepsPerScale * kStepsPerScale];
      if constexpr (kLooksUp) {
        a[k_step][r] = Decode::scaled(bit_cast<PairOf<T>>(pairs_[k_step][r]), scale, r % 2);
      } else if constexpr (Format::kBits == 8) {
        a[k_step][r] = decoder_.pair([&](int) { return pairs_[k_step][r]; }, chunk, Decode::pick(0), scale, r % 2);
      } else {
        a[k_step][r] = decoder_.pair([&](int piece) { return word(piece, k_step, r); }, chunk, pick_, scale, r % 2);
      }
    }
    if (!scales_.are_split()) return;
    uint32_t powers = 0;
#pragma unroll
    for (int k_step = 0; k_step < kBatchSteps; ++k_step) {
      const int col = first + 16 * k_step;
      const int chunk = col / Decode::kChunk;
      if (k_step % kStepsPerScale == 0)
        powers = scales_.powers_at(scales_.block_of(chunk), pass % kPassesPerKTile * 4 + chunk, col % Decode::kChunk);
#pragma unroll
      for (int r = 0; r < 4; ++r) a[k_step][r] = Decode::times_power(a[k_step][r], powers, r % 2);
    }
  }
};

}  // namespace mxp
