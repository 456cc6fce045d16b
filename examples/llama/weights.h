// A model's weights in a device's memory.
#pragma once

#include <optional>
#include <vector>

#include "config.h"
#include "device.h"
#include "source.h"

// Weights that multiply the same input, with their outputs side by side. Each may be dense or quantized.
using Linear = std::vector<mxp_weight>;

struct Layer {
  const void *attention_norm, *mlp_norm;
  Linear qkv, output, gate_up, down;
};

struct Weights {
  // With `quantized`, a descriptor whose format and blocks are set, the layers' matrices are quantized to that form.
  // The embeddings and the head are not, as in transformers. Every quantized weight is repacked for the device.
  static Weights load(Device &device, const Config &config, Source &source, const std::optional<mxp_weight> &quantized);

  mxp_weight embeddings;
  const void *final_norm;
  std::vector<Layer> layers;
  Linear head;
  std::vector<Buffer> memory;
};
