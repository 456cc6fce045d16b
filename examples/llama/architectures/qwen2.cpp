// Qwen2 and 2.5: Llama with biases on q, k and v, and perhaps a window in the later layers.

#include "shared.h"

Config read_qwen2(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 32, "max_position_embeddings": 32768})");
  Config config = read_sizes(settings);
  AttentionConfig attention = read_attention(settings, config);
  attention.qkv_bias = true;
  settings.ignore("attention_bias");
  const MlpConfig mlp = read_mlp(settings);
  for (LayerConfig &layer : config.layers) layer = {attention, mlp};
  read_qwen_windows(settings, config);
  return config;
}
