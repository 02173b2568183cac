"""What `thorough=True` adds: checks on the memory that a call allocates, and on other inputs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from flopwatch.backends import drain_gpus
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.calls import CheckedCalls
from flopwatch.checking.expectation import Caller, Expectation, attempt, not_finite
from flopwatch.checking.guards import Guards
from flopwatch.checking.input_sets import InputSets
from flopwatch.errors import describe, warnings_ignored

Check = Callable[[str, Caller], CheckResult]


def thorough_checks(calls: CheckedCalls, sets: InputSets) -> Iterator[Check]:
    """The reference runs first on each set, so that no function meets inputs outside its domain."""
    yield functools.partial(_check_allocations, calls, sets.first)
    for description, expectation in sets.more():
        yield functools.partial(_check_variation, calls, sets.first, description, expectation)
    if doubt := sets.thorough_doubt:
        yield lambda _name, _caller: CheckResult(None, None, {"unchecked": doubt})


def _check_allocations(
    calls: CheckedCalls, first: Expectation, name: str, caller: Caller
) -> CheckResult:
    """Guard and poison the arrays that a call allocates. No other fault counts in it."""
    guards = Guards()
    clone = functools.partial(guards.clone, name="an array that it allocated")

    def guarded(arguments: Arguments) -> Any:
        with contextlib.ExitStack() as stack:
            for backend in {backend for backend, _ in arguments.arrays()}:
                stack.enter_context(backend.allocating_with(clone))
            return caller(arguments)

    answer = attempt(lambda: calls.answer_to(first.inputs, name, guarded))
    if breach := guards.breach():
        return wrong(breach)
    poisoned = answer and not_finite(answer) > not_finite(first.answer)
    if answer and poisoned and (fault := first.check(answer).fault):
        return CheckResult(None, f"with NaN in the memory that it allocates, {fault}")
    return CheckResult(None)


def _check_variation(
    calls: CheckedCalls,
    first: Expectation,
    description: str,
    expectation: Expectation,
    name: str,
    caller: Caller,
) -> CheckResult:
    """Check a function on other inputs.

    Only a fault counts: a result's error and warnings are those of the user's inputs.
    """
    try:
        with warnings_ignored():
            answer = calls.answer_to(expectation.inputs, name, caller)
    except Exception as error:  # noqa: BLE001
        drain_gpus()
        return wrong(f"with {description}, it raised {describe(error)}")
    if breach := calls.working.guards.breach():
        return wrong(f"with {description}, {breach}")
    outcome = expectation.check(answer)
    is_at_fault = (
        outcome.fault
        and expectation.overflows(answer) <= first.overflows()
        and not expectation.is_bettered_by(answer)
    )
    if not is_at_fault:
        return CheckResult(None)
    return CheckResult(outcome.error, f"with {description}, {outcome.fault}")
