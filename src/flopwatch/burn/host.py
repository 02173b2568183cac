"""Filling and comparing arrays on the CPU."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from flopwatch.burn.bits import WORDS, Mismatch, Pattern, Rewrite, words_of
from flopwatch.devices.cpu import thread_count

_PIECE = 2**15  # words: a piece and its patterns stay in L2
_MOST_PARTS = 8  # handing each to a thread holds the GIL


class HostBits:
    def __init__(self, alive: Callable[[], None]) -> None:
        self._alive, self._threads = alive, ThreadPoolExecutor(thread_count())
        self._most_parts = min(thread_count(), _MOST_PARTS)
        self._found: list[Mismatch] = []
        self._comparisons, self._seconds = 0, 0.0

    def _in_parts(self, size: int, function: Callable[[slice], Any]) -> list[Any]:
        """Share out an array's words. Otherwise many cores wait for one after each product."""
        count = min(self._most_parts, size // _PIECE) or 1
        parts = [slice(size * n // count, size * (n + 1) // count) for n in range(count)]
        return [*(self._threads.map if count > 1 else map)(function, parts)]

    def randomize(self, array: Any, seed: int, mask: int, fixed: int) -> None:
        def fill(part: slice) -> None:
            own, source = words[part], np.random.SFC64([seed, part.start])
            np.bitwise_and(source.random_raw(own.size), np.uint64(mask), out=own)
            own |= np.uint64(fixed)

        words = words_of(array)
        self._in_parts(words.size, fill)

    def compare(self, answer: Any, expected: Any) -> None:
        def check(part: slice) -> Mismatch | None:
            found = _mismatch(got[part], right[part], part.start, answer.itemsize)
            got[part] = WORDS - 1
            return found

        start, got, right = time.perf_counter(), words_of(answer), words_of(expected)
        self._record(_total(self._in_parts(got.size, check)))
        self._seconds += time.perf_counter() - start

    def rewrite(self, blocks: Sequence[Rewrite]) -> None:
        for found in self._threads.map(_rewrite, blocks):
            self._alive()
            self._record(found)

    def _record(self, found: Mismatch | None) -> None:
        if found:
            self._found.append(found._replace(comparison=self._comparisons))
        self._comparisons += 1

    def collect(self) -> tuple[list[Mismatch], float]:
        collected = self._found, self._seconds
        self._found, self._comparisons, self._seconds = [], 0, 0.0
        return collected


def _mismatch(got: np.ndarray, expected: np.ndarray, start: int, itemsize: int) -> Mismatch | None:
    """Compare words. `start` is their offset in their array."""
    if not (differs := got != expected).any():
        return None
    word, elements = int(differs.argmax()), np.count_nonzero((got ^ expected).view(f"u{itemsize}"))
    return Mismatch(0, int(elements), start + word, int(got[word]), int(expected[word]))


def _total(parts: Sequence[Mismatch | None]) -> Mismatch | None:
    found = [each for each in parts if each]
    return found[0]._replace(elements=sum(each.elements for each in found)) if found else None


def _rewrite(rewrite: Rewrite) -> Mismatch | None:
    block, old, new = rewrite
    ramps = {p.step: np.arange(_PIECE, dtype="u8") * np.uint64(p.step) for p in (old, new) if p}
    scratch, found = np.empty(_PIECE, "u8"), []

    def write(pattern: Pattern, start: int, out: np.ndarray) -> Any:
        first = np.uint64(pattern.after(start).first)
        return np.add(ramps[pattern.step][: out.size], first, out=out)

    for start in range(0, block.size, _PIECE):
        piece = block[start : start + _PIECE]
        if old:
            found.append(_mismatch(piece, write(old, start, scratch[: piece.size]), start, 8))
        write(new, start, piece)
    return _total(found)
