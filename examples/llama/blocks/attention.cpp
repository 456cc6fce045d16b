// Grouped-query attention, perhaps with biases, a QK-norm, a window, sinks, or a gate on its output.

#include "block.h"
#include "paged.h"

namespace {

class Attention final : public Block {
 public:
  Attention(Loader &loader, const std::string &name, const AttentionConfig &config)
      : config_(config),
        scores_{config.scale, config.window},
        tables_(loader.rotary_tables(config.rotary)),
        keys_(make_pages(loader, config.kv_heads, config.head_dim)),
        values_(make_pages(loader, config.kv_heads, config.head_dim)) {
    const int64_t hidden = loader.config.hidden, q = config.heads * config.head_dim;
    const int64_t kv = config.kv_heads * config.head_dim, gate = config.output_gate ? q : 0;
    qkv_ = Linear(loader, name, {{"q_proj", q + gate}, {"k_proj", kv}, {"v_proj", kv}}, hidden, config.qkv_bias);
    output_ = Linear(loader, name, {{"o_proj", hidden}}, q, config.output_bias);
    if (config.sinks) scores_.sinks = loader.vector({{name + "sinks", config.heads}}, mxp::DType::F32);
    if (!config.qk_norm) return;
    q_norm_ = Norm(loader, name + "q_norm", config.head_dim, loader.config.norm);
    k_norm_ = Norm(loader, name + "k_norm", config.head_dim, loader.config.norm);
  }

  void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const override {
    const int64_t dim = config_.head_dim;
    const std::vector<mxp::Tensor> qkv = qkv_(run, x, config_.output_gate);
    const mxp::Tensor q_heads = qkv[0].split(1, config_.output_gate ? 2 * dim : dim), q = q_heads.slice(2, 0, dim);

    // One launch normalizes and rotates the queries in place, and the keys on their way to the cache with the values.
    mxp::RopeCacheWrite write(q, qkv[1].split(1, dim), qkv[2].split(1, dim), keys_, values_, tables_.cos, tables_.sin,
                              pass.positions);
    if (config_.qk_norm) {
      write.q_norm_weight(q_norm_.weight).k_norm_weight(k_norm_.weight);
      write.norm_eps(q_norm_.eps).norm_weight_offset(q_norm_.offset);
    }
    rotate_and_store(run, pass, config_.rotary, write);

    const mxp::Tensor attended = attend(run, pass, q, keys_, values_, scores_), heads = attended.split(1, dim);
    if (config_.output_gate)
      run(mxp::Gate(q_heads.slice(2, dim, dim), heads, heads).activation(mxp::Activation::Sigmoid));
    output_.into(run, {attended}, y);
  }

 private:
  const AttentionConfig config_;
  Scores scores_;
  const RotaryTables tables_;
  const mxp::Tensor keys_, values_;
  Linear qkv_, output_;
  Norm q_norm_, k_norm_;
};

}  // namespace

std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const AttentionConfig &config) {
  return std::make_unique<Attention>(loader, layer + "self_attn.", config);
}
