"""The cases of a user's benchmark, whose axes may hold any objects."""

import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flopwatch.errors import InputError, is_finite, shown
from flopwatch.runner.axes import Case, Choice, as_params, parse_count
from flopwatch.runner.options import require_storable

Axes = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
MOST_CASES = 100_000


class Cases:
    """Every combination of some axes' values, or a list of cases."""

    def __init__(self, axes: Axes) -> None:
        self._listed: list[Case] | None = None
        if isinstance(axes, Mapping):
            self.values = {name: _listed(f"the axis {name!r}", own) for name, own in axes.items()}
            _require_few(self.values)
        else:
            cases = _listed("axes", axes)
            if not all(isinstance(case, Mapping) for case in cases):
                raise InputError(
                    f"axes is {shown(axes)}; give a dict, such as {{'n': [64, 128]}}, or a list "
                    "of cases, such as [{'m': 1, 'n': 64}]."
                )
            self._listed = [*map(dict, cases)]
            names = dict.fromkeys(name for case in cases for name in case)
            self.values = {name: [case[name] for case in cases if name in case] for name in names}
        if not all(isinstance(name, str) for name in self.values):
            raise InputError(f"the axes are named {shown([*self.values])}; name them by strings.")
        require_storable(self.values, "axes")

    def select(self, chosen: Mapping[str, Any]) -> list[tuple[Case, Case]]:
        """Give each case's params and its objects.

        Chosen values, which may be a typed `Choice`, replace an axis's or filter a list of cases.
        """
        chosen = {name: self._chosen(name, own) for name, own in chosen.items()}
        if self._listed is None:
            _require_few(axes := self.values | chosen)
            cases = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
            labels = [self._labels(name, own) for name, own in axes.items()]
            params = [dict(zip(axes, row, strict=True)) for row in itertools.product(*labels)]
            pairs = [*zip(params, cases, strict=True)]
        else:
            wanted = {name: self._labels(name, own) for name, own in chosen.items()}
            pairs = [
                (params, case)
                for params, case in zip(as_params(self._listed), self._listed, strict=True)
                if all(name in params and params[name] in own for name, own in wanted.items())
            ]
            if not pairs:
                asked = " and ".join(f"{name} in {shown(own)}" for name, own in wanted.items())
                raise InputError(f"none of the listed cases has {asked}; choose among them.")
        return [*{case_key(params): (params, case) for params, case in pairs}.values()]

    def _labels(self, name: str, values: Sequence[Any]) -> list[Any]:
        """The values as params. A declared one keeps its number, whichever others are chosen."""
        declared = self.values[name]
        known = dict(zip(map(id, declared), _as_labels(declared), strict=True))
        if all(id(value) in known for value in values):
            return [known[id(value)] for value in values]
        return _as_labels(values)

    def _chosen(self, name: str, given: Any) -> list[Any]:
        if name not in self.values:
            known = ", ".join(self.values) or "none"
            raise InputError(f"there is no axis {name!r}; the benchmark has {known}.")
        if not isinstance(given, Choice):
            return _listed(f"the axis {name!r}", given)
        return [
            _parse(word.strip(), given.flag, self.values[name]) for word in given.text.split(",")
        ]

    def caller(self, function: Callable[..., Any], role: str, *more: str) -> "ByName":
        """Wrap a function, which may name only axes and any of `more`."""
        known = [*dict.fromkeys([*self.values, *more])]
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError(f"{role} has no named parameters; wrap it in a lambda.") from None
        for each in parameters:
            if each.default is not each.empty or each.kind is each.VAR_KEYWORD:
                continue
            if each.kind in {each.VAR_POSITIONAL, each.POSITIONAL_ONLY}:
                raise InputError(f"{role} gets axes by name; make {each.name} a named parameter.")
            if each.name not in known:
                raise InputError(
                    f"{role} names {each.name!r}, which is no axis; "
                    f"it may name {', '.join(known) or 'nothing'}."
                )
            if each.name not in more and any(each.name not in c for c in self._listed or ()):
                raise InputError(f"{role} names {each.name!r}, which a case lacks; give a default.")
        named = {each.name for each in parameters}
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            named |= self.values.keys()
        return ByName(function, named)


@dataclass(frozen=True)
class ByName:
    """Calls a user's function with those of the offered keywords that it names.

    Unlike `call_by_name`, it serves `**kwargs` and unhashable callables, and offers no `case`.
    """

    function: Callable[..., Any]
    names: set[str]

    def __call__(self, offered: Case) -> Any:
        return self.function(**{n: value for n, value in offered.items() if n in self.names})


def case_key(params: Case) -> str:
    return json.dumps(params, sort_keys=True)


def _as_labels(values: Sequence[Any]) -> list[Any]:
    return [params[""] for params in as_params([{"": value} for value in values])]


def _listed(what: str, given: Any) -> list[Any]:
    single = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    values = [given] if single else [*itertools.islice(given, MOST_CASES + 1)]
    if not values:
        raise InputError(f"{what} is empty; give it at least one value.")
    if len(values) > MOST_CASES:
        raise InputError(f"{what} gives more than {MOST_CASES:,} cases; give fewer values.")
    return values


def _require_few(axes: Mapping[str, Sequence[Any]]) -> None:
    if (count := math.prod(map(len, axes.values()))) > MOST_CASES:
        raise InputError(
            f"the axes give {count:,} cases, and the most is {MOST_CASES:,}; give fewer values, "
            "or a list of the cases that matter."
        )


def _parse(word: str, flag: str, declared: Sequence[Any]) -> Any:
    """A declared value that is spelled so, or else a new number or string like the others."""
    labels = _as_labels(declared)
    spelled = {
        "x".join(map(str, label)) if isinstance(label, list) else str(label): value
        for label, value in zip(labels, declared, strict=True)
    }
    for spell in (str, lambda text: text.lower().removeprefix("torch.")):
        for label, value in spelled.items():
            if spell(label) == spell(word):
                return value
    kinds = {*map(type, labels)}
    if kinds == {int}:
        return -parse_count(word[1:], flag) if word[:1] == "-" else parse_count(word, flag, 0)
    if kinds <= {int, float}:
        try:
            if is_finite(number := float(word)):
                return number
        except ValueError:
            pass
        raise InputError(f"{flag}: {word!r} is not a number; write it as 0.5 or 1e-3.")
    if word and all(type(value) is str for value in declared):
        return word
    raise InputError(f"{flag}: {word!r} is unknown here; choose from {', '.join(spelled)}.")
