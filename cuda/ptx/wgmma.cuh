// Hopper's tensor cores, four warps at a time. The products run in the background.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace mxp::ptx {

// Comes between writing a product's registers and starting it.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a batch of products.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kRunning batches are still running.
template <int kRunning>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

// Keeps the compiler from moving accesses to the sums across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float &sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Describes rows of 128 bytes along K, swizzled as the copy engine leaves them, in a tile that starts on 1024 bytes.
// Adding 32 to the address moves 16 values along K.
__device__ __forceinline__ uint64_t describe_tile(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62, kEightRows = uint64_t{1024 >> 4} << 32;
  return kSwizzle128 | kEightRows | (address & 0x3FFFF) >> 4;
}

// The same for a transposed operand: rows of 128 bytes across K, one for each value of K, in panels `panel_bytes`
// apart. Adding 2048 to the address moves 16 values along K.
__device__ __forceinline__ uint64_t describe_transposed_tile(uint32_t address, uint32_t panel_bytes) {
  return describe_tile(address) | (panel_bytes >> 4) << 16;
}

// An instruction names every register, so these spell out the lists.
#define MXP_SUMS_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MXP_SUMS_16 MXP_SUMS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MXP_SUMS_32 MXP_SUMS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MXP_SUMS_64                                                                  \
  MXP_SUMS_32                                                                        \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MXP_SUMS_128                                                                             \
  MXP_SUMS_64                                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MXP_BIND_8(i)                                                                                         \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), \
      "+f"(d[i + 7])
#define MXP_BIND_16(i) MXP_BIND_8(i), MXP_BIND_8(i + 8)
#define MXP_BIND_32(i) MXP_BIND_16(i), MXP_BIND_16(i + 16)
#define MXP_BIND_64(i) MXP_BIND_32(i), MXP_BIND_32(i + 32)
#define MXP_BIND_128(i) MXP_BIND_64(i), MXP_BIND_64(i + 64)

// `shape` is the depth and the types; `add` is the operand that says whether to add to d; `rest` follows it.
#define MXP_WGMMA_AS(n, shape, sums, operands, add, rest, ...)                                            \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " add ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n shape \
               " {" MXP_SUMS_##sums "}, " operands ", p, 1, 1" rest ";\n}"                                \
               : MXP_BIND_##sums(0)                                                                       \
               : __VA_ARGS__)

#define MXP_WGMMA_BY_TYPE(n, sums, operands, add, transposes, ...)                      \
  if constexpr (sizeof(T) == 1) {                                                       \
    MXP_WGMMA_AS(n, "k32.f32.e4m3.e4m3", sums, operands, add, "", __VA_ARGS__);         \
  } else if constexpr (std::is_same_v<T, __half>) {                                     \
    MXP_WGMMA_AS(n, "k16.f32.f16.f16", sums, operands, add, transposes, __VA_ARGS__);   \
  } else {                                                                              \
    MXP_WGMMA_AS(n, "k16.f32.bf16.bf16", sums, operands, add, transposes, __VA_ARGS__); \
  }

// d[64, n] = a[64, depth] * b[n, depth]^T, added to d if `add`. The depth is 32 bytes of f16, bf16 or E4M3; the last
// cannot be transposed. b is described, and a is described or in registers. Each warp has 16 rows, laid out as for
// `mma`, with four sums for every 8 columns. i0 to i6 are the numbers of the operands that follow the sums.
#define MXP_WGMMA(n, sums, i0, i1, i2, i3, i4, i5, i6)                                                           \
  template <class T, bool kTransposedB = false>                                                                  \
  __device__ __forceinline__ void wgmma(float (&d)[sums], const uint32_t (&a)[4], uint64_t b, bool add = true) { \
    MXP_WGMMA_BY_TYPE(n, sums, "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4, "%" #i5, ", %" #i6, "r"(a[0]), \
                      "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}), "n"(int{kTransposedB}))            \
  }                                                                                                              \
  template <class T, bool kTransposedA = false, bool kTransposedB = false>                                       \
  __device__ __forceinline__ void wgmma(float (&d)[sums], uint64_t a, uint64_t b, bool add = true) {             \
    MXP_WGMMA_BY_TYPE(n, sums, "%" #i0 ", %" #i1, "%" #i2, ", %" #i3 ", %" #i4, "l"(a), "l"(b), "r"(int{add}),   \
                      "n"(int{kTransposedA}), "n"(int{kTransposedB}))                                            \
  }
MXP_WGMMA(32, 16, 16, 17, 18, 19, 20, 21, 22)
MXP_WGMMA(64, 32, 32, 33, 34, 35, 36, 37, 38)
MXP_WGMMA(128, 64, 64, 65, 66, 67, 68, 69, 70)
MXP_WGMMA(256, 128, 128, 129, 130, 131, 132, 133, 134)

}  // namespace mxp::ptx
