// A model's config.json.
#pragma once

#include <string>
#include <vector>

#include "mixprec.h"

struct Config {
  // Refuses, by its name, any setting that the engine does not implement.
  static Config read(const std::string &path);

  int64_t vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, max_positions;
  double norm_eps;
  bool tied_embeddings;
  // Of the activations, the cache and the dense weights.
  mxp_dtype dtype;
  // The angle that each of a head's pairs turns by from one position to the next.
  std::vector<double> rope_frequencies;
};
