"""Noticing changes to objects of any type, and making copies of them as they were."""

import contextlib
import functools
import inspect
import io
import pickle
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import owner
from flopwatch.backends._base import Backend
from flopwatch.errors import warnings_ignored

_MOST_ARRAY_BYTES, _MOST_PICKLED_BYTES = 2**26, 2**24
_BOUND = (functools.partial, types.MethodType, types.BuiltinMethodType)


class Snapshot:
    """The state of some objects, as far as `pickle` can see it and it is cheap to keep.

    Functions, models and whatever cannot be pickled are kept by reference. Of arrays beyond
    64 MB, only the shapes are kept.
    """

    def __init__(self, objects: Sequence[Any]) -> None:
        self._shared: list[Any] = []
        self._arrays: list[tuple[Backend, Any, Any]] = []
        """Each array with its backend, and a clone if there was room."""
        self._room = _MOST_ARRAY_BYTES
        self._exhausted: list[bool] = []
        """For each generator. They cannot be copied."""
        self._files: list[tuple[io.IOBase, int]] = []
        """Each file that is being read, with its position."""
        self.has_iterators = False
        self._pickled: bytes | None = None
        with contextlib.suppress(Exception), warnings_ignored():
            _Pickler(stream := _BoundedStream(), self._reduce).dump(list(objects))
            self._pickled = stream.getvalue()

    @property
    def restorable(self) -> bool:
        return self._pickled is not None and self._room >= 0 and not self._exhausted

    def restore(self) -> list[Any]:
        """Make new copies of the objects, and move files to where they were."""
        assert self._pickled is not None
        for file, position in self._files:
            file.seek(position)
        with warnings_ignored():
            return list(_Unpickler(io.BytesIO(self._pickled), self._fetch).load())

    @property
    def _state(self) -> object:
        return self._pickled, self._exhausted, self._files

    def differs(self, other: "Snapshot") -> bool:
        if self._state != other._state:
            return True
        pairs = zip(self._arrays, other._arrays, strict=False)
        return any(
            own is not None and theirs is not None and not backend.same(own, theirs)
            for (backend, _, own), (_, _, theirs) in pairs
        )

    def only_gained(self, later: "Snapshot") -> bool:
        """Have the objects only gained arrays or functions, as in a lazy initialisation?"""
        clones = {id(array): clone for _, array, clone in later._arrays}
        intact = all(
            (now := clones.get(id(array))) is not None and backend.same(clone, now)
            for backend, array, clone in self._arrays
        )
        return intact and len(later._arrays + later._shared) > len(self._arrays + self._shared)

    def _reduce(self, value: Any) -> Any:
        backend = owner(value)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return NotImplemented
        if backend and backend.writes_out and (size := backend.footprint(value)[1]):
            self._room -= size
            self._arrays.append((backend, value, backend.clone(value) if self._room >= 0 else None))
            return _placeholder, (len(self._arrays) - 1, str((tuple(value.shape), value.dtype)))
        self.has_iterators |= isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        if inspect.isgenerator(value):
            self._exhausted.append(value.gi_frame is None)
        elif not backend and (isinstance(value, _BOUND) or not callable(value)):
            with contextlib.suppress(Exception):
                if isinstance(reduced := value.__reduce_ex__(4), tuple):
                    return reduced
            if isinstance(value, io.IOBase) and value.readable() and value.seekable():
                self._files.append((value, value.tell()))
        self._shared.append(value)
        return _placeholder, (len(self._shared) - 1, None)

    def _fetch(self, index: int, layout: str | None) -> Any:
        if layout is None:
            return self._shared[index]
        backend, _, clone = self._arrays[index]
        return backend.clone(clone)


def _placeholder() -> None:
    """Stands in a pickle for `Snapshot._fetch`."""


class _BoundedStream(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_PICKLED_BYTES:
            raise OverflowError
        return super().write(data)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, reduce: Any) -> None:
        super().__init__(stream, 4)
        self._reduce = reduce

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if value is _placeholder else self._reduce(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, fetch: Any) -> None:
        super().__init__(stream)
        self._fetch = fetch

    def find_class(self, module: str, name: str) -> Any:
        return self._fetch if module == __name__ else super().find_class(module, name)
