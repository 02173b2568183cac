"""Within a side's process: importing the side's own code, and proving that it did."""

import filecmp
import functools
import importlib.abc
import os
import site
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

import psutil

from flopwatch.gate.messages import Start

_real_folder = functools.cache(os.path.realpath)


def _resolved(file: str) -> str:
    folder, name = os.path.split(file)
    if file.startswith("/") and name.endswith((".py", ".so")) and not os.path.islink(file):  # noqa: PTH114
        return f"{_real_folder(folder)}/{name}"
    return os.path.realpath(file)


def _offer_to_children(folders: Sequence[str]) -> None:
    """Put folders first on the path of any Python that this process starts."""
    entries = [*folders, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, entries)))


class OwnImports(importlib.abc.MetaPathFinder):
    """Sends to the side's copy every import that would reach the working tree.

    An editable install leads there, by a `.pth` file or by a finder of its own.
    """

    def __init__(self, start: Start) -> None:
        self._root, self._tree, self._folders = start.root, start.working_tree, start.import_folders
        installed = [
            sys.prefix,
            sys.base_prefix,
            site.getusersitepackages(),
            *site.getsitepackages(),
        ]
        places = [*(Path(place).resolve() for place in installed), self._root.parent]
        self._exempt = [place for place in places if not self._tree.is_relative_to(place)]
        self._seen: set[str] = set()
        self._own: set[Path] = set()

    def install(self) -> None:
        ours = [*map(str, self._folders)]
        installed = [str(own) for own in map(self._counterpart, filter(None, sys.path)) if own]
        _offer_to_children([*ours, *installed])
        sys.path[:] = [*ours, *self._redirected(sys.path)]
        sys.meta_path.insert(0, self)

    def _redirected(self, entries: Sequence[str]) -> Iterator[str]:
        for entry in filter(None, entries):
            if own := self._counterpart(entry):
                yield str(own)
            yield entry  # it may have a package's metadata, which git ignores

    def _counterpart(self, file: str) -> Path | None:
        """Where the side has this file of the working tree. None for any other file."""
        if not f"{file}/".startswith(f"{self._root}/"):  # whose links may lead to the working tree
            file = _resolved(file)
        if not file.startswith(str(self._tree)):  # most files; pathlib would slow every start
            return None
        path = Path(file)
        if (
            not path.is_relative_to(self._tree)
            or any(map(path.is_relative_to, self._exempt))
            or "site-packages" in path.relative_to(self._tree).parts
        ):
            return None
        return self._root / path.relative_to(self._tree)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if not (spec and spec.has_location and spec.origin) or name.startswith("flopwatch."):
            return spec
        if not (own := self._counterpart(spec.origin)):
            return spec
        home = own if spec.submodule_search_locations is None else own.parent
        folder = str(home.parent)
        spec = PathFinder.find_spec(name, [folder, *(path or ())][: 1 + bool(path)])
        if not spec and own.is_file():  # an install may name a package otherwise than its folder
            spec, folder = spec_from_file_location(name, own), tempfile.mkdtemp()
            Path(folder, name + home.suffix).symlink_to(home)
        if not spec:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if not path and folder not in sys.path:
            sys.path.append(folder)  # which `multiprocessing` passes on
            _offer_to_children([folder])
        return spec

    def inspect(self, *, libraries: bool) -> tuple[set[Path], str | None]:
        """List the side's files that are loaded, and name a module that is not from its copy."""
        stray = None
        for name, module in [*sys.modules.items()]:
            if name in self._seen or not issubclass(type(module), ModuleType):
                continue
            self._seen.add(name)
            file = object.__getattribute__(module, "__dict__").get("__file__")  # it may be lazy
            if not isinstance(file, str) or not file.startswith("/"):
                continue
            if file.startswith(f"{self._root}/"):
                self._own.add(Path(file).relative_to(self._root))
            elif self._is_projects(name, file):
                stray = stray or f"{name} from {file}"
        maps = psutil.Process().memory_maps() if libraries and sys.platform == "linux" else ()
        for file in (each.path for each in maps if each.path.startswith("/")):
            if file.startswith(f"{self._root}/"):
                self._own.add(Path(file).relative_to(self._root))
            elif ".so" in Path(file).suffixes and (own := self._counterpart(file)):
                relative = own.relative_to(self._root)
                if own.is_file() and filecmp.cmp(own, file):  # such as a link to what git ignores
                    self._own.add(relative)
                elif not relative.parts[0].startswith("."):  # which would be a compiler's cache
                    stray = stray or file
        return self._own, stray

    def _is_projects(self, name: str, file: str) -> bool:
        if "." not in name and name not in sys.stdlib_module_names:
            places = (
                f / end for f in self._folders for end in (f"{name}.py", f"{name}/__init__.py")
            )
            if name != "__main__" and any(place.is_file() for place in places):
                return True
        return name.partition(".")[0] != "flopwatch" and self._counterpart(file) is not None
