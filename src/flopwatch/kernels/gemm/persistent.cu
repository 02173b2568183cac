// Large products on Hopper: one block for each SM walks over the tiles, so the loads of the next
// tile and the stores of the last overlap the arithmetic of this one.
#include "multiply.cuh"
#include "store.cuh"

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

// 16-bit results are parked in shared memory in D's order, and three spare warps write them out
// in whole runs, as widely as D's alignment allows. float32 fragments fill sectors as they are.
#if ELEMENT != FLOAT32
constexpr int RUNS = D_ALONG_P ? TILE_Q : TILE_P, RUN_LENGTH = D_ALONG_P ? TILE_P : TILE_Q;

// A swizzle, or else padding, spreads the runs over the banks.
INLINE u32 parked_at(int run, int element) {
    if (D_ALONG_P) return run * RUN_LENGTH * 2 + (element * 2 ^ run % 8 * 16);
    return run * (RUN_LENGTH * 2 + 16) + element * 2;
}

#if D_ALONG_P
#define PARK "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16"
#else
#define PARK "stmatrix.sync.aligned.m8n8.x2.shared.b16"
#endif

INLINE void park(u32 tile, const float* sums) {
    const int lane = threadIdx.x % 32, p = threadIdx.x / 32 * 16;
    const u32 first = tile + (D_ALONG_P ? parked_at(lane % 8, p + (lane & 8)) : parked_at(p + lane % 16, 0));
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i)
        asm volatile(PARK " [%0], {%1, %2};" ::"r"(first + i * (D_ALONG_P ? parked_at(8, 0) : 16)),
                     "r"(round_pair(sums[4 * i], sums[4 * i + 1])), "r"(round_pair(sums[4 * i + 2], sums[4 * i + 3]))
                     : "memory");
}

template <class Piece>
INLINE void write_parked(const Problem& problem, const unsigned char* tile, int p, int q) {
    constexpr int WIDTH = sizeof(Piece) / sizeof(Element), PER_RUN = RUN_LENGTH / WIDTH;
    constexpr int THREADS = SPARE_WARPS * 32, BATCH = 8;
    const int runs = min(RUNS, D_ALONG_P ? problem.q - q : problem.p - p);
    const int length = D_ALONG_P ? problem.p - p : problem.q - q;
    const i64 between = D_ALONG_P ? problem.d_stride_q : problem.d_stride_p;
    const i64 within = WIDTH > 1 ? 1 : D_ALONG_P ? problem.d_stride_p : problem.d_stride_q;
    Element* corner = problem.d + p * problem.d_stride_p + q * problem.d_stride_q;
#pragma unroll 1
    for (int first = threadIdx.x - (COMPUTE_WARPS + 1) * 32; first < runs * PER_RUN; first += BATCH * THREADS) {
        Piece pieces[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const u32 index = min(first + i * THREADS, RUNS * PER_RUN - 1);
            pieces[i] = *reinterpret_cast<const Piece*>(tile + parked_at(index / PER_RUN, index % PER_RUN * WIDTH));
        }
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const u32 index = first + i * THREADS;
            const int run = index / PER_RUN, element = index % PER_RUN * WIDTH;
            if (run < runs && element < length) *reinterpret_cast<Piece*>(corner + run * between + element * within) = pieces[i];
        }
    }
}
#endif

extern "C" __global__ void __launch_bounds__(TILE_P * 2 + 128, 1)
flopwatch_gemm_persistent(const Schedule schedule, const __grid_constant__ Problem problem,
                          const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap y_map) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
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
