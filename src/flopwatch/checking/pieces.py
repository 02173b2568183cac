"""Reading large arrays in pieces, on the device where they are."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flopwatch.backends import owner
from flopwatch.backends._base import Backend

# Elements in a piece: few enough for a CPU's cache, or enough to keep a GPU busy.
_FOR_NUMPY, _FOR_THREADS, _FOR_GPU = 2**14, 2**17, 2**24
_OUTLIER = 1e3
_SAMPLE = 2**14


def library_of(array: Any) -> Backend:
    backend = owner(np.asarray(array) if isinstance(array, np.generic) else array)
    assert backend
    return backend


def to_numpy(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else library_of(array).to_host(array)


def is_complex(array: Any) -> bool:
    return "complex" in str(array.dtype)


class Pieces:
    """Arrays of one size that `Backend.keep` has made, read side by side as flat pieces.

    The pieces are on a GPU if one of the arrays is. Arrays of different libraries meet in NumPy.
    Code that uses them keeps to what NumPy, CuPy and PyTorch have in common.
    """

    def __init__(self, *arrays: Any) -> None:
        if len({library_of(array) for array in arrays}) > 1:
            arrays = tuple(map(to_numpy, arrays))
        self.backend = backend = library_of(arrays[0])
        self.xp, self.size = backend.lib, math.prod(arrays[0].shape)
        self._flat = [array.reshape(-1) for array in arrays]
        self._beside = max(arrays, key=lambda array: backend.device_of(array).is_gpu)
        on_gpu = backend.device_of(self._beside).is_gpu
        self._length = _FOR_GPU if on_gpu else _FOR_NUMPY if self.xp is np else _FOR_THREADS

    def as_stored(self) -> Iterator[tuple[slice, list[Any]]]:
        """Each piece's place, and the piece of each array in its own dtype."""
        for start in range(0, self.size, self._length):
            place = slice(start, start + self._length)
            yield place, [self.backend.convert(a[place], None, self._beside) for a in self._flat]

    def __iter__(self) -> Iterator[tuple[slice, list[Any]]]:
        """Yield what `as_stored` does, in float64 or complex128."""
        for place, pieces in self.as_stored():
            yield place, [*map(self._widen, pieces)]

    def _widen(self, piece: Any) -> Any:
        return self.backend.convert(piece, "complex128" if is_complex(piece) else "float64", piece)


def same_values(first: Any, second: Any) -> bool:
    """Do two arrays of numbers have one shape and equal values? NaN is the same as NaN."""
    if tuple(first.shape) != tuple(second.shape):
        return False
    pieces = Pieces(first, second)
    return all(pieces.backend.same(*pair) for _, pair in pieces.as_stored())


def count_beyond(array: Any, limit: float) -> int:
    """How many elements are NaN, or larger in size than `limit`."""
    pieces = Pieces(array)
    return pieces.size - sum(int((abs(piece) <= limit).sum()) for _, (piece,) in pieces)


def sample_of(array: Any) -> np.ndarray:
    return to_numpy(array.reshape(-1)[:: math.prod(array.shape) // _SAMPLE | 1])


def typical_size(array: Any) -> float:
    """The root mean square, without outliers such as a mask's -1e30, which would excuse all."""
    pieces = Pieces(array)
    sample = sample_of(array)
    sample = abs(sample.astype(complex if is_complex(sample) else float))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    cap = _OUTLIER * max(float(np.quantile(sample, 0.1)) if sample.size else 1, 1)
    norm, count = 0.0, 0
    for _, (piece,) in pieces:
        sizes = abs(piece)
        if not (largest := float(sizes.max())) <= cap:
            sizes = sizes[sizes <= cap]
            largest = float(sizes.max()) if len(sizes) else 0.0
        if largest:
            norm = math.hypot(norm, largest * math.sqrt(float(((sizes / largest) ** 2).sum())))
        count += len(sizes)
    return norm / math.sqrt(count or 1)
