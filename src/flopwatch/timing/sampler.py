"""The one sampling loop: warm up, then take turns until the medians are known or time is up."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from flopwatch.results.statistics import spread, summarize
from flopwatch.timing.subject import Clock, Stopwatch

Turns = list[list[float]]
"""One contender's samples, turn by turn."""

TARGET = 0.01
_ROUNDS_TO_CONVERGE = 8
_MOST_ROUNDS = 400  # a larger budget buys longer turns
_WARM_UP_SHARE = 0.25
_SETTLED = 0.02
_LONG_CALL = 0.2  # seconds; a call this long warms itself up


@dataclass(frozen=True)
class Budget:
    seconds: float
    """The most time to spend, for each contender."""
    fewest_rounds: int = 3
    """Taken even if they overrun `seconds`: fewer give no interval worth the name."""
    least_seconds: float = 0.0
    """Keep sampling for this long, for each contender, even if the medians are known."""
    most_rounds: int | None = None
    warm_up: bool = True


def sample(
    watches: Sequence[Stopwatch],
    budget: Budget,
    *,
    before_turn: Callable[[int], None] = lambda _contender: None,
    now: Clock = time.perf_counter,
) -> list[Turns]:
    """Every contender gets one turn in each round, so their turns can be compared in pairs."""
    start = now()
    allowed = budget.seconds * len(watches)
    shortest = min(max(watch.turn for watch in watches), budget.seconds / 16)
    length = max(shortest, max(budget.seconds, budget.least_seconds) / _MOST_ROUNDS / 2.5)
    rounds = 0

    def play_round(turns: list[Turns]) -> None:
        # The order is reversed each round, so that a steady drift favours nobody.
        nonlocal rounds
        for index in range(len(watches))[:: -1 if rounds % 2 else 1]:
            before_turn(index)
            turns[index].append(watches[index].take(length))
        rounds += 1

    turns: list[Turns] = [[] for _ in watches]
    if budget.warm_up:
        play_round(turns)
        if min(min(own[0]) for own in turns) < _LONG_CALL:
            while now() - start < _WARM_UP_SHARE * allowed and not all(map(_settled, turns)):
                play_round(turns)
            turns = [[] for _ in watches]

    began = now()
    next_look = _ROUNDS_TO_CONVERGE
    while len(turns[0]) != budget.most_rounds:
        play_round(turns)
        done = len(turns[0])
        if done < budget.fewest_rounds or now() - began < budget.least_seconds * len(watches):
            continue
        if now() - start >= allowed:
            break
        if done >= next_look:
            if all(spread(*summarize(own)) <= TARGET for own in turns):
                break
            next_look = done + 2 + done // 8  # looking costs a sort of every sample
    return turns


def _settled(turns: Turns) -> bool:
    """Have the last two turns failed to beat those before them?"""
    medians = [median(turn) for turn in turns]
    return len(medians) > 2 and min(medians[-2:]) > min(medians[:-2]) * (1 - _SETTLED)
