// A block's share of a causal product (linear attention): a pass over one segment of one head, for a strip of the
// state's columns. Token by token, a pass is
//
//     state += key * value^T        out = state^T * query
//
// so the state's rows go with the query and key, and its columns with the value and output. The forward product is one
// pass, and each gradient another with the tensors in other roles.
//
// A position counts tokens in the order in which the pass takes them, from the segment's start, so a reversed pass
// differs only in its strides.
#pragma once

#include "params/causal.h"
#include "tile/kernel.cuh"

namespace mxp {

// elu + 1, and its slope.
__device__ __forceinline__ float feature_slope(float x) { return x > 0 ? 1.0f : expf(x); }
__device__ __forceinline__ double feature_slope(double x) { return x > 0 ? 1.0 : exp(x); }

template <class Real>
__device__ __forceinline__ Real feature(Real x) {
  return x > 0 ? x + 1 : feature_slope(x);
}

// One head of a tensor, indexed by position.
template <class T>
struct TokenView {
  T *base;
  int64_t stride;
  // The positions that are not zeros.
  int begin, end;

  __device__ __forceinline__ bool has(int position) const { return position >= begin && position < end; }
  __device__ __forceinline__ T *at(int position) const { return base + position * stride; }
};

// A head's state as a pass sees it. The normalizer, `sums`, is the sum of the keys, and counts as a row or a column
// after the last.
template <class Real>
struct StateView {
  Real *matrix, *sums;
  int rows, cols;
  bool transposed;

  // NULL outside the matrix.
  __device__ __forceinline__ Real *at(int row, int col) const {
    return !matrix || row >= rows || col >= cols ? nullptr
                                                 : matrix + (transposed ? col * rows + row : row * cols + col);
  }

  // The same value or zero, of a matrix that exists and is not empty. It has no branch, so that such loads overlap.
  __device__ __forceinline__ Real read(int row, int col) const {
    const int r = min(row, rows - 1), c = min(col, cols - 1);
    const Real value = matrix[r * (transposed ? 1 : cols) + c * (transposed ? rows : 1)];
    return row == r && col == c ? value : 0;
  }

  // By the row, or if transposed by the column.
  __device__ __forceinline__ Real *sum_at(int index) const {
    return sums && index < (transposed ? cols : rows) ? sums + index : nullptr;
  }
};

template <class Real>
__device__ __forceinline__ Real read_or_zero(const Real *at) {
  return at ? *at : 0;
}

struct Segment {
  const CausalParams &p;
  const Pass &pass;
  int strip, count;
  int64_t number, sequence, head;
  // Position 0's token within the batch's row, and the positions that have keys.
  int64_t token;
  int keys_begin, keys_end;

  // Reads global memory.
  __device__ __forceinline__ Segment(const CausalParams &p, Tile tile)
      : p(p),
        pass(p.passes[static_cast<uint32_t>(tile.x) % p.pass_count]),
        strip(static_cast<uint32_t>(tile.x) / p.pass_count),
        number(tile.y) {
    const Sequences &all = p.sequences;
    const auto clamp = [](int64_t value, int64_t most) { return max(min(value, most), int64_t{0}); };
    sequence = tile.z / all.heads;
    head = tile.z - sequence * all.heads;
    const int64_t start = all.starts ? clamp(all.starts[sequence], all.tokens) : 0;
    const int64_t length =
        all.starts ? clamp(all.starts[sequence + 1] - start, min(all.longest, all.tokens - start)) : all.tokens;
    const int64_t keys = all.key_lengths ? clamp(all.key_lengths[sequence], length) : length;
    const int64_t first = number * all.segment_tokens;
    count = clamp(length - first, all.segment_tokens);
    token = start + (pass.reversed ? length - 1 - first : first);
    keys_begin = pass.reversed ? clamp(length - keys - first, count) : 0;
    keys_end = pass.reversed ? count : clamp(keys - first, count);
  }

  template <class T>
  __device__ __forceinline__ TokenView<T> tokens_of(const Series &series, int col = 0) const {
    const int64_t offset = sequence * series.strides[0] + head * series.strides[1] + token * series.strides[2] + col;
    const int end = !series.base ? 0 : series.masked ? keys_end : count;
    return {reinterpret_cast<T *>(series.base) + offset, pass.reversed ? -series.strides[2] : series.strides[2],
            series.masked ? keys_begin : 0, end};
  }

  // For a series that is f32, or else has 16 bits.
  __device__ __forceinline__ TokenView<uint8_t> bytes_of(const Series &series, int col) const {
    const TokenView<uint8_t> view = tokens_of<uint8_t>(series, col);
    const int size = series.dtype == DType::F32 ? 4 : 2;
    return {series.base + (view.base - series.base) * size, view.stride * size, view.begin, view.end};
  }

  template <class Real>
  __device__ __forceinline__ TokenView<Real> statistics() const {
    const int64_t row = (p.sequences.starts ? 0 : sequence * p.sequences.heads) + head;
    constexpr int kPitch = 2;
    return {reinterpret_cast<Real *>(p.statistics) + kPitch * (row * p.sequences.tokens + token),
            pass.reversed ? -kPitch : kPitch, 0, count};
  }

  template <class Real>
  __device__ __forceinline__ StateView<Real> state_in() const {
    return view<Real>(pass.state_in, 0);
  }

  template <class Real>
  __device__ __forceinline__ StateView<Real> state_out() const {
    return view<Real>(pass.state_out, p.sequences.segments - 1);
  }

 private:
  template <class Real>
  __device__ __forceinline__ StateView<Real> view(const State &state, int64_t owner) const {
    const int rows = pass.key.width, cols = pass.value.width;
    const int64_t whole = sequence * p.sequences.heads + head;
    const int64_t index = state.per_segment ? whole * p.sequences.segments + number : whole;
    const auto at = [&](uint8_t *base, int size) {
      return base && (state.per_segment || number == owner) ? reinterpret_cast<Real *>(base) + index * size : nullptr;
    };
    return {at(state.matrices, rows * cols), at(state.sums, pass.transposed ? cols : rows), rows, cols,
            pass.transposed};
  }
};

}  // namespace mxp
