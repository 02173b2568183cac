"""`explain`: time a PyTorch function, and then profile it."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flopwatch.backends import all_backends, random_state_kept
from flopwatch.errors import InputError, UnavailableError
from flopwatch.results.explanation import Explanation
from flopwatch.results.statistics import summarize
from flopwatch.runner.machine import current_machine
from flopwatch.runner.options import Function, name_of, require_function, require_keywords

_WARM_UPS = 3  # torch.compile's CUDA graphs are replayed from the third call on
_FEWEST_TIMED, _MOST_TIMED, _TIMING_SECONDS = 3, 20, 1.0
_PROFILED = 3


def explain(
    fn: Function, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Explanation:
    """Say where the time of `fn(*args, **kwargs)` goes, and how much of it could be won.

    `fn` is any function that uses PyTorch, on a GPU or the CPU. It is called 10 to 27 times on the
    same arguments, and nothing that it changes is undone: a training step trains.
    """
    name = name_of(fn)
    require_function(fn, "fn")
    if not isinstance(args, tuple | list):
        raise InputError(f"args is a {type(args).__name__}; pass a tuple, such as args=(x,).")
    call = functools.partial(fn, *args, **require_keywords(kwargs))
    torch = all_backends()["torch"].lib
    if torch.autograd._profiler_enabled():
        raise UnavailableError("PyTorch's profiler is already running; call explain outside it.")
    from flopwatch.explaining import breakdown, events, graphs, inductor, modules

    with random_state_kept():
        first = _timed(call, lambda: _waiter(torch)())
        wait = _waiter(torch)
        for _ in range(_WARM_UPS - 1):
            _timed(call, wait)
        samples: list[float] = []
        while len(samples) < (_MOST_TIMED if sum(samples) < _TIMING_SECONDS else _FEWEST_TIMED):
            samples.append(_timed(call, wait))

        names = modules.ModuleNames(fn, *args, *call.keywords.values())
        with graphs.graphs_bypassed():
            trial = events.record(call, wait, 1)  # this also starts the profiler up
        with inductor.cpu_kernels_marked() if trial.is_compiled else names.marked():
            profile = events.record(call, wait, _PROFILED)

    seconds, interval = summarize([[sample] for sample in samples])
    explanation = Explanation(
        name=name,
        kind="explanation",
        backend="torch",
        seconds=seconds,
        interval=[*interval],
        samples=samples,
        repeats=[seconds],
        timer="host",
        cache="warm",
        wall_seconds=seconds,
        first_call_seconds=first,
    )
    breakdown.add_rows(explanation, profile, trial, names.by_address())
    explanation.machine = current_machine()
    return explanation


def _waiter(torch: Any) -> Callable[[], None]:
    """Make a function that waits for each GPU that PyTorch has used."""
    cuda, used = torch.cuda, []
    if cuda.is_initialized():
        used = [*filter(cuda.memory_reserved, range(cuda.device_count()))] or [
            cuda.current_device()
        ]

    def wait() -> None:
        for index in used:
            cuda.synchronize(index)

    return wait


def _timed(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    wait()
    start = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - start
