// A pass of the causal product in f32 on Hopper's tensor cores, laid out as in sm90_wgmma.cu.
//
// An f32 is exactly the sum of three bf16, its pieces. Each product is taken as the six products of pieces that reach
// f32's last place, smallest first (Henry, Tang and Heinecke, 2019). The movers fetch the next chunk while this one is
// multiplied, and split it in between, since shared memory has room for only one stage of pieces. The tensor cores
// bound the speed.
//
// The planner guarantees the plain form, widths that are multiples of 8, and series aligned to 16 bytes.

#include "causal/strip.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// Shared memory holds the scores' pieces, a stage for each piece, and the next chunk as it was fetched.
template <int kPanels>
struct Memory {
  static constexpr int kStageBytes = (1 + 2 * kPanels) * kPanel;
  uint32_t base;

  __device__ __forceinline__ uint32_t scores(int piece) const { return base + piece * kPanel; }
  __device__ __forceinline__ uint32_t stage(int piece) const { return scores(3) + piece * kStageBytes; }
  __device__ __forceinline__ uint32_t fetched() const { return stage(3); }
};

// Two values' pieces, largest first, each as a pair of bf16.
__device__ __forceinline__ void split(float first, float second, uint32_t &high, uint32_t &middle, uint32_t &low) {
  const auto take = [&] {
    const uint32_t a = __float_as_uint(first), b = __float_as_uint(second);
    first -= __uint_as_float(a & 0xFFFF0000), second -= __uint_as_float(b & 0xFFFF0000);
    return __byte_perm(a, b, 0x7632);
  };
  high = take(), middle = take(), low = take();
}

// Eight sums as the three pieces of a fragment.
__device__ __forceinline__ void split_fragment(const float *sums, uint32_t (&pieces)[3][4]) {
#pragma unroll
  for (int r = 0; r < 4; ++r) split(sums[2 * r], sums[2 * r + 1], pieces[0][r], pieces[1][r], pieces[2][r]);
}

// Calls multiply(left piece, right piece, step, whether any came before) for a product of kSteps steps.
template <int kSteps, class Multiply>
__device__ __forceinline__ void start_product(Multiply multiply) {
  constexpr int kLeft[] = {2, 1, 0, 1, 0, 0}, kRight[] = {0, 1, 2, 0, 1, 0};
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < 6 * kSteps; ++i) multiply(kLeft[i / kSteps], kRight[i / kSteps], i % kSteps, i > 0);
  ptx::wgmma_commit_group();
}

// A thread takes four values of every eighth token, and splits what it fetched itself.
template <int kPanels>
__device__ __forceinline__ void move(const Segment &segment, Memory<kPanels> memory) {
  const Pass &pass = segment.pass;
  const int line = threadIdx.x / 16, col = threadIdx.x % 16 * 4;
  const Cursor<float> keys = segment.cursor<float>(pass.key, col), queries = segment.cursor<float>(pass.query, col);
  const Cursor<float> values = segment.cursor<float>(pass.value, 64 * segment.strip + col);
  const int key_width = pass.key.width - col, value_width = pass.value.width - 64 * segment.strip - col;
  const bool has_output = pass.has_output;
  const auto fetched = [&](int panel, int i) {
    return memory.fetched() + ((8 * panel + i) * MOVERS + threadIdx.x) * 16;
  };
  const auto fetch = [&](int first) {
#pragma unroll
    for (int panel = 0; panel < 1 + 2 * kPanels; ++panel) {
      const Cursor<float> &cursor = panel == 0 ? values : panel % 2 ? keys : queries;
      const int offset = panel == 0 ? 0 : (panel - 1) / 2 * 64;
      const bool there = offset < (panel == 0 ? value_width : key_width) && (has_output || panel == 0 || panel % 2);
      const float *from = cursor.at(first + line) + offset;
#pragma unroll
      for (int i = 0; i < 8; ++i, from += 8 * cursor.stride)
        ptx::cp_async_zfill(fetched(panel, i), from, there && cursor.has(first + line + 8 * i));
    }
    ptx::cp_async_commit_group();
  };
  fetch(0);
  for (int first = 0; first < segment.count; first += WGMMA_TOKENS) {
    ptx::cp_async_wait_group<0>();
    ptx::barrier_sync();
#pragma unroll 1
    for (int panel = 0; panel < 1 + 2 * kPanels; ++panel) {
      float four[8][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) unpack_vec<f32>(ptx::ld_shared_v4(fetched(panel, i)), four[i]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint32_t pieces[3][2];
#pragma unroll
        for (int half = 0; half < 2; ++half)
          split(four[i][2 * half], four[i][2 * half + 1], pieces[0][half], pieces[1][half], pieces[2][half]);
#pragma unroll
        for (int piece = 0; piece < 3; ++piece) {
          const uint32_t to =
              memory.stage(piece) + panel * kPanel + swizzle_128b(line, col / 8) + 8 * i * kSwizzleBytes + col % 8 * 2;
          ptx::st_shared_v2(to, __uint_as_float(pieces[piece][0]), __uint_as_float(pieces[piece][1]));
        }
      }
    }
    ptx::fence_proxy_async();
    ptx::barrier_sync();
    fetch(first + WGMMA_TOKENS);
  }
  ptx::cp_async_wait_group<0>();
  ptx::barrier_sync();
}

template <int kPanels>
__device__ __forceinline__ void find_output(Strip<kPanels> &strip, Memory<kPanels> memory, float (&out)[32]) {
  float scores[32] = {};
  start_product<4 * kPanels>([&](int left, int right, int i, bool add) {
    ptx::wgmma<bf16>(scores, strip.queries(memory.stage(left), i), strip.keys(memory.stage(right), i), add);
  });
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    // Keeps the compiler from splitting both panels at once, for which there are no registers.
    ptx::wgmma_fence_operand(strip.state);
    uint32_t pieces[4][3][4];
    float part[32] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) split_fragment(strip.state + 32 * panel + 8 * i, pieces[i]);
    start_product<4>([&](int left, int right, int i, bool add) {
      ptx::wgmma<bf16>(part, pieces[i][left], strip.queries(memory.stage(right), 4 * panel + i), add);
    });
    if (panel == 0) {
      ptx::wgmma_wait_group<1>();
      ptx::wgmma_fence_operand(scores);
      strip.mask(scores);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t words[3][4];
        split_fragment(scores + 8 * i, words);
#pragma unroll
        for (int piece = 0; piece < 3; ++piece)
          ptx::stmatrix(memory.scores(piece) + strip.score_offset(i), words[piece]);
      }
      ptx::fence_proxy_async();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(part);
#pragma unroll
    for (int i = 0; i < 32; ++i) out[i] += part[i];
  }
  ptx::named_barrier_sync<1, 128>();
  float part[32] = {};
  start_product<4>([&](int left, int right, int i, bool add) {
    ptx::wgmma<bf16, true, false>(part, strip.values_by_token(memory.stage(left), i),
                                  ptx::gmma_desc_k_major(memory.scores(right)) + 2 * i, add);
  });
  ptx::wgmma_wait_group<0>();
  ptx::wgmma_fence_operand(part);
#pragma unroll
  for (int i = 0; i < 32; ++i) out[i] += part[i];
}

template <int kPanels>
__device__ __forceinline__ void multiply(const Segment &segment, Memory<kPanels> memory, int warp) {
  Strip<kPanels> strip{warp};
  // This thread's first output.
  const int token = strip.lane % 4 * 2, col = 64 * segment.strip + 16 * warp + strip.lane / 4;
  const Cursor<float> output = segment.cursor<float>(segment.pass.out, col);
  const int width = segment.pass.value.width - col;
  const bool has_output = ptx::warp_uniform(segment.pass.has_output);
  strip.run(segment, [&](int first) {
    ptx::barrier_sync();
    ptx::barrier_sync();
    // An address that the compiler takes to be new, or it would keep every descriptor in a register.
    memory.base = ptx::warp_uniform(memory.base);
    float out[32] = {}, added[32 * kPanels] = {};
    if (has_output) find_output(strip, memory, out);
    start_product<4>([&](int left, int right, int i, bool add) {
      ptx::wgmma<bf16, true, true>(added, strip.values_by_token(memory.stage(left), i),
                                   strip.keys_by_token(memory.stage(right), i), add);
    });
    const int tokens = ptx::keep_in_register(has_output ? output.end - first - token : 0);
    float *to = ptx::keep_in_register(output.at(first + token));
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int row = i / 4 * 8 + i % 2, later = i / 2 % 2 * 8;
      if (row < tokens && later < width) (i % 2 ? to + output.stride : to)[later] = out[i];
      if (i % 4 == 3) to += 8 * output.stride;
    }
    ptx::wgmma_wait_group<0>();
    strip.add(added);
  });
}

template <int kPanels>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t bytes[];
  ptx::griddepcontrol_wait();
  const Segment segment(p, tile);
  if (segment.strip >= segment.pass.geometry.strips) return;
  const Memory<kPanels> memory{ptx::smem_address(bytes)};
  const int warp = ptx::warp_uniform(threadIdx.x / 32) - MOVERS / 32;
  warp < 0 ? move(segment, memory) : multiply(segment, memory, warp);
}

MXP_KERNEL(rows_64, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<1>(p, this_tile(first)); }
MXP_KERNEL(rows_128, CausalParams, WGMMA_BLOCK_THREADS, 1) { run<2>(p, this_tile(first)); }

}  // namespace mxp
