"""Wider bounds for an answer that misses the fixed ones, from how far rounding moves the reference.

The reference runs on inputs that are each moved to a neighbouring float, in the inputs' own
precision, and in a higher one. An element may then be off by a multiple of how far it has moved.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from flopwatch.checking.bounds import TOLERANCES, tolerance
from flopwatch.checking.pieces import Pieces, sample_of

PERTURBED_RUNS = 5
_LEAST_MULTIPLE, _MOST_MULTIPLE = 4.0, 32.0
_FOR_OTHER_PRECISIONS = 2.0
# A single element may be off by this many times its own allowance, or that of the 99th percentile.
_TIMES_OWN, _TIMES_PERCENTILE = 8.0, 4.0
_FEWEST_FOR_PERCENTILE = 1000
_UNSTABLE = 4.0  # times the allowance: a run in lower precision that is further off is no guide,
_ACCURATE = 0.01  # unless its relative error is below this
_GARBLED = 0.3  # a relative error in higher precision, as from a kernel that reads raw memory
_NEIGHBOURS = 32


class Allowance(NamedTuple):
    sizes: Any
    """A flat array of how far each element may be off, as a root mean square."""
    norm: float
    percentile: float

    def for_single_elements(self, sizes: Any) -> Any:
        """Give each element's bound, from a piece of `sizes`."""
        return (_TIMES_OWN * sizes).clip(_TIMES_PERCENTILE * self.percentile, None)


def allowances(
    expected: Mapping[str, Any],
    dtype: str,
    input_shapes: Sequence[tuple[int, ...]],
    *,
    perturbed: Iterable[Mapping[str, Any]],
    lowered: Iterable[Mapping[str, Any]],
    raised: Iterable[Mapping[str, Any]],
    accepted: Iterable[Mapping[str, Any]],
) -> dict[str, Allowance]:
    """Each array's allowance, from other answers of the reference, which are taken one by one.

    Args:
        perturbed: Those for inputs that have moved.
        lowered: Those in the inputs' precision.
        raised: Those in a higher one.
        accepted: Those that are right by definition.
    """
    moved: dict[str, Any] = {}
    short = tolerance(dtype) > TOLERANCES["float32"]  # sums of these accumulate in float32

    def add(path: str, distance: Any, factor: float) -> None:
        distance *= factor
        moved[path] = _hypot(moved[path], distance) if path in moved else distance

    def distances(answers: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
        return ((p, _distance(a, expected[p])) for answer in answers for p, a in answer.items())

    for path, distance in distances(perturbed):
        # With few elements, both the error and its estimate are a matter of chance.
        chance = 1 + 3 / math.sqrt(len(distance))
        multiple = 1 if short else _multiple(input_shapes, len(distance))
        add(path, distance, multiple * chance / math.sqrt(PERTURBED_RUNS))
    for path, distance in distances(lowered):
        allowed, size = _norm(moved[path]) if path in moved else 0, _norm(expected[path])
        if size <= allowed and short:  # it cancels whatever the inputs; only this run shows how
            add(path, distance, _FOR_OTHER_PRECISIONS)
        elif size <= allowed:  # and as it is nothing but rounding, no element is a guide to itself
            noise = _norm(distance) + allowed / _multiple(input_shapes, len(distance))
            add(path, 0 * distance + noise / math.sqrt(len(distance)), _MOST_MULTIPLE)
        elif _norm(distance) <= max(_UNSTABLE * allowed, _ACCURATE * size):
            add(path, distance, _FOR_OTHER_PRECISIONS)
    for path, distance in distances(raised):
        if _norm(distance) <= _GARBLED * _norm(expected[path]):
            add(path, distance, _FOR_OTHER_PRECISIONS)
    for path, distance in distances(accepted):
        add(path, distance, _FOR_OTHER_PRECISIONS)
    return {path: _allowance(_pooled(sizes)) for path, sizes in moved.items()}


def _multiple(input_shapes: Sequence[tuple[int, ...]], answer_size: int) -> float:
    """How many times the movement a float32 or float64 answer may be off by.

    Adding n terms one by one errs by about sqrt(n) / 5 times the movement, and TF32 by 2,000 times.
    """
    lengths = (max((*shape, math.prod(shape) // answer_size)) for shape in input_shapes)
    return min(max(math.sqrt(max(lengths, default=0)) / 4, _LEAST_MULTIPLE), _MOST_MULTIPLE)


def _allowance(sizes: Any) -> Allowance:
    many = len(sizes) >= _FEWEST_FOR_PERCENTILE
    return Allowance(sizes, _norm(sizes), float(np.quantile(sample_of(sizes), 0.99)) if many else 0)


def _finite(xp: Any, sizes: Any) -> Any:
    return xp.where(xp.isfinite(sizes), sizes, 0.0)


def _distance(array: Any, expected: Any) -> Any:
    """Give each element's absolute difference. A NaN or an infinity excuses nothing."""
    pieces = Pieces(array, expected)
    return pieces.xp.concatenate([_finite(pieces.xp, abs(a - b)) for _, (a, b) in pieces])


def _hypot(first: Any, second: Any) -> Any:
    pieces = Pieces(first, second)
    return pieces.xp.concatenate([pieces.xp.hypot(a, b) for _, (a, b) in pieces])


def _norm(array: Any) -> float:
    pieces = Pieces(array)
    return math.sqrt(sum(float((_finite(pieces.xp, abs(a)) ** 2).sum()) for _, (a,) in pieces))


def _pooled(sizes: Any) -> Any:
    """Raise each size to its neighbours' average, since a few runs may by chance not move it.

    The average is of square roots, so that one jump does not excuse all around it.
    """
    pieces = Pieces(sizes)
    xp, last = pieces.xp, (sizes[-_NEIGHBOURS:] ** 0.5).mean() ** 2
    for place, (piece,) in pieces:
        whole = len(piece) // _NEIGHBOURS * _NEIGHBOURS
        groups = piece[:whole].reshape(whole // _NEIGHBOURS, _NEIGHBOURS)
        raised = xp.maximum(groups, (groups**0.5).mean(1)[:, None] ** 2).reshape(-1)
        sizes[place] = xp.concatenate([raised, xp.maximum(piece[whole:], last)])
    return sizes
