"""CuPy, and cuBLAS through it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from flopwatch.backends import _strided
from flopwatch.backends._base import SCALAR, Backend, Gemm, Stored
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.errors import UnavailableError
from flopwatch.kernels import arrays

_COMPUTE_DEFAULT, _COMPUTE_TF32 = 1, 7  # CuPy's COMPUTE_TYPE_* values


class CuPy(Backend):
    name = module = "cupy"
    distributions = ("cupy-cuda13x", "cupy-cuda12x", "cupy")
    devices = ("cuda",)
    extra = "cuda13 or cuda12"

    def build_info(self) -> dict[str, Any]:
        from cupy_backends.cuda.api import driver

        return {"cuda": driver.get_build_version()}

    def require(self, device: str) -> None:
        super().require(device)
        self.lib.cuda.Device(gpu_index(device)).use()

    def adopt(self, stored: Stored) -> Any:
        return stored.array

    def upload(self, values: np.ndarray, device: str) -> Any:  # noqa: ARG002
        return self.lib.asarray(values)

    def export(self, value: Any) -> Stored:
        return Stored(value, str(value.dtype))

    @contextlib.contextmanager
    def precision(self, dtype: str) -> Iterator[None]:
        core = self.lib._core
        before = core.get_compute_type(np.float32)
        core.set_compute_type(np.float32, _COMPUTE_TF32 if dtype == "tf32" else _COMPUTE_DEFAULT)
        try:
            yield
        finally:
            core.set_compute_type(np.float32, before)

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        if case.dtype == "tf32" and gpu(gpu_index(device) or 0).capability < (8, 0):
            raise UnavailableError("TF32 needs compute capability 8.0; use float32")
        if case.dtype in {"float64", "float32", "tf32", "float16", "int32"}:
            return self.lib.dot  # type: ignore[no-any-return]
        return super().matmul(case, device)

    def stream(self, kernel: str, dtype: str, device: str) -> Callable[..., Any]:  # noqa: ARG002
        triad = self.lib.ElementwiseKernel("T a, T b", "T c", f"c = a + T({SCALAR}) * b", "triad")
        return _strided.streams(self.lib, triad)[kernel]

    def dense(self) -> Callable[[Any, Any, Any, bool], Any]:
        return _strided.dense(self.lib)

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.ndarray)

    def device_of(self, array: Any) -> str:
        return f"cuda:{array.device.id}"

    def footprint(self, array: Any) -> tuple[int, int]:
        return _strided.footprint(array)

    def to_host(self, array: Any) -> np.ndarray:
        return super().to_host(array.get())

    def overlap(self, first: Any, second: Any) -> bool:
        return arrays.share_memory(arrays.view(first, "an array"), arrays.view(second, "an array"))

    def clone(self, array: Any) -> Any:
        with array.device:
            room, offset = _strided.room_for(array, array.data.ptr, self.lib)
            copy = self.lib.ndarray(array.shape, array.dtype, room.data + offset, array.strides)
        return self.write(copy, array)

    def write(self, array: Any, source: Any) -> Any:
        with array.device:
            array[...] = self.lib.asarray(source, array.dtype)
        return array

    def synchronizer(self, device: str | None) -> Callable[[], None] | None:
        return self.lib.cuda.Device(gpu_index(device)).synchronize if device else None

    def reduced_precision(self, device: str) -> bool:
        return device != "cpu" and self.lib._core.get_compute_type(np.float32) == _COMPUTE_TF32


BACKEND = CuPy()
