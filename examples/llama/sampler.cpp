#include "sampler.h"

#include <numeric>

Sampler::Sampler(Device &device, const Config &config, int64_t sequences, const Sampling &sampling) : device_(device) {
  const auto for_each = [&](auto value) { return device.upload(std::vector(sequences, value)); };
  soft_cap_ = for_each(float(config.logit_cap.value_or(0)));
  repetition_penalty_ = for_each(sampling.repetition_penalty);
  frequency_penalty_ = for_each(sampling.frequency_penalty);
  presence_penalty_ = for_each(sampling.presence_penalty);
  temperature_ = for_each(sampling.temperature);
  top_k_ = for_each(sampling.top_k);
  top_p_ = for_each(sampling.top_p);
  min_p_ = for_each(sampling.min_p);
  offsets_ = for_each(uint64_t(0));
  std::vector<uint64_t> seeds(sequences);
  std::iota(seeds.begin(), seeds.end(), sampling.seed);
  seeds_ = device.upload(seeds);
  if (sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0)
    counts_ = device.tensor(mxp::DType::I32, {sequences, config.vocabulary});
}

void Sampler::start(const std::vector<Tokens> &prompts) {
  const std::vector<uint64_t> zeros(prompts.size());
  device_.copy(offsets_.data(), zeros.data(), zeros.size() * sizeof(uint64_t));
  for (size_t i = 0; counts_ && i < prompts.size(); ++i) {
    std::vector<int32_t> counts(counts_->size(1));
    for (const int32_t token : prompts[i]) counts[token] = -1;
    device_.copy((*counts_)[i].data(), counts.data(), counts.size() * sizeof(int32_t));
  }
}

void Sampler::draw(Runner &run, const mxp::Tensor &logits, const mxp::Tensor &tokens) const {
  mxp::Sample sample(logits, tokens);
  if (counts_) {
    sample.counts(*counts_).repetition_penalty(repetition_penalty_);
    sample.frequency_penalty(frequency_penalty_).presence_penalty(presence_penalty_);
  }
  sample.soft_cap(soft_cap_).temperature(temperature_).top_k(top_k_).top_p(top_p_).min_p(min_p_);
  run(sample.seeds(seeds_).offsets(offsets_).advance());
}
