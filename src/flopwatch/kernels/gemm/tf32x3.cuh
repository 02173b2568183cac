// float32 accuracy from three TF32 products: high x high, high x low and low x high.
#pragma once
#include "problem.cuh"

// `high` is the value rounded to TF32. Tensor cores ignore the bits of `low` that TF32 lacks.
// An infinity or a NaN leaves a NaN in `low`, which `mend_fragment` then finds in the result.
INLINE void split(u32 value, u32& high, u32& low) {
    high = (value + 0x1000) & 0xffffe000;
    low = __float_as_uint(__uint_as_float(value) - __uint_as_float(high));
}

template <int COUNT>
INLINE bool all_finite(const float* values) {
    float probe = 0;  // stays zero unless an infinity or a NaN meets the zero factor
#pragma unroll
    for (int i = 0; i < COUNT; ++i) probe = fmaf(values[i], 0.0f, probe);
    return probe == 0;
}

// Splitting turns an infinity into NaN. Redo this lane's non-finite results of a stored fragment
// in plain float32, so that infinities and NaNs stand where IEEE arithmetic puts them.
INLINE void mend_fragment(const Problem& problem, int first_p, int first_q) {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
        const int p = first_p + i / 2 * 8, q = first_q + i % 2;
        if (p >= problem.p || q >= problem.q) continue;
        float* result = problem.d + p * problem.d_stride_p + q * problem.d_stride_q;
        if (isfinite(*result)) continue;
        const float* x = problem.x + p * problem.x_stride_p;
        const float* y = problem.y + q * problem.y_stride_q;
        float sum = 0;
#pragma unroll 1
        for (int k = 0; k < problem.k && !isnan(sum); ++k)
            sum = fmaf(x[k * problem.x_stride_k], y[k * problem.y_stride_k], sum);
        *result = sum;
    }
}
