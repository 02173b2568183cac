"""The work of an operator that the profiler has recorded.

The profiler keeps only the inputs' shapes, so the operator is run again on tensors without data,
PyTorch's `meta` device, which gives the outputs' shapes.
"""

# mypy: allow-untyped-calls

import functools
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from flopwatch.backends._torch_work import bytes_of, kind_of, operator_work, tensors_in
from flopwatch.results.gemm import Shape

ARITHMETIC = {"product", "convolution", "attention", "custom"}
"""The kinds of operator that arithmetic may bind."""
_ALIGNMENT = 16  # bytes: the tensor cores' fast kernels load this many at once
_SHAPES_SHOWN = 2
_PRODUCT_TEMPLATE = re.compile(r"triton_tem_(?!.*(bmm|convolution|flex|grouped))\w*_(add)?mm_")


class Tensor(NamedTuple):
    """A recorded input."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    number: int
    """The same for inputs that are the same tensor."""
    dense: bool = True


class Count(NamedTuple):
    """What one call does. None is unknown."""

    kind: str | None = None
    flops: float | None = None
    bytes: float | None = None
    shape: str = ""
    dtype: str = ""
    aligned: bool = True
    read: tuple[int, ...] = ()
    written: tuple[int, ...] = ()
    """For each tensor among the inputs, the bytes read and the bytes written."""


@functools.lru_cache(4096)
def find_operator(name: str, overload: str) -> Any:
    """The operator that an event names, or None if it is no operator."""
    namespace, _, short = name.partition("::")
    if not short.isidentifier() or not torch._C._jit_get_schemas_for_operator(name):
        return None
    return getattr(getattr(getattr(torch.ops, namespace), short), overload or "default", None)


def count_operator(func: Any, inputs: Sequence[Any]) -> Count:
    """`inputs` has a `Tensor`, a tuple, a number or None for each argument of the schema."""
    kind = kind_of(func)
    schema = func._schema
    made: dict[Tensor, torch.Tensor] = {}
    values = [_without_data(value, made) for value in inputs]
    tensors = tensors_in(values)
    mutable = [a.alias_info and a.alias_info.is_write for a in schema.arguments]
    mutated = {id(t) for v, m in zip(values, mutable, strict=False) if m for t in tensors_in(v)}
    count = Count(
        kind,
        shape=_shapes(values),
        dtype=_dtype(tensors),
        read=tuple(bytes_of([t]) for t in tensors),
        written=tuple(bytes_of([t]) * (id(t) in mutated) for t in tensors),
    )
    if not kind or len(values) != len(schema.arguments) or not all(t.dense for t in made):
        return count

    args, kwargs = [], {}
    for argument, value in zip(schema.arguments, values, strict=True):
        if not argument.kwarg_only:
            args.append(argument.default_value if value is None else value)
        elif argument.name == "device":
            kwargs["device"] = "meta"
        elif value is not None and argument.name != "pin_memory":
            kwargs[argument.name] = value
    if kind == "product":
        count = _with_product(count, schema.name, tensors_in(args), kwargs.get("out"))
    try:
        out = None if schema.name.endswith("_") else _outputs(func, args, kwargs)
        work = operator_work(func, args, kwargs, out)
    except Exception:  # noqa: BLE001 (an argument was not recorded, or shapes depend on the data)
        return count
    if not work:
        return count
    shape, dtype = count.shape or _shapes([out]), count.dtype or _dtype(tensors_in(out))
    return count._replace(flops=work.flops, bytes=work.bytes, shape=shape, dtype=dtype)


def _outputs(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if func.namespace != "aten" and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        raise NotImplementedError  # its kernel would get null pointers
    with warnings.catch_warnings(action="ignore"):
        return func(*args, **kwargs)


def count_kernel(name: str, inputs: Sequence[Any]) -> Count:
    """Count a kernel that Inductor has made. A tensor that it changes is an argument twice."""
    tensors = tensors_in([_without_data(value, {}) for value in inputs])
    largest = sorted(tensors, key=lambda tensor: -tensor.numel())
    count = Count(shape=_shapes(largest[:1]), dtype=_dtype(largest))
    if _PRODUCT_TEMPLATE.match(name):
        return _count_template(tensors) or count
    if name.startswith("triton_for_"):  # an operation on each of many tensors
        return count._replace(kind="fused", bytes=sum(bytes_of([tensor]) for tensor in tensors))
    sizes = [value for value in inputs if type(value) is int]
    if not (sizes and name.startswith(("triton_poi_", "triton_red_", "triton_per_"))):
        return count
    # The arguments end with the sizes of one or two loops, after any dynamic shapes. The kernel
    # may use only part of a tensor, as a look-up does, but an element in each iteration.
    iterations = math.prod(sizes[-2:])
    moved = sum(min(bytes_of([tensor]), iterations * tensor.itemsize) for tensor in tensors)
    return count._replace(kind="fused", bytes=moved)


def _count_template(tensors: list[torch.Tensor]) -> Count | None:
    """Count a product of two arguments in a row, if only one such pair fits the last argument.

    The arguments are buffers as they were made: a weight may be transposed, and a batch not folded.
    """
    found = [
        (a, b, a.numel() // k, b.numel() // k, k)
        for a, b in itertools.pairwise(tensors[:-1])
        if a.ndim > 1 and b.ndim == 2 and a.dtype == b.dtype
        for k in {*b.shape} & {a.shape[-1], a.numel() // max(a.shape[-1], 1)}
        if k and a.numel() * b.numel() == tensors[-1].numel() * k * k
    ]
    if len({each[2:] for each in found}) != 1:
        return None
    a, b, m, n, k = found[0]
    moved = bytes_of([a, b, tensors[-1]])
    return Count("product", 2 * m * n * k, moved, f"{m}x{n}x{k}", _dtype([a]))


def _without_data(value: Any, made: dict[Tensor, torch.Tensor]) -> Any:
    if not isinstance(value, Tensor):
        return [_without_data(each, made) for each in value] if type(value) is tuple else value
    if value not in made:
        strides = value.strides if value.dense else (0,) * len(value.shape)
        dtype = value.dtype if value.dense else torch.uint8
        made[value] = torch.empty_strided(value.shape, strides, dtype=dtype, device="meta")
    return made[value]


def _shapes(values: Sequence[Any]) -> str:
    lists = (value for value in values if isinstance(value, list))
    if (longest := max(map(len, map(tensors_in, lists)), default=0)) > _SHAPES_SHOWN:
        return f"{longest} tensors"
    shapes = dict.fromkeys("x".join(map(str, t.shape)) for t in tensors_in(values) if t.ndim)
    return ", ".join([*shapes][:_SHAPES_SHOWN])


def _dtype(tensors: Sequence[torch.Tensor]) -> str:
    return str(tensors[0].dtype).removeprefix("torch.") if tensors else ""


def _with_product(count: Count, name: str, operands: list[torch.Tensor], out: Any) -> Count:
    """Give a product's shape as `flopwatch run gemm` writes it, after any batch."""
    a, b = operands["add" in name :][:2]
    a, b = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    (*batch, m, k), n = a.shape, b.shape[-1]
    op = "".join("NT"[t.stride(-2) == 1 and t.stride(-1) > 1 and t.shape[-2] > 1] for t in (a, b))
    leading = [
        *(max(t.stride()[-2:]) for t in (a, b)),
        n if out is None else max(out.stride()[-2:]),
    ]
    return count._replace(
        shape="".join(f"{size} of " for size in batch) + str(Shape(m, n, k, op)),
        dtype=_dtype([a]),
        aligned=min(m, n, k) == 1 or not any(size * a.itemsize % _ALIGNMENT for size in leading),
    )
