"""From the calls of a few profiled steps to rows, each with its floor."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple

from flopwatch.devices.device import Device
from flopwatch.devices.limits import Limits
from flopwatch.explaining.counting import ARITHMETIC
from flopwatch.explaining.fusion import find_chains
from flopwatch.explaining.trace import Call, Step
from flopwatch.results.explanation import Row
from flopwatch.results.grouping import grouped

_LATENCY = 1e-6  # no call is shorter, however little it does
_SLOWEST_START = 50e-6  # a call that takes longer is not just starting
_CLOCK_DOUBT = 1.05


class Floor(NamedTuple):
    """The seconds that each of a device's limits demands."""

    arithmetic: float = 0
    memory: float = 0
    link: float = 0


@dataclasses.dataclass(frozen=True)
class Roof:
    """A device's limits, as they apply to a call."""

    device: Device
    limits: Callable[[str | None], Limits]
    """For each precision."""
    link: float | None = None
    tf32_in_cudnn: bool = False
    uuid: str | None = None

    def precision(self, call: Call) -> str:
        kind, dtype = call.count.kind, call.count.dtype
        if dtype.startswith("float8"):
            return "float8"
        if dtype != "float32" or self.device.is_cpu or kind not in ARITHMETIC:
            return dtype
        if kind == "attention":
            return "tf32x3"
        in_cudnn = kind in {"convolution", "recurrent"}
        return "tf32" if (self.tf32_in_cudnn if in_cudnn else call.tf32) else dtype

    def floor(self, call: Call) -> Floor | None:
        """Give a call's floor. None if its work is unknown, or a limit that might bind it."""
        count, bandwidth = call.count, self.limits(None).bandwidth
        if count.bytes is None:
            return None
        if call.transfer and count.read:
            sent = min(
                count.read[-1], count.bytes - count.read[-1]
            )  # a cast may come first or last
            return Floor(link=sent / self.link) if self.link else None
        if not count.bytes:
            return Floor()
        peak = (
            self.limits(self.precision(call)).arithmetic if count.kind in ARITHMETIC else math.inf
        )
        return (
            Floor((count.flops or 0) / peak, count.bytes / bandwidth)
            if peak and bandwidth
            else None
        )

    def seconds(self, call: Call) -> float:
        return (call.host_time if self.device.is_cpu else call.kernel_time) / 1e9


class Group(NamedTuple):
    """A row, and the calls of one step that it stands for."""

    row: Row
    calls: list[Call]


def make_rows(steps: Sequence[Step], roof: Roof, scale: float = 1) -> list[Group]:
    """Group the last step's calls. A row's time is the median of the steps, times `scale`."""

    def key(call: Call) -> tuple[Any, ...]:
        module, count = _layers_merged(call.place.module), call.count
        return (
            call.name,
            count.shape,
            roof.precision(call),
            module,
            call.place.phase,
            count.bytes is None,
        )

    by_step = [grouped(filter(roof.seconds, step.calls), key) for step in steps]
    kept = {id(c): chain.remaining for chain in find_chains(steps[-1].calls) for c in chain.calls}
    groups = []
    for labels, calls in by_step[-1].items():
        alike = (own for step in by_step if len(own := step.get(labels, ())) == len(calls))
        times = [scale * sum(map(roof.seconds, own)) for own in alike]
        kernels: Counter[str] = Counter()
        for start, end, name, _ in (kernel for call in calls for kernel in call.kernels):
            kernels[name] += end - start
        row = Row(
            operator=labels[0],
            shape=labels[1],
            dtype=labels[2],
            module=_common_name({call.place.module for call in calls}),
            phase=labels[4],
            calls=len(calls),
            seconds=median(times),
            spread_seconds=max(times) - min(times),
            flops=_total(call.count.flops for call in calls),
            bytes=_total(call.count.bytes for call in calls),
            kernel=max(kernels, key=kernels.__getitem__, default=""),
        )
        # A clone changes no value, so a program can do without it.
        shares = [0 if call.name == "aten::clone" else kept.get(id(call), 1) for call in calls]
        groups.append(Group(_with_floor(row, calls, roof, sum(shares) / len(shares)), calls))
    return groups


def _with_floor(row: Row, calls: list[Call], roof: Roof, needed: float) -> Row:
    """Add its floor and its bound to a row.

    `needed` is the share of the row's traffic that a better program would still have.
    """
    floors = [floor for call in calls if (floor := roof.floor(call))]
    if len(floors) < len(calls):
        return dataclasses.replace(
            row, bound="unknown work" if row.bytes is None else "unknown limit"
        )
    seconds, demands = sum(map(max, floors)), Floor(*map(sum, zip(*floors, strict=True)))
    bound = Floor._fields[demands.index(max(demands))]
    if seconds > row.seconds:
        limits = roof.limits(row.dtype if demands.arithmetic else None)
        uncached = demands.memory - row.calls * limits.cache / (limits.bandwidth or math.inf)
        least = max(demands.arithmetic / limits.headroom, uncached, demands.link)
        if least > row.seconds * limits.slack * _CLOCK_DOUBT:
            return dataclasses.replace(row, bound="beats the limit", gain_seconds=0)
        if bound == "memory" and uncached < row.seconds:
            bound = "in cache"
    elif not seconds or (
        seconds < _LATENCY * row.calls and row.seconds < _SLOWEST_START * row.calls
    ):
        bound = "latency"
    gain = row.seconds - needed * min(seconds, row.seconds)
    return dataclasses.replace(row, floor_seconds=seconds, gain_seconds=gain, bound=bound)


def _total(values: Iterable[float | None]) -> float | None:
    known = [*values]
    return None if None in known else sum(filter(None, known))


@functools.lru_cache(4096)
def _layers_merged(module: str) -> str:
    return ".".join("*" if part.isdigit() else part for part in module.split("."))


def _common_name(modules: set[str]) -> str:
    """`layers.*.mlp` for modules that differ in a number."""
    columns = zip(*(module.split(".") for module in modules), strict=True)
    return ".".join(parts[0] if len({*parts}) == 1 else "*" for parts in columns)
