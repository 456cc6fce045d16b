// Puts a model's weights in a device's memory, under the names that transformers gives them within the text model.
#pragma once

#include <map>

#include "options.h"
#include "pass.h"
#include "source.h"

struct Part {
  std::string name;
  int64_t rows;
};

// What a matrix is for, which says whether it is quantized as it loads.
enum class Role { Dense, Layer, Expert };

// `[positions, pairs]`
struct RotaryTables {
  mxp::Tensor cos, sin;
};

class Loader {
 public:
  Loader(Device &on, const Config &model, const Limits &sizes, const Quantizing &encodings, Source &source)
      : device(on), config(model), limits(sizes), quantizing(encodings), source_(source), stream_(on.stream()) {}

  bool has(const std::string &name) const { return source_.has(name); }

  // These three give weights in the layout that the device multiplies fastest, and dense ones in the activations' type.
  mxp::Weight matrix(const std::string &name, int64_t rows, int64_t cols);
  // The parts share an allocation, since dense ones that lie end to end take one launch.
  std::vector<mxp::Weight> matrices(const std::vector<Part> &parts, int64_t cols, Role role);
  // From one stack, or from a module for each expert. `transposed` is as in `Shape`.
  mxp::Weight experts(const std::string &prefix, const std::string &part, const Shape &shape, bool transposed);

  // `[experts, rows, cols]` values in the activations' type.
  mxp::Tensor decoded(const std::string &name, const Shape &shape);
  // Small tensors of any shape, end to end. A part's `rows` counts its values.
  mxp::Tensor vector(const std::vector<Part> &parts, mxp::DType dtype);
  // Layers that rotate alike share them.
  RotaryTables rotary_tables(const RotaryConfig &rotary);

  Device &device;
  const Config &config;
  const Limits &limits;
  const Quantizing &quantizing;

 private:
  using Quantized = std::optional<mxp::Encoding>;

  Quantized encoding_for(const std::string &name, const mxp::Weight &stored, Role role) const;
  size_t loaded_bytes(const mxp::Weight &stored, const Quantized &quantized) const;
  mxp::Weight load(mxp::Weight weight, const Quantized &quantized, const mxp::Buffer &memory) const;

  Source &source_;
  const mxp::Stream stream_;
  std::map<std::pair<std::vector<double>, double>, RotaryTables> tables_;
};
