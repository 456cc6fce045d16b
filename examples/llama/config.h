// A model's configuration.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "mixprec.hpp"

// What a checkpoint calls its weights, without the final ".weight".
struct Names {
  const char *embeddings, *final_norm, *head;
  // Each of the rest follows this, a layer's number and a dot.
  const char *layers;
  const char *attention_norm, *q, *k, *v, *output, *mlp_norm, *gate, *up, *down;
};

struct Config {
  // From a model's folder or GGUF file. Refuses, by its name, any setting that the engine does not implement.
  static Config read(const std::string &path);
  static Config from_json(const std::string &path);
  static Config from_gguf(const std::string &path);

  int64_t vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, max_positions;
  double norm_eps;
  bool tied_embeddings;
  // Of the activations, the cache and the dense weights.
  mxp::DType dtype;
  // Whether the matmuls may round their input to 8 bits.
  bool quantize_x = false;
  // The angle that each of a head's pairs turns by from one position to the next.
  std::vector<double> rope_frequencies;
  // Whether a pair is two neighbours, as GGUF orders the rows of q and k, and not one element of each half.
  bool rope_interleaved;
  Names names;
};

inline std::vector<double> unscaled_frequencies(double theta, int64_t head_dim) {
  std::vector<double> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = std::pow(theta, -2.0 * i / head_dim);
  return frequencies;
}
