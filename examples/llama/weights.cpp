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

  size_t room_for(const mxp_weight &form) const {
    size_t bytes;
    MXP_CHECK(mxp_weight_repack_size(&form, device.stream(), &bytes));
    return bytes;
  }

  // The same, in the layout that the device multiplies fastest.
  mxp_weight repack(const mxp_weight &stored, const mxp_weight &form, char *to) const {
    if (form.format == MXP_FORMAT_DENSE) return convert(stored, form, to);
    const Buffer staging = device.allocate(size_of(form));
    mxp_weight weight = convert(stored, form, staging.get());
    MXP_CHECK(mxp_weight_repack(&weight, to, room_for(form), &weight, sizeof weight, device.stream()));
    return weight;
  }

  char *allocate(size_t bytes) const { return memory.emplace_back(device.allocate(bytes)).get(); }

  const void *norm(const std::string &name) const {
    const mxp_weight stored = source.get(name + ".weight", 1, config.hidden);
    const mxp_weight form = dense_weight(config.dtype, 1, config.hidden);
    return convert(stored, form, allocate(size_of(form))).data;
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
      bytes += room_for(form);
    }
    char *next = allocate(bytes);
    Linear placed;
    for (size_t i = 0; i < parts.size(); next += room_for(forms[i++]))
      placed.push_back(repack(stored[i], forms[i], next));
    return placed;
  }

  Layer layer(int64_t index, const std::optional<mxp_weight> &quantized) const {
    const Names &names = config.names;
    const std::string prefix = names.layers + std::to_string(index) + ".";
    const int64_t q = config.heads * config.head_dim, kv = config.kv_heads * config.head_dim;
    const int64_t hidden = config.hidden, inner = config.intermediate;
    Layer layer;
    layer.attention_norm = norm(prefix + names.attention_norm);
    layer.qkv = linear({{prefix + names.q, q}, {prefix + names.k, kv}, {prefix + names.v, kv}}, hidden, quantized);
    layer.output = linear({{prefix + names.output, hidden}}, q, quantized);
    layer.mlp_norm = norm(prefix + names.mlp_norm);
    layer.gate_up = linear({{prefix + names.gate, inner}, {prefix + names.up, inner}}, hidden, quantized);
    layer.down = linear({{prefix + names.down, hidden}}, inner, quantized);
    return layer;
  }
};

}  // namespace

Weights Weights::load(Device &device, const Config &config, Source &source,
                      const std::optional<mxp_weight> &quantized) {
  Weights weights;
  const Loader loader{device, config, source, weights.memory};
  const Names &names = config.names;
  const auto has = [&](const std::string &name) { return source.has(name + ".weight"); };
  const auto table = [&](const char *name) { return loader.linear({{name, config.vocabulary}}, config.hidden, {}); };
  // A tied model may store its one table under either name.
  const bool only_head = config.tied_embeddings && has(names.head) && !has(names.embeddings);
  const bool tied = only_head || (config.tied_embeddings && !has(names.head));
  weights.embeddings = table(only_head ? names.head : names.embeddings)[0];
  for (int64_t i = 0; i < config.layers; ++i) weights.layers.push_back(loader.layer(i, quantized));
  weights.final_norm = loader.norm(names.final_norm);
  weights.head = tied ? Linear{weights.embeddings} : table(names.head);
  source.finish();
  // The source may now be closed.
  MXP_CHECK(mxp_stream_synchronize(device.stream()));
  return weights;
}
