/* Splits a quantized layer among MPI ranks, both ways, and compares the reduced result with a single rank's:
 * mpiexec -n 2 tensor_parallel [CHECKPOINT WEIGHT_NAME]
 *
 * Each rank takes a GPU of its node, or the CPU if there is none. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>
#include <mpi.h>

#include "../device.h"

enum { TOKENS = 4 };

static mxp_stream open_stream(void) {
  MPI_Comm node;
  int local_rank;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &local_rank);
  MPI_Comm_free(&node);
  int32_t gpus;
  mxp_stream stream = MXP_STREAM_HOST;
  if (mxp_device_count(&gpus) == MXP_OK) MXP_CHECK(mxp_stream_create(local_rank % gpus, &stream));
  return stream;
}

/* What some rows and columns of the weight add to y[TOKENS, rows]. Only their shard reaches the stream's memory. */
static float *multiply(const mxp_weight *weight, int64_t row, int64_t row_end, int64_t col, int64_t col_end,
                       const float *x, mxp_stream stream) {
  mxp_weight view, shard;
  size_t bytes;
  void *cut;
  MXP_CHECK(mxp_weight_view(weight, row, row_end - row, col, col_end - col, &view, sizeof view));
  MXP_CHECK(mxp_weight_shard_size(&view, &bytes));
  MXP_CHECK(mxp_malloc(&cut, bytes, MXP_STREAM_HOST));
  MXP_CHECK(mxp_weight_shard(&view, cut, bytes, &shard, sizeof shard, MXP_STREAM_HOST));
  void *uploaded = upload(&shard, stream);

  const size_t y_bytes = TOKENS * (size_t)weight->rows * sizeof(float);
  float *y = calloc(1, y_bytes);
  if (!y) exit(EXIT_FAILURE);
  float *y_in_stream = copy_of(y, y_bytes, stream);
  mxp_matmul_product product;
  MXP_CHECK(mxp_matmul_product_init(&product, sizeof product));
  product.weight = &shard, product.y = y_in_stream + row, product.y_row_stride = weight->rows;
  mxp_matmul_args args;
  MXP_CHECK(mxp_matmul_args_init(&args, sizeof args));
  args.x = x + col, args.m = TOKENS, args.x_row_stride = weight->cols, args.x_dtype = args.y_dtype = MXP_DTYPE_F32;
  args.products = &product, args.product_size = sizeof product;
  MXP_CHECK(mxp_matmul(&args, stream));
  MXP_CHECK(mxp_memcpy(y, y_in_stream, y_bytes, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));

  MXP_CHECK(mxp_free(y_in_stream, stream));
  MXP_CHECK(mxp_free(uploaded, stream));
  MXP_CHECK(mxp_free(cut, MXP_STREAM_HOST));
  return y;
}

/* Adds up every rank's part, frees this one, and gives the sum's relative distance from the whole. */
static double reduce_and_compare(float *part, const float *whole, int count) {
  MPI_Allreduce(MPI_IN_PLACE, part, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  double error = 0, norm = 0;
  for (int i = 0; i < count; ++i) error = hypot(error, part[i] - whole[i]), norm = hypot(norm, whole[i]);
  free(part);
  return error / norm;
}

/* Where a rank's share of an axis starts, which must be on a block. */
static int64_t start(int64_t length, int64_t block, int rank, int ranks) {
  if (block < 1) block = 1;
  return rank == ranks ? length : length / block * rank / ranks * block;
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  mxp_checkpoint *checkpoint;
  mxp_weight w;
  MXP_CHECK(mxp_checkpoint_open(argc > 2 ? argv[1] : "tests/data/checkpoint.safetensors", &checkpoint));
  MXP_CHECK(
      mxp_checkpoint_get(checkpoint, argc > 2 ? argv[2] : "model.layers.0.self_attn.q_proj.weight", &w, sizeof w));
  const int64_t n = w.rows, k = w.cols;
  const int64_t row = start(n, w.block_rows, rank, ranks), row_end = start(n, w.block_rows, rank + 1, ranks);
  const int64_t col = start(k, w.blocksize, rank, ranks), col_end = start(k, w.blocksize, rank + 1, ranks);

  float *values = malloc(TOKENS * (size_t)k * sizeof *values);
  if (!values) return EXIT_FAILURE;
  for (int64_t i = 0; i < TOKENS * k; ++i) values[i] = sinf((float)i);
  const mxp_stream stream = open_stream();
  float *x = copy_of(values, TOKENS * (size_t)k * sizeof *x, stream), *whole = multiply(&w, 0, n, 0, k, x, stream);

  /* Column-parallel: a rank has some of the outputs, and the sum only gathers them. An engine would keep them apart,
   * as the inputs of a row-parallel layer, where a rank has a partial sum of every output. */
  const double by_outputs = reduce_and_compare(multiply(&w, row, row_end, 0, k, x, stream), whole, TOKENS * (int)n);
  const double by_inputs = reduce_and_compare(multiply(&w, 0, n, col, col_end, x, stream), whole, TOKENS * (int)n);
  printf("rank %d of %d, %s: column-parallel, %d outputs: error %.1e; row-parallel, %d inputs: error %.1e\n", rank,
         ranks, stream == MXP_STREAM_HOST ? "CPU" : "GPU", (int)(row_end - row), by_outputs, (int)(col_end - col),
         by_inputs);

  free(values), free(whole);
  MXP_CHECK(mxp_free(x, stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  MXP_CHECK(mxp_checkpoint_close(checkpoint));
  MPI_Finalize();
  return by_outputs <= 4e-6 && by_inputs <= 4e-6 ? EXIT_SUCCESS : EXIT_FAILURE;
}
