// SHA-256 of `count` messages of one length, with a thread for each. `digests` is 16-byte aligned.
#include "sha256.cuh"

INLINE void store(const Sha256& hash, uint4* digest) {
    auto word = [&](int i) { return swap_bytes(hash.state[i]); };
    digest[0] = {word(0), word(1), word(2), word(3)};
    digest[1] = {word(4), word(5), word(6), word(7)};
}

// For aligned messages of 32 bytes, whose padding folds away.
extern "C" __global__ void __launch_bounds__(256)
flopwatch_sha256_32(const uint4* messages, uint4* digests, u64 count, u64, u32 one) {
    const u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    Sha256 hash = {one};
    hash.restart();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const uint4 part = messages[2 * index + half];
        const u32 words[] = {part.x, part.y, part.z, part.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) hash.w[4 * half + i] = swap_bytes(words[i]);
    }
    hash.pad(8, 32);
    hash.compress<Block<0, 8>>();
    store(hash, digests + 2 * index);
}

// For any length and alignment. It reads only aligned words that hold a byte of the message.
extern "C" __global__ void __launch_bounds__(256)
flopwatch_sha256(const u8* messages, uint4* digests, u64 count, u64 length, u32 one) {
    const u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const u8* message = messages + index * length;
    const int skew = (u64)message % 4;
    const u32* source = (const u32*)(message - skew);
    const u32 order = 0x0123 + 0x1111 * skew;

    Sha256 hash = {one};
    hash.restart();
#pragma unroll 1
    for (long long rest = length; rest >= -8; rest -= 64, source += 16) {
        const int left = rest < 68 ? rest : 68;
        u32 raw[17];
#pragma unroll
        for (int i = 0; i < 17; ++i) raw[i] = left > 0 && 4 * i < left + skew ? source[i] : 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) hash.w[i] = __byte_perm(raw[i], raw[i + 1], order);
        if (left < 64) {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const int bytes = left - 4 * i;
                u32& word = hash.w[i];
                if (bytes < 0) word = 0;
                else if (bytes < 4) word = (word & ~(~0u >> 8 * bytes)) | 0x80000000 >> 8 * bytes;
            }
            if (left < 56) hash.w[14] = length >> 29, hash.w[15] = length << 3;
        }
        hash.compress<Block<0, 16, VARYING>>();
    }
    store(hash, digests + 2 * index);
}
