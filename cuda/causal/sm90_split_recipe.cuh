// What decides the instructions of a pass of sm90_split.cu, as opposed to its sizes and addresses.
#pragma once

#include "params/causal.h"
#include "ptx/registers.cuh"
#include "tile/numbers.cuh"

namespace mxp {

// How a series is stored, and whether it goes through elu + 1.
struct Treatment {
  bool is_f32, is_f16, is_feature;

  static __device__ __forceinline__ Treatment of(DType dtype, bool is_feature = false) {
    return {dtype == DType::F32, dtype == DType::F16, is_feature};
  }

  // What stands in for a word that the series lacks: zeros, or minus infinity, which the feature map takes to zeros.
  __device__ __forceinline__ uint32_t filler() const {
    return !is_feature ? 0 : is_f32 ? 0xFF800000 : is_f16 ? 0xFC00FC00 : 0xFF80FF80;
  }
};

struct Recipe {
  Treatment queries, keys, values, aux, out;
  Pieces pieces;
  PassEpilogue epilogue;

  static __device__ __forceinline__ Recipe of(const Pass &pass) {
    const auto read = [](const Series &series) { return Treatment::of(series.dtype, series.form == Form::Feature); };
    return {read(pass.query), read(pass.key), read(pass.value), read(pass.aux), Treatment::of(pass.out.dtype),
            pass.pieces,      pass.epilogue};
  }

  // With ones the sums are the state's extra column. The gradients of q and k have them as an extra row instead.
  __device__ __forceinline__ bool has_ones() const { return epilogue == PassEpilogue::Normalize; }
  __device__ __forceinline__ bool has_extra_row() const {
    return epilogue == PassEpilogue::TimesSlope || epilogue == PassEpilogue::StatisticsAndSlope;
  }

  // The normalized form's gradients of k and v do.
  __device__ __forceinline__ bool reads_statistics() const {
    return epilogue == PassEpilogue::TimesSlope || (epilogue == PassEpilogue::Store && keys.is_feature);
  }
};

// A recipe that is only known at run time.
struct AnyRecipe {
  static constexpr Pieces kMostPieces = {3, 3, 3, 3, 3};
  static constexpr bool kMayHaveOnes = true;

  static __device__ __forceinline__ Recipe or_else(const Recipe &stored) { return stored; }

  // For a part of it that MMAs depend on.
  static __device__ __forceinline__ int uniform(int value) { return ptx::warp_uniform(value); }
};

// That of a pass of the normalized form, all in T and with no state kept. It has the pieces that the planner would ask
// for, and compiles to far less code.
template <class T, PassEpilogue kEpilogue>
struct FixedRecipe {
  static constexpr bool kIsF16 = std::is_same_v<T, f16>;
  static constexpr bool kMayHaveOnes = kEpilogue == PassEpilogue::Normalize;
  static constexpr bool kHasExtraRow = !kMayHaveOnes && kEpilogue != PassEpilogue::Store;
  static constexpr int kExact = kIsF16 ? 2 : 1;
  static constexpr Pieces kMostPieces =
      kHasExtraRow ? Pieces{kExact, kExact, 2, kEpilogue == PassEpilogue::TimesSlope ? 2 : 3, 2}
                   : Pieces{kExact, kExact, kExact, kExact, kExact};

  static __device__ __forceinline__ Recipe or_else(const Recipe &) {
    constexpr Treatment kPlain{false, kIsF16, false}, kFeature{false, kIsF16, true};
    constexpr Pieces kPieces = kMostPieces;
    if (kHasExtraRow) return {kPlain, kPlain, kFeature, kFeature, kPlain, kPieces, kEpilogue};
    return {kFeature, kFeature, kPlain, kPlain, kPlain, kPieces, kEpilogue};
  }

  static __device__ __forceinline__ int uniform(int value) { return value; }
};

}  // namespace mxp
