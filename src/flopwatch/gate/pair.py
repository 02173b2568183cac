"""Runs one unit in a pair of processes, which take turns in random order."""

import math
import random
import secrets
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median

import psutil

from flopwatch.gate.messages import Finished, Go, Stop, Turn, Waiting
from flopwatch.gate.process import Message, SideProcess
from flopwatch.results.statistics import median_interval
from flopwatch.timing.subject import Clock

_FEWEST_ROUNDS, _ROUNDS_TO_CONVERGE = 3, 8
_PLENTY = 16  # rounds; beyond them, the time is mostly better spent on another pair
_MOST_SHARED = 0.25  # of the rounds


class Alternator:
    """Gives the turns, and remembers from pair to pair what it has learnt of each measurement."""

    def __init__(self, precision: float, now: Clock = time.monotonic) -> None:
        """A pair stops early once its ratios are known to within the share `precision`."""
        self._precision, self._now = precision, now
        self._random = random.Random()
        self._seen: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._rounds: Counter[tuple[str, str]] = Counter()
        self._shared: Counter[tuple[str, str]] = Counter()
        """The rounds in which a side slept, or used several threads."""

    def run(
        self, pair: Sequence[SideProcess], unit: str, later: list[str], seconds: float
    ) -> list[Finished]:
        """Run the unit on both sides, with about `seconds` for each of its measurements."""
        states = {side: pair[side].begin(unit, later) for side in self._random.sample([0, 1], 2)}
        while waiting := {side: m for side, m in states.items() if isinstance(m, Waiting)}:
            states |= self._measure(pair, unit, self._next_to_measure(unit, waiting), seconds)
        return [state for _, state in sorted(states.items()) if isinstance(state, Finished)]

    def _next_to_measure(self, unit: str, waiting: dict[int, Waiting]) -> dict[int, Waiting]:
        """Both, if they wait with the same call. Otherwise, one whose call the other lacks."""
        names = {side: {*message.names} for side, message in waiting.items()}
        if len(waiting) == 2 and names[0].isdisjoint(names[1]):
            side = 0 if names[1] & self._seen[unit, 0] else 1
            waiting = {side: waiting[side]}
        for side in waiting:
            self._seen[unit, side] |= names[side]
        return waiting

    def _measure(
        self, pair: Sequence[SideProcess], unit: str, waiting: dict[int, Waiting], seconds: float
    ) -> dict[int, Message]:
        """Take one measurement, and return what each side says next."""
        key = unit, min(name for message in waiting.values() for name in message.names)
        fixed = any(message.fixed for message in waiting.values())
        core = psutil.Process().cpu_num() if sys.platform == "linux" else None
        rounds: list[dict[int, Turn]] = []
        began, count = self._now(), 0
        while True:
            discount = self._shared[key] <= _MOST_SHARED * self._rounds[key]
            order = self._random.sample([*waiting], len(waiting))
            replies = {side: pair[side].ask(Go(core, discount)) for side in order}
            turns = {side: reply for side, reply in replies.items() if isinstance(reply, Turn)}
            if len(turns) < len(replies):  # a side has failed
                break
            count += 1
            alone = {turn.alone for turn in turns.values()}
            self._rounds[key] += 1
            self._shared[key] += False in alone
            if not discount or len(alone) == 1:  # or else only one side's waiting was left out
                rounds.append(turns)
            if any(turn.last for turn in turns.values()):
                break
            if not fixed and self._is_enough(rounds, count, (self._now() - began) / seconds):
                break
        name, times = secrets.token_hex(4), process_times(rounds)
        return replies | {side: pair[side].ask(Stop(name, times[side])) for side in turns}

    def _is_enough(self, rounds: list[dict[int, Turn]], count: int, spent: float) -> bool:
        """Whether to end a measurement.

        `count` includes the rounds that were dropped, and `spent` is a share of the time.
        """
        allowed = 0.25 if count >= _PLENTY else 1 if count >= _FEWEST_ROUNDS else _FEWEST_ROUNDS
        if rounds and spent >= allowed:
            return True
        if len(rounds) < _ROUNDS_TO_CONVERGE or len(rounds) % 4:
            return False
        intervals = (median_interval([b / a for a, b in own]) for own in _by_name(rounds).values())
        return all(high / low <= 1 + 2 * self._precision for low, high in intervals)


def _by_name(rounds: list[dict[int, Turn]]) -> dict[str, list[tuple[float, float]]]:
    """For each call that both sides made, the old and the new time in each round."""
    if not rounds or len(rounds[0]) < 2:
        return {}
    names = rounds[0][0].seconds.keys() & rounds[0][1].seconds.keys()
    return {name: [(r[0].seconds[name], r[1].seconds[name]) for r in rounds] for name in names}


def process_times(rounds: list[dict[int, Turn]]) -> list[dict[str, float]]:
    """Give each side's time for each call, such that their ratio is the median of the rounds'.

    The ratio of the sides' own medians would keep some of the noise that each round's cancels.
    """
    old, new = {}, {}
    for name, times in _by_name(rounds).items():
        logs = [(math.log(a), math.log(b)) for a, b in times]
        level, change = median(map(fmean, logs)), median(b - a for a, b in logs)
        old[name], new[name] = math.exp(level - change / 2), math.exp(level + change / 2)
    return [old, new]
