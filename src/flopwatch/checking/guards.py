"""Known bytes around the arrays that a function writes, which show a store out of bounds."""

from typing import Any

import numpy as np

from flopwatch.backends import owner
from flopwatch.backends._base import Backend, Guarded
from flopwatch.results.units import counted

MARGIN = 2**16  # a multiple of every alignment


def guard_bytes(size: int, source: np.random.Generator) -> np.ndarray:
    """Make random guard bytes. As floats they are of modest size, so adding to one changes it.

    They vary, so that a copy from one guard to another shows.
    """
    return source.integers(0x38, 0x40, size, np.uint8)


class Guards:
    def __init__(self) -> None:
        self._guarded: list[tuple[Backend, Guarded, np.ndarray, str]] = []
        self._source = np.random.default_rng(0)

    def clone(self, array: Any, name: str) -> Any:
        """A clone between guard bytes, or a plain one if its library cannot make that."""
        backend = owner(array)
        assert backend
        guarded = backend.guarded(array, MARGIN) if backend.footprint(array)[0] else None
        if guarded is None:
            return backend.clone(array)
        pattern = guard_bytes(2 * MARGIN, self._source).reshape(2, MARGIN)
        self._guarded.append((backend, guarded, pattern, name))
        self.arm(start=-1)
        return guarded.array

    def arm(self, start: int = 0) -> None:
        """Write the guard bytes again, for the arrays from this one on."""
        for backend, guarded, pattern, _ in self._guarded[start:]:
            backend.write(guarded.before, pattern[0])
            backend.write(guarded.after, pattern[1])

    def breach(self) -> str | None:
        """Describe any write outside the arrays since `arm`."""
        for backend, guarded, pattern, name in self._guarded:
            before = backend.to_host(guarded.before) != pattern[0]
            after = backend.to_host(guarded.after) != pattern[1]
            for changed, side, outwards in [
                (after, "past the end", 1),
                (before, "before the start", -1),
            ]:
                if changed.any():
                    reach = (
                        int(np.flatnonzero(changed[::outwards])[-1]) // guarded.array.itemsize + 1
                    )
                    extent = counted(reach, "element")
                    return f"it wrote out of bounds, up to {extent} {side} of {name}"
        return None
