"""What the reference gives for one set of inputs, and how far an answer may be from that."""

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flopwatch.backends import drain_gpus, loaded_backends, owner
from flopwatch.checking import answers, rounding, trees
from flopwatch.checking.answers import Bounds
from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.bounds import CheckResult, tolerance, wrong
from flopwatch.checking.parts import Answer, capture, paired
from flopwatch.checking.pieces import count_beyond, to_numpy
from flopwatch.checking.variations import largest_value, perturbed
from flopwatch.errors import describe, warnings_ignored

T = TypeVar("T")
Caller = Callable[[Arguments], Any]
"""Calls a function with these arguments, waits for its work and returns its value."""
Comparison = Callable[[Any, Any], Any]


class Kept(NamedTuple):
    """An answer that later calls cannot change."""

    parts: Answer
    value: Any = None
    """A copy of it in its own types, for a user's comparison."""


class Criteria(NamedTuple):
    """What makes an answer right."""

    reference: Caller
    bounds: Bounds
    comparison: Comparison | None = None
    """The user's, in place of the bounds."""
    accepted: Sequence[Caller] = ()
    """Other ways to get a right answer, whose distance from the reference is allowed too."""

    def keep(self, value: Any) -> Kept:
        if not self.comparison:
            return Kept(capture(value))
        clones = {id(array): backend.clone(array) for backend, array in arrays_in(value)}
        try:
            return Kept(capture(value), copy.deepcopy(value, clones))
        except (TypeError, RuntimeError, copy.Error):
            return Kept(capture(value), value)


Run = Callable[[Caller, Arguments], Kept]
"""Calls a reference on private copies of the inputs, from the checks' random state."""


class Expectation:
    """The reference's answers for one set of inputs, computed on demand and then kept."""

    def __init__(self, inputs: Arguments, criteria: Criteria, run: Run) -> None:
        self.inputs, self._criteria, self._run = inputs, criteria, run
        self._allowances: dict[tuple[str, ...], dict[str, rounding.Allowance]] = {}

    @functools.cached_property
    def answer(self) -> Kept:
        return self._run(self._criteria.reference, self.inputs)

    def check(self, got: Kept) -> CheckResult:
        if comparison := self._criteria.comparison:
            return _ask_user(comparison, got.value, self.answer.value)
        widen = functools.partial(self._allowance, got.parts)
        return answers.compare(got.parts, self.answer.parts, self._criteria.bounds, widen)

    def agrees_with(self, other: "Expectation") -> bool:
        return answers.agree(other.answer.parts, self.answer.parts, self._criteria.bounds)

    def overflows(self, like: Kept | None = None) -> int:
        """Count its elements that are not finite in the inputs' dtype.

        With `like`, the reference also runs in that precision, and must fit that answer's dtypes.
        """
        own, dtype = self.answer, self._criteria.bounds.input_dtype
        if like and dtype:
            lowered = functools.partial(_in_precision, self._criteria.reference, dtype)
            own = attempt(lambda: self._run(lowered, self.inputs)) or own
        theirs, parts = paired((like or own).parts, own.parts)
        limit = min(
            largest_value(each or "") for each in [dtype, *(p.dtype for p in theirs.values())]
        )
        return sum(count_beyond(array, limit) for array in _floats(parts).values())

    def is_defined(self) -> bool:
        """Does the reference take these inputs?"""
        return attempt(lambda: self.answer) is not None

    def is_zero(self) -> bool:
        arrays = [part.value for part in self.answer.parts.values() if part.dtype]
        several = sum(int(np.prod(array.shape)) for array in arrays) > 1
        return several and not any(count_beyond(array, 0) for array in arrays)

    def is_bettered_by(self, got: Kept) -> bool:
        """Is it the answer that the reference gives in a higher precision?"""
        bounds = self._criteria.bounds
        if not bounds.input_dtype or self._criteria.comparison:
            return False
        raised = functools.partial(_above_precision, self._criteria.reference, bounds.input_dtype)
        better = attempt(lambda: self._run(raised, self.inputs))
        return better is not None and answers.agree(got.parts, better.parts, bounds)

    def is_repeated(self) -> bool:
        """Does the reference give its answer again now?"""
        again = attempt(lambda: self._run(self._criteria.reference, self.inputs))
        return bool(again and answers.agree(again.parts, self.answer.parts, self._criteria.bounds))

    @functools.cached_property
    def _is_repeatable(self) -> bool:
        """Whether the reference repeats its answer. One with a state of its own does not."""
        return self.is_repeated()

    def _shapes(self) -> list[tuple[int, ...]]:
        arrays, lists = self.inputs.arrays(), self.inputs.float_lists()
        return [tuple(array.shape) for _, array in arrays] + [(len(each),) for each in lists]

    def _allowance(self, got: Answer, path: str, dtype: str) -> rounding.Allowance | None:
        if not self._is_repeatable:
            return None
        expected, criteria = _floats(paired(got, self.answer.parts)[1]), self._criteria

        def run(
            caller: Caller | None, inputs: Callable[[], Arguments] = lambda: self.inputs
        ) -> Iterator[dict[str, Any]]:
            if caller and (other := attempt(lambda: self._run(caller, inputs()))):
                floats = _floats(paired(got, other.parts)[1])
                shapes = {at: tuple(array.shape) for at, array in expected.items()}
                yield {at: a for at, a in floats.items() if tuple(a.shape) == shapes.get(at)}

        def moved() -> Iterator[dict[str, Any]]:
            for seed in range(rounding.PERTURBED_RUNS):
                inputs = functools.partial(self.inputs.with_floats, perturbed(seed, dtype))
                yield from run(criteria.reference, inputs)

        if (key := (dtype, *expected)) not in self._allowances:
            dtypes = {backend.dtype_of(array) for backend, array in self.inputs.arrays()}
            own = dtype in dtypes or dtype == criteria.bounds.input_dtype
            lowered = functools.partial(_in_precision, criteria.reference, dtype) if own else None
            raised = functools.partial(_above_precision, criteria.reference, dtype) if own else None
            self._allowances[key] = rounding.allowances(
                expected,
                dtype,
                self._shapes(),
                perturbed=moved(),
                lowered=run(lowered),
                raised=run(raised),
                accepted=itertools.chain.from_iterable(map(run, criteria.accepted)),
            )
        return self._allowances[key].get(path)


def attempt(run: Callable[[], T]) -> T | None:
    """Run code in a way that the user did not choose, and give None if it raises."""
    try:
        with warnings_ignored():
            return run()
    except Exception:  # noqa: BLE001
        drain_gpus()  # a GPU that is beyond use raises here
        return None


def not_finite(answer: Kept) -> int:
    return sum(count_beyond(each, sys.float_info.max) for each in _floats(answer.parts).values())


def _floats(answer: Answer) -> dict[str, Any]:
    return {
        path: part.value
        for path, part in answer.items()
        if tolerance(part.dtype or "") and all(part.value.shape)
    }


def _in_precision(reference: Caller, dtype: str, arguments: Arguments) -> Any:
    """Call a reference that converts its inputs to float64, as if it did not."""
    narrow = arguments.changed(
        lambda leaf: b.without_widening(leaf) if (b := owner(leaf)) else leaf
    )
    with contextlib.ExitStack() as stack:
        for backend in loaded_backends():
            stack.enter_context(backend.rounding_to(dtype))
        return reference(narrow)


def _above_precision(reference: Caller, dtype: str, arguments: Arguments) -> Any:
    """Call a reference in a higher precision, which shows its own error."""
    with contextlib.ExitStack() as stack:
        for backend in loaded_backends():
            stack.enter_context(backend.widening(dtype))
        return reference(arguments)


def _ask_user(comparison: Comparison, got: Any, expected: Any) -> CheckResult:
    """`np.allclose` and `got == expected` give booleans of other types, which count too."""
    try:
        verdict = comparison(got, expected)
    except AssertionError as error:
        return wrong(f"compare raised {describe(error)}")
    kinds: set[type] = set()
    for _, leaf in trees.leaves(verdict):
        values = to_numpy(leaf) if owner(leaf) else np.asarray(leaf, object)
        flags = np.unique(values) if values.dtype == np.bool_ else values.ravel()
        if any(flag is False or flag is np.False_ for flag in flags):
            return wrong("compare returned False")
        kinds.update(map(type, flags))
    if kinds <= {bool, np.bool_, type(None)}:
        return CheckResult(0.0)
    doubt = (
        f"compare returned {verdict!r:.80}, which is neither true nor false, so only its "
        "assertions could fail. Make it return a bool, or None."
    )
    return CheckResult(0.0, None, {"unchecked": doubt})
