#include "mlp.h"

Mlp::Mlp(Loader &loader, const std::string &name, const MlpConfig &config)
    : gating_(config.gating),
      gate_up_(loader, name, {{"gate_proj", config.width}, {"up_proj", config.width}}, loader.config.hidden,
               config.bias),
      down_(loader, name, {{"down_proj", loader.config.hidden}}, config.width, config.bias) {}

void Mlp::forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const {
  const mxp::Tensor gated = run.scratch({pass.rows(), gate_up_.weights[0].rows()});
  mxp::GatedMatmul matmul(x.values, gate_up_.weights[0], gate_up_.weights[1], gated);
  if (!gate_up_.biases.empty()) matmul.bias(gate_up_.biases[0]).up_bias(gate_up_.biases[1]);
  run(with_gating(x.normalized_by(matmul), gating_).quantize_x(gate_up_.quantize_x));
  down_.into(run, {gated}, y);
}

std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const MlpConfig &config) {
  return std::make_unique<Mlp>(loader, layer + "mlp.", config);
}
