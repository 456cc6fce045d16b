#include "model.h"

#include "common.h"

namespace {

// transformers rounds Gemma's scale to the activations' type, so the model was trained with that.
float rounded_to(mxp::DType dtype, float value) {
  float storage;
  const mxp::Tensor wide(&value, {1}), narrow(&storage, dtype, {1});
  mxp::Cast(wide, narrow).run(MXP_STREAM_HOST);
  mxp::Cast(narrow, wide).run(MXP_STREAM_HOST);
  return value;
}

}  // namespace

Model::Model(Loader &loader) {
  const Config &config = loader.config;
  const std::string table = "embed_tokens.weight", head = "lm_head.weight";
  // A tied model may store its one table under either name.
  const bool only_head = config.tied_embeddings && loader.has(head) && !loader.has(table);
  const bool tied = only_head || (config.tied_embeddings && !loader.has(head));
  embeddings_ = loader.matrix(only_head ? head : table, config.vocabulary, config.hidden);
  if (config.embedding_scale) embedding_scale_ = rounded_to(config.dtype, *config.embedding_scale);
  for (size_t i = 0; i < config.layers.size(); ++i) load_layer(loader, i);
  final_norm_ = Norm(loader, "norm", config.hidden, config.norm);
  head_ = Linear(loader, tied ? embeddings_ : loader.matrix(head, config.vocabulary, config.hidden));
  residual_ = loader.device.tensor(config.dtype, {loader.limits.rows(), config.hidden});
  branch_ = loader.device.tensor(config.dtype, {loader.limits.rows(), config.hidden});
}

void Model::load_layer(Loader &loader, int64_t index) {
  const Config &config = loader.config;
  const std::string layer = text("layers.", index, ".");
  const auto norm = [&](const char *name) { return Norm(loader, layer + name, config.hidden, config.norm); };
  const auto block = [&](const auto &kind) { return load_block(loader, layer, kind); };
  Sublayer mixer = {norm("input_layernorm"), std::visit(block, config.layers[index].mixer), {}};
  Sublayer feed_forward = {norm("post_attention_layernorm"), std::visit(block, config.layers[index].feed_forward), {}};
  if (config.branch_norms) {
    // Here the name means what it says.
    mixer.branch_norm = feed_forward.norm;
    feed_forward.norm = norm("pre_feedforward_layernorm");
    feed_forward.branch_norm = norm("post_feedforward_layernorm");
  }
  sublayers_.push_back(std::move(mixer));
  sublayers_.push_back(std::move(feed_forward));
}

mxp::Tensor Model::forward(Runner &run, const Pass &pass) const {
  const mxp::Tensor residual = residual_.slice(0, 0, pass.rows()), branch = branch_.slice(0, 0, pass.rows());
  run(mxp::Embedding(embeddings_, pass.tokens, residual));
  if (embedding_scale_) run(mxp::Cast(residual, residual).scale(*embedding_scale_));
  Input x = {residual, &sublayers_[0].norm};
  for (size_t i = 0; i < sublayers_.size(); ++i) {
    const Sublayer &sublayer = sublayers_[i];
    const Norm &next = i + 1 < sublayers_.size() ? sublayers_[i + 1].norm : final_norm_;
    run.release();
    if (sublayer.branch_norm) {
      // One call normalizes the block's output, adds it to the residual, and normalizes that.
      sublayer.block->forward(run, pass, x, {branch});
      run(next.of(branch, branch).branch_weight(sublayer.branch_norm->weight).residual(residual));
      x = {branch};
    } else {
      // The block's last call adds to the residual, and the next block's matmuls normalize it.
      sublayer.block->forward(run, pass, x, {residual, true});
      x = {residual, &next};
    }
  }
  return x.normalized(run);
}

void Model::head(Runner &run, const mxp::Tensor &hidden, const mxp::Tensor &logits) const {
  head_.into(run, {hidden}, {logits});
}
