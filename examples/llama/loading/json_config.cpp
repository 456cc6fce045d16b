// Reads a configuration from transformers' config.json.

#include "architectures/architectures.h"
#include "common.h"
#include "formats.h"

namespace {

struct ModelType {
  const char *name, *model_class;
  Config (*read)(Settings &);
  // A multimodal model has its language model, of this type, in text_config.
  const char *text_type = nullptr;
};

constexpr ModelType kModelTypes[] = {
    {"llama", "LlamaForCausalLM", read_llama},
    {"mistral", "MistralForCausalLM", read_mistral},
    {"mistral3", "Mistral3ForConditionalGeneration", read_mistral, "mistral"},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3},
    {"gemma3", "Gemma3ForConditionalGeneration", read_gemma3, "gemma3_text"},
    {"gpt_oss", "GptOssForCausalLM", read_gpt_oss},
    {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", read_qwen3_5},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", read_qwen3_5, "qwen3_5_text"},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", read_qwen3_5_moe},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", read_qwen3_5_moe, "qwen3_5_moe_text"},
};

mxp::DType read_dtype(Settings &settings) {
  const char *key = settings.has("dtype") ? "dtype" : "torch_dtype";
  const std::string name = settings.among(key, {"bfloat16", "float16", "float32"});
  return name == "bfloat16" ? mxp::DType::Bf16 : name == "float16" ? mxp::DType::F16 : mxp::DType::F32;
}

Config read_language_model(Settings &settings, const ModelType &type) {
  Config config = type.read(settings);
  config.dtype = read_dtype(settings);
  // The library reads these, and refuses the weights of a scheme that it lacks.
  for (const char *key : {"quantization_config", "compression_config"}) settings.section(key).ignore(".*");
  settings.finish();
  return config;
}

// What lies outside text_config concerns the other inputs, and is not read.
Config read_multimodal(Settings &outer, const ModelType &type) {
  Settings inner = outer.section("text_config");
  inner.among("model_type", {type.text_type});

  inner.ignore("architectures");
  Config config = read_language_model(inner, type);
  // transformers' multimodal classes do not cap their logits.
  config.logit_cap.reset();
  config.tied_embeddings |= outer.flag("tie_word_embeddings");
  if (outer.has("dtype") || outer.has("torch_dtype")) config.dtype = read_dtype(outer);
  return config;
}

}  // namespace

Config read_json_config(const std::string &path) {
  Settings settings = Settings::from_json(path);
  const ModelType &type = choose(settings, "model_type", kModelTypes);
  settings.expect("architectures", text("[\"", type.model_class, "\"]"));
  return type.text_type ? read_multimodal(settings, type) : read_language_model(settings, type);
}
