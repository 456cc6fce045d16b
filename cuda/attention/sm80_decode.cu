// Attention for a few queries on many keys, paged or not, in 16 bits or FP8: out^T = V^T * softmax(Q * K^T)^T.
//
// A block takes 8 of the queries that share a key head, and its warps take turns at steps of 16 or 32 keys. Keys and
// values go straight from memory to the registers that the tensor cores read: a product does not care in which order
// the head's elements come, so each lane loads eight adjacent ones. A step's keys are asked for while the one before's
// values are multiplied, and its pages a step earlier still. At the end the warps merge through shared memory.
//
// Memory bounds the speed.
//
// The planner guarantees keys and values in aligned runs of eight, and no strict mode.

#include "attention/softmax.cuh"
#include "ptx/global.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// Eight is how eight stored values are held: uint4, or uint2 for FP8.
template <class T, int kDim, class Eight>
struct Decoder {
  static constexpr int kWarps = DECODE_THREADS / 32, kSize = sizeof(Eight) / 8, kKeys = kDim == 256 ? 16 : 32;
  // What the values are multiplied in. FP8 widens to f16 in one instruction.
  using Weight = std::conditional_t<kSize == 1, f16, T>;

  struct Shared {
    // Padded against bank conflicts.
    uint4 queries[DECODE_ROWS][kDim / 8 + 4];
    float sums[kWarps][DECODE_ROWS][kDim + 4];
    Denominator parts[kWarps][DECODE_ROWS];
    Work work;
  };

  const AttentionParams &p;
  Shared &shared;
  const Attention &a = p.attention;
  const Work &work = shared.work;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;
  // Of key g in each 8, run q in each 4. Of keys 2q, 2q + 1, 2q + 8 and 2q + 9 in each 16, run g in each 8.
  Eight keys[kKeys / 8][kDim / 32], values[kKeys / 4][kDim / 64];
  // Columns 8g to 8g + 7 in each 64, by pairs, of queries 2q and 2q + 1.
  float sums[kDim / 16][4] = {};

  __device__ __forceinline__ int first_key(int step) const { return work.first_key + step * kKeys; }

  // A lane looks up one of a step's keys.
  __device__ __forceinline__ Slot look_up(int step) const {
    const int key = first_key(step) + lane % kKeys;
    return Slot::of(a.paging, work.sequence, work.keys.start, key, step < work.steps && work.is_seen(key));
  }

  // For each of kHeads heads, which lane owner(i) has found, loads every kStride-th run from `first` on.
  template <int kStride, int kHeads, int kCount, class Owner>
  __device__ __forceinline__ void load(Eight (&runs)[kHeads][kCount], const Tensor &tensor, const Slot &slot, int first,
                                       Owner owner) const {
    const uintptr_t own = reinterpret_cast<uintptr_t>(slot.in(a, tensor, work.kv_head));
    const auto for_runs = [&](auto load_one) {
#pragma unroll
      for (int i = 0; i < kHeads; ++i) {
        const uint8_t *head = reinterpret_cast<const uint8_t *>(__shfl_sync(kFullMask, own, owner(i)));
#pragma unroll
        for (int j = 0; j < kCount; ++j) load_one(runs[i][j], head, 8 * (first + j * kStride));
      }
    };
    if (a.head_dim == kDim && tensor.chunk_pitch == 16 && __all_sync(kFullMask, own != 0)) {
      for_runs([](Eight &run, const uint8_t *head, int col) { ptx::ld_global_no_allocate(run, head + col * kSize); });
    } else {
      for_runs([&](Eight &run, const uint8_t *head, uint32_t col) {
        ptx::ld_global_no_allocate(run, head + col * kSize / 16 * tensor.chunk_pitch + col * kSize % 16,
                                   head && col < a.head_dim);
      });
    }
  }

  __device__ __forceinline__ void load_keys(const Slot &slot) {
    load<4>(keys, a.k, slot, q, [&](int i) { return 8 * i + g; });
  }

  __device__ __forceinline__ void load_values(const Slot &slot) {
    load<8>(values, a.v, slot, g, [&](int i) { return i / 2 * 8 + 2 * q + i % 2; });
  }

  // Calls use(widen), where widen makes U of an Eight.
  template <class U, class Use>
  __device__ __forceinline__ void with_widening(Use use) const {
    if constexpr (kSize == 2) {
      use([](uint4 run) { return run; });
    } else if (a.kv_dtype == DType::E4M3) {
      use([](uint2 run) { return widen_eight<U>(DType::E4M3, run); });
    } else {
      use([](uint2 run) { return widen_eight<U>(DType::E5M2, run); });
    }
  }

  __device__ __forceinline__ void score(float (&scores)[kKeys / 4]) const {
    float products[kKeys / 8][4] = {};
    with_widening<T>([&](auto widen) {
#pragma unroll
      for (int j = 0; j < kDim / 32; ++j) {
        const uint4 query = ptx::ld_shared_v4(ptx::smem_address(&shared.queries[g][4 * j + q]));
#pragma unroll
        for (int i = 0; i < kKeys / 8; ++i) {
          const uint4 key = widen(keys[i][j]);
          ptx::mma<T>(products[i], {query.x, 0, query.y, 0}, key.x, key.y);
          ptx::mma<T>(products[i], {query.z, 0, query.w, 0}, key.z, key.w);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) scores[i] = products[i / 2][i % 2];
  }

  __device__ __forceinline__ void add_values(const float (&weights)[kKeys / 4]) {
    with_widening<Weight>([&](auto widen) {
#pragma unroll
      for (int i = 0; i < kKeys / 4; i += 4) {
        const uint32_t near = pack<Weight>(weights[i], weights[i + 1]),
                       far = pack<Weight>(weights[i + 2], weights[i + 3]);
#pragma unroll
        for (int j = 0; j < kDim / 64; ++j) {
          struct Words {
            uint32_t at[4];
          } v[4];
#pragma unroll
          for (int key = 0; key < 4; ++key) v[key] = bit_cast<Words>(widen(values[i + key][j]));
#pragma unroll
          for (int w = 0; w < 4; ++w) {
            const auto across = [&](int key, int halves) {
              return __byte_perm(v[key].at[w], v[key + 1].at[w], halves);
            };
            ptx::mma<Weight>(sums[4 * j + w],
                             {across(0, 0x5410), across(0, 0x7632), across(2, 0x5410), across(2, 0x7632)}, near, far);
          }
        }
      }
    });
  }

  // By a factor that the quad of each query has.
  __device__ __forceinline__ void rescale_sums(float factor) {
    const float factors[] = {__shfl_sync(kFullMask, factor, 8 * q), __shfl_sync(kFullMask, factor, 8 * q + 4)};
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) sums[i / 4][i % 4] *= factors[i % 2];
  }

  __device__ __forceinline__ void merge(Denominator own, float to_peak) {
    rescale_sums(to_peak);
    if (q == 0) shared.parts[warp][g] = own;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i)
      *reinterpret_cast<float2 *>(&shared.sums[warp][2 * q + i % 2][i / 8 * 64 + 8 * g + i / 2 % 4 * 2]) = {
          sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]};
    __syncthreads();
    Closer closer = {p};
#pragma unroll 1
    for (int row = warp; row < work.rows; row += kWarps) {
      Denominator all = {-kInfinity, 0};
      float weights[kWarps];
#pragma unroll
      for (int w = 0; w < kWarps; ++w) all.largest = fmaxf(all.largest, shared.parts[w][row].largest);
#pragma unroll
      for (int w = 0; w < kWarps; ++w)
        weights[w] = shared.parts[w][row].weight(all.largest), all.total += weights[w] * shared.parts[w][row].total;
      const Query query = work.query(row);
      const float factor = closer.settle(work, query, all, lane == 0);
      closer.deliver<kDim / 32>(work, query, lane, [&](int col) {
        float sum = 0;
#pragma unroll
        for (int w = 0; w < kWarps; ++w) sum += weights[w] * shared.sums[w][row][col];
        return sum * factor;
      });
    }
    closer.report();
  }

  __device__ __forceinline__ void run() {
    Slot slot = look_up(warp), next = look_up(warp + kWarps);
#pragma unroll 1
    for (int i = threadIdx.x; i < DECODE_ROWS * kDim / 8; i += DECODE_THREADS) {
      const int row = i / (kDim / 8), run = i % (kDim / 8);
      shared.queries[row][run] = fetch_eight<T>(a.q, a.q_dtype, work.row_in(a.q, work.query(row)), 8 * run, a.head_dim);
    }
    load_keys(slot), load_values(slot);
    __syncthreads();
    Softmax<1, kKeys, true> softmax(a, work, g);
#pragma unroll 1
    for (int step = warp; step < work.steps; step += kWarps) {
      const uint32_t present = __ballot_sync(kFullMask, slot.exists(a.paging));
      float scores[kKeys / 4], decay[1];
      score(scores);
      slot = next;
      const bool more = step + kWarps < work.steps;
      next = look_up(step + 2 * kWarps);
      if (more) load_keys(slot);
      softmax.prepare(scores, first_key(step));
      if (present != kFullMask) softmax.hide(scores, [&](int key) -> bool { return present >> key & 1; });
      if (softmax.template weigh<ForHalves>(scores, decay)) rescale_sums(decay[0]);
      softmax.drop_out(scores, first_key(step));
      add_values(scores);
      if (more) load_values(slot);
    }
    float to_peak;
    const Denominator own = softmax.template denominator<ForHalves>(0, to_peak);
    merge(own, to_peak);
  }
};

// The length, the block table and the keys are read one after another, so the first two should not have to come from
// memory.
__device__ __forceinline__ void prefetch_first_reads(const AttentionParams &p, int64_t block) {
  const Attention &a = p.attention;
  if (p.cut.searched || threadIdx.x < 32) return;
  const int64_t sequence = take_multiples(block, p.partials.splits * p.cut.tiles * p.cut.packs);
  const int entry = (threadIdx.x - 32) * 32;
  if (a.keys.lengths && entry == 0) ptx::prefetch_l2(a.keys.lengths + sequence);
  if (a.paging.table && int64_t{entry} * a.paging.page_size < a.keys.longest)
    ptx::prefetch_l2(a.paging.table + sequence * a.paging.stride + entry);
}

template <class T, int kDim, class Eight>
__device__ __forceinline__ void decode(const AttentionParams &p, Tile tile) {
  extern __shared__ __align__(16) uint8_t memory[];
  using Kernel = Decoder<T, kDim, Eight>;
  auto &shared = *reinterpret_cast<typename Kernel::Shared *>(memory);
  static_assert(sizeof shared - sizeof shared.queries - sizeof shared.sums <= CONTROL_BYTES);
  prefetch_first_reads(p, tile.x);
  ptx::griddepcontrol_wait();
  if (Work::share<Kernel::kKeys>(&shared.work, p, tile.x).rows > 0) Kernel{p, shared}.run();
}

#define MXP_DEFINE(T, dim)                                                                                           \
  MXP_KERNEL(halves_##dim##_##T, AttentionParams, DECODE_THREADS, 2) { decode<T, dim, uint4>(p, this_tile(first)); } \
  MXP_KERNEL(fp8_##dim##_##T, AttentionParams, DECODE_THREADS, 2) { decode<T, dim, uint2>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, 64)
MXP_FOR_HALVES(MXP_DEFINE, 128)
MXP_FOR_HALVES(MXP_DEFINE, 256)

}  // namespace mxp
