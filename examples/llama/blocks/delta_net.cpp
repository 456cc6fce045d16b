// Gated DeltaNet: a short convolution, the gated delta rule, and a gated norm. A sequence keeps two states, and no
// cache.

#include "block.h"

namespace {

class DeltaNet final : public Block {
 public:
  DeltaNet(Loader &loader, const std::string &name, const DeltaNetConfig &config)
      : config_(config), norm_(loader, name + "norm", config.value_dim, {loader.config.norm.eps}) {
    const int64_t hidden = loader.config.hidden, heads = config.value_heads, values = heads * config.value_dim;
    const int64_t channels = 2 * config.key_heads * config.key_dim + values, sequences = loader.limits.sequences;
    const mxp::DType dtype = loader.config.dtype;
    const std::vector<Part> parts = {{"qkv", channels}, {"z", values}, {"b", heads}, {"a", heads}};
    input_ = Linear(loader, name + "in_proj_", parts, hidden);
    output_ = Linear(loader, name, {{"out_proj", hidden}}, values);
    filter_ =
        loader.vector({{name + "conv1d.weight", channels * config.conv_width}}, dtype).split(0, config.conv_width);
    a_log_ = loader.vector({{name + "A_log", heads}}, mxp::DType::F32);
    dt_bias_ = loader.vector({{name + "dt_bias", heads}}, mxp::DType::F32);
    // They start as zeros, and no slot is reused, so nothing needs `has_state`.
    conv_states_ = loader.device.tensor(dtype, {sequences, channels, config.conv_width - 1});
    states_ = loader.device.tensor(mxp::DType::F32, {sequences, heads, config.key_dim, config.value_dim});
  }

  void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const override {
    const std::vector<mxp::Tensor> projected = input_(run, x);
    const mxp::Tensor z = projected[1], b = projected[2], a = projected[3];
    const auto slots = [&](const mxp::Tensor &pool) { return pool.slice(0, pass.first_sequence, pass.sequences()); };

    const mxp::Tensor qkv = run.scratch({pass.rows(), filter_.size(0)});
    mxp::PackedCausalConv1d convolution(projected[0], filter_, pass.starts, qkv);
    run(convolution.states(slots(conv_states_)).activation(mxp::Activation::Silu).max_length(pass.most_rows));

    const int64_t keys = config_.key_heads * config_.key_dim;
    const mxp::Tensor q = qkv.slice(1, 0, keys).split(1, config_.key_dim);
    const mxp::Tensor k = qkv.slice(1, keys, keys).split(1, config_.key_dim);
    const mxp::Tensor v = qkv.slice(1, 2 * keys, z.size(1)).split(1, config_.value_dim);
    const mxp::Tensor mixed = run.scratch({pass.rows(), z.size(1)}), out = mixed.split(1, config_.value_dim);
    // The library has neighbours share a key head, so tiled heads take a call for each tile.
    const int64_t tile = config_.tiled_heads ? config_.key_heads : config_.value_heads;
    for (int64_t first = 0; first < config_.value_heads; first += tile) {
      const auto own = [&](const mxp::Tensor &all, int axis = 1) { return all.slice(axis, first, tile); };
      mxp::PackedGatedDeltaRule rule(q, k, own(v), own(out), own(a), pass.starts);
      rule.decay_activation(mxp::DecayActivation::Softplus).a_log(own(a_log_, 0)).dt_bias(own(dt_bias_, 0));
      run(rule.beta(own(b)).beta_sigmoid().normalize_qk().states(own(slots(states_))).max_length(pass.most_rows));
    }
    run(mxp::HeadRmsNorm(out, out).weight(norm_.weight).eps(norm_.eps).gate(z.split(1, config_.value_dim)));
    output_.into(run, {mixed}, y);
  }

 private:
  const DeltaNetConfig config_;
  const Norm norm_;
  Linear input_, output_;
  mxp::Tensor filter_, a_log_, dt_bias_, conv_states_, states_;
};

}  // namespace

std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const DeltaNetConfig &config) {
  return std::make_unique<DeltaNet>(loader, layer + "linear_attn.", config);
}
