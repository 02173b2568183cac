// Epilogue: writes 16 x 8 fragments straight from registers to D.
//
// Macros from the host: D_ALONG_P (is p the axis along which D is stored?) and D_WIDE (may
// 8 bytes along it be stored at once?). At a few microseconds a product, every instruction here
// shows, so each case has its own code.
#pragma once
#include "problem.cuh"

INLINE u32 transposed(u32 pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// Two lanes with neighbouring pairs of two runs trade, so that each has four values of one run.
INLINE uint2 traded(u32 first, u32 second) {
    const bool odd = threadIdx.x % 2;
    const u32 received = __shfl_xor_sync(~0u, odd ? first : second, 1);
    return odd ? make_uint2(received, second) : make_uint2(first, received);
}

// Recomputes this lane's results that are not finite.
INLINE void recompute(const Problem& problem, int first_p, int first_q, int fragments, int apart) {
#pragma unroll 1
    for (int i = 0; i < 4 * fragments; ++i) {
        const int p = first_p + i / 2 % 2 * 8, q = first_q + i / 4 * apart + i % 2;
        if (p >= problem.p || q >= problem.q) continue;
        Result* result = problem.d + p * problem.d_stride_p + q * problem.d_stride_q;
        if (!isfinite(widen(*result))) *result = round_one(plain_result(problem, p, q));
    }
}

// Where a lane stores its share of a warp's fragments, which span `width` columns from (p, q).
struct Destination {
    int p, q;
    Result* first;
    i64 down, across;
    int upper, lower;  // the columns within D, for the lane's two rows

    INLINE Destination(const Problem& problem, int p, int q, int width) : p(p), q(q) {
        constexpr bool QUADS = D_WIDE && ELEMENT != FLOAT32;
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        if (!QUADS) p += g, q += 2 * t;
        else if (D_ALONG_P) p += t % 2 * 8 + t / 2 * 4, q += g;
        else p += t % 2 * 8 + g, q += t / 2 * 4;

        down = D_WIDE && D_ALONG_P ? 1 : problem.d_stride_p;
        across = D_WIDE && !D_ALONG_P ? 1 : problem.d_stride_q;
        first = problem.d + p * down + q * across;
        const int columns = min(problem.q - q, width);
        upper = p < problem.p ? columns : 0, lower = p + 8 < problem.p ? columns : 0;
    }

    // Keeps the compiler from putting off the arithmetic until the stores.
    INLINE void pin() {
        asm volatile("" : "+l"(first), "+r"(upper)::"memory");
        if (!D_WIDE) asm volatile("" : "+r"(lower));
        __builtin_assume(__isGlobal(first));
    }
};

// A whole warp stores at most MOST fragments, APART columns from each other. It returns whether this
// lane's values were all finite.
template <int MOST, int APART = 8>
INLINE bool write_fragments(const Problem& problem, const Destination& destination, float* sums) {
    scale_and_bias_fragments<MOST, APART>(problem, destination.p, destination.q, sums);
    [[maybe_unused]] auto [p, q, to, down, across, upper, lower] = destination;
    float probe = 0;  // stays zero unless an infinity or a NaN meets a zero factor

#pragma unroll
    for (int i = 0; i < MOST; ++i, to += APART * across) {
        const float* values = sums + 4 * i;
        const int column = i * APART;
#if ELEMENT == FLOAT32 && D_WIDE && !D_ALONG_P
        if (column < upper) *reinterpret_cast<float2*>(to) = make_float2(values[0], values[1]);
        if (column < lower) *reinterpret_cast<float2*>(to + 8 * down) = make_float2(values[2], values[3]);
#elif ELEMENT != FLOAT32 && D_WIDE
        const u32 top = round_pair(values[0], values[1]), bottom = round_pair(values[2], values[3]);
        const uint2 quad = D_ALONG_P ? traded(transposed(top), transposed(bottom)) : traded(top, bottom);
        if (column < upper) *reinterpret_cast<uint2*>(to) = quad;
#else
#pragma unroll
        for (int j = 0; j < 4; ++j)
            if (column + j % 2 < (j < 2 ? upper : lower)) to[j / 2 * 8 * down + j % 2 * across] = round_one(values[j]);
#endif
#pragma unroll
        for (int j = 0; j < 4; ++j) probe = fmaf(values[j], 0.0f, probe);
    }
    return probe == 0;
}

// The same, and float32 results that are not finite are recomputed.
template <int MOST, int APART = 8>
INLINE void store_fragments(const Problem& problem, const Destination& to, float* sums, int count = MOST) {
    const bool finite = write_fragments<MOST, APART>(problem, to, sums);
    if (ELEMENT == FLOAT32 && !finite) recompute(problem, to.p + threadIdx.x % 32 / 4, to.q + threadIdx.x % 4 * 2, count, APART);
}

template <int COUNT>
INLINE void store_fragments(const Problem& problem, int p, int q, float* sums) {
    store_fragments<COUNT>(problem, Destination(problem, p, q, 8 * COUNT), sums);
}
