// Products with a few tiles and a very long k, on Hopper. More blocks share a tile than a cluster
// can hold, so each leaves its sums in scratch memory.
#include "one_tile.cuh"
#include "partials.cuh"

// The grid is (tiles, parts of k).
extern "C" __global__ void __launch_bounds__(WARPS * 32, RESIDENTS)
flopwatch_gemm_deep(const Schedule schedule, const __grid_constant__ Problem problem,
                    const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map, float4* partials) {
    const int warp = warp_index(), down = ceil_div(problem.p, TILE_P);
    const int p = blockIdx.x % down * TILE_P, q = blockIdx.x / down * TILE_Q;
    multiply_one_tile<false>(schedule, x_map, y_map, p, q, blockIdx.y, 0, [&](auto multiply_into) {
        float sums[SUMS];
        multiply_into(sums);
        store_partials<FRAGMENTS>(problem, partials, p + warp * 16, q, sums);
    });
}
