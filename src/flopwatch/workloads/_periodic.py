"""Large arrays that repeat one random block, which makes them quick to fill and to check."""

import math
from collections.abc import Iterator
from typing import Any

from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench
from flopwatch.checking.bounds import Judgement, wrong
from flopwatch.checking.raw import anywhere

# Primes, so that no kernel's stride keeps in step with the data.
_CPU_PERIOD, _GPU_PERIOD = 131_071, 16_777_213


def periods(array: Any, bench: Bench) -> Iterator[Any]:
    """The array in slices of one period. The last may be shorter."""
    period = _CPU_PERIOD if bench.device == "cpu" else _GPU_PERIOD
    for start in range(0, array.size, period):
        bench.alive()
        yield array[start : start + period]


def fill(stored: Stored, bench: Bench, seed: int) -> None:
    first, *rest = periods(stored.array, bench)
    bench.randomize(Stored(first, stored.dtype), seed)
    for part in rest:
        part[...] = first[: part.size]


def judge(answer: Any, block: Any, bench: Bench, allowed: float) -> Judgement:
    """Is every element within `allowed` of the repeated `block`?"""
    start, off_squares = 0, 0.0
    for part in periods(answer, bench):
        expected = block[: part.size]
        if anywhere(part != expected):
            off = abs(
                part.astype("float64") - expected if part.dtype.kind != "f" else part - expected
            )
            if not float(off.max()) <= allowed:
                place = int((~(off <= allowed)).argmax())
                got, right = part[place].item(), expected[place].item()
                return wrong(f"element {start + place} is {got:.7g}, not {right:.7g}")
            off_squares += float(off.dot(off))
        start += part.size
    if not off_squares:
        return Judgement(0.0)
    return Judgement(math.sqrt(off_squares / (float(block.dot(block)) * answer.size / block.size)))
