"""Shares the budget among the units that are still undecided."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from flopwatch.analysis.ratios import FEWEST_PROCESSES

_SUSPECTS_SHARE = 8  # times another unit's
_LEEWAY = 2  # a unit joins a pair until it has had this many times the least share
_WORTH_A_START = 2  # and any unit does, until they take this many times the pair's start-up


class Schedule:
    """Gives units equal time, not equal pairs, so that a slow one cannot starve the others."""

    def __init__(self) -> None:
        self.pairs = 0
        self._start_up = 0.0
        self._latest: dict[str, float] = {}
        self._spent: dict[str, float] = defaultdict(float)

    def add_pair(self, durations: Mapping[str, float], start_up: float) -> None:
        """Record what each unit took, and what the pair took besides."""
        self.pairs, self._start_up = self.pairs + 1, start_up
        self._latest |= durations
        for unit, seconds in durations.items():
            self._spent[unit] += seconds + start_up / len(durations)

    def choose(self, units: Sequence[str], suspects: Collection[str], left: float) -> list[str]:
        """The units for the next pair, which fit in `left` seconds. `suspects` look slower."""
        left -= self._start_up
        shares = {
            unit: (self._spent[unit] + self._latest[unit])
            / (_SUSPECTS_SHARE if unit in suspects else 1)
            for unit in units
            if self._latest[unit] < left
        }
        chosen, least, taken = set(), min(shares.values(), default=0), 0.0
        for unit in sorted(shares, key=shares.__getitem__):
            is_due = self.pairs < FEWEST_PROCESSES or shares[unit] <= _LEEWAY * least
            then = taken + self._latest[unit]
            if then < left and (is_due or then <= _WORTH_A_START * self._start_up):
                chosen.add(unit)
                taken = then
        return [unit for unit in units if unit in chosen]
