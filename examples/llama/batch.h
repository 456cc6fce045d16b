// Sequences that are generated together: their pages, their prefill in chunks, and their decoding steps.
#pragma once

#include <functional>
#include <vector>

#include "model.h"

using Tokens = std::vector<int32_t>;

// Is shown the logits, in the host's memory, that follow a sequence's token at some position.
using Observer = std::function<void(int32_t sequence, int32_t position, const float *logits)>;

class Batch {
 public:
  // `observer` may be empty. No sequence may grow beyond `limits.context`.
  Batch(Device &device, const Config &config, const Weights &weights, const Limits &limits, Observer observer);

  // Starts each sequence from its prompt, which is not empty. Gives each one's most likely next token.
  Tokens prefill(const std::vector<Tokens> &prompts);
  // Adds to each sequence the token that was last given for it, and gives the next ones.
  Tokens decode();
  // Makes the next `decode` add these tokens instead.
  void feed(const Tokens &tokens);

 private:
  // What describes a pass, in one array so that one copy uploads it.
  struct Indices {
    int32_t *positions, *starts, *last_rows, *lengths, *block_table;
  };

  Indices indices_at(void *array) const;
  Pass device_pass(int64_t rows, int64_t first, int64_t sequences, bool packed) const;
  void extend(int64_t sequence, int64_t row);
  void upload();
  void prefill_chunk(const Tokens &tokens, int64_t first, int64_t sequences);
  mxp::GradNorm finiteness_check() const;
  void choose(const mxp::Tensor &hidden);
  Tokens chosen();
  void observe(int64_t sequence, int64_t first_row, int64_t end_row);
  // A flag comes before the tokens, so that one copy reads both.
  int32_t *not_finite() const { return static_cast<int32_t *>(tokens_.data()); }
  int32_t *tokens() const { return not_finite() + 1; }

  Device &device_;
  const Config &config_;
  const Limits limits_;
  const Observer observer_;
  Model model_;
  std::vector<int32_t> host_array_;
  mxp::Tensor device_array_, tokens_, last_hidden_, logits_;
  Indices host_, on_device_;
  mxp::Buffer check_workspace_;
  int32_t pages_used_ = 0;
  Work step_;
};
