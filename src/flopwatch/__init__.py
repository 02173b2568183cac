"""Flopwatch times compute on CPUs and NVIDIA GPUs and says whether the number can be believed."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from flopwatch import kernels
    from flopwatch.errors import FailedError, FlopwatchError, InputError, UnavailableError
    from flopwatch.results.result import Result
    from flopwatch.results.run import Run, load
    from flopwatch.runner.measure import measure, race

__all__ = [
    "FailedError",
    "FlopwatchError",
    "InputError",
    "Result",
    "Run",
    "UnavailableError",
    "kernels",
    "load",
    "measure",
    "race",
]

# Names load on first use, so that `import flopwatch` and `flopwatch --help` stay quick.
_PACKAGES = {"hat", "kernels"}
_HOMES = {
    "FailedError": "errors",
    "FlopwatchError": "errors",
    "InputError": "errors",
    "Result": "results.result",
    "Run": "results.run",
    "UnavailableError": "errors",
    "compare": "results.comparison",
    "Comparison": "results.comparison",
    "load": "results.run",
    "measure": "runner.measure",
    "race": "runner.measure",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"flopwatch.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"flopwatch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'flopwatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
