"""From the command's words to two sides that are ready to start."""

import filecmp
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flopwatch.errors import InputError
from flopwatch.gate import trees
from flopwatch.gate.messages import Start, Target
from flopwatch.results.checkout import Checkout, git, is_dirty
from flopwatch.runner.worker import WorkerSpec

_PYTEST_CODE = re.compile(rb"def test|def \w+\([^)]*\b(benchmark|flopwatch)\b")


@dataclass(frozen=True)
class Request:
    base: str
    targets: Sequence[str]
    paths: Sequence[str] = ()
    build: str | None = None
    base_python: str | None = None
    timeout: float = 60


class Side(NamedTuple):
    title: str
    spec: WorkerSpec
    start: Start
    checkout: Checkout


class Sides(NamedTuple):
    old: Side
    new: Side
    shared: set[Path]
    """The benchmarks' files and folders, which are the working tree's on both sides."""
    edited: list[str]
    """Those of the files that the base had otherwise."""


def prepare_sides(request: Request, work: Path) -> Sides:
    """Copy and build both sides in the folder `work`."""
    python = _interpreter(request.base_python)
    top, base = _find_base(request)
    targets = [_target(word, top) for word in request.targets]
    code = [_within(word, top, "--path ") for word in request.paths]
    if files := [path for path in code if not (top / path).is_dir()]:
        raise InputError(f"--path {files[0]} is a file; name the folder to import it from.")
    here = Path.cwd().relative_to(top)
    old, new = work / "old", work / "new"  # of equal length, which can affect the layout of memory

    built = request.build is not None
    if isinstance(base, Path):
        trees.copy_folder(base, old, link_ignored=not built, without=[top, work])
    else:
        trees.export(top, base, old)
        trees.mend_links(top, old)
    trees.copy_folder(top, new, link_ignored=not built, without=[Path(base), work])
    if absent := [target.path for target in targets if not (new / target.path).exists()]:
        raise InputError(
            f"git ignores {absent[0]}, so it is not copied; move it, or git add -f it."
        )
    shared = trees.benchmark_paths(new, targets, code)
    edited = trees.edited_files(new, old, shared)
    trees.overlay(new, old, shared)

    def side(title: str, root: Path, python: str, checkout: Checkout) -> Side:
        for folder in (root / here, temporary := work / f"{root.name}-tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        environment = {"PWD": str(root / here), "TMPDIR": str(temporary)}
        environment["PYTHONDONTWRITEBYTECODE"] = ""  # or each pair would compile the modules again
        if python != sys.executable:
            environment["PATH"] = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
        trees.copy_version_files(top, root)
        if request.build is not None:
            trees.build(request.build, root / here, environment, title)
        spec = WorkerSpec(request.timeout, environment, python=python, folder=root / here)
        start = Start(root, top, _import_folders(root, here, code), targets, seed=0)
        return Side(title, spec, start, checkout)

    old_checkout = _checkout(base) if isinstance(base, Path) else Checkout(base, dirty=False)
    old_side = side("the base", old, python, old_checkout)
    new_side = side("the working tree", new, sys.executable, _checkout(top))
    trees.overlay(new, old, trees.settings_paths(targets))  # the build needed the base's own
    return Sides(old_side, new_side, shared, edited)


def _interpreter(given: str | None) -> str:
    if given is None:
        return sys.executable
    if found := shutil.which(given) or shutil.which(Path(given, "bin/python")):
        return str(Path(found).absolute())  # following its link would leave the environment
    raise InputError(f"--base-python {given}: no such program; name an environment's bin/python.")


def _find_base(request: Request) -> tuple[Path, Path | str]:
    """Return the top of the working tree, and the base's folder or commit."""
    here, folder = Path.cwd(), Path(request.base).resolve()
    top = Path(git("rev-parse", "--show-toplevel") or here).resolve()
    try:
        return top, trees.resolve_revision(request.base, top)
    except InputError:
        if not (request.base and folder.is_dir()):
            raise
    if folder in {top, here} and not request.base_python:
        raise InputError(
            f"{request.base} is the working tree itself, so both sides would run the same code; "
            "name a revision or another folder, or give --base-python."
        )
    # From a subfolder of the repository, the base may be a copy of either.
    return top if (folder / here.relative_to(top)).is_dir() else here, folder


def _within(word: str, top: Path, option: str = "") -> Path:
    path = Path(word).resolve()
    if not path.exists():
        raise InputError(f"{option}{word}: no such file or folder; check the path.")
    if not path.is_relative_to(top):
        raise InputError(f"{option}{word} is outside the project, {top}; move it in there.")
    return path.relative_to(top)


def _target(word: str, top: Path) -> Target:
    file, _, name = word.partition("::")
    path = _within(file, top)
    if (top / path).is_dir():
        return Target(path, name, is_pytest=True)
    if path.suffix != ".py":
        raise InputError(f"{file} is no Python file; name pytest tests, or a file of benchmarks.")
    return Target(path, name, is_pytest=bool(_PYTEST_CODE.search((top / path).read_bytes())))


def _import_folders(root: Path, here: Path, code: Sequence[Path]) -> list[Path]:
    """List the folders to import from: those of `--path`, and of a `src` or a flat layout."""
    usual = [root / folder / name for folder in (here, Path()) for name in ("src", "")]
    usual = [f for f in usual if f.is_dir() and (f == root or not (f / "__init__.py").exists())]
    return [*dict.fromkeys([*(root / folder for folder in code), *usual])]


def _checkout(folder: Path) -> Checkout:
    """The commit of a folder that is the top of a checkout."""
    commit = (folder / ".git").exists() and git("rev-parse", "--verify", "HEAD", folder=folder)
    return Checkout(commit, is_dirty(folder)) if commit else Checkout()


def describe_code(request: Request, sides: Sides, loaded: Sequence[set[Path]]) -> list[str]:
    """Say what code was compared, and refuse to compare a tree with itself by accident."""
    own = sorted(
        str(file)
        for file in loaded[0] | loaded[1]
        if sides.shared.isdisjoint([file, *file.parents])
    )
    roots = sides.old.start.root, sides.new.start.root
    for file in own:
        if not (roots[0] / file).exists() and not (roots[1] / file).resolve().is_relative_to(
            roots[1]
        ):
            raise InputError(
                f"only the working tree has {file}, which git ignores, so the base would run "
                "without it; give --build, to make it for both sides."
            )
    _, changed, one_sided = filecmp.cmpfiles(*roots, own, shallow=False)
    if differing := changed + one_sided:
        notes = [f"Each side loaded its own copy. They differ in {_some(differing)}."]
    elif own:
        notes = ["Each side loaded its own copy of the project, and no loaded file differs."]
    elif request.base_python:
        notes = []
    elif request.build is not None or request.paths:
        notes = ["Neither side loaded code from its own copy, so both may have run the same."]
    else:
        raise InputError(
            "both sides ran the same code: the benchmarks, which they share, import nothing else "
            "from the project. Keep the code to be timed in a module outside their folder, or "
            "name the folder that holds it in --path."
        )
    if sides.edited:
        edited = _some(sides.edited)
        notes.append(f"Both sides had the working tree's {edited}, whose changes are not compared.")
    return notes + _later_commits(sides)


def _later_commits(sides: Sides) -> list[str]:
    """A branch that is behind its base is blamed for each speedup that the base has had since."""
    base, head = sides.old.checkout.commit, sides.new.checkout.commit
    fork = base and head and git("merge-base", base, head)
    if not fork or fork == base:
        return []
    return [
        "The base has commits that the working tree lacks, which count in the ratios. To time "
        f"only your changes, merge them, or use {fork[:12]} as the base."
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
