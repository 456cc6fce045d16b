// y = x * dequantize(w), the gradient of a layer's input, in bf16, for nibbles that index a table and for E4M3 codes.
//
// It is the kernel of sm90_kernel.cuh with another mainloop. K runs down the weight's rows, and a tile is 128 of its
// columns. So a k-tile is 256 rows of 64 bytes or 128 rows of 128, in the swizzle of that width, and each of its rows
// has its own scales.
//
// The planner guarantees what the forward kernel needs, and that the buffers are TMA-compatible.

#include "matmul/sm90_kernel.cuh"
#include "ptx/ldmatrix.cuh"

namespace mxp {

// A warpgroup's part of a tile: up to 64 of the weight's columns. One that lies past the last takes the other's part,
// and is never stored.
struct Strip {
  Matrix matrix;
  int64_t col;
  int cols;

  static __device__ __forceinline__ Strip of(const MatmulParams &p, const Segment &segment, uint32_t thread) {
    const int skipped = segment.row_count > 64 ? thread / 128 * 64 : 0;
    return {segment.uniform_matrix(p), segment.first_row + skipped, segment.row_count - skipped};
  }
};

// Each kind of codes has:
//
//   fetch, for_each_scale   A row's scales in a strip, as they are stored, and then for each equal group of columns.
//   decode                  From a word of a transposing `ldmatrix`, in which lane (g, q) has 16 bits of rows 2q and
//                           2q + 1, the pairs of the lane's two adjacent columns. Those are A's rows g and g + 8.
//
// NF4 or FP4 under a plain or nested absmax, NVFP4 or MXFP4. Two neighbouring warps read the same 32 columns, and each
// looks up its own byte of both rows:
//
//               even warp   odd warp
//   column      4g  4g + 1  4g + 2  4g + 3
//   row 2q      [ byte 0 ]  [   byte 1   ]
//   row 2q + 1  [ byte 2 ]  [   byte 3   ]
template <class T>
class Nibbles {
  using Convert = Conversion<T, fused::Absmax, false>;
  const Tables &tables_;
  const WeightParams &p_;
  const uint8_t *const scales_;
  const float *const nested_scales_;
  // In the flattened matrix, that of the strip's first value.
  const uint64_t first_index_;
  const bool is_nested_ = p_.scale_dtype == kNestedScales, is_f32_ = p_.scale_dtype == DType::F32;
  const bool is_nv_ = p_.scale_dtype == DType::E4M3;
  const float offset_;
  const Convert convert_;
  const uint32_t pick_;

 public:
  using RawScales = fused::Nested::Raw;
  static constexpr int kBits = 4, kMaxGroups = 4;

  __device__ __forceinline__ Nibbles(const Tables &tables, const Strip &strip, uint32_t thread)
      : tables_(tables),
        p_(strip.matrix.p),
        scales_(ptx::warp_uniform(strip.matrix.scales())),
        nested_scales_(ptx::warp_uniform(strip.matrix.nested_scales())),
        first_index_(ptx::keep_in_register<unsigned long long>(strip.matrix.index(0, strip.col))),
        offset_(is_nested_ ? strip.matrix.scalar() : 0.0f),
        convert_{ptx::keep_in_register(ptx::smem_address(&tables.pairs[0][thread % 32]))},
        pick_(ptx::keep_in_register(Convert::pick(thread / 32 % 2))) {}

  static __device__ __forceinline__ uint32_t first_col(uint32_t thread) {
    return thread / 64 * 32 + thread % 32 / 4 * 4 + thread / 32 % 2 * 2;
  }

  // A lane's row of a k-tile, and its warp's 16 bytes of that.
  static __device__ __forceinline__ uint32_t lane_offset(uint32_t thread) {
    return thread % 32 * 64 + (thread / 64 ^ thread / 2 % 4) * 16;
  }

  __device__ __forceinline__ int groups() const { return is_nested_ || is_f32_ ? 1 : kMaxGroups; }

  template <int kRows>
  __device__ __forceinline__ void fetch(const uint32_t (&rows)[kRows], RawScales (&raw)[kRows]) const {
    const auto for_each_block = [&](auto load) {
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        load(raw[i], (first_index_ + uint64_t{rows[i]} * static_cast<uint32_t>(p_.stored_cols)) >> p_.block_shift);
    };
    if (is_nested_) {
      for_each_block(
          [&](RawScales &to, uint64_t block) { to = {scales_[block], nested_scales_[block >> p_.nested_shift]}; });
    } else {
      for_each_block([&](RawScales &to, uint64_t block) {
        to.index = ptx::ld_global_word_or<uint16_t>(scales_ + (is_f32_ ? 4 * block : block), is_f32_ || is_nv_);
      });
    }
  }

  // Calls visit(group, what gives a row's scale there).
  template <class Visit>
  __device__ __forceinline__ void for_each_scale(Visit visit) const {
    if (is_nested_)
      return visit(0,
                   [&](RawScales raw) { return Matrix::unnest(tables_.nested_code[raw.index], raw.scale, offset_); });
    if (is_f32_) return visit(0, [](RawScales raw) { return __uint_as_float(raw.index); });
#pragma unroll
    for (int group = 0; group < kMaxGroups; ++group) {
      visit(group, [&](RawScales raw) {
        return ptx::selp(is_nv_, from_e4m3(raw.index >> 8 * group), from_e8m0(raw.index >> group / 2 * 8 & 255));
      });
    }
  }

  __device__ __forceinline__ void decode(uint32_t word, PairOf<T> (&columns)[2]) const {
    const PairOf<T> even = convert_.look_up(word, pick_), odd = convert_.look_up(word, pick_ << 16);
    columns[0] = {even.x, odd.x};
    columns[1] = {even.y, odd.y};
  }
};

// E4M3 codes in tiles. A warp has 16 columns of its own, of which a lane has 2g and 2g + 1.
template <class T>
class Fp8Tiles {
  const WeightParams &p_;
  const int size_shift_ = log2_size(p_.scale_dtype);
  // In the first row of tiles, the scales of the strip's two halves.
  const uint8_t *firsts_[2];

 public:
  static constexpr int kBits = 8, kMaxGroups = 2;
  struct RawScales {
    AnyElement halves[2];
  };

  __device__ __forceinline__ Fp8Tiles(const Tables &, const Strip &strip, uint32_t) : p_(strip.matrix.p) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t col = p_.col_offset + strip.col + (strip.cols > 32 ? 32 * half : 0);
      firsts_[half] = ptx::warp_uniform(strip.matrix.scales() + (col >> p_.block_shift << size_shift_));
    }
  }

  static __device__ __forceinline__ uint32_t first_col(uint32_t thread) { return thread / 4 * 2; }

  static __device__ __forceinline__ uint32_t lane_offset(uint32_t thread) {
    return KTile<8>::offset(thread % 32, thread / 32 * 16);
  }

  __device__ __forceinline__ int groups() const { return kMaxGroups; }

  __device__ __forceinline__ void fetch(const uint32_t (&rows)[1], RawScales (&raw)[1]) const {
    const uint64_t tile_row = (p_.row_offset + rows[0]) >> p_.row_shift;
    const uint64_t offset = tile_row * (static_cast<uint32_t>(p_.scale_cols) << size_shift_);
    raw[0] = {{AnyElement::load(firsts_[0] + offset, size_shift_), AnyElement::load(firsts_[1] + offset, size_shift_)}};
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_scale(Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      visit(half, [&](const RawScales &raw) {
        const uint32_t bits = raw.halves[half].bits();
        return ptx::selp(p_.scale_dtype == DType::E8M0, from_e8m0(bits), float_of_bits(bits, p_.scale_dtype));
      });
    }
  }

  __device__ __forceinline__ void decode(uint32_t word, PairOf<T> (&columns)[2]) const {
    const float2 even = unpack<f16>(e4m3_pair_to_f16(ptx::extract_b16(word, 0)));
    const float2 odd = unpack<f16>(e4m3_pair_to_f16(ptx::extract_b16(word, 1)));
    columns[0] = bit_cast<PairOf<T>>(pack<T>(even.x, odd.x));
    columns[1] = bit_cast<PairOf<T>>(pack<T>(even.y, odd.y));
  }
};

// A strip's scales for a k-tile. Each thread fetches those of a row or two a k-tile ahead, and shares them as T through
// one of two buffers that follow the tables. A buffer is [warpgroup][group of columns][row]. In each 32 rows, pair
// 4i + q has place 4q + i, so that a lane's four are adjacent.
template <class T, class Codes>
class SharedScales {
  static constexpr uint32_t kRows = k_tile_values(Codes::kBits), kOwnRows = kRows / 128;
  static constexpr uint32_t kGroupBytes = kRows * sizeof(T), kBufferBytes = 2 * Codes::kMaxGroups * kGroupBytes;
  static_assert(2 * kBufferBytes == TRANSPOSED_SCALE_BYTES * (Codes::kBits == 4 ? 4 : 1));
  const Codes &codes_;
  const uint32_t thread_, last_row_;
  // Where the thread writes and reads in the first buffer, and the offset of the current one.
  uint32_t write_address_, read_address_, buffer_ = 0;
  typename Codes::RawScales fetched_[kOwnRows] = {};

 public:
  // `end` is that of the buffers.
  __device__ __forceinline__ SharedScales(const Codes &codes, uint32_t thread, int k, uint32_t end)
      : codes_(codes), thread_(thread), last_row_(k - 1) {
    const uint32_t first = end - 2 * kBufferBytes + thread / 128 * (kBufferBytes / 2), pair = thread % 128 / 2;
    const uint32_t group = Codes::first_col(thread % 128) * codes.groups() / 64;
    write_address_ = ptx::keep_in_register(first + 4 * (pair / 16 * 16 + pair % 4 * 4 + pair / 4 % 4) + thread % 2 * 2);
    read_address_ = ptx::keep_in_register(first + group * kGroupBytes + thread % 4 * 16);
  }

  __device__ __forceinline__ void sync() const { ptx::named_barrier_sync<128>(kWarpgroupBarriers + thread_ / 128); }

  // Rows past the last repeat its scales, and only meet zeros of x.
  __device__ __forceinline__ void fetch(uint32_t k_tile) {
    uint32_t rows[kOwnRows];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) rows[i] = min(k_tile * kRows + thread_ % 128 + 128 * i, last_row_);
    codes_.fetch(rows, fetched_);
  }

  // A `sync` must come before they are read.
  __device__ __forceinline__ void share() {
    buffer_ ^= kBufferBytes;
    T *const to = static_cast<T *>(__cvta_shared_to_generic(write_address_ + buffer_));
    codes_.for_each_scale([&](int group, auto scale_of) {
      float scales[kOwnRows];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) scales[i] = scale_of(fetched_[i]);
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) to[group * kRows + 128 * i] = scales[i];
    });
  }

  // Those of rows 8i + 2q and the next, among the 32 from `row` on.
  __device__ __forceinline__ uint4 read(int row) const { return ptx::ld_shared_v4(read_address_ + buffer_ + 2 * row); }
};

// A batch of MMAs is a stage of x. The next is decoded while it runs.
template <class T, class Codes, int kCount>
__device__ __forceinline__ void multiply(Cta &cta, const Segment &segment, Tables &tables, float (&acc)[kCount]) {
  constexpr int kBlockK = k_tile_values(Codes::kBits), kPasses = kBlockK / WGMMA_PASS_K;
  constexpr int kRowBytes = WGMMA_ROWS * Codes::kBits / 8;
  const WgmmaParams &p = cta.p;
  Pipeline &weights = cta.weights, &x = cta.x;
  const uint32_t end = ptx::warp_uniform(segment.end_pass(kBlockK, p.matmul.k));
  uint32_t pass = ptx::warp_uniform(segment.first_pass(kBlockK));
  // Or what each mainloop derives from the thread's index would stay in registers through the other.
  const uint32_t thread = ptx::keep_in_register(threadIdx.x);
  const Codes codes(tables, Strip::of(p.matmul, segment, thread), thread);
  SharedScales<T, Codes> scales(codes, thread, p.matmul.k, weights.buffers);
  scales.fetch(pass / kPasses);
  // The last segment's scales may still be in use.
  scales.sync();
  const uint32_t lane_offset = ptx::keep_in_register(Codes::lane_offset(thread));

  // Makes the A fragments of 32 rows.
  const auto decode = [&](int row, uint32_t (*a)[4]) {
    uint32_t words[4];
    ptx::ldmatrix_trans(words, weights.buffer() + lane_offset + row * kRowBytes);
    const uint4 four = scales.read(row);
    const uint32_t factors[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      PairOf<T> columns[2];
      codes.decode(words[i], columns);
#pragma unroll
      for (int j = 0; j < 2; ++j)
        a[i / 2][i % 2 * 2 + j] = bit_cast<uint32_t>(__hmul2(columns[j], bit_cast<PairOf<T>>(factors[i])));
    }
  };

  uint32_t a[2][STAGE_K / 16][4];
  // A stage of x is released a batch late, once its MMAs are done.
  uint32_t x_in_flight = 0;
#pragma unroll 1
  for (; pass < end; ++pass) {
    if (pass % kPasses == 0) {
      scales.share();
      scales.fetch(pass / kPasses + 1);
      weights.consumer_wait();
      scales.sync();
    }
#pragma unroll
    for (int batch = 0; batch < 2; ++batch, x.advance()) {
      const int row = pass % kPasses * WGMMA_PASS_K + batch * STAGE_K;
      decode(row, a[batch]);
      decode(row + 32, a[batch] + 2);
      x.consumer_wait();
      ptx::wgmma_fence();
#pragma unroll
      for (int k_step = 0; k_step < STAGE_K / 16; ++k_step)
        ptx::wgmma<T>(acc, a[batch][k_step], ptx::gmma_desc_k_major(x.buffer()) + ptx::kGmmaStepKMajor * k_step);
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (thread % 32 == 0 && (batch > 0 || x_in_flight)) ptx::mbarrier_arrive(x_in_flight);
      x_in_flight = x.empty_barrier();
    }
    if (pass % kPasses == kPasses - 1 || pass + 1 == end) {
      warp_arrive(weights.empty_barrier());
      weights.advance();
    }
  }
  ptx::wgmma_wait_group<0>();
  ptx::wgmma_fence_operand(acc);
  warp_arrive(x_in_flight);
}

struct Transposed {
  static constexpr bool kTransposed = true;
  static __device__ __forceinline__ int first_col(const WgmmaShape &shape) {
    return shape.bits == 8 ? Fp8Tiles<bf16>::first_col(threadIdx.x) : Nibbles<bf16>::first_col(threadIdx.x);
  }
  static __device__ __forceinline__ bool is_swapped() { return false; }

  template <class T, int kTokens>
  static __device__ __forceinline__ void mainloop(Cta &cta, const Segment &segment, Tables &tables,
                                                  float (&acc)[kTokens / 2]) {
    if (cta.p.shape.bits == 8) return multiply<T, Fp8Tiles<T>>(cta, segment, tables, acc);
    multiply<T, Nibbles<T>>(cta, segment, tables, acc);
  }
};

#define MXP_DEFINE(tokens) \
  MXP_KERNEL(transposed_##tokens, WgmmaParams, WGMMA_THREADS, 1) { matmul<bf16, tokens, Transposed>(p, first.pdl); }
MXP_DEFINE(32)
MXP_DEFINE(64)
MXP_DEFINE(128)
MXP_DEFINE(256)

}  // namespace mxp
