"""Walking nested tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from flopwatch.errors import InputError

_PLAIN = {int, float, bool, complex, str, bytes, type(None)}


def branches(node: Any) -> list[tuple[str, Any]] | None:
    """List each child with the step to it; None for a leaf."""
    if is_flat_data(node):
        return None
    if isinstance(node, Mapping) and not hasattr(node, "tocoo"):  # SciPy's DOK matrix is a dict
        return [(f"[{_plain_key(key)!r}]", child) for key, child in node.items()]
    if isinstance(node, list | tuple):
        return [(f"[{index}]", child) for index, child in enumerate(node)]
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return [
            (f".{field.name}", getattr(node, field.name, None))
            for field in dataclasses.fields(node)
        ]
    return None


def _plain_key(key: Any) -> Any:
    """Convert NumPy scalars in a key, which print differently from equal Python values."""
    if type(key) is tuple:
        return tuple(map(_plain_key, key))
    return key.item() if isinstance(key, np.generic) else key


def is_flat_data(node: Any) -> bool:
    """A list or tuple of plain values, which is walked as one leaf however long it is."""
    return isinstance(node, list | tuple) and _PLAIN.issuperset(map(type, node))


def _children(node: Any, above: tuple[int, ...]) -> list[tuple[str, Any]] | None:
    if len(above) > (deepest := sys.getrecursionlimit() * 2 // 5):  # a level takes two frames
        raise InputError(
            f"the arguments or the answer are nested more than {deepest} deep; "
            "flatten them, or keep them in a closure."
        )
    return None if id(node) in above else branches(node)


def leaves(node: Any, path: str = "", _above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path, such as `[0]['loss']`."""
    children = _children(node, _above)
    if children is None:
        yield path, node
    for step, child in children or ():
        yield from leaves(child, path + step, (*_above, id(node)))


def mapped(node: Any, change: Callable[[Any], Any], _above: tuple[int, ...] = ()) -> Any:
    """The same nest around changed leaves. A part in which nothing changes is not copied."""
    children = _children(node, _above)
    if children is None:
        return change(node)
    values = [mapped(child, change, (*_above, id(node))) for _, child in children]
    if all(value is child for value, (_, child) in zip(values, children, strict=True)):
        return node
    if isinstance(node, list | tuple):
        return type(node)(*values) if hasattr(node, "_fields") else type(node)(values)
    if isinstance(node, Mapping):
        changed = copy.copy(node) if isinstance(node, dict) else {}
        changed.update(zip(node, values, strict=True))
        return changed
    changed = copy.copy(node)
    for field, value in zip(dataclasses.fields(node), values, strict=True):
        object.__setattr__(changed, field.name, value)
    return changed
