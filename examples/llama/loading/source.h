// Where weights come from, before they are put in the form that the model uses.
#pragma once

#include <memory>
#include <string>

#include "config.h"
#include "device.h"

struct Shape {
  int64_t rows, cols, experts = 1;
  // Whether transformers stores each expert as `[cols, rows]`, if it is dense.
  bool transposed = false;
};

// Its names are transformers', without what comes before "layers", as in "layers.0.mlp.up_proj.weight".
class Source {
 public:
  // A Hugging Face folder or a GGUF file, whole or in shards.
  static std::unique_ptr<Source> checkpoint(const std::string &path, const Config &config);
  // Random values, made on the device, for timing a model that is not at hand.
  static std::unique_ptr<Source> random(Device &device, const Config &config);

  virtual ~Source() = default;
  virtual bool has(const std::string &name) const = 0;
  // Describes a weight that must have this shape. It is in any format, in the host's memory or the device's.
  virtual mxp::Weight get(const std::string &name, const Shape &shape) = 0;
  // A small tensor, of any shape, that must have this many values.
  virtual std::vector<float> values(const std::string &name, int64_t count) = 0;
  // Refuses a weight that nobody asked for, such as a bias: the model would be wrong without it.
  virtual void finish() const {}
};
