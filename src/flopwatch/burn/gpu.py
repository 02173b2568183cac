"""Filling and comparing arrays on a GPU, in the default stream. Only mismatches reach the host."""

import ctypes
from collections.abc import Sequence
from typing import Any

from flopwatch.burn.bits import MOST_COMPARISONS, Mismatch, Rewrite
from flopwatch.checking.arrays import ArrayFactory, on_host
from flopwatch.devices import cuda
from flopwatch.devices.gpu import gpu
from flopwatch.kernels.launch import Launch, load
from flopwatch.kernels.nvrtc import Source

SOURCE = Source("burn.cu")
_THREADS, _BLOCKS_PER_SM, _PAIR = 256, 16, 16


class GpuBits:
    def __init__(self, factory: ArrayFactory) -> None:
        self._cupy, self._index = factory.xp, factory.device.ordinal
        self._mismatches = self._cupy.zeros((MOST_COMPARISONS, 4), "uint64")
        self._comparisons = 0
        self._events: list[tuple[Any, Any]] = []

    def _launch(self, name: str, *arguments: int) -> None:
        function = load(SOURCE, f"flopwatch_{name}", self._index)
        grid = (_BLOCKS_PER_SM * gpu(self._index).sms,)
        with cuda.using(self._index):
            Launch(function, grid, _THREADS, [*map(ctypes.c_uint64, arguments)])(0)

    def _next_mismatch(self) -> int:
        """The address at which the next comparison records what it finds."""
        self._comparisons += 1
        return int(self._mismatches[self._comparisons - 1].data.ptr)

    def randomize(self, array: Any, seed: int, mask: int, fixed: int) -> None:
        self._launch("randomize", array.data.ptr, array.nbytes // _PAIR, seed, mask, fixed)

    def compare(self, answer: Any, expected: Any) -> None:
        addresses = answer.data.ptr, expected.data.ptr
        sizes = answer.nbytes // _PAIR, 8 * answer.itemsize
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        start.record()
        self._launch("compare", *addresses, *sizes, self._next_mismatch())
        end.record()
        self._events.append((start, end))

    def rewrite(self, blocks: Sequence[Rewrite]) -> None:
        for block, old, new in blocks:
            place = block.data.ptr, block.nbytes // _PAIR
            self._launch("repattern", *place, *(old or (0, 0)), *new, self._next_mismatch())

    def collect(self) -> tuple[list[Mismatch], float]:
        cuda.synchronize(self._index)
        rows = on_host(self._mismatches[: self._comparisons]).tolist() if self._comparisons else []
        if found := [Mismatch(number, *row) for number, row in enumerate(rows) if row[0]]:
            self._mismatches.fill(0)
        seconds = sum(self._cupy.cuda.get_elapsed_time(*pair) for pair in self._events) / 1e3
        self._comparisons, self._events = 0, []
        return found, seconds
