"""The GPU's stream kernels: their variants, the choice among them, and their launches."""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flopwatch.devices import cuda
from flopwatch.devices.gpu import gpu
from flopwatch.kernels.arrays import View
from flopwatch.kernels.launch import Launch, load
from flopwatch.kernels.nvrtc import Source
from flopwatch.kernels.stream import C_TYPES, REDUCTIONS

_MOST_SUMMING_BLOCKS = 2**16
_PIECES = {16: "uint4", 8: "uint2", 4: "unsigned", 2: "short", 1: "char"}


class Variant(NamedTuple):
    threads: int
    depth: int
    """The 16-byte accesses in flight, for each thread and array."""
    blocks_per_sm: int
    """0 for a block for each chunk."""

    @property
    def name(self) -> str:
        grid = f"{self.blocks_per_sm}sm" if self.blocks_per_sm else "all"
        return f"{self.threads}x{self.depth}-{grid}"


def variants(kernel: str) -> list[Variant]:
    """The usual choice comes first."""
    choices: tuple[tuple[int, ...], ...]
    if kernel in REDUCTIONS:
        usual = Variant(512, 2, 128) if kernel == "dot" else Variant(512, 4, 128)
        choices = ((256, 512, 1024), (2, 4, 8), (4, 32, 64, 128, 256))
    else:
        usual, choices = Variant(256, 1, 0), ((128, 256, 512, 1024), (1, 2, 4), (0, 32))
    others = (Variant(*values) for values in itertools.product(*choices))
    return list(dict.fromkeys([usual, *(v for v in others if v.threads * v.depth <= 4096)]))


def stream_source(kernel: str, dtype: str, variant: Variant) -> Source:
    macros = {"KERNEL": kernel.upper(), "REAL": C_TYPES[dtype], "THREADS": variant.threads}
    return Source("stream/stream.cu", (*macros.items(), ("DEPTH", variant.depth)))


def prepare(
    kernel: str, variant: Variant, inputs: Sequence[View], out: View, scalar: float
) -> Callable[[], None]:
    """A launch on these aligned arrays, on the default stream."""
    arrays = [*inputs, out]
    count = math.prod(arrays[0].shape)
    chunks = count * out.itemsize // (16 * variant.threads * variant.depth) + 1
    most = _MOST_SUMMING_BLOCKS if kernel in REDUCTIONS else 2**31 - 1
    rounds = math.ceil(chunks / min(variant.blocks_per_sm * gpu(out.device).sms or most, most))
    blocks = math.ceil(chunks / rounds) + (kernel in REDUCTIONS)  # one more collects the sums
    real = ctypes.c_float if out.dtype == "float32" else ctypes.c_double
    pointers = [ctypes.c_void_p(a.address) for a in (arrays[0], arrays[len(inputs) - 1], out)]
    function = load(stream_source(kernel, out.dtype, variant), "flopwatch_stream", out.device)
    numbers = [ctypes.c_uint64(count), real(scalar), ctypes.c_int(rounds)]
    launch = Launch(function, (blocks,), variant.threads, [*pointers, *numbers])

    def call() -> None:
        with cuda.using(out.device):
            launch(0)

    return call


def copy_source(width: int) -> Source:
    return Source("stream/copy.cu", (("PIECE", _PIECES[width]),))


def copy_bytes(source: int, to: int, size: int, device: int, stream: int) -> None:
    width = math.gcd(16, source - to)
    head = min(size, -to % width)
    pieces, tail = divmod(size - head, width)
    arguments = [*map(ctypes.c_uint64, (source, to, head, pieces, tail))]
    function = load(copy_source(width), "flopwatch_copy", device)
    with cuda.using(device):
        Launch(function, (pieces * width // 4096 + 1,), 256, arguments)(stream)
