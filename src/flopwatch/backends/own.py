"""Flopwatch's own kernels."""

import importlib.util
from collections.abc import Callable
from typing import Any

from flopwatch import __version__
from flopwatch.backends._base import Backend, Gemm, Stored
from flopwatch.errors import UnavailableError
from flopwatch.kernels import arrays, matmul
from flopwatch.kernels.gemm.layout import ITEMSIZES


class Own(Backend):
    name = module = "flopwatch"
    devices = ("cuda",)
    extra = "cuda13 or cuda12"

    @property
    def installed(self) -> bool:
        return bool(importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core"))

    def version(self) -> str:
        return __version__

    def adopt(self, stored: Stored) -> Any:
        return arrays.view(stored.array, "an array")._replace(dtype=stored.dtype)

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:  # noqa: ARG002
        if case.dtype not in ITEMSIZES:
            raise UnavailableError(f"our GEMM takes only {', '.join(ITEMSIZES)}")
        return matmul


BACKEND = Own()
