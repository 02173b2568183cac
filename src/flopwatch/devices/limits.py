"""What a device can do at best."""

from dataclasses import dataclass

from flopwatch.devices.cpu import cpu
from flopwatch.devices.gpu import Gpu

# Dense operations for each SM and clock, from NVIDIA's architecture white papers.
_PRECISIONS = ("float64", "float32", "tf32", "float16", "bfloat16", "int8", "float8")
_PER_CLOCK = {
    (7, 0): (64, 128, None, 1024, None, None, None),
    (7, 5): (4, 128, None, 1024, None, 2048, None),
    (8, 0): (128, 128, 1024, 2048, 2048, 4096, None),
    (8, 6): (4, 256, 512, 1024, 1024, 2048, None),
    (8, 9): (4, 256, 512, 1024, 1024, 2048, 2048),
    (9, 0): (256, 256, 2048, 4096, 4096, 8192, 8192),
}

# No core comes near these: 6 GHz with a matrix unit, and three cache lines in each clock.
_CORE_ARITHMETIC = 6e9 * 4096
_CORE_BANDWIDTH = 6e9 * 192


@dataclass(frozen=True)
class Limits:
    arithmetic: float | None
    """In FLOP/s."""
    bandwidth: float | None
    """Of main memory, in B/s."""
    cache: int
    """The last cache's size."""
    attainable: bool = True
    """False for bounds that only show a rate to be impossible, and give no share."""


def gpu_limits(card: Gpu, precision: str | None) -> Limits:
    """`precision` is a dtype, or `tf32x3` for float32 made of three TF32 products."""
    known = dict(zip(_PRECISIONS, _PER_CLOCK.get(card.capability, ()), strict=False))
    per_clock: float | None = known.get(precision or "")
    if precision == "tf32x3" and (single := known.get("tf32")):
        per_clock = single / 3
    arithmetic = per_clock and per_clock * card.sms * card.clock
    return Limits(arithmetic or None, card.bandwidth or None, card.l2)


def cpu_limits() -> Limits:
    cores = cpu().logical_cores
    return Limits(cores * _CORE_ARITHMETIC, cores * _CORE_BANDWIDTH, cpu().last_cache, False)
