/* Loads the library with dlopen and plays a scenario: client LIBRARY SCENARIO */
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mixprec.h"

static void *library;
#define CALL(name, ...) ((__typeof__(name) *)dlsym(library, #name))(__VA_ARGS__)

/* Large enough to use the pool. */
enum { COUNT = 1 << 19 };

static void check_cpu(void) {
  uint8_t *packed = malloc(COUNT / 2);
  float *absmax = malloc(COUNT / 64 * sizeof(float)), *out = calloc(COUNT, sizeof(float));
  memset(packed, 0xF0, COUNT / 2);
  for (int i = 0; i < COUNT / 64; ++i) absmax[i] = 3;
  assert(CALL(mxp_dequantize_blockwise_f32_nf4, NULL, packed, absmax, out, 64, COUNT, MXP_STREAM_HOST) == MXP_OK);
  for (int i = 0; i < COUNT; ++i) assert(out[i] == (i % 2 ? -3 : 3));
  free(packed), free(absmax), free(out);
}

static mxp_status call_on_gpu(int gpu, uintptr_t stream) {
  void *memory = (void *)((uintptr_t)(gpu + 1) << 40);
  return CALL(mxp_dequantize_blockwise_f32_nf4, NULL, memory, memory, memory, 64, 64, (mxp_stream)stream);
}

static void refused(void) {
  const mxp_status status = call_on_gpu(0, 0);
  printf("%s: %s\n", CALL(mxp_status_string, status), CALL(mxp_last_error, ));
  assert(call_on_gpu(0, 0) == status);
  check_cpu();
}

static void contexts(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  const uintptr_t *launched_in = dlsym(driver, "mock_launch_context");
  int (*push)(uintptr_t) = dlsym(driver, "cuCtxPushCurrent_v2"),
      (*pop)(uintptr_t *) = dlsym(driver, "cuCtxPopCurrent_v2");
  const struct {
    uintptr_t current, stream;
    int data_on;
    uintptr_t runs_in;
  } cases[] = {{0x100, 0, 1, 0x101}, {0x100, 1, 1, 0x101}, {0x100, 2, 1, 0x101},      {0x201, 0, 1, 0x201},
               {0x201, 0, 0, 0x100}, {0, 0, 1, 0x101},     {0x100, 0x2010, 1, 0x201}, {0, 0x1000, 0, 0x100}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    uintptr_t after;
    push(cases[i].current);
    assert(call_on_gpu(cases[i].data_on, cases[i].stream) == MXP_OK && *launched_in == cases[i].runs_in);
    pop(&after);
    assert(after == cases[i].current);
  }
  puts("done");
}

static int thread_count(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

static void *keep_busy(void *unused) {
  for (int i = 0; i < 100; ++i) check_cpu();
  return unused;
}

static void process(const char *path) {
  assert(thread_count() == 1);
  assert(CALL(mxp_set_num_threads, 3) == MXP_OK);
  check_cpu();
  assert(thread_count() == 3 && !dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));

  /* Each fork comes while another thread is in the middle of calls. */
  pthread_t busy;
  pthread_create(&busy, NULL, keep_busy, NULL);
  for (int i = 0; i < 20; ++i) {
    int status;
    if (fork() == 0) {
      alarm(60);
      check_cpu();
      _exit(thread_count() != 3);
    }
    assert(wait(&status) > 0 && status == 0);
  }
  pthread_join(busy, NULL);

  assert(dlclose(library) == 0);
  usleep(20000);
  library = dlopen(path, RTLD_NOW);
  check_cpu();
  assert(dlclose(library) == 0);
  puts("done");
}

int main(int argc, char **argv) {
  assert(argc == 3 && (library = dlopen(argv[1], RTLD_NOW)));
  if (strcmp(argv[2], "refused") == 0) refused();
  if (strcmp(argv[2], "contexts") == 0) contexts();
  if (strcmp(argv[2], "process") == 0) process(argv[1]);
  return 0;
}
