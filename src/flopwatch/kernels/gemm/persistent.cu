// Large products on Hopper: one block for each SM walks over the tiles, so the loads of the next
// tile and the stores of the last overlap the arithmetic of this one.
#include "wgmma.cuh"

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

// 16-bit results are parked in shared memory, and three spare warps write them out in whole rows,
// as widely as D's alignment allows. float32 fragments fill whole sectors as they are.
constexpr int STORE_WARPS = 3;
[[maybe_unused]] constexpr int PARKED_ROW = TILE_Q * 2 + 16;  // bytes; the padding spreads the rows over the banks

#if ELEMENT != FLOAT32
INLINE void park(u32 tile, const float* sums) {
    const int lane = threadIdx.x % 32;
    const u32 row = tile + (threadIdx.x / 32 * 16 + lane % 16) * PARKED_ROW + lane / 16 * 16;
#pragma unroll
    for (int i = 0; i < SUMS; i += 8)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row + 4 * i),
                     "r"(round_pair(sums[i], sums[i + 1])), "r"(round_pair(sums[i + 2], sums[i + 3])),
                     "r"(round_pair(sums[i + 4], sums[i + 5])), "r"(round_pair(sums[i + 6], sums[i + 7])) : "memory");
}

template <class Piece>
INLINE void write_parked(const Problem& problem, const unsigned char* tile, int p, int q) {
    constexpr int WIDTH = sizeof(Piece) / sizeof(Element), BATCH = 8;
    const int rows = min(TILE_P, problem.p - p), columns = min(TILE_Q, problem.q - q);
    const int warp = threadIdx.x / 32 - COMPUTE_WARPS - 1;
    for (int first = warp * BATCH; first < rows; first += STORE_WARPS * BATCH) {
#pragma unroll 1
        for (int column = threadIdx.x % 32 * WIDTH; column < columns; column += 32 * WIDTH) {
            Piece pieces[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i)
                pieces[i] = *reinterpret_cast<const Piece*>(tile + (first + i) * PARKED_ROW + column * 2);
            Element* to = problem.d + (p + first) * problem.d_stride_p + (q + column) * problem.d_stride_q;
#pragma unroll
            for (int i = 0; i < BATCH; ++i)
                if (first + i < rows) *reinterpret_cast<Piece*>(to + i * problem.d_stride_p) = pieces[i];
        }
    }
}
#endif

extern "C" __global__ void __launch_bounds__(TILE_P * 2 + 128, 1)
flopwatch_gemm_persistent(const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map,
                          const __grid_constant__ Problem problem, const Schedule schedule) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    Ring ring(schedule.stages);
    const u32 parked = ring.spare_barrier(0), written = ring.spare_barrier(1);
    [[maybe_unused]] u32 parity = 0;

    // Set up the barriers. A pair must see each other's before either loads.
    if (warp == COMPUTE_WARPS) {
        if (lane == 0) {
            prefetch_map(x_map), prefetch_map(y_map);
            barrier_init(parked, COMPUTE_WARPS * 32), barrier_init(written, STORE_WARPS * 32);
        }
        ring.init(lane);
        publish_barriers();
    }
    __syncthreads();
    if (PAIR) cluster_arrive(), cluster_wait();

    if (warp >= COMPUTE_WARPS) {
        give_registers();
        if (warp == COMPUTE_WARPS && lane == 0) {
            // Load.
            wait_for_packing();
            Loader loader{ring, x_map, y_map};
            for_each_tile(problem, [&](int p, int q) { loader.load_steps(p, q, 0, schedule.steps); });
        }
#if ELEMENT != FLOAT32
        if (warp > COMPUTE_WARPS) {
            // Store.
            for_each_tile(problem, [&](int p, int q) {
                barrier_wait(parked, parity);
                const unsigned char* tile = shared + ring.epilogue_offset();
                if (problem.store_width == 8) write_parked<uint4>(problem, tile, p, q);
                else if (problem.store_width == 4) write_parked<uint2>(problem, tile, p, q);
                else write_parked<Element>(problem, tile, p, q);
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
