import subprocess
from pathlib import Path

import pytest

from flopwatch.gate import trees
from flopwatch.gate.messages import Target


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def git(folder, *words):
    settings = "user.name=test", "user.email=test@example.com", "protocol.file.allow=always"
    flags = [word for each in settings for word in ("-c", each)]
    subprocess.run(["git", *flags, *words], cwd=folder, check=True, capture_output=True)


def commit(folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "Change"]):
        git(folder, *words)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("target", "code", "shared"),
    [
        ("tests/speed/test_a.py", [], {"tests"}),
        ("tests/speed/test_a.py", ["tests/speed"], {"tests/speed/test_a.py"}),
        ("mine/tests/test_b.py", [], {"mine/tests"}),
        ("perf_tools/tests/test_d.py", [], {"perf_tools/tests"}),
        ("mine/test_c.py", [], {"mine/test_c.py"}),
        ("mine", [], {"mine/tests", "mine/test_c.py"}),
        (".", [], {"tests", "mine/tests", "mine/test_c.py"}),
    ],
)
def test_the_code_under_test_is_never_shared(tmp_path, target, code, shared):
    make(tmp_path, "tests/speed/test_a.py", "mine/tests/test_b.py", "mine/test_c.py", "mine/x.py")
    paths = trees.benchmark_paths(tmp_path, [Target(Path(target), "", True)], [*map(Path, code)])
    assert {str(path) for path in paths if path.name != "conftest.py"} == shared


def test_an_export_has_submodules_and_what_an_archive_would_omit(tmp_path):
    make(tmp_path, "inner/a.c", "outer/tests/b.py")
    (tmp_path / "outer/.gitattributes").write_text("tests export-ignore")
    commit(tmp_path / "inner")
    git(tmp_path / "outer", "init")
    git(tmp_path / "outer", "submodule", "add", "../inner", "vendor")
    commit(tmp_path / "outer")
    trees.export(tmp_path / "outer", "HEAD", tmp_path / "copy")
    assert files(tmp_path / "copy") == {".gitattributes", ".gitmodules", "tests/b.py", "vendor/a.c"}


@pytest.mark.parametrize("link", [False, True])
def test_a_copy_links_or_omits_what_git_ignores(tmp_path, link):
    source, copy = tmp_path / "source", tmp_path / "copy"
    make(source, "mine/__init__.py", "mine/_version.py", "mine/fast.so", "env/pyvenv.cfg")
    (source / ".gitignore").write_text("*.so\n_version.py")
    git(source, "init")
    trees.copy_folder(source, copy, link_ignored=link, without=[])
    trees.copy_version_files(source, copy)
    expected = {".gitignore", "mine/__init__.py", "mine/_version.py", *["mine/fast.so"] * link}
    assert files(copy) == expected


def test_a_copys_links_lead_into_the_copy_or_where_they_did(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "work/copy"
    make(tmp_path, "source/code/a.py", "data/b.csv")
    for name, target in {"near": "code", "far": source / "code", "out": "../data"}.items():
        (source / name).symlink_to(target)
    trees.copy_folder(source, copy, link_ignored=True, without=[])
    found = [(copy / name).resolve() for name in ("near", "far", "out")]
    assert found == [copy / "code", copy / "code", tmp_path / "data"]
