"""The arguments that users' functions are called with: copied, guarded, poisoned and restored."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flopwatch.checking.arguments import Arguments
from flopwatch.checking.guards import Guards
from flopwatch.errors import InputError


class WorkingArguments:
    def __init__(
        self,
        original: Arguments,
        outputs: Sequence[int],
        inplace: Sequence[int],
        *,
        copy: bool,
        restore: bool,
        fresh: bool,
    ) -> None:
        """Validate the positions, and copy the arguments if functions may write into them.

        Args:
            copy: Give functions copies even if they should not write.
            restore: Undo what a function changes undeclared, as if it were `inplace`.
            fresh: Give each call new arguments.
        """
        original.require_writable(outputs, "outputs")
        original.require_writable(inplace, "inplace")
        if {i % len(original.args) for i in outputs} & {i % len(original.args) for i in inplace}:
            raise InputError("an argument is in both outputs and inplace; keep it in one.")
        original.require_apart([*outputs, *inplace])
        self.original, self.outputs, self._inplace = original, outputs, inplace
        self.restores, self.fresh = restore, fresh
        self._copied = bool(copy or fresh or outputs or inplace)
        self.guards = Guards()
        self.arguments = self._guarded_clone(original) if self._copied else original
        self.forget_changes()

    def forget_changes(self) -> None:
        """Start again, for other functions."""
        self._containers_change = False
        self._changing = self.original.places(self._inplace)
        """The places of the leaves that calls change."""

    def _guarded_clone(self, inputs: Arguments) -> Arguments:
        self.guards = Guards()
        return inputs.clone(self.guards, [*self.outputs, *self._inplace])

    def refill(self, inputs: Arguments, *, second: bool) -> None:
        """Get ready for a checked call. `second` chooses the poison for integers."""
        if self._copied:
            fill = self._guarded_clone if self.fresh else self.arguments.refilled
            self.arguments = fill(inputs)
            self.arguments.poison(self.outputs, second=second)

    def reset(self) -> None:
        """Put the original values back, for the timing."""
        if self._copied and not self.fresh:
            self.arguments = self.arguments.refilled(self.original)

    def written(self, arguments: Arguments) -> Any:
        """The answer that a call leaves in these arguments; None if it is to return one."""
        written = [arguments.args[position] for position in (*self.outputs, *self._inplace)]
        return written[0] if len(written) == 1 else written or None

    @contextlib.contextmanager
    def noticing_changes(self) -> Iterator[set[int]]:
        """Collect the places of arrays that a call changes undeclared, to restore them from now on.

        Otherwise a sort, and its rivals, would find the input sorted from the second call on.
        """
        arguments, changed = self.arguments, set[int]()
        if not self.restores:
            yield changed
        elif self._copied:
            yield changed
            declared = arguments.places([*self.outputs, *self._inplace])
            changed |= arguments.differences(self.original) - declared
        else:
            before = arguments.snapshot()
            try:
                yield changed
            finally:
                changed |= arguments.differences(before)
                if changed:
                    arguments.restorer(before, changed)()
                    self._copied, self.arguments = True, arguments.clone()
        self._changing |= changed

    @contextlib.contextmanager
    def restoring_containers(self) -> Iterator[None]:
        """Undo what calls do to the lists and dicts among the arguments, which are the caller's."""
        kept = self.arguments.containers(self.outputs) if self.restores else None
        try:
            yield
        finally:
            if kept and kept.restore():
                self._containers_change = True

    def restorer(self, arguments: Arguments) -> Callable[[], None] | None:
        """A function that resets these arguments, or a clone, between calls; None if none must."""
        refill = arguments.restorer(self.original, self._changing)
        if not self._containers_change:
            return refill if self._changing else None
        kept = arguments.containers(self.outputs)

        def restore() -> None:
            kept.restore()
            refill()

        return restore
