// Large float32 products on Hopper, from three float16 products. Blocks walk over the tiles as in
// persistent.cu. Y was scaled and split when it was packed; X is scaled and split in registers.
//
// Each step of SCALED_K is summed afresh, and then scaled back and added to the total in ordinary
// registers. That also keeps the tensor cores' rounding towards zero out of the long sum. Every ordinary
// instruction takes time from the tensor cores, so tiles are wide: each X is split for many columns.
//
// Macros from the host: X_STAGES and Y_STAGES. Stages are large, and two rings fill shared memory better.
#include "fp16x3.cuh"
#include "load_x.cuh"
#include "store.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

// Shared memory: the barriers, X's stages, then Y's. A stage has two lines for each row.
INLINE u32 x_tile(const Ring& ring) { return shared_address(shared) + BARRIER_BYTES + ring.stage * 2 * X_BYTES; }
INLINE u32 y_tile(const Ring& ring) { return shared_address(shared) + BARRIER_BYTES + X_STAGES * 2 * X_BYTES + ring.stage * 2 * Y_BYTES; }

// ---- Loading

template <int ROWS, bool K_MAJOR, bool SHARED, class Place>
INLINE void load_steps(Ring& ring, const TensorMap& map, int row, int steps, Place place) {
    constexpr int BYTES = ROWS * LINE;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        barrier_wait(ring.empty(ring.stage), ring.parity ^ 1);
        barrier_expect(ring.full(ring.stage), 2 * BYTES);
#pragma unroll
        for (int half = 0; half < 2; ++half)
            load_tile<ROWS, K_MAJOR, SHARED>(place(ring) + half * BYTES, map, row, (2 * step + half) * TILE_K, ring.full(ring.stage));
    }
}

// ---- Multiplying

// A warp's 16 rows of X for one step. A lane has a share of two rows, whose registers alternate.
struct Parts {
    u32 high[16], low[16];
    Scale scales[2];

    INLINE Parts(u32 tile) {
        float values[8][4], largest[4] = {};
#pragma unroll
        for (int slice = 0; slice < 8; ++slice) {
            u32 four[4];
            load_x_slice(four, tile + slice / 4 * X_BYTES, slice % 4);
#pragma unroll
            for (int i = 0; i < 4; ++i) values[slice][i] = __uint_as_float(four[i]), largest[i] = fmaxf(largest[i], fabsf(values[slice][i]));
        }
#pragma unroll
        for (int row = 0; row < 2; ++row) scales[row] = Scale::of(largest_of_four_lanes(fmaxf(largest[row], largest[2 + row])));
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const float forth = scales[i % 2].forth;
            split_to_float16(values[i / 2][i % 2] * forth, values[i / 2][2 + i % 2] * forth, high[i], low[i]);
            asm volatile("" : "+r"(high[i]), "+r"(low[i]));
        }
    }

    // The small products go first, while the sums are still small.
    INLINE void multiply(float* partial, u32 y) const {
        pin(partial);
        wgmma_begin();
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            wgmma_float16(partial, low + 4 * slice, describe<true>(y, slice), slice);
            wgmma_float16(partial, high + 4 * slice, describe<true>(y + Y_BYTES, slice), 1);
        }
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) wgmma_float16(partial, high + 4 * slice, describe<true>(y, slice), 1);
        wgmma_commit();
        wgmma_wait<0>();
        pin(partial);
    }
};

// Returns a bound on the sum of the squared scales of row g, in even lanes, or of row g + 8. The loop must
// not use float64, which shares a pipe with the tensor cores and would wait for them.
INLINE double multiply(Ring& x_ring, Ring& y_ring, int steps, float* sums) {
    float partial[WGMMA_Q / 2] = {}, largest_scale = 0, sum_of_scales = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, x_ring.advance(), y_ring.advance()) {
        barrier_wait(x_ring.full(x_ring.stage), x_ring.parity);
        const Parts x(x_tile(x_ring));
        const float scale = threadIdx.x % 2 ? x.scales[1].back : x.scales[0].back;
        largest_scale = fmaxf(largest_scale, scale), sum_of_scales += scale;
        barrier_wait(y_ring.full(y_ring.stage), y_ring.parity);

        // A wide tile has registers for the partial sums of only half of it. X's stage is released no
        // sooner than its registers have been used, because an arrival can overtake an `ldmatrix`.
#pragma unroll
        for (int column = 0; column < TILE_Q; column += WGMMA_Q) {
            x.multiply(partial, y_tile(y_ring) + column * LINE);
            if (column == 0) x_ring.release(x_ring.stage);
            if (column + WGMMA_Q == TILE_Q) y_ring.release(y_ring.stage);
#pragma unroll
            for (int i = 0; i < WGMMA_Q / 2; ++i) sums[column / 2 + i] = fmaf(partial[i], x.scales[i / 2 % 2].back, sums[column / 2 + i]);
            pin(sums + column / 2);
        }
    }
    return double(largest_scale) * sum_of_scales;
}

extern "C" __global__ void __launch_bounds__(TILE_P * 2 + 128, 1)
flopwatch_gemm_fp16x3(const Schedule schedule, const __grid_constant__ Problem problem, const __grid_constant__ TensorMap x_map,
                      const __grid_constant__ TensorMap y_map, const __grid_constant__ Underflow underflow, const float* y_scales) {
    const int warp = warp_index(), steps = schedule.steps;
    Ring x_ring(X_STAGES), y_ring(Y_STAGES);
    y_ring.base = x_ring.full(X_STAGES);  // its barriers follow X's

    // Set up the barriers. A pair must see each other's before either loads.
    if (elected()) {
        if (warp == COMPUTE_WARPS) prefetch_map(x_map), prefetch_map(y_map);
        if (warp < X_STAGES + Y_STAGES) x_ring.init(warp);
        publish_barriers();
    }
    __syncthreads();
    if (PAIR) cluster_arrive(), cluster_wait();

    if (warp >= COMPUTE_WARPS) {
        // Load, with a warp for each operand.
        give_registers();
        wait_for_last_kernel();
        if (warp == COMPUTE_WARPS && elected()) {
            for_each_tile(problem, schedule, [&](int p, int) { load_steps<TILE_P, X_K_MAJOR, PAIR == SHARE_X>(x_ring, x_map, p, steps, x_tile); });
            let_next_kernel_start();
        }
        if (warp == COMPUTE_WARPS + 1 && elected())
            for_each_tile(problem, schedule, [&](int, int q) { load_steps<TILE_Q, true, PAIR == SHARE_Y>(y_ring, y_map, q, steps, y_tile); });
    } else {
        // Multiply, undo Y's scales, and store.
        take_registers();
        for_each_tile(problem, schedule, [&](int p, int q) {
            float sums[SUMS] = {};
            const double bound = multiply(x_ring, y_ring, steps, sums);
            const int row = p + warp * 16 + threadIdx.x % 32 / 4 + threadIdx.x % 2 * 8;
            if (q == 0 && threadIdx.x % 4 < 2 && row < problem.p) underflow.bounds[row] = bound;
            combine_with_columns<FRAGMENTS, 8>(problem, q, sums, [&](int column) { return y_scales[column]; }, times);
            if (!write_fragments<FRAGMENTS>(problem, Destination(problem, p + warp * 16, q, TILE_Q), sums)) *underflow.needs_fallback = 1;
        });
    }

    // A block must outlive its partner's arrivals on its barriers.
    if (PAIR) cluster_arrive(), cluster_wait();
}
