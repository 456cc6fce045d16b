// Gemma 3: norms by 1 + w on both sides of each sublayer, GeGLU, and a window in five layers of six.

#include <cmath>

#include "rotary.h"
#include "shared.h"

Config read_gemma3(Settings &settings) {
  // The hub's multimodal models leave out whatever has its default.
  settings.defaults(R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
                        "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                        "tie_word_embeddings": true})");
  Config config = read_sizes(settings);
  config.norm.offset = 1;
  config.branch_norms = true;
  config.embedding_scale = std::sqrt(config.hidden);
  if (settings.has("final_logit_softcapping")) config.logit_cap = settings.number("final_logit_softcapping");
  // These are left over from Gemma 2. transformers does not apply them.
  settings.ignore("attn_logit_softcapping|hidden_act");

  AttentionConfig attention = read_heads(settings, config);
  attention.scale = 1 / std::sqrt(settings.number("query_pre_attn_scalar", 256));
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias");
  attention.qk_norm = true;
  const MlpConfig mlp = read_mlp(settings, "intermediate_size", "hidden_activation");
  for (LayerConfig &layer : config.layers) layer = {attention, mlp};
  const int64_t period = settings.size("sliding_window_pattern", 6);
  read_windows(settings, config, [&](int64_t layer) { return (layer + 1) % period != 0; });

  // Each kind of layer has its own rotary embedding.
  settings.rename("rope_scaling", "rope_parameters.full_attention");
  const auto rotary = [&](const std::string &kind, double theta) {
    Settings rope = settings.section("rope_parameters").section(kind);
    return read_rotary(rope, config, attention.head_dim, theta);
  };
  const RotaryConfig global = rotary("full_attention", settings.number("rope_theta", 1e6));
  const RotaryConfig local = rotary("sliding_attention", settings.number("rope_local_base_freq", 1e4));
  for (LayerConfig &layer : config.layers) {
    AttentionConfig &own = std::get<AttentionConfig>(layer.mixer);
    own.rotary = own.window ? local : global;
  }
  return config;
}
