"""Checking users' functions against a reference, on several sets of inputs."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from flopwatch.backends import drain_gpus, random_state, random_state_kept
from flopwatch.checking import answers
from flopwatch.checking.answers import Bounds
from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.bounds import CheckResult, tolerance, wrong
from flopwatch.checking.captured import captured_arrays
from flopwatch.checking.expectation import (
    Caller,
    Comparison,
    Criteria,
    Expectation,
    Kept,
    attempt,
    not_finite,
)
from flopwatch.checking.guards import Guards
from flopwatch.checking.input_sets import SCALE, InputSets
from flopwatch.checking.parts import capture
from flopwatch.checking.snapshot import Snapshot
from flopwatch.checking.working import WorkingArguments
from flopwatch.errors import InputError, describe

_STORED = wrong("it stayed the same when the inputs changed")
_ONLY_OUTPUTS = (
    "What it returns is not judged: make it write there too, or leave out outputs and inplace "
    "and let every contender return its answer"
)


class _Answering(Protocol):
    def __call__(self, *, rewind: bool) -> Kept: ...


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
            thorough: Will `variations` be used?
            make: Makes the arguments for a seed. The original ones are those of 0.
        """
        original = self._original = working.original
        if reference and not working.fresh and any(map(inspect.isgenerator, original.objects())):
            raise InputError(
                "an argument is a generator, which the first call would use up before the "
                "reference gets it; make it in setup, and pass fresh=True."
            )
        self.working, self._reference, self._make = working, reference, make
        self._outputs, self._thorough = working.outputs, thorough
        self._snapshots: dict[tuple[int, ...], tuple[list[Any], Snapshot]] = {}
        arrays = original.arrays() or captured_arrays(getattr(reference, "function", None))
        dtypes = filter(tolerance, (backend.dtype_of(array) for backend, array in arrays))
        bounds = Bounds(rtol, atol, min(dtypes, key=tolerance, default=None))
        self._bounds, self._comparison, self._accepted = bounds, comparison, accepted
        self._rewind = random_state() if reference else None
        """Gives every checked call, and the reference, the same random state to start from."""
        self._draws_random_numbers = False
        self.alive: Callable[[], None] = lambda: None
        """Called before each run of the reference."""
        self._start_first_round()

    @functools.cached_property
    def _sets(self) -> InputSets:
        assert self._reference
        criteria = Criteria(self._reference, self._bounds, self._comparison, self._accepted)
        return InputSets(self._original, self._make, self._outputs, criteria, self._run)

    def compute_references(self) -> None:
        if self._reference:
            _ = self._sets.first.answer, self._sets.second.answer

    def _start_first_round(self) -> None:
        self._seed, self._inputs = 0, self._original
        self.working.forget_changes()
        self._answers: dict[str, Kept] = {}
        self._breaches: dict[str, str | None] = {}
        self._returning: set[str] = set()
        """The functions that were to fill outputs, and returned other arrays."""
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
        if self._reference is None:
            return False
        if seed == 1:
            self._first_answers, self._answers = self._answers, {}
        inputs = self._sets.second.inputs if seed == 1 else self._sets.unseen(seed)
        self._seed, self._inputs = seed, self._original if inputs is None else inputs
        self._values.clear()
        return inputs is not None

    def call(self, name: str, caller: Caller) -> bool:
        """Call a function and keep its answer. True if it changed an input that it should not."""
        working = self.working
        self._refill(self._inputs)
        watching = contextlib.nullcontext(set[int]()) if self._seed else working.noticing_changes()
        with watching as changed, working.restoring_containers():
            with self._same_random_state():
                self._values.append(value := caller(working.arguments))
            self._breaches[name] = working.guards.breach()
            if self._reference and self._seed < 2:
                self._answers[name] = self._answer(name, value)
        return bool(changed)

    def check(self, name: str, caller: Caller) -> CheckResult:
        """Compare the answer that `call` has kept with the reference's."""
        if self._values and not self._seed:
            self.working.reset()
        self._values.clear()
        if breach := self._breaches[name]:
            return wrong(breach)
        if self._reference is None:
            return CheckResult(None)
        if self._seed:
            return self._check_again(name, caller)
        outcome = self._sets.first.check(self._answers[name])
        if outcome.fault and name in self._returning:
            return CheckResult(outcome.error, f"{outcome.fault}. {_ONLY_OUTPUTS}")
        return outcome

    def repeat(self, name: str, caller: Caller, number: int) -> CheckResult:
        """After the second round, make one of many more calls and check it.

        They go to each round's inputs in pairs, so that stale memory holds a wrong answer.
        """
        rounds = (self._sets.first, self._first_answers), (self._sets.second, self._answers)
        expectation, passed = rounds[number // 2 % 2]

        def answer(*, rewind: bool) -> Kept:
            return self._answer_to(expectation, name, caller, rewind=rewind, arm=not number)

        return self._check_later(answer, expectation, passed[name])

    def turn_check(
        self,
        name: str,
        sets: Sequence[Arguments],
        calls: list[Callable[[], Any]],
        take_turn: Callable[[], object],
    ) -> Callable[[int], CheckResult] | None:
        """Make a check that takes a turn of a stopwatch, and judges its last call's answer.

        The stopwatch makes `calls`, one for each of `sets`. None if their answers may rightly
        differ, since the timing restores neither objects nor gradients.
        """
        if not (
            self._reference
            and self.working.restores
            and self._unused(self._original) is self._original
            and all(backend.is_cloneable(array) for backend, array in self._original.arrays())
        ):
            return None
        for each in sets:
            each.poison(self._outputs, second=False)
        self.working.guards.arm()
        timed, last = [*calls], list[tuple[Any, Arguments]]()

        def recorded(index: int, *, rewind: bool) -> Any:
            last.clear()
            with self._same_random_state() if rewind else contextlib.nullcontext():
                last.append((timed[index](), sets[index]))
            return last[0][0]

        def answer(*, rewind: bool) -> Kept:
            calls[:] = [functools.partial(recorded, i, rewind=rewind) for i in range(len(timed))]
            try:
                take_turn()
            finally:
                calls[:] = timed
            return self._answer(name, *last.pop())

        return lambda _number: self._check_later(answer, self._sets.first, self._answers[name])

    def _check_later(self, call: _Answering, expectation: Expectation, passed: Kept) -> CheckResult:
        """Unless the reference draws on the random states, they move on as in the timing."""
        answer = call(rewind=self._draws_random_numbers)
        if breach := self.working.guards.breach():
            return wrong(breach)
        if answers.identical(answer.parts, passed.parts):
            return CheckResult(None)
        if not self._draws_random_numbers and self._reference_is_random:
            self._draws_random_numbers = True
            return self._check_later(call, expectation, passed)
        return expectation.check(answer)

    def variations(self) -> Iterator[Callable[[str, Caller], CheckResult]]:
        """Give a check for each further set of inputs on which the reference works and is finite.

        The reference runs first, so that no function meets inputs outside its domain.
        """
        yield self._check_allocations
        for description, expectation in self._sets.more():
            yield functools.partial(self._check_variation, description, expectation)
        if doubt := self._sets.thorough_doubt:
            yield lambda _name, _caller: CheckResult(None, None, {"unchecked": doubt})

    def _check_allocations(self, name: str, caller: Caller) -> CheckResult:
        """Guard and poison the arrays that a call allocates. No other fault counts in it."""
        guards = Guards()
        clone = functools.partial(guards.clone, name="an array that it allocated")
        libraries = {backend for backend, _ in self._original.arrays()}

        def guarded(arguments: Arguments) -> Any:
            with contextlib.ExitStack() as stack:
                for backend in libraries:
                    stack.enter_context(backend.allocating_with(clone))
                return caller(arguments)

        first = self._sets.first
        answer = attempt(lambda: self._answer_to(first, name, guarded))
        if breach := guards.breach():
            return wrong(breach)
        if (
            answer
            and not_finite(answer) > not_finite(first.answer)
            and (fault := first.check(answer).fault)
        ):
            return CheckResult(None, f"with NaN in the memory that it allocates, {fault}")
        return CheckResult(None)

    def _check_variation(
        self, description: str, expectation: Expectation, name: str, caller: Caller
    ) -> CheckResult:
        """Only a fault counts: a result's error and warnings are those of the user's inputs."""
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = self._answer_to(expectation, name, caller)
        except Exception as error:  # noqa: BLE001
            drain_gpus()
            return wrong(f"with {description}, it raised {describe(error)}")
        if breach := self.working.guards.breach():
            return wrong(f"with {description}, {breach}")
        outcome = expectation.check(answer)
        is_at_fault = (
            outcome.fault
            and expectation.overflows(answer) <= self._sets.first.overflows()
            and not expectation.is_bettered_by(answer)
        )
        if not is_at_fault:
            return CheckResult(None)
        return CheckResult(outcome.error, f"with {description}, {outcome.fault}")

    def _answer_to(
        self,
        expectation: Expectation,
        name: str,
        caller: Caller,
        *,
        rewind: bool = True,
        arm: bool = True,
    ) -> Kept:
        self._refill(expectation.inputs, arm=arm)
        state = self._same_random_state() if rewind else contextlib.nullcontext()
        with self.working.restoring_containers(), state:
            return self._answer(name, caller(self.working.arguments))

    @contextlib.contextmanager
    def _same_random_state(self) -> Iterator[None]:
        """The state is put back, or a `setup` that draws from it would repeat itself."""
        with random_state_kept() if self._rewind else contextlib.nullcontext():
            if self._rewind:
                self._rewind()
            yield

    @functools.cached_property
    def _reference_is_random(self) -> bool:
        criteria, first = self._sets.criteria, self._sets.first.answer
        others = (self._run(criteria.reference, self._original, rewind=False) for _ in range(2))
        return not all(answers.identical(each.parts, first.parts) for each in others)

    def _refill(self, inputs: Arguments, *, arm: bool = True) -> None:
        """Guard bytes that the last check has found intact need not be armed."""
        self.working.refill(self._unused(inputs), second=bool(self._seed))
        if arm:
            self.working.guards.arm()

    def _unused(self, inputs: Arguments) -> Arguments:
        """The inputs, with any object that a call has changed replaced by one as it first was."""
        if not (objects := inputs.objects()):
            return inputs
        if self.working.fresh and self._make:
            original = objects[0] is self._original.objects()[0]
            seed = 0 if original else self._sets.seed_of(objects[0])
            return inputs.with_objects(self._make(seed).objects())
        if not self._reference:
            return inputs
        now = Snapshot(objects)
        _, first = self._snapshots.setdefault(tuple(map(id, objects)), (objects, now))
        if first.restorable and (first.has_iterators or first.differs(now)):
            return inputs.with_objects(first.restore())
        return inputs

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
        after = "with new inputs after timing"
        if self._sets.remade is None:
            remedy = "give setup fixed shapes" if self._make else "use setup"
            after = f"after timing, with inputs scaled by {SCALE}; if those are not valid, {remedy}"
        return CheckResult(outcome.error, f"{outcome.fault}, {after}")

    def _check_shuffled(self, name: str, caller: Caller, outcome: CheckResult) -> CheckResult:
        """Look for a stored answer where scaling the inputs cannot show one, as in an argmax.

        Shuffled values may be outside a function's domain, so only an unchanged answer counts.
        """
        try:
            answer = self._answer_to(self._sets.shuffled, name, caller)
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

    def _answer(self, name: str, value: Any, arguments: Arguments | None = None) -> Kept:
        arguments = self.working.arguments if arguments is None else arguments
        written = self.working.written(arguments)
        answer = value if written is None else written
        if answer is None:
            raise InputError(
                f"{name} returns None, so there is nothing to compare with the reference; "
                "return the answer, or give its position in outputs or inplace."
            )
        if answer is not value:
            given = {id(array) for _, array in arguments.arrays()}
            if any(id(array) not in given for _, array in arrays_in(value)):
                self._returning.add(name)
        return self._sets.criteria.keep(answer)

    def _run(self, reference: Caller, inputs: Arguments, *, rewind: bool = True) -> Kept:
        self.alive()
        private = self._unused(inputs).clone()
        private.poison(self._outputs, second=False)
        poison = capture([private.args[position] for position in self._outputs])
        shared = private.containers(self._outputs)
        try:
            with self._same_random_state() if rewind else contextlib.nullcontext():
                expected = reference(private)
            if self._thorough:  # or a function's next answer could be allocated in its memory
                self._latest_expected = expected
            if expected is None and (expected := self.working.written(private)) is None:
                raise InputError("the reference returns None; make it return the right answer.")
            answer = self._sets.criteria.keep(expected)
        finally:
            shared.restore()
        if self._outputs and answers.holds_any(answer.parts, poison):
            raise InputError(
                "the reference's answer is only the poison that outputs are filled with; make it "
                "return the answer or, if it reads those arguments, list them in inplace."
            )
        return answer
