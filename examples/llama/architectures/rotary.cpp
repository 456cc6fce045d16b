#include "rotary.h"

#include <cmath>

namespace {

double original_context(Settings &rope, const Config &config) {
  return rope.number("original_max_position_embeddings", config.max_positions);
}

// Llama 3.1 slows the pairs that turn less than `low` times over the original context, keeps those that turn more than
// `high` times, and blends between.
void scale_as_llama3(Settings &rope, const Config &config, RotaryConfig &rotary) {
  const double factor = rope.number("factor"), context = original_context(rope, config);
  const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
  if (high <= low) rope.refuse("high_freq_factor", "it must be above low_freq_factor");
  for (double &frequency : rotary.frequencies) {
    const double turns = context * frequency / (2 * M_PI), kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

// YaRN does the same, but blends by the pair's index.
void scale_as_yarn(Settings &rope, const Config &config, double theta, RotaryConfig &rotary) {
  const double context = original_context(rope, config), factor = rope.number("factor", config.max_positions / context);
  const double pairs = rotary.frequencies.size();
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(context / (2 * M_PI * turns)) / std::log(theta);
  };
  double low = pair_turning(rope.number("beta_fast", 32)), high = pair_turning(rope.number("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  for (size_t i = 0; i < pairs; ++i) {
    const double slowed = std::clamp((i - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    rotary.frequencies[i] *= 1 - slowed + slowed / factor;
  }
  double amplitude = yarn_mscale(factor, 1);
  if (rope.has("mscale") && rope.has("mscale_all_dim"))
    amplitude = yarn_mscale(factor, rope.number("mscale")) / yarn_mscale(factor, rope.number("mscale_all_dim"));
  rope.ignore("mscale.*");
  rotary.amplitude = rope.number("attention_factor", amplitude);
}

}  // namespace

Settings rope_section(Settings &settings) {
  if (!settings.has("rope_scaling")) return settings.section("rope_parameters");
  settings.section("rope_parameters").ignore(".*");
  return settings.section("rope_scaling");
}

RotaryConfig read_rotary(Settings &rope, const Config &config, int64_t width, double theta) {
  RotaryConfig rotary;
  theta = rope.number("rope_theta", theta);
  for (int64_t i = 0; i < width; i += 2) rotary.frequencies.push_back(std::pow(theta, -double(i) / width));
  // "none" is GGUF's word for "default".
  const std::string type = rope.among(rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type",
                                      {"default", "none", "linear", "llama3", "yarn"});
  rope.ignore("type");
  if (type == "linear") {
    const double factor = rope.number("factor");
    for (double &frequency : rotary.frequencies) frequency /= factor;
  }
  if (type == "llama3") scale_as_llama3(rope, config, rotary);
  if (type == "yarn") scale_as_yarn(rope, config, theta, rotary);
  if (type != "default") rope.ignore("original_max_position_embeddings");
  return rotary;
}

double yarn_mscale(double factor, double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); }
