// A decoder: embeddings, blocks that each add to the residual, and a head. Every call only enqueues work.
#pragma once

#include "blocks/block.h"

class Model {
 public:
  explicit Model(Loader &loader);

  // Runs the layers, adding the tokens to the caches. Gives each row's final hidden state, valid until the next pass.
  mxp::Tensor forward(Runner &run, const Pass &pass) const;
  // `logits` is `[rows, vocabulary]`.
  void head(Runner &run, const mxp::Tensor &hidden, const mxp::Tensor &logits) const;

 private:
  struct Sublayer {
    Norm norm;
    std::unique_ptr<Block> block;
    // Of the block's output.
    std::optional<Norm> branch_norm;
  };

  void load_layer(Loader &loader, int64_t index);

  mxp::Weight embeddings_;
  std::optional<float> embedding_scale_;
  std::vector<Sublayer> sublayers_;
  Norm final_norm_;
  Linear head_;
  // `[Limits::rows, hidden]`
  mxp::Tensor residual_, branch_;
};
