// gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped gate.

#include "shared.h"

Config read_gpt_oss(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
                        "rms_norm_eps": 1e-5, "sliding_window": 128,
                        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                            "original_max_position_embeddings": 4096}})");
  Config config = read_sizes(settings);
  AttentionConfig attention = read_attention(settings, config, 150000);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias", true);
  attention.sinks = true;

  const Gating gating = {mxp::Activation::Silu, 1.702f, float(settings.number("swiglu_limit", 7)), 1};
  ExpertsConfig experts = read_experts(settings, "num_experts", {settings.size("intermediate_size"), gating, true});
  experts.router = "router";
  experts.gpt_oss_layout = true;
  for (LayerConfig &layer : config.layers) layer = {attention, experts};
  read_windows(settings, config, [](int64_t layer) { return layer % 2 == 0; });
  // The first is not applied, and OpenAI's own code has the others for settings that were read above.
  settings.ignore("hidden_act|experts_per_token|initial_context_length");
  return config;
}
