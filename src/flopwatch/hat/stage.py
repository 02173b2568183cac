"""What a heat needs from the device that its functions run on."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from flopwatch.checking.answers import Answer
from flopwatch.hat.header import Function
from flopwatch.hat.sets import Sets
from flopwatch.results.result import Result
from flopwatch.runner.contest import Entry
from flopwatch.timing.rates import Work


class Outcome(NamedTuple):
    seconds: float
    answer: Answer
    """Empty unless it was asked for."""
    has_effect: bool
    trespass: str | None = None
    """Where it wrote outside its arguments, on a stage that can tell."""


class Turn(NamedTuple):
    """The least that a function does each time that it is timed, where calls can be batched."""

    calls: int
    seconds: float


class Stage(ABC):
    """Rotating sets of arguments, shared by functions of one signature."""

    sets: Sets
    """On the host."""
    count: int
    """How many sets the calls go round."""

    @abstractmethod
    def fill(self, seed: int, *, signed: bool = False) -> None: ...

    @abstractmethod
    def call_once(self, function: Function, *, read: bool) -> Outcome:
        """Call on the first set, note what it writes, and put that back."""

    @abstractmethod
    def entry(self, function: Function, result: Result, work: Work, turn: Turn) -> Entry: ...

    def kept_inputs(self) -> bool:
        """After timing: did every call find its inputs as they were? If not, it will next time."""
        return True

    def close(self) -> None:  # noqa: B027
        """Give back what the garbage collector would not."""
