"""`tune`: a user's function over a parameter space, in a worker."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flopwatch.checking.arguments import arrays_in
from flopwatch.devices import cuda
from flopwatch.devices.cpu import thread_count
from flopwatch.errors import InputError, describe
from flopwatch.results.file import plain
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.ceilings import ceilings
from flopwatch.runner.locate import drain_gpus
from flopwatch.runner.search import Search
from flopwatch.runner.session import (
    Function,
    Options,
    Session,
    name_of,
    require_function,
    require_labels,
)
from flopwatch.runner.shipping import receive, ship
from flopwatch.runner.sites import site_for
from flopwatch.runner.space import Config, configurations
from flopwatch.runner.worker import Pulse, Worker, WorkerLostError
from flopwatch.timing.sampler import Budget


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
    flops: float | None = None,
    bytes: float | None = None,  # noqa: A002
    cache: str | None = None,
    budget: float | None = None,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Run:
    """Time `fn(*args, **config)` for each configuration. `.best.config` is the fastest.

    Args:
        space: Each parameter's values.
        constraint: Says if a configuration is allowed. It takes parameters by name, or one dict.
        max_configs: Try a seeded random sample of this many.
        timeout: A call that takes longer than this many seconds has hung.
        budget: The most seconds to sample each finalist for.

    The other options are those of `measure`; `reference` gets no configuration. One that raises,
    is wrong, hangs or kills its process is `failed`, and the rest finish. Ctrl-C returns what is
    done so far.
    """
    require_function(fn, "fn")
    require_labels(name, params)
    if not isinstance(timeout, int | float) or not 0 < timeout <= math.inf:
        raise InputError(f"timeout is {timeout!r}; give a number of seconds above zero.")
    options = Options(setup, reference, outputs, inplace, rtol, atol, flops, bytes, cache, budget)
    configs = _worded(configurations(space, constraint, max_configs))
    if clash := next((key for key in space if key in (kwargs or ())), None):
        raise InputError(f"{clash!r} is in both space and kwargs; leave it out of one.")
    label = name or name_of(fn)

    def blank(config: Any) -> Result:
        return Result(name=label, params=plain({**(params or {}), **config.words}))

    drain_gpus()
    make = functools.partial(
        _Trials.unpack, ship((fn, args, kwargs, options, blank)), cuda.active_devices()
    )
    search = Search(configs, make, blank, Worker(timeout))
    interrupted = False
    try:
        search.run(options.sampling)
    except WorkerLostError as error:
        raise InputError(
            f"loading the function, setup or the reference in a worker {error}."
        ) from None
    except KeyboardInterrupt:
        if not search.results:
            raise
        interrupted = True
        print(
            f"flopwatch: interrupted after {len(search.results)} of {len(configs)}.",
            file=sys.stderr,
        )

    # One that never returned was on the same device as the rest.
    known = next((result for result in search.results if result.machine), None)
    for result, config in zip(search.results, configs, strict=False):
        result.config = dict(config)
        if known and not result.machine:
            result.backend, result.device, result.machine = (
                known.backend,
                known.device,
                known.machine,
            )
    run = Run(search.results)
    if interrupted:
        run.extra["unfinished"] = True
    return run


class _Worded(Config):
    """A configuration, with its values as a result file can hold them."""

    words: Config


def _worded(configs: list[Config]) -> list[Config]:
    """Values that would read alike, such as lambdas, are numbered."""
    alike: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)
    for config in configs:
        for key, value in config.items():
            if not isinstance(value, str) and isinstance(word := plain(value), str):
                alike[key, word][id(value)] = None

    def word_for(key: str, value: Any) -> Any:
        word = plain(value)
        others = [*alike.get((key, word), ())] if isinstance(word, str) else []
        return f"{word} {others.index(id(value)) + 1}" if len(others) > 1 else word

    worded = [_Worded(config) for config in configs]
    for config in worded:
        config.words = {key: word_for(key, value) for key, value in config.items()}
    return [*worded]


class _Trials:
    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        options: Options,
        blank: Callable[[Config], Result],
    ) -> None:
        self._function, self._blank = function, blank
        self._session = Session(args, kwargs, options, private=True)
        self._session.work_out_answers()
        on_gpu = any(backend.device_of(array) != "cpu" for backend, array in arrays_in(args))
        if (options.flops or options.bytes) and not on_gpu:
            ceilings(thread_count())  # now, when no configuration can be blamed for the wait

    @classmethod
    def unpack(cls, shipped: bytes, callers_gpus: list[int]) -> "_Trials":
        trials = cls(*receive(shipped))
        for index in callers_gpus:  # the caller holds these too, but only waits for us
            site_for(f"cuda:{index}").processes = 2
        return trials

    def run(
        self, configs: Sequence[Config], budget: Budget, pulse: Pulse, *, final: bool
    ) -> list[Result]:
        blanks = [self._blank(config) for config in configs]
        functions = {
            f"{blanks[index].name}({index})": functools.partial(self._function, **config)
            for index, config in enumerate(configs)
        }
        try:
            results = self._session.run(functions, budget, pulse.again)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            drain_gpus()  # a GPU that is beyond use raises here, which ends the worker
            if len(configs) > 1:
                return [self.run([config], budget, pulse, final=final)[0] for config in configs]
            blanks[0].fail(f"raised: {describe(error)}")
            return blanks
        for result, blank in zip(results, blanks, strict=True):
            result.name, result.params = blank.name, blank.params
        return results
