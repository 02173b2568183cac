"""Calling functions and their reference on equal terms, and keeping their answers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from flopwatch.backends import random_state, random_state_kept
from flopwatch.checking import answers
from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.expectation import Caller, Criteria, Kept
from flopwatch.checking.parts import capture
from flopwatch.checking.snapshot import Snapshot
from flopwatch.checking.working import WorkingArguments
from flopwatch.errors import InputError


class CheckedCalls:
    """Makes the calls whose answers are checked.

    Each call gets unused inputs, poisoned outputs and, with a reference, one random state.
    """

    def __init__(
        self,
        working: WorkingArguments,
        criteria: Criteria | None,
        make: Callable[[int], Arguments] | None,
        *,
        thorough: bool,
    ) -> None:
        self.working, self._criteria, self._make, self._thorough = working, criteria, make, thorough
        self._rewind = random_state() if criteria else None
        self._snapshots: dict[tuple[int, ...], tuple[list[Any], Snapshot]] = {}
        self._seeds: dict[int, int] = {}
        """The seed of each set that `remake` has made, by the first of its `objects`."""
        self.second_poison = False
        self.returning: set[str] = set()
        """The functions that were to fill outputs, and returned other arrays."""
        self.alive: Callable[[], None] = lambda: None
        """Called before each run of the reference."""

    def remake(self, seed: int) -> Arguments | None:
        """What `make` makes, if it fits the same buffers."""
        made = self._make(seed) if self._make else None
        if made is None or not made.resembles(self.working.original):
            return None
        self._seeds |= {id(first): seed for first in made.objects()[:1]}
        return made

    def unused(self, inputs: Arguments) -> Arguments:
        """The inputs, with any object that a call has changed replaced by one as it first was."""
        if not (objects := inputs.objects()):
            return inputs
        if self.working.fresh and self._make:
            original = objects[0] is self.working.original.objects()[0]
            seed = 0 if original else self._seeds.get(id(objects[0]), 0)
            return inputs.with_objects(self._make(seed).objects())
        if not self._criteria:
            return inputs
        now = Snapshot(objects)
        _, first = self._snapshots.setdefault(tuple(map(id, objects)), (objects, now))
        if first.restorable and (first.has_iterators or first.differs(now)):
            return inputs.with_objects(first.restore())
        return inputs

    def refill(self, inputs: Arguments, *, arm: bool = True) -> None:
        """Refill the arguments. Guard bytes that the last check found intact need no arming."""
        self.working.refill(self.unused(inputs), second=self.second_poison)
        if arm:
            self.working.guards.arm()

    @contextlib.contextmanager
    def same_random_state(self, *, rewind: bool = True) -> Iterator[None]:
        """Run the block from the reference's random state.

        The state is put back, or a `setup` that draws from it would repeat itself.
        """
        if not (rewind and self._rewind):
            yield
            return
        with random_state_kept():
            self._rewind()
            yield

    def answer_to(self, inputs: Arguments, name: str, caller: Caller) -> Kept:
        self.refill(inputs)
        with self.working.restoring_containers(), self.same_random_state():
            return self.answer(name, caller(self.working.arguments), self.working.arguments)

    def answer(self, name: str, value: Any, arguments: Arguments, like: Kept | None = None) -> Kept:
        """Keep what a call has written or returned. If it equals `like`, it may be that."""
        assert self._criteria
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
                self.returning.add(name)
        if like and answers.is_captured_in(answer, like.parts):
            return like
        return self._criteria.keep(answer)

    def run_reference(self, reference: Caller, inputs: Arguments, *, rewind: bool = True) -> Kept:
        assert self._criteria
        self.alive()
        private, outputs = self.unused(inputs).clone(), self.working.outputs
        private.poison(outputs, second=False)
        poison = capture([private.args[position] for position in outputs])
        shared = private.containers(outputs)
        try:
            with self.same_random_state(rewind=rewind):
                expected = reference(private)
            if self._thorough:  # or a function's next answer could be allocated in its memory
                self._latest_expected = expected
            if expected is None and (expected := self.working.written(private)) is None:
                raise InputError("the reference returns None; make it return the right answer.")
            answer = self._criteria.keep(expected)
        finally:
            shared.restore()
        if outputs and answers.holds_any(answer.parts, poison):
            raise InputError(
                "the reference's answer is only the poison that outputs are filled with; make it "
                "return the answer or, if it reads those arguments, list them in inplace."
            )
        return answer
