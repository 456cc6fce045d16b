// A mixture of experts. Each pair of a token and an expert gets a row, in the experts' order, so one matmul serves them
// all.

#include "mlp.h"

namespace {

// A projection of every expert: `[experts, rows, cols]`, and perhaps `[experts, rows]` biases.
struct Stack {
  mxp::Weight weight;
  std::optional<mxp::Tensor> bias;

  Stack rows(int64_t first, int64_t count) const {
    return {*weight.view(first, count, 0, weight.cols()), bias ? std::optional(bias->slice(1, first, count)) : bias};
  }
};

class Experts final : public Block {
 public:
  Experts(Loader &loader, const std::string &name, const ExpertsConfig &config)
      : config_(config),
        router_(loader, name, {{config.router, config.count}}, loader.config.hidden, config.mlp.bias, Role::Dense) {
    const int64_t hidden = loader.config.hidden;
    load_experts(loader, name + "experts.");
    if (config.selection_bias)
      selection_bias_ = loader.vector({{name + "gate.e_score_correction_bias", config.count}}, mxp::DType::F32);
    if (!config.shared) return;
    shared_.emplace(loader, name + config.shared->name + ".", config.shared->mlp);
    if (config.shared->gated)
      shared_gate_.emplace(loader, loader.matrix(name + "shared_expert_gate.weight", 1, hidden));
  }

  void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const override {
    const Routing routing = route(run, x);
    const mxp::Tensor gated = run.scratch({routing.row_tokens.size(0), config_.mlp.width});
    gate_and_up(run, x, routing, gated);

    const mxp::Tensor results = run.scratch({gated.size(0), y.values.size(1)});
    mxp::Matmul down(gated, down_.weight, results);
    if (down_.bias) down.bias(*down_.bias);
    run(down.row_ends(routing.row_ends).quantize_x(router_.quantize_x));

    if (shared_) run_shared(run, pass, x, y);
    mxp::Combine combine(results, routing.pair_rows, y.values);
    if (y.adds || shared_) combine.addend(y.values);
    run(combine.weights(routing.weights));
  }

 private:
  struct Routing {
    mxp::Tensor weights, row_ends, row_tokens, pair_rows;
  };

  void load_experts(Loader &loader, const std::string &name) {
    const int64_t hidden = loader.config.hidden, width = config_.mlp.width, count = config_.count;
    const auto stack = [&](const std::string &part, int64_t rows, int64_t cols) {
      Stack loaded = {loader.experts(name, part, {rows, cols, count}, config_.gpt_oss_layout), {}};
      if (config_.mlp.bias)
        loaded.bias = loader.vector({{name + part + "_bias", count * rows}}, loader.config.dtype).split(0, rows);
      return loaded;
    };
    down_ = stack("down_proj", hidden, width);
    if (!loader.has(name + "gate_up_proj")) {
      gate_ = stack("gate_proj", width, hidden);
      up_ = stack("up_proj", width, hidden);
      return;
    }
    gate_ = stack("gate_up_proj", 2 * width, hidden);
    if (config_.gpt_oss_layout) return;
    up_ = gate_.rows(width, width);
    gate_ = gate_.rows(0, width);
  }

  // One call chooses the experts and sorts the pairs.
  Routing route(Runner &run, const Input &x) const {
    const int64_t tokens = x.values.size(0), k = config_.chosen;
    const mxp::Tensor logits = run.scratch({tokens, config_.count}, mxp::DType::F32);
    router_.into(run, x, {logits});
    const auto indices = [&](std::initializer_list<int64_t> shape) { return run.scratch(shape, mxp::DType::I32); };
    const Routing routing = {run.scratch({tokens, k}, mxp::DType::F32), indices({config_.count}), indices({tokens * k}),
                             indices({tokens, k})};
    mxp::Route route(logits, indices({tokens, k}), routing.weights);
    route.scoring(config_.scoring).renormalize(config_.renormalize).scale(config_.scale);
    if (selection_bias_) route.selection_bias(*selection_bias_).groups(config_.groups).top_groups(config_.top_groups);
    run(route.row_ends(routing.row_ends).row_tokens(routing.row_tokens.split(0, k)).pair_rows(routing.pair_rows));
    return routing;
  }

  // One call gathers each row's token, normalizes it, multiplies it by both weights, and applies the gate.
  void gate_and_up(Runner &run, const Input &x, const Routing &routing, const mxp::Tensor &gated) const {
    const auto finish = [&](auto matmul) {
      if (gate_.bias) matmul.bias(*gate_.bias);
      run(with_gating(x.normalized_by(matmul), config_.mlp.gating)
              .row_ends(routing.row_ends)
              .quantize_x(router_.quantize_x));
    };
    if (!up_) return finish(mxp::GatheredInterleavedGatedMatmul(x.values, routing.row_tokens, gate_.weight, gated));
    mxp::GatheredGatedMatmul matmul(x.values, routing.row_tokens, gate_.weight, up_->weight, gated);
    finish(up_->bias ? matmul.up_bias(*up_->bias) : matmul);
  }

  void run_shared(Runner &run, const Pass &pass, const Input &x, const Output &y) const {
    if (!shared_gate_) return shared_->forward(run, pass, x, y);
    const int64_t rows = pass.rows(), hidden = y.values.size(1);
    const mxp::Tensor gate = (*shared_gate_)(run, x)[0], result = run.scratch({rows, hidden});
    shared_->forward(run, pass, x, {result});
    const mxp::Tensor repeated(gate.data(), gate.dtype(), {rows, hidden}, {1, 0});
    mxp::Elementwise product(repeated, y.values);
    if (y.adds) product.addend(y.values);
    run(product.activation(mxp::Activation::Sigmoid).factor(result));
  }

  const ExpertsConfig config_;
  const Linear router_;
  std::optional<mxp::Tensor> selection_bias_;
  // Without `up_`, the rows of `gate_` alternate between the two.
  Stack gate_, down_;
  std::optional<Stack> up_;
  std::optional<Mlp> shared_;
  std::optional<Linear> shared_gate_;
};

}  // namespace

std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const ExpertsConfig &config) {
  return std::make_unique<Experts>(loader, layer + "mlp.", config);
}
