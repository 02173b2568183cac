"""Sending users' functions and arrays to a worker, as they are."""

import importlib
import io
import linecache
import pickle
import sys
from typing import Any

import cloudpickle
import numpy as np

from flopwatch.backends import _settings, _strided, all_backends
from flopwatch.errors import InputError, describe


def serialize(value: Any) -> bytes:
    """Pickle a value, keeping closures, notebooks' functions, Triton kernels and arrays' strides.

    It also holds this process's precision switches and thread counts, for `deserialize` to set.
    """
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(value)
    except Exception as error:
        raise InputError(
            f"the function or its arguments cannot be sent to a worker ({describe(error)}); "
            "make such objects in setup."
        ) from error
    return pickle.dumps((_settings.current(), packed.getvalue()))


def deserialize(data: bytes) -> Any:
    """Unpickle a value and apply its settings, importing only the libraries that it uses."""
    settings, packed = pickle.loads(data)
    for backend in all_backends().values():
        if backend.module.encode() in packed and any(key[0] == backend.name for key in settings):
            importlib.import_module(backend.module)
    _settings.apply(settings)  # first, or JAX would narrow float64 arrays as they arrive
    value = pickle.loads(packed)
    _settings.apply(settings)
    return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # PyTorch keeps its views' strides by itself.
        if type(value) is np.ndarray and not value.dtype.hasobject and not value.flags.forc:
            return _restrided, (np.ascontiguousarray(value), value.strides, value.ctypes.data, None)
        if (cupy := sys.modules.get("cupy")) and type(value) is cupy.ndarray:
            return _restrided, (value.get(), value.strides, value.data.ptr, value.device.id)
        if (triton := sys.modules.get("triton")) and isinstance(value, triton.JITFunction):
            file = value.fn.__code__.co_filename
            lines = linecache.getlines(file)
            return _triton_kernel, (value.fn, file, lines, value.do_not_specialize)
        return super().reducer_override(value)


def _restrided(
    values: np.ndarray, strides: tuple[int, ...], address: int, device: int | None
) -> Any:
    layout = np.lib.stride_tricks.as_strided(values, strides=strides, writeable=False)  # never read
    if device is None:
        array = _strided.zeros_like(layout, address, np).array
        array[...] = values
        return array
    import cupy

    with cupy.cuda.Device(device):
        on_device = _strided.zeros_like(layout, address, cupy).array
        on_device[...] = cupy.asarray(values)
    return on_device


def _triton_kernel(function: Any, file: str, lines: list[str], unspecialized: Any) -> Any:
    """Rebuild a Triton kernel with its source text, which for a notebook is in no file."""
    import triton

    function.__code__ = function.__code__.replace(co_filename=file)  # pickling may drop it
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return triton.jit(function, do_not_specialize=unspecialized)
