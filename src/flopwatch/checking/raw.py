"""What NumPy and CuPy lack for test data: aligned memory, bfloat16, and a quick `any`."""

from typing import Any

import numpy as np


def aligned_bytes(size: int, alignment: int) -> np.ndarray:
    """They are not written, so each page lands near the thread that first uses it."""
    room = np.empty(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size]


def anywhere(flags: Any) -> bool:
    """As `flags.any()`, for which CuPy spends seconds compiling, and again for other sizes."""
    return bool(flags.size and flags.view("u1").max())


def to_bfloat16(values: Any) -> Any:
    """The bits, as signed integers, of a NumPy or CuPy float32 array rounded to bfloat16."""
    return (values.view("int32") + 0x8000) >> 16


def from_bfloat16(bits: Any) -> Any:
    return (bits.astype("int32") << 16).view("float32")
