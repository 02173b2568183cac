"""Flopwatch times compute on CPUs and NVIDIA GPUs and says whether the number can be believed.

The public names are those in `__all__`, here and in `kernels` and `hat`. Every other module is
private, and may change in any version.

PYTEST_DONT_REWRITE: pytest would, since this package has a plugin, and warn if it comes too late.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from flopwatch import hat, kernels
    from flopwatch.analysis.comparison import Change, Comparison, compare
    from flopwatch.analysis.verdict import Verdict
    from flopwatch.errors import FailedError, FlopwatchError, InputError, UnavailableError
    from flopwatch.explaining.explain import explain
    from flopwatch.results.explanation import Explanation
    from flopwatch.results.result import Result
    from flopwatch.results.run import Run, load
    from flopwatch.runner.benchmark import Benchmark
    from flopwatch.runner.measure import measure, race
    from flopwatch.tuning.tune import tune

__all__ = [
    "Benchmark",
    "Change",
    "Comparison",
    "Explanation",
    "FailedError",
    "FlopwatchError",
    "InputError",
    "Result",
    "Run",
    "UnavailableError",
    "Verdict",
    "compare",
    "explain",
    "hat",
    "kernels",
    "load",
    "measure",
    "race",
    "tune",
]

# Names load on first use, so that `import flopwatch` and `flopwatch --help` stay quick.
_PACKAGES = {"hat", "kernels"}
_HOMES = {
    "Benchmark": "runner.benchmark",
    "Explanation": "results.explanation",
    "explain": "explaining.explain",
    "FailedError": "errors",
    "FlopwatchError": "errors",
    "InputError": "errors",
    "Result": "results.result",
    "Run": "results.run",
    "UnavailableError": "errors",
    "compare": "analysis.comparison",
    "Change": "analysis.comparison",
    "Comparison": "analysis.comparison",
    "Verdict": "analysis.verdict",
    "load": "results.run",
    "measure": "runner.measure",
    "race": "runner.measure",
    "tune": "tuning.tune",
}


def load_ipython_extension(shell: Any) -> None:
    """Add `%flopwatch`. IPython calls this for `%load_ext flopwatch`."""
    importlib.import_module("flopwatch.runner.magic").register(shell)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"flopwatch.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"flopwatch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'flopwatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
