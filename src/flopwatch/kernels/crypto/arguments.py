"""Checking what the crypto functions are given, and running them where their arrays live."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.errors import InputError
from flopwatch.kernels import arrays


def as_bytes(value: Any, role: str, *lengths: int) -> bytes:
    wanted = " or ".join(map(str, lengths))
    try:
        content = bytes(memoryview(value))
    except TypeError:
        raise InputError(
            f"{role} is of type {type(value).__name__}; pass {wanted} bytes."
        ) from None
    if len(content) not in lengths:
        raise InputError(f"{role} has {len(content)} bytes; pass {wanted}.")
    return content


def as_integer(value: Any, role: str, bits: int, *, inclusive: bool = False) -> int:
    """From 0 up to 2**bits."""
    wanted = f"pass an integer from 0 to 2**{bits}{'' if inclusive else ' - 1'}"
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{role} is of type {type(value).__name__}; {wanted}.") from None
    if not 0 <= number < 2**bits + inclusive:
        raise InputError(f"{role} is {'negative' if number < 0 else 'too large'}; {wanted}.")
    return number


def _is(value: Any, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def byte_array(value: Any, role: str) -> Any:
    """The array, or a contiguous copy of it."""
    is_tensor = _is(value, "torch", "Tensor")
    if not (is_tensor or isinstance(value, np.ndarray) or _is(value, "cupy", "ndarray")):
        raise InputError(
            f"{role} is of type {type(value).__name__}; pass a NumPy, PyTorch or CuPy array of "
            "uint8 (for bytes, numpy.frombuffer makes one)."
        )
    if (dtype := str(value.dtype).removeprefix("torch.")) != "uint8":
        raise InputError(f"{role} holds {dtype}; view it as uint8.")
    if is_tensor:
        return value.contiguous()
    return value if value.flags.c_contiguous else value.copy(order="C")


def run_where_it_lives(
    source: Any,
    shape: tuple[int, ...],
    on_cpu: Callable[[np.ndarray, np.ndarray], Callable[[], None]],
    on_gpu: Callable[[arrays.View, arrays.View, int], Callable[[], None]],
) -> Any:
    """A new array of the kind of `source`, filled by the call that one of the two prepares."""
    if isinstance(source, np.ndarray):
        out = np.empty(shape, np.uint8)
        on_cpu(source, out)()
    elif getattr(source, "is_cpu", False):
        out = source.new_empty(shape)
        on_cpu(source.numpy(), out.numpy())()
    else:
        given = arrays.view(source, "the array")
        out = arrays.empty_like(source, shape)
        on_gpu(given, arrays.view(out, "out"), arrays.current_stream(source, given.device))()
    return out
