"""Sets of arguments, side by side in one block of the host's memory."""

from collections.abc import Iterator

import numpy as np

from flopwatch.checking.arrays import aligned_bytes
from flopwatch.hat import elements
from flopwatch.hat.layout import Layout, Slot

_PAGE = 4096
_PATTERN = 131_071  # elements; a prime, so that no two rows of a matrix are alike
_LEAST_FLOAT = 2**-10  # well clear of float16's subnormals
_LARGEST_INTEGER = 100
_SPARSE = 8


class Sets:
    """The sets of arguments that calls rotate through.

    Each argument repeats a seeded pattern, so restoring it needs no second copy of the sets.

    Small sets differ from each other, or a branch predictor would learn them, unless `alike`.
    """

    def __init__(self, layout: Layout, count: int, *, alike: bool = False) -> None:
        self.layout, self.count, self._alike = layout, count, alike
        size = count * layout.stride
        block = aligned_bytes(size + _PAGE, _PAGE)  # a small overrun stays within our memory
        block.fill(0)
        self.address: int = block.ctypes.data
        self.rows = block[:size].reshape(count, layout.stride)
        self.written: dict[int, slice] = {}
        """For each argument that calls have been seen to change, the bytes to restore."""
        self._patterns: list[np.ndarray] = []

    def fill(self, seed: int, *, signed: bool = False) -> None:
        """Fill with positive values; if `signed`, floats and int8 have both signs."""
        self._patterns = [
            self._pattern(slot, np.random.default_rng([seed, index]), signed=signed)
            for index, slot in enumerate(self.layout.slots)
        ]
        self.reset(0, self.count)

    def _pattern(self, slot: Slot, source: np.random.Generator, *, signed: bool) -> np.ndarray:
        length = min(slot.length // elements.storage(slot.dtype).itemsize, _PATTERN) or 1
        shape = (1 if self._alike else min(_PATTERN // length, self.count), length)
        if slot.argument.kind not in {"affine", "sized"}:
            return np.tile(elements.encode([slot.value or 0], slot.dtype), shape)
        values: np.ndarray
        if "float" in slot.dtype:
            values = source.normal(size=shape) if signed else source.uniform(_LEAST_FLOAT, 1, shape)
        elif slot.dtype == "bool":
            values = source.integers(0, 2, shape)
        else:
            # Wider integers may be indexes, which must not be negative.
            least = -_LARGEST_INTEGER if signed and slot.dtype == "int8" else 1
            values = source.integers(least, _LARGEST_INTEGER + 1, shape)
        return elements.encode(values, slot.dtype)

    def bytes_of(self, index: int) -> np.ndarray:
        """An argument's bytes, with a row for each set."""
        slot = self.layout.slots[index]
        return self.rows[:, slot.start : slot.start + slot.length]

    def _pieces(
        self, index: int, first: int, count: int, part: slice
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Pieces of an argument: the first byte's place, what it holds, and what it should."""
        data, pattern = self.bytes_of(index), self._patterns[index]
        height, width = pattern.shape
        for top, bottom in _tiles(first, first + count, height):
            for left, right in _tiles(part.start, part.stop, width):
                original = pattern[top % height :, left % width :][: bottom - top, : right - left]
                yield left, data[top:bottom, left:right], original

    def reset(self, first: int, count: int) -> None:
        """Put back every argument of these sets."""
        for index, slot in enumerate(self.layout.slots):
            for _, held, original in self._pieces(index, first, count, slice(0, slot.length)):
                held[...] = original

    def restore(self, first: int, count: int) -> None:
        """Put back only what calls are known to write."""
        for index, part in self.written.items():
            for _, held, original in self._pieces(index, first, count, part):
                held[...] = original

    def changes(self, count: int) -> dict[int, slice]:
        """For each argument that has changed in the first sets, the bytes that span the changes."""
        found = {}
        for index, slot in enumerate(self.layout.slots):
            low, high = slot.length, 0
            for left, held, original in self._pieces(index, 0, count, slice(0, slot.length)):
                if not np.array_equal(held, original):
                    differs = (held != original).any(axis=0)
                    low = min(low, left + int(differs.argmax()))
                    high = max(high, left + len(differs) - int(differs[::-1].argmax()))
            if high:
                found[index] = slice(low, high)
        return found

    def note_written(self, changes: dict[int, slice], *, wholly: bool = False) -> None:
        """Note the bytes to restore: the whole argument, or just a small part of a large one."""
        for index, part in changes.items():
            length = self.layout.slots[index].length
            known = self.written.get(index, part)
            low = max(0, min(part.start, known.start) - 16)
            high = min(length, max(part.stop, known.stop) + 16)
            sparse = not wholly and length > max(_PAGE, _SPARSE * (high - low))
            self.written[index] = slice(low, high) if sparse else slice(0, length)


def _tiles(start: int, stop: int, period: int) -> Iterator[tuple[int, int]]:
    """Cut a range at each multiple of `period`."""
    while start < stop:
        end = min(stop, start - start % period + period)
        yield start, end
        start = end
