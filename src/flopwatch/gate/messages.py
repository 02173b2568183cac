"""What the gate and a side's process say to each other.

The side answers `Start` with `Collected`, and each `RunUnit` with `Finished`. Before that, for
each measurement, it says `Waiting`, and then answers each `Go` with a `Turn`, until `Stop`.
A unit is a pytest test, or one case of a `Benchmark`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # a side must not import NumPy before the conftests
    from flopwatch.results.result import Result


Units = dict[str, Callable[[str | None], "list[Result]"]]
"""By name, a function that runs the unit, given the name of the next."""


class Target(NamedTuple):
    path: Path
    """A file or a folder, relative to the top of the project."""
    name: str
    """What follows `::`, if anything does."""
    is_pytest: bool

    def __str__(self) -> str:
        return f"{self.path}::{self.name}" if self.name else str(self.path)


class Start(NamedTuple):
    root: Path
    """The side's copy of the project."""
    working_tree: Path
    import_folders: list[Path]
    targets: list[Target]
    seed: int
    describe_machine: bool = True
    """Only the first pair does, since that takes time."""


class Collected(NamedTuple):
    units: list[str]
    errors: dict[str, str]
    """For each file or folder that did not load, the reason. An empty name stands for all."""


def lies_in(unit: str, place: str) -> bool:
    """Whether a unit belongs to a folder, file, class or function, named as in a pytest node ID."""
    return place in {"", ".", unit} or unit.startswith((f"{place}/", f"{place}::", f"{place}["))


class RunUnit(NamedTuple):
    unit: str
    following: str | None
    """The next one, so that pytest keeps the fixtures that they share."""


class Waiting(NamedTuple):
    names: list[str]
    """Of the calls that are ready to be timed."""
    fixed: bool = False
    """Whether the test has set the number of rounds, as with `benchmark.pedantic`."""


class Go(NamedTuple):
    core: int | None
    discount: bool
    """Whether to leave out the time for which other processes had the core."""


class Turn(NamedTuple):
    seconds: dict[str, float]
    """The median time of each call."""
    alone: bool = True
    """Whether one thread did all the work, and never slept."""
    last: bool = False


class Stop(NamedTuple):
    pair: str
    seconds: dict[str, float]
    """This process's time for each call that the other side made too."""


class Finished(NamedTuple):
    results: "list[Result]"
    machine: dict[str, Any]
    own_files: set[Path]
    """The modules and shared libraries loaded from the side's copy, relative to it."""
    stray: str | None
    """A module or a shared library of the project that was loaded from elsewhere."""
