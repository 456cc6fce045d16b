// Sequences that are generated together: their pages, their prefill in chunks, and their decoding steps.
#pragma once

#include "model.h"
#include "sampler.h"

// Is shown the head's output for a sequence's token at some position.
using Observer = std::function<void(int32_t sequence, int32_t position, std::vector<float> logits)>;

class Batch {
 public:
  // `observer` may be empty. No sequence may grow beyond `limits.context`.
  Batch(Device &device, const Config &config, const Model &model, const Sampler &sampler, const Limits &limits,
        Observer observer);

  // Starts each sequence from its prompt, which is not empty. Gives each one's next token.
  Tokens prefill(const std::vector<Tokens> &prompts);
  // Adds to each sequence the token that was last given for it, and gives the next ones. With `has_next`, the step
  // after may be enqueued before this one is awaited, so that a GPU never waits for the host.
  Tokens decode(bool has_next);
  // Makes the next `decode` add these tokens instead, unless the last one had `has_next`.
  void feed(const Tokens &tokens);

 private:
  // What describes a pass, in one array so that one copy uploads it.
  struct Indices {
    int32_t *positions, *starts, *last_rows, *lengths, *block_table;
  };

  Indices indices_at(void *array) const;
  Pass device_pass(int64_t rows, int64_t first, int64_t sequences) const;
  void extend(int64_t sequence, int64_t row);
  void upload();
  void prefill_chunk(const Tokens &tokens, int64_t first, int64_t sequences);
  Download enqueue_step();
  void choose(const mxp::Tensor &hidden);
  Download download() const;
  void observe(int64_t sequence, int64_t first_row, int64_t end_row);
  // A flag comes before the tokens, so that one copy reads both.
  int32_t *not_finite() const { return static_cast<int32_t *>(tokens_.data()); }
  int32_t *tokens() const { return not_finite() + 1; }

  Device &device_;
  const Model &model_;
  const Sampler &sampler_;
  const Limits limits_;
  const Observer observer_;
  Runner run_;
  std::vector<int32_t> host_array_;
  mxp::Tensor device_array_, tokens_, last_hidden_, logits_;
  Indices host_, on_device_;
  int32_t pages_used_ = 0;
  Work step_;
  Download step_ahead_;
};
