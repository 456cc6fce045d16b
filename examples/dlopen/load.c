/* Loads the library at run time, as a plug-in or an optional back end would: load [LIBRARY]
 *
 * The header gives only types and constants, so nothing is linked but libdl. */
#include <dlfcn.h>
#include <string.h>

#include "mixprec.h"

static void *library;

/* ISO C has no cast from dlsym's answer to a function pointer, so it is copied. */
static void find(const char *name, void *function) {
  void *address = library ? dlsym(library, name) : NULL;
  if (!address) {
    fprintf(stderr, "%s\n", dlerror());
    exit(EXIT_FAILURE);
  }
  memcpy(function, &address, sizeof address);
}

/* Hides a function's declaration behind a pointer of the same name and type. MXP_CHECK then works too. */
#define LOAD(name)        \
  __typeof__(name) *name; \
  find(#name, &name)

int main(int argc, char **argv) {
  library = dlopen(argc > 1 ? argv[1] : "libmixprec.so.1", RTLD_NOW | RTLD_LOCAL);
  LOAD(mxp_status_string);
  LOAD(mxp_last_error);
  LOAD(mxp_version_string);
  LOAD(mxp_quantize_blockwise_f32_nf4);
  LOAD(mxp_matmul_f32_nf4);

  float weight[64] = {0, -2}, x[64] = {1, 3}, absmax, y;
  uint8_t packed[32];
  MXP_CHECK(mxp_quantize_blockwise_f32_nf4(NULL, weight, packed, &absmax, 64, 64, MXP_STREAM_HOST));
  MXP_CHECK(mxp_matmul_f32_nf4(x, packed, &absmax, &y, 1, 1, 64, 64, NULL, 0, MXP_STREAM_HOST));
  printf("mixprec %s: y = %g\n", mxp_version_string(), y);
  dlclose(library);
  return y == x[1] * weight[1] ? EXIT_SUCCESS : EXIT_FAILURE;
}
