"""The built-in workloads' data, made and read where it is used: by NumPy, or on a GPU by CuPy."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import STAND_INS, Stored
from flopwatch.checking.raw import aligned_bytes, from_bfloat16, to_bfloat16

_ALIGNMENT = 256
PIECE = 2**24  # elements worked on at once


def itemsize(dtype: str) -> int:
    return np.dtype(STAND_INS.get(dtype, dtype)).itemsize


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


@functools.cache
def _float8_values() -> np.ndarray:
    """The value of each e4m3 code: four exponent bits, three of mantissa, and no infinity."""
    exponent, mantissa = np.divmod(np.arange(128), 8)
    magnitudes = np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9)
    magnitudes[127] = np.nan
    return np.concatenate([magnitudes, -magnitudes])


class Bench:
    """`alive` is called now and then during long work."""

    def __init__(self, device: str, alive: Callable[[], None] = lambda: None) -> None:
        self.device, self.alive = device, alive
        self.backend = all_backends()["numpy" if device == "cpu" else "cupy"]
        self.backend.require(device)
        self.xp = self.backend.lib

    def empty(self, shape: tuple[int, ...], dtype: str) -> Stored:
        """Aligned, as frameworks align their own arrays."""
        kind = STAND_INS.get(dtype, dtype)
        if self.xp is not np:
            return Stored(self.xp.empty(shape, kind), dtype)
        room = aligned_bytes(math.prod(shape) * itemsize(dtype), _ALIGNMENT)
        return Stored(room.view(kind).reshape(shape), dtype)

    def copy(self, stored: Stored) -> Stored:
        copy = self.empty(stored.array.shape, stored.dtype)
        copy.array[...] = stored.array
        return copy

    def randomize(self, stored: Stored, seed: int) -> None:
        """Fill with standard normal values, integers from -128 to 127, or, if unsigned, bytes."""
        xp, (array, dtype) = self.xp, stored
        source: Any = np.random.default_rng(seed) if xp is np else self._device_generator(seed)
        flat = array.reshape(-1)
        for start in range(0, flat.size, PIECE):
            part = flat[start : start + PIECE]
            self.alive()
            if dtype.startswith("uint"):
                part[...] = (
                    source.random(part.size, dtype="float32") * 256
                    if xp is np
                    else source.randint(0, 256, part.size)
                )
                continue
            wide = dtype == "float64"
            values = source.standard_normal(part.size, dtype="float64" if wide else "float32")
            part[...] = self._narrow(values, dtype)

    def _device_generator(self, seed: int) -> Any:
        from cupy_backends.cuda.libs import curand

        return self.xp.random.RandomState(seed, curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)

    def _narrow(self, values: Any, dtype: str) -> Any:
        xp = self.xp
        if dtype == "bfloat16":
            return to_bfloat16(values)
        if dtype == "float8":
            steps = _float8_values()[:127]
            codes = xp.searchsorted(xp.asarray((steps[1:] + steps[:-1]) / 2), abs(values))
            return codes + 128 * (values < 0)
        if "int" in dtype:
            return xp.clip(xp.rint(values * 40), -128, 127)
        return values

    def widen(self, array: Any, dtype: str) -> Any:
        """Stored values, or a slice of them, as float64."""
        xp = self.xp
        if dtype == "bfloat16" and array.dtype.kind == "i":
            array = from_bfloat16(array)
        if dtype == "float8":
            return xp.asarray(_float8_values())[array]
        return array.astype(xp.float64)

    def poison(self, stored: Stored) -> None:
        """Fill with what no right answer holds: NaN, the lowest integer, or a fixed byte."""
        array, dtype = stored
        if "int" in dtype:
            array.fill(np.iinfo(dtype).min or 0xA5)
        else:
            array.fill({"bfloat16": 0x7FC0, "float8": 0x7F}.get(dtype, np.nan))

    def checksum(self, stored: Stored) -> int:
        """Of the bits, to notice a contender that writes into its inputs."""
        words = stored.array.view(f"u{min(4, stored.array.itemsize)}").reshape(-1)
        if self.xp is np:
            return int(words.sum(dtype="u8"))
        # CuPy comes with a sum of uint64, and would spend seconds compiling one that widens.
        starts = range(0, words.size, PIECE)
        return sum(int(words[start : start + PIECE].astype("u8").sum()) for start in starts)

    def reusable_memory(self) -> int:
        """The bytes that the array library holds but does not use."""
        return 0 if self.xp is np else int(self.xp.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        if self.xp is not np:
            self.xp.get_default_memory_pool().free_all_blocks()
