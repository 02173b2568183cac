"""Reads back the results of a search that was cut short."""

import functools
import hashlib
import inspect
import json
import re
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flopwatch.backends import owner
from flopwatch.checking import trees
from flopwatch.checking.captured import held_by
from flopwatch.devices.cpu import cpu
from flopwatch.devices.nvml import nvml
from flopwatch.errors import InputError
from flopwatch.results.result import Result
from flopwatch.results.run import load

KEY = "search"
"""The key of the result file that holds the fingerprint."""
_KILLED = re.compile("SIG(TERM|HUP|KILL)")
"""A configuration that ended so may have been killed along with the search, and is tried again."""


def fingerprint(*parts: Any) -> str:
    """A hash of the hardware, and of functions' code, arrays' shapes and plain values."""
    hardware = [cpu().name, *(sensor.describe()["name"] for sensor in nvml().sensors())]
    words = [word for path, leaf in trees.leaves(parts) for word in (path, *_words(leaf, set()))]
    return hashlib.sha256(repr((hardware, words)).encode()).hexdigest()[:16]


def _words(value: Any, seen: set[int]) -> Iterator[object]:
    if backend := owner(value):
        yield tuple(value.shape), backend.dtype_of(value), str(backend.device_of(value))
    elif isinstance(value, int | float | str | None):
        yield value
    elif isinstance(value, list | tuple):  # a long one is data, which may be drawn afresh
        yield value if len(value) <= 8 and trees.is_flat_data(value) else len(value)
    elif isinstance(value, types.CodeType):
        yield value.co_code, value.co_names
        for constant in value.co_consts:
            yield from _words(constant, seen)
    elif isinstance(value, functools.partial):
        for part in (value.func, *value.args, *value.keywords.values()):
            yield from _words(part, seen)
    elif callable(value) and inspect.isfunction(function := _unwrapped(value)):
        yield from _function_words(function, seen)
    else:
        yield type(value).__name__


def _unwrapped(value: Any) -> Any:
    """The Python function within a Triton kernel, a method, a callable object or `jax.jit`."""
    while "triton" in type(value).__module__ and hasattr(value, "fn"):
        value = value.fn
    if inspect.isfunction(value) and not _is_installed(value):
        return value
    value = inspect.unwrap(getattr(value, "__func__", value))
    return value if inspect.isfunction(value) else type(value).__call__


def _is_installed(function: types.FunctionType) -> bool:
    return "site-packages" in function.__code__.co_filename


def _function_words(function: types.FunctionType, seen: set[int]) -> Iterator[object]:
    """Yield a function's code, and that of the functions and Triton kernels that it names."""
    if id(function) in seen or _is_installed(function):
        return
    seen.add(id(function))
    yield from _words(function.__code__, seen)
    for called in filter(callable, held_by(function)):
        yield from _words(called, seen)


def earlier_results(path: Path, search: str, blanks: Sequence[Result]) -> dict[int, Result]:
    """The results in an unfinished file, by the position of their blank.

    A finished file has nothing to resume. `search` is the fingerprint that the file must have.
    """
    try:
        if not (path.is_file() and (run := load(path)).unfinished):
            return {}
    except InputError:  # no result file, so it is replaced as any output is
        return {}
    if run.extra.get(KEY) != search:
        raise InputError(
            f"out {path}: it holds an unfinished run of other code, arguments, options or "
            "hardware; delete it to start again, or choose another name."
        )
    done = {_key(result): result for result in run if not _KILLED.search(result.reason or "")}
    return {i: done[key] for i, blank in enumerate(blanks) if (key := _key(blank)) in done}


def _key(result: Result) -> str:
    return json.dumps([result.name, result.params], sort_keys=True)
