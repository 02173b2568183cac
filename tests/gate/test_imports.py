"""A side and its child processes load the side's copy, however the project was installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

SIDE = """
import ctypes, pathlib, subprocess, sys
from flopwatch.gate.imports import OwnImports
from flopwatch.gate.messages import Start
tree, copy = pathlib.Path("tree").resolve(), pathlib.Path("work/old").resolve()
imports = OwnImports(Start(copy, tree, [copy], [], 0))
imports.install()
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "mine" else None
sys.meta_path.append(Finder)
"""


@pytest.fixture
def side(tmp_path, monkeypatch):
    """Runs code in a side whose Python starts with `install`, and gives the words printed."""
    for root in ("tree", "work/old"):
        for package in ("mine", "other"):
            (tmp_path / root / "lib" / package).mkdir(parents=True)
            (tmp_path / root / "lib" / package / "__init__.py").write_text(f"print({root!r})")
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "work"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")

    def run(code, install=""):
        (tmp_path / "site/sitecustomize.py").write_text(install)
        command = [sys.executable, "-u", "-c", SIDE + code]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    return run


@pytest.mark.parametrize("install", ["import sys; sys.path.append({folder!r})", FINDER])
def test_a_child_process_imports_the_copy_too(side, tmp_path, install):
    folder = tmp_path / "tree/lib"
    install = install.format(folder=str(folder), file=str(folder / "mine/__init__.py"))
    code = "import mine; subprocess.run([sys.executable, '-c', 'import mine'])"
    assert side(code, install) == ["work/old", "work/old"]


def test_a_package_that_is_installed_under_another_name(side, tmp_path):
    shutil.rmtree(tmp_path / "work/old/lib/mine")
    (tmp_path / "work/old/lib/other/part.py").write_text("print('part')")
    install = FINDER.format(file=str(tmp_path / "tree/lib/other/__init__.py"))
    code = "import mine.part; subprocess.run([sys.executable, '-c', 'import mine'])"
    assert side(code, install) == ["work/old", "part", "work/old"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the libraries")
@pytest.mark.parametrize("linked", [False, True])
def test_a_shared_library_of_the_working_tree_is_noticed(side, tmp_path, linked):
    paths = (Path(each.path) for each in psutil.Process().memory_maps())
    library = shutil.copy(next(p for p in paths if "libm." in p.name), tmp_path / "tree/a.so")
    if linked:
        (tmp_path / "work/old/a.so").symlink_to(library)
    code = "ctypes.CDLL(f'{tree}/a.so'); own, stray = imports.inspect(libraries=True)\n"
    assert side(code + "print(*own, stray)") == (["a.so", "None"] if linked else [str(library)])
