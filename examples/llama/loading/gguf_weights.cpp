// How llama.cpp's converter names and stores weights.

#include <cmath>

#include "common.h"
#include "formats.h"

namespace {

// transformers' names within a layer, and GGUF's. A module's ".weight" or ".bias" follows both.
constexpr std::pair<const char *, const char *> kModules[] = {
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm|pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {R"(self_attn.(\w+)_proj)", "attn_$1"},
    {R"(self_attn.(\w+)_(layer)?norm)", "attn_$1_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.(conv1d|norm|out)(_proj)?", "ssm_$1"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {R"(mlp.(\w+)_proj)", "ffn_$1"},
    {"mlp.(gate|router)", "ffn_gate_inp"},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {R"(mlp.experts.(\w+)_proj)", "ffn_$1_exps.weight"},
    {R"(mlp.experts.(\w+)_proj_bias)", "ffn_$1_exps.bias"},
    {R"(mlp.shared_experts?.(\w+)_proj)", "ffn_$1_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
};

// Llama's and DeepSeek's files call this norm ffn_norm. Gemma 3's, gpt-oss's and Qwen3.5's keep transformers' word.
bool has_post_attention_norm(const Config &config) {
  const auto *experts = std::get_if<ExpertsConfig>(&config.layers[0].feed_forward);
  return config.norm.offset != 0 || (experts && experts->gpt_oss_layout);
}

}  // namespace

std::string gguf_name(const std::string &name, const Config &config) {
  if (name == "embed_tokens.weight") return "token_embd.weight";
  if (name == "norm.weight") return "output_norm.weight";
  if (name == "lm_head.weight") return "output.weight";
  const char *parts = R"(layers\.(\d+)\.(.*?)(\.weight|\.bias)?)";
  const std::string module = *rewrite(name, parts, "$2");
  const auto within_layer = [&](const std::string &own) { return *rewrite(name, parts, "blk.$1." + own + "$3"); };
  if (module == "post_attention_layernorm" && has_post_attention_norm(config))
    return within_layer("post_attention_norm");
  for (const auto &[pattern, form] : kModules) {
    if (const auto own = rewrite(module, pattern, form)) return within_layer(*own);
  }
  return within_layer(module);
}

std::optional<Half> gguf_half(const std::string &name) {
  const bool is_first = matches(name, R"(.*(attn_qkv|ssm_beta)\.weight)");
  auto whole = rewrite(name, R"((.*)attn_(qkv|gate)\.weight)", "$1attn_qkv_gate.weight");
  if (!whole) whole = rewrite(name, R"((.*)ssm_(beta|alpha)\.weight)", "$1ssm_beta_alpha.weight");
  return whole ? std::optional(Half{*whole, is_first}) : std::nullopt;
}

void undo_gguf_conversion(const std::string &name, const Config &config, std::vector<float> &values) {
  // A norm's weight has its offset added. DeltaNet's norm has none.
  if (matches(name, R"((?!.*linear_attn).*norm\.weight)")) {
    for (float &value : values) value -= config.norm.offset;
  }
  if (matches(name, ".*A_log")) {
    for (float &value : values) value = std::log(-value);
  }
}
