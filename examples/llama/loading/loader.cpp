#include "loader.h"

#include <cmath>

#include "common.h"

namespace {

// `[rows, cols]` or `[experts, rows, cols]`, over `data`.
mxp::Tensor shaped_like(const mxp::Weight &weight, void *data, mxp::DType dtype) {
  if (weight.experts() == 0) return {data, dtype, {weight.rows(), weight.cols()}};
  return {data, dtype, {weight.experts(), weight.rows(), weight.cols()}};
}

mxp::Tensor values_of(const mxp::Weight &dense) {
  const mxp_weight &raw = dense.raw();
  if (raw.experts == 0) return shaped_like(dense, raw.data, dense.dtype());
  return {raw.data, dense.dtype(), {raw.experts, raw.rows, raw.cols}, {raw.data_expert_stride, raw.cols, 1}};
}

}  // namespace

Loader::Quantized Loader::encoding_for(const std::string &name, const mxp::Weight &stored, Role role) const {
  Quantized quantized = role == Role::Dense ? std::nullopt : quantizing.layers;
  if (role == Role::Expert && quantizing.experts) quantized = quantizing.experts;
  if (quantized && stored.format() != mxp::Format::Dense)
    fail(rewrite(name, R"((.*)\.weight)", "$1").value_or(name),
         " is quantized already; --quantize needs a dense model");
  return quantized;
}

size_t Loader::loaded_bytes(const mxp::Weight &stored, const Quantized &quantized) const {
  if (quantized) return *quantized->describe(stored.rows(), stored.cols(), stored.experts()).repacked_bytes(stream_);
  if (stored.format() != mxp::Format::Dense) return *stored.repacked_bytes(stream_);
  return *mxp::Weight::dense(shaped_like(stored, nullptr, config.dtype))->repacked_bytes(stream_);
}

// Quantizes or converts a weight that is on the device, and repacks it into `memory`.
mxp::Weight Loader::load(mxp::Weight weight, const Quantized &quantized, const mxp::Buffer &memory) const {
  if (quantized) {
    weight = *mxp::quantize(values_of(weight), *quantized, stream_);
  } else if (weight.format() == mxp::Format::Dense && weight.dtype() != config.dtype) {
    const mxp::Weight converted = *mxp::Weight::dense(shaped_like(weight, nullptr, config.dtype))->place(stream_);
    mxp::Dequantize(weight, values_of(converted)).run(stream_);
    weight = converted;
  }
  return *weight.repack(stream_, memory);
}

mxp::Weight Loader::matrix(const std::string &name, int64_t rows, int64_t cols) {
  return matrices({{name, rows}}, cols, Role::Dense)[0];
}

std::vector<mxp::Weight> Loader::matrices(const std::vector<Part> &parts, int64_t cols, Role role) {
  std::vector<mxp::Weight> weights;
  std::vector<size_t> starts = {0};
  Quantized quantized;
  for (const Part &part : parts) {
    const mxp::Weight &stored = weights.emplace_back(source_.get(part.name, {part.rows, cols}));
    quantized = encoding_for(part.name, stored, role);
    starts.push_back(starts.back() + loaded_bytes(stored, quantized));
  }
  const mxp::Buffer memory = device.allocate(starts.back());
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = load(*weights[i].copy(stream_), quantized, memory.after(starts[i]));
  return weights;
}

mxp::Weight Loader::experts(const std::string &prefix, const std::string &part, const Shape &shape, bool transposed) {
  std::vector<mxp::Weight> apart;
  for (int64_t i = 0; !has(prefix + part) && i < shape.experts; ++i)
    apart.push_back(source_.get(text(prefix, i, ".", part, ".weight"), {shape.rows, shape.cols}));
  if (apart.empty()) apart.push_back(source_.get(prefix + part, {shape.rows, shape.cols, shape.experts, transposed}));
  const mxp::Weight stack = apart[0].experts() ? *apart[0].copy(stream_) : *mxp::Weight::stack(apart, stream_);
  const Quantized quantized = encoding_for(prefix + part, stack, Role::Expert);
  return load(stack, quantized, device.allocate(loaded_bytes(stack, quantized)));
}

mxp::Tensor Loader::decoded(const std::string &name, const Shape &shape) {
  const mxp::Weight stored = source_.get(name, shape);
  const mxp::Tensor values = device.tensor(config.dtype, {shape.experts, shape.rows, shape.cols});
  mxp::Dequantize(*stored.copy(stream_), values).run(stream_);
  return values;
}

mxp::Tensor Loader::vector(const std::vector<Part> &parts, mxp::DType dtype) {
  std::vector<float> values;
  for (const Part &part : parts) {
    const std::vector<float> own = source_.values(part.name, part.rows);
    values.insert(values.end(), own.begin(), own.end());
  }
  const int64_t count = values.size();
  std::vector<float> rounded(count);
  mxp::Cast({values.data(), {count}}, {rounded.data(), dtype, {count}}).run(MXP_STREAM_HOST);
  const mxp::Tensor loaded = device.tensor(dtype, {count});
  device.copy(loaded.data(), rounded.data(), bytes_of(dtype, {count}));
  return loaded;
}

RotaryTables Loader::rotary_tables(const RotaryConfig &rotary) {
  const auto table = [&](double (*function)(double)) {
    std::vector<float> values;
    for (int64_t position = 0; position < limits.context; ++position) {
      for (const double frequency : rotary.frequencies)
        values.push_back(rotary.amplitude * function(position * frequency));
    }
    return device.upload(values).split(0, rotary.frequencies.size());
  };
  const auto [entry, is_new] = tables_.try_emplace({rotary.frequencies, rotary.amplitude});
  if (is_new) entry->second = {table(std::cos), table(std::sin)};
  return entry->second;
}
