"""The CPU's stream kernels, and their pool of pinned threads."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.devices.cpu import cpu, spread_over_cores, thread_count
from flopwatch.errors import UnavailableError
from flopwatch.kernels import choices, native, nvrtc
from flopwatch.kernels.stream import C_TYPES, INPUTS, REDUCTIONS

# In the order in which the C source numbers them. Streaming stores skip the caches, which saves
# reading each line before it is overwritten, and wins where memory is the limit. Where a core's own
# lines in flight are, as on a few cores of a Xeon, prefetching wins, or that with half streamed.
VARIANTS = ("cached", "streaming", "prefetching", "mixed")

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


def variants(kernel: str) -> tuple[str, ...]:
    return ("cached", "prefetching") if kernel in REDUCTIONS else VARIANTS


def variants_for_memory(kernel: str) -> tuple[str, ...]:
    """Those for arrays beyond the last cache. The first is used until another is known better."""
    return variants(kernel) if kernel in REDUCTIONS else VARIANTS[1:]


def usual_variant(kernel: str, touched: int) -> str:
    if touched <= cpu().last_cache:
        return "cached"
    return choices.kept(_key(kernel)) or variants_for_memory(kernel)[0]


def keep_for_memory(kernel: str, variant: str) -> None:
    choices.keep(_key(kernel), variant)


def _key(kernel: str) -> str:
    return f"stream {kernel} {cpu().name} {thread_count()} {nvrtc.fingerprint('stream')}"


def passes(
    kernel: str, variant: str, inputs: Sequence[np.ndarray], out: np.ndarray, scalar: float
) -> Callable[[int], float]:
    """A function that makes some passes over these aligned arrays, and returns their time."""
    arrays = [*inputs, out]
    if any(array.ctypes.data % 64 or not array.flags.c_contiguous for array in arrays):
        raise ValueError("the arrays must be contiguous and aligned to 64 bytes")
    stream, number = library(str(out.dtype)).stream, list(INPUTS).index(kernel)
    a, b, to = (array.ctypes.data for array in (arrays[0], arrays[len(inputs) - 1], out))
    way = VARIANTS.index(variant)
    return lambda count: float(stream(number, way, a, b, to, arrays[0].size, scalar, count))


def touch_first(array: np.ndarray) -> None:
    """Have each thread touch its own share, which places those pages in its nearest memory."""
    passes("write", "cached", [], array, 0)(1)


def copy_bytes(source: int, to: int, size: int) -> None:
    library().copy_bytes(source, to, size, VARIANTS.index(usual_variant("copy", 2 * size)))
