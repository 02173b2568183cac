"""Our GEMM. docs/gemm-kernels.md describes the strategies and how one is chosen."""
