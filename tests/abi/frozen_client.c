/* A program that does real work through the structs, and checks each result: frozen_client CHECKPOINT
 *
 * Every struct, and every array of them, is fenced. */
#define _DEFAULT_SOURCE

#include <math.h>

#include "fenced.h"

#define HOST MXP_STREAM_HOST
#define F32 MXP_DTYPE_F32
#define EXPECT(values, ...) expect(__LINE__, values, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / 4)

static void expect(int line, const float *values, const float *expected, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (fabsf(values[i] - expected[i]) <= 1e-6f * fmaxf(1, fabsf(expected[i]))) continue;
    fprintf(stderr, "line %d: value %zu is %.9g, not %.9g\n", line, i, values[i], expected[i]);
    exit(EXIT_FAILURE);
  }
}

static void decode(const mxp_weight *weight, float *out) {
  NEW(mxp_dequantize_args, args);
  args->weight = weight, args->out = out, args->out_dtype = F32, args->out_row_stride = weight->cols;
  MXP_CHECK(mxp_dequantize(args, HOST));
}

/* Each getter writes a descriptor that the next one reads. */
static void weight_getters(const char *path) {
  const size_t size = sizeof(mxp_weight);
  mxp_weight *stored = fenced(size), *expert = fenced(size), *view = fenced(size);
  mxp_weight *shard = fenced(size), *copy = fenced(size);
  mxp_checkpoint *checkpoint;
  size_t bytes;
  MXP_CHECK(mxp_checkpoint_open(path, &checkpoint));
  MXP_CHECK(mxp_checkpoint_get(checkpoint, "model.layers.0.self_attn.q_proj.weight", stored, size));
  assert(stored->format == MXP_FORMAT_NF4 && stored->rows == 576 && stored->nested_blocksize == 256);
  MXP_CHECK(mxp_weight_experts(stored, 0, 1, expert, size));
  MXP_CHECK(mxp_weight_view(expert, 7, 2, 128, 64, view, size));
  MXP_CHECK(mxp_weight_shard_size(view, &bytes));
  MXP_CHECK(mxp_weight_shard(view, malloc(bytes), bytes, shard, size, HOST));
  MXP_CHECK(mxp_weight_size(shard, &bytes));
  MXP_CHECK(mxp_weight_copy(shard, malloc(bytes), bytes, copy, size, HOST));
  assert(copy->struct_size == size && copy->rows == 2 && copy->cols == 64);

  static float whole[576][576], part[2][64];
  decode(stored, whole[0]), decode(copy, part[0]);
  float sum = 0;
  for (int i = 0; i < 2; ++i) expect(__LINE__, part[i], &whole[7 + i][128], 64);
  for (int i = 0; i < 64; ++i) sum += fabsf(part[0][i]);
  assert(sum > 0);
  MXP_CHECK(mxp_checkpoint_close(checkpoint));
}

static void device_getter(void) {
  mxp_device_info *info = fenced(sizeof *info);
  const mxp_status status = mxp_device_describe(0, info, sizeof *info);
  assert(status == MXP_NO_DEVICE || (status == MXP_OK && info->struct_size == sizeof *info && info->name[0]));
}

/* NF4 holds zero and each block's largest value exactly. */
static void quantized_products(void) {
  const float values[2][64] = {{0, -2}, {0, 5}}, x[64] = {1, 3}, bias = 10;
  float y[2];
  size_t bytes;
  NEW(mxp_weight, shape);
  shape->format = MXP_FORMAT_NF4, shape->rows = 2, shape->cols = shape->blocksize = 64;
  mxp_weight *weight = fenced(sizeof *weight), *rows = fenced(2 * sizeof *rows);
  MXP_CHECK(mxp_weight_size(shape, &bytes));
  MXP_CHECK(mxp_weight_place(shape, malloc(bytes), bytes, weight, sizeof *weight, HOST));
  NEW(mxp_quantize_args, quantize);
  quantize->weight = weight, quantize->input = values, quantize->input_dtype = F32, quantize->input_row_stride = 64;
  MXP_CHECK(mxp_quantize(quantize, HOST));

  mxp_matmul_product *products = fenced(2 * sizeof *products);
  for (int i = 0; i < 2; ++i) {
    MXP_CHECK(mxp_weight_view(weight, i, 1, 0, 64, rows + i, sizeof *rows));
    MXP_CHECK(mxp_matmul_product_init(products + i, sizeof *products));
    products[i].weight = rows + i, products[i].y = y + i, products[i].y_row_stride = 1;
  }
  products[1].bias = &bias;
  NEW(mxp_matmul_args, args);
  args->x = x, args->m = 1, args->x_row_stride = 64, args->x_dtype = args->y_dtype = args->bias_dtype = F32;
  args->products = products, args->product_count = 2, args->product_size = sizeof *products;
  args->solver = "cpu_portable";
  const char *solver;
  MXP_CHECK(mxp_matmul_solver(args, HOST, &solver));
  assert(strcmp(solver, args->solver) == 0);
  MXP_CHECK(mxp_matmul_workspace(args, HOST, &bytes));
  MXP_CHECK(mxp_matmul(args, HOST));
  EXPECT(y, -6, 25);
}

static void dense_products(void) {
  const float a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8};
  float d[2];
  NEW(mxp_gemm_args, gemm);
  gemm->m = gemm->k = 2, gemm->n = 1, gemm->a_dtype = gemm->b_dtype = gemm->d_dtype = F32;
  gemm->a = a, gemm->a_stride = 2, gemm->b = b, gemm->b_stride = 1, gemm->d = d, gemm->d_stride = 1;
  MXP_CHECK(mxp_gemm(gemm, HOST));
  EXPECT(d, 17, 39);

  NEW(mxp_grouped_gemm_args, grouped);
  gemm->batch = 2, gemm->b_batch_stride = 2;
  grouped->gemm = gemm, grouped->grouping = MXP_GROUPING_ROWS, grouped->ends = (int32_t[]){1, 2};
  MXP_CHECK(mxp_grouped_gemm(grouped, HOST));
  EXPECT(d, 17, 53);
}

static void causal_product(void) {
  float out[2], grad_v[2];
  NEW(mxp_causal_dot_product_args, args);
  args->dtype = F32, args->batch = args->heads = args->key_dim = args->value_dim = 1, args->length = 2;
  args->q = (float[]){1, 2}, args->k = (float[]){3, 4}, args->v = (float[]){5, 6}, args->out = out;
  args->q_strides[2] = args->k_strides[2] = args->v_strides[2] = args->out_strides[2] = 1;
  MXP_CHECK(mxp_causal_dot_product(args, HOST));
  EXPECT(out, 15, 78);

  NEW(mxp_causal_dot_product_backward_args, back);
  back->forward = args, back->grad_out = (float[]){1, 1}, back->grad_v = grad_v;
  back->grad_out_strides[2] = back->grad_v_strides[2] = 1;
  MXP_CHECK(mxp_causal_dot_product_backward(back, HOST));
  EXPECT(grad_v, 9, 8);
}

static void norms(void) {
  const float x[] = {1, 7};
  float y[2], mean, rstd, grad_gamma[2];
  NEW(mxp_rms_norm_args, rms);
  rms->dtype = F32, rms->rows = 1, rms->cols = 2, rms->x = x, rms->y = y, rms->eps = 75;
  MXP_CHECK(mxp_rms_norm(rms, HOST));
  EXPECT(y, 0.1f, 0.7f);

  NEW(mxp_layer_norm_args, layer);
  layer->x_dtype = layer->y_dtype = F32, layer->rows = 1, layer->cols = 2, layer->eps = 7;
  layer->x = x, layer->y = y, layer->mean = &mean, layer->rstd = &rstd;
  MXP_CHECK(mxp_layer_norm(layer, HOST));
  EXPECT(y, -0.75f, 0.75f);

  NEW(mxp_layer_norm_backward_args, back);
  back->forward = layer, back->grad_y = (float[]){4, 8}, back->grad_gamma = grad_gamma;
  MXP_CHECK(mxp_layer_norm_backward(back, HOST));
  EXPECT(grad_gamma, -3, 6);
}

static void elementwise(void) {
  float out[2];
  NEW(mxp_gate_args, gate);
  gate->dtype = F32, gate->kind = MXP_GATE_SILU, gate->rows = 1, gate->cols = 2;
  gate->gate = (float[]){0, 1}, gate->up = (float[]){2, 3}, gate->out = out;
  MXP_CHECK(mxp_gate(gate, HOST));
  EXPECT(out, 0, 3 / (1 + expf(-1)));

  NEW(mxp_cast_args, cast);
  cast->x_dtype = MXP_DTYPE_U8, cast->y_dtype = F32, cast->rows = 1, cast->cols = 2;
  cast->x = (uint8_t[]){3, 200}, cast->y = out, cast->scale = &(float){0.5f};
  MXP_CHECK(mxp_cast(cast, HOST));
  EXPECT(out, 1.5f, 100);

  int32_t index;
  NEW(mxp_argmax_args, argmax);
  argmax->dtype = F32, argmax->rows = 1, argmax->cols = 2, argmax->x = out, argmax->indices = &index;
  MXP_CHECK(mxp_argmax(argmax, HOST));
  assert(index == 1);
}

/* A quarter turn, of a query in place and of a key on its way to the second slot. */
static void rotation_and_cache(void) {
  float q[] = {1, 2}, keys[4] = {0}, values[4] = {0};
  NEW(mxp_rope_args, rope);
  rope->dtype = rope->table_dtype = F32, rope->tokens = rope->heads = 1, rope->head_dim = 2;
  rope->x = q, rope->cos = &(float){0}, rope->sin = &(float){1};
  MXP_CHECK(mxp_rope(rope, HOST));
  EXPECT(q, -2, 1);

  NEW(mxp_kv_cache, cache);
  cache->dtype = F32, cache->pages = cache->heads = 1, cache->page_size = cache->head_dim = 2;
  cache->k = keys, cache->v = values, cache->k_strides[2] = cache->v_strides[2] = 2;
  NEW(mxp_cache_write_args, args);
  args->dtype = F32, args->cache = cache, args->rope = rope, args->tokens = 1;
  args->k = (float[]){3, 4}, args->v = (float[]){5, 6}, args->slots = &(int32_t){1};
  MXP_CHECK(mxp_cache_write(args, HOST));
  EXPECT(q, -1, -2);
  EXPECT(keys, 0, 0, -4, 3);
  EXPECT(values, 0, 0, 5, 6);

  /* Both keys score 0 for this query. */
  float out[2];
  NEW(mxp_attention_args, attention);
  attention->dtype = F32, attention->head_dim = 2, attention->cache = cache;
  attention->batch = attention->q_heads = attention->kv_heads = attention->q_length = attention->table_pages = 1;
  attention->q = (float[]){3, 4}, attention->out = out;
  attention->block_table = &(int32_t){0}, attention->kv_lengths = &(int32_t){2};
  MXP_CHECK(mxp_attention(attention, HOST));
  EXPECT(out, 2.5f, 3);
}

/* Two tokens go to one of two experts each, and come back weighted. */
static void routing(void) {
  int32_t choices[2], row_tokens[2], pair_rows[2];
  float weights[2], sorted[2], out[2];
  NEW(mxp_route_args, route);
  route->dtype = F32, route->scoring = MXP_SCORING_SIGMOID, route->tokens = route->experts = 2, route->k = 1;
  route->logits = (float[]){-1, 0, 0, -1}, route->logits_stride = 2, route->choices = choices, route->weights = weights;
  MXP_CHECK(mxp_route(route, HOST));

  NEW(mxp_expert_sort_args, sort);
  sort->tokens = sort->experts = 2, sort->k = 1;
  sort->choices = choices, sort->row_tokens = row_tokens, sort->pair_rows = pair_rows;
  MXP_CHECK(mxp_expert_sort(sort, HOST));

  NEW(mxp_gather_args, gather);
  gather->dtype = F32, gather->rows = gather->table_rows = 2, gather->cols = gather->table_stride = 1;
  gather->table = (float[]){10, 20}, gather->indices = row_tokens, gather->out = sorted, gather->out_stride = 1;
  MXP_CHECK(mxp_gather(gather, HOST));
  EXPECT(sorted, 20, 10);

  NEW(mxp_combine_args, combine);
  combine->dtype = F32, combine->tokens = combine->rows = 2, combine->k = combine->cols = combine->x_stride = 1;
  combine->x = sorted, combine->pair_rows = pair_rows, combine->weights = weights;
  combine->out = out, combine->out_stride = 1;
  MXP_CHECK(mxp_combine(combine, HOST));
  EXPECT(out, 5, 10);
}

/* Adam's first step moves each parameter by the learning rate, against its gradient. */
static void optimizer(void) {
  const float grads[] = {3, -4, 12};
  float params[] = {1, 2, 3}, m[3] = {0}, v[3] = {0}, norm;
  mxp_adam_tensor *tensors = fenced(3 * sizeof *tensors);
  for (int i = 0; i < 3; ++i) {
    mxp_adam_tensor *t = tensors + i;
    MXP_CHECK(mxp_adam_tensor_init(t, sizeof *t));
    t->grad_dtype = t->param_dtype = t->moment_dtype = F32, t->count = 1;
    t->grad = grads + i, t->param = params + i, t->m = m + i, t->v = v + i;
  }
  NEW(mxp_grad_norm_args, measure);
  measure->tensors = tensors, measure->tensor_count = 3, measure->tensor_size = sizeof *tensors, measure->norm = &norm;
  MXP_CHECK(mxp_grad_norm_workspace(measure, HOST, &measure->workspace_bytes));
  measure->workspace = malloc(measure->workspace_bytes);
  MXP_CHECK(mxp_grad_norm(measure, HOST));
  EXPECT(&norm, 13);

  NEW(mxp_adam_args, adam);
  adam->tensors = tensors, adam->tensor_count = 3, adam->tensor_size = sizeof *tensors, adam->lr = 0.25f;
  MXP_CHECK(mxp_adam(adam, HOST));
  EXPECT(params, 0.75f, 2.25f, 2.75f);
}

int main(int argc, char **argv) {
  assert(argc == 2);
  weight_getters(argv[1]);
  device_getter();
  quantized_products();
  dense_products();
  causal_product();
  norms();
  elementwise();
  rotation_and_cache();
  routing();
  optimizer();
  puts("done");
  return 0;
}
