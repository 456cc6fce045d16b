#include "model.h"

#include <cmath>

#include "common.h"

namespace {

// `[positions, frequencies]` values of cos or sin.
Buffer rope_table(Device &device, const Config &config, int64_t positions, double (*function)(double)) {
  std::vector<float> values;
  for (int64_t position = 0; position < positions; ++position) {
    for (const double frequency : config.rope_frequencies) values.push_back(function(position * frequency));
  }
  Buffer table = device.allocate(values.size() * sizeof(float));
  device.copy(table.get(), values.data(), values.size() * sizeof(float));
  return table;
}

// The arguments for all of a linear layer's weights at once.
struct Matmul {
  std::vector<mxp_matmul_product> products;
  mxp_matmul_args args = defaults(mxp_matmul_args_init);

  Matmul(const Linear &linear, const void *x, mxp_dtype x_dtype, int64_t rows, void *y, mxp_dtype y_dtype) {
    int64_t width = 0;
    for (const mxp_weight &weight : linear) {
      mxp_matmul_product &product = products.emplace_back(defaults(mxp_matmul_product_init));
      product.weight = &weight, product.y = static_cast<char *>(y) + bytes_of(y_dtype, width);
      width += weight.rows;
    }
    for (mxp_matmul_product &product : products) product.y_row_stride = width;
    args.x = x, args.x_dtype = x_dtype, args.m = rows, args.x_row_stride = linear[0].cols, args.y_dtype = y_dtype;
    args.products = products.data(), args.product_count = products.size(), args.product_size = sizeof products[0];
  }
};

}  // namespace

Model::Model(Device &device, const Config &config, const Weights &weights, const Limits &limits)
    : device_(device),
      config_(config),
      weights_(weights),
      limits_(limits),
      stream_(device.stream()),
      q_width_(config.heads * config.head_dim),
      qkv_width_(q_width_ + 2 * config.kv_heads * config.head_dim) {
  const auto rows_of = [&](int64_t width) { return device.allocate(bytes_of(config.dtype, limits.rows() * width)); };
  residual_ = rows_of(config.hidden), x_ = rows_of(config.hidden);
  qkv_ = rows_of(qkv_width_), attended_ = rows_of(q_width_);
  gate_up_ = rows_of(2 * config.intermediate), gated_ = rows_of(config.intermediate);
  cos_ = rope_table(device, config, limits.context, std::cos),
  sin_ = rope_table(device, config, limits.context, std::sin);

  // Each layer's keys, and its values, are [pages, heads, slots, head_dim].
  mxp_kv_cache cache = defaults(mxp_kv_cache_init);
  cache.dtype = config.dtype, cache.heads = config.kv_heads, cache.head_dim = config.head_dim;
  cache.pages = limits.sequences * limits.table_pages(), cache.page_size = limits.page_size;
  cache.k_strides[2] = cache.v_strides[2] = cache.head_dim;
  cache.k_strides[1] = cache.v_strides[1] = cache.page_size * cache.k_strides[2];
  cache.k_strides[0] = cache.v_strides[0] = cache.heads * cache.k_strides[1];
  const size_t side = bytes_of(config.dtype, cache.pages * cache.k_strides[0]);
  pages_ = device.allocate(2 * config.layers * side);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    cache.k = pages_.get() + 2 * layer * side, cache.v = pages_.get() + (2 * layer + 1) * side;
    caches_.push_back(cache);
  }
}

void Model::reserve(const Pass &largest) {
  size_t wanted;
  const mxp_attention_args args = attention(largest, caches_[0]);
  MXP_CHECK(mxp_attention_workspace(&args, stream_, &wanted));
  const auto ask = [&](const Linear &linear, mxp_dtype y_dtype) {
    size_t bytes;
    const Matmul matmul(linear, x_.get(), config_.dtype, largest.rows, x_.get(), y_dtype);
    MXP_CHECK(mxp_matmul_workspace(&matmul.args, stream_, &bytes));
    wanted = std::max(wanted, bytes);
  };
  for (const Layer &layer : weights_.layers) {
    for (const Linear *linear : {&layer.qkv, &layer.output, &layer.gate_up, &layer.down}) ask(*linear, config_.dtype);
  }
  ask(weights_.head, MXP_DTYPE_F32);
  if (wanted > workspace_bytes_) workspace_ = device_.allocate(wanted), workspace_bytes_ = wanted;
}

const char *Model::forward(const Pass &pass) {
  const int64_t rows = pass.rows;
  char *const x = x_.get(), *const residual = residual_.get();
  embed(pass.tokens, rows, residual);
  normalize(residual, nullptr, weights_.layers[0].attention_norm, rows);
  for (int64_t i = 0; i < config_.layers; ++i) {
    const Layer &layer = weights_.layers[i];
    multiply(layer.qkv, x, rows, qkv_.get(), config_.dtype);
    rotate_and_store(pass, caches_[i]);
    const mxp_attention_args args = attention(pass, caches_[i]);
    MXP_CHECK(mxp_attention(&args, stream_));
    multiply(layer.output, attended_.get(), rows, x, config_.dtype);
    normalize(x, residual, layer.mlp_norm, rows);

    multiply(layer.gate_up, x, rows, gate_up_.get(), config_.dtype);
    gate(rows);
    multiply(layer.down, gated_.get(), rows, x, config_.dtype);
    normalize(x, residual, i + 1 < config_.layers ? weights_.layers[i + 1].attention_norm : weights_.final_norm, rows);
  }
  return x;
}

void Model::head(const void *hidden, int64_t rows, float *logits) {
  multiply(weights_.head, hidden, rows, logits, MXP_DTYPE_F32);
}

void Model::gather(const void *table, int64_t table_rows, const int32_t *indices, int64_t rows, void *out) {
  mxp_gather_args args = defaults(mxp_gather_args_init);
  args.dtype = config_.dtype, args.rows = rows, args.cols = args.table_stride = args.out_stride = config_.hidden;
  args.table = table, args.table_rows = table_rows, args.indices = indices, args.out = out;
  MXP_CHECK(mxp_gather(&args, stream_));
}

void Model::embed(const int32_t *tokens, int64_t rows, void *out) {
  mxp_dequantize_args args = defaults(mxp_dequantize_args_init);
  args.weight = &weights_.embeddings, args.indices = tokens, args.index_count = rows;
  args.out = out, args.out_dtype = config_.dtype, args.out_row_stride = config_.hidden;
  MXP_CHECK(mxp_dequantize(&args, stream_));
}

// Into x_. With a residual, x is first added to that, and the sum is normalized.
void Model::normalize(const void *x, void *residual, const void *weight, int64_t rows) {
  mxp_rms_norm_args args = defaults(mxp_rms_norm_args_init);
  args.dtype = config_.dtype, args.rows = rows, args.eps = config_.norm_eps;
  args.cols = args.x_stride = args.residual_stride = args.y_stride = config_.hidden;
  args.x = x, args.residual = residual, args.weight = weight, args.y = x_.get();
  MXP_CHECK(mxp_rms_norm(&args, stream_));
}

void Model::multiply(const Linear &linear, const void *x, int64_t rows, void *y, mxp_dtype y_dtype) {
  Matmul matmul(linear, x, config_.dtype, rows, y, y_dtype);
  matmul.args.workspace = workspace_.get(), matmul.args.workspace_bytes = workspace_bytes_;
  MXP_CHECK(mxp_matmul(&matmul.args, stream_));
}

// One launch rotates the queries in place, and the keys on their way to the cache with the values.
void Model::rotate_and_store(const Pass &pass, const mxp_kv_cache &cache) {
  mxp_rope_args rope = defaults(mxp_rope_args_init);
  rope.dtype = config_.dtype, rope.tokens = pass.rows, rope.heads = config_.heads, rope.head_dim = config_.head_dim;
  rope.x = qkv_.get(), rope.x_strides[0] = qkv_width_, rope.x_strides[1] = config_.head_dim;
  rope.cos = cos_.get(), rope.sin = sin_.get(), rope.table_dtype = MXP_DTYPE_F32, rope.high_precision = 1;
  rope.table_stride = config_.head_dim / 2, rope.table_rows = limits_.context, rope.positions = pass.positions;
  rope.interleaved = config_.rope_interleaved;

  mxp_cache_write_args args = defaults(mxp_cache_write_args_init);
  args.dtype = config_.dtype, args.cache = &cache, args.rope = &rope, args.tokens = pass.rows;
  args.k = qkv_.get() + bytes_of(config_.dtype, q_width_);
  args.v = qkv_.get() + bytes_of(config_.dtype, q_width_ + config_.kv_heads * config_.head_dim);
  args.k_strides[0] = args.v_strides[0] = qkv_width_, args.k_strides[1] = args.v_strides[1] = config_.head_dim;
  args.sequences = pass.sequences, args.cu_seqlens = pass.starts, args.lengths = pass.lengths;
  args.block_table = pass.block_table, args.block_table_stride = args.table_pages = limits_.table_pages();
  MXP_CHECK(mxp_cache_write(&args, stream_));
}

mxp_attention_args Model::attention(const Pass &pass, const mxp_kv_cache &cache) const {
  mxp_attention_args args = defaults(mxp_attention_args_init);
  args.dtype = config_.dtype, args.causal = 1, args.batch = pass.sequences;
  args.q_heads = config_.heads, args.kv_heads = config_.kv_heads, args.head_dim = config_.head_dim;
  args.q = qkv_.get(), args.q_strides[0] = args.q_strides[2] = qkv_width_;
  args.out = attended_.get(), args.out_strides[0] = args.out_strides[2] = q_width_;
  args.q_strides[1] = args.out_strides[1] = config_.head_dim;
  args.q_length = pass.starts ? pass.rows : 1, args.cu_seqlens_q = pass.starts, args.max_q_length = pass.most_rows;
  args.cache = &cache, args.kv_lengths = pass.lengths, args.max_kv_length = pass.most_length;
  args.block_table = pass.block_table, args.block_table_stride = args.table_pages = limits_.table_pages();
  args.workspace = workspace_.get(), args.workspace_bytes = workspace_bytes_;
  return args;
}

void Model::gate(int64_t rows) {
  mxp_gate_args args = defaults(mxp_gate_args_init);
  args.dtype = config_.dtype, args.kind = MXP_GATE_SILU, args.rows = rows;
  args.cols = args.out_stride = config_.intermediate, args.gate_stride = args.up_stride = 2 * config_.intermediate;
  args.gate = gate_up_.get(), args.up = gate_up_.get() + bytes_of(config_.dtype, config_.intermediate),
  args.out = gated_.get();
  MXP_CHECK(mxp_gate(&args, stream_));
}
