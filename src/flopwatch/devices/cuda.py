"""The CUDA driver: checked calls, and the primary context that every framework shares."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from flopwatch.devices import cpu
from flopwatch.errors import FlopwatchError, UnavailableError

EXTRA_REMEDY = "install Flopwatch with its cuda13 extra (cuda12 for a CUDA 12 driver)"


class CudaError(FlopwatchError):
    """A driver call failed."""


@functools.cache
def driver() -> Any:
    """NVIDIA's bindings, initialised."""
    try:
        from cuda.bindings import driver as bindings
    except ImportError:
        raise UnavailableError(f"NVIDIA's CUDA bindings are missing; {EXTRA_REMEDY}") from None
    try:
        check(bindings.cuInit(0))
    except RuntimeError:
        raise UnavailableError("no NVIDIA driver is installed") from None
    except CudaError as error:
        raise UnavailableError(f"the NVIDIA driver offers no GPU ({error})") from None
    return bindings


def check(returned: tuple[Any, ...]) -> Any:
    """The value of a driver call, which the bindings return behind a status."""
    if returned[0]:
        raise CudaError(returned[0].name)
    return returned[1] if len(returned) > 1 else None


def attribute(index: int, name: str) -> int:
    """A device attribute, named without its `CU_DEVICE_ATTRIBUTE_` prefix."""
    cu = driver()
    which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cu.cuDeviceGetAttribute(which, index)))


@functools.cache
def context(index: int) -> Any:
    return check(driver().cuDevicePrimaryCtxRetain(index))


class _Current:
    def __init__(self, index: int) -> None:
        self._cu, self._context = driver(), context(index)

    def __enter__(self) -> Any:
        check(self._cu.cuCtxPushCurrent(self._context))
        return self._cu

    def __exit__(self, *_: object) -> None:
        self._cu.cuCtxPopCurrent()


@functools.cache
def using(index: int) -> _Current:
    """Make a GPU current for this thread, and give the bindings. Every launch goes through it."""
    return _Current(index)


@contextlib.contextmanager
def preparing(index: int) -> Iterator[Any]:
    """As `using`, for one-off set-up that must not spoil a graph capture under way."""
    with using(index) as cu:
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        previous = check(cu.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield cu
        finally:
            cu.cuThreadExchangeStreamCaptureMode(previous)


def synchronize(index: int) -> None:
    """Wait for every stream of a GPU."""
    with using(index) as cu:
        check(cu.cuCtxSynchronize())


def free_memory(index: int) -> int:
    if attribute(index, "INTEGRATED"):  # the driver would count the page cache as taken
        return cpu.free_memory()
    with using(index) as cu:
        return int(check(cu.cuMemGetInfo()))


def active_devices() -> list[int]:
    """The GPUs that this process has begun to use. Asking does not start CUDA."""
    try:
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        from cuda.bindings import driver as cu
    except (OSError, ImportError, AttributeError):
        return []
    status, count = cu.cuDeviceGetCount()
    return [] if status else [i for i in range(count) if cu.cuDevicePrimaryCtxGetState(i)[2]]
