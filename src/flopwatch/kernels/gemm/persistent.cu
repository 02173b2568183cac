// Large products on Hopper: one block for each SM walks over the tiles, so the loads of the next
// tile and the stores of the last overlap the arithmetic of this one.
#include "multiply.cuh"
#if ELEMENT == FLOAT32  // its fragments fill sectors as they are
#include "store.cuh"
#else
#include "park.cuh"
#endif

constexpr int CLUSTER = PAIR ? 2 : 1;
constexpr int SPAN_P = TILE_P * (PAIR == SHARE_Y ? 2 : 1);  // what a cluster covers
constexpr int SPAN_Q = TILE_Q * (PAIR == SHARE_X ? 2 : 1);

// Visits this block's tiles. They go band by band, so that those in flight share operands in L2.
template <class Visit>
INLINE void for_each_tile(const Problem& problem, Visit visit) {
    constexpr int BAND = 2048 / SPAN_P;
    const int down = ceil_div(problem.p, SPAN_P), across = ceil_div(problem.q, SPAN_Q);
    for (int index = blockIdx.x / CLUSTER; index < down * across; index += gridDim.x / CLUSTER) {
        const int band = index / (BAND * across), within = index % (BAND * across);
        const int height = min(BAND, down - band * BAND);
        const int column = band % 2 ? across - 1 - within / height : within / height;
        visit((band * BAND + within % height) * SPAN_P + (PAIR == SHARE_Y ? cluster_rank() * TILE_P : 0),
              column * SPAN_Q + (PAIR == SHARE_X ? cluster_rank() * TILE_Q : 0));
    }
}

extern "C" __global__ void __launch_bounds__(TILE_P * 2 + 128, 1)
flopwatch_gemm_persistent(const Schedule schedule, const __grid_constant__ Problem problem,
                          const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map) {
    const int warp = warp_index();
    Ring ring(schedule.stages);
    const u32 parked = ring.spare_barrier(0), written = ring.spare_barrier(1);
    [[maybe_unused]] u32 parity = 0;

    // Set up the barriers. A pair must see each other's before either loads.
    if (elected()) {
        if (warp == COMPUTE_WARPS) {
            prefetch_map(x_map), prefetch_map(y_map);
            barrier_init(parked, COMPUTE_WARPS * 32), barrier_init(written, SPARE_WARPS * 32);
        }
        for (int stage = warp; stage < ring.stages; stage += COMPUTE_WARPS + 4) ring.init(stage);
        publish_barriers();
    }
    __syncthreads();
    if (PAIR) cluster_arrive(), cluster_wait();

    if (warp >= COMPUTE_WARPS) {
        give_registers();
        if (warp == COMPUTE_WARPS && elected()) {
            // Load.
            wait_for_last_kernel();
            Loader loader{ring, x_map, y_map};
            for_each_tile(problem, [&](int p, int q) { loader.load_steps(p, q, 0, schedule.steps); });
        }
#if ELEMENT != FLOAT32
        if (warp > COMPUTE_WARPS) {
            // Store.
            for_each_tile(problem, [&](int p, int q) {
                barrier_wait(parked, parity);
                write_parked(problem, shared + ring.epilogue_offset(), p, q);
                barrier_arrive(written);
                parity ^= 1;
            });
        }
#endif
    } else {
        // Multiply.
        take_registers();
        for_each_tile(problem, [&](int p, int q) {
            float sums[SUMS];
            multiply(ring, schedule.steps, sums);
#if ELEMENT == FLOAT32
            store_fragments<FRAGMENTS>(problem, p + warp * 16, q, sums);
#else
            barrier_wait(written, parity ^= 1);
            park(ring.base + ring.epilogue_offset(), sums);
            barrier_arrive(parked);
#endif
        });
    }

    // A block must outlive its partner's arrivals on its barriers.
    if (PAIR) cluster_arrive(), cluster_wait();
}
