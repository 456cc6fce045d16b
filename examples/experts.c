/* A whole mixture-of-experts layer: route, sort, gather, two grouped products round a gate, and combine.
 *
 * It runs with dense weights and with NF4 ones that hold the same values. On a GPU both are captured in one graph,
 * which is replayed on new tokens. Each result is checked against a plain loop. */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <math.h>

#include "device.h"

enum { TOKENS = 24, EXPERTS = 8, K = 2, ROWS = TOKENS * K, WIDTH = 128, HIDDEN = 64 };

static mxp_stream stream;
static void *allocations[32];
static int allocated;

static void *allocate(size_t bytes) {
  MXP_CHECK(mxp_malloc(&allocations[allocated], bytes, stream));
  return allocations[allocated++];
}

/* One matrix for each expert: as NF4, as bf16, and on the host. */
typedef struct {
  mxp_weight nf4;
  void *bf16;
  float *values;
} Experts;

static float small_number(void) { return (float)(rand() % 33 - 16) / 64; }

static void make_experts(Experts *experts, int64_t n, int64_t k, float *values) {
  const int64_t count = EXPERTS * n * k;
  float *wide = allocate((size_t)count * sizeof *wide), *absmax = allocate((size_t)count / 64 * sizeof *absmax);
  uint8_t *codes = allocate((size_t)count / 2);
  experts->bf16 = allocate((size_t)count * 2), experts->values = values;
  for (int64_t i = 0; i < count; ++i) values[i] = small_number();
  MXP_CHECK(mxp_memcpy(wide, values, (size_t)count * sizeof *wide, stream));
  MXP_CHECK(mxp_quantize_blockwise_f32_nf4(NULL, wide, codes, absmax, 64, count, stream));
  MXP_CHECK(mxp_dequantize_blockwise_bf16_nf4(NULL, codes, absmax, experts->bf16, 64, count, stream));
  MXP_CHECK(mxp_cast_bf16_f32(experts->bf16, wide, count, stream));
  MXP_CHECK(mxp_memcpy(values, wide, (size_t)count * sizeof *wide, stream));
  mxp_weight *weight = &experts->nf4;
  MXP_CHECK(mxp_weight_init(weight, sizeof *weight));
  weight->format = MXP_FORMAT_NF4, weight->blocksize = 64, weight->experts = EXPERTS, weight->rows = n,
  weight->cols = k;
  weight->data = codes, weight->data_expert_stride = n * k / 2;
  weight->scales = absmax, weight->scales_expert_stride = n * k / 64;
}

static void multiply(const Experts *experts, int quantized, const void *x, const int32_t *ends, void *y) {
  const int64_t n = experts->nf4.rows, k = experts->nf4.cols;
  if (!quantized) {
    MXP_CHECK(mxp_grouped_gemm_bf16(x, experts->bf16, ends, y, EXPERTS, ROWS, n, k, NULL, 0, stream));
    return;
  }
  mxp_matmul_product product;
  mxp_matmul_args args;
  MXP_CHECK(mxp_matmul_product_init(&product, sizeof product));
  product.weight = &experts->nf4, product.y = y, product.y_row_stride = n;
  MXP_CHECK(mxp_matmul_args_init(&args, sizeof args));
  args.x = x, args.m = ROWS, args.x_row_stride = k, args.x_dtype = args.y_dtype = MXP_DTYPE_BF16, args.row_ends = ends;
  args.products = &product, args.product_size = sizeof product;
  MXP_CHECK(mxp_matmul(&args, stream));
}

static Experts up, down;
static struct {
  float *input, *router, *logits, *weights, *output;
  int32_t *choices, *ends, *row_tokens, *pair_rows;
  uint16_t *x, *rows, *both, *hidden;
} at;

static void enqueue_layer(int quantized) {
  MXP_CHECK(mxp_gemm_f32(at.input, at.router, at.logits, TOKENS, EXPERTS, WIDTH, NULL, 0, stream));
  MXP_CHECK(mxp_route_f32(at.logits, at.choices, at.weights, TOKENS, EXPERTS, K, 1, stream));
  MXP_CHECK(mxp_expert_sort_i32(at.choices, at.ends, at.row_tokens, at.pair_rows, TOKENS, EXPERTS, K, stream));
  MXP_CHECK(mxp_cast_f32_bf16(at.input, at.x, TOKENS * WIDTH, stream));
  MXP_CHECK(mxp_gather_bf16(at.x, at.row_tokens, at.rows, TOKENS, ROWS, WIDTH, stream));
  multiply(&up, quantized, at.rows, at.ends, at.both);
  mxp_gate_args gate;
  MXP_CHECK(mxp_gate_args_init(&gate, sizeof gate));
  gate.dtype = MXP_DTYPE_BF16, gate.rows = ROWS, gate.cols = gate.out_stride = HIDDEN, gate.out = at.hidden;
  gate.gate = at.both, gate.up = at.both + HIDDEN, gate.gate_stride = gate.up_stride = 2 * HIDDEN;
  MXP_CHECK(mxp_gate(&gate, stream));
  multiply(&down, quantized, at.hidden, at.ends, at.rows);
  MXP_CHECK(mxp_combine_bf16(at.rows, at.pair_rows, at.weights, at.x, TOKENS, K, WIDTH, stream));
  MXP_CHECK(mxp_cast_bf16_f32(at.x, at.output + quantized * TOKENS * WIDTH, TOKENS * WIDTH, stream));
}

static float dot(const float *a, const float *b, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

static void plain_layer(const float *x, const float *router, float *y) {
  float logits[EXPERTS], hidden[HIDDEN];
  int best[K] = {-1, -1};
  for (int e = 0; e < EXPERTS; ++e) {
    logits[e] = dot(x, router + e * WIDTH, WIDTH);
    if (best[0] < 0 || logits[e] > logits[best[0]])
      best[1] = best[0], best[0] = e;
    else if (best[1] < 0 || logits[e] > logits[best[1]])
      best[1] = e;
  }
  for (int j = 0; j < K; ++j) {
    const float *w = up.values + best[j] * 2 * HIDDEN * WIDTH,
                weight = 1 / (1 + expf(logits[best[1 - j]] - logits[best[j]]));
    for (int i = 0; i < HIDDEN; ++i) {
      const float gate = dot(x, w + i * WIDTH, WIDTH);
      hidden[i] = gate / (1 + expf(-gate)) * dot(x, w + (HIDDEN + i) * WIDTH, WIDTH);
    }
    for (int i = 0; i < WIDTH; ++i) y[i] += weight * dot(hidden, down.values + (best[j] * WIDTH + i) * HIDDEN, HIDDEN);
  }
}

/* A driver call of up to three arguments. A program with the CUDA runtime would use cudaStreamBeginCapture and so on.
 */
static void driver(const char *name, void *a, void *b, void *c) {
  int (*call)(void *, void *, void *);
  *(void **)&call = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (call && call(a, b, c) == 0) return;
  fprintf(stderr, "%s failed\n", name);
  exit(EXIT_FAILURE);
}

int main(void) {
  static float ups[EXPERTS * 2 * HIDDEN * WIDTH], downs[EXPERTS * WIDTH * HIDDEN], router[EXPERTS * WIDTH];
  static float x[TOKENS][WIDTH], y[2][TOKENS][WIDTH];
  stream = open_best_stream();
  make_experts(&up, 2 * HIDDEN, WIDTH, ups);
  make_experts(&down, WIDTH, HIDDEN, downs);
  at.input = allocate(sizeof x), at.router = allocate(sizeof router), at.output = allocate(sizeof y);
  at.logits = allocate(4 * TOKENS * EXPERTS), at.weights = allocate(4 * ROWS), at.choices = allocate(4 * ROWS);
  at.ends = allocate(4 * EXPERTS), at.row_tokens = allocate(4 * ROWS), at.pair_rows = allocate(4 * ROWS);
  at.x = allocate(2 * TOKENS * WIDTH), at.rows = allocate(2 * ROWS * WIDTH);
  at.both = allocate(2 * ROWS * 2 * HIDDEN), at.hidden = allocate(2 * ROWS * HIDDEN);
  for (int i = 0; i < EXPERTS * WIDTH; ++i) router[i] = small_number();
  MXP_CHECK(mxp_memcpy(at.router, router, sizeof router, stream));

  void *context, *graph = NULL, *executable = NULL;
  if (stream != MXP_STREAM_HOST) {
    driver("cuStreamGetCtx", stream, &context, NULL);
    driver("cuCtxSetCurrent", context, NULL, NULL);
    driver("cuStreamBeginCapture_v2", stream, NULL, NULL);
    enqueue_layer(0), enqueue_layer(1);
    driver("cuStreamEndCapture", stream, &graph, NULL);
    driver("cuGraphInstantiateWithFlags", &executable, graph, NULL);
  }

  int failed = 0;
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < TOKENS * WIDTH; ++i) x[i / WIDTH][i % WIDTH] = 4 * small_number();
    MXP_CHECK(mxp_memcpy(at.input, x, sizeof x, stream));
    if (executable)
      driver("cuGraphLaunch", executable, stream, NULL);
    else
      enqueue_layer(0), enqueue_layer(1);
    MXP_CHECK(mxp_memcpy(y, at.output, sizeof y, stream));
    MXP_CHECK(mxp_stream_synchronize(stream));
    double errors[2] = {0, 0}, norm = 0;
    for (int token = 0; token < TOKENS; ++token) {
      float expected[WIDTH] = {0};
      plain_layer(x[token], router, expected);
      for (int i = 0; i < WIDTH; ++i) norm = hypot(norm, expected[i]);
      for (int i = 0; i < 2 * WIDTH; ++i)
        errors[i / WIDTH] = hypot(errors[i / WIDTH], y[i / WIDTH][token][i % WIDTH] - expected[i % WIDTH]);
    }
    printf("Round %d: relative error %.1e dense, %.1e NF4\n", round, errors[0] / norm, errors[1] / norm);
    failed |= !(errors[0] < 0.015 * norm && errors[1] < 0.015 * norm);
  }

  if (executable) driver("cuGraphExecDestroy", executable, NULL, NULL), driver("cuGraphDestroy", graph, NULL, NULL);
  while (allocated > 0) MXP_CHECK(mxp_free(allocations[--allocated], stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
