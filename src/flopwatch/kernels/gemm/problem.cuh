// The product as every GEMM kernel sees it, and how results leave the registers.
//
// Kernels compute D[p][q] = sum over k of X[p][k] * Y[q][k]. The host maps C = A B onto that
// either way round (X = A, or X = B transposed), so a short dimension can always be q.
//
// Macros from the host: ELEMENT, the operands' type, and BIAS, the axis along which a bias runs.
#pragma once

#define FLOAT16 1
#define BFLOAT16 2
#define FLOAT32 3
#define FLOAT8 4  // e4m3, with scales and a bfloat16 result

#define BIAS_ALONG_P 1
#define BIAS_ALONG_Q 2
#ifndef BIAS
#define BIAS 0
#endif

#define INLINE __device__ __forceinline__

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#if ELEMENT == FLOAT32
using Element = float;
using Result = float;
#define PTX_TYPE "tf32"
#elif ELEMENT == FLOAT8
using Element = unsigned char;
using Result = unsigned short;
#define PTX_TYPE "e4m3"
#else
using Element = unsigned short;
using Result = unsigned short;
#if ELEMENT == FLOAT16
#define PTX_TYPE "f16"
#else
#define PTX_TYPE "bf16"
#endif
#endif

// Tiles advance along k by one 128-byte line, the width of the shared-memory swizzle.
constexpr int LINE = 128;
constexpr int TILE_K = LINE / sizeof(Element);

// Mirrored by `Problem` in arguments.py. Strides count elements.
struct Problem {
    const Element *x, *y;
    Result* d;
    const Result* bias;
    const float *x_scale, *y_scale;
    i64 x_stride_p, x_stride_k, y_stride_q, y_stride_k, d_stride_p, d_stride_q;
    int p, q, k;
    int store_width;  // elements that one aligned store along D's rows or columns may write
    int x_scale_stride, y_scale_stride;  // 1 with a scale for each row, 0 with one for all
};

INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Byte offset within a tile of 128-byte lines, whose 16-byte pieces are permuted line by line.
constexpr u32 swizzled(int line, int byte) { return line * LINE + (byte ^ (line % 8 * 16)); }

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

// ---- Programmatic dependent launch

// A kernel may start while the one before it still runs. It calls this before it touches memory.
INLINE void wait_for_last_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once a thread of every block has called this.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// ---- Conversions

INLINE float widen_float16(unsigned short value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
    return wide;
}

INLINE u32 round_to_float16(float first, float second) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}

#if ELEMENT == FLOAT32
INLINE Result round_one(float value) { return value; }
INLINE float widen(float value) { return value; }
#else
INLINE u32 round_pair(float first, float second) {
    if (ELEMENT == FLOAT16) return round_to_float16(first, second);
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}
INLINE Result round_one(float value) { return round_pair(value, 0.0f); }
INLINE float widen(Result value) { return ELEMENT == FLOAT16 ? widen_float16(value) : __uint_as_float(u32(value) << 16); }
#endif

#if ELEMENT == FLOAT8
INLINE float widen(Element value) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)value));
    return widen_float16(pair);
}
#endif

// ---- From sums to results

// Applies the scales and the bias, if the product has them, to the sum for D[p][q].
INLINE float scale_and_bias(const Problem& problem, int p, int q, float sum) {
    if (ELEMENT == FLOAT8) sum = sum * problem.x_scale[p * problem.x_scale_stride] * problem.y_scale[q * problem.y_scale_stride];
    if (BIAS) sum += widen(problem.bias[BIAS == BIAS_ALONG_P ? p : q]);
    return sum;
}

// Requests what that will read, so that the epilogue does not wait for memory.
INLINE void prefetch_scales_and_bias(const Problem& problem, int p, int q) {
    [[maybe_unused]] const auto prefetch = [](const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); };
    p = min(p, problem.p - 1), q = min(q, problem.q - 1);
    if (ELEMENT == FLOAT8) prefetch(problem.x_scale + p * problem.x_scale_stride), prefetch(problem.y_scale + q * problem.y_scale_stride);
    if (BIAS) prefetch(problem.bias + (BIAS == BIAS_ALONG_P ? p : q));
}

// A warp's sums come in 16 x 8 fragments, whose corners are (p, q + APART i). Lane 4g + t holds four
// values of each: columns 2t and 2t + 1 of row g, then of row g + 8.
template <int COUNT, class Load, class Combine>
INLINE void combine_with_rows(const Problem& problem, int p, float* sums, Load load, Combine combine) {
    const int upper = p + threadIdx.x % 32 / 4;
    const float values[] = {load(min(upper, problem.p - 1)), load(min(upper + 8, problem.p - 1))};
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) sums[i] = combine(sums[i], values[i / 2 % 2]);
}

// Each column's value is loaded by one lane and passed round, so that all the loads are in flight at once.
template <int COUNT, int APART, class Load, class Combine>
INLINE void combine_with_columns(const Problem& problem, int q, float* sums, Load load, Combine combine) {
    const int lane = threadIdx.x % 32;
    float values[(COUNT + 3) / 4];
#pragma unroll
    for (int i = 0; i < (COUNT + 3) / 4; ++i) values[i] = load(min(q + (4 * i + lane / 8) * APART + lane % 8, problem.q - 1));
#pragma unroll
    for (int i = 0; i < 2 * COUNT; ++i) {
        const float value = __shfl_sync(~0u, values[i / 8], i / 2 % 4 * 8 + lane % 4 * 2 + i % 2);
        float* upper = sums + i / 2 * 4 + i % 2;
        upper[0] = combine(upper[0], value), upper[2] = combine(upper[2], value);
    }
}

INLINE float times(float a, float b) { return a * b; }
INLINE float plus(float a, float b) { return a + b; }

template <int COUNT, int APART = 8>
INLINE void scale_and_bias_fragments(const Problem& problem, int p, int q, float* sums) {
    [[maybe_unused]] const auto bias = [&](int index) { return widen(problem.bias[index]); };
    if constexpr (ELEMENT == FLOAT8) {
        combine_with_rows<COUNT>(problem, p, sums, [&](int row) { return problem.x_scale[row * problem.x_scale_stride]; }, times);
        combine_with_columns<COUNT, APART>(problem, q, sums, [&](int row) { return problem.y_scale[row * problem.y_scale_stride]; }, times);
    }
    if constexpr (BIAS == BIAS_ALONG_P) combine_with_rows<COUNT>(problem, p, sums, bias, plus);
    if constexpr (BIAS == BIAS_ALONG_Q) combine_with_columns<COUNT, APART>(problem, q, sums, bias, plus);
}

// D[p][q] by plain multiply-adds. Splitting operands, or keeping a sum's remainder, turns an infinity
// into NaN, so a float32 result that is not finite is recomputed by this.
INLINE float plain_result(const Problem& problem, int p, int q) {
    const Element *x = problem.x + p * problem.x_stride_p, *y = problem.y + q * problem.y_stride_q;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < problem.k && !isnan(sum); ++k)
        sum = fmaf(widen(x[k * problem.x_stride_k]), widen(y[k * problem.y_stride_k]), sum);
    return scale_and_bias(problem, p, q, sum);
}

// Adds `part` to `sum`, and leaves in `part` what that addition rounded away.
INLINE void add_keeping_remainder(float& sum, float& part) {
    const float total = sum + part;
    part -= total - sum;
    sum = total;
}
