// Multi-head latent attention (MLA), in its absorbed form. A token caches one key for all heads: its normalized latent
// c, and then a rotated part r. A head's own key would be [W_K c, r] and its value W_V c, so instead
//
//     q' = [W_K^T q_nope, q_rope]        out = W_V attention(q', [c, r], c)

#include "block.h"
#include "paged.h"

namespace {

class LatentAttention final : public Block {
 public:
  LatentAttention(Loader &loader, const std::string &name, const LatentAttentionConfig &config)
      : config_(config),
        tables_(loader.rotary_tables(config.rotary)),
        keys_(make_pages(loader, 1, config.kv_rank + config.rope_dim)),
        kv_norm_(loader, name + "kv_a_layernorm", config.kv_rank, config.latent_norm) {
    const int64_t hidden = loader.config.hidden, q = config.heads * (config.nope_dim + config.rope_dim);
    const Part key = {"kv_a_proj_with_mqa", keys_.size(3)};
    if (config.q_rank) {
      down_ = Linear(loader, name, {{"q_a_proj", config.q_rank}, key}, hidden, config.bias);
      q_norm_ = Norm(loader, name + "q_a_layernorm", config.q_rank, config.latent_norm);
      q_ = Linear(loader, name, {{"q_b_proj", q}}, config.q_rank);
    } else {
      down_ = Linear(loader, name, {key}, hidden, config.bias);
      q_ = Linear(loader, name, {{"q_proj", q}}, hidden);
    }
    load_up_projections(loader, name);
    output_ = Linear(loader, name, {{"o_proj", hidden}}, config.heads * config.value_dim, config.bias);
  }

  void forward(Runner &run, const Pass &pass, const Input &x, const Output &y) const override {
    const int64_t heads = config_.heads, rank = config_.kv_rank, nope = config_.nope_dim, rope = config_.rope_dim;
    const std::vector<mxp::Tensor> down = down_(run, x);
    const mxp::Tensor q = q_(run, config_.q_rank ? Input{down[0], &q_norm_} : x)[0].split(1, nope + rope);

    // Each GEMM has a matrix for each head.
    const mxp::Tensor absorbed = run.scratch({pass.rows(), heads, rank + rope});
    run(mxp::Gemm(q.slice(2, 0, nope).transpose(0, 1), w_k_, absorbed.slice(2, 0, rank).transpose(0, 1)));
    run(mxp::Cast(q.slice(2, nope, rope), absorbed.slice(2, rank, rope)));

    mxp::RopeKeyCacheWrite write(down.back().split(1, rank + rope), keys_, tables_.cos, tables_.sin, pass.positions);
    write.q(absorbed).offset(rank).k_norm_weight(kv_norm_.weight).norm_eps(kv_norm_.eps);
    rotate_and_store(run, pass, config_.rotary, write);

    const mxp::Tensor latents = attend(run, pass, absorbed, keys_, keys_.slice(3, 0, rank), {config_.scale});
    const mxp::Tensor attended = run.scratch({pass.rows(), heads * config_.value_dim});
    run(mxp::Gemm(latents.split(1, rank).transpose(0, 1), w_v_.transpose(1, 2),
                  attended.split(1, config_.value_dim).transpose(0, 1)));
    output_.into(run, {attended}, y);
  }

 private:
  // W_K is multiplied by from the other side, so both are decoded.
  void load_up_projections(Loader &loader, const std::string &name) {
    const int64_t heads = config_.heads, rank = config_.kv_rank, nope = config_.nope_dim, value = config_.value_dim;
    if (loader.has(name + "k_b_proj.weight")) {
      // As GGUF stores them.
      w_k_ = loader.decoded(name + "k_b_proj.weight", {rank, nope, heads}).transpose(1, 2);
      w_v_ = loader.decoded(name + "v_b_proj.weight", {value, rank, heads});
    } else {
      const mxp::Tensor all = loader.decoded(name + "kv_b_proj.weight", {heads * (nope + value), rank})[0];
      w_k_ = all.split(0, nope + value).slice(1, 0, nope);
      w_v_ = all.split(0, nope + value).slice(1, nope, value);
    }
  }

  const LatentAttentionConfig config_;
  const RotaryTables tables_;
  const mxp::Tensor keys_;
  Norm kv_norm_, q_norm_;
  Linear down_, q_, output_;
  // `[heads, nope_dim, kv_rank]` and `[heads, value_dim, kv_rank]`
  mxp::Tensor w_k_, w_v_;
};

}  // namespace

std::unique_ptr<Block> load_block(Loader &loader, const std::string &layer, const LatentAttentionConfig &config) {
  return std::make_unique<LatentAttention>(loader, layer + "self_attn.", config);
}
