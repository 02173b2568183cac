"""Users' functions on one set of arguments: checked, timed and checked again."""

import functools
import inspect
import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flopwatch.checking.arguments import Arguments
from flopwatch.checking.examiner import Examiner
from flopwatch.devices import cuda
from flopwatch.devices.gpu import gpu
from flopwatch.errors import InputError
from flopwatch.results.file import plain
from flopwatch.results.result import Result
from flopwatch.results.units import duration
from flopwatch.runner.contest import Entry, plan_cache, record_check, time_entries
from flopwatch.runner.locate import Scout
from flopwatch.runner.machine import describe_machine
from flopwatch.runner.sites import site_for
from flopwatch.timing.cache import rotation
from flopwatch.timing.rates import Work
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject, real_time

Function = Callable[..., Any]
_DEFAULT_BUDGET = 1.0
_UPSETTING = 50  # times a call's length


@dataclass
class Options:
    setup: Callable[[int], Any] | None = None
    reference: Function | None = None
    outputs: Sequence[int] = ()
    inplace: Sequence[int] = ()
    rtol: float | None = None
    atol: float | None = None
    flops: float | None = None
    bytes: float | None = None
    cache: str | None = None
    budget: float | Budget | None = None
    own_arguments: bool = False
    """Call as pytest-benchmark would: with the caller's very objects, whatever it returns."""

    def __post_init__(self) -> None:
        for name in ("rtol", "atol", "flops", "bytes", "budget"):
            value = getattr(self, name)
            if value is None or isinstance(value, Budget):
                continue
            may_be_zero = name in {"rtol", "atol"}
            usable = isinstance(value, numbers.Real) and math.isfinite(value)
            if not usable or value < 0 or (value == 0 and not may_be_zero):
                least = "zero or more" if may_be_zero else "above zero"
                raise InputError(f"{name} is {value!r}; give a finite number, {least}.")
            setattr(self, name, plain(value))
        if self.cache not in {None, "cold", "warm"}:
            raise InputError(f"cache is {self.cache!r}; use 'cold' or 'warm'.")
        for name in ("setup", "reference"):
            if getattr(self, name) is not None:
                require_function(getattr(self, name), name)
        if self.reference is None and (self.rtol is not None or self.atol is not None):
            raise InputError("rtol and atol bound a comparison with a reference; give one too.")
        self.outputs = _positions(self.outputs, "outputs")
        self.inplace = _positions(self.inplace, "inplace")

    @property
    def sampling(self) -> Budget:
        return (
            self.budget
            if isinstance(self.budget, Budget)
            else Budget(self.budget or _DEFAULT_BUDGET)
        )


def _positions(given: Any, option: str) -> tuple[int, ...]:
    listed = () if given is None else tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(each, int | np.integer) and type(each) is not bool for each in listed):
        raise InputError(f"{option} is {given!r:.60}; give positions in args, such as [1].")
    return tuple(map(int, listed))


def require_labels(name: Any, params: Any) -> None:
    """Before any measuring, since a result file could not hold others."""
    if not isinstance(name, str | None):
        raise InputError(f"name is {name!r:.60}; give a string.")
    if not isinstance(params, Mapping | None):
        raise InputError(f"params is {params!r:.60}; give a dict, such as {{'n': 64}}.")


def name_of(function: Function) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__name__", None) or type(inner).__name__


def require_function(function: Any, role: str) -> None:
    if not callable(function):
        kind = type(function).__name__
        raise InputError(f"{role} is a {kind}; pass the function itself, not what it returns.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InputError(
            f"calling {role} does none of its work; wrap it in a function that runs it."
        )


def _arguments(
    args: Any, kwargs: Mapping[str, Any] | None, options: Options, seed: int
) -> Arguments:
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}; pass a tuple, such as args=(x,).")
    if options.setup:
        if args:
            raise InputError("setup makes the arguments; leave out either args or setup.")
        made = options.setup(seed)
        args = made if isinstance(made, tuple | list) else () if made is None else (made,)
    return Arguments(args, dict(kwargs or {}))


def _has_room_for(arguments: Arguments) -> bool:
    """Would a copy of the arrays fit with ease?"""
    needed: Counter[str] = Counter()
    for backend, array in arguments.arrays():
        needed[backend.device_of(array)] += backend.footprint(array)[1]
    small = 2**28
    return all(
        size < small or size < site_for(device).free_memory() / 4 for device, size in needed.items()
    )


class Session:
    """Arguments and their right answers, which any number of contenders may be tried on."""

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        options: Options,
        *,
        private: bool = False,
    ) -> None:
        """With `private`, functions get copies of the arguments even if they should not write."""
        self._options = options
        original = _arguments(args, kwargs, options, seed=0)
        self._examiner = Examiner(
            original,
            options.reference and Scout(options.reference),
            outputs=options.outputs,
            inplace=options.inplace,
            rtol=options.rtol,
            atol=options.atol,
            private=private,
            watchful=not options.own_arguments and _has_room_for(original),
            remake=options.setup and functools.partial(_arguments, (), kwargs, options, seed=1),
        )

    def work_out_answers(self) -> None:
        """Call the reference now, and not in the middle of some contender's trial."""
        self._examiner.work_out_answers()

    def run(
        self,
        functions: Mapping[str, Function],
        budget: Budget | None = None,
        alive: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """The results are in the order of `functions`. `alive` is called at each step."""
        examiner, options = self._examiner, self._options
        scouts = {
            label: Scout(function, alive, strict=not options.own_arguments)
            for label, function in functions.items()
        }
        results = {label: Result(name=label) for label in functions}
        for label, judgement in examiner.check(dict(scouts)).items():
            result, scout = results[label], scouts[label]
            with examiner.undoing():
                result.device = scout.device(examiner.working, examiner.restorer(examiner.working))
                unwaited = result.device == "cpu" and scout.leaves_work_running(examiner.working)
            library = scout.library(result.device)
            result.backend = library.name if library else "python"
            result.first_call_seconds = scout.first_call_seconds
            record_check(result, judgement)
            if unwaited:
                result.warn(
                    "unwaited",
                    "JAX was still working after the call, whose result it does not return, so "
                    "there was nothing to wait for. Return the result.",
                )

        passed = [label for label, result in results.items() if result.ok]
        for device in dict.fromkeys(results[label].device for label in passed):
            field = [
                (results[label], scouts[label])
                for label in passed
                if results[label].device == device
            ]
            _time_on(device, field, examiner, options, budget or options.sampling, alive)
        if passed:
            for label, judgement in examiner.recheck(
                {label: scouts[label] for label in passed}
            ).items():
                record_check(results[label], judgement)

        machine = current_machine()
        for result in results.values():
            result.machine = machine
        return list(results.values())


def _time_on(
    device: str,
    field: list[tuple[Result, Scout]],
    examiner: Examiner,
    options: Options,
    budget: Budget,
    alive: Callable[[], None],
) -> None:
    site, working = site_for(device), examiner.working
    local = [
        (backend, array)
        for backend, array in working.arrays()
        if backend.device_of(array) == device
    ]

    # Rotation cools only the arguments, so anything else that a function reads needs a flush.
    copyable = all(backend.can_stand_in(array) for backend, array in working.arrays())
    rotatable = copyable and not options.own_arguments and not any(s.holds_arrays for _, s in field)
    sizes = [backend.footprint(array) for backend, array in local] if rotatable else []
    touched, held = (sum(size[which] for size in sizes) for which in (0, 1))
    touched = min(touched, int(options.bytes or touched))
    flushing = plan_cache(site, options.cache, 0, 0)
    plan = plan_cache(site, options.cache, touched, held)

    restoring: list[float] = []
    # Nor does it cool a function that uses little of them, such as a look-up in a large table.
    for attempt in (plan, flushing) if plan.sets > 1 else (flushing,):
        entries = _entries(field, examiner, options, attempt.sets, restoring)
        with examiner.undoing():
            time_entries(entries, site, attempt, budget, on_turn=lambda _entry: alive())
        quickest = min(result.seconds or 0 for result, _ in field)
        if attempt is flushing or quickest * site.fastest_stream >= touched:
            break
        for result, _ in field:
            result.warnings = [
                w for w in result.warnings if w.code in {"low-precision", "unwaited"}
            ]

    for entry in entries:
        result = entry.result
        if device == "cpu" and min(restoring, default=0) > _UPSETTING * (result.seconds or 0):
            result.warn(
                "coarse-timer",
                f"The arguments change, and restoring them takes {duration(min(restoring))} before "
                "each call, which upsets the caches for so short a one. Time more work in each "
                "call, or let it go on changing them through a closure.",
            )
        if not options.reference and any("tf32" in k["name"].lower() for k in result.kernels):
            result.warn(
                "low-precision",
                "A kernel's name shows that float32 work runs in TF32, which has about three "
                "digits. Turn TF32 off, or give a reference to see the error.",
            )


def _entries(
    field: list[tuple[Result, Scout]],
    examiner: Examiner,
    options: Options,
    copies: int,
    restoring: list[float],
) -> list[Entry]:
    """`restoring` gets the seconds that each restoring of the arguments takes."""
    sets = [examiner.working, *(examiner.working.clone() for _ in range(copies - 1))]
    order = rotation(len(sets))
    restorers = [*filter(None, map(examiner.restorer, sets))]
    for restore in restorers:
        restore()

    def prepare(index: int) -> None:
        """Restores the set just used, so that the one about to be used stays out of the cache."""
        start = real_time()
        restorers[index - 1]()
        restoring.append(real_time() - start)

    return [
        Entry(
            result,
            Subject(
                [each.bind(scout.function) for each in sets],
                order,
                scout.wait,
                prepare if restorers else None,
            ),
            Work(options.flops, options.bytes, scout.precision(result.device)),
        )
        for result, scout in field
    ]


def current_machine() -> dict[str, Any]:
    """The machine block, with the GPUs that this process uses."""
    return _machine(tuple(cuda.active_devices()))


@functools.cache
def _machine(gpus: tuple[int, ...]) -> dict[str, Any]:
    return describe_machine([gpu(index) for index in gpus])
