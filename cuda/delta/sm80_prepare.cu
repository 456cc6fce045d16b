// Prepares the record of one chunk of one head: see record.cuh. A block finds the scores <k_i, k_j> and <q_i, k_j> by
// `mma.sync`, and one of its warps then inverts I + A by forward substitution in f32. Short of a whole chunk, the keys,
// the queries and the log-decays are zeros.
//
// Bound by memory bandwidth, and for a full record also by its exponentials.
//
// The planner guarantees a key_dim that is a multiple of 8, and tensors aligned to 16 bytes.

#include "delta/gates.cuh"
#include "delta/record.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"
#include "tile/shuffle.cuh"
#include "tile/vec.cuh"

namespace mxp {

constexpr int kWarps = PREPARE_THREADS / 32;
constexpr int kVecs = CHUNKED_KEY_DIM / 8;
static_assert(kWarps == 4 && PREPARE_THREADS == CHUNKED_KEY_DIM);

template <class T, bool kFactored>
struct Preparation {
  // Rows of floats are padded by 16 bytes, against bank conflicts.
  struct alignas(128) Shared {
    uint8_t keys[KEYS_AND_QUERIES_BYTES];
    // Of the keys, which become A, and of the queries. Neither has the norms, nor if factored the decays.
    float scores[2][CHUNK][CHUNK + 4];
    // G, to base 2.
    float logs[CHUNK][kFactored ? 1 : CHUNKED_KEY_DIM + 4];
    float key_factors[CHUNK], query_factors[CHUNK], betas[CHUNK];
  };

  const RuleParams &p;
  Shared &shared;
  const Chunk chunk;
  const uint32_t head;
  uint8_t *const record;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  // Eight of a token's key (0) or query (1).
  __device__ __forceinline__ void read(int which, int token, int vec, float (&values)[8]) const {
    unpack_vec<T>(*reinterpret_cast<const uint4 *>(shared.keys + key_offset(token, vec) + which * kPanelBytes), values);
  }

  // exp(G_later - G_earlier) for eight channels. Before the chunk, at -1, G is 0.
  __device__ __forceinline__ void decays(int earlier, int later, int vec, float (&values)[8]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto logs = [&](int token) {
        return *reinterpret_cast<const float4 *>(&shared.logs[token][8 * vec + 4 * half]);
      };
      const float4 to = logs(later), from = earlier < 0 ? float4{} : logs(earlier);
      const float differences[] = {to.x - from.x, to.y - from.y, to.z - from.z, to.w - from.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) values[4 * half + i] = ptx::ex2_approx(differences[i]);
    }
  }

  __device__ __forceinline__ uint4 scaled(int which, int token, int vec, const float (&by)[8], float factor = 1) const {
    float values[8];
    read(which, token, vec, values);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] *= by[i] * factor;
    return pack_vec<T>(values);
  }

  __device__ __forceinline__ void load_gates() const {
    const auto at = [&](const Strided &tensor, int token, int col) {
      return tensor.base + (chunk.sequence.offset(tensor, head, chunk.first + token) + col) * size_of(tensor);
    };
    if (warp == 1)
      shared.betas[lane] = beta_of(p, load_bits(p.beta, at(p.beta, lane, 0), p.has_delta && lane < chunk.count));
    if constexpr (kFactored) {
      if (warp > 0) return;
      const uint32_t bits = load_bits(p.g, at(p.g, lane, 0), p.decay != Decay::None && lane < chunk.count);
      const float log = lane < chunk.count ? LogDecay(p, head, 0)(bits) : 0;
      shared.logs[lane][0] = kLog2E * warp_inclusive_scan(log, [](float a, float b) { return a + b; });
    } else {
      // A thread sums a channel's.
      constexpr int kLoadsInFlight = 16;
      const LogDecay log_decay(p, head, threadIdx.x);
      const uint8_t *from = at(p.g, 0, log_decay.col);
      const int64_t step = p.g.token_stride * size_of(p.g);
      float sum = 0;
#pragma unroll 1
      for (int first = 0; first < CHUNK; first += kLoadsInFlight) {
        uint32_t bits[kLoadsInFlight];
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i, from += step)
          bits[i] = load_bits(p.g, from, log_decay.exists && first + i < chunk.count);
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) {
          if (first + i < chunk.count) sum += log_decay(bits[i]);
          shared.logs[first + i][threadIdx.x] = kLog2E * sum;
        }
      }
    }
  }

  // The norms, and the diagonal of a full record's scores. A quad takes a token.
  __device__ __forceinline__ void measure() const {
    const int token = threadIdx.x / 4;
    float kk = 0, qq = 0, qk = 0;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      // Even vectors, then odd ones, so that two tokens' quads use all the banks.
      const int vec = step / 2 * 8 + lane % 4 * 2 + step % 2;
      float k[8], q[8];
      read(0, token, vec, k);
      read(1, token, vec, q);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        kk += k[i] * k[i];
        qq += q[i] * q[i];
        qk += q[i] * k[i];
      }
    }
    kk = quad_sum(kk);
    qq = quad_sum(qq);
    if (!kFactored) qk = quad_sum(qk);
    if (lane % 4 > 0) return;
    shared.key_factors[token] = norm_factor(p, kk);
    shared.query_factors[token] = norm_factor(p, qq);
    if (!kFactored) shared.scores[1][token][token] = qk;
  }

  // A warp takes 16 of the keys or of the queries, against all the keys.
  __device__ __forceinline__ void score_factored() const {
    const int which = warp / 2, first = warp % 2 * 16;
    const uint32_t keys = ptx::smem_address(shared.keys);
    float acc[4][4] = {};
#pragma unroll
    for (int vec = 0; vec < kVecs; vec += 2) {
      uint32_t a[4], b[4];
      ptx::ldmatrix(a, keys + which * kPanelBytes + key_offset(first + lane % 16, vec + lane / 16));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::ldmatrix(b, keys + key_offset(16 * half + lane / 16 * 8 + lane % 8, vec + lane / 8 % 2));
        ptx::mma<T>(acc[2 * half], a, b[0], b[1]);
        ptx::mma<T>(acc[2 * half + 1], a, b[2], b[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i)
      shared.scores[which][first + i / 2 % 2 * 8 + lane / 4][i / 4 * 8 + lane % 4 * 2 + i % 2] = acc[i / 4][i % 4];
  }

  // A channel's decay from j to i can only be split between two operands at a token that lies between them, or one
  // factor could overflow. So each level takes the pairs that lie in the two halves of a run of 2 * `half` tokens, and
  // splits at the run's middle. For eight tokens, the half of the level that takes each pair is:
  //
  //       j = 0 1 2 3 4 5 6       Any level has 16 tokens in early halves, which are the MMA's columns, and 16 in late
  //   i = 1   1                   ones, which are its rows. Of their products it keeps those within a run.
  //       2   2 2
  //       3   2 2 1
  //       4   4 4 4 4
  //       5   4 4 4 4 1
  //       6   4 4 4 4 2 2
  //       7   4 4 4 4 2 2 1
  __device__ __forceinline__ void score_level(int half) const {
    const auto run_of = [&](int index) { return 2 * (index & -half); };
    const auto early = [&](int index) { return run_of(index) + (index & (half - 1)); };
    float acc[2][2][4] = {};
    // The order of the channels is free, so a lane takes eight adjacent ones for two k-steps.
#pragma unroll 1
    for (int vec = lane % 4; vec < kVecs; vec += 4) {
      uint4 rows[2][2], cols[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int index = 8 * r + lane / 4;
        const int j = early(index), i = j + half, middle = run_of(index) + half - 1;
        float factors[8];
        decays(j, middle, vec, factors);
        cols[r] = scaled(0, j, vec, factors);
        decays(middle, i, vec, factors);
        rows[0][r] = scaled(0, i, vec, factors);
        rows[1][r] = scaled(1, i, vec, factors);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto &[upper, lower] = rows[i / 2];
        ptx::mma<T>(acc[i / 2][i % 2], {upper.x, lower.x, upper.y, lower.y}, cols[i % 2].x, cols[i % 2].y);
        ptx::mma<T>(acc[i / 2][i % 2], {upper.z, lower.z, upper.w, lower.w}, cols[i % 2].z, cols[i % 2].w);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = i / 2 % 2 * 8 + lane / 4, col = i / 4 % 2 * 8 + lane % 4 * 2 + i % 2;
      if (run_of(row) == run_of(col))
        shared.scores[i / 8][early(row) + half][early(col)] = acc[i / 8][i / 4 % 2][i % 4];
    }
  }

  // Makes A in place, and stores P. A thread takes eight of a row.
  __device__ __forceinline__ void finish_scores() const {
    const int i = threadIdx.x / 4, vec = threadIdx.x % 4;
    const float on_keys = shared.betas[i] * shared.key_factors[i];
    const float on_queries = shared.query_factors[i] * p.scale;
    float row[8];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int j = 8 * vec + e;
      row[e] = 0;
      if (j > i) continue;
      float factor = shared.key_factors[j];
      if (kFactored) factor *= ptx::ex2_approx(shared.logs[i][0] - shared.logs[j][0]);
      row[e] = shared.scores[1][i][j] * factor * on_queries;
      if (j < i) shared.scores[0][i][j] = p.has_delta ? shared.scores[0][i][j] * factor * on_keys : 0;
    }
    ptx::st_global_v4(record + swizzle_128b(i, 4 + vec), pack_vec<T>(row));
  }

  __device__ __forceinline__ void store_factors() const {
    Factors &factors = *reinterpret_cast<Factors *>(record + kFactorsOffset);
    const float last = shared.logs[CHUNK - 1][kFactored ? 0 : threadIdx.x];
    factors.decay[threadIdx.x] = ptx::ex2_approx(last);
    if (warp > 0) return;
    const float log = shared.logs[lane][0];
    const float key = shared.key_factors[lane];
    factors.read[lane] = !p.has_delta ? 0 : kFactored ? key * ptx::ex2_approx(log) : 1;
    factors.query[lane] = p.scale * (kFactored ? shared.query_factors[lane] * ptx::ex2_approx(log) : 1);
    factors.write[lane] = kFactored ? key * ptx::ex2_approx(last - log) : 1;
  }

  __device__ __forceinline__ void store_keys_and_queries() const {
    const int vec = threadIdx.x % kVecs;
#pragma unroll 2
    for (int token = threadIdx.x / kVecs; token < CHUNK; token += PREPARE_THREADS / kVecs) {
      uint8_t *keys = record + kKeysOffset + key_offset(token, vec);
      float factors[8];
      decays(-1, token, vec, factors);
      ptx::st_global_v4(keys, scaled(0, token, vec, factors, shared.key_factors[token]));
      ptx::st_global_v4(keys + kPanelBytes, scaled(1, token, vec, factors, shared.query_factors[token]));
      decays(token, CHUNK - 1, vec, factors);
      ptx::st_global_v4(record + kUpdateKeysOffset + vec / 8 * kPanelBytes + swizzle_128b(token, vec % 8),
                        scaled(0, token, vec, factors, shared.key_factors[token]));
    }
  }

  // Stores T. A lane solves for one column.
  __device__ __forceinline__ void invert() const {
    const float beta = p.has_delta ? shared.betas[lane] : 1;
    float column[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) {
      column[i] = i == lane ? beta : 0;
#pragma unroll
      for (int first = 0; first < i; first += 4) {
        float a[4];
        unpack_vec<f32>(*reinterpret_cast<const uint4 *>(&shared.scores[0][i][first]), a);
#pragma unroll
        for (int j = first; j < first + 4; ++j) {
          if (j < i) column[i] -= a[j - first] * column[j];
        }
      }
      reinterpret_cast<T *>(record + swizzle_128b(i, lane / 8))[lane % 8] = narrow<T>(column[i]);
    }
  }
};

template <class T, bool kFactored>
__device__ __forceinline__ void prepare(const ChunkedParams &params, Tile tile) {
  __shared__ typename Preparation<T, kFactored>::Shared shared;
  const RuleParams &p = params.rule;
  grid_dependency_sync(tile.pdl);
  const Chunk chunk = Chunk::of(p.batch, tile.y);
  if (chunk.count == 0) return;
  const uint32_t head = tile.x;
  const Preparation<T, kFactored> block{p, shared, chunk, head, record_of(params, tile.y, head)};

  // Load the chunk.
  load_keys_and_queries<PREPARE_THREADS, T>(ptx::smem_address(shared.keys), p, chunk, key_head_of(p, head),
                                            threadIdx.x);
  ptx::cp_async_commit_group();
  block.load_gates();
  ptx::cp_async_wait_group<0>();
  __syncthreads();

  // Find the scores. Uneven work goes to other warps in other blocks, and so to other schedulers.
  const int turn = (block.warp + blockIdx.x + blockIdx.y) % kWarps;
  block.measure();
  if constexpr (kFactored) {
    block.score_factored();
  } else {
#pragma unroll 1
    for (int half = 1 << turn; half < CHUNK; half <<= kWarps) block.score_level(half);
  }
  __syncthreads();

  // Store the record.
  block.finish_scores();
  __syncthreads();
  block.store_factors();
  if constexpr (!kFactored) block.store_keys_and_queries();
  if (turn == kWarps - 1) block.invert();
}

MXP_KERNEL(factored_bf16, ChunkedParams, PREPARE_THREADS, 5) { prepare<bf16, true>(p, this_tile(first)); }
#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, ChunkedParams, PREPARE_THREADS, 4) { prepare<T, false>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, full)

}  // namespace mxp
