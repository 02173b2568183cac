"""Time a function, check its answer, and see its share of what the machine can do."""

import numpy as np

import flopwatch

n = 512
a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
result = flopwatch.measure(
    np.matmul,
    args=(a, b),
    reference=lambda a, b: a.astype(np.float64) @ b,
    flops=2 * n**3,
    budget=0.3,
)
print(result)
result.raise_on_failure()
