/* Initializes every struct of the header, and gives each operation its own. It prints the bytes and the answers, which
 * must not depend on the library's version. The test lists what the header has in STRUCTS and OPERATIONS.
 *
 * With GROWN, the header is that of a later version, and the operations are also given its new field. */
#define _DEFAULT_SOURCE

#include "fenced.h"

static void print_bytes(const char *name, const void *value, size_t size) {
  assert(*(const size_t *)value == size);
  printf("%s: ", name);
  for (size_t i = 0; i < size; ++i) printf("%02x", ((const unsigned char *)value)[i]);
  putchar('\n');
}

static void print_answer(const char *name, mxp_status status) {
  printf("%s: %s %s\n", name, mxp_status_string(status), status == MXP_OK ? "" : mxp_last_error());
}

#define STRUCT(type)                          \
  {                                           \
    NEW(type, value);                         \
    print_bytes(#type, value, sizeof *value); \
  }

#ifdef GROWN
#define USE_NEW_FIELD(args) args->grown = 1
#else
#define USE_NEW_FIELD(args)
#endif

#define OPERATION(name, type)                         \
  {                                                   \
    NEW(type, args);                                  \
    USE_NEW_FIELD(args);                              \
    print_answer(#name, name(args, MXP_STREAM_HOST)); \
  }

int main(void) {
  STRUCTS
  OPERATIONS
  return 0;
}
