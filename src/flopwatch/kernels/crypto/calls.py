"""Turning a kernel and its arguments into a call that does nothing else."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from flopwatch.devices import cuda
from flopwatch.devices.cpu import cpu, thread_count
from flopwatch.kernels import native
from flopwatch.kernels.launch import Launch

Call = Callable[[], None]
CPU_PATHS = {"SHA-NI": "sha_ni", "AVX2": "avx2", "plain": None}
"""The best first, with the extension that each needs."""


def cpu_path() -> str:
    return next(path for path, need in CPU_PATHS.items() if not need or need in cpu().extensions)


def cpu_call(name: str, *arguments: Any) -> Call:
    """A function of sha256.c, on all our threads."""
    function = library()[name]
    function.restype = None
    return functools.partial(function, *arguments, thread_count())


def library() -> ctypes.CDLL:
    return native.library("crypto/sha256.c", cpu_path().upper().replace("-", "_"))


def packed(content: bytes) -> Any:
    """A struct to pass by value."""
    return (ctypes.c_ubyte * len(content)).from_buffer_copy(content)


def gpu_call(
    function: Any,
    blocks: int,
    threads: int,
    arguments: Sequence[Any],
    device: int,
    stream: int,
    shared: int = 0,
) -> Call:
    launch = Launch(function, (blocks,), threads, arguments, shared=shared)

    def call() -> None:
        if blocks:
            with cuda.using(device):
                launch(stream)

    return call
