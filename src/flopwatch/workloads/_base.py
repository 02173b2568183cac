"""What a workload must offer the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flopwatch.backends._base import Backend, Stored
from flopwatch.checking.bench import Bench
from flopwatch.checking.bounds import Judgement
from flopwatch.errors import InputError

Params = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """The command line's choices of cases, as typed. None asks for the workload's default."""

    dtypes: str | None = None
    shapes: str | None = None
    sizes: tuple[int, ...] | None = None
    """`--size`, already parsed: elements, messages, nonces or bytes, as the workload counts."""
    kernels: str | None = None
    message_bytes: int | None = None
    widths: str | None = None
    batch: int | None = None


def pick(text: str | None, option: str, known: Iterable[str], usual: Iterable[str]) -> list[str]:
    """The words of a list option, each once."""
    words = usual if text is None else (word.strip().lower() for word in text.split(","))
    chosen = list(dict.fromkeys(words))
    for word in chosen:
        if word not in known:
            raise InputError(f"{option}: {word!r} is unknown here; choose from {', '.join(known)}.")
    return chosen


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


class Count(NamedTuple):
    """The work in one call, and the arithmetic whose peak applies."""

    flops: float | None
    bytes: float | None
    precision: str | None
    amount: tuple[float, str] | None = None
    """What the rate counts and its unit, if not `flops` or `bytes`: hashes, or payload."""


class Data(NamedTuple):
    """One set of a case's arrays, which all its contenders share."""

    inputs: Sequence[Stored]
    outputs: Sequence[Stored]


@dataclass
class Contender:
    backend: Backend
    bind: Callable[[Data], Callable[[], Any]]
    """Makes the call to be timed. Whatever `bind` does itself is not timed."""
    returns_answer: bool = False
    """If so, the answer is the call's value and not the outputs."""
    primed: bool = False
    """Each bound call is made once before the timing, since its first allocates."""
    variant: str | None = None
    note: str | None = None
    precision: str | None = None
    """The arithmetic that it uses, if not the case's."""
    link: float | None = None
    """The bandwidth of a link that limits it."""
    loop: Callable[[Data], Callable[[int], float]] | None = None
    """Makes a function that times a number of calls itself. It is used with a warm cache."""
    collect: Callable[[Any], Sequence[Stored]] | None = None
    """Fetches the answer, given the call's value, if it is in neither of the usual places."""


class Workload(ABC):
    name: str
    options: tuple[str, ...] = ()
    """The fields of `Options` that it reads."""
    cache: str | None = None
    """The one cache mode that makes sense for it, if there is only one."""
    spare_memory = 1.0
    """What a contender may need for scratch or its answer, as a share of the case's arrays."""
    caller_matters = False
    """Is a launch-bound case worth a warning?"""

    @abstractmethod
    def cases(self, options: Options, device: str) -> list[Params]:
        """Raises `InputError` for a bad option."""

    @abstractmethod
    def backends(self, device: str) -> Sequence[str]:
        """The backends that race by default."""

    def suits(self, backend: str, params: Params, device: str) -> bool:  # noqa: ARG002
        """Should a default backend take part in this case? One that is named always does."""
        return True

    @abstractmethod
    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        """Of the inputs and of the outputs."""

    def fill(self, params: Params, data: Data, bench: Bench, seed: int) -> None:  # noqa: ARG002
        """Give the inputs values that depend only on the seed."""
        for position, stored in enumerate(data.inputs):
            bench.randomize(stored, seed + position)

    @abstractmethod
    def count(self, params: Params) -> Count: ...

    @abstractmethod
    def contender(self, backend: str, params: Params, device: str) -> Contender:
        """Raises `UnavailableError` for a pairing that cannot run."""

    @abstractmethod
    def judge(
        self, params: Params, data: Data, bench: Bench
    ) -> Callable[[Sequence[Stored]], Judgement]:
        """A function that judges an answer to these inputs."""

    def smaller(self, params: Params) -> list[Params]:  # noqa: ARG002
        """Growing cases like this one, from which to foresee an absurdly long call."""
        return []

    def variants(self, params: Params, device: str) -> list[Contender]:  # noqa: ARG002
        """Our kernel's variants, for `--autotune`."""
        return []

    def keep(self, params: Params, device: str, variant: str) -> None:  # noqa: B027
        """Remember the fastest of `variants`."""
