// Decodes a rectangle of a weight's nested scales to f32, for a shard that would split their blocks.
//
// A thread takes one scale, and tile.y is the expert. There are few, so the launch bounds the speed.

#include "format/common/matrix.cuh"
#include "params/weight.h"
#include "tile/kernel.cuh"

namespace mxp {

MXP_KERNEL(unnest, UnnestParams, UNNEST_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const Tile tile = this_tile(first);
  const int64_t index = tile.x * UNNEST_THREADS + threadIdx.x;
  if (index >= p.rows * p.cols) return;
  const Matrix matrix{p.weight, tile.y};
  const int64_t block = p.start + index / p.cols * p.pitch + index % p.cols;
  p.out[tile.y * p.rows * p.cols + index] = matrix.nested_scale(block, matrix.scalar());
}

}  // namespace mxp
