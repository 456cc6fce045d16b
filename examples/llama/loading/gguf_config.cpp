// Reads a configuration from a GGUF file's metadata, by giving llama.cpp's keys the names and defaults of
// transformers'.

#include <iomanip>

#include "architectures/architectures.h"
#include "common.h"
#include "formats.h"
#include "mixprec.hpp"

namespace {

constexpr std::pair<const char *, const char *> kKeys[] = {
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.causal", "is_causal"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"rope.scaling.type", "rope_scaling.rope_type"},
    {"rope.scaling.factor", "rope_scaling.factor"},
    {"rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow"},
    {"rope.scaling.yarn_truncate", "rope_scaling.truncate"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"leading_dense_block_count", "first_k_dense_replace"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
};

// Gives a setting that the file only implies.
template <class Value>
void derive(Settings &settings, const char *key, Value value) {
  settings.defaults(text(std::setprecision(17), "{\"", key, "\": ", value, "}"));
}

Config gguf_llama(Settings &settings) {
  for (const char *key : {"num_local_experts", "num_experts_per_tok"}) settings.expect(key, "0");
  Config config = read_llama(settings);
  // The converter reorders the rows of q and k.
  for (LayerConfig &layer : config.layers) std::get<AttentionConfig>(layer.mixer).rotary.interleaved = true;
  return config;
}

Config gguf_qwen3_moe(Settings &settings) {
  settings.defaults(R"({"norm_topk_prob": true})");
  return read_qwen3_moe(settings);
}

// The file lacks the softmax scale. Only the largest model's, of 62 layers, does not follow from head_dim.
Config gguf_gemma3(Settings &settings) {
  const int64_t share = settings.size("hidden_size") / settings.size("num_attention_heads");
  const bool is_largest = settings.size("num_hidden_layers") == 62;
  derive(settings, "query_pre_attn_scalar", is_largest ? share : settings.size("head_dim"));
  if (!settings.has("sliding_window")) derive(settings, "sliding_window_pattern", 1);
  return read_gemma3(settings);
}

Config gguf_gpt_oss(Settings &settings) {
  settings.section("rope_scaling").defaults(R"({"truncate": false})");
  settings.expect("moe_intermediate_size", text(settings.size("intermediate_size")));
  return read_gpt_oss(settings);
}

Config gguf_deepseek2(Settings &settings) {
  constexpr int64_t kSigmoid = 2;
  if (settings.count("expert_gating_func") != kSigmoid)
    settings.refuse("expert_gating_func", "the engine implements only 2, DeepSeek-V3's sigmoid");
  settings.defaults(R"({"q_lora_rank": null, "n_shared_experts": 0, "n_group": 1, "topk_group": 1,
                        "routed_scaling_factor": 1, "norm_topk_prob": false, "first_k_dense_replace": 0})");
  // In newer files, the plain lengths are those of the cache.
  const bool is_newer = settings.has("attention.key_length_mla");
  settings.rename(is_newer ? "attention.value_length_mla" : "attention.value_length", "v_head_dim");
  settings.rename("rope.dimension_count", "qk_rope_head_dim");
  const int64_t key_length = settings.size(is_newer ? "attention.key_length_mla" : "head_dim");
  derive(settings, "qk_nope_head_dim", key_length - settings.size("qk_rope_head_dim"));
  settings.ignore(R"(attention\.value_length)");
  if (settings.has("rope.scaling.yarn_log_multiplier")) {
    const double mscale = 10 * settings.number("rope.scaling.yarn_log_multiplier");
    for (const char *key : {"rope_scaling.mscale", "rope_scaling.mscale_all_dim"}) derive(settings, key, mscale);
  }
  return read_deepseek_v3(settings);
}

template <Config (*kRead)(Settings &)>
Config gguf_qwen35(Settings &settings) {
  derive(settings, "linear_value_head_dim", settings.size("ssm.inner_size") / settings.size("linear_num_value_heads"));
  derive(settings, "partial_rotary_factor", settings.number("rope.dimension_count") / settings.size("head_dim"));
  if (settings.has("attention.recurrent_layers")) {
    std::string types;
    for (const std::string &is_recurrent :
         settings.each_among("attention.recurrent_layers", {"true", "false"}, settings.size("num_hidden_layers")))
      types += text(types.empty() ? "" : ",", is_recurrent == "true" ? "\"linear_attention\"" : "\"full_attention\"");
    derive(settings, "layer_types", "[" + types + "]");
  }
  settings.ignore(R"(rope\.dimension_sections)");
  Config config = kRead(settings);
  for (LayerConfig &layer : config.layers) {
    if (auto *delta_net = std::get_if<DeltaNetConfig>(&layer.mixer)) delta_net->tiled_heads = true;
  }
  return config;
}

struct Architecture {
  const char *name;
  Config (*read)(Settings &);
};

constexpr Architecture kArchitectures[] = {
    {"llama", gguf_llama},
    {"qwen2", read_qwen2},
    {"qwen3", read_qwen3},
    {"qwen3moe", gguf_qwen3_moe},
    {"gemma3", gguf_gemma3},
    {"gpt-oss", gguf_gpt_oss},
    {"deepseek2", gguf_deepseek2},
    {"qwen35", gguf_qwen35<read_qwen3_5>},
    {"qwen35moe", gguf_qwen35<read_qwen3_5_moe>},
};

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

// The file names no type for the activations, so an unquantized model runs in that of its layers.
mxp::DType dtype_of(const mxp::Checkpoint &checkpoint, const std::string &architecture) {
  const std::optional<mxp::Weight> query = find(checkpoint, "blk.0.attn_q.weight");
  if (!query || query->format() != mxp::Format::Dense) return mxp::DType::Bf16;
  // Gemma 3's activations overflow f16.
  return architecture == "gemma3" && query->dtype() == mxp::DType::F16 ? mxp::DType::Bf16 : query->dtype();
}

}  // namespace

Config read_gguf_config(const std::string &path) {
  const mxp::Checkpoint checkpoint = *mxp::Checkpoint::open(path);
  Settings general = Settings::from_gguf(checkpoint, path, "general.");
  if (!general.has("architecture")) general.refuse("architecture", "a model is a GGUF file or a folder");
  const Architecture &architecture = choose(general, "architecture", kArchitectures);

  Settings settings = Settings::from_gguf(checkpoint, path, text(architecture.name, "."));
  for (const auto &[theirs, ours] : kKeys) settings.rename(theirs, ours);
  if (const auto embeddings = find(checkpoint, "token_embd.weight")) derive(settings, "vocab_size", embeddings->rows());
  const int64_t heads = settings.size("num_attention_heads");
  derive(settings, "num_key_value_heads", heads);
  derive(settings, "head_dim", settings.size("hidden_size") / heads);
  settings.ignore(R"(rope\.scaling\.finetuned)");

  Config config = architecture.read(settings);
  // The blocks for multi-token prediction come last.
  const size_t unused = settings.count("nextn_predict_layers");
  if (unused >= config.layers.size()) settings.refuse("nextn_predict_layers", "it must be less than block_count");
  config.layers.resize(config.layers.size() - unused);
  const std::optional<mxp::Weight> divisors = find(checkpoint, "rope_freqs.weight");
  for (LayerConfig &layer : config.layers) {
    auto *attention = std::get_if<AttentionConfig>(&layer.mixer);
    if (!attention) continue;
    settings.expect("attention.value_length", text(attention->head_dim));
    settings.expect("rope.dimension_count", text(2 * attention->rotary.frequencies.size()));
    if (divisors) scale_frequencies(*divisors, attention->rotary.frequencies);
  }
  config.tied_embeddings = !find(checkpoint, "output.weight");
  config.dtype = dtype_of(checkpoint, architecture.name);
  settings.finish();
  return config;
}
