"""CuPy, and cuBLAS through it."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import _strided
from flopwatch.backends._base import ROOM_TO_KEEP, Backend, Buffer, Change, Guarded, Setting
from flopwatch.devices.device import Device
from flopwatch.kernels import arrays

_COMPUTE_DEFAULT, _COMPUTE_TF32 = 1, 7  # CuPy's COMPUTE_TYPE_* values
_WORTH_COMPILING = 2**22  # elements; CuPy compiles each kernel on first use


class CuPy(Backend):
    name = module = "cupy"
    distributions = ("cupy-cuda13x", "cupy-cuda12x", "cupy")
    devices = ("cuda",)
    extra = "cuda13 or cuda12"

    def build_info(self) -> dict[str, Any]:
        from cupy_backends.cuda.api import driver

        return {"cuda": driver.get_build_version()}

    def require(self, device: Device) -> None:
        super().require(device)
        self.lib.cuda.Device(device.ordinal).use()

    def upload(self, values: np.ndarray, device: Device) -> Any:  # noqa: ARG002
        return self.lib.asarray(values)

    def export(self, value: Any) -> Buffer:
        return Buffer(value, str(value.dtype))

    def precision(self, dtype: str) -> dict[str, Any]:
        return {"float32": _COMPUTE_TF32 if dtype == "tf32" else _COMPUTE_DEFAULT}

    def settings(self) -> dict[str, Setting]:
        functions = self.lib._core.get_compute_type, self.lib._core.set_compute_type
        return {"float32": Setting(*(functools.partial(each, np.float32) for each in functions))}

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.ndarray)

    def device_of(self, array: Any) -> Device:
        return Device.cuda(array.device.id)

    def footprint(self, array: Any) -> tuple[int, int]:
        return _strided.footprint(array)

    def to_host(self, array: Any) -> np.ndarray:
        return super().to_host(array.get())

    def overlap(self, first: Any, second: Any) -> bool:
        return arrays.share_memory(arrays.view(first, "an array"), arrays.view(second, "an array"))

    def clone(self, array: Any) -> Any:
        return self.guarded(array, 0).array

    def guarded(self, array: Any, margin: int) -> Guarded:
        with array.device:
            guarded = _strided.zeros_like(array, array.data.ptr, self.lib, margin)
        self.write(guarded.array, array)
        return guarded

    def _computes_on(self, array: Any) -> bool:
        current = array.device.id == self.lib.cuda.runtime.getDevice()
        return bool(current and array.size >= _WORTH_COMPILING and array.dtype.kind in "biufc")

    def changed(self, array: Any, change: Change) -> Any:
        if not self._computes_on(array):
            return super().changed(array, change)
        return self.write(self.clone(array), change(array, self.dtype_of(array)))

    def keep(self, array: Any) -> Any:
        if self._computes_on(array):
            free = self.lib.cuda.runtime.memGetInfo()[0]
            if ROOM_TO_KEEP * array.nbytes < free + self.lib.get_default_memory_pool().free_bytes():
                return array.copy(order="C")
        return self.to_host(array)

    def write(self, array: Any, source: Any) -> Any:
        with array.device:
            array[...] = self.lib.asarray(source, array.dtype)
        return array

    def synchronizer(self, device: Device | None) -> Callable[[], None] | None:
        return self.lib.cuda.Device(device.ordinal).synchronize if device else None

    def seed(self, seed: int) -> None:
        with contextlib.suppress(ImportError, RuntimeError):  # cuRAND is optional, as a GPU is
            self.lib.random.set_random_state(self.lib.random.RandomState(seed))

    def random_state(self) -> Callable[[], None]:
        """Make a function that undoes `seed`. Getting the generator would create a CUDA context."""
        generators = self.lib.random._generator._random_states
        before = dict(generators)

        def restore() -> None:
            generators.clear()
            generators.update(before)

        return restore

    def peak_memory(self, call: Callable[[], Any], device: Device) -> int | None:
        changes = [0]

        class Watch(self.lib.cuda.MemoryHook):  # type: ignore[name-defined,misc]
            name = "flopwatch"

            def malloc_postprocess(self, mem_size: int, **_: int) -> None:
                changes.append(mem_size)

            def free_postprocess(self, mem_size: int, **_: int) -> None:
                changes.append(-mem_size)

        with Watch():
            call()
        self.lib.cuda.Device(device.ordinal).synchronize()
        return max(itertools.accumulate(changes))

    def reduced_precision(self, device: Device) -> bool:
        return device.is_gpu and self.lib._core.get_compute_type(np.float32) == _COMPUTE_TF32


BACKEND = CuPy()
