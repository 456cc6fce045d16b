#include "weights.h"

#include "common.h"

namespace {

using Quantized = std::optional<mxp::Encoding>;

struct Loader {
  Device &device;
  const Config &config;
  Source &source;
  const mxp::Stream stream = device.stream();

  mxp::Tensor norm(const std::string &name) const {
    const mxp::Tensor values = device.tensor(config.dtype, {1, config.hidden});
    mxp::Dequantize(*source.get(name + ".weight", 1, config.hidden).copy(stream), values).run(stream);
    return values[0];
  }

  // What a stored weight becomes, before it is repacked.
  mxp::Weight form_of(const mxp::Weight &stored, const Quantized &quantized) const {
    if (quantized) return quantized->describe(stored.rows(), stored.cols());
    if (stored.format() != mxp::Format::Dense) return stored;
    return *mxp::Weight::dense({nullptr, config.dtype, {stored.rows(), stored.cols()}});
  }

  // Puts that in `memory`, in the layout that the device multiplies fastest.
  mxp::Weight load(const mxp::Weight &stored, const Quantized &quantized, const mxp::Buffer &memory) const {
    const auto values_of = [](const mxp::Weight &dense) {
      return mxp::Tensor(dense.raw().data, dense.dtype(), {dense.rows(), dense.cols()});
    };
    mxp::Weight weight = *stored.copy(stream);
    if (quantized) {
      weight = *mxp::quantize(values_of(weight), *quantized, stream);
    } else if (weight.format() == mxp::Format::Dense && weight.dtype() != config.dtype) {
      const mxp::Weight converted = *form_of(weight, {}).place(stream);
      mxp::Dequantize(weight, values_of(converted)).run(stream);
      weight = converted;
    }
    return *weight.repack(stream, memory);
  }

  // The parts, each a name and its rows, share an allocation: dense ones that lie end to end take one launch.
  Linear linear(const std::vector<std::pair<std::string, int64_t>> &parts, int64_t cols,
                const Quantized &quantized) const {
    Linear weights;
    std::vector<size_t> starts = {0};
    for (const auto &[name, rows] : parts) {
      const mxp::Weight &stored = weights.emplace_back(source.get(name + ".weight", rows, cols));
      if (quantized && stored.format() != mxp::Format::Dense)
        fail(name, " is quantized already; --quantize needs a dense model");
      starts.push_back(starts.back() + *form_of(stored, quantized).repacked_bytes(stream));
    }
    const mxp::Buffer memory = device.allocate(starts.back());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = load(weights[i], quantized, memory.after(starts[i]));
    return weights;
  }

  Layer layer(int64_t index, const Quantized &quantized) const {
    const Names &names = config.names;
    const std::string prefix = names.layers + std::to_string(index) + ".";
    const int64_t q = config.heads * config.head_dim, kv = config.kv_heads * config.head_dim;
    const int64_t hidden = config.hidden, inner = config.intermediate;
    Layer layer;
    layer.attention_norm = norm(prefix + names.attention_norm);
    layer.qkv = linear({{prefix + names.q, q}, {prefix + names.k, kv}, {prefix + names.v, kv}}, hidden, quantized);
    layer.output = linear({{prefix + names.output, hidden}}, q, quantized);
    layer.mlp_norm = norm(prefix + names.mlp_norm);
    layer.gate_up = linear({{prefix + names.gate, inner}, {prefix + names.up, inner}}, hidden, quantized);
    layer.down = linear({{prefix + names.down, hidden}}, inner, quantized);
    return layer;
  }
};

}  // namespace

Weights Weights::load(Device &device, const Config &config, Source &source, const Quantized &quantized) {
  Weights weights;
  const Loader loader{device, config, source};
  const Names &names = config.names;
  const auto has = [&](const std::string &name) { return source.has(name + ".weight"); };
  const auto table = [&](const char *name) { return loader.linear({{name, config.vocabulary}}, config.hidden, {}); };
  // A tied model may store its one table under either name.
  const bool only_head = config.tied_embeddings && has(names.head) && !has(names.embeddings);
  const bool tied = only_head || (config.tied_embeddings && !has(names.head));
  weights.embeddings = table(only_head ? names.head : names.embeddings)[0];
  for (int64_t i = 0; i < config.layers; ++i) weights.layers.push_back(loader.layer(i, quantized));
  weights.final_norm = loader.norm(names.final_norm);
  weights.head = tied ? Linear{weights.embeddings} : table(names.head);
  source.finish();
  // The source may now be closed.
  loader.stream.synchronize().value();
  return weights;
}
