/* Tests the library on the CPU and on each GPU, and prints what a bug report needs. */
#include "mixprec.h"

static int passes(mxp_stream stream) {
  char report[1024];
  const mxp_status status = mxp_self_test(report, sizeof report, stream);
  puts(report);
  return status == MXP_OK;
}

int main(void) {
  int passed = passes(MXP_STREAM_HOST);
  int32_t count;
  if (mxp_device_count(&count) != MXP_OK) printf("No GPU (%s)\n", mxp_last_error());
  for (int32_t device = 0; device < count; ++device) {
    mxp_stream stream;
    MXP_CHECK(mxp_stream_create(device, &stream));
    passed &= passes(stream);
    MXP_CHECK(mxp_stream_destroy(stream));
  }
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
