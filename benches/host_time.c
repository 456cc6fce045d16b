/* The host's time for one call, beside the driver's for launching an empty kernel with as many bytes of arguments. */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <string.h>

#include "../examples/device.h"

/* A batch fits in the driver's queue, so no call waits for the GPU. */
enum { BATCH = 200, ROUNDS = 101, CONTENDERS = 5 };

static const char kEmptyKernel[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n.entry empty(.param .align 8 .b8 p[312]) { ret; }";

typedef int (*Launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, mxp_stream, void **,
                      void **);
typedef int (*Call)(void *, const void *, const void *);

static void find(void *function, const char *name) {
  void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (!symbol) exit(EXIT_FAILURE);
  memcpy(function, &symbol, sizeof symbol);
}

static void call(const char *name, void *a, const void *b, const void *c) {
  Call function;
  find(&function, name);
  if (function(a, b, c) == 0) return;
  fprintf(stderr, "%s failed\n", name);
  exit(EXIT_FAILURE);
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
  static const char *const names[CONTENDERS] = {"cuLaunchKernel", "dequantize", "quantize", "matmul, 1 row",
                                                "matmul, 64 rows"};
  static double times[CONTENDERS][ROUNDS];
  char arguments[312] = {0};
  void *context, *module, *kernel, *buffers[4], *pointers[] = {arguments};
  mxp_stream stream;
  Launch launch;
  MXP_CHECK(mxp_stream_create(0, &stream));
  call("cuDevicePrimaryCtxRetain", &context, NULL, NULL);
  call("cuCtxSetCurrent", context, NULL, NULL);
  call("cuModuleLoadData", &module, kEmptyKernel, NULL);
  call("cuModuleGetFunction", &kernel, module, "empty");
  find(&launch, "cuLaunchKernel");
  for (int i = 0; i < 4; ++i) MXP_CHECK(mxp_malloc(&buffers[i], 1 << 20, stream));
  void *packed = buffers[0], *absmax = buffers[1], *x = buffers[2], *y = buffers[3];

  for (int round = 0; round < ROUNDS; ++round) {
    for (int who = 0; who < CONTENDERS; ++who) {
      const double start = seconds();
      for (int i = 0; i < BATCH; ++i) {
        if (who == 0 && launch(kernel, 1, 1, 1, 256, 1, 1, 0, stream, pointers, NULL) != 0) return EXIT_FAILURE;
        if (who == 1) MXP_CHECK(mxp_dequantize_blockwise_bf16_nf4(NULL, packed, absmax, y, 64, 8192, stream));
        if (who == 2) MXP_CHECK(mxp_quantize_blockwise_bf16_nf4(NULL, x, packed, absmax, 64, 8192, stream));
        if (who >= 3)
          MXP_CHECK(mxp_matmul_bf16_nf4(x, packed, absmax, y, who == 3 ? 1 : 64, 256, 1024, 64, NULL, 0, stream));
      }
      times[who][round] = 1e6 * (seconds() - start) / BATCH;
      MXP_CHECK(mxp_stream_synchronize(stream));
    }
  }
  for (int who = 0; who < CONTENDERS; ++who) {
    qsort(times[who], ROUNDS, sizeof(double), compare);
    printf("host time\t%s\t%.2f\t%+.2f\n", names[who], times[who][ROUNDS / 2],
           times[who][ROUNDS / 2] - times[0][ROUNDS / 2]);
  }
  return 0;
}
