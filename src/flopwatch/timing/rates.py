"""From a time and a count of work to a rate and its share of the limit."""

from dataclasses import dataclass
from typing import Any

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
    link: float | None = None
    """The bandwidth of a link that what is counted must cross."""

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


def binding_ceiling(result: Result, work: Work, limits: Limits) -> dict[str, Any] | None:
    """A result's `limit`: the ceiling that allows the least, and the share reached."""
    if work.flops and not limits.arithmetic:
        return None  # the unknown ceiling might be the one that binds
    demands = {
        "arithmetic": (work.flops, limits.arithmetic),
        "memory": (not fits_in_cache(result, limits) and work.bytes, limits.bandwidth),
        "link": (work.counted and work.counted[0], work.link),
    }
    ceilings: list[dict[str, Any]] = [
        {"ceiling": name, "peak": peak, "share": amount / peak / result.seconds}
        for name, (amount, peak) in demands.items()
        if amount and peak and result.seconds
    ]
    return max(ceilings, key=lambda ceiling: ceiling["share"], default=None)


def add_rates(result: Result, work: Work, limits: Limits) -> None:
    result.flops, result.bytes = work.flops, work.bytes
    if not work.amount or not result.seconds:
        return
    amount, result.unit = work.amount
    result.rate = amount / result.seconds
    result.limit = binding_ceiling(result, work, limits)
    if held := result.sustained:
        held["rate"] = amount / held["seconds"]
        held["energy_per_unit"] = held["energy_per_call"] and held["energy_per_call"] / amount
