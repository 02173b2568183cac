// What the crypto kernels share.
#pragma once

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

INLINE u32 rotate_right(u32 x, int bits) { return x >> bits | x << (-bits & 31); }
INLINE u32 swap_bytes(u32 x) { return __byte_perm(x, 0, 0x0123); }

INLINE uint4 operator^(uint4 a, uint4 b) { return {a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w}; }

INLINE bool both_aligned(const void* a, const void* b) { return ((u64)a | (u64)b) % 16 == 0; }

// Encrypts what lies before `length` of the 16 bytes at `offset`, at any alignment.
INLINE void xor_bytes(const u8* plain, u8* cipher, u64 offset, u64 length, uint4 stream) {
    u64 low = (u64)stream.y << 32 | stream.x, high = (u64)stream.w << 32 | stream.z;
#pragma unroll 1
    for (u64 at = offset; at < offset + 16 && at < length; ++at) {
        cipher[at] = plain[at] ^ (u8)low;
        low = low >> 8 | high << 56;
        high >>= 8;
    }
}
