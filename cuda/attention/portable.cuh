// out = softmax(scale * Q * K^T) * V on the tensor cores of any GPU from sm_80 on, for heads of up to kDim, after
// FlashAttention-2.
//
// A block takes a tile of the queries that share a key head, and each of its four warps 16 or 32 of them. Shared memory
// holds those, 64 keys and 64 values, as 16-bit panels of 128-byte lines. The values arrive while the keys are
// multiplied, and the next keys while the values are. Strict FP8 first goes through the keys alone.
//
// The tensor cores and shared memory bound the speed about equally.
//
// Without kOptions the planner guarantees no cache, and inputs and output of type T in aligned runs of eight.
#pragma once

#include "attention/output.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/global.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

template <class T, int kDim, bool kOptions>
struct Portable {
  static constexpr int kRows = kOptions ? PORTABLE_OPTION_ROWS : PORTABLE_ROWS[kSizeClass<kDim>], kKeys = PORTABLE_KEYS;
  static constexpr int kPanels = kDim / 64, kStrips = kRows / (PORTABLE_THREADS / 2),
                       kLinesAtOnce = PORTABLE_THREADS / 8;
  static constexpr int kQueryPanel = kRows * kSwizzleBytes, kKeyPanel = kKeys * kSwizzleBytes;
  static constexpr int kKeysAt = kPanels * kQueryPanel, kValuesAt = kKeysAt + kPanels * kKeyPanel,
                       kWorkAt = kValuesAt + kPanels * kKeyPanel;
  static constexpr bool kMayBeStrict = kOptions && std::is_same_v<T, f16>;
  using Running = Softmax<2, kKeys, kOptions>;

  const AttentionParams &p;
  const Work &work;
  const uint32_t memory;
  const Attention &a = p.attention;
  const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * 16 * kStrips;
  // A thread copies one chunk of every kLinesAtOnce-th line.
  const int line = threadIdx.x / 8, col = threadIdx.x % 8 * 8;
  float scores[kStrips][kKeys / 2], sums[kStrips][kDim / 2] = {};

  // Fills kLines lines from head(line), which may be NULL, in any layout. Some of it may be `cp_async`s.
  template <int kLines, class Head>
  __device__ __forceinline__ void gather(uint32_t tile, const Tensor &tensor, DType dtype, Head head) const {
    constexpr int kTurns = kLines / kLinesAtOnce;
    const auto to = [&](int turn, int panel) {
      return tile + swizzle_128b(line, col / 8) + (panel * kLines + turn * kLinesAtOnce) * kSwizzleBytes;
    };
    const int size = kOptions ? 1 << log2_size(dtype) : 2;
    if (kOptions && !is_in_runs(a, tensor, dtype)) {
#pragma unroll 1
      for (int i = 0; i < kTurns * kPanels; ++i)
        ptx::st_shared_v4(
            to(i / kPanels, i % kPanels),
            fetch_eight<T>(tensor, dtype, head(line + i / kPanels * kLinesAtOnce), col + i % kPanels * 64, a.head_dim));
      return;
    }
    const uint8_t *heads[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) heads[turn] = head(line + turn * kLinesAtOnce);
#pragma unroll(kOptions ? 1 : kPanels)
    for (int panel = 0; panel < kPanels; ++panel) {
      const int64_t offset = offset_in_head(tensor, (col + 64 * panel) * size);
      const bool inside = col + 64 * panel < a.head_dim;
      uint2 codes[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (size == 2) ptx::cp_async_zfill(to(turn, panel), heads[turn] + offset, inside && heads[turn]);
        if (size == 1) ptx::ld_global_no_allocate(codes[turn], heads[turn] + offset, inside && heads[turn]);
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (size == 1) ptx::st_shared_v4(to(turn, panel), widen_eight<T>(dtype, codes[turn]));
      }
    }
  }

  __device__ __forceinline__ void copy_keys_or_values(int at, const Tensor &tensor, int first_key) const {
    if constexpr (kOptions) {
      gather<kKeys>(memory + at, tensor, a.kv_dtype,
                    [&](int i) { return Slot::of(a, work, first_key + i).in(a, tensor, work.kv_head); });
    } else {
      const uint8_t *from =
          address_of(tensor, work.sequence, work.kv_head, work.keys.start + first_key + line) + 2 * col;
      const uint32_t to = memory + at + swizzle_128b(line, col / 8);
      const int lines = work.keys.length - first_key - line;
      const auto copy = [&](auto one) {
#pragma unroll
        for (int i = 0; i < kKeys; i += kLinesAtOnce, from += kLinesAtOnce * tensor.pitches[2]) {
#pragma unroll
          for (int panel = 0; panel < kPanels; ++panel)
            one(to + panel * kKeyPanel + i * kSwizzleBytes, from + panel * kSwizzleBytes,
                i < lines && col + 64 * panel < a.head_dim);
        }
      };
      if (first_key + kKeys <= work.keys.length && a.head_dim == kDim) {
        copy([](uint32_t to, const uint8_t *from, bool) { ptx::cp_async(to, from); });
      } else {
        copy(ptx::cp_async_zfill);
      }
    }
    ptx::cp_async_commit_group();
  }

  static __device__ __forceinline__ void await_copies() { ptx::cp_async_wait_group<0>(), __syncthreads(); }

  // The address of a lane's line, moved `step` pairs of chunks along the head.
  static __device__ __forceinline__ uint32_t along_head(uint32_t address, int step, int panel_bytes) {
    return (address ^ step % 4 * 32) + step / 4 * panel_bytes;
  }

  __device__ __forceinline__ void score() {
    const uint32_t rows = memory + swizzle_128b(first_row + lane % 16, lane / 16);
    const uint32_t keys = memory + kKeysAt + swizzle_128b(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    for_strips([&](int s) { clear(scores[s]); });
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      uint32_t q[kStrips][4], k[4];
      for_strips([&](int s) { ptx::ldmatrix(q[s], along_head(rows, step, kQueryPanel) + 16 * s * kSwizzleBytes); });
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i) {
        ptx::ldmatrix(k, along_head(keys, step, kKeyPanel) + 16 * i * kSwizzleBytes);
        for_strips([&](int s) { multiply(scores[s] + 8 * i, q[s], k); });
      }
    }
  }

  // 16 columns of sums.
  static __device__ __forceinline__ void multiply(float *sums, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
    ptx::mma<T>(*reinterpret_cast<float (*)[4]>(sums), left, right[0], right[1]);
    ptx::mma<T>(*reinterpret_cast<float (*)[4]>(sums + 4), left, right[2], right[3]);
  }

  __device__ __forceinline__ void add_values() {
    const uint32_t values = memory + kValuesAt + swizzle_128b(lane % 16, lane / 16);
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) {
      uint32_t weights[kStrips][4], v[4];
#pragma unroll
      for (int j = 0; j < 4 * kStrips; ++j)
        weights[j / 4][j % 4] = pack<T>(scores[j / 4][8 * i + j % 4 * 2], scores[j / 4][8 * i + j % 4 * 2 + 1]);
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        ptx::ldmatrix_trans(v, along_head(values, step, kKeyPanel) + 16 * i * kSwizzleBytes);
        for_strips([&](int s) { multiply(sums[s] + 8 * step, weights[s], v); });
      }
    }
  }

  template <class Visit>
  static __device__ __forceinline__ void for_strips(Visit visit) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) visit(s);
  }

  __device__ __forceinline__ void run() {
    Closer closer = {p};
    Running upper(a, work, first_row + lane / 4), lower(a, work, first_row + 16 + lane / 4);
    const auto softmax = [&](int s) -> Running & { return s == 0 ? upper : lower; };
    const bool strict = kMayBeStrict && a.strict;
    const int steps = ptx::warp_uniform(work.steps), start = ptx::warp_uniform(work.first_key);
    if (steps > 0) {
      gather<kRows>(memory, a.q, a.q_dtype, [&](int row) { return work.row_in(a.q, work.query(row)); });
      copy_keys_or_values(kKeysAt, a.k, work.first_key);
    }
    // Strict mode's first pass counts from -steps.
    const auto first_key = [&](int step) { return start + (kMayBeStrict && step < 0 ? step + steps : step) * kKeys; };
#pragma unroll 1
    for (int step = strict ? -steps : 0;; ++step) {
      if (strict && step == 0) upper.normalize(closer);
      if (step == steps) break;
      const bool multiplies = !kMayBeStrict || step >= 0;
      await_copies();
      if (multiplies) copy_keys_or_values(kValuesAt, a.v, first_key(step));
      score();
      await_copies();
      if (step + 1 < steps) copy_keys_or_values(kKeysAt, a.k, first_key(step + 1));
      for_strips([&](int s) {
        float decay[2];
        softmax(s).prepare(scores[s], first_key(step));
        if (!multiplies) return void(softmax(s).template weigh<ForStrict>(scores[s], decay));
        if (strict) {
          softmax(s).weigh_normalized(scores[s]);
#pragma unroll
          for (float &weight : scores[s]) weight = round_to(a.fp8, weight);
        } else if (softmax(s).template weigh<ForHalves>(scores[s], decay)) {
          rescale(sums[s], decay);
        }
        softmax(s).drop_out(scores[s], first_key(step));
      });
      if (multiplies) add_values();
    }
    for_strips([&](int s) {
      float factors[2] = {softmax(s).strict_factor(0), softmax(s).strict_factor(1)};
      if (!strict) settle<ForHalves>(closer, softmax(s), factors);
      write_rows<T, kMayBeStrict, !kOptions>(closer, work, softmax(s).row, sums[s], factors);
    });
    if (kMayBeStrict) closer.report();
  }
};

template <class T, int kDim, bool kOptions>
__device__ __forceinline__ void attend(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t memory[];
  using Kernel = Portable<T, kDim, kOptions>;
  ptx::griddepcontrol_wait();
  const Work &work = Work::share<Kernel::kKeys, kOptions>(memory + Kernel::kWorkAt, p, tile.x);
  if (work.rows > 0) Kernel{p, work, ptx::smem_address(memory)}.run();
}

#define MXP_DEFINE_DIM(T, options, dim) \
  MXP_KERNEL(dim_##dim##_##T, AttentionParams, PORTABLE_THREADS, 2) { attend<T, dim, options>(p, this_tile(first)); }
#define MXP_DEFINE(T, options) \
  MXP_DEFINE_DIM(T, options, 64) MXP_DEFINE_DIM(T, options, 128) MXP_DEFINE_DIM(T, options, 256)

}  // namespace mxp
