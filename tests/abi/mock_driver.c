/* A driver with two GPUs that runs nothing. GPU g owns the addresses from (g + 1) << 40 on; its primary context is
 * 0x100 + g, and another of its contexts 0x200 + g. A stream's handle is 16 times its context's. Pinned memory starts
 * at 3 << 40, and managed memory at 4 << 40. Each MiB is an allocation. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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
static __thread int capture_mode;
uintptr_t mock_launch_context;
int mock_launches, mock_waits, mock_lookups;
/* A stream that is capturing, or 0. As in the global mode, a wait for any stream breaks it unless the mode is relaxed.
 */
uintptr_t mock_capturing;
/* What waiting gives, and what the next launch changes that to. */
int mock_wait_result, mock_kernel_result;

int cuInit(void) { return INIT_RESULT; }
int cuDriverGetVersion(int *version) { return *version = VERSION, 0; }
int cuGetErrorString(int code, const char **text) { return *text = NULL, code; }
int cuGetErrorName(int code, const char **name) {
  *name = code == 34    ? "CUDA_ERROR_STUB_LIBRARY"
          : code == 100 ? "CUDA_ERROR_NO_DEVICE"
          : code == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
          : code == 222 ? "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
          : code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                        : NULL;
  return *name == NULL;
}

int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
/* Compute capability 8.0, with 100 multiprocessors and as much shared memory as that has. */
int cuDeviceGetAttribute(int *value, int which) {
  return *value = which == 75 ? 8 : which == 16 ? 100 : which == 97 ? 163 << 10 : 0, 0;
}
int cuDeviceGetName(char *name) { return strcpy(name, "Mock GPU"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = 1 << 30, 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { return *context = 0x100 + device, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = 1, device > 1; }

int cuCtxGetCurrent(uintptr_t *context) { return *context = stack[depth], 0; }
int cuCtxGetDevice(int *device) { return *device = stack[depth] & 1, stack[depth] ? 0 : 201; }
int cuCtxPushCurrent_v2(uintptr_t context) { return stack[++depth] = context, 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { return *context = stack[depth--], 0; }
int cuStreamGetCtx(uintptr_t stream, uintptr_t *context) { return *context = stream / 16, 0; }
int cuStreamIsCapturing(uintptr_t stream, int *status) { return *status = stream && stream == mock_capturing, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  const int old = capture_mode;
  return capture_mode = *mode, *mode = old, 0;
}
int cuStreamSynchronize(uintptr_t stream) {
  ++mock_waits;
  return mock_capturing && (stream == mock_capturing || capture_mode != 2) ? 900 : mock_wait_result;
}

int cuMemAlloc_v2(uint64_t *memory) { return *memory = (1 + (stack[depth] & 1)) << 40, 0; }
int cuMemFree_v2(void) { return 0; }
int cuMemcpyAsync(void) { return 0; }
int cuPointerGetAttributes(unsigned count, const int *which, void **answers, uint64_t pointer) {
  const uint64_t zone = pointer >> 40, known = zone >= 1 && zone <= 4;
  ++mock_lookups;
  for (unsigned i = 0; i < count; ++i) {
    int *narrow = answers[i];
    uint64_t *wide = answers[i];
    if (which[i] == 2) *narrow = zone == 3 ? 1 : 2 * known; /* The type of memory. */
    if (which[i] == 3) *wide = known * pointer;             /* Its address on the GPU. */
    if (which[i] == 8) *narrow = zone == 4;                 /* Whether it is managed. */
    if (which[i] == 9) *narrow = known ? zone > 1 : -2;     /* Its GPU. */
    if (which[i] == 11) *wide = known * (pointer >> 20 << 20);
    if (which[i] == 12) *wide = known << 20;
  }
  return 0;
}

#ifndef NO_LIBRARY_API
int cuLibraryLoadData(uintptr_t *library) { return *library = 1, 0; }
#endif
int cuLibraryGetKernel(uintptr_t *kernel) { return *kernel = 1, 0; }
int cuKernelSetAttribute(void) { return 0; }
int cuLaunchKernelEx(void) {
  ++mock_launches, mock_launch_context = stack[depth];
  if (mock_kernel_result) mock_wait_result = mock_kernel_result;
  return LAUNCH_RESULT;
}

/* The library requires these, and no scenario reaches them. */
#define UNREACHED(name) \
  int name(void) { return 999; }
UNREACHED(cuStreamCreate)
UNREACHED(cuStreamDestroy_v2)
UNREACHED(cuMemcpy2DAsync_v2)
UNREACHED(cuLibraryUnload)
UNREACHED(cuKernelGetFunction)
UNREACHED(cuFuncGetAttribute)
UNREACHED(cuOccupancyMaxActiveClusters)
UNREACHED(cuTensorMapEncodeTiled)
