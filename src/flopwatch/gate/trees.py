"""Makes a private copy of the project for each side. The user's checkout is only read."""

import contextlib
import filecmp
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from flopwatch.errors import InputError
from flopwatch.gate.messages import Target
from flopwatch.results.checkout import git

_USUAL_NAMES = re.compile(r"tests?|testing|bench(es|marks?)?|perf(ormance)?")
_BENCHMARK_FOLDER = re.compile(rf"(.*[_-])?({_USUAL_NAMES.pattern})([_-].*)?")
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_SUBMODULE = "160000"


def resolve_revision(revision: str, top: Path) -> str:
    if git("rev-parse", "--git-dir", folder=top) is None:
        raise InputError(
            f"{revision} is no folder, and git finds no repository here; run the gate in your "
            "project's checkout, or name a folder that holds the base."
        )
    words = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    if commit := git(*words, folder=top):
        return commit
    raise InputError(
        f"{revision} is neither a revision nor a folder; check the name, or fetch it. A shallow "
        "clone lacks other branches and older commits: in GitHub Actions, set fetch-depth: 0."
    )


def export(repository: Path, commit: str, copy: Path) -> None:
    """Write a commit's files, with its submodules', through an index of our own."""
    copy.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as folder:
        environment = os.environ | {"GIT_INDEX_FILE": f"{folder}/index"}

        def run(*words: str) -> str:
            settings = ["core.splitIndex=false", "core.sparseCheckout=false"]
            command = ["git", *(word for each in settings for word in ("-c", each)), *words]
            done = subprocess.run(command, cwd=repository, env=environment, capture_output=True)
            if done.returncode:
                raise InputError(
                    f"git cannot check out {commit[:12]} of {repository} "
                    f"({_last_words(done.stderr)}); fetch it, or name a folder that holds the base."
                )
            return os.fsdecode(done.stdout)

        run("read-tree", commit)
        run("checkout-index", "--all", f"--prefix={copy}/")
        entries = [line.partition("\t") for line in run("ls-files", "--stage", "-z").split("\0")]
    for facts, _, name in entries:
        if facts.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            export(repository / name, facts.split()[1], copy / name)


def copy_folder(source: Path, copy: Path, *, link_ignored: bool, without: Sequence[Path]) -> None:
    """Copy a project. What git ignores, such as builds and data, is linked or else left out."""
    listed = git("ls-files", "-z", "-oi", "--exclude-standard", "--directory", folder=source) or ""
    ignored = {source / name for name in listed.split("\0") if name} - {source}
    links = []

    def left_out(folder: str, names: list[str]) -> Iterator[str]:
        for path in (Path(folder, name) for name in names):
            if path in without or _is_clutter(path):
                yield path.name
            elif path in ignored:
                links.append(path)
                yield path.name

    shutil.copytree(source, copy, symlinks=True, ignore=lambda *listing: [*left_out(*listing)])
    mend_links(source, copy)
    for path in links if link_ignored else ():
        if not path.name.startswith("."):  # tools' caches, which a test would write to
            (copy / path.relative_to(source)).symlink_to(path)


def mend_links(source: Path, copy: Path) -> None:
    """Make a link into the project lead into its copy, and any other lead where it did."""
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        home = source / link.parent.relative_to(copy)
        target = Path(os.path.normpath(home / link.readlink()))
        if target.is_relative_to(source):
            if not link.readlink().is_absolute():
                continue
            target = Path(os.path.relpath(target, home))
        link.unlink()
        link.symlink_to(target)


def _is_clutter(path: Path) -> bool:
    if path.is_dir():
        return path.name in {".git", "__pycache__"} or os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110
    return path.name == ".git" or not (path.is_file() or path.is_symlink())


def copy_version_files(top: Path, copy: Path) -> None:
    """Supply the `_version.py` that an install writes and git ignores, as with setuptools-scm."""
    for package in [file.parent for file in copy.rglob("__init__.py")]:
        for file in (top / package.relative_to(copy)).glob("*version*.py"):
            missing = not (package / file.name).exists()
            if missing and git("check-ignore", str(file), folder=top):
                shutil.copy(file, package)


def benchmark_paths(new: Path, targets: Sequence[Target], code: Sequence[Path]) -> set[Path]:
    """List the files and folders that hold the benchmarks, which both sides get.

    A folder with a name like `tests` counts whole, unless it holds one of the `code` folders.
    Elsewhere, the code under test may lie beside them, so only pytest's own files count.
    """
    paths = set()
    for target in (target.path for target in targets):
        paths |= {folder / "conftest.py" for folder in target.parents}
        folders = [*reversed(target.parents), *[target] * (new / target).is_dir()]
        whole = [
            folder
            for folder in folders
            if _BENCHMARK_FOLDER.fullmatch(folder.name.lower())
            and not any(each.is_relative_to(folder) for each in code)
        ]
        whole.sort(key=lambda folder: not _USUAL_NAMES.fullmatch(folder.name))  # perf_tools/tests
        if whole or (new / target).is_file():
            paths.add(whole[0] if whole else target)
            continue
        for file in (new / target).rglob("*"):
            is_tests = file.is_dir() and _BENCHMARK_FOLDER.fullmatch(file.name.lower())
            if is_tests or any(fnmatch(file.name, pattern) for pattern in _TEST_FILES):
                paths.add(file.relative_to(new))
    paths = {path for path in paths if not any(each.is_relative_to(path) for each in code)}
    return {path for path in paths if paths.isdisjoint(path.parents)}


def settings_paths(targets: Sequence[Target]) -> set[Path]:
    """List the files from which pytest may take its settings."""
    return {f / name for t in targets for f in (t.path, *t.path.parents) for name in _SETTINGS}


def edited_files(new: Path, old: Path, paths: set[Path]) -> list[str]:
    """List the files among these paths that both copies have, with different contents."""
    found = (file for path in paths for file in (new / path, *(new / path).rglob("*")))
    names = sorted(str(file.relative_to(new)) for file in found if file.is_file())
    return filecmp.cmpfiles(new, old, names, shallow=False)[1]


def overlay(new: Path, old: Path, paths: set[Path]) -> None:
    """Make these paths of the old copy what they are in the new one."""
    for source, place in ((new / path, old / path) for path in paths):
        if not place.parent.resolve().is_relative_to(old):  # a link leads out of the copy
            continue
        if place.is_dir() and not place.is_symlink():
            shutil.rmtree(place)
        elif os.path.lexists(place):
            place.unlink()
        if source.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, place, symlinks=True)
            else:
                shutil.copy(source, place)


def build(command: str, folder: Path, environment: Mapping[str, str], side: str) -> None:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            log.seek(0)
            raise InputError(
                f"--build failed for {side} with status {status} ({_last_words(log.read())}); "
                "it must work in a fresh copy, which lacks .git and whatever git ignores."
            )


def _last_words(output: bytes) -> str:
    """The first line that reports an error, or else the last line."""
    lines = output.decode(errors="replace").strip().splitlines() or ["no output"]
    return next((line for line in lines if "error:" in line.lower()), lines[-1]).strip()[:300]
