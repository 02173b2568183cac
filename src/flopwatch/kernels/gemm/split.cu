// Skinny products on Hopper, which have too few tiles to occupy the SMs: a cluster shares one
// tile, each block takes a range of k, and they add up through each other's shared memory.
// The order of that sum is fixed, so the same inputs give the same bits.
//
// The grid is (blocks in a cluster, tiles along p, tiles along q).
#include "wgmma.cuh"

constexpr int FRAGMENT_BYTES = 32 * sizeof(float4);
constexpr int TILE_FRAGMENTS = COMPUTE_WARPS * FRAGMENTS;

// X is the large operand. It starts to stream in while a small Y is still being packed.
INLINE void load(Loader loader, const Schedule& schedule, int p, int q, int first, int steps) {
    if (schedule.x_packed) wait_for_packing();
    const int early = schedule.y_packed ? min(steps, schedule.stages) : 0;
    if (early) {
        for (int i = 0; i < early; ++i) loader.load_x(i, p, first + i);
        wait_for_packing();
        for (int i = 0; i < early; ++i, loader.ring.advance()) loader.load_y(i, q, first + i);
    }
    loader.load_steps(p, q, first + early, first + steps);
}

extern "C" __global__ void __launch_bounds__(TILE_P * 2 + (REBALANCE ? 128 : 32), 1)
flopwatch_gemm_split(const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map,
                     const __grid_constant__ Problem problem, const Schedule schedule) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const u32 splits = gridDim.x, rank = blockIdx.x;
    const int p = blockIdx.y * TILE_P, q = blockIdx.z * TILE_Q;
    const int first = rank * schedule.steps, steps = min(schedule.steps, ceil_div(problem.k, TILE_K) - first);
    Ring ring(schedule.stages);
    const u32 delivered = ring.spare_barrier(0);

    // Set up the barriers. Peers need them only at the end, so nobody waits for the cluster yet.
    if (warp == COMPUTE_WARPS) {
        if (lane == 0) prefetch_map(x_map), prefetch_map(y_map), barrier_init(delivered, 1);
        ring.init(lane);
        publish_barriers();
    }
    __syncthreads();
    if (splits > 1) cluster_arrive();

    if (warp >= COMPUTE_WARPS) {
        give_registers();
        if (warp == COMPUTE_WARPS && lane == 0) load(Loader{ring, x_map, y_map}, schedule, p, q, first, steps);
    } else {
        take_registers();
        // Fragment f belongs to block f % splits, which has a slot for it from every block.
        const int owned = (TILE_FRAGMENTS - rank + splits - 1) / splits;
        u32 slot = warp * FRAGMENTS / splits, owner = warp * FRAGMENTS % splits;
        if (splits > 1) {
            if (threadIdx.x == 0) barrier_expect(delivered, owned * splits * FRAGMENT_BYTES);
            cluster_wait();
        }

        // Multiply.
        float sums[SUMS];
        multiply(ring, steps, sums);
        if (splits == 1) return store_fragments<FRAGMENTS>(problem, p + warp * 16, q, sums);

        // Send each fragment to its owner.
        const int inbox = ring.epilogue_offset() + lane * sizeof(float4);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; ++i) {
            const u32 to = ring.base + inbox + (slot * splits + rank) * FRAGMENT_BYTES;
            send_four(in_block(to, owner), sums + 4 * i, in_block(delivered, owner));
            if (++owner == splits) owner = 0, ++slot;
        }

        // Add up and store our own.
        barrier_wait(delivered, 0);
        for (int mine = warp; mine < owned; mine += COMPUTE_WARPS) {
            float total[4] = {};
#pragma unroll
            for (int from = 0; from < 8; ++from) {
                if (from >= splits) break;
                const auto part = *reinterpret_cast<const float4*>(shared + inbox + (mine * splits + from) * FRAGMENT_BYTES);
                total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
            }
            const int fragment = mine * splits + rank;
            store_fragments<1>(problem, p + fragment / FRAGMENTS * 16, q + fragment % FRAGMENTS * 8, total);
        }
    }
}
