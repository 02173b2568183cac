"""A user's own function, named as `module:function` or `file.py:function`."""

import functools
import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flopwatch.errors import InputError, describe


def is_user_function(backend: str) -> bool:
    return ":" in backend


@functools.cache
def user_function(name: str) -> Callable[..., Any]:
    """Imports it, looking in the working folder first. Only workers call this."""
    place, _, attributes = name.rpartition(":")
    sys.path.insert(0, str(Path(place).parent.resolve() if place.endswith(".py") else Path.cwd()))
    try:
        names = (
            runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
        )
    except (Exception, SystemExit) as error:  # noqa: BLE001
        raise InputError(
            f"--backend {name}: {place!r} does not load ({describe(error)}); "
            "name a module that Python can import from this folder."
        ) from None
    first, *rest = attributes.split(".")
    function = functools.reduce(
        lambda held, part: getattr(held, part, None), rest, names.get(first)
    )
    if not callable(function):
        raise InputError(
            f"--backend {name}: {place} has no function {attributes!r}; check the name."
        )
    return function  # type: ignore[no-any-return]
