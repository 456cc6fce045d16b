// Mistral: Llama with a sliding window.

#include "shared.h"

Config read_mistral(Settings &settings) {
  settings.defaults(R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})");
  Config config = read_sizes(settings);
  const LayerConfig each = {read_attention(settings, config), read_mlp(settings)};
  for (LayerConfig &layer : config.layers) layer = each;
  read_windows(settings, config, [](int64_t) { return true; });
  return config;
}
