// What both kinds of attention do with a paged cache.
#pragma once

#include "loading/loader.h"
#include "runner.h"

// `[pages, heads, slots, dim]`
inline mxp::Tensor make_pages(Loader &loader, int64_t heads, int64_t dim) {
  return loader.device.tensor(loader.config.dtype, {loader.limits.pages(), heads, loader.limits.page_size, dim});
}

// Runs either form of cache write with RoPE, on the pass's tokens.
template <class Write>
void rotate_and_store(Runner &run, const Pass &pass, const RotaryConfig &rotary, Write &write) {
  if (!pass.is_decoding()) write.cu_seqlens(pass.starts);
  run(write.block_table(pass.block_table).lengths(pass.lengths).interleaved(rotary.interleaved).high_precision());
}

struct Scores {
  double scale;
  int64_t window = 0;
  std::optional<mxp::Tensor> sinks = {};
};

// Causal attention of `[rows, heads, dim]` queries over their sequences' pages. Gives `[rows, heads * value_dim]`.
inline mxp::Tensor attend(Runner &run, const Pass &pass, const mxp::Tensor &q, const mxp::Tensor &keys,
                          const mxp::Tensor &values, const Scores &scores) {
  const mxp::Tensor attended = run.scratch({pass.rows(), q.size(1) * values.size(3)});
  const mxp::Tensor out = attended.split(1, values.size(3));
  const auto finish = [&](auto attention) {
    if (scores.sinks) attention.sinks(*scores.sinks);
    attention.causal().scale(scores.scale).window_left(scores.window);
    run(attention.max_q_length(pass.most_rows).max_kv_length(pass.most_length));
  };
  if (pass.is_decoding()) {
    // Splitting the heads by 1 gives each sequence an axis for its one token.
    finish(mxp::PagedAttention(q.split(1, 1), keys, values, pass.block_table, pass.lengths, out.split(1, 1)));
  } else {
    finish(mxp::PackedPagedAttention(q, keys, values, pass.block_table, pass.lengths, pass.starts, out));
  }
  return attended;
}
