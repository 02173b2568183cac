// One warpgroup's share of a tile: 64 x TILE_Q sums, multiplied out of the ring by `wgmma`.
//
// Macros from the host, because the instruction names every register: SUM_NAMES ("%0, %1, ..."),
// SUM_OPERANDS(array), and IN0 to IN5, the names of the operands that follow the sums.
#pragma once
#include "ring.cuh"

#define QUOTE(text) #text
#define QUOTED(macro) QUOTE(macro)

INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

// The compiler does not know that `wgmma` writes late: keep readers behind the wait.
INLINE void pin(float* sums) { asm volatile("" : SUM_OPERANDS(sums)::"memory"); }

// Describes the 32 bytes of k numbered `slice` in a swizzled tile.
template <bool K_MAJOR>
INLINE u64 describe(u32 tile, int slice) {
    constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES = u64(8 * LINE / 16) << 32, NEXT_SLAB = SLAB / 16 << 16;
    const u32 start = (tile & 0x3ffff) / 16 + slice * (K_MAJOR ? 32 : SLAB / 4) / 16;
    return SWIZZLE_128 | EIGHT_LINES | (K_MAJOR ? 0 : NEXT_SLAB) | start;
}

#if ELEMENT != FLOAT32

INLINE void wgmma(float* sums, u64 x, u64 y, int add) {
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " IN2 ", 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n" QUOTED(TILE_Q) "k16.f32." PTX_TYPE "." PTX_TYPE
                 " {" SUM_NAMES "}, " IN0 ", " IN1 ", add, 1, 1, " IN3 ", " IN4 "; }"
                 : SUM_OPERANDS(sums) : "l"(x), "l"(y), "r"(add), "n"(1 - X_K_MAJOR), "n"(1 - Y_K_MAJOR));
}

// One step stays in flight while the next is issued, so a stage is released a step late.
INLINE void multiply(Ring& ring, int steps, float* sums) {
    const int rows = __shfl_sync(~0u, threadIdx.x / 128, 0) * 64;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        barrier_wait(ring.full(ring.stage), ring.parity);
        wgmma_begin();
#pragma unroll
        for (int slice = 0; slice < 4; ++slice)
            wgmma(sums, describe<X_K_MAJOR>(ring.x_tile(ring.stage) + rows * LINE, slice),
                  describe<Y_K_MAJOR>(ring.y_tile(ring.stage), slice), step | slice);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) ring.release(previous);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    pin(sums);
    ring.release(previous);
}

#else
#include "tf32x3.cuh"

INLINE void wgmma(float* sums, const u32* x, u64 y, int add) {
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " IN5 ", 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n" QUOTED(TILE_Q) "k8.f32.tf32.tf32"
                 " {" SUM_NAMES "}, {" IN0 ", " IN1 ", " IN2 ", " IN3 "}, " IN4 ", add, 1, 1; }"
                 : SUM_OPERANDS(sums) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(y), "r"(add));
}

// X goes through registers, where it is split, so it may be stored either way round. Reading
// across lines, a lane takes k = 2t and 2t + 1 instead of t and t + 4, which avoids bank
// conflicts; `split_rows` orders Y to match.
INLINE void load_x_slice(u32* values, u32 tile, int slice) {
    const int lane = threadIdx.x % 32, rows = threadIdx.x / 32 * 16;
    if (X_K_MAJOR) {
        load_matrices(values, tile + swizzled(rows + lane % 16, slice * 32 + lane / 16 * 16));
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int p = rows + lane / 4 + i % 2 * 8, k = lane % 4 * 2 + i / 2;
            values[i] = load_word(tile + p / TILE_K * SLAB + swizzled(k, p % TILE_K * 4) + slice * 8 * LINE);
        }
    }
}

// Tensor cores round towards zero, which would bias a long sum. So each step starts from zero,
// takes the small products first, and is added to the total with ordinary rounding. Narrow tiles
// have time to do better: what that addition rounds away starts the next step.
constexpr bool COMPENSATED = TILE_Q <= 32;

INLINE void multiply(Ring& ring, int steps, float* sums) {
    float partial[SUMS];
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] = partial[i] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        barrier_wait(ring.full(ring.stage), ring.parity);
        u32 high[16], low[16];
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) load_x_slice(low + 4 * slice, ring.x_tile(ring.stage), slice);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            split(low[i], high[i], low[i]);
            asm volatile("" : "+r"(high[i]), "+r"(low[i]));
        }
        if (COMPENSATED) pin(partial);
        const u32 y_high = ring.y_tile(ring.stage), y_low = y_high + Y_BYTES;
        wgmma_begin();
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            wgmma(partial, low + 4 * slice, describe<true>(y_high, slice), slice || COMPENSATED);
            wgmma(partial, high + 4 * slice, describe<true>(y_low, slice), 1);
        }
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) wgmma(partial, high + 4 * slice, describe<true>(y_high, slice), 1);
        wgmma_commit();
        wgmma_wait<0>();
        pin(partial);
        ring.release(ring.stage);
#pragma unroll
        for (int i = 0; i < SUMS; ++i) {
            const float total = sums[i] + partial[i];
            if (COMPENSATED) partial[i] -= total - sums[i];
            sums[i] = total;
        }
    }
}

#endif

// Two sets of float32 sums outgrow an even share of the registers, so the loading warpgroup
// gives up most of its own.
constexpr bool REBALANCE = ELEMENT == FLOAT32 && TILE_P == 128 && TILE_Q > 96;

INLINE void give_registers() {
    if constexpr (REBALANCE) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
}

INLINE void take_registers() {
    if constexpr (REBALANCE) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
}
