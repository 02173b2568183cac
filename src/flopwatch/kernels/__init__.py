"""Flopwatch's own kernels. Each runs where its arrays live, and never tunes itself unasked."""

from flopwatch.kernels.gemm.matmul import matmul
from flopwatch.kernels.scratch import release_scratch

__all__ = ["matmul", "release_scratch"]
