// One warpgroup's share of a tile: 64 x TILE_Q sums, multiplied out of the ring.
//
// Macro from the host: REGISTERS, those of a computing thread, or 0 for an even share.
#pragma once
#include "wgmma.cuh"

#if ELEMENT == FLOAT32
#include "multiply_tf32.cuh"
#else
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
#endif

// Several sets of float32 sums outgrow an even share of the registers, so the loading warpgroup
// gives up most of its own.
INLINE void give_registers() {
    if constexpr (REGISTERS > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Y_WHOLE ? 48 : 32));
}

INLINE void take_registers() {
    if constexpr (REGISTERS > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
