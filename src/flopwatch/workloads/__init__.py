"""The built-in workloads, one to a file. A file's `WORKLOAD` is all the registration it needs."""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flopwatch.runner.workload import Workload

_FIRST = ("gemm", "memory", "transfer", "sha256", "pow", "aes", "chacha20")
"""The order of the report. Any other workload follows these."""


def workload_names() -> list[str]:
    """List the workloads by their files' names, without importing them."""
    files = pkgutil.iter_modules(__path__)
    names = [file.name for file in files if not (file.ispkg or file.name.startswith("_"))]
    return sorted(names, key=lambda name: (*_FIRST, name).index(name))


@functools.cache
def all_workloads() -> dict[str, "Workload"]:
    modules = (importlib.import_module(f"{__name__}.{name}") for name in workload_names())
    return {module.WORKLOAD.name: module.WORKLOAD for module in modules}
