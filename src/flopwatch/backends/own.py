"""Flopwatch's own kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch import __version__
from flopwatch.backends._base import Backend, Gemm, Stored
from flopwatch.errors import UnavailableError
from flopwatch.kernels import arrays, native, nvrtc
from flopwatch.kernels.gemm.layout import ITEMSIZES
from flopwatch.kernels.gemm.matmul import matmul


class Own(Backend):
    name = module = "flopwatch"

    def require(self, device: str) -> None:
        if device == "cpu":
            native.compiler()
        else:
            nvrtc.version()

    def version(self) -> str:
        return __version__

    def adopt(self, stored: Stored) -> Any:
        if isinstance(stored.array, np.ndarray):
            return stored.array
        return arrays.view(stored.array, "an array")._replace(dtype=stored.dtype)

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        if device == "cpu":
            raise UnavailableError("our GEMM runs only on a GPU")
        if case.dtype not in ITEMSIZES:
            raise UnavailableError(f"our GEMM takes only {', '.join(ITEMSIZES)}")
        return matmul


BACKEND = Own()
