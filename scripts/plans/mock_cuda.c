/* A driver with one GPU of each kind, which runs nothing and logs what it is asked to enqueue. GPU g has the context
 * 0x100 + g and the stream 0x1000 + g; any other stream is invalid. For one thread. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { FIRST_CONTEXT = 0x100, FIRST_STREAM = 0x1000 };

static const struct {
  const char *name;
  int architecture, multiprocessors, shared_kib;
  /* How many clusters of 1 to 8 CTAs run at once. */
  int clusters[8];
} gpus[] = {
    {"sm_75", 75, 40, 64, {0}},
    {"sm_80", 80, 108, 163, {0}},
    {"sm_86", 86, 84, 99, {0}},
    {"sm_89", 89, 128, 99, {0}},
    {"sm_90x132", 90, 132, 227, {132, 66, 39, 30, 22, 17, 15, 15}},
    {"sm_90x114", 90, 114, 227, {114, 57, 36, 28, 21, 15, 14, 14}},
    {"sm_100", 100, 148, 227, {0}},
    {"sm_120", 120, 170, 99, {0}},
};
enum { GPUS = sizeof gpus / sizeof *gpus };

typedef struct {
  char name[128];
  int shared_limit[GPUS];
} Kernel;

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct {
  unsigned id, padding, value[16];
} Attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  uintptr_t stream;
  const Attribute *attributes;
  unsigned attribute_count;
} Launch;

/* The source or the destination of a CUDA_MEMCPY2D. */
typedef struct {
  size_t x, y, memory_type, host, device, array, pitch;
} Side;

typedef struct {
  Side from, to;
  size_t width, height;
} Copy2D;

static uintptr_t contexts[8];
static int depth;

/* A line for each launch, copy and tensor map. What does not fit is dropped. */
static char text[4096];
static size_t length;
#define LOG(...) (length += length < sizeof text ? snprintf(text + length, sizeof text - length, __VA_ARGS__) : 0)

const char *mock_take_log(void) {
  const char *taken = length ? text : "";
  length = 0;
  return taken;
}

static int current_gpu(void) { return (int)contexts[depth] - FIRST_CONTEXT; }

static int answer(int *to, int value) {
  *to = value;
  return SUCCESS;
}

static int handle(uintptr_t *to, uintptr_t value) {
  *to = value;
  return SUCCESS;
}

int cuDriverGetVersion(int *version) { return answer(version, 99000); }
int cuDeviceGetCount(int *count) { return answer(count, GPUS); }
int cuDeviceGet(int *device, int ordinal) { return answer(device, ordinal); }
int cuDeviceTotalMem_v2(uintptr_t *bytes) { return handle(bytes, (uintptr_t)80 << 30); }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "%s", gpus[device].name) < 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_BYTES_OPT_IN = 97 };
  if (attribute == MULTIPROCESSORS) return answer(value, gpus[device].multiprocessors);
  if (attribute == MAJOR) return answer(value, gpus[device].architecture / 10);
  if (attribute == MINOR) return answer(value, gpus[device].architecture % 10);
  if (attribute == SHARED_BYTES_OPT_IN) return answer(value, gpus[device].shared_kib << 10);
  return INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { return handle(context, FIRST_CONTEXT + device); }
int cuDevicePrimaryCtxGetState(int device, int *flags, int *active) {
  return answer(flags, 0) | answer(active, device < GPUS);
}
int cuCtxGetCurrent(uintptr_t *context) { return handle(context, contexts[depth]); }
int cuCtxGetDevice(int *device) { return depth ? answer(device, current_gpu()) : INVALID_CONTEXT; }
int cuCtxPushCurrent_v2(uintptr_t context) { return handle(&contexts[++depth], context); }
int cuCtxPopCurrent_v2(uintptr_t *context) { return handle(context, contexts[depth--]); }
int cuStreamCreate(uintptr_t *stream) { return handle(stream, FIRST_STREAM + current_gpu()); }
int cuStreamIsCapturing(uintptr_t stream, int *status) { return stream ? answer(status, 0) : INVALID_HANDLE; }
int cuStreamGetCtx(uintptr_t stream, uintptr_t *context) {
  return stream - FIRST_STREAM < GPUS ? handle(context, stream - FIRST_STREAM + FIRST_CONTEXT) : INVALID_HANDLE;
}

/* Takes `name` out of `name`, `_Z4name...` or `_ZN5space4name...`. */
static void demangle(const char *symbol, char *name, size_t size) {
  size_t count = strlen(symbol);
  if (strncmp(symbol, "_Z", 2) == 0) {
    const int nested = symbol[2] == 'N';
    const char *next = symbol + 2 + nested;
    do {
      char *start;
      count = strtoul(next, &start, 10);
      symbol = start;
      next = start + count;
    } while (nested && *next >= '1' && *next <= '9');
  }
  snprintf(name, size, "%.*s", (int)count, symbol);
}

int cuLibraryLoadData(uintptr_t *library) { return handle(library, 1); }
int cuKernelGetFunction(uintptr_t *function, uintptr_t kernel) { return handle(function, kernel); }

int cuLibraryGetKernel(Kernel **kernel, uintptr_t library, const char *symbol) {
  *kernel = calloc(1, sizeof **kernel);
  demangle(symbol, (*kernel)->name, sizeof(*kernel)->name);
  return library ? SUCCESS : INVALID_HANDLE;
}

/* Only the architecture of the loaded code is asked for, which is taken to be Hopper's or later. */
int cuFuncGetAttribute(int *value, int attribute, Kernel *function) {
  (void)attribute;
  (void)function;
  *value = 90;
  return SUCCESS;
}

int cuKernelSetAttribute(int attribute, int value, Kernel *kernel, int device) {
  enum { MAX_DYNAMIC_SHARED_BYTES = 8 };
  const int valid = attribute == MAX_DYNAMIC_SHARED_BYTES && value <= gpus[device].shared_kib << 10;
  return valid ? answer(&kernel->shared_limit[device], value) : INVALID_VALUE;
}

int cuOccupancyMaxActiveClusters(int *count, const Kernel *kernel, const Launch *launch) {
  return kernel ? answer(count, gpus[current_gpu()].clusters[launch->attributes[0].value[0] - 1]) : INVALID_HANDLE;
}

int cuLaunchKernelEx(const Launch *launch, const Kernel *kernel) {
  enum { CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
  const unsigned *grid = launch->grid, *block = launch->block;
  const int shared_bytes = launch->shared_bytes;
  if (launch->stream - FIRST_STREAM != (uintptr_t)current_gpu()) return INVALID_CONTEXT;
  if (shared_bytes > 48 << 10 && shared_bytes > kernel->shared_limit[current_gpu()]) return INVALID_VALUE;
  LOG("%s<<<%ux%ux%u,%ux%ux%u,%d", kernel->name, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes);
  for (unsigned i = 0; i < launch->attribute_count; ++i) {
    const unsigned id = launch->attributes[i].id, *value = launch->attributes[i].value;
    if (id == CLUSTER_DIMENSION) {
      LOG(",cluster=%ux%ux%u", value[0], value[1], value[2]);
    } else if (id == PROGRAMMATIC_STREAM_SERIALIZATION) {
      LOG(",pdl=%u", value[0]);
    } else {
      LOG(",attribute%u=%u", id, value[0]);
    }
  }
  LOG(">>>\n");
  return SUCCESS;
}

/* Logs each axis as extent/box@pitch. */
int cuTensorMapEncodeTiled(void *map, int dtype, unsigned rank, uintptr_t base, const uint64_t *extents,
                           const uint64_t *pitches, const unsigned *box, const unsigned *steps, int interleave,
                           int swizzle) {
  if (!map || !steps || base % 16) return INVALID_VALUE;
  LOG("tma(type%d,interleave%d,swizzle%d,%" PRIu64 "/%u", dtype, interleave, swizzle, extents[0], box[0]);
  for (unsigned i = 1; i < rank; ++i) LOG(",%" PRIu64 "/%u@%" PRIu64, extents[i], box[i], pitches[i - 1]);
  LOG(")\n");
  return SUCCESS;
}

int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t bytes) {
  LOG("copy(%zu)\n", bytes);
  return to && from ? SUCCESS : INVALID_VALUE;
}

int cuMemcpy2DAsync_v2(const Copy2D *copy) {
  LOG("copy(%zux%zu,pitches=%zu,%zu)\n", copy->height, copy->width, copy->from.pitch, copy->to.pitch);
  return SUCCESS;
}

int cuStreamSynchronize(void) {
  LOG("synchronize\n");
  return SUCCESS;
}

#define RETURNS(result, name) \
  int name(void) { return result; }
RETURNS(SUCCESS, cuInit)
RETURNS(SUCCESS, cuLibraryUnload)
RETURNS(SUCCESS, cuStreamDestroy_v2)
RETURNS(SUCCESS, cuThreadExchangeStreamCaptureMode)
RETURNS(INVALID_VALUE, cuGetErrorName)
RETURNS(INVALID_VALUE, cuGetErrorString)
RETURNS(INVALID_VALUE, cuMemAlloc_v2)
RETURNS(INVALID_VALUE, cuMemFree_v2)
RETURNS(INVALID_VALUE, cuPointerGetAttributes)
