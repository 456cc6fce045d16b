#include "shared.h"

#include <cmath>

#include "rotary.h"

namespace {

constexpr int64_t kMostLayers = 4096;

struct NamedActivation {
  const char *name;
  mxp::Activation activation;
};

constexpr NamedActivation kActivations[] = {{"silu", mxp::Activation::Silu},
                                            {"swish", mxp::Activation::Silu},
                                            {"gelu", mxp::Activation::Gelu},
                                            {"gelu_pytorch_tanh", mxp::Activation::GeluTanh}};

}  // namespace

Config read_sizes(Settings &settings) {
  Config config;
  config.vocabulary = settings.size("vocab_size");
  config.hidden = settings.size("hidden_size");
  config.layers.resize(settings.size("num_hidden_layers", {}, kMostLayers));
  config.max_positions = settings.size("max_position_embeddings", 2048, INT32_MAX);
  config.norm.eps = settings.number("rms_norm_eps", 1e-6);
  config.tied_embeddings = settings.flag("tie_word_embeddings");
  settings.expect("is_causal", "true");
  return config;
}

AttentionConfig read_heads(Settings &settings, const Config &config) {
  AttentionConfig attention;
  attention.heads = settings.size("num_attention_heads");
  attention.kv_heads = settings.size("num_key_value_heads", attention.heads);
  if (attention.heads % attention.kv_heads) settings.refuse("num_key_value_heads", "it must divide the heads");
  attention.head_dim = settings.size("head_dim", config.hidden / attention.heads);
  if (attention.head_dim % 2) settings.refuse("head_dim", "it must be even");
  attention.scale = 1 / std::sqrt(attention.head_dim);
  return attention;
}

AttentionConfig read_attention(Settings &settings, const Config &config, double default_theta) {
  AttentionConfig attention = read_heads(settings, config);
  Settings rope = rope_section(settings);
  for (Settings *holder : {&settings, &rope}) holder->expect("partial_rotary_factor", "1");
  attention.rotary = read_rotary(rope, config, attention.head_dim, settings.number("rope_theta", default_theta));
  return attention;
}

std::vector<bool> read_layer_types(Settings &settings, const Config &config, const std::string &type,
                                   const std::function<bool(int64_t)> &otherwise) {
  std::vector<std::string> types;
  if (settings.has("layer_types"))
    types = settings.each_among("layer_types", {"full_attention", type}, config.layers.size());
  std::vector<bool> found;
  for (size_t i = 0; i < config.layers.size(); ++i) found.push_back(types.empty() ? otherwise(i) : types[i] == type);
  return found;
}

void read_windows(Settings &settings, Config &config, const std::function<bool(int64_t)> &otherwise) {
  const int64_t window = settings.has("sliding_window") ? settings.size("sliding_window", {}, INT32_MAX) : 0;
  const std::vector<bool> slides = read_layer_types(settings, config, "sliding_attention", otherwise);
  for (size_t i = 0; i < slides.size(); ++i)
    std::get<AttentionConfig>(config.layers[i].mixer).window = slides[i] ? window : 0;
}

void read_qwen_windows(Settings &settings, Config &config) {
  const int64_t first = settings.count("max_window_layers", 28);
  if (!settings.flag("use_sliding_window")) return settings.ignore("sliding_window|layer_types");
  settings.defaults(R"({"sliding_window": 4096})");
  read_windows(settings, config, [&](int64_t layer) { return layer >= first; });
}

MlpConfig read_mlp(Settings &settings, const std::string &width, const std::string &activation) {
  return {settings.size(width), {choose(settings, activation, kActivations).activation}};
}

ExpertsConfig read_experts(Settings &settings, const std::string &count, const MlpConfig &mlp) {
  ExpertsConfig experts;
  // transformers takes this name for the number in every architecture.
  experts.count = settings.size(settings.has("num_local_experts") ? "num_local_experts" : count);
  settings.expect(count, std::to_string(experts.count));
  experts.chosen = settings.size("num_experts_per_tok", {}, experts.count);
  experts.mlp = mlp;
  return experts;
}
