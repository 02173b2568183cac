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

extern "C" __global__ void __launch_bounds__(1024)
flopwatch_sweep_copy(const float* from, float* to, Index count, Record* records) {
    const Index start = TIMELINE ? nanoseconds() : 0, chunk = blockDim.x * ILP;

    // The loop's bounds are the same for the whole block, as a barrier inside it needs.
#pragma unroll 1
    for (Index first = blockIdx.x * chunk; first < count; first += gridDim.x * chunk) {
        const unsigned left = min(count - first, chunk);
        unsigned threads = blockDim.x;
        asm volatile("" : "+r"(threads));  // or every offset is kept in registers, at a cost in occupancy
        float held[ILP];
#pragma unroll
        for (int i = 0; i < ILP; ++i)
            if (const unsigned place = i * threads + threadIdx.x; place < left)
                asm volatile("ld.global." LOAD ".f32 %0, [%1];" : "=f"(held[i]) : "l"(from + first + place));
#pragma unroll
        for (int i = 0; i < ILP; ++i)
            if (const unsigned place = i * threads + threadIdx.x; place < left) to[first + place] = held[i];
        if (BARRIER == LOOP) __syncthreads();
    }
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
