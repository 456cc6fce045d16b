/* Memory that ends at an unmapped page, so that reading or writing past a struct faults. */
#ifndef FENCED_H
#define FENCED_H

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mixprec.h"

/* It starts as junk, which shows a field that is left unwritten. */
static inline void *fenced(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(bytes <= page && pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return (char *)memset(pages, 0xA5, page) + page - bytes;
}

/* Declares `name`, which points to a fenced and initialized struct. */
#define NEW(type, name)              \
  type *name = fenced(sizeof *name); \
  MXP_CHECK(type##_init(name, sizeof *name))

#endif
