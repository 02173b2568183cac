"""Checking users' functions against a reference, before and after they are timed."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from flopwatch.checking import answers
from flopwatch.checking.answers import Answer, Bounds
from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.bounds import Judgement, tolerance, wrong
from flopwatch.checking.captured import captured_arrays
from flopwatch.errors import InputError

Caller = Callable[[Arguments], Any]
"""Calls a function with these arguments, waits for its work and returns its value."""

_SCALE = 0.8125  # keeps signs, order, symmetry, zeros and the range from 0 to 1

_ONLY_OUTPUTS = (
    "What it returns is not judged: make it write there too, or leave out outputs and inplace "
    "and let every contender return its answer"
)


class Examiner:
    """`working` is what the functions are called with: a copy, if they are to write into it."""

    def __init__(
        self,
        original: Arguments,
        reference: Caller | None,
        *,
        outputs: Sequence[int],
        inplace: Sequence[int],
        rtol: float | None,
        atol: float | None,
        private: bool = False,
        watchful: bool = True,
        remake: Callable[[], Arguments] | None = None,
    ) -> None:
        """`remake` makes like arguments with other values.

        If `watchful`, what a function changes unannounced is restored, as if it were `inplace`.
        """
        original.require_writable(outputs, "outputs")
        original.require_writable(inplace, "inplace")
        if {i % len(original.args) for i in outputs} & {i % len(original.args) for i in inplace}:
            raise InputError("an argument is in both outputs and inplace; keep it in one.")
        original.require_apart([*outputs, *inplace])
        self._original, self._inplace, self._watchful = original, inplace, watchful
        self._restored: set[int] = set()
        """The places of the leaves that calls change."""
        self._containers_change = False
        self._reference, self._outputs = reference, outputs
        self._private = bool(private or reference or outputs or inplace)
        self._remake = remake
        self.working = original.clone() if self._private else original
        arrays = original.arrays() or captured_arrays(getattr(reference, "function", None))
        dtypes = filter(tolerance, (backend.dtype_of(array) for backend, array in arrays))
        self._bounds = Bounds(rtol, atol, min(dtypes, key=tolerance, default=None))
        self._first: dict[str, Answer] = {}
        self._returning: set[str] = set()
        """Those that were to fill outputs, and returned other arrays."""

    def work_out_answers(self) -> None:
        if self._reference:
            _ = self._first_expected, self._fresh_expected

    def check(self, callers: dict[str, Caller]) -> dict[str, Judgement]:
        """Call each function once, and judge it if there is a reference."""
        self._restored, self._containers_change = self._original.places(self._inplace), False
        self._first = self._collect(callers, self._original, second=False)
        if self._private:
            self.working = self.working.refilled(self._original)
        if self._reference is None:
            return dict.fromkeys(callers, Judgement(None))
        judged = self._judge(self._first, self._first_expected)
        for name, judgement in judged.items():
            if judgement.fault and name in self._returning:
                judged[name] = Judgement(judgement.error, f"{judgement.fault}. {_ONLY_OUTPUTS}")
        return judged

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Otherwise a sort, and its rivals, would find the input sorted from the second call on."""
        arguments = self.working
        if self._private:
            yield
            changed = arguments.differences(self._original)
            self._restored |= changed - arguments.places(self._outputs)
            return
        before = arguments.snapshot()
        try:
            yield
        finally:
            if changed := arguments.differences(before):
                arguments.restorer(before, changed)()
                self._restored |= changed
                self._private, self.working = True, arguments.clone()

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """Containers may be the caller's own, so what calls within do to them is undone."""
        kept = self.working.containers(self._outputs) if self._watchful else None
        try:
            yield
        finally:
            if kept and kept.restore():
                self._containers_change = True

    def restorer(self, arguments: Arguments) -> Callable[[], None] | None:
        """For `working` or a clone of it: what readies it for the next call, if anything must."""
        refill = arguments.restorer(self._original, self._restored)
        if not self._containers_change:
            return refill if self._restored else None
        kept = arguments.containers(self._outputs)

        def restore() -> None:
            kept.restore()
            refill()

        return restore

    def recheck(self, callers: dict[str, Caller]) -> dict[str, Judgement]:
        """Judge again with other values in the same buffers: remade ones, or else scaled ones."""
        if self._reference is None:
            return dict.fromkeys(callers, Judgement(None))
        got = self._collect(callers, self._fresh, second=True)
        expected = self._fresh_expected
        judged = self._judge(got, expected)
        stale = {name for name in got if judged[name].fault and self._repeats(name, got[name])}
        if self._original.arrays() and self._answer_is_unmoved:
            stale |= self._stale_when_shuffled(callers)

        after = "with new inputs after timing"
        if self._remade is None:
            remedy = "give setup fixed shapes" if self._remake else "use setup"
            after = (
                f"after timing, with inputs scaled by {_SCALE}; if those are not valid, {remedy}"
            )
        for name, judgement in judged.items():
            if name in stale:
                judged[name] = wrong("it stayed the same when the inputs changed")
            elif judgement.fault:
                judged[name] = Judgement(judgement.error, f"{judgement.fault}, {after}")
        return judged

    @functools.cached_property
    def _first_expected(self) -> Answer:
        return self._expect(self._original)

    @functools.cached_property
    def _remade(self) -> Arguments | None:
        """None unless they fit the same buffers."""
        remade = self._remake() if self._remake else None
        return remade if remade is not None and remade.resembles(self._original) else None

    @functools.cached_property
    def _fresh(self) -> Arguments:
        if self._remade is not None:
            return self._remade
        return self._original.with_floats(lambda values: values * _SCALE)

    @functools.cached_property
    def _fresh_expected(self) -> Answer:
        return self._expect(self._fresh)

    @functools.cached_property
    def _answer_is_unmoved(self) -> bool:
        """Would the first answer pass for the fresh values too?"""
        return not answers.judge(self._first_expected, self._fresh_expected, self._bounds).fault

    def _repeats(self, name: str, answer: Answer) -> bool:
        """Did it give its first answer again, although that was right only then?"""
        return answers.identical(answer, self._first[name])

    def _stale_when_shuffled(self, callers: dict[str, Caller]) -> set[str]:
        """For answers that ignore scale, such as an argmax.

        Shuffled values may be outside a function's domain, so only an unchanged answer counts.
        """
        shuffled = self._original.with_floats(
            lambda values: (
                np.random.default_rng(1).permutation(values.ravel()).reshape(values.shape)
            )
        )
        try:
            got = self._collect(callers, shuffled, second=True)
            expected = self._expect(shuffled)
        except Exception:  # noqa: BLE001
            return set()
        judged = self._judge(got, expected)
        return {name for name in got if judged[name].fault and self._repeats(name, got[name])}

    def _judge(self, got: dict[str, Answer], expected: Answer) -> dict[str, Judgement]:
        return {name: answers.judge(answer, expected, self._bounds) for name, answer in got.items()}

    def _collect(
        self, callers: dict[str, Caller], values: Arguments, *, second: bool
    ) -> dict[str, Answer]:
        # The reference runs last and every value is kept until then. Otherwise an allocator could
        # hand a function that writes nothing the memory that holds somebody's right answer.
        kept, collected = [], {}
        watch = self._watching if self._watchful and not second else contextlib.nullcontext
        for name, call in callers.items():
            if self._private:
                self.working = self.working.refilled(values)
                self.working.poison(self._outputs, second=second)
            with watch(), self.undoing():
                kept.append(call(self.working))
                if self._reference:
                    collected[name] = self._answer(name, kept[-1])
        return collected

    def _answer(self, name: str, value: Any) -> Answer:
        answer = self._written(self.working) if self._outputs or self._inplace else value
        if answer is None:
            raise InputError(
                f"{name} returns None, so there is nothing to compare with the reference; "
                "return the answer, or give its position in outputs or inplace."
            )
        if answer is not value:
            arguments = {id(array) for _, array in self.working.arrays()}
            if any(id(array) not in arguments for _, array in arrays_in(value)):
                self._returning.add(name)
        return answers.capture(answer)

    def _written(self, arguments: Arguments) -> Any:
        written = [arguments.args[position] for position in (*self._outputs, *self._inplace)]
        return written[0] if len(written) == 1 else written

    def _expect(self, values: Arguments) -> Answer:
        assert self._reference is not None
        private = values.clone()
        private.poison(self._outputs, second=False)
        poison = answers.capture([private.args[position] for position in self._outputs])
        shared = private.containers(self._outputs)
        try:
            expected = self._reference(private)
            if expected is None and not (self._outputs or self._inplace):
                raise InputError("the reference returns None; make it return the right answer.")
            answer = answers.capture(self._written(private) if expected is None else expected)
        finally:
            shared.restore()
        if self._outputs and answers.holds_any(answer, poison):
            raise InputError(
                "the reference's answer is only the poison that outputs are filled with; make it "
                "return the answer or, if it reads those arguments, list them in inplace."
            )
        return answer
