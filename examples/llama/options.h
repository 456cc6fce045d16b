// The command line, and the prompts.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "mixprec.hpp"

struct Options {
  // With --help, prints the usage and exits.
  static Options parse(int count, char **words);

  std::string model, device = "auto", logits_path;
  std::optional<mxp::DType> dtype;
  std::optional<mxp::Encoding> quantized;
  int64_t steps = 128, forced = 0, chunk = 512, page_size = 16;
  std::set<int32_t> stops;
  bool quantize_x = false, random_weights = false, report = false;
};

// A line of token ids for each sequence. Empty lines are skipped.
std::vector<std::vector<int32_t>> read_prompts(std::istream &input, int64_t vocabulary);
