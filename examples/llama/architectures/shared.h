// The settings that several architectures have.
#pragma once

#include <functional>

#include "architectures.h"

// The sizes, with room for the layers.
Config read_sizes(Settings &settings);

// Without a rotary embedding.
AttentionConfig read_heads(Settings &settings, const Config &config);
// With one, over the whole of each head.
AttentionConfig read_attention(Settings &settings, const Config &config, double default_theta = 10000);

// For each layer, whether `layer_types` has `type` and not "full_attention". Without that setting, `otherwise` says.
std::vector<bool> read_layer_types(Settings &settings, const Config &config, const std::string &type,
                                   const std::function<bool(int64_t)> &otherwise);
// Gives those layers the `sliding_window`, if there is one. All must have an `AttentionConfig`.
void read_windows(Settings &settings, Config &config, const std::function<bool(int64_t)> &otherwise);
// The same by Qwen's settings.
void read_qwen_windows(Settings &settings, Config &config);

MlpConfig read_mlp(Settings &settings, const std::string &width = "intermediate_size",
                   const std::string &activation = "hidden_act");
// `count` is the key of their number.
ExpertsConfig read_experts(Settings &settings, const std::string &count, const MlpConfig &mlp);
