// `ld.global`, `st.global` and prefetches. The compiler sometimes splits a plain 16-byte access into words; these stay
// whole.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ uint4 ld_global_v4(const void *from) {
  uint4 v;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
  return v;
}

// Loads 8 or 16 aligned bytes if `pred`, and otherwise gives zeros.
template <int kWords>
__device__ __forceinline__ void ld_global_or_zero(uint32_t (&words)[kWords], const void *from, bool pred) {
  if constexpr (kWords == 4) {
    const uint4 v = pred ? ld_global_v4(from) : uint4{};
    words[0] = v.x;
    words[1] = v.y;
    words[2] = v.z;
    words[3] = v.w;
  } else {
    words[0] = words[1] = 0;
    if (pred) asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  }
}

// Loads and zero-extends 1 << `log2_size` bytes, with no branch. Any size but 1, 2 or 4 loads nothing and gives 0.
__device__ __forceinline__ uint32_t ld_global_sized(const void *from, int log2_size) {
  uint32_t value = 0;
  asm volatile(
      "{\n.reg .pred one, two, four;\nsetp.eq.b32 one, %2, 0;\nsetp.eq.b32 two, %2, 1;\nsetp.eq.b32 four, %2, 2;\n"
      "@one ld.global.u8 %0, [%1];\n@two ld.global.u16 %0, [%1];\n@four ld.global.u32 %0, [%1];\n}"
      : "+r"(value)
      : "l"(from), "r"(log2_size));
  return value;
}

// Loads a word if `is_word`, and otherwise a zero-extended `Narrow`. Unlike in `ld_global_sized`, the predicates are
// complementary, so ptxas does not make one load wait for the other.
template <class Narrow>
__device__ __forceinline__ uint32_t ld_global_word_or(const void *from, bool is_word) {
  // Were it left unset, ptxas would keep its register from the kernel's start.
  uint32_t value = 0;
  asm volatile(
      "{\n.reg .pred word;\nsetp.ne.b32 word, %2, 0;\n@word ld.global.u32 %0, [%1];\n@!word ld.global.u%3 %0, [%1];\n}"
      : "+r"(value)
      : "l"(from), "r"(int{is_word}), "n"(8 * sizeof(Narrow)));
  return value;
}

// Loads a zero-extended `Element` if `pred`, and otherwise gives 0, with no branch.
template <class Element>
__device__ __forceinline__ uint32_t ld_global_if(const void *from, bool pred) {
  uint32_t value = 0;
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p ld.global.u%3 %0, [%1];\n}"
               : "+r"(value)
               : "l"(from), "r"(int{pred}), "n"(8 * sizeof(Element)));
  return value;
}

// For data that is read once. These bypass L1, and prefetch the rest of their 128 bytes into L2.
__device__ __forceinline__ void ld_global_no_allocate(uint4 &to, const void *from) {
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(from));
}

__device__ __forceinline__ void ld_global_no_allocate(uint2 &to, const void *from) {
  asm volatile("ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];" : "=r"(to.x), "=r"(to.y) : "l"(from));
}

// Gives zeros unless `pred`.
template <class Words>
__device__ __forceinline__ void ld_global_no_allocate(Words &to, const void *from, bool pred) {
  to = {};
  if (pred) ld_global_no_allocate(to, from);
}

__device__ __forceinline__ void st_global_v2(void *to, uint2 v) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(v.x), "r"(v.y));
}

__device__ __forceinline__ void st_global_v4(void *to, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

// For what another block of the grid has written: reads L2, past any stale copy in L1.
__device__ __forceinline__ float4 ld_global_cg(const float4 *from) {
  float4 v;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(from));
  return v;
}

// A flag between blocks. Whoever acquires its value then sees the writes that came before its release.
__device__ __forceinline__ void st_release(uint64_t *flag, uint64_t value) {
  asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

__device__ __forceinline__ uint64_t ld_acquire(const uint64_t *flag) {
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.b64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
  return value;
}

__device__ __forceinline__ void prefetch_l1(const void *at) { asm volatile("prefetch.global.L1 [%0];" ::"l"(at)); }

// Only a hint, and L2 is coherent, so it may come before `grid_dependency_sync`.
__device__ __forceinline__ void prefetch_l2(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// The same from one address up to another, by pairs of sectors, as L2 fetches them.
__device__ __forceinline__ void prefetch_l2_sectors(const uint8_t *begin, const uint8_t *end) {
#pragma unroll 1
  for (; begin < end; begin += 64 - reinterpret_cast<uintptr_t>(begin) % 64) prefetch_l2(begin);
}

// The same for the aligned 16-byte pieces between two addresses.
__device__ __forceinline__ void prefetch_l2_range(const void *begin, const void *end) {
  const uintptr_t first = (reinterpret_cast<uintptr_t>(begin) + 15) & ~uintptr_t{15};
  const int bytes = static_cast<int>(reinterpret_cast<uintptr_t>(end) - first) & ~15;
#if __CUDA_ARCH__ >= 900
  if (bytes > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#else
#pragma unroll 1
  for (int offset = 0; offset < bytes; offset += 128) asm volatile("prefetch.global.L2 [%0];" ::"l"(first + offset));
#endif
}

}  // namespace mxp::ptx
