// The tile scheduler of the fused kernels for many tokens.
//
// CTAs are persistent. Whole waves of tiles are data-parallel. With stream-K (Osama et al., 2023) the tiles left over,
// and one wave more, come first, and their k-tiles are dealt out evenly:
//
//   tile   |      0      |      1      |      2      |      3      |      4      |
//   CTA    |         0          |          1           |            2            |
//   step   |      1      |  0   |  2   |      1      |0|     2     |      1      |
//
// A CTA takes its share backwards. So it first does the part that ends inside a tile, and leaves those accumulators in
// the workspace. Whoever ends the tile adds them, last of all. A CTA so waits only for CTAs that were launched before
// it, and for work that they do before they wait themselves: no deadlock, however few of them are resident.
//
// Without a workspace, the CTAs of a Hopper cluster can split K instead. Each cluster then has one tile.
#pragma once

#include "format/fused.cuh"
#include "matmul/work.cuh"
#include "ptx/predicated.cuh"

namespace mxp {

__device__ __forceinline__ uint32_t operator/(uint32_t number, const FastDivisor &divisor) {
  return __umulhi(2 * number, divisor.magic) >> divisor.shift;
}

__device__ __forceinline__ uint32_t operator%(uint32_t number, const FastDivisor &divisor) {
  return number - number / divisor * divisor.value;
}

// A tile, or a range of its K.
struct Segment {
  RowTile tokens;
  int64_t first_row;
  int product_index, row_count;
  // Empty for tokens that belong to no expert, whose outputs become zeros.
  int first_k_tile, end_k_tile;
  // The CTAs from this one up to its own have left partial accumulators of the tile.
  uint32_t first_peer;
  // Whether it leaves its own, for a later CTA.
  bool is_partial;
  // False once the CTA has no more.
  bool exists;

  __device__ __forceinline__ bool has_peers() const { return first_peer < blockIdx.x; }
  __device__ __forceinline__ const Product &product(const MatmulParams &p) const { return p.products[product_index]; }
  __device__ __forceinline__ Matrix matrix(const MatmulParams &p) const { return {product(p).weight, tokens.group}; }

  // The same for a whole warp, whose mainloop can then keep the weight's fields in uniform registers.
  __device__ __forceinline__ Matrix uniform_matrix(const MatmulParams &p) const {
    return {p.products[ptx::warp_uniform(product_index)].weight, tokens.group};
  }

  __device__ __forceinline__ int end_col(int k_tile_values, int k) const { return min(end_k_tile * k_tile_values, k); }

  // Its range of K in passes of the Hopper mainloop.
  __device__ __forceinline__ int first_pass(int k_tile_values) const {
    return first_k_tile * k_tile_values / WGMMA_PASS_K;
  }
  __device__ __forceinline__ int end_pass(int k_tile_values, int k) const {
    return (end_col(k_tile_values, k) + WGMMA_PASS_K - 1) / WGMMA_PASS_K;
  }

  // If its tokens belong to no expert, the FUSED_THREADS threads that would have accumulators zero their outputs.
  __device__ __forceinline__ bool has_work(const MatmulParams &p) const {
    if (ptx::warp_uniform(tokens.group != kNoGroup)) return true;
    store_zeros(p.epilogue, product(p).output, tokens, first_row, row_count, FUSED_THREADS);
    return false;
  }

  // Prefetches into L2 what no pipeline loads: the scales, the bias and C. `threads` threads, in whole warps, share
  // that.
  template <bool kScales = true>
  __device__ __forceinline__ void prefetch(const MatmulParams &p, const Schedule &schedule, int thread,
                                           int threads) const {
    if (tokens.group == kNoGroup) return;
    const ScaleSource source(matrix(p), first_row, schedule.blocking, false);
    const int first_col = first_k_tile * schedule.k_tile_values;
    const int last_col = end_col(schedule.k_tile_values, p.k) - 1;
#pragma unroll 1
    for (int row = thread; kScales && row < row_count; row += threads) {
      const uint32_t first = source.block(schedule.blocking, row, first_col);
      const uint32_t last = source.block(schedule.blocking, row, last_col);
      ptx::prefetch_l2_sectors(source.address(first), source.address(last + 1));
      if (source.has_second) ptx::prefetch_l2_sectors(source.second_address(first), source.second_address(last) + 1);
    }
    if (is_partial) return;
    const Output &output = product(p).output;
    const auto prefetch_row = [&](const uint8_t *buffer, DType dtype, int64_t start) {
      const uint8_t *begin = buffer + (start + first_row) * size_of(dtype);
      ptx::prefetch_l2_sectors(begin, begin + row_count * size_of(dtype));
    };
    if (output.bias && thread == 0)
      prefetch_row(output.bias, p.epilogue.bias_dtype, tokens.group * output.bias_group_stride);
#pragma unroll 1
    for (int token = thread; output.c && token < tokens.count; token += threads)
      prefetch_row(output.c, p.epilogue.c_dtype, (tokens.first + token) * output.c_row_stride);
  }

  // Reads global memory. A tensor scale multiplies the accumulators, so that the operands are exact.
  __device__ __forceinline__ EpilogueOp epilogue_op(const MatmulParams &p) const {
    const WeightParams &weight = product(p).weight;
    float factor = weight.scale_dtype == DType::E4M3 ? matrix(p).scalar() : 1.0f;
    if (weight.tensor_scale_divides) factor = __frcp_rn(factor);
    return EpilogueOp::of(p.epilogue, product(p).output, tokens.group, factor);
  }

  // Stores a thread's kCount accumulators; see `EpilogueOp::store_blocks`. `col` counts from the tile's first.
  template <class T, int kCols, int kCount, class TokenOf, class Read>
  __device__ __forceinline__ void store(const MatmulParams &p, Stores stores, TokenOf token_of, int col,
                                        Read read) const {
    if (col >= row_count) return;
    if (stores == Stores::General)
      return epilogue_op(p).store_blocks<kCols, false>(tokens, token_of, first_row + col, read);
    const Output &output = product(p).output;
    // Adding -0 changes nothing, not even a zero's sign.
    float alpha = 1.0f, biases[kCols];
#pragma unroll
    for (float &bias : biases) bias = -0.0f;
    if (stores == Stores::Affine) {
      const EpilogueOp op = epilogue_op(p);
      alpha = op.alpha;
#pragma unroll
      for (int j = 0; j < kCols; ++j) biases[j] = output.bias ? op.bias(first_row + col + j) : -0.0f;
    }
    const uint32_t pitch = output.y_row_stride * sizeof(T);
    const int left = tokens.count - token_of(0);
    uint8_t *to = output.y + (tokens.first + token_of(0)) * pitch + (first_row + col) * sizeof(T);
    constexpr int kTokens = 16 / kCols;
#pragma unroll
    for (int block = 0; block < kCount / 16; ++block) {
      if (token_of(block * kTokens) >= tokens.count) return;
      float acc[kTokens][kCols];
      read(block, acc);
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        const int token = token_of(block * kTokens + i) - token_of(0);
        const auto values = Vec<T, kCols>::generate([&](int j) { return fmaf(acc[i][j], alpha, biases[j]); });
        ptx::st_global_if(to + uint64_t{pitch} * static_cast<uint32_t>(token), values.bits, token < left);
      }
    }
  }
};

// One whole warp runs this. With experts it reads global memory. All else waits for a CTA's first segment, so the
// common paths do without the hardware's slow division.
class TileScheduler {
 public:
  __device__ __forceinline__ TileScheduler(const MatmulParams &p, const Schedule &schedule)
      : p(p), schedule(schedule), token_tiles(schedule.token_tiles) {
    if (p.groups.ends) {
      constexpr int64_t kBeyondAll = INT32_MAX;
      token_tiles = kBeyondAll - find_group_of_tile(p.groups, schedule.tile_tokens, kBeyondAll).within;
    }
  }

  // Describes the CTA's segment number `step`. Lane 0 writes it.
  __device__ __forceinline__ void describe(uint32_t step, Segment &segment) const {
    const uint32_t k_tiles = schedule.k_tiles.value;
    const uint32_t ctas = schedule.ctas.value;
    const uint32_t tiles = token_tiles * schedule.row_tiles.value;
    const bool in_cluster = schedule.cluster_splits.value > 1;
    uint32_t tile, first_k_tile = 0, end_k_tile = k_tiles, first_peer = blockIdx.x;
    if (in_cluster) {
      const uint32_t rank = blockIdx.x % schedule.cluster_splits;
      tile = step == 0 ? blockIdx.x / schedule.cluster_splits : kNoTile;
      first_k_tile = k_tiles * rank / schedule.cluster_splits;
      end_k_tile = k_tiles * (rank + 1) / schedule.cluster_splits;
    } else {
      // Each CTA has `share` of the stream-K tiles' k-tiles, and the first `longer` have one more.
      const uint32_t spare = tiles % schedule.ctas;
      const uint32_t stream_tiles = schedule.partials && spare > 0 ? min(tiles, spare + ctas) : 0;
      const uint32_t share = stream_tiles * k_tiles / schedule.ctas;
      const uint32_t longer = stream_tiles * k_tiles - share * ctas;
      const uint32_t begin = blockIdx.x * share + min(blockIdx.x, longer);
      const uint32_t end = begin + share + (blockIdx.x < longer);
      const uint32_t end_tile = (end + k_tiles - 1) / schedule.k_tiles;
      const uint32_t stream_steps = begin < end ? end_tile - begin / schedule.k_tiles : 0;
      tile = stream_tiles + (step - stream_steps) * ctas + blockIdx.x;
      if (step < stream_steps) {
        tile = end_tile - 1 - step;
        const uint32_t start = tile * k_tiles;
        first_k_tile = max(begin, start) - start;
        end_k_tile = min(end - start, k_tiles);
        const bool in_longer = start < longer * (share + 1);
        if (end_k_tile == k_tiles && first_k_tile > 0)
          first_peer = (in_longer ? start : start - longer) / (share + in_longer);
      }
    }

    // L2 swizzle: kGroup tiles of tokens at a time, so that a wave shares both x and the weight. Tokens of no expert
    // come last.
    const uint32_t unswizzled = tile / schedule.row_tiles;
    const uint32_t first_in_group = tile < tiles ? unswizzled / kGroup * kGroup : unswizzled;
    const uint32_t within = tile - first_in_group * schedule.row_tiles.value;
    const uint32_t height = tile < tiles ? min(token_tiles - first_in_group, kGroup) : 1;
    static_assert(kGroup == 4);
    const uint32_t row_tile = height == 3 ? within / 3 : within >> height / 2;
    const RowTile tokens = find_tokens(first_in_group + within - row_tile * height);
    if (threadIdx.x % 32 != 0) return;
    const Rows rows = Rows::find(p, row_tile, schedule.tile_rows);
    const bool has_expert = tokens.group != kNoGroup;
    segment = {tokens,
               rows.first,
               rows.product_index,
               rows.count,
               has_expert ? static_cast<int>(first_k_tile) : 0,
               has_expert ? static_cast<int>(end_k_tile) : 0,
               first_peer,
               !in_cluster && end_k_tile < k_tiles,
               tokens.count > 0 && tile != kNoTile};
  }

 private:
  static constexpr uint32_t kGroup = 4, kNoTile = INT32_MAX;
  const MatmulParams &p;
  const Schedule &schedule;
  // Those that have an expert.
  uint32_t token_tiles;

  // An expert's tokens are divided evenly among its tiles, so that those take equally long.
  __device__ __forceinline__ RowTile find_tokens(uint32_t token_tile) const {
    const auto [group, start, end, within] = find_group_of_tile(p.groups, schedule.tile_tokens, token_tile);
    uint32_t size = schedule.tile_tokens;
    if (p.groups.ends && group != kNoGroup) {
      const uint32_t count = end - start;
      size = (count - 1) / ((count - 1) / size + 1) + 1;
    }
    const int64_t first = start + within * size;
    return {group, first, static_cast<int>(max(min(end - first, int64_t{size}), int64_t{0}))};
  }
};

}  // namespace mxp
