"""Copies between the host and a GPU, and between two GPUs, by the driver's copy engines."""

import functools
import time

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import Backend, Buffer
from flopwatch.checking.arrays import ArraySpec, Data
from flopwatch.devices import cpu, cuda
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import find_gpus, gpu
from flopwatch.devices.limits import pcie_bandwidth
from flopwatch.devices.work import Work
from flopwatch.errors import UnavailableError
from flopwatch.runner.axes import Axis, Case, choices
from flopwatch.runner.workload import Implementation, Operator, Workload
from flopwatch.workloads import _periodic

_INWARD, _OUTWARD, _ACROSS = "host to device", "device to host", "device to device"


class _Copy:
    """A copy between the job's GPU and a buffer on the host or on another GPU."""

    def __init__(self, case: Case, device: Device, data: Data) -> None:
        cupy = all_backends()["cupy"].lib
        self._index, self._out = device.ordinal, data.outputs[0].array
        source, size = data.inputs[0].array, case["size"]
        self._inward = case["direction"] == _INWARD
        if peer := case.get("peer"):
            self._peer: int | None = Device(peer).ordinal
            with cupy.cuda.Device(self._peer):
                self._far = cupy.zeros(size, np.uint8)
                cupy.cuda.Device().synchronize()
            with cuda.using(self._index) as cu:  # if refused, the driver goes through the host
                cu.cuCtxEnablePeerAccess(cuda.context(self._peer), 0)
            far = self._far.data.ptr
        else:
            self._peer, pinned = None, case["memory"] == "pinned"
            room = cupy.cuda.alloc_pinned_memory(size) if pinned else bytearray(size)
            self._far = np.frombuffer(room, np.uint8, size)
            self._far[...] = source.get() if self._inward else 0
            far = self._far.ctypes.data
        self._ends = (self._out.data.ptr, far) if self._inward else (far, source.data.ptr)

    def __call__(self) -> "_Copy":
        with cuda.using(self._index) as cu:
            cuda.check(cu.cuMemcpyAsync(*self._ends, self._far.size, 0))
            cuda.check(cu.cuCtxSynchronize())
        return self

    def loop(self, count: int) -> float:
        """Time by the host's clock. The GPU's does not see the staging of pageable memory."""
        start = time.perf_counter()
        for _ in range(count):
            self()
        return time.perf_counter() - start

    def arrived(self) -> list[Buffer]:
        if not self._inward:
            self._out.set(self._far if self._peer is None else self._far.get())
        return [Buffer(self._out, "uint8")]


def _driver(library: Backend, case: Case, device: Device) -> Operator:
    if "memory" in case and 3 * case["size"] > cpu.free_memory():
        raise UnavailableError("the host has too little free memory; use a smaller size")
    bind = functools.partial(_Copy, case, device)
    return Operator(library, bind, loop=lambda data: bind(data).loop, collect=_Copy.arrived)


def _work(direction: str, size: int, device: Device) -> Work:
    link = None if direction == _ACROSS else pcie_bandwidth(gpu(device.ordinal))
    return Work(items=(size, "B/s"), link=link)


def _peers(device: Device) -> list[str]:
    return [str(card.device) for card in find_gpus()[0] if card.device != device]


WORKLOAD = Workload(
    "transfer",
    {"flopwatch": Implementation("flopwatch", _driver)},
    axes={
        "direction": [_INWARD, _OUTWARD, _ACROSS],
        "memory": choices(["pinned", "pageable"], when=lambda direction: direction != _ACROSS),
        "peer": Axis(_peers, parse=None, when=lambda direction: direction == _ACROSS),
        "size": [256_000_000],
    },
    arrays=lambda size: ([ArraySpec((size,), "uint8")], [ArraySpec((size,), "uint8")]),
    work=_work,
    fill=_periodic.fill,
    checker=_periodic.copy_checker,
    devices=("cuda",),
    cache="warm",
    needs_every_gpu=lambda direction: direction == _ACROSS,
)
