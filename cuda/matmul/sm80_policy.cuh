// The quantized matmul's policy for tile/sm80_mainloop.cuh. The weight is `mma.sync`'s A operand, and x is B.
//
// A warp has 32 rows and all the tokens, so each code is decoded once, and goes from global memory straight to the lane
// that decodes it. Only x has stages, each of 128 values of K for each team of warps.
//
// Lane (g, q) has the warp's rows 4g to 4g + 3, which end as adjacent columns of y: row g + 8h of A fragment r is row
// 4g + 2r + h. Of each row it takes four octets of values in a stage, as they lie in its 16-byte pieces. That permutes
// K, which does no harm since x is read in the same order.
//
//   the stage's octet     0 1 2 3 4 5 6 7 8 9 ...                0 1 2 3 4 5 6 7 8 9 ...
//   lane q                0 0 0 0 1 1 1 1 2 2      with 8 bits   0 0 1 1 2 2 3 3 0 0
//   its octet             0 1 2 3 0 1 2 3 0 1                    0 1 0 1 0 1 0 1 2 3
#pragma once

#include "matmul/decoders.cuh"
#include "matmul/scheduler.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/mma.cuh"

namespace mxp {

// The teams of warps that split a segment's K. With two a tile has half the rows, so stream-K adds a quarter as much.
template <int kTokens>
constexpr int kTeams = kTokens == MMA_FUSED_WIDEST_TOKENS ? 1 : 2;

// Where a tile's codes are.
struct CodeSource {
  const uint8_t *first;
  uint32_t stride, last_row;

  static __device__ __forceinline__ CodeSource of(const MatmulParams &p, const Segment &segment, int bits) {
    const Matrix matrix = segment.matrix(p);
    return {row_codes(bits, matrix, segment.first_row), static_cast<uint32_t>(code_bytes(bits, matrix.p.stored_cols)),
            segment.row_count - 1u};
  }

  __device__ __forceinline__ const uint8_t *at(uint32_t row, uint32_t byte) const {
    return first + (min(row, last_row) * stride + byte);
  }
};

// `while_loading` is called once by all threads, after the first loads have been issued. It fills the tables.
template <class T, class Format, int kTokens, class WhileLoading>
class FusedPolicy {
  using Decode = Decoder<T, Format>;
  using Layout = typename Decode::Layout;
  static constexpr int kBits = Format::kBits, kStageK = MMA_FUSED_STAGE_K;
  static constexpr int kTeamThreads = FUSED_THREADS / kTeams<kTokens>, kTokenBytes = kStageK * sizeof(T);
  static constexpr uint32_t kStagesPerKTile = Decode::kBlockK / kStageK;
  static constexpr int kNTiles = kTokens / 8;
  static constexpr bool kIsWidest = kTeams<kTokens> == 1;
  // A lane's pieces of a row in a stage: one of each bit plane, or two of bytes.
  static constexpr int kPieces = kBits == 2 || kBits == 4 ? 1 : 2;
  // Whether there are registers to load the codes a whole stage ahead. Otherwise they replace those just decoded.
  // Codes of 2 bits have four scales with offsets, which take as many.
  static constexpr bool kLoadsAhead = kTokens * kPieces <= (kBits == 2 ? 32 : 64);
  // Whether its scale changes after two octets.
  static constexpr bool kHasTwoScales = kBits == 8 || Format::kScales == 4;

 public:
  // The copies, all the work, and the barrier. Loading fragments across the barrier gains little for its registers.
  static constexpr int kSteps = 3, kCopySteps = 1;

  // Reads global memory.
  __device__ __forceinline__ FusedPolicy(const MatmulParams &p, const Segment &segment, const Tables &tables,
                                         float (&acc)[kNTiles][2][4], WhileLoading while_loading)
      : p_(p),
        segment_(segment),
        acc_(acc),
        while_loading_(while_loading),
        decoder_(segment.uniform_matrix(p), segment.first_row, p.k, tables),
        codes_(CodeSource::of(p, segment, kBits)) {
    // The teams take equally many stages. If the second's last is past the segment's end, x is zeros there.
    const uint32_t first_col = segment.first_k_tile * Decode::kBlockK;
    const uint32_t end_col = segment.end_col(Decode::kBlockK, p.k);
    stages_ = ptx::warp_uniform((end_col - first_col - 1) / (kTeams<kTokens> * kStageK) + 1);
    stage_ = ptx::warp_uniform(first_col / kStageK + threadIdx.x / kTeamThreads % kTeams<kTokens> * stages_);
    end_col_ = ptx::warp_uniform(min((stage_ + stages_) * kStageK, static_cast<uint32_t>(p.k)));
    load_codes(stage_, kLoadsAhead ? loaded_ : pieces_);
    fetch_scales(stage_ / kStagesPerKTile);

    const int token = thread_ / 16, octet = thread_ % 16, col = first_col + 8 * octet;
    x_ = ptx::keep_in_register(p.x + ((segment.tokens.first + token) * p.x_row_stride + col) * sizeof(T));
    x_tokens_ = ptx::keep_in_register(segment.tokens.count - token);
    x_stages_ = ptx::keep_in_register((static_cast<int>(end_col) - col + kStageK - 1) / kStageK);
    x_written_ = ptx::keep_in_register(kBits == 8 ? place(token, octet / 2 % 4, octet / 8 * 2 + octet % 2)
                                                  : place(token, octet / 4, octet % 4));
    x_read_ = ptx::keep_in_register(place(thread_ / kTeamThreads * kTokens + thread_ % 32 / 4, thread_ % 4, 0));
  }

  __device__ __forceinline__ int num_stages() const { return stages_; }

  // What lies outside x or the segment becomes zeros.
  __device__ __forceinline__ void copy(uint32_t to, int index, int) const {
    constexpr int kTokensAtOnce = FUSED_THREADS * 16 / kTokenBytes;
#pragma unroll
    for (int team = 0; team < kTeams<kTokens>; ++team) {
      const int stage = team * stages_ + index;
      const bool inside = stage < x_stages_ && (kTeams<kTokens> == 1 || index < stages_);
      const uint8_t *from = x_ + static_cast<uint32_t>(stage * kTokenBytes);
#pragma unroll
      for (int token = 0; token < kTokens; token += kTokensAtOnce) {
        ptx::cp_async_zfill(to + x_written_ + (team * kTokens + token) * kTokenBytes, from,
                            inside && token < x_tokens_);
        from += kTokensAtOnce * sizeof(T) * p_.x_row_stride;
      }
    }
  }

  __device__ __forceinline__ void begin() {
    decoder_.load_nested_offset(segment_.uniform_matrix(p_));
    while_loading_();
    decoder_.use_tables();
    next_scales(stage_ / kStagesPerKTile);
    if (stage_ % kStagesPerKTile != 0) drop_first_half();
    if (kLoadsAhead) next_codes();
    find_scales(0);
  }

  __device__ __forceinline__ void load(uint32_t from, int, int step) {
    if (step == 1) x_stage_ = from;
  }

  __device__ __forceinline__ void mma(int step) {
    if (step != 1) return;
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) {
      if (octet == 2 && kHasTwoScales) find_scales(octet);
      uint32_t a[2][2][4];
      decode(octet, a);
      if (octet == 3) next_stage();
      multiply(octet, a);
    }
    stage_ % kStagesPerKTile == 0 ? next_scales(stage_ / kStagesPerKTile) : drop_first_half();
    find_scales(0);
  }

  __device__ __forceinline__ void end_stage(int) {}

 private:
  const MatmulParams &p_;
  const Segment &segment_;
  float (&acc_)[kNTiles][2][4];
  WhileLoading while_loading_;
  Decode decoder_;
  const CodeSource codes_;
  const uint32_t thread_ = ptx::keep_in_register(threadIdx.x);
  // A team's stages, the one that this warp decodes, counted from the row's start, and where its part of K ends.
  int stages_;
  uint32_t stage_, end_col_;
  // Where this thread's copies of x start, and the tokens and stages that there are from there on.
  const uint8_t *x_;
  int x_tokens_, x_stages_;
  // Its first places in a stage, and the stage that it reads.
  uint32_t x_written_, x_read_, x_stage_;
  // For each of the two A fragments: the next k-tile's scales, this one's, and this octet's.
  typename Decode::Fetched fetched_[2];
  typename Decode::Scales scales_[2] = {};
  typename Decode::Scale scale_[2];
  uint32_t powers_[2] = {};
  // [piece][row] of the next stage, and of this one.
  uint4 loaded_[kPieces][4], pieces_[kPieces][4];

  // Swizzled, so that one octet of two tokens' quads covers all banks, and so do eight neighbouring octets of a token.
  static __device__ __forceinline__ uint32_t place(uint32_t token, uint32_t q, uint32_t octet) {
    return token * kTokenBytes + (4 * q + (octet ^ (q & 2) ^ token % 2)) * 16;
  }

  static __device__ constexpr BitPlane plane(int piece) {
    const int widest = kBits >= 4 ? 4 : 2;
    return {kBits, piece == 0 ? widest : kBits - widest};
  }

  // The widest tile has no registers for its operands' addresses. These make the compiler work them out at each use.
  __device__ __forceinline__ uint32_t thread_in_team() const {
    return (kIsWidest ? ptx::keep_in_register(thread_) : thread_) % kTeamThreads;
  }
  __device__ __forceinline__ const Segment &fresh_segment() const {
    return *static_cast<const Segment *>(__cvta_shared_to_generic(ptx::opaque(ptx::smem_address(&segment_))));
  }
  __device__ __forceinline__ CodeSource code_source() const {
    return kIsWidest ? CodeSource::of(p_, fresh_segment(), kBits) : codes_;
  }
  __device__ __forceinline__ Decode fetcher() const {
    return kIsWidest ? Decode(fresh_segment().matrix(p_), fresh_segment().first_row, p_.k, decoder_.tables) : decoder_;
  }

  // Rows past the last repeat it, and are never stored. Codes past the end repeat the last, and meet zeros of x.
  __device__ __forceinline__ void load_codes(uint32_t stage, uint4 (&to)[kPieces][4]) {
    const uint32_t thread = thread_in_team(), q = thread % 4;
    const CodeSource codes = code_source();
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      uint32_t byte;
      if constexpr (kBits % 4 == 0) {
        byte = min(stage * kStageK * kBits / 8 + 64 * i + 16 * q, end_col_ * kBits / 8 - 16);
      } else {
        const uint32_t inside = min(stage, (end_col_ - 1) / kStageK);
        byte = inside / 2 * Layout::kBytes + 16 * plane(i).piece(inside % 2 * 4 + q);
      }
#pragma unroll
      for (int row = 0; row < 4; ++row) ptx::ld_global_no_allocate(to[i][row], codes.at(thread - q + row, byte));
    }
  }

  __device__ __forceinline__ void next_codes() {
#pragma unroll
    for (int i = 0; i < 4 * kPieces; ++i) pieces_[i / 4][i % 4] = loaded_[i / 4][i % 4];
    load_codes(stage_ + 1, loaded_);
  }

  __device__ __forceinline__ void next_stage() {
    ++stage_;
    kLoadsAhead ? next_codes() : load_codes(stage_, pieces_);
  }

  // Fetches a k-tile's scales. What registers can hold is too little to hide the memory's latency, so this also starts
  // the next k-tile on its way to L2, a row to a thread.
  __device__ __forceinline__ void fetch_scales(int k_tile) {
    const Decode decoder = fetcher();
    const CodeSource codes = code_source();
    const int thread = thread_in_team(), row = thread / 4 * 4, last = codes.last_row;
#pragma unroll
    for (int r = 0; r < 2; ++r)
      fetched_[r] = decoder.fetch({min(row + 2 * r, last), min(row + 2 * r + 1, last)}, k_tile);
    const uint32_t col = (k_tile + 1) * Decode::kBlockK;
    if (thread > last || col >= end_col_) return;
    ptx::prefetch_l2(codes.at(thread, (k_tile + 1) * Layout::kBytes));
    ptx::prefetch_l2(decoder.source.address(decoder.source.block(Format::kBlocking, thread, col)));
  }

  __device__ __forceinline__ void next_scales(int k_tile) {
#pragma unroll
    for (int r = 0; r < 2; ++r) scales_[r] = decoder_.scales(fetched_[r]);
    fetch_scales(k_tile + 1);
  }

  __device__ __forceinline__ void drop_first_half() {
    scales_[0].drop_first_half();
    scales_[1].drop_first_half();
  }

  // Gets an octet's scales from the lane that has them. Neighbouring chunks may have theirs in different blocks.
  __device__ __forceinline__ void find_scales(int octet) {
    const int q = thread_ % 4, chunk = kBits == 8 ? 2 * octet + q : stage_ % 2 * 4 + q;
#pragma unroll
    for (int i = 0; i < (Format::kScales > 1 ? 4 : 2); ++i) {
      const int r = i % 2, block = i / 2;
      const typename Decode::Scale scale = scales_[r].scale_at(block, chunk, 8 * octet);
      const uint32_t powers = Decode::kMaySplit ? scales_[r].powers_at(block, chunk, 8 * octet) : 0;
      if (block > q % 2) continue;
      scale_[r] = scale;
      powers_[r] = powers;
    }
  }

  // This lane's codes of an octet, in the decoder's piece `piece`. To the decoder they are always the first chunk's.
  __device__ __forceinline__ uint32_t word(int octet, int k_step, int row, int piece) const {
    const uint4 &words = pieces_[kBits == 8 ? octet / 2 : piece > 0][row];
    const int which = kBits == 8 ? octet % 2 * 2 + k_step : octet;
    const uint32_t codes = which == 0 ? words.x : which == 1 ? words.y : which == 2 ? words.z : words.w;
    return kBits == 8 ? codes : codes >> plane(piece > 0).shift(thread_ % 4, 0);
  }

  // Makes the A fragments of an octet, as [r][k-step].
  __device__ __forceinline__ void decode(int octet, uint32_t (&a)[2][2][4]) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int r = i / 8, k_step = i / 4 % 2, pair = i / 2 % 4, half = i % 2;
      a[r][k_step][i % 4] = decoder_.pair([&](int piece) { return word(octet, k_step, 2 * r + half, piece); }, 0,
                                          Decode::pick(kBits == 8 ? pair % 2 : pair), scale_[r], half);
    }
    if (!scales_[0].are_split() && !scales_[1].are_split()) return;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      uint32_t &pair = a[i / 8][i / 4 % 2][i % 4];
      if (scales_[i / 8].are_split()) pair = Decode::times_power(pair, powers_[i / 8], i % 2);
    }
  }

  // The two fragments take their k-steps in opposite orders. Otherwise ptxas puts off all the second ones, and their
  // halves of B's vectors fragment the registers until some spill.
  __device__ __forceinline__ void multiply(int octet, const uint32_t (&a)[2][2][4]) {
    const uint32_t from = x_stage_ + (x_read_ ^ 16 * octet);
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      const uint4 b = ptx::ld_shared_v4(from + n_tile * 8 * kTokenBytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = i % 2, k_step = r ^ i / 2;
        ptx::mma<T>(acc_[n_tile][r], a[r][k_step], k_step ? b.z : b.x, k_step ? b.w : b.y);
      }
    }
  }
};

}  // namespace mxp
