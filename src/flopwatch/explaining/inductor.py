"""The kernels that torch.compile generates, and their work."""

import contextlib
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast

from flopwatch.backends._torch_work import bytes_of, tensors_in
from flopwatch.explaining.counting import Count, dtype_of, shapes_of, without_data

KERNEL = re.compile(r"triton_|(graph_\d+_)?cpp_fused")
# A kernel's name lists the operators that it came from.
_PRODUCT_TEMPLATE = re.compile(r"triton_tem_(?!.*(bmm|convolution|flex|grouped))\w*_(add)?mm_")
_LOOP = ("triton_poi_", "triton_red_", "triton_per_")
_NOT_BY_ITS_ARGUMENTS = re.compile(
    r"mm_|linear_|convolution|attention"  # it may be a template, which arithmetic binds
    r"|embedding|index|gather|scatter|slice|select|split|unbind|diagonal|as_strided|nll_loss"
)
_IN_PLACE = re.compile(r"(?:load\w*\(|= )in_out_ptr(\d+)")


@contextlib.contextmanager
def cpu_kernels_marked() -> Iterator[None]:
    """Show each C++ kernel to the profiler with its arguments, as Inductor does on a GPU."""
    cache = sys.modules.get("torch._inductor.codecache")
    with contextlib.ExitStack() as stack:
        for module in cache.PyCodeCache.modules if cache else ():
            if names := [name for name in vars(module) if name.startswith("cpp_fused")]:
                source = _source(module.__file__)
                for name in names:
                    own = source.partition(f"\n{name} = ")[2].partition("\n''')")[0]
                    kernel = getattr(module, name)
                    stack.callback(setattr, module, name, kernel)
                    setattr(module, name, _marked(name, kernel, _read_in_place(own)))
        yield


def _marked(name: str, kernel: Callable[..., Any], twice: Sequence[int]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        with _RecordFunctionFast(name, (*args, *(args[at] for at in twice))):
            return kernel(*args)

    return run


def _source(path: str) -> str:
    try:
        return Path(path).read_text("utf-8")
    except OSError:  # the compiler's cache was cleared
        return ""


def _read_in_place(source: str) -> list[int]:
    """The positions of the arguments that a kernel both reads and writes."""
    return [*map(int, {*_IN_PLACE.findall(source)})]


def count_kernel(name: str, inputs: Sequence[Any], file: str = "") -> Count:
    """Count a kernel by its arguments. `file` has a Triton kernel's source."""
    tensors = tensors_in([without_data(value, {}) for value in inputs])
    largest = sorted(tensors, key=lambda tensor: -tensor.numel())
    count = Count(shape=shapes_of(largest[:1]), dtype=dtype_of(largest))
    if _PRODUCT_TEMPLATE.match(name):
        return _count_template(tensors) or count
    sizes = [value for value in inputs if type(value) is int]
    if sizes and name.startswith(_LOOP):
        # The arguments end with the sizes of one or two loops, after any dynamic shapes. The
        # kernel may use only part of a tensor, as a look-up does, but an element in each iteration.
        most: float = math.prod(sizes[-2:])
    elif name.startswith("triton_for_") or (
        name.startswith("cpp_") and not _NOT_BY_ITS_ARGUMENTS.search(name)
    ):
        most = math.inf
    else:
        return count
    whole = [tensor for tensor in largest if tensor.numel() <= most]
    tensors += [tensors[at] for at in _read_in_place(_source(file)) if at < len(tensors)]
    moved = sum(min(bytes_of([tensor]), most * tensor.itemsize) for tensor in tensors)
    shape = shapes_of(whole[:1]) or count.shape
    return count._replace(kind="fused", bytes=moved, shape=shape) if tensors else count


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
    return Count("product", 2 * m * n * k, moved, f"{m}x{n}x{k}", dtype_of([a]))
