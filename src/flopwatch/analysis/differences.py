"""Finds what differs between two sets of runs, besides the code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from flopwatch.results.result import Result
from flopwatch.results.run import Run

# Readings of the moment, which differ between any two runs.
_MOMENTARY = {"temperature", "power", "sm_clock", "memory_clock", "memory_used", "pcie_generation"}
_METHODS = {
    "timer": "timer",
    "basis": "basis",
    "cache": "cache mode",
    "eviction": "eviction",
    "threads": "threads",
}


class Difference(NamedTuple):
    what: str
    old: str
    new: str


def unlike_times(results: Iterable[Result]) -> str | None:
    """Say why these results' times measure different things, if they do."""
    results = [*results]
    for field, plural in (("timer", "timers"), ("basis", "bases")):
        if len(ways := [*dict.fromkeys(filter(None, (getattr(r, field) for r in results)))]) > 1:
            return f"different {plural} ({', then '.join(ways)})"
    return None


def method_differences(pairs: Sequence[tuple[Result, Result]]) -> list[Difference]:
    """List the ways in which the same cases were measured differently."""
    found = (
        Difference(what, str(was), str(now))
        for field, what in _METHODS.items()
        for was, now in ((getattr(old, field), getattr(new, field)) for old, new in pairs)
        if was != now and None not in (was, now)
    )
    return list(dict.fromkeys(found))


def machine_differences(old: Sequence[Run], new: Sequence[Run]) -> list[Difference]:
    """List facts that both sides record and that vary, and libraries that one side lacks."""
    before, after = _facts(old), _facts(new)
    found = []
    for what in before | after if before and after else ():
        unknown = {"none": None} if what.startswith("library ") else {}
        was, now = before.get(what, unknown), after.get(what, unknown)
        if was and now and len(was | now) > 1:
            found.append(Difference(what, ", ".join(was), ", ".join(now)))
    return found


def _facts(runs: Sequence[Run]) -> dict[str, dict[str, None]]:
    facts: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        for what, value in _machine(run.machine):
            if isinstance(value, float):
                facts[what][f"{value:g}"] = None
            elif isinstance(value, str | int):
                facts[what][str(value)] = None
    return facts


def _machine(machine: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from machine.items()
    for name, version in (machine.get("libraries") or {}).items():
        yield f"library {name}", version
    for device in machine.get("devices") or ():
        label = device.get("device") or "device"
        for key in device:
            if key not in _MOMENTARY:
                yield f"{label} {key.replace('_', ' ')}", device[key]
        pools = {
            f"{p['name']} {p['version']} ({p['threads']} threads)" for p in device.get("blas") or ()
        }
        yield f"{label} thread pools", ", ".join(sorted(pools)) or None
