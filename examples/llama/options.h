// The command line, and the prompts.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "mixprec.hpp"

// What `mxp_sample` does to every sequence's logits.
struct Sampling {
  float temperature = 0, top_p = 1, min_p = 0;
  float repetition_penalty = 1, frequency_penalty = 0, presence_penalty = 0;
  int32_t top_k = 0;
  // The first sequence's. Each later one takes the next.
  uint64_t seed = 0;
};

// What the loader quantizes. The embeddings, the head and the routers stay dense, as in transformers.
struct Quantizing {
  std::optional<mxp::Encoding> layers, experts;
  bool activations = false;
};

struct Options {
  // With --help, prints the usage and exits.
  static Options parse(int count, char **words);

  std::string model, device = "auto", logits_path;
  std::optional<mxp::DType> dtype;
  Quantizing quantizing;
  Sampling sampling;
  int64_t steps = 128, forced = 0, chunk = 512, page_size = 16;
  std::set<int32_t> stops;
  bool random_weights = false, report = false;
};

// A line of token ids for each sequence. Empty lines are skipped.
std::vector<std::vector<int32_t>> read_prompts(std::istream &input, int64_t vocabulary);
