"""Adds up the steps of a burn's tests, into results and checks."""

import dataclasses
from collections.abc import Sequence
from statistics import median

from flopwatch.analysis.acceptance import IN_LINE, LEAST_KEPT, known_burn_rate
from flopwatch.analysis.burn import (
    FAILED,
    KNOWN_RATE,
    MEMORY,
    NOT_CHECKED,
    PASSED,
    WARNING,
    Check,
    name_of_test,
    span,
)
from flopwatch.burn.jobs import Step
from flopwatch.burn.progress import Progress
from flopwatch.burn.series import Series
from flopwatch.devices.device import CPU
from flopwatch.devices.nvml import Reading
from flopwatch.errors import WRONG
from flopwatch.results.result import Result
from flopwatch.results.statistics import median_interval
from flopwatch.results.units import percent

_READINGS = ("sm_clock", "memory_clock", "power", "temperature")
_FEWEST_POINTS, _SHORTEST = 4, 0.5  # and seconds, of one test
_LEAST_KEPT_ON_A_CPU = 0.4
_LEAST_OF_KNOWN = 0.75  # as in DCGM
_RATE = "sustained rate"


class Record:
    """All that one test has done on one device."""

    def __init__(self, blank: Step) -> None:
        self.name, self._step = name_of_test(blank), blank
        self.progress, self.series = Progress(), Series()
        self._best: dict[str, float] = {}
        self.skipped: str | None = None
        self.crash: str | None = None

    def add(self, step: Step, start: float, reading: Reading, *, timed: bool = True) -> None:
        """Add a step that began `start` seconds into the burn."""
        if step.status == "failed":
            self.crash = f"at {span(start)}, it {step.reason}"
        elif step.status == "skipped":
            self.skipped = step.reason
        elif not timed:
            faults = [(0.0, words) for _, words in step.progress.faults]
            self._step = step
            self.progress.add(
                dataclasses.replace(step.progress, faults=faults, elapsed=0, working=0), 0
            )
        else:
            assert step.seconds
            self._step, rate = step, (step.flops or step.bytes or 0) / step.seconds
            self.progress.add(step.progress, start)
            rates = {"rate": rate, "uncontended": rate / (1 - step.contention)}
            if rate > self._best.get("rate", 0):
                self._best = rates
            readings = {name: getattr(reading, name) for name in _READINGS}
            self.series.add({"time": start + step.progress.elapsed, **rates, **readings})

    @property
    def check(self) -> Check:
        done, is_memory = self.progress, self.name == MEMORY
        name = MEMORY if is_memory else f"{self.name} products"
        count = f"{done.calls:,} pass{'es' * (done.calls != 1)}" if is_memory else f"{done.calls:,}"
        faults = [f"at {span(moment)}, {words}" for moment, words in done.faults]
        faults += filter(None, [self.crash])
        if done.wrong:
            return Check(name, FAILED, f"{WRONG} in {done.wrong:,} of {count}", faults)
        if self.crash:
            return Check(name, FAILED, "it stopped, which ended this device's burn", faults)
        if self.skipped or not done.elapsed:  # setting up is no test of a hot device
            return Check(name, NOT_CHECKED, self.skipped or "the burn ended too soon")
        if is_memory:
            return Check(name, PASSED, f"{count} over {self._step.note}")
        return Check(
            name, PASSED, f"{count} right to the bit, {done.exact:,} of them by exact answers"
        )

    @property
    def result(self) -> Result:
        """Make the test's result. Its rate is the median of the second half of the burn."""
        kept = ("kind", "name", "backend", "device", "params", "unit", "flops", "bytes", "threads")
        result = Result(**{name: getattr(self._step, name) for name in kept}, timer="host")
        rates, check = self.series.known("rate"), self.check
        result.telemetry = {name: self.series[name] for name in ("time", "rate", *_READINGS)}
        if check.outcome == FAILED:
            result.fail(reason_of(check))
        elif check.outcome == NOT_CHECKED:
            result.skip(check.detail)
        else:
            work = result.flops or result.bytes or 0
            result.samples = [work / rate for rate in rates[len(rates) // 2 :]]
            result.seconds, result.error = median(result.samples), 0.0
            result.interval = [*median_interval(result.samples)]
            result.rate, result.note = work / result.seconds, check.detail
        return result

    @property
    def is_timed(self) -> bool:
        """Has it run for long enough to tell its rate at the end from that at the start?"""
        return len(self.series["rate"]) >= _FEWEST_POINTS and self.progress.elapsed >= _SHORTEST

    def kept(self, name: str = "rate") -> float:
        """The sustained rate or, if it is lower, that at the end, as a share of the best.

        The end's is the highest in the last eighth of the burn, so that one bad moment is no sag.
        """
        rates = self.series.known(name)
        sustained, last = median(rates[len(rates) // 2 :]), max(rates[-max(2, len(rates) // 8) :])
        return min(sustained, last) / self._best[name]

    @property
    def has_sagged(self) -> bool:
        """Whether the rate fell by more than other processes or guests on the core can explain."""
        least = _LEAST_KEPT_ON_A_CPU if self._step.device == CPU else LEAST_KEPT
        return self.kept("uncontended") < least


def reason_of(check: Check) -> str:
    return f"{check.name}: {check.detail}" + "".join(f"; {first}" for first in check.faults[:1])


def rate_checks(records: Sequence[Record], card: str | None, memory: float = 0) -> list[Check]:
    """Judge each test's rate against its own best, and against a healthy card's of this model.

    `memory` is the card's size in bytes.
    """
    timed = sorted((record for record in records if record.is_timed), key=Record.kept)
    if not timed:
        return [Check(_RATE, NOT_CHECKED, "the burn was too short")]
    sagging = [record for record in timed if record.kept() < LEAST_KEPT]
    words = {each: f"{each.name} kept {percent(each.kept())} of its best rate" for each in sagging}
    if unexplained := [words[each] for each in sagging if each.has_sagged]:
        others = f", and {len(unexplained) - 1} more under half" * bool(unexplained[1:])
        own = Check(_RATE, FAILED, f"it sagged: {unexplained[0]}{others}")
    elif sagging:
        own = Check(_RATE, WARNING, f"{words[sagging[0]]}, but other work may share the CPU")
    elif brief := [each.name for each in records if each.progress.calls and not each.is_timed]:
        own = Check(_RATE, NOT_CHECKED, f"the burn was too short for {', '.join(brief)}")
    else:
        own = Check(_RATE, PASSED, f"each test kept {percent(timed[0].kept())} or more of its best")
    return [own, *([_against_known([r.result for r in timed], card, memory)] if card else [])]


def _against_known(results: Sequence[Result], card: str, memory: float) -> Check:
    """Compare each test's rate with a healthy card's.

    One slow mode fails no card, since another version of cuBLAS may have a slower kernel.
    A pass over less than half of the memory, which it reads and writes, is too short to compare.
    """
    shares = {
        name_of_test(result): result.rate / known
        for result in results
        if result.rate and (known := known_burn_rate(result, card))
        if result.flops or (result.bytes or 0) >= memory
    }
    if not shares:
        return Check(KNOWN_RATE, NOT_CHECKED, "there are no known rates to compare with")
    worst, usual = min(shares, key=shares.__getitem__), median(shares.values())
    failed = min(usual, shares.get(MEMORY, 1)) < _LEAST_OF_KNOWN
    outcome = FAILED if failed else WARNING if shares[worst] < IN_LINE else PASSED
    detail = (
        f"{percent(usual)} of a healthy card's; the lowest is {worst}, {percent(shares[worst])}"
    )
    return Check(KNOWN_RATE, outcome, detail)
