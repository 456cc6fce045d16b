// Philox 4x32 with ten rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include <cstdint>

namespace mxp {

// The counter is (index, offset), and the key is the seed.
__device__ __forceinline__ uint4 philox(uint64_t index, uint64_t offset, uint64_t seed) {
  uint4 x = make_uint4(index, index >> 32, offset, offset >> 32);
  uint32_t low = seed, high = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low += 0x9E3779B9, high += 0xBB67AE85) {
    const uint64_t a = uint64_t{x.x} * 0xD2511F53;
    const uint64_t b = uint64_t{x.z} * 0xCD9E8D57;
    x = make_uint4(b >> 32 ^ x.y ^ low, b, a >> 32 ^ x.w ^ high, a);
  }
  return x;
}

}  // namespace mxp
