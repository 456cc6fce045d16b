// y = x * scale, from any type to any other, in f32, or in f64 if either is that.
//
// There is a kernel for each pair of sizes, which learns the types at run time. Threads walk the rows as in
// tile/rows.cuh. Bound by memory bandwidth.

#include "params/elementwise.h"
#include "tile/dtypes.cuh"
#include "tile/rows.cuh"

namespace mxp {

template <class From, class To>
__device__ __forceinline__ void cast(const CastParams &p, Tile tile) {
  // Vectors of 16 bytes would make the code for two 8-bit types twice as long.
  constexpr int kWidest = sizeof(From) > sizeof(To) ? sizeof(From) : sizeof(To);
  constexpr int N = kWidest == 1 ? 8 : 16 / kWidest;
  using Real = std::conditional_t<kWidest == 8, f64, f32>;
  const RowSlice<N> slice(p.walk, tile);
  ptx::griddepcontrol_wait();
  auto vecs = slice.template load<From>(row_of<From>(p.x, slice.row));
  const Real scale = p.scale.at ? *p.scale.at : p.scale.value;
  // Not unrolled where the conversions are long. The search keeps the index into `vecs` constant.
#pragma unroll(sizeof(From) == 1 || sizeof(To) == 1 ? 1 : VECS_PER_THREAD)
  for (int i = 0; i < VECS_PER_THREAD; ++i) {
    Real values[N];
    Vec<From, N> vec = vecs.at[0];
#pragma unroll
    for (int other = 1; other < VECS_PER_THREAD; ++other) {
      if (i == other) vec = vecs.at[other];
    }
    decode(p.from, vec, values);
#pragma unroll
    for (Real &value : values) value *= scale;
    slice.store(row_of<To>(p.y, slice.row), i, encode<To>(p.to, values));
  }
}

#define MXP_DEFINE(from, to)                                   \
  MXP_KERNEL(cast_##from##_##to, CastParams, ROW_THREADS, 1) { \
    cast<uint##from##_t, uint##to##_t>(p, this_tile(first));   \
  }
#define MXP_DEFINE_FROM(from) MXP_DEFINE(from, 8) MXP_DEFINE(from, 16) MXP_DEFINE(from, 32) MXP_DEFINE(from, 64)
MXP_DEFINE_FROM(8)
MXP_DEFINE_FROM(16)
MXP_DEFINE_FROM(32)
MXP_DEFINE_FROM(64)

}  // namespace mxp
