// What a row of scores sees. `Row` is an unsigned type that holds the number of rows, since 32-bit division is faster.
#pragma once

#include "params/softmax.h"
#include "tile/rows.cuh"

namespace mxp {

// The number of last keys that the causal mask hides. It may be more than there are.
template <class Row>
__device__ __forceinline__ Row hidden_keys(const Scores &scores, Row row) {
  const Row queries = scores.queries;
  return scores.causal ? queries - 1 - row % queries : 0;
}

template <class Row>
__device__ __forceinline__ const uint8_t *mask_of(const SoftmaxParams &p, Row row) {
  const Row queries = p.scores.queries, heads = p.scores.heads, matrix = row / queries;
  return p.mask + matrix / heads * p.mask_strides[0] + matrix % heads * p.mask_strides[1] +
         row % queries * p.mask_strides[2];
}

}  // namespace mxp
