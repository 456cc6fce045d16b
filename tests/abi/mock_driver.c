/* A driver with two GPUs that runs nothing. GPU g owns the addresses from (g + 1) << 40 on; its primary context is
 * 0x100 + g, and another of its contexts 0x200 + g. A stream's handle is 16 times its context's. */
#include <stddef.h>
#include <stdint.h>

#ifndef INIT_RESULT
#define INIT_RESULT 0
#endif
#ifndef LAUNCH_RESULT
#define LAUNCH_RESULT 0
#endif
#ifndef VERSION
#define VERSION 99000
#endif

static __thread uintptr_t stack[8];
static __thread int depth;
uintptr_t mock_launch_context;

int cuInit(void) { return INIT_RESULT; }
int cuDriverGetVersion(int *version) { return *version = VERSION, 0; }
int cuGetErrorString(int code, const char **text) { return *text = NULL, code; }
int cuGetErrorName(int code, const char **name) {
  *name = code == 34    ? "CUDA_ERROR_STUB_LIBRARY"
          : code == 100 ? "CUDA_ERROR_NO_DEVICE"
          : code == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
                        : NULL;
  return *name == NULL;
}

int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
/* Compute capability 8.0, with 100 multiprocessors and as much shared memory as that has. */
int cuDeviceGetAttribute(int *value, int which) {
  return *value = which == 75 ? 8 : which == 16 ? 100 : which == 97 ? 163 << 10 : 0, 0;
}
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { return *context = 0x100 + device, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = 1, device > 1; }

int cuCtxGetCurrent(uintptr_t *context) { return *context = stack[depth], 0; }
int cuCtxGetDevice(int *device) { return *device = stack[depth] & 1, stack[depth] ? 0 : 201; }
int cuCtxPushCurrent_v2(uintptr_t context) { return stack[++depth] = context, 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { return *context = stack[depth--], 0; }
int cuStreamGetCtx(uintptr_t stream, uintptr_t *context) { return *context = stream / 16, 0; }

int cuPointerGetAttributes(unsigned count, const int *which, int **answers, uint64_t pointer) {
  const int gpu = (int)(pointer >> 40) - 1, owned = gpu == 0 || gpu == 1;
  for (unsigned i = 0; i < count; ++i) *answers[i] = which[i] == 9 ? (owned ? gpu : -2) : 2 * owned;
  return 0;
}

#ifndef NO_LIBRARY_API
int cuLibraryLoadData(uintptr_t *library) { return *library = 1, 0; }
#endif
int cuLibraryGetKernel(uintptr_t *kernel) { return *kernel = 1, 0; }
int cuLaunchKernelEx(void) { return mock_launch_context = stack[depth], LAUNCH_RESULT; }

/* The library requires these, and no scenario reaches them. */
#define UNREACHED(name) \
  int name(void) { return 999; }
UNREACHED(cuDeviceGetName)
UNREACHED(cuDeviceTotalMem_v2)
UNREACHED(cuStreamCreate)
UNREACHED(cuStreamDestroy_v2)
UNREACHED(cuStreamSynchronize)
UNREACHED(cuMemAlloc_v2)
UNREACHED(cuMemFree_v2)
UNREACHED(cuMemcpyAsync)
UNREACHED(cuMemcpy2DAsync_v2)
UNREACHED(cuLibraryUnload)
UNREACHED(cuKernelGetFunction)
UNREACHED(cuKernelSetAttribute)
UNREACHED(cuOccupancyMaxActiveClusters)
UNREACHED(cuTensorMapEncodeTiled)
