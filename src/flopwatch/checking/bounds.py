"""Comparing an answer with the reference: by its norm, and element by element."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from flopwatch.errors import WRONG

# The largest relative error of a whole answer. Each is several times what correct arithmetic
# gives, and float32's is well below TF32's 3e-4.
TOLERANCES = {
    "float64": 1e-12,
    "float32": 5e-5,
    "tf32": 2e-3,
    "float16": 2e-3,
    "bfloat16": 1.2e-2,
    "float8": 0.13,
}
_ALIASES = {"complex128": "float64", "complex64": "float32", "complex32": "float16"}
_TYPICAL_ELEMENTS = 4  # an element may err by this many times the tolerance of a typical one
_SAMPLE, _FEWEST_FOR_NOISE = 2048, 16
# What a relative error below each size is like, in an answer of each dtype.
_ACCURACIES: dict[str, list[tuple[float, str | None]]] = {
    "float64": [(1e-9, None), (1e-5, "float32's")],
    "float32": [(1.5e-3, "TF32's or float16's"), (TOLERANCES["bfloat16"], "bfloat16's")],
}


def tolerance(dtype: str) -> float:
    """The default relative tolerance of a dtype. It is zero for those that must be exact."""
    if dtype.startswith("float8"):
        dtype = "float8"
    if dtype in {"float128", "complex256"}:
        dtype = "float64"
    return TOLERANCES.get(_ALIASES.get(dtype, dtype), 0.0)


def anywhere(flags: Any) -> bool:
    """As `flags.any()`, for which CuPy spends seconds compiling, and again for other sizes."""
    return bool(flags.size and flags.view("u1").max())


class CheckResult(NamedTuple):
    error: float | None
    """The norm of the difference over the reference's; None if there is no such number."""
    fault: str | None = None
    """Why the answer is wrong."""
    warnings: Mapping[str, str] = MappingProxyType({})
    """Reasons to doubt an answer that passed, by warning code."""


def wrong(fault: str, error: float | None = None) -> CheckResult:
    return CheckResult(error, f"{WRONG}: {fault}")


@dataclass(frozen=True)
class Miss:
    """The element that is furthest outside its bound."""

    index: tuple[int, ...]
    got: Any
    expected: Any
    excess: float


class ErrorStats:
    """Compares an answer in pieces: NumPy, CuPy or PyTorch arrays of float64 or complex128.

    An element may be off by `atol + rtol * |expected|`. By default `atol` is a few times `rtol`
    of a `typical` element, since sums that cancel keep the error of their terms.
    """

    def __init__(self, xp: Any, rtol: float, typical: float, atol: float | None = None) -> None:
        self._xp, self.rtol, self._typical = xp, rtol, typical
        self.atol = _TYPICAL_ELEMENTS * rtol * typical if atol is None else atol
        self._checks_norm = atol is None
        self._off = self._size = 0.0  # sums of squares, in units of a typical element
        self._count = self._coarse_count = 0
        self._sample: list[tuple[Any, Any]] = []
        """Some elements of the pieces that are too coarse, with what they should be."""
        self.worst: Miss | None = None

    def add(self, got: Any, expected: Any, first_row: int = 0) -> None:
        xp, count = self._xp, math.prod(got.shape)
        if not count:
            return
        off, size = differences(xp, got, expected)
        unit = self._typical or 1.0
        own_off, own_size = (float(((each / unit) ** 2).sum()) for each in (off, size))
        self._off += own_off
        self._size += own_size
        self._count += count
        if own_off > self.rtol**2 * own_size:
            self._coarse_count += count
            if len(self._sample) < _SAMPLE:
                step = count // _SAMPLE | 1
                sampled = (each.reshape(-1)[::step].tolist() for each in (got, expected))
                self._sample += zip(*sampled, strict=True)

        excess = off - (self.atol + self.rtol * size)
        if not float(excess.max()) <= 0:
            excess = xp.where(xp.isnan(excess), xp.inf, excess)
            place = int(excess.argmax())
            amount = float(excess.reshape(-1)[place])
            if self.worst is None or amount > self.worst.excess:
                index = tuple(map(int, np.unravel_index(place, tuple(excess.shape))))
                values = got[index].item(), expected[index].item()
                self.worst = Miss(
                    (index[0] + first_row, *index[1:]) if index else (), *values, amount
                )

    @property
    def error(self) -> float | None:
        error = math.sqrt(self._off / self._size) if self._size else math.inf if self._off else 0.0
        return error if math.isfinite(error) else None

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._off)

    @property
    def scale(self) -> float:
        """The size of an element, of which the whole answer's error may be `rtol`."""
        return self._typical * math.sqrt(max(self._size / (self._count or 1), 1))

    @property
    def too_coarse(self) -> bool:
        """Is the whole answer less accurate than allowed? Chance cancellation does not count."""
        scale = max(self._size, self._count if self._typical else 0)
        return self._checks_norm and not self._off <= self.rtol**2 * scale

    def looks_like_rounding(self) -> bool:
        """Is the error spread over the answer, and more like noise than like another formula?"""
        if 2 * self._coarse_count < self._count or len(self._sample) < _FEWEST_FOR_NOISE:
            return False
        got, expected = np.array(self._sample).real.T / (self._typical or 1.0)
        kept = np.isfinite(got - expected) & (expected != 0)
        order = np.unique(expected[kept], return_index=True)[1]
        off, expected = (got - expected)[kept][order], expected[kept][order]
        if len(off) < _FEWEST_FOR_NOISE or np.quantile(abs(off), 0.25) < 2e-3 * abs(off).mean():
            return False
        # Truncation shrinks every element, so a common factor does not count either way.
        rest = off - expected * (off @ expected) / (expected @ expected)
        smooth = rest[1:] @ rest[:-1] > 0.4 * (rest @ rest)
        return bool(rest @ rest > 0.04 * (off @ off) and not smooth)

    def result(self, dtype: str, describe: Callable[[Miss], str]) -> CheckResult:
        """Give the outcome. `describe` puts the worst element into words."""
        faults = [describe_error(self, dtype)] if self.too_coarse else []
        faults += [describe(self.worst)] if self.worst else []
        return wrong("; ".join(faults), self.error) if faults else CheckResult(self.error)


def differences(xp: Any, got: Any, expected: Any) -> tuple[Any, Any]:
    """Each element's error and size. An infinity or a NaN is right where one is expected."""
    off, size = abs(got - expected), abs(expected)
    if math.isfinite(float(size.max())):
        return off, size
    same = (got == expected) | (xp.isnan(got) & xp.isnan(expected))
    finite = xp.isfinite(size)
    return xp.where(same, 0.0, xp.where(finite, off, xp.inf)), xp.where(finite, size, 0.0)


def describe_error(stats: ErrorStats, dtype: str) -> str:
    """Describe an overall error that is too large."""
    error = stats.error
    if error is None and stats.is_finite:
        return "the reference is all zeros"
    if error is None:
        return "it holds NaN or infinity, or was not written"
    text = f"its relative error is {error:.1e}, where {dtype} allows {stats.rtol:.0e}"
    like = next((words for most, words in _ACCURACIES.get(dtype, ()) if error < most), None)
    if like and stats.looks_like_rounding():
        return f"{text}: that is {like} accuracy, not {dtype}'s"
    return text
