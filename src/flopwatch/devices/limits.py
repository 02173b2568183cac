"""What a device can do at best."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from flopwatch.cards import model
from flopwatch.devices.cpu import cpu, free_memory
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import Gpu, gpu
from flopwatch.devices.nvml import nvml

_THREE_PRODUCTS = {"tf32x3": "tf32", "fp16x3": "float16"}
_MOST_PER_CLOCK = 16384  # of any SM so far, in 8 bits
_PROBE_ERROR = 1.1
_USUAL_BOOST = 1.25  # of a GeForce over its nominal clock, if NVML cannot say

# No core comes near these: 6 GHz with a matrix unit, and three cache lines in each clock.
_CORE_ARITHMETIC = 6e9 * 4096
_CORE_BANDWIDTH = 6e9 * 192
_SM_BYTES_PER_CLOCK = 256  # twice what an SM's L1 delivers

_GPU_ARRAY_BYTES = 1_600_000_000

# Payload for each lane and second, by generation.
_PCIE_LANE = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}


@dataclass(frozen=True)
class Limits:
    """An unknown ceiling is None."""

    arithmetic: float | None
    """In FLOP/s."""
    bandwidth: float | None
    """Of main memory, in B/s."""
    cache: int
    """The last cache's size."""
    slack: float = 1.0
    """The factor by which a true rate may exceed a ceiling."""
    hard_arithmetic: float = math.inf
    hard_bandwidth: float = math.inf
    """Bounds that hold for any precision and any cache. They only show a rate to be impossible."""
    clock: float | None = None
    """The clock that `arithmetic` is for. At a higher one, it rises in proportion."""
    headroom: float = 1.0
    """The factor by which boosting or a faster mode may let a true rate exceed `arithmetic`."""
    measured: bool = False
    """Whether a GPU's `arithmetic` comes from a probe."""


def gpu_limits(
    card: Gpu,
    precision: str | None,
    top_clock: float | None = None,
    probe: Callable[[str], float | None] = lambda _precision: None,
) -> Limits:
    """Give a GPU's ceilings.

    `precision` is a dtype, or `tf32x3` or `fp16x3` for float32 made of three products.

    `top_clock` is the highest that the card can boost to. `probe` measures a precision's
    operations for each SM and clock, and is asked only for what the table of cards lacks.
    """
    known, unit = model(card.name, card.capability), _THREE_PRODUCTS.get(precision or "", precision)
    listed = known.rates.get(unit or "")
    measured = probe(unit) if unit and not listed else None
    # Without tensor cores, as on a GTX 1660, the instruction is emulated and plain code is faster.
    per_clock = listed or (measured and max(measured, known.rates.get("float32", 0)))
    if per_clock and unit != precision:
        per_clock /= 3

    boost = _USUAL_BOOST if "RTX" in card.name else 1
    headroom = max(top_clock / card.clock, 1) if top_clock and card.clock else boost
    if unit in known.doubled or (measured and unit in {"float16", "float8"}):
        headroom *= 2
    most = max(known.rates.values()) if "float16" in known.rates else _MOST_PER_CLOCK
    clocks = card.sms * card.clock
    return Limits(
        arithmetic=per_clock * clocks if per_clock and clocks else None,
        bandwidth=card.bandwidth or None,
        cache=card.l2,
        hard_arithmetic=4 * most * clocks or math.inf,
        hard_bandwidth=_SM_BYTES_PER_CLOCK * clocks or math.inf,
        clock=card.clock,
        headroom=headroom * (_PROBE_ERROR if measured else 1),
        measured=bool(measured),
    )


def cpu_bounds() -> Limits:
    """What is known of a CPU without measuring it."""
    cores = cpu().logical_cores
    return Limits(
        None, None, cpu().last_cache, 1.0, cores * _CORE_ARITHMETIC, cores * _CORE_BANDWIDTH
    )


def pcie_bandwidth(card: Gpu) -> float | None:
    """The best one-way B/s that the card and its slot allow. None without PCIe."""
    link = nvml().sensor(card.uuid).describe()
    if card.integrated or link["c2c"] or not model(card.name).pcie:
        return None
    return _PCIE_LANE.get(link["pcie_generation_max"], 0) * (link["pcie_width_max"] or 0) or None


def streaming_bytes(device: Device) -> int:
    """The size of an array that measures main memory.

    It is well past the last cache, and halved until three arrays fit in free memory twice over.
    """
    if device.is_cpu:
        size = min(max(4 * cpu().last_cache, 2**27), 2**30, psutil.virtual_memory().total // 8)
        free = free_memory()
    else:
        card, size = gpu(device.ordinal), _GPU_ARRAY_BYTES
        used = nvml().sensor(card.uuid).read().memory_used or 0
        free = (free_memory() if card.integrated else card.memory - used) - 2**31
    while 6 * size > free and size > 2**24:
        size //= 2
    return size
