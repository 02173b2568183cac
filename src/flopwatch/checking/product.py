"""Checking a matrix product against float64, at a fraction of a product's cost.

For a large product, C is compared through C X with A (B X), where each column of X has random
signs on a few of C's columns and zeros elsewhere. Every element of C enters exactly one compared
sum, of at most 64 terms, so one bad tile or edge cannot hide.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import PIECE, ArrayFactory
from flopwatch.checking.bounds import CheckResult, ErrorStats, Miss, tolerance, wrong

_MOST_TERMS = 64
_AFFORDABLE_ON_CPU, _AFFORDABLE_ON_GPU = 2e9, 2e10  # float64 operations


class ProductChecker:
    """Checks a matrix product.

    `a` is m x k and `b` is k x n, both standard normal. `dtype` sets the bounds.

    `scales`, if any, are an m x 1 and a 1 x n array. An answer is first divided by both.
    """

    def __init__(
        self, factory: ArrayFactory, a: Buffer, b: Buffer, dtype: str, scales: Sequence[Buffer] = ()
    ) -> None:
        self._factory, self._dtype = factory, dtype
        self._scales = [factory.widen(*scale) for scale in scales]
        (m, k), n = a.array.shape, b.array.shape[1]
        affordable = _AFFORDABLE_ON_CPU if factory.device.is_cpu else _AFFORDABLE_ON_GPU
        terms = min(max(math.ceil(2 * m * n * k / affordable), m * n // PIECE, 1), _MOST_TERMS, n)
        self._shape, self._width = (m, n), -(-n // terms)
        self._terms = -(-n // self._width)
        self._typical = math.sqrt(k * n / self._width)
        signs = np.random.default_rng(n).choice([-1.0, 1.0], n) if terms > 1 else np.ones(n)
        self._signs = factory.xp.asarray(signs)

        folded = factory.xp.empty((k, self._width))
        for rows in _pieces(k, n):
            factory.alive()
            folded[rows] = self._fold(factory.widen(b.array[rows], b.dtype))
        self._expected = factory.xp.empty((m, self._width))
        for rows in _pieces(m, max(k, self._width)):
            factory.alive()
            self._expected[rows] = factory.widen(a.array[rows], a.dtype).dot(folded)

    def _fold(self, block: Any) -> Any:
        """`block` times X: signed sums of the columns that are `width` apart."""
        if self._terms == 1:
            return block
        padded = self._factory.xp.zeros((len(block), self._terms * self._width))
        self._factory.xp.multiply(block, self._signs, out=padded[:, : self._shape[1]])
        return padded.reshape(len(block), self._terms, self._width).sum(axis=1)

    def __call__(self, answer: Buffer) -> CheckResult:
        if answer.array.shape != self._shape:
            return wrong(f"its shape is {answer.array.shape}, not {self._shape}")
        if answer.dtype.startswith("complex"):
            return wrong(f"it is {answer.dtype}, and the operands are real")
        stats = ErrorStats(self._factory.xp, tolerance(self._dtype), self._typical)
        with np.errstate(all="ignore"):
            for rows in _pieces(*self._shape):
                got = self._factory.widen(answer.array[rows], answer.dtype)
                if self._scales:
                    got = got / self._scales[0][rows] / self._scales[1]
                stats.add(self._fold(got), self._expected[rows], rows.start)
        return stats.result(self._dtype, self._describe)

    def _describe(self, miss: Miss) -> str:
        row, column = miss.index
        if self._terms == 1:
            return f"C[{row}, {column}] is {miss.got:.6g}, not {miss.expected:.6g}"
        return f"the worst element is among C[{row}, {column}::{self._width}]"


def _pieces(rows: int, columns: int) -> Iterator[slice]:
    step = max(1, PIECE // columns)
    return (slice(start, start + step) for start in range(0, rows, step))
