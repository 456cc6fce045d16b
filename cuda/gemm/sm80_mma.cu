// D = activation(alpha * A * B + beta * C + bias) on the tensor cores of any GPU from sm_80 on, batched or grouped, for
// f16, bf16, TF32 and scaled E4M3, which is widened to f16.
//
// Blocks are persistent, and take tiles of 128 rows by 128 or 256 columns; the eight warps lie two by four. Steps of
// 128 bytes of depth pass through two or three stages of shared memory by `cp.async`, and each warp loads the fragments
// of one quarter of a step while it multiplies those of the last. Unaligned operands and a short last step take a
// slower copy.
//
// The tensor cores and shared memory bound the speed about equally.
//
// The planner guarantees that FP8 is not transposed.

#include "gemm/tiles.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

namespace mxp {

constexpr int kThreads = 32 * GEMM_WARPS, kWarpRows = GEMM_ROWS / 2;

// One operand's way from global memory to a warp's fragments. A warp takes kWarpLines of the tile's kLines.
template <class T, int kLines, int kWarpLines, bool kTransposed, bool kIsB>
struct Feed {
  static constexpr int kSize = sizeof(T), kStepDepth = STEP_BYTES / kSize, kPanelBytes = kStepDepth * kSwizzleBytes;
  // The threads that lie along a run of global memory, and the runs that all of them copy at once.
  static constexpr int kAlong = kTransposed ? kLines * kSize / 16 : 8, kRuns = kThreads / kAlong;
  static constexpr int kCopies = kLines * 8 / kThreads;
  static_assert(kRuns % 8 == 0, "a thread's chunks must share their swizzle");
  using Fragments = uint32_t[kWarpLines / 16][4];

  const uint8_t *from;
  int64_t next;
  int copies;
  uint32_t to, fragments;

  static __device__ __forceinline__ bool is_quick(const Slab &slab) {
    return (reinterpret_cast<uintptr_t>(slab.base) | slab.pitch | (kTransposed ? slab.lines * kSize : 0)) % 16 == 0;
  }

  __device__ __forceinline__ Feed(const Slab &slab, int first_line) {
    const int run = threadIdx.x / kAlong, chunk = threadIdx.x % kAlong, lane = threadIdx.x % 32;
    from = slab.base + run * slab.pitch + 16 * chunk, next = kRuns * slab.pitch;
    copies = kTransposed ? (16 * chunk < slab.lines * kSize ? kCopies : 0) : (slab.lines - run + kRuns - 1) / kRuns;
    to = chunk / 8 * kPanelBytes + swizzle_128b(run, chunk % 8);
    // A's four matrices go down and then along the depth; B's the other way round.
    const int down = kIsB ? lane / 16 : lane / 8 % 2, deeper = kIsB ? lane / 8 % 2 : lane / 16;
    if constexpr (!kTransposed) {
      fragments = swizzle_128b(first_line + 8 * down + lane % 8, deeper);
    } else if constexpr (kSize == 2) {
      fragments = first_line / 64 * kPanelBytes + swizzle_128b(8 * deeper + lane % 8, first_line % 64 / 8 + down);
    } else {
      fragments = first_line / 32 * kPanelBytes + swizzle_128b(lane % 4, lane / 16) + lane / 4 % 4 * 4;
    }
  }

  // The copies that fall to the first, second or third quarter of a step.
  __device__ __forceinline__ void copy(uint32_t tile, int quarter, bool wanted) {
#pragma unroll
    for (int i = quarter * kCopies / 3; i < (quarter + 1) * kCopies / 3; ++i) {
      ptx::cp_async_if(tile + to + i * kRuns * kSwizzleBytes, from, wanted && i < copies);
      from += next;
    }
    if (quarter == 2 && !kTransposed) from += STEP_BYTES - kCopies * next;
  }

  __device__ __forceinline__ void load(uint32_t tile, int quarter, Fragments &out) const {
#pragma unroll
    for (int i = 0; i < kWarpLines / 16; ++i) {
      if constexpr (!kTransposed) {
        ptx::ldmatrix(out[i], tile + (fragments ^ 32 * quarter) + 16 * i * kSwizzleBytes);
      } else if constexpr (kSize == 2) {
        ptx::ldmatrix_trans(out[i], tile + (fragments ^ 32 * i) + 16 * quarter * kSwizzleBytes);
      } else {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const int down = kIsB ? r / 2 : r % 2, deeper = kIsB ? r % 2 : r / 2, chunk = i % 2 * 4 + 2 * down;
          out[i][r] = ptx::ld_shared_b32(tile + (fragments ^ 16 * (chunk ^ 4 * deeper)) + i / 2 * kPanelBytes +
                                         (8 * quarter + 4 * deeper) * kSwizzleBytes);
        }
      }
    }
  }
};

// An operand's words as the tensor cores take them. Each word of E4M3 is two: which depth goes where does not matter,
// as long as A and B agree.
template <class T>
__device__ __forceinline__ void prepare(const uint32_t (&words)[4], int half, uint32_t (&out)[4]) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    out[r] = words[r];
    if constexpr (sizeof(T) == 1) out[r] = e4m3_pair_to_f16(words[r] >> 16 * half);
    if constexpr (sizeof(T) == 4) out[r] = ptx::cvt_rna_tf32(words[r]);
  }
}

template <class T, int kAcross>
__device__ __forceinline__ void multiply_fragments(const uint32_t (&a)[4][4], const uint32_t (&b)[kAcross][4],
                                                   float (&sums)[4][2 * kAcross][4]) {
#pragma unroll
  for (int half = 0; half < (sizeof(T) == 1 ? 2 : 1); ++half) {
    uint32_t left[4], right[kAcross][4];
#pragma unroll
    for (int j = 0; j < kAcross; ++j) prepare<T>(b[j], half, right[j]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      prepare<T>(a[i], half, left);
#pragma unroll
      for (int turn = 0; turn < 2 * kAcross; ++turn) {
        // To and fro, so that each row starts with the operand that the last ended on.
        const int j = i % 2 ? 2 * kAcross - 1 - turn : turn;
        ptx::mma<std::conditional_t<sizeof(T) == 1, f16, T>>(sums[i][j], left, right[j / 2][j % 2 * 2],
                                                             right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
}

// Adds what the tensor cores have summed, under FP8's scales for this step, and clears it.
template <bool kScaled, int kCount>
__device__ __forceinline__ void add_product(const Work &work, int row, int step, float (&product)[4][kCount][4],
                                            float (&sums)[4][kCount][4]) {
  const auto scale = [&](const Slab &slab, int line) {
    return kScaled && slab.scales
               ? slab.scales[min(line, slab.lines - 1) * slab.scale_line_stride + step * slab.scale_depth_stride]
               : 1.0f;
  };
  const float b = scale(work.b, 0);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float both = scale(work.a, row + 8 * i + threadIdx.x % 32 / 4) * b;
#pragma unroll
    for (int j = 0; j < 2 * kCount; ++j) {
      float &part = product[i / 2][j / 2][i % 2 * 2 + j % 2], &sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
      sum = fmaf(part, both, sum), part = 0;
    }
  }
}

template <class T, int kCols, bool kTransposedA, bool kTransposedB>
__device__ __forceinline__ void sum_tile(const GemmParams &p, const Work &work, uint32_t memory, int row, int col,
                                         float (&sums)[4][kCols / 32][4]) {
  using A = Feed<T, GEMM_ROWS, kWarpRows, kTransposedA, false>;
  using B = Feed<T, kCols, kCols / 4, kTransposedB, true>;
  constexpr uint32_t kBAt = GEMM_ROWS * STEP_BYTES, kStageBytes = kBAt + kCols * STEP_BYTES;
  A a(work.a, row);
  B b(work.b, col);
  const int steps = work.steps(A::kStepDepth), ahead = p.stages - 1;
  const int quick_steps = A::is_quick(work.a) && B::is_quick(work.b) ? work.depth / A::kStepDepth : 0;
  uint32_t reading = memory, writing = memory;
  const auto advance = [&](uint32_t &stage) {
    stage = stage == memory + ahead * kStageBytes ? memory : stage + kStageBytes;
  };
  const auto copy = [&](int step, int quarter) {
    a.copy(writing, quarter, step < quick_steps), b.copy(writing + kBAt, quarter, step < quick_steps);
    if (quarter < 2) return;
    if (step >= quick_steps && step < steps) {
#pragma unroll 1
      for (int side = 0; side < 2; ++side) {
        copy_step(writing + side * kBAt, side ? work.b : work.a, side ? kTransposedB : kTransposedA, sizeof(T),
                  work.depth, step, threadIdx.x, kThreads);
      }
    }
    ptx::cp_async_commit_group();
    advance(writing);
  };
  const auto await_stage = [&] {
    ahead == 1 ? ptx::cp_async_wait_group<0>() : ptx::cp_async_wait_group<1>();
    __syncthreads();
  };
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) copy(step, 0), copy(step, 1), copy(step, 2);
  await_stage();

  // A warp with no sums of its own only copies.
  if (row >= work.a.lines || col >= work.b.lines) {
#pragma unroll 1
    for (int step = ahead; step < steps + ahead; ++step) copy(step, 0), copy(step, 1), copy(step, 2), await_stage();
    return;
  }
  typename A::Fragments left[2];
  typename B::Fragments right[2];
  float product[4][kCols / 32][4] = {};
  a.load(reading, 0, left[0]), b.load(reading + kBAt, 0, right[0]);
#pragma unroll 1
  for (int step = 0, run = p.run_steps; step < steps; ++step) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      if (quarter == 3) await_stage(), advance(reading);
      a.load(reading, (quarter + 1) % 4, left[(quarter + 1) % 2]);
      b.load(reading + kBAt, (quarter + 1) % 4, right[(quarter + 1) % 2]);
      multiply_fragments<T>(left[quarter % 2], right[quarter % 2], kCols < WIDEST_COLS ? product : sums);
      if (quarter < 3) copy(step + ahead, quarter);
    }
    if (sizeof(T) == 1 || (kCols < WIDEST_COLS && (step + 1 == steps || --run == 0)))
      add_product<sizeof(T) == 1>(work, row, step, product, sums), run = p.run_steps;
  }
}

template <class T, int kCols>
__device__ __forceinline__ void multiply(const GemmParams &p) {
  extern __shared__ __align__(128) uint8_t memory[];
  const uint32_t stages = ptx::smem_address(memory);
  Desk &desk = *reinterpret_cast<Desk *>(memory + p.stages * (GEMM_ROWS + kCols) * STEP_BYTES);
  for_each_work(p, desk, [&](const Work &work) {
    const int warp = threadIdx.x / 32, row = warp / 4 * kWarpRows, col = warp % 4 * (kCols / 4);
    prefetch_c(p.gemm.epilogue, work, threadIdx.x, kThreads);
    float sums[4][kCols / 32][4] = {};
    if constexpr (sizeof(T) == 1) {
      sum_tile<T, kCols, false, false>(p, work, stages, row, col, sums);
    } else if (p.gemm.a.transposed) {
      p.gemm.b.transposed ? sum_tile<T, kCols, true, true>(p, work, stages, row, col, sums)
                          : sum_tile<T, kCols, true, false>(p, work, stages, row, col, sums);
    } else {
      p.gemm.b.transposed ? sum_tile<T, kCols, false, true>(p, work, stages, row, col, sums)
                          : sum_tile<T, kCols, false, false>(p, work, stages, row, col, sums);
    }
    __syncthreads();
    const int place = ptx::keep_in_register(threadIdx.x) / 32;
    finish_patches<4, kCols / 4>(p.gemm.epilogue, work, stages + place * PATCH_BYTES, sums[0][0], place / 4 * kWarpRows,
                                 place % 4 * (kCols / 4), 16, 0);
  });
}

#define MXP_DEFINE(T, name, cols) \
  MXP_KERNEL(name##_##T, GemmParams, kThreads, 1) { multiply<T, cols>(p); }
MXP_FOR_HALVES(MXP_DEFINE, wide, WIDEST_COLS)
MXP_FOR_FLOATS(MXP_DEFINE, narrow, WIDEST_COLS / 2)
MXP_DEFINE(e4m3, narrow, WIDEST_COLS / 2)

}  // namespace mxp
