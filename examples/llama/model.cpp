#include "model.h"

#include <cmath>

#include "common.h"

namespace {

// `[positions, frequencies]` values of cos or sin.
mxp::Tensor rope_table(Device &device, const Config &config, int64_t positions, double (*function)(double)) {
  std::vector<float> values;
  for (int64_t position = 0; position < positions; ++position) {
    for (const double frequency : config.rope_frequencies) values.push_back(function(position * frequency));
  }
  const mxp::Tensor table = device.tensor(mxp::DType::F32, {positions, config.head_dim / 2});
  device.copy(table.data(), values.data(), values.size() * sizeof(float));
  return table;
}

mxp::Tensor rows_of(const Pass &pass, const mxp::Tensor &buffer) { return buffer.slice(0, 0, pass.tokens.size(0)); }

}  // namespace

Model::Model(Device &device, const Config &config, const Weights &weights, const Limits &limits)
    : device_(device), config_(config), weights_(weights), stream_(device.stream()) {
  const auto buffer = [&](int64_t width) { return device.tensor(config.dtype, {limits.rows(), width}); };
  residual_ = buffer(config.hidden);
  x_ = buffer(config.hidden);
  qkv_ = buffer((config.heads + 2 * config.kv_heads) * config.head_dim);
  attended_ = buffer(config.heads * config.head_dim);
  gate_up_ = buffer(2 * config.intermediate);
  gated_ = buffer(config.intermediate);
  cos_ = rope_table(device, config, limits.context, std::cos);
  sin_ = rope_table(device, config, limits.context, std::sin);
  const int64_t pages = limits.sequences * limits.table_pages();
  for (mxp::Tensor *side : {&keys_, &values_})
    *side = device.tensor(config.dtype, {config.layers, pages, config.kv_heads, limits.page_size, config.head_dim});
}

// All of a linear layer's weights at once, with their outputs side by side.
mxp::Matmul Model::matmul(const Linear &linear, const mxp::Tensor &x, const mxp::Tensor &y) const {
  int64_t column = linear[0].rows();
  mxp::Matmul all(x, linear[0], y.slice(1, 0, column));
  for (size_t i = 1; i < linear.size(); column += linear[i++].rows())
    all.also(linear[i], y.slice(1, column, linear[i].rows()));
  return all.quantize_x(config_.quantize_x);
}

// `[rows, count, head_dim]` of the queries, keys and values, which lie side by side.
mxp::Tensor Model::heads(const Pass &pass, int64_t first, int64_t count) const {
  return rows_of(pass, qkv_).split(1, config_.head_dim).slice(1, first, count);
}

// One launch rotates the queries in place, and the keys on their way to the cache with the values.
void Model::rotate_and_store(const Pass &pass, int64_t layer) {
  const int64_t q = config_.heads, kv = config_.kv_heads;
  mxp::RopeCacheWrite write(heads(pass, 0, q), heads(pass, q, kv), heads(pass, q + kv, kv), keys_[layer],
                            values_[layer], cos_, sin_, pass.positions);
  if (pass.starts) write.cu_seqlens(*pass.starts);
  write.block_table(pass.block_table)
      .lengths(pass.lengths)
      .interleaved(config_.rope_interleaved)
      .high_precision()
      .run(stream_);
}

template <class Use>
void Model::with_attention(const Pass &pass, int64_t layer, Use use) const {
  const mxp::Tensor q = heads(pass, 0, config_.heads), out = rows_of(pass, attended_).split(1, config_.head_dim);
  const mxp::Tensor k = keys_[layer], v = values_[layer];
  const auto finish = [&](auto attention) {
    use(attention.causal().max_q_length(pass.most_rows).max_kv_length(pass.most_length));
  };
  if (pass.starts) return finish(mxp::PackedPagedAttention(q, k, v, pass.block_table, pass.lengths, *pass.starts, out));
  // Splitting the heads by 1 gives each sequence an axis for its one token.
  finish(mxp::PagedAttention(q.split(1, 1), k, v, pass.block_table, pass.lengths, out.split(1, 1)));
}

void Model::reserve(const Pass &largest) {
  size_t wanted = 0;
  const auto ask = [&](const auto &operation) { wanted = std::max(wanted, *operation.workspace_bytes(stream_)); };
  const auto rows = [&](const mxp::Tensor &buffer) { return rows_of(largest, buffer); };
  with_attention(largest, 0, ask);
  for (const Layer &layer : weights_.layers) {
    ask(matmul(layer.qkv, rows(x_), rows(qkv_)));
    ask(matmul(layer.output, rows(attended_), rows(x_)));
    ask(matmul(layer.gate_up, rows(x_), rows(gate_up_)));
    ask(matmul(layer.down, rows(gated_), rows(x_)));
  }
  ask(matmul(weights_.head, rows(x_), {x_.data(), mxp::DType::F32, {largest.tokens.size(0), config_.vocabulary}}));
  if (wanted > workspace_.size()) workspace_ = device_.allocate(wanted);
}

mxp::Tensor Model::forward(const Pass &pass) {
  const mxp::Tensor x = rows_of(pass, x_), residual = rows_of(pass, residual_);
  const mxp::Tensor gate_up = rows_of(pass, gate_up_), gated = rows_of(pass, gated_);
  const int64_t inner = config_.intermediate;
  const auto run = [&](const auto &operation) { operation.run(stream_, workspace_); };
  const auto add_and_normalize = [&](const mxp::Tensor &weight) {
    run(mxp::RmsNorm(x, x).residual(residual).weight(weight).eps(config_.norm_eps));
  };
  run(mxp::Embedding(weights_.embeddings, pass.tokens, residual));
  run(mxp::RmsNorm(residual, x).weight(weights_.layers[0].attention_norm).eps(config_.norm_eps));
  for (int64_t i = 0; i < config_.layers; ++i) {
    const Layer &layer = weights_.layers[i];
    run(matmul(layer.qkv, x, rows_of(pass, qkv_)));
    rotate_and_store(pass, i);
    with_attention(pass, i, run);
    run(matmul(layer.output, rows_of(pass, attended_), x));
    add_and_normalize(layer.mlp_norm);

    run(matmul(layer.gate_up, x, gate_up));
    run(mxp::Gate(gate_up.slice(1, 0, inner), gate_up.slice(1, inner, inner), gated));
    run(matmul(layer.down, gated, x));
    add_and_normalize(i + 1 < config_.layers ? weights_.layers[i + 1].attention_norm : weights_.final_norm);
  }
  return x;
}

void Model::head(const mxp::Tensor &hidden, const mxp::Tensor &logits) {
  matmul(weights_.head, hidden, logits).run(stream_, workspace_);
}
