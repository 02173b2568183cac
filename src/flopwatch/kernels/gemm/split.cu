// Skinny products on Hopper: each block takes one tile. Where that would leave SMs idle, a cluster
// shares the tile, each block takes a range of k, and they add up through each other's shared
// memory. The order of that sum is fixed, so the same inputs give the same bits.
//
// Macros from the host: SPLITS, the blocks in a cluster, and P_FIRST.
// The grid is (SPLITS, tiles along q, along p), or with P_FIRST the other way round.
#include "one_tile.cuh"
#include "store.cuh"

constexpr int FRAGMENT_BYTES = 32 * sizeof(float4);

// Fragment f of the tile belongs to block f % SPLITS, which has a slot for it from every block.
INLINE u32 slot(u32 fragment, u32 sender) { return (fragment / SPLITS * SPLITS + sender) * FRAGMENT_BYTES; }

INLINE void add_up_and_store(const Problem& problem, const Ring& ring, int warp, int p, int q, const float* sums) {
    const u32 rank = blockIdx.x, first = warp * FRAGMENTS, delivered = ring.spare_barrier(0);
    const u32 inbox = ring.epilogue_offset() + threadIdx.x % 32 * sizeof(float4);

    // Send each fragment to its owner.
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
        const u32 owner = (first + i) % SPLITS, place = inbox + slot(first + i, rank);
        const float* four = sums + 4 * i;
        if (owner == rank) *reinterpret_cast<float4*>(shared + place) = make_float4(four[0], four[1], four[2], four[3]);
        else send_four(in_block(ring.base + place, owner), four, in_block(delivered, owner));
    }

    // Add up the ones that this warp kept.
    constexpr int MOST = (FRAGMENTS + SPLITS - 1) / SPLITS;
    const int lead = (rank + SPLITS - first % SPLITS) % SPLITS, count = (FRAGMENTS - lead + SPLITS - 1) / SPLITS;
    if (count == 0) return;
    float totals[4 * MOST] = {};
    barrier_wait(delivered, 0);
#pragma unroll
    for (int i = 0; i < MOST; ++i) {
        const u32 fragment = first + lead + min(i, count - 1) * SPLITS;
#pragma unroll
        for (int sender = 0; sender < SPLITS; ++sender) {
            const auto part = *reinterpret_cast<const float4*>(shared + inbox + slot(fragment, sender));
            totals[4 * i] += part.x, totals[4 * i + 1] += part.y, totals[4 * i + 2] += part.z, totals[4 * i + 3] += part.w;
        }
    }
    store_fragments<MOST, 8 * SPLITS>(problem, p, q + 8 * lead, totals, count);
}

extern "C" __global__ void __launch_bounds__(WARPS * 32, RESIDENTS)
#if SPLITS > 1
__cluster_dims__(SPLITS)
#endif
flopwatch_gemm_split(const Schedule schedule, const __grid_constant__ Problem problem,
                     const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map) {
    const int warp = warp_index();
    const int p = (P_FIRST ? blockIdx.y : blockIdx.z) * TILE_P, q = (P_FIRST ? blockIdx.z : blockIdx.y) * TILE_Q;
    const Ring ring(schedule.stages);
    const int owned = (TILE_FRAGMENTS - blockIdx.x + SPLITS - 1) / SPLITS, incoming = owned * (SPLITS - 1) * FRAGMENT_BYTES;
    multiply_one_tile<(SPLITS > 1)>(schedule, problem, x_map, y_map, p, q, blockIdx.x, incoming, [&](const float* sums) {
        if (SPLITS > 1) add_up_and_store(problem, ring, warp, p + warp * 16, q, sums);
        else store_fragments<FRAGMENTS>(problem, p + warp * 16, q, sums);
    });
}
