// ChaCha20 (RFC 8439). Each thread makes one block of key stream at a time, and a warp trades its
// 32 through shared memory so that its loads and stores coalesce.
#include "common.cuh"

constexpr int THREADS = 256, TILE = 64 * THREADS;

struct Start {
    u32 words[16];  // the first block's state
    u32 mixed[16];  // the same after the first round of the three columns without the counter
};

INLINE void quarter_round(u32& a, u32& b, u32& c, u32& d) {
    a += b, d = rotate_right(d ^ a, 32 - 16);
    c += d, b = rotate_right(b ^ c, 32 - 12);
    a += b, d = rotate_right(d ^ a, 32 - 8);
    c += d, b = rotate_right(b ^ c, 32 - 7);
}

// Where a warp's nth 16 bytes lie in shared memory: neither side of the trade has bank conflicts.
// Every eight are followed by a gap, which keeps the addresses of a lane's four a constant apart.
INLINE u32 slot(u32 n) { return n + n / 8; }

// Gives a lane the key stream for its warp's 16-byte pieces `lane`, `lane + 32` and so on.
INLINE void key_stream(const Start& start, u32 tile, uint4 (&stream)[4]) {
    const u32 counter = start.words[12] + THREADS * tile + threadIdx.x;
    u32 x[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) x[i] = i == 12 ? counter : start.mixed[i];
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        quarter_round(x[0], x[4], x[8], x[12]);
        if (round > 0) {
            quarter_round(x[1], x[5], x[9], x[13]);
            quarter_round(x[2], x[6], x[10], x[14]);
            quarter_round(x[3], x[7], x[11], x[15]);
        }
        quarter_round(x[0], x[5], x[10], x[15]);
        quarter_round(x[1], x[6], x[11], x[12]);
        quarter_round(x[2], x[7], x[8], x[13]);
        quarter_round(x[3], x[4], x[9], x[14]);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) x[i] += i == 12 ? counter : start.words[i];

    __shared__ uint4 trade[4 * THREADS * 9 / 8];
    uint4 *made = trade + slot(4 * threadIdx.x), *needed = trade + slot(threadIdx.x / 32 * 128 + threadIdx.x % 32);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) made[i] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) stream[i] = needed[slot(32 * i)];
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
flopwatch_chacha20(const u8* plain, u8* cipher, u64 length, const Start start) {
    const u32 whole = both_aligned(plain, cipher) ? length / TILE : 0;
    const u32 place = 16 * (threadIdx.x / 32 * 128 + threadIdx.x % 32);  // of its first piece in a tile
    u32 tile = blockIdx.x;
    uint4 text[4], stream[4];

    // Each turn ends by loading the next one's text, which arrives while its key stream is made.
    auto fetch = [&](u32 which) {
#pragma unroll
        for (int i = 0; i < 4; ++i) text[i] = ((const uint4*)(plain + place + (u64)which * TILE))[32 * i];
    };
    if (tile < whole) fetch(tile);
#pragma unroll 1
    for (; tile < whole; tile += gridDim.x) {
        key_stream(start, tile, stream);
#pragma unroll
        for (int i = 0; i < 4; ++i) ((uint4*)(cipher + place + (u64)tile * TILE))[32 * i] = text[i] ^ stream[i];
        if (tile + gridDim.x < whole) fetch(tile + gridDim.x);
    }

    // The last tile, or every tile of unaligned arrays.
#pragma unroll 1
    for (; (u64)tile * TILE < length; tile += gridDim.x) {
        key_stream(start, tile, stream);
#pragma unroll
        for (int i = 0; i < 4; ++i) xor_bytes(plain, cipher, (u64)tile * TILE + place + 512 * i, length, stream[i]);
    }
}
