"""Gathers what the pairs of processes have found into a run for each side."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flopwatch.errors import WRONG
from flopwatch.gate.messages import Finished
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result

Identity = tuple[str, str, str]


def identity(result: Result) -> Identity:
    """What makes a case the same on both sides. A function's library and device may change."""
    name, backend, _, params = result.key
    return name, "" if result.kind == "function" else backend, params


class Outcomes:
    def __init__(self) -> None:
        self._repeats: dict[str, list[dict[Identity, list[Result]]]] = {}
        """By unit and side, each case's results."""
        self.machines: list[dict[str, Any]] = [{}, {}]
        self.files: list[set[Path]] = [set(), set()]
        """What each side has loaded from its own copy."""

    def add(self, unit: str, sides: Sequence[Finished]) -> None:
        repeats = self._repeats.setdefault(unit, [defaultdict(list), defaultdict(list)])
        for side, finished in enumerate(sides):
            for result in finished.results:
                repeats[side][identity(result)].append(result)
            self.files[side] |= finished.own_files
            machines = self.machines[side], finished.machine
            self.machines[side] = max(machines, key=lambda each: len(each.get("devices", ())))

    def by_unit(self) -> Iterator[tuple[str, list[Result], list[Result]]]:
        """Yield each unit with its old and its new results."""
        for unit, sides in self._repeats.items():
            old, new = ({case: merge_repeats(own) for case, own in side.items()} for side in sides)
            old, new = _spread_failure(unit, old, new), _spread_failure(unit, new, old)
            yield unit, [_as_base(own, new.get(case)) for case, own in old.items()], [*new.values()]


def _spread_failure(
    unit: str, own: dict[Identity, Result], other: dict[Identity, Result]
) -> dict[Identity, Result]:
    """Name a side's failures after the cases, which a unit that fails early cannot do itself."""
    whole = own.get(identity(Result(kind="function", name=unit)))
    timed = {case: result for case, result in (*own.items(), *other.items()) if result.ok}
    if whole and whole.status == "failed" and whole.first_call_seconds is None and timed:
        own = dict.fromkeys(timed, whole)
    return {
        case: _failed_as(timed[case], result) if case in timed and not result.ok else result
        for case, result in own.items()
    }


def _failed_as(case: Result, failure: Result) -> Result:
    fields = {name: getattr(case, name) for name in ("kind", "name", "backend", "device", "params")}
    return dataclasses.replace(failure, **fields)


def _as_base(old: Result, new: Result | None) -> Result:
    """Mark a failure on the base as skipped, unless its answer was wrong or it still fails."""
    reason = old.reason or ""
    was_wrong = any(sign in reason for sign in (WRONG, "AssertionError", "failed: assert "))
    if old.status != "failed" or was_wrong or (new and _gist(new) == _gist(old)):
        return old
    skipped = dataclasses.replace(old)
    skipped.skip(f"the base cannot run it: {reason.removeprefix('the test failed: ')}")
    return skipped


def _gist(result: Result) -> str:
    """A result's reason, without the addresses and line numbers that differ between the sides."""
    return re.sub(r"0x[0-9a-f]+|[0-9]+", "", result.reason or "")
