"""Comparing an answer, which may be nested, with the reference's."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flopwatch.backends import owner
from flopwatch.checking import trees
from flopwatch.checking.bounds import (
    CheckResult,
    ErrorStats,
    describe_error,
    differences,
    tolerance,
    wrong,
)
from flopwatch.checking.captured import captured_arrays
from flopwatch.checking.misses import where_they_lie
from flopwatch.checking.parts import Answer, Part, paired
from flopwatch.checking.pieces import Pieces, count_beyond, same_values, to_numpy, typical_size
from flopwatch.checking.rounding import Allowance
from flopwatch.errors import InputError

# What a dtype cannot resolve near zero. GPUs may flush float32's subnormals.
_RESOLUTIONS = {
    "float16": 2.0**-24,
    "bfloat16": 2.0**-126,
    "float32": 2.0**-126,
    "float8_e4m3fn": 2.0**-9,
}
_LENIENT = 4  # times the norm of the allowance
_FEW, _SLIGHT = 0.1, 0.02  # a share of the elements, and a relative error
_VANISHED = 1e-6
_ONLY_ROUNDING = 1e-3  # a larger error beside zero is hardly that


class Bounds(NamedTuple):
    rtol: float | None
    atol: float | None
    input_dtype: str | None
    """The most precise floating-point dtype among the arguments."""
    lenient: bool = False
    """Count only gross faults, for inputs so large that parts of a right answer jump or vanish."""


Widen = Callable[[str, str], Allowance | None]
"""Given the path of a part that has missed the bounds of a dtype, says what rounding explains."""


def compare(
    got: Answer, expected: Answer, bounds: Bounds, widen: Widen | None = None
) -> CheckResult:
    """Compare leaf by leaf, up to the first that is wrong. The error is that of the worst leaf."""
    got, expected = paired(got, expected)
    parts = []
    with np.errstate(all="ignore"):
        for path in got:
            if path not in expected:
                break
            parts.append(_compare_part(path, got[path], expected[path], bounds, widen))
            if fault := parts[-1].fault:
                return wrong(fault, parts[-1].error)
    if got.keys() != expected.keys():
        own, theirs = (
            ", ".join(f"answer{path}" for path in sorted(one, key=other.__contains__)[:6])
            for one, other in [(got, expected), (expected, got)]
        )
        return wrong(f"it has {own or 'nothing'}, but the reference has {theirs or 'nothing'}")
    errors = [part.error for part in parts if part.error is not None]
    warnings = {code: text for part in parts[::-1] for code, text in part.warnings.items()}
    return CheckResult(max(errors, default=None), None, warnings)


def identical(first: Answer, second: Answer) -> bool:
    return _all_parts(first, second, _same)


def is_captured_in(value: Any, answer: Answer) -> bool:
    """Is a nest of dense arrays identical to a captured answer? This saves copying it first."""

    def same(leaf: Any, kept: Any) -> bool:
        backend = owner(leaf)
        if not (backend and type(leaf) is type(kept) and backend.footprint(leaf)[0]):
            return False
        return leaf.dtype == kept.dtype and same_values(leaf, kept)

    leaves = dict(trees.leaves(value))
    return leaves.keys() == answer.keys() and all(
        part.dtype and same(leaves[path], part.value) for path, part in answer.items()
    )


def agree(first: Answer, second: Answer, bounds: Bounds) -> bool:
    """Would the first pass for the second, within the fixed bounds? It is quick to say no."""

    def close(own: Part, theirs: Part) -> bool:
        if not (own.dtype and theirs.dtype) or _shape(own) != _shape(theirs):
            return _same(own, theirs)
        stats = _error_stats(own, theirs, bounds, to_first_miss=True)
        return not (stats.worst or stats.too_coarse)

    return _all_parts(first, second, close)


def _all_parts(first: Answer, second: Answer, alike: Callable[[Part, Part], bool]) -> bool:
    first, second = paired(first, second)
    with contextlib.suppress(InputError), np.errstate(all="ignore"):
        return first.keys() == second.keys() and all(alike(first[p], second[p]) for p in first)
    return False


def holds_any(answer: Answer, poison: Answer) -> bool:
    """Is some part of an answer nothing but poison? A few flags or bytes may be so by chance."""
    distinctive = [
        p for p in poison.values() if p.dtype not in {None, "bool"} and p.value.nbytes >= 4
    ]
    return any(
        part.dtype and _same(part, poisoned) for part in answer.values() for poisoned in distinctive
    )


def _shape(part: Part) -> tuple[int, ...]:
    return part.sparse.shape if part.sparse else tuple(part.value.shape)


def _is_array(part: Part) -> bool:
    return bool(part.dtype) or isinstance(part.value, np.ndarray)


def _same(a: Part, b: Part) -> bool:
    if a.dtype and b.dtype:
        return _shape(a) == _shape(b) and same_values(a.value, b.value)
    if _is_array(a) and _is_array(b):
        return _shape(a) == _shape(b) and not _unequal(a.value, b.value, 0).any()
    return not (_is_array(a) or _is_array(b)) and _equal(a.value, b.value)


def _equal(first: Any, second: Any) -> bool:
    """Raises where `==` cannot tell, since a right answer must not be called wrong."""
    if first is second:
        return True
    kind = type(first)
    only_itself = kind is type(second) and not any("__eq__" in vars(c) for c in kind.__mro__[:-1])
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        if not (only_itself and captured_arrays(first)):
            return bool(first == second)
    raise InputError(
        f"the answer holds a {kind.__name__} that cannot be compared; return arrays, tables and "
        "plain values, or give your own comparison as compare."
    )


def _unequal(got: Any, expected: Any, rtol: float) -> np.ndarray:
    """Flag the differences in arrays of text, times or objects. Floats among them get `rtol`."""
    got, expected = to_numpy(got), to_numpy(expected)
    if got.dtype.kind == expected.dtype.kind != "O":
        return np.asarray((got != expected) & ((got == got) | (expected == expected)))

    def differs(own: Any, right: Any) -> bool:
        if _is_missing(own) or _is_missing(right):
            return _is_missing(own) != _is_missing(right)
        if isinstance(own, tuple) and isinstance(right, tuple):  # as in a MultiIndex
            return len(own) != len(right) or any(map(differs, own, right))
        if isinstance(own, int | float | np.number) and isinstance(right, float | np.floating):
            return not math.isclose(own, right, rel_tol=rtol)
        return not _equal(own, right)

    flags = map(differs, got.astype(object).flat, expected.astype(object).flat)
    return np.fromiter(flags, bool, got.size).reshape(got.shape)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def _dtypes(got: Part, expected: Part, bounds: Bounds) -> tuple[str, str]:
    """The dtype whose accuracy is due, and the one whose bounds apply: the answer's, if coarser."""
    assert got.dtype
    assert expected.dtype
    if not tolerance(expected.dtype):
        return expected.dtype, expected.dtype
    required = max(expected.dtype, bounds.input_dtype or "", key=tolerance)
    return required, max(required, got.dtype, key=tolerance)


def _error_stats(
    got: Part, expected: Part, bounds: Bounds, *, to_first_miss: bool = False
) -> ErrorStats:
    dtype, pieces = _dtypes(got, expected, bounds)[1], Pieces(got.value, expected.value)
    rtol = tolerance(dtype) if bounds.rtol is None else bounds.rtol
    typical = max(typical_size(expected.value), rtol and _RESOLUTIONS.get(dtype, 0) / rtol)
    stats = ErrorStats(pieces.xp, rtol, typical, bounds.atol)
    for place, (own, right) in pieces:
        stats.add(own, right, place.start)
        if to_first_miss and stats.worst:
            break
    return stats


def _compare_part(
    path: str, got: Part, expected: Part, bounds: Bounds, widen: Widen | None
) -> CheckResult:
    name = f"answer{path}"
    if not (_is_array(got) and _is_array(expected)):
        fault = f"{name} is {got.value!r:.80}, not {expected.value!r:.80}"
        return CheckResult(0.0) if _same(got, expected) else CheckResult(None, fault)
    if _shape(got) != _shape(expected):
        return CheckResult(None, f"{name} has shape {_shape(got)}, not {_shape(expected)}")
    if not (got.dtype and expected.dtype):
        rtol = tolerance(bounds.input_dtype or "float64") if bounds.rtol is None else bounds.rtol
        missed = _unequal(got.value, expected.value, rtol)
        if not missed.any():
            return CheckResult(0.0)
        return CheckResult(None, _describe(name, got, expected, missed, int(missed.argmax())))
    if got.dtype == expected.dtype and same_values(got.value, expected.value):
        return CheckResult(0.0)
    return _compare_numbers(path, got, expected, bounds, widen)


def _compare_numbers(
    path: str, got: Part, expected: Part, bounds: Bounds, widen: Widen | None
) -> CheckResult:
    name, stats = f"answer{path}", _error_stats(got, expected, bounds)
    required, dtype = _dtypes(got, expected, bounds)
    if not (stats.rtol or stats.atol or tolerance(got.dtype or "") or tolerance(dtype)):
        if same_values(got.value, expected.value):
            return CheckResult(0.0)
        # Not in float64, which cannot tell large integers apart.
        missed = to_numpy(got.value) != to_numpy(expected.value)
        return CheckResult(stats.error, _describe(name, got, expected, missed, missed.argmax()))
    if not (stats.worst or stats.too_coarse):
        return CheckResult(stats.error, None, _precision_warning(stats.error, required))

    if bounds.lenient and stats.is_finite and (stats.error or 0) <= _SLIGHT:
        return CheckResult(stats.error)

    own_bounds = bounds.rtol is not None or bounds.atol is not None
    may_widen = widen and stats.rtol and not own_bounds and stats.is_finite
    allowance = widen(path, dtype) if widen and may_widen else None
    misses = _find_misses(got, expected, stats, allowance)
    if bounds.lenient and stats.is_finite and not _is_gross(misses, expected, allowance):
        return CheckResult(stats.error)
    if allowance and misses.within_norm and not misses.flags.any():
        message = (
            f"The answer misses the usual bounds of {dtype}, but rounding alone moves the "
            "reference about as far. So it was checked within wider bounds, which could hide a "
            f"fault of {allowance.norm / math.sqrt(misses.flags.size):.0e} in each element."
        )
        coarser = _precision_warning(stats.error, required) if dtype != required else {}
        return CheckResult(stats.error, None, {"wider-bounds": message, **coarser})

    bound = f"{stats.atol:.1e} + {stats.rtol:.0e} * |expected|" if stats.rtol or stats.atol else ""
    if allowance and allowance.norm > stats.rtol * stats.scale * math.sqrt(misses.flags.size):
        bound += ", even when widened for rounding"
    faults = [_describe(name, got, expected, misses.flags, misses.worst, bound)]
    if (
        stats.rtol
        and stats.error is None
        and misses.norm**2 < _ONLY_ROUNDING**2 * misses.flags.size
    ):
        faults.append("no error is small beside zero, so give atol if it is only rounding")
    elif stats.rtol and stats.too_coarse:
        faults.append(describe_error(stats, dtype if bounds.rtol is None else "rtol"))
    return CheckResult(stats.error, "; ".join(faults))


def _precision_warning(error: float | None, required: str) -> dict[str, str]:
    if error is None or not 0 < tolerance(required) < error:
        return {}
    return {
        "low-precision": f"The answer's relative error is {error:.1e}, where {required} stays "
        f"under {tolerance(required):.0e}: it was computed in a lower precision, such as TF32. "
        "Compare it only with work of the same precision."
    }


class _Misses(NamedTuple):
    flags: np.ndarray
    worst: int
    """The place of the element that is furthest beyond its bound or, with none, furthest off."""
    norm: float
    """Of the error."""
    within_norm: bool
    """Is the error as a whole within the allowance?"""


def _is_gross(misses: _Misses, expected: Part, allowance: Allowance | None) -> bool:
    few = _FEW * misses.flags.size
    return (
        int(np.count_nonzero(misses.flags)) > few
        and count_beyond(expected.value, _VANISHED) > few
        and misses.norm > _LENIENT * (allowance.norm if allowance else 0)
    )


def _find_misses(
    got: Part, expected: Part, stats: ErrorStats, allowance: Allowance | None
) -> _Misses:
    pieces = Pieces(got.value, expected.value, *([allowance.sizes] if allowance else []))
    xp, flags = pieces.xp, np.empty(pieces.size, bool)
    worst, squares, shares = (False, -math.inf, 0), 0.0, 0.0
    for place, (own, right, *allowed) in pieces:
        off, size = differences(xp, own, right)
        off, bound = xp.where(xp.isnan(off), xp.inf, off), stats.atol + stats.rtol * size
        squares += float((off**2).sum())
        if allowance:
            (sizes,) = allowed
            bound = xp.maximum(bound, allowance.for_single_elements(sizes))
            due = xp.hypot(sizes, xp.full_like(sizes, max(stats.rtol * stats.scale, 1e-300)))
            shares += float(((off / due) ** 2).sum())
        flags[place] = to_numpy(off > bound)
        missed = bool(flags[place].any())
        ranked = off - bound if missed else off
        at = int(ranked.argmax())
        if (missed, float(ranked[at])) > worst[:2]:
            worst = missed, float(ranked[at]), place.start + at
    shape = tuple(got.value.shape)
    return _Misses(flags.reshape(shape), worst[2], math.sqrt(squares), shares <= pieces.size)


def _describe(
    name: str, got: Part, expected: Part, missed: np.ndarray, worst: Any, bound: str = ""
) -> str:
    """Name the worst element, and then count and place the misses."""
    own, right = (to_numpy(p.value.reshape(-1)[worst : worst + 1])[0] for p in (got, expected))
    index = np.unravel_index(got.sparse.places[worst] if got.sparse else worst, _shape(got))
    where = f"{name}[{', '.join(map(str, index))}]" if index else name
    shown = [repr(str(each)) if isinstance(each, str) else str(each) for each in (own, right)]
    text, count = f"{where} is {shown[0]:.80}, not {shown[1]:.80}", int(np.count_nonzero(missed))
    if not count or missed.size == 1:
        return text + f", which misses the bound of {bound}" * bool(count and bound)
    verb = ("miss" if bound else "differ") + ("es" if bound else "s") * (count == 1)
    text += f"; {count:,} of {missed.size:,} {'stored ' * bool(got.sparse)}elements {verb}"
    text += f" the bound of {bound}" * bool(bound)
    place = "" if got.sparse else where_they_lie(name, missed)
    return f"{text}: {place}" if place else text
