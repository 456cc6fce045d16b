// A model's weights in a device's memory.
#pragma once

#include <optional>
#include <vector>

#include "config.h"
#include "device.h"
#include "source.h"

// Weights that multiply the same input, with their outputs side by side. Each may be dense or quantized.
using Linear = std::vector<mxp::Weight>;

struct Layer {
  mxp::Tensor attention_norm, mlp_norm;
  Linear qkv, output, gate_up, down;
};

struct Weights {
  // With `quantized`, the layers' matrices are quantized to that form. The embeddings and the head are not, as in
  // transformers. Every quantized weight is repacked for the device.
  static Weights load(Device &device, const Config &config, Source &source,
                      const std::optional<mxp::Encoding> &quantized);

  mxp::Weight embeddings;
  mxp::Tensor final_norm;
  std::vector<Layer> layers;
  Linear head;
};
