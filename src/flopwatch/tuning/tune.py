"""`tune`: a user's function over a parameter space, in a worker."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flopwatch.backends import drain_gpus
from flopwatch.devices import cuda
from flopwatch.errors import InputError, shown
from flopwatch.results.destination import prepare_destination
from flopwatch.results.file import plain
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.argument_harness import ArgumentHarness
from flopwatch.runner.arguments import make_checker
from flopwatch.runner.axes import as_params
from flopwatch.runner.machine import current_machine
from flopwatch.runner.options import (
    Count,
    Function,
    Options,
    name_of,
    require_function,
    require_keywords,
    require_labels,
)
from flopwatch.runner.pipeline import Policy, run_pipeline
from flopwatch.runner.saving import Saver
from flopwatch.runner.serialization import deserialize, serialize
from flopwatch.runner.worker import Heartbeat
from flopwatch.signals import interruptible
from flopwatch.tuning.resuming import KEY, earlier_results, fingerprint
from flopwatch.tuning.search import Search, SearchJob
from flopwatch.tuning.space import Config, configurations

_FOR_EVER = 1e9
_POLICY = Policy(fail_on_exception=True, fail_changed_inputs=False)


def tune(
    fn: Function,
    space: Mapping[str, Iterable[Any]],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    constraint: Callable[..., Any] | None = None,
    max_configs: int | None = None,
    timeout: float = 60,
    setup: Callable[[int], Any] | None = None,
    reference: Function | None = None,
    outputs: Sequence[int] = (),
    inplace: Sequence[int] = (),
    rtol: float | None = None,
    atol: float | None = None,
    flops: Count = None,
    bytes: Count = None,  # noqa: A002
    cache: str | None = None,
    budget: float | None = None,
    fresh: bool = False,
    backward: bool = False,
    thorough: bool = False,
    compare: Callable[[Any, Any], Any] | None = None,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Time `fn(*args, **config)` for each configuration. `.best.config` is the fastest.

    Args:
        space: Each parameter's values.
        constraint: Says if a configuration is allowed. It takes parameters by name, or one dict.
        max_configs: Try a seeded random sample of this many.
        timeout: A call that takes longer than this many seconds has hung.
        budget: The most seconds to sample each finalist for.
        out: The result file, saved as results arrive. If it is unfinished, the search resumes.

    The other options are those of `measure`; `reference` gets no configuration. One that raises,
    is wrong, hangs or kills its process is `failed`, and the rest finish. Ctrl-C returns what is
    done so far.
    """
    require_function(fn, "fn")
    require_labels(name, params)
    if not isinstance(timeout, int | float) or not 0 < timeout <= math.inf:
        raise InputError(f"timeout is {shown(timeout)}; give a number of seconds above zero.")
    options = Options(
        setup, reference, outputs, inplace, rtol, atol, flops, bytes, cache, budget, fresh,
        backward, thorough, compare,
    )  # fmt: skip
    kwargs, timeout = require_keywords(kwargs), min(timeout, _FOR_EVER)
    configs = configurations(space, constraint, max_configs)
    if clash := next((key for key in space if key in kwargs), None):
        raise InputError(f"{clash!r} is in both space and kwargs; leave it out of one.")
    blanks = [
        Result(kind="tune", name=name or name_of(fn), params=plain({**(params or {}), **labels}))
        for labels in as_params(configs)
    ]

    drain_gpus()
    load = functools.partial(_Trials, serialize((fn, args, kwargs, options)), cuda.active_devices())
    run, screened = Run(machine=current_machine()), {}
    if out is not None:
        prepare_destination(out, "out")
        search_id = run.extra[KEY] = fingerprint(fn, args, kwargs, vars(options) | {"budget": None})
        if screened := earlier_results(Path(out), search_id, blanks):
            _tell(f"resuming after {len(screened)} of {len(configs)}, from {out}.")
    what = "the function, setup or the reference"
    search = Search(configs, blanks, load, what, timeout, screened)
    saver = Saver(run, out, functools.partial(_completed, search, configs, run), cpu=True)
    try:
        with interruptible(), saver:
            search.run(options.sampling, on_step=lambda _done: saver.offer())
    except KeyboardInterrupt:
        if not run.results:
            raise
        _tell(f"interrupted after {len(run)} of {len(configs)}.")
    return run


def _tell(message: str) -> None:
    print(f"flopwatch: {message}", file=sys.stderr)


def _completed(search: Search, configs: list[Config], run: Run) -> list[Result]:
    """The results so far, with their configurations. They also tell `run` its machine."""
    # One that never returned was on the same device as the rest.
    known = next((result for result in search.results if result.machine), None)
    for index, result in search.found.items():
        result.config, result._origin = dict(configs[index]), None
        if known and not result.machine:
            result.backend, result.device = known.backend, known.device
            result.machine = known.machine
    run.machine = (known and known.machine) or run.machine
    return search.results


class _Trials:
    """The function, its arguments and the reference's answers, in the worker."""

    def __init__(self, serialized: bytes, callers_gpus: list[int]) -> None:
        self._function, args, kwargs, self._options = deserialize(serialized)
        self._callers_gpus = callers_gpus
        self._checker = make_checker(args, kwargs, self._options, copy=True)
        self._checker.compute_references()

    def __call__(self, job: SearchJob, heartbeat: Heartbeat) -> dict[str, Result]:
        harness = ArgumentHarness(
            {name: functools.partial(self._function, **job.configs[name]) for name in job.names},
            {name: job.blank(name) for name in job.names},
            self._checker,
            self._options,
            budget=job.budget,
            heartbeat=heartbeat,
            shared_gpus=self._callers_gpus,
        )
        return run_pipeline(harness, _POLICY)
