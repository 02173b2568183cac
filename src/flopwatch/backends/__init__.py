"""One file for each library under test. A file's `BACKEND` is all the registration it needs."""

import functools
import importlib
import pkgutil
import sys
from typing import Any

from flopwatch.backends._base import Backend


@functools.cache
def all_backends() -> dict[str, Backend]:
    """By name. This imports none of the libraries."""
    files = [file.name for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]
    found = (importlib.import_module(f"{__name__}.{file}").BACKEND for file in files)
    return {backend.name: backend for backend in found}


def loaded_backends() -> list[Backend]:
    """Those whose library this process has imported."""
    return [backend for backend in all_backends().values() if sys.modules.get(backend.module)]


def owner(value: Any) -> Backend | None:
    """The backend whose array this is, if it is an array."""
    return next((backend for backend in loaded_backends() if backend.owns(value)), None)
