// A gated MLP, in two calls.
#pragma once

#include "block.h"

// Gives any gated form of matmul its gate.
template <class Matmul>
Matmul &with_gating(Matmul &matmul, const Gating &gating) {
  return matmul.activation(gating.activation)
      .gate_alpha(gating.alpha)
      .gate_limit(gating.limit)
      .gate_offset(gating.offset);
}

class Mlp final : public Block {
 public:
  Mlp(Loader &loader, const std::string &name, const MlpConfig &config);

  void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const override;

 private:
  const Gating gating_;
  const Linear gate_up_, down_;
};
