"""Starts fresh pairs of processes until every case is decided, or the budget is spent."""

import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from flopwatch.analysis.comparison import Comparison, compare, is_decided
from flopwatch.errors import InputError
from flopwatch.gate.messages import lies_in
from flopwatch.gate.outcomes import Outcomes, identity
from flopwatch.gate.pair import Alternator
from flopwatch.gate.process import SideProcess
from flopwatch.gate.schedule import Schedule
from flopwatch.gate.sides import Request, Sides, describe_code
from flopwatch.results.run import Run

LEAST_BUDGET, BUDGET_PER_UNIT = 60.0, 6.0
_PLANNED_PAIRS = 12
_SHORTEST, _LONGEST = 0.1, 1.0  # the most seconds for a measurement in one pair
_RESERVE = 0.07  # of the budget, for ending the last pair
_PRECISION = 0.25  # of the tolerance


class Session:
    def __init__(
        self, request: Request, sides: Sides, fail_above: float, fail_on: str, budget: float | None
    ) -> None:
        self._request, self._sides, self._budget = request, sides, budget
        self._fail_above, self._fail_on = fail_above, fail_on
        self._outcomes, self._alternator = Outcomes(), Alternator(_PRECISION * fail_above)
        self._began = time.monotonic()
        self._schedule, self._created = Schedule(), datetime.now(UTC)
        self.comparison: Comparison | None = None
        """As of the last pair that has ended."""

    def run(self, step: Callable[[str, int], None]) -> Comparison:
        """Measure and compare. `step` is told what runs, and the percentage of the budget spent."""
        units: list[str] = []
        while units or not self._schedule.pairs:
            self._run_pair(units, step)
            self._require_cases()
            notes = describe_code(self._request, self._sides, self._outcomes.files)
            comparison = compare(*self.runs(), fail_above=self._fail_above, fail_on=self._fail_on)
            comparison.notes += notes
            self.comparison, units = comparison, self._next_units(comparison)
        return comparison

    def runs(self) -> tuple[Run, Run]:
        """What the old and the new side have measured so far."""
        units = [*self._outcomes.by_unit()]
        old = Run([result for _, own, _ in units for result in own], self._outcomes.machines[0])
        new = Run([result for _, _, own in units for result in own], self._outcomes.machines[1])
        for run, side in ((old, self._sides.old), (new, self._sides.new)):
            run.commit, run.dirty = side.checkout
        # A history puts runs in order of date where their commits are the same or unknown.
        for run, moment in ((old, self._created), (new, self._created + timedelta(seconds=1))):
            run.created = f"{moment:%Y-%m-%dT%H:%M:%SZ}"
        return old, new

    def _left(self) -> float:
        return self._began + (self._budget or LEAST_BUDGET) * (1 - _RESERVE) - time.monotonic()

    def _run_pair(self, units: list[str], step: Callable[[str, int], None]) -> None:
        """Run these units while the budget lasts. The first pair runs all, whatever that takes."""
        seed, left, durations = secrets.randbits(31), self._left(), {}
        first = not self._schedule.pairs
        with (
            SideProcess(self._sides.old, seed, first=first) as old,
            SideProcess(self._sides.new, seed, first=first) as new,
        ):
            old.launch()
            new.launch()
            old.collect()
            new.collect()
            start_up = left - self._left()
            units = units or self._all_units(old, new)
            budget = self._budget = self._budget or max(LEAST_BUDGET, BUDGET_PER_UNIT * len(units))
            seconds = min(max(budget / _PLANNED_PAIRS / len(units), _SHORTEST), _LONGEST)
            for done, unit in enumerate(units, 1):
                if (left := self._left()) < 0 and not first:
                    break
                step(f"pair {self._schedule.pairs + 1}: {unit}", round(100 * (1 - left / budget)))
                self._run_unit([old, new], unit, units[done:], seconds)
                durations[unit] = left - self._left()
            old.finish()
            new.finish()
            old.wait()
            new.wait()
        self._schedule.add_pair(durations, start_up)

    def _run_unit(
        self, pair: list[SideProcess], unit: str, later: list[str], seconds: float
    ) -> None:
        hung = sum(process.seconds_hung for process in pair)
        finished = self._alternator.run(pair, unit, later, seconds)
        hung = sum(process.seconds_hung for process in pair) - hung
        self._began += hung  # so that it costs the other cases no time
        for process, own in zip(pair, finished, strict=True):
            for result in own.results:  # the copy's path means nothing to the user
                copy = f"{process.side.start.root}/"
                result.reason = result.reason and result.reason.replace(copy, "")
            if own.stray:
                raise InputError(
                    f"{process.side.title} loaded {own.stray}, not from its own copy; remove "
                    "whatever loads it at start-up or by that path, or name its folder in --path."
                )
        self._outcomes.add(unit, finished)

    def _all_units(self, old: SideProcess, new: SideProcess) -> list[str]:
        """The units of both sides, and the files that load on neither."""
        units = [*dict.fromkeys(new.collected.units + old.collected.units)]
        errors = new.collected.errors
        for target in self._sides.new.start.targets:
            place = str(target)
            if any(lies_in(unit, place) for unit in units):
                continue
            for where, error in errors.items():
                if lies_in(where, place) or lies_in(place, where):
                    cause = error.replace(f"{new.side.start.root}/", "")
                    if not target.is_pytest:  # its message has the file and a remedy
                        raise InputError(f"{cause}.")
                    lacks = "ImportError" in error or "ModuleNotFoundError" in error
                    remedy = "install that, or give --build" if lacks else "correct that first"
                    raise InputError(f"{place}: {cause}; {remedy}.")
            raise InputError(
                f"{place} measures nothing; name tests that use the benchmark or the flopwatch "
                "fixture, and that pytest's settings select, or a file with a flopwatch.Benchmark."
            )
        return units + [p for p in errors if not any(lies_in(unit, p) for unit in units)]

    def _require_cases(self) -> None:
        old, new = self.runs()
        ran = {identity(result) for result in old if result.status != "skipped"}
        if ran & {identity(r) for r in new if r.status != "skipped"} and any(
            result.ok for result in (*old, *new)
        ):
            return
        if not any(result.ok for result in new):
            result = min(new.results or old.results, key=lambda result: result.status != "failed")
            raise InputError(f"nothing was measured. {result.name}: {result.reason}.")
        cause = next((f"{r.name}: {r.reason}" for r in old if r.reason), "it has none of the cases")
        remedy = (
            "The base's copy has only what git tracks: give --build to compile it or to fetch its "
            "data, or add a test that it can run."
        )
        if python := self._request.base_python:
            remedy = (
                f"{python} must be Python 3.11 or later, with the project's dependencies. If its "
                "version is not this Python's, install Flopwatch and pytest there too."
            )
        raise InputError(f"nothing can be compared ({cause[:400]}). {remedy}")

    def _next_units(self, comparison: Comparison) -> list[str]:
        unsure = {
            identity(case.new): case.ratio or 1
            for case in comparison
            if case.new and not is_decided(case, self._fail_above)
        }
        worst = {
            unit: max(ratios)
            for unit, _, new in self._outcomes.by_unit()
            if (ratios := [unsure[case] for case in map(identity, new) if case in unsure])
        }
        suspects = {unit for unit, ratio in worst.items() if ratio > 1 + self._fail_above / 2}
        return self._schedule.choose([*worst], suspects, self._left())
