/* Plays a scenario of the checking mode, the log or the self-test against the mock driver: diagnosis SCENARIO */
#include <assert.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mixprec.h"

#define MOCK(type, name) (*(type *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_" #name))
#define ZONE(number) ((float *)((uintptr_t)(number) << 40))
#define GPU_0 ZONE(1)
#define GPU_1 ZONE(2)
#define PINNED ZONE(3)
#define MANAGED ZONE(4)
#define NOWHERE ZONE(5)
/* Both are GPU 0's. */
#define STREAM ((mxp_stream)0x1000)
#define OTHER_STREAM ((mxp_stream)0x2000)

enum { FLOATS_IN_ALLOCATION = 1 << 18 };
static float host[8];

static mxp_status cast(const float *x, float *y, mxp_stream stream) { return mxp_cast_f32_f32(x, y, 4, stream); }

static void expect(mxp_status status, mxp_status expected, const char *words) {
  if (status == expected && strstr(mxp_last_error(), words)) return;
  fprintf(stderr, "%s, where '%s' was expected: %s\n", mxp_status_string(status), words, mxp_last_error());
  exit(EXIT_FAILURE);
}

static void refused(mxp_status status, const char *words) { expect(status, MXP_INVALID_ARGUMENT, words); }

static void off(void) {
  assert(!mxp_get_checking() && !mxp_get_logging());
  MXP_CHECK(cast(host, GPU_1, STREAM));
  assert(MOCK(int, launches) == 1 && MOCK(int, waits) == 0 && MOCK(int, lookups) == 0);
}

static void places(void) {
  float *const last_four = GPU_0 + FLOATS_IN_ALLOCATION - 4;
  refused(cast(GPU_1, GPU_0, STREAM), "mxp_cast_f32_f32: x is 0x20000000000, in the memory of GPU 1; it must be");
  refused(cast(GPU_0, GPU_1, NULL),
          "x is 0x10000000000, in the memory of GPU 0; it must be memory of the stream's GPU, 1");
  refused(cast(GPU_0, host, STREAM), "in pageable host memory");
  refused(cast(GPU_0, NOWHERE, STREAM), "y is 0x50000000000, in no allocation");
  refused(cast(last_four + 1, GPU_0, STREAM), "spans 16 bytes; its allocation is too short, with 12 from there on");
  refused(cast(PINNED + FLOATS_IN_ALLOCATION - 1, GPU_0, STREAM), "too short");
  refused(mxp_gemm_f32(GPU_0, GPU_0, GPU_0, 1, 1, 1, last_four, 17, STREAM), "workspace is 0x100000ffff0 and spans 17");
  refused(mxp_memcpy(last_four, host, 20, STREAM), "to is");
  assert(MOCK(int, launches) == 0);
  MXP_CHECK(cast(last_four, GPU_0, STREAM));
  MXP_CHECK(cast(PINNED, MANAGED, STREAM));
  MXP_CHECK(mxp_memcpy(host, GPU_1, sizeof host, STREAM));
}

static void cpu(void) {
  const long page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  float *end = (float *)(pages + page);
  assert(mprotect(end, page, PROT_NONE) == 0);
  refused(cast(GPU_0, host, MXP_STREAM_HOST), "x is 0x10000000000, which the CPU cannot read");
  refused(cast(host, end - 3, MXP_STREAM_HOST), "spans 16 bytes; its allocation is too short");
  MXP_CHECK(cast(host, end - 4, MXP_STREAM_HOST));
  assert(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void faults(void) {
  MOCK(int, kernel_result) = 700;
  expect(cast(GPU_0, GPU_0, STREAM), MXP_CUDA_ERROR,
         "mxp_cast_f32_f32: its kernel \"copy_32\" failed: cuStreamSynchronize returned CUDA_ERROR_ILLEGAL_ADDRESS");
  expect(cast(GPU_0, GPU_0, STREAM), MXP_CUDA_ERROR, "work from before this call failed");
  assert(MOCK(int, launches) == 1);
}

static void captures(void) {
  MOCK(uintptr_t, capturing) = (uintptr_t)STREAM;
  MXP_CHECK(cast(GPU_0, NOWHERE, STREAM));
  refused(cast(host, GPU_0, STREAM), "in pageable host memory");
  refused(mxp_self_test(NULL, 0, STREAM), "capturing");
  assert(MOCK(int, launches) == 1 && MOCK(int, waits) == 0);
  MXP_CHECK(cast(GPU_0, GPU_0, OTHER_STREAM));
  assert(MOCK(int, waits) == 2);
  /* The thread's mode is the strict one again. */
  expect(mxp_stream_synchronize(OTHER_STREAM), MXP_CUDA_ERROR, "(900)");
}

static void log_some_calls(void) {
  const char *solver;
  mxp_cast_args args = {.struct_size = sizeof args, .x_dtype = MXP_DTYPE_F32, .y_dtype = MXP_DTYPE_F32};
  dup2(STDOUT_FILENO, STDERR_FILENO);
  MXP_CHECK(cast(host, host + 4, MXP_STREAM_HOST));
  MXP_CHECK(mxp_cast_solver(&args, STREAM, &solver));
  MXP_CHECK(mxp_gemm_f32(GPU_0, GPU_0, GPU_0, 1, 1, 1, NULL, 0, STREAM));
  refused(mxp_set_num_threads(-1), "count is -1");
  MXP_CHECK(mxp_set_logging(0));
  MXP_CHECK(cast(host, host + 4, MXP_STREAM_HOST));
}

static void self_test(void) {
  char report[1024];
  const mxp_status status = mxp_self_test(report, sizeof report, (mxp_stream)0x1010);
  printf("%s%s\n", report, mxp_status_string(status));
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*play)(void);
  } scenarios[] = {{"off", off},
                   {"places", places},
                   {"cpu", cpu},
                   {"faults", faults},
                   {"captures", captures},
                   {"log", log_some_calls},
                   {"self_test", self_test}};
  for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; ++i)
    if (strcmp(argv[1], scenarios[i].name) == 0) return scenarios[i].play(), EXIT_SUCCESS;
  return EXIT_FAILURE;
}
