// Products with a few tiles and a very long k, on Hopper. More blocks share a tile than a cluster
// can hold, so each leaves its sums in scratch memory, and a second kernel adds them up in a fixed
// order.
#include "one_tile.cuh"
#include "store.cuh"

constexpr int ADDING_WARPS = 8;

INLINE int2 corner_of(const Problem& problem, int tile) {
    const int down = ceil_div(problem.p, TILE_P);
    return make_int2(tile % down * TILE_P, tile / down * TILE_Q);
}

// This lane's place for a fragment, as summed over one part of k. Fragments are numbered through all tiles.
INLINE int slot(int fragment, int part, int parts) { return (fragment * parts + part) * 32 + threadIdx.x % 32; }

// The grid is (tiles, parts of k).
extern "C" __global__ void __launch_bounds__(WARPS * 32, RESIDENTS)
flopwatch_gemm_deep(const Schedule schedule, const __grid_constant__ Problem problem,
                    const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map, float4* partials) {
    const int fragment = blockIdx.x * TILE_FRAGMENTS + warp_index() * FRAGMENTS;
    const int2 corner = corner_of(problem, blockIdx.x);
    let_next_kernel_start();

    // Leave the fragments as they are.
    multiply_one_tile<false>(schedule, problem, x_map, y_map, corner.x, corner.y, blockIdx.y, 0, [&](const float* sums) {
        float4* to = partials + slot(fragment, blockIdx.y, gridDim.y);
#pragma unroll
        for (int i = 0; i < SUMS; i += 4, to += gridDim.y * 32) *to = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
    });
}

// A block for each fragment.
extern "C" __global__ void __launch_bounds__(ADDING_WARPS * 32)
flopwatch_gemm_add_parts(const __grid_constant__ Problem problem, const float4* partials, int parts) {
    __shared__ float shares[ADDING_WARPS][4][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, fragment = blockIdx.x % TILE_FRAGMENTS;
    const int2 corner = corner_of(problem, blockIdx.x / TILE_FRAGMENTS);
    wait_for_last_kernel();

    // Each warp adds up some parts, in float64 since there may be hundreds.
    double own[4] = {};
#pragma unroll 8
    for (int part = warp; part < parts; part += ADDING_WARPS) {
        const float4 four = __ldcg(partials + slot(blockIdx.x, part, parts));
        own[0] += four.x, own[1] += four.y, own[2] += four.z, own[3] += four.w;
    }
    for (int i = 0; i < 4; ++i) shares[warp][i][lane] = own[i];
    __syncthreads();

    // The first adds up the warps' shares, and stores.
    if (warp > 0) return;
    float totals[4];
    for (int i = 0; i < 4; ++i) {
        for (int other = 1; other < ADDING_WARPS; ++other) own[i] += shares[other][i][lane];
        totals[i] = own[i];
    }
    store_fragments<1>(problem, corner.x + fragment / FRAGMENTS * 16, corner.y + fragment % FRAGMENTS * 8, totals);
}
