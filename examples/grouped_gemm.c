/* Runs the experts of a layer in one launch: rows that are sorted by expert, each times its expert's weight.
 *
 * The values are small integers, so the result must be exact. */
#define _POSIX_C_SOURCE 200809L

#include <string.h>

#include "device.h"

enum { EXPERTS = 4, ROWS = 200, N = 96, K = 64 };

/* The top half of an f32, which for these values loses nothing. */
static uint16_t bf16(int value) {
  const float wide = (float)value;
  uint32_t bits;
  memcpy(&bits, &wide, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static int x_at(int row, int k) { return (row + 3 * k) % 7 - 3; }
static int w_at(int expert, int n, int k) { return (expert + 2 * n + k * k) % 5 - 2; }

int main(void) {
  static uint16_t x[ROWS][K], w[EXPERTS][N][K];
  static float y[ROWS][N];
  const int32_t ends[EXPERTS] = {3, 3, 150, ROWS}; /* The second expert has no rows. */
  for (int i = 0; i < ROWS * K; ++i) x[i / K][i % K] = bf16(x_at(i / K, i % K));
  for (int i = 0; i < EXPERTS * N * K; ++i) w[i / K / N][i / K % N][i % K] = bf16(w_at(i / K / N, i / K % N, i % K));

  const mxp_stream stream = open_best_stream();
  void *buffers[] = {copy_of(x, sizeof x, stream), copy_of(w, sizeof w, stream), copy_of(y, sizeof y, stream),
                     copy_of(ends, sizeof ends, stream)};

  mxp_gemm_args gemm;
  MXP_CHECK(mxp_gemm_args_init(&gemm, sizeof gemm));
  gemm.m = ROWS, gemm.n = N, gemm.k = K, gemm.batch = EXPERTS;
  gemm.a = buffers[0], gemm.a_dtype = MXP_DTYPE_BF16, gemm.a_stride = K;
  gemm.b = buffers[1], gemm.b_dtype = MXP_DTYPE_BF16, gemm.b_stride = K, gemm.b_batch_stride = N * K;
  gemm.b_layout = MXP_LAYOUT_COLUMN_MAJOR;
  gemm.d = buffers[2], gemm.d_dtype = MXP_DTYPE_F32, gemm.d_stride = N;

  mxp_grouped_gemm_args args;
  const char *solver;
  MXP_CHECK(mxp_grouped_gemm_args_init(&args, sizeof args));
  args.gemm = &gemm;
  args.grouping = MXP_GROUPING_ROWS;
  args.ends = buffers[3];
  MXP_CHECK(mxp_grouped_gemm_solver(&args, stream, &solver));
  MXP_CHECK(mxp_grouped_gemm(&args, stream));
  MXP_CHECK(mxp_memcpy(y, gemm.d, sizeof y, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));

  int wrong = 0;
  for (int row = 0, expert = 0; row < ROWS; ++row) {
    while (row >= ends[expert]) ++expert;
    for (int n = 0; n < N; ++n) {
      int sum = 0;
      for (int k = 0; k < K; ++k) sum += x_at(row, k) * w_at(expert, n, k);
      wrong += y[row][n] != (float)sum;
    }
  }
  printf("%d rows through %d experts by solver %s: %d wrong\n", ROWS, EXPERTS, solver, wrong);

  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; ++i) MXP_CHECK(mxp_free(buffers[i], stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
