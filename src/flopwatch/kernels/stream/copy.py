"""`copy`, for NumPy, PyTorch and CuPy arrays."""

import math
import sys
from typing import Any

import numpy as np

from flopwatch.errors import InputError
from flopwatch.kernels import arrays
from flopwatch.kernels.arrays import View
from flopwatch.kernels.stream import device, host

_CPU = -1


def copy(source: Any, out: Any = None) -> Any:
    """Copy an array, on the CPU or the GPU where it lives. Returns `out`, or a new array.

    Any length, dtype and alignment will do. On a GPU it runs on the library's current stream and
    does not wait. Arrays with gaps, or with different orders, are left to their own library.
    """
    read = _view(source, "source")
    if out is None:
        out = (
            np.empty_like(source)
            if isinstance(source, np.ndarray)
            else arrays.empty_like(source, read.shape)
        )
    written = _view(out, "out")
    if (read.shape, read.dtype, read.device) != (written.shape, written.dtype, written.device):
        raise InputError(f"source is {_words(read)} and out is {_words(written)}; make them alike.")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only; pass an array that can be written.")
    size = math.prod(read.shape) * read.itemsize
    if not size:
        return out
    if arrays.share_memory(read, written):
        raise InputError("out overlaps source; give it memory of its own.")

    if not (_order(read) and _order(read) == _order(written)):
        out[...] = source
    elif read.device == _CPU:
        host.copy_bytes(read.address, written.address, size)
    else:
        stream = arrays.current_stream(source, read.device)
        device.copy_bytes(read.address, written.address, size, read.device, stream)
    return out


def _view(array: Any, role: str) -> View:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        if array.is_conj() or array.is_neg():
            raise InputError(
                f"{role} is a lazy view; call .resolve_conj() and .resolve_neg() first."
            )
        if array.is_cpu:
            dtype = str(array.dtype).removeprefix("torch.")
            return View(
                array.data_ptr(), tuple(array.shape), array.stride(), dtype, array.itemsize, _CPU
            )
    if not isinstance(array, np.ndarray):
        return arrays.view(array, role)
    if (
        array.dtype.hasobject
        or not array.itemsize
        or any(s % array.itemsize for s in array.strides)
    ):
        raise InputError(f"{role} holds objects or is a field of a record; copy it with NumPy.")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(array.ctypes.data, array.shape, strides, str(array.dtype), array.itemsize, _CPU)


def _order(array: View) -> list[int] | None:
    """The axes from the fastest to the slowest, or None if the elements leave gaps."""
    axes = sorted((i for i, n in enumerate(array.shape) if n > 1), key=lambda i: array.strides[i])
    expected = 1
    for axis in axes:
        if array.strides[axis] != expected:
            return None
        expected *= array.shape[axis]
    return axes or [0]


def _words(array: View) -> str:
    place = "the CPU" if array.device == _CPU else f"GPU {array.device}"
    return f"{array.dtype} {array.shape} on {place}"
