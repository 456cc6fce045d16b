// Decode attention, for a few queries on many keys, paged or not, in 16 bits or FP8: O^T = V^T * softmax(Q * K^T)^T.
//
// A block takes 8 of the queries that share a KV head, and its warps take n-blocks of 16 or 32 keys round-robin. K and
// V go straight from global memory into MMA fragments: the order of the head's elements does not matter to a dot
// product, so each lane loads eight adjacent ones. K is loaded one n-block ahead, and the block table two. At the end
// the warps merge through shared memory. On Hopper a short context's splits are a cluster, and merge in the same step.
//
// Bound by memory bandwidth, or on short contexts by latency.
//
// The planner guarantees K and V in aligned vectors of eight, at least two warps, and no strict mode.

#include <algorithm>

#include "attention/decode_merge.cuh"
#include "attention/scheduler.cuh"
#include "attention/softmax.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// Packed8 holds eight stored values: uint4, or uint2 for FP8.
template <class T, int kHeadDim, class Packed8>
struct DecodeAttention {
  using Merge = DecodeMerge<kHeadDim>;
  static constexpr bool kFp8 = sizeof(Packed8) == 8;
  static constexpr int kBlockN = kHeadDim == 256 ? 16 : 32;

  struct Shared {
    // Padded against bank conflicts. With FP8, a query's factor is in its padding.
    uint4 queries[DECODE_ROWS][kHeadDim / 8 + 4];
    WorkTile work;
    typename Merge::Shared merge;
  };

  const AttentionParams &p;
  Shared &shared;
  const Attention &a = p.attention;
  const WorkTile &work = shared.work;
  const int warps = blockDim.x / 32;
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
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
  // This lane's key in the n-block that is loading, and in the warp's next.
  KvSlot slot, next;

  __device__ __forceinline__ int first_key(int n_block) const { return work.first_key + n_block * kBlockN; }

  __device__ __forceinline__ bool exists(int n_block) const {
    return ptx::warp_uniform(work.rows > 0 && n_block < work.n_blocks);
  }

  // Each lane looks up one key of the n-block.
  template <bool kPastL1 = false>
  __device__ __forceinline__ KvSlot look_up(int n_block) const {
    const int key = first_key(n_block) + lane % kBlockN;
    return KvSlot::of<kPastL1>(a.paging, work.sequence, work.keys.start, key,
                               work.rows > 0 && n_block < work.n_blocks && work.is_visible(key));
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

  __device__ __forceinline__ void load_k() {
    load<4>(keys, slot.in(a, a.k, work.kv_head), a.k.chunk_pitch, a.head_dim, q, [&](int i) { return 8 * i + g; });
  }

  __device__ __forceinline__ void load_v() {
    load<8>(values, slot.in(a, a.v, work.kv_head), 16, a.value_dim, g,
            [&](int i) { return i / 2 * 8 + 2 * q + i % 2; });
  }

  // Brings the warp's first two n-blocks into L2.
  __device__ __forceinline__ void prefetch() const {
    const auto prefetch_key = [&](const KvSlot &slot) {
      const uint8_t *key = slot.in(a, a.k, work.kv_head), *value = slot.in(a, a.v, work.kv_head);
      if (!key || a.k.chunk_pitch != 16) return;
      ptx::prefetch_l2_sectors(key, key + a.head_dim / 8 * sizeof(Packed8));
      ptx::prefetch_l2_sectors(value, value + a.value_dim / 8 * sizeof(Packed8));
    };
    if (!exists(warp + warps)) return prefetch_key(slot);
    const KvSlot second = look_up<true>(warp + warps);
    prefetch_key(slot);
    prefetch_key(second);
  }

  // FP8 widens to f16 in one instruction, so bf16 queries become f16 too. A power of two brings each one's largest
  // element to 2^14, which keeps it exact for all that are not below 2^-31 of that. Returns the inverse of that power.
  static __device__ __forceinline__ float to_f16(uint4 &vec) {
    uint32_t words[] = {vec.x, vec.y, vec.z, vec.w}, largest = 0;
#pragma unroll
    for (uint32_t word : words) largest = max(largest, max(word << 16 & kInfinityBits, word & kInfinityBits));
    largest = warp_max(largest, kHeadDim / 8);
    const uint32_t inverse = clamp(largest >> 23, 15, 254) - 14 << 23;
    const float power = __uint_as_float((254 << 23) - inverse);
#pragma unroll
    for (uint32_t &word : words) word = pack<f16>(unpack<bf16>(word).x * power, unpack<bf16>(word).y * power);
    vec = {words[0], words[1], words[2], words[3]};
    return __uint_as_float(inverse);
  }

  // The last warps come first, as they are the least likely to have keys.
  __device__ __forceinline__ void load_q() const {
#pragma unroll 1
    for (int i = blockDim.x - 1 - threadIdx.x; i < DECODE_ROWS * kHeadDim / 8; i += blockDim.x) {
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
    if (q == 0) shared.merge.of_warps[warp][g].stats = own;
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i) {
      float2 *const row = reinterpret_cast<float2 *>(shared.merge.of_warps[warp][2 * q + i % 2].o);
      row[i / 8 * 32 + 4 * g + i / 2 % 4] = {acc_o[i / 2][i % 2], acc_o[i / 2][i % 2 + 2]};
    }
  }

  // Whether the lengths and the warp's first pages are as they were guessed.
  __device__ __forceinline__ bool holds() const {
    const int page = look_up<true>(warp).page;
    if (warp < warps - 1) return page == slot.page;
    const Span keys = span_of(a.keys, work.sequence), queries = span_of(a.queries, work.sequence);
    return page == slot.page & keys == work.keys & queries == work.queries;
  }

  __device__ __forceinline__ void run(Tile tile) {
    // Prologue: Q to shared memory, and the first K and V to registers. On a right guess that takes one round trip.
    const Merge merge = {p, shared.merge};
    merge.prepare();
    const bool guesses = tile.pdl && !p.schedule.entries && !p.tiling.varlen;
    const auto prepare = [&] {
      work_of_block<kBlockN, false, false>(&shared.work, p, tile.x);
      slot = look_up<true>(warp);
      // Contexts that merge through global memory are too long to gain from a prefetch.
      if (guesses && !p.partials.outputs) prefetch();
      __syncwarp();
    };
    guess_then_sync(tile.pdl, guesses, prepare, [&](bool is_guess) {
      if (exists(warp)) {
        load_k();
        load_v();
      }
      next = look_up(warp + warps);
      const bool is_right = !is_guess || holds();
      if (work.rows > 0 && warp == warps - 2) shared.work.find_scales(a);
      if (work.rows > 0) load_q();
      return is_right;
    });
    if (work.rows <= 0) return;

    // Mainloop. On a short context, loads past the end would be a fifth of a warp's instructions. FP8 issues them all
    // the same, since a branch would keep its loads from overlapping its arithmetic.
    Softmax<1, kBlockN, true, false> softmax(a, work, g);
#pragma unroll 1
    for (int n_block = warp; n_block < work.n_blocks; n_block += warps) {
      const uint32_t present = __ballot_sync(kFullMask, slot.exists(a.paging));
      const auto is_present = [&](int key) -> bool { return present >> key & 1; };
      const bool loads_next = kFp8 || exists(n_block + warps);
      float scores[kBlockN / 4], correction[1];
      gemm_qk(scores);
      if (loads_next) {
        slot = next;
        next = look_up(n_block + 2 * warps);
        load_k();
      }
      softmax.mask.apply(scores, first_key(n_block));
      if (present != kFullMask) softmax.mask.keep(scores, 0, softmax.mask.template keys_where<kBlockN>(is_present));
      if (softmax.template online_softmax<Policy16Bit>(scores, correction)) rescale_o(correction[0]);
      softmax.mask.apply_dropout(scores, first_key(n_block));
      gemm_pv(scores);
      if (!loads_next) break;
      load_v();
    }

    // Epilogue.
    float to_row_max;
    const SoftmaxStats own = softmax.template stats<Policy16Bit>(0, to_row_max);
    share(own, to_row_max);
    merge.run(work);
  }
};

template <class T, int kHeadDim, class Packed8>
__device__ __forceinline__ void decode(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(16) uint8_t smem[];
  using Kernel = DecodeAttention<T, kHeadDim, Packed8>;
  auto &shared = *reinterpret_cast<typename Kernel::Shared *>(smem);
  static_assert(sizeof shared - sizeof shared.queries - sizeof shared.merge.of_ctas <= CONTROL_BYTES);
  Kernel{p, shared}.run(tile);
}

template <int kHeadDim, class Packed8>
constexpr int kResidentWarps =
    std::max(DECODE_MAX_WARPS, sizeof(Packed8) == 8 && kHeadDim <= 128 ? blocks_on_hopper(DECODE_FP8_WARPS) : 0);

#define MXP_DEFINE(T, name, dim, Packed8)                                                   \
  MXP_KERNEL(name##_##dim##_##T, AttentionParams, (32 * kResidentWarps<dim, Packed8>), 1) { \
    decode<T, dim, Packed8>(p, this_tile(first));                                           \
  }
#define MXP_DEFINE_DIM(dim) MXP_FOR_HALVES(MXP_DEFINE, decode, dim, uint4) MXP_DEFINE(f16, decode_fp8, dim, uint2)
MXP_DEFINE_DIM(64)
MXP_DEFINE_DIM(128)
MXP_DEFINE_DIM(256)

}  // namespace mxp
