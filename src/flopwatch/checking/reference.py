"""Checking users' functions against a reference, on several sets of inputs."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flopwatch.backends import drain_gpus
from flopwatch.checking import answers
from flopwatch.checking.answers import Bounds
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.bounds import CheckResult, tolerance, wrong
from flopwatch.checking.calls import CheckedCalls
from flopwatch.checking.captured import captured_arrays
from flopwatch.checking.expectation import Caller, Comparison, Criteria, Kept, attempt
from flopwatch.checking.input_sets import SCALE, InputSets
from flopwatch.checking.series import Check, SeriesChecker
from flopwatch.checking.thorough import thorough_checks
from flopwatch.checking.working import WorkingArguments
from flopwatch.errors import InputError, describe

_STORED = wrong("it stayed the same when the inputs changed")
_ONLY_OUTPUTS = (
    "What it returns is not judged: make it write there too, or leave out outputs and inplace "
    "and let every contender return its answer"
)


class ReferenceChecker:
    """Calls functions and checks their answers, in rounds with different inputs.

    In each round, `call` every function before you `check` any. The reference runs only then:
    otherwise an allocator could hand a function that writes nothing a right answer's memory.
    """

    def __init__(
        self,
        working: WorkingArguments,
        reference: Caller | None,
        *,
        rtol: float | None,
        atol: float | None,
        comparison: Comparison | None = None,
        accepted: Sequence[Caller] = (),
        thorough: bool = False,
        make: Callable[[int], Arguments] | None = None,
    ) -> None:
        """Without a reference, only the guard bytes are checked.

        Args:
            comparison: The user's, in place of the bounds.
            accepted: Other ways to get a right answer.
            thorough: Are there to be `variations`?
            make: Makes the arguments for a seed. The original ones are those of 0.
        """
        original = self._original = working.original
        if reference and not working.fresh and any(map(inspect.isgenerator, original.objects())):
            raise InputError(
                "an argument is a generator, which the first call would use up before the "
                "reference gets it; make it in setup, and pass fresh=True."
            )
        arrays = original.arrays() or captured_arrays(getattr(reference, "function", None))
        dtypes = filter(tolerance, (backend.dtype_of(array) for backend, array in arrays))
        bounds = Bounds(rtol, atol, min(dtypes, key=tolerance, default=None))
        self._criteria = reference and Criteria(reference, bounds, comparison, accepted)
        self.calls = CheckedCalls(working, self._criteria, make, thorough=thorough)
        self.working, self._has_setup, self._thorough = working, bool(make), thorough
        self._start_first_round()

    @functools.cached_property
    def _sets(self) -> InputSets:
        assert self._criteria
        remake, run = self.calls.remake if self._has_setup else None, self.calls.run_reference
        return InputSets(self._original, remake, self.working.outputs, self._criteria, run)

    @functools.cached_property
    def _series(self) -> SeriesChecker:
        return SeriesChecker(self.calls, self._sets)

    def compute_references(self) -> None:
        if self._criteria:
            _ = self._sets.first.answer, self._sets.second.answer

    def reference_repeats(self) -> bool:
        """Does the reference give its first answer again now?"""
        return self._sets.first.is_repeated()

    def _start_first_round(self) -> None:
        self._seed, self._inputs = 0, self._original
        self.working.forget_changes()
        self._answers: dict[str, Kept] = {}
        self._breaches: dict[str, str | None] = {}
        self.calls.second_poison, self.calls.returning = False, set()
        self._values: list[Any] = []
        """What this round's calls have returned, kept so that no later call gets its memory."""

    def start_round(self, seed: int) -> bool:
        """Choose the inputs for the next calls. False if no check can use them.

        Seed 0 has the original inputs, and seed 1 remade or scaled ones. Later seeds give values
        that no call has seen, for timing only.
        """
        if not seed:
            self._start_first_round()
            return True
        if not self._criteria:
            return False
        if seed == 1:
            self._first_answers, self._answers = self._answers, {}
        inputs = self._sets.second.inputs if seed == 1 else self._sets.unseen(seed)
        self._seed, self._inputs = seed, self._original if inputs is None else inputs
        self._values.clear()
        self.calls.second_poison = True
        return inputs is not None

    def call(self, name: str, caller: Caller) -> bool:
        """Call a function and keep its answer. True if it changed an input that it should not."""
        working = self.working
        self.calls.refill(self._inputs)
        watching = contextlib.nullcontext(set[int]()) if self._seed else working.noticing_changes()
        with watching as changed, working.restoring_containers():
            with self.calls.same_random_state():
                self._values.append(value := caller(working.arguments))
            self._breaches[name] = working.guards.breach()
            if self._criteria and self._seed < 2:
                self._answers[name] = self.calls.answer(name, value, working.arguments)
        return bool(changed)

    def check(self, name: str, caller: Caller) -> CheckResult:
        """Compare the answer that `call` has kept with the reference's."""
        if self._values and not self._seed:
            self.working.reset()
        self._values.clear()
        if breach := self._breaches[name]:
            return wrong(breach)
        if not self._criteria:
            return CheckResult(None)
        if self._seed:
            return self._check_again(name, caller)
        outcome = self._sets.first.check(self._answers[name])
        if outcome.fault and name in self.calls.returning:
            return CheckResult(outcome.error, f"{outcome.fault}. {_ONLY_OUTPUTS}")
        return outcome

    def timed_calls(
        self,
        name: str,
        sets: Sequence[Arguments],
        timed: list[Callable[[], Any]],
        take_turn: Callable[[], object],
    ) -> Check | None:
        """In the first round, check calls as a stopwatch makes them."""
        if not self._criteria:
            return None
        return self._series.timed_calls(name, self._answers[name], sets, timed, take_turn)

    def further_calls(self, name: str, caller: Caller) -> Check:
        """After the second round, check many more calls."""
        passed = self._first_answers[name], self._answers[name]
        return self._series.further_calls(name, caller, passed)

    def variations(self) -> Iterator[Callable[[str, Caller], CheckResult]]:
        return thorough_checks(self.calls, self._sets) if self._thorough else iter(())

    def _check_again(self, name: str, caller: Caller) -> CheckResult:
        answer, first = self._answers[name], self._first_answers[name]
        outcome = self._sets.second.check(answer)
        if outcome.fault and answers.identical(answer.parts, first.parts):
            return _STORED
        if self._original.arrays() and self._sets.ignores_scale:
            outcome = self._check_shuffled(name, caller, outcome)
        if not (outcome.fault or self._thorough) and (doubt := self._sets.doubt):
            return outcome._replace(warnings={**outcome.warnings, "unchecked": doubt})
        if not outcome.fault or outcome is _STORED:
            return outcome
        again = attempt(lambda: self.calls.answer_to(self._sets.second.inputs, name, caller))
        if again and not self._sets.second.check(again).fault:  # so the inputs are not to blame
            when = "on one call after timing, though the next on the same inputs was right"
            return CheckResult(outcome.error, f"{when}, {outcome.fault}")
        after = "with new inputs after timing"
        if self._sets.remade is None:
            remedy = "give setup fixed shapes" if self._has_setup else "use setup"
            after = f"after timing, with inputs scaled by {SCALE}; if those are not valid, {remedy}"
        return CheckResult(outcome.error, f"{outcome.fault}, {after}")

    def _check_shuffled(self, name: str, caller: Caller, outcome: CheckResult) -> CheckResult:
        """Look for a stored answer where scaling the inputs cannot show one, as in an argmax.

        Shuffled values may be outside a function's domain, so only an unchanged answer counts.
        """
        try:
            answer = self.calls.answer_to(self._sets.shuffled.inputs, name, caller)
            if not answers.identical(answer.parts, self._first_answers[name].parts):
                return outcome
            _ = self._sets.shuffled.answer
        except Exception as error:  # noqa: BLE001
            drain_gpus()  # a GPU that is beyond use raises here
            message = (
                "A stored answer could have passed: the right one is the same for scaled inputs, "
                f"and shuffled ones are refused ({describe(error)}). Use setup to make others."
            )
            return outcome._replace(warnings={**outcome.warnings, "unchecked": message})
        return _STORED if self._sets.shuffled.check(answer).fault else outcome
