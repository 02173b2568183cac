"""The arithmetic modes that a device has, and the product that is burned in each."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from flopwatch.backends._base import FULL_NAMES
from flopwatch.checking.arrays import itemsize
from flopwatch.devices.cpu import cpu
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.runner.axes import Case
from flopwatch.workloads.gemm import DTYPES


class Mode(NamedTuple):
    operand_bits: int
    """The significant bits of an operand that the arithmetic keeps."""
    sum_bits: int
    """Those of a sum, even if partial sums are rounded to the answer's dtype."""
    capability: tuple[int, int]
    """The oldest GPU that has it."""
    extensions: tuple[str, ...] | None
    """A CPU has it with any of these. None if every CPU has."""


# In the order of a burn: the hottest comes last, just before the memory test.
MODES = {
    "float64": Mode(53, 53, (0, 0), None),
    "float32": Mode(22, 24, (0, 0), None),  # 22, so that a GEMM may split it in two TF32 parts
    "int8": Mode(7, 31, (6, 1), ("avx512_vnni", "amx_int8")),
    "tf32": Mode(11, 24, (8, 0), ()),
    "float8": Mode(4, 8, (8, 9), ()),
    "float16": Mode(11, 11, (0, 0), ("avx512_fp16",)),
    "bfloat16": Mode(8, 8, (8, 0), ("avx512_bf16", "amx_bf16", "bf16")),
}
# For a card with so much memory: the side of the answer, and the bytes in a row of an operand.
# The products' arrays must fit twice into the tenth of the memory that is not tested.
_SHAPES = {35e9: (4096, 2**17), 20e9: (4096, 2**16), 5e9: (2048, 2**15), 0: (1024, 2**14)}


def modes_of(device: Device) -> list[str]:
    if device.is_gpu:
        capability = gpu(device.ordinal).capability
        return [name for name, mode in MODES.items() if capability >= mode.capability]
    has = set(cpu().extensions)
    return [n for n, mode in MODES.items() if mode.extensions is None or has & {*mode.extensions}]


def case_of(dtype: str, device: Device, threads: int) -> Case:
    """Choose a product with a long k, since checking costs m n and multiplying costs m n k."""
    if device.is_gpu:
        memory = gpu(device.ordinal).memory
        side, row = next(shape for least, shape in _SHAPES.items() if memory >= least)
    else:
        side = 64 * math.ceil(3 * math.sqrt(threads))
        row = 16 * side
    depth = row // itemsize(DTYPES[dtype][0])
    return {"m": side, "n": side, "k": depth, "op": "NT", "dtype": dtype}


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    name = FULL_NAMES.get(dtype, dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def random_bits(dtype: str) -> tuple[int, int]:
    """The bits of a word of operands that may be random, and the values of the others.

    A float gets any sign and mantissa, and a size from 1/8 to 2.
    """
    kind = numpy_dtype(dtype)
    if dtype == "int8":
        return 2**64 - 1, 0
    mantissa = ml_dtypes.finfo(kind).nmant  # type: ignore[no-untyped-call]
    mask = (1 << (8 * kind.itemsize - 1)) | ((4 << mantissa) - 1)
    one = int(np.ones(1, kind).view(f"u{kind.itemsize}")[0])
    in_each_element = (2**64 - 1) // (256**kind.itemsize - 1)
    return mask * in_each_element, (one & ~mask) * in_each_element
