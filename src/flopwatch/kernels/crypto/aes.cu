// AES in counter mode, with ROUNDS rounds. Columns are little-endian words.
//
// Shared memory has a row of 256 bytes for each byte value: 32 copies of its entry in the first
// round table, then 32 of the second. Each lane reads its own bank, and one byte permutation makes
// an address. The other two tables are these with their halves swapped.
#include "common.cuh"

struct Schedule {
    u64 counter_low, counter_high;
    u32 keys[60];  // from the second to the last but one with their halves swapped
    u8 sbox[256];
};

extern __shared__ u32 tables[];

struct Lookup {
    u32 bank;  // the lane's offset in a row

    // The entry of table 0 or 1 for one byte of a column.
    INLINE u32 entry(int table, u32 column, int byte) const {
        return *(const u32*)((const u8*)tables + __byte_perm(column, bank, 0x5504 | byte << 4) + 128 * table);
    }

    // What one byte of a column adds to a column of the next round.
    INLINE u32 share(u32 column, int byte) const {
        return rotate_right(entry(byte % 2, column, byte), 16 * (byte / 2));
    }

    INLINE uint4 round(uint4 s, const u32* key) const {
        auto mix = [&](u32 a, u32 b, u32 c, u32 d, u32 k) {
            return entry(0, a, 0) ^ entry(1, b, 1) ^ rotate_right(entry(0, c, 2) ^ entry(1, d, 3) ^ k, 16);
        };
        return {mix(s.x, s.y, s.z, s.w, key[0]), mix(s.y, s.z, s.w, s.x, key[1]),
                mix(s.z, s.w, s.x, s.y, key[2]), mix(s.w, s.x, s.y, s.z, key[3])};
    }

    // Byte 1 of the first table's entry is the S-box's.
    INLINE uint4 last_round(uint4 s, const u32* key) const {
        auto pick = [&](u32 a, u32 b, u32 c, u32 d, u32 k) {
            const u32 low = __byte_perm(entry(0, a, 0), entry(0, b, 1), 0x51);
            const u32 high = __byte_perm(entry(0, c, 2), entry(0, d, 3), 0x51);
            return __byte_perm(low, high, 0x5410) ^ k;
        };
        return {pick(s.x, s.y, s.z, s.w, key[0]), pick(s.y, s.z, s.w, s.x, key[1]),
                pick(s.z, s.w, s.x, s.y, key[2]), pick(s.w, s.x, s.y, s.z, key[3])};
    }

    // What the first column adds to the next round.
    INLINE uint4 shares(u32 x) const { return {share(x, 0), share(x, 3), share(x, 2), share(x, 1)}; }
};

extern "C" __global__ void __launch_bounds__(1024)
flopwatch_aes(const u8* plain, u8* cipher, u64 length, const __grid_constant__ Schedule schedule) {
    for (u32 i = threadIdx.x; i < 256 * 64; i += blockDim.x) {
        const u32 s = schedule.sbox[i / 64], twice = s << 1 ^ (s >> 7) * 0x11b;
        tables[i] = rotate_right(twice | s << 8 | s << 16 | (twice ^ s) << 24, i & 32 ? 24 : 0);
    }
    __syncthreads();

    const u32 lane = threadIdx.x % 32, *keys = schedule.keys;
    const Lookup lookup = {4 * lane};
    const u64 blocks = (length + 15) / 16, whole = both_aligned(plain, cipher) ? length / 16 : 0;

    // A warp takes runs of 256 counters that differ only in their last byte. That byte reaches
    // one lookup of the first round and four of the second, so the other 27 are made once.
    const u64 skew = schedule.counter_low % 256, warps = gridDim.x * blockDim.x / 32;
    for (u64 run = 256 * (blockIdx.x + (u64)gridDim.x * (threadIdx.x / 32)); run < blocks + skew; run += 256 * warps) {
        const u64 low = schedule.counter_low - skew + run, high = schedule.counter_high + (low < run);
        const uint4 input = {swap_bytes(high >> 32) ^ keys[0], swap_bytes(high) ^ keys[1],
                             swap_bytes(low >> 32) ^ keys[2], swap_bytes(low) ^ keys[3]};
        const uint4 first = lookup.round(input, keys + 4);
        const u32 first_rest = first.x ^ lookup.share(input.w, 3);
        const uint4 second_rest = lookup.round(first, keys + 8) ^ lookup.shares(first.x);

#pragma unroll 1
        for (u32 last_byte = lane; last_byte < 256; last_byte += 32) {
            const u64 block = run + last_byte - skew;  // wraps for counters before the first
            if (block >= blocks) continue;
            uint4 text = {};
            if (block < whole) text = ((const uint4*)plain)[block];

            uint4 s = second_rest ^ lookup.shares(first_rest ^ lookup.share(input.w ^ last_byte << 24, 3));
#pragma unroll
            for (int round = 3; round < ROUNDS; ++round) s = lookup.round(s, keys + 4 * round);
            s = lookup.last_round(s, keys + 4 * ROUNDS) ^ text;

            if (block < whole) ((uint4*)cipher)[block] = s;
            else xor_bytes(plain, cipher, 16 * block, length, s);
        }
    }
}
