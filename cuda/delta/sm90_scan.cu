// The gated delta rule's scan by `wgmma`: see scan.cuh. The four consumer warps are one warpgroup.

#include "delta/scan.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

struct Wgmma {
  // 128 on average, so that two blocks share an SM.
  static __device__ __forceinline__ void become_consumer() { ptx::setmaxnreg_inc<192>(); }
  static __device__ __forceinline__ void become_producer() { ptx::setmaxnreg_dec<64>(); }
  static __device__ __forceinline__ void publish() { ptx::fence_proxy_async(); }

  template <class... Accumulators>
  static __device__ __forceinline__ void begin(Accumulators &...d) {
    (ptx::wgmma_fence_operand(d), ...);
    ptx::wgmma_fence();
  }

  static __device__ __forceinline__ void commit() { ptx::wgmma_commit_group(); }

  template <int kPending, int kCount>
  static __device__ __forceinline__ void wait(float (&d)[kCount]) {
    ptx::wgmma_wait_group<kPending>();
    ptx::wgmma_fence_operand(d);
  }

  template <class T, int kCount>
  static __device__ __forceinline__ void k_major(float (&d)[kCount], const uint32_t (&a)[4], uint32_t panel, int step) {
    ptx::wgmma<T>(d, a, ptx::gmma_desc_k_major(panel) + ptx::kGmmaStepKMajor * step);
  }

  template <class T, int kCount>
  static __device__ __forceinline__ void mn_major(float (&d)[kCount], const uint32_t (&a)[4], uint32_t panels,
                                                  uint32_t panel_bytes, int step) {
    ptx::wgmma<T, true>(d, a, ptx::gmma_desc_mn_major(panels, panel_bytes) + ptx::kGmmaStepMnMajor * step);
  }
};

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, ChunkedParams, SCAN_THREADS, 2) { scan<T, Wgmma>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, wgmma)

}  // namespace mxp
