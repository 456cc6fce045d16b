// Qwen3: Qwen2 with a norm on each head of q and k, in place of the biases.

#include "shared.h"

Config read_qwen3(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768})");
  Config config = read_sizes(settings);
  AttentionConfig attention = read_attention(settings, config);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias");
  attention.qk_norm = true;
  const MlpConfig mlp = read_mlp(settings);
  for (LayerConfig &layer : config.layers) layer = {attention, mlp};
  read_qwen_windows(settings, config);
  return config;
}
