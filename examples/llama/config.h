// What a model is made of. architectures/ fills this in, and blocks/ has a class for each kind of block.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "mixprec/enums.hpp"

// RMSNorm, which multiplies by `offset + weight`.
struct NormConfig {
  double eps, offset = 0;
};

struct RotaryConfig {
  // The angle that each pair turns by from one position to the next. The rest of a head is left as it is.
  std::vector<double> frequencies;
  // Multiplies cos and sin.
  double amplitude = 1;
  // Whether a pair is two neighbours, and not one element of each half.
  bool interleaved = false;
};

struct AttentionConfig {
  int64_t heads, kv_heads, head_dim;
  double scale;
  RotaryConfig rotary;
  // The keys that a query sees, with its own, or 0 for all.
  int64_t window = 0;
  bool qkv_bias = false, output_bias = false, qk_norm = false, sinks = false;
  // Whether each head of q_proj has a second half, whose sigmoid multiplies that head's output.
  bool output_gate = false;
};

struct LatentAttentionConfig {
  // With a `q_rank` of 0, the queries are not compressed.
  int64_t heads, q_rank, kv_rank;
  // A head of q or k has `nope_dim` elements, and then `rope_dim` that are rotated.
  int64_t nope_dim, rope_dim, value_dim;
  double scale;
  RotaryConfig rotary;
  NormConfig latent_norm;
  bool bias;
};

struct DeltaNetConfig {
  int64_t key_heads, value_heads, key_dim, value_dim, conv_width;
  // Whether value head h uses key head `h % key_heads`, as in GGUF. Otherwise neighbours share one.
  bool tiled_heads = false;
};

// `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`. Each number may be 0 for none.
struct Gating {
  mxp::Activation activation;
  float alpha = 0, limit = 0, offset = 0;
};

struct MlpConfig {
  int64_t width;
  Gating gating;
  bool bias = false;
};

// An MLP that every token goes through, beside its experts.
struct SharedExpertConfig {
  std::string name;
  MlpConfig mlp;
  // Whether the sigmoid of a projection multiplies its output.
  bool gated;
};

struct ExpertsConfig {
  int64_t count, chosen;
  // With its bias, the router has one too.
  MlpConfig mlp;
  std::string router = "gate";
  mxp::Scoring scoring = mxp::Scoring::Softmax;
  bool renormalize = true, selection_bias = false;
  int64_t groups = 0, top_groups = 0;
  double scale = 1;
  // Whether the gate's and the up projection's outputs alternate, and dense experts are stored as `[inputs, outputs]`.
  bool gpt_oss_layout = false;
  std::optional<SharedExpertConfig> shared;
};

// A mixer passes information between tokens. A feed-forward block takes each token alone.
struct LayerConfig {
  std::variant<AttentionConfig, LatentAttentionConfig, DeltaNetConfig> mixer;
  std::variant<MlpConfig, ExpertsConfig> feed_forward;
};

struct Config {
  // From a model's folder or GGUF file. Refuses, by its name, any setting that the engine does not implement.
  static Config read(const std::string &path);

  int64_t vocabulary, hidden, max_positions;
  // Of the activations, the cache and the dense weights.
  mxp::DType dtype;
  NormConfig norm;
  // Whether each block's output is normalized too, before it joins the residual.
  bool branch_norms = false;
  bool tied_embeddings;
  std::optional<double> embedding_scale;
  // The logits become `cap * tanh(logit / cap)`.
  std::optional<double> logit_cap;
  std::vector<LayerConfig> layers;
};
