// Hopper's `wgmma`: one warpgroup adds 32 bytes of k to 64 x TILE_Q sums, in the background.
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
#else
INLINE void wgmma(float* sums, const u32* x, u64 y, int add) {
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " IN5 ", 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n" QUOTED(TILE_Q) "k8.f32.tf32.tf32"
                 " {" SUM_NAMES "}, {" IN0 ", " IN1 ", " IN2 ", " IN3 "}, " IN4 ", add, 1, 1; }"
                 : SUM_OPERANDS(sums) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(y), "r"(add));
}
#endif
