// One warpgroup's share of a tile: 64 x TILE_Q sums, multiplied out of the ring.
#pragma once
#include "wgmma.cuh"

#if ELEMENT == FLOAT32
#include "multiply_tf32.cuh"
#elif ELEMENT == FLOAT8
// FP8 tensor cores keep only about 14 bits of a sum, so each step starts afresh and is added to the
// total in ordinary registers. The widest tile has registers for that only half at a time.
INLINE void multiply(Ring& ring, int steps, float* sums) {
    const int rows = __shfl_sync(~0u, threadIdx.x / 128, 0) * 64;
    float partial[WGMMA_Q / 2] = {};
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        barrier_wait(ring.full(ring.stage), ring.parity);
#pragma unroll
        for (int column = 0; column < TILE_Q; column += WGMMA_Q) {
            pin(partial);
            wgmma_begin();
#pragma unroll
            for (int slice = 0; slice < 4; ++slice)
                wgmma(partial, describe<true>(ring.x_tile(ring.stage) + rows * LINE, slice),
                      describe<true>(ring.y_tile(ring.stage) + column * LINE, slice), slice);
            wgmma_commit();
            wgmma_wait<0>();
            pin(partial);
            if (column + WGMMA_Q == TILE_Q) ring.release(ring.stage);
#pragma unroll
            for (int i = 0; i < WGMMA_Q / 2; ++i) sums[column / 2 + i] += partial[i];
            pin(sums + column / 2);
        }
    }
}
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
                  describe<Y_K_MAJOR, Y_SLAB_LINE>(ring.y_tile(ring.stage), slice), step | slice);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) ring.release(previous);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    pin(sums);
    if (!ONE_TILE) ring.release(previous);
}
#endif
