// Llama 2 and 3, and SmolLM: grouped-query attention and a gated MLP.

#include "shared.h"

Config read_llama(Settings &settings) {
  Config config = read_sizes(settings);
  AttentionConfig attention = read_attention(settings, config);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias");
  MlpConfig mlp = read_mlp(settings);
  mlp.bias = settings.flag("mlp_bias");
  for (LayerConfig &layer : config.layers) layer = {attention, mlp};
  return config;
}
