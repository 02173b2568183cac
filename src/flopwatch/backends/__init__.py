"""One file for each library under test. A file's `BACKEND` is all the registration it needs."""

import contextlib
import functools
import importlib
import pkgutil
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from flopwatch.backends._base import Backend
from flopwatch.devices import cuda

Wait = Callable[[Any], None]
"""Given a call's value, returns when the work behind it is done."""


@functools.cache
def all_backends() -> dict[str, Backend]:
    """Map names to backends, without importing any of their libraries."""
    files = [file.name for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]
    found = (importlib.import_module(f"{__name__}.{file}").BACKEND for file in files)
    return {backend.name: backend for backend in found}


def loaded_backends() -> list[Backend]:
    """List the backends whose library this process has imported."""
    return [backend for backend in all_backends().values() if sys.modules.get(backend.module)]


def owner(value: Any) -> Backend | None:
    """The backend whose array this is, if it is an array."""
    return next((backend for backend in loaded_backends() if backend.owns(value)), None)


def waiter_for(value: Any) -> Wait | None:
    """How to wait for the work behind a call that has just returned this value."""
    waits = [wait for backend in loaded_backends() if (wait := backend.waiter(value))]
    if len(waits) < 2:
        return waits[0] if waits else None

    def wait_for_all(value: Any) -> None:
        for wait in waits:
            wait(value)

    return wait_for_all


def random_state() -> Callable[[], None]:
    """A function that puts Python's and the libraries' global random states back as they are."""
    state, restorers = random.getstate(), [each.random_state() for each in loaded_backends()]

    def restore() -> None:
        random.setstate(state)
        for each in restorers:
            each()

    return restore


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """Put the global random states back, so that the number of calls does not change them."""
    restore = random_state()
    try:
        yield
    finally:
        restore()


def drain_gpus() -> None:
    """Wait for every GPU that this process uses."""
    for index in (active := cuda.active_devices()):
        cuda.synchronize(index)
    for backend in () if active else loaded_backends():
        if wait := backend.synchronizer(None):
            wait()
