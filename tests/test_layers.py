"""Each package imports only those that docs/architecture.md allows it."""

import ast
from pathlib import Path

import pytest

import flopwatch

MEASURING = {"results", "devices", "kernels", "backends", "timing", "checking", "workloads"}
MAY_IMPORT = {
    "results": set(),
    "devices": set(),
    "kernels": {"devices"},
    "backends": {"devices", "kernels"},
    "timing": {"results", "devices"},
    "checking": {"backends"},
    "workloads": {"backends", "kernels", "devices", "checking"},
    "runner": MEASURING,
    "report": {"results"},
}
ANYWHERE = {"errors", "files", "__version__"}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports(package):
    for path in (Path(flopwatch.__file__).parent / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                top, part, *_ = f"{prefix}{alias.name}.".split(".")
                assert top != "flopwatch" or part in {package, *ANYWHERE, *MAY_IMPORT[package]}, (
                    path
                )


def test_every_public_name_loads():
    assert all(getattr(flopwatch, name) for name in flopwatch.__all__)
