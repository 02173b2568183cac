"""A benchmark's axes, and the cases that they span."""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from flopwatch.devices.device import Device
from flopwatch.errors import InputError
from flopwatch.results.file import plain

T = TypeVar("T")
Case = dict[str, Any]
"""One value for each axis. It becomes a result's `params`."""
Default = Sequence[Any] | Callable[..., Sequence[Any]]

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_COUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?(?:e\+?[0-9]{1,2})?)([kmg]i?)?")
_LARGEST = 10**18
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # in a default repr; it differs between processes


class Choice(NamedTuple):
    """Values for an axis as the user typed them, and the flag to name in an error."""

    text: str
    flag: str
    tell: Callable[[str], None] = lambda _line: None
    """Gets a line for the user on how the text was understood."""


class Axis(NamedTuple):
    default: Default
    """The values, or a function that names what they depend on: `device`, all the run's `devices`,
    other axes, or `chosen`, the values that the user gave for each axis.
    A value that is a dict sets several params."""
    parse: Callable[..., Sequence[Any]] | None
    """Reads a `Choice`'s text and flag, and may name `given`, every axis's `Choice`. None if the
    values cannot be chosen."""
    when: Callable[..., bool] | None = None
    """Says if the axis applies, given other axes. Where it does not, the case has no such param."""


def choices(
    known: Collection[Any],
    default: Default | None = None,
    when: Callable[..., bool] | None = None,
) -> Axis:
    """An axis of a few known values: by default, all of them."""
    parse = functools.partial(pick, known=known)
    return Axis([*known] if default is None else default, parse, when)


def counts(default: Default, *, least: int = 1, most: int = _LARGEST, why: str = "") -> Axis:
    """An axis of whole numbers. `why` gives the reason for `most`."""

    def parse(text: str, flag: str) -> list[int]:
        values = [parse_count(word, flag, least) for word in text.split(",")]
        if max(values) > most:
            raise InputError(f"{flag}: {why or 'that is too many'}; give at most {most:,}.")
        return [*dict.fromkeys(values)]

    return Axis(default, parse)


def as_axis(axis: Axis | Sequence[Any]) -> Axis:
    """Make an axis from a list. If it is of whole numbers, the axis takes any others too."""
    if isinstance(axis, Axis):
        return axis
    values: list[Any] = [*axis]
    if all(type(value) is int and value >= 0 for value in values):
        return counts(values, least=min(1, *values))
    return choices(values)


def pick(text: str, flag: str, known: Collection[T]) -> list[T]:
    """Read a list of known values, and return each once."""
    spelled = {str(value).lower(): value for value in known}
    words = dict.fromkeys(word.strip().lower() for word in text.split(","))
    for word in words:
        if word not in spelled:
            raise InputError(f"{flag}: {word!r} is unknown here; choose from {', '.join(spelled)}.")
    return [spelled[word] for word in words]


def parse_count(text: str, flag: str, least: int = 1, forms: str = "7680000, 100M or 4e8") -> int:
    """Read a whole number such as `7680000`, `100M`, `4e8` or `64Ki`."""
    found = _COUNT.fullmatch(text.strip().lower().replace("_", ""))
    value = found and Decimal(found[1]) * _SUFFIXES[found[2] or ""]
    if value is None or not least <= value <= _LARGEST or value % 1:
        kind = "a positive whole number" if least else "a whole number of 0 or more"
        fault = f"not {kind}"
        if value and value == value.to_integral_value():
            fault = "too small" if value < least else "too large"
        raise InputError(f"{flag}: {text!r} is {fault}; write it as {forms}.")
    return int(value)


def expand(
    axes: Mapping[str, Axis],
    given: Mapping[str, Choice],
    device: Device,
    devices: Sequence[Device] = (),
) -> list[Case]:
    """Every combination of values. Axes that depend on others are expanded last."""
    chosen = {
        name: call_by_name(functools.partial(axis.parse, *given[name][:2]), {}, given=given)
        for name, axis in axes.items()
        if axis.parse and name in given
    }
    facts = {"device": device, "devices": devices or [device], "chosen": chosen}
    combinations: list[dict[str, Any]] = [{}]
    for name in sorted(
        axes, key=lambda name: callable(axes[name].default) or bool(axes[name].when)
    ):
        combinations = [
            so_far | {name: value}
            for so_far in combinations
            for value in _values(axes[name], chosen.get(name), so_far, **facts)
        ]
    cases = (_params({name: each[name] for name in axes}) for each in combinations)
    return [*{repr(case): case for case in cases}.values()]


def _values(axis: Axis, given: Sequence[Any] | None, case: Case, **more: Any) -> Sequence[Any]:
    if axis.when and not call_by_name(axis.when, case, **more):
        return [{}]
    if given is not None:
        return given
    return call_by_name(axis.default, case, **more) if callable(axis.default) else axis.default


def _params(values: dict[str, Any]) -> Case:
    parts = (value if isinstance(value, dict) else {name: value} for name, value in values.items())
    return {name: value for part in parts for name, value in part.items()}


def axis_name(word: str) -> str:
    """The axis that a word on the command line means."""
    name = word.strip().replace("-", "_")
    return "shape" if name == "shapes" else name


def as_params(cases: Sequence[Case]) -> list[Case]:
    """Convert values for a result file. Those that read alike, as lambdas do, are numbered."""
    alike: dict[tuple[str, str], list[Any]] = defaultdict(list)

    def place(name: str, value: Any) -> tuple[Any, list[Any], int]:
        word = plain(value)
        if isinstance(word, str) and word is not value:
            word = _ADDRESS.sub("", word)
        group = alike[name, repr(word)]
        index = next((i for i, other in enumerate(group) if _equal(value, other)), len(group))
        group[index:] = group[index:] or [value]
        return word, group, index

    placed = [{name: place(name, value) for name, value in case.items()} for case in cases]
    return [
        {name: f"{word} {i + 1}" if group[1:] else word for name, (word, group, i) in case.items()}
        for case in placed
    ]


def _equal(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (ValueError, RuntimeError):  # arrays have no single truth value
        return False


def call_by_name(function: Callable[..., T], case: Case, **more: Any) -> T:
    """Call a function with those of the case's params, and of `more`, that it names.

    It may also name `case`, for all the params at once.
    """
    offered = {"case": case} | case | more
    return function(**{name: offered[name] for name in _parameters(function) if name in offered})


@functools.lru_cache(1024)
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
