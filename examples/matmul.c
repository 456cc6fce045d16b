/* Multiplies by one of a checkpoint's quantized weights, straight from its bytes: matmul [CHECKPOINT WEIGHT_NAME]
 *
 * x holds the first rows of the identity, so y must be the weight's first columns. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>

#include "device.h"

enum { TOKENS = 4, BF16_ONE = 0x3F80 };

int main(int argc, char **argv) {
  mxp_checkpoint *checkpoint;
  mxp_weight weight, columns;
  MXP_CHECK(mxp_checkpoint_open(argc > 2 ? argv[1] : "tests/data/checkpoint.safetensors", &checkpoint));
  MXP_CHECK(mxp_checkpoint_get(checkpoint, argc > 2 ? argv[2] : "model.layers.0.self_attn.q_proj.weight", &weight,
                               sizeof weight));
  MXP_CHECK(mxp_weight_experts(&weight, 0, 1, &weight, sizeof weight));
  MXP_CHECK(mxp_weight_view(&weight, 0, weight.rows, 0, TOKENS, &columns, sizeof columns));
  const size_t n = (size_t)weight.rows, k = (size_t)weight.cols;
  uint16_t *x = calloc(TOKENS * k, sizeof *x);
  float *y = calloc(TOKENS * n, sizeof *y), *expected = calloc(n * TOKENS, sizeof *expected);
  if (!x || !y || !expected) return EXIT_FAILURE;
  for (size_t token = 0; token < TOKENS; ++token) x[token * k + token] = BF16_ONE;

  const mxp_stream stream = open_best_stream();
  void *weight_memory = upload(&weight, stream), *x_memory = copy_of(x, TOKENS * k * sizeof *x, stream);

  mxp_matmul_product product;
  MXP_CHECK(mxp_matmul_product_init(&product, sizeof product));
  MXP_CHECK(mxp_malloc(&product.y, TOKENS * n * sizeof *y, stream));
  product.weight = &weight;
  product.y_row_stride = weight.rows;

  mxp_matmul_args args;
  const char *solver;
  MXP_CHECK(mxp_matmul_args_init(&args, sizeof args));
  args.x = x_memory;
  args.m = TOKENS;
  args.x_row_stride = weight.cols;
  args.x_dtype = MXP_DTYPE_BF16;
  args.y_dtype = MXP_DTYPE_F32;
  args.products = &product;
  args.product_size = sizeof product;
  MXP_CHECK(mxp_matmul_solver(&args, stream, &solver));
  MXP_CHECK(mxp_matmul(&args, stream));
  MXP_CHECK(mxp_memcpy(y, product.y, TOKENS * n * sizeof *y, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));

  mxp_dequantize_args decode;
  MXP_CHECK(mxp_dequantize_args_init(&decode, sizeof decode));
  decode.weight = &columns;
  decode.out = expected;
  decode.out_dtype = MXP_DTYPE_F32;
  decode.out_row_stride = TOKENS;
  MXP_CHECK(mxp_dequantize(&decode, MXP_STREAM_HOST));
  double error = 0, norm = 0;
  for (size_t i = 0; i < n * TOKENS; ++i) {
    error = hypot(error, y[i % TOKENS * n + i / TOKENS] - expected[i]);
    norm = hypot(norm, expected[i]);
  }
  printf("%dx%zu times %s %zux%zu by solver %s: relative error %.1e\n", TOKENS, k, mxp_format_name(weight.format), n, k,
         solver, error / norm);

  MXP_CHECK(mxp_free(product.y, stream));
  MXP_CHECK(mxp_free(x_memory, stream));
  MXP_CHECK(mxp_free(weight_memory, stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  MXP_CHECK(mxp_checkpoint_close(checkpoint));
  free(x), free(y), free(expected);
  return error <= 8e-3 * norm ? EXIT_SUCCESS : EXIT_FAILURE;
}
