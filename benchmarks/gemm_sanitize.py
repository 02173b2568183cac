"""Runs one variant of every kind on exactly sized allocations, for compute-sanitizer to watch.

    compute-sanitizer --tool memcheck --report-api-errors no python benchmarks/gemm_sanitize.py
    compute-sanitizer --tool racecheck python benchmarks/gemm_sanitize.py

Dtypes may be named after the script. API errors are left out because NVIDIA's bindings ask
the driver for functions newer than it.
"""

import sys

import cupy
import numpy as np

from flopwatch.devices.gpu import gpu
from flopwatch.kernels.gemm.candidates import candidates
from flopwatch.kernels.gemm.matmul import multiply
from flopwatch.workloads.gemm import product_of

CASES = [(24, 1000, 1736, "NN"), (1203, 35, 521, "NN"), (2101, 1416, 520, "TN"), (70, 90, 9, "NT")]
CASES += [(3, 1000, 520, "NN"), (13, 1001, 520, "NT"), (1001, 5, 521, "NN"), (60, 1000, 520, "NT")]
CASES += [(21, 72, 8300, "NN"), (2100, 1413, 72, "NN")]

cupy.cuda.set_allocator(None)  # a pool would hide an overrun
rng = np.random.default_rng(0)
for dtype in sys.argv[1:] or ("float16", "float32"):
    for m, n, k, op in CASES:
        a = rng.standard_normal((m, k) if op[0] == "N" else (k, m)).astype(dtype)
        b = rng.standard_normal((k, n) if op[1] == "N" else (n, k)).astype(dtype)
        left, right = (
            cupy.asarray(x) if t == "N" else cupy.asarray(x).T
            for x, t in zip((a, b), op, strict=True)
        )
        expected = left.get().astype(float) @ right.get().astype(float)
        product = product_of({"m": m, "n": n, "k": k, "op": op, "dtype": dtype})
        paths = {False, gpu(0).capability == (9, 0)}
        variants = [v for hopper in paths for v in candidates(product, gpu(0).sms, hopper=hopper)]
        variants = [v for v in variants if v.strategy == "deep"] or variants  # the rest take long
        for variant in {(v.strategy, v.swap, v.pair, v.splits > 1): v for v in variants}.values():
            got = multiply(left, right, None, variant).get()
            assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected), variant
            print(dtype, m, n, k, op, variant.name)
