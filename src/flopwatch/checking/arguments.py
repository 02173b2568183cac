"""A user's arguments: private copies, and new values in the same buffers."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import owner
from flopwatch.backends._base import Backend, Change
from flopwatch.checking import trees
from flopwatch.checking.bounds import tolerance
from flopwatch.checking.containers import Containers
from flopwatch.checking.guards import Guards
from flopwatch.errors import InputError

_PLAIN_MUTABLES = (list, bytearray)
_PLAIN = (type(None), int, float, complex, str, bytes, range, tuple, set, deque, *_PLAIN_MUTABLES)
_MOST_PARAMETERS = 32


def arrays_in(tree: Any) -> list[tuple[Backend, Any]]:
    """Each array of a nest once, with its backend."""
    distinct = {id(leaf): leaf for _, leaf in trees.leaves(tree)}
    return [(backend, leaf) for leaf in distinct.values() if (backend := owner(leaf))]


class Arguments:
    def __init__(self, args: Iterable[Any], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = tuple(args), kwargs

    def bind(self, function: Callable[..., Any]) -> Callable[[], Any]:
        return functools.partial(function, *self.args, **self.kwargs) if self else function

    def __bool__(self) -> bool:
        return bool(self.args or self.kwargs)

    @property
    def _tree(self) -> list[Any]:
        return [dict(enumerate(self.args)), self.kwargs]

    def arrays(self) -> list[tuple[Backend, Any]]:
        return arrays_in(self._tree)

    def others(self) -> list[Any]:
        """The leaves that are not arrays."""
        return [leaf for _, leaf in trees.leaves(self._tree) if not owner(leaf)]

    def objects(self) -> list[Any]:
        """The leaves that `clone` shares and that a call might change: no arrays or plain data."""
        return [leaf for leaf in self.others() if not isinstance(leaf, _PLAIN)]

    def with_objects(self, objects: Sequence[Any]) -> "Arguments":
        """Copy the arguments, with these in place of their `objects`."""
        replacements = dict(zip(map(id, self.objects()), objects, strict=True))
        return self.changed(lambda leaf: replacements.get(id(leaf), leaf))

    def changed(self, change: Callable[[Any], Any]) -> "Arguments":
        """The same nest, with each leaf replaced by what `change` gives for it."""
        done: dict[int, Any] = {}  # the same object passed twice stays one object

        def once(leaf: Any) -> Any:
            if id(leaf) not in done:
                done[id(leaf)] = change(leaf)
            return done[id(leaf)]

        args, kwargs = trees.mapped(self._tree, once)
        return Arguments(args.values(), kwargs)

    def clone(self, guards: Guards | None = None, written: Sequence[int] = ()) -> "Arguments":
        """Copies of the arrays, strides kept, and of plain lists. Other objects are shared.

        The arrays at the positions in `written` are put between guard bytes.
        """
        names = {
            id(leaf): path
            for i in written
            for path, leaf in trees.leaves(self.args[i], f"args[{i % len(self.args)}]")
        }

        def private(leaf: Any) -> Any:
            if backend := owner(leaf):
                if guards and id(leaf) in names:
                    return guards.clone(leaf, names[id(leaf)])
                return backend.clone(leaf)
            return copy.copy(leaf) if isinstance(leaf, _PLAIN_MUTABLES) else leaf

        return self.changed(private)

    def refilled(self, source: "Arguments") -> "Arguments":
        """The values of a like set, in these buffers where they can be written."""
        pairs = zip(trees.leaves(self._tree), trees.leaves(source._tree), strict=True)
        sources = {id(own): theirs for (_, own), (_, theirs) in pairs}
        for backend, array in self.arrays():
            backend.drop_gradient(array)
        return self.changed(lambda leaf: _fill(leaf, sources[id(leaf)]))

    def float_lists(self) -> list[list[float]]:
        """Find the long lists of floats, which count as the data if no array has floats."""
        if any(tolerance(backend.dtype_of(array)) for backend, array in self.arrays()):
            return []
        lists = (leaf for leaf in self.others() if type(leaf) is list)
        return [
            each for each in lists if len(each) > _MOST_PARAMETERS and {*map(type, each)} == {float}
        ]

    def with_floats(self, change: Change) -> "Arguments":
        """A copy in which the floating-point arrays, or else the `float_lists`, are changed."""
        lists = {*map(id, self.float_lists())}

        def changed(leaf: Any) -> Any:
            if id(leaf) in lists:
                return change(np.array(leaf), "float64").tolist()
            backend = owner(leaf)
            if backend is None or not tolerance(backend.dtype_of(leaf)):
                return leaf
            return backend.changed(leaf, change)

        return self.changed(changed)

    def resembles(self, other: "Arguments") -> bool:
        """Do the two have the same nest, shapes and dtypes?"""

        def outline(arguments: Arguments) -> list[Any]:
            return [
                (path, tuple(leaf.shape), leaf.dtype) if owner(leaf) else (path, type(leaf))
                for path, leaf in trees.leaves(arguments._tree)
            ]

        return outline(self) == outline(other)

    def require_writable(self, positions: Sequence[int], option: str) -> None:
        for position in positions:
            if position not in range(-len(self.args), len(self.args)):
                raise InputError(
                    f"{option} has {position!r}, but there are {len(self.args)} arguments; "
                    "give positions in args, counting from 0."
                )
            for _, leaf in trees.leaves(self.args[position]):
                backend = owner(leaf)
                if not (backend.mutable(leaf) if backend else isinstance(leaf, _PLAIN_MUTABLES)):
                    raise InputError(
                        f"{option} has {position}, but a {type(leaf).__name__} cannot be written "
                        "into; return the answer instead."
                    )

    def _leaves(self) -> list[Any]:
        return [leaf for _, leaf in trees.leaves(self._tree)]

    def places(self, positions: Sequence[int]) -> set[int]:
        """Find the indexes, among all leaves, of the leaves of the arguments at these positions."""
        wanted = {id(leaf) for i in positions for _, leaf in trees.leaves(self.args[i])}
        return {place for place, leaf in enumerate(self._leaves()) if id(leaf) in wanted}

    def differences(self, other: "Arguments") -> set[int]:
        """The places of the arrays whose values are not those of a like set's."""
        pairs = enumerate(zip(self._leaves(), other._leaves(), strict=False))
        return {
            place
            for place, (own, theirs) in pairs
            if (backend := owner(own))
            and _comparable(backend, own)
            and _differs(backend, own, theirs)
        }

    def shows_changes(self) -> bool:
        """Would `differences` find whatever a call does to the arrays? It sees no gradients."""
        return all(
            backend.is_cloneable(array)
            and (_comparable(backend, array) or not (backend.mutable(array) and all(array.shape)))
            for backend, array in self.arrays()
        )

    def snapshot(self) -> "Arguments":
        """Copies of the arrays that `differences` looks at."""
        return self.changed(
            lambda leaf: b.clone(leaf) if (b := owner(leaf)) and _comparable(b, leaf) else leaf
        )

    def containers(self, leaving_out: Sequence[int]) -> Containers:
        left_out = {position % len(self.args) for position in leaving_out}
        nest = [self.kwargs, *(each for i, each in enumerate(self.args) if i not in left_out)]
        arrays = self.arrays()
        return Containers(nest, lambda: any(backend.is_deleted(array) for backend, array in arrays))

    def restorer(self, source: "Arguments", places: set[int]) -> Callable[[], None]:
        """A function that puts `source`'s values back into the leaves at these places."""
        own, theirs = self._leaves(), source._leaves()

        def restore() -> None:
            for place in places:
                _fill(own[place], theirs[place])

        return restore

    def require_apart(self, positions: Sequence[int]) -> None:
        """Copies of overlapping views would not overlap, so a write would show in only one."""
        for backend, written in arrays_in([self.args[i] for i in positions]):
            for other_backend, other in self.arrays():
                if (
                    other is not written
                    and other_backend is backend
                    and backend.overlap(written, other)
                ):
                    raise InputError(
                        "an argument that is written overlaps another argument; "
                        "pass the whole array, and take the views in the function."
                    )

    def poison(self, positions: Sequence[int], *, second: bool) -> None:
        """Fill with NaN. Integers have none, so they get another pattern the `second` time."""
        for position in positions:
            for _, leaf in trees.leaves(self.args[position]):
                byte = 0xA5 if second else 0x5A
                backend = owner(leaf)
                if backend is None:
                    leaf[:] = [byte if isinstance(leaf, bytearray) else float("nan")] * len(leaf)
                elif tolerance(dtype := backend.dtype_of(leaf)):
                    backend.write(leaf, np.array(np.nan, np.float32))
                elif dtype == "bool":
                    backend.write(leaf, np.array(second))
                else:
                    pattern = np.frombuffer(bytes([byte]) * np.dtype(dtype).itemsize, dtype)
                    backend.write(leaf, pattern.reshape(()))


def _fill(leaf: Any, source: Any) -> Any:
    if backend := owner(leaf):
        return backend.write(leaf, source)
    if isinstance(leaf, _PLAIN_MUTABLES):
        leaf[:] = source
        return leaf
    return source


def _comparable(backend: Backend, array: Any) -> bool:
    """An array of plain values that a function could change, and whose size is known."""
    dtype = backend.dtype_of(array)
    if isinstance(array, np.ndarray):
        plain = not array.dtype.hasobject
    else:
        plain = bool(tolerance(dtype)) or "int" in dtype or dtype == "bool"
    return plain and backend.writes_out and backend.footprint(array)[0] > 0


def _differs(backend: Backend, array: Any, before: Any) -> bool:
    if tuple(array.shape) != tuple(before.shape):
        raise InputError(
            f"a call turned an argument of shape {tuple(before.shape)} into {tuple(array.shape)}, "
            "so the next would do other work; pass it in its final shape, or change a view of it."
        )
    return not backend.same(array, before)
