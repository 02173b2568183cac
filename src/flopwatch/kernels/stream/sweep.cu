// The grid-stride copy that `flopwatch sweep copy` explores. Any launch shape gives the same copy.
//
// Macros from the host: ILP (elements in flight for each thread), BARRIER, LOAD (the cache policy
// in PTX's words) and TIMELINE (record where and when each block runs).
enum { NONE, LOOP, END };
using Index = unsigned long long;

// Mirrored in sweep.py. The times are the 64-bit global timer's, which all SMs share and which
// does not wrap around as `clock` and the timer's lower half do.
struct Record {
    Index start, end, sm;
};

__device__ __forceinline__ Index nanoseconds() {
    Index now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    return now;
}

__device__ __forceinline__ float load(const float* from) {
    float value;
    asm("ld.global." LOAD ".f32 %0, [%1];" : "=f"(value) : "l"(from));
    return value;
}

extern "C" __global__ void __launch_bounds__(1024)
flopwatch_sweep_copy(const float* from, float* to, Index count, Record* records) {
    const Index start = TIMELINE ? nanoseconds() : 0, chunk = blockDim.x * ILP;

    // Whole chunks. The loop's bounds are the same for the whole block, as a barrier in it needs.
    Index first = blockIdx.x * chunk;
#pragma unroll 1
    for (; first + chunk <= count; first += gridDim.x * chunk) {
        float held[ILP];
        const float* reading = from + first + threadIdx.x;
        float* writing = to + first + threadIdx.x;
#pragma unroll
        for (int i = 0; i < ILP; ++i, reading += blockDim.x) held[i] = load(reading);
#pragma unroll
        for (int i = 0; i < ILP; ++i, writing += blockDim.x) *writing = held[i];
        if (BARRIER == LOOP) __syncthreads();
    }

    // The last, partial chunk.
#pragma unroll 4
    for (Index i = first + threadIdx.x; i < count; i += blockDim.x) to[i] = load(from + i);
    if (BARRIER == END) __syncthreads();

    // A block lasts from its first warp's start to its last warp's end. No barrier is added.
    if (TIMELINE && threadIdx.x % 32 == 0) {
        Record& record = records[blockIdx.x];
        atomicMax(&record.end, nanoseconds());
        atomicMin(&record.start, start);
        unsigned sm;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
        record.sm = sm;
    }
}
