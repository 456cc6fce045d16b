// Where weights come from, before they are put in the form that the model uses.
#pragma once

#include <memory>
#include <string>

#include "config.h"
#include "device.h"

class Source {
 public:
  // A Hugging Face folder or a GGUF file, whole or in shards.
  static std::unique_ptr<Source> checkpoint(const std::string &path, const Config &config);
  // Random values, made on the device, for timing a model that is not at hand.
  static std::unique_ptr<Source> random(Device &device, const Config &config);

  virtual ~Source() = default;
  virtual bool has(const std::string &name) const = 0;
  // Describes a weight that must have this shape. It is in any format, in the host's memory or the device's.
  virtual mxp::Weight get(const std::string &name, int64_t rows, int64_t cols) = 0;
  // Refuses a weight that nobody asked for, such as a bias: the model would be wrong without it.
  virtual void finish() const {}
};
