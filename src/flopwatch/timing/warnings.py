"""Reasons to doubt a time. Each message gives the symptom, the cause and the remedy."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from flopwatch.devices.limits import Limits
from flopwatch.results.result import Result
from flopwatch.results.statistics import NOISY
from flopwatch.results.units import duration, percent, quantity
from flopwatch.timing.rates import fits_in_cache

DRIFT = 0.05
CONTENDED = 0.1
COARSE = 0.05
SLOWED = 0.98


@dataclass(frozen=True)
class Conditions:
    """What the warnings need to know beyond the result itself."""

    limits: Limits
    uncertainty: float = 0.0
    """Of the timer, in seconds."""
    timer_remedy: str = "Time a larger piece of work"
    contention: float = 0.0
    """The share of their time that our threads waited for a core."""
    top_clock: float | None = None
    warn_launch_bound: bool = True
    """False where only the device's time is of interest, as in a table of kernels."""


def _noisy(result: Result, _: Conditions) -> str | None:
    if (result.spread or 0) <= NOISY:
        return None
    return (
        f"The median is known only to ±{percent(result.spread or 0)}: the calls vary too much for "
        "the time allowed. Raise the budget, or use a quieter machine."
    )


def _shift(values: list[float]) -> float:
    """The change from the first third to the last, if it stands clear of their scatter."""
    third = len(values) // 3
    early, late = sorted(values[:third]), sorted(values[len(values) - third :])
    if not third:
        return 0.0
    trim = third // 10
    apart = early[-1 - trim] < late[trim] or late[-1 - trim] < early[trim]
    return median(late) / median(early) - 1 if apart else 0.0


def _clocks(result: Result) -> list[float]:
    return [clock for clock in (result.telemetry or {}).get("sm_clock", ()) if clock]


def _drift(result: Result, _: Conditions) -> str | None:
    if len(result.turns) >= 12 and abs(change := _shift(result.turns)) > DRIFT:
        return (
            f"The last calls took {percent(abs(change))} {'more' if change > 0 else 'less'} time "
            "than the first: the clock, the temperature or the function's own state changed. "
            "Let the machine settle, and keep each call's work the same."
        )
    clocks = _clocks(result)
    change = _shift(clocks) if len(clocks) > 2 else clocks[-1] / clocks[0] - 1 if clocks else 0
    if change < -DRIFT and not (result.telemetry or {}).get("throttle"):
        return (
            f"The GPU's clock fell by {percent(-change)} during the measurement, so its samples "
            "are not alike. Measure again once the card has settled, or use --sustain."
        )
    return None


def _throttled(result: Result, facts: Conditions) -> str | None:
    reasons, clocks = (result.telemetry or {}).get("throttle"), _clocks(result)
    # A reason can linger after the clock has recovered.
    if not reasons or (clocks and facts.top_clock and min(clocks) > SLOWED * facts.top_clock):
        return None
    fall = f" to {min(clocks) / 1e6:.0f} MHz" if clocks else ""
    return (
        f"The GPU slowed its clock{fall} because of: {', '.join(reasons)}. A power cap is usual "
        "under heavy arithmetic, and --sustain shows the lasting rate; for heat, check the cooling."
    )


def _launch_bound(result: Result, facts: Conditions) -> str | None:
    device, wall = result.seconds or 0, result.wall_seconds or 0
    if not facts.warn_launch_bound or wall <= 2 * device:
        return None
    return (
        f"The caller waits {duration(wall)} for {duration(device)} of GPU work: launching costs "
        "more than running. Fuse or batch the calls, or replay them from a CUDA graph."
    )


def _cache_resident(result: Result, facts: Conditions) -> str | None:
    if result.unit != "B/s" or not fits_in_cache(result, facts.limits):
        return None
    moved, cache = quantity(result.bytes or 0, "B"), quantity(facts.limits.cache, "B")
    return (
        f"The {moved} moved fit in the {cache} "
        "cache, so this is the cache's bandwidth. For memory's, use a cold cache or more data."
    )


def _above_peak(result: Result, facts: Conditions) -> str | None:
    limits, seconds, binding = facts.limits, result.seconds or 1, result.limit
    allowed = limits.slack
    if binding and binding["ceiling"] == "arithmetic" and limits.arithmetic:
        allowed *= max(limits.headroom * limits.arithmetic / binding["peak"], 1)
    if binding and binding["share"] > allowed:
        share, ceiling = binding["share"], binding["ceiling"]
    else:
        share, ceiling = max(
            ((result.flops or 0) / seconds / limits.hard_arithmetic, "arithmetic"),
            ((result.bytes or 0) / seconds / limits.hard_bandwidth, "memory"),
        )
        if share <= 1:
            return None
    return (
        f"The rate is {share:.3g} times what the device's {ceiling} allows: the work is counted "
        "too high, skipped, served from a cache or done in a lower precision. "
        "Check flops and bytes, and give a reference."
    )


def _contended(result: Result, facts: Conditions) -> str | None:
    if others := (result.telemetry or {}).get("other_processes"):
        return (
            f"Other processes ({others}) hold this GPU, and whatever they run slows this down. "
            "Stop them (nvidia-smi on the host lists them), or use another card."
        )
    if facts.contention > CONTENDED:
        return (
            f"Our threads queued for a core {percent(facts.contention)} of the time: other "
            "processes are using the CPU. Multithreaded code suffers most, so ratios may be wrong "
            "too. Stop those processes, or pin this one to cores of its own."
        )
    return None


def _coarse_timer(result: Result, facts: Conditions) -> str | None:
    if facts.uncertainty <= COARSE * (result.seconds or 0):
        return None
    return (
        f"The {result.timer} timer may be off by {duration(facts.uncertainty)} on a call of "
        f"{duration(result.seconds or 0)}, which is too short for it. {facts.timer_remedy}."
    )


_CHECKS: dict[str, Callable[[Result, Conditions], str | None]] = {
    "noisy": _noisy,
    "drift": _drift,
    "throttled": _throttled,
    "launch-bound": _launch_bound,
    "cache-resident": _cache_resident,
    "above-peak": _above_peak,
    "contended": _contended,
    "coarse-timer": _coarse_timer,
}


def add_warnings(result: Result, facts: Conditions) -> None:
    """Add the warnings about timing. Those about the answer come from its check."""
    for code, check in _CHECKS.items():
        if message := check(result, facts):
            result.warn(code, message)
