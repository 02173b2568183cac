"""Which operators changed between two explanations."""

from collections import Counter
from typing import NamedTuple

from flopwatch.results.explanation import Explanation, Row

_LEAST_OF_TOTAL, _LEAST_OF_OWN = 0.01, 0.1


class OperatorChange(NamedTuple):
    operator: str
    old: Row | None
    new: Row | None
    seconds: float
    """The new time less the old."""
    module: str
    """Where most of the change is."""


def changed_operators(old: Explanation, new: Explanation) -> list[OperatorChange]:
    """List the operators whose time changed by more than its noise, the largest change first."""
    before, after = ({row.operator: row for row in side.by("operator").rows} for side in (old, new))
    by_module: dict[str, Counter[str]] = {name: Counter() for name in before | after}
    for sign, side in ((-1, old), (1, new)):
        for row in side.rows:
            by_module[row.operator].update({row.module: sign * row.seconds})
    changes = []
    for name, modules in by_module.items():
        rows = [side[name] for side in (before, after) if name in side]
        seconds = modules.total()
        least = max(
            _LEAST_OF_TOTAL * max(old.busy_seconds or 0, new.busy_seconds or 0),
            _LEAST_OF_OWN * min(row.seconds for row in rows),
            sum(row.spread_seconds for row in rows) * (len(rows) > 1),
        )
        if abs(seconds) > least:
            module = (max if seconds > 0 else min)(modules, key=modules.__getitem__)
            changes.append(OperatorChange(name, before.get(name), after.get(name), seconds, module))
    return sorted(changes, key=lambda change: -abs(change.seconds))
