"""Known bytes around each argument of one set, which show a write outside the arguments."""

import dataclasses

import numpy as np

from flopwatch.checking.guards import MARGIN, guard_bytes
from flopwatch.hat.layout import Layout
from flopwatch.hat.sets import Sets
from flopwatch.results.units import counted


def _spaced(layout: Layout) -> Layout:
    slots = [
        dataclasses.replace(
            slot,
            start=slot.start + number * MARGIN,
            pointer=None if slot.pointer is None else slot.pointer + number * MARGIN,
        )
        for number, slot in enumerate(layout.slots, 1)
    ]
    return Layout(tuple(slots), layout.stride + (len(slots) + 1) * MARGIN, layout.returns)


class GuardedSet(Sets):
    def __init__(self, layout: Layout) -> None:
        super().__init__(_spaced(layout), 1)
        slots = enumerate(self.layout.slots, 1)
        self._spans = [(s.start, s.start + s.length, n) for n, s in slots if s.pointer is not None]
        starts = [0, *(end for _, end, _ in self._spans)]
        ends = [*(start for start, _, _ in self._spans), self.layout.stride]
        source = np.random.default_rng(0)
        self._guards = [
            (start, guard_bytes(end - start, source))
            for start, end in zip(starts, ends, strict=True)
        ]

    def arm(self) -> None:
        """Put back the arguments and the guards."""
        self.reset(0, 1)
        for start, guard in self._guards:
            self.rows[0, start : start + guard.size] = guard

    def out_of_bounds(self) -> str | None:
        """Describe any write outside the arguments since `arm`."""
        for start, guard in self._guards:
            differs = self.rows[0, start : start + guard.size] != guard
            if differs.any():
                return self._describe(start + int(differs.argmax()))
        return None

    def _describe(self, place: int) -> str:
        distance, side, number = min(
            (start - place, "before the start", number)
            if place < start
            else (place - end, "after the end", number)
            for start, end, number in self._spans
        )
        where = counted(distance, "byte") if distance else "just"
        return f"it wrote outside its arguments, {where} {side} of argument {number}"
