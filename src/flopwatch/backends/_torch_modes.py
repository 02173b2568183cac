"""Running PyTorch code in altered ways, for the checks. Importing this imports PyTorch."""

# mypy: allow-untyped-calls

import contextlib
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.dlpack import from_dlpack

from flopwatch.backends._torch_work import compiler_stance

_FACTORIES = re.compile(r"aten::(new_)?(empty|zeros|ones|full|clone)(_like|_strided)?")
_MOST_GUARDED = 256
Operate = Callable[[Any, Any, dict[str, Any]], Any]
"""Given an operator, its arguments and its keywords, returns its result."""


def rounded_to(dtype: str) -> contextlib.AbstractContextManager[None]:
    """Round every operator's result to `dtype`, while it keeps the dtype that it has.

    Unlike real casts, this needs no kernel that may be missing, and cannot bring in TF32.
    """
    narrow = getattr(torch, dtype)

    def rounded(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():
            return torch.complex(rounded(tensor.real), rounded(tensor.imag))
        wider = tensor.is_floating_point() and tensor.itemsize > narrow.itemsize
        return tensor.to(narrow).to(tensor.dtype) if wider else tensor

    def operate(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        out = func(*args, **kwargs)
        return out if _returns_an_argument(func) else tree_map_only(torch.Tensor, rounded, out)

    return _operating(operate)


@contextlib.contextmanager
def widened_from(dtype: str) -> Iterator[None]:
    """Compute in float32 what would be computed in 16 bits, or in float64 what would be in float32.

    It raises if the code depends on the dtype otherwise, since the result would be another one.
    """
    narrow = getattr(torch, dtype)
    wide = torch.float64 if narrow.itemsize > 2 else torch.float32

    def widened(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype == narrow:
            return value.to(wide)
        return wide if value is narrow else value

    def operate(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is torch.ops.aten.view.dtype or func.namespace not in {"aten", "prim", "profiler"}:
            raise TypeError(f"{func} may depend on the dtype")
        if narrow.is_floating_point and narrow.itemsize > 1 and not _returns_an_argument(func):
            args, kwargs = tree_map(widened, (args, kwargs))
        return func(*args, **kwargs)

    before = _random_states()
    with _operating(operate):
        yield
    if not all(map(torch.equal, before, _random_states())):
        raise TypeError("it draws random numbers")


def convolving_channels_last() -> contextlib.AbstractContextManager[None]:
    """Give convolutions the layout that `torch.compile` does, for which cuDNN may choose TF32."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}

    def operate(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is not torch.ops.aten.convolution.default or args[0].dim() not in layouts:
            return func(*args, **kwargs)
        operands = [each.contiguous(memory_format=layouts[each.dim()]) for each in args[:2]]
        return func(*operands, *args[2:], **kwargs).contiguous()

    return _operating(operate)


def _random_states() -> list[torch.Tensor]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpus]


def allocating_with(clone: Callable[[Any], Any]) -> contextlib.AbstractContextManager[None]:
    """Replace what `torch.empty` and the like allocate, in C++ extensions too, by a clone.

    Floats that it leaves undefined become NaN.
    """
    count = itertools.count()

    def operate(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        out = func(*args, **kwargs)
        allocates = _FACTORIES.fullmatch(func._schema.name) and not _returns_an_argument(func)
        if not (allocates and out.numel() and next(count) < _MOST_GUARDED):
            return out
        if "empty" in func._schema.name and (out.is_floating_point() or out.is_complex()):
            out.fill_(torch.nan)
        return from_dlpack(clone(out))  # as in a new tensor, its storage begins with it

    return _operating(operate)


def _returns_an_argument(func: Any) -> bool:
    """Does it give a view, or write in place?"""
    return any(each.alias_info for each in (*func._schema.arguments, *func._schema.returns))


@contextlib.contextmanager
def _operating(operate: Operate) -> Iterator[None]:
    # Dynamo would never again compile a function that it has met under a dispatch mode.
    may_compile = "torch._dynamo" in sys.modules
    stance = compiler_stance("force_eager") if may_compile else contextlib.nullcontext()
    with stance, _Mode(operate):
        yield


class _Mode(TorchDispatchMode):
    def __init__(self, operate: Operate) -> None:
        super().__init__()
        self._operate = operate

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep PyTorch from importing Dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._operate(func, args, kwargs or {})
