// The short causal convolution when decoding: a filter of four taps, and at most one token for each sequence.
//
// A thread has 16 bytes of adjacent channels, and so 48 of the state. A warp moves its states as whole lines, and deals
// them out in shared memory. The sums are conv.cu's, in the same order.
//
// Bound by memory bandwidth, three quarters of it for the states.
//
// The planner guarantees that every tensor and slot is whole, aligned vectors.

#include "delta/batch.cuh"
#include "tile/vec.cuh"

namespace mxp {

constexpr int kTaps = MAX_CONV_WIDTH;
constexpr int kKept = kTaps - 1;

// kCount values for each of a thread's channels in turn.
template <class T, int kCount>
struct ByChannel {
  Vec<T> vecs[kCount];

  __device__ __forceinline__ float at(int channel, int tap = 0) const {
    const int i = channel * kCount + tap;
    return vecs[i / kVecSize<T>].real(i % kVecSize<T>);
  }

  static __device__ __forceinline__ ByChannel load(const T *from, bool has) {
    ByChannel loaded;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (has) loaded.vecs[i].bits = ptx::ld_global_v4(from + i * kVecSize<T>);
    }
    return loaded;
  }
};

template <class T>
__device__ __forceinline__ void step(const ConvParams &p, Tile tile) {
  constexpr int kChannels = kVecSize<T>;
  __shared__ uint4 all_staged[CONV_THREADS / 32][32 * kKept];
  uint4 *staged = all_staged[threadIdx.x / 32];
  const int lane = threadIdx.x % 32;
  const int64_t channel = (tile.x * CONV_THREADS + threadIdx.x) * kChannels;
  const bool has = channel < p.channels;
  const T *filter = reinterpret_cast<const T *>(p.weight) + channel * kTaps;
  if (has) ptx::prefetch_l2(filter);
  if (threadIdx.x == 0) {
    const int64_t end = min(channel + CONV_THREADS * kChannels, p.channels);
    prefetch_state<T>(p.pool, tile.y, channel * kKept, end * kKept);
  }
  grid_dependency_sync(tile.pdl);
  const Sequence sequence = Sequence::of(p.batch, tile.y);
  if (sequence.length == 0) return;
  const auto x = ByChannel<T, 1>::load(sequence.at<T>(p.x, 0, 0) + channel, has);
  const auto weights = ByChannel<T, kTaps>::load(filter, has);
  const auto bias = ByChannel<T, 1>::load(reinterpret_cast<const T *>(p.bias) + channel, has && p.bias);
  const Slot<T> slot = Slot<T>::of(p.pool, sequence.index);
  T *destination = p.pool.token_indices ? token_slot<T>(p.pool, p.batch, sequence, 0) : slot.state;

  // Load the warp's states.
  const auto offset = [&](int i) { return channel * kKept + (32 * i + lane - kKept * lane) * kChannels; };
  ByChannel<T, kKept> state;
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    if (slot.has_state && offset(i) < p.channels * kKept)
      state.vecs[i].bits = ptx::ld_global_v4(slot.state + offset(i));
  }
#pragma unroll
  for (int i = 0; i < kKept; ++i) staged[32 * i + lane] = state.vecs[i].bits;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kKept; ++i) state.vecs[i].bits = staged[kKept * lane + i];
  const auto window = [&](int c, int tap) { return tap < kKept ? state.at(c, tap) : x.at(c); };

  // Slide them over the token, and store them.
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    const auto next = [&](int j) { return window((i * kChannels + j) / kKept, (i * kChannels + j) % kKept + 1); };
    staged[kKept * lane + i] = Vec<T>::generate(next).bits;
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    if (destination && !slot.is_padding && offset(i) < p.channels * kKept)
      ptx::st_global_v4(destination + offset(i), staged[32 * i + lane]);
  }

  const Vec<T> y = Vec<T>::generate([&](int c) {
    float sum = bias.at(c);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) sum += weights.at(c, tap) * window(c, tap);
    return p.silu ? sum * sigmoid(sum) : sum;
  });
  if (has) (slot.is_padding ? Vec<T>{} : y).store_aligned(sequence.at<T>(p.y, 0, 0) + channel);
}

#define MXP_DEFINE(T, ...) \
  MXP_KERNEL(step_##T, ConvParams, CONV_THREADS, 7) { step<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE)

}  // namespace mxp
