// Qwen3.5, dense or with experts: Gated DeltaNet in three layers of four, and gated attention in the fourth.

#include "rotary.h"
#include "shared.h"

namespace {

AttentionConfig read_gated_attention(Settings &settings, const Config &config) {
  AttentionConfig attention = read_heads(settings, config);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias");
  attention.qk_norm = attention.output_gate = true;
  settings.expect("attn_output_gate", "true");

  Settings rope = rope_section(settings);
  const double part = rope.number("partial_rotary_factor", settings.number("partial_rotary_factor", 0.25));
  const int64_t width = part > 1 ? 0 : attention.head_dim * part;
  if (width == 0 || width % 2) rope.refuse("partial_rotary_factor", "it must give an even part of a head");
  attention.rotary = read_rotary(rope, config, width, settings.number("rope_theta", 10000));
  // These share the pairs out between time, height and width, which are all the same position in text.
  rope.ignore("mrope_section|mrope_interleaved");
  return attention;
}

DeltaNetConfig read_delta_net(Settings &settings) {
  DeltaNetConfig delta_net;
  delta_net.key_heads = settings.size("linear_num_key_heads", 16);
  delta_net.value_heads = settings.size("linear_num_value_heads", 32);
  if (delta_net.value_heads % delta_net.key_heads)
    settings.refuse("linear_num_key_heads", "it must divide the value heads");
  delta_net.key_dim = settings.size("linear_key_head_dim", 128);
  delta_net.value_dim = settings.size("linear_value_head_dim", 128);
  delta_net.conv_width = settings.size("linear_conv_kernel_dim", 4, 4);
  for (const char *key : {"hidden_act", "output_gate_type"}) settings.among(key, {"silu", "swish"});
  return delta_net;
}

// All but the feed-forward blocks.
Config read_hybrid(Settings &settings) {
  settings.defaults(R"({"head_dim": 256, "max_position_embeddings": 32768})");
  Config config = read_sizes(settings);
  config.norm.offset = 1;
  const AttentionConfig attention = read_gated_attention(settings, config);
  const DeltaNetConfig delta_net = read_delta_net(settings);
  const int64_t period = settings.size("full_attention_interval", 4);
  const std::vector<bool> is_linear =
      read_layer_types(settings, config, "linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  for (size_t i = 0; i < is_linear.size(); ++i) {
    config.layers[i].mixer = attention;
    if (is_linear[i]) config.layers[i].mixer = delta_net;
  }
  // The state is always f32, every layer has the same feed-forward block, and multi-token prediction is not used.
  settings.ignore("mamba_ssm_dtype|mlp_only_layers|mtp_.*");
  return config;
}

}  // namespace

Config read_qwen3_5(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 4})");
  Config config = read_hybrid(settings);
  const MlpConfig mlp = read_mlp(settings);
  for (LayerConfig &layer : config.layers) layer.feed_forward = mlp;
  return config;
}

Config read_qwen3_5_moe(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 2})");
  Config config = read_hybrid(settings);
  ExpertsConfig experts = read_experts(settings, "num_experts", read_mlp(settings, "moe_intermediate_size"));
  experts.shared = {"shared_expert", read_mlp(settings, "shared_expert_intermediate_size"), true};
  settings.expect("norm_topk_prob", "true");
  settings.ignore("intermediate_size");
  for (LayerConfig &layer : config.layers) layer.feed_forward = experts;
  return config;
}
