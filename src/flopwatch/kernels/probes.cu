// Small kernels that the timers are built from.

__device__ __forceinline__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Runs for a known time.
extern "C" __global__ void flopwatch_spin(unsigned long long length) {
    const unsigned long long start = nanoseconds();
    while (nanoseconds() - start < length) {}
}

// Holds the GPU until the host writes `ticket` to flags[0]. If the host takes too long, it may
// be waiting for the GPU itself: give up, and say so in flags[1].
extern "C" __global__ void flopwatch_block(volatile unsigned* flags, unsigned ticket, unsigned long long patience) {
    const unsigned long long start = nanoseconds();
    while (flags[0] != ticket) {
        if (nanoseconds() - start > patience) {
            flags[1] = ticket;
            return;
        }
    }
}

// Empties L2 by reading. Writing would leave dirty lines for the timed kernel to pay for.
extern "C" __global__ void flopwatch_evict(uint4* buffer, unsigned long long count) {
    unsigned seen = 0;
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const uint4 piece = __ldcg(buffer + i);
        seen |= piece.x | piece.y | piece.z | piece.w;
    }
    if (seen) buffer->x = 0;  // never: the buffer holds zeros, which the compiler cannot know
}
