"""Undoing what a call does to the lists, dicts and sets among its arguments."""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from flopwatch.checking import trees

_CHANGEABLE: tuple[Any, ...] = (list, dict, set, bytearray, deque)


class Containers:
    """A shallow snapshot of every container in a nested structure.

    `deleted` says whether a call has since deleted one of them, so that they cannot be put back.
    """

    def __init__(self, nest: Any, deleted: Callable[[], bool]) -> None:
        self._kept = [(container, _contents(container)) for container in _containers(nest, set())]
        self._deleted = deleted

    def restore(self) -> bool:
        """Put it all back, and say whether that changed anything."""
        changed = [(each, held) for each, held in self._kept if not _holds(each, held)]
        if not changed or self._deleted():
            return False
        for container, held in changed:
            _put_back(container, held)
        return True


def _put_back(container: Any, held: Any) -> None:
    """Restore a container, and keep its capacity so that no timed call pays to grow it."""
    if isinstance(container, list | bytearray):
        container[:] = held
        return
    if isinstance(container, set):
        container -= container - held
        container |= held - container
        return
    if isinstance(container, dict):
        for key in container.keys() - held.keys():
            del container[key]
        for key, value in held.items():
            container[key] = value
    if not _holds(container, held):  # a deque, or a dict in another order
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(held)


def _containers(node: Any, seen: set[int]) -> Iterator[Any]:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, _CHANGEABLE):
        yield node
    for _step, child in trees.branches(node) or ():
        yield from _containers(child, seen)


def _contents(container: Any) -> Any:
    return next(kind(container) for kind in _CHANGEABLE if isinstance(container, kind))


def _holds(container: Any, held: Any) -> bool:
    """Whether the contents are unchanged: by identity, since arrays and NaN have no plain `==`."""
    if isinstance(container, set | bytearray):
        return bool(container == held)
    if len(container) != len(held) or not all(map(operator.is_, container, held)):
        return False
    return not isinstance(held, dict) or all(map(operator.is_, container.values(), held.values()))
