"""From a time and a count of work to a rate and its share of the limit."""

from dataclasses import dataclass

from flopwatch.devices.limits import Limits
from flopwatch.results.result import Result


@dataclass(frozen=True)
class Work:
    """What one call does."""

    flops: float | None = None
    bytes: float | None = None
    """Read plus written."""
    precision: str | None = None
    """The arithmetic whose peak applies."""
    counted: tuple[float, str] | None = None
    """What the rate counts and its unit, if neither of the above."""

    @property
    def amount(self) -> tuple[float, str] | None:
        """What the rate counts, and its unit."""
        if self.counted:
            return self.counted
        if self.flops:
            return self.flops, "FLOP/s"
        return (self.bytes, "B/s") if self.bytes else None


def fits_in_cache(result: Result, limits: Limits) -> bool:
    return result.cache == "warm" and 0 < (result.bytes or 0) <= limits.cache


def binding_ceiling(result: Result, limits: Limits) -> tuple[str, float] | None:
    """The ceiling that allows the least, and the share of it that the result reaches."""
    if not result.seconds or (result.flops and not limits.arithmetic):
        return None  # the unknown ceiling might be the one that binds
    floors = {}
    if result.flops and limits.arithmetic:
        floors["arithmetic"] = result.flops / limits.arithmetic
    if result.bytes and limits.bandwidth and not (floors and fits_in_cache(result, limits)):
        floors["memory"] = result.bytes / limits.bandwidth
    if not floors:
        return None
    ceiling = max(floors, key=lambda name: floors[name])
    return ceiling, floors[ceiling] / result.seconds


def add_rates(result: Result, work: Work, limits: Limits) -> None:
    result.flops, result.bytes = work.flops, work.bytes
    if not work.amount or not result.seconds:
        return
    amount, result.unit = work.amount
    result.rate = amount / result.seconds
    if limits.attainable and (binding := binding_ceiling(result, limits)):
        ceiling, share = binding
        peak = limits.arithmetic if ceiling == "arithmetic" else limits.bandwidth
        result.limit = {"ceiling": ceiling, "peak": peak, "share": share}
    if held := result.sustained:
        held["rate"] = amount / held["seconds"]
        held["energy_per_unit"] = held["energy_per_call"] and held["energy_per_call"] / amount
