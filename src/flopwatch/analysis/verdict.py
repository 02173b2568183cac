"""Decides who won a race, and which result is a device's best."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from flopwatch.results.cases import is_side_by_side
from flopwatch.results.labels import short_labels
from flopwatch.results.result import GPU_TIMERS, Result
from flopwatch.results.statistics import Interval, hull, median_interval
from flopwatch.results.ticks import ratio_with_ticks
from flopwatch.results.units import duration

MARGIN = 1.01
"""A winner's whole interval lies beyond this ratio."""
TOO_WIDE = 1.2
"""A tie says little if its interval's ends are further apart than this."""
_CLEARLY_LONGER, _MUCH_LONGER = 1.1, 1.5
WORK_NOT_DONE = {"unwaited", "cached", "changed-arguments"}


class Verdict(str):
    """A sentence, with its facts as attributes.

    `ratio` is the runner-up's time over the leader's, and `interval` is its 95% interval.
    `winner` is None in a tie.
    """

    __slots__ = ("interval", "ratio", "tie", "winner")
    winner: str | None
    tie: bool
    ratio: float | None
    interval: Interval | None


def _verdict(
    text: str, winner: str | None, ratio: float | None = None, interval: Interval | None = None
) -> Verdict:
    verdict = Verdict(text)
    verdict.winner, verdict.ratio, verdict.interval = winner, ratio, interval
    verdict.tie = winner is None and ratio is not None
    return verdict


def race_title(result: Result) -> str | None:
    """The title that one race's results share. With other params it is another race."""
    if result.race is None or result.kind == "hat":  # there, params tell the variants apart
        return result.race
    return " ".join([result.race, *(f"{key}={value}" for key, value in result.params.items())])


def trusted_rate(result: Result) -> tuple[bool, float]:
    """A sort key for the best rate. A rate above the peak, or from the cache, ranks last."""
    codes = {warning.code for warning in result.warnings}
    return codes.isdisjoint({"above-peak", "cache-resident"}), result.rate or 0


def time_ratio(slow: Result, fast: Result) -> tuple[float, Interval]:
    """One result's time over another's. Turns taken side by side are paired, to cancel drift."""
    if len(slow.turns) == len(fast.turns) > 1 and len(slow.repeats) == len(fast.repeats) <= 1:
        ratios = [a / b for a, b in zip(slow.turns, fast.turns, strict=True)]
        ratio = median(ratios)
        return ratio, ratio_with_ticks(median_interval(ratios), ratio, slow, fast)
    assert slow.seconds
    assert fast.seconds
    ratio = slow.seconds / fast.seconds
    a, b = slow.interval or [slow.seconds] * 2, fast.interval or [fast.seconds] * 2
    return ratio, hull((a[0] / b[1], a[1] / b[0]), (ratio, ratio))


def judge_race(results: Sequence[Result], labels: Sequence[str]) -> Verdict:
    finishers = [(label, r) for label, r in zip(labels, results, strict=True) if r.ok and r.seconds]
    finishers.sort(key=lambda finisher: finisher[1].seconds or 0)
    if not finishers:
        return _verdict("No contender finished.", None)
    if len(finishers) == 1:
        failed = [label for label, r in zip(labels, results, strict=True) if r.status == "failed"]
        others = failed[0] if len(failed) == 1 else f"{len(failed):,} others"
        ending = f"; {others} failed" if failed else ""
        return _verdict(f"Only {finishers[0][0]} finished{ending}.", finishers[0][0])

    # Paired turns rank the contenders more reliably than their medians do.
    leader = min(finishers, key=lambda finisher: time_ratio(finisher[1], finishers[0][1])[0])
    gaps = [(*time_ratio(r, leader[1]), label) for label, r in finishers if r is not leader[1]]
    ratio, (low, high), second = min(gaps, key=lambda gap: gap[1][0])
    figures = f"(95% interval {low:.3f} to {high:.3f})"
    if len(timers := {str(result.timer) for _, result in finishers}) > 1:
        figures += f", but by different timers ({' and '.join(sorted(timers))})"
    elif len(bases := {result.basis for _, result in finishers} - {None}) > 1:
        figures += f", but on different bases ({' and '.join(sorted(map(str, bases)))})"
    runner_up = second, dict(finishers)[second]
    if low > MARGIN:
        text = f"{leader[0]} is faster than {second}, by a ratio of {ratio:.3f} {figures}."
        text += _callers_wait(leader, runner_up, ratio)
        if codes := [each.code for each in leader[1].warnings if each.code in WORK_NOT_DONE]:
            text += f" {leader[0]} has the warning {codes[0]}, so this may mean nothing."
        return _verdict(text, leader[0], ratio, (low, high))
    tie = "It is a tie" if high / low < TOO_WIDE else "It is a tie, but too noisy to say much"
    text = f"{tie}: {second} takes {ratio:.3f} times as long as {leader[0]} {figures}."
    text += _callers_wait(leader, runner_up, ratio)
    return _verdict(text, None, ratio, (low, high))


def _callers_wait(leader: tuple[str, Result], runner_up: tuple[str, Result], ratio: float) -> str:
    """A sentence on the caller's wait, if it tells another story than the GPU's `ratio`."""
    (name, own), (rival, theirs) = leader, runner_up
    if own.timer not in GPU_TIMERS or not (own.wall_seconds and theirs.wall_seconds):
        return ""
    wait, other = duration(own.wall_seconds), duration(theirs.wall_seconds)
    if own.wall_seconds > _CLEARLY_LONGER * theirs.wall_seconds:
        return f" But the caller waits longer for {name}: {wait}, against {other} for {rival}."
    if theirs.wall_seconds > _MUCH_LONGER * ratio * own.wall_seconds:
        return f" The caller waits much longer for {rival}: {other}, against {wait}."
    return ""


def judge_run(results: Sequence[Result]) -> Verdict | None:
    """The verdict of a run. It has none unless several results did the same work."""
    if len(results) < 2 or len({_work(result) for result in results if result.ok}) > 1:
        return None
    # A screening is too brief to compare with a final.
    finalists = [r for r in results if r.stage != "screening" or not r.ok]
    compared = finalists if sum(result.ok for result in finalists) > 1 else results
    return judge_race(compared, short_labels(compared))


def _work(result: Result) -> tuple[Any, ...]:
    """What identifies a result's work: its counts or, without them, its params.

    The params of a search or of a HAT function are only tuning, and do not change the work.
    """
    if is_side_by_side(result):  # hashes are neither `flops` nor `bytes`
        return result.name, result.key[-1]
    counted = result.flops or result.bytes or result.stage or result.kind == "hat"
    return result.flops, result.bytes, race_title(result), None if counted else result.key[-1]
