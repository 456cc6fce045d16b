// Qwen3-MoE: Qwen3 with experts, chosen by a softmax.

#include "shared.h"

Config read_qwen3_moe(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
                        "intermediate_size": 6144})");
  Config config = read_sizes(settings);
  AttentionConfig attention = read_attention(settings, config);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias");
  attention.qk_norm = true;
  // Here a window holds for every layer.
  if (settings.flag("use_sliding_window")) attention.window = settings.count("sliding_window");
  settings.ignore("sliding_window|max_window_layers|layer_types|shared_expert_intermediate_size");

  const MlpConfig mlp = read_mlp(settings);
  ExpertsConfig experts = read_experts(settings, "num_experts", read_mlp(settings, "moe_intermediate_size"));
  experts.renormalize = settings.flag("norm_topk_prob");
  const int64_t step = settings.size("decoder_sparse_step", 1);
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const bool is_dense = settings.lists("mlp_only_layers", std::to_string(i)) || (i + 1) % step != 0;
    config.layers[i] = is_dense ? LayerConfig{attention, mlp} : LayerConfig{attention, experts};
  }
  return config;
}
