#include "linear.h"

// `1 + w` would lose most of w in 16 bits, so such weights stay f32.
Norm::Norm(Loader &loader, const std::string &name, int64_t width, const NormConfig &config)
    : weight(loader.vector({{name + ".weight", width}}, config.offset ? mxp::DType::F32 : loader.config.dtype)),
      eps(config.eps),
      offset(config.offset) {}

mxp::RmsNorm Norm::of(const mxp::Tensor &x, const mxp::Tensor &y) const {
  return mxp::RmsNorm(x, y).weight(weight).eps(eps).weight_offset(offset);
}

mxp::Tensor Input::normalized(Runner &run) const {
  if (!norm) return values;
  const mxp::Tensor y = run.scratch({values.size(0), values.size(1)});
  run(norm->of(values, y));
  return y;
}

Linear::Linear(Loader &loader, const mxp::Weight &weight)
    : weights{weight}, quantize_x(loader.quantizing.activations) {}

Linear::Linear(Loader &loader, const std::string &prefix, const std::vector<Part> &parts, int64_t cols, bool has_bias,
               Role role)
    : quantize_x(loader.quantizing.activations) {
  const auto named = [&](const char *suffix) {
    std::vector<Part> all = parts;
    for (Part &part : all) part.name = prefix + part.name + suffix;
    return all;
  };
  weights = loader.matrices(named(".weight"), cols, role);
  if (!has_bias) return;
  const mxp::Tensor all = loader.vector(named(".bias"), loader.config.dtype);
  int64_t first = 0;
  for (const Part &part : parts) {
    biases.push_back(all.slice(0, first, part.rows));
    first += part.rows;
  }
}

mxp::Matmul Linear::matmul(const Input &x, const std::vector<mxp::Tensor> &outputs) const {
  mxp::Matmul all(x.values, weights[0], outputs[0]);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (i > 0) all.also(weights[i], outputs[i]);
    if (!biases.empty()) all.bias(biases[i]);
  }
  return x.normalized_by(all).quantize_x(quantize_x);
}

std::vector<mxp::Tensor> Linear::operator()(Runner &run, const Input &x, bool contiguous) const {
  const int64_t rows = x.values.size(0);
  int64_t width = 0, first = 0;
  for (const mxp::Weight &weight : weights) width += weight.rows();
  const mxp::Tensor all = run.scratch({rows, contiguous ? 0 : width});
  std::vector<mxp::Tensor> outputs;
  for (const mxp::Weight &weight : weights) {
    outputs.push_back(contiguous ? run.scratch({rows, weight.rows()}) : all.slice(1, first, weight.rows()));
    first += weight.rows();
  }
  run(matmul(x, outputs));
  return outputs;
}

void Linear::into(Runner &run, const Input &x, const Output &y) const {
  mxp::Matmul product = matmul(x, {y.values});
  run(y.adds ? product.c(y.values) : product);
}
