"""One file for each workload. A file's `WORKLOAD` is all the registration it needs."""

import functools
import importlib
import pkgutil

from flopwatch.workloads._base import Workload

_FIRST = ("gemm", "memory", "transfer", "sha256", "pow", "aes", "chacha20")
"""The order of the report. Any other workload follows these."""


@functools.cache
def all_workloads() -> dict[str, Workload]:
    files = [file for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]
    modules = (importlib.import_module(f"{__name__}.{file.name}") for file in files)
    found = (module.WORKLOAD for module in modules if hasattr(module, "WORKLOAD"))
    return {workload.name: workload for workload in sorted(found, key=_place)}


def _place(workload: Workload) -> int:
    return _FIRST.index(workload.name) if workload.name in _FIRST else len(_FIRST)
