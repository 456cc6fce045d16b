// O = softmax(scale * Q * K^T + bias) * V on CUDA cores: any GPU, type, head size, alignment and option.
//
// A block takes 32 of the queries that share a KV head, and 128 columns of O; a wider head recomputes S for each 128. A
// warp has 4 queries. A lane computes S for two of an n-block's 64 keys, and four columns of O. Operands pass through
// shared memory as f32. S accumulates in Real.
//
// Bound by shared-memory bandwidth.

#include "attention/finalize.cuh"
#include "attention/options.cuh"
#include "attention/scheduler.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"

namespace mxp {

constexpr int kBlockN = 64;
constexpr int kBlockK = 32;
constexpr int kWarpRows = 4;
constexpr int kWarps = SIMT_THREADS / 32;

struct Shared {
  WorkTile work;
  // Each is a head's start, or NULL.
  const uint8_t *heads[SIMT_ROWS + 2 * kBlockN];
  // The queries, and then the keys. Padded against bank conflicts.
  float4 operands[SIMT_ROWS + kBlockN][kBlockK / 4 + 1];
  float4 probs[SIMT_ROWS][kBlockN / 4];
  float4 values[kBlockN / 2][SIMT_COLS / 4];
};

template <class Real>
struct SimtAttention {
  const AttentionParams &p;
  Shared &shared;
  const int first_col;
  const Attention &a = p.attention;
  const WorkTile &work = shared.work;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int row = warp * kWarpRows;
  const bool prescaled = has_score_mod(a) || !can_defer_scale(work.score_scale);
  const float deferred_scale = prescaled ? 1.0f : work.score_scale;
  Real scores[kWarpRows][2];

  // Loads column `col` of kCount heads, shared among the warps, and calls store(head's number, value).
  template <int kCount, class Store>
  __device__ __forceinline__ void load_column(const uint8_t *const *heads, const Tensor &tensor, DType dtype, int col,
                                              int dim, Store store) const {
    const int shift = log2_size(dtype);
    const int64_t offset = offset_in_head(tensor, col << shift);
    uint32_t bits[kCount / kWarps];
#pragma unroll
    for (int i = 0; i < kCount / kWarps; ++i) {
      const uint8_t *head = heads[warp + i * kWarps];
      bits[i] = ptx::ld_global_sized(head + offset, head && col < dim ? shift : -1);
    }
#pragma unroll
    for (int i = 0; i < kCount / kWarps; ++i) store(warp + i * kWarps, value_of(dtype, bits[i]));
  }

  template <class Visit>
  static __device__ __forceinline__ void for_scores(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kWarpRows; ++i) visit(i / 2, i % 2);
  }

  __device__ __forceinline__ void gemm_qk() {
    for_scores([&](int r, int i) { scores[r][i] = 0; });
#pragma unroll 1
    for (int first = 0; first < a.head_dim; first += kBlockK) {
      const auto store = [&](int smem_row, float value) {
        reinterpret_cast<float *>(shared.operands[smem_row])[lane] = value;
      };
      __syncthreads();
      load_column<SIMT_ROWS>(shared.heads, a.q, a.q_dtype, first + lane, a.head_dim, store);
      load_column<kBlockN>(shared.heads + SIMT_ROWS, a.k, a.kv_dtype, first + lane, a.head_dim,
                           [&](int key, float value) { store(SIMT_ROWS + key, value); });
      __syncthreads();
      Real partial[kWarpRows][2] = {};
#pragma unroll 2
      for (int at = 0; 4 * at < min(kBlockK, a.head_dim - first); ++at) {
        for_scores([&](int r, int i) {
          const float4 x = shared.operands[row + r][at];
          const float4 y = shared.operands[SIMT_ROWS + lane + 32 * i][at];
          partial[r][i] =
              fma(Real{x.w}, Real{y.w},
                  fma(Real{x.z}, Real{y.z}, fma(Real{x.y}, Real{y.y}, fma(Real{x.x}, Real{y.x}, partial[r][i]))));
        });
      }
      for_scores([&](int r, int i) { scores[r][i] += partial[r][i]; });
    }
  }

  __device__ __forceinline__ void masked_scores(int first_key) {
    __syncthreads();
    if (threadIdx.x < 2 * kBlockN)
      shared.heads[SIMT_ROWS + threadIdx.x] =
          KvSlot::of(a, work, first_key + threadIdx.x % kBlockN).in(a, threadIdx.x < kBlockN ? a.k : a.v, work.kv_head);
    gemm_qk();
    for_scores([&](int r, int i) {
      const Query query = work.query(row + r);
      const int key = first_key + lane + 32 * i;
      const int position = work.position(a, query.token), key_position = work.key_position(a, key);
      const Window window = work.window(a, position);
      const bool in_tree = key < work.tree_begin || work.tree_row(a, query.token).bits_from(key - work.tree_begin) & 1;
      Real &score = scores[r][i];
      if (!shared.heads[SIMT_ROWS + lane + 32 * i] || key_position < window.begin || key_position >= window.end ||
          !in_tree)
        return void(score = -kInfinity);
      if (!prescaled) return;
      score *= work.score_scale;
      if (a.softcap != 0) score = a.softcap * tanhf(static_cast<float>(score) * ptx::rcp_approx(a.softcap));
      if (a.slopes) score = AlibiRow(a, work.sequence, query).add(score, key_position - position);
      const BiasRow bias(a.bias, work.sequence, query);
      if (a.bias.base) score = bias.add(score, bias.load(key));
    });
  }

  __device__ __forceinline__ float exp_score(Real score, Real row_max) const {
    return expf(static_cast<float>(score - (row_max == -kInfinity ? 0 : row_max)) * deferred_scale);
  }

  __device__ __forceinline__ void gemm_pv(float (&acc_o)[kWarpRows][4]) const {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      __syncthreads();
#pragma unroll 1
      for (int col = lane; col < SIMT_COLS; col += 32) {
        load_column<kBlockN / 2>(
            shared.heads + SIMT_ROWS + kBlockN + half * kBlockN / 2, a.v, a.kv_dtype, first_col + col, a.value_dim,
            [&](int key, float value) { reinterpret_cast<float *>(shared.values[key])[col] = value; });
      }
      __syncthreads();
      float partial[kWarpRows][4] = {};
#pragma unroll 2
      for (int at = 0; at < kBlockN / 8; ++at) {
#pragma unroll
        for (int i = 0; i < 4 * kWarpRows; ++i) {
          const float4 probs4 = shared.probs[row + i / 4][half * kBlockN / 8 + at];
          const float4 v = shared.values[4 * at + i % 4][lane];
          const float w = i % 4 == 0 ? probs4.x : i % 4 == 1 ? probs4.y : i % 4 == 2 ? probs4.z : probs4.w;
          float (&to)[4] = partial[i / 4];
          to[0] = fmaf(w, v.x, to[0]);
          to[1] = fmaf(w, v.y, to[1]);
          to[2] = fmaf(w, v.z, to[2]);
          to[3] = fmaf(w, v.w, to[3]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kWarpRows; ++i) acc_o[i / 4][i % 4] += partial[i / 4][i % 4];
    }
  }

  __device__ __forceinline__ void run() {
    if (threadIdx.x < SIMT_ROWS) shared.heads[threadIdx.x] = work.row_in(a.q, work.query(threadIdx.x));
    Finalizer finalizer = {p};
    Real row_max[kWarpRows];
    // `row_sum` is a lane's share of it, until the end of a pass turns it into the factor for P or for O.
    float row_sum[kWarpRows] = {}, acc_o[kWarpRows][4] = {};
#pragma unroll
    for (Real &score : row_max) score = -kInfinity;
    // Mainloop. Strict mode's first pass only finds the row max and sum, and its second uses them.
#pragma unroll 1
    for (int pass = 0; pass <= a.strict; ++pass) {
#pragma unroll 1
      for (int n_block = 0, first_key = work.first_key; n_block < work.n_blocks; ++n_block, first_key += kBlockN) {
        masked_scores(first_key);
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) {
          if (pass == 0) {
            // Online softmax.
            const Real new_max = row_reduce(5, fmax(row_max[r], fmax(scores[r][0], scores[r][1])),
                                            [](Real x, Real y) { return fmax(x, y); });
            const float correction = exp_score(row_max[r], new_max);
            row_max[r] = new_max;
            row_sum[r] *= correction;
#pragma unroll
            for (float &sum : acc_o[r]) sum *= correction;
          }
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            float w = exp_score(scores[r][i], row_max[r]);
            if (pass == 0) row_sum[r] += w;
            if (pass == 1) w = round_to(a.fp8, w * row_sum[r]);
            reinterpret_cast<float *>(shared.probs[row + r])[lane + 32 * i] = w;
          }
        }
        if (pass != a.strict) continue;

        // Dropout, and O += P * V.
#pragma unroll 1
        for (int i = 0; i < 2 * kWarpRows && a.dropout.threshold != 0; ++i) {
          const int key = lane + i % 2 * 32;
          if (!(DropoutRow(a, work.sequence, work.query(row + i / 2)).kept(first_key + key) >> key % 4 & 1))
            reinterpret_cast<float *>(shared.probs[row + i / 2])[key] = 0;
        }
        gemm_pv(acc_o);
      }
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const bool writes = lane == 0 && first_col == 0 && row + r < work.rows;
        const SoftmaxStats found = {static_cast<float>(row_max[r] * deferred_scale), row_reduce_sum(5, row_sum[r])};
        if (pass == 1) {
          // Rounding loses NaN, so the result's factor carries it.
          row_sum[r] = row_sum[r] != row_sum[r] ? row_sum[r] : work.value_scale;
        } else {
          row_sum[r] = a.strict ? finalizer.finalize(work, work.query(row + r), found, writes) * work.scale_s
                                : finalizer.finalize_or_defer(work, work.query(row + r), found, writes);
        }
      }
    }

    // Epilogue.
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const float4 values = scaled_sum(row_sum[r], {acc_o[r][0], acc_o[r][1], acc_o[r][2], acc_o[r][3]});
      if (row + r < work.rows) finalizer.store_or_defer(work, work.query(row + r), first_col + 4 * lane, values);
    }
    finalizer.reduce_amax();
  }
};

template <class Real>
__device__ __forceinline__ void attention(const AttentionParams &p, Tile tile) {
  __shared__ Shared shared;
  grid_dependency_sync(tile.pdl);
  if (work_of_block<kBlockN>(&shared.work, p, tile.x).rows > 0)
    SimtAttention<Real>{p, shared, static_cast<int>(tile.y) * SIMT_COLS}.run();
}

MXP_KERNEL(simt_f32, AttentionParams, SIMT_THREADS, 2) { attention<f32>(p, this_tile(first)); }
MXP_KERNEL(simt_f64, AttentionParams, SIMT_THREADS, 1) { attention<f64>(p, this_tile(first)); }

}  // namespace mxp
