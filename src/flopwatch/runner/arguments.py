"""Making a user's arguments and their checker from the options."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from flopwatch.backends import _settings, loaded_backends
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.reference import ReferenceChecker
from flopwatch.checking.working import WorkingArguments
from flopwatch.devices.device import Device
from flopwatch.errors import InputError
from flopwatch.runner.gradients import WithGradients
from flopwatch.runner.options import Function, Options, require_keywords
from flopwatch.runner.probe import CallProbe
from flopwatch.timing.timers import timer_for

_SMALL_BYTES = 2**28


def make_checker(
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Options,
    *,
    copy: bool = False,
    accepted: Sequence[Function] = (),
) -> ReferenceChecker:
    """Prepare arguments and their reference, which any number of harnesses may then use.

    With `copy`, functions get copies of the arguments even if they should not write.
    `accepted` give right answers too, so a function may be as far from the reference as they are.
    """

    def make(seed: int) -> Arguments:
        if options.fresh:  # the function and the reference must get equal arguments
            seed_generators(seed)
        return make_arguments(args, kwargs, options, seed)

    original = make(0)
    working = WorkingArguments(
        original,
        options.outputs,
        options.inplace,
        copy=copy or bool(options.reference),
        restore=not (options.own_arguments or options.fresh) and _has_room_for(original),
        fresh=options.fresh,
    )
    return ReferenceChecker(
        working,
        options.reference and _Reference(as_timed(options.reference, options)),
        rtol=options.rtol,
        atol=options.atol,
        comparison=options.compare,
        accepted=[*map(_Reference, accepted)],
        thorough=options.thorough,
        make=options.setup and make,
    )


def seed_generators(seed: int) -> None:
    random.seed(seed)
    for backend in loaded_backends():
        backend.seed(seed)


def as_timed(function: Function, options: Options) -> Function:
    return WithGradients(function) if options.backward else function


class _Reference(CallProbe):
    """Runs under the caller's settings, whatever a contender has set, and changes nobody's."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._settings = _settings.current()

    def __call__(self, arguments: Arguments) -> Any:
        with _settings.applied(self._settings):
            return super().__call__(arguments)


def make_arguments(
    args: Any, kwargs: Mapping[str, Any] | None, options: Options, seed: int
) -> Arguments:
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}; pass a tuple, such as args=(x,).")
    if options.setup:
        if args:
            raise InputError("setup makes the arguments; leave out either args or setup.")
        made = options.setup(seed)
        args = made if isinstance(made, tuple | list) else () if made is None else (made,)
    return Arguments(args, require_keywords(kwargs))


def _has_room_for(arguments: Arguments) -> bool:
    """Would a copy of the arrays fit with ease?"""
    needed: Counter[Device] = Counter()
    for backend, array in arguments.arrays():
        needed[backend.device_of(array)] += backend.footprint(array)[1]
    return all(
        size < _SMALL_BYTES or size < timer_for(device).free_memory() / 4
        for device, size in needed.items()
    )
