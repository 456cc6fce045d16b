// A row's k largest logits in their order, with their log-probabilities. Ties go to the lowest index, and NaN is last.
//
// A cluster takes a row (row.cuh). It lists the tokens from a floor up, and sorts them. The first pass gives a floor
// for the usual k. If more tokens reach it than the list holds, histograms of their ranks raise it. A large k takes
// several such rounds.
//
// A few rows are bound by latency, and many by memory bandwidth.

#include "sampling/row.cuh"
#include "sampling/select.cuh"

namespace mxp {

// Calls visit(rank) for the tokens whose ranks are from `low` to `high`.
template <class Visit>
__device__ __forceinline__ void for_each_ranked(const Row &row, uint64_t low, uint64_t high, Visit visit) {
  const float floor = value_of(max(static_cast<uint32_t>(low >> 32), key_of(-INFINITY)));
  row.for_each(floor, [&](uint32_t first, const Group &group) {
    if (group.max() < floor) return;
#pragma unroll
    for (int i = 0; i < GROUP_TOKENS; ++i) {
      const uint64_t rank = rank_of(group.z[i], first + i);
      if (low <= rank && rank <= high) visit(rank);
    }
  });
}

// A bitonic sort of the list, largest first.
__device__ __forceinline__ void sort(List &list, uint32_t length) {
  const uint32_t padded = length > 1 ? 2u << (31 - __clz(length - 1)) : 1;
  for (uint32_t i = length + threadIdx.x; i < padded; i += SAMPLE_THREADS) list.ranks[i] = 0;
  __syncthreads();
  for (uint32_t run = 2; run <= padded; run *= 2) {
    for (uint32_t gap = run / 2; gap > 0; gap /= 2) {
#pragma unroll 1
      for (uint32_t pair = threadIdx.x; pair < padded / 2; pair += SAMPLE_THREADS) {
        const uint32_t i = 2 * pair - (pair & (gap - 1));
        const uint64_t a = list.ranks[i], b = list.ranks[i + gap];
        if ((a < b) != ((i & run) == 0)) continue;
        list.ranks[i] = b;
        list.ranks[i + gap] = a;
      }
      __syncthreads();
    }
  }
}

MXP_KERNEL(top_k, TopKParams, SAMPLE_THREADS, 2) {
  constexpr uint32_t kRoundTokens = List::kCapacity / 2;
  __shared__ Processors model;
  __shared__ List list;
  __shared__ Histogram histogram;
  const Cluster cluster = Cluster::of(p.logits.blocks);
  const int64_t index = cluster.row(this_tile(first));
  const Row row = Row::of(p.logits, cluster, index);
  const uint32_t k = p.k;
  if (threadIdx.x == 0) model = {SoftCap::of(p.soft_cap)};
  row.prefetch();
  grid_dependency_sync(first.pdl);
  const Survey survey = row.survey(k);

  Row capped = row;
  capped.processors = model.if_any();
  const auto softmax = Distribution::of(capped.processors ? model.soft_cap(survey.max()) : survey.max(), 1, row.vocab);
  const float total_weight = p.logprobs ? softmax.total_weight(capped, -INFINITY) : 1.0f;

  // The ranks that are left are those up to `ceiling`. Without a bound, even NaN may be needed.
  const uint64_t bound = survey.bound > key_of(-INFINITY) ? uint64_t{survey.bound} << 32 : 0;
  uint64_t ceiling = survey.best | UINT32_MAX;
#pragma unroll 1
  for (uint32_t done = 0; done < k; done += kRoundTokens) {
    // The round's last token has a rank from `low` to `high`.
    const uint32_t wanted = min(k - done, kRoundTokens);
    uint64_t low = bound, high = ceiling, target = wanted;
    uint32_t length;
    for (;;) {
      list.clear();
      for_each_ranked(row, low, ceiling, [&](uint64_t rank) { list.add(rank); });
      length = list.merge(cluster);
      if (length <= List::kCapacity) break;
      const int shift = Histogram::shift_for(high - low);
      histogram.clear();
      for_each_ranked(row, low, high, [&](uint64_t rank) { histogram.add((high - rank) >> shift, 1); });
      const Histogram::Found found = histogram.find(cluster, target, 0);
      target = found.target;
      high -= uint64_t{found.bin} << shift;
      low = high - min(high - low, (uint64_t{1} << shift) - 1);
    }
    sort(list, length);
    ceiling = list.ranks[wanted - 1] - 1;

#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < wanted && cluster.rank == 0; i += SAMPLE_THREADS) {
      const uint32_t token = index_of(list.ranks[i]);
      const int64_t to = index * k + done + i;
      p.indices[to] = token;
      if (p.logprobs) p.logprobs[to] = softmax.logprob(capped.logit(token), total_weight);
      if (p.values && row.dtype == DType::F32) {
        reinterpret_cast<uint32_t *>(p.values)[to] = reinterpret_cast<const uint32_t *>(row.x)[token];
      } else if (p.values) {
        reinterpret_cast<uint16_t *>(p.values)[to] = reinterpret_cast<const uint16_t *>(row.x)[token];
      }
    }
  }
}

}  // namespace mxp
