// Decode attention, for a few queries on many keys, paged or not, in 16 bits or FP8: O^T = V^T * softmax(Q * K^T)^T.
//
// A block takes 8 of the queries that share a KV head, and its four warps take n-blocks of 16 or 32 keys round-robin. K
// and V go straight from global memory into MMA fragments: the order of the head's elements does not matter to a dot
// product, so each lane loads eight adjacent ones. K is loaded one n-block ahead, and the block table two. At the end
// the warps merge through shared memory. On Hopper a short context's splits are a cluster, and merge in the same step.
//
// Bound by memory bandwidth.
//
// The planner guarantees K and V in aligned vectors of eight, and no strict mode.

#include "attention/scheduler.cuh"
#include "attention/softmax.cuh"
#include "ptx/cluster.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// Packed8 holds eight stored values: uint4, or uint2 for FP8.
template <class T, int kHeadDim, class Packed8>
struct DecodeAttention {
  static constexpr int kWarps = DECODE_THREADS / 32;
  static constexpr bool kFp8 = sizeof(Packed8) == 8;
  static constexpr int kBlockN = kHeadDim == 256 ? 16 : 32;

  struct Shared {
    // Padded against bank conflicts. With FP8, a query's factor is in its padding.
    uint4 queries[DECODE_ROWS][kHeadDim / 8 + 4];
    // A row's statistics are in its padding.
    float4 acc_o[kWarps][DECODE_ROWS][kHeadDim / 4 + 1];
    WorkTile work;
  };

  const AttentionParams &p;
  Shared &shared;
  const Attention &a = p.attention;
  const WorkTile &work = shared.work;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int g = lane / 4;
  const int q = lane % 4;
  // With a vector being eight values of a head:
  //
  //            operand of           keys                                     vectors
  //   keys     B of Q * K^T         g in each 8                              q in each 4
  //   values   A of V^T * P^T       2q, 2q + 1, 2q + 8, 2q + 9 in each 16    g in each 8
  Packed8 keys[kBlockN / 8][kHeadDim / 32], values[kBlockN / 4][kHeadDim / 64];
  // Columns 8g to 8g + 7 in each 64, by pairs, of queries 2q and 2q + 1.
  float acc_o[kHeadDim / 16][4] = {};

  __device__ __forceinline__ int first_key(int n_block) const { return work.first_key + n_block * kBlockN; }

  // Each lane looks up one key of the n-block.
  template <bool kPastL1 = false>
  __device__ __forceinline__ KvSlot look_up(int n_block) const {
    const int key = first_key(n_block) + lane % kBlockN;
    return KvSlot::of<kPastL1>(a.paging, work.sequence, work.keys.start, key,
                               n_block < work.n_blocks && work.is_visible(key));
  }

  // For each of kHeads keys, whose address lane owner(i) has found, loads every kStride-th vector from `first` on.
  // There must be no branch here, after which ptxas would copy the registers and so wait for the loads.
  template <int kStride, int kHeads, int kCount, class Owner>
  __device__ __forceinline__ void load(Packed8 (&vecs)[kHeads][kCount], const uint8_t *own, int64_t chunk_pitch,
                                       int dim, uint32_t first, Owner owner) const {
    const int64_t offset = first * sizeof(Packed8) / 16 * chunk_pitch + first * sizeof(Packed8) % 16;
    const int64_t step = kStride * sizeof(Packed8) / 16 * chunk_pitch;
#pragma unroll
    for (int i = 0; i < kHeads; ++i) {
      const uintptr_t head = __shfl_sync(kFullMask, reinterpret_cast<uintptr_t>(own), owner(i));
      const uint8_t *from = reinterpret_cast<const uint8_t *>(head) + offset;
#pragma unroll
      for (int j = 0; j < kCount; ++j, from += step)
        ptx::ld_global_no_allocate(vecs[i][j], from, head && 8 * (first + j * kStride) < dim);
    }
  }

  __device__ __forceinline__ void load_k(const KvSlot &slot) {
    load<4>(keys, slot.in(a, a.k, work.kv_head), a.k.chunk_pitch, a.head_dim, q, [&](int i) { return 8 * i + g; });
  }

  __device__ __forceinline__ void load_v(const KvSlot &slot) {
    load<8>(values, slot.in(a, a.v, work.kv_head), 16, a.value_dim, g,
            [&](int i) { return i / 2 * 8 + 2 * q + i % 2; });
  }

  // Brings the warp's first two n-blocks into L2.
  __device__ __forceinline__ void prefetch() const {
    const KvSlot slots[] = {look_up<true>(warp), look_up<true>(warp + kWarps)};
#pragma unroll
    for (const KvSlot &slot : slots) {
      const uint8_t *key = slot.in(a, a.k, work.kv_head), *value = slot.in(a, a.v, work.kv_head);
      if (!key || a.k.chunk_pitch != 16) return;
      ptx::prefetch_l2_sectors(key, key + a.head_dim / 8 * sizeof(Packed8));
      ptx::prefetch_l2_sectors(value, value + a.value_dim / 8 * sizeof(Packed8));
    }
  }

  // FP8 widens to f16 in one instruction, so bf16 queries become f16 too. A power of two brings each one's largest
  // element to 2^14, which keeps it exact for all that are not below 2^-31 of that. Returns the inverse of that power.
  static __device__ __forceinline__ float to_f16(uint4 &vec) {
    uint32_t words[] = {vec.x, vec.y, vec.z, vec.w}, largest = 0;
#pragma unroll
    for (uint32_t word : words) largest = max(largest, max(word << 16 & kInfinityBits, word & kInfinityBits));
#pragma unroll
    for (int offset = 1; offset < kHeadDim / 8; offset *= 2)
      largest = max(largest, __shfl_xor_sync(kFullMask, largest, offset));
    const uint32_t inverse = clamp(largest >> 23, 15, 254) - 14 << 23;
    const float power = __uint_as_float((254 << 23) - inverse);
#pragma unroll
    for (uint32_t &word : words) word = pack<f16>(unpack<bf16>(word).x * power, unpack<bf16>(word).y * power);
    vec = {words[0], words[1], words[2], words[3]};
    return __uint_as_float(inverse);
  }

  __device__ __forceinline__ void load_q() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < DECODE_ROWS * kHeadDim / 8; i += DECODE_THREADS) {
      const int row = i / (kHeadDim / 8), col = i % (kHeadDim / 8);
      uint4 vec = load_eight<T>(a.q, a.q_dtype, work.row_in(a.q, work.query(row)), 8 * col, a.head_dim);
      const float factor = kFp8 && a.q_dtype == DType::BF16 ? to_f16(vec) : 1.0f;
      shared.queries[row][col] = vec;
      if (kFp8 && col == 0) shared.queries[row][kHeadDim / 8].x = __float_as_uint(factor);
    }
  }

  // Calls use(widen), where widen makes eight T of a Packed8.
  template <class Use>
  __device__ __forceinline__ void with_widening(Use use) const {
    if constexpr (!kFp8) {
      use([](uint4 vec) { return vec; });
    } else if (a.kv_dtype == DType::E4M3) {
      use([](uint2 vec) { return widen_fp8x8<T>(DType::E4M3, vec); });
    } else {
      use([](uint2 vec) { return widen_fp8x8<T>(DType::E5M2, vec); });
    }
  }

  // The 8 queries are A's upper half, and its lower half is zeros.
  __device__ __forceinline__ void gemm_qk(float (&scores)[kBlockN / 4]) const {
    float acc_s[kBlockN / 8][4] = {};
    with_widening([&](auto widen) {
#pragma unroll
      for (int j = 0; j < kHeadDim / 32; ++j) {
        const uint4 query = ptx::ld_shared_v4(ptx::smem_address(&shared.queries[g][4 * j + q]));
#pragma unroll
        for (int i = 0; i < kBlockN / 8; ++i) {
          const uint4 key = widen(keys[i][j]);
          ptx::mma<T>(acc_s[i], {query.x, 0, query.y, 0}, key.x, key.y);
          ptx::mma<T>(acc_s[i], {query.z, 0, query.w, 0}, key.z, key.w);
        }
      }
    });
    const float factor = kFp8 ? __uint_as_float(shared.queries[g][kHeadDim / 8].x) : 1.0f;
#pragma unroll
    for (int i = 0; i < kBlockN / 4; ++i) scores[i] = acc_s[i / 2][i % 2] * factor;
  }

  __device__ __forceinline__ void gemm_pv(const float (&probs)[kBlockN / 4]) {
    with_widening([&](auto widen) {
#pragma unroll
      for (int i = 0; i < kBlockN / 4; i += 4) {
        const uint32_t p_low = pack<T>(probs[i], probs[i + 1]);
        const uint32_t p_high = pack<T>(probs[i + 2], probs[i + 3]);
#pragma unroll
        for (int j = 0; j < kHeadDim / 64; ++j) {
          struct Words {
            uint32_t at[4];
          } v[4];
#pragma unroll
          for (int key = 0; key < 4; ++key) v[key] = bit_cast<Words>(widen(values[i + key][j]));
#pragma unroll
          for (int w = 0; w < 4; ++w) {
            // Transposes in registers: one column of two adjacent keys.
            const auto across = [&](int key, int halves) {
              return __byte_perm(v[key].at[w], v[key + 1].at[w], halves);
            };
            ptx::mma<T>(acc_o[4 * j + w], {across(0, 0x5410), across(0, 0x7632), across(2, 0x5410), across(2, 0x7632)},
                        p_low, p_high);
          }
        }
      }
    });
  }

  // Quad g has query g's factor, but O^T has queries 2q and 2q + 1 in each lane.
  __device__ __forceinline__ void rescale_o(float factor) {
    const float factors[] = {__shfl_sync(kFullMask, factor, 8 * q), __shfl_sync(kFullMask, factor, 8 * q + 4)};
#pragma unroll
    for (int i = 0; i < kHeadDim / 4; ++i) acc_o[i / 4][i % 4] *= factors[i % 2];
  }

  __device__ __forceinline__ void share(SoftmaxStats own, float to_row_max) {
    rescale_o(to_row_max);
    if (q == 0) shared.acc_o[warp][g][kHeadDim / 4] = {own.row_max, own.row_sum};
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i) {
      float2 *const row = reinterpret_cast<float2 *>(shared.acc_o[warp][2 * q + i % 2]);
      row[i / 8 * 32 + 4 * g + i / 2 % 4] = {acc_o[i / 2][i % 2], acc_o[i / 2][i % 2 + 2]};
    }
  }

  // Merges what the warps of `ctas` CTAs have shared. A lane has one such warp's statistics.
  __device__ __forceinline__ void merge(int ctas, int rank) {
    const auto read = [&](int cta, const float4 &at) {
      return ctas == 1 ? at : ptx::ld_shared_cluster(ptx::smem_address(&at), cta);
    };
    Finalizer finalizer = {p};
#pragma unroll 1
    for (int row = warp * ctas + rank; row < work.rows; row += kWarps * ctas) {
      const float4 found = lane < kWarps * ctas ? read(lane / kWarps, shared.acc_o[lane % kWarps][row][kHeadDim / 4])
                                                : float4{-kInfinity};
      const float row_max = row_reduce(5, found.x, [](float x, float y) { return fmaxf(x, y); });
      const float correction = SoftmaxStats{found.x}.correction_to(row_max);
      const Query query = work.query(row);
      const float factor =
          finalizer.finalize_or_defer(work, query, {row_max, row_reduce_sum(5, correction * found.y)}, lane == 0);
#pragma unroll 1
      for (int first = 0; 4 * first < a.value_dim; first += 32) {
        float4 sum = {};
#pragma unroll 4
        for (int cta = 0; cta < ctas; ++cta) {
          float4 parts[kWarps];
#pragma unroll
          for (int w = 0; w < kWarps; ++w) parts[w] = read(cta, shared.acc_o[w][row][(first + lane) % (kHeadDim / 4)]);
#pragma unroll
          for (int w = 0; w < kWarps; ++w)
            sum = scaled_sum(__shfl_sync(kFullMask, correction, kWarps * cta + w), parts[w], sum);
        }
        finalizer.store_or_defer(work, query, 4 * (first + lane), scaled_sum(factor, sum));
      }
    }
    finalizer.reduce_amax();
  }

  __device__ __forceinline__ void run() {
    // Prologue: Q to shared memory, and the first K and V to registers.
    KvSlot slot = look_up(warp), next = look_up(warp + kWarps);
    load_q();
    __syncthreads();
    load_k(slot);
    load_v(slot);

    // Mainloop.
    Softmax<1, kBlockN, true, false> softmax(a, work, g);
#pragma unroll 1
    for (int n_block = warp; n_block < work.n_blocks; n_block += kWarps) {
      const uint32_t present = __ballot_sync(kFullMask, slot.exists(a.paging));
      const auto exists = [&](int key) -> bool { return present >> key & 1; };
      float scores[kBlockN / 4], correction[1];
      gemm_qk(scores);
      slot = next;
      next = look_up(n_block + 2 * kWarps);
      load_k(slot);
      softmax.mask.apply(scores, first_key(n_block));
      if (present != kFullMask) softmax.mask.keep(scores, 0, softmax.mask.template keys_where<kBlockN>(exists));
      if (softmax.template online_softmax<Policy16Bit>(scores, correction)) rescale_o(correction[0]);
      softmax.mask.apply_dropout(scores, first_key(n_block));
      gemm_pv(scores);
      load_v(slot);
    }

    // Epilogue.
    float to_row_max;
    const SoftmaxStats own = softmax.template stats<Policy16Bit>(0, to_row_max);
    share(own, to_row_max);
    const bool in_cluster = work.splits > 1 && !p.partials.outputs;
    if (in_cluster) {
      ptx::cluster_sync();
    } else {
      __syncthreads();
    }
    merge(in_cluster ? work.splits : 1, in_cluster ? work.split : 0);
    // No CTA may exit while another reads its shared memory.
    if (in_cluster) ptx::cluster_sync_relaxed();
  }
};

template <class T, int kHeadDim, class Packed8>
__device__ __forceinline__ void decode(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(16) uint8_t smem[];
  using Kernel = DecodeAttention<T, kHeadDim, Packed8>;
  auto &shared = *reinterpret_cast<typename Kernel::Shared *>(smem);
  static_assert(sizeof shared - sizeof shared.queries - sizeof shared.acc_o <= CONTROL_BYTES);
  const Attention &a = p.attention;
  WorkTile &work = shared.work;
  const bool guesses = tile.pdl && !p.schedule.entries && !p.tiling.varlen;
  const auto prepare = [&] {
    // Contexts that merge through global memory are too long to gain from a prefetch.
    const bool prefetches = guesses && !p.partials.outputs;
    if (work_of_block<Kernel::kBlockN>(&work, p, tile.x).rows > 0 && prefetches) Kernel{p, shared}.prefetch();
  };
  const auto holds = [&] {
    if (threadIdx.x / 32 == Kernel::kWarps - 1 && work.rows > 0) work.find_scales(a);
    return span_of(a.keys, work.sequence) == work.keys & span_of(a.queries, work.sequence) == work.queries;
  };
  guess_then_sync(tile.pdl, guesses, prepare, holds);
  if (work.rows > 0) Kernel{p, shared}.run();
}

#define MXP_DEFINE(T, name, dim, Packed8) \
  MXP_KERNEL(name##_##dim##_##T, AttentionParams, DECODE_THREADS, 2) { decode<T, dim, Packed8>(p, this_tile(first)); }
#define MXP_DEFINE_DIM(dim) MXP_FOR_HALVES(MXP_DEFINE, decode, dim, uint4) MXP_DEFINE(f16, decode_fp8, dim, uint2)
MXP_DEFINE_DIM(64)
MXP_DEFINE_DIM(128)
MXP_DEFINE_DIM(256)

}  // namespace mxp
