// Reads a configuration from transformers' config.json.

#include <algorithm>
#include <cmath>
#include <fstream>

#include "common.h"
#include "config.h"
#include "settings.h"

namespace {

using nlohmann::json;

// Copying, comparing and printing a JSON value all recurse.
constexpr int kMostDepth = 64;

constexpr Names kNames = {
    "model.embed_tokens", "model.norm",       "lm_head",          "model.layers.",    "input_layernorm",
    "self_attn.q_proj",   "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj", "post_attention_layernorm",
    "mlp.gate_proj",      "mlp.up_proj",      "mlp.down_proj"};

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
  std::vector<double> frequencies = unscaled_frequencies(theta, config.head_dim);
  if (rope.among(rope.has("rope_type") ? "rope_type" : "type", {"default", "llama3"}) == "llama3") {
    scale_as_llama3(rope, config, frequencies);
  }
  for (Settings *settings : {&top, &rope}) settings->among("partial_rotary_factor", {1});
  rope.finish("type");
  return frequencies;
}

}  // namespace

Config Config::from_json(const std::string &path) {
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
  // The library reads these, and refuses the weights of a scheme that it lacks.
  for (const char *key : {"quantization_config", "compression_config"}) top.section(key);

  Config config;
  config.names = kNames;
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
  config.dtype = dtype == "bfloat16" ? mxp::DType::Bf16 : dtype == "float16" ? mxp::DType::F16 : mxp::DType::F32;
  config.rope_interleaved = false;
  config.rope_frequencies = read_rope(top, config);
  // Records of the model's origin, and settings for training, for tokenizers and for other runtimes.
  top.finish(
      "_.*|.*_version|.*_token_id|torch_dtype|attention_dropout|initializer_range|pretraining_tp|use_cache|"
      "is_llama_config|transformers\\.js_config");
  return config;
}
