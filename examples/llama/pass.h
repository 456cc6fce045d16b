// What one pass through the model works on.
#pragma once

#include <algorithm>

#include "mixprec/tensor.hpp"

// What the caches are sized for.
struct Limits {
  int64_t sequences;
  // The tokens of the longest sequence.
  int64_t context;
  // The tokens that one pass of prefill takes, from all sequences together.
  int64_t chunk;
  int64_t page_size;

  int64_t rows() const { return std::max(sequences, chunk); }
  int64_t table_pages() const { return (context + page_size - 1) / page_size; }
  int64_t pages() const { return sequences * table_pages(); }
};

// New tokens of some consecutive sequences, packed together. The arrays are in the device's memory.
struct Pass {
  mxp::ConstTensor tokens, positions;
  // Where each sequence's rows start, and then where the last one's end.
  mxp::ConstTensor starts;
  // Each sequence's length with its new tokens, and its `Limits::table_pages` pages.
  mxp::ConstTensor lengths, block_table;
  int64_t first_sequence;
  // Bounds on a sequence's rows and on its length.
  int64_t most_rows, most_length;

  int64_t rows() const { return tokens.size(0); }
  int64_t sequences() const { return lengths.size(0); }
  // Every sequence has a row, so here each has just one.
  bool is_decoding() const { return rows() == sequences(); }
};
