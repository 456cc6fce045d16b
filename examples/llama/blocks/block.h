// The blocks that layers are made of. Each has its weights, and whatever it keeps of earlier tokens.
#pragma once

#include "linear.h"

class Block {
 public:
  virtual ~Block() = default;
  // x and y are `[rows, hidden]`. They may be the same memory, so all of x is read before y is written.
  virtual void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const = 0;
};

// `layer` is the start of its weights' names, such as "layers.3.".
std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const AttentionConfig &config);
std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const LatentAttentionConfig &config);
std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const DeltaNetConfig &config);
std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const MlpConfig &config);
std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const ExpertsConfig &config);
