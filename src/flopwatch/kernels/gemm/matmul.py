"""`matmul`: checks the arguments, finds the plan for their layout, and launches it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from flopwatch.errors import InputError
from flopwatch.kernels import arrays, choices
from flopwatch.kernels.arrays import View
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.layout import ITEMSIZES, Product
from flopwatch.kernels.gemm.plan import Plan
from flopwatch.kernels.gemm.variants import Kernel, Variant

_LARGEST_SIDE = 2**30 - 1024  # the kernels index rows, and a split Y's doubled k, with an int
_MOST_PLANS = 4096


class _Prepared(NamedTuple):
    plan: Plan | None
    """None if there is nothing to compute."""
    near_a: range
    """The distances from a to `out` at which the two might overlap."""
    near_b: range


_prepared: dict[tuple[Any, ...], _Prepared] = {}


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """The product of two PyTorch or CuPy matrices on one GPU, in float16, bfloat16 or float32.

    Any strides and alignment will do. It runs on the current stream of `a`'s library, does not
    wait, can be captured in a CUDA graph, and is not seen by autograd.
    """
    return multiply(a, b, out, None)


def multiply(a: Any, b: Any, out: Any, variant: Variant | None) -> Any:
    """`matmul` with a given variant, or with the best known if that is None."""
    (left, a_layout), (right, b_layout) = arrays.glance(a, "a"), arrays.glance(b, "b")
    if out is None:
        out = arrays.empty_like(a, _result_shape(a.shape, b.shape))
    result, out_layout = arrays.glance(out, "out")

    chosen = variant or choices.changes()
    key = (a_layout, b_layout, out_layout, left % 16, right % 16, result % 16, chosen)
    plan, near_a, near_b = _prepared.get(key) or _prepare(key, a, b, out, variant)
    if plan is not None:
        if result - left in near_a or result - right in near_b:
            _refuse_overlap(*_views(a, b, out))
        plan(left, right, result, arrays.current_stream(a, plan.device))
    return out


def _views(a: Any, b: Any, out: Any) -> tuple[View, View, View]:
    return arrays.view(a, "a"), arrays.view(b, "b"), arrays.view(out, "out")


def _refuse_overlap(a: View, b: View, out: View) -> None:
    if arrays.share_memory(a, out) or arrays.share_memory(b, out):
        raise InputError("out overlaps an input; give it memory of its own.")


def _result_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    if len(a) != 2 or len(b) != 2 or a[1] != b[0]:
        raise InputError(f"a is {tuple(a)} and b is {tuple(b)}; they must be (m, k) and (k, n).")
    return a[0], b[1]


def validate(a: View, b: View, out: View) -> None:
    shape = _result_shape(a.shape, b.shape)
    if out.shape != shape:
        raise InputError(f"out is {out.shape}, but the product is {shape}; pass one of that shape.")
    if not a.dtype == b.dtype == out.dtype or a.dtype not in ITEMSIZES:
        raise InputError(
            f"a, b and out are {a.dtype}, {b.dtype} and {out.dtype}; "
            f"convert all to one of {', '.join(ITEMSIZES)}."
        )
    if not a.device == b.device == out.device:
        raise InputError(
            f"a, b and out are on GPUs {a.device}, {b.device} and {out.device}; move them to one."
        )
    if max(*a.shape, *b.shape) > _LARGEST_SIDE:
        raise InputError(f"a side is longer than {_LARGEST_SIDE:,}; multiply in parts.")
    if any(array.address % array.itemsize for array in (a, b, out)):
        raise InputError(
            "an array does not start on a multiple of its element size; copy it first."
        )
    if _overlaps_itself(out):
        raise InputError("elements of out share memory; pass an array that is not broadcast.")


def _overlaps_itself(matrix: View) -> bool:
    (rows, columns), (down, across) = matrix.shape, map(abs, matrix.strides)
    if not down or not across:
        return rows * columns > 0 and ((rows > 1 and not down) or (columns > 1 and not across))
    common = math.gcd(down, across)
    return across // common < rows and down // common < columns


def _prepare(key: tuple[Any, ...], a: Any, b: Any, out: Any, variant: Variant | None) -> _Prepared:
    a, b, out = _views(a, b, out)
    validate(a, b, out)
    plan = None
    if 0 not in out.shape:
        product = Product.of(a, b, out)
        plan = Plan(Kernel.of(variant or choice.choose(product, a.device), product), a.device)
    first, last = arrays.extent(out)
    near = (range(low - last + 1, high - first) for low, high in map(arrays.extent, (a, b)))
    if len(_prepared) >= _MOST_PLANS:
        _prepared.clear()
    prepared = _prepared[key] = _Prepared(plan, *near)
    return prepared
