// The product as every GEMM kernel sees it, and how results leave the registers.
//
// Kernels compute D[p][q] = sum over k of X[p][k] * Y[q][k]. The host maps C = A B onto that
// either way round (X = A, or X = B transposed), so a short dimension can always be q.
//
// Macros from the host: ELEMENT (FLOAT16, BFLOAT16 or FLOAT32).
#pragma once

#define FLOAT16 1
#define BFLOAT16 2
#define FLOAT32 3
#define INLINE __device__ __forceinline__

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#if ELEMENT == FLOAT32
using Element = float;
using Bits = u32;
#define PTX_TYPE "tf32"
#else
using Element = unsigned short;
using Bits = Element;
#if ELEMENT == FLOAT16
#define PTX_TYPE "f16"
#else
#define PTX_TYPE "bf16"
#endif
#endif

// Tiles advance along k by one 128-byte line, the width of the shared-memory swizzle.
constexpr int LINE = 128;
constexpr int TILE_K = LINE / sizeof(Element);

// Mirrored by `Problem` in plan.py. Strides count elements.
struct Problem {
    const Element *x, *y;
    Element* d;
    i64 x_stride_p, x_stride_k, y_stride_q, y_stride_k, d_stride_p, d_stride_q;
    int p, q, k;
    int store_width;  // elements that one aligned store along D's rows or columns may write
};

INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Byte offset within a tile of 128-byte lines, whose 16-byte pieces are permuted line by line.
INLINE u32 swizzled(int line, int byte) { return line * LINE + (byte ^ (line % 8 * 16)); }

INLINE void load_matrices(u32* to, u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

INLINE u32 load_word(u32 address) {
    u32 word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
    return word;
}

// The 16 bytes that start `skip` bytes into a pair of pieces.
INLINE uint4 cut_piece(uint4 a, uint4 b, u32 skip) {
    u32 words[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = skip & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = skip & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], skip % 4 * 8);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// On Hopper our next kernel may start now, and wait when it needs this one's output.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Conversions

#if ELEMENT == FLOAT32
INLINE float2 round_pair(float first, float second) { return make_float2(first, second); }
INLINE Element round_one(float value) { return value; }
INLINE float widen(Element value) { return value; }
#else
INLINE u32 round_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn." PTX_TYPE "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}
INLINE Element round_one(float value) { return round_pair(value, 0.0f); }
INLINE float widen(Element value) {
    if (ELEMENT == BFLOAT16) return __uint_as_float(u32(value) << 16);
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
    return wide;
}
#endif

// Splitting operands, or keeping a sum's remainder, turns an infinity into NaN. A result that is
// not finite is redone by this, so that infinities and NaNs stand where IEEE arithmetic puts them.
INLINE float plain_sum(const Problem& problem, int p, int q) {
    const Element *x = problem.x + p * problem.x_stride_p, *y = problem.y + q * problem.y_stride_q;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < problem.k && !isnan(sum); ++k)
        sum = fmaf(widen(x[k * problem.x_stride_k]), widen(y[k * problem.y_stride_k]), sum);
    return sum;
}
