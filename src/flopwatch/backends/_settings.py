"""The process-wide settings that change how fast or how precisely a function computes."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import threadpoolctl

from flopwatch.backends import loaded_backends
from flopwatch.backends._base import UNKNOWN, Backend, Setting

Values = dict[tuple[str, str], Any]
"""By the library and the setting's name."""


@functools.lru_cache(1)
def _known(_modules: int) -> dict[tuple[str, str], Setting]:
    """Find the settings. That takes milliseconds, so it is repeated only after an import."""
    pools = threadpoolctl.ThreadpoolController().lib_controllers
    return {  # the libraries come first, since PyTorch's threads include a pool's
        (backend.name, name): setting
        for backend in loaded_backends()
        for name, setting in backend.settings().items()
    } | {
        (pool.filepath, "threads"): Setting(pool.get_num_threads, pool.set_num_threads)
        for pool in pools
    }


def precision(library: Backend, dtype: str) -> Values:
    return {(library.name, name): value for name, value in library.precision(dtype).items()}


def current() -> Values:
    return {key: setting.get() for key, setting in _known(len(sys.modules)).items()}


def apply(values: Values) -> None:
    """Set those that differ, in the libraries that are loaded."""
    for key, setting in _known(len(sys.modules)).items():
        if key in values and values[key] is not UNKNOWN and setting.get() != values[key]:
            setting.set(values[key])


@contextlib.contextmanager
def applied(values: Values) -> Iterator[None]:
    before = current()
    apply(values)
    try:
        yield
    finally:
        apply(before)


@contextlib.contextmanager
def isolated() -> Iterator[Callable[[str | None], None]]:
    """Give a function that switches to the settings which a contender has made for itself.

    Each starts from the caller's. None switches to those, and so does leaving the block.
    """
    callers, owner = current(), None
    own: dict[str, Values] = {}

    def switch(name: str | None) -> None:
        nonlocal callers, owner
        if name != owner:
            values = current()
            callers = values | callers  # a library may have been imported meanwhile
            if owner is not None:
                own[owner] = values
            apply(callers | own.get(name or "", {}))
            owner = name

    try:
        yield switch
    finally:
        switch(None)
