// The memory workload's kernels. Arrays are 16-byte aligned.
//
// Macros from the host: KERNEL, REAL, THREADS, and DEPTH, the 16-byte accesses that each thread
// has in flight for each array. A block takes every gridDim.x-th chunk of THREADS x DEPTH of them.
enum { COPY, SCALE, ADD, TRIAD, DOT, READ, WRITE };

constexpr int LANES = 16 / sizeof(REAL);
constexpr bool READS_A = KERNEL != WRITE, READS_B = KERNEL == ADD || KERNEL == TRIAD || KERNEL == DOT;
constexpr bool SUMS = KERNEL == DOT || KERNEL == READ;
constexpr int MOST_BLOCKS = 1 << 16;  // of a sum
using Index = unsigned long long;

union Vector {
    uint4 whole;
    REAL lanes[LANES];
};

__device__ __forceinline__ REAL combine(REAL a, REAL b, REAL scalar) {
    switch (KERNEL) {
        case SCALE: return scalar * a;
        case ADD: return a + b;
        case TRIAD: return a + scalar * b;
        case DOT: return a * b;
        case WRITE: return scalar;
        default: return a;
    }
}

// Keeping out of L1 helps a kernel that only reads, and slows one that also writes by 1 to 3%.
__device__ __forceinline__ Vector load(const REAL* array, Index index) {
    if (!SUMS) return {reinterpret_cast<const uint4*>(array)[index]};
    Vector vector;
    asm("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(vector.whole.x), "=r"(vector.whole.y), "=r"(vector.whole.z), "=r"(vector.whole.w)
        : "l"(array + index * LANES));
    return vector;
}

// The sum over the block, in its first thread.
__device__ __forceinline__ double block_sum(double value) {
    __shared__ double warps[THREADS / 32];
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < THREADS / 32; ++warp) value += warps[warp];
    return value;
}

// The block that finishes last adds up the blocks' sums, in a fixed order. One launch at a time.
__device__ double block_sums[SUMS ? MOST_BLOCKS : 1];
__device__ unsigned blocks_done;

__device__ __forceinline__ void grid_sum(double value, REAL* out) {
    value = block_sum(value);
    bool last = false;
    if (threadIdx.x == 0) {
        block_sums[blockIdx.x] = value;
        __threadfence();
        last = atomicInc(&blocks_done, gridDim.x - 1) == gridDim.x - 1;
    }
    if (!__syncthreads_or(last)) return;
    __threadfence();
    value = 0;
#pragma unroll 8
    for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS) value += __ldcg(block_sums + block);
    value = block_sum(value);
    if (threadIdx.x == 0) *out = value;
}

template <int COUNT>
__device__ __forceinline__ REAL pass(const REAL* a, const REAL* b, REAL* out, Index first, REAL scalar) {
    Vector x[COUNT] = {}, y[COUNT] = {};
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        if (READS_A) x[i] = load(a, first + i * THREADS);
        if (READS_B) y[i] = load(b, first + i * THREADS);
    }
    REAL sum = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) sum += x[i].lanes[lane] = combine(x[i].lanes[lane], y[i].lanes[lane], scalar);
        if (!SUMS) reinterpret_cast<uint4*>(out)[first + i * THREADS] = x[i].whole;
    }
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
flopwatch_stream(const REAL* a, const REAL* b, REAL* out, Index count, REAL scalar) {
    constexpr Index CHUNK = THREADS * DEPTH;
    const Index vectors = count / LANES;
    REAL sum = 0;

    // Whole chunks.
    Index first = blockIdx.x * CHUNK;
#pragma unroll 1
    for (; first + CHUNK <= vectors; first += gridDim.x * CHUNK) sum += pass<DEPTH>(a, b, out, first + threadIdx.x, scalar);

    // The last, partial chunk, and the elements that fill no vector.
    if (first <= vectors) {
#pragma unroll 1
        for (Index i = first + threadIdx.x; i < vectors; i += THREADS) sum += pass<1>(a, b, out, i, scalar);
        if (const Index i = vectors * LANES + threadIdx.x; i < count) {
            const REAL value = combine(READS_A ? a[i] : 0, READS_B ? b[i] : 0, scalar);
            if (SUMS) sum += value;
            else out[i] = value;
        }
    }
    if (SUMS) grid_sum(sum, out);
}
