"""Launching the copy that `flopwatch sweep copy` explores."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from flopwatch.devices import cuda
from flopwatch.errors import UnavailableError
from flopwatch.kernels.launch import Launch, load
from flopwatch.kernels.nvrtc import Source

BARRIERS = ("none", "loop", "end")
LOAD_CACHES = ("ca", "cg", "cs", "lu", "cv")
MOST_ILP = 16
RECORD = ("start", "end", "sm")
"""The 64-bit words of a block's record."""


class Config(NamedTuple):
    blocks: int
    block_size: int
    ilp: int
    barrier: str
    load_cache: str

    def source(self, *, timeline: bool) -> Source:
        """The launch shape is no part of it, so it is not compiled again for each."""
        macros = {"ILP": self.ilp, "BARRIER": self.barrier.upper(), "LOAD": f'"{self.load_cache}"'}
        return Source("stream/sweep.cu", (*macros.items(), ("TIMELINE", int(timeline))))


def prepare(
    config: Config, device: int, source: int, to: int, count: int, records: int = 0
) -> Callable[[], None]:
    """A launch that copies `count` floats between two addresses, on the default stream."""
    for value, limit, what in (
        (config.block_size, cuda.attribute(device, "MAX_THREADS_PER_BLOCK"), "threads in a block"),
        (config.blocks, cuda.attribute(device, "MAX_GRID_DIM_X"), "blocks"),
    ):
        if value > limit:
            raise UnavailableError(f"this card takes at most {limit:,} {what}")
    function = load(config.source(timeline=bool(records)), "flopwatch_sweep_copy", device)
    arguments = [*map(ctypes.c_uint64, (source, to, count, records))]
    launch = Launch(function, (config.blocks,), config.block_size, arguments)

    def call() -> None:
        with cuda.using(device):
            launch(0)

    return call
