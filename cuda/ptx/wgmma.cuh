// `wgmma`: Hopper's asynchronous MMA, issued by a warpgroup of four warps. Needs sm_90a.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace mxp::ptx {

// Comes between writing an MMA's registers and issuing it.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kPending committed groups are still in flight.
template <int kPending>
__device__ __forceinline__ void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving accesses to the accumulators across this point.
template <int kCount>
__device__ __forceinline__ void wgmma_fence_operand(float (&acc)[kCount]) {
#pragma unroll
  for (float &value : acc) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
__device__ __forceinline__ void wgmma_fence_operand(int (&acc)[kCount]) {
#pragma unroll
  for (int &value : acc) asm volatile("" : "+r"(value)::"memory");
}

// The GMMA descriptor of a K-major operand in the 128-byte swizzle (tile/swizzle.cuh), in a tile aligned to 1024 bytes.
//
//   bits 63-62       45-32                             29-16                                 13-0
//   swizzle mode     stride byte offset / 16:          leading byte offset / 16:             start address / 16
//   (1: 128 bytes)   from 8 rows to the next 8         from panel to panel, if MN-major
//
// One MMA takes 32 bytes of each row, so the next one's descriptor is kGmmaStepKMajor more.
__device__ __forceinline__ uint64_t gmma_desc_k_major(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kStrideOffset = uint64_t{1024 >> 4} << 32;
  return kSwizzle128 | kStrideOffset | (address & 0x3FFFF) >> 4;
}

// The same for an MN-major operand: panels `panel_bytes` apart, each with a 128-byte row for each k. One MMA takes 16
// rows, so the next one's descriptor is kGmmaStepMnMajor more.
__device__ __forceinline__ uint64_t gmma_desc_mn_major(uint32_t address, uint32_t panel_bytes) {
  return gmma_desc_k_major(address) | (panel_bytes >> 4) << 16;
}

constexpr int kGmmaStepKMajor = 32 / 16;
constexpr int kGmmaStepMnMajor = 16 * 128 / 16;

// An instruction names every register, so these spell out the lists.
#define MXP_ACC_4 "%0, %1, %2, %3"
#define MXP_ACC_8 MXP_ACC_4 ", %4, %5, %6, %7"
#define MXP_ACC_16 MXP_ACC_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MXP_ACC_24 MXP_ACC_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define MXP_ACC_32 MXP_ACC_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MXP_ACC_36 MXP_ACC_32 ", %32, %33, %34, %35"
#define MXP_ACC_40 MXP_ACC_36 ", %36, %37, %38, %39"
#define MXP_ACC_48 MXP_ACC_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MXP_ACC_56 MXP_ACC_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define MXP_ACC_64 MXP_ACC_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MXP_ACC_72 MXP_ACC_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define MXP_ACC_80 MXP_ACC_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define MXP_ACC_88 MXP_ACC_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define MXP_ACC_96 MXP_ACC_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define MXP_ACC_104 MXP_ACC_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define MXP_ACC_112 MXP_ACC_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define MXP_ACC_120 MXP_ACC_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define MXP_ACC_128 MXP_ACC_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define MXP_BIND_TILE(as, i) as(d[i]), as(d[i + 1]), as(d[i + 2]), as(d[i + 3])
#define MXP_BIND_FROM(as, i) MXP_BIND_TILE(as, i), MXP_BIND_TILE(as, i + 4)
#define MXP_BIND_4(as) MXP_BIND_TILE(as, 0)
#define MXP_BIND_8(as) MXP_BIND_FROM(as, 0)
#define MXP_BIND_16(as) MXP_BIND_8(as), MXP_BIND_FROM(as, 8)
#define MXP_BIND_24(as) MXP_BIND_16(as), MXP_BIND_FROM(as, 16)
#define MXP_BIND_32(as) MXP_BIND_24(as), MXP_BIND_FROM(as, 24)
#define MXP_BIND_36(as) MXP_BIND_32(as), MXP_BIND_TILE(as, 32)
#define MXP_BIND_40(as) MXP_BIND_32(as), MXP_BIND_FROM(as, 32)
#define MXP_BIND_48(as) MXP_BIND_40(as), MXP_BIND_FROM(as, 40)
#define MXP_BIND_56(as) MXP_BIND_48(as), MXP_BIND_FROM(as, 48)
#define MXP_BIND_64(as) MXP_BIND_56(as), MXP_BIND_FROM(as, 56)
#define MXP_BIND_72(as) MXP_BIND_64(as), MXP_BIND_FROM(as, 64)
#define MXP_BIND_80(as) MXP_BIND_72(as), MXP_BIND_FROM(as, 72)
#define MXP_BIND_88(as) MXP_BIND_80(as), MXP_BIND_FROM(as, 80)
#define MXP_BIND_96(as) MXP_BIND_88(as), MXP_BIND_FROM(as, 88)
#define MXP_BIND_104(as) MXP_BIND_96(as), MXP_BIND_FROM(as, 96)
#define MXP_BIND_112(as) MXP_BIND_104(as), MXP_BIND_FROM(as, 104)
#define MXP_BIND_120(as) MXP_BIND_112(as), MXP_BIND_FROM(as, 112)
#define MXP_BIND_128(as) MXP_BIND_120(as), MXP_BIND_FROM(as, 120)

// `shape` is K and the types; `as` binds an accumulator; `accumulate` is the operand for `scale-d`, and `rest` follows
// it.
#define MXP_WGMMA_AS(n, shape, regs, as, operands, accumulate, rest, ...)                                        \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " accumulate ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n shape \
               " {" MXP_ACC_##regs "}, " operands ", p" rest ";\n}"                                              \
               : MXP_BIND_##regs(as)                                                                             \
               : __VA_ARGS__)

#define MXP_WGMMA_BY_TYPE(n, regs, operands, accumulate, transposes, ...)                                     \
  if constexpr (std::is_same_v<T, int8_t>) {                                                                  \
    MXP_WGMMA_AS(n, "k32.s32.s8.s8", regs, "+r", operands, accumulate, "", __VA_ARGS__);                      \
  } else if constexpr (sizeof(T) == 1) {                                                                      \
    MXP_WGMMA_AS(n, "k32.f32.e4m3.e4m3", regs, "+f", operands, accumulate, ", 1, 1", __VA_ARGS__);            \
  } else if constexpr (sizeof(T) == 4) {                                                                      \
    MXP_WGMMA_AS(n, "k8.f32.tf32.tf32", regs, "+f", operands, accumulate, ", 1, 1", __VA_ARGS__);             \
  } else if constexpr (std::is_same_v<T, __half>) {                                                           \
    MXP_WGMMA_AS(n, "k16.f32.f16.f16", regs, "+f", operands, accumulate, ", 1, 1" transposes, __VA_ARGS__);   \
  } else {                                                                                                    \
    MXP_WGMMA_AS(n, "k16.f32.bf16.bf16", regs, "+f", operands, accumulate, ", 1, 1" transposes, __VA_ARGS__); \
  }

// D[64, n] = A[64, K] * B[n, K]^T, plus D if `accumulate`. K is 32 bytes of T. Only f16 and bf16 may be MN-major.
// A float is read as TF32, and D is `int` for int8. B is a descriptor, and A a descriptor or `mma`'s A fragment. Warp w
// has rows 16w to 16w + 15 of D, as a row of `mma`'s D fragments (g = lane / 4, q = lane % 4):
//
//               col 2q   2q+1     8+2q   8+2q+1    ...       so d[i] is at row  i / 2 % 2 * 8 + g
//   row g        d[0]    d[1]     d[4]    d[5]                      and column  i / 4 * 8 + 2q + i % 2
//   row g + 8    d[2]    d[3]     d[6]    d[7]
//
// i0 to i6 are the numbers of the asm operands that follow the accumulators.
#define MXP_WGMMA(n, regs, i0, i1, i2, i3, i4, i5, i6)                                                                \
  template <class T, bool kTransposedB = false, class Acc>                                                            \
  __device__ __forceinline__ void wgmma(Acc(&d)[regs], const uint32_t (&a)[4], uint64_t b, bool accumulate = true) {  \
    MXP_WGMMA_BY_TYPE(n, regs, "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4, "%" #i5, ", %" #i6, "r"(a[0]),      \
                      "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), "n"(int{kTransposedB}))          \
  }                                                                                                                   \
  template <class T, bool kTransposedA = false, bool kTransposedB = false, class Acc>                                 \
  __device__ __forceinline__ void wgmma(Acc(&d)[regs], uint64_t a, uint64_t b, bool accumulate = true) {              \
    MXP_WGMMA_BY_TYPE(n, regs, "%" #i0 ", %" #i1, "%" #i2, ", %" #i3 ", %" #i4, "l"(a), "l"(b), "r"(int{accumulate}), \
                      "n"(int{kTransposedA}), "n"(int{kTransposedB}))                                                 \
  }
MXP_WGMMA(8, 4, 4, 5, 6, 7, 8, 9, 10)
MXP_WGMMA(16, 8, 8, 9, 10, 11, 12, 13, 14)
MXP_WGMMA(32, 16, 16, 17, 18, 19, 20, 21, 22)
MXP_WGMMA(48, 24, 24, 25, 26, 27, 28, 29, 30)
MXP_WGMMA(64, 32, 32, 33, 34, 35, 36, 37, 38)
MXP_WGMMA(72, 36, 36, 37, 38, 39, 40, 41, 42)
MXP_WGMMA(80, 40, 40, 41, 42, 43, 44, 45, 46)
MXP_WGMMA(96, 48, 48, 49, 50, 51, 52, 53, 54)
MXP_WGMMA(112, 56, 56, 57, 58, 59, 60, 61, 62)
MXP_WGMMA(128, 64, 64, 65, 66, 67, 68, 69, 70)
MXP_WGMMA(144, 72, 72, 73, 74, 75, 76, 77, 78)
MXP_WGMMA(160, 80, 80, 81, 82, 83, 84, 85, 86)
MXP_WGMMA(192, 96, 96, 97, 98, 99, 100, 101, 102)
MXP_WGMMA(224, 112, 112, 113, 114, 115, 116, 117, 118)
MXP_WGMMA(256, 128, 128, 129, 130, 131, 132, 133, 134)

}  // namespace mxp::ptx
