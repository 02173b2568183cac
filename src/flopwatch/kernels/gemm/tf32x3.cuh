// float32 accuracy from three TF32 products: high x high, high x low and low x high.
#pragma once
#include "problem.cuh"

// `high` is the value rounded to TF32. Tensor cores ignore the bits of `low` that TF32 lacks.
// An infinity or a NaN leaves a NaN in `low`, and so in the result; see `plain_result`.
INLINE void split(u32 value, u32& high, u32& low) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(high) : "f"(__uint_as_float(value)));
#else
    high = (value + 0x1000) & 0xffffe000;
#endif
    low = __float_as_uint(__uint_as_float(value) - __uint_as_float(high));
}

INLINE void split(uint4 values, uint4& to_high, uint4& to_low) {
    uint4 high, low;
    split(values.x, high.x, low.x), split(values.y, high.y, low.y);
    split(values.z, high.z, low.z), split(values.w, high.w, low.w);
    to_high = high, to_low = low;
}
