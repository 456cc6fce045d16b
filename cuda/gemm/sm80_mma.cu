// D = activation(alpha * A * B + beta * C + bias) by `mma.sync`, from sm_80 on, batched or grouped, for f16, bf16,
// TF32, int8 and E4M3. Where `mma.sync` has no FP8, E4M3 is widened to f16.
//
// Blocks are persistent, and take work tiles of 128 rows by 128 or 256 columns; the eight warps lie two by four.
// The mainloop is tile/sm80_mainloop.cuh's. A stage is a k-tile (tensor_core.cuh has its layout), and a step 32 bytes
// of its K. Unaligned operands and a short last k-tile take a slower load.
//
// Bound about equally by the tensor cores and shared-memory bandwidth.
//
// The planner guarantees that 8-bit operands are K-major.

#include "gemm/tensor_core.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "tile/sm80_mainloop.cuh"

namespace mxp {

constexpr int kThreads = 32 * GEMM_WARPS, kWarpRows = GEMM_ROWS / 2;

// One operand's path from global memory to a warp's fragments. A warp takes kRowsPerWarp of the tile's kRows.
template <class T, int kRows, int kRowsPerWarp, bool kTransposed, bool kIsB>
struct OperandLoader {
  static constexpr int kElementBytes = sizeof(T);
  static constexpr int kBlockK = K_TILE_BYTES / kElementBytes;
  static constexpr int kPanelBytes = kBlockK * kSwizzleBytes;
  // The threads along one contiguous row of global memory, and the rows that the block covers with a `cp.async` each.
  static constexpr int kThreadsPerRow = kTransposed ? kRows * kElementBytes / 16 : 8;
  static constexpr int kRowsPerCopy = kThreads / kThreadsPerRow;
  static constexpr int kCopies = kRows * 8 / kThreads;
  static_assert(kRowsPerCopy % 8 == 0, "a thread's chunks must share their swizzle");
  using Fragments = uint32_t[kRowsPerWarp / 16][4];

  const uint8_t *from;
  int64_t next;
  int copies;
  uint32_t to, fragment_offset;

  static __device__ __forceinline__ bool is_aligned(const OperandTile &operand) {
    const uintptr_t row_starts = reinterpret_cast<uintptr_t>(operand.base) | operand.pitch;
    return (row_starts | (kTransposed ? operand.rows * kElementBytes : 0)) % 16 == 0;
  }

  __device__ __forceinline__ OperandLoader(const OperandTile &operand, int first_row) {
    const int row = threadIdx.x / kThreadsPerRow;
    const int chunk = threadIdx.x % kThreadsPerRow;
    const int lane = threadIdx.x % 32;
    from = operand.base + row * operand.pitch + 16 * chunk;
    next = kRowsPerCopy * operand.pitch;
    copies = kTransposed ? (16 * chunk < operand.rows * kElementBytes ? kCopies : 0)
                         : (operand.rows - row + kRowsPerCopy - 1) / kRowsPerCopy;
    to = chunk / 8 * kPanelBytes + swizzle_128b(row, chunk % 8);
    // The four 8x8 matrices of a 16x16 fragment, in the order of `mma`'s registers:
    //
    //   A        k 0-7   8-15        B        k 0-7   8-15
    //   m 0-7      0      2          n 0-7      0      1       b0 and b1 of one MMA
    //   m 8-15     1      3          n 8-15     2      3       and of the next
    //
    // `ldmatrix.trans` only moves 16-bit values, so MN-major TF32 takes a plain load for each register.
    const int mn_half = kIsB ? lane / 16 : lane / 8 % 2;
    const int k_half = kIsB ? lane / 8 % 2 : lane / 16;
    if constexpr (!kTransposed) {
      fragment_offset = swizzle_128b(first_row + 8 * mn_half + lane % 8, k_half);
    } else if constexpr (kElementBytes == 2) {
      fragment_offset =
          first_row / 64 * kPanelBytes + swizzle_128b(8 * k_half + lane % 8, first_row % 64 / 8 + mn_half);
    } else {
      fragment_offset = first_row / 32 * kPanelBytes + swizzle_128b(lane % 4, lane / 16) + lane / 4 % 4 * 4;
    }
  }

  // A third of a k-tile's `cp.async`s, which are spread over the first three k-steps.
  __device__ __forceinline__ void copy(uint32_t tile, int k_step, bool wanted) {
#pragma unroll
    for (int i = k_step * kCopies / 3; i < (k_step + 1) * kCopies / 3; ++i) {
      ptx::cp_async_if(tile + to + i * kRowsPerCopy * kSwizzleBytes, from, wanted && i < copies);
      from += next;
    }
    if (k_step == 2 && !kTransposed) from += K_TILE_BYTES - kCopies * next;
  }

  // Shared memory to registers.
  __device__ __forceinline__ void load(uint32_t tile, int k_step, Fragments &out) const {
#pragma unroll
    for (int i = 0; i < kRowsPerWarp / 16; ++i) {
      if constexpr (!kTransposed) {
        ptx::ldmatrix(out[i], tile + (fragment_offset ^ 32 * k_step) + 16 * i * kSwizzleBytes);
      } else if constexpr (kElementBytes == 2) {
        ptx::ldmatrix_trans(out[i], tile + (fragment_offset ^ 32 * i) + 16 * k_step * kSwizzleBytes);
      } else {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const int mn_half = kIsB ? r / 2 : r % 2;
          const int k_half = kIsB ? r % 2 : r / 2;
          const int chunk = i % 2 * 4 + 2 * mn_half;
          out[i][r] = ptx::ld_shared_b32(tile + (fragment_offset ^ 16 * (chunk ^ 4 * k_half)) + i / 2 * kPanelBytes +
                                         (8 * k_step + 4 * k_half) * kSwizzleBytes);
        }
      }
    }
  }
};

// Hopper and the B200 have FP8 MMAs only of their own kinds. For `mma.sync`, ptxas would widen there too, in more
// registers.
#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
template <class T>
constexpr bool kWidens = false;
#else
template <class T>
constexpr bool kWidens = std::is_same_v<T, e4m3>;
#endif

// Converts a fragment to the MMA's type. A word that is widened feeds two MMAs, one for each `half`. That permutes K,
// which does no harm as long as A and B agree.
template <class T>
__device__ __forceinline__ void convert_fragment(const uint32_t (&words)[4], int half, uint32_t (&out)[4]) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    out[r] = words[r];
    if constexpr (kWidens<T>) out[r] = e4m3_pair_to_f16(words[r] >> 16 * half);
    if constexpr (sizeof(T) == 4) out[r] = ptx::cvt_rna_tf32(words[r]);
  }
}

template <class T, int kColTiles>
__device__ __forceinline__ void warp_mma(const uint32_t (&a)[4][4], const uint32_t (&b)[kColTiles][4],
                                         AccumulatorOf<T> (&acc)[4][2 * kColTiles][4]) {
#pragma unroll
  for (int half = 0; half < (kWidens<T> ? 2 : 1); ++half) {
    uint32_t a_frag[4], b_frag[kColTiles][4];
#pragma unroll
    for (int j = 0; j < kColTiles; ++j) convert_fragment<T>(b[j], half, b_frag[j]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      convert_fragment<T>(a[i], half, a_frag);
#pragma unroll
      for (int n = 0; n < 2 * kColTiles; ++n) {
        // Serpentine order, so that each row starts with the B fragment that the last ended on.
        const int j = i % 2 ? 2 * kColTiles - 1 - n : n;
        ptx::mma<std::conditional_t<kWidens<T>, f16, T>>(acc[i][j], a_frag, b_frag[j / 2][j % 2 * 2],
                                                         b_frag[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
}

// Dense operands, for `sm80_mainloop`.
template <class T, int kCols, bool kTransposedA, bool kTransposedB>
class DensePolicy {
  using A = OperandLoader<T, GEMM_ROWS, kWarpRows, kTransposedA, false>;
  using B = OperandLoader<T, kCols, kCols / 4, kTransposedB, true>;
  static constexpr uint32_t kBOffset = GEMM_ROWS * K_TILE_BYTES;
  static constexpr bool kFp8 = std::is_same_v<T, e4m3>;
  // The widest tile has no registers for a second set of accumulators, and int8 needs none.
  static constexpr bool kPromotes = kCols < WIDEST_COLS && !std::is_same_v<T, i8>;
  using Accumulators = AccumulatorOf<T>[4][kCols / 32][4];

 public:
  static constexpr int kSteps = 4, kCopySteps = 3;

  __device__ __forceinline__ DensePolicy(const GemmParams &p, const WorkTile &work, int row, int col, Accumulators &acc)
      : p_(p), work_(work), row_(row), col_(col), acc_(acc), a_(work.a, row), b_(work.b, col) {}

  __device__ __forceinline__ void run(uint32_t smem) {
    const Stages stages{smem, kBOffset + kCols * K_TILE_BYTES, p_.stages};
    sm80_mainloop<MMA_MAX_STAGES>(*this, stages, num_k_tiles_, row_ >= work_.a.rows || col_ >= work_.b.rows);
  }

  __device__ __forceinline__ void copy(uint32_t to, int k_tile, int part) {
    a_.copy(to, part, k_tile < aligned_k_tiles_);
    b_.copy(to + kBOffset, part, k_tile < aligned_k_tiles_);
    if (part < kCopySteps - 1 || k_tile < aligned_k_tiles_ || k_tile >= num_k_tiles_) return;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      load_k_tile(to + side * kBOffset, side ? work_.b : work_.a, side ? kTransposedB : kTransposedA, sizeof(T),
                  work_.k, k_tile, threadIdx.x, kThreads);
    }
  }

  __device__ __forceinline__ void begin() {}

  __device__ __forceinline__ void load(uint32_t from, int, int step) {
    a_.load(from, step, a_frag_[step % 2]);
    b_.load(from + kBOffset, step, b_frag_[step % 2]);
  }

  __device__ __forceinline__ void mma(int step) {
    warp_mma<T>(a_frag_[step % 2], b_frag_[step % 2], kPromotes ? mma_acc_ : acc_);
  }

  // Promotion: adds the MMA accumulators to the f32 ones on CUDA cores, under FP8's scales for this k-tile, and clears
  // them. Tensor cores truncate as they add, so a long K would drift.
  __device__ __forceinline__ void end_stage(int k_tile) {
    if constexpr (kPromotes) {
      if (!kFp8 && k_tile + 1 < num_k_tiles_ && --until_promotion_ > 0) return;
      until_promotion_ = p_.promotion_interval;
      const bool scaled = kFp8 && !p_.gemm.outer_scales;
      const float b = scaled ? work_.b.scale(0, k_tile) : 1.0f;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = min(row_ + 8 * i + static_cast<int>(threadIdx.x % 32 / 4), work_.a.rows - 1);
        const float scale = scaled ? work_.a.scale(row, k_tile) * b : 1.0f;
#pragma unroll
        for (int j = 0; j < kCols / 16; ++j) {
          float &part = mma_acc_[i / 2][j / 2][i % 2 * 2 + j % 2];
          float &sum = acc_[i / 2][j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(part, scale, sum);
          part = 0;
        }
      }
    }
  }

 private:
  const GemmParams &p_;
  const WorkTile &work_;
  const int row_, col_;
  Accumulators &acc_;
  A a_;
  B b_;
  const int num_k_tiles_ = work_.num_k_tiles(A::kBlockK);
  const int aligned_k_tiles_ = A::is_aligned(work_.a) && B::is_aligned(work_.b) ? work_.k / A::kBlockK : 0;
  int until_promotion_ = p_.promotion_interval;
  typename A::Fragments a_frag_[2];
  typename B::Fragments b_frag_[2];
  Accumulators mma_acc_ = {};
};

template <class T, int kCols>
__device__ __forceinline__ void gemm(const GemmParams &p, bool pdl) {
  extern __shared__ __align__(128) uint8_t smem[];
  const uint32_t stages = ptx::smem_address(smem);
  SchedulerStorage &storage =
      *reinterpret_cast<SchedulerStorage *>(smem + p.stages * (GEMM_ROWS + kCols) * K_TILE_BYTES);
  grid_dependency_sync(pdl);
  for_each_work_tile(p, storage, [&](const WorkTile &work) {
    const int warp = threadIdx.x / 32;
    const int row = warp / 4 * kWarpRows;
    const int col = warp % 4 * (kCols / 4);
    prefetch_c(p.gemm.epilogue, work, threadIdx.x, kThreads);
    AccumulatorOf<T> mma_acc[4][kCols / 32][4] = {};
    if constexpr (sizeof(T) == 1) {
      DensePolicy<T, kCols, false, false>(p, work, row, col, mma_acc).run(stages);
    } else if (p.gemm.a.transposed) {
      if (p.gemm.b.transposed) {
        DensePolicy<T, kCols, true, true>(p, work, row, col, mma_acc).run(stages);
      } else {
        DensePolicy<T, kCols, true, false>(p, work, row, col, mma_acc).run(stages);
      }
    } else {
      if (p.gemm.b.transposed) {
        DensePolicy<T, kCols, false, true>(p, work, row, col, mma_acc).run(stages);
      } else {
        DensePolicy<T, kCols, false, false>(p, work, row, col, mma_acc).run(stages);
      }
    }

    // Epilogue, staged over the pipeline's memory. The warp's position is found again, to spare the mainloop's
    // registers.
    __syncthreads();
    const int epilogue_warp = ptx::keep_in_register(threadIdx.x) / 32;
    const int first_row = epilogue_warp / 4 * kWarpRows, first_col = epilogue_warp % 4 * (kCols / 4);
    float acc[kCols / 2];
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) acc[i] = mma_acc[i / (kCols / 8)][i / 4 % (kCols / 32)][i % 4];
    if (sizeof(T) == 1 && p.gemm.outer_scales) apply_outer_scales<4, kCols / 4>(work, acc, first_row, first_col);
    store_accumulators<4, kCols / 4>(p.gemm.epilogue, work, stages + epilogue_warp * STAGING_BYTES, acc, first_row,
                                     first_col, 16, 0);
  });
}

#define MXP_DEFINE(T, name, cols) \
  MXP_KERNEL(name##_##T, GemmParams, kThreads, 1) { gemm<T, cols>(p, first.pdl); }
MXP_FOR_HALVES(MXP_DEFINE, wide, WIDEST_COLS)
MXP_FOR_FLOATS(MXP_DEFINE, narrow, WIDEST_COLS / 2)
MXP_DEFINE(e4m3, narrow, WIDEST_COLS / 2)
MXP_DEFINE(i8, narrow, WIDEST_COLS / 2)

}  // namespace mxp
