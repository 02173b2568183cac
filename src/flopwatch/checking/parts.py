"""Copying an answer of any type as a set of arrays and plain values, and pairing two such sets."""

import copy
import numbers
import types
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flopwatch.backends import owner
from flopwatch.checking import trees
from flopwatch.checking.captured import captured_arrays
from flopwatch.checking.frames import Frame, read_frame
from flopwatch.checking.sparse import Sparse, read_sparse

_LONGEST_RECORD = 1000
_NUMBERS = (int, float, complex, np.number, np.bool_)
_SCALARS = (numbers.Number, np.generic, str, bytes, type(None))


class Part(NamedTuple):
    """One leaf of an answer."""

    value: Any
    """An array from `Backend.keep`, a `Frame`, a `Sparse`, or any other object."""
    dtype: str | None
    """None for what is not a number or an array of numbers."""
    members: Sequence[Any] = ()
    """Those of a short list or tuple of plain values, which may be a vector or a record."""
    sparse: Sparse | None = None
    """If `value` holds only some elements of a sparse array: its shape, and their places."""


Answer = dict[str, Part]


def capture(value: Any) -> Answer:
    """A copy of an answer that later calls cannot change, by the path to each leaf."""
    return dict(_parts(value, "", ()))


def _parts(value: Any, prefix: str, opened: tuple[int, ...]) -> Iterator[tuple[str, Part]]:
    """Yield each part with its path. `opened` has the objects whose attributes led here."""
    for path, leaf in trees.leaves(value, prefix):
        if id(leaf) in opened:
            continue
        if isinstance(leaf, np.ndarray):
            yield from _array_parts(leaf, path, opened)
        elif trees.is_flat_data(leaf):
            members = copy.copy(leaf) if len(leaf) <= _LONGEST_RECORD else ()
            yield path, _part(leaf)._replace(members=members)
        elif whole := read_frame(leaf) or read_sparse(leaf):
            yield path, Part(whole, None)
        elif _is_holder_of_arrays(leaf):
            for name, held in vars(leaf).items():
                # The rest is bookkeeping, such as a lock or a private count of calls.
                plain = isinstance(held, _SCALARS) or trees.is_flat_data(held)
                if not name.startswith("_") if plain else _has_arrays(held):
                    yield from _parts(held, f"{path}.{name}", (*opened, id(leaf)))
        else:
            yield path, _part(leaf)


def _has_arrays(value: Any) -> bool:
    return not callable(value) and (hasattr(value, "__array__") or bool(captured_arrays(value)))


def _is_holder_of_arrays(value: Any) -> bool:
    """An object such as a model's KV cache, which has arrays and no equality of its own."""
    if owner(value) or hasattr(value, "__array__"):
        return False
    compares = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    plain = isinstance(value, types.SimpleNamespace) or not compares
    return plain and hasattr(value, "__dict__") and _has_arrays(value)


def _array_parts(array: Any, path: str, opened: tuple[int, ...]) -> Iterator[tuple[str, Part]]:
    kind = array.dtype.kind
    if array.dtype.names:
        for name in array.dtype.names:
            yield from _array_parts(array[name], f"{path}[{name!r}]", opened)
    elif kind in "fc" and np.ma.is_masked(array):
        yield path, _part(np.ma.filled(array, np.nan))
    elif kind in "biu" and np.ma.is_masked(array):
        yield f"{path}.mask", _part(np.ma.getmaskarray(array))
        yield path, _part(np.ma.filled(array, 0))
    elif kind == "O" and any(map(_is_nest, {type(each): each for each in array.flat}.values())):
        for index, each in np.ndenumerate(array):
            yield from _parts(each, f"{path}{list(index)}", (*opened, id(array)))
    else:
        yield path, _part(array)


def _is_nest(value: Any) -> bool:
    return bool(owner(value)) or isinstance(value, list | dict)


def _part(leaf: Any) -> Part:
    if backend := owner(leaf):
        kept, dtype = backend.keep(leaf), backend.dtype_of(leaf)
    elif isinstance(leaf, numbers.Number | np.generic | list | tuple) or hasattr(leaf, "__array__"):
        kept = np.array(leaf)
        if kept.dtype.kind in "US" and isinstance(leaf, list | tuple):  # 1 must not become "1"
            kept = np.array(leaf, object)
        dtype = str(kept.dtype)
    else:
        return Part(copy.copy(leaf) if isinstance(leaf, bytearray | set | deque) else leaf, None)
    if not isinstance(kept, np.ndarray) or kept.dtype.kind in "biufc":
        return Part(kept, dtype)
    of_numbers = kept.dtype.kind == "O" and all(isinstance(each, _NUMBERS) for each in kept.flat)
    if of_numbers and (plain := np.array(kept.tolist())).dtype.kind != "O":
        return Part(plain, str(plain.dtype))
    return Part(kept if kept.ndim else kept.item(), None)


def paired(got: Answer, expected: Answer) -> tuple[Answer, Answer]:
    """Open the parts whose form depends on what they are compared with."""
    return _opened(got, expected), _opened(expected, got)


def _opened(answer: Answer, other: Answer) -> Answer:
    opened: Answer = {}
    for path, part in answer.items():
        counterpart = other.get(path)
        theirs = counterpart.value if counterpart else None
        if isinstance(part.value, Frame):
            opened |= _frame_parts(path, part.value, theirs)
        elif isinstance(part.value, Sparse):
            opened[path] = _sparse_part(part.value, theirs)
        elif part.members and (counterpart is None or _are_records(part, counterpart)):
            opened |= {f"{path}[{i}]": _part(member) for i, member in enumerate(part.members)}
        else:
            opened[path] = part
    return opened


def _are_records(one: Part, other: Part) -> bool:
    """Whether to compare two sequences member by member.

    In `(count, mean)` each member is compared alone. As a vector, one would excuse the other.

    A list such as `[0, 0.5]` is a vector all the same.
    """

    def is_record(members: Sequence[Any]) -> bool:
        kinds = {*map(type, members)}
        return len(kinds) > 1 and (isinstance(members, tuple) or not kinds <= {int, float, complex})

    alike = len(one.members) == len(other.members)
    return alike and (is_record(one.members) or is_record(other.members))


def _frame_parts(path: str, frame: Frame, other: Any) -> Answer:
    """Labels count where both sides have them. Against an array, a table is its values."""
    if not isinstance(other, Frame):
        arrays = [values for _, values in frame.columns] or [np.zeros(0)]
        mixed = len({values.dtype.kind in "biufc" for values in arrays}) > 1
        arrays = [values.astype(object) if mixed else values for values in arrays]
        return {path: _part(np.stack(arrays, 1) if "columns" in frame.labels else arrays[0])}
    answer = {}
    for name, labels in frame.labels.items():
        if name in other.labels:
            answer[f"{path}.{name}"] = _part(labels)
    for number, (step, values) in enumerate(frame.columns):
        repeated = path + step in answer
        answer |= _array_parts(values, f"{path}.iloc[:, {number}]" if repeated else path + step, ())
    return answer


def _sparse_part(own: Sparse, other: Any) -> Part:
    if not isinstance(other, Sparse):
        return Part(own.dense(), own.dtype)
    places = np.union1d(own.places, other.places)
    values = own.at(places)
    return Part(values, own.dtype, sparse=own._replace(places=places, values=values))
