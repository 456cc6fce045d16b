// Sampling and draft verification, as docs/sampling.md defines them.
//
// A cluster takes one position, and passes over its logits a few times (row.cuh): for the maximum, for the floors of
// top-k and top-p (filter.cuh), and for the draw (race.cuh). With top-k, only the first pass reads them all. Every sum
// is of integers, so the cluster's size changes no result.
//
// A row's positions do not wait for each other: each answers as if the drafts before it had passed, and a second kernel
// cuts the row at its first refusal.
//
// A few rows are bound by latency, and many by memory bandwidth or, without top-k, by the histogram and Philox.

#include "sampling/race.cuh"

namespace mxp {

// Or -1.
__device__ __forceinline__ int64_t slot_of(const SampleParams &p, int64_t row) {
  const int64_t slot = p.slots ? p.slots[row] : row;
  return slot >= 0 && slot < p.slot_count ? slot : -1;
}

// Cuts a row's tokens after its first refusal, and advances its state.
__device__ __forceinline__ void commit_row(const SampleParams &p, int64_t row) {
  const int64_t first = row * (p.drafts + 1), slot = p.advance ? slot_of(p, row) : -1;
  int accepted = 0;
#pragma unroll 1
  for (int64_t depth = 0; depth <= p.drafts; ++depth) {
    int token = depth == accepted ? p.tokens[first + depth] : -1;
    if (token == ACCEPTED) token = p.draft_tokens[row * p.drafts + accepted++];
    p.tokens[first + depth] = token;
    if (token < 0 && p.logprobs) p.logprobs[first + depth] = -INFINITY;
    if (token >= 0 && slot >= 0 && p.settings.counts.base) {
      int32_t &count = row_of<int32_t>(p.settings.counts, slot)[token];
      count = counted(count);
    }
  }
  if (p.accepted) p.accepted[row] = accepted;
  if (slot >= 0 && p.settings.offsets) p.settings.offsets[slot] += accepted + 1;
}

// One position's, in shared memory.
struct Settings {
  // All of them, and the model's own soft-cap alone.
  Processors processors, model;
  Race race;
  float temperature, top_p, min_p;
  // 0 if it does nothing.
  uint32_t top_k;
  // Whether the first pass is to bound the k-th largest logit, as it can if it has more threads than that.
  bool is_bounded;

  __device__ __forceinline__ void read(const SampleParams &p, int64_t position, int64_t row, int64_t slot, int blocks) {
    const SampleSettings &s = p.settings;
    const int depth = position - row * (p.drafts + 1);
    const auto setting = [&](const auto *values, auto otherwise) { return values ? values[slot] : otherwise; };
    const float cap = setting(s.soft_cap, 0.0f), repetition = setting(s.repetition_penalty, 1.0f);
    const float frequency = setting(s.frequency_penalty, 0.0f), presence = setting(s.presence_penalty, 0.0f);
    const uint64_t seed = setting(s.seeds, uint64_t{0}), offset = setting(s.offsets, uint64_t{0});
    const int32_t *drafts = p.draft_tokens + row * p.drafts;
    const int draft = depth < p.drafts ? drafts[depth] : -1;
    const bool penalizes = (repetition > 0 && repetition != 1) || frequency != 0 || presence != 0;
    const SoftCap soft_cap = SoftCap::of(cap);
    *this = {{soft_cap, s.bias.base ? row_of<float>(s.bias, slot) : nullptr,
              penalizes ? row_of<int32_t>(s.counts, slot) : nullptr,
              p.mask.base ? row_of<uint32_t>(p.mask, position) : nullptr, drafts, depth,
              repetition > 0 ? repetition : 1, frequency, presence},
             {soft_cap},
             {seed, offset + depth, draft >= 0 && draft < p.logits.vocab ? draft : -1,
              p.draft_probs.base ? row_of<float>(p.draft_probs, row * p.drafts + depth) : nullptr},
             setting(s.temperature, 1.0f),
             setting(s.top_p, 1.0f),
             setting(s.min_p, 0.0f),
             static_cast<uint32_t>(setting(s.top_k, 0))};
    if (!(temperature >= GREEDY_BELOW && top_k < p.logits.vocab)) top_k = 0;
    is_bounded = top_k > 0 && top_k <= min(SAMPLE_THREADS * blocks, List::kCapacity) * 3 / 4;
  }
};

// Stores prob(token, logit) for the whole row.
template <class Prob>
__device__ __forceinline__ void store_probs(const Row &row, float *probs, Prob prob) {
#pragma unroll 1
  for (uint32_t first = row.first_token(); first < row.vocab; first += row.step()) {
    const Group group = row.load(first);
#pragma unroll
    for (int i = 0; i < GROUP_TOKENS; i += 4)
      Vec<f32>::generate([&](int j) {
        return prob(first + i + j, group.z[i + j]);
      }).store(probs + first + i, static_cast<int>(row.vocab - first) - i);
  }
}

MXP_KERNEL(sample, SampleParams, SAMPLE_THREADS, 2) {
  __shared__ Settings settings;
  __shared__ List list;
  __shared__ Histogram histogram;
  const Cluster cluster = Cluster::of(p.logits.blocks);
  const int64_t position = cluster.row(this_tile(first));
  const int64_t sequence = p.drafts == 0 ? position : position / (p.drafts + 1);
  Row row = Row::of(p.logits, cluster, position);
  row.prefetch();
  grid_dependency_sync(first.pdl);

  // Find the maximum. A row with no slot has nothing to draw.
  Survey survey = {rank_of(-INFINITY, 0)};
  if (const int64_t slot = slot_of(p, sequence); slot >= 0) {
    if (threadIdx.x == 0) settings.read(p, position, sequence, slot, cluster.blocks);
    __syncthreads();
    row.processors = settings.processors.if_any();
    survey = row.survey(settings.is_bounded ? settings.top_k : 0);
  }
  Distribution kept = {kLowest, survey.max()};
  const bool is_greedy = !(fabsf(kept.max) < INFINITY && settings.temperature >= GREEDY_BELOW);
  float total_weight = 1;
  // Or ACCEPTED for the draft.
  int token = -1;
  if (is_greedy && kept.max > -INFINITY) {
    token = index_of(survey.best) == settings.race.draft ? ACCEPTED : static_cast<int>(index_of(survey.best));
  } else if (!is_greedy) {
    if (threadIdx.x == 0) settings.race.argmax = index_of(survey.best);

    // Top-k, top-p and min-p.
    kept = Distribution::of(kept.max, fminf(settings.temperature, MAX_TEMPERATURE), row.vocab);
    kept.floor = fmaxf(kLowest, value_of(survey.bound));
    Filter filter = {row, list, histogram};
#pragma unroll 1
    for (bool is_top_p = settings.top_k == 0; !is_top_p || settings.top_p < 1; is_top_p = true) {
      const Filter::Goal goal = {is_top_p ? 0 : settings.top_k, settings.top_p, is_top_p};
      kept.floor = filter.floor_for(goal, kept, settings.is_bounded && !is_top_p);
      if (is_top_p) break;
    }
    if (settings.min_p > 0)
      kept.floor = fmaxf(kept.floor, kept.max + logf(fminf(settings.min_p, 1)) / kept.inverse_temperature);

    // Test the draft.
    Race &race = settings.race;
    if (race.draft >= 0 || p.probs.base || (p.logprobs && p.processed_logprobs))
      total_weight = kept.total_weight(row, kept.floor);
    if (race.draft >= 0 && race.accepts_draft(kept.weight(row.logit(race.draft)) / total_weight)) token = ACCEPTED;

    // Draw from what a refused draft's distribution leaves, or else from the row's own.
#pragma unroll 1
    for (int is_residual = race.draft >= 0; is_residual >= 0 && token == -1; --is_residual)
      token = race.run(filter, kept, is_residual ? total_weight : 0.0f);
  }

  const auto drawn = [&] { return token == ACCEPTED ? settings.race.draft : token; };
  if (p.probs.base) {
    const float scale = 1 / total_weight;
    store_probs(row, row_of<float>(p.probs, position),
                [&](uint32_t other, float z) { return is_greedy ? other == drawn() : kept.weight(z) * scale; });
  }

  // The log-probability, for which the model's own logits may need their own maximum.
  float logprob = 0;
  if (p.logprobs && token != -1 && !(is_greedy && p.processed_logprobs)) {
    if (!p.processed_logprobs) {
      row.processors = settings.model.if_any();
      kept = Distribution::of(settings.processors.alters() ? row.survey(0).max() : kept.max, 1, row.vocab);
      total_weight = kept.total_weight(row, kLowest);
    }
    logprob = kept.logprob(row.logit(drawn()), total_weight);
  }

  // `counts` changes only once no thread reads it.
  if (p.advance) cluster.sync();
  if (cluster.rank > 0 || threadIdx.x > 0) return;
  p.tokens[position] = token;
  if (p.logprobs) p.logprobs[position] = logprob;
  if (p.drafts == 0) commit_row(p, position);
}

MXP_KERNEL(commit, SampleParams, 32, 1) {
  const int64_t row = this_tile(first).x * 32 + threadIdx.x;
  grid_dependency_sync(first.pdl);
  if (row < p.rows) commit_row(p, row);
}

}  // namespace mxp
