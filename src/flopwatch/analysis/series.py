"""Finds the results that differ in one numeric param, and so can form lines."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flopwatch.results.cases import is_benchmark, is_gemm, is_trial, split_by_device
from flopwatch.results.file import plain
from flopwatch.results.grouping import grouped
from flopwatch.results.result import Result

_LARGEST = 1e100  # a file may hold whole numbers that no axis can
_MOST_FUNCTIONS = 8


class Series(NamedTuple):
    """Rivals' results whose params are all the same but `axis`. Some may have failed."""

    axis: str
    results: list[Result]
    linked: tuple[str, ...] = ()
    """Other params that rise or fall with the axis, as in square shapes."""

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(result.race or result.name for result in self.results))

    def lines(self) -> dict[str, list[Result]]:
        """Each rival's results, in the order of the axis."""
        libraries = grouped(self.results, lambda result: (result.name, result.backend))
        ambiguous = len(libraries) > len({name for name, _ in libraries})

        def label(result: Result) -> str:
            if result.contender or is_benchmark(result):
                return result.contender or result.backend
            return f"{result.name} {result.backend}" if ambiguous else result.name

        return {
            name: sorted(own, key=lambda result: result.params[self.axis])
            for name, own in grouped(self.results, label).items()
        }


def find_series(results: Sequence[Result], axis: str | None = None) -> list[list[Series]]:
    """For each set of rivals, a series for each combination of the other params.

    The default axis is the one that gives the most points in the fewest series. Unless one is
    named, GEMM and sweeps are left out, since they have charts of their own.
    """
    drawn = [
        r for r in results if not is_trial(r) and (axis or not (is_gemm(r) or r.kind == "sweep"))
    ]
    found = []
    for rivals in _rivals(drawn):
        for own in split_by_device(rivals):
            axes = [axis] if axis else dict.fromkeys(key for result in own for key in result.params)
            found.append(max((_along(each, own) for each in axes), key=_coverage, default=[]))
    return [*filter(None, found)]


def _rivals(results: Sequence[Result]) -> list[list[Result]]:
    """Group by benchmark or race. A few functions that have the same params are rivals too."""

    def subject(result: Result) -> tuple[object, ...]:
        if result.kind == "function" and result.race is None:
            return "", *sorted(result.params)
        return result.kind, result.race or result.name

    found = []
    for key, own in grouped(results, subject).items():
        by_name = grouped(own, lambda result: result.name)
        repeated = [each for each in by_name.values() if each[1:]]
        if key[0]:
            found.append(own)
        elif len(repeated) > _MOST_FUNCTIONS:
            found += repeated
        else:
            found.append([result for each in repeated for result in each])
    return found


def _along(axis: str, results: Sequence[Result]) -> list[Series]:
    placed = [result for result in results if _is_number(result.params.get(axis))]
    keys = placed[0].params if placed else ()
    linked = tuple(key for key in keys if key != axis and _moves_with(key, axis, placed))
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in placed:
        others = {key: value for key, value in result.params.items() if key not in (axis, *linked)}
        groups[json.dumps(others, sort_keys=True, default=repr)].append(result)
    return [
        Series(axis, own, linked)
        for own in groups.values()
        if len({r.params[axis] for r in own}) > 1 and any(r.seconds for r in own)
    ]


def _is_number(value: object) -> bool:
    number = plain(value)  # a NumPy scalar becomes a number
    return type(number) in (int, float) and abs(number) < _LARGEST


def _moves_with(key: str, axis: str, results: Sequence[Result]) -> bool:
    """Does the param rise or fall at every step of the axis? Any two cases would seem to."""
    follows: dict[float, float] = {}
    for result in results:
        value = result.params.get(key, "")
        if not _is_number(value) or follows.setdefault(result.params[axis], value) != value:
            return False
    values = [follows[place] for place in sorted(follows)]
    return len(values) > 2 and sorted({*values}) in (values, values[::-1])


def _coverage(found: list[Series]) -> tuple[int, int, float]:
    """Score an axis by the results that it connects. Larger values break ties, as likely sizes."""
    values = [result.params[series.axis] for series in found for result in series.results]
    return len(values), -len(found), max(values, default=0)
