"""The configurations of a parameter space."""

import inspect
import math
import numbers
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flopwatch.errors import InputError, shown
from flopwatch.runner.options import require_storable

Config = dict[str, Any]
MOST_CONFIGS = 100_000
_MOST_DRAWS = 1_000_000


def configurations(
    space: Mapping[str, Iterable[Any]],
    constraint: Callable[..., Any] | None = None,
    most: int | None = None,
    option: str = "max_configs",
) -> list[Config]:
    """List those that the constraint allows, or a seeded sample of `most`, named by `option`."""
    if not isinstance(space, Mapping) or not space:
        raise InputError("space must give each parameter's values, such as {'block': [64, 128]}.")
    if most is not None and (
        not isinstance(most, numbers.Integral) or not 0 < most <= MOST_CONFIGS
    ):
        raise InputError(
            f"{option} is {shown(most)}; give a whole number from 1 to {MOST_CONFIGS:,}."
        )
    axes = {name: _axis(name, values) for name, values in space.items()}
    total = math.prod(map(len, axes.values()))
    if most is None and total > MOST_CONFIGS:
        raise InputError(
            f"there are {total:,} configurations, more than {MOST_CONFIGS:,}; "
            f"give fewer values, or {option} to try a random sample."
        )

    allows = _predicate(constraint, set(axes))
    chosen: dict[int, Config] = {}
    for index in range(total) if most is None else _shuffled(total):
        config, rest = {}, index
        for name, values in reversed(axes.items()):
            rest, place = divmod(rest, len(values))
            config[name] = values[place]
        config = {name: config[name] for name in axes}
        if allows(config):
            chosen[index] = config
        if len(chosen) == most:
            break
    if not chosen:
        raise InputError("the constraint allows no configuration; loosen it, or widen the space.")
    return [chosen[index] for index in sorted(chosen)]


def _axis(name: Any, values: Any) -> Sequence[Any]:
    if (
        not isinstance(name, str)
        or isinstance(values, str | bytes)
        or not isinstance(values, Iterable)
    ):
        raise InputError(f"space[{name!r}] is {shown(values)}; give a name and a list of values.")
    if isinstance(values, list | tuple) or not isinstance(values, Sequence):
        values = _distinct(values)
    if isinstance(values, range) and values[sys.maxsize :]:
        raise InputError(f"space[{name!r}] is too long to count; give a shorter range.")
    if not values:
        raise InputError(f"space[{name!r}] is empty; give it at least one value.")
    return values  # type: ignore[no-any-return]


def _distinct(values: Iterable[Any]) -> list[Any]:
    """Drop repeated values. Equal text is not enough, since large arrays print only their ends."""
    alike: dict[str, list[Any]] = defaultdict(list)
    distinct = []
    for value in values:
        if isinstance(value, int | list | tuple | Mapping):
            require_storable([value], "a value of space")
        others = alike[repr(value)]
        if not any(_equal(value, other) for other in others):
            others.append(value)
            distinct.append(value)
    return distinct


def _equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except (ValueError, RuntimeError):  # arrays
        return False


def _shuffled(total: int) -> Iterable[int]:
    rng = random.Random(0)
    if total <= MOST_CONFIGS:
        return rng.sample(range(total), total)
    return (rng.randrange(total) for _ in range(_MOST_DRAWS))


def _predicate(constraint: Callable[..., Any] | None, names: set[str]) -> Callable[[Config], Any]:
    """Wrap a constraint, which takes parameters by name or the configuration as one dict."""
    if constraint is None:
        return lambda _config: True
    if not callable(constraint):
        raise InputError("constraint must be a function, such as lambda a, b: a * b <= 1024.")
    parameters = inspect.signature(constraint).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return lambda config: constraint(**config)
    wanted = {parameter.name for parameter in parameters} & names
    unknown = [p.name for p in parameters if p.name not in names and p.default is p.empty]
    if not unknown:
        return lambda config: constraint(**{name: config[name] for name in wanted})
    if len(unknown) == 1 and not wanted:
        return lambda config: constraint(dict(config))
    raise InputError(f"the constraint takes {unknown[0]!r}, which is not in the space; rename it.")
