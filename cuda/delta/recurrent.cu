// The gated delta rule in recurrent form, a token at a time in f32, for any type and alignment. With S' the
// state after its decay,
//
//     delta = beta * (v - S'^T * k)        out = S'^T * q + delta * (k . q)        S = S' + k * delta^T
//
// so one reduction over the state's rows serves a token, and q's and k's norms too. A block keeps 64 of the state's
// columns in registers. A warp has 32 rows of them, and each lane a cell of 16 rows by 4 columns:
//
//   columns        0-3   4-7  ...  60-63      Thread t also loads channel t of q, k and g, so a row of cells has
//   rows 0-15    lane 0    1        15        just what it needs. Lane j of each warp finds columns 2j and 2j + 1
//   rows 16-31       16   17        31        of delta.
//
// Bound by memory bandwidth when decoding, and by latency beyond.
//
// The planner gives a block a thread for each channel, in whole warps.

#include "delta/batch.cuh"
#include "delta/gates.cuh"
#include "ptx/registers.cuh"
#include "tile/shuffle.cuh"
#include "tile/vec.cuh"

namespace mxp {

constexpr int kCellRows = 16;
constexpr int kCellCols = 4;
constexpr int kCellsAcross = RECURRENT_COLS / kCellCols;
static_assert(kCellsAcross == kCellRows);
// The columns of delta that each lane finds.
constexpr int kLaneCols = RECURRENT_COLS / 32;

// A token's sums over a warp's rows of the state.
struct alignas(16) Sums {
  float by_key[RECURRENT_COLS], by_query[RECURRENT_COLS];
  float kk, qq, kq;
};

struct Cell {
  // Its first value in a slot, and how many of its rows and columns the state has: perhaps none, or more than it holds.
  const int64_t corner;
  const int pitch, rows, cols;
  float state[kCellRows][kCellCols] = {};

  // One test for the whole cell, so that its loads overlap.
  __device__ __forceinline__ bool is_in_vectors(float *slot) const {
    return rows >= kCellRows && pitch % kCellCols == 0 && Vec<f32>::is_aligned(slot + corner, cols);
  }

  // Calls visit(value, address) for those that the state has.
  template <class Visit>
  __device__ __forceinline__ void for_each(float *slot, Visit visit) {
    slot += corner;
#pragma unroll
    for (int i = 0; i < kCellRows && i < rows; ++i, slot += pitch) {
#pragma unroll
      for (int j = 0; j < kCellCols; ++j) {
        if (j < cols) visit(state[i][j], slot + j);
      }
    }
  }

  __device__ __forceinline__ void load(float *slot) {
    if (!is_in_vectors(slot)) return for_each(slot, [](float &value, float *at) { value = *at; });
    slot += corner;
#pragma unroll
    for (int i = 0; i < kCellRows; ++i, slot += pitch) load_as_f32(slot, state[i]);
  }

  __device__ __forceinline__ void store(float *slot) {
    if (!is_in_vectors(slot)) return for_each(slot, [](float value, float *at) { *at = value; });
    slot += corner;
#pragma unroll
    for (int i = 0; i < kCellRows; ++i, slot += pitch) store_from_f32(slot, state[i]);
  }

  // From the lane that has row i's channel.
  static __device__ __forceinline__ float of_row(float value, int i) {
    return __shfl_sync(kFullMask, value, i, kCellsAcross);
  }

  static __device__ __forceinline__ float sum_over_lanes(float value, int first_offset) {
#pragma unroll
    for (int offset = first_offset; offset < 32; offset *= 2) value += shfl_xor(value, offset);
    return value;
  }

  // Each lane brings its own channel.
  __device__ __forceinline__ void decay_and_sum(float query, float key, float decay, Sums &sums) {
    const int lane = threadIdx.x % 32;
    const float kk = sum_over_lanes(key * key, 1), qq = sum_over_lanes(query * query, 1),
                kq = sum_over_lanes(key * query, 1);
    if (lane == 0) {
      sums.kk = kk;
      sums.qq = qq;
      sums.kq = kq;
    }
    float by_key[kCellCols] = {}, by_query[kCellCols] = {};
#pragma unroll
    for (int i = 0; i < kCellRows; ++i) {
      const float q = of_row(query, i), k = of_row(key, i), factor = of_row(decay, i);
#pragma unroll
      for (int j = 0; j < kCellCols; ++j) {
        state[i][j] *= factor;
        by_key[j] += k * state[i][j];
        by_query[j] += q * state[i][j];
      }
    }
#pragma unroll
    for (int j = 0; j < kCellCols; ++j) {
      by_key[j] = sum_over_lanes(by_key[j], kCellsAcross);
      by_query[j] = sum_over_lanes(by_query[j], kCellsAcross);
    }
    if (lane >= kCellsAcross) return;
    reinterpret_cast<uint4 *>(sums.by_key)[lane] = pack_vec<f32>(by_key);
    reinterpret_cast<uint4 *>(sums.by_query)[lane] = pack_vec<f32>(by_query);
  }

  // Each lane brings its own channel of the key, and its own columns of delta.
  __device__ __forceinline__ void update(float key, const float (&delta)[kLaneCols]) {
    float deltas[kCellCols];
#pragma unroll
    for (int j = 0; j < kCellCols; ++j)
      deltas[j] =
          __shfl_sync(kFullMask, delta[j % kLaneCols], (threadIdx.x % kCellsAcross * kCellCols + j) / kLaneCols);
#pragma unroll
    for (int i = 0; i < kCellRows; ++i) {
      const float k = of_row(key, i);
#pragma unroll
      for (int j = 0; j < kCellCols; ++j) state[i][j] += k * deltas[j];
    }
  }
};

// Where a head's current token lies in each tensor. A lane keeps one tensor's address, so that they are all found at
// once, and take few registers. Whole warps call its functions.
class Cursor {
  uint8_t *token;
  int64_t step;

 public:
  enum Tensor { kQ, kK, kV, kG, kBeta, kOut };

  static __device__ __forceinline__ const Strided &tensor(const RuleParams &p, int which) {
    return which == kQ      ? p.q
           : which == kK    ? p.k
           : which == kV    ? p.v
           : which == kG    ? p.g
           : which == kBeta ? p.beta
                            : p.out;
  }

  __device__ __forceinline__ Cursor(const RuleParams &p, const Sequence &sequence, uint32_t head, uint32_t key_head) {
    const int which = threadIdx.x % 32;
    const Strided &own = tensor(p, which);
    step = own.token_stride * size_of(own);
    token = own.base + sequence.offset(own, which <= kK ? key_head : head, 0) * size_of(own);
    // The output is a token behind, since the inputs are loaded one ahead.
    if (which == kOut) token -= step;
  }

  __device__ __forceinline__ void advance() { token += step; }

  // The source lane wraps round. Were it plainly uniform, ptxas would wait for beta, to put it in a uniform register.
  __device__ __forceinline__ uint8_t *at(const RuleParams &p, Tensor which, int col) const {
    const uintptr_t address = __shfl_sync(kFullMask, reinterpret_cast<uintptr_t>(token), which + threadIdx.x / 32 * 32);
    return reinterpret_cast<uint8_t *>(address) + static_cast<uint32_t>(col * size_of(tensor(p, which)));
  }

  __device__ __forceinline__ uint32_t load(const RuleParams &p, Tensor which, int col, bool present) const {
    return load_bits(tensor(p, which), at(p, which, col), present);
  }

  __device__ __forceinline__ void store(const RuleParams &p, int col, bool present, float value) const {
    uint8_t *to = at(p, kOut, col);
    if (!present) return;
    if (p.out.dtype == DType::F32) {
      *reinterpret_cast<f32 *>(to) = value;
    } else {
      *reinterpret_cast<uint16_t *>(to) = p.out.dtype == DType::F16 ? pack<f16>(value, 0) : pack<bf16>(value, 0);
    }
  }
};

// What a thread loads of a token.
struct TokenBits {
  uint32_t q, k, g, beta, v[kLaneCols];
};

MXP_KERNEL(recurrent, RuleParams, MAX_KEY_DIM, 2) {
  // Even and odd tokens take turns, so that a token needs only one barrier.
  __shared__ Sums partials[2][MAX_KEY_DIM / 32];
  const Tile tile = this_tile(first);
  const int key_dim = p.key_dim, value_dim = p.value_dim;
  const int channel = threadIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_col = tile.x * RECURRENT_COLS, col = first_col + lane * kLaneCols;
  const uint32_t head = tile.y, key_head = key_head_of(p, head);
  const int64_t head_offset = int64_t{head} * (key_dim * value_dim);
  // A head's blocks each prefetch a contiguous share of it.
  if (threadIdx.x == 0)
    prefetch_state<float>(p.pool, tile.z, head_offset + first_col * key_dim,
                          head_offset + min(first_col + RECURRENT_COLS, value_dim) * key_dim);
  grid_dependency_sync(tile.pdl);
  const Sequence sequence = Sequence::of(p.batch, tile.z);
  const Slot<float> slot = Slot<float>::of(p.pool, tile.z);

  Cursor cursor(p, sequence, head, key_head);
  const auto store_output = [&](auto value) {
    if (warp > 0) return;
#pragma unroll
    for (int j = 0; j < kLaneCols; ++j) cursor.store(p, col + j, col + j < value_dim, value(j));
  };
  if (slot.is_padding || sequence.length == 0) {
#pragma unroll 1
    for (int position = 0; position < sequence.length; ++position) {
      cursor.advance();
      store_output([](int) { return 0.0f; });
    }
    return;
  }

  // Load the first token, and then the state, so that the gates are found while that arrives.
  const auto load_token = [&] {
    // There are no registers to keep their tests in.
    const int channel = ptx::opaque(threadIdx.x), col = first_col + channel % 32u * kLaneCols;
    const int g_col = p.decay == Decay::PerChannel ? channel : 0;
    TokenBits bits{cursor.load(p, Cursor::kQ, channel, channel < key_dim),
                   cursor.load(p, Cursor::kK, channel, channel < key_dim),
                   cursor.load(p, Cursor::kG, g_col, g_col < key_dim && p.decay != Decay::None),
                   cursor.load(p, Cursor::kBeta, 0, p.has_delta)};
#pragma unroll
    for (int j = 0; j < kLaneCols; ++j) bits.v[j] = cursor.load(p, Cursor::kV, col + j, col + j < value_dim);
    return bits;
  };
  TokenBits bits = load_token();
  const int cell_row = channel / kCellRows * kCellRows;
  const int cell_col = first_col + lane % kCellsAcross * kCellCols;
  Cell cell{head_offset + (cell_row * value_dim + cell_col), value_dim, key_dim - cell_row, value_dim - cell_col};
  if (slot.has_state) cell.load(slot.state);
  const LogDecay log_decay(p, head, channel);

#pragma unroll 1
  for (int position = 0; position < sequence.length; ++position) {
    const float query = widen_bits(p.q, bits.q), key = widen_bits(p.k, bits.k);
    const float decay = ptx::ex2_approx(kLog2E * log_decay(bits.g)), beta = beta_of(p, bits.beta);
    float values[kLaneCols];
#pragma unroll
    for (int j = 0; j < kLaneCols; ++j) values[j] = widen_bits(p.v, bits.v[j]);
    const bool is_last = position + 1 == sequence.length;
    cursor.advance();
    if (!is_last) bits = load_token();
    float *destination = is_last ? slot.state : nullptr;
    if (p.pool.token_indices) destination = token_slot<float>(p.pool, p.batch, sequence, position);

    // Decay the state, and reduce over its rows.
    cell.decay_and_sum(query, key, decay, partials[position % 2][warp]);
    __syncthreads();
    float by_key[kLaneCols] = {}, by_query[kLaneCols] = {}, kk = 0, qq = 0, kq = 0;
#pragma unroll 1
    for (int i = 0; i < blockDim.x / 32; ++i) {
      const Sums &sums = partials[position % 2][i];
#pragma unroll
      for (int j = 0; j < kLaneCols; ++j) {
        by_key[j] += sums.by_key[lane * kLaneCols + j];
        by_query[j] += sums.by_query[lane * kLaneCols + j];
      }
      kk += sums.kk;
      qq += sums.qq;
      kq += sums.kq;
    }

    // Update the state, and store the output. The key's norm goes into delta.
    const float key_factor = norm_factor(p, kk);
    float delta[kLaneCols];
#pragma unroll
    for (int j = 0; j < kLaneCols; ++j)
      delta[j] = key_factor * (p.has_delta ? beta * (values[j] - key_factor * by_key[j]) : values[j]);
    cell.update(key, delta);
    if (destination) cell.store(destination);
    store_output([&](int j) { return p.scale * norm_factor(p, qq) * (by_query[j] + delta[j] * kq); });
  }
}

}  // namespace mxp
