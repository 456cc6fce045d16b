/* A user's program, in C or C++, that knows only the installed files. It prints the version and -6. */
#include <mixprec.h>

int main(void) {
  float w[64] = {0.5f, -2.0f}, x[64] = {0, 3}, absmax, y;
  uint8_t packed[32];
  MXP_CHECK(mxp_quantize_blockwise_f32_nf4(NULL, w, packed, &absmax, 64, 64, MXP_STREAM_HOST));
  MXP_CHECK(mxp_matmul_f32_nf4(x, packed, &absmax, &y, 1, 1, 64, 64, NULL, 0, MXP_STREAM_HOST));
  printf("%s %g\n", mxp_version_string(), y);
  return 0;
}
