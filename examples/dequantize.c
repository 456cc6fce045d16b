/* Dequantizes every weight of a checkpoint to bf16: dequantize [FILE_OR_MODEL_FOLDER] */
#define _POSIX_C_SOURCE 200809L

#include "device.h"

enum { REPEATS = 20 };

/* Returns the seconds that one call takes. */
static double dequantize(const mxp_weight *weight, size_t out_bytes, mxp_stream stream) {
  mxp_dequantize_args args;
  MXP_CHECK(mxp_dequantize_args_init(&args, sizeof args));
  MXP_CHECK(mxp_malloc(&args.out, out_bytes, stream));
  args.weight = weight;
  args.out_dtype = MXP_DTYPE_BF16;
  args.out_row_stride = weight->cols;
  args.out_expert_stride = weight->rows * weight->cols;

  MXP_CHECK(mxp_dequantize(&args, stream)); /* the first call loads the kernel */
  MXP_CHECK(mxp_stream_synchronize(stream));
  const double start = seconds();
  for (int i = 0; i < REPEATS; ++i) MXP_CHECK(mxp_dequantize(&args, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));
  const double elapsed = seconds() - start;
  MXP_CHECK(mxp_free(args.out, stream));
  return elapsed / REPEATS;
}

/* Returns whether the library reads the weight. */
static int report(const mxp_checkpoint *checkpoint, const char *name, mxp_stream stream) {
  mxp_weight weight;
  const int64_t *sizes;
  int64_t rank;
  char shape[64] = "scalar", format[32];
  size_t stored_bytes, out_bytes = 2;
  if (mxp_checkpoint_get(checkpoint, name, &weight, sizeof weight) != MXP_OK) {
    fprintf(stderr, "%s is refused: %s\n", name, mxp_last_error());
    return 0;
  }
  MXP_CHECK(mxp_checkpoint_shape(checkpoint, name, &sizes, &rank));
  MXP_CHECK(mxp_weight_size(&weight, &stored_bytes));
  for (size_t axis = 0, used = 0; axis < (size_t)rank; ++axis) {
    out_bytes *= (size_t)sizes[axis];
    if (used < sizeof shape)
      used += (size_t)snprintf(shape + used, sizeof shape - used, "%s%lld", axis ? "x" : "", (long long)sizes[axis]);
  }
  const int dense = weight.format == MXP_FORMAT_DENSE;
  snprintf(format, sizeof format, "%s%s", dense ? mxp_dtype_name(weight.dtype) : mxp_format_name(weight.format),
           weight.nested_blocksize ? " nested" : "");
  printf("%-48s %12s  %-10s", name, shape, format);
  if (dense && weight.dtype != MXP_DTYPE_F32 && weight.dtype != MXP_DTYPE_F16 && weight.dtype != MXP_DTYPE_BF16) {
    printf(" left as it is\n");
    return 1;
  }
  void *memory = upload(&weight, stream);
  const double time = dequantize(&weight, out_bytes, stream);
  printf(" %9.1f us %8.1f GB/s\n", 1e6 * time, (double)(stored_bytes + out_bytes) / time / 1e9);
  MXP_CHECK(mxp_free(memory, stream));
  return 1;
}

int main(int argc, char **argv) {
  mxp_checkpoint *checkpoint;
  int64_t count;
  int64_t refused = 0;
  MXP_CHECK(mxp_checkpoint_open(argc > 1 ? argv[1] : "tests/data/checkpoint.safetensors", &checkpoint));
  MXP_CHECK(mxp_checkpoint_count(checkpoint, &count));
  printf("mixprec %s\n", mxp_version_string());
  const mxp_stream stream = open_best_stream();
  for (int64_t index = 0; index < count; ++index) {
    const char *name;
    MXP_CHECK(mxp_checkpoint_name(checkpoint, index, &name));
    refused += !report(checkpoint, name, stream);
  }
  MXP_CHECK(mxp_stream_destroy(stream));
  MXP_CHECK(mxp_checkpoint_close(checkpoint));
  return refused ? EXIT_FAILURE : EXIT_SUCCESS;
}
