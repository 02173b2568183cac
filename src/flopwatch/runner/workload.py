"""Declaring a workload: its axes, arrays, count of work, check and implementations.

Each function in a declaration takes what it names: any of the case's params, the whole `case`, the
`device`, and whatever its field's description adds.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from flopwatch.backends import all_backends
from flopwatch.backends._base import Backend, Buffer
from flopwatch.checking.arrays import ArrayFactory, Data, Specs
from flopwatch.checking.host import Checker
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.errors import InputError, UnavailableError
from flopwatch.runner.axes import Axis, Case, Choice, as_axis, call_by_name, expand
from flopwatch.runner.harness import Harness
from flopwatch.runner.importing import is_user_function

Function = Callable[..., Any]
_RESERVED = {"case", "chosen", "data", "device", "factory", "library", "name", "seed", "variant"}


@dataclass(frozen=True)
class Operator:
    """An implementation, built for one case."""

    library: Backend
    bind: Callable[[Data], Callable[[], Any]]
    """Makes the call to be timed. Whatever `bind` does itself is not timed."""
    _: KW_ONLY
    function: Function | None = None
    """What `bind` binds the arrays to, if the operator came from `of`."""
    returns_answer: bool = False
    """Is the answer the call's value, and not the outputs?"""
    collect: Callable[[Any], Sequence[Buffer]] | None = None
    """Fetches the answer, given the call's value, if it is in neither of those places."""
    allocates: bool = False
    """Does each bound call allocate the first time? Then it is made once before the timing."""
    loop: Callable[[Data], Callable[[int], float]] | None = None
    """Makes a function that times a number of calls itself. It is used with a warm cache."""
    variant: str | None = None
    note: str | None = None
    precision: str | None = None
    """The arithmetic that it uses, if not the case's."""

    @classmethod
    def of(cls, library: Backend, function: Function, **details: Any) -> "Operator":
        """Wrap a function of the inputs and then the outputs, as the library's arrays.

        A library whose arrays are immutable returns its answer instead.
        """

        def bind(data: Data) -> Callable[[], Any]:
            return functools.partial(function, *map(library.adopt, data.buffers))

        details.setdefault("returns_answer", not library.writes_out)
        return cls(library, bind, function=function, **details)


@dataclass(frozen=True)
class Implementation:
    library: str
    """The backend that it needs."""
    build: Callable[..., Operator | Function]
    """Also takes `library`, loaded. Gives an `Operator`, or a function for `Operator.of`. Raises
    `UnavailableError` for a case that it does not support."""
    _: KW_ONLY
    devices: tuple[str, ...] = ("cpu", "cuda")
    default: bool | Callable[..., bool] = True
    """Does it run without being named in `--backend`?"""
    variants: Callable[..., Sequence[Operator]] | None = None
    """Also takes `library`. Gives what `--autotune` chooses from."""
    keep: Callable[..., None] | None = None
    """Also takes `variant`, the name of the fastest, and remembers it."""

    @property
    def backend(self) -> Backend:
        return all_backends()[self.library]

    def runs_on(self, device: Device) -> bool:
        return device.type in self.devices and self.backend.runs_on(device)

    def is_default(self, case: Case, device: Device) -> bool:
        default = self.default
        return self.runs_on(device) and (
            call_by_name(default, case, device=device) if callable(default) else default
        )


def fill_randomly(data: Data, factory: ArrayFactory, seed: int) -> None:
    for position, buffer in enumerate(data.inputs):
        factory.randomize(buffer, seed + position)


@dataclass(frozen=True)
class Workload:
    name: str
    implementations: Mapping[str, Implementation]
    """By the name that `--backend` takes, and that results have as their `backend`."""
    _: KW_ONLY
    axes: Mapping[str, Axis | Sequence[Any]]
    arrays: Callable[..., Specs]
    """The inputs and the outputs, which all implementations share."""
    work: Callable[..., Work]
    checker: Callable[..., Checker]
    """Also takes `data`, with the inputs filled, and `factory`."""
    fill: Callable[..., None] = fill_randomly
    """Also takes `data`, `factory` and `seed`. The values must depend only on the seed."""
    devices: tuple[str, ...] = ("cpu", "cuda")
    baseline: str | None = None
    """The implementation that the table's ratios are to."""
    checkup: bool | Callable[..., bool] = True
    """Does it run without being named? A function takes `device`, and all the chosen `devices`."""
    harness: Callable[..., Harness] | None = None
    """Takes the place and the arguments of `ArrayHarness`, if the arrays are not the worker's."""
    cache: str | None = None
    """The one cache mode that makes sense for it, if there is only one."""
    spare_memory: float = 1.0
    """What an implementation may need for scratch or its answer, as a share of the arrays."""
    warn_launch_bound: bool = False
    smaller: Callable[..., Sequence[Case]] | None = None
    """Changes that give smaller cases, in growing order, to predict the time of a call from."""
    needs_every_gpu: Callable[..., bool] | None = None
    """Must the case see the other GPUs, and have them to itself?"""
    user_function: Callable[..., Operator] | None = None
    """Also takes `name`, as in `--backend module:function`, and builds that implementation."""

    def __post_init__(self) -> None:
        if clash := _RESERVED.intersection(self.axes):
            raise InputError(f"{self.name}: the name {min(clash)!r} is reserved; rename the axis.")

    @property
    def settable_axes(self) -> list[str]:
        return [name for name, axis in self.axes.items() if as_axis(axis).parse]

    def cases(
        self,
        device: Device,
        given: Mapping[str, Choice] | None = None,
        devices: Sequence[Device] = (),
    ) -> list[Case]:
        """List the cases. Raises `InputError` for a value that an axis cannot take."""
        axes = {name: as_axis(axis) for name, axis in self.axes.items()}
        return expand(axes, given or {}, device, devices) if device.type in self.devices else []

    def build(self, name: str, case: Case, device: Device) -> Operator:
        """Load an implementation's library and build it, or raise `UnavailableError`."""
        if is_user_function(name):
            if not self.user_function:
                raise UnavailableError(
                    f"{self.name} takes no function of yours; use flopwatch.race"
                )
            return call_by_name(self.user_function, case, device=device, name=name)
        implementation = self.implementations.get(name)
        if not implementation or device.type not in implementation.devices:
            able = ", ".join(n for n, each in self.implementations.items() if each.runs_on(device))
            where = "the CPU" if device.is_cpu else "a GPU"
            raise UnavailableError(f"on {where}, {self.name} runs only with {able}")
        library = implementation.backend
        library.require(device)
        built = call_by_name(implementation.build, case, device=device, library=library)
        return built if isinstance(built, Operator) else Operator.of(library, built)
