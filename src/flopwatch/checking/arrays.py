"""A workload's arrays, made and read on their device: by NumPy, or on a GPU by CuPy."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import FULL_NAMES, STORAGE_DTYPES, Buffer
from flopwatch.devices.device import Device

_ALIGNMENT = 256
PIECE = 2**24  # elements worked on at once


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    transposed: bool = False
    """Is it stored column-major?"""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * itemsize(self.dtype)


Specs = tuple[Sequence[ArraySpec], Sequence[ArraySpec]]
"""Those of the inputs, and those of the outputs."""


class Data(NamedTuple):
    """One set of a case's arrays, which all its implementations share."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs]


def itemsize(dtype: str) -> int:
    return np.dtype(STORAGE_DTYPES.get(dtype, dtype)).itemsize


def aligned_bytes(size: int, alignment: int) -> np.ndarray:
    """Allocate without writing, so that each page lands near the thread that first uses it."""
    room = np.empty(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size]


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


@functools.cache
def _tables(dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Look-up tables for a dtype that CuPy lacks: bits to float64, and float16's bits to bits."""
    import ml_dtypes  # on use, because it takes a second

    kind = getattr(ml_dtypes, FULL_NAMES.get(dtype, dtype))
    codes = np.arange(256 ** itemsize(dtype), dtype=f"u{itemsize(dtype)}")
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        decode = codes.view(kind).astype(np.float64)
        encode = halves.astype(kind).view(STORAGE_DTYPES[dtype])
    return decode, encode


class ArrayFactory:
    """Allocates, fills and converts arrays. It calls `alive` now and then during long work."""

    def __init__(self, device: Device, alive: Callable[[], None] = lambda: None) -> None:
        self.device, self.alive = device, alive
        backend = all_backends()["numpy" if device.is_cpu else "cupy"]
        backend.require(device)
        self.xp = backend.lib

    def empty(self, shape: tuple[int, ...], dtype: str, transposed: bool = False) -> Buffer:
        """Allocate an array, aligned as frameworks align their own."""
        if transposed:
            return Buffer(self.empty(shape[::-1], dtype).array.T, dtype)
        kind = STORAGE_DTYPES.get(dtype, dtype)
        if self.device.is_gpu:
            return Buffer(self.xp.empty(shape, kind), dtype)
        room = aligned_bytes(math.prod(shape) * itemsize(dtype), _ALIGNMENT)
        return Buffer(room.view(kind).reshape(shape), dtype)

    def allocate(self, specs: Specs, like: Data | None = None) -> Data:
        """Allocate a set of arrays, and copy the values of `like` into them."""
        data = Data(*([self.empty(*spec) for spec in part] for part in specs))
        for own, theirs in zip(data.buffers, like.buffers, strict=True) if like else ():
            _flat(own.array)[...] = _flat(theirs.array)
        return data

    def pieces(self, array: Any, length: int = PIECE) -> Iterator[Any]:
        """Flat slices of an array, in the order of its memory."""
        flat = _flat(array)
        for start in range(0, flat.size, length):
            self.alive()
            yield flat[start : start + length]

    def randomize(self, buffer: Buffer, seed: int) -> None:
        """Fill with standard normal values, integers from -128 to 127, or, if unsigned, bytes."""
        on_cpu, dtype = self.device.is_cpu, buffer.dtype
        source: Any = np.random.default_rng(seed) if on_cpu else self._device_generator(seed)
        for part in self.pieces(buffer.array):
            if not dtype.startswith("uint"):
                drawn = "float64" if dtype == "float64" else "float32"
                part[...] = self._narrow(source.standard_normal(part.size, dtype=drawn), dtype)
            elif on_cpu:
                part[...] = source.random(part.size, dtype="float32") * 256
            else:
                part[...] = source.randint(0, 256, part.size)

    def _device_generator(self, seed: int) -> Any:
        from cupy_backends.cuda.libs import curand

        return self.xp.random.RandomState(seed, curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)

    def _narrow(self, values: Any, dtype: str) -> Any:
        xp = self.xp
        if dtype in STORAGE_DTYPES:
            return xp.asarray(_tables(dtype)[1]).take(values.astype("float16").view("uint16"))
        return xp.clip(xp.rint(values * 40), -128, 127) if "int" in dtype else values

    def widen(self, array: Any, dtype: str) -> Any:
        """A buffer's array, or a slice of it, as float64."""
        if dtype in STORAGE_DTYPES:
            return self.xp.asarray(_tables(dtype)[0]).take(array.view(f"u{array.itemsize}"))
        return array.astype(self.xp.float64)

    def poison(self, buffer: Buffer) -> None:
        """Fill with what no right answer holds: NaN, the lowest integer, or a fixed byte."""
        array, dtype = buffer
        if "int" in dtype:
            array.fill(np.iinfo(dtype).min or 0xA5)
        elif dtype in STORAGE_DTYPES:
            array.fill(_tables(dtype)[1][np.float16(np.nan).view(np.uint16)].item())
        else:
            array.fill(np.nan)

    def checksum(self, buffer: Buffer) -> int:
        """Sum the bits, to notice an implementation that writes into its inputs."""
        words = _flat(buffer.array).view(f"u{min(4, buffer.array.itemsize)}")
        if self.device.is_cpu:
            return int(words.sum(dtype="u8"))
        # CuPy comes with a sum of uint64, and would spend seconds compiling one that widens.
        return sum(int(part.astype("u8").sum()) for part in self.pieces(words))

    def reusable_memory(self) -> int:
        """The bytes that the array library holds but does not use."""
        return 0 if self.device.is_cpu else int(self.xp.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        if self.device.is_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()


def _flat(array: Any) -> Any:
    return (array if array.flags.c_contiguous else array.T).reshape(-1)
