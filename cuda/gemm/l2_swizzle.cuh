// The order of a matrix's tiles: kGroupM rows of them at a time, column by column, so that a wave shares rows of A and
// B in L2. With 3:
//
//   0  3  6   9
//   1  4  7  10
//   2  5  8  11
//   12 16 20 24    the last group takes the rows that are left, from half as many to half as many again
//   13 17 21 25
//   14 18 22 26
//   15 19 23 27
#pragma once

namespace mxp {

template <class Int>
struct TileCoordinates {
  Int row, col;
};

// Tile `index` among `rows` by `cols`.
template <class Int>
__device__ __forceinline__ TileCoordinates<Int> l2_swizzle(Int index, Int rows, Int cols) {
  constexpr Int kGroupM = 8;
  const Int last_group = (max(rows, kGroupM) - kGroupM / 2) / kGroupM;
  const Int group = min(index / kGroupM / cols, last_group), first_row = group * kGroupM;
  const Int height = group == last_group ? rows - first_row : kGroupM;
  const Int within = index - first_row * cols;
  const Int col = within / height;
  return {first_row + within - col * height, col};
}

}  // namespace mxp
