/* What the examples share: choosing where to run, and a clock. */
#ifndef EXAMPLE_DEVICE_H
#define EXAMPLE_DEVICE_H

#include <time.h>

#include "mixprec.h"

/* A stream on the first GPU, or the CPU's if there is none. Says which. */
static inline mxp_stream open_best_stream(void) {
  int32_t count;
  mxp_device_info info;
  mxp_stream stream;
  if (mxp_device_count(&count) != MXP_OK) {
    printf("No GPU (%s)\nDevice: CPU, %d threads\n", mxp_last_error(), (int)mxp_get_num_threads());
    return MXP_STREAM_HOST;
  }
  MXP_CHECK(mxp_device_describe(0, &info, sizeof info));
  printf("Device: %s, compute capability %d.%d\n", info.name, (int)info.compute_capability_major,
         (int)info.compute_capability_minor);
  MXP_CHECK(mxp_stream_create(0, &stream));
  return stream;
}

/* A copy of host memory in the stream's. The original must last until the stream has done its work. */
static inline void *copy_of(const void *values, size_t bytes, mxp_stream stream) {
  void *memory;
  MXP_CHECK(mxp_malloc(&memory, bytes, stream));
  MXP_CHECK(mxp_memcpy(memory, values, bytes, stream));
  return memory;
}

/* Copies a weight into the stream's memory, and describes the copy in its place. Returns the memory to free. */
static inline void *upload(mxp_weight *weight, mxp_stream stream) {
  size_t bytes;
  void *memory;
  MXP_CHECK(mxp_weight_size(weight, &bytes));
  MXP_CHECK(mxp_malloc(&memory, bytes, stream));
  MXP_CHECK(mxp_weight_copy(weight, memory, bytes, weight, sizeof *weight, stream));
  return memory;
}

static inline double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
