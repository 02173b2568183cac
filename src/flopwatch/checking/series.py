"""Checking many calls of a function whose first answers were right: timed ones, and later ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from flopwatch.checking import answers
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.calls import CheckedCalls
from flopwatch.checking.expectation import Caller, Expectation, Kept
from flopwatch.checking.input_sets import InputSets

Check = Callable[[int], CheckResult]
"""Given its number in the series, makes a call and checks it."""


class SeriesChecker:
    """Checks series of calls.

    The random states move on, as they do in the timing, unless the reference draws on them.
    """

    def __init__(self, calls: CheckedCalls, sets: InputSets) -> None:
        self._calls, self._working, self._sets = calls, calls.working, sets
        self._rewinds = False

    def further_calls(self, name: str, caller: Caller, passed: tuple[Kept, Kept]) -> Check:
        """Check calls on the two sets of inputs, two at a time, so that stale memory is wrong.

        `passed` has the function's answers in those two rounds.
        """
        calls, working = self._calls, self._working

        def check(number: int) -> CheckResult:
            expectation = (self._sets.first, self._sets.second)[number // 2 % 2]
            like = passed[number // 2 % 2]

            def answer() -> Kept:
                calls.refill(expectation.inputs, arm=not number)
                with working.restoring_containers(), calls.same_random_state(rewind=self._rewinds):
                    return calls.answer(name, caller(working.arguments), working.arguments, like)

            return self._check(answer, expectation, like)

        return check

    def timed_calls(
        self,
        name: str,
        passed: Kept,
        sets: Sequence[Arguments],
        timed: list[Callable[[], Any]],
        take_turn: Callable[[], object],
    ) -> Check | None:
        """Make a check that takes a turn of a stopwatch, and judges its last call's answer.

        The stopwatch makes the calls in `timed`, one for each of `sets`. None if their answers may
        rightly differ, since the timing restores neither objects nor gradients.
        """
        original = self._working.original
        if not (
            self._working.restores
            and self._calls.unused(original) is original
            and original.shows_changes()
        ):
            return None
        for each in sets:
            each.poison(self._working.outputs, second=False)
        self._working.guards.arm()
        plain, last = [*timed], list[tuple[Any, Arguments]]()

        def recorded(index: int) -> Any:
            last.clear()
            with self._calls.same_random_state(rewind=self._rewinds):
                last.append((plain[index](), sets[index]))
            return last[0][0]

        def answer() -> Kept:
            timed[:] = [functools.partial(recorded, index) for index in range(len(plain))]
            try:
                take_turn()
            finally:
                timed[:] = plain
            return self._calls.answer(name, *last.pop(), passed)

        return lambda _number: self._check(answer, self._sets.first, passed)

    def _check(
        self, call: Callable[[], Kept], expectation: Expectation, passed: Kept
    ) -> CheckResult:
        answer = call()
        if breach := self._working.guards.breach():
            return wrong(breach)
        if answer is passed or answers.identical(answer.parts, passed.parts):
            return CheckResult(None)
        if not self._rewinds and self._reference_is_random:
            self._rewinds = True
            return self._check(call, expectation, passed)
        return expectation.check(answer)

    @functools.cached_property
    def _reference_is_random(self) -> bool:
        reference, first = self._sets.criteria.reference, self._sets.first
        run = functools.partial(self._calls.run_reference, reference, first.inputs, rewind=False)
        return not all(answers.identical(run().parts, first.answer.parts) for _ in range(2))
