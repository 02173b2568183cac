// A warpgroup's float32 sums, from three TF32 products.
//
// Tensor cores round towards zero, which would bias a long sum. So each step's large products start
// afresh, and are added to the total with ordinary rounding.
//
// Macro from the host: PIPELINED (are there registers to prepare one step while another runs?).
#pragma once
#include "tf32x3.cuh"
#include "wgmma.cuh"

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

// With Y_WHOLE, three spare warps split Y where it lands, as `split_rows` would have. They take
// stages in turn. A lane takes eight values of k at a time.
INLINE void split_y(Ring ring, int steps, int spare_warp) {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        if (ring.stage % SPARE_WARPS != spare_warp) continue;
        unsigned char* tile = shared + (ring.y_tile(ring.stage) - ring.base);
        const u32 first = swizzled(lane % 8, lane / 8 * 32), second = first ^ 16;
        const auto at = [&](u32 place) -> uint4& { return *reinterpret_cast<uint4*>(tile + place); };
        const auto put = [&](u32 place, uint4 four) { split(four, at(place), at(place + Y_BYTES)); };
        barrier_wait(ring.full(ring.stage), ring.parity);
        uint4 next_a = at(first), next_b = at(second);
#pragma unroll
        for (int rows = 0; rows < Y_BYTES; rows += 8 * LINE) {
            const uint4 a = next_a, b = next_b;
            if (rows + 8 * LINE < Y_BYTES) next_a = at(first + rows + 8 * LINE), next_b = at(second + rows + 8 * LINE);
            put(first + rows, X_K_MAJOR ? a : make_uint4(a.x, a.z, b.x, b.z));
            put(second + rows, X_K_MAJOR ? b : make_uint4(a.y, a.w, b.y, b.w));
        }
        publish_shared();
        barrier_arrive(ring.ready(ring.stage));
    }
}

// A warp's 16 rows of X for one step.
struct Parts {
    u32 high[16], low[16];

    INLINE void load(const Ring& ring) {
        barrier_wait(ring.full(ring.stage), ring.parity);
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) load_x_slice(low + 4 * slice, ring.x_tile(ring.stage), slice);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            split(low[i], high[i], low[i]);
            asm volatile("" : "+r"(high[i]), "+r"(low[i]));
        }
        if (Y_WHOLE) barrier_wait(ring.ready(ring.stage), ring.parity);
    }

    INLINE void add_small_products(float* sums, u32 y, bool keep) const {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            wgmma(sums, low + 4 * slice, describe<true>(y, slice), slice || keep);
            wgmma(sums, high + 4 * slice, describe<true>(y + Y_BYTES, slice), 1);
        }
    }

    INLINE void add_large_products(float* sums, u32 y, bool keep) const {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) wgmma(sums, high + 4 * slice, describe<true>(y, slice), slice || keep);
    }
};

// Narrow tiles have time to do better: what one addition rounds away starts the next step.
constexpr bool COMPENSATED = TILE_Q <= 32;

INLINE void add_step(float* sums, float* partial) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
        if (COMPENSATED) add_keeping_remainder(sums[i], partial[i]);
        else sums[i] += partial[i];
    }
    if (COMPENSATED) pin(partial);
}

#if PIPELINED
// The small products have sums of their own, and run while the next step is prepared. Their bias
// is too small to matter within this many steps.
constexpr int STRETCH = 64;

INLINE void multiply(Ring& ring, int steps, float* sums) {
    float partial[SUMS], small[SUMS];
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] = partial[i] = small[i] = 0;
    pin(partial), pin(small);
#pragma unroll 1
    for (; steps > 0; steps -= STRETCH) {
        int step = 0, previous = 0;
        const auto take_step = [&](const Parts& x, Parts& next) {
            wgmma_begin();
            x.add_large_products(partial, ring.y_tile(ring.stage), COMPENSATED);
            wgmma_commit();
            x.add_small_products(small, ring.y_tile(ring.stage), step > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0) ring.release(previous);
            previous = ring.stage;
            ring.advance();
            add_step(sums, partial);
            if (++step == min(steps, STRETCH)) return false;
            next.load(ring);
            return true;
        };
        Parts even, odd;
        even.load(ring);
#pragma unroll 1
        while (take_step(even, odd) && take_step(odd, even)) {}
        wgmma_wait<0>();
        pin(small);
        ring.release(previous);
#pragma unroll
        for (int i = 0; i < SUMS; ++i) sums[i] += small[i];
    }
}
#else
// The small products go first, while the sums are still small. Another warpgroup fills the gaps.
INLINE void multiply(Ring& ring, int steps, float* sums) {
    float partial[SUMS];
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] = partial[i] = 0;
    if (COMPENSATED) pin(partial);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        Parts x;
        x.load(ring);
        wgmma_begin();
        x.add_small_products(partial, ring.y_tile(ring.stage), COMPENSATED);
        x.add_large_products(partial, ring.y_tile(ring.stage), true);
        wgmma_commit();
        wgmma_wait<0>();
        ring.release(ring.stage);
        add_step(sums, partial);
    }
}
#endif
