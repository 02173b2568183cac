// Copies an operand into scratch memory, in a form that the multiplying kernels can load.
#include "problem.cuh"

// Mirrored by `Packing` in plan.py. Strides count elements.
struct Packing {
    const Element* from;
    Element* to;
    i64 row_stride, column_stride, packed_stride;
    int rows, columns;
    int interleave;
};

constexpr int THREADS = 256;

// On Hopper the multiplying kernel may start now, and wait when it needs our output.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The 16 bytes at an unaligned address, from the two aligned pieces around them.
INLINE uint4 load_unaligned(const Element* from) {
    const u64 address = reinterpret_cast<u64>(from);
    const uint4* around = reinterpret_cast<const uint4*>(address & ~15ull);
    const uint4 a = __ldg(around), b = __ldg(around + 1);
    u32 words[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = address & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = address & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], address % 4 * 8);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// Gives every row a 16-byte boundary. Each thread moves the same 16 bytes of four rows.
extern "C" __global__ void __launch_bounds__(THREADS) flopwatch_gemm_align_rows(const Packing job) {
    constexpr int PIECE = 16 / sizeof(Element), ROWS = 4;
    let_next_kernel_start();
    const u32 per_row = ceil_div(job.columns, PIECE);
    const u64 index = u64(blockIdx.x) * THREADS + threadIdx.x;
    const i64 first_row = index / per_row * ROWS;
    const int column = index % per_row * PIECE;
    const bool interior = job.column_stride == 1 && column > 0 && column + 2 * PIECE <= job.columns;

    union {
        uint4 whole;
        Element parts[PIECE];
    } pieces[ROWS];
    const auto source = [&](int i) {
        return job.from + min(first_row + i, job.rows - 1ll) * job.row_stride + column * job.column_stride;
    };
    if (interior) {
#pragma unroll
        for (int i = 0; i < ROWS; ++i) pieces[i].whole = load_unaligned(source(i));
    } else {
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
#pragma unroll
            for (int j = 0; j < PIECE; ++j) pieces[i].parts[j] = column + j < job.columns ? source(i)[j * job.column_stride] : 0;
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (first_row + i < job.rows)
            *reinterpret_cast<uint4*>(job.to + (first_row + i) * job.packed_stride + column) = pieces[i].whole;
}

#if ELEMENT == FLOAT32
#include "tf32x3.cuh"

// Makes Y k-major and splits it: each 32 values of a row become 32 high parts, then 32 low parts.
// With `interleave`, each eight values are ordered 0 2 4 6 1 3 5 7, as `load_x_slice` reads X.
extern "C" __global__ void __launch_bounds__(THREADS) flopwatch_gemm_split_rows(const Packing job) {
    __shared__ float tile[32][33];
    let_next_kernel_start();
    const int steps = ceil_div(job.columns, 32), lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_row = blockIdx.x / steps * 32, first_column = blockIdx.x % steps * 32;

    // Read along whichever axis is closer together.
    const bool along_rows = abs(job.column_stride) <= abs(job.row_stride);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int row = along_rows ? warp + 8 * i : lane, column = along_rows ? lane : warp + 8 * i;
        const bool inside = first_row + row < job.rows && first_column + column < job.columns;
        tile[row][column] = inside ? job.from[(first_row + row) * job.row_stride + (first_column + column) * job.column_stride] : 0.0f;
    }
    __syncthreads();

    // Write along k.
    const int column = job.interleave ? lane / 8 * 8 + lane % 4 * 2 + lane % 8 / 4 : lane;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int row = warp + 8 * i;
        if (first_row + row >= job.rows) break;
        u32* to = reinterpret_cast<u32*>(job.to + (first_row + row) * job.packed_stride) + 2ll * first_column + lane;
        split(__float_as_uint(tile[row][column]), to[0], to[32]);
    }
}
#endif
