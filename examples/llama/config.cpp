#include "config.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>

#include "common.h"

namespace {

using nlohmann::json;

// Keeps every product of three sizes far inside 64 bits.
constexpr int64_t kMostSize = 1 << 20;
// Copying, comparing and printing a JSON value all recurse.
constexpr int kMostDepth = 64;

// A JSON object whose settings are taken out as they are understood, so that what is left can be refused. Null is the
// same as absent.
class Settings {
 public:
  Settings(json values, std::string prefix) : values_(std::move(values)), prefix_(std::move(prefix)) {}

  bool has(const std::string &key) const { return values_.contains(key) && !values_[key].is_null(); }

  double number(const std::string &key, std::optional<double> fallback = {}) {
    const json value = take(key, fallback ? json(*fallback) : json());
    if (!value.is_number() || value <= 0) refuse(key, value, "it must be a positive number");
    return value;
  }

  int64_t size(const std::string &key, std::optional<int64_t> fallback = {}, int64_t most = kMostSize) {
    const json value = take(key, fallback ? json(*fallback) : json());
    if (!value.is_number_integer() || value < 1 || value > most) {
      refuse(key, value, "it must be a whole number from 1 to " + std::to_string(most));
    }
    return value;
  }

  // The first choice is the default.
  json among(const std::string &key, const std::vector<json> &choices) {
    const json value = take(key, choices[0]);
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
      refuse(key, value, "the engine implements only " + json(choices).dump());
    }
    return value;
  }

  Settings section(const std::string &key) {
    const json value = take(key, json::object());
    if (!value.is_object()) refuse(key, value, "it must be an object");
    return {value, prefix_ + key + "."};
  }

  // Refuses what is left, unless it is switched off or its name matches `harmless`.
  void finish(const std::string &harmless = "") const {
    const std::regex pattern(harmless);
    for (const auto &[key, value] : values_.items()) {
      const bool off = value.is_null() || value == false;
      if (!off && !std::regex_match(key, pattern)) refuse(key, value, "the engine does not implement it");
    }
  }

  [[noreturn]] void refuse(const std::string &key, const json &value, const std::string &rule) const {
    fail(prefix_, key, " is ", value.is_null() ? "missing" : value.dump(), "; ", rule);
  }

 private:
  json take(const std::string &key, const json &fallback) {
    const json value = has(key) ? values_[key] : fallback;
    values_.erase(key);
    return value;
  }

  json values_;
  std::string prefix_;
};

// Llama 3.1 slows the pairs that turn less than `low` times over the original context, keeps those that turn more than
// `high` times, and blends between.
void scale_as_llama3(Settings &rope, const Config &config, std::vector<double> &frequencies) {
  const double factor = rope.number("factor"),
               context = rope.number("original_max_position_embeddings", config.max_positions);
  const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
  if (high <= low) rope.refuse("high_freq_factor", high, "it must be above low_freq_factor");
  for (double &frequency : frequencies) {
    const double turns = context * frequency / (2 * M_PI), kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

// transformers 4 writes rope_theta and rope_scaling, and transformers 5 has both in rope_parameters.
std::vector<double> read_rope(Settings &top, const Config &config) {
  Settings rope = top.section(top.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double theta = rope.number("rope_theta", top.number("rope_theta", 10000));
  std::vector<double> frequencies(config.head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = std::pow(theta, -2.0 * i / config.head_dim);
  if (rope.among(rope.has("rope_type") ? "rope_type" : "type", {"default", "llama3"}) == "llama3") {
    scale_as_llama3(rope, config, frequencies);
  }
  for (Settings *settings : {&top, &rope}) settings->among("partial_rotary_factor", {1});
  rope.finish("type");
  return frequencies;
}

// The checkpoint says how each weight is stored. This only rules out the schemes that also quantize activations.
void check_quantization(Settings settings) {
  settings.among("quant_method", {"bitsandbytes"});
  settings.among("load_in_8bit", {false});
  settings.finish("_?load_in_4bit|bnb_4bit_.*|llm_int8_.*");
}

}  // namespace

Config Config::read(const std::string &path) {
  std::ifstream file(path);
  if (!file) fail(path, " cannot be read");
  const auto check_limits = [&](int depth, json::parse_event_t event, const json &parsed) {
    if (depth > kMostDepth) fail(path, " nests more than ", kMostDepth, " arrays or objects");
    if (event == json::parse_event_t::key && parsed.get_ref<const std::string &>().size() > kLongestName) {
      fail(path, " has a key of more than ", kLongestName, " bytes");
    }
    return true;
  };
  json values;
  try {
    values = json::parse(file, check_limits);
  } catch (const std::ios::failure &error) {
    fail(path, " cannot be read: ", error.what());
  } catch (const json::exception &error) {
    fail(path, " is not JSON: ", error.what());
  }
  if (!values.is_object()) fail(path, " is not a JSON object");
  Settings top(values, path + ": ");
  top.among("model_type", {"llama"});
  top.among("architectures", {json::array({"LlamaForCausalLM"})});
  top.among("hidden_act", {"silu", "swish"});
  check_quantization(top.section("quantization_config"));

  Config config;
  config.vocabulary = top.size("vocab_size");
  config.hidden = top.size("hidden_size");
  config.intermediate = top.size("intermediate_size");
  config.layers = top.size("num_hidden_layers");
  config.heads = top.size("num_attention_heads");
  config.kv_heads = top.size("num_key_value_heads", config.heads);
  if (config.heads % config.kv_heads) top.refuse("num_key_value_heads", config.kv_heads, "it must divide the heads");
  config.head_dim = top.size("head_dim", config.hidden / config.heads);
  if (config.head_dim % 2) top.refuse("head_dim", config.head_dim, "it must be even");
  config.max_positions = top.size("max_position_embeddings", 2048, INT32_MAX);
  config.norm_eps = top.number("rms_norm_eps", 1e-6);
  config.tied_embeddings = top.among("tie_word_embeddings", {false, true});
  const json dtype = top.among(top.has("dtype") ? "dtype" : "torch_dtype", {"bfloat16", "float16", "float32"});
  config.dtype = dtype == "bfloat16" ? MXP_DTYPE_BF16 : dtype == "float16" ? MXP_DTYPE_F16 : MXP_DTYPE_F32;
  config.rope_frequencies = read_rope(top, config);
  // Records of the model's origin, and settings for training, for tokenizers and for other runtimes.
  top.finish(
      "_.*|.*_version|.*_token_id|torch_dtype|attention_dropout|initializer_range|pretraining_tp|use_cache|"
      "is_llama_config|transformers\\.js_config");
  return config;
}
