// The GEMV's weight, as `mma.sync`'s A operand.
//
// A lane takes a quarter of each chunk of a k-tile. That permutes K, which does no harm since gemv_x.cuh reads x in the
// same order.
#pragma once

#include "matmul/decoders.cuh"
#include "matmul/gemv_schedule.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A warp's rows of a quantized weight. The methods stand in the order of their use.
template <class T, class Format, int kTokens>
class QuantizedRows {
  using Decode = Decoder<T, Format, true>;
  // Scales go on the sums where there are far fewer of those than codes: with `XDiagonal`, or where a scale covers 64
  // values. With more tokens the registers would spill.
  static constexpr bool kScalesSums = kTokens == 1 || (kIsLean<Format> && kTokens <= 8);
  // words[i] has piece 2i of rows g and g + 8, and then piece 2i + 1 of both.
  using Words = uint32_t[Decode::Layout::kPieces / 2][4];
  const WarpSchedule &schedule_;
  const Matrix &matrix_;
  Tables &tables_;
  Decode decoder_;
  const int g_ = ptx::keep_in_register(threadIdx.x % 32 / 4);
  typename Decode::Fetched fetched_;
  typename Decode::Scales scales_;
  float2 nested_code_;
  // With kScalesSums: the span's scales for the two rows, unrounded, and for multiples of kUnit.
  Affine exact_[Format::kScales][2];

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
      decoder_.evaluate_exactly(fetched_, exact_);
#pragma unroll
      for (int i = 0; i < Format::kScales; ++i) scales_.blocks[i] = Decode::prepare(exact_[i][0], exact_[i][1]);
#pragma unroll
      for (int i = 0; i < 2 * Format::kScales; ++i) exact_[i / 2][i % 2].scale /= Decode::kUnit;
    } else {
      scales_ = decoder_.scales(fetched_);
    }
  }

  // An f32 scale needs no conversion, so nothing else would wait for its load before the next is issued.
  __device__ __forceinline__ void await_scales() {
    if constexpr (kScalesSums) {
      exact_[0][0].scale = ptx::keep_in_register(exact_[0][0].scale);
      __syncwarp();
    }
  }

  template <class X, int kNTiles>
  __device__ __forceinline__ void mma(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
    if constexpr (kTokens == 1) {
      mma_by_chunks(step, x, acc[0]);
    } else if constexpr (kScalesSums) {
      mma_by_spans(step, x, acc);
    } else {
      scales_.are_split() ? mma_scaled<Decode::kMaySplit>(step, x, acc) : mma_scaled<false>(step, x, acc);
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

  static __device__ __forceinline__ void load(uint32_t step, Words &words) {
#pragma unroll
    for (int i = 0; i < Layout::kPieces / 2; ++i) ptx::ldmatrix(words[i], Layout::further(step, 32 * i));
  }

  // One chunk's MMAs. decode(word, pick, row) gives a pair of A, as `Conversion::pair` does.
  template <class X, int kNTiles, class DecodePair>
  static __device__ __forceinline__ void multiply(const Words &words, int chunk, const X &x, float (&acc)[kNTiles][4],
                                                  DecodePair decode) {
#pragma unroll
    for (int part = 0; part < kChunk / 16; ++part) {
      uint32_t a[4];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const auto word = [&](int piece) { return words[piece / 2][piece % 2 * 2 + r % 2]; };
        a[r] = decode(word, Decode::pick(2 * part + r / 2), r % 2);
      }
#pragma unroll
      for (int n_tile = 0; n_tile < kNTiles; ++n_tile)
        ptx::mma<T>(acc[n_tile], a, x.words[n_tile][chunk][2 * part], x.words[n_tile][chunk][2 * part + 1]);
    }
  }

  // Those of a span, whose codes are not scaled. Lane q of a quad has the zero points of span q.
  template <class X, int kNTiles>
  __device__ __forceinline__ void multiply_unscaled(const Words &words, int span, const X &x,
                                                    float (&sums)[kNTiles][4]) const {
    typename Decode::Scale zeros = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (Decode::kHasZero) {
        if (i < Format::kScales)
          zeros.words[Decode::kZeros] = __shfl_sync(kFullMask, scales_.blocks[i].words[Decode::kZeros], span, 4);
      }
      multiply(words, 2 * span + i, x, sums, [&](auto word, uint32_t pick, int row) {
        return bit_cast<uint32_t>(decoder_.meanings(word, 2 * span + i, pick, zeros, row));
      });
    }
  }

  // A block's offset meets its sum of x.
  template <class X>
  __device__ __forceinline__ void mma_by_chunks(uint32_t step, const X &x, float (&acc)[4]) const {
    Words words;
    load(step, words);
    float sums[1][4] = {};
#pragma unroll
    for (int span = 0; span < 4; ++span) multiply_unscaled(words, span, x, sums);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float total = -0.0f;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Affine &exact = exact_[i % Format::kScales][row];
        if (Format::kHasMinimum) total = fmaf(x.sums[i], exact.offset, total);
        total = fmaf(sums[0][2 * row + i], exact.scale, total);
      }
      acc[2 * row] += quad_sum(total);
    }
  }

  template <class X, int kNTiles>
  __device__ __forceinline__ void mma_by_spans(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
    Words words;
#pragma unroll
    for (int span = 0; span < 4; ++span) {
      ptx::ldmatrix(words[span], Layout::further(step, 32 * span));
      float sums[kNTiles][4] = {};
      multiply_unscaled(words, span, x, sums);
      const auto of_row = [&](int row) { return __shfl_sync(kFullMask, exact_[0][row].scale, span, 4); };
      const float factors[] = {of_row(0), of_row(1)};
      for_each_element(acc, [&](float &sum, int n_tile, int j) { sum = fmaf(sums[n_tile][j], factors[j / 2], sum); });
    }
  }

  template <bool kSplit, class X, int kNTiles>
  __device__ __forceinline__ void mma_scaled(uint32_t step, const X &x, float (&acc)[kNTiles][4]) const {
    Words words;
    load(step, words);
    const uint32_t within = threadIdx.x % 4 * (kChunk / 4);
    typename Decode::Scale scale;
    uint32_t powers = 0;
#pragma unroll
    for (int chunk = 0; chunk < 8; ++chunk) {
      if (chunk * kChunk % Decode::kValuesPerScale == 0) {
        scale = scales_.scale_at(scales_.block_of(chunk), chunk, within);
        if (kSplit) powers = scales_.powers_at(scales_.block_of(chunk), chunk, within);
      }
      multiply(words, chunk, x, acc, [&](auto word, uint32_t pick, int row) {
        const uint32_t pair = decoder_.pair(word, chunk, pick, scale, row);
        return kSplit ? Decode::times_power(pair, powers, row) : pair;
      });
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
  __device__ __forceinline__ void await_scales() {}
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
