"""`matmul`: checks the arguments, finds the plan for their layout, and launches it."""

import math
from typing import Any, NamedTuple

from flopwatch.devices import cuda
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
    clashes: tuple[tuple[int, int], ...]
    """For a and for b: the distances to `out` between which the two might overlap."""


_prepared: dict[tuple[Any, ...], _Prepared] = {}


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """The product of two PyTorch or CuPy matrices on one GPU, in float16, bfloat16 or float32.

    Any strides and alignment will do. It runs on the current stream of `a`'s library, does not
    wait, can be captured in a CUDA graph, and is not seen by autograd.
    """
    return multiply(a, b, out, None)


def multiply(a: Any, b: Any, out: Any, variant: Variant | None) -> Any:
    """`matmul` with a given variant, or with the best known if that is None."""
    left, right = arrays.view(a, "a"), arrays.view(b, "b")
    if out is None:
        out = arrays.empty_like(a, _result_shape(left, right))
    result = arrays.view(out, "out")

    offsets = (left.address % 16, right.address % 16, result.address % 16)
    key = (left[1:], right[1:], result[1:], offsets, variant or choices.changes())
    plan, clashes = _prepared.get(key) or _prepare(key, left, right, result, variant)
    if plan is not None:
        for operand, (low, high) in zip((left, right), clashes, strict=True):
            if low < result.address - operand.address < high and arrays.share_memory(
                operand, result
            ):
                raise InputError("out overlaps an input; give it memory of its own.")
        with cuda.using(left.device):
            plan(left.address, right.address, result.address, arrays.current_stream(a, left.device))
    return out


def _result_shape(a: View, b: View) -> tuple[int, int]:
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise InputError(f"a is {a.shape} and b is {b.shape}; they must be (m, k) and (k, n).")
    return a.shape[0], b.shape[1]


def validate(a: View, b: View, out: View) -> None:
    shape = _result_shape(a, b)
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


def _prepare(
    key: tuple[Any, ...], a: View, b: View, out: View, variant: Variant | None
) -> _Prepared:
    validate(a, b, out)
    plan = None
    if 0 not in out.shape:
        product = Product.of(a, b, out)
        plan = Plan(Kernel.of(variant or choice.choose(product, a.device), product), a.device)
    first, last = arrays.extent(out)
    clashes = tuple((low - last, high - first) for low, high in map(arrays.extent, (a, b)))
    if len(_prepared) >= _MOST_PLANS:
        _prepared.clear()
    prepared = _prepared[key] = _Prepared(plan, clashes)
    return prepared
