"""Filling and comparing arrays on the CPU."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from flopwatch.burn.bits import WORDS, Mismatch, Pattern, Rewrite, words_of
from flopwatch.devices.cpu import thread_count

_PIECE = 2**15  # words: a piece and its patterns stay in L2


class HostBits:
    def __init__(self, alive: Callable[[], None]) -> None:
        self._alive, self._threads = alive, ThreadPoolExecutor(thread_count())
        self._found: list[Mismatch] = []
        self._comparisons, self._seconds = 0, 0.0

    def randomize(self, array: Any, seed: int, mask: int, fixed: int) -> None:
        words = words_of(array)
        np.bitwise_and(np.random.SFC64(seed).random_raw(words.size), np.uint64(mask), out=words)
        words |= np.uint64(fixed)

    def compare(self, answer: Any, expected: Any) -> None:
        start = time.perf_counter()
        self._record(_mismatch(words_of(answer), words_of(expected), answer.itemsize))
        words_of(answer).fill(WORDS - 1)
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


def _mismatch(got: np.ndarray, expected: np.ndarray, itemsize: int = 8) -> Mismatch | None:
    if not (differs := got != expected).any():
        return None
    word, elements = int(differs.argmax()), np.count_nonzero((got ^ expected).view(f"u{itemsize}"))
    return Mismatch(0, int(elements), word, int(got[word]), int(expected[word]))


def _rewrite(rewrite: Rewrite) -> Mismatch | None:
    block, old, new = rewrite
    ramps = {p.step: np.arange(_PIECE, dtype="u8") * np.uint64(p.step) for p in (old, new) if p}
    scratch, found = np.empty(_PIECE, "u8"), []

    def write(pattern: Pattern, start: int, out: np.ndarray) -> Any:
        first = np.uint64(pattern.after(start).first)
        return np.add(ramps[pattern.step][: out.size], first, out=out)

    for start in range(0, block.size, _PIECE):
        piece = block[start : start + _PIECE]
        if old and (own := _mismatch(piece, write(old, start, scratch[: piece.size]))):
            found.append(own._replace(word=start + own.word))
        write(new, start, piece)
    return found[0]._replace(elements=sum(each.elements for each in found)) if found else None
