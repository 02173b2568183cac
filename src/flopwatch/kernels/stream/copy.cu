// Copies any bytes. PIECE, from the host, is the widest type for which both ends can be aligned.
constexpr int THREADS = 256, DEPTH = 16 / sizeof(PIECE);
using Index = unsigned long long;

// `head` bytes come before the first aligned piece, and `tail` bytes after the last.
extern "C" __global__ void __launch_bounds__(THREADS)
flopwatch_copy(const unsigned char* from, unsigned char* to, Index head, Index pieces, Index tail) {
    const Index first = Index(blockIdx.x) * THREADS * DEPTH + threadIdx.x;
    PIECE held[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; ++i)
        if (first + i * THREADS < pieces) held[i] = reinterpret_cast<const PIECE*>(from + head)[first + i * THREADS];
#pragma unroll
    for (int i = 0; i < DEPTH; ++i)
        if (first + i * THREADS < pieces) reinterpret_cast<PIECE*>(to + head)[first + i * THREADS] = held[i];
    if (first < head + tail) {
        const Index byte = first < head ? first : first + pieces * sizeof(PIECE);
        to[byte] = from[byte];
    }
}
