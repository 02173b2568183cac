// A block that takes one tile through the ring, over one part of k, and ends.
//
// Macro from the host: RESIDENTS, the blocks on an SM.
#pragma once
#include "multiply.cuh"

constexpr int WARPS = COMPUTE_WARPS + (REGISTERS ? 4 : 1);  // only a whole warpgroup can give up registers
constexpr int TILE_FRAGMENTS = COMPUTE_WARPS * FRAGMENTS;

// Each computing warp hands its sums to `finish`. If CLUSTERED, every peer has by then set up its
// first spare barrier, to wait for its `incoming` bytes.
template <bool CLUSTERED, class Finish>
INLINE void multiply_one_tile(const Schedule& schedule, const Problem& problem, const TensorMap& x_map,
                              const TensorMap& y_map, int p, int q, int part, int incoming, Finish finish) {
    const int warp = warp_index(), first = part * schedule.steps;
    const int steps = min(schedule.steps, ceil_div(problem.k, TILE_K) - first);
    Ring ring(schedule.stages);

    // Set up the barriers.
    if (elected()) {
        prefetch_map(x_map), prefetch_map(y_map);
#pragma unroll 1
        for (int stage = warp; stage < ring.stages; stage += WARPS) ring.init(stage);
        if (CLUSTERED && warp == COMPUTE_WARPS) {
            barrier_init(ring.spare_barrier(0), 1);
            barrier_expect(ring.spare_barrier(0), incoming);
        }
        publish_barriers();
    }
    __syncthreads();
    if (CLUSTERED) cluster_arrive();

    if (warp >= COMPUTE_WARPS) {
        // Load. One thread asks for the steps in order: if all warps share the first lap, the step
        // that is needed first may arrive last.
        give_registers();
        if (warp == COMPUTE_WARPS && elected()) {
            wait_for_last_kernel();
            Loader{ring, x_map, y_map}.load_steps(p, q, first, first + steps);
        }
#if Y_WHOLE
        if (warp > COMPUTE_WARPS) split_y(ring, steps, warp - COMPUTE_WARPS - 1);
#endif
    } else {
        // Multiply.
        take_registers();
        if (CLUSTERED) cluster_wait();
        float sums[SUMS];
        multiply(ring, steps, sums);
        finish(sums);
    }
}
