"""Copies between the host and a GPU, and between two GPUs, by the driver's copy engines."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench
from flopwatch.checking.bounds import Judgement
from flopwatch.devices import cpu, cuda
from flopwatch.devices.gpu import find_gpus, gpu, gpu_index
from flopwatch.devices.limits import pcie_bandwidth
from flopwatch.errors import UnavailableError
from flopwatch.workloads import _periodic
from flopwatch.workloads._base import Contender, Count, Data, Layout, Options, Params, Workload

_SIZE = 256_000_000


class _Copy:
    """One end is the heat's GPU. The far end is a buffer on the host or on another GPU."""

    def __init__(self, params: Params, device: str, data: Data) -> None:
        cupy = all_backends()["cupy"].lib
        self._index, self._out = gpu_index(device) or 0, data.outputs[0].array
        source, size = data.inputs[0].array, params["size"]
        self._inward = params["direction"] == "host to device"
        if peer := params.get("peer"):
            self._peer = gpu_index(peer)
            with cupy.cuda.Device(self._peer):
                self._far = cupy.zeros(size, np.uint8)
                cupy.cuda.Device().synchronize()
            with cuda.using(self._index) as cu:  # if refused, the driver goes through the host
                cu.cuCtxEnablePeerAccess(cuda.context(self._peer), 0)
            far = self._far.data.ptr
        else:
            self._peer, pinned = None, params["memory"] == "pinned"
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
        """By the host's clock: the GPU's does not see the staging of pageable memory."""
        start = time.perf_counter()
        for _ in range(count):
            self()
        return time.perf_counter() - start

    def arrived(self) -> list[Stored]:
        if not self._inward:
            self._out.set(self._far if self._peer is None else self._far.get())
        return [Stored(self._out, "uint8")]


class Transfer(Workload):
    name = "transfer"
    options = ("sizes",)
    cache = "warm"

    def cases(self, options: Options, device: str) -> list[Params]:
        routes: list[Params] = [
            {"direction": direction, "memory": memory}
            for direction in ("host to device", "device to host")
            for memory in ("pinned", "pageable")
        ]
        peers = [card.label for card in find_gpus()[0] if card.label != device]
        routes += [{"direction": "device to device", "peer": peer} for peer in peers]
        sizes = options.sizes or [_SIZE]
        return (
            []
            if device == "cpu"
            else [route | {"size": size} for route in routes for size in sizes]
        )

    def backends(self, device: str) -> Sequence[str]:  # noqa: ARG002
        return ("flopwatch",)

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        return [Layout((params["size"],), "uint8")], [Layout((params["size"],), "uint8")]

    def fill(self, params: Params, data: Data, bench: Bench, seed: int) -> None:  # noqa: ARG002
        _periodic.fill(data.inputs[0], bench, seed)

    def count(self, params: Params) -> Count:
        return Count(None, None, None, (params["size"], "B/s"))

    def contender(self, backend: str, params: Params, device: str) -> Contender:
        if backend != "flopwatch":
            raise UnavailableError("transfers go through the driver; use --backend flopwatch")
        if "memory" in params and 3 * params["size"] > cpu.free_memory():
            raise UnavailableError("the host has too little free memory; use a smaller size")
        bind = functools.partial(_Copy, params, device)
        link = None if "peer" in params else pcie_bandwidth(gpu(gpu_index(device) or 0))
        return Contender(
            all_backends()[backend],
            bind,
            loop=lambda data: bind(data).loop,
            collect=_Copy.arrived,
            link=link,
        )

    def judge(
        self,
        params: Params,  # noqa: ARG002
        data: Data,
        bench: Bench,
    ) -> Callable[[Sequence[Stored]], Judgement]:
        block: Any = next(_periodic.periods(data.inputs[0].array, bench))
        return lambda answer: _periodic.judge(answer[0].array, block, bench, 0)


WORKLOAD = Transfer()
