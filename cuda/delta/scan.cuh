// The scan over a head's records: the last three formulas of record.cuh, transposed.
//
// Each of four consumer warps keeps 16 of the state's columns in f32 accumulators. Those of one MMA are then laid out
// as the next one's A operand, so the state and delta stay in registers, and the consumers share nothing but their
// inputs. Four producer warps load those by `cp.async`, and store the previous chunk's output. All meet at one barrier
// before each chunk, and at one after the last.
//
//   | output 0 | output 1 | stage 0 | stage 1 | ...        a stage:  | V | the record | K and Q, if it is factored |
//
// Bound by the latency of a chunk's three dependent products.
//
// The planner guarantees widths that are multiples of 8, and tensors aligned to 16 bytes.
#pragma once

#include "delta/record.cuh"
#include "ptx/barrier.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/registers.cuh"
#include "tile/vec.cuh"

namespace mxp {

constexpr int kConsumerThreads = 128;
constexpr int kProducerThreads = SCAN_THREADS - kConsumerThreads;
static_assert(SCAN_COLS == 64);

// `Mma` is the instruction set. Its `k_major` and `mn_major` add a k-step of A * B to D fragments, for an A fragment
// and a B in swizzled panels. They may be asynchronous: `begin` and `commit` enclose a group, and `wait<n>(d)` leaves n
// groups running. `publish` readies a producer's loads for them, and `become_consumer` and `become_producer` share out
// the registers.
template <class T, class Mma>
struct Scan {
  const ChunkedParams &params;
  const RuleParams &p;
  uint8_t *const smem;
  const Sequence sequence;
  const uint32_t head;
  const int first_col;
  const bool is_factored = params.record_bytes == FACTORED_RECORD_BYTES;
  const int stage_bytes = kPanelBytes + (is_factored ? kUpdateKeysOffset : FULL_RECORD_BYTES);
  const int cols = p.value_dim - first_col;

  // These are offsets in shared memory.
  static constexpr int kFirstStage = 2 * kPanelBytes;
  static __device__ __forceinline__ int output_panel(int first) { return first / CHUNK % 2 * kPanelBytes; }
  __device__ __forceinline__ int next_stage(int stage) const {
    return stage == kFirstStage + (params.stages - 1) * stage_bytes ? kFirstStage : stage + stage_bytes;
  }

  template <int kBegin, int kEnd>
  static __device__ __forceinline__ void copy(uint32_t to, const uint8_t *from, int thread) {
#pragma unroll
    for (int at = kBegin; at < kEnd; at += 16 * kProducerThreads) {
      if (at + 16 * kProducerThreads <= kEnd || at + 16 * thread < kEnd)
        ptx::cp_async(to + 16 * thread + at, from + 16 * thread + at);
    }
  }

  __device__ __forceinline__ void load_chunk(uint32_t stage, int first, uint32_t key_head, int thread) const {
    const Chunk chunk{sequence, first, sequence.length - first};
    load_panel<kProducerThreads>(stage, sequence.at<T>(p.v, head, first) + first_col, p.v.token_stride, chunk.count,
                                 cols, thread);
    const uint8_t *record = record_of(params, sequence.first_chunk(p.batch) + first / CHUNK, head);
    copy<0, FACTORED_RECORD_BYTES>(stage + kPanelBytes, record, thread);
    if (is_factored) {
      load_keys_and_queries<kProducerThreads, T>(stage + kPanelBytes + kKeysOffset, p, chunk, key_head, thread);
    } else {
      copy<FACTORED_RECORD_BYTES, FULL_RECORD_BYTES>(stage + kPanelBytes, record, thread);
    }
  }

  // Calls value(token, vec) for each vector of a chunk's output.
  template <int kThreads, class Value>
  __device__ __forceinline__ void store_output(int first, int thread, Value value) const {
    const int vec = thread % 8;
#pragma unroll
    for (int i = 0; i < CHUNK; i += kThreads / 8) {
      const int token = i + thread / 8;
      if (first + token < sequence.length && 8 * vec < cols)
        ptx::st_global_v4(sequence.at<T>(p.out, head, first + token) + first_col + 8 * vec, value(token, vec));
    }
  }

  __device__ __forceinline__ void produce(int thread) const {
    const uint32_t key_head = key_head_of(p, head);
    const int ahead = (params.stages - 1) * CHUNK;
    int stage = kFirstStage;
#pragma unroll 1
    for (int first = -ahead; first < sequence.length + CHUNK; first += CHUNK, stage = next_stage(stage)) {
      if (first >= 0) {
        ptx::cp_async_wait_group_dynamic<MAX_SCAN_STAGES - 2>(params.stages - 2);
        Mma::publish();
        ptx::barrier_sync();
      }
      if (first + ahead < sequence.length) load_chunk(ptx::smem_address(smem) + stage, first + ahead, key_head, thread);
      ptx::cp_async_commit_group();
      if (first <= 0) continue;
      store_output<kProducerThreads>(first - CHUNK, thread, [&](int token, int vec) {
        return *reinterpret_cast<const uint4 *>(smem + output_panel(first - CHUNK) + swizzle_128b(token, vec));
      });
    }
  }

  // value(i) for i in 0..8 * kSteps, laid out as D fragments, as A fragments.
  template <int kSteps, class Value>
  static __device__ __forceinline__ void to_operand(uint32_t (&a)[kSteps][4], Value value) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) a[i / 4][i % 4] = pack<T>(value(2 * i), value(2 * i + 1));
  }

  // The factor on the column of accumulator i, which is a token or one of the state's rows.
  static __device__ __forceinline__ float by_column(const float *factors, int i) {
    const float2 pair = reinterpret_cast<const float2 *>(factors)[i / 4 * 4 + threadIdx.x % 4];
    return i % 2 ? pair.y : pair.x;
  }

  __device__ __forceinline__ void take_chunk(float (&state)[64], int stage, int output) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const uint32_t values = ptx::smem_address(smem) + stage;
    const uint32_t record = values + kPanelBytes;
    const Factors &factors = *reinterpret_cast<const Factors *>(smem + stage + kPanelBytes + kFactorsOffset);

    // Issue S^T * [K; Q]^T, as one product of 64 columns. The state is ready, but without this wait ptxas would add one
    // before the decay.
    Mma::template wait<0>(state);
    uint32_t state_frag[8][4];
    float reads[32] = {};
    to_operand(state_frag, [&](int i) { return state[i]; });
    Mma::begin(reads);
#pragma unroll
    for (int step = 0; step < 8; ++step)
      Mma::template k_major<T>(reads, state_frag[step], record + kKeysOffset + step / 4 * 2 * kPanelBytes, step % 4);
    Mma::commit();

    // Meanwhile decay the state, and load V^T.
#pragma unroll
    for (int i = 0; i < 64; ++i) state[i] *= by_column(factors.decay, i);
    uint32_t v[2][4];
#pragma unroll
    for (int step = 0; step < 2; ++step)
      ptx::ldmatrix_trans(v[step],
                          values + swizzle_128b(16 * step + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2));

    // Issue delta^T = (V - K * S)^T * T^T.
    Mma::template wait<0>(reads);
    uint32_t missing_frag[2][4];
    float delta[16] = {}, out[16];
    to_operand(missing_frag, [&](int i) {
      const float2 pair = unpack<T>(v[i / 8][i / 2 % 4]);
      return (i % 2 ? pair.y : pair.x) - reads[i] * by_column(factors.read, i);
    });
    Mma::begin(delta);
#pragma unroll
    for (int step = 0; step < 2; ++step) Mma::template k_major<T>(delta, missing_frag[step], record, step);
    Mma::commit();
#pragma unroll
    for (int i = 0; i < 16; ++i) out[i] = reads[16 + i] * by_column(factors.query, i);

    // Issue out^T += delta^T * P^T, and S^T += delta^T * K.
    Mma::template wait<0>(delta);
    uint32_t delta_frag[2][4], update_frag[2][4];
    to_operand(delta_frag, [&](int i) { return delta[i]; });
    to_operand(update_frag, [&](int i) { return delta[i] * by_column(factors.write, i); });
    Mma::begin(out, state);
#pragma unroll
    for (int step = 0; step < 2; ++step) Mma::template k_major<T>(out, delta_frag[step], record, 2 + step);
    Mma::commit();
#pragma unroll
    for (int step = 0; step < 2; ++step)
      Mma::template mn_major<T>(state, update_frag[step], record + (is_factored ? kKeysOffset : kUpdateKeysOffset),
                                is_factored ? 2 * kPanelBytes : kPanelBytes, step);
    Mma::commit();

    // Stage the output for the producers, transposed back, while the update runs.
    Mma::template wait<1>(out);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int token = i / 4 * 8 + lane % 4 * 2 + i % 2;
      reinterpret_cast<T *>(smem + output + swizzle_128b(token, 2 * warp + i / 2 % 2))[lane / 4] = narrow<T>(out[i]);
    }
    Mma::template wait<0>(state);
  }

  // Calls visit(value, address) for those of a thread's accumulators that the state has.
  template <class Visit>
  __device__ __forceinline__ void for_each_stored(float (&state)[64], float *slot, Visit visit) const {
    const int row = threadIdx.x % 4 * 2, col = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int rows = p.key_dim, pitch = p.value_dim;
    float *corner = slot + (head * p.key_dim + row) * pitch + first_col + col;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const int down = i / 4 * 8 + i % 2, across = i / 2 % 2 * 8;
      if (i / 4 * 8 < rows && col + across < cols) visit(state[i], corner + down * pitch + across);
    }
  }

  __device__ __forceinline__ void consume(const Slot<float> &slot) const {
    float state[64] = {};
    if (slot.has_state) for_each_stored(state, slot.state, [](float &value, float *at) { value = *at; });
    const int length = ptx::warp_uniform(sequence.length);
#pragma unroll 1
    for (int first = 0, stage = kFirstStage; first < length; first += CHUNK, stage = next_stage(stage)) {
      ptx::barrier_sync();
      take_chunk(state, stage, output_panel(first));
    }
    ptx::barrier_sync();
    if (slot.state) for_each_stored(state, slot.state, [](float value, float *at) { *at = value; });
  }
};

template <class T, class Mma>
__device__ __forceinline__ void scan(const ChunkedParams &params, Tile tile) {
  extern __shared__ __align__(1024) uint8_t smem[];
  const RuleParams &p = params.rule;
  grid_dependency_sync(tile.pdl);
  const Sequence sequence = Sequence::of(p.batch, tile.z);
  const Slot<float> slot = Slot<float>::of(p.pool, tile.z);
  const Scan<T, Mma> block{
      params, p, smem, sequence, static_cast<uint32_t>(tile.y), static_cast<int>(tile.x) * SCAN_COLS};
  if (slot.is_padding || sequence.length == 0) {
#pragma unroll 1
    for (int first = 0; first < sequence.length; first += CHUNK)
      block.template store_output<SCAN_THREADS>(first, threadIdx.x, [](int, int) { return uint4{}; });
  } else if (ptx::warp_uniform(threadIdx.x / 32) < kConsumerThreads / 32) {
    Mma::become_consumer();
    block.consume(slot);
  } else {
    Mma::become_producer();
    block.produce(threadIdx.x - kConsumerThreads);
  }
}

}  // namespace mxp
