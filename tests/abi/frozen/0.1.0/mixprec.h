/* mixprec: quantized and mixed-precision kernels for the GPU and the CPU.
 * SPDX-License-Identifier: Apache-2.0 OR MIT
 * Generated from src/ffi by `make header`; do not edit.
 *
 * Rules for every call (docs/calls.md has them in full):
 *  - The stream decides where a call runs: on a CUDA stream it only enqueues, on device pointers; on
 *    MXP_STREAM_HOST it runs on the CPU, on host pointers, and returns when done.
 *  - A call returns a status and never exits or aborts, nor prints unless the log is on. mxp_last_error() says what
 *    went wrong. After MXP_INVALID_ARGUMENT or MXP_UNSUPPORTED nothing was written or enqueued.
 *  - Sizes and strides count elements. Zero work succeeds, even with NULL pointers.
 *  - Pointers need only their element's alignment; 16 bytes gets the fast path.
 *  - The caller owns every buffer. Structs and strings are read before the call returns.
 *  - Fill a struct with its mxp_*_init function, giving sizeof the struct, and then set its fields.
 *  - Any thread may call at any time.
 */

#ifndef MIXPREC_H
#define MIXPREC_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/** Runs a call on the CPU, on host pointers. */
#define MXP_STREAM_HOST ((mxp_stream)-1)

/** Evaluates a call; on failure prints the file, the line and the message, and exits. */
#define MXP_CHECK(call) \
  do { \
    mxp_status mxp_check_status_ = (call); \
    if (mxp_check_status_ != MXP_OK) { \
      fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, mxp_status_string(mxp_check_status_), \
              mxp_last_error()); \
      exit(EXIT_FAILURE); \
    } \
  } while (0)

#define MXP_VERSION_MAJOR 0

#define MXP_VERSION_MINOR 1

#define MXP_VERSION_PATCH 0

typedef struct CUstream_st CUstream_st;

/**
 * An open checkpoint. Any number of threads may read one at once.
 */
typedef struct mxp_checkpoint mxp_checkpoint;

/**
 * What a call returns: `MXP_OK`, or one of the constants after it.
 */
typedef int32_t mxp_status;

/**
 * A GPU, from `mxp_device_describe`.
 */
typedef struct mxp_device_info {
  size_t struct_size;
  uint64_t memory_bytes;
  int32_t compute_capability_major;
  int32_t compute_capability_minor;
  int32_t multiprocessors;
  /**
   * The CUDA version that the driver supports, as in 13000.
   */
  int32_t driver_version;
  char name[256];
} mxp_device_info;

/**
 * A `cudaStream_t` or `CUstream`, or `MXP_STREAM_HOST`.
 */
typedef struct CUstream_st *mxp_stream;

/**
 * An element type: one of the `MXP_DTYPE_` constants, or 0 for unset. Each operation says which it takes; some
 * only describe scales, or what a checkpoint holds.
 */
typedef int32_t mxp_dtype;

/**
 * How a weight is stored: one of the `MXP_FORMAT_` constants, or 0 for unset. docs/formats.md defines each.
 */
typedef int32_t mxp_format;

/**
 * A row-major `[rows, cols]` weight, or a stack of them, or a view of some rows and columns of either. It owns nothing.
 * Every pointer is into the memory of the stream that the weight is used on; those that the format lacks are ignored.
 */
typedef struct mxp_weight {
  size_t struct_size;
  mxp_format format;
  /**
   * A dense weight's element type. For the other formats it is only a record of the original type, and may be unset.
   */
  mxp_dtype dtype;
  /**
   * The type of `scales`. FP8 blocks take f32 (the default), f16, bf16 or e8m0; the other formats each have one.
   */
  mxp_dtype scale_dtype;
  /**
   * With int8, fp4 and nf4: 0 for f32 absmax, or how many blocks share a nested scale, which is 256 in checkpoints.
   */
  int32_t nested_blocksize;
  /**
   * How many matrices are stacked, or 0 for a plain matrix.
   */
  int64_t experts;
  /**
   * N, the outputs.
   */
  int64_t rows;
  /**
   * K, the inputs.
   */
  int64_t cols;
  /**
   * Where a view starts in the stored matrix. The pointers stay at that matrix's start.
   */
  int64_t row_offset;
  int64_t col_offset;
  /**
   * The stored matrix's columns, or 0 for `cols`.
   */
  int64_t stored_cols;
  /**
   * The height of an FP8 tile. 0 or 1 for the other formats.
   */
  int64_t block_rows;
  /**
   * Values per block, or the width of an FP8 tile. May be 0 where the format fixes it.
   */
  int64_t blocksize;
  /**
   * The codes, or a dense weight's values.
   */
  void *data;
  /**
   * One per block: absmax, or when nested its index into `nested_code`.
   */
  void *scales;
  /**
   * Nested: one per `nested_blocksize` blocks.
   */
  float *nested_scales;
  /**
   * Nested: one value, added to every decoded absmax.
   */
  float *nested_offset;
  /**
   * NVFP4: one value, which multiplies every block's scale.
   */
  float *tensor_scale;
  /**
   * int8: the sorted table of 256 values, shared by all experts.
   */
  const float *code;
  /**
   * Nested: the sorted table of 256 values, shared by all experts.
   */
  const float *nested_code;
  /**
   * From one expert to the next, each in its buffer's elements (bytes, for codes). 0 shares a buffer that is read.
   */
  int64_t data_expert_stride;
  int64_t scales_expert_stride;
  int64_t nested_scales_expert_stride;
  int64_t nested_offset_expert_stride;
  int64_t tensor_scale_expert_stride;
} mxp_weight;

/**
 * For `mxp_dequantize`: `out[e * out_expert_stride + r * out_row_stride + c]` gets the weight's value at (e, r, c).
 */
typedef struct mxp_dequantize_args {
  size_t struct_size;
  const struct mxp_weight *weight;
  void *out;
  int64_t out_row_stride;
  int64_t out_expert_stride;
  /**
   * f32, f16 or bf16.
   */
  mxp_dtype out_dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  /**
   * NULL for the best solver, or the name of one to force.
   */
  const char *solver;
} mxp_dequantize_args;

/**
 * For `mxp_quantize`: the weight's value at (e, r, c) is made from `input[e * input_expert_stride + r * input_row_stride + c]`.
 */
typedef struct mxp_quantize_args {
  size_t struct_size;
  /**
   * A whole weight, not a view. Its tables are read, and its other buffers written.
   */
  const struct mxp_weight *weight;
  const void *input;
  int64_t input_row_stride;
  int64_t input_expert_stride;
  /**
   * f32, f16 or bf16.
   */
  mxp_dtype input_dtype;
  /**
   * Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping for MXFP4.
   */
  int32_t round_scales_up;
  /**
   * NVFP4: non-zero reads `tensor_scale` instead of computing it.
   */
  int32_t keep_tensor_scale;
  /**
   * Must be 0.
   */
  int32_t reserved;
  /**
   * Nested absmax needs what `mxp_quantize_workspace` says; nothing else needs any.
   */
  void *workspace;
  size_t workspace_bytes;
  /**
   * NULL for the best solver, or the name of one to force.
   */
  const char *solver;
} mxp_quantize_args;

/**
 * One weight of an `mxp_matmul`, and its `[m, weight->rows]` output. Columns are adjacent in every buffer.
 */
typedef struct mxp_matmul_product {
  size_t struct_size;
  /**
   * In any format; a dense one has the type of x. May be a view, or a stack of experts.
   */
  const struct mxp_weight *weight;
  void *y;
  int64_t y_row_stride;
  /**
   * NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
   */
  const void *c;
  int64_t c_row_stride;
  /**
   * NULL, or a value for each column of `y`.
   */
  const void *bias;
  int64_t bias_expert_stride;
} mxp_matmul_product;

/**
 * What is applied to each output last: one of the `MXP_ACTIVATION_` constants, or 0 for nothing.
 */
typedef int32_t mxp_activation;

/**
 * For `mxp_matmul`: each product's `y = activation(alpha * x * dequantize(weight)^T + beta * c + bias)`.
 */
typedef struct mxp_matmul_args {
  size_t struct_size;
  /**
   * `[m, k]`, where k is every weight's `cols`.
   */
  const void *x;
  int64_t m;
  int64_t x_row_stride;
  /**
   * Each is f32, f16 or bf16. The last two are needed only if a product has that buffer.
   */
  mxp_dtype x_dtype;
  mxp_dtype y_dtype;
  mxp_dtype c_dtype;
  mxp_dtype bias_dtype;
  mxp_activation activation;
  /**
   * Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
   * point into the host's, and are read at once.
   */
  int32_t scalars_in_stream_memory;
  /**
   * Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
   */
  int32_t batch_invariant;
  /**
   * Must be 0.
   */
  int32_t reserved;
  /**
   * NULL means 1.
   */
  const float *alpha;
  /**
   * NULL means 1. `c` is not read when it is 0.
   */
  const float *beta;
  /**
   * For stacked weights, one value per expert in the stream's memory: expert e takes x's rows from `row_ends[e - 1]`
   * up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last end become zeros.
   */
  const int32_t *row_ends;
  /**
   * `product_count` structs, from 1 to 64, of `product_size` bytes each, in host memory. Up to four neighbours of one
   * format share a launch.
   */
  const struct mxp_matmul_product *products;
  int64_t product_count;
  size_t product_size;
  /**
   * See `mxp_matmul_workspace`. May be NULL.
   */
  void *workspace;
  size_t workspace_bytes;
  /**
   * NULL for the best solver, or the name of one to force.
   */
  const char *solver;
} mxp_matmul_args;

/**
 * How a matrix lies in memory: one of the `MXP_LAYOUT_` constants.
 */
typedef int32_t mxp_layout;

/**
 * What each scale of an FP8 operand multiplies: one of the `MXP_SCALING_` constants, or 0 for no scales.
 */
typedef int32_t mxp_scaling;

/**
 * For `mxp_gemm`: `d[m, n] = activation(alpha * a[m, k] * b[k, n] + beta * c[m, n] + bias[n])`, for each matrix of a
 * batch. `c` and `d` are row-major. Each `_batch_stride` leads from one matrix's buffer to the next's. The initializer
 * gives a batch of 1, and A and B row-major.
 */
typedef struct mxp_gemm_args {
  size_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  /**
   * f32, f16, bf16 or e4m3, the same for both.
   */
  mxp_dtype a_dtype;
  mxp_dtype b_dtype;
  /**
   * Each is f32, f16 or bf16, and is needed only with its buffer.
   */
  mxp_dtype c_dtype;
  mxp_dtype d_dtype;
  mxp_dtype bias_dtype;
  mxp_layout a_layout;
  mxp_layout b_layout;
  mxp_activation activation;
  mxp_scaling scaling;
  /**
   * Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
   * point into the host's, are read at once, and have no batch strides.
   */
  int32_t scalars_in_stream_memory;
  /**
   * Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
   */
  int32_t allow_tf32;
  /**
   * Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
   */
  int32_t batch_invariant;
  const void *a;
  int64_t a_stride;
  int64_t a_batch_stride;
  const void *b;
  int64_t b_stride;
  int64_t b_batch_stride;
  /**
   * NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
   */
  const void *c;
  int64_t c_stride;
  int64_t c_batch_stride;
  void *d;
  int64_t d_stride;
  int64_t d_batch_stride;
  /**
   * NULL, or a value for each column.
   */
  const void *bias;
  int64_t bias_batch_stride;
  /**
   * NULL means 1.
   */
  const float *alpha;
  int64_t alpha_batch_stride;
  /**
   * NULL means 1. `c` is not read when it is 0.
   */
  const float *beta;
  int64_t beta_batch_stride;
  /**
   * For e4m3, in the stream's memory. NULL means 1. By blocks, `a[i, j]` is multiplied by
   * `a_scales[i * a_scales_row_stride + j / 128 * a_scales_k_stride]`.
   */
  const float *a_scales;
  int64_t a_scales_row_stride;
  int64_t a_scales_k_stride;
  int64_t a_scales_batch_stride;
  /**
   * Likewise, `b[i, j]` is multiplied by `b_scales[j / 128 * b_scales_col_stride + i / 128 * b_scales_k_stride]`.
   */
  const float *b_scales;
  int64_t b_scales_col_stride;
  int64_t b_scales_k_stride;
  int64_t b_scales_batch_stride;
  /**
   * See `mxp_gemm_workspace`. May be NULL.
   */
  void *workspace;
  size_t workspace_bytes;
  /**
   * NULL for the best solver, or the name of one to force.
   */
  const char *solver;
} mxp_gemm_args;

/**
 * How a grouped GEMM's groups are given: one of the `MXP_GROUPING_` constants.
 */
typedef int32_t mxp_grouping;

/**
 * For `mxp_grouped_gemm`. Every array is in the stream's memory, and has an entry for each group.
 */
typedef struct mxp_grouped_gemm_args {
  size_t struct_size;
  /**
   * The types, options and workspace. Its `batch` counts the groups; the batch strides of what they share out are
   * ignored. For a list its m, n and k are upper bounds, and the arrays below replace its `a`, `b`, `c` and `d`.
   */
  const struct mxp_gemm_args *gemm;
  mxp_grouping grouping;
  /**
   * Must be 0.
   */
  int32_t reserved;
  /**
   * Not for a list: group g takes from `ends[g - 1]` up to `ends[g]`. Each is clamped between the one before and m, or k.
   */
  const int32_t *ends;
  /**
   * For a list, as all that follow are: m, n and k for each group. Each is clamped between 0 and its upper bound.
   */
  const int64_t *sizes;
  const void *const *a;
  const void *const *b;
  /**
   * The array, or any entry, may be NULL.
   */
  const void *const *c;
  void *const *d;
  /**
   * Where one of the rest is NULL, `gemm`'s fields serve.
   */
  const void *const *bias;
  const float *const *a_scales;
  const float *const *b_scales;
  /**
   * Four for each group: `a_stride`, `b_stride`, `c_stride` and `d_stride`. Like the pointers, they are trusted.
   */
  const int64_t *strides;
  /**
   * Four for each group: `a_scales_row_stride`, `a_scales_k_stride`, `b_scales_col_stride` and `b_scales_k_stride`.
   */
  const int64_t *scale_strides;
} mxp_grouped_gemm_args;

/**
 * For `mxp_causal_dot_product`: token by token, `state += k * v^T` and then `out = state^T * q`, with no scaling.
 *
 * Each `_strides` holds those of the batch, the head and the token; a token's values are adjacent. The state and the sums
 * are contiguous, in f32, or in f64 for f64.
 */
typedef struct mxp_causal_dot_product_args {
  size_t struct_size;
  /**
   * f32, f16, bf16 or f64.
   */
  mxp_dtype dtype;
  /**
   * Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
   */
  int32_t normalized;
  int64_t batch;
  int64_t heads;
  /**
   * Each sequence's tokens, or with `cu_seqlens` those of all.
   */
  int64_t length;
  /**
   * The width of q and k, up to 1024.
   */
  int64_t key_dim;
  /**
   * The width of v and the output, up to 1024.
   */
  int64_t value_dim;
  const void *q;
  int64_t q_strides[3];
  const void *k;
  int64_t k_strides[3];
  const void *v;
  int64_t v_strides[3];
  /**
   * May be NULL if only the state is wanted.
   */
  void *out;
  int64_t out_strides[3];
  /**
   * `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
   */
  const void *state_in;
  /**
   * NULL, or the state after the last token. It may be `state_in`.
   */
  void *state_out;
  /**
   * Likewise for the normalized form's `[batch, heads, key_dim]` sums.
   */
  const void *sums_in;
  void *sums_out;
  /**
   * NULL, or `batch + 1` values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
   * `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
   */
  const int32_t *cu_seqlens;
  /**
   * With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
   */
  int64_t max_length;
  /**
   * NULL, or a value for each sequence in the stream's memory. Its keys and values from there on count as zeros.
   */
  const int32_t *key_lengths;
  /**
   * In host memory. NULL means 1e-6.
   */
  const double *eps;
  /**
   * See `mxp_causal_dot_product_workspace`. May be NULL.
   */
  void *workspace;
  size_t workspace_bytes;
  /**
   * NULL for the best solver, or the name of one to force.
   */
  const char *solver;
} mxp_causal_dot_product_args;

/**
 * For `mxp_causal_dot_product_backward`. Each gradient has the type and shape of its buffer. One that is read may be NULL
 * for zeros, and one that is written may be NULL if it is not wanted.
 */
typedef struct mxp_causal_dot_product_backward_args {
  size_t struct_size;
  /**
   * The inputs, the workspace and the solver. Its outputs are not used.
   */
  const struct mxp_causal_dot_product_args *forward;
  const void *grad_out;
  int64_t grad_out_strides[3];
  const void *grad_state_out;
  const void *grad_sums_out;
  void *grad_q;
  int64_t grad_q_strides[3];
  void *grad_k;
  int64_t grad_k_strides[3];
  void *grad_v;
  int64_t grad_v_strides[3];
  void *grad_state_in;
  void *grad_sums_in;
} mxp_causal_dot_product_backward_args;

/**
 * A paged cache of keys and values. It owns nothing, and its pointers are into the memory of the stream that uses it.
 */
typedef struct mxp_kv_cache {
  size_t struct_size;
  /**
   * The activations' type, or e4m3 or e5m2.
   */
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t pages;
  /**
   * A page's slots.
   */
  int64_t page_size;
  int64_t heads;
  int64_t head_dim;
  /**
   * With the strides of the page, the head and the slot.
   */
  void *k;
  int64_t k_strides[3];
  /**
   * 0 if a key's elements are adjacent. Otherwise they come in chunks of 16 bytes, this many elements apart.
   */
  int64_t k_chunk_stride;
  void *v;
  int64_t v_strides[3];
  /**
   * For FP8: what a stored value is to be multiplied by. NULL means 1.
   */
  const float *k_scale;
  const float *v_scale;
} mxp_kv_cache;

/**
 * How FP8 attention treats the probabilities.
 */
typedef int32_t mxp_fp8_mode;

/**
 * For `mxp_attention`: `out = softmax(scale * q * k^T + bias, masked) * v`. Query i of a sequence has the position
 * `i + its keys - its queries`, so the last query lines up with the last key. A query that sees no key gives zeros.
 */
typedef struct mxp_attention_args {
  size_t struct_size;
  /**
   * Of q, k and v: f32, f16, bf16, e4m3, e5m2 or e4m3fnuz.
   */
  mxp_dtype dtype;
  /**
   * 0 for the same. FP8 may also give f16 or bf16.
   */
  mxp_dtype out_dtype;
  int64_t batch;
  /**
   * A multiple of `kv_heads`. Query head h uses head `h / (q_heads / kv_heads)` of k and v.
   */
  int64_t q_heads;
  int64_t kv_heads;
  /**
   * Each sequence's tokens, or where they are packed, those of all sequences.
   */
  int64_t q_length;
  int64_t kv_length;
  /**
   * At most 2048.
   */
  int64_t head_dim;
  /**
   * `[batch, heads, length, head_dim]`, with the strides of the batch, the head and the token.
   */
  const void *q;
  int64_t q_strides[3];
  const void *k;
  int64_t k_strides[3];
  const void *v;
  int64_t v_strides[3];
  void *out;
  int64_t out_strides[3];
  /**
   * NULL, or each query's log-sum-exp in natural units: contiguous `[batch, q_heads, q_length]`, or with packed queries
   * `[q_heads, q_length]`.
   */
  float *log_sum_exp;
  /**
   * NULL, or in the same layout each query's largest score M, and `1 / sum(exp(score - M))`.
   */
  float *row_max;
  float *row_inverse_sum;
  /**
   * NULL, or `batch + 1` rising values: q and out are packed, their batch strides are not used, and sequence s has the
   * tokens from `cu_seqlens_q[s]` up to `cu_seqlens_q[s + 1]`.
   */
  const int32_t *cu_seqlens_q;
  /**
   * The same for k and v.
   */
  const int32_t *cu_seqlens_kv;
  /**
   * NULL, or how many of its keys each sequence has in use. Required with a cache.
   */
  const int32_t *kv_lengths;
  /**
   * 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
   */
  int64_t max_q_length;
  int64_t max_kv_length;
  /**
   * NULL, or a paged cache to read instead of k and v. Those, `kv_length` and `cu_seqlens_kv` are then left unset.
   */
  const struct mxp_kv_cache *cache;
  /**
   * `[batch, table_pages]`, as for `mxp_cache_write`. The keys of a page that the cache lacks are masked.
   */
  const int32_t *block_table;
  int64_t block_table_stride;
  int64_t table_pages;
  /**
   * In host memory. NULL means `1 / sqrt(head_dim)`.
   */
  const float *scale;
  /**
   * If not 0, a query sees no key after its position.
   */
  int32_t causal;
  /**
   * If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
   */
  float softcap;
  /**
   * If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
   */
  int64_t window_left;
  int64_t window_right;
  /**
   * NULL, or `[batch, q_heads, queries, keys]` with these strides, where the last two are the most that a sequence can have.
   */
  const void *bias;
  int64_t bias_strides[4];
  /**
   * f32, f16 or bf16 to add to the scores, or bool for a mask in which 0 hides a key.
   */
  mxp_dtype bias_dtype;
  /**
   * The probability, below 1, that a key is dropped for a query.
   */
  float dropout;
  uint64_t dropout_seed;
  uint64_t dropout_offset;
  /**
   * NULL, or a seed and an offset in the stream's memory, to use instead of those.
   */
  const uint64_t *dropout_state;
  /**
   * NULL, or for each query head a slope: a score gains `slope * (key's position - query's position)`.
   */
  const float *alibi_slopes;
  /**
   * NULL, or for each query head a score that joins the softmax and has no value.
   */
  const float *sinks;
  /**
   * Required for FP8. This and the next eight pointers are for FP8 alone.
   */
  mxp_fp8_mode fp8_mode;
  /**
   * Must be 0.
   */
  int32_t reserved;
  /**
   * One value each, in the stream's memory. NULL means 1.
   */
  const float *descale_q;
  const float *descale_k;
  const float *descale_v;
  const float *descale_s;
  const float *scale_s;
  const float *scale_o;
  /**
   * NULL, or set to the largest probability, before dropout and `scale_s`, and the largest magnitude of the output, before
   * `scale_o`.
   */
  float *amax_s;
  float *amax_o;
  void *workspace;
  size_t workspace_bytes;
  const char *solver;
} mxp_attention_args;

/**
 * For `mxp_rms_norm`: `y = x * rsqrt(mean(x^2) + eps) * weight`, row by row. `y` may be `x`.
 */
typedef struct mxp_rms_norm_args {
  size_t struct_size;
  /**
   * Of every buffer.
   */
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /**
   * NULL, or rows that first become `x + residual`, and are then normalized in x's place.
   */
  void *residual;
  int64_t residual_stride;
  /**
   * NULL means ones.
   */
  const void *weight;
  void *y;
  int64_t y_stride;
  double eps;
  const char *solver;
} mxp_rms_norm_args;

/**
 * For `mxp_layer_norm`: `y = (x - mean) * rstd * gamma + beta`, row by row, where `rstd = rsqrt(variance + eps)`. `y` may be
 * `x` if it has the same type.
 */
typedef struct mxp_layer_norm_args {
  size_t struct_size;
  mxp_dtype x_dtype;
  /**
   * Also gamma's and beta's.
   */
  mxp_dtype y_dtype;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /**
   * NULL means ones.
   */
  const void *gamma;
  /**
   * NULL means zeros.
   */
  const void *beta;
  void *y;
  int64_t y_stride;
  /**
   * Each is NULL, or gets a value for each row, in f32, or in f64 for f64.
   */
  void *mean;
  void *rstd;
  double eps;
  const char *solver;
} mxp_layer_norm_args;

/**
 * For `mxp_layer_norm_backward`. Each gradient has its buffer's type, and those that are written may be NULL. `grad_x` may
 * be `grad_y` if it has the same type.
 */
typedef struct mxp_layer_norm_backward_args {
  size_t struct_size;
  /**
   * As `mxp_layer_norm` ran with it, `mean` and `rstd` included. Its `y` and `beta` are not used.
   */
  const struct mxp_layer_norm_args *forward;
  const void *grad_y;
  int64_t grad_y_stride;
  void *grad_x;
  int64_t grad_x_stride;
  void *grad_gamma;
  void *grad_beta;
} mxp_layer_norm_backward_args;

/**
 * Which gate: one of the `MXP_GATE_` constants.
 */
typedef int32_t mxp_gate_kind;

/**
 * For `mxp_gate`. With SiLU, `out` may be `gate` or `up`.
 */
typedef struct mxp_gate_args {
  size_t struct_size;
  mxp_dtype dtype;
  mxp_gate_kind kind;
  int64_t rows;
  /**
   * The output's.
   */
  int64_t cols;
  const void *gate;
  int64_t gate_stride;
  const void *up;
  int64_t up_stride;
  void *out;
  int64_t out_stride;
  const char *solver;
} mxp_gate_args;

/**
 * For `mxp_gather`: row i of `out` is row `indices[i]` of `table`, or zeros if there is no such row.
 */
typedef struct mxp_gather_args {
  size_t struct_size;
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *table;
  int64_t table_stride;
  int64_t table_rows;
  const int32_t *indices;
  void *out;
  int64_t out_stride;
  const char *solver;
} mxp_gather_args;

/**
 * For `mxp_cast`: `y = x * scale`, in f32, or in f64 if either is that, rounded to nearest even. The 8-bit types saturate,
 * and u8 takes NaN as 0. `y` may be `x` if its elements have the same size.
 */
typedef struct mxp_cast_args {
  size_t struct_size;
  mxp_dtype x_dtype;
  mxp_dtype y_dtype;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  void *y;
  int64_t y_stride;
  /**
   * NULL means 1.
   */
  const float *scale;
  /**
   * Non-zero if `scale` points into the stream's memory. Otherwise it points into the host's, and is read at once.
   */
  int32_t scalars_in_stream_memory;
  /**
   * Must be 0.
   */
  int32_t reserved;
  const char *solver;
} mxp_cast_args;

/**
 * For `mxp_rope`: turns each pair (a, b) of a head into `(a * cos - b * sin, b * cos + a * sin)`, in place.
 */
typedef struct mxp_rope_args {
  size_t struct_size;
  mxp_dtype dtype;
  /**
   * Of cos and sin: x's, or f32.
   */
  mxp_dtype table_dtype;
  /**
   * Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
   */
  int32_t interleaved;
  /**
   * Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
   * transformers does.
   */
  int32_t high_precision;
  int64_t tokens;
  int64_t head_dim;
  /**
   * How many of a head's first elements are rotated, or 0 for all.
   */
  int64_t width;
  /**
   * `[tokens, heads, head_dim]`, with the strides of the token and the head.
   */
  void *x;
  int64_t x_strides[2];
  int64_t heads;
  /**
   * A second such tensor, if `k_heads` is not 0.
   */
  void *k;
  int64_t k_strides[2];
  int64_t k_heads;
  /**
   * Rows of `width / 2` values: one for each token, or with `positions` `table_rows` of them.
   */
  const void *cos;
  const void *sin;
  int64_t table_stride;
  int64_t table_rows;
  /**
   * NULL, or each token's row. Nothing is written for a token whose row the tables lack.
   */
  const int32_t *positions;
  const char *solver;
} mxp_rope_args;

/**
 * For `mxp_cache_write`: copies each token's keys and values to its slot. A token with no valid slot is skipped, and two
 * must not have the same one.
 */
typedef struct mxp_cache_write_args {
  size_t struct_size;
  /**
   * Of k and v.
   */
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  const struct mxp_kv_cache *cache;
  int64_t tokens;
  /**
   * `[tokens, cache->heads, cache->head_dim]`, with the strides of the token and the head.
   */
  const void *k;
  int64_t k_strides[2];
  const void *v;
  int64_t v_strides[2];
  /**
   * NULL, or a rotation of the same type, tokens and head size, with no `k`. Its x, the queries, is rotated in place,
   * and the keys on their way to the cache.
   */
  const struct mxp_rope_args *rope;
  /**
   * NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
   */
  const int32_t *slots;
  int64_t sequences;
  /**
   * `[sequences, table_pages]`: position p of sequence s is in page `block_table[s][p / page_size]`.
   */
  const int32_t *block_table;
  int64_t block_table_stride;
  int64_t table_pages;
  /**
   * `sequences + 1` rising values, where each sequence's tokens start. NULL gives each sequence one token.
   */
  const int32_t *cu_seqlens;
  /**
   * Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL means that they are all of it.
   */
  const int32_t *lengths;
  const char *solver;
} mxp_cache_write_args;

/**
 * For `mxp_argmax`: each row's largest value and its index. Ties go to the lowest, and NaN is never chosen over a number.
 */
typedef struct mxp_argmax_args {
  size_t struct_size;
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  int32_t *indices;
  /**
   * In x's type. May be NULL.
   */
  void *values;
  const char *solver;
} mxp_argmax_args;

/**
 * How a router's logits become weights: one of the `MXP_SCORING_` constants.
 */
typedef int32_t mxp_scoring;

/**
 * For `mxp_route`: each token's k largest logits, largest first, chosen as `mxp_argmax` chooses.
 */
typedef struct mxp_route_args {
  size_t struct_size;
  mxp_dtype dtype;
  mxp_scoring scoring;
  /**
   * Non-zero makes each token's weights add up to 1.
   */
  int32_t renormalize;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t tokens;
  int64_t experts;
  int64_t k;
  const void *logits;
  int64_t logits_stride;
  /**
   * `[tokens, k]`: the experts.
   */
  int32_t *choices;
  /**
   * `[tokens, k]`, or NULL.
   */
  float *weights;
  const char *solver;
} mxp_route_args;

/**
 * For `mxp_expert_sort`: gives each pair of a token and a choice a row, in the order of the experts and then of the pairs.
 * Pairs whose expert does not exist come after the last end. Any output may be NULL.
 */
typedef struct mxp_expert_sort_args {
  size_t struct_size;
  int64_t tokens;
  int64_t experts;
  int64_t k;
  /**
   * `[tokens, k]`.
   */
  const int32_t *choices;
  /**
   * For each expert, as the grouped products take them.
   */
  int32_t *row_ends;
  /**
   * For each row: its pair, `token * k + choice`.
   */
  int32_t *row_pairs;
  /**
   * For each row: its token, for `mxp_gather`, or -1 if it has no expert.
   */
  int32_t *row_tokens;
  /**
   * For each pair: its row, for `mxp_combine`, or -1 if it has no expert.
   */
  int32_t *pair_rows;
  const char *solver;
} mxp_expert_sort_args;

/**
 * For `mxp_combine`: `out[t] = sum over j of weights[t, j] * x[pair_rows[t, j]]`, in f32 and in that order. A row that x lacks
 * is left out.
 */
typedef struct mxp_combine_args {
  size_t struct_size;
  mxp_dtype dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
  int64_t tokens;
  int64_t k;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /**
   * x's.
   */
  int64_t rows;
  const int32_t *pair_rows;
  /**
   * NULL means ones.
   */
  const float *weights;
  void *out;
  int64_t out_stride;
  const char *solver;
} mxp_combine_args;

/**
 * A tensor of an optimizer's list. Each buffer has `count` adjacent values, and overlaps no other.
 */
typedef struct mxp_adam_tensor {
  size_t struct_size;
  mxp_dtype grad_dtype;
  mxp_dtype param_dtype;
  /**
   * f32, or the parameter's.
   */
  mxp_dtype moment_dtype;
  /**
   * f16 or bf16. Needed only with `copy`.
   */
  mxp_dtype copy_dtype;
  int64_t count;
  const void *grad;
  void *param;
  void *m;
  void *v;
  /**
   * NULL, or where an f32 parameter's new values also go.
   */
  void *copy;
} mxp_adam_tensor;

/**
 * Where the weight decay goes: one of the `MXP_DECAY_` constants.
 */
typedef int32_t mxp_decay;

/**
 * For `mxp_adam`: one bias-corrected step, in f32. The initializer gives torch's betas and eps, step 1, and AdamW with no decay.
 */
typedef struct mxp_adam_args {
  size_t struct_size;
  /**
   * `tensor_count` structs of `tensor_size` bytes each, in host memory.
   */
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  mxp_decay decay;
  float weight_decay;
  float beta1;
  float beta2;
  float eps;
  float lr;
  /**
   * This step's number, from 1.
   */
  int64_t step;
  /**
   * This and the next three are NULL, or in the stream's memory. This one replaces `lr`.
   */
  const float *lr_in_stream;
  /**
   * Replaces `step` by one more than its value, and is then counted up unless the step is skipped.
   */
  int64_t *steps_taken;
  /**
   * What the gradients are divided by.
   */
  const float *grad_scale;
  /**
   * If its value is not 0, nothing is written.
   */
  const int32_t *skip;
  const char *solver;
} mxp_adam_args;

/**
 * For `mxp_grad_norm`: the L2 norm of all a list's gradients, and what `mxp_adam` needs to unscale, clip or skip. Only the
 * tensors' `grad`, `grad_dtype` and `count` are used.
 */
typedef struct mxp_grad_norm_args {
  size_t struct_size;
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  /**
   * In host memory: NULL, or the norm to clip to.
   */
  const float *max_norm;
  /**
   * This and the outputs are NULL, or in the stream's memory. The gradients are this many times too large.
   */
  const float *loss_scale;
  /**
   * The norm over `loss_scale`.
   */
  float *norm;
  /**
   * `loss_scale * max(1, (norm + 1e-6) / max_norm)`.
   */
  float *grad_scale;
  /**
   * 1 if a gradient is not finite, and otherwise 0.
   */
  int32_t *skip;
  /**
   * It needs what `mxp_grad_norm_workspace` says.
   */
  void *workspace;
  size_t workspace_bytes;
  const char *solver;
} mxp_grad_norm_args;

#define MXP_OK 0

/**
 * The caller's mistake. Nothing was written or enqueued.
 */
#define MXP_INVALID_ARGUMENT 1

/**
 * A valid request that this library or GPU cannot serve: use your fallback. Nothing was written or enqueued.
 */
#define MXP_UNSUPPORTED 2

/**
 * There is no usable driver or GPU.
 */
#define MXP_NO_DEVICE 3

/**
 * The driver failed. The message has its code and name.
 */
#define MXP_CUDA_ERROR 4

/**
 * A file cannot be read, or is truncated or inconsistent.
 */
#define MXP_IO_ERROR 5

#define MXP_OUT_OF_MEMORY 6

/**
 * A fault in the library.
 */
#define MXP_INTERNAL 7

/**
 * A checkpoint has no weight of that name.
 */
#define MXP_NOT_FOUND 8

#define MXP_DTYPE_F32 1

#define MXP_DTYPE_F16 2

#define MXP_DTYPE_BF16 3

#define MXP_DTYPE_F64 4

#define MXP_DTYPE_E4M3 5

#define MXP_DTYPE_E5M2 6

#define MXP_DTYPE_E4M3_FNUZ 7

#define MXP_DTYPE_E8M0 8

#define MXP_DTYPE_U8 9

#define MXP_DTYPE_I8 10

#define MXP_DTYPE_U16 11

#define MXP_DTYPE_I16 12

#define MXP_DTYPE_U32 13

#define MXP_DTYPE_I32 14

#define MXP_DTYPE_U64 15

#define MXP_DTYPE_I64 16

#define MXP_DTYPE_BOOL 17

/**
 * Plain values of the weight's `dtype`.
 */
#define MXP_FORMAT_DENSE 1

/**
 * bitsandbytes' blockwise 8-bit: indices into a 256-entry table.
 */
#define MXP_FORMAT_INT8 2

/**
 * bitsandbytes' FP4.
 */
#define MXP_FORMAT_FP4 3

/**
 * bitsandbytes' NF4.
 */
#define MXP_FORMAT_NF4 4

/**
 * E4M3 with a scale per tile, as in DeepSeek-V3.
 */
#define MXP_FORMAT_FP8_BLOCK 5

/**
 * E2M1 with an E8M0 scale per 32 values, as in gpt-oss.
 */
#define MXP_FORMAT_MXFP4 6

/**
 * E2M1 with an E4M3 scale per 16 values and an f32 scale per tensor.
 */
#define MXP_FORMAT_NVFP4 7

#define MXP_ACTIVATION_RELU 1

/**
 * The exact form, with erf.
 */
#define MXP_ACTIVATION_GELU 2

#define MXP_ACTIVATION_GELU_TANH 3

#define MXP_ACTIVATION_SILU 4

/**
 * A row's elements are adjacent, and the stride leads from row to row.
 */
#define MXP_LAYOUT_ROW_MAJOR 1

/**
 * A column's elements are adjacent, and the stride leads from column to column. A linear layer's `[n, k]` weight is a
 * column-major B.
 */
#define MXP_LAYOUT_COLUMN_MAJOR 2

/**
 * A whole matrix.
 */
#define MXP_SCALING_TENSOR 1

/**
 * 1 row by 128 of k in A, and 128 of k by 128 columns in B, as in DeepSeek-V3.
 */
#define MXP_SCALING_BLOCK 2

/**
 * `ends` shares out the rows of one `a`, `c` and `d` among a batch of `b`. Rows after the last end become zeros.
 */
#define MXP_GROUPING_ROWS 1

/**
 * `ends` shares out the k of one `a` and `b` among a batch of `c` and `d`. This is the weight gradient of the above.
 */
#define MXP_GROUPING_K 2

/**
 * Each group has its own sizes and buffers.
 */
#define MXP_GROUPING_LIST 3

/**
 * `silu(gate) * up`.
 */
#define MXP_GATE_SILU 1

/**
 * `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate value and then
 * its up value, and `up` is not used.
 */
#define MXP_GATE_GPT_OSS 2

/**
 * Two passes over the keys. The normalized probabilities, times `scale_s`, are rounded to the inputs' type.
 */
#define MXP_FP8_MODE_STRICT 1

/**
 * One pass. The solver chooses how to scale and round the probabilities.
 */
#define MXP_FP8_MODE_FAST 2

#define MXP_SCORING_SOFTMAX 1

#define MXP_SCORING_SIGMOID 2

/**
 * Into the gradient, as in Adam.
 */
#define MXP_DECAY_COUPLED 1

/**
 * Into the update, as in AdamW.
 */
#define MXP_DECAY_DECOUPLED 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The message of this thread's last failure, or "" if it has had none. It lasts until the thread's next failure.
 */
const char *mxp_last_error(void);

/**
 * The name of a status, as in "MXP_OK". Never NULL.
 */
const char *mxp_status_string(mxp_status status);

/**
 * The loaded library's version, as major * 10000 + minor * 100 + patch. `MXP_VERSION_MAJOR` and the two after it give
 * the header's.
 */
int32_t mxp_version(void);

/**
 * The loaded library's version, as in "0.1.0".
 */
const char *mxp_version_string(void);

/**
 * Gives the number of GPUs. With none that is usable it gives 0 and returns `MXP_NO_DEVICE`, and the message says why.
 */
mxp_status mxp_device_count(int32_t *count);

/**
 * Describes GPU number `device`. `size` is `sizeof *info`.
 */
mxp_status mxp_device_describe(int32_t device, struct mxp_device_info *info, size_t size);

/**
 * Creates a non-blocking stream in the primary context of GPU number `device`, which the CUDA runtime uses too.
 */
mxp_status mxp_stream_create(int32_t device, mxp_stream *stream);

/**
 * Waits for a stream's work. A fault in a kernel shows up here. Does nothing for `MXP_STREAM_HOST`.
 */
mxp_status mxp_stream_synchronize(mxp_stream stream);

/**
 * Destroys a stream; work on it still completes. Does nothing for `MXP_STREAM_HOST`.
 */
mxp_status mxp_stream_destroy(mxp_stream stream);

/**
 * Loads every kernel into the stream's context now. Optional: otherwise the driver loads each at its first use, which
 * takes a moment and may wait for the GPU.
 */
mxp_status mxp_preload(mxp_stream stream);

/**
 * Allocates in the stream's memory, aligned to 256 bytes. 0 bytes, and a failure, give NULL. Not for use in a capture.
 */
mxp_status mxp_malloc(void **memory, size_t bytes, mxp_stream stream);

/**
 * Waits for the stream's work, and frees what `mxp_malloc` gave for the same device. NULL does nothing.
 */
mxp_status mxp_free(void *memory, mxp_stream stream);

/**
 * Copies in stream order. On a GPU stream each side may be host or device memory; synchronize before reading a host
 * destination, or changing a pinned host source.
 */
mxp_status mxp_memcpy(void *to, const void *from, size_t bytes, mxp_stream stream);

/**
 * Sets how many threads a CPU call uses, the caller's included, from 1 to 1024. 0 restores the default, which is the
 * number of cores that the process may use. Results do not depend on it.
 */
mxp_status mxp_set_num_threads(int32_t count);

/**
 * How many threads a CPU call uses.
 */
int32_t mxp_get_num_threads(void);

/**
 * Turns the checking mode on (1) or off (0) for all threads. Until then it is on if the environment variable
 * `MIXPREC_CHECK` is 1.
 *
 * In it a call gives `MXP_INVALID_ARGUMENT` for a buffer that is in the wrong memory for its stream, or whose allocation
 * ends too soon. Unless the stream is capturing, the call also waits before and after each kernel, and so reports its own
 * faults. docs/troubleshooting.md says what it cannot see.
 */
mxp_status mxp_set_checking(int32_t level);

/**
 * 1 in the checking mode, and otherwise 0.
 */
int32_t mxp_get_checking(void);

/**
 * Turns the log on (1) or off (0) for all threads. Until then it is on if the environment variable `MIXPREC_LOG` is 1.
 *
 * With it each operation prints its name and its solver to stderr before it runs, and each failure its message.
 */
mxp_status mxp_set_logging(int32_t level);

/**
 * 1 while the log is on, and otherwise 0.
 */
int32_t mxp_get_logging(void);

/**
 * Runs a small GEMM on the stream, waits for it, and checks every value. It allocates, so it refuses a stream that is
 * capturing. A wrong result gives `MXP_INTERNAL`.
 *
 * Even after a failure, `report` gets lines of text on the library, the targets that it was built for, the driver, the
 * device and the result. They are for people, and their wording may change. The text is cut to `size` bytes with its NUL;
 * 1024 are enough. `report` may be NULL.
 */
mxp_status mxp_self_test(char *report,
                         size_t size,
                         mxp_stream stream);

/**
 * A dtype's name, as in "bf16", or "unknown".
 */
const char *mxp_dtype_name(mxp_dtype dtype);

/**
 * A dtype's bytes per element, or 0 for an unknown one.
 */
size_t mxp_dtype_size(mxp_dtype dtype);

/**
 * A format's name, as in "nf4", or "unknown".
 */
const char *mxp_format_name(mxp_format format);

/**
 * Writes what each code of a format means to `values`, in host memory. `count` is 16 for the 4-bit formats and 256 for
 * the 8-bit ones. For int8 this is the default table, which nested absmax uses too.
 */
mxp_status mxp_format_table(mxp_format format, float *values, int64_t count);

/**
 * The name of an operation's solver number `index`, or NULL past the last. `operation` is its general form's name
 * without `mxp_`, as in "dequantize".
 */
const char *mxp_solver_name(const char *operation, int32_t index);

/**
 * Fills in the defaults. Here and below, `size` is `sizeof(mxp_weight)`, and a result may overwrite its source.
 */
mxp_status mxp_weight_init(struct mxp_weight *weight, size_t size);

/**
 * Describes `rows` rows from `row` and `cols` columns from `col`, over the same buffers. Any rectangle will do.
 */
mxp_status mxp_weight_view(const struct mxp_weight *weight,
                           int64_t row,
                           int64_t rows,
                           int64_t col,
                           int64_t cols,
                           struct mxp_weight *view,
                           size_t size);

/**
 * Describes `count` experts from `first`, over the same buffers.
 */
mxp_status mxp_weight_experts(const struct mxp_weight *weight,
                              int64_t first,
                              int64_t count,
                              struct mxp_weight *view,
                              size_t size);

/**
 * Gives the bytes that `mxp_weight_copy` and `mxp_weight_place` need. The weight's pointers may be NULL.
 */
mxp_status mxp_weight_size(const struct mxp_weight *weight, size_t *bytes);

/**
 * Copies all of a weight's buffers into `memory`, as `mxp_memcpy` would, and describes the copy. A view stays a view,
 * and brings along the whole of the stored rows that it spans; `mxp_weight_shard` leaves the rest behind.
 */
mxp_status mxp_weight_copy(const struct mxp_weight *weight,
                           void *memory,
                           size_t bytes,
                           struct mxp_weight *copy,
                           size_t size,
                           mxp_stream stream);

/**
 * Describes a weight of the same shape and format whose buffers lie in `memory`, in the stream's memory, ready for
 * `mxp_quantize`. Its tables are filled with the default one. The given weight's pointers are ignored.
 */
mxp_status mxp_weight_place(const struct mxp_weight *weight,
                            void *memory,
                            size_t bytes,
                            struct mxp_weight *placed,
                            size_t size,
                            mxp_stream stream);

/**
 * Gives the bytes that `mxp_weight_shard` needs. The view's pointers may be NULL.
 */
mxp_status mxp_weight_shard_size(const struct mxp_weight *view, size_t *bytes);

/**
 * Cuts a view that starts on a block boundary out into `memory`, as a whole weight that decodes to the same bits. The
 * view and `memory` are both in the stream's memory. Nested absmax becomes plain f32 absmax, unless the view is of
 * whole rows and starts where a nested scale does.
 */
mxp_status mxp_weight_shard(const struct mxp_weight *view,
                            void *memory,
                            size_t bytes,
                            struct mxp_weight *shard,
                            size_t size,
                            mxp_stream stream);

/**
 * Maps a safetensors file, a shard index, or a model folder. The files must not change while they are open. A failure
 * gives NULL.
 */
mxp_status mxp_checkpoint_open(const char *path, struct mxp_checkpoint **checkpoint);

/**
 * Unmaps a checkpoint, which ends the life of its names, shapes and weights. NULL does nothing.
 */
mxp_status mxp_checkpoint_close(struct mxp_checkpoint *checkpoint);

/**
 * Gives the number of weights. A quantized weight and its scales count as one.
 */
mxp_status mxp_checkpoint_count(const struct mxp_checkpoint *checkpoint, int64_t *count);

/**
 * Gives the name of weight number `index`. Names are sorted.
 */
mxp_status mxp_checkpoint_name(const struct mxp_checkpoint *checkpoint, int64_t index, const char **name);

/**
 * Describes a weight over the mapped, read-only bytes, which may be at any alignment: use it on `MXP_STREAM_HOST`, or
 * move it with `mxp_weight_copy`. A vector is one row, and the axes before the last two are the experts. A weight whose
 * keys disagree gives `MXP_IO_ERROR`, and one in a scheme that the library lacks gives `MXP_UNSUPPORTED`.
 */
mxp_status mxp_checkpoint_get(const struct mxp_checkpoint *checkpoint,
                              const char *name,
                              struct mxp_weight *weight,
                              size_t size);

/**
 * Gives a weight's shape before it was quantized, as `rank` sizes that the checkpoint owns.
 */
mxp_status mxp_checkpoint_shape(const struct mxp_checkpoint *checkpoint,
                                const char *name,
                                const int64_t **shape,
                                int64_t *rank);

/**
 * Fills in the defaults. `size` is `sizeof *args`.
 */
mxp_status mxp_dequantize_args_init(struct mxp_dequantize_args *args, size_t size);

/**
 * Decodes a weight of any format in one launch; a dense f32, f16 or bf16 one is converted. `out` must not overlap it.
 */
mxp_status mxp_dequantize(const struct mxp_dequantize_args *args, mxp_stream stream);

/**
 * Gives the name of the solver that `mxp_dequantize` would run. Data pointers may be NULL, which counts as aligned.
 */
mxp_status mxp_dequantize_solver(const struct mxp_dequantize_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that `mxp_dequantize` wants, which is none.
 */
mxp_status mxp_dequantize_workspace(const struct mxp_dequantize_args *args, mxp_stream stream, size_t *bytes);

/**
 * Fills in the defaults. `size` is `sizeof *args`.
 */
mxp_status mxp_quantize_args_init(struct mxp_quantize_args *args, size_t size);

/**
 * Encodes values in any quantized format. The CPU and the GPU give the same bytes. No buffers may overlap.
 */
mxp_status mxp_quantize(const struct mxp_quantize_args *args, mxp_stream stream);

/**
 * Gives the name of the solver that `mxp_quantize` would run. Data pointers may be NULL, which counts as aligned.
 */
mxp_status mxp_quantize_solver(const struct mxp_quantize_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that `mxp_quantize` needs: about 4 bytes per block for nested absmax, and otherwise none. Data
 * pointers may be NULL.
 */
mxp_status mxp_quantize_workspace(const struct mxp_quantize_args *args, mxp_stream stream, size_t *bytes);

/**
 * Fills in the defaults. `size` is `sizeof *product`.
 */
mxp_status mxp_matmul_product_init(struct mxp_matmul_product *product, size_t size);

/**
 * Fills in the defaults, among them a `product_count` of 1. `size` is `sizeof *args`.
 */
mxp_status mxp_matmul_args_init(struct mxp_matmul_args *args, size_t size);

/**
 * Multiplies by quantized weights without unpacking them, with f32 sums. On tensor cores the decoded weights are first
 * rounded to x's type. A dense weight must have x's type. An output may overlap nothing but its own `c`.
 */
mxp_status mxp_matmul(const struct mxp_matmul_args *args, mxp_stream stream);

/**
 * Gives the name of the solver that `mxp_matmul` would run for the first product. Data pointers may be NULL, which
 * counts as aligned.
 */
mxp_status mxp_matmul_solver(const struct mxp_matmul_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that the fastest solver wants. Only dense weights want any: see `mxp_gemm_workspace`.
 */
mxp_status mxp_matmul_workspace(const struct mxp_matmul_args *args, mxp_stream stream, size_t *bytes);

/**
 * Multiplies matrices with f32 sums, and rounds once. `d` may overlap nothing but `c`.
 */
mxp_status mxp_gemm(const struct mxp_gemm_args *args, mxp_stream stream);

/**
 * Gives the workspace that serves this call and any smaller one best. It holds the partial sums of a product that is too
 * thin to fill the GPU.
 */
mxp_status mxp_gemm_workspace(const struct mxp_gemm_args *args,
                              mxp_stream stream,
                              size_t *bytes);

/**
 * Multiplies groups of any sizes in one launch. The host never reads the sizes.
 */
mxp_status mxp_grouped_gemm(const struct mxp_grouped_gemm_args *args, mxp_stream stream);

/**
 * Gives the workspace that the fastest solver wants. Only a list wants any, for Hopper's tensor maps.
 */
mxp_status mxp_grouped_gemm_workspace(const struct mxp_grouped_gemm_args *args, mxp_stream stream, size_t *bytes);

/**
 * Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
 */
mxp_status mxp_causal_dot_product(const struct mxp_causal_dot_product_args *args, mxp_stream stream);

/**
 * Gives the workspace that serves this call and any smaller one best. It lets a few long sequences run in segments.
 */
mxp_status mxp_causal_dot_product_workspace(const struct mxp_causal_dot_product_args *args,
                                            mxp_stream stream,
                                            size_t *bytes);

/**
 * The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
 */
mxp_status mxp_causal_dot_product_backward(const struct mxp_causal_dot_product_backward_args *args, mxp_stream stream);

/**
 * Gives the workspace that serves this call best. The normalized form cannot do without a part of it: 8 bytes for each
 * token of each head, or 16 in f64, and 128 more.
 */
mxp_status mxp_causal_dot_product_backward_workspace(const struct mxp_causal_dot_product_backward_args *args,
                                                     mxp_stream stream,
                                                     size_t *bytes);

/**
 * Softmax attention, forward. No output may overlap anything.
 */
mxp_status mxp_attention(const struct mxp_attention_args *args, mxp_stream stream);

/**
 * Gives the workspace that serves this call and any smaller one best. It lets long contexts be split across blocks, and
 * holds the copies that Hopper's solvers make of FP8 and paged inputs.
 */
mxp_status mxp_attention_workspace(const struct mxp_attention_args *args, mxp_stream stream, size_t *bytes);

/**
 * `mxp_attention` on contiguous `[batch, heads, length, head_dim]` buffers. `workspace` may be NULL.
 */
mxp_status mxp_attention_f32(const float *q,
                             const float *k,
                             const float *v,
                             float *out,
                             int64_t batch,
                             int64_t q_heads,
                             int64_t kv_heads,
                             int64_t q_length,
                             int64_t kv_length,
                             int64_t head_dim,
                             float scale,
                             int32_t causal,
                             void *workspace,
                             size_t workspace_bytes,
                             mxp_stream stream);

/**
 * See `mxp_attention_f32`.
 */
mxp_status mxp_attention_f16(const void *q,
                             const void *k,
                             const void *v,
                             void *out,
                             int64_t batch,
                             int64_t q_heads,
                             int64_t kv_heads,
                             int64_t q_length,
                             int64_t kv_length,
                             int64_t head_dim,
                             float scale,
                             int32_t causal,
                             void *workspace,
                             size_t workspace_bytes,
                             mxp_stream stream);

/**
 * See `mxp_attention_f32`.
 */
mxp_status mxp_attention_bf16(const void *q,
                              const void *k,
                              const void *v,
                              void *out,
                              int64_t batch,
                              int64_t q_heads,
                              int64_t kv_heads,
                              int64_t q_length,
                              int64_t kv_length,
                              int64_t head_dim,
                              float scale,
                              int32_t causal,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * The same in FP8, in strict mode if `strict` is not 0 and otherwise in fast mode. `scales` is `{descale_q, descale_k,
 * descale_v, descale_s, scale_s, scale_o}`, or NULL for ones, and `amax` is `{amax_s, amax_o}` or NULL. Both are in the
 * stream's memory. Hopper's kernels need the workspace that `mxp_attention_workspace` states.
 */
mxp_status mxp_attention_e4m3(const void *q,
                              const void *k,
                              const void *v,
                              void *out,
                              const float *scales,
                              float *amax,
                              int64_t batch,
                              int64_t q_heads,
                              int64_t kv_heads,
                              int64_t q_length,
                              int64_t kv_length,
                              int64_t head_dim,
                              float scale,
                              int32_t causal,
                              int32_t strict,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous `[batch, heads, length, dim]` buffers; see
 * `mxp_causal_dot_product`. `workspace` may be NULL.
 */
mxp_status mxp_causal_dot_product_f32(const float *q,
                                      const float *k,
                                      const float *v,
                                      float *out,
                                      int64_t batch,
                                      int64_t heads,
                                      int64_t length,
                                      int64_t key_dim,
                                      int64_t value_dim,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      mxp_stream stream);

/**
 * See `mxp_causal_dot_product_f32`.
 */
mxp_status mxp_causal_dot_product_f16(const void *q,
                                      const void *k,
                                      const void *v,
                                      void *out,
                                      int64_t batch,
                                      int64_t heads,
                                      int64_t length,
                                      int64_t key_dim,
                                      int64_t value_dim,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      mxp_stream stream);

/**
 * See `mxp_causal_dot_product_f32`.
 */
mxp_status mxp_causal_dot_product_bf16(const void *q,
                                       const void *k,
                                       const void *v,
                                       void *out,
                                       int64_t batch,
                                       int64_t heads,
                                       int64_t length,
                                       int64_t key_dim,
                                       int64_t value_dim,
                                       void *workspace,
                                       size_t workspace_bytes,
                                       mxp_stream stream);

/**
 * See `mxp_causal_dot_product_f32`.
 */
mxp_status mxp_causal_dot_product_f64(const double *q,
                                      const double *k,
                                      const double *v,
                                      double *out,
                                      int64_t batch,
                                      int64_t heads,
                                      int64_t length,
                                      int64_t key_dim,
                                      int64_t value_dim,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      mxp_stream stream);

/**
 * Its gradients. Any of them may be NULL.
 */
mxp_status mxp_causal_dot_product_backward_f32(const float *q,
                                               const float *k,
                                               const float *v,
                                               const float *grad_out,
                                               float *grad_q,
                                               float *grad_k,
                                               float *grad_v,
                                               int64_t batch,
                                               int64_t heads,
                                               int64_t length,
                                               int64_t key_dim,
                                               int64_t value_dim,
                                               void *workspace,
                                               size_t workspace_bytes,
                                               mxp_stream stream);

/**
 * See `mxp_causal_dot_product_backward_f32`.
 */
mxp_status mxp_causal_dot_product_backward_f16(const void *q,
                                               const void *k,
                                               const void *v,
                                               const void *grad_out,
                                               void *grad_q,
                                               void *grad_k,
                                               void *grad_v,
                                               int64_t batch,
                                               int64_t heads,
                                               int64_t length,
                                               int64_t key_dim,
                                               int64_t value_dim,
                                               void *workspace,
                                               size_t workspace_bytes,
                                               mxp_stream stream);

/**
 * See `mxp_causal_dot_product_backward_f32`.
 */
mxp_status mxp_causal_dot_product_backward_bf16(const void *q,
                                                const void *k,
                                                const void *v,
                                                const void *grad_out,
                                                void *grad_q,
                                                void *grad_k,
                                                void *grad_v,
                                                int64_t batch,
                                                int64_t heads,
                                                int64_t length,
                                                int64_t key_dim,
                                                int64_t value_dim,
                                                void *workspace,
                                                size_t workspace_bytes,
                                                mxp_stream stream);

/**
 * See `mxp_causal_dot_product_backward_f32`.
 */
mxp_status mxp_causal_dot_product_backward_f64(const double *q,
                                               const double *k,
                                               const double *v,
                                               const double *grad_out,
                                               double *grad_q,
                                               double *grad_k,
                                               double *grad_v,
                                               int64_t batch,
                                               int64_t heads,
                                               int64_t length,
                                               int64_t key_dim,
                                               int64_t value_dim,
                                               void *workspace,
                                               size_t workspace_bytes,
                                               mxp_stream stream);

/**
 * `out[i] = table[code i of packed] * absmax[i / blocksize]` for `n` values, rounded once. `code` is int8's table of
 * 256 values; fp4 and nf4 ignore it. `blocksize` is a power of two from 32 to 4096. `out` must not overlap an input.
 */
mxp_status mxp_dequantize_blockwise_f32_int8(const float *code,
                                             const uint8_t *packed,
                                             const float *absmax,
                                             float *out,
                                             int64_t blocksize,
                                             int64_t n,
                                             mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_f32_fp4(const float *code,
                                            const uint8_t *packed,
                                            const float *absmax,
                                            float *out,
                                            int64_t blocksize,
                                            int64_t n,
                                            mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_f32_nf4(const float *code,
                                            const uint8_t *packed,
                                            const float *absmax,
                                            float *out,
                                            int64_t blocksize,
                                            int64_t n,
                                            mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_f16_int8(const float *code,
                                             const uint8_t *packed,
                                             const float *absmax,
                                             void *out,
                                             int64_t blocksize,
                                             int64_t n,
                                             mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_f16_fp4(const float *code,
                                            const uint8_t *packed,
                                            const float *absmax,
                                            void *out,
                                            int64_t blocksize,
                                            int64_t n,
                                            mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_f16_nf4(const float *code,
                                            const uint8_t *packed,
                                            const float *absmax,
                                            void *out,
                                            int64_t blocksize,
                                            int64_t n,
                                            mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_bf16_int8(const float *code,
                                              const uint8_t *packed,
                                              const float *absmax,
                                              void *out,
                                              int64_t blocksize,
                                              int64_t n,
                                              mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_bf16_fp4(const float *code,
                                             const uint8_t *packed,
                                             const float *absmax,
                                             void *out,
                                             int64_t blocksize,
                                             int64_t n,
                                             mxp_stream stream);

/**
 * See `mxp_dequantize_blockwise_f32_int8`.
 */
mxp_status mxp_dequantize_blockwise_bf16_nf4(const float *code,
                                             const uint8_t *packed,
                                             const float *absmax,
                                             void *out,
                                             int64_t blocksize,
                                             int64_t n,
                                             mxp_stream stream);

/**
 * The `mxp_` function of the same name with `int` sizes, call-compatible with mistral.rs. A caller that declares it
 * `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f32_int8(const float *code,
                                         const uint8_t *packed,
                                         const float *absmax,
                                         float *out,
                                         int blocksize,
                                         int n,
                                         mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_f32_fp4(const float *code,
                                        const uint8_t *packed,
                                        const float *absmax,
                                        float *out,
                                        int blocksize,
                                        int n,
                                        mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_f32_nf4(const float *code,
                                        const uint8_t *packed,
                                        const float *absmax,
                                        float *out,
                                        int blocksize,
                                        int n,
                                        mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_f16_int8(const float *code,
                                         const uint8_t *packed,
                                         const float *absmax,
                                         void *out,
                                         int blocksize,
                                         int n,
                                         mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_f16_fp4(const float *code,
                                        const uint8_t *packed,
                                        const float *absmax,
                                        void *out,
                                        int blocksize,
                                        int n,
                                        mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_f16_nf4(const float *code,
                                        const uint8_t *packed,
                                        const float *absmax,
                                        void *out,
                                        int blocksize,
                                        int n,
                                        mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_bf16_int8(const float *code,
                                          const uint8_t *packed,
                                          const float *absmax,
                                          void *out,
                                          int blocksize,
                                          int n,
                                          mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_bf16_fp4(const float *code,
                                         const uint8_t *packed,
                                         const float *absmax,
                                         void *out,
                                         int blocksize,
                                         int n,
                                         mxp_stream stream);

/**
 * See `dequantize_blockwise_f32_int8`.
 */
mxp_status dequantize_blockwise_bf16_nf4(const float *code,
                                         const uint8_t *packed,
                                         const float *absmax,
                                         void *out,
                                         int blocksize,
                                         int n,
                                         mxp_stream stream);

/**
 * Encodes `n` values: `packed` gets `n` bytes, or `(n + 1) / 2` at 4 bits, and `absmax` one value per block. `code` is
 * int8's sorted table of 256 values; fp4 and nf4 ignore it. No buffers may overlap.
 */
mxp_status mxp_quantize_blockwise_f32_int8(const float *code,
                                           const float *input,
                                           uint8_t *packed,
                                           float *absmax,
                                           int64_t blocksize,
                                           int64_t n,
                                           mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_f32_fp4(const float *code,
                                          const float *input,
                                          uint8_t *packed,
                                          float *absmax,
                                          int64_t blocksize,
                                          int64_t n,
                                          mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_f32_nf4(const float *code,
                                          const float *input,
                                          uint8_t *packed,
                                          float *absmax,
                                          int64_t blocksize,
                                          int64_t n,
                                          mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_f16_int8(const float *code,
                                           const void *input,
                                           uint8_t *packed,
                                           float *absmax,
                                           int64_t blocksize,
                                           int64_t n,
                                           mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_f16_fp4(const float *code,
                                          const void *input,
                                          uint8_t *packed,
                                          float *absmax,
                                          int64_t blocksize,
                                          int64_t n,
                                          mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_f16_nf4(const float *code,
                                          const void *input,
                                          uint8_t *packed,
                                          float *absmax,
                                          int64_t blocksize,
                                          int64_t n,
                                          mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_bf16_int8(const float *code,
                                            const void *input,
                                            uint8_t *packed,
                                            float *absmax,
                                            int64_t blocksize,
                                            int64_t n,
                                            mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_bf16_fp4(const float *code,
                                           const void *input,
                                           uint8_t *packed,
                                           float *absmax,
                                           int64_t blocksize,
                                           int64_t n,
                                           mxp_stream stream);

/**
 * See `mxp_quantize_blockwise_f32_int8`.
 */
mxp_status mxp_quantize_blockwise_bf16_nf4(const float *code,
                                           const void *input,
                                           uint8_t *packed,
                                           float *absmax,
                                           int64_t blocksize,
                                           int64_t n,
                                           mxp_stream stream);

/**
 * Decodes `[n, k]` E4M3 values. `scales` is `[ceil(n / block_rows), ceil(k / blocksize)]`, and multiplies them.
 */
mxp_status mxp_dequantize_f32_fp8_block(const void *data,
                                        const float *scales,
                                        float *out,
                                        int64_t n,
                                        int64_t k,
                                        int64_t block_rows,
                                        int64_t blocksize,
                                        mxp_stream stream);

/**
 * See `mxp_dequantize_f32_fp8_block`.
 */
mxp_status mxp_dequantize_f16_fp8_block(const void *data,
                                        const float *scales,
                                        void *out,
                                        int64_t n,
                                        int64_t k,
                                        int64_t block_rows,
                                        int64_t blocksize,
                                        mxp_stream stream);

/**
 * See `mxp_dequantize_f32_fp8_block`.
 */
mxp_status mxp_dequantize_bf16_fp8_block(const void *data,
                                         const float *scales,
                                         void *out,
                                         int64_t n,
                                         int64_t k,
                                         int64_t block_rows,
                                         int64_t blocksize,
                                         mxp_stream stream);

/**
 * Encodes `[n, k]` values as E4M3, with the scale `max(absmax, 1e-4) / 448` for each `block_rows` by `blocksize` tile.
 */
mxp_status mxp_quantize_f32_fp8_block(const float *input,
                                      void *data,
                                      float *scales,
                                      int64_t n,
                                      int64_t k,
                                      int64_t block_rows,
                                      int64_t blocksize,
                                      mxp_stream stream);

/**
 * See `mxp_quantize_f32_fp8_block`.
 */
mxp_status mxp_quantize_f16_fp8_block(const void *input,
                                      void *data,
                                      float *scales,
                                      int64_t n,
                                      int64_t k,
                                      int64_t block_rows,
                                      int64_t blocksize,
                                      mxp_stream stream);

/**
 * See `mxp_quantize_f32_fp8_block`.
 */
mxp_status mxp_quantize_bf16_fp8_block(const void *input,
                                       void *data,
                                       float *scales,
                                       int64_t n,
                                       int64_t k,
                                       int64_t block_rows,
                                       int64_t blocksize,
                                       mxp_stream stream);

/**
 * Decodes `[n, k]` MXFP4 values. `packed` is `[n, k / 2]` and `scales` is `[n, k / 32]`; `k` is a multiple of 32.
 */
mxp_status mxp_dequantize_f32_mxfp4(const uint8_t *packed,
                                    const uint8_t *scales,
                                    float *out,
                                    int64_t n,
                                    int64_t k,
                                    mxp_stream stream);

/**
 * See `mxp_dequantize_f32_mxfp4`.
 */
mxp_status mxp_dequantize_f16_mxfp4(const uint8_t *packed,
                                    const uint8_t *scales,
                                    void *out,
                                    int64_t n,
                                    int64_t k,
                                    mxp_stream stream);

/**
 * See `mxp_dequantize_f32_mxfp4`.
 */
mxp_status mxp_dequantize_bf16_mxfp4(const uint8_t *packed,
                                     const uint8_t *scales,
                                     void *out,
                                     int64_t n,
                                     int64_t k,
                                     mxp_stream stream);

/**
 * Encodes `[n, k]` values as MXFP4, with the scale `2^(floor(log2 absmax) - 2)` for each 32.
 */
mxp_status mxp_quantize_f32_mxfp4(const float *input,
                                  uint8_t *packed,
                                  uint8_t *scales,
                                  int64_t n,
                                  int64_t k,
                                  mxp_stream stream);

/**
 * See `mxp_quantize_f32_mxfp4`.
 */
mxp_status mxp_quantize_f16_mxfp4(const void *input,
                                  uint8_t *packed,
                                  uint8_t *scales,
                                  int64_t n,
                                  int64_t k,
                                  mxp_stream stream);

/**
 * See `mxp_quantize_f32_mxfp4`.
 */
mxp_status mxp_quantize_bf16_mxfp4(const void *input,
                                   uint8_t *packed,
                                   uint8_t *scales,
                                   int64_t n,
                                   int64_t k,
                                   mxp_stream stream);

/**
 * Decodes `[n, k]` NVFP4 values. `packed` is `[n, k / 2]`, `scales` is E4M3 `[n, k / 16]`, not swizzled, and
 * `tensor_scale` is one value in the stream's memory; `k` is a multiple of 16.
 */
mxp_status mxp_dequantize_f32_nvfp4(const uint8_t *packed,
                                    const void *scales,
                                    const float *tensor_scale,
                                    float *out,
                                    int64_t n,
                                    int64_t k,
                                    mxp_stream stream);

/**
 * See `mxp_dequantize_f32_nvfp4`.
 */
mxp_status mxp_dequantize_f16_nvfp4(const uint8_t *packed,
                                    const void *scales,
                                    const float *tensor_scale,
                                    void *out,
                                    int64_t n,
                                    int64_t k,
                                    mxp_stream stream);

/**
 * See `mxp_dequantize_f32_nvfp4`.
 */
mxp_status mxp_dequantize_bf16_nvfp4(const uint8_t *packed,
                                     const void *scales,
                                     const float *tensor_scale,
                                     void *out,
                                     int64_t n,
                                     int64_t k,
                                     mxp_stream stream);

/**
 * Encodes `[n, k]` values as NVFP4, and writes `absmax / (6 * 448)` to `tensor_scale`.
 */
mxp_status mxp_quantize_f32_nvfp4(const float *input,
                                  uint8_t *packed,
                                  void *scales,
                                  float *tensor_scale,
                                  int64_t n,
                                  int64_t k,
                                  mxp_stream stream);

/**
 * See `mxp_quantize_f32_nvfp4`.
 */
mxp_status mxp_quantize_f16_nvfp4(const void *input,
                                  uint8_t *packed,
                                  void *scales,
                                  float *tensor_scale,
                                  int64_t n,
                                  int64_t k,
                                  mxp_stream stream);

/**
 * See `mxp_quantize_f32_nvfp4`.
 */
mxp_status mxp_quantize_bf16_nvfp4(const void *input,
                                   uint8_t *packed,
                                   void *scales,
                                   float *tensor_scale,
                                   int64_t n,
                                   int64_t k,
                                   mxp_stream stream);

/**
 * Fills in the defaults. `size` is `sizeof *args`.
 */
mxp_status mxp_rms_norm_args_init(struct mxp_rms_norm_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_layer_norm_args_init(struct mxp_layer_norm_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_layer_norm_backward_args_init(struct mxp_layer_norm_backward_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_gate_args_init(struct mxp_gate_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_gather_args_init(struct mxp_gather_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_cast_args_init(struct mxp_cast_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_rope_args_init(struct mxp_rope_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_cache_write_args_init(struct mxp_cache_write_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_argmax_args_init(struct mxp_argmax_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_route_args_init(struct mxp_route_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_expert_sort_args_init(struct mxp_expert_sort_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_combine_args_init(struct mxp_combine_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_adam_args_init(struct mxp_adam_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_grad_norm_args_init(struct mxp_grad_norm_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_gemm_args_init(struct mxp_gemm_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_grouped_gemm_args_init(struct mxp_grouped_gemm_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_causal_dot_product_args_init(struct mxp_causal_dot_product_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_causal_dot_product_backward_args_init(struct mxp_causal_dot_product_backward_args *args, size_t size);

/**
 * See `mxp_rms_norm_args_init`.
 */
mxp_status mxp_attention_args_init(struct mxp_attention_args *args, size_t size);

/**
 * Runs the operation that its argument struct describes. docs/decoder.md lists the types that each takes. Buffers must not
 * overlap an output unless the struct says that they may.
 */
mxp_status mxp_rms_norm(const struct mxp_rms_norm_args *args,
                        mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_layer_norm(const struct mxp_layer_norm_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_layer_norm_backward(const struct mxp_layer_norm_backward_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_gate(const struct mxp_gate_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_gather(const struct mxp_gather_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_cast(const struct mxp_cast_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_rope(const struct mxp_rope_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_cache_write(const struct mxp_cache_write_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_argmax(const struct mxp_argmax_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_route(const struct mxp_route_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_expert_sort(const struct mxp_expert_sort_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_combine(const struct mxp_combine_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_adam(const struct mxp_adam_args *args, mxp_stream stream);

/**
 * See `mxp_rms_norm`.
 */
mxp_status mxp_grad_norm(const struct mxp_grad_norm_args *args, mxp_stream stream);

/**
 * Gives the name of the solver that the operation would run. `args->solver` is NULL, or the name of one to force. Data
 * pointers may be NULL, which counts as aligned.
 */
mxp_status mxp_rms_norm_solver(const struct mxp_rms_norm_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_layer_norm_solver(const struct mxp_layer_norm_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_layer_norm_backward_solver(const struct mxp_layer_norm_backward_args *args,
                                          mxp_stream stream,
                                          const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_gate_solver(const struct mxp_gate_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_gather_solver(const struct mxp_gather_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_cast_solver(const struct mxp_cast_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_rope_solver(const struct mxp_rope_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_cache_write_solver(const struct mxp_cache_write_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_argmax_solver(const struct mxp_argmax_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_route_solver(const struct mxp_route_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_expert_sort_solver(const struct mxp_expert_sort_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_combine_solver(const struct mxp_combine_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_adam_solver(const struct mxp_adam_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_grad_norm_solver(const struct mxp_grad_norm_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_gemm_solver(const struct mxp_gemm_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_grouped_gemm_solver(const struct mxp_grouped_gemm_args *args, mxp_stream stream, const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_causal_dot_product_solver(const struct mxp_causal_dot_product_args *args,
                                         mxp_stream stream,
                                         const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_causal_dot_product_backward_solver(const struct mxp_causal_dot_product_backward_args *args,
                                                  mxp_stream stream,
                                                  const char **name);

/**
 * See `mxp_rms_norm_solver`.
 */
mxp_status mxp_attention_solver(const struct mxp_attention_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that the operation needs. Of these only `mxp_grad_norm` needs any.
 */
mxp_status mxp_rms_norm_workspace(const struct mxp_rms_norm_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_layer_norm_workspace(const struct mxp_layer_norm_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_layer_norm_backward_workspace(const struct mxp_layer_norm_backward_args *args,
                                             mxp_stream stream,
                                             size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_gate_workspace(const struct mxp_gate_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_gather_workspace(const struct mxp_gather_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_cast_workspace(const struct mxp_cast_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_rope_workspace(const struct mxp_rope_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_cache_write_workspace(const struct mxp_cache_write_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_argmax_workspace(const struct mxp_argmax_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_route_workspace(const struct mxp_route_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_expert_sort_workspace(const struct mxp_expert_sort_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_combine_workspace(const struct mxp_combine_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_adam_workspace(const struct mxp_adam_args *args, mxp_stream stream, size_t *bytes);

/**
 * See `mxp_rms_norm_workspace`.
 */
mxp_status mxp_grad_norm_workspace(const struct mxp_grad_norm_args *args, mxp_stream stream, size_t *bytes);

/**
 * Fills in the defaults. `size` is `sizeof *value`.
 */
mxp_status mxp_kv_cache_init(struct mxp_kv_cache *value, size_t size);

/**
 * See `mxp_kv_cache_init`.
 */
mxp_status mxp_adam_tensor_init(struct mxp_adam_tensor *value, size_t size);

/**
 * `mxp_rms_norm` on contiguous rows.
 */
mxp_status mxp_rms_norm_f32(const float *x,
                            const float *weight,
                            float *y,
                            int64_t rows,
                            int64_t cols,
                            float eps,
                            mxp_stream stream);

/**
 * See `mxp_rms_norm_f32`.
 */
mxp_status mxp_rms_norm_f16(const void *x,
                            const void *weight,
                            void *y,
                            int64_t rows,
                            int64_t cols,
                            float eps,
                            mxp_stream stream);

/**
 * See `mxp_rms_norm_f32`.
 */
mxp_status mxp_rms_norm_bf16(const void *x,
                             const void *weight,
                             void *y,
                             int64_t rows,
                             int64_t cols,
                             float eps,
                             mxp_stream stream);

/**
 * See `mxp_rms_norm_f32`.
 */
mxp_status mxp_rms_norm_f64(const double *x,
                            const double *weight,
                            double *y,
                            int64_t rows,
                            int64_t cols,
                            float eps,
                            mxp_stream stream);

/**
 * The same, after `residual += x`, on the residual.
 */
mxp_status mxp_add_rms_norm_f32(const float *x,
                                float *residual,
                                const float *weight,
                                float *y,
                                int64_t rows,
                                int64_t cols,
                                float eps,
                                mxp_stream stream);

/**
 * See `mxp_add_rms_norm_f32`.
 */
mxp_status mxp_add_rms_norm_f16(const void *x,
                                void *residual,
                                const void *weight,
                                void *y,
                                int64_t rows,
                                int64_t cols,
                                float eps,
                                mxp_stream stream);

/**
 * See `mxp_add_rms_norm_f32`.
 */
mxp_status mxp_add_rms_norm_bf16(const void *x,
                                 void *residual,
                                 const void *weight,
                                 void *y,
                                 int64_t rows,
                                 int64_t cols,
                                 float eps,
                                 mxp_stream stream);

/**
 * See `mxp_add_rms_norm_f32`.
 */
mxp_status mxp_add_rms_norm_f64(const double *x,
                                double *residual,
                                const double *weight,
                                double *y,
                                int64_t rows,
                                int64_t cols,
                                float eps,
                                mxp_stream stream);

/**
 * `mxp_layer_norm` on contiguous rows. The names give x's type and then y's.
 */
mxp_status mxp_layer_norm_f32_f32(const float *x,
                                  const float *gamma,
                                  const float *beta,
                                  float *y,
                                  float *mean,
                                  float *rstd,
                                  int64_t rows,
                                  int64_t cols,
                                  float eps,
                                  mxp_stream stream);

/**
 * See `mxp_layer_norm_f32_f32`.
 */
mxp_status mxp_layer_norm_f32_f16(const float *x,
                                  const void *gamma,
                                  const void *beta,
                                  void *y,
                                  float *mean,
                                  float *rstd,
                                  int64_t rows,
                                  int64_t cols,
                                  float eps,
                                  mxp_stream stream);

/**
 * See `mxp_layer_norm_f32_f32`.
 */
mxp_status mxp_layer_norm_f32_bf16(const float *x,
                                   const void *gamma,
                                   const void *beta,
                                   void *y,
                                   float *mean,
                                   float *rstd,
                                   int64_t rows,
                                   int64_t cols,
                                   float eps,
                                   mxp_stream stream);

/**
 * See `mxp_layer_norm_f32_f32`.
 */
mxp_status mxp_layer_norm_f16_f16(const void *x,
                                  const void *gamma,
                                  const void *beta,
                                  void *y,
                                  float *mean,
                                  float *rstd,
                                  int64_t rows,
                                  int64_t cols,
                                  float eps,
                                  mxp_stream stream);

/**
 * See `mxp_layer_norm_f32_f32`.
 */
mxp_status mxp_layer_norm_bf16_bf16(const void *x,
                                    const void *gamma,
                                    const void *beta,
                                    void *y,
                                    float *mean,
                                    float *rstd,
                                    int64_t rows,
                                    int64_t cols,
                                    float eps,
                                    mxp_stream stream);

/**
 * See `mxp_layer_norm_f32_f32`.
 */
mxp_status mxp_layer_norm_f64_f64(const double *x,
                                  const double *gamma,
                                  const double *beta,
                                  double *y,
                                  double *mean,
                                  double *rstd,
                                  int64_t rows,
                                  int64_t cols,
                                  float eps,
                                  mxp_stream stream);

/**
 * `mxp_layer_norm_backward` on contiguous rows.
 */
mxp_status mxp_layer_norm_backward_f32_f32(const float *x,
                                           const float *gamma,
                                           const float *mean,
                                           const float *rstd,
                                           const float *grad_y,
                                           float *grad_x,
                                           float *grad_gamma,
                                           float *grad_beta,
                                           int64_t rows,
                                           int64_t cols,
                                           mxp_stream stream);

/**
 * See `mxp_layer_norm_backward_f32_f32`.
 */
mxp_status mxp_layer_norm_backward_f32_f16(const float *x,
                                           const void *gamma,
                                           const float *mean,
                                           const float *rstd,
                                           const void *grad_y,
                                           float *grad_x,
                                           void *grad_gamma,
                                           void *grad_beta,
                                           int64_t rows,
                                           int64_t cols,
                                           mxp_stream stream);

/**
 * See `mxp_layer_norm_backward_f32_f32`.
 */
mxp_status mxp_layer_norm_backward_f32_bf16(const float *x,
                                            const void *gamma,
                                            const float *mean,
                                            const float *rstd,
                                            const void *grad_y,
                                            float *grad_x,
                                            void *grad_gamma,
                                            void *grad_beta,
                                            int64_t rows,
                                            int64_t cols,
                                            mxp_stream stream);

/**
 * See `mxp_layer_norm_backward_f32_f32`.
 */
mxp_status mxp_layer_norm_backward_f16_f16(const void *x,
                                           const void *gamma,
                                           const float *mean,
                                           const float *rstd,
                                           const void *grad_y,
                                           void *grad_x,
                                           void *grad_gamma,
                                           void *grad_beta,
                                           int64_t rows,
                                           int64_t cols,
                                           mxp_stream stream);

/**
 * See `mxp_layer_norm_backward_f32_f32`.
 */
mxp_status mxp_layer_norm_backward_bf16_bf16(const void *x,
                                             const void *gamma,
                                             const float *mean,
                                             const float *rstd,
                                             const void *grad_y,
                                             void *grad_x,
                                             void *grad_gamma,
                                             void *grad_beta,
                                             int64_t rows,
                                             int64_t cols,
                                             mxp_stream stream);

/**
 * See `mxp_layer_norm_backward_f32_f32`.
 */
mxp_status mxp_layer_norm_backward_f64_f64(const double *x,
                                           const double *gamma,
                                           const double *mean,
                                           const double *rstd,
                                           const double *grad_y,
                                           double *grad_x,
                                           double *grad_gamma,
                                           double *grad_beta,
                                           int64_t rows,
                                           int64_t cols,
                                           mxp_stream stream);

/**
 * `out = silu(gate) * up`, on contiguous rows; see `mxp_gate`.
 */
mxp_status mxp_silu_gate_f32(const float *gate,
                             const float *up,
                             float *out,
                             int64_t rows,
                             int64_t cols,
                             mxp_stream stream);

/**
 * See `mxp_silu_gate_f32`.
 */
mxp_status mxp_silu_gate_f16(const void *gate,
                             const void *up,
                             void *out,
                             int64_t rows,
                             int64_t cols,
                             mxp_stream stream);

/**
 * See `mxp_silu_gate_f32`.
 */
mxp_status mxp_silu_gate_bf16(const void *gate,
                              const void *up,
                              void *out,
                              int64_t rows,
                              int64_t cols,
                              mxp_stream stream);

/**
 * See `mxp_silu_gate_f32`.
 */
mxp_status mxp_silu_gate_f64(const double *gate,
                             const double *up,
                             double *out,
                             int64_t rows,
                             int64_t cols,
                             mxp_stream stream);

/**
 * `mxp_gather` on contiguous rows.
 */
mxp_status mxp_gather_f32(const float *table,
                          const int32_t *indices,
                          float *out,
                          int64_t table_rows,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_f16(const void *table,
                          const int32_t *indices,
                          void *out,
                          int64_t table_rows,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_bf16(const void *table,
                           const int32_t *indices,
                           void *out,
                           int64_t table_rows,
                           int64_t rows,
                           int64_t cols,
                           mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_f64(const double *table,
                          const int32_t *indices,
                          double *out,
                          int64_t table_rows,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_e4m3(const void *table,
                           const int32_t *indices,
                           void *out,
                           int64_t table_rows,
                           int64_t rows,
                           int64_t cols,
                           mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_e5m2(const void *table,
                           const int32_t *indices,
                           void *out,
                           int64_t table_rows,
                           int64_t rows,
                           int64_t cols,
                           mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_e4m3fnuz(const void *table,
                               const int32_t *indices,
                               void *out,
                               int64_t table_rows,
                               int64_t rows,
                               int64_t cols,
                               mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_u8(const uint8_t *table,
                         const int32_t *indices,
                         uint8_t *out,
                         int64_t table_rows,
                         int64_t rows,
                         int64_t cols,
                         mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_i32(const int32_t *table,
                          const int32_t *indices,
                          int32_t *out,
                          int64_t table_rows,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * See `mxp_gather_f32`.
 */
mxp_status mxp_gather_i64(const int64_t *table,
                          const int32_t *indices,
                          int64_t *out,
                          int64_t table_rows,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * `mxp_cast` of n adjacent values, with no scale.
 */
mxp_status mxp_cast_f32_f32(const float *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_f16(const float *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_bf16(const float *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_f64(const float *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_e4m3(const float *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_e5m2(const float *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_e4m3fnuz(const float *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f32_u8(const float *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f16_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_bf16_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_f32(const double *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_f16(const double *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_bf16(const double *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_f64(const double *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_e4m3(const double *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_e5m2(const double *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_e4m3fnuz(const double *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_f64_u8(const double *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e5m2_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_e4m3fnuz_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_f32(const uint8_t *x, float *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_f16(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_bf16(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_f64(const uint8_t *x, double *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_e4m3(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_e5m2(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_e4m3fnuz(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/**
 * See `mxp_cast_f32_f32`.
 */
mxp_status mxp_cast_u8_u8(const uint8_t *x, uint8_t *y, int64_t n, mxp_stream stream);

/**
 * `mxp_rope` in place on `x[tokens, heads, head_dim]`, with half-split pairs. cos and sin are `[tokens, head_dim / 2]`.
 */
mxp_status mxp_rope_f32(float *x,
                        const float *cos,
                        const float *sin,
                        int64_t tokens,
                        int64_t heads,
                        int64_t head_dim,
                        int32_t high_precision,
                        mxp_stream stream);

/**
 * See `mxp_rope_f32`.
 */
mxp_status mxp_rope_f16(void *x,
                        const void *cos,
                        const void *sin,
                        int64_t tokens,
                        int64_t heads,
                        int64_t head_dim,
                        int32_t high_precision,
                        mxp_stream stream);

/**
 * See `mxp_rope_f32`.
 */
mxp_status mxp_rope_bf16(void *x,
                         const void *cos,
                         const void *sin,
                         int64_t tokens,
                         int64_t heads,
                         int64_t head_dim,
                         int32_t high_precision,
                         mxp_stream stream);

/**
 * `mxp_cache_write` of `[tokens, heads, head_dim]` keys and values, by `slots`, to caches of `[pages, heads, page_size,
 * head_dim]`, with no scales. The names give the keys' type and then the cache's.
 */
mxp_status mxp_cache_write_f32_f32(const float *k,
                                   const float *v,
                                   const int32_t *slots,
                                   float *k_cache,
                                   float *v_cache,
                                   int64_t tokens,
                                   int64_t heads,
                                   int64_t head_dim,
                                   int64_t pages,
                                   int64_t page_size,
                                   mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_f32_e4m3(const float *k,
                                    const float *v,
                                    const int32_t *slots,
                                    void *k_cache,
                                    void *v_cache,
                                    int64_t tokens,
                                    int64_t heads,
                                    int64_t head_dim,
                                    int64_t pages,
                                    int64_t page_size,
                                    mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_f32_e5m2(const float *k,
                                    const float *v,
                                    const int32_t *slots,
                                    void *k_cache,
                                    void *v_cache,
                                    int64_t tokens,
                                    int64_t heads,
                                    int64_t head_dim,
                                    int64_t pages,
                                    int64_t page_size,
                                    mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_f16_f16(const void *k,
                                   const void *v,
                                   const int32_t *slots,
                                   void *k_cache,
                                   void *v_cache,
                                   int64_t tokens,
                                   int64_t heads,
                                   int64_t head_dim,
                                   int64_t pages,
                                   int64_t page_size,
                                   mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_f16_e4m3(const void *k,
                                    const void *v,
                                    const int32_t *slots,
                                    void *k_cache,
                                    void *v_cache,
                                    int64_t tokens,
                                    int64_t heads,
                                    int64_t head_dim,
                                    int64_t pages,
                                    int64_t page_size,
                                    mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_f16_e5m2(const void *k,
                                    const void *v,
                                    const int32_t *slots,
                                    void *k_cache,
                                    void *v_cache,
                                    int64_t tokens,
                                    int64_t heads,
                                    int64_t head_dim,
                                    int64_t pages,
                                    int64_t page_size,
                                    mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_bf16_bf16(const void *k,
                                     const void *v,
                                     const int32_t *slots,
                                     void *k_cache,
                                     void *v_cache,
                                     int64_t tokens,
                                     int64_t heads,
                                     int64_t head_dim,
                                     int64_t pages,
                                     int64_t page_size,
                                     mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_bf16_e4m3(const void *k,
                                     const void *v,
                                     const int32_t *slots,
                                     void *k_cache,
                                     void *v_cache,
                                     int64_t tokens,
                                     int64_t heads,
                                     int64_t head_dim,
                                     int64_t pages,
                                     int64_t page_size,
                                     mxp_stream stream);

/**
 * See `mxp_cache_write_f32_f32`.
 */
mxp_status mxp_cache_write_bf16_e5m2(const void *k,
                                     const void *v,
                                     const int32_t *slots,
                                     void *k_cache,
                                     void *v_cache,
                                     int64_t tokens,
                                     int64_t heads,
                                     int64_t head_dim,
                                     int64_t pages,
                                     int64_t page_size,
                                     mxp_stream stream);

/**
 * `mxp_argmax` on contiguous rows.
 */
mxp_status mxp_argmax_f32(const float *x,
                          int32_t *indices,
                          float *values,
                          int64_t rows,
                          int64_t cols,
                          mxp_stream stream);

/**
 * See `mxp_argmax_f32`.
 */
mxp_status mxp_argmax_f16(const void *x, int32_t *indices, void *values, int64_t rows, int64_t cols, mxp_stream stream);

/**
 * See `mxp_argmax_f32`.
 */
mxp_status mxp_argmax_bf16(const void *x,
                           int32_t *indices,
                           void *values,
                           int64_t rows,
                           int64_t cols,
                           mxp_stream stream);

/**
 * `mxp_route` by softmax, on contiguous logits.
 */
mxp_status mxp_route_f32(const float *logits,
                         int32_t *choices,
                         float *weights,
                         int64_t tokens,
                         int64_t experts,
                         int64_t k,
                         int32_t renormalize,
                         mxp_stream stream);

/**
 * See `mxp_route_f32`.
 */
mxp_status mxp_route_f16(const void *logits,
                         int32_t *choices,
                         float *weights,
                         int64_t tokens,
                         int64_t experts,
                         int64_t k,
                         int32_t renormalize,
                         mxp_stream stream);

/**
 * See `mxp_route_f32`.
 */
mxp_status mxp_route_bf16(const void *logits,
                          int32_t *choices,
                          float *weights,
                          int64_t tokens,
                          int64_t experts,
                          int64_t k,
                          int32_t renormalize,
                          mxp_stream stream);

/**
 * `mxp_expert_sort` with flat arguments.
 */
mxp_status mxp_expert_sort_i32(const int32_t *choices,
                               int32_t *row_ends,
                               int32_t *row_tokens,
                               int32_t *pair_rows,
                               int64_t tokens,
                               int64_t experts,
                               int64_t k,
                               mxp_stream stream);

/**
 * `mxp_combine` on contiguous rows, of which x has `tokens * k`.
 */
mxp_status mxp_combine_f32(const float *x,
                           const int32_t *pair_rows,
                           const float *weights,
                           float *out,
                           int64_t tokens,
                           int64_t k,
                           int64_t cols,
                           mxp_stream stream);

/**
 * See `mxp_combine_f32`.
 */
mxp_status mxp_combine_f16(const void *x,
                           const int32_t *pair_rows,
                           const float *weights,
                           void *out,
                           int64_t tokens,
                           int64_t k,
                           int64_t cols,
                           mxp_stream stream);

/**
 * See `mxp_combine_f32`.
 */
mxp_status mxp_combine_bf16(const void *x,
                            const int32_t *pair_rows,
                            const float *weights,
                            void *out,
                            int64_t tokens,
                            int64_t k,
                            int64_t cols,
                            mxp_stream stream);

/**
 * One AdamW step of one tensor; see `mxp_adam`. The names give the gradient's type and then the parameter's. `step` starts at 1.
 */
mxp_status mxp_adamw_f32_f32(const float *grad,
                             float *param,
                             float *m,
                             float *v,
                             int64_t n,
                             float lr,
                             float beta1,
                             float beta2,
                             float eps,
                             float weight_decay,
                             int64_t step,
                             mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_f32_f16(const float *grad,
                             void *param,
                             float *m,
                             float *v,
                             int64_t n,
                             float lr,
                             float beta1,
                             float beta2,
                             float eps,
                             float weight_decay,
                             int64_t step,
                             mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_f32_bf16(const float *grad,
                              void *param,
                              float *m,
                              float *v,
                              int64_t n,
                              float lr,
                              float beta1,
                              float beta2,
                              float eps,
                              float weight_decay,
                              int64_t step,
                              mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_f16_f32(const void *grad,
                             float *param,
                             float *m,
                             float *v,
                             int64_t n,
                             float lr,
                             float beta1,
                             float beta2,
                             float eps,
                             float weight_decay,
                             int64_t step,
                             mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_f16_f16(const void *grad,
                             void *param,
                             float *m,
                             float *v,
                             int64_t n,
                             float lr,
                             float beta1,
                             float beta2,
                             float eps,
                             float weight_decay,
                             int64_t step,
                             mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_bf16_f32(const void *grad,
                              float *param,
                              float *m,
                              float *v,
                              int64_t n,
                              float lr,
                              float beta1,
                              float beta2,
                              float eps,
                              float weight_decay,
                              int64_t step,
                              mxp_stream stream);

/**
 * See `mxp_adamw_f32_f32`.
 */
mxp_status mxp_adamw_bf16_bf16(const void *grad,
                               void *param,
                               float *m,
                               float *v,
                               int64_t n,
                               float lr,
                               float beta1,
                               float beta2,
                               float eps,
                               float weight_decay,
                               int64_t step,
                               mxp_stream stream);

/**
 * `d[m, n] = a[m, k] * b[n, k]^T`, all contiguous, with f32 sums; see `mxp_gemm`. `workspace` may be NULL.
 */
mxp_status mxp_gemm_f32(const float *a,
                        const float *b,
                        float *d,
                        int64_t m,
                        int64_t n,
                        int64_t k,
                        void *workspace,
                        size_t workspace_bytes,
                        mxp_stream stream);

/**
 * See `mxp_gemm_f32`.
 */
mxp_status mxp_gemm_f16(const void *a,
                        const void *b,
                        void *d,
                        int64_t m,
                        int64_t n,
                        int64_t k,
                        void *workspace,
                        size_t workspace_bytes,
                        mxp_stream stream);

/**
 * See `mxp_gemm_f32`.
 */
mxp_status mxp_gemm_bf16(const void *a,
                         const void *b,
                         void *d,
                         int64_t m,
                         int64_t n,
                         int64_t k,
                         void *workspace,
                         size_t workspace_bytes,
                         mxp_stream stream);

/**
 * The same with `b[groups, n, k]`: group g takes the rows from `row_ends[g - 1]` up to `row_ends[g]`, which are in the
 * stream's memory. Rows after the last end become zeros. See `mxp_grouped_gemm`.
 */
mxp_status mxp_grouped_gemm_f32(const float *a,
                                const float *b,
                                const int32_t *row_ends,
                                float *d,
                                int64_t groups,
                                int64_t rows,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_grouped_gemm_f32`.
 */
mxp_status mxp_grouped_gemm_f16(const void *a,
                                const void *b,
                                const int32_t *row_ends,
                                void *d,
                                int64_t groups,
                                int64_t rows,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_grouped_gemm_f32`.
 */
mxp_status mxp_grouped_gemm_bf16(const void *a,
                                 const void *b,
                                 const int32_t *row_ends,
                                 void *d,
                                 int64_t groups,
                                 int64_t rows,
                                 int64_t n,
                                 int64_t k,
                                 void *workspace,
                                 size_t workspace_bytes,
                                 mxp_stream stream);

/**
 * `y[m, n] = x[m, k] * dequantize(w[n, k])^T`, all contiguous; see `mxp_matmul`. Blocks run over the flattened weight
 * and may span rows. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_fp4(const float *x,
                              const uint8_t *packed,
                              const float *absmax,
                              float *y,
                              int64_t m,
                              int64_t n,
                              int64_t k,
                              int64_t blocksize,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp4`.
 */
mxp_status mxp_matmul_f32_nf4(const float *x,
                              const uint8_t *packed,
                              const float *absmax,
                              float *y,
                              int64_t m,
                              int64_t n,
                              int64_t k,
                              int64_t blocksize,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp4`.
 */
mxp_status mxp_matmul_f16_fp4(const void *x,
                              const uint8_t *packed,
                              const float *absmax,
                              void *y,
                              int64_t m,
                              int64_t n,
                              int64_t k,
                              int64_t blocksize,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp4`.
 */
mxp_status mxp_matmul_f16_nf4(const void *x,
                              const uint8_t *packed,
                              const float *absmax,
                              void *y,
                              int64_t m,
                              int64_t n,
                              int64_t k,
                              int64_t blocksize,
                              void *workspace,
                              size_t workspace_bytes,
                              mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp4`.
 */
mxp_status mxp_matmul_bf16_fp4(const void *x,
                               const uint8_t *packed,
                               const float *absmax,
                               void *y,
                               int64_t m,
                               int64_t n,
                               int64_t k,
                               int64_t blocksize,
                               void *workspace,
                               size_t workspace_bytes,
                               mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp4`.
 */
mxp_status mxp_matmul_bf16_nf4(const void *x,
                               const uint8_t *packed,
                               const float *absmax,
                               void *y,
                               int64_t m,
                               int64_t n,
                               int64_t k,
                               int64_t blocksize,
                               void *workspace,
                               size_t workspace_bytes,
                               mxp_stream stream);

/**
 * The same with nested absmax: block j's is `nested_code[absmax[j]] * nested_absmax[j / 256] + *nested_offset`. All four
 * are in the stream's memory.
 */
mxp_status mxp_matmul_nested_f32_fp4(const float *x,
                                     const uint8_t *packed,
                                     const uint8_t *absmax,
                                     const float *nested_absmax,
                                     const float *nested_code,
                                     const float *nested_offset,
                                     float *y,
                                     int64_t m,
                                     int64_t n,
                                     int64_t k,
                                     int64_t blocksize,
                                     void *workspace,
                                     size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * See `mxp_matmul_nested_f32_fp4`.
 */
mxp_status mxp_matmul_nested_f32_nf4(const float *x,
                                     const uint8_t *packed,
                                     const uint8_t *absmax,
                                     const float *nested_absmax,
                                     const float *nested_code,
                                     const float *nested_offset,
                                     float *y,
                                     int64_t m,
                                     int64_t n,
                                     int64_t k,
                                     int64_t blocksize,
                                     void *workspace,
                                     size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * See `mxp_matmul_nested_f32_fp4`.
 */
mxp_status mxp_matmul_nested_f16_fp4(const void *x,
                                     const uint8_t *packed,
                                     const uint8_t *absmax,
                                     const float *nested_absmax,
                                     const float *nested_code,
                                     const float *nested_offset,
                                     void *y,
                                     int64_t m,
                                     int64_t n,
                                     int64_t k,
                                     int64_t blocksize,
                                     void *workspace,
                                     size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * See `mxp_matmul_nested_f32_fp4`.
 */
mxp_status mxp_matmul_nested_f16_nf4(const void *x,
                                     const uint8_t *packed,
                                     const uint8_t *absmax,
                                     const float *nested_absmax,
                                     const float *nested_code,
                                     const float *nested_offset,
                                     void *y,
                                     int64_t m,
                                     int64_t n,
                                     int64_t k,
                                     int64_t blocksize,
                                     void *workspace,
                                     size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * See `mxp_matmul_nested_f32_fp4`.
 */
mxp_status mxp_matmul_nested_bf16_fp4(const void *x,
                                      const uint8_t *packed,
                                      const uint8_t *absmax,
                                      const float *nested_absmax,
                                      const float *nested_code,
                                      const float *nested_offset,
                                      void *y,
                                      int64_t m,
                                      int64_t n,
                                      int64_t k,
                                      int64_t blocksize,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      mxp_stream stream);

/**
 * See `mxp_matmul_nested_f32_fp4`.
 */
mxp_status mxp_matmul_nested_bf16_nf4(const void *x,
                                      const uint8_t *packed,
                                      const uint8_t *absmax,
                                      const float *nested_absmax,
                                      const float *nested_code,
                                      const float *nested_offset,
                                      void *y,
                                      int64_t m,
                                      int64_t n,
                                      int64_t k,
                                      int64_t blocksize,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      mxp_stream stream);

/**
 * The same for a weight as `mxp_dequantize_f32_fp8_block` takes it.
 */
mxp_status mxp_matmul_f32_fp8_block(const float *x,
                                    const void *data,
                                    const float *scales,
                                    float *y,
                                    int64_t m,
                                    int64_t n,
                                    int64_t k,
                                    int64_t block_rows,
                                    int64_t blocksize,
                                    void *workspace,
                                    size_t workspace_bytes,
                                    mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp8_block`.
 */
mxp_status mxp_matmul_f16_fp8_block(const void *x,
                                    const void *data,
                                    const float *scales,
                                    void *y,
                                    int64_t m,
                                    int64_t n,
                                    int64_t k,
                                    int64_t block_rows,
                                    int64_t blocksize,
                                    void *workspace,
                                    size_t workspace_bytes,
                                    mxp_stream stream);

/**
 * See `mxp_matmul_f32_fp8_block`.
 */
mxp_status mxp_matmul_bf16_fp8_block(const void *x,
                                     const void *data,
                                     const float *scales,
                                     void *y,
                                     int64_t m,
                                     int64_t n,
                                     int64_t k,
                                     int64_t block_rows,
                                     int64_t blocksize,
                                     void *workspace,
                                     size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * The same for a weight as `mxp_dequantize_f32_mxfp4` takes it.
 */
mxp_status mxp_matmul_f32_mxfp4(const float *x,
                                const uint8_t *packed,
                                const uint8_t *scales,
                                float *y,
                                int64_t m,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_matmul_f32_mxfp4`.
 */
mxp_status mxp_matmul_f16_mxfp4(const void *x,
                                const uint8_t *packed,
                                const uint8_t *scales,
                                void *y,
                                int64_t m,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_matmul_f32_mxfp4`.
 */
mxp_status mxp_matmul_bf16_mxfp4(const void *x,
                                 const uint8_t *packed,
                                 const uint8_t *scales,
                                 void *y,
                                 int64_t m,
                                 int64_t n,
                                 int64_t k,
                                 void *workspace,
                                 size_t workspace_bytes,
                                 mxp_stream stream);

/**
 * The same for a weight as `mxp_dequantize_f32_nvfp4` takes it.
 */
mxp_status mxp_matmul_f32_nvfp4(const float *x,
                                const uint8_t *packed,
                                const void *scales,
                                const float *tensor_scale,
                                float *y,
                                int64_t m,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_matmul_f32_nvfp4`.
 */
mxp_status mxp_matmul_f16_nvfp4(const void *x,
                                const uint8_t *packed,
                                const void *scales,
                                const float *tensor_scale,
                                void *y,
                                int64_t m,
                                int64_t n,
                                int64_t k,
                                void *workspace,
                                size_t workspace_bytes,
                                mxp_stream stream);

/**
 * See `mxp_matmul_f32_nvfp4`.
 */
mxp_status mxp_matmul_bf16_nvfp4(const void *x,
                                 const uint8_t *packed,
                                 const void *scales,
                                 const float *tensor_scale,
                                 void *y,
                                 int64_t m,
                                 int64_t n,
                                 int64_t k,
                                 void *workspace,
                                 size_t workspace_bytes,
                                 mxp_stream stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MIXPREC_H */
