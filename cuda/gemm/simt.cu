// D = activation(alpha * A * B + beta * C + bias) in plain f32, batched or grouped, for any type, layout and alignment.
//
// Blocks are persistent, and take tiles of 128 by 128; a thread has eight rows, by four columns in each half. Steps of
// 16 values of depth are widened, scaled, and passed through two stages of shared memory. The f32 units bound the
// speed.

#include "gemm/schedule.cuh"
#include "ptx/math.cuh"

namespace mxp {

constexpr int kDepth = 16, kThreads = 32 * GEMM_WARPS, kLoads = GEMM_ROWS * kDepth / kThreads, kPitch = GEMM_ROWS + 4;
static_assert(GEMM_ROWS == PLAIN_COLS && kThreads == 256);

using Step = float[kDepth][kPitch];

// A thread's values of one operand. Neighbouring threads take neighbours in memory.
template <class T>
struct Loader {
  const Work &work;
  const Slab &slab;
  const bool transposed;
  // The lines that share a scale.
  const int scale_lines;
  T values[kLoads];

  __device__ __forceinline__ int line(int i) const {
    return transposed ? threadIdx.x % GEMM_ROWS : threadIdx.x / kDepth + i * (kThreads / kDepth);
  }

  __device__ __forceinline__ int depth(int i) const {
    return transposed ? threadIdx.x / GEMM_ROWS + i * (kThreads / GEMM_ROWS) : threadIdx.x % kDepth;
  }

  // How many of its values, from the first on, lie inside the slab.
  __device__ __forceinline__ int count(int64_t first) const {
    const int lines = slab.lines - line(0), depths = min(work.depth - first, int64_t{kDepth}) - depth(0);
    if (lines <= 0 || depths <= 0) return 0;
    return transposed ? (depths - 1) / (kThreads / GEMM_ROWS) + 1 : (lines - 1) / (kThreads / kDepth) + 1;
  }

  __device__ __forceinline__ void fetch(int64_t first) {
    const int64_t along = first + depth(0), next = slab.pitch * (transposed ? kThreads / GEMM_ROWS : kThreads / kDepth);
    const uint8_t *from =
        slab.base + (transposed ? along * slab.pitch + line(0) * sizeof(T) : line(0) * slab.pitch + along * sizeof(T));
    const int inside = count(first);
#pragma unroll
    for (int i = 0; i < kLoads; ++i, from += next) values[i] = i < inside ? *reinterpret_cast<const T *>(from) : T{};
  }

  __device__ __forceinline__ void store(int64_t first, Step &step) const {
    float *to = &step[depth(0)][line(0)];
    const int next = transposed ? kThreads / GEMM_ROWS * kPitch : kThreads / kDepth;
    const int scaled = sizeof(T) == 1 && slab.scales ? count(first) : 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      float value = widen(values[i]);
      if (i < scaled) {
        const int64_t block = (work.first_depth % SCALE_BLOCK + first + depth(i)) / SCALE_BLOCK;
        value *= slab.scales[line(i) / scale_lines * slab.scale_line_stride + block * slab.scale_depth_stride];
      }
      to[i * next] = value;
    }
  }
};

template <class T>
__device__ __forceinline__ void multiply(const GemmParams &p) {
  __shared__ Desk desk;
  __shared__ __align__(16) Step a_steps[2], b_steps[2];
  for_each_work(p, desk, [&](const Work &work) {
    Loader<T> a{work, work.a, p.gemm.a.transposed, 1}, b{work, work.b, p.gemm.b.transposed, SCALE_BLOCK};
    const int row = threadIdx.x / 16 * 8, col = threadIdx.x % 16 * 4;
    // Each quarter is four rows by four columns.
    float sums[4][4][4] = {};
    a.fetch(0), b.fetch(0);
    for (int64_t first = 0; first < work.depth; first += kDepth) {
      const int side = first / kDepth % 2;
      a.store(first, a_steps[side]), b.store(first, b_steps[side]);
      __syncthreads();
      a.fetch(first + kDepth), b.fetch(first + kDepth);
      if (row >= work.a.lines) continue;
#pragma unroll
      for (int depth = 0; depth < kDepth; ++depth) {
        float left[2][4], right[2][4];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          unpack_vec<f32>(reinterpret_cast<const uint4 &>(a_steps[side][depth][row + 4 * half]), left[half]);
          unpack_vec<f32>(reinterpret_cast<const uint4 &>(b_steps[side][depth][col + PLAIN_COLS / 2 * half]),
                          right[half]);
        }
#pragma unroll
        for (int q = 0; q < 4; ++q)
          for_each_4x4(sums[q], [&](float &sum, int i, int j) { sum = fmaf(left[q / 2][i], right[q % 2][j], sum); });
      }
    }
    // Rolled up, to keep one copy of the epilogue. nvcc 13.0 drops sums if the quarters shift along by `memcpy`.
#pragma unroll 1
    for (int q = 0; q < 4; ++q) {
      const int first = row + q / 2 * 4;
      const auto read = [&](const int (&)[4], float (&out)[4][4]) {
        for_each_4x4(out, [&](float &sum, int i, int j) {
          sum = ptx::selp(q < 2, ptx::selp(q == 0, sums[0][i][j], sums[1][i][j]),
                          ptx::selp(q == 2, sums[2][i][j], sums[3][i][j]));
        });
      };
      work.epilogue_op(p.gemm.epilogue)
          .store_columns({0, first, min(work.a.lines - first, 4)}, 0, 1, col + q % 2 * (PLAIN_COLS / 2), read);
    }
  });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GemmParams, kThreads, 1) { multiply<T>(p); }
MXP_FOR_FLOATS(MXP_DEFINE, simt)
MXP_DEFINE(e4m3, simt)

}  // namespace mxp
