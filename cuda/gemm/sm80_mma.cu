// D = activation(alpha * A * B + beta * C + bias) by `mma.sync`, from sm_80 on, batched or grouped, for f16, bf16, TF32
// and scaled E4M3, which is widened to f16.
//
// Blocks are persistent, and take work tiles of 128 rows by 128 or 256 columns; the eight warps lie two by four.
// K-tiles (tensor_core.cuh has their layout) pass through a `cp.async` pipeline of two or three stages. A k-tile is
// four k-steps of 32 bytes, and each warp loads the fragments of one k-step during the MMAs of the one before.
// Unaligned operands and a short last k-tile take a slower load.
//
// Bound about equally by the tensor cores and shared-memory bandwidth.
//
// The planner guarantees that FP8 is K-major.

#include "gemm/tensor_core.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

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

// Converts a fragment to the MMA's type. A word of E4M3 feeds two MMAs, one for each `half`. That permutes K, which
// does no harm as long as A and B agree.
template <class T>
__device__ __forceinline__ void convert_fragment(const uint32_t (&words)[4], int half, uint32_t (&out)[4]) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    out[r] = words[r];
    if constexpr (sizeof(T) == 1) out[r] = e4m3_pair_to_f16(words[r] >> 16 * half);
    if constexpr (sizeof(T) == 4) out[r] = ptx::cvt_rna_tf32(words[r]);
  }
}

template <class T, int kColTiles>
__device__ __forceinline__ void warp_mma(const uint32_t (&a)[4][4], const uint32_t (&b)[kColTiles][4],
                                         float (&acc)[4][2 * kColTiles][4]) {
#pragma unroll
  for (int half = 0; half < (sizeof(T) == 1 ? 2 : 1); ++half) {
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
        ptx::mma<std::conditional_t<sizeof(T) == 1, f16, T>>(acc[i][j], a_frag, b_frag[j / 2][j % 2 * 2],
                                                             b_frag[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
}

// Promotion: adds the MMA accumulators to the f32 ones on CUDA cores, under FP8's scales for this k-tile, and clears
// them. Tensor cores truncate as they add, so a long K would drift.
template <bool kScaled, int kCount>
__device__ __forceinline__ void promote(const WorkTile &work, int row, int k_tile, float (&mma_acc)[4][kCount][4],
                                        float (&acc)[4][kCount][4]) {
  const auto scale = [&](const OperandTile &operand, int r) {
    return kScaled && operand.scales
               ? operand.scales[min(r, operand.rows - 1) * operand.scale_row_stride + k_tile * operand.scale_k_stride]
               : 1.0f;
  };
  const float b = scale(work.b, 0);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float scale_ab = scale(work.a, row + 8 * i + threadIdx.x % 32 / 4) * b;
#pragma unroll
    for (int j = 0; j < 2 * kCount; ++j) {
      float &part = mma_acc[i / 2][j / 2][i % 2 * 2 + j % 2];
      float &sum = acc[i / 2][j / 2][i % 2 * 2 + j % 2];
      sum = fmaf(part, scale_ab, sum);
      part = 0;
    }
  }
}

template <class T, int kCols, bool kTransposedA, bool kTransposedB>
__device__ __forceinline__ void mainloop(const GemmParams &p, const WorkTile &work, uint32_t smem, int row, int col,
                                         float (&acc)[4][kCols / 32][4]) {
  using A = OperandLoader<T, GEMM_ROWS, kWarpRows, kTransposedA, false>;
  using B = OperandLoader<T, kCols, kCols / 4, kTransposedB, true>;
  constexpr uint32_t kBOffset = GEMM_ROWS * K_TILE_BYTES;
  constexpr uint32_t kStageBytes = kBOffset + kCols * K_TILE_BYTES;
  A a(work.a, row);
  B b(work.b, col);
  const int num_k_tiles = work.num_k_tiles(A::kBlockK), ahead = p.stages - 1;
  const int aligned_k_tiles = A::is_aligned(work.a) && B::is_aligned(work.b) ? work.k / A::kBlockK : 0;
  uint32_t read_stage = smem, write_stage = smem;
  const auto advance = [&](uint32_t &stage) {
    stage = stage == smem + ahead * kStageBytes ? smem : stage + kStageBytes;
  };
  const auto copy = [&](int k_tile, int k_step) {
    a.copy(write_stage, k_step, k_tile < aligned_k_tiles);
    b.copy(write_stage + kBOffset, k_step, k_tile < aligned_k_tiles);
    if (k_step < 2) return;
    if (k_tile >= aligned_k_tiles && k_tile < num_k_tiles) {
#pragma unroll 1
      for (int side = 0; side < 2; ++side) {
        load_k_tile(write_stage + side * kBOffset, side ? work.b : work.a, side ? kTransposedB : kTransposedA,
                    sizeof(T), work.k, k_tile, threadIdx.x, kThreads);
      }
    }
    ptx::cp_async_commit_group();
    advance(write_stage);
  };
  const auto wait_stage = [&] {
    if (ahead == 1) {
      ptx::cp_async_wait_group<0>();
    } else {
      ptx::cp_async_wait_group<1>();
    }
    __syncthreads();
  };

  // Prologue: fill all stages but one.
#pragma unroll 1
  for (int k_tile = 0; k_tile < ahead; ++k_tile) {
    copy(k_tile, 0);
    copy(k_tile, 1);
    copy(k_tile, 2);
  }
  wait_stage();

  // A warp that lies outside the output only loads.
  if (row >= work.a.rows || col >= work.b.rows) {
#pragma unroll 1
    for (int k_tile = ahead; k_tile < num_k_tiles + ahead; ++k_tile) {
      copy(k_tile, 0);
      copy(k_tile, 1);
      copy(k_tile, 2);
      wait_stage();
    }
    return;
  }

  // Mainloop. The widest tile has no registers for a second set of accumulators, and never promotes.
  typename A::Fragments a_frag[2];
  typename B::Fragments b_frag[2];
  float mma_acc[4][kCols / 32][4] = {};
  a.load(read_stage, 0, a_frag[0]);
  b.load(read_stage + kBOffset, 0, b_frag[0]);
#pragma unroll 1
  for (int k_tile = 0, until_promotion = p.promotion_interval; k_tile < num_k_tiles; ++k_tile) {
#pragma unroll
    for (int k_step = 0; k_step < 4; ++k_step) {
      if (k_step == 3) {
        wait_stage();
        advance(read_stage);
      }
      a.load(read_stage, (k_step + 1) % 4, a_frag[(k_step + 1) % 2]);
      b.load(read_stage + kBOffset, (k_step + 1) % 4, b_frag[(k_step + 1) % 2]);
      warp_mma<T>(a_frag[k_step % 2], b_frag[k_step % 2], kCols < WIDEST_COLS ? mma_acc : acc);
      if (k_step < 3) copy(k_tile + ahead, k_step);
    }
    if (sizeof(T) == 1 || (kCols < WIDEST_COLS && (k_tile + 1 == num_k_tiles || --until_promotion == 0))) {
      promote<sizeof(T) == 1>(work, row, k_tile, mma_acc, acc);
      until_promotion = p.promotion_interval;
    }
  }
}

template <class T, int kCols>
__device__ __forceinline__ void gemm(const GemmParams &p) {
  extern __shared__ __align__(128) uint8_t smem[];
  const uint32_t stages = ptx::smem_address(smem);
  SchedulerStorage &storage =
      *reinterpret_cast<SchedulerStorage *>(smem + p.stages * (GEMM_ROWS + kCols) * K_TILE_BYTES);
  for_each_work_tile(p, storage, [&](const WorkTile &work) {
    const int warp = threadIdx.x / 32;
    const int row = warp / 4 * kWarpRows;
    const int col = warp % 4 * (kCols / 4);
    prefetch_c(p.gemm.epilogue, work, threadIdx.x, kThreads);
    float acc[4][kCols / 32][4] = {};
    if constexpr (sizeof(T) == 1) {
      mainloop<T, kCols, false, false>(p, work, stages, row, col, acc);
    } else if (p.gemm.a.transposed) {
      if (p.gemm.b.transposed) {
        mainloop<T, kCols, true, true>(p, work, stages, row, col, acc);
      } else {
        mainloop<T, kCols, true, false>(p, work, stages, row, col, acc);
      }
    } else {
      if (p.gemm.b.transposed) {
        mainloop<T, kCols, false, true>(p, work, stages, row, col, acc);
      } else {
        mainloop<T, kCols, false, false>(p, work, stages, row, col, acc);
      }
    }

    // Epilogue, staged over the pipeline's memory. The warp's position is found again, to spare the mainloop's
    // registers.
    __syncthreads();
    const int epilogue_warp = ptx::keep_in_register(threadIdx.x) / 32;
    store_accumulators<4, kCols / 4>(p.gemm.epilogue, work, stages + epilogue_warp * STAGING_BYTES, acc[0][0],
                                     epilogue_warp / 4 * kWarpRows, epilogue_warp % 4 * (kCols / 4), 16, 0);
  });
}

#define MXP_DEFINE(T, name, cols) \
  MXP_KERNEL(name##_##T, GemmParams, kThreads, 1) { gemm<T, cols>(p); }
MXP_FOR_HALVES(MXP_DEFINE, wide, WIDEST_COLS)
MXP_FOR_FLOATS(MXP_DEFINE, narrow, WIDEST_COLS / 2)
MXP_DEFINE(e4m3, narrow, WIDEST_COLS / 2)

}  // namespace mxp
