// out = softmax(scale * Q * K^T + bias) * V with no tensor cores: any GPU, type, head size, alignment and option.
//
// A block takes 32 of the queries that share a key head, and 128 columns of their result; wider heads have their scores
// found once for each. A warp has 4 queries. Of a step's 64 keys a lane scores two, and it sums four columns. Operands
// pass through shared memory as f32. Scores are summed in Real.
//
// Shared memory bounds the speed.

#include "attention/closing.cuh"
#include "attention/options.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"

namespace mxp {

constexpr int kKeys = 64, kDepth = 32, kOwnRows = 4, kWarps = GENERAL_THREADS / 32;

struct Shared {
  Work work;
  // Each is a head's start, or NULL.
  const uint8_t *heads[GENERAL_ROWS + 2 * kKeys];
  // The queries, and then the keys. Padded against bank conflicts.
  float4 operands[GENERAL_ROWS + kKeys][kDepth / 4 + 1];
  float4 weights[GENERAL_ROWS][kKeys / 4];
  float4 values[kKeys / 2][GENERAL_COLS / 4];
};

template <class Real>
struct General {
  const AttentionParams &p;
  Shared &shared;
  const int first_col;
  const Attention &a = p.attention;
  const Work &work = shared.work;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = warp * kOwnRows;
  const bool rescored = rescores(a) || !keeps_order(work.score_scale);
  const float unit = rescored ? 1.0f : work.score_scale;
  Real scores[kOwnRows][2];

  // Has each warp store column `col` of some of kCount heads, by store(number, value).
  template <int kCount, class Store>
  __device__ __forceinline__ void fetch(const uint8_t *const *heads, const Tensor &tensor, DType dtype, int col,
                                        Store store) const {
    const int shift = log2_size(dtype);
    const int64_t offset = offset_in_head(tensor, col << shift);
    uint32_t bits[kCount / kWarps];
#pragma unroll
    for (int i = 0; i < kCount / kWarps; ++i) {
      const uint8_t *head = heads[warp + i * kWarps];
      bits[i] = ptx::ld_global_sized(head + offset, head && col < a.head_dim ? shift : -1);
    }
#pragma unroll
    for (int i = 0; i < kCount / kWarps; ++i) store(warp + i * kWarps, value_of(dtype, bits[i]));
  }

  template <class Visit>
  static __device__ __forceinline__ void for_scores(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kOwnRows; ++i) visit(i / 2, i % 2);
  }

  __device__ __forceinline__ void multiply() {
    for_scores([&](int r, int i) { scores[r][i] = 0; });
#pragma unroll 1
    for (int first = 0; first < a.head_dim; first += kDepth) {
      const auto store = [&](int line, float value) { reinterpret_cast<float *>(shared.operands[line])[lane] = value; };
      __syncthreads();
      fetch<GENERAL_ROWS>(shared.heads, a.q, a.q_dtype, first + lane, store);
      fetch<kKeys>(shared.heads + GENERAL_ROWS, a.k, a.kv_dtype, first + lane,
                   [&](int key, float value) { store(GENERAL_ROWS + key, value); });
      __syncthreads();
      Real run[kOwnRows][2] = {};
#pragma unroll 2
      for (int at = 0; 4 * at < min(kDepth, a.head_dim - first); ++at) {
        for_scores([&](int r, int i) {
          const float4 x = shared.operands[row + r][at], y = shared.operands[GENERAL_ROWS + lane + 32 * i][at];
          run[r][i] = fma(Real{x.w}, Real{y.w},
                          fma(Real{x.z}, Real{y.z}, fma(Real{x.y}, Real{y.y}, fma(Real{x.x}, Real{y.x}, run[r][i]))));
        });
      }
      for_scores([&](int r, int i) { scores[r][i] += run[r][i]; });
    }
  }

  __device__ __forceinline__ void score(int first_key) {
    __syncthreads();
    if (threadIdx.x < 2 * kKeys)
      shared.heads[GENERAL_ROWS + threadIdx.x] =
          Slot::of(a, work, first_key + threadIdx.x % kKeys).in(a, threadIdx.x < kKeys ? a.k : a.v, work.kv_head);
    multiply();
    for_scores([&](int r, int i) {
      const Query query = work.query(row + r);
      const int key = first_key + lane + 32 * i, position = work.position(query);
      Real &score = scores[r][i];
      if (!shared.heads[GENERAL_ROWS + lane + 32 * i] || key < position - a.behind || key > position + a.ahead)
        return void(score = -kInfinity);
      if (!rescored) return;
      score *= work.score_scale;
      if (a.softcap != 0) score = a.softcap * tanhf(static_cast<float>(score) * ptx::rcp_approx(a.softcap));
      if (a.slopes) score += Real{a.slopes[query.head]} * (key - position);
      const BiasRow bias(a.bias, work, query);
      if (a.bias.base) score = bias.add(score, bias.load(key));
    });
  }

  __device__ __forceinline__ float weight(Real score, Real largest) const {
    return expf(static_cast<float>(score - (largest == -kInfinity ? 0 : largest)) * unit);
  }

  __device__ __forceinline__ void add_values(float (&sums)[kOwnRows][4]) const {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      __syncthreads();
#pragma unroll 1
      for (int col = lane; col < GENERAL_COLS; col += 32) {
        fetch<kKeys / 2>(shared.heads + GENERAL_ROWS + kKeys + half * kKeys / 2, a.v, a.kv_dtype, first_col + col,
                         [&](int key, float value) { reinterpret_cast<float *>(shared.values[key])[col] = value; });
      }
      __syncthreads();
      float run[kOwnRows][4] = {};
#pragma unroll 2
      for (int at = 0; at < kKeys / 8; ++at) {
#pragma unroll
        for (int i = 0; i < 4 * kOwnRows; ++i) {
          const float4 four = shared.weights[row + i / 4][half * kKeys / 8 + at],
                       v = shared.values[4 * at + i % 4][lane];
          const float w = i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
          float (&to)[4] = run[i / 4];
          to[0] = fmaf(w, v.x, to[0]), to[1] = fmaf(w, v.y, to[1]), to[2] = fmaf(w, v.z, to[2]),
          to[3] = fmaf(w, v.w, to[3]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kOwnRows; ++i) sums[i / 4][i % 4] += run[i / 4][i % 4];
    }
  }

  __device__ __forceinline__ void run() {
    if (threadIdx.x < GENERAL_ROWS) shared.heads[threadIdx.x] = work.row_in(a.q, work.query(threadIdx.x));
    Closer closer = {p};
    Real largest[kOwnRows];
    // A lane's share of each denominator, until it becomes the factor of the weights or the sums.
    float totals[kOwnRows] = {}, sums[kOwnRows][4] = {};
#pragma unroll
    for (Real &score : largest) score = -kInfinity;
    // Strict mode's first pass only finds the denominators, and its second has them.
#pragma unroll 1
    for (int pass = 0; pass <= a.strict; ++pass) {
#pragma unroll 1
      for (int step = 0, first_key = work.first_key; step < work.steps; ++step, first_key += kKeys) {
        score(first_key);
#pragma unroll
        for (int r = 0; r < kOwnRows; ++r) {
          if (pass == 0) {
            const Real top = row_reduce(5, fmax(largest[r], fmax(scores[r][0], scores[r][1])),
                                        [](Real x, Real y) { return fmax(x, y); });
            const float decay = weight(largest[r], top);
            largest[r] = top, totals[r] *= decay;
#pragma unroll
            for (float &sum : sums[r]) sum *= decay;
          }
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            float w = weight(scores[r][i], largest[r]);
            if (pass == 0) totals[r] += w;
            if (pass == 1) w = round_to(a.fp8, w * totals[r]);
            reinterpret_cast<float *>(shared.weights[row + r])[lane + 32 * i] = w;
          }
        }
        if (pass != a.strict) continue;
#pragma unroll 1
        for (int i = 0; i < 2 * kOwnRows && a.dropping.threshold != 0; ++i) {
          const int key = lane + i % 2 * 32;
          if (!(DropoutRow(a, work, work.query(row + i / 2)).kept(first_key + key) >> key % 4 & 1))
            reinterpret_cast<float *>(shared.weights[row + i / 2])[key] = 0;
        }
        add_values(sums);
      }
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        const bool writes = lane == 0 && first_col == 0 && row + r < work.rows;
        const Denominator found = {static_cast<float>(largest[r] * unit), row_sum(5, totals[r])};
        if (pass == 1) {
          // Rounding loses NaN, so the result's factor carries it.
          totals[r] = totals[r] != totals[r] ? totals[r] : work.value_scale;
        } else {
          totals[r] = a.strict ? closer.close(work, work.query(row + r), found, writes) * work.scale_s
                               : closer.settle(work, work.query(row + r), found, writes);
        }
      }
    }
    // Through shared memory, so that one loop can write them in order.
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r)
      shared.values[row + r][lane] = {sums[r][0] * totals[r], sums[r][1] * totals[r], sums[r][2] * totals[r],
                                      sums[r][3] * totals[r]};
    __syncwarp();
#pragma unroll 1
    for (int r = row; r < min(row + kOwnRows, work.rows); ++r) {
      closer.deliver<GENERAL_COLS / 32>(work, work.query(r), first_col + lane, [&](int col) {
        return reinterpret_cast<float *>(shared.values[r])[col - first_col];
      });
    }
    closer.report();
  }
};

template <class Real>
__device__ __forceinline__ void attend(const AttentionParams &p, Tile tile) {
  __shared__ Shared shared;
  ptx::griddepcontrol_wait();
  if (Work::share<kKeys>(&shared.work, p, tile.x).rows > 0)
    General<Real>{p, shared, static_cast<int>(tile.y) * GENERAL_COLS}.run();
}

MXP_KERNEL(general_f32, AttentionParams, GENERAL_THREADS, 2) { attend<f32>(p, this_tile(first)); }
MXP_KERNEL(general_f64, AttentionParams, GENERAL_THREADS, 1) { attend<f64>(p, this_tile(first)); }

}  // namespace mxp
