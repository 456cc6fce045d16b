#include "weights.h"

#include "common.h"

namespace {

size_t size_of(const mxp_weight &weight) {
  size_t bytes;
  MXP_CHECK(mxp_weight_size(&weight, &bytes));
  return bytes;
}

struct Loader {
  Device &device;
  const Config &config;
  Source &source;
  std::vector<Buffer> &memory;

  mxp_weight copy(const mxp_weight &stored, char *to) const {
    mxp_weight copied;
    MXP_CHECK(mxp_weight_copy(&stored, to, size_of(stored), &copied, sizeof copied, device.stream()));
    return copied;
  }

  void quantize(const mxp_weight &dense, const mxp_weight &to) const {
    mxp_quantize_args args = defaults(mxp_quantize_args_init);
    args.weight = &to, args.input = dense.data, args.input_dtype = dense.dtype, args.input_row_stride = dense.cols;
    MXP_CHECK(mxp_quantize_workspace(&args, device.stream(), &args.workspace_bytes));
    const Buffer workspace = device.allocate(args.workspace_bytes);
    args.workspace = workspace.get();
    MXP_CHECK(mxp_quantize(&args, device.stream()));
  }

  void decode(const mxp_weight &from, const mxp_weight &dense) const {
    mxp_dequantize_args args = defaults(mxp_dequantize_args_init);
    args.weight = &from, args.out = dense.data, args.out_dtype = dense.dtype, args.out_row_stride = dense.cols;
    MXP_CHECK(mxp_dequantize(&args, device.stream()));
  }

  // Puts a stored weight at `to`, in the format and type of `form`.
  mxp_weight convert(const mxp_weight &stored, const mxp_weight &form, char *to) const {
    if (stored.format == form.format && stored.dtype == form.dtype) return copy(stored, to);
    const Buffer staging = device.allocate(size_of(stored));
    const mxp_weight staged = copy(stored, staging.get());
    mxp_weight placed;
    MXP_CHECK(mxp_weight_place(&form, to, size_of(form), &placed, sizeof placed, device.stream()));
    form.format == MXP_FORMAT_DENSE ? decode(staged, placed) : quantize(staged, placed);
    return placed;
  }

  char *allocate(size_t bytes) const { return memory.emplace_back(device.allocate(bytes)).get(); }

  mxp_weight dense(const std::string &name, int64_t rows) const {
    const mxp_weight stored = source.get(name + ".weight", rows, config.hidden);
    const mxp_weight form = dense_weight(config.dtype, rows, config.hidden);
    return convert(stored, form, allocate(size_of(form)));
  }

  // The parts, each a name and its rows, share an allocation: dense ones that lie end to end take one launch.
  Linear linear(const std::vector<std::pair<std::string, int64_t>> &parts, int64_t cols,
                const std::optional<mxp_weight> &quantized) const {
    Linear stored, forms;
    size_t bytes = 0;
    for (const auto &[name, rows] : parts) {
      const mxp_weight &weight = stored.emplace_back(source.get(name + ".weight", rows, cols));
      const bool is_dense = weight.format == MXP_FORMAT_DENSE;
      if (quantized && !is_dense) fail(name, " is quantized already; --quantize needs a dense model");
      mxp_weight &form =
          forms.emplace_back(quantized.value_or(is_dense ? dense_weight(config.dtype, rows, cols) : weight));
      form.rows = rows, form.cols = cols;
      bytes += size_of(form);
    }
    char *next = allocate(bytes);
    Linear placed;
    for (size_t i = 0; i < parts.size(); next += size_of(forms[i++]))
      placed.push_back(convert(stored[i], forms[i], next));
    return placed;
  }

  Layer layer(int64_t index, const std::optional<mxp_weight> &quantized) const {
    const std::string prefix = "model.layers." + std::to_string(index) + ".";
    const std::string attention = prefix + "self_attn.", mlp = prefix + "mlp.";
    const int64_t q = config.heads * config.head_dim, kv = config.kv_heads * config.head_dim;
    const int64_t hidden = config.hidden, inner = config.intermediate;
    Layer layer;
    layer.attention_norm = dense(prefix + "input_layernorm", 1).data;
    layer.qkv =
        linear({{attention + "q_proj", q}, {attention + "k_proj", kv}, {attention + "v_proj", kv}}, hidden, quantized);
    layer.output = linear({{attention + "o_proj", hidden}}, q, quantized);
    layer.mlp_norm = dense(prefix + "post_attention_layernorm", 1).data;
    layer.gate_up = linear({{mlp + "gate_proj", inner}, {mlp + "up_proj", inner}}, hidden, quantized);
    layer.down = linear({{mlp + "down_proj", hidden}}, inner, quantized);
    return layer;
  }
};

}  // namespace

Weights Weights::load(Device &device, const Config &config, Source &source,
                      const std::optional<mxp_weight> &quantized) {
  Weights weights;
  const Loader loader{device, config, source, weights.memory};
  // A tied model may store its one table under either name.
  const bool only_head =
      config.tied_embeddings && source.has("lm_head.weight") && !source.has("model.embed_tokens.weight");
  const bool tied = only_head || (config.tied_embeddings && !source.has("lm_head.weight"));
  const mxp_weight embeddings = loader.dense(only_head ? "lm_head" : "model.embed_tokens", config.vocabulary);
  weights.embeddings = embeddings.data;
  for (int64_t i = 0; i < config.layers; ++i) weights.layers.push_back(loader.layer(i, quantized));
  weights.final_norm = loader.dense("model.norm", 1).data;
  weights.head = tied ? Linear{embeddings} : loader.linear({{"lm_head", config.vocabulary}}, config.hidden, {});
  source.finish();
  // The source may now be closed.
  MXP_CHECK(mxp_stream_synchronize(device.stream()));
  return weights;
}
