// Skinny and middling products on Hopper: each block takes one tile. Where that would leave SMs
// idle, a cluster shares the tile, each block takes a range of k, and they add up through each other's
// shared memory. The order of that sum is fixed, so the same inputs give the same bits.
//
// Macros from the host: SPLITS, the blocks that share a tile, and P_FIRST. With PAIR, a cluster has
// two tiles. The grid is (a cluster, clusters along q, along p), or with P_FIRST the other way round.
#include "one_tile.cuh"
#include "store.cuh"

constexpr int TILES = PAIR ? 2 : 1, TILE_FRAGMENTS = COMPUTE_WARPS * FRAGMENTS, FRAGMENT_BYTES = 32 * sizeof(float4);

// Fragment f of the tile belongs to block f % SPLITS, which has a slot for it from every block.
INLINE u32 slot(u32 fragment, u32 sender) { return (fragment / SPLITS * SPLITS + sender) * FRAGMENT_BYTES; }

// The warp keeps `count` fragments, of which the first is its `lead`-th.
INLINE void add_up_and_store(const Problem& problem, const Ring& ring, int warp, int lead, int count, const Destination& to, const float* sums) {
    const u32 rank = blockIdx.x / TILES, first = warp * FRAGMENTS, delivered = ring.spare_barrier(0);
    const u32 inbox = (CLUSTER_DRAINS ? BARRIER_BYTES : ring.epilogue_offset()) + threadIdx.x % 32 * sizeof(float4);

    // Send each fragment to its owner.
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
        const u32 owner = (first + i) % SPLITS, block = owner * TILES + blockIdx.x % TILES, place = inbox + slot(first + i, rank);
        const float* four = sums + 4 * i;
        if (owner == rank) *reinterpret_cast<float4*>(shared + place) = make_float4(four[0], four[1], four[2], four[3]);
        else send_four(in_block(ring.base + place, block), four, in_block(delivered, block));
    }

    // Add up the ones that this warp kept.
    constexpr int MOST = (FRAGMENTS + SPLITS - 1) / SPLITS;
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
    store_fragments<MOST, 8 * SPLITS>(problem, to, totals, count);
}

extern "C" __global__ void __launch_bounds__(WARPS * 32, RESIDENTS)
#if SPLITS > 1 || PAIR
__cluster_dims__(SPLITS * TILES)
#endif
flopwatch_gemm_split(const Schedule schedule, const __grid_constant__ Problem problem,
                     const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map) {
    const int warp = warp_index(), part = blockIdx.x / TILES;
    const int2 corner = P_FIRST ? tile_corner(blockIdx.y, blockIdx.z) : tile_corner(blockIdx.z, blockIdx.y);
    const int p = corner.x, q = corner.y;
    const Ring ring(schedule.stages);
    const int owned = (TILE_FRAGMENTS - part + SPLITS - 1) / SPLITS, incoming = owned * (SPLITS - 1) * FRAGMENT_BYTES;
    multiply_one_tile<(SPLITS * TILES > 1)>(schedule, x_map, y_map, p, q, part, incoming, [&](auto multiply_into) {
        // Work out the addresses while the first step is on its way. float32 has no registers to spare.
        const int lead = (part + SPLITS - u32(warp) * FRAGMENTS % SPLITS) % SPLITS, count = (FRAGMENTS - lead + SPLITS - 1) / SPLITS;
        Destination to(problem, p + warp * 16, q + 8 * lead, count * 8 * SPLITS);
        if (ELEMENT != FLOAT32) to.pin();
        if (threadIdx.x * 8 < max(TILE_P, TILE_Q)) prefetch_scales_and_bias(problem, p + min(threadIdx.x * 8, TILE_P - 1), q + min(threadIdx.x * 8, TILE_Q - 1));

        float sums[SUMS];
        multiply_into(sums);
        if (SPLITS == 1) store_fragments<FRAGMENTS>(problem, to, sums);
        if (CLUSTER_DRAINS) cluster_wait();
        if (SPLITS > 1) add_up_and_store(problem, ring, warp, lead, count, to, sums);
    });
}
