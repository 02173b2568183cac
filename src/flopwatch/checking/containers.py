"""Undoing what a call does to the lists, dicts and sets among its arguments."""

import operator
from collections import deque
from collections.abc import Iterator
from typing import Any

from flopwatch.checking import trees

_CHANGEABLE: tuple[Any, ...] = (list, dict, set, bytearray, deque)


class Containers:
    """What each container of a nest holds now. The things held are not copied."""

    def __init__(self, nest: Any) -> None:
        self._kept = [(container, _contents(container)) for container in _containers(nest, set())]

    def restore(self) -> bool:
        """Put it all back, and say whether anything had changed."""
        changed = [(each, held) for each, held in self._kept if not _holds(each, held)]
        for container, held in changed:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(held)
        return bool(changed)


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
    """By identity, since arrays and NaN have no plain equality."""
    if isinstance(container, set | bytearray):
        return bool(container == held)
    if len(container) != len(held) or not all(map(operator.is_, container, held)):
        return False
    return not isinstance(held, dict) or all(map(operator.is_, container.values(), held.values()))
