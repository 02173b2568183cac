"""Checking many calls of one implementation, to find one that is wrong only now and then."""

from typing import NamedTuple

from flopwatch.checking.bounds import CheckResult
from flopwatch.runner.harness import Repeats
from flopwatch.timing.subject import Clock, real_time

_SHARE = 0.1  # of the time that the timing took


class _Effort(NamedTuple):
    fewest: int
    """Calls to make whatever the timing took, if they fit in `patience` seconds."""
    patience: float
    most: int


_USUAL, _THOROUGH = _Effort(10, 0.25, 64), _Effort(300, 5.0, 1000)
_USUAL_TURNS, _THOROUGH_TURNS = _Effort(1, 0, 16), _Effort(30, 0.5, 100)


def check_repeatedly(repeats: Repeats, timing: float, now: Clock = real_time) -> CheckResult:
    """Give the first fault. `timing` is the seconds for which the implementation was timed."""
    effort = _THOROUGH if repeats.thorough else _USUAL
    when = "on call {} of a series, though earlier calls were right"
    return _first_fault(repeats, effort, _SHARE * timing, when, now)


def check_turns(repeats: Repeats, timing: float) -> CheckResult:
    """As `check_repeatedly`, where each repeat is a turn of the stopwatch."""
    effort = _THOROUGH_TURNS if repeats.thorough else _USUAL_TURNS
    when = "while it was timed, though its first call was right"
    return _first_fault(repeats, effort, _SHARE / 2 * timing, when, real_time)


def _first_fault(
    repeats: Repeats, effort: _Effort, seconds: float, when: str, now: Clock
) -> CheckResult:
    start = now()
    for number in range(effort.most):
        outcome = repeats.check(number)
        if outcome.fault:
            return CheckResult(outcome.error, f"{when.format(number + 1)}, {outcome.fault}")
        spent = now() - start
        if spent > seconds and (number + 1 >= effort.fewest or spent > effort.patience):
            break
    return CheckResult(None)
