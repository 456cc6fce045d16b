/* What a host process must survive, with the library loaded by dlopen: process LIBRARY SCENARIO */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "mixprec.h"

#define FUNCTIONS(X)            \
  X(mxp_attention_f32)          \
  X(mxp_causal_dot_product_f32) \
  X(mxp_gemm_f32)               \
  X(mxp_get_num_threads)        \
  X(mxp_last_error)             \
  X(mxp_matmul_f32_nf4)         \
  X(mxp_self_test)              \
  X(mxp_set_logging)            \
  X(mxp_set_num_threads)
#define DECLARE(name) __typeof__(name) *name;
#define LOAD(name) assert((lib.name = dlsym(library, #name)));

static struct {
  FUNCTIONS(DECLARE)
} lib;

/* Every operation has several tasks at this size. */
enum { SIDE = 512, VALUES = SIDE * SIDE, HEADS = 4, DIM = SIDE / HEADS };

static float ones[VALUES];
static uint8_t nf4_ones[VALUES / 2];

typedef enum { GEMM, ATTENTION, CAUSAL, MATMUL, OPERATIONS } Operation;

/* On success the output is right, and after a failure it is untouched. */
static mxp_status run(Operation operation, float *out) {
  const mxp_stream host = MXP_STREAM_HOST;
  mxp_status status;
  memset(out, 0, sizeof ones);
  if (operation == GEMM) {
    status = lib.mxp_gemm_f32(ones, ones, out, SIDE, SIDE, SIDE, NULL, 0, host);
  } else if (operation == ATTENTION) {
    status = lib.mxp_attention_f32(ones, ones, ones, out, 1, HEADS, HEADS, SIDE, SIDE, DIM, 1, 0, NULL, 0, host);
  } else if (operation == CAUSAL) {
    status = lib.mxp_causal_dot_product_f32(ones, ones, ones, out, 1, HEADS, SIDE, DIM, DIM, NULL, 0, host);
  } else {
    status = lib.mxp_matmul_f32_nf4(ones, nf4_ones, ones, out, SIDE, SIDE, SIDE, 64, NULL, 0, host);
  }
  for (int i = 0; i < VALUES; ++i) {
    const float expected = operation == ATTENTION ? 1 : operation == CAUSAL ? DIM * (i / DIM % SIDE + 1) : SIDE;
    assert(out[i] == (status == MXP_OK ? expected : 0));
  }
  return status;
}

static float outputs[2][VALUES];

static void run_all(void) {
  for (Operation operation = 0; operation < OPERATIONS; ++operation) assert(run(operation, outputs[0]) == MXP_OK);
}

static void *run_all_on_thread(void *unused) {
  run_all();
  return unused;
}

static void in_child(void (*body)(long), long argument) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    body(argument);
    _exit(0);
  }
  int status;
  assert(waitpid(child, &status, 0) == child && status == 0);
}

static void set_cap(rlim_t bytes) {
  struct rlimit limit;
  assert(getrlimit(RLIMIT_AS, &limit) == 0);
  limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
  assert(setrlimit(RLIMIT_AS, &limit) == 0);
}

/* Uses up this thread's heap, and leaves the process `spare` bytes of address space. */
static void leave_only(long spare) {
  long pages;
  FILE *sizes = fopen("/proc/self/statm", "r");
  assert(fscanf(sizes, "%ld", &pages) == 1);
  set_cap(0);
  for (size_t bytes = 1 << 20; bytes > 0; bytes = bytes > 1024 ? bytes / 2 : bytes - 8) {
    for (void *volatile block = &pages; block;) block = malloc(bytes);
  }
  set_cap(pages * sysconf(_SC_PAGESIZE) + spare);
}

/* These are the thread's first calls, so it has no TLS block of the library's, and the process has no workers. */
static void *call_under_cap(void *spare) {
  leave_only((long)spare);
  assert(strcmp(lib.mxp_last_error(), "") == 0);
  assert(lib.mxp_get_num_threads() >= 1);
  assert(lib.mxp_set_num_threads(4) == MXP_OK && lib.mxp_set_logging(1) == MXP_OK);
  for (Operation operation = 0; operation < OPERATIONS; ++operation) {
    const mxp_status status = run(operation, outputs[0]);
    assert(status == MXP_OK ? spare != 0 : status == MXP_OUT_OF_MEMORY && strstr(lib.mxp_last_error(), "memory"));
  }
  char report[1024];
  const mxp_status status = lib.mxp_self_test(report, sizeof report, MXP_STREAM_HOST);
  assert(status == MXP_OK || (status == MXP_OUT_OF_MEMORY && strstr(report, "FAILED")));
  assert(lib.mxp_set_num_threads(-1) == MXP_INVALID_ARGUMENT && *lib.mxp_last_error());
  set_cap(RLIM_INFINITY);
  run_all();
  assert(lib.mxp_set_num_threads(-1) == MXP_INVALID_ARGUMENT && strstr(lib.mxp_last_error(), "count is -1"));
  return NULL;
}

static void capped_main_thread(long spare) { call_under_cap((void *)spare); }

static void capped_new_thread(long spare) {
  pthread_t thread;
  assert(pthread_create(&thread, NULL, call_under_cap, (void *)spare) == 0 && pthread_join(thread, NULL) == 0);
}

static void little_memory(void) {
  const long kilobytes[] = {0, 256, 1024, 2560, 5000};
  for (size_t i = 0; i < sizeof kilobytes / sizeof *kilobytes; ++i) {
    in_child(capped_main_thread, kilobytes[i] << 10);
    in_child(capped_new_thread, kilobytes[i] << 10);
  }
}

static sem_t begun;

static void *first_gemm(void *unused) {
  sem_post(&begun);
  assert(lib.mxp_gemm_f32(ones, ones, outputs[1], SIDE, SIDE, SIDE, NULL, 0, MXP_STREAM_HOST) == MXP_OK);
  return unused;
}

static void check_gemm(long unused) { assert(run(GEMM, outputs[0]) == MXP_OK && !unused); }

static void fork_after(long microseconds) {
  pthread_t thread;
  assert(lib.mxp_set_num_threads(4) == MXP_OK && pthread_create(&thread, NULL, first_gemm, NULL) == 0);
  sem_wait(&begun);
  if (microseconds) usleep(microseconds);
  in_child(check_gemm, 0);
  pthread_join(thread, NULL);
}

static void fork_in_first_call(void) {
  for (long i = 0; i < 30; ++i) in_child(fork_after, i * i * 2);
}

static void at_thread_exit(void *unused) {
  run_all();
  assert(lib.mxp_set_num_threads(-2) == MXP_INVALID_ARGUMENT && strstr(lib.mxp_last_error(), "count is -2"));
  (void)unused;
}

static void at_process_exit(void) { at_thread_exit(NULL); }

/* Its key is younger than the library's, so their destructors have run before its own. */
static void *call_and_exit(void *unused) {
  pthread_key_t key;
  at_thread_exit(NULL);
  assert(pthread_key_create(&key, at_thread_exit) == 0 && pthread_setspecific(key, ones) == 0);
  return unused;
}

static void while_exiting(void) {
  pthread_t thread;
  atexit(at_process_exit);
  at_thread_exit(NULL);
  assert(pthread_create(&thread, NULL, call_and_exit, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static float *unreadable;
static sem_t stalled, released;

static void stall(int signal) {
  assert(signal == SIGSEGV);
  sem_post(&stalled);
  sem_wait(&released);
}

static void *long_gemm(void *unused) {
  assert(lib.mxp_gemm_f32(unreadable, ones, outputs[1], SIDE, SIDE, SIDE, NULL, 0, MXP_STREAM_HOST) == MXP_OK);
  return unused;
}

/* The long call's threads, which include every worker, stall on its input until the short calls are over. */
static void beside_a_long_call(void) {
  enum { THREADS = 3 };
  pthread_t thread;
  unreadable = mmap(NULL, sizeof ones, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, stall);
  assert(lib.mxp_set_num_threads(THREADS) == MXP_OK && pthread_create(&thread, NULL, long_gemm, NULL) == 0);
  for (int i = 0; i < THREADS; ++i) sem_wait(&stalled);
  run_all();
  assert(mprotect(unreadable, sizeof ones, PROT_READ) == 0);
  for (int i = 0; i < THREADS; ++i) sem_post(&released);
  pthread_join(thread, NULL);
}

/* With RUST_MIN_STACK set by the test. */
static void small_stacks(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  const size_t least = sysconf(_SC_THREAD_STACK_MIN);
  assert(lib.mxp_set_num_threads(4) == MXP_OK && pthread_attr_init(&attributes) == 0);
  assert(pthread_attr_setstacksize(&attributes, least > 65536 ? least : 65536) == 0);
  assert(pthread_create(&thread, &attributes, run_all_on_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

/* No file can be opened with one of these flags, and no thread started. An attempt to start a process ends this one. */
static void confined(long flags) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAGAIN),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  run_all();
  assert(lib.mxp_set_num_threads(4) == MXP_OK);
  run_all();
}

/* Without folders, /sys cannot be listed, but a program can still be given its /dev/null. */
static void sandboxed(void) {
  in_child(confined, O_DIRECTORY);
  in_child(confined, O_CLOEXEC);
}

static double processor_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* With all workers wanted, with some beyond the count, and with those wanted again. */
static void idle(void) {
  const int counts[] = {4, 2, 4};
  for (int i = 0; i < 3; ++i) {
    assert(lib.mxp_set_num_threads(counts[i]) == MXP_OK);
    run_all();
    usleep(100000);
    const double before = processor_seconds();
    usleep(200000);
    assert(processor_seconds() - before < 0.005);
  }
}

#define SCENARIO(name) {#name, name}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*play)(void);
  } scenarios[] = {
      SCENARIO(little_memory), SCENARIO(fork_in_first_call), SCENARIO(while_exiting), SCENARIO(beside_a_long_call),
      SCENARIO(small_stacks),  SCENARIO(sandboxed),          SCENARIO(idle)};
  void *library;
  assert(argc == 3 && (library = dlopen(argv[1], RTLD_NOW)));
  FUNCTIONS(LOAD)
  for (int i = 0; i < VALUES; ++i) ones[i] = 1;
  memset(nf4_ones, 0xFF, sizeof nf4_ones);
  assert(sem_init(&begun, 0, 0) == 0 && sem_init(&stalled, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
  alarm(120);
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; ++i) {
    if (strcmp(argv[2], scenarios[i].name) == 0) {
      scenarios[i].play();
      return 0;
    }
  }
  return 2;
}
