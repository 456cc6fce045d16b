// The GEMV's operands. The weight is `mma.sync`'s A, and x is B.
//
// A lane takes a quarter of each chunk of a k-tile. That permutes K, which does no harm since x is read in the same
// order.
#pragma once

#include "matmul/decoders.cuh"
#include "matmul/gemv_schedule.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A k-tile of x as B fragments: for each n-tile of 8 tokens, token g's values in this lane's quarter of each chunk.
template <class T, int kBlockK, int kChunk, int kNTiles>
class XFragments {
  static constexpr int kChunks = kBlockK / kChunk, kWords = kChunk / 8;
  // Where this lane's values start in each n-tile.
  const T *rows_[kNTiles];
  const int k_;

  static __device__ __forceinline__ int lane_offset() { return threadIdx.x % 4 * (kChunk / 4); }

  __device__ __forceinline__ void prefetch(const T *row, int k_tile) const {
    const int col = k_tile * kBlockK + threadIdx.x % 4 * (kBlockK / 4);
    if (col < k_) ptx::prefetch_l1(row + col);
  }

 public:
  uint32_t words[kNTiles][kChunks][kWords];

  // Tokens past the last repeat it, and a token of zeros reads x's last row. The epilogue drops both.
  __device__ __forceinline__ XFragments(const MatmulParams &p, const GemvSteps &steps, Tokens tokens) : k_(p.k) {
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      uint32_t row = tokens.first + min(8 * n_tile + static_cast<int>(threadIdx.x % 32 / 4), tokens.count - 1);
      if (steps.x_rows) row = min(steps.x_rows[row], steps.x_row_count - 1);
      rows_[n_tile] = ptx::keep_in_register(reinterpret_cast<const T *>(p.x) + row * p.x_row_stride + lane_offset());
    }
  }

  __device__ __forceinline__ void prefetch(int k_tile) const { prefetch(rows_[0], k_tile); }

  __device__ __forceinline__ void prefetch_norm_weight(const GemvSteps &steps, int k_tile) const {
    prefetch(reinterpret_cast<const T *>(steps.norm_weight), k_tile);
  }

  __device__ __forceinline__ void load(int k_tile) { load(rows_, k_tile, words); }

  // Adds each token's squares to its place in `sums`. They are the diagonal of x * x^T. A is two of B's registers, so
  // the first's product is in row g, and the second's in row g + 8.
  __device__ __forceinline__ void add_squares(float *sums) const {
    const int g = threadIdx.x % 32 / 4;
#pragma unroll
    for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
      float products[2][4] = {};
#pragma unroll
      for (int i = 0; i < kChunks * kWords; ++i) {
        const uint32_t *a = &words[n_tile][i / kWords][i % kWords / 2 * 2];
        ptx::mma_k8_bf16(products[i % 2], a[0], a[1], a[i % 2]);
      }
      const float sum = g % 2 ? products[0][1] + products[1][3] : products[0][0] + products[1][2];
      if (threadIdx.x % 4 == g / 2) sums[8 * n_tile + g] += sum;
    }
  }

  // Multiplies by the norm's weight, or by one more than that, with one rounding.
  __device__ __forceinline__ void weigh(const GemvSteps &steps, int k_tile) {
    uint32_t factors[1][kChunks][kWords];
    load({reinterpret_cast<const T *>(steps.norm_weight) + lane_offset()}, k_tile, factors);
    const auto apply = [&](auto product) {
#pragma unroll
      for (int i = 0; i < kNTiles * kChunks * kWords; ++i) {
        const int chunk = i / kWords % kChunks;
        uint32_t &word = words[i / (kChunks * kWords)][chunk][i % kWords];
        word =
            bit_cast<uint32_t>(product(bit_cast<PairOf<T>>(word), bit_cast<PairOf<T>>(factors[0][chunk][i % kWords])));
      }
    };
    if (steps.norm_adds_one) return apply([](auto x, auto weight) { return __hfma2(x, weight, x); });
    apply([](auto x, auto weight) { return __hmul2(x, weight); });
  }

 private:
  // Values past k are zeros.
  template <int kRows>
  __device__ __forceinline__ void load(const T *const (&rows)[kRows], int k_tile,
                                       uint32_t (&to)[kRows][kChunks][kWords]) const {
    const int col = k_tile * kBlockK, left = k_ - col;
    const auto each = [&](auto inside) {
#pragma unroll
      for (int i = 0; i < kChunks * kRows; ++i) {
        const int row = i / kChunks, chunk = i % kChunks;
        ptx::ld_global_or_zero(to[row][chunk], rows[row] + col + chunk * kChunk, inside(chunk));
      }
    };
    if (left >= kBlockK) {
      each([](int) { return true; });
    } else {
      each([&](int chunk) { return chunk * kChunk < left; });
    }
  }
};

// A warp's rows of a quantized weight. The methods stand in the order of their use.
template <class T, class Format, int kTokens>
class QuantizedRows {
  using Decode = Decoder<T, Format, true>;
  // A lane has a quarter as many sums of 64 values as pairs of codes, so a scale that covers so many goes on the sums.
  // With more tokens the registers would spill.
  static constexpr bool kScalesSums = kIsLean<Format> && kTokens <= 8;
  const WarpSchedule &schedule_;
  const Matrix &matrix_;
  Tables &tables_;
  Decode decoder_;
  const int g_ = ptx::keep_in_register(threadIdx.x % 32 / 4);
  typename Decode::Fetched fetched_;
  typename Decode::Scales scales_;
  float2 nested_code_;
  float factors_[2];

 public:
  using Layout = typename Decode::Layout;
  static constexpr int kChunk = Decode::kChunk;

  __device__ __forceinline__ QuantizedRows(const WarpSchedule &schedule, const Matrix &matrix, int k, Tables &tables)
      : schedule_(schedule), matrix_(matrix), tables_(tables), decoder_(matrix, schedule.first_row, k, tables) {}

  // Reads no global memory.
  __device__ __forceinline__ void fill_own_table() {
    if (Format::kCodes == fused::Codes::Nibbles) fill_nibble_table<T>(tables_, matrix_.p);
  }

  // Brings all but the codes to L2, if the warp's `turn` is 0 or 1.
  __device__ __forceinline__ void prefetch(int turn) const {
    if (turn > 1) return;
    const ScaleSource &source = decoder_.source;
    const uint32_t first = source.block(Format::kBlocking, 0, 0);
    const uint32_t last = source.block(Format::kBlocking, schedule_.row_count - 1, decoder_.k - 1);
    const int lane = threadIdx.x % 32;
    if (turn == 0) {
      if (lane == 0) ptx::prefetch_l2_range(source.address(first), source.address(last));
      if (lane == 1 && matrix_.p.scalar) ptx::prefetch_l2(matrix_.p.scalar + matrix_.expert * matrix_.p.scalar_pitch);
    } else if (source.has_second) {
      ptx::prefetch_l2(min_address(source.second_address(first) + 64 * lane, source.second_address(last)));
      if (decoder_.is_nested()) ptx::prefetch_l2(matrix_.p.nested_code + 8 * lane);
    }
  }

  __device__ __forceinline__ void fetch_tables() {
    decoder_.load_nested_offset(matrix_);
    if (has_nested_code())
      nested_code_ = {matrix_.p.nested_code[code_index()], matrix_.p.nested_code[code_index() + 1]};
  }

  // Rows past the last repeat its scales, and are never stored.
  __device__ __forceinline__ void fetch_scales(StepCursor at) {
    const int last = schedule_.row_count - 1;
    fetched_ = decoder_.fetch({min(at.row + g_, last), min(at.row + g_ + 8, last)}, at.k_tile);
  }

  // A barrier for the CTA must follow, and then `use_tables`.
  __device__ __forceinline__ void store_tables(GemvControl &control) {
    fill_stored_tables<T>(tables_, matrix_.p, Format::kCodes == fused::Codes::ByteIndices, false);
    float *code = schedule_.is_up ? control.nested_code : tables_.nested_code;
    if (has_nested_code()) reinterpret_cast<float2 &>(code[code_index()]) = nested_code_;
    decoder_.context.nested_code = code;
  }

  __device__ __forceinline__ void use_tables() { decoder_.use_tables(); }

  // This lane's place in a step.
  static __device__ __forceinline__ uint32_t offset() {
    return Layout::offset(threadIdx.x % 16, threadIdx.x % 32 / 16 * 16);
  }

  __device__ __forceinline__ void convert_scales() {
    if constexpr (kScalesSums) {
      const Affine first{Format::value(fetched_.raw[0], 0, decoder_.context)};
      const Affine second{Format::value(fetched_.raw[1], 0, decoder_.context)};
      scales_.blocks[0] = Decode::prepare(first, second);
      factors_[0] = first.scale / Decode::kUnit;
      factors_[1] = second.scale / Decode::kUnit;
    } else {
      scales_ = decoder_.scales(fetched_);
    }
  }

  template <class X, int kNTiles>
  __device__ __forceinline__ void mma(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
    if constexpr (kScalesSums) {
      mma_then_scale(step, x, acc);
    } else {
      scales_.are_split() ? mma<Decode::kMaySplit>(step, x, acc) : mma<false>(step, x, acc);
    }
  }

  // What a weight's accumulators still lack.
  static __device__ __forceinline__ float factor(const Matrix &matrix) {
    return Decode::epilogue_scale(matrix.p, Decode::tensor_scale(matrix));
  }

 private:
  // Four warps of each weight bring its nested code, two entries to a lane.
  __device__ __forceinline__ bool has_nested_code() const { return decoder_.is_nested() && schedule_.peer < 4; }
  static __device__ __forceinline__ int code_index() { return threadIdx.x % 128 * 2; }

  static __device__ __forceinline__ const uint8_t *min_address(const uint8_t *a, const uint8_t *b) {
    return a < b ? a : b;
  }

  // Lane q of a quad has the scales of span q, which is two chunks.
  template <class X, int kNTiles>
  __device__ __forceinline__ void mma_then_scale(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
#pragma unroll
    for (int span = 0; span < 4; ++span) {
      const auto of_span = [&](auto value) { return __shfl_sync(kFullMask, value, span, 4); };
      uint32_t words[4];
      ptx::ldmatrix(words, Layout::further(step, 32 * span));
      typename Decode::Scale zeros = {};
      if constexpr (Decode::kHasZero) zeros.words[Decode::kZeros] = of_span(scales_.blocks[0].words[Decode::kZeros]);
      float sums[kNTiles][4] = {};
#pragma unroll
      for (int k_step = 0; k_step < 4; ++k_step) {
        const int chunk = 2 * span + k_step / 2, part = k_step % 2;
        uint32_t a[4];
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const auto word = [&](int piece) { return words[piece % 2 * 2 + r % 2]; };
          a[r] = bit_cast<uint32_t>(decoder_.meanings(word, chunk, Decode::pick(2 * part + r / 2), zeros, r % 2));
        }
#pragma unroll
        for (int n_tile = 0; n_tile < kNTiles; ++n_tile)
          ptx::mma<T>(sums[n_tile], a, x.words[n_tile][chunk][2 * part], x.words[n_tile][chunk][2 * part + 1]);
      }
      const float factors[] = {of_span(factors_[0]), of_span(factors_[1])};
      for_each_element(acc, [&](float &sum, int n_tile, int j) { sum = fmaf(sums[n_tile][j], factors[j / 2], sum); });
    }
  }

  template <bool kSplit, class X, int kNTiles>
  __device__ __forceinline__ void mma(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
    // words[i] has piece 2i of rows g and g + 8, and then piece 2i + 1 of both.
    uint32_t words[Layout::kPieces / 2][4];
#pragma unroll
    for (int i = 0; i < Layout::kPieces / 2; ++i) ptx::ldmatrix(words[i], Layout::further(step, 32 * i));
    const uint32_t within = threadIdx.x % 4 * (kChunk / 4);
    typename Decode::Scale scale;
    uint32_t powers = 0;
#pragma unroll
    for (int chunk = 0; chunk < 8; ++chunk) {
      if (chunk * kChunk % Decode::kValuesPerScale == 0) {
        scale = scales_.scale_at(scales_.block_of(chunk), chunk, within);
        if (kSplit) powers = scales_.powers_at(scales_.block_of(chunk), chunk, within);
      }
#pragma unroll
      for (int part = 0; part < kChunk / 16; ++part) {
        uint32_t a[4];
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const auto word = [&](int piece) { return words[piece / 2][piece % 2 * 2 + r % 2]; };
          a[r] = decoder_.pair(word, chunk, Decode::pick(2 * part + r / 2), scale, r % 2);
          if (kSplit) a[r] = Decode::times_power(a[r], powers, r % 2);
        }
#pragma unroll
        for (int n_tile = 0; n_tile < kNTiles; ++n_tile)
          ptx::mma<T>(acc[n_tile], a, x.words[n_tile][chunk][2 * part], x.words[n_tile][chunk][2 * part + 1]);
      }
    }
  }
};

// The same for a dense weight of x's type, which has no scales and no tables.
template <class T>
struct DenseRows {
  using Layout = KTile<16>;
  static constexpr int kChunk = 32;

  __device__ __forceinline__ DenseRows(const WarpSchedule &, const Matrix &, int, Tables &) {}
  __device__ __forceinline__ void fill_own_table() {}
  __device__ __forceinline__ void prefetch(int) const {}
  __device__ __forceinline__ void fetch_tables() {}
  __device__ __forceinline__ void fetch_scales(StepCursor) {}
  __device__ __forceinline__ void store_tables(GemvControl &) {}
  __device__ __forceinline__ void use_tables() {}
  __device__ __forceinline__ void convert_scales() {}
  static __device__ __forceinline__ float factor(const Matrix &) { return 1; }

  static __device__ __forceinline__ uint32_t offset() {
    return Layout::offset(threadIdx.x % 32 / 4, threadIdx.x % 4 * 16);
  }

  template <class X, int kNTiles>
  __device__ __forceinline__ void mma(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const uint32_t piece = Layout::further(step, 64 * chunk);
      const uint4 upper = ptx::ld_shared_v4(piece), lower = ptx::ld_shared_v4(piece + 8 * Layout::kBytes);
#pragma unroll
      for (int n_tile = 0; n_tile < kNTiles; ++n_tile) {
        const uint32_t *b = x.words[n_tile][chunk];
        ptx::mma<T>(acc[n_tile], {upper.x, lower.x, upper.y, lower.y}, b[0], b[1]);
        ptx::mma<T>(acc[n_tile], {upper.z, lower.z, upper.w, lower.w}, b[2], b[3]);
      }
    }
  }
};

}  // namespace mxp
