"""The source is laid out as the table in docs/architecture.md says."""

import ast
import re
from pathlib import Path

import pytest

import flopwatch

SOURCE = Path(flopwatch.__file__).parent
ANYWHERE = {"collector", "errors", "files", "__version__"}


def read_table():
    """For each package, those that it may import."""
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    rows = page.partition("| May import |\n")[2].partition("\n\n")[0].splitlines()[1:]
    allowed = {}
    for row in rows:
        _, package, _job, imports, _ = row.split("|")
        named = set(re.findall(r"`(\w+)`", imports))
        allowed[package.strip(" `")] = set(allowed) - named if "all above" in imports else named
    return allowed


MAY_IMPORT = read_table()


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, part, *_ = f"{prefix}{alias.name}.".split(".")
                if top == "flopwatch" and part:
                    yield part


def test_the_table_has_every_package():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(MAY_IMPORT)
    assert {path.stem for path in SOURCE.glob("[!_]*.py")} <= ANYWHERE


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports(package):
    for path in (SOURCE / package).rglob("*.py"):
        assert set(imported_by(path)) <= {package, *ANYWHERE, *MAY_IMPORT[package]}, path
