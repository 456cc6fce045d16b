// The short causal convolution: y[t, c] = activation(bias[c] + sum over j of weight[c, j] * x[t - width + 1 + j, c]).
//
// A thread slides a window over a chunk of tokens, for one or four adjacent channels. A narrower filter takes the
// window's newest taps. Only a sequence's first chunk reads its state, so that one also writes the next. With a state
// for each token, it takes the whole sequence: a later token's slot may be the one that it reads.
//
// Bound by memory bandwidth.
//
// With four channels, the planner guarantees that x and y are whole, aligned vectors.

#include "delta/batch.cuh"
#include "tile/vec.cuh"

namespace mxp {

constexpr int kTaps = MAX_CONV_WIDTH;

template <class T, int kChannels>
struct Convolution {
  static constexpr int kLoadsInFlight = 32 / sizeof(T);
  // A token's channels, kept packed so that nothing stalls on a load just to unpack it.
  using Packed = std::conditional_t<kChannels == 1, T, Vec<T, 4>>;
  // For each of the channels in turn, its values, oldest first: as weights and states are stored.
  template <int kCount>
  using Taps = float[kChannels * kCount];

  const ConvParams &p;
  const Sequence sequence;
  const int64_t channel;
  const int width = p.width;
  Taps<kTaps - 1> window = {};

  static __device__ __forceinline__ float real(Packed packed, [[maybe_unused]] int c) {
    if constexpr (kChannels == 1) {
      return widen(packed);
    } else {
      return packed.real(c);
    }
  }

  static __device__ __forceinline__ Packed load(const T *from) { return *reinterpret_cast<const Packed *>(from); }

  static __device__ __forceinline__ void store(T *to, const float (&values)[kChannels]) {
    if constexpr (kChannels == 1) {
      *to = narrow<T>(values[0]);
    } else {
      store_from_f32(to, values);
    }
  }

  __device__ __forceinline__ bool is_in_vectors(const T *taps) const {
    return kChannels == 4 && width == kTaps && Vec<T, 4>::is_aligned(taps, 4);
  }

  // From `[channels, kCount - kTaps + width]`. The oldest taps of a narrower filter are zeros.
  template <int kCount>
  __device__ __forceinline__ void load_taps(const T *all, Taps<kCount> &taps) const {
    const int missing = kTaps - width;
    const T *from = all + channel * (kCount - missing);
    if (is_in_vectors(from)) {
#pragma unroll
      for (int i = 0; i + 4 <= kChannels * kCount; i += 4)
        load_as_f32(from + i, *reinterpret_cast<float (*)[4]>(taps + i));
    } else {
#pragma unroll
      for (int i = 0; i < kChannels * kCount; ++i)
        taps[i] = i % kCount < missing ? 0 : widen(from[i - (i / kCount + 1) * missing]);
    }
  }

  __device__ __forceinline__ void store_state(T *slot) const {
    constexpr int kCount = kTaps - 1;
    const int missing = kTaps - width;
    T *to = slot + channel * (kCount - missing);
    if (is_in_vectors(to)) {
#pragma unroll
      for (int i = 0; i + 4 <= kChannels * kCount; i += 4)
        store_from_f32(to + i, {window[i], window[i + 1], window[i + 2], window[i + 3]});
    } else {
#pragma unroll
      for (int i = 0; i < kChannels * kCount; ++i) {
        if (i % kCount >= missing) to[i - (i / kCount + 1) * missing] = narrow<T>(window[i]);
      }
    }
  }

  __device__ __forceinline__ void slide(Packed input) {
#pragma unroll
    for (int i = 0; i < kChannels * (kTaps - 1); ++i)
      window[i] = i % (kTaps - 1) == kTaps - 2 ? real(input, i / (kTaps - 1)) : window[i + 1];
  }

  __device__ __forceinline__ const T *x(int position) const { return sequence.at<T>(p.x, 0, position) + channel; }
  __device__ __forceinline__ T *y(int position) const { return sequence.at<T>(p.y, 0, position) + channel; }

  // Fills the window with the tokens before a position.
  __device__ __forceinline__ void seek(int position) {
#pragma unroll
    for (int back = kTaps - 1; back > 0; --back) slide(load(x(position - back)));
  }

  // Stores a token's output, and slides the window over it.
  __device__ __forceinline__ void take(Packed input, const Taps<kTaps> &weights, const Taps<1> &bias, T *to) {
    float sums[kChannels];
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      sums[c] = bias[c];
#pragma unroll
      for (int j = 0; j < kTaps - 1; ++j) {
        // Not just a weight of zero, which would let a NaN reach too far.
        if (j >= kTaps - width) sums[c] += weights[c * kTaps + j] * window[c * (kTaps - 1) + j];
      }
      sums[c] += weights[c * kTaps + kTaps - 1] * real(input, c);
      if (p.silu) sums[c] *= sigmoid(sums[c]);
    }
    store(to, sums);
    slide(input);
  }

  __device__ __forceinline__ void run(int first, int end, const Slot<T> &slot) {
    // So that these are on their way while the filter loads.
    ptx::prefetch_l2(x(first));
    if (first == 0 && slot.has_state) ptx::prefetch_l2(slot.state + channel * (width - 1));
    Taps<kTaps> weights;
    Taps<1> bias = {};
    load_taps<kTaps>(reinterpret_cast<const T *>(p.weight), weights);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (p.bias) bias[c] = widen(reinterpret_cast<const T *>(p.bias)[channel + c]);
    }
    if (first > 0) {
      seek(first);
    } else if (slot.has_state) {
      load_taps<kTaps - 1>(slot.state, window);
    }

    // Mainloop.
    int position = first;
    const T *from = x(first);
    T *to = y(first);
#pragma unroll 1
    for (; position + kLoadsInFlight <= end && !p.pool.token_indices; position += kLoadsInFlight) {
      Packed inputs[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i, from += p.x.token_stride) inputs[i] = load(from);
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i, to += p.y.token_stride) take(inputs[i], weights, bias, to);
    }

    // The rest, with the next token's load in flight.
    Packed next = position < end ? load(from) : Packed{};
#pragma unroll 1
    for (; position < end; ++position, to += p.y.token_stride) {
      const Packed input = next;
      from += p.x.token_stride;
      if (position + 1 < end) next = load(from);
      take(input, weights, bias, to);
      if (!p.pool.token_indices) continue;
      if (T *state = token_slot<T>(p.pool, p.batch, sequence, position)) store_state(state);
    }
    if (first > 0 || !slot.state || p.pool.token_indices) return;
    if (end < sequence.length) seek(sequence.length);
    store_state(slot.state);
  }
};

template <class T, int kChannels>
__device__ __forceinline__ void convolve(const ConvParams &p, Tile tile) {
  const int64_t channel = (tile.x * CONV_THREADS + threadIdx.x) * kChannels;
  grid_dependency_sync(tile.pdl);
  const Chunk chunk = Chunk::of(p.batch, tile.y);
  if (channel >= p.channels || chunk.count == 0 || (p.pool.token_indices && chunk.first > 0)) return;
  const int end = p.pool.token_indices ? chunk.sequence.length : chunk.first + chunk.count;
  const Slot<T> slot = Slot<T>::of(p.pool, chunk.sequence.index);
  Convolution<T, kChannels> convolution{p, chunk.sequence, channel};
  if (!slot.is_padding) return convolution.run(chunk.first, end, slot);
#pragma unroll 1
  for (int position = chunk.first; position < end; ++position) convolution.store(convolution.y(position), {});
}

// These launch bounds cap the registers so that four blocks share an SM, on any GPU.
#define MXP_DEFINE(T, channels) \
  MXP_KERNEL(conv_##channels##_##T, ConvParams, 4 * CONV_THREADS, 1) { convolve<T, channels>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, 1)
MXP_FOR_FLOATS(MXP_DEFINE, 4)

}  // namespace mxp
