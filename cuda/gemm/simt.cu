// D = activation(alpha * A * B + beta * C + bias) on CUDA cores, batched or grouped, for any type, layout and
// alignment.
//
// Blocks are persistent, and take work tiles of 128 by 128. A thread has eight rows, by four columns in each half of
// the tile. Each k-tile of 16 is loaded into registers an iteration ahead, and then widened to 32 bits, scaled and
// stored as [k][mn] in one of two stages of shared memory.
//
// Bound by FMA throughput.

#include "gemm/tile_scheduler.cuh"
#include "ptx/math.cuh"

namespace mxp {

constexpr int kBlockK = 16;
constexpr int kThreads = 32 * GEMM_WARPS;
constexpr int kLoads = GEMM_ROWS * kBlockK / kThreads;
// Padded against bank conflicts.
constexpr int kPitch = GEMM_ROWS + 4;
static_assert(GEMM_ROWS == SIMT_COLS && kThreads == 256);

template <class T>
using SmemTile = AccumulatorOf<T>[kBlockK][kPitch];

// A thread's values of one operand. Neighbouring threads take neighbours in memory.
template <class T>
struct Loader {
  const WorkTile &work;
  const OperandTile &operand;
  const bool transposed;
  // 0 if the scales are not applied here.
  const int rows_per_scale;
  T values[kLoads];

  __device__ __forceinline__ int row_of(int i) const {
    return transposed ? threadIdx.x % GEMM_ROWS : threadIdx.x / kBlockK + i * (kThreads / kBlockK);
  }

  __device__ __forceinline__ int k_of(int i) const {
    return transposed ? threadIdx.x / GEMM_ROWS + i * (kThreads / GEMM_ROWS) : threadIdx.x % kBlockK;
  }

  // How many of its values, from the first on, lie inside the operand.
  __device__ __forceinline__ int count(int64_t first) const {
    const int rows_left = operand.rows - row_of(0);
    const int k_left = min(work.k - first, int64_t{kBlockK}) - k_of(0);
    if (rows_left <= 0 || k_left <= 0) return 0;
    return transposed ? (k_left - 1) / (kThreads / GEMM_ROWS) + 1 : (rows_left - 1) / (kThreads / kBlockK) + 1;
  }

  __device__ __forceinline__ void load(int64_t first) {
    const int64_t k = first + k_of(0);
    const int64_t next = operand.pitch * (transposed ? kThreads / GEMM_ROWS : kThreads / kBlockK);
    const uint8_t *from = operand.base + (transposed ? k * operand.pitch + row_of(0) * sizeof(T)
                                                     : row_of(0) * operand.pitch + k * sizeof(T));
    const int inside = count(first);
#pragma unroll
    for (int i = 0; i < kLoads; ++i, from += next) values[i] = i < inside ? *reinterpret_cast<const T *>(from) : T{};
  }

  __device__ __forceinline__ void store(int64_t first, SmemTile<T> &tile) const {
    AccumulatorOf<T> *to = &tile[k_of(0)][row_of(0)];
    const int next = transposed ? kThreads / GEMM_ROWS * kPitch : kThreads / kBlockK;
    if constexpr (std::is_same_v<T, i8>) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) to[i * next] = values[i];
    } else {
      const int scaled = sizeof(T) == 1 && operand.scales && rows_per_scale > 0 ? count(first) : 0;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        float value = widen(values[i]);
        if (i < scaled)
          value *=
              operand.scale(row_of(i) / rows_per_scale, (work.k_begin % SCALE_BLOCK + first + k_of(i)) / SCALE_BLOCK);
        to[i * next] = value;
      }
    }
  }
};

template <class T>
__device__ __forceinline__ void gemm(const GemmParams &p, bool pdl) {
  using Acc = AccumulatorOf<T>;
  __shared__ SchedulerStorage storage;
  __shared__ __align__(16) SmemTile<T> smem_a[2], smem_b[2];
  grid_dependency_sync(pdl);
  for_each_work_tile(p, storage, [&](const WorkTile &work) {
    Loader<T> a{work, work.a, p.gemm.a.transposed, p.gemm.outer_scales ? 0 : 1};
    Loader<T> b{work, work.b, p.gemm.b.transposed, p.gemm.outer_scales ? 0 : SCALE_BLOCK};
    const int row = threadIdx.x / 16 * 8, col = threadIdx.x % 16 * 4;
    // Each quarter is four rows by four columns.
    Acc acc[4][4][4] = {};

    // Mainloop.
    a.load(0);
    b.load(0);
    for (int64_t first = 0; first < work.k; first += kBlockK) {
      const int stage = first / kBlockK % 2;
      a.store(first, smem_a[stage]);
      b.store(first, smem_b[stage]);
      __syncthreads();
      a.load(first + kBlockK);
      b.load(first + kBlockK);
      if (row >= work.a.rows) continue;
#pragma unroll
      for (int k = 0; k < kBlockK; ++k) {
        Vec<Acc> a_values[2], b_values[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          a_values[half] = Vec<Acc>::load_aligned(&smem_a[stage][k][row + 4 * half]);
          b_values[half] = Vec<Acc>::load_aligned(&smem_b[stage][k][col + SIMT_COLS / 2 * half]);
        }
#pragma unroll
        for (int i = 0; i < 64; ++i)
          acc[i / 16][i / 4 % 4][i % 4] += a_values[i / 32][i / 4 % 4] * b_values[i / 16 % 2][i % 4];
      }
    }
    // Epilogue. Not unrolled, to keep one copy of it. nvcc 13.0 drops accumulators if the quarters shift along by
    // `memcpy`, hence the selects.
#pragma unroll 1
    for (int q = 0; q < 4; ++q) {
      const int first = row + q / 2 * 4;
      const int first_col = col + q % 2 * (SIMT_COLS / 2);
      const auto read = [&](const int (&)[4], float (&out)[4][4]) {
        for_each_element(out, [&](float &sum, int i, int j) {
          const auto of = [&](int quarter) { return static_cast<float>(acc[quarter][i][j]); };
          sum = ptx::selp(q < 2, ptx::selp(q == 0, of(0), of(1)), ptx::selp(q == 2, of(2), of(3)));
          if (sizeof(T) == 1 && p.gemm.outer_scales)
            sum *= work.a.outer_scale(first + i) * work.b.outer_scale(first_col + j);
        });
      };
      work.epilogue_op(p.gemm.epilogue).store_columns({0, first, min(work.a.rows - first, 4)}, 0, 1, first_col, read);
    }
  });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GemmParams, kThreads, 1) { gemm<T>(p, first.pdl); }
MXP_FOR_FLOATS(MXP_DEFINE, simt)
MXP_DEFINE(e4m3, simt)
MXP_DEFINE(i8, simt)

}  // namespace mxp
