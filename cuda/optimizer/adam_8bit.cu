// Adam with bitsandbytes' 8-bit moments (Dettmers and others, "8-bit optimizers via block-wise quantization"). A moment
// is table[code] * absmax, with an absmax for each block of 256. The parameter moves by the moments before they are
// rounded.
//
// A CTA takes a long tile. In each of its tiles a warp takes a block, and a thread eight adjacent values.
//
// Bound by memory bandwidth and by instruction issue about equally.

#include "optimizer/step.cuh"

namespace mxp {

constexpr int kValues = MOMENT_BLOCK / 32;
static_assert(kValues * OPTIMIZER_THREADS == OPTIMIZER_TILE);

// Beside 0 and 1, decade i of 7 has the midpoints of kFirstParts * 2^i equal parts of [0.1, 1] * 10^(i - 6). m's table
// has their negatives too.
template <bool kSigned>
struct DynamicTable {
  static constexpr int kDecades = 7, kFirstParts = kSigned ? 1 : 2, kZeroCode = kSigned ? 127 : 0;

  float entries[256];
  // Between each entry and the next.
  float thresholds[256];

  static __host__ __device__ constexpr double top_of(int decade) {
    return decade == kDecades - 1 ? 1 : top_of(decade + 1) / 10;
  }

  __host__ __device__ constexpr DynamicTable() : entries{}, thresholds{} {
    for (int decade = 0, rank = 1; decade < kDecades; ++decade) {
      for (int part = 0, parts = kFirstParts << decade; part < parts; ++part, ++rank) {
        entries[kZeroCode + rank] = (0.1 + 0.9 * (part + 0.5) / parts) * top_of(decade);
        if (kSigned) entries[kZeroCode - rank] = -entries[kZeroCode + rank];
      }
    }
    entries[255] = 1;
    for (int code = 0; code < 255; ++code) thresholds[code] = (entries[code] + entries[code + 1]) / 2;
  }

  // The rank of the entry at or below a magnitude, with a fraction. It is linear in each decade and concave, and so the
  // least of seven lines.
  template <int kDecade = 0>
  static __device__ __forceinline__ float rank_of(float magnitude) {
    constexpr int kParts = kFirstParts << kDecade;
    constexpr float kSlope = kParts / (0.9 * top_of(kDecade)), kIntercept = kParts * 8.0 / 9 - kFirstParts + 0.5;
    const float line = fmaf(magnitude, kSlope, kIntercept);
    if constexpr (kDecade + 1 < kDecades) return fminf(line, rank_of<kDecade + 1>(magnitude));
    return line;
  }

  __device__ __forceinline__ void decode(Vec<uint8_t, kValues> codes, float absmax, float (&values)[kValues]) const {
#pragma unroll
    for (int j = 0; j < kValues; ++j)
      values[j] = entries[__byte_perm(j < 4 ? codes.bits.x : codes.bits.y, 0, 0x4440 + j % 4)] * absmax;
  }

  // The nearest entries, but a negative m or a positive v never becomes 0. The whole warp calls this.
  __device__ __forceinline__ void store(const float (&values)[kValues], uint8_t *codes, int count,
                                        float *block_absmax) const {
    float absmax = 0;
#pragma unroll
    for (const float value : values) absmax = fmaxf(absmax, fabsf(value));
    absmax = warp_max(absmax);
    if (threadIdx.x % 32 == 0) *block_absmax = absmax;

    // The boost keeps the reciprocal in f32's normal range. A NaN, as from an absmax of 0, saturates to 0.
    const float boost = absmax < 1 ? 0x1p64f : 0x1p-64f, reciprocal = ptx::rcp_approx(absmax * boost);
    uint32_t words[2] = {};
#pragma unroll
    for (int j = 0; j < kValues; ++j) {
      const float magnitude = __saturatef(fabsf(values[j]) * boost * reciprocal);
      const int below = kZeroCode + static_cast<int>(rank_of(magnitude));
      int code = below + (magnitude > thresholds[below]);
      if (kSigned && values[j] < 0) code = min(max(2 * kZeroCode - code, 0), kZeroCode - 1);
      if (!kSigned && values[j] > 0) code = max(code, 1);
      words[j / 4] += static_cast<uint32_t>(code) << 8 * (j % 4);
    }
    Vec<uint8_t, kValues>{{words[0], words[1]}}.store(codes, count);
  }
};

struct alignas(16) MomentTables {
  DynamicTable<true> m;
  DynamicTable<false> v;
};
static_assert(sizeof(MomentTables) == OPTIMIZER_THREADS * sizeof(uint4));
__device__ constexpr MomentTables kMomentTables;

MXP_KERNEL(step, ByteList, OPTIMIZER_THREADS, 4) {
  using Any = AnyVec<f32, kValues>;
  using Codes = Vec<uint8_t, kValues>;
  __shared__ uint4 storage[OPTIMIZER_THREADS];
  const MomentTables &tables = *reinterpret_cast<const MomentTables *>(storage);
  const Place place(p, blockIdx.x);
  const Tensor &t = p.tensors[place.index];
  grid_dependency_sync(first.pdl);
  storage[threadIdx.x] = reinterpret_cast<const uint4 *>(&kMomentTables)[threadIdx.x];
  const Step step{p.settings};
  const AdamRule<false> rule{step, DType::U8};
  __syncthreads();
  if (step.is_skipped) return;

  for_each_tile(t, place, [&](Place tile) {
    // Load.
    const int start = tile.start<kValues>(0), count = t.count - start, block = start / MOMENT_BLOCK;
    if (block * MOMENT_BLOCK >= t.count) return;
    float *m_absmax = p.absmax[tile.index].m + block, *v_absmax = p.absmax[tile.index].v + block;
    const Any grad = Any::load(DType{t.grad_dtype}, t.grad, start, count);
    const Any param = Any::load(DType{t.param_dtype}, t.param, start, count);
    const Codes m_codes = Codes::load(t.m + start, count), v_codes = Codes::load(t.v + start, count);
    const float old_m_absmax = *m_absmax, old_v_absmax = *v_absmax;

    // Update. Past the tensor's end m must be 0, which its code 0 is not.
    float g[kValues], w[kValues], m[kValues], v[kValues], u[kValues];
    grad.widen(DType{t.grad_dtype}, g);
    param.widen(DType{t.param_dtype}, w);
    tables.m.decode(m_codes, old_m_absmax, m);
    tables.v.decode(v_codes, old_v_absmax, v);
    if (count < kValues) {
#pragma unroll
      for (int j = 0; j < kValues; ++j) m[j] = j < count ? m[j] : 0;
    }
    rule.update(g, w, m, v, u);
#pragma unroll
    for (int j = 0; j < kValues; ++j) w[j] -= step.lr * u[j];

    // Round and store.
    if (p.settings.stochastic && DType{t.param_dtype} == DType::BF16)
      Noise<kValues>(step, tile.index, start).round(w, Noise<kValues>::kParam);
    store_param(t, start, w);
    tables.m.store(m, t.m + start, count, m_absmax);
    tables.v.store(v, t.v + start, count, v_absmax);
  });
}

}  // namespace mxp
