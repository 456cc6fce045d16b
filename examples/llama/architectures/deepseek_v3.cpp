// DeepSeek-V3 and R1: multi-head latent attention, and after a few dense layers, groups of experts chosen by a sigmoid.

#include <cmath>

#include "rotary.h"
#include "shared.h"

namespace {

LatentAttentionConfig read_latent_attention(Settings &settings, const Config &config) {
  LatentAttentionConfig attention;
  attention.heads = settings.size("num_attention_heads");
  attention.q_rank = settings.has("q_lora_rank") ? settings.size("q_lora_rank") : 0;
  attention.kv_rank = settings.size("kv_lora_rank", 512);
  attention.nope_dim = settings.size("qk_nope_head_dim", 128);
  attention.rope_dim = settings.size("qk_rope_head_dim", 64);
  if (attention.rope_dim % 2) settings.refuse("qk_rope_head_dim", "it must be even");
  attention.value_dim = settings.size("v_head_dim", 128);
  attention.bias = settings.flag("attention_bias");
  // transformers does not give these norms rms_norm_eps.
  attention.latent_norm.eps = 1e-6;
  // These follow from the above.
  settings.ignore("num_key_value_heads|head_dim|qk_head_dim");

  Settings rope = rope_section(settings);
  attention.rotary = read_rotary(rope, config, attention.rope_dim, settings.number("rope_theta", 10000));
  attention.rotary.interleaved = settings.flag("rope_interleave", true);
  const double mscale =
      rope.has("mscale_all_dim") ? yarn_mscale(rope.number("factor"), rope.number("mscale_all_dim")) : 1;
  attention.scale = mscale * mscale / std::sqrt(attention.nope_dim + attention.rope_dim);
  return attention;
}

ExpertsConfig read_grouped_experts(Settings &settings) {
  ExpertsConfig experts = read_experts(settings, "n_routed_experts", read_mlp(settings, "moe_intermediate_size"));
  settings.among("scoring_func", {"sigmoid"});
  settings.among("topk_method", {"noaux_tc"});
  settings.expect("moe_layer_freq", "1");
  experts.scoring = mxp::Scoring::Sigmoid;
  experts.selection_bias = true;
  experts.groups = settings.size("n_group", 8);
  if (experts.count % experts.groups) settings.refuse("n_group", "it must divide the experts");
  experts.top_groups = settings.size("topk_group", 4, experts.groups);
  experts.renormalize = settings.flag("norm_topk_prob", true);
  experts.scale = settings.number("routed_scaling_factor", 2.5);
  if (const int64_t shared = settings.count("n_shared_experts", 1, Settings::kMostSize))
    experts.shared = {"shared_experts", {shared * experts.mlp.width, experts.mlp.gating}, false};
  return experts;
}

}  // namespace

Config read_deepseek_v3(Settings &settings) {
  settings.defaults(R"({"max_position_embeddings": 4096, "q_lora_rank": 1536})");
  Config config = read_sizes(settings);
  const LatentAttentionConfig attention = read_latent_attention(settings, config);
  const MlpConfig mlp = read_mlp(settings);
  const ExpertsConfig experts = read_grouped_experts(settings);
  const size_t dense = settings.count("first_k_dense_replace", 3);
  for (size_t i = 0; i < config.layers.size(); ++i)
    config.layers[i] = i < dense ? LayerConfig{attention, mlp} : LayerConfig{attention, experts};
  // DeepSeek's own code for the same model, its parallelism, and multi-token prediction.
  settings.ignore(R"(auto_map\..*|ep_size|num_nextn_predict_layers|num_mtp_layers)");
  return config;
}
