"""The lines under a table: how it was measured, and what failed, was skipped or is in doubt."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from flopwatch.analysis.speedups import Speedup
from flopwatch.results import units
from flopwatch.results.result import Result

MARK = "*"
_TIMERS = {
    "cupti": "the GPU's own timestamps (CUPTI)",
    "events": "CUDA events",
    "host": "the host's clock",
}


def mark(result: Result) -> str:
    """A mark for a figure that has warnings, or else a space to keep digits aligned."""
    return MARK if result.warnings else " "


def rate_cell(result: Result | None, scale: float) -> str:
    if result is None:
        return ""
    return units.figure(result.rate / scale) + mark(result) if result.rate else f"{result.status} "


def time_cell(result: Result | None) -> str:
    if result is None:
        return ""
    return units.duration(result.seconds) + mark(result) if result.seconds else f"{result.status} "


def ratio_cell(speedup: Speedup | None) -> str:
    return f"{speedup.mark} {units.ratio(speedup.ratio)}".lstrip() if speedup else ""


def ratios_legend(results: Sequence[Result], shown: Iterable[Speedup | None]) -> str:
    baseline = next(result.baseline for result in results if result.baseline is not None)
    marks = {speedup.mark for speedup in shown if speedup}
    return (
        f"Ratios are to {baseline}; above 1 is faster."
        + " In a tie, neither is clearly 1% faster." * ("tie" in marks)
        + ' "tie?" is too noisy to tell.' * ("tie?" in marks)
    )


def memory_cell(result: Result, least: int = 10**6) -> str:
    peak = result.peak_memory
    return units.quantity(peak, "B") if peak is not None and peak >= least else ""


def limit(result: Result) -> str:
    """The share of the binding limit, such as `93% of memory`."""
    binding = result.limit
    if not binding:
        return ""
    measured = "measured " if binding.get("measured") else ""
    return f"{units.percent(binding['share'])} of {measured}{binding['ceiling']}"


def method(results: Sequence[Result]) -> str:
    """How the results were timed, in a sentence."""
    timed = [result for result in results if result.ok and result.timer]

    def either(field: str, words: str) -> str:
        values = dict.fromkeys(str(value) for r in timed if (value := getattr(r, field)))
        return words.format(" or ".join(_TIMERS.get(v, v) for v in values)) if values else ""

    how = (
        ", as the time for which it was busy" * any(result.basis == "busy" for result in timed)
        + either("cache", ", {} cache")
        + either("eviction", " (by {})")
        + either("threads", ", threads: {}")
    )
    return f"{either('timer', 'Timed by {}')}{how}." if timed else ""


def remarks(results: Sequence[Result], labels: Sequence[str]) -> list[str]:
    """List failures, skips and warnings. Similar ones share a line, with a count."""
    found: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for result, label in zip(results, labels, strict=True):
        if not result.ok:
            # Skips differ only in their figures; each distinct failure deserves its own line.
            reason = result.reason or "no reason was given"
            gist = reason if result.status == "failed" else "".join(filter(str.isalpha, reason))
            found[result.status.capitalize(), result.backend, gist].append((label, reason))
        for warning in result.warnings:
            found[(f"{MARK} {warning.code}",)].append((label, warning.message))

    warnings_last = sorted(found.items(), key=lambda item: item[0][0].startswith(MARK))
    return [
        f"{heading}, {label}{units.and_more(len(others))}: {text}"
        for (heading, *_), ((label, text), *others) in warnings_last
    ]
