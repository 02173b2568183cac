"""NumPy, and the BLAS behind it."""

import functools
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import _strided
from flopwatch.backends._base import Backend, Buffer, Guarded
from flopwatch.devices.device import Device
from flopwatch.results.file import plain


class _NeverWider(np.ndarray):
    """Ignores a wider float in `astype`, and in the `dtype` of a sum or another ufunc."""

    def _at_most_own(self, dtype: Any) -> Any:
        floats = dtype is not None and np.dtype(dtype).kind == self.dtype.kind == "f"
        return min(np.dtype(dtype), self.dtype) if floats else dtype

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return super().astype(self._at_most_own(dtype), *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        def base(arrays: Any) -> tuple[Any, ...]:
            return tuple(np.asarray(a) if isinstance(a, _NeverWider) else a for a in arrays)

        if "dtype" in kwargs:
            kwargs["dtype"] = self._at_most_own(kwargs["dtype"])
        if "out" in kwargs:
            kwargs["out"] = base(kwargs["out"])
        result = getattr(ufunc, method)(*base(inputs), **kwargs)
        return result.view(_NeverWider) if type(result) is np.ndarray else result


class NumPy(Backend):
    name = module = "numpy"
    devices = ("cpu",)

    def build_info(self) -> dict[str, Any]:
        config = np.show_config(mode="dicts")
        blas = config.get("Build Dependencies", {}).get("blas", {})
        return {
            "blas": {key: blas.get(key) for key in ("name", "version")},
            "compiler": plain(config.get("Compilers", {}).get("c")),
            "simd": plain(config.get("SIMD Extensions")),
        }

    def export(self, value: Any) -> Buffer:
        return Buffer(np.asarray(value), str(value.dtype))

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def dtype_of(self, array: Any) -> str:
        """Name the dtype, whatever its byte order."""
        return str(array.dtype.name if array.dtype.kind in "iufc" else array.dtype)

    def footprint(self, array: Any) -> tuple[int, int]:
        return _strided.footprint(array)

    def overlap(self, first: Any, second: Any) -> bool:
        return bool(np.shares_memory(first, second))

    def clone(self, array: Any) -> Any:
        guarded = self.guarded(array, 0)
        return guarded.array if guarded else array.copy(order="K")

    def guarded(self, array: Any, margin: int) -> Guarded | None:
        if type(array) is not np.ndarray or array.dtype.hasobject:
            return None
        guarded = _strided.zeros_like(array, array.ctypes.data, np, margin)
        self.write(guarded.array, array)
        return guarded

    def without_widening(self, array: Any) -> Any:
        plain = type(array) is np.ndarray and array.dtype.kind == "f"
        return array.view(_NeverWider) if plain else array

    def write(self, array: Any, source: Any) -> Any:
        array[...] = source
        return array

    def peak_memory(self, call: Callable[[], Any], device: Device) -> int | None:  # noqa: ARG002
        if tracemalloc.is_tracing():  # the peak is the user's own
            return None
        tracemalloc.start()
        try:
            memory = call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        while isinstance(memory, np.ndarray) and memory.base is not None:
            if not isinstance(memory := memory.base, np.ndarray):
                return None  # another library allocated the answer, unseen
        return peak

    def seed(self, seed: int) -> None:
        np.random.seed(seed)  # noqa: NPY002

    def random_state(self) -> Callable[[], None]:
        return functools.partial(np.random.set_state, np.random.get_state())  # noqa: NPY002


BACKEND = NumPy()
