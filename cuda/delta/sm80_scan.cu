// The gated delta rule's scan by `mma.sync`, from sm_80 on: see scan.cuh.

#include "delta/scan.cuh"
#include "ptx/mma.cuh"

namespace mxp {

struct MmaSync {
  static __device__ __forceinline__ void become_consumer() {}
  static __device__ __forceinline__ void become_producer() {}
  static __device__ __forceinline__ void publish() {}
  template <class... Accumulators>
  static __device__ __forceinline__ void begin(Accumulators &...) {}
  static __device__ __forceinline__ void commit() {}
  template <int kPending, int kCount>
  static __device__ __forceinline__ void wait(float (&)[kCount]) {}

  // B has a row for each of D's columns.
  template <class T, int kCount>
  static __device__ __forceinline__ void k_major(float (&d)[kCount], const uint32_t (&a)[4], uint32_t panel, int step) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int pair = 0; pair < kCount / 8; ++pair) {
      uint32_t b[4];
      ptx::ldmatrix(b, panel + swizzle_128b(16 * pair + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      add_pair<T>(d + 8 * pair, a, b);
    }
  }

  // B has a row for each k, and a panel for every 64 of D's columns.
  template <class T, int kCount>
  static __device__ __forceinline__ void mn_major(float (&d)[kCount], const uint32_t (&a)[4], uint32_t panels,
                                                  uint32_t panel_bytes, int step) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int pair = 0; pair < kCount / 8; ++pair) {
      uint32_t b[4];
      ptx::ldmatrix_trans(
          b, panels + pair / 4 * panel_bytes + swizzle_128b(16 * step + lane % 16, pair % 4 * 2 + lane / 16));
      add_pair<T>(d + 8 * pair, a, b);
    }
  }

 private:
  // Two adjacent D fragments.
  template <class T>
  static __device__ __forceinline__ void add_pair(float *d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int n = 0; n < 2; ++n) ptx::mma<T>(reinterpret_cast<float (*)[4]>(d)[n], a, b[2 * n], b[2 * n + 1]);
  }
};

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, ChunkedParams, SCAN_THREADS, 1) { scan<T, MmaSync>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, mma)

}  // namespace mxp
