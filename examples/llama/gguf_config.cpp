// Reads a configuration from a GGUF file's metadata, under llama.cpp's keys.

#include "common.h"
#include "config.h"
#include "settings.h"

namespace {

using nlohmann::json;

constexpr Names kNames = {"token_embd", "output_norm", "output",   "blk.",     "attn_norm", "attn_q",  "attn_k",
                          "attn_v",     "attn_output", "ffn_norm", "ffn_gate", "ffn_up",    "ffn_down"};

json as_json(const mxp_value &value) {
  switch (value.kind) {
    case MXP_VALUE_INTEGER:
      return value.integer;
    case MXP_VALUE_REAL:
      return value.real;
    case MXP_VALUE_BOOL:
      return value.integer != 0;
    case MXP_VALUE_STRING:
      return std::string(static_cast<const char *>(value.data), value.bytes);
    default:
      return "an array";
  }
}

// The values whose keys start with `prefix`. Others describe the file or the tokenizer.
Settings section(const mxp::Checkpoint &checkpoint, const std::string &path, const std::string &prefix) {
  json values = json::object();
  for (const std::string &key : checkpoint.metadata_keys()) {
    if (key.rfind(prefix, 0) == 0) values[key.substr(prefix.size())] = as_json(*checkpoint.metadata(key));
  }
  return {values, path + ": " + prefix};
}

std::optional<mxp::Weight> find(const mxp::Checkpoint &checkpoint, const char *name) {
  const mxp::Result<mxp::Weight> weight = checkpoint.get(name);
  if (weight.status() == mxp::Status::NotFound) return {};
  return *weight;
}

// Llama 3.1's scaling is stored as its result: a divisor for each frequency.
void scale_frequencies(const mxp::Weight &stored, std::vector<double> &frequencies) {
  std::vector<float> divisors(frequencies.size());
  if (stored.experts() > 1 || stored.rows() != 1 || stored.cols() != int64_t(divisors.size())) {
    fail("rope_freqs.weight must be a vector of ", divisors.size(), " values");
  }
  mxp::Dequantize(stored, {divisors.data(), {1, stored.cols()}}).run(MXP_STREAM_HOST);
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors[i];
}

}  // namespace

Config Config::from_gguf(const std::string &path) {
  const mxp::Checkpoint checkpoint = *mxp::Checkpoint::open(path);
  Settings general = section(checkpoint, path, "general.");
  if (!general.has("architecture")) general.refuse("architecture", {}, "a model is a GGUF file or a folder");
  general.among("architecture", {"llama"});
  Settings llama = section(checkpoint, path, "llama.");

  Config config;
  config.names = kNames;
  const std::optional<mxp::Weight> embeddings = find(checkpoint, "token_embd.weight");
  config.vocabulary = llama.size("vocab_size", embeddings ? std::optional(embeddings->rows()) : std::nullopt);
  config.hidden = llama.size("embedding_length");
  config.intermediate = llama.size("feed_forward_length");
  config.layers = llama.size("block_count");
  config.heads = llama.size("attention.head_count");
  config.kv_heads = llama.size("attention.head_count_kv", config.heads);
  if (config.heads % config.kv_heads)
    llama.refuse("attention.head_count_kv", config.kv_heads, "it must divide the heads");
  config.head_dim = llama.size("attention.key_length", config.hidden / config.heads);
  if (config.head_dim % 2) llama.refuse("attention.key_length", config.head_dim, "it must be even");
  for (const char *key : {"attention.value_length", "rope.dimension_count"}) llama.among(key, {config.head_dim});
  config.max_positions = llama.size("context_length", {}, INT32_MAX);
  config.norm_eps = llama.number("attention.layer_norm_rms_epsilon");
  config.tied_embeddings = !find(checkpoint, "output.weight");
  // The file names no type for the activations, so an unquantized model runs in that of its layers.
  const std::optional<mxp::Weight> query = find(checkpoint, "blk.0.attn_q.weight");
  config.dtype = query && query->format() == mxp::Format::Dense ? query->dtype() : mxp::DType::Bf16;

  config.rope_interleaved = true;
  config.rope_frequencies = unscaled_frequencies(llama.number("rope.freq_base", 10000), config.head_dim);
  if (const auto divisors = find(checkpoint, "rope_freqs.weight"))
    scale_frequencies(*divisors, config.rope_frequencies);
  llama.among("rope.scaling.type", {"none"});
  for (const char *key : {"expert_count", "expert_used_count"}) llama.among(key, {0});
  llama.finish();
  return config;
}
