// The arithmetic of a Llama model, with the buffers that it needs. Every call only enqueues work on the device's
// stream.
#pragma once

#include <algorithm>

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
  int64_t rows, sequences;
  const int32_t *tokens, *positions;
  // Where each sequence's rows start, and then where the last one's end. Null gives each sequence one row.
  const int32_t *starts;
  // Each sequence's length with its new tokens, and its `Limits::table_pages` pages.
  const int32_t *lengths, *block_table;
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
  const char *forward(const Pass &pass);
  // `logits` is `[rows, vocabulary]`.
  void head(const void *hidden, int64_t rows, float *logits);
  // Copies some rows of a table that is as wide as the hidden state.
  void gather(const void *table, int64_t table_rows, const int32_t *indices, int64_t rows, void *out);

 private:
  void embed(const int32_t *tokens, int64_t rows, void *out);
  void normalize(const void *x, void *residual, const void *weight, int64_t rows);
  void multiply(const Linear &linear, const void *x, int64_t rows, void *y, mxp_dtype y_dtype);
  void rotate_and_store(const Pass &pass, const mxp_kv_cache &cache);
  mxp_attention_args attention(const Pass &pass, const mxp_kv_cache &cache) const;
  void gate(int64_t rows);

  Device &device_;
  const Config &config_;
  const Weights &weights_;
  const Limits limits_;
  const mxp_stream stream_;
  const int64_t q_width_, qkv_width_;
  Buffer residual_, x_, qkv_, attended_, gate_up_, gated_, cos_, sin_, pages_, workspace_;
  size_t workspace_bytes_ = 0;
  std::vector<mxp_kv_cache> caches_;
};
