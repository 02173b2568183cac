// The memory workload's kernels. Arrays are 16-byte aligned.
//
// Macros from the host: KERNEL, REAL, THREADS, and DEPTH, the 16-byte accesses that each thread
// has in flight for each array. A block takes `rounds` chunks in a row, of THREADS x DEPTH each.
// Blocks start in order, so many short ones keep all accesses close together, which memory likes.
enum { COPY, SCALE, ADD, TRIAD, DOT, READ, WRITE };

constexpr int LANES = 16 / sizeof(REAL);
constexpr bool READS_A = KERNEL != WRITE, READS_B = KERNEL == ADD || KERNEL == TRIAD || KERNEL == DOT;
constexpr bool SUMS = KERNEL == DOT || KERNEL == READ;
constexpr int MOST_BLOCKS = 1 << 16;  // of a sum; mirrored in device.py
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

__device__ __forceinline__ Vector load(const REAL* array, Index index) {
    const uint4* from = reinterpret_cast<const uint4*>(array) + index;
    return {SUMS ? __ldg(from) : *from};
}

// The sum over the block, in its first thread.
__device__ __forceinline__ double block_sum(double value) {
    __shared__ double warps[THREADS / 32];
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        value = threadIdx.x < THREADS / 32 ? warps[threadIdx.x] : 0;
        for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
    }
    return value;
}

// Each block posts its sum and leaves, with no fence and no atomic to wait for. A slot is zero
// until then, so it holds the sum's bits inverted. One launch at a time.
__device__ volatile Index slots[SUMS ? MOST_BLOCKS : 1];

__device__ __forceinline__ void post(double sum) { slots[blockIdx.x] = max(~Index(__double_as_longlong(sum)), Index(1)); }

// A further block adds them up as they come, in a fixed order, and clears the slots.
__device__ __forceinline__ double collect(unsigned blocks) {
    constexpr int BATCH = 6;
    double sum = 0;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < blocks; first += BATCH * THREADS) {
        Index posted[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) posted[i] = first + i * THREADS < blocks ? slots[first + i * THREADS] : 0;
#pragma unroll
        for (int i = 0; i < BATCH && first + i * THREADS < blocks; ++i) {
            while (!posted[i]) posted[i] = slots[first + i * THREADS];
            sum += __longlong_as_double(~posted[i]);
            slots[first + i * THREADS] = 0;
        }
    }
    return block_sum(sum);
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
flopwatch_stream(const REAL* a, const REAL* b, REAL* out, Index count, REAL scalar, int rounds) {
    if (SUMS && blockIdx.x == gridDim.x - 1) {
        const double total = collect(blockIdx.x);
        if (threadIdx.x == 0) *out = total;
        return;
    }
    constexpr Index CHUNK = THREADS * DEPTH;
    const Index vectors = count / LANES;
    REAL sum = 0;

    // Whole chunks.
    Index first = blockIdx.x * CHUNK * rounds;
#pragma unroll 1
    for (; rounds && first + CHUNK <= vectors; first += CHUNK, --rounds) sum += pass<DEPTH>(a, b, out, first + threadIdx.x, scalar);

    // The last, partial chunk, and the elements that fill no vector.
    if (rounds) {
#pragma unroll 1
        for (Index i = first + threadIdx.x; i < vectors; i += THREADS) sum += pass<1>(a, b, out, i, scalar);
        if (const Index i = vectors * LANES + threadIdx.x; i < count) {
            const REAL value = combine(READS_A ? a[i] : 0, READS_B ? b[i] : 0, scalar);
            if (SUMS) sum += value;
            else out[i] = value;
        }
    }
    if (SUMS) {
        const double total = block_sum(sum);
        if (threadIdx.x == 0) post(total);
    }
}
