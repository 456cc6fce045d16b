// The arithmetic of a Llama model, with the buffers that it needs. Every call only enqueues work on the device's
// stream.
#pragma once

#include <algorithm>
#include <optional>

#include "config.h"
#include "device.h"
#include "weights.h"

// What the buffers are sized for.
struct Limits {
  int64_t sequences;
  // The tokens of the longest sequence.
  int64_t context;
  // The tokens that one pass of prefill takes, from all sequences together.
  int64_t chunk;
  int64_t page_size;

  int64_t rows() const { return std::max(sequences, chunk); }
  int64_t table_pages() const { return (context + page_size - 1) / page_size; }
};

// New tokens of some sequences, packed together. The arrays are in the device's memory.
struct Pass {
  mxp::ConstTensor tokens, positions;
  // Where each sequence's rows start, and then where the last one's end. Without them each sequence has one row.
  std::optional<mxp::ConstTensor> starts;
  // Each sequence's length with its new tokens, and its `Limits::table_pages` pages.
  mxp::ConstTensor lengths, block_table;
  // Bounds on a sequence's rows and on its length.
  int64_t most_rows, most_length;
};

class Model {
 public:
  Model(Device &device, const Config &config, const Weights &weights, const Limits &limits);

  // Grows the workspace to what the library wants for this pass and for smaller ones. It must come before any
  // recording.
  void reserve(const Pass &largest);

  // Runs the layers, adding the tokens to the cache. Gives each row's final hidden state, valid until the next pass.
  mxp::Tensor forward(const Pass &pass);
  // `logits` is `[rows, vocabulary]`.
  void head(const mxp::Tensor &hidden, const mxp::Tensor &logits);

 private:
  mxp::Matmul matmul(const Linear &linear, const mxp::Tensor &x, const mxp::Tensor &y) const;
  mxp::Tensor heads(const Pass &pass, int64_t first, int64_t count) const;
  void rotate_and_store(const Pass &pass, int64_t layer);
  template <class Use>
  void with_attention(const Pass &pass, int64_t layer, Use use) const;

  Device &device_;
  const Config &config_;
  const Weights &weights_;
  const mxp_stream stream_;
  mxp::Tensor residual_, x_, qkv_, attended_, gate_up_, gated_, cos_, sin_;
  // [layers, pages, heads, slots, head_dim]
  mxp::Tensor keys_, values_;
  mxp::Buffer workspace_;
};
