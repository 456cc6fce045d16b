// Norms and linear layers. A matmul takes over the norm before it and the residual add after it.
#pragma once

#include "loading/loader.h"
#include "runner.h"

struct Norm {
  Norm() = default;
  Norm(Loader &loader, const std::string &name, int64_t width, const NormConfig &config);

  mxp::RmsNorm of(const mxp::Tensor &x, const mxp::Tensor &y) const;

  mxp::Tensor weight;
  float eps, offset;
};

// Rows that may still have a norm to go through.
struct Input {
  mxp::Tensor values;
  const Norm *norm = nullptr;

  // For what cannot apply the norm itself.
  mxp::Tensor normalized(Runner &run) const;

  // Leaves the norm to any form of matmul.
  template <class Matmul>
  Matmul &normalized_by(Matmul &matmul) const {
    return norm ? matmul.norm_weight(norm->weight).norm_eps(norm->eps).norm_weight_offset(norm->offset) : matmul;
  }
};

// Where rows go: over what is there, or added to it.
struct Output {
  mxp::Tensor values;
  bool adds = false;
};

// Weights, dense or quantized, that multiply the same input in one call.
class Linear {
 public:
  Linear() = default;
  Linear(Loader &loader, const mxp::Weight &weight);
  // Each part is a module, such as "q_proj", whose name follows `prefix`.
  Linear(Loader &loader, const std::string &prefix, const std::vector<Part> &parts, int64_t cols, bool has_bias = false,
         Role role = Role::Layer);

  // Each weight's output. They lie side by side, which gives dense weights one launch, unless each must be contiguous.
  std::vector<mxp::Tensor> operator()(Runner &run, const Input &x, bool contiguous = false) const;
  // Of one weight.
  void into(Runner &run, const Input &x, const Output &y) const;

  std::vector<mxp::Weight> weights;
  // None, or one for each weight.
  std::vector<mxp::Tensor> biases;
  bool quantize_x = false;

 private:
  mxp::Matmul matmul(const Input &x, const std::vector<mxp::Tensor> &outputs) const;
};
