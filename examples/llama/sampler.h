// Draws each sequence's next token on the device.
#pragma once

#include "config.h"
#include "options.h"
#include "runner.h"

class Sampler {
 public:
  Sampler(Device &device, const Config &config, int64_t sequences, const Sampling &sampling);

  // Makes the next draw each sequence's first.
  void start(const std::vector<Tokens> &prompts);
  // From `[sequences, vocabulary]` logits. It is the same call in every step, so a graph can hold it.
  void draw(Runner &run, const mxp::Tensor &logits, const mxp::Tensor &tokens) const;

 private:
  Device &device_;
  // A value for each sequence. A server would give each request its own.
  mxp::Tensor soft_cap_, repetition_penalty_, frequency_penalty_, presence_penalty_;
  mxp::Tensor temperature_, top_k_, top_p_, min_p_, seeds_, offsets_;
  // With a penalty: how often each sequence has generated each token, or -1 if only its prompt has it.
  std::optional<mxp::Tensor> counts_;
};
