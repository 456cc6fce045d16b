// y = x * dequantize(w), the gradient of a layer's input, for nibbles under a plain or nested absmax, in bf16.
//
// It is the kernel of sm90_kernel.cuh with another mainloop. K runs down the weight's rows, and a tile is 128 of its
// columns. So a k-tile is 256 rows of 64 bytes, in the 64-byte swizzle, and each of its rows has a scale for each
// warpgroup.
//
// The planner guarantees that those 64 columns lie in one block, and that the buffers are TMA-compatible.

#include "matmul/sm90_kernel.cuh"
#include "ptx/ldmatrix.cuh"

namespace mxp {

// A transposing `ldmatrix` gives two neighbouring warps the same 32 columns. Lane (g, q) has four of them in two rows,
// and each warp looks up its own byte of both:
//
//               even warp   odd warp
//   column      4g  4g + 1  4g + 2  4g + 3
//   row 2q      [ byte 0 ]  [   byte 1   ]      A's row g is the warp's first column, and its row g + 8 the second.
//   row 2q + 1  [ byte 2 ]  [   byte 3   ]
struct Transposed {
  static constexpr bool kTransposed = true;
  static __device__ __forceinline__ int first_col() {
    return threadIdx.x / 64 * 32 + threadIdx.x % 32 / 4 * 4 + threadIdx.x / 32 % 2 * 2;
  }
  static __device__ __forceinline__ bool is_swapped() { return false; }

  template <class T, int kTokens, bool>
  static __device__ __forceinline__ void mainloop(Cta &cta, const Segment &segment, Tables &tables,
                                                  float (&acc)[kTokens / 2]);
};

// A warpgroup's scales for a k-tile. Each thread fetches those of two rows a k-tile ahead, and shares them as T
// through one of two buffers that follow the tables.
template <class T>
class SharedScales {
  static_assert(TRANSPOSED_SCALE_BYTES == 2 * FUSED_THREADS * sizeof(uint32_t));
  const Matrix matrix_;
  Tables &tables_;
  const int64_t col_;
  const int k_;
  const bool is_nested_ = matrix_.p.scale_dtype == kNestedScales;
  const float offset_ = is_nested_ ? matrix_.scalar() : 0.0f;
  // The warpgroup's part of the current buffer, and the way to the other.
  uint32_t *buffer_ = reinterpret_cast<uint32_t *>(&tables_ + 1) + threadIdx.x / 128 * 128;
  int step_ = FUSED_THREADS;
  fused::Nested::Raw fetched_[2];

 public:
  // A warpgroup that lies past the last column repeats its scales, and is never stored.
  __device__ __forceinline__ SharedScales(const MatmulParams &p, const Segment &segment, Tables &tables)
      : matrix_(segment.uniform_matrix(p)),
        tables_(tables),
        col_(segment.first_row + min(static_cast<int>(threadIdx.x / 128 * 64), segment.row_count - 1)),
        k_(p.k) {}

  static __device__ __forceinline__ void sync() {
    ptx::named_barrier_sync<128>(kWarpgroupBarriers + threadIdx.x / 128);
  }

  // Rows past the last repeat its scales, and only meet zeros of x.
  __device__ __forceinline__ void fetch(int k_tile) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = min(k_tile * TRANSPOSED_BLOCK_K + static_cast<int>(threadIdx.x % 128) + 128 * i, k_ - 1);
      const int64_t block = matrix_.index(row, col_) >> matrix_.p.block_shift;
      const float *second = matrix_.nested_scales() + (block >> matrix_.p.nested_shift);
      fetched_[i] = {ptx::ld_global_word_or<uint8_t>(matrix_.scales() + (is_nested_ ? block : 4 * block), !is_nested_),
                     __uint_as_float(ptx::ld_global_if<uint32_t>(second, is_nested_))};
    }
  }

  // In each 32 rows, pair 4i + q goes to place 4q + i, so that a lane's four are adjacent.
  __device__ __forceinline__ void share() {
    const auto value = [&](fused::Nested::Raw raw) {
      return is_nested_ ? Matrix::unnest(tables_.nested_code[raw.index], raw.scale, offset_)
                        : __uint_as_float(raw.index);
    };
    const uint32_t pair = threadIdx.x % 128 / 2;
    buffer_ += step_;
    step_ = -step_;
    T *to = reinterpret_cast<T *>(buffer_ + pair / 16 * 16 + pair % 4 * 4 + pair / 4 % 4) + threadIdx.x % 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) to[128 * i] = value(fetched_[i]);
    sync();
  }

  // Those of rows 8i + 2q and the next, among the 32 from `row` on.
  __device__ __forceinline__ uint4 read(int row) const {
    return ptx::ld_shared_v4(ptx::smem_address(buffer_) + 2 * row + threadIdx.x % 4 * 16);
  }
};

// A batch of MMAs is a stage of x. The next is decoded while it runs.
template <class T, int kTokens, bool>
__device__ __forceinline__ void Transposed::mainloop(Cta &cta, const Segment &segment, Tables &tables,
                                                     float (&acc)[kTokens / 2]) {
  using Convert = Conversion<T, fused::Absmax>;
  constexpr int kRowBytes = WGMMA_ROWS / 2, kPasses = TRANSPOSED_BLOCK_K / WGMMA_PASS_K;
  Pipeline &weights = cta.weights, &x = cta.x;
  const uint32_t end = ptx::warp_uniform(segment.end_pass(TRANSPOSED_BLOCK_K, cta.p.matmul.k));
  uint32_t pass = ptx::warp_uniform(segment.first_pass(TRANSPOSED_BLOCK_K));
  SharedScales<T> scales(cta.p.matmul, segment, tables);
  scales.fetch(pass / kPasses);
  // The last segment's scales may still be in use.
  scales.sync();
  const uint32_t lane = threadIdx.x % 32;
  const Convert convert{ptx::keep_in_register(ptx::smem_address(&tables.pairs[0][lane]))};
  const uint32_t pick = ptx::keep_in_register(Convert::pick(threadIdx.x / 32 % 2));
  const uint32_t lane_offset = ptx::keep_in_register(lane * kRowBytes + (threadIdx.x / 64 ^ lane / 2 % 4) * 16);

  // Makes the A fragments of 32 rows.
  const auto decode = [&](int row, uint32_t (*a)[4]) {
    uint32_t codes[4];
    ptx::ldmatrix_trans(codes, weights.buffer() + lane_offset + row * kRowBytes);
    const uint4 four = scales.read(row);
    const uint32_t factors[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const PairOf<T> even = convert.look_up(codes[i], pick), odd = convert.look_up(codes[i], pick << 16);
      const auto factor = bit_cast<PairOf<T>>(factors[i]);
      a[i / 2][i % 2 * 2] = bit_cast<uint32_t>(__hmul2({even.x, odd.x}, factor));
      a[i / 2][i % 2 * 2 + 1] = bit_cast<uint32_t>(__hmul2({even.y, odd.y}, factor));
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
      if (lane == 0 && (batch > 0 || x_in_flight)) ptx::mbarrier_arrive(x_in_flight);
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

#define MXP_DEFINE(tokens)                                         \
  MXP_KERNEL(transposed_##tokens, WgmmaParams, WGMMA_THREADS, 1) { \
    matmul<bf16, tokens, false, Transposed>(p, first.pdl);         \
  }
MXP_DEFINE(32)
MXP_DEFINE(64)
MXP_DEFINE(128)
MXP_DEFINE(256)

}  // namespace mxp
