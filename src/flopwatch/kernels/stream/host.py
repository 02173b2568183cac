"""The CPU's stream kernels, and their pool of pinned threads."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.devices.cpu import cpu, spread_over_cores, thread_count
from flopwatch.errors import UnavailableError
from flopwatch.kernels import native
from flopwatch.kernels.stream import C_TYPES, INPUTS

VARIANTS = ("cached", "streaming")
"""Streaming stores skip the caches, which saves reading each line before it is overwritten."""

_started: dict[tuple[str, ...], int] = {}  # the process in which each build's pool runs
_starting = threading.Lock()


def library(dtype: str = "float32") -> Any:
    """`FLOPWATCH_PLAIN_C=1` takes the path that any CPU can."""
    macros = (f"REAL={C_TYPES[dtype]}", *["PLAIN"] * bool(os.environ.get("FLOPWATCH_PLAIN_C")))
    with _starting:
        built = native.library("stream/stream.c", *macros)
        if _started.get(macros) != os.getpid():
            number, size, pointer = ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p
            built.stream.argtypes = [number, number, *[pointer] * 3, size, ctypes.c_double, size]
            built.copy_bytes.argtypes = [pointer, pointer, size, number]
            built.probe_arithmetic.argtypes = [size]
            built.stream.restype = built.probe_arithmetic.restype = ctypes.c_double
            cores = spread_over_cores(thread_count())
            if not built.start_pool((number * len(cores))(*cores), len(cores)):
                raise UnavailableError("no thread could be started; raise the limit on processes")
            _started[macros] = os.getpid()
    return built


def usual_variant(touched: int) -> str:
    return "streaming" if touched > cpu().last_cache else "cached"


def passes(
    kernel: str, variant: str, inputs: Sequence[np.ndarray], out: np.ndarray, scalar: float
) -> Callable[[int], float]:
    """A function that makes some passes over these aligned arrays, and returns their time."""
    arrays = [*inputs, out]
    if any(array.ctypes.data % 64 or not array.flags.c_contiguous for array in arrays):
        raise ValueError("the arrays must be contiguous and aligned to 64 bytes")
    stream, number = library(str(out.dtype)).stream, list(INPUTS).index(kernel)
    a, b, to = (array.ctypes.data for array in (arrays[0], arrays[len(inputs) - 1], out))
    streaming = variant == "streaming"
    return lambda count: float(stream(number, streaming, a, b, to, arrays[0].size, scalar, count))


def touch_first(array: np.ndarray) -> None:
    """Have each thread touch its own share, which places those pages in its nearest memory."""
    passes("write", "cached", [], array, 0)(1)


def copy_bytes(source: int, to: int, size: int) -> None:
    library().copy_bytes(source, to, size, usual_variant(2 * size) == "streaming")
