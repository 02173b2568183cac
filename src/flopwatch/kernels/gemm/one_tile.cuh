// A block that takes one tile through the ring, over one part of k, and ends.
//
// Macros from the host: RESIDENTS, the blocks on an SM, X_EARLY (does the kernel before this one only
// pack Y?), and CLUSTER_DRAINS (will `finish` call `cluster_wait`, to wait until no block of the
// cluster uses its ring?).
#pragma once
#include "multiply.cuh"

constexpr int WARPS = COMPUTE_WARPS + (REGISTERS ? 4 : 1);  // only a whole warpgroup can give up registers

// The steps that are requested before the block has synchronized, which starts the product 0.2 us sooner.
// A pair must first see each other's barriers.
constexpr int FIRST_STEPS = PAIR ? 0 : ELEMENT == FLOAT32 ? 1 : 3;

// Each computing warp calls `finish` with a function that multiplies into its sums. If CLUSTERED, every
// block of the cluster has by then set up its first spare barrier, to wait for its `incoming` bytes.
template <bool CLUSTERED, class Finish>
INLINE void multiply_one_tile(const Schedule& schedule, const TensorMap& x_map, const TensorMap& y_map,
                              int p, int q, int part, int incoming, Finish finish) {
    const int warp = warp_index(), first = part * schedule.steps;
    const int steps = part == schedule.last_part ? schedule.last_steps : schedule.steps;
    const int requested = FIRST_STEPS <= 1 ? FIRST_STEPS : min(FIRST_STEPS, steps);
    Ring ring(schedule.stages);

    if (warp == COMPUTE_WARPS) {
        // Start loading.
        if (elected()) {
            prefetch_map(x_map), prefetch_map(y_map);
            const Loader loader{ring, x_map, y_map};
            const auto request = [&](int stage) {
                barrier_init(ring.full(stage), 1), publish_barriers();
                if (stage == 0 && !X_EARLY) wait_for_last_kernel();
                loader.load_x(stage, p, first + stage);
                if (!X_EARLY) loader.load_y(stage, q, first + stage);
            };
            if (!PAIR) {
#pragma unroll 1
                for (int step = 0; step < min(schedule.prefetched, steps); ++step) loader.prefetch_x(p, first + step);
                request(0);
            }
#pragma unroll 1
            for (int stage = 1; stage < requested; ++stage) request(stage);
        }
    } else if (elected()) {
        // Set up the other barriers.
        const int own = warp - (warp > COMPUTE_WARPS);
#pragma unroll 1
        for (int stage = own; stage < ring.stages; stage += WARPS - 1) ring.init(stage, stage >= requested);
        if (CLUSTERED && own == WARPS - 2) {
            barrier_init(ring.spare_barrier(0), 1);
            barrier_expect(ring.spare_barrier(0), incoming);
        }
        publish_barriers();
    }
    __syncthreads();
    if (CLUSTERED) cluster_arrive();

    if (warp >= COMPUTE_WARPS) {
        // Load the rest. One thread asks for the steps in order: if all warps share the first lap, the
        // step that is needed first may arrive last.
        give_registers();
        if (PAIR) cluster_wait();
        if (warp == COMPUTE_WARPS && elected()) {
            Loader loader{ring, x_map, y_map};
            if (X_EARLY) {
                const int x_ahead = min(steps, ring.stages);
#pragma unroll 1
                for (int stage = requested; stage < x_ahead; ++stage) loader.load_x(stage, p, first + stage);
                wait_for_last_kernel();
                loader.load_steps(p, q, first, first + steps, x_ahead);
            } else {
                if (PAIR) wait_for_last_kernel();
                if (requested == ring.stages) loader.ring.parity = 1;
                else loader.ring.stage = requested;
                loader.load_steps(p, q, first + requested, first + steps);
            }
            let_next_kernel_start();
        }
#if Y_WHOLE
        if (warp > COMPUTE_WARPS) split_y(ring, steps, warp - COMPUTE_WARPS - 1);
#endif
        if (CLUSTER_DRAINS) {
            __syncwarp();
            if (!PAIR) cluster_wait();
            cluster_arrive(), cluster_wait();
        }
    } else {
        // Multiply.
        take_registers();
        if (CLUSTERED) cluster_wait();
        finish([&](float* sums) {
            multiply(ring, steps, sums);
            if (CLUSTER_DRAINS) cluster_arrive();
        });
    }
}
