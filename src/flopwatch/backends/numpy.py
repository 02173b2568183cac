"""NumPy, and the BLAS behind it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from flopwatch.backends import _setup, _strided
from flopwatch.backends._base import SCALAR, Backend, Gemm, Stored


class NumPy(Backend):
    name = module = "numpy"
    devices = ("cpu",)

    def build_info(self) -> dict[str, Any]:
        config = np.show_config(mode="dicts")
        blas = config.get("Build Dependencies", {}).get("blas", {})
        return _setup.as_json_types(
            {
                "blas": {key: blas.get(key) for key in ("name", "version")},
                "compiler": config.get("Compilers", {}).get("c"),
                "simd": config.get("SIMD Extensions"),
            }
        )

    def adopt(self, stored: Stored) -> Any:
        return stored.array

    def export(self, value: Any) -> Stored:
        return Stored(np.asarray(value), str(value.dtype))

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        if case.dtype in {"float64", "float32", "float16", "int32"}:
            return np.matmul
        return super().matmul(case, device)

    def stream(self, kernel: str, dtype: str, device: str) -> Callable[..., Any]:  # noqa: ARG002
        def triad(a: Any, b: Any, out: Any) -> Any:  # NumPy has no single pass for it
            return np.add(a, np.multiply(b, SCALAR, out), out)

        return _strided.streams(np, triad)[kernel]

    def dense(self) -> Callable[[Any, Any, Any, bool], Any]:
        return _strided.dense(np)

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def dtype_of(self, array: Any) -> str:
        """Whatever its byte order."""
        return str(array.dtype.name if array.dtype.kind in "iufc" else array.dtype)

    def footprint(self, array: Any) -> tuple[int, int]:
        return _strided.footprint(array)

    def overlap(self, first: Any, second: Any) -> bool:
        return bool(np.shares_memory(first, second))

    def clone(self, array: Any) -> Any:
        if type(array) is not np.ndarray or array.dtype.hasobject:
            return array.copy(order="K")
        room, offset = _strided.room_for(array, array.ctypes.data, np)
        return self.write(np.ndarray(array.shape, array.dtype, room, offset, array.strides), array)

    def write(self, array: Any, source: Any) -> Any:
        array[...] = source
        return array

    @contextlib.contextmanager
    def random_state(self) -> Iterator[None]:
        state = np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


BACKEND = NumPy()
