"""The work of an operator that the profiler has recorded.

The profiler keeps only the inputs' shapes, so the operator is run again on tensors without data,
PyTorch's `meta` device, which gives the outputs' shapes.
"""

# mypy: allow-untyped-calls

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from flopwatch.backends._torch_work import bytes_of, kind_of, operator_work, tensors_in
from flopwatch.results.gemm import Shape

ARITHMETIC = {"product", "convolution", "attention", "recurrent", "custom"}
"""The kinds of operator that arithmetic may bind."""
_ALIGNMENT = 16  # bytes: the tensor cores' fast kernels load this many at once
_SHAPES_SHOWN = 2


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
    """Count the work of one call of an operator.

    `inputs` has a `Tensor`, a tuple, a number or None for each argument of the schema.
    """
    kind = kind_of(func)
    schema = func._schema
    made: dict[Tensor, torch.Tensor] = {}
    values = [without_data(value, made) for value in inputs]
    tensors = tensors_in(values)
    mutable = [a.alias_info and a.alias_info.is_write for a in schema.arguments]
    mutated = {id(t) for v, m in zip(values, mutable, strict=False) if m for t in tensors_in(v)}
    count = Count(
        kind,
        shape=shapes_of(values),
        dtype=dtype_of(tensors),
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
        elif argument.name != "pin_memory" and (
            value is not None or not argument.has_default_value()
        ):
            kwargs[argument.name] = value
    if "index_put" in schema.name and values[2].numel() == 1:
        return count  # the indices are not recorded, so only the values tell how much it writes
    if kind == "product":
        count = _with_product(count, schema.name, tensors_in(args), kwargs.get("out"))
    try:
        out = (
            None
            if schema.name.endswith("_") or kind == "recurrent"
            else _outputs(func, args, kwargs)
        )
        work = operator_work(func, args, kwargs, out)
    except Exception:  # noqa: BLE001 (an argument was not recorded, or shapes depend on the data)
        return count
    if not work:
        return count
    shape, dtype = count.shape or shapes_of([out]), count.dtype or dtype_of(tensors_in(out))
    return count._replace(flops=work.flops, bytes=work.bytes, shape=shape, dtype=dtype)


def _outputs(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if func.namespace != "aten" and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        raise NotImplementedError  # its kernel would get null pointers
    with warnings.catch_warnings(action="ignore"):
        return func(*args, **kwargs)


def without_data(value: Any, made: dict[Tensor, torch.Tensor]) -> Any:
    if not isinstance(value, Tensor):
        return [without_data(each, made) for each in value] if type(value) is tuple else value
    if value not in made:
        strides = value.strides if value.dense else (0,) * len(value.shape)
        dtype = value.dtype if value.dense else torch.uint8
        made[value] = torch.empty_strided(value.shape, strides, dtype=dtype, device="meta")
    return made[value]


def shapes_of(values: Sequence[Any]) -> str:
    lists = (value for value in values if isinstance(value, list))
    if (longest := max(map(len, map(tensors_in, lists)), default=0)) > _SHAPES_SHOWN:
        return f"{longest} tensors"
    shapes = dict.fromkeys("x".join(map(str, t.shape)) for t in tensors_in(values) if t.ndim)
    return ", ".join([*shapes][:_SHAPES_SHOWN])


def dtype_of(tensors: Sequence[torch.Tensor]) -> str:
    """Name the dtype of the first tensor that is no mask."""
    first = min(tensors, key=lambda tensor: tensor.dtype == torch.bool, default=None)
    return "" if first is None else str(first.dtype).removeprefix("torch.")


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
        dtype=dtype_of([a]),
        aligned=min(m, n, k) == 1 or not any(size * a.itemsize % _ALIGNMENT for size in leading),
    )
